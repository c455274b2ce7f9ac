"""`bench show`: each scan, the output of the page stage, and a method's input."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from bench.data.images import Images
from bench.data.layouts.traversal import list_image_paths
from bench.errors import InputError, convert_system_exit
from bench.ink import find_ink, scale_image
from bench.interfaces import GrayscaleImage
from bench.io.text import replace_control_characters
from bench.plugins import registry
from bench.preprocessing.boxes import Box
from bench.preprocessing.decoding import InvalidImageError, read_grayscale
from bench.preprocessing.stage import RefusedPage, clean_page
from bench.runtime import cache
from bench.runtime.pool import process_map

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ROWS = 24
MAX_PANEL_SIZE = 700  # pixels


@dataclass(frozen=True)
class ShownPage:
    """The result of the page stage for one file. The field names are JSON keys."""

    path: str  # relative to the input directory
    refused: str | None = None  # the reason
    removed: list[str] = field(default_factory=list)
    box: Box | None = None  # the signature's bounding box
    boxes: list[Box] = field(default_factory=list)  # if there are several pieces of handwriting

    @property
    def summary(self) -> str:
        """The result as one line of text."""
        if self.refused:
            return f"refused: {self.refused}"
        return f"removed {', '.join(self.removed)}" if self.removed else "as scanned"


@dataclass(frozen=True)
class Shown:
    """All pages, rejected and cleaned ones first, and the number omitted from the plot."""

    pages: list[ShownPage]
    left_out: int


@dataclass
class _Row:
    """One row of the plot."""

    page: ShownPage
    images: list[GrayscaleImage] = field(default_factory=list)  # scan, cleaned image, method input
    scale: float = 1  # drawn size / original size


@convert_system_exit()
def show_pages(
    path: str | Path,
    to: str | Path | None = None,
    method: str | None = None,
    box: Sequence[int] | None = None,
) -> Shown:
    """Run the page stage on scans. Nothing is written except the plot.

    Args:
        path: A scan, or a directory of scans.
        to: The output file for a plot of the first 24 pages: .png, .svg or .pdf.
        method: A selector. The plot then shows that method's input.
        box: X, Y, width and height in pixels. Only this part of each page is read.
    """
    path = Path(path)
    if to:
        from bench.reports.plots.plot import Plot, check_plot_file  # matplotlib is slow to import

        check_plot_file(Path(to))
    elif method:
        raise InputError("--method only changes the picture; name a file for it with --to")
    selected = registry.resolve_method(method).validate_parameters() if method else None
    root, names = (path, list_image_paths(path)) if path.is_dir() else (path.parent, [path.name])
    if not path.exists() or not names:
        raise InputError(f"there is no image at {path}")
    pages = process_map(partial(_process_page, root, box), names, 0.025)
    pages.sort(key=lambda page: (not page.refused, not page.removed))
    if not to:
        return Shown(pages, 0)

    rows = [_load_row(root, box, page) for page in pages[:MAX_ROWS]]
    usable = [row for row in rows if len(row.images) == 2]
    cleaned = Images.of(row.images[1] for row in usable)
    with cache.disable_cache():
        inputs = selected.plugin.preview_inputs(cleaned) if selected and usable else None
    for row, image in zip(usable, inputs or map(find_ink, cleaned), strict=True):
        row.images.append(image)
    last_title = f"Input of {selected.label}" if selected and inputs else "Its ink"
    Plot("pages", str(path.name), partial(_draw_rows, rows, last_title)).save(Path(to))
    return Shown(pages, len(pages) - len(rows))


def _process_page(root: Path, box: Sequence[int] | None, name: str) -> ShownPage:
    try:
        page = clean_page(root / name, box)
    except InvalidImageError as error:
        boxes = error.boxes if isinstance(error, RefusedPage) else []
        return ShownPage(name, str(error), boxes=boxes)
    return ShownPage(name, None, page.removed.words(), page.box)


def _load_row(root: Path, box: Sequence[int] | None, page: ShownPage) -> _Row:
    """Load the scan and the cleaned image of `page`, omitting those that are unavailable."""
    row = _Row(page)
    with suppress(InvalidImageError):
        scan = read_grayscale(root / page.path)
        row.scale = min(1, MAX_PANEL_SIZE / max(scan.shape))
        row.images.append(scale_image(scan, row.scale))
        if not page.refused:
            row.images.append(clean_page(scan, box).image)
    return row


def _draw_rows(rows: list[_Row], last_title: str, figure: Figure) -> None:
    from matplotlib.patches import Rectangle

    figure.set_size_inches(10, 1.8 * len(rows) + 0.4)
    for row, panels in zip(rows, figure.subplots(len(rows), 3, squeeze=False), strict=True):
        page = row.page
        titles = (f"Scan: {page.path}", f"Kept: {page.summary}", last_title)
        for index, panel in enumerate(panels):
            panel.set(xticks=[], yticks=[], frame_on=index < len(row.images))
            panel.spines[:].set(visible=True, color="0.6")
            if index < len(row.images):
                image = row.images[index]
                panel.imshow(
                    scale_image(image, min(1, MAX_PANEL_SIZE / max(image.shape))),
                    "gray",
                    vmin=0,
                    vmax=255,
                )
            if index < len(row.images) or index == 0:
                panel.set_title(textwrap.fill(replace_control_characters(titles[index]), 48))
        for box in [page.box] if page.box else page.boxes:
            x, y, width, height = (side * row.scale for side in box)
            colour = "firebrick" if page.refused else "seagreen"
            panels[0].add_patch(Rectangle((x, y), width, height, fill=False, color=colour))
        if page.refused:
            reason = textwrap.fill(replace_control_characters(page.summary), 44, max_lines=7)
            panels[1].text(0.5, 0.5, reason, color="firebrick", ha="center", va="center")
