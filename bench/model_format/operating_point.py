"""An operating point: a threshold, and the error rates measured at it."""

from dataclasses import dataclass, field

MAX_REFERENCES = 12  # a model has an operating point for each reference count up to this


@dataclass(frozen=True)
class OperatingPoint:
    """The threshold for one reference count, and its rates in percent.

    The field names are the keys of `operating` in the output of `bench verify --json`.
    """

    references: int
    threshold: float  # the minimum accepted score
    frr: float
    far_skilled: float | None  # None if the data had no forgeries
    far_random: float
    writers: int
    # The counts of distinct images behind each rate. Formats 1 and 2 counted every repeat.
    genuine_trials: int
    skilled_trials: int
    random_trials: int
    # The 95% interval over writers of each rate, by field name. Empty in format 1.
    intervals: dict[str, list[float]] = field(default_factory=dict)
    # Only the built-in rule sets these two. Scores from `reject_below` up to `threshold` are
    # undecided. Its rates are means over several collections, and `ranges` has their extremes.
    reject_below: float | None = None
    ranges: dict[str, list[float]] = field(default_factory=dict)

    def is_rejected(self, score: float) -> bool:
        """Return whether `score` is rejected, as opposed to accepted or undecided."""
        return score < (self.threshold if self.reject_below is None else self.reject_below)
