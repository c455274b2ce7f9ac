"""The page stage on generated pages: retained ink, removed clutter and rejected pages."""

from typing import get_args

import cv2
import numpy as np
import pytest
from helpers import make_signature, save_image
from PIL import Image, ImageDraw, ImageFont

from bench.data.duplicates.alignment import compute_aligned_overlap
from bench.folds import Corruption
from bench.ink import estimate_paper_level, find_ink, resized, scale_image
from bench.preprocessing.corruptions import corrupt_image
from bench.preprocessing.decoding import InvalidImageError, read_grayscale
from bench.preprocessing.network import WEIGHTS_PATH
from bench.preprocessing.stage import Artefact, RefusedPage, clean_page
from bench.runtime.pool import thread_map

# Writer 4's underline coincides with the generated line, a limit that docs/pages.md states.
WRITERS = (1, 2, 3, 5, 6, 7)
EXPECTED_ARTEFACTS = {
    "box": Artefact.LINES,
    "line": Artefact.LINES,
    "light": Artefact.UNEVEN_LIGHT,
    "edge": Artefact.EDGES,
    "specks": Artefact.SPECKS,
}
SENTENCE = "We thank you for your order, and enclose the goods that you asked for in March."


def make_padded_scan(writer=1):
    image = scale_image(make_signature(writer), 2)
    return np.pad(image, 120, constant_values=estimate_paper_level(image))


def draw_text(page, text, position, size):
    picture = Image.fromarray(page.copy())
    ImageDraw.Draw(picture).multiline_text(
        position, text, 20, ImageFont.load_default(size), spacing=14
    )
    return np.array(picture)


def paste_signature(page, left, top, writer=1):
    ink = 255 - find_ink(make_signature(writer))
    region = page[top : top + ink.shape[0], left : left + ink.shape[1]]
    np.minimum(region, ink, out=region)
    return page


def make_letter():
    return draw_text(
        np.full((1754, 1240), 255, np.uint8), "\n".join([SENTENCE] * 24), (130, 200), 24
    )


def make_form_field():
    page = cv2.line(np.full((300, 900), 255, np.uint8), (40, 210), (860, 210), 30, 3)
    return draw_text(page, "Signature of the applicant", (40, 230), 26)


def find_ink_bounds(image):
    rows, columns = np.nonzero(image < 150)
    return columns.min(), rows.min(), columns.max(), rows.max()


def assert_same_ink(cleaned, original):
    assert find_ink(cleaned).shape == pytest.approx(find_ink(original).shape, rel=0.12)
    assert compute_aligned_overlap(original, cleaned) > 0.9


@pytest.mark.slow
def test_clean_page_returns_clean_scan_unchanged():
    for image in (
        make_signature(w, 1, kind) for w in range(11, 27) for kind in ("genuine", "skilled")
    ):
        page = clean_page(image)
        assert page.image is image
        assert not page.removed


def test_clean_page_returns_bold_tight_crop_unchanged():
    for writer in WRITERS:
        bold = cv2.erode(255 - find_ink(make_signature(writer)), np.ones((6, 6), np.uint8))
        assert clean_page(bold).image is bold


@pytest.mark.parametrize("corruption", sorted(set(get_args(Corruption)) - {"half-resolution"}))
@pytest.mark.slow
def test_clean_page_recovers_ink_from_corruption(corruption):
    for writer in WRITERS:
        image = scale_image(make_signature(writer), 2)
        page = clean_page(corrupt_image(image, corruption, writer))
        assert page.removed & EXPECTED_ARTEFACTS.get(corruption, 0) == EXPECTED_ARTEFACTS.get(
            corruption, 0
        )
        assert_same_ink(page.image, image)


@pytest.mark.parametrize("writer", WRITERS)
def test_clean_page_removes_skewed_and_curved_rules(writer):
    page, rules = make_padded_scan(writer), np.full_like(make_padded_scan(writer), 255)
    x = np.arange(0, page.shape[1] + 8, 8)
    for row in range(20, len(page), 70):
        points = np.column_stack([x, row + x / 60 + 4 * np.sin(x / 150)]) * 16
        cv2.polylines(rules, [points.astype(np.int32)], False, 120, 2, cv2.LINE_AA, 4)
    assert_same_ink(clean_page(np.minimum(page, rules)).image, page)


@pytest.mark.parametrize("background", [255, 160])
def test_clean_page_inverts_light_ink_on_dark_background(background):
    page = clean_page(
        ((255 - make_padded_scan()) * (background / 255) + 255 - background).astype(np.uint8) // 2
        + 10
    )
    assert page.removed & Artefact.DARK_GROUND
    assert_same_ink(page.image, make_padded_scan())


