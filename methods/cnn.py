"""MLSE's network and stopping rule with one loss: Table 7 of Masoudnia et al. 2019."""

from collections.abc import Sequence
from typing import ClassVar, override

from .networks.paper_network import EarlyStoppedNetwork, LossName


class SingleLoss(EarlyStoppedNetwork):
    """One cycle, under the loss that a subclass names."""

    loss: ClassVar[LossName]

    @override
    def get_loss_weights(self) -> list[dict[str, float]]:
        return [{self.loss: 1.0}]

    @override
    def default_verifiers(self) -> Sequence[str]:
        return ("linear-svm",)


class CrossEntropyCnn(SingleLoss):
    """MLSE's network trained with cross-entropy alone."""

    process_safe = True
    loss = "ce"


class HingeCnn(SingleLoss):
    """MLSE's network trained with the squared hinge loss alone."""

    process_safe = True
    loss = "hinge"


class CsdCnn(SingleLoss):
    """MLSE's network trained with the Cauchy-Schwarz divergence alone."""

    process_safe = True
    loss = "csd"
