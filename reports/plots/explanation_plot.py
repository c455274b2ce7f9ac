"""`bench verify --why`: each query's scan, its signature and the nearest reference."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bench.errors import InputError
from bench.ink import scale_image
from bench.interfaces import Differences, GrayscaleImage, Marked
from bench.preprocessing.decoding import read_grayscale
from bench.reports.plots.labels import wrap_text
from bench.reports.plots.plot import Plot, check_plot_file
from bench.verification.verdicts import Verdict

MAX_QUERIES = 24
POINT_COUNT = 10  # per signature
PREVIEW_SIZE = 900  # pixels along the longer side of a query's scan
TITLE_WIDTH = 46  # characters
LEGEND = f"Rings mark the {POINT_COUNT} points that match worst. A larger ring matches worse."


class _Row(NamedTuple):
    query: Verdict
    preview: GrayscaleImage
    scan_shape: tuple[int, ...]
    reference_path: str
    differences: Differences


class ExplanationPlot:
    """A plot for `query_count` queries. The constructor validates `file` and the count."""

    def __init__(self, file: Path, query_count: int) -> None:
        check_plot_file(file)
        if query_count > MAX_QUERIES:
            raise InputError(f"--why draws up to {MAX_QUERIES} queries; got {query_count}")
        self.file = file
        self._rows: list[_Row] = []

    def add_row(self, query: Verdict, reference_path: str, differences: Differences) -> None:
        """Add `query`, with its `differences` to the nearest reference, at `reference_path`."""
        scan = read_grayscale(Path(query.path))
        preview = scale_image(scan, min(1, PREVIEW_SIZE / max(scan.shape)))
        self._rows.append(_Row(query, preview, scan.shape, reference_path, differences))

    def save(self) -> None:
        """Draw the rows, and write the file."""
        draw = partial(_draw_rows, self._rows)
        Plot("why", "Differences to the nearest reference", draw).save(self.file)


def _draw_rows(rows: Sequence[_Row], figure: Figure) -> None:
    figure.set_size_inches(11, 2.6 * len(rows) + 0.4)
    figure.supxlabel(LEGEND, fontsize=9)
    panels = figure.subplots(len(rows), 3, squeeze=False)
    for row, (left, middle, right) in zip(rows, panels, strict=True):
        query, differences = row.query, row.differences
        _draw_scan(left, row)
        _draw_points(middle, differences.query, f"{query.verdict}, {query.format_evidence()}")
        _draw_points(right, differences.reference, f"nearest reference: {row.reference_path}")


def _draw_scan(axes: Axes, row: _Row) -> None:
    (height, width), box = row.scan_shape, row.query.box
    axes.imshow(row.preview, cmap="gray", vmin=0, vmax=255, extent=(0, width, height, 0))
    axes.add_patch(Rectangle(box[:2], box.width, box.height, fill=False, edgecolor="tab:blue"))
    axes.set_title(f"{wrap_text(row.query.path, TITLE_WIDTH)}\n{row.query.format_position()}")
    axes.set_anchor("N")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="lightgray")


def _draw_points(axes: Axes, marked: Marked, title: str) -> None:
    worst = np.argsort(marked.costs)[-POINT_COUNT:]
    sizes = 70 * (marked.costs[worst] / max(float(np.median(marked.costs)), 1e-6)).clip(1, 6)
    axes.imshow(marked.ink, cmap="gray_r")
    x, y = marked.points[worst].T
    axes.scatter(x, y, sizes, facecolors="none", edgecolors="firebrick", clip_on=False)
    axes.set_title(wrap_text(title, TITLE_WIDTH))
    axes.set_anchor("N")  # aligns the titles of a row
    axes.set_axis_off()
