import json
import os
import resource
import struct
import zlib
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import QUICK_OPTIONS, ROOT, make_signature, save_image, start_cli_process, write_scans
from PIL import Image, ImageOps

from bench import Images, find_ink
from bench.data.duplicates.alignment import compute_aligned_overlap
from bench.ink import resized
from bench.preprocessing.decoding import InvalidImageError, read_grayscale

INPUTS = ROOT / "tests/inputs"
GRAYSCALE = make_signature()
BLACK = np.zeros_like(GRAYSCALE)
ROTATED = Image.Exif()
ROTATED[0x0112] = 6
LOSSLESS_VARIANTS = {
    "scan.bmp": (GRAYSCALE, {}),
    "16-bit.png": (GRAYSCALE.astype(np.uint16) * 257, {}),
    "float.tif": (GRAYSCALE.astype(np.float32) / 255, {}),
    "lzw.TIFF": (GRAYSCALE, {"compression": "tiff_lzw"}),
    "rgba.png": (np.dstack([BLACK, BLACK, BLACK, 255 - GRAYSCALE]), {}),
    "la.png": (np.dstack([BLACK, 255 - GRAYSCALE]), {}),
    "palette.png": (Image.fromarray(GRAYSCALE).convert("P"), {}),
    "palette.pdf": (Image.fromarray(GRAYSCALE).convert("P"), {"resolution": 150}),
    "wrong-dpi.tif": (GRAYSCALE, {"dpi": (300, 1)}),
    "white-ink.png": (np.dstack([BLACK + 255, 255 - GRAYSCALE]), {}),
    "lossless.webp": (GRAYSCALE, {"lossless": True}),
    "png-named.jpg": (GRAYSCALE, {"format": "PNG"}),
    "sideways.tif": (np.rot90(GRAYSCALE), {"exif": ROTATED}),
    "thumbnail.tif": (
        GRAYSCALE,
        {"save_all": True, "append_images": [Image.fromarray(GRAYSCALE).reduce(4)]},
    ),
}
LOSSY_VARIANTS = {
    "scan.pdf": (GRAYSCALE, {"resolution": 200}),
    "cmyk.jpg": (Image.fromarray(GRAYSCALE).convert("CMYK"), {}),
    "fax.tif": (Image.fromarray(GRAYSCALE > 150), {"compression": "group4"}),
    "phone.jpg": (np.rot90(GRAYSCALE), {"exif": ROTATED}),
    "blue-on-cream.png": (np.dstack([GRAYSCALE, GRAYSCALE, GRAYSCALE // 3 + 140]), {}),
    "margins.png": (np.pad(GRAYSCALE, ((20, 500), (700, 10)), constant_values=GRAYSCALE.max()), {}),
}


@pytest.mark.parametrize("name", LOSSLESS_VARIANTS)
def test_lossless_formats_decode_to_same_pixels(tmp_path, name):
    image, options = LOSSLESS_VARIANTS[name]
    assert (
        np.abs(
            read_grayscale(save_image(image, tmp_path / name, **options)) - GRAYSCALE.astype(int)
        ).max()
        <= 1
    )


@pytest.mark.parametrize("name", LOSSY_VARIANTS)
def test_lossy_formats_decode_to_same_upright_ink(tmp_path, name):
    image, options = LOSSY_VARIANTS[name]
    assert (
        compute_aligned_overlap(
            GRAYSCALE, read_grayscale(save_image(image, tmp_path / name, **options))
        )
        > 0.95
    )


def test_heic_decodes_to_reference_pixels():
    photo, scan = (read_grayscale(INPUTS / f"reference.{suffix}") for suffix in ("heic", "png"))
    assert np.abs(photo - scan.astype(int)).mean() < 2


def test_heic_with_two_images_is_refused_unless_one_is_a_thumbnail(tmp_path):
    image = Image.fromarray(GRAYSCALE[:128, :128])
    save_image(image, tmp_path / "two.heic", save_all=True, append_images=[image.rotate(90)])
    with pytest.raises(InvalidImageError, match="several pages"):
        read_grayscale(tmp_path / "two.heic")
    save_image(image, tmp_path / "one.heic", save_all=True, append_images=[image.reduce(2)])
    assert np.abs(read_grayscale(tmp_path / "one.heic") - np.asarray(image, int)).mean() < 3


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
@pytest.mark.parametrize("scale", [np.uint16(257), np.float32(1 / 255)])
def test_white_is_zero_tiff_is_not_read_as_negative(tmp_path, compression, scale):
    path = save_image((255 - GRAYSCALE) * scale, tmp_path / "a.tif", compression=compression)
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, value) for value in (1, 0))
    path.write_bytes(path.read_bytes().replace(black_is_zero, white_is_zero))
    assert (read_grayscale(path) == GRAYSCALE).all()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_despite_mistyped_exif_tag(tmp_path, orientation):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010F: "scanner"})
    path = save_image(GRAYSCALE, tmp_path / "a.jpg", exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))
    # The text of the tag Make becomes the value of XResolution, which must be a rational.
    path.write_bytes(path.read_bytes().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02", 1))
    assert np.array_equal(read_grayscale(path), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_truncated_two_page_tiff_is_refused():
    with pytest.raises(InvalidImageError, match="truncated"):
        read_grayscale(INPUTS / "two-pages-cut-short.tif")


def write_masked_pdf(path, side, in_graphics_state, page_width=288):
    """Write a black image of `side` pixels, masked out only by a thin line near its top edge."""
    mask = np.full((600, 1200), 255, np.uint8)
    mask[30:32] = 0

    def encode_stream(attributes, data):
        return f"<<{attributes}/Length {len(data)}>>stream\n".encode() + data + b"\nendstream"

    width, height = page_width, page_width // 2
    image = "/Subtype/Image/ColorSpace/DeviceGray/BitsPerComponent 8"
    transform, box = f"{width} 0 0 {height} 0 0 cm", f"[0 0 {width} {height}]"
    resources = "/Resources<</XObject<</I 5 0 R/M 6 0 R>>/ExtGState<</G<</SMask 8 0 R>>>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/Contents 4 0 R/MediaBox{box}{resources}>>".encode(),
        encode_stream("", f"{'/G gs ' * in_graphics_state}{transform} /I Do".encode()),
        encode_stream(
            f"{image}/Width {side}/Height {side}" + "/SMask 6 0 R" * (not in_graphics_state),
            bytes(side**2),
        ),
        encode_stream(f"{image}/Width 1200/Height 600", mask.tobytes()),
        encode_stream(
            f"/Subtype/Form/BBox{box}/Group<</S/Transparency/CS/DeviceGray>>{resources}",
            f"{transform} /M Do".encode(),
        ),
        b"<</S/Luminosity/G 7 0 R>>",
    ]
    body = b"".join(b"%d 0 obj\n%s\nendobj\n" % item for item in enumerate(objects, 1))
    path.write_bytes(b"%PDF-1.4\n" + body + b"trailer<</Size 9/Root 1 0 R>>\n%%EOF")
    return path


@pytest.mark.parametrize(
    ("side", "in_graphics_state", "page_width", "expected_width"),
    [(1, False, 288, 1200), (8, False, 288, 1200), (8, True, 288, 1200), (2, False, 3200, 3200)],
)
def test_pdf_mask_is_not_rendered_at_resolution_of_coarse_image(
    tmp_path, side, in_graphics_state, page_width, expected_width
):
    page = read_grayscale(write_masked_pdf(tmp_path / "a.pdf", side, in_graphics_state, page_width))
    assert page.shape == (expected_width // 2, expected_width)
    assert np.mean(page > 128) == pytest.approx(2 / 600, rel=0.3)


def test_wide_transparent_margin_does_not_trigger_ink_inversion(tmp_path):
    cut_out = np.pad(np.dstack([GRAYSCALE, BLACK + 255]), ((300, 0), (300, 0), (0, 0)))
    assert (
        read_grayscale(save_image(cut_out, tmp_path / "cut.png"))[300:, 300:] == GRAYSCALE
    ).all()


@pytest.mark.parametrize("name", ["fax.tif", "fax.png", "sideways.tif"])
def test_anisotropic_resolution_is_resampled_to_square_pixels(tmp_path, name):
    squashed, options = (
        resized(GRAYSCALE, len(GRAYSCALE) * 98 / 204, GRAYSCALE.shape[1]),
        {"dpi": (204, 98)},
    )
    if name == "sideways.tif":
        exif = Image.Exif()
        exif[0x0112] = 6
        squashed, options = np.rot90(squashed), {"dpi": (98, 204), "exif": exif}
    restored = read_grayscale(save_image(squashed, tmp_path / name, **options))
    assert restored.shape == pytest.approx(GRAYSCALE.shape, abs=1)


@pytest.mark.parametrize(
    ("name", "old", "new", "ink"),
    [
        ("signature-field", b"", b"", 5_000),
        ("signature-field", b"/AcroForm", b"/NoneForm", 5_000),  # as a page cut out of a form
        ("ink-annotation", b"", b"", 5_000),
        ("vector-on-coarse-ground", b"", b"", 5_000),
        ("scaled-form", b"", b"", 20_500),
        ("soft-mask", b"", b"", 20_500),
        ("layered-scan", b"", b"", 20_500),
        ("layered-scan", b"/B Do", b"     ", 20_500),  # one coarse image with a fine mask
    ],
)
def test_pdf_renders_all_ink_without_blur(tmp_path, name, old, new, ink):
    (tmp_path / "a.pdf").write_bytes((INPUTS / f"pdf/{name}.pdf").read_bytes().replace(old, new))
    page = read_grayscale(tmp_path / "a.pdf")
    assert page.shape == (600, 1200)
    assert np.count_nonzero(page < 128) == pytest.approx(ink, rel=0.05)
    assert np.count_nonzero((page > 60) & (page < 190)) < ink / 3  # a blur would leave more


def test_find_ink_is_invariant_to_paper_level_and_crops_no_ink():
    page = np.full((100, 300), 250, np.uint8)
    page[40:44, 100:200] = 100
    page[0, 0] = page[-1, -1] = 50
    ink = find_ink(page)
    assert ink.shape == page.shape
    assert np.count_nonzero(ink) == 402
    assert np.abs(find_ink((page * 0.8).astype(np.uint8)) - ink.astype(int)).max() <= 1


def make_png_header(side):
    def encode_chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + encode_chunk(b"IDAT", zlib.compress(bytes(side)))
        + encode_chunk(b"IEND", b"")
    )


@pytest.mark.slow
def test_run_lists_all_invalid_files_and_skip_bad_excludes_them(tmp_path, cli):
    write_scans(tmp_path / "scans", writers=(1, 2), counts=(4, 1))
    directory = tmp_path / "scans/1/genuine"
    save_image(np.full((50, 90), 255, np.uint8), directory / "white.png")
    save_image(
        np.random.default_rng(0).normal(238, 3, (50, 90)).astype(np.uint8), directory / "noisy.png"
    )
    save_image(
        GRAYSCALE,
        directory / "pages.pdf",
        save_all=True,
        append_images=[Image.fromarray(GRAYSCALE)],
    )
    save_image(
        GRAYSCALE,
        directory / "pages.tif",
        save_all=True,
        append_images=[Image.fromarray(GRAYSCALE)],
    )
    (directory / "empty.png").touch()
    (directory / "web.png").write_text("<html></html>")
    (directory / "short.png").write_bytes((directory / "1.png").read_bytes()[:900])
    causes = {"white.png": "blank", "noisy.png": "blank", "pages.pdf": "it has several pages"}
    causes |= {"pages.tif": "it has several pages", "empty.png": "the file is empty"}
    causes |= {"web.png": "not an image", "short.png": "cannot be read"}
    command = ["run", "--method", "hog", *QUICK_OPTIONS, "--data", "scans", "--runs", 1]
    error_output = cli(*command, code=2).err
    assert all(f"{name}: {cause}" in error_output for name, cause in causes.items()), error_output
    assert not (tmp_path / "results").exists()

    assert "7 unusable files left out" in cli(*command, "--skip-bad").out
    record = json.loads(next(tmp_path.glob("results/*hog*/experiment.json")).read_text())
    assert set(record["dataset"]["skipped"]) == {f"1/genuine/{name}" for name in causes}


def run_with_memory_limit(data, directory):
    process = start_cli_process(
        *["run", "--method", "hog", *QUICK_OPTIONS, "--data", data],
        cwd=directory,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30)),
    )
    _, errors = process.communicate()
    assert process.returncode == 2, errors
    return errors


