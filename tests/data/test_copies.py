"""The copy test accepts transformed copies, and no distinct signature."""

from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import make_signature, save_image

import bench
from bench.data.duplicates import nearest
from bench.data.duplicates.between_datasets import find_duplicates_between
from bench.data.duplicates.pairwise import NormalisedInk, find_duplicate_originals
from bench.ink import estimate_paper_level, scale_image
from bench.preprocessing.decoding import read_grayscale

INPUTS = Path(__file__).parents[1] / "inputs/copies"


def is_copy(first, second):
    return NormalisedInk.from_image(first).is_duplicate_of(NormalisedInk.from_image(second))


def warp_image(image, degrees=0, stretch=1, shear=0, keystone=0):
    height, width = image.shape
    centring = [[1, 0, -width / 2], [0, 1, -height / 2], [0, 0, 1]]
    distortion = np.array([[stretch, shear, 0], [0, 1, 0], [2 * keystone / width, 0, 1]])
    rotation = np.vstack([cv2.getRotationMatrix2D((0, 0), degrees, 1), [0, 0, 1]])
    rotation[:2, 2] = width
    homography, paper = rotation @ distortion @ centring, estimate_paper_level(image)
    return cv2.warpPerspective(image, homography, (2 * width, 2 * width), borderValue=paper)


def crop_left(image, ink_fraction):
    return image[:, int(np.quantile(np.nonzero(image < 150)[1], ink_fraction)) :]


def compress_jpeg(image, quality):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], 0)


TRANSFORMS = {
    "rotation": lambda image: warp_image(image, degrees=37),
    "half turn": lambda image: warp_image(image, degrees=180),
    "keystone": lambda image: warp_image(image, keystone=0.25),
    "stretch": lambda image: warp_image(image, stretch=1.4),
    "shear": lambda image: warp_image(image, shear=-0.4),
    "small JPEG": lambda image: compress_jpeg(scale_image(image, 0.5), 40),
    "blur": lambda image: cv2.GaussianBlur(image, (0, 0), 1.5),
    "wider pen": lambda image: cv2.erode(image, np.ones((3, 3), np.uint8)),
    "crop": lambda image: crop_left(image, 0.25),
    "photo": lambda image: compress_jpeg(
        warp_image(crop_left(image, 0.1), 250, 0.8, 0.2, 0.15), 60
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_transformed_image_is_copy_of_its_original_only(transform):
    original = make_signature(2, 1)
    copy = transform(original)
    assert is_copy(copy, original)
    assert is_copy(original, copy)
    assert not is_copy(copy, make_signature(2, 2))


@pytest.mark.parametrize(
    ("name", "expected"), [("copy-keystone", True), ("copy-stretched", True), ("upright", False)]
)
def test_stored_queries_against_their_reference(name, expected):
    query, reference = (read_grayscale(INPUTS / f"{stem}.png") for stem in (name, "reference"))
    assert is_copy(query, reference) == expected


def test_find_duplicate_originals_maps_copies_to_first_occurrence():
    images = {str(number): make_signature(1, number) for number in range(1, 9)}
    images |= {"rotated": warp_image(images["3"], degrees=90), "identical": images["3"]}
    inks = {name: NormalisedInk.from_image(image) for name, image in images.items()}
    assert find_duplicate_originals(inks) == {"rotated": "3", "identical": "3"}


def draw_two_strokes(seed, curvature):
    ends = np.array([[40 + 150j, 360 + 90j], [120 + 30j, 230 + 210j]])
    ends += np.random.default_rng(seed).normal(0, 10, (2, 2, 2)) @ [1, 1j]
    steps, image = np.linspace(0, 1, 50), np.full((260, 420), 255, np.uint8)
    for start, end in ends:
        points = start + (end - start) * (steps + 1j * curvature * steps * (1 - steps))
        vertices = np.rint(16 * np.column_stack([points.real, points.imag])).astype(np.int32)
        cv2.polylines(image, [vertices], False, 0, 3, cv2.LINE_AA, 4)
    return image


@pytest.mark.parametrize("curvature", [0, 0.3])
def test_two_stroke_signatures_are_distinct_although_a_homography_maps_them(curvature):
    images = [draw_two_strokes(seed, curvature) for seed in range(6)]
    assert not any(is_copy(*pair) for pair in combinations(images, 2))
    assert is_copy(scale_image(warp_image(images[0], degrees=70), 1.3), images[0])


def test_small_fragment_and_mirror_image_are_not_copies():
    original = make_signature(2, 1)
    assert not is_copy(crop_left(original, 0.7), original)
    assert not is_copy(original[:, ::-1].copy(), original)


@pytest.mark.parametrize("box", [np.s_[:0], np.s_[9, 9], np.s_[9, 5:95], np.s_[5:35, 5:35]])
def test_degenerate_ink_is_not_a_copy_of_a_signature(box):
    image = np.full((40, 100), 255, np.uint8)
    image[box] = 0
    assert not is_copy(image, make_signature())
    assert not is_copy(make_signature(), image)


def load_images(directory, images):
    for index, image in enumerate(images):
        save_image(image, directory / f"{index // 4}/genuine/{index}.png")
    return bench.load_dataset(directory)


def test_search_between_datasets_finds_exactly_the_planted_copies(tmp_path):
    tested, other = (
        [make_signature(writer, number) for writer in (2, 3) for number in numbers]
        for numbers in (range(1, 5), range(5, 9))
    )
    other[0], other[5] = warp_image(tested[1], degrees=140), crop_left(tested[6], 0.2)
    other[6], tested[7] = warp_image(tested[4], degrees=90), crop_left(other[7], 0.15)
    datasets = load_images(tmp_path / "tested", tested), load_images(tmp_path / "other", other)
    rows = pd.concat([datasets[0].manifest, datasets[1].manifest.assign(source=True)])
    thumbnails = np.concatenate([dataset.image_metadata["thumbnail"] for dataset in datasets])
    pairs = find_duplicates_between([dataset.source for dataset in datasets], rows, thumbnails)
    stems = [Path(path).stem for path in rows["path"]]
    actual = sorted((stems[first], stems[second]) for first, second in pairs)
    assert actual == [("1", "0"), ("4", "6"), ("6", "5"), ("7", "7")]


def test_partitioned_gallery_finds_near_rows_with_a_fraction_of_the_products(monkeypatch):
    rng = np.random.default_rng(0)
    gallery, indices = rng.normal(size=(4000, 32)), rng.integers(4000, size=300)
    queries = gallery[indices] + rng.normal(0, 0.05, (300, 32))
    search, product_counts = nearest._search_exhaustively, []

    def count_products(queries, gallery):
        product_counts.append(len(queries) * len(gallery))
        return search(queries, gallery)

    monkeypatch.setattr(nearest, "CELL_SIZE", 100)
    monkeypatch.setattr(nearest, "_search_exhaustively", count_products)
    similarity, actual = nearest.find_nearest_rows(queries, gallery)
    assert actual.tolist() == indices.tolist()
    assert similarity.min() > 0.99
    assert sum(product_counts) < len(queries) * len(gallery) / 2
