"""Cache-first loading of pretrained weights from the Hugging Face hub."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import RLock
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import nn

# Built-in methods load these commits, so that an upstream update cannot change their scores.
PINNED_REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
}
MAX_ETAG_TIMEOUT = 3600  # seconds; the client overflows on a very large HF_HUB_ETAG_TIMEOUT

_SETTINGS_LOCK = RLock()  # the client's settings are process-wide


@contextmanager
def _configure_hub(offline: bool) -> Iterator[None]:
    """Cap the hub client's timeout inside this block, and force offline mode if `offline`."""
    from huggingface_hub import constants

    with _SETTINGS_LOCK:
        was_offline, timeout = constants.HF_HUB_OFFLINE, constants.HF_HUB_ETAG_TIMEOUT
        try:
            constants.HF_HUB_OFFLINE = was_offline or offline
            constants.HF_HUB_ETAG_TIMEOUT = min(timeout, MAX_ETAG_TIMEOUT)
            yield
        finally:
            constants.HF_HUB_OFFLINE, constants.HF_HUB_ETAG_TIMEOUT = was_offline, timeout


def load_from_hub[T](load: Callable[[], T]) -> T:
    """Call `load` in the hub client's offline mode, and again online if a file is not cached."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    with suppress(LocalEntryNotFoundError), _configure_hub(offline=True):
        return load()
    with _configure_hub(offline=False):
        return load()


def create_architecture(create: Callable[[], nn.Module]) -> nn.Module:
    """Call `create` for a module whose weights the caller will overwrite.

    If it fails offline, it is called again with timm's and torchvision's pretrained weights
    replaced by NaN. A weight that the caller does not overwrite then cannot go unnoticed.
    """
    with suppress(Exception), _configure_hub(offline=True):  # loaders raise unrelated types
        return create()
    from unittest.mock import patch

    from torch import nn

    placeholder: dict[str, Any] = {}
    load_state_dict = nn.Module.load_state_dict

    def fill_with_nan(module: nn.Module, *_: Any, **__: Any) -> None:
        for tensor in module.state_dict().values():
            if tensor.is_floating_point():
                tensor.fill_(math.nan)

    def load_unless_placeholder(
        module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any
    ) -> Any:
        load = fill_with_nan if state_dict is placeholder else load_state_dict
        return load(module, state_dict, *args, **kwargs)

    with (
        _configure_hub(offline=False),
        patch("timm.models._builder.load_pretrained", fill_with_nan),
        patch("torchvision.models.WeightsEnum.get_state_dict", return_value=placeholder),
        patch.object(nn.Module, "load_state_dict", load_unless_placeholder),
    ):
        return create()
