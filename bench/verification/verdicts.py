"""The result types of `verify`, and the conversion of a score to a verdict."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ..model_format.operating_point import OperatingPoint
from ..preprocessing.boxes import Box
from ..registration.scan import Registration
from .odds import format_odds

type Decision = Literal["accept", "reject", "undecided"]

NO_RESEMBLANCE = "nothing on the page resembles the references"
VARIABLE_REFERENCES = (
    "the references vary widely, which weakens the evidence; check that all are this person's"
)
# The rise of a saved model's threshold that divides its FAR by e, as a fraction of the distance
# from the score of a random forgery to the threshold.
THRESHOLD_STEP = 0.3


@dataclass(frozen=True, kw_only=True)
class Position:
    """Where a signature lies in its file."""

    box: Box
    rotation: int  # in degrees anticlockwise from the orientation of the references

    def format_position(self) -> str:
        """Format the box, as `--box` takes it, and the rotation."""
        return f"box {self.box}, rotation {self.rotation}°"


@dataclass(frozen=True)
class Verdict(Position):
    """The result for one query. The field names are keys of `bench verify --json`."""

    path: str
    score: float
    accepted: bool  # `verdict` is "accept"
    copy_of: str | None  # the reference that the query duplicates
    verdict: Decision
    reasons: list[str]
    removed: list[str]  # the marks that preprocessing removed
    # The likelihood of the writer over that of a skilled forger. Only the built-in rule gives
    # one, and `score` is then its natural logarithm.
    likelihood_ratio: float | None

    def format_evidence(self) -> str:
        """Format the likelihood ratio, or the score if there is no ratio."""
        if self.likelihood_ratio is None:
            return f"{self.score:+.4f}"
        return f"likelihood ratio {format_odds(self.score)}"


@dataclass(frozen=True)
class Verification:
    """The verdicts and their basis. The field names are keys of `bench verify --json`."""

    queries: list[Verdict]
    references: list[str]  # the enrolled ones
    unused_references: list[str]
    why_unused: dict[str, str]  # by path
    registered_references: dict[str, Position]  # those that were rotated or cut out, by path
    familiar: bool | None  # False on domain shift; None if the model stores no scan traits
    operating: OperatingPoint
    dataset: str  # on whose held-out writers `operating` was measured
    synthetic: bool


class DecisionRule(NamedTuple):
    """What converts the scores of one writer's queries to verdicts."""

    point: OperatingPoint  # for the writer's reference count
    random_forgery_score: float  # the model's
    shifted_traits: list[str]  # in which the references differ from the model's scans
    # If the references do not agree, their number: each may be another person's, and is one try.
    signer_count: int = 1

    def make_verdict(
        self, path: str, signature: Registration, score: float, copy_of: str | None
    ) -> Verdict:
        """Convert the `score` of the `signature` in the file `path` to a verdict.

        `copy_of` is the reference that the query duplicates, if any.
        """
        threshold = self.point.threshold
        log_tries = math.log(signature.try_count * self.signer_count)
        has_ratio = self.point.reject_below is not None
        if has_ratio:  # the best of several tries is weaker evidence for the writer, not against
            score = max(score - log_tries, min(score, 0))
        else:
            threshold += THRESHOLD_STEP * log_tries * max(threshold - self.random_forgery_score, 0)
        decision, reason = self._select_decision(signature, score, threshold)
        reasons = [reason]
        if copy_of:
            note = f"it is a copy of the reference {copy_of}, not a new signature"
            if decision == "accept":
                decision, reasons = "undecided", []
            reasons.insert(int(decision == "reject"), note)
        if decision == "reject" and not signature.resembles_references:
            reasons.append(NO_RESEMBLANCE)
        elif signature.candidate_count > 1:
            reasons.append(f"it is the best of {signature.candidate_count} similar candidates")
        if self.signer_count > 1:
            reasons.append(VARIABLE_REFERENCES)
        return Verdict(
            path=path,
            score=score,
            accepted=decision == "accept",
            copy_of=copy_of,
            verdict=decision,
            reasons=reasons,
            removed=signature.page.removed.words(),
            # Anyone can copy a reference, so a copy's ratio is no evidence of the writer.
            likelihood_ratio=math.exp(score) if has_ratio and not copy_of else None,
            box=signature.page.box,
            rotation=signature.rotation,
        )

    def _select_decision(
        self, signature: Registration, score: float, threshold: float
    ) -> tuple[Decision, str]:
        if self.point.is_rejected(score):
            return "reject", "its score is below the threshold"
        if signature.is_searched and not signature.resembles_references:
            return "undecided", NO_RESEMBLANCE
        if score < threshold:
            return "undecided", "the evidence is too weak either way"
        if self.shifted_traits:
            return "undecided", (
                "the references are unlike the model's own scans in "
                f"{' and '.join(self.shifted_traits)}, so its threshold does not hold; see "
                "`bench calibrate`"
            )
        return "accept", "its score reaches the threshold"
