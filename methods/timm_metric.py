"""A timm backbone, fine-tuned so that the distance between its features is the score."""

from dataclasses import replace
from typing import TYPE_CHECKING, override

from bench.interfaces import LearningSet, PositiveFloat

from .networks.canvas import Canvas
from .networks.metric import MetricNetwork
from .timm_backbone import Timm

if TYPE_CHECKING:
    from torch import nn


class TimmMetric(MetricNetwork, Timm):
    """A pretrained timm backbone, fine-tuned on pairs."""

    process_safe = True

    # The default is 0.001 for a model with batch normalisation, and 0.0003 for any other.
    rate: PositiveFloat | None = None  # type: ignore[assignment]

    @override
    def get_peak_rate(self) -> float:
        return self.rate or (1e-3 if self._backbone.has_batch_norm() else 3e-4)

    @override
    def network(self) -> nn.Module:
        from .networks.backbone import append_l2_norm

        return append_l2_norm(super().network())

    @override
    def create_blank_snapshot(self) -> nn.Module:
        from .networks.backbone import append_l2_norm

        return append_l2_norm(super().create_blank_snapshot())

    @override
    def fit_canvas(self, learning: LearningSet) -> Canvas:
        canvas = replace(super().fit_canvas(learning), sizing=self.sizing)
        if self._backbone.fixed_size or self.sizing != "shared":
            return canvas
        return canvas.trim_margins(learning.images, step=32)
