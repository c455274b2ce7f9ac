"""The ImageNet weights that `stroke` downloads."""

from functools import partial
from pathlib import Path

from bench.errors import InputError

from ..common.pretrained import PINNED_REVISIONS, load_from_hub

MODEL_NAME = "resnet18.a1_in1k"


def fetch_weights_file() -> Path:
    """Return the path of the weights in the Hugging Face cache, downloading them if missing."""
    from huggingface_hub import hf_hub_download

    repository = f"timm/{MODEL_NAME}"
    revision = PINNED_REVISIONS[repository]
    download = partial(hf_hub_download, repository, "model.safetensors", revision=revision)
    try:
        return Path(load_from_hub(download))
    except Exception as error:  # the hub's client raises many unrelated types
        reason = str(error).partition("\n")[0]
        raise InputError(
            f"cannot load the weights of {MODEL_NAME} ({reason}); connect once to download them, "
            "or use stroke[network=false]"
        ) from error
