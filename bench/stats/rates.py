"""The confidence interval of an error rate whose trials are clustered by writer."""

import numpy as np
from scipy.special import stdtrit

from ..interfaces import Indices
from .intervals import compute_clopper_pearson


def compute_rate_interval(errors: np.ndarray, writers: Indices) -> tuple[float, float]:
    """Return the 95% interval in percent of the rate of `errors`, clustered by `writers`.

    This is Korn and Graubard's interval: Clopper and Pearson's at the effective sample size.
    Unlike a bootstrap interval, it does not degenerate with zero errors.
    """
    codes = np.unique(writers, return_inverse=True)[1]
    trial_counts, error_counts = np.bincount(codes), np.bincount(codes, errors)
    if len(trial_counts) < 2:
        return 0.0, 100.0
    total, rate = float(trial_counts.sum()), float(errors.mean())
    variance = (
        np.square(error_counts - rate * trial_counts).sum()
        / total**2
        * len(trial_counts)
        / (len(trial_counts) - 1)
    )
    effective_size = min(total, rate * (1 - rate) / variance) if variance > 0 else total
    effective_size *= (stdtrit(total - 1, 0.975) / stdtrit(len(trial_counts) - 1, 0.975)) ** 2
    return compute_clopper_pearson(rate, effective_size)
