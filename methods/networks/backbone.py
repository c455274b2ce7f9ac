"""A timm model, adapted to take this project's canvases."""

import math
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, override

import timm
import torch
from torch import Tensor, nn

from bench.errors import InputError, make_unknown_name_error
from bench.interfaces import StateDict

from ..common.pretrained import PINNED_REVISIONS, load_from_hub
from .winograd import SameConvolution

MAX_DEFAULT_PATCHES = 1024  # DINOv2's own input size has 1,369
type Size = tuple[int, int]  # height, width


class Backbone(nn.Module):
    """Takes ink that is bright on zero, and passes it to a timm model as dark ink on white.

    Args:
        name: The model's name in timm.
        pretrained: Whether to load its weights.
        weights: A file to load them from, in place of the Hugging Face hub.
    """

    mean: Tensor
    spread: Tensor  # the standard deviation; buffer names are stored keys

    def __init__(self, name: str, pretrained: bool, weights: Path | None = None) -> None:
        super().__init__()
        if ":" not in name and not timm.is_model(name):
            raise make_unknown_name_error("timm model", name, timm.list_models())
        # A plain vision transformer can resample its position embedding to any grid of patches.
        is_resizable = timm.models.is_model_in_modules(name, ["vision_transformer"])
        options: dict[str, Any] = {"dynamic_img_size": True} if is_resizable else {}
        try:
            overlay = {"file": str(weights)} if weights else _get_pinned_source(name)
            create_model = partial(timm.create_model, name, pretrained, num_classes=0, **options)
            self.model = load_from_hub(lambda: create_model(pretrained_cfg_overlay=overlay))
        except Exception as error:  # the hub, safetensors and torch raise unrelated types
            raise InputError(
                f"cannot load {name} from {weights or 'the Hugging Face hub'}: "
                f"{str(error)[:300]}\nWithout a connection, give the parameter weights=FILE"
            ) from None
        _use_winograd(self.model)
        config = timm.models.resolve_pretrained_cfg("", self.model.pretrained_cfg)  # type: ignore
        _, height, width = config.input_size
        self.fixed_size = (height, width) if config.fixed_input_size else None
        self.name = name
        self.patch_size = attrgetter("patch_embed.patch_size")(self.model) if is_resizable else None
        self.register_buffer("mean", torch.tensor(config.mean).view(1, -1, 1, 1))
        self.register_buffer("spread", torch.tensor(config.std).view(1, -1, 1, 1))

    def get_input_size(self, requested: Size, default: Size) -> Size:
        """Return the input size for the `requested` one, given the method's `default`.

        A model with a fixed size keeps it by default, unless it exceeds `MAX_DEFAULT_PATCHES`.
        """
        if not (fixed := self.fixed_size):
            return requested
        if not (patch := self.patch_size):
            if requested not in (fixed, default):
                raise InputError(
                    f"{self.name} takes only inputs of {fixed[0]} x {fixed[1]}; "
                    "leave out height and width"
                )
            return fixed
        if requested == default and math.prod(fixed) <= MAX_DEFAULT_PATCHES * math.prod(patch):
            return fixed
        height, width = (math.ceil(side / n) * n for side, n in zip(requested, patch, strict=True))
        return height, width

    def export_weights(self) -> StateDict:
        """Return the state dict as NumPy arrays."""
        return {name: weights.numpy() for name, weights in self.state_dict().items()}

    def has_batch_norm(self) -> bool:
        """Return whether it has batch normalisation, which tolerates a higher learning rate."""
        return any(isinstance(layer, nn.BatchNorm2d) for layer in self.modules())

    @override
    def forward(self, ink: Tensor) -> Tensor:
        inputs = (1 - ink - self.mean) / self.spread
        features: Tensor = self.model(inputs.contiguous(memory_format=torch.channels_last))
        return features


def _get_pinned_source(name: str) -> dict[str, str] | None:
    """Return the `pretrained_cfg_overlay` that pins the timm model `name`, if it has a pin."""
    config = None if ":" in name else timm.get_pretrained_cfg(name)
    if config and (revision := PINNED_REVISIONS.get(config.hf_hub_id or "")):
        return {"hf_hub_id": f"{config.hf_hub_id}@{revision}"}
    return None


def _use_winograd(model: nn.Module) -> None:
    """Replace each equivalent `nn.Conv2d` of `model` by a `SameConvolution`, in place."""
    settings = "kernel_size", "stride", "padding", "padding_mode", "dilation", "groups"
    get_geometry = attrgetter(*settings)
    for name, layer in list(model.named_modules()):
        if type(layer) is not nn.Conv2d or layer.in_channels < 64:
            continue
        with torch.device("meta"):
            replacement = SameConvolution(layer.in_channels, layer.out_channels, 3)
        if layer.bias is None and get_geometry(layer) == get_geometry(replacement):
            replacement.weight = layer.weight
            model.set_submodule(name, replacement)


class _L2Norm(nn.Module):
    @override
    def forward(self, features: Tensor) -> Tensor:
        return nn.functional.normalize(features.float(), dim=1)


def append_l2_norm(backbone: nn.Module) -> nn.Module:
    """Return `backbone` followed by L2 normalisation of its features."""
    return nn.Sequential(backbone, _L2Norm())
