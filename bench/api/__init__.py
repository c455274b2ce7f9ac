"""The public functions that combine a computation with a report."""
