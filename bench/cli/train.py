"""`bench train`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..model_format.operating_point import MAX_REFERENCES, OperatingPoint
from .options import Data, Device, Pattern, Seed, SkipBad, Writers
from .printing import print_columns, print_output

if TYPE_CHECKING:
    from ..verification.persistence import Trained

RANDOM_ONLY_NOTE = (
    "That set had no forgeries, so these rates cover random forgeries only. "
    "Skilled ones will pass more often."
)
# Each rate of an operating point: what it counts, and the field with its number of trials.
RATES = {
    "frr": ("genuine signatures rejected", "genuine_trials"),
    "far_skilled": ("skilled forgeries accepted", "skilled_trials"),
    "far_random": ("random forgeries accepted", "random_trials"),
}
Far = Annotated[
    float | None, Option(help="Set the threshold to accept this percentage of skilled forgeries.")
]
ModelDirectory = Annotated[
    Path | None, Option(help="What `train` or `calibrate` wrote. Default: the built-in rule.")
]


def train_model(
    out: Annotated[Path, Option(help="A new directory for the model.")],
    method: Annotated[str | None, Option(help="Default: the best built-in method.")] = None,
    data: Data = None,
    pattern: Pattern = None,
    verifier: Annotated[str | None, Option(help="Default: the method's first.")] = None,
    writers: Writers = None,
    far: Far = None,
    seed: Seed = 0,
    device: Device = "auto",
    skip_bad: SkipBad = False,
) -> None:
    """Fit a method and save a model for `bench verify`."""
    from ..verification import training

    print_trained(
        training.train(method, data, out, verifier, writers, seed, device, skip_bad, pattern, far)
    )


def format_rate(point: OperatingPoint, name: str) -> str:
    """Format the rate `name` of `point` with its interval, or "-" if it was not measured."""
    if (rate := getattr(point, name)) is None:
        return "-"
    decimals = int(getattr(point, RATES[name][1]) >= 200)  # fewer trials cannot show a tenth
    interval = point.intervals.get(name)
    return f"{rate:.{decimals}f}%" + (" ({:.1f} to {:.1f})".format(*interval) if interval else "")


def print_trained(trained: Trained) -> None:
    """Print the thresholds and rates of a `trained` model."""
    print_output(
        f"Saved {trained.directory}, a model of {trained.method}. Measured on held-out writers of "
        f"{trained.dataset}, with 95% intervals over writers:\n"
    )
    header = ("references", "threshold", "FRR", "FAR skilled", "FAR random", "writers")
    rows = []
    for point in trained.operating:
        rates = (format_rate(point, name) for name in RATES)
        rows.append((point.references, f"{point.threshold:.4f}", *rates, point.writers))
    print_columns([header, *rows])
    if len(trained.operating) < MAX_REFERENCES:
        print_output(
            "\nThe data was too small to measure more references. `verify` still uses up to "
            f"{MAX_REFERENCES}: it takes the mean score over sets of {len(trained.operating)}."
        )
    if trained.operating[0].far_skilled is None:
        print_output(f"\n{RANDOM_ONLY_NOTE}")
