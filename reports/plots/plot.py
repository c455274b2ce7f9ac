"""The `Plot` type and shared styles. pyplot is not used, so a notebook's state is unchanged."""

import io
import math
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from bench.errors import InputError
from bench.io.outputs import check_replaceable, write_outputs

from .font_fallback import apply_font_fallback
from .font_subset import get_font_families
from .labels import set_name, wrap_text

STYLE = {
    "text.parse_math": False,  # $ in a name must not start mathtext
    "text.hinting": "no_hinting",  # faster, and glyph positions match the PDF
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # publishers reject the default, Type 3
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
}
COLUMN_WIDTH = 3.5  # inches, of a journal column
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
MARKERS = "os^Dvx*"
COLOURS = (*(f"C{index}" for index in range(10)), "black", "navy")


def get_line_style(index: int, **overrides: Any) -> dict[str, Any]:
    """Return the style of line `index`, updated with `overrides`.

    Dashes and markers distinguish the lines in greyscale.
    """
    dashes, marker = DASHES[index % len(DASHES)], MARKERS[index % len(MARKERS)]
    colour = COLOURS[index % len(COLOURS)]
    return {"color": colour, "linestyle": dashes, "marker": marker, "markersize": 3.5, **overrides}


def _add_legend(figure: Figure, entries: Mapping[str, Artist], width: float, title: str) -> float:
    """Add a legend to the bottom of `figure`, and return its height. Lengths are in inches."""
    column_width = 0.75 + 0.062 * max(map(len, entries))
    column_count = max(1, min(len(entries), int(width / column_width)))
    legend = figure.legend(
        list(entries.values()),
        [""] * len(entries),
        loc="lower center",
        ncols=column_count,
        handlelength=3,
        title=title,
        title_fontsize=8,
    )
    for label, name in zip(legend.get_texts(), entries, strict=True):
        set_name(label, name, int(13 * width))
    return float(legend.get_window_extent().height / figure.dpi) + 0.1


def add_legend_below(
    figure: Figure, entries: Mapping[str, Artist], height: float, title: str = ""
) -> None:
    """Resize `figure` to one column, and add a legend with `entries` and `title` below it.

    `height` is the height of the axes, in inches.
    """
    bottom_margin = 0.45 + _add_legend(figure, entries, COLUMN_WIDTH, title)
    total = height + bottom_margin + 0.1
    figure.set_layout_engine(None)  # a layout engine would measure every text again
    figure.set_size_inches(COLUMN_WIDTH, total)
    figure.subplots_adjust(0.18, bottom_margin / total, 0.97, 1 - 0.1 / total)


@dataclass(frozen=True)
class Plot:
    """A lazily drawn plot."""

    name: str
    title: str
    draw: Callable[[Figure], None]

    def render_image(self, file_format: str) -> bytes:
        """Render the plot in `file_format`: png, svg or pdf."""
        return self.render_images([file_format])[file_format]

    def render_images(self, file_formats: Collection[str]) -> dict[str, bytes]:
        """Render the plot in each of `file_formats`, computing the layout once.

        A PDF has no title, since the document that includes it has a caption.
        """
        images, style = {}, STYLE | {"font.family": get_font_families()}
        with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure = Figure((6, 3.8), layout="constrained")
            self.draw(figure)
            if layout := figure.get_layout_engine():
                layout.execute(figure)
                figure.set_layout_engine(None)
            width, height = figure.get_size_inches()
            text = wrap_text(self.title, int(12 * width))
            title = figure.text(0.5, 1, text, fontsize=10, ha="center", va="bottom")
            titled_box = Bbox.from_bounds(0, 0, width, height + 0.17 * (text.count("\n") + 1.5))
            dpi = 600 / max(width, 4) + 40
            for file_format in sorted(file_formats, key=lambda file_format: file_format != "svg"):
                if file_format != "svg":  # the viewer renders SVG text
                    apply_font_fallback(figure)
                title.set_visible(file_format != "pdf")
                box = titled_box if title.get_visible() else None
                figure.savefig(buffer := io.BytesIO(), format=file_format, dpi=dpi, bbox_inches=box)
                images[file_format] = buffer.getvalue()
        return images

    def _repr_png_(self) -> bytes:
        return self.render_image("png")

    def save(self, file: Path) -> None:
        """Write the plot to `file`, which must have passed `check_plot_file`."""
        write_outputs(file.parent, {file.name: self.render_image(file.suffix[1:].lower())})


def check_plot_file(file: Path) -> None:
    """Raise InputError unless a plot can be saved as `file`."""
    if file.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{file} must end in .png, .svg or .pdf")
    if not file.parent.is_dir():
        raise InputError(f"cannot write {file}: there is no directory {file.parent}")
    check_replaceable(file.parent, [file.name])


def add_panels(
    figure: Figure, titles: Sequence[str], x_label: str, legend: Mapping[str, Artist]
) -> list[Axes]:
    """Add one panel per entry of `titles` to `figure`, above `legend`.

    `x_label` labels each x axis. Positions are explicit, since a layout engine is slow.
    """
    column_count = 2 if len(titles) == 4 else min(len(titles), 3)
    row_count, width = math.ceil(len(titles) / column_count), COLUMN_WIDTH * min(column_count, 2)
    grid = figure.add_gridspec(row_count, column_count)
    all_axes = [figure.add_subplot(grid[index]) for index in range(len(titles))]
    panel_height = 1.1 if row_count > 1 else 1.7  # all lengths are in inches
    for axes, title in zip(all_axes, titles, strict=True):
        set_name(axes.set_title("", y=1), title, int(12 * width / column_count))
        axes.xaxis.set_label_coords(0.5, -0.26 / panel_height)
        axes.yaxis.set_label_coords(-0.08 * column_count / width, 0.5)
        axes.locator_params(nbins=5)
    for axes in all_axes[-column_count:]:  # the bottom panel of each column
        axes.set_xlabel(x_label)
    title_height = 0.15 * max(axes.get_title().count("\n") + 2 for axes in all_axes)
    row_gap = 0.25 + title_height
    bottom_margin = 0.45 + _add_legend(figure, legend, width, "")
    height = title_height + row_count * (panel_height + row_gap) - row_gap + bottom_margin
    figure.set_layout_engine(None)
    figure.set_size_inches(width, height)
    figure.subplots_adjust(
        left=0.52 / width,
        right=1 - 0.2 / width,
        top=1 - title_height / height,
        bottom=bottom_margin / height,
        hspace=row_gap / panel_height,
        wspace=0.25,
    )
    return all_axes
