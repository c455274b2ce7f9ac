"""From scores to error rates and their intervals."""
