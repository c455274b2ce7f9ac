"""Registration of one scan to a template. The page stage's result stands unless clearly beaten."""

import math
from dataclasses import replace

from ..preprocessing.stage import Page, RefusedPage
from .cropping import UprightCrop, crop_hypothesis
from .outline import Outline
from .page_search import search_page
from .parts import MarkGraph
from .scan import Registration, Scan
from .search import CUT_MARGIN, Hypothesis, PartIndex, rank_parts, refine_hypothesis
from .template import ANGLES, GOOD_COST, MAX_ADJUSTED_COST, MAX_COST, Template

# A writer's own slant varies, and exposes some forgers, so a clean scan keeps a smaller angle.
MIN_CLEAN_SCAN_ANGLE = math.radians(12)
MIN_SIMILARITY = 0.35  # the coarse similarity of a shortlisted hypothesis
MIN_SIMILARITY_GAIN = 0.02  # over the page stage's result
MIN_CUT_GAP = 0.08  # in RMS radii of the page stage's result
SHORTLIST_LENGTH = 4
MIN_CROP_FRACTION = 0.4  # of the scan's diagonal; a smaller signature lies on a page


def register_scan(scan: Scan, template: Template | None) -> Registration:
    """Find the ink in `scan` that best matches `template`. Without one, the page stage decides.

    Raises:
        RefusedPage: The page stage found no handwriting, and nothing resembles `template`.
    """
    page = scan.page
    if isinstance(page, RefusedPage):
        found = template and search_page(scan, template)
        if found and (found.resembles_references or page.boxes):
            return found
        raise page
    if template is None or scan.outline is None:
        return Registration(page)
    default = Registration(page, cost=template.match_outline(scan.outline, 0).cost)
    if default.cost < GOOD_COST and not page.removed:
        return default
    best = _adjust_page(scan, scan.outline, template, default)
    is_crop = math.hypot(*page.box[2:]) > MIN_CROP_FRACTION * math.hypot(*scan.image.shape)
    is_settled = best.cost < (MAX_ADJUSTED_COST if is_crop else GOOD_COST) and not best.is_searched
    # If the page stage removed nothing, all ink has been searched, and only a cut had rivals.
    is_cut = best.page.box != page.box
    if is_settled or scan.is_selection or not (page.removed or is_cut):
        return best
    if not (found := search_page(scan, template)):
        return best
    is_better = (1 if best.is_searched else CUT_MARGIN) * found.cost < best.cost
    if page.removed and is_better and (found.resembles_references or not is_crop):
        return found
    return best._replace(candidate_count=found.candidate_count) if best.is_searched else best


def _adjust_page(
    scan: Scan, outline: Outline, template: Template, default: Registration
) -> Registration:
    """Return a rotation or a part of the page stage's result if it clearly beats that `default`."""
    page, graph, best = default.page, MarkGraph(outline), default
    whole_index = PartIndex(graph, [graph.marks])
    (similarities,) = whole_index.correlate(template)
    min_angle = 0 if page.removed else MIN_CLEAN_SCAN_ANGLE
    level_similarity = float(similarities[abs(ANGLES) <= min_angle / 2].max())

    def find_best(index: PartIndex, similarity_to_beat: float) -> Hypothesis | None:
        minimum = max(similarity_to_beat + MIN_SIMILARITY_GAIN, MIN_SIMILARITY)
        ranked = rank_parts(template, index, SHORTLIST_LENGTH, minimum)
        # Refinement lowers the cost a little.
        if not ranked or ranked[0].match.cost > min(best.cost / 1.05, 1.2 * MAX_COST):
            return None
        return refine_hypothesis(template, ranked[0], min_angle)

    if (whole := find_best(whole_index, level_similarity)) and whole.match.angle:
        best = _rotate_page(page, whole)
    if scan.is_selection or best.cost < GOOD_COST / CUT_MARGIN:
        return best
    parts = [each for each in graph.list_parts(MIN_CUT_GAP * outline.radius) if each != graph.marks]
    cut = find_best(PartIndex(graph, parts), float(similarities.max()))
    max_cost = min(best.cost / CUT_MARGIN, MAX_COST if page.removed else MAX_ADJUSTED_COST)
    if not cut or cut.part == graph.marks or cut.match.cost > max_cost:
        return best
    if not page.removed and graph.is_flourish(graph.marks - cut.part):
        return best  # on a clean scan, only a separate piece of writing is not the writer's
    found = crop_hypothesis(page.image, template, cut)
    if not found or found.cost > max_cost:
        return best
    return found.locate_in_file(page.origin, scan.region, page.removed)


def _rotate_page(page: Page, hypothesis: Hypothesis) -> Registration:
    match = hypothesis.match
    upright = UprightCrop(page.image, hypothesis.outline, match.angle).image
    return Registration(replace(page, image=upright), match.degrees, match.cost, is_searched=True)