@pytest.mark.slow
def test_oversized_images_are_rejected_under_memory_limit(tmp_path):
    write_scans(tmp_path / "scans", writers=(1, 2), counts=(1, 1))
    for side in (9_400, 12_000, 60_000):
        (tmp_path / f"scans/1/genuine/{side}.png").write_bytes(make_png_header(side))
    errors = run_with_memory_limit("scans", tmp_path)
    assert errors.count("over the limit of 80 megapixels") == 3
    assert "Warning" not in errors


@pytest.mark.slow
def test_oversized_dataset_is_rejected_under_memory_limit(tmp_path):
    (tmp_path / "list.csv").write_text("path,writer,kind\n" + "a.png,1,genuine\n" * 6_000_000)
    for data in ("list.csv", "synthetic[writers=100000]"):
        assert "1,000,000" in run_with_memory_limit(data, tmp_path)


@dataclass(frozen=True)
class Key:
    value: int


def test_cached_rows_are_reused_by_content_and_key(empty_cache):
    images, calls = Images.of(map(make_signature, range(1, 5))), []

    def sum_pixels(image):
        calls.append(int(image.sum()))
        return np.array([image.sum()])

    def count_calls():  # images 0 and 1 are the probes, which every call recomputes
        return [calls.count(int(image.sum())) for image in images.select_subset([2, 3])]

    first = images.select_subset([0, 1, 2]).map(sum_pixels, Key(1))
    again = images.select_subset([3, 2, 1, 0]).map(sum_pixels, Key(1))
    assert (again[:0:-1] == first).all()
    assert count_calls() == [1, 1]
    images.map(sum_pixels, Key(2))
    assert count_calls() == [2, 2]
