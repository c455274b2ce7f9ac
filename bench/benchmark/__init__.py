"""The frozen benchmark: its pinned trials, its shipped baselines and its submissions."""
