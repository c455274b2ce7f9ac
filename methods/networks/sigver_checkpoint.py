"""Reading sigver's checkpoints of SigNet."""

import pickle
import re
from pathlib import Path

import torch
from torch import nn

from bench.errors import InputError

from .architectures import build_signet_trunk, fuse_for_inference


def load_sigver_checkpoint(file: Path) -> nn.Sequential:
    """Load `file`, a tuple whose first item is the state dict, without executing any code."""

    def convert_key(key: str) -> str:
        key = re.sub(r"^(conv|fc)_layers\.", "", key)
        return re.sub(r"\.(conv|fc)\.", ".", key).replace(".bn.", "_norm.")

    trunk = build_signet_trunk()
    try:
        weights = torch.load(file, map_location="cpu", weights_only=True)[0]
        trunk.load_state_dict({convert_key(key): value for key, value in weights.items()})
    except pickle.UnpicklingError:
        raise InputError(f"{file} is not a checkpoint of plain weights; not loaded") from None
    except (RuntimeError, LookupError, TypeError, AttributeError, EOFError) as error:
        raise InputError(
            f"{file} is not a SigNet checkpoint as sigver saves it (a tuple whose first item is "
            f"the state dict): {str(error)[:200]}"
        ) from None
    return fuse_for_inference(trunk)
