"""Registration of a writer's references to each other, which gives them one orientation."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from ..preprocessing.stage import Artefact, Page, RefusedPage
from .outline import Outline, normalise_points
from .recurrence import find_recurring_piece
from .registration import register_scan
from .scan import Registration, Scan
from .search import CUT_MARGIN
from .template import ANGLES, Template

MAX_ALIGNED_ANGLE = np.radians(25)  # between two references that may have one orientation
MAX_AGREEING_COST = 0.7  # above this median, the page stage may have kept the wrong ink
MAX_OCCURRENCE_COUNT = 2  # in one reference; a texture also matches at many other positions
LEVEL_PRIOR = 0.1  # of the coarse similarity, in favour of a reference that lies horizontally


def register_references(
    scans: Sequence[Scan],
) -> tuple[list[Registration | RefusedPage], Template | None]:
    """Return the signature in each of `scans` or its refusal, and the template of the signatures.

    The commonest orientation is upright. The template is None if no scan has enough ink for one.
    """
    results, cost = _register_to_majority(scans)
    if cost > MAX_AGREEING_COST and (piece := find_recurring_piece(scans)):
        found = _register_scans(scans, range(len(scans)), piece)
        costs = [each.cost for each in found.values()]
        if CUT_MARGIN * _compute_median_cost(costs, len(scans)) < cost:
            results = found
    outlines = {n: scan.outline for n, scan in enumerate(scans) if scan.outline is not None}
    outlines |= {index: Outline.from_page(found.page) for index, found in results.items()}
    signatures = [results.get(index) or _get_default(scan) for index, scan in enumerate(scans)]
    return signatures, Template.from_outlines(list(outlines.values())) if outlines else None


def _register_to_majority(scans: Sequence[Scan]) -> tuple[dict[int, Registration], float]:
    """Return the registrations of all but the most typical `scans`, and the median cost."""
    outlines = {
        index: scan.outline
        for index, scan in enumerate(scans)
        if scan.outline is not None and not _has_background_ink(scan)
    }
    if not outlines:
        return {}, math.inf
    indices, template = list(outlines), Template.from_outlines(list(outlines.values()))
    aligned = _find_aligned_rows(template, list(outlines.values()))
    core = {}  # by row: the references that match the other aligned ones as they are
    for row in aligned if len(aligned) > 1 else []:
        others = template.select_references([other for other in aligned if other != row])
        if not (found := register_scan(scans[indices[row]], others)).is_searched:
            core[row] = found
    rows = list(core) or aligned[:1]
    remaining = sorted(set(range(len(scans))) - {indices[row] for row in rows})
    results = _register_scans(scans, remaining, template.select_references(rows))
    costs = [found.cost for found in (*core.values(), *results.values())] + [0.0] * (not core)
    return results, _compute_median_cost(costs, len(scans))


def _has_background_ink(scan: Scan) -> bool:
    """Return whether the page stage saw a sheet's edge, and kept ink at the border of `scan`."""
    page = scan.page
    return (
        isinstance(page, Page) and Artefact.EDGES in page.removed and scan.touches_border(page.box)
    )


def _register_scans(
    scans: Sequence[Scan], indices: Iterable[int], template: Template
) -> dict[int, Registration]:
    """Register the `scans` at `indices`, and omit those in which nothing resembles `template`."""
    results = {}
    for index in indices:
        with suppress(RefusedPage):
            results[index] = register_scan(scans[index], template)
    return {
        index: found
        for index, found in results.items()
        if found.resembles_references and found.candidate_count <= MAX_OCCURRENCE_COUNT
    }


def _compute_median_cost(costs: list[float], count: int) -> float:
    """Return the upper median over `count` scans, of which those without `costs` match nothing."""
    return [*sorted(costs), *[math.inf] * count][count // 2]


def _get_default(scan: Scan) -> Registration | RefusedPage:
    return scan.page if isinstance(scan.page, RefusedPage) else Registration(scan.page)


def _find_aligned_rows(template: Template, outlines: list[Outline]) -> list[int]:
    """Return the row of the most typical reference, and then those with its orientation."""
    similarities = template.correlate_references()
    levelness = np.array([np.square(normalise_points(o.points)).mean().real for o in outlines])
    # A typical reference resembles the others at some angle, and as they lie.
    agreement = (similarities.max(axis=2) + similarities[..., np.abs(ANGLES).argmin()]).sum(axis=0)
    anchor = int(np.argmax(agreement + LEVEL_PRIOR * levelness))
    angles = ANGLES.take(similarities[:, anchor].argmax(axis=1))
    rows = np.flatnonzero(np.abs(angles) <= MAX_ALIGNED_ANGLE).tolist()
    return [anchor, *(row for row in rows if row != anchor)]
