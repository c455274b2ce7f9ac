"""Measure registration on real signatures: `python -m training.pages.registration --help`."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import typer
from numpy.random import RandomState

import bench
from bench.data.catalogue import open_catalogue
from bench.data.writer_selection import select_writers
from bench.interfaces import GrayscaleImage
from bench.preprocessing.stage import Page, RefusedPage
from bench.registration.references import register_references
from bench.registration.registration import register_scan
from bench.registration.scan import Registration, Scan
from bench.verification.verification import Signer

from .documents import RENDERERS

REFERENCE_COUNT = 5
KINDS = ("genuine", "skilled", "absent")  # an absent writer's page has another person's signature
BASELINE, CROP = "page stage alone", "crop"

type Scans = dict[str, list[GrayscaleImage]]  # of one writer, by kind


class Outcome(NamedTuple):
    """The result for one query under one condition."""

    condition: str
    kind: str
    was_accepted: bool  # as a crop without registration
    is_accepted: bool
    is_accepted_uncorrected: bool  # without the correction for the number of tries
    is_searched: bool
    seconds: float


def _load_writers(data: str, writers: str, query_count: int) -> list[Scans]:
    """Load a seeded sample of the scans of each of the `writers` in `data`."""
    catalogue = open_catalogue(data)
    table = catalogue.table.sample(frac=1, random_state=0)
    table = table[table["writer"].isin(select_writers(set(table["writer"]), writers))]
    counts = {"genuine": REFERENCE_COUNT + query_count, "skilled": query_count}
    return [
        {
            kind: list(map(catalogue.source.read_image, rows["path"][rows["kind"] == kind][:count]))
            for kind, count in counts.items()
        }
        for _, rows in table.groupby("writer")
    ]


def _iter_outcomes(
    model: bench.Model, scans: Scans, others: list[GrayscaleImage], conditions: list[str], seed: int
) -> Iterator[Outcome]:
    """Enrol the writer of `scans`, and verify each query under each of `conditions`."""
    references = [Scan.from_image(image) for image in scans["genuine"][:REFERENCE_COUNT]]
    results, template = register_references(references)
    usable = {str(n): each for n, each in enumerate(results) if isinstance(each, Registration)}
    signer, rng = Signer(model, usable, template, {}), RandomState(seed)

    def is_accepted(signature: Registration) -> bool:
        return signer.verify_signatures([""], [signature], False).queries[0].accepted

    queries = scans["genuine"][REFERENCE_COUNT:], scans["skilled"], others[1:]
    for kind, images in zip(KINDS, queries, strict=True):
        for image in images:
            page = Scan.from_image(image).page
            was_accepted = isinstance(page, Page) and is_accepted(Registration(page))
            yield Outcome(BASELINE, kind, was_accepted, was_accepted, was_accepted, False, 0)
            for condition in conditions:
                query = image if condition == CROP else RENDERERS[condition](image, others, rng)
                start_time = time.process_time()
                try:
                    found = register_scan(Scan.from_image(query), template)
                except RefusedPage:
                    found = None
                seconds = time.process_time() - start_time
                accepted = found is not None and is_accepted(found)
                is_searched = found is not None and found.is_searched
                uncorrected = accepted or bool(
                    found and is_searched and is_accepted(Registration(found.page))
                )
                yield Outcome(
                    condition, kind, was_accepted, accepted, uncorrected, is_searched, seconds
                )


def _print_outcomes(outcomes: list[Outcome]) -> None:
    for condition in dict.fromkeys(outcome.condition for outcome in outcomes):
        rows = [outcome for outcome in outcomes if outcome.condition == condition]
        seconds = [row.seconds for row in rows]
        print(f"{condition}: median {np.median(seconds):.3f} s, slowest {max(seconds):.3f} s")
        for kind in KINDS:
            counts = Counter[str]()
            for row in (row for row in rows if row.kind == kind):
                counts.update(
                    queries=1,
                    accepted=row.is_accepted,
                    still_accepted=row.is_accepted and row.was_accepted,
                    accepted_uncorrected=row.is_accepted_uncorrected,
                    searched=row.is_searched,
                )
            print(f"  {kind}: {', '.join(f'{int(n)} {name}' for name, n in counts.items())}")


def measure_registration(
    data: str,
    writers: str = "1-20",
    queries: int = 2,
    conditions: str = ",".join([CROP, *RENDERERS]),
    model: Path | None = None,
) -> None:
    """Count the accepted queries of the `writers` in `data`, as crops and on generated documents.

    Each writer has five references, `queries` genuine signatures, as many skilled forgeries, and
    one signature of another writer. The default `model` is the built-in rule.
    """
    cv2.setNumThreads(0)  # the times are those of one core
    loaded, all_scans = bench.Model(model), _load_writers(data, writers, queries)
    outcomes: list[Outcome] = []
    for index, scans in enumerate(all_scans):
        following = islice(all_scans[index + 1 :] + all_scans[:index], 2)
        others = [other["genuine"][0] for other in following]
        outcomes += _iter_outcomes(loaded, scans, others, conditions.split(","), index)
    _print_outcomes(outcomes)


if __name__ == "__main__":
    typer.run(measure_registration)
