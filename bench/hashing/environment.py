"""The library versions and hardware behind a result or a model. They are recorded, not hashed."""

import platform
from functools import cache
from importlib.metadata import version

LIBRARIES = ("sigbench", "numpy", "opencv-python-headless", "scikit-learn", "timm", "torch")


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of Python and of the libraries that can affect a score."""
    return {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}


def get_hardware_name(device: str) -> str:
    """Return the GPU model for a CUDA `device`, and otherwise the CPU architecture."""
    if not device.startswith("cuda"):
        return f"{platform.machine()} {device.upper()}"
    import torch

    return torch.cuda.get_device_name(device)