def test_clean_page_recovers_ink_from_shaded_photo_with_dark_border():
    photo = np.pad(make_padded_scan(), ((90, 60), (140, 30)), constant_values=50).astype(float)
    photo *= np.linspace(0.5, 0.85, photo.shape[1])
    photo += np.random.default_rng(0).normal(0, 2, photo.shape)
    assert_same_ink(clean_page(photo.clip(0, 255).astype(np.uint8)).image, make_padded_scan())


def test_clean_page_removes_box_and_preserves_underline_and_dot():
    page = make_padded_scan()
    left, top, right, bottom = find_ink_bounds(page)
    baseline = clean_page(page)
    pen, tone = round(baseline.pen), round(baseline.tone)
    along = np.linspace(0, 1, 40)
    underline = [left + 30 + along * (right - left - 60), bottom + 20 - 18 * np.sin(2 * along)]
    cv2.polylines(page, [np.int32(16 * np.array(underline).T)], False, tone, pen, cv2.LINE_AA, 4)
    cv2.circle(page, (int(np.flatnonzero(page[top] < 150)[0]), top - 14), pen, tone, -1)
    form = cv2.rectangle(page.copy(), (20, 20), (page.shape[1] - 21, len(page) - 21), 0, 2)
    cleaned = clean_page(form)
    assert cleaned.removed == Artefact.LINES
    assert np.array_equal(find_ink(cleaned.image) > 100, find_ink(page) > 100)


def test_clean_page_removes_text_that_touches_signature():
    page = make_padded_scan()
    left, top, _, bottom = find_ink_bounds(page)
    letter_end = draw_text(page, "Yours sincerely,", (left, top - 30), 40)
    letter_end = draw_text(letter_end, "Ann Example, Director", (left, bottom - 10), 40)
    cleaned = clean_page(letter_end)
    assert cleaned.removed == Artefact.TEXT
    assert np.mean(cleaned.image[page < 150] < 150) > 0.99
    assert np.mean(cleaned.image[(letter_end < 150) & (page >= 150)] < 150) < 0.05


def test_clean_page_locates_signature_in_letter():
    page = clean_page(paste_signature(make_letter(), 700, 1200))
    assert page.removed == Artefact.TEXT
    assert_same_ink(page.image, make_signature())
    height, width = find_ink(make_signature()).shape
    assert page.box == pytest.approx((700, 1200, width, height), abs=35)


@pytest.mark.parametrize(
    ("page", "reason"),
    [
        (make_letter(), "unsigned"),
        (make_form_field(), "unsigned: no handwriting found, only lines, text"),
        (draw_text(make_form_field(), "Ann Example", (150, 130), 64), "unsigned"),
        (
            cv2.GaussianBlur(cv2.circle(make_form_field(), (400, 120), 25, 90, -1), (0, 0), 1.5),
            "unsigned",
        ),
        (
            cv2.polylines(
                make_form_field(), [np.array([(380, 150), (405, 185), (470, 90)])], 0, 0, 3
            ),
            "unsigned",
        ),
        (np.full((50, 90), 255, np.uint8), "blank"),
        (np.zeros((1, 1), np.uint8), "blank"),
        (np.full((2, 9000), 200, np.uint8), "blank"),
    ],
    ids=["letter", "field", "typed name", "smudge", "tick", "white", "one pixel", "sliver"],
)
def test_clean_page_rejects_page_without_signature(page, reason):
    with pytest.raises(RefusedPage, match=reason):
        clean_page(page)


@pytest.mark.parametrize(
    "positions",
    [[(150, 300), (150, 520)], [(x, y) for y in (200, 500, 800, 1100) for x in (90, 790)]],
)
@pytest.mark.slow
def test_clean_page_rejects_multiple_signatures_and_reports_usable_boxes(positions):
    page = np.full((1754, 1240), 255, np.uint8)
    for writer, position in enumerate(positions, 1):
        paste_signature(page, *position, writer)
    with pytest.raises(RefusedPage, match=f"{len(positions)} pieces of handwriting") as error:
        clean_page(page)
    boxes = sorted(error.value.boxes, key=lambda box: (round(box.y, -2), box.x))
    for writer, box in enumerate(boxes, 1):
        assert str(box) in str(error.value)
        selected = clean_page(page, box)
        assert_same_ink(selected.image, make_signature(writer))
        assert selected.box.intersect(box) == selected.box


