"""The regression from the cues to a log-likelihood ratio."""

from dataclasses import dataclass

import numpy as np

from bench.interfaces import FloatArray

# A change of pen or resolution removes up to this fraction of a log ratio. It was only simulated
# in the fit, and a forger must not gain by it.
CHANGE_DISCOUNT = 0.4


@dataclass(frozen=True)
class Regression:
    """Logistic regressions on the cues. Row i of each array is for i + 1 references."""

    coefficients: FloatArray  # of the leading cues; a model of version 1 has only four
    intercepts: FloatArray
    bounds: FloatArray  # the minimum and maximum likelihood ratio that the data supports

    def compute_log_ratios(self, cues: FloatArray, reference_count: int) -> FloatArray:
        """Score each row of `cues`, for a writer with `reference_count` references."""
        row = min(reference_count, len(self.intercepts)) - 1
        logits = cues[:, : self.coefficients.shape[1]] @ self.coefficients[row]
        ratios = np.exp(logits + self.intercepts[row], dtype=np.float64)
        lower, upper = self.bounds[row]
        # Unlike clipping, this soft saturation preserves the order of the scores beyond the bounds.
        log_ratios = np.log((ratios + lower) / (1 + ratios / upper))
        return np.asarray(log_ratios * (1 - CHANGE_DISCOUNT * cues[:, -1]))
