"""Snapshot Ensemble: Huang et al. 2017, on MLSE's network as in Masoudnia et al.'s Table 11.

It trains for as many epochs as our MLSE does, and not for the 107 of the paper's MLSE. The
peak rate is twice MLSE's, so that the two have the same mean rate.
"""

from collections.abc import Sequence
from typing import override

from bench.errors import InputError
from bench.interfaces import PositiveFloat, PositiveInt

from .networks.cycles import Cycle, HalfCosine
from .networks.paper_network import PaperNetwork, make_weighted_loss


class Snapshot(PaperNetwork):
    """Snapshot Ensemble: cross-entropy in cycles of a cosine rate (Huang et al. 2017)."""

    process_safe = True

    rate: PositiveFloat = 0.02
    backbone_rate: PositiveFloat = 2e-3
    cycles: PositiveInt = 6
    epochs: PositiveInt = 84  # over all cycles

    @override
    def check(self) -> None:
        super().check()
        if self.epochs % self.cycles:
            raise InputError(f"snapshot's epochs must be a multiple of its {self.cycles} cycles")

    @override
    def get_loss_weights(self) -> list[dict[str, float]]:
        return [{"ce": 1.0}] * self.cycles

    @override
    def schedule(self) -> Sequence[Cycle]:
        length = self.epochs // self.cycles
        rate = HalfCosine(self.get_learning_rate(), length)
        return [
            Cycle(make_weighted_loss(weights), length, rate) for weights in self.get_loss_weights()
        ]

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("usmg", "mv")
