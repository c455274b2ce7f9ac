"""Audit of the marks that preprocessing removed, and of the scans' resolutions."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import fisher_exact

from ..data.inspection import Inspection
from ..errors import format_count, format_list
from ..preprocessing.stage import Artefact

MIN_RATE_DIFFERENCE = 0.05  # between genuine and forged scans, to report a shortcut
MIN_RESCALE_FACTOR = 1.4  # for a scan to count as another resolution


def count_removed_marks(inspection: Inspection) -> dict[str, dict[str, int]]:
    """Count the images in `inspection` by removed mark and then by image kind."""
    return {
        kind.words()[0]: inspection.table.loc[mask, "kind"].value_counts().to_dict()
        for kind in Artefact
        if (mask := inspection.image_metadata["removed"] & kind > 0).any()
    }


def list_page_findings(inspection: Inspection) -> list[str]:
    """Report mixed resolutions in `inspection`, and marks that correlate with the label."""
    findings = []
    rescaled = _find_rescaled(inspection)
    traits = {
        f"have {k.words()[0]}": inspection.image_metadata["removed"] & k > 0 for k in Artefact
    }
    if rescaled.mean() >= 0.02:
        paths = inspection.table["path"][rescaled]
        findings.append(
            f"mixed resolutions: {format_count(len(paths), 'scan')} much larger or smaller than "
            f"the writer's usual in both size and pen ({format_list(paths, 3)})"
        )
        traits["are at another resolution"] = rescaled
    for trait, mask in traits.items():
        if rates := _compare_rates(inspection.table["kind"], mask):
            findings.append(
                f"a shortcut: {rates[0]:.0%} of genuine and {rates[1]:.0%} of forged scans " + trait
            )
    return findings


def _find_rescaled(inspection: Inspection) -> NDArray[np.bool_]:
    """Return a mask of the scans whose ink extent and pen width are both rescaled.

    Resolution tags are not used, because they are often wrong.
    """
    sizes = pd.DataFrame(
        {name: np.log(inspection.image_metadata[name]) for name in ("extent", "pen")}
    )
    writers, kinds = (inspection.table[name].to_numpy() for name in ("writer", "kind"))
    genuine = kinds == "genuine"
    # The lower median is one of the scans, even where half are at each resolution.
    medians = sizes[genuine].groupby(writers[genuine]).quantile(0.5, interpolation="lower")
    log_ratios = sizes.to_numpy() - medians.reindex(writers).to_numpy()
    factor = np.log(MIN_RESCALE_FACTOR)
    return np.asarray((log_ratios > factor).all(axis=1) | (log_ratios < -factor).all(axis=1))


def _compare_rates(kinds: pd.Series, mask: NDArray[np.bool_]) -> list[float] | None:
    """Return the means of `mask` over genuine and skilled scans, if they differ significantly."""
    sides = [mask[(kinds == kind).to_numpy()] for kind in ("genuine", "skilled")]
    if not all(map(len, sides)):
        return None
    rates = [float(side.mean()) for side in sides]
    p_value = fisher_exact([[side.sum(), (~side).sum()] for side in sides]).pvalue
    return rates if abs(rates[0] - rates[1]) >= MIN_RATE_DIFFERENCE and p_value < 0.01 else None
