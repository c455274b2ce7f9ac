"""Multi-Loss Snapshot Ensemble: Masoudnia et al. 2019, arXiv 1903.06536.

One network with three heads trains in cycles, which the paper calls trials. In each, one loss
has a weight of 0.98 and the others 0.02, and a snapshot is taken at its end. docs/reproduction.md
lists our choices where the paper leaves something open.
"""

from collections.abc import Sequence
from typing import Literal, override

from bench.interfaces import PositiveInt

from .networks.paper_network import EarlyStoppedNetwork

DOMINANT_WEIGHT, MINOR_WEIGHT = 0.98, 0.02
ORDERS = {"table": ("ce", "hinge", "csd"), "text": ("ce", "csd", "hinge")}


class Mlse(EarlyStoppedNetwork):
    """Multi-Loss Snapshot Ensemble (Masoudnia et al. 2019)."""

    process_safe = True

    trials: PositiveInt = 6  # training cycles, and so snapshots
    order: Literal["table", "text"] = "table"

    @override
    def get_loss_weights(self) -> list[dict[str, float]]:
        dominant_losses = [ORDERS[self.order][cycle % 3] for cycle in range(self.trials)]
        return [
            {
                loss: DOMINANT_WEIGHT if loss == dominant_loss else MINOR_WEIGHT
                for loss in ORDERS["table"]
            }
            for dominant_loss in dominant_losses
        ]

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("usmg", "mv", *(f"linear-svm[member={n + 1}]" for n in range(self.trials)))
