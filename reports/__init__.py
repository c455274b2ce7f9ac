"""Tables, plots and comparisons, all computed from stored scores."""
