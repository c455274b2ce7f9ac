"""Measure the page stage on real scans: `python -m training.pages.evaluate --help`."""

import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import typer

import bench
from bench.data.catalogue import open_catalogue
from bench.data.writer_selection import select_writers
from bench.folds import Corruption
from bench.ink import compute_ink_threshold
from bench.interfaces import GrayscaleImage
from bench.preprocessing.corruptions import corrupt_image
from bench.preprocessing.stage import Artefact, Page, RefusedPage, clean_page

from .held_out import CLUTTER_GENERATORS, render_letter, render_specimen_sheet

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
cv2.setNumThreads(0)  # the times are those of one core


def _compute_ink_retention(scan: GrayscaleImage, page: Page) -> float:
    """Return the fraction of `scan` ink that `page` retains, at the scan's Otsu threshold."""
    threshold = compute_ink_threshold(scan)
    cleaned_threshold = (
        threshold * 255 / page.paper if Artefact.UNEVEN_LIGHT in page.removed else threshold
    )
    return np.count_nonzero(page.image <= cleaned_threshold) / np.count_nonzero(scan <= threshold)


@app.command("ink")
def measure_ink_loss(data: str, sample: int = 1000) -> None:
    """Force a seeded `sample` of the scans in `data` through the stage, and count the lost ink."""
    catalogue = open_catalogue(data)
    paths = catalogue.table["path"].sample(frac=1, random_state=0)[:sample]
    outcomes, seconds = Counter[str](), []
    for path in paths:
        scan, start_time = catalogue.source.read_image(path), time.process_time()
        try:
            page = clean_page(scan)
        except RefusedPage as error:
            outcomes["refused"] += 1
            print(f"{path}: {error}")
            continue
        seconds.append(time.process_time() - start_time)
        if not page.removed:
            outcomes["unchanged"] += 1
        elif (retention := _compute_ink_retention(scan, page)) >= 0.99:
            outcomes["cleaned"] += 1
        else:
            outcomes["lost ink"] += 1
            print(f"{path}: keeps {retention:.1%}, without {', '.join(page.removed.words())}")
    print(f"{len(paths)} scans: {dict(outcomes)}; median {1000 * np.median(seconds):.0f} ms")


def _load_scans_by_writer(data: str, writers: str) -> list[dict[str, list[GrayscaleImage]]]:
    """Load nine genuine scans and four forgeries for each of the `writers` in `data`."""
    catalogue = open_catalogue(data)
    table = catalogue.table
    table = table[table["writer"].isin(select_writers(set(table["writer"]), writers))]
    return [
        {
            kind: [
                catalogue.source.read_image(p) for p in rows["path"][rows["kind"] == kind][:count]
            ]
            for kind, count in (("genuine", 9), ("skilled", 4))
        }
        for _, rows in table.groupby("writer")
    ]


@app.command("verdicts")
def count_verdict_changes(data: str, model: Path, writers: str = "1-10") -> None:
    """Count the verdicts of a `model` that change when clutter is added to the queries.

    Each of the `writers` in `data` has five references, four genuine queries and four forgeries.
    """
    loaded, changed, total = bench.Model(model), Counter[str](), 0
    kinds = CLUTTER_GENERATORS | {
        name: partial(_apply_corruption, name) for name in ("box", "line", "rotation")
    }
    with tempfile.TemporaryDirectory() as directory:

        def save_image(image: GrayscaleImage, name: str = "query") -> str:
            cv2.imwrite(path := f"{directory}/{name}.bmp", image)
            return path

        for scans in _load_scans_by_writer(data, writers):
            signer = loaded.enrol(
                [save_image(s, str(n)) for n, s in enumerate(scans["genuine"][:5])]
            )
            for scan in scans["genuine"][5:] + scans["skilled"]:
                clean, total = signer.verify(save_image(scan)).queries[0].verdict, total + 1
                for kind, clutter in kinds.items():
                    try:
                        verdict: str = (
                            signer.verify(save_image(clutter(scan, total))).queries[0].verdict
                        )
                    except bench.InputError:
                        verdict = "refused"
                    changed[kind] += verdict != clean
    for kind, count in changed.items():
        print(f"{kind}: {count} of {total} verdicts change")


def _apply_corruption(corruption: Corruption, scan: GrayscaleImage, seed: int) -> GrayscaleImage:
    return corrupt_image(scan, corruption, seed)


@app.command("whole")
def evaluate_full_pages(data: str, writers: str = "1-20") -> None:
    """Put the scans of some `writers` in `data` on A4 pages, and count how each kind is read."""
    outcomes, seconds = Counter[tuple[str, str]](), []
    for seed, scans in enumerate(_load_scans_by_writer(data, writers)):
        genuine = scans["genuine"]
        pages = {
            "unsigned letter": render_letter([], seed),
            "signed letter": render_letter(genuine[:1], seed),
            "letter with two signatures": render_letter(genuine[:2], seed),
            "sheet of signatures": render_specimen_sheet(genuine, seed),
        }
        for kind, page in pages.items():
            start_time, outcome = time.process_time(), "one signature"
            try:
                clean_page(page)
            except RefusedPage as error:
                outcome = "several pieces" if error.boxes else "unsigned"
            seconds.append(time.process_time() - start_time)
            outcomes[kind, outcome] += 1
    for (kind, outcome), count in sorted(outcomes.items()):
        print(f"{kind}: {count} read as {outcome}")
    print(f"median {np.median(seconds):.2f} s, slowest {max(seconds):.2f} s")


if __name__ == "__main__":
    app()
