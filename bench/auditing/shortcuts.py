"""Shortcuts: image properties that predict the label without the signature's shape."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from ..data.dataset import Dataset
from ..data.sources import DirectorySource, Source
from ..hashing.digests import hash_values
from ..hashing.source_files import get_harness_digest
from ..interfaces import FloatArray, Indices, StateDict
from ..preprocessing.stage import Artefact
from ..runtime import cache
from ..runtime.pool import process_map
from ..stats.roc import compute_eer

MAX_SHORTCUT_EER = 35  # percent EER
STANDARD_ERRORS = 3.5  # below chance; each rate is the best of several rules


def with_shortcuts(dataset: Dataset) -> Dataset:
    """Return `dataset` with its shortcuts in its record, for the notes under every table."""
    table, metadata = dataset.manifest, dataset.image_metadata
    if metadata is None:
        return dataset

    def compute_entries(_: list[int]) -> list[StateDict]:
        rates = compute_shortcut_rates(dataset.source, table, metadata)
        return [{name: np.array([rate]) for name, rate in rates.items()}]

    key = f"{get_harness_digest()}/{hash_values(dataset.record.hash, table['stamp'].tolist())}"
    rates = {
        name: float(rate[0])
        for name, rate in cache.get_or_compute([key], compute_entries)[0].items()
    }
    findings = list_shortcut_findings(rates, table)
    for finding in findings:
        logging.getLogger("bench").warning("%s: %s", dataset.record.label, finding)
    return replace(dataset, record=dataset.record.replace(shortcuts=findings))


def list_shortcut_findings(rates: dict[str, float], table: pd.DataFrame) -> list[str]:
    """Report each of `rates` that is significantly below chance for the images in `table`."""
    standard_error = 25 * float(np.sqrt((1 / table["kind"].value_counts()).sum()))
    limit = min(MAX_SHORTCUT_EER, 50 - STANDARD_ERRORS * standard_error)
    return [
        f"{name} alone tells genuine from forged, with an EER of {rate:.1f}%"
        for name, rate in sorted(rates.items(), key=lambda pair: pair[::-1])
        if rate < limit
    ]


def compute_shortcut_rates(
    source: Source, table: pd.DataFrame, metadata: NDArray[np.void]
) -> dict[str, float]:
    """Return the EER in percent of each property alone.

    `metadata` describes the genuine and skilled images of `source` in `table`.
    """
    genuine = (table["kind"] == "genuine").to_numpy()
    if genuine.all() or not genuine.any():
        return {}
    read_format = partial(_read_file_format, source)
    formats = pd.Series(process_map(read_format, table["path"].tolist(), seconds_each=0.0003))
    size = np.column_stack([metadata["height"], metadata["width"]])
    # A writer's ink extent and pen width vary, but seldom in the same direction.
    ink_size = metadata["pen"] * metadata["extent"]
    marks = [metadata["removed"] & kind > 0 for kind in Artefact]
    properties: dict[str, np.ndarray] = {
        "paper brightness": np.column_stack([metadata["paper"]]),
        "image size": np.log(size),
        "ink tone": np.column_stack([metadata["tone"]]),
        "file format": pd.get_dummies(formats).to_numpy(),
        "ink size or resolution": np.log(ink_size[:, np.newaxis]),
        "marks removed": np.column_stack(marks),
    }
    writers = pd.factorize(table["writer"])[0]
    return {
        name: _compute_min_eer(values.astype(float), writers, genuine)
        for name, values in properties.items()
    }


def _read_file_format(source: Source, path: str) -> str:
    if not isinstance(source, DirectorySource):
        return ""
    if path.lower().endswith(".pdf"):
        return "PDF"
    with Image.open(source.root / path) as image:
        return f"{image.format} {image.mode}"


def _compute_min_eer(values: FloatArray, writers: Indices, genuine: NDArray[np.bool_]) -> float:
    """Return the lowest EER of a threshold on `values` or on their distance from the writer's."""
    rates = [
        compute_eer(side[genuine], side[~genuine])
        for column in values.T
        for side in (column, -column)
    ]
    sums = np.zeros((writers.max() + 1, values.shape[1]))
    np.add.at(sums, writers[genuine], values[genuine])
    # Each image is compared with the mean of its writer's other genuine signatures.
    sum_of_others = sums[writers] - values * genuine[:, None]
    count_of_others = np.bincount(writers[genuine], minlength=len(sums))[writers] - genuine
    has_others = count_of_others > 0
    means = sum_of_others[has_others] / count_of_others[has_others, None]
    similarity = -np.linalg.norm(values[has_others] - means, axis=1).round(6)
    rates.append(compute_eer(similarity[genuine[has_others]], similarity[~genuine[has_others]]))
    return float(np.nanmin(rates))
