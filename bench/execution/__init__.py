"""From a run request to stored folds: planning, scheduling, fold evaluation and storage."""
