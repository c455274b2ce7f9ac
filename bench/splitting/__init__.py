"""A protocol applied to a dataset: its folds, their leak checks, and their trial lists."""
