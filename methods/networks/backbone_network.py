"""The base of the methods that can start from a pretrained timm model."""

from abc import abstractmethod
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, override

from annotated_types import Ge, Le

from bench.interfaces import StateDict

from .method import TrainedNetwork

if TYPE_CHECKING:
    from torch import nn

    from .backbone import Backbone

SideLength = Annotated[int, Ge(67), Le(1024)]  # below 67, the third pooling's output is empty


class BackboneNetwork(TrainedNetwork):
    """Loads the timm model `backbone_name` from the hub, or from the file `weights`."""

    fast_weights = True
    default_size: ClassVar[tuple[int, int]]

    if TYPE_CHECKING:  # each subclass declares these parameters, in its own order
        weights: Path | None = None
        height: int = 0
        width: int = 0

    @property
    @abstractmethod
    def backbone_name(self) -> str | None:
        """The timm model's name, or None if the subclass builds its own `network`."""

    @cached_property
    def _backbone(self) -> Backbone:
        """Loaded once, so that the hashed weights are the weights in use."""
        return self._load_backbone(pretrained=True)

    def _load_backbone(self, pretrained: bool) -> Backbone:
        from .backbone import Backbone

        assert self.backbone_name is not None
        return Backbone(self.backbone_name, pretrained, self.weights if pretrained else None)

    def get_input_size(self) -> tuple[int, int]:
        """Return the canvas's height and width, as the backbone accepts them."""
        requested = self.height, self.width
        if self.backbone_name is None:
            return requested
        return self._backbone.get_input_size(requested, self.default_size)

    @override
    def check(self) -> None:
        self.get_input_size()

    @override
    def pretrained_weights(self) -> StateDict:
        return {} if self.weights or self.backbone_name is None else self._backbone.export_weights()

    @override
    def describe_pretraining(self) -> str:
        if self.backbone_name is None:
            return ""
        source = self.weights.name if self.weights else "the Hugging Face hub"
        return f"timm's {self.backbone_name}, from {source}"

    @override
    def network(self) -> nn.Module:
        return deepcopy(self._backbone)

    @override
    def create_blank_snapshot(self) -> nn.Module:
        if self.backbone_name is None:
            return super().create_blank_snapshot()
        return self._load_backbone(pretrained=False)
