"""`bench calibrate`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from .options import Device, MethodFile, Pattern, SkipBad, Writers
from .train import Far, ModelDirectory, print_trained


def calibrate_model(
    data: Annotated[str, Option(help="Signatures of four or more people from your source.")],
    out: Annotated[Path, Option(help="A new directory for the model.")],
    model: ModelDirectory = None,
    far: Far = None,
    pattern: Pattern = None,
    writers: Writers = None,
    method: MethodFile = None,
    device: Device = "auto",
    skip_bad: SkipBad = False,
) -> None:
    """Fit a model's negatives and thresholds to another script or scanner, without retraining."""
    from ..verification import calibration

    print_trained(
        calibration.calibrate(model, data, out, writers, device, skip_bad, pattern, method, far)
    )
