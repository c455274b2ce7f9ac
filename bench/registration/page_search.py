"""The search among all ink of a scan, whatever the page stage made of it."""

from typing import NamedTuple

from ..preprocessing.boxes import Box
from ..preprocessing.localisation import PAGE_AREA
from .cropping import compute_box, crop_hypothesis
from .proposals import Layer
from .scan import Registration, Scan
from .search import Hypothesis, rank_parts, refine_hypothesis
from .template import GOOD_COST, MAX_COST, Template

SHORTLIST_LENGTH = 40
UNCERTAIN_INK_FACTOR = 1.15  # on the cost of ink that the network did not classify as handwriting
MAX_CROP_COUNT = 3  # candidates that are cropped and cleaned
# Costs over the lowest on the page, up to which a candidate is cropped, and counts as a try.
CROP_COST_RATIO, TRY_COST_RATIO = 1.3, 1.6


class _Candidate(NamedTuple):
    hypothesis: Hypothesis
    layer: Layer

    @property
    def cost_factor(self) -> float:
        return 1 if self.layer.is_handwriting else UNCERTAIN_INK_FACTOR

    @property
    def cost(self) -> float:
        return self.cost_factor * self.hypothesis.match.cost


def search_page(scan: Scan, template: Template) -> Registration | None:
    """Return the ink in `scan` that best matches `template`, or None if it has no ink."""
    ink = scan.ink
    candidates = _list_candidates(ink.overview_layers, template)
    if scan.image.size > PAGE_AREA or all(each.cost > GOOD_COST for each in candidates):
        candidates += _list_candidates(ink.page_layers, template)
    candidates = _suppress_overlaps(sorted(candidates, key=lambda each: each.cost))
    results: list[Registration] = []
    for candidate in candidates[:MAX_CROP_COUNT]:
        if results and candidate.cost > CROP_COST_RATIO * candidates[0].cost:
            break
        refined = refine_hypothesis(template, candidate.hypothesis)
        if found := crop_hypothesis(ink.image, template, refined, candidate.layer.printed):
            results.append(found._replace(cost=candidate.cost_factor * found.cost))
    if not results:
        return None
    max_cost = min(TRY_COST_RATIO * candidates[0].cost, MAX_COST)
    count = max(1, sum(each.cost < max_cost for each in candidates))
    best = min(results, key=lambda each: each.cost)._replace(candidate_count=count)
    return best.locate_in_file(scan.region[:2], scan.region, ink.inversion)


def _list_candidates(layers: list[Layer], template: Template) -> list[_Candidate]:
    return [
        _Candidate(hypothesis, layer)
        for layer in layers
        for hypothesis in rank_parts(template, layer.parts, SHORTLIST_LENGTH)
    ]


def _suppress_overlaps(ranked: list[_Candidate]) -> list[_Candidate]:
    """Return those of `ranked` whose box overlaps that of no earlier result by a third."""
    kept, boxes = [], list[Box]()
    for candidate in ranked:
        box = compute_box(candidate.hypothesis.outline.points)
        if all(3 * box.intersect(other).area < min(box.area, other.area) for other in boxes):
            kept.append(candidate)
            boxes.append(box)
    return kept
