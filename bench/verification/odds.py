"""Display of likelihood ratios."""

import math


def format_odds(log_ratio: float) -> str:
    """Format the likelihood ratio `exp(log_ratio)` as `30` or `1/30`, to two significant digits."""
    magnitude = float(f"{math.exp(abs(log_ratio)):.2g}")
    return f"{'1/' * (log_ratio < 0 and magnitude > 1)}{magnitude:g}"
