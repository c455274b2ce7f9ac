"""Measure the rule's sensitivity to the pen, the paper and the resolution.

    python -m training.any_source.alterations UTSIG HINDI CEDAR

The arguments are the directories of the three collections. The bundled weights are tested on
writers that they were not fitted on. Only the queries are altered, not the references.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import typer

from bench.folds import Corruption
from bench.ink import scale_image
from bench.interfaces import FloatArray, GrayscaleImage
from bench.methods.any_source.cues import Comparison, compute_cues
from bench.methods.any_source.method import AnySourceExtractor, load_bundled_rule
from bench.methods.any_source.points import find_points
from bench.methods.any_source.projection import Signatures
from bench.preprocessing.corruptions import CORRUPTIONS, corrupt_image, pad_with_paper
from bench.preprocessing.stage import RefusedPage, clean_page
from bench.stats import roc

from .evaluation import ACCEPT_THRESHOLD, REJECT_THRESHOLD
from .samples import GENUINE_COUNT, LAST_DEVELOPMENT_WRITER, Sample, draw_samples
from .simulation import encode_scan, redraw_with_marker

WRITER_COUNT = 6  # of each collection
REFERENCE_COUNT, QUERY_COUNT = 5, 5  # per writer; QUERY_COUNT genuine and as many forged queries


def _dilate_strokes(image: GrayscaleImage, seed: int) -> GrayscaleImage:
    return np.asarray(cv2.erode(image, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))))


def _erode_strokes(image: GrayscaleImage, seed: int) -> GrayscaleImage:
    return np.asarray(cv2.dilate(image, np.ones((2, 2), np.uint8)))


def _rotate_image(image: GrayscaleImage, seed: int) -> GrayscaleImage:
    sheet = pad_with_paper(image)
    size = sheet.shape[::-1]
    rotation = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), 10 if seed % 2 else -10, 1)
    return np.asarray(cv2.warpAffine(sheet, rotation, size, borderMode=cv2.BORDER_REPLICATE))


def _simulate_photo(image: GrayscaleImage, seed: int) -> GrayscaleImage:
    blurred = cv2.GaussianBlur(scale_image(corrupt_image(image, "rotation", seed), 0.7), (0, 0), 1)
    return corrupt_image(corrupt_image(np.asarray(blurred), "light", seed), "jpeg", seed)


def _apply_corruption(corruption: Corruption, image: GrayscaleImage, seed: int) -> GrayscaleImage:
    return corrupt_image(image, corruption, seed)


ALTERATIONS: Mapping[str, Callable[[GrayscaleImage, int], GrayscaleImage]] = {
    "none": lambda image, seed: image,
    **{name: partial(_apply_corruption, name) for name in CORRUPTIONS},
    "turned by 10 degrees": _rotate_image,
    "strokes 4 pixels wider": _dilate_strokes,
    "strokes 1 pixel thinner": _erode_strokes,
    "ink half as dark": lambda image, seed: image // 2 + 128,
    "black and white": lambda image, seed: encode_scan(image, None),
    "marker": lambda image, seed: redraw_with_marker(image, 7, np.random.default_rng(seed)),
    "photo": _simulate_photo,
}


def score_alterations(rule: AnySourceExtractor, samples: Sequence[Sample]) -> dict[str, FloatArray]:
    """Return each alteration's scores as [writers, 2, QUERY_COUNT], genuine first.

    Every query is preprocessed as in `verify`. One that preprocessing rejects scores NaN.
    """
    scores = {name: np.full((len(samples), 2 * QUERY_COUNT), np.nan) for name in ALTERATIONS}
    for sample_index, sample in enumerate(samples):
        scans = sample.read_scans()
        references = _extract_signatures(rule, scans[:REFERENCE_COUNT])
        baseline = Comparison.from_signatures(references, references)
        queries = scans[GENUINE_COUNT - QUERY_COUNT : GENUINE_COUNT + QUERY_COUNT]
        for query_index, scan in enumerate(queries):
            seed = 2 * QUERY_COUNT * sample_index + query_index
            for name, alter in ALTERATIONS.items():
                try:
                    query = _extract_signatures(rule, [clean_page(alter(scan, seed)).image])
                except RefusedPage:
                    continue
                cues = compute_cues(Comparison.from_signatures(query, references), baseline)
                (score,) = rule.regression.compute_log_ratios(cues, REFERENCE_COUNT)
                scores[name][sample_index, query_index] = score
    return {name: table.reshape(-1, 2, QUERY_COUNT) for name, table in scores.items()}


def _extract_signatures(rule: AnySourceExtractor, images: Sequence[GrayscaleImage]) -> Signatures:
    vectors = [rule.projection.build_vector(find_points(image)) for image in images]
    return Signatures.from_vectors(np.stack(vectors))


def compute_outcomes(scores: FloatArray) -> dict[str, float]:
    """Return the EER and the verdict rates in percent of one alteration's `scores`."""
    genuine, forged = scores[:, 0].ravel(), scores[:, 1].ravel()
    return {
        "eer": roc.compute_eer(genuine[~np.isnan(genuine)], forged[~np.isnan(forged)]),
        "genuine accepted": roc.compute_acceptance_rate(genuine, ACCEPT_THRESHOLD),
        "genuine rejected": 100 * float(np.mean(genuine < REJECT_THRESHOLD)),
        "forged accepted": roc.compute_acceptance_rate(forged, ACCEPT_THRESHOLD),
        "refused": 100 * float(np.isnan(scores).mean()),
    }


def main(utsig: Path, hindi: Path, cedar: Path) -> None:
    """Print the outcomes of every alteration on UTSig, BHSig260 Hindi and CEDAR together."""
    samples = []
    for name, directory in zip(LAST_DEVELOPMENT_WRITER, (utsig, hindi, cedar), strict=True):
        samples += [s for s in draw_samples(name, directory) if not s.is_development][:WRITER_COUNT]
    scores = score_alterations(load_bundled_rule(), samples)
    table = pd.DataFrame({name: compute_outcomes(scores[name]) for name in scores})
    print(table.T.round(1).to_string())


if __name__ == "__main__":
    typer.run(main)
