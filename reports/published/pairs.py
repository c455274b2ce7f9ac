"""Published EERs under `pairs`, from the tables of SigDiffuser (arXiv 2611.07810)."""

from functools import cache
from pathlib import Path

import pandas as pd

from bench.data.editions import LEARNING_WRITER_COUNTS
from bench.reports.table import DASH, format_mean_sd

from ..views import SystemView


@cache
def load_pairs_rows() -> pd.DataFrame:
    """Read pairs.csv. The authors measured the rows with `sd`, and cite the others."""
    return pd.read_csv(Path(__file__).with_name("pairs.csv"))


def _find_rows(system: SystemView, writers: str | None) -> pd.DataFrame:
    """Return the published rows if `system` used a full public dataset and its standard split."""
    protocol, table = system.experiment.protocol, load_pairs_rows()
    edition = (system.experiment.dataset.edition or "").removesuffix("-flat")
    matches = (
        protocol.name == "pairs"
        and protocol.get_parameter("train") in ("", str(LEARNING_WRITER_COUNTS.get(edition)))
        and not (protocol.get_parameter("validation") or writers)
    )
    return table[(table["dataset"] == edition) & matches]


def has_published_split(system: SystemView, writers: str | None) -> bool:
    """Return whether `system` ran under `pairs` on the writers that the published rows test."""
    return not _find_rows(system, writers).empty


def format_pairs_eer(system: SystemView, writers: str | None) -> str:
    """Format the published EER of the method of `system`, or return a dash."""
    rows = _find_rows(system, writers)
    rows = rows[rows["ours"] == system.method_label]
    return format_mean_sd(*rows.iloc[0][["eer", "sd"]]) if len(rows) else DASH


def make_pairs_notes(system: SystemView, writers: str | None) -> list[str]:
    """Return notes on how the setup of `system` differs from the published ones, if any."""
    if not has_published_split(system, writers):
        return []
    dataset = system.experiment.dataset
    differences = ["other random splits"]
    if dataset.excluded_duplicates:
        differences.append(
            f"{len(dataset.excluded_duplicates)} duplicates left out (see --keep-copies)"
        )
    if dataset.conflicts:
        differences.append(f"{len(dataset.conflicts)} images with two labels left out")
    if dataset.unused_image_counts.get("opposite-hand"):
        differences.append("42 forgeries per writer in place of 45 (see --opposite-hand)")
    return [
        "Published: as listed in the SigDiffuser paper (arXiv 2611.07810), and not measured here.",
        f"On {dataset.name}, the measured results differ from the published ones in having "
        f"{', '.join(differences)}.",
        "The networks of the SigDiffuser paper train from scratch, while stroke, stroke-net, timm "
        "and timm-metric start from ImageNet.",
    ]
