"""The search for the piece of handwriting that recurs in references with other ink on them."""

from collections.abc import Iterator, Sequence

import numpy as np

from ..preprocessing.stage import RefusedPage
from .cropping import compute_box
from .outline import Outline
from .scan import Scan
from .search import rank_parts
from .template import MAX_ADJUSTED_COST, Template

MAX_SOURCE_COUNT, MAX_TARGET_COUNT = 2, 3  # scans that pieces are taken from, and sought in
MAX_PIECE_COUNT = 32  # per source
MIN_RADIUS = 0.02  # of a piece, over its scan's diagonal; smaller marks recur by chance
MIN_GAP = 0.2  # around a piece, in its RMS radii
MIN_RIVAL_FRACTION = 0.5  # of the largest recurring piece's length
MAX_COST_RATIO = 1.4  # of a recurring piece, over the lowest
SHORTLIST_LENGTH = 6


def find_recurring_piece(scans: Sequence[Scan]) -> Template | None:
    """Return the template of the piece of one of `scans` that recurs best in the others.

    The result is None if nothing recurs, or two separate pieces do, such as a signature and a
    payee's name. A clean crop is never split, since two people may share a first name.
    """
    sources = [scan for scan in scans if isinstance(scan.page, RefusedPage) or scan.page.removed]
    for source in sources[: MAX_SOURCE_COUNT if len(scans) > 1 else 0]:
        targets = [scan for scan in scans if scan is not source][:MAX_TARGET_COUNT]
        pieces = sorted(_iter_pieces(source), key=lambda piece: -piece.length)[:MAX_PIECE_COUNT]
        costs = [_compute_recurrence_cost(piece, targets) for piece in pieces]
        max_cost = min(MAX_COST_RATIO * min(costs, default=0), MAX_ADJUSTED_COST)
        if recurring := [p for p, cost in zip(pieces, costs, strict=True) if cost <= max_cost]:
            largest, box = recurring[0], compute_box(recurring[0].points)
            rivals = [
                each for each in recurring if each.length > MIN_RIVAL_FRACTION * largest.length
            ]
            is_unique = all(box.intersect(compute_box(rival.points)).area for rival in rivals)
            return Template.from_outlines([largest]) if is_unique else None
    return None


def _iter_pieces(scan: Scan) -> Iterator[Outline]:
    """Yield the parts of the handwriting in `scan` that have blank paper around them.

    Wood grain recurs too, but it is continuous, and reaches the border.
    """
    for index in (layer.parts for layer in scan.ink.page_layers if layer.is_handwriting):
        for part in index.parts:
            outline = index.graph.get_outline(part)
            box = compute_box(outline.points, 0).translate(*scan.region[:2])
            is_large = outline.radius > MIN_RADIUS * np.hypot(*scan.image.shape)
            if is_large and not (scan.touches_border(box) or index.graph.is_flourish(part)):
                gaps = (gap for gap, a, b in index.graph.edges if (a in part) != (b in part))
                if next(gaps, np.inf) > MIN_GAP * outline.radius:
                    yield outline


def _compute_recurrence_cost(piece: Outline, targets: Sequence[Scan]) -> float:
    """Return the upper median over `targets` of the cost of the part that best matches `piece`."""
    template, costs = Template.from_outlines([piece]), []
    for scan in targets:
        layers = [layer for layer in scan.ink.page_layers if layer.is_handwriting]
        ranked = [h for each in layers for h in rank_parts(template, each.parts, SHORTLIST_LENGTH)]
        costs.append(min((each.match.cost for each in ranked), default=np.inf))
    return sorted(costs)[len(costs) // 2]
