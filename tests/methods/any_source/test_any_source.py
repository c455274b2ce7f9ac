"""The point matching of `any-source`, and its cues."""

import cv2
import numpy as np
import pytest
from helpers import make_signature

from bench.methods.any_source.cues import Comparison, compute_cues
from bench.methods.any_source.elastic import compute_elastic_costs
from bench.methods.any_source.matching import ELASTIC, PRESSURE, RIGID, match_signatures
from bench.methods.any_source.method import load_bundled_rule
from bench.methods.any_source.points import POINT_COUNT, find_points
from bench.methods.any_source.projection import Signatures


def extract_signatures(*images):
    projection = load_bundled_rule().projection
    return Signatures.from_vectors(
        np.stack([projection.build_vector(find_points(image)) for image in images])
    )


def test_rigid_costs_equal_exhaustive_search_in_both_directions():
    query, reference = (extract_signatures(make_signature(1, number)) for number in (1, 2))
    costs = np.square(query.points[0, :, :, None] - reference.points[0, 0]).sum(axis=3) / 2
    costs = costs[costs.min(axis=2).sum(axis=1).argmin()]
    forward, backward = match_signatures(query, reference)
    sides = (forward, costs, query, reference), (backward, costs.T, reference, query)
    for actual, matrix, source, target in sides:
        differences = source.pressures[0] - target.pressures[0, matrix.argmin(axis=1)]
        expected = matrix.min(axis=1) * source.weights[0], np.abs(differences).mean(axis=1)
        np.testing.assert_allclose(actual[[RIGID, PRESSURE], 0, 0], expected, atol=1e-4)


def test_elastic_cost_is_low_for_smooth_displacement_and_high_for_scatter():
    random = np.random.default_rng(0)
    sources = random.uniform(-1, 1, (1, POINT_COUNT, 2)).astype(np.float32)
    smooth = 0.2 * sources[..., ::-1] + 0.1 * np.sin(2 * sources)
    shape_costs = 1 - np.eye(POINT_COUNT, dtype=np.float32)[None]
    matches = np.arange(POINT_COUNT)[None]
    matches[0, :20] = random.integers(POINT_COUNT, size=20)  # wrong tentative matches
    smooth_cost, scatter_cost = (
        compute_elastic_costs(shape_costs, sources, sources + offsets, matches).mean()
        for offsets in (smooth, random.permutation(smooth, axis=1))
    )
    assert smooth_cost < 0.02
    assert scatter_cost > 0.3


def test_missing_ink_raises_backward_cost_above_forward_cost():
    image = make_signature(1, 1)
    partial = image.copy()
    width = image.shape[1]
    partial[:, width * 2 // 5 : width * 3 // 5] = np.median(image)
    forward, backward = match_signatures(extract_signatures(partial), extract_signatures(image))
    assert backward[ELASTIC].mean() > 1.3 * forward[ELASTIC].mean()


def test_cues_of_query_do_not_depend_on_batch():
    images = [make_signature(1, number) for number in range(6)]
    references = extract_signatures(*images[:3])
    baseline = Comparison.from_signatures(references, references)
    together, alone = (
        compute_cues(Comparison.from_signatures(extract_signatures(*queries), references), baseline)
        for queries in (images[3:], images[5:])
    )
    np.testing.assert_allclose(together[-1:], alone, atol=1e-5)


def test_comparison_detects_change_of_pen_and_of_resolution():
    image = make_signature(1, 1)
    wide = cv2.erode(image, np.ones((7, 7), np.uint8))
    coarse = cv2.resize(image, None, None, 0.3, 0.3, cv2.INTER_AREA)
    queries = extract_signatures(image, wide, coarse)
    pen, resolution = Comparison.from_signatures(queries, extract_signatures(image)).changes[..., 0]
    assert (pen[0], resolution[0]) == (0, 0)
    assert pen[1] > 0.7
    assert resolution[1] == pytest.approx(0, abs=0.05)
    assert resolution[2] > 0.5


@pytest.mark.parametrize("shape", [(50, 50), (3, 400)], ids=["blank", "line"])
def test_degenerate_image_has_finite_cues(shape):
    image = np.full(shape, 255, np.uint8)
    image[1, 60:] = 0
    references = extract_signatures(image, make_signature(1, 1))
    baseline = Comparison.from_signatures(references, references)
    queries = Comparison.from_signatures(extract_signatures(image), references)
    assert np.isfinite(compute_cues(queries, baseline)).all()