def test_clean_page_does_not_merge_dense_rows_of_signatures():
    page = np.full((900, 800), 255, np.uint8)
    for writer, (row, column) in enumerate(np.ndindex(5, 2), 1):
        paste_signature(page, 40 + 350 * column, 60 + 135 * row, writer)
    with pytest.raises(RefusedPage, match="pieces of handwriting"):
        clean_page(page)


@pytest.mark.parametrize("gap", [0.5, 1, 1.5])
def test_clean_page_groups_widely_spaced_words(gap):
    words = [255 - find_ink(make_signature(writer)) for writer in (2, 3)]
    words = [scale_image(word, 80 / len(word)) for word in words]
    crop = np.pad(
        np.hstack([words[0], np.full((80, int(80 * gap)), 255, np.uint8), words[1]]),
        20,
        constant_values=255,
    )
    assert clean_page(crop).image is crop


def test_clean_page_joins_widely_spaced_characters_but_not_words():
    def make_row(width):
        first, second = (resized(255 - find_ink(make_signature(w)), 110, width) for w in (2, 3))
        gap = np.full((110, 330), 255, np.uint8)
        return np.pad(np.hstack([first, gap, second]), 30, constant_values=255)

    crop = make_row(130)
    assert clean_page(crop).image is crop
    with pytest.raises(RefusedPage, match="2 pieces"):
        clean_page(make_row(260))


@pytest.mark.parametrize("paper", [255, 170])
def test_clean_page_returns_marker_crop_unchanged(paper):
    for writer in WRITERS:
        ink = np.pad(find_ink(make_signature(writer)), 8)
        bold = cv2.dilate(ink, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (15, 15)))
        crop = np.where(bold > 60, 20, paper).astype(np.uint8)
        assert clean_page(crop).image is crop


def test_clean_page_preserves_straight_stroke_in_tight_crop():
    for writer in WRITERS:
        crop = np.pad(
            255 - find_ink(make_signature(writer)), ((0, 0), (40, 60)), constant_values=255
        )
        ends = (0, 2 * len(crop) // 3), (crop.shape[1], len(crop) // 2)
        cv2.line(crop, *ends, int(np.quantile(crop[crop < 200], 0.2)), 2, cv2.LINE_AA)
        assert clean_page(crop).image is crop


@pytest.mark.slow
def test_clean_page_ignores_logo_and_punched_hole():
    page = cv2.circle(make_letter(), (60, 800), 18, 0, 2, cv2.LINE_AA)
    corners = np.random.default_rng(0).integers(0, 110, (14, 2)) + np.array([1050, 40])
    cv2.fillPoly(page, [cv2.convexHull(corners), corners[:5]], 30, cv2.LINE_AA)
    with pytest.raises(RefusedPage, match="unsigned"):
        clean_page(page)
    assert_same_ink(clean_page(paste_signature(page, 700, 1200)).image, make_signature())


def test_clean_page_accepts_path_and_rejects_invalid_input(tmp_path):
    file = save_image(make_signature(), tmp_path / "scan.png")
    assert np.array_equal(clean_page(str(file)).image, make_signature())
    with pytest.raises(RefusedPage, match="outside its 360 x 160 pixels"):
        clean_page(file, (400, 0, 50, 50))
    for array in (np.dstack([make_signature()] * 3), make_signature() / 255, make_signature()[:0]):
        with pytest.raises(InvalidImageError, match="8-bit grey"):
            clean_page(array)


@pytest.mark.slow
def test_clean_page_is_thread_safe():
    pages = [corrupt_image(make_signature(writer), "line", writer) for writer in range(1, 13)]
    for parallel, page in zip(thread_map(clean_page, pages), pages, strict=True):
        assert np.array_equal(parallel.image, clean_page(page).image)


def test_weights_are_small_and_declare_training_data():
    assert WEIGHTS_PATH.stat().st_size < 1_000_000
    assert b"trained on generated pages" in WEIGHTS_PATH.read_bytes()


@pytest.mark.parametrize(
    ("directory", "pattern"),
    [
        ("BHSig260-Hindi", "0[0-4]*/*-G-01.*"),
        ("UTSig-sample", "**/[12].*"),
        ("CEDAR-sample", "**/*_[12].*"),
    ],
)
@pytest.mark.slow
def test_clean_page_accepts_real_scans_and_changes_at_most_one(real_data, directory, pattern):
    files = sorted((real_data / directory).glob(pattern))[:50]
    changed = [file for file in files if clean_page(read_grayscale(file)).removed]
    assert len(files) >= 10
    assert len(changed) <= 1
