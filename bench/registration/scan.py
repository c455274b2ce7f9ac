"""The input and the result of registration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from ..interfaces import GrayscaleImage
from ..preprocessing.boxes import Box
from ..preprocessing.stage import Artefact, Page, RefusedPage, clean_page
from .outline import MIN_POINT_COUNT, Outline
from .proposals import ScanInk
from .template import MAX_COST

BORDER_FRACTION = 0.01  # of a scan's shorter side
SEARCH_TRY_COUNT = 1.1  # the attempts that a free rotation and cut are worth to a forger


@dataclass(frozen=True)
class Scan:
    """The `image` in a `region` of a file, and the page stage's result for it."""

    image: GrayscaleImage
    region: Box
    page: Page | RefusedPage
    is_selection: bool  # the user gave `region` as the signature's box

    @classmethod
    def from_image(cls, image: GrayscaleImage, box: Sequence[int] | None = None) -> Self:
        """Pass `image`, or only its `box`, through the page stage."""
        bounds = Box(0, 0, *image.shape[::-1])
        region = bounds if box is None else Box(*map(int, box)).intersect(bounds)
        try:
            return cls(image[region.slices], region, clean_page(image, box), box is not None)
        except RefusedPage as refusal:
            if not region.area:
                raise
            return cls(image[region.slices], region, refusal.with_traceback(None), box is not None)

    def touches_border(self, box: Box) -> bool:
        """Return whether `box`, in pixels of the file, reaches the border of `region`."""
        x, y, width, height = self.region
        margin = round(BORDER_FRACTION * min(width, height))
        interior = Box(x + margin, y + margin, width - 2 * margin, height - 2 * margin)
        return box.intersect(interior) != box

    @cached_property
    def ink(self) -> ScanInk:
        """All candidates in `image`, whatever the page stage made of it."""
        return ScanInk(self.image)

    @cached_property
    def outline(self) -> Outline | None:
        """The outline of the page stage's result, if that has enough ink to be matched."""
        if isinstance(self.page, RefusedPage):
            return None
        outline = Outline.from_page(self.page)
        return outline if len(outline) >= MIN_POINT_COUNT else None


class Registration(NamedTuple):
    """The signature that was found in a scan, upright and on clean paper."""

    page: Page
    rotation: int = 0  # of the signature in the scan, in degrees anticlockwise from the references
    cost: float = 0.0  # of the match to the references, if it was computed
    is_searched: bool = False  # whether `page` differs from the page stage's result
    candidate_count: int = 1  # of separate pieces of ink that match about as well

    @property
    def resembles_references(self) -> bool:
        """Whether the signature is closer to the references than unrelated writing is."""
        return self.cost < MAX_COST

    @property
    def try_count(self) -> float:
        """The effective number of attempts that the search gave a forger."""
        return self.candidate_count * (SEARCH_TRY_COUNT if self.is_searched else 1)

    def locate_in_file(self, origin: Sequence[int], bounds: Box, removed: Artefact) -> Registration:
        """Convert a result for an image at `origin` of a file, from which `removed` was gone.

        The box is clipped to `bounds`.
        """
        box = self.page.box.translate(*origin).intersect(bounds)
        return self._replace(page=replace(self.page, box=box, removed=self.page.removed | removed))
