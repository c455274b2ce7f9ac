"""Decoding of image files and PDFs to upright 8-bit grayscale pixels."""

import hashlib
import os
import threading
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import (
    ExifTags,
    Image,
    TiffImagePlugin,  # noqa: F401 (registers it before 25 rare formats, which Pillow tries in order)
    UnidentifiedImageError,
)

from ..errors import InputError
from ..ink import SegmentedImage, resized
from ..interfaces import GrayscaleImage
from ..io.files import check_regular_file

MAX_PIXELS = 80_000_000  # an A4 page at 600 dpi has 35 million
TOO_LARGE_MESSAGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
MULTI_PAGE_MESSAGE = "it has several pages; save one signature per file"
MAX_ASPECT = 4.5  # resolution tags that differ by a larger factor are taken to be wrong
MIN_LIGHT_INK_LEVEL = 200  # lighter ink has too little contrast on white
SUBFILE_TYPE_TAG, THUMBNAIL_BIT = 254, 1  # a TIFF tag, and its bit for a thumbnail
WHITE_IS_ZERO = 0  # a value of TIFF's PhotometricInterpretation
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe

pillow_heif.register_heif_opener()


class InvalidImageError(InputError):
    """An image cannot be used. The message gives the cause, and the caller adds the name."""


def read_grayscale(path: Path) -> GrayscaleImage:
    """Decode the image or one-page PDF at `path`, or raise `InvalidImageError` with the cause."""
    try:
        # Given a path, Pillow memory-maps an uncompressed TIFF at its rotated size and corrupts it.
        with check_regular_file(path).open("rb") as file:
            return decode_image(file, path.name)
    except (OSError, ValueError) as error:  # the latter for a null byte in `path`
        raise InvalidImageError(f"cannot be read: {getattr(error, 'strerror', error)}") from None


def decode_image(file: BinaryIO, name: str) -> GrayscaleImage:
    """Decode an open `file`. The suffix of `name` determines whether it is a PDF."""
    try:
        return _render_pdf(file) if name.lower().endswith(".pdf") else _decode_raster(file)
    except Image.DecompressionBombError:
        raise InvalidImageError(TOO_LARGE_MESSAGE) from None
    except UnidentifiedImageError:
        empty = file.seek(0, os.SEEK_END) == 0
        cause = "the file is empty" if empty else "not an image such as PNG, JPEG, TIFF or HEIC"
        raise InvalidImageError(cause) from None
    except InvalidImageError, MemoryError:
        raise
    except Exception as error:  # on a malformed file, Pillow's parsers raise almost any type
        cause = getattr(error, "strerror", None) or f"corrupt, truncated or unsupported ({error})"
        raise InvalidImageError(f"cannot be read: {cause}") from None


def _decode_raster(file: BinaryIO) -> GrayscaleImage:
    with Image.open(file) as image:
        # Additional frames in a phone's JPEG are previews or depth maps.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            image.seek(_find_page_frame(image))
        if image.width * image.height > MAX_PIXELS:
            raise InvalidImageError(TOO_LARGE_MESSAGE)
        aspect = _get_pixel_aspect(image)
        pixels = _to_grayscale(_apply_orientation(image))
        photometric = getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation)
        if photometric == WHITE_IS_ZERO and image.mode.startswith(("I", "F")):
            pixels = 255 - pixels  # Pillow inverts only samples of up to 8 bits
        if aspect == 1:
            return pixels
        height, width = pixels.shape[0] * max(aspect, 1), pixels.shape[1] / min(aspect, 1)
        if height * width > MAX_PIXELS:
            raise InvalidImageError(TOO_LARGE_MESSAGE)
        return resized(pixels, height, width)


def _apply_orientation(image: Image.Image) -> Image.Image:
    """Return `image` upright. `exif_transpose` re-encodes EXIF, and fails on a mistyped tag."""
    image.load()  # a TIFF applies and deletes its orientation tag here
    transpose = TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if transpose is None else image.transpose(transpose)


def _get_pixel_aspect(image: Image.Image) -> float:
    """Return pixel height over width after EXIF orientation. It is about 2 in a fax."""
    resolution = image.info.get("dpi") or image.info.get("resolution") or 1
    dpi_x, dpi_y = map(float, np.broadcast_to(resolution, 2))  # some formats give one number
    if not (dpi_x > 0 and dpi_y > 0 and 1.02 < max(dpi_x / dpi_y, dpi_y / dpi_x) < MAX_ASPECT):
        return 1
    is_transposed = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
    return dpi_y / dpi_x if is_transposed else dpi_x / dpi_y


def _find_page_frame(image: Image.Image) -> int:
    """Return the index of the frame with the page. All others must be its thumbnails."""
    if image.format not in ("TIFF", "HEIF") or (count := getattr(image, "n_frames", 1)) > 16:
        raise InvalidImageError(MULTI_PAGE_MESSAGE)
    frames = []
    for index in range(count):
        image.seek(index)
        frames.append((*image.size, image.getexif().get(SUBFILE_TYPE_TAG, 0) & THUMBNAIL_BIT))
    largest = max(range(count), key=lambda index: frames[index][0] * frames[index][1])
    full_width, full_height, _ = frames.pop(largest)
    for width, height, is_reduced in frames:
        same_shape = abs(width * full_height / full_width - height) <= 2
        if not is_reduced and not (same_shape and 2 * width <= full_width):
            raise InvalidImageError(MULTI_PAGE_MESSAGE)
    return largest


def _render_pdf(file: BinaryIO) -> GrayscaleImage:
    """Render the only page of a PDF, with its form fields and annotations."""
    import pypdfium2

    from . import pdf

    with _PDFIUM_LOCK, pypdfium2.PdfDocument(file) as document:
        page = pdf.load_first_page(document)
        if len(document) > 1:
            raise InvalidImageError(MULTI_PAGE_MESSAGE)
        scale = pdf.choose_render_scale(page, MAX_PIXELS)
        if page.get_width() * page.get_height() * scale**2 > MAX_PIXELS:
            raise InvalidImageError(TOO_LARGE_MESSAGE)
        return _to_grayscale(pdf.render_page(page, scale))


def _to_grayscale(image: Image.Image) -> GrayscaleImage:
    if image.mode.startswith(("I", "F")):  # convert("L") would clip these
        values = np.asarray(image, np.float32)
        white = next((top for top in (1, 255, 4095, 65535) if values.max() <= top), values.max())
        return np.asarray((values * (255 / white)).round().clip(0, 255), np.uint8)
    if image.has_transparency_data:
        return _blend_on_white(image.convert("RGBA"))
    return np.asarray(image if image.mode == "L" else image.convert("L"))


def _blend_on_white(image: Image.Image) -> GrayscaleImage:
    """Composite an RGBA `image` on white. Light ink on a transparent background becomes dark."""
    opacity = np.asarray(image.getchannel("A"))
    solid = opacity >= 0.9 * opacity.max()
    if solid.mean() < 0.5 and np.asarray(image.convert("L"))[solid].min() > MIN_LIGHT_INK_LEVEL:
        return np.asarray(255 - opacity, np.uint8)
    paper = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(paper, image).convert("L"))


def hash_pixels(image: GrayscaleImage) -> str:
    """Hash the shape and pixels of `image`, independently of its file format."""
    hasher = hashlib.sha256(str(image.shape).encode() + b"ink" * isinstance(image, SegmentedImage))
    hasher.update(np.ascontiguousarray(image).data)
    return hasher.hexdigest()[:32]
