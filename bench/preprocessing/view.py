"""A region of a scan at the network's resolution, with its segmented handwriting."""

import numpy as np

from ..interfaces import GrayscaleImage
from .boxes import Box
from .clutter_removal import Artefact, detect_clutter
from .grouping import Handwriting, MarkGroup, merge_groups
from .network import segment_page
from .straight_lines import complete_lines

SIGNATURE_AREA = 64_000  # pixels, to which a signature is scaled for the network
ZOOM_MARGIN = 0.15  # around a signature in a zoomed view, as a fraction of its diagonal
MAX_ZOOM_AREA_FRACTION = 0.4  # zoom in if the signature and its margin cover at most this


class View:
    """A `region` of a `scan`, scaled to an `area` in pixels."""

    def __init__(self, scan: GrayscaleImage, region: Box, area: int = SIGNATURE_AREA) -> None:
        self.scan, self.region = scan, region
        self.segmentation = complete_lines(segment_page(scan[region.slices], area))
        self.handwriting = Handwriting(self.segmentation)

    def get_box(self, group: MarkGroup, margin: float = 0.03) -> Box:
        """Return the box of `group` in the scan. `margin` is a fraction of the group's diagonal."""
        height, width = self.segmentation.image.shape
        scale = np.tile([self.region.width / width, self.region.height / height], 2)
        corners = group.corners + np.array([-1, -1, 1, 1]) * (2 + margin * group.diagonal)
        left, top, right, bottom = np.rint(corners * scale).astype(int).tolist()
        return Box(self.region.x + left, self.region.y + top, right - left, bottom - top)

    def get_relative_size(self, group: MarkGroup) -> float:
        """Return the diagonal of `group` as a fraction of the view's diagonal."""
        return group.diagonal / float(np.hypot(*self.segmentation.image.shape))

    def detect_clutter(self, signature: MarkGroup) -> Artefact:
        """Return the clutter that is present besides `signature` with high confidence."""
        return detect_clutter(self.segmentation, self.handwriting.get_mask(signature))

    def zoom_in(self, signature: MarkGroup, bounds: Box) -> tuple[View, MarkGroup] | None:
        """Return a view within `bounds` that `signature` fills, or None if this one suffices."""
        box = self.get_box(signature).intersect(bounds)
        region = self.get_box(signature, ZOOM_MARGIN).intersect(bounds)
        is_contained = box.intersect(self.region) == box
        if is_contained and region.area > MAX_ZOOM_AREA_FRACTION * self.region.area:
            return None
        view = View(self.scan, region)
        groups = view.handwriting.find_candidates(gap_factor=2)
        return (view, merge_groups(groups)) if groups else None
