"""Rendering of a PDF page at a resolution that preserves its handwriting."""

import math

import pypdfium2
from PIL import Image
from pypdfium2 import raw

DEFAULT_SCALE = 300 / 72  # pixels per point at 300 dpi; a point is 1/72 inch
MIN_SCAN_AREA_FRACTION = 0.2  # of the page; a smaller image is, for example, a logo
MIN_OPACITY_SIDE = 512  # pixels; the lowest resolution at which an image is checked for a mask
# PDFium rounds the edges of a page and of an image outwards. An edge that lies on a pixel's
# boundary must stay just inside it, or the scan is stretched by one pixel and blurred.
INSET = 1e-5


def load_first_page(document: pypdfium2.PdfDocument) -> pypdfium2.PdfPage:
    """Load the first page of `document`, initialised so that its form fields are rendered."""
    has_form = document.init_forms()
    page = document[0]
    if has_form or not _has_form_fields(page):
        return page
    # A page extracted from a form keeps its fields, but PDFium renders them only after flattening.
    # Rendering first gives every other annotation an appearance stream to flatten.
    page.render(1 / max(page.get_size()))
    raw.FPDFPage_Flatten(page, raw.FLAT_NORMALDISPLAY)
    page.close()
    return document[0]


def render_page(page: pypdfium2.PdfPage, scale: float) -> Image.Image:
    """Render `page` at `scale` pixels per point."""
    shrink = pypdfium2.PdfMatrix(1 - 2 * INSET, 0, 0, 1 - 2 * INSET, INSET, INSET)
    for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        image.set_matrix(shrink.multiply(image.get_matrix()))
    rendered: Image.Image = page.render(scale * (1 - INSET)).to_pil()
    return rendered.copy()  # the original shares its memory with PDFium


def choose_render_scale(page: pypdfium2.PdfPage, max_pixels: int) -> float:
    """Return the pixels per point at which to render `page`.

    A page that is just one scan gets that scan's resolution. Any other page gets the resolution
    of its finest scan, but at least 300 dpi, since drawn ink, annotations and the masks of a
    layered scan may be finer than its images. A page that would then exceed `max_pixels` gets
    its scan's resolution after all, but at least 72 dpi if it has a mask.
    """
    area = math.prod(page.get_size())
    objects = [item for item in page.get_objects() if _is_visible(item)]
    images = [item for item in objects if item.type == raw.FPDF_PAGEOBJ_IMAGE]
    scale = max((_get_scan_scale(image, area) for image in images), default=0)
    if not scale:
        return DEFAULT_SCALE
    if scale >= DEFAULT_SCALE:
        return scale
    if area * DEFAULT_SCALE**2 > max_pixels:
        # Such a page is usually sized at one point per pixel of its finest layer.
        is_too_coarse = scale < 1 and area <= max_pixels and not all(map(_is_opaque, images))
        return 1 if is_too_coarse else scale
    is_single_scan = len(objects) == 1 and not raw.FPDFPage_GetAnnotCount(page)
    return scale if is_single_scan and _is_opaque(images[0]) else DEFAULT_SCALE


def _has_form_fields(page: pypdfium2.PdfPage) -> bool:
    subtypes = []
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        subtypes.append(raw.FPDFAnnot_GetSubtype(annotation))
        raw.FPDFPage_CloseAnnot(annotation)
    return raw.FPDF_ANNOT_WIDGET in subtypes


def _is_visible(item: pypdfium2.PdfObject) -> bool:
    """Return False for a form object, which is a container, and for invisible OCR text."""
    if item.type == raw.FPDF_PAGEOBJ_TEXT:
        return bool(raw.FPDFTextObj_GetTextRenderMode(item) != raw.FPDF_TEXTRENDERMODE_INVISIBLE)
    return bool(item.type != raw.FPDF_PAGEOBJ_FORM)


def _get_scan_scale(image: pypdfium2.PdfImage, page_area: float) -> float:
    """Return the pixels per point along the finer axis, or 0 if `image` is too small for a scan."""
    matrix, form = image.get_matrix(), image.container
    while form is not None:  # each form around the image may scale it again
        matrix, form = matrix.multiply(form.get_matrix()), form.container
    width, height = math.hypot(matrix.a, matrix.b), math.hypot(matrix.c, matrix.d)
    if width * height <= MIN_SCAN_AREA_FRACTION * page_area:
        return 0
    columns, rows = image.get_px_size()
    return float(max(columns / width, rows / height))


def _is_opaque(image: pypdfium2.PdfImage) -> bool:
    """Return whether `image` has no mask. PDFium does not expose a mask's resolution."""
    if raw.FPDFPageObj_HasTransparency(image):  # a soft mask in the graphics state
        return False
    matrix = image.get_matrix()
    is_coarse = max(image.get_px_size()) < MIN_OPACITY_SIDE
    if is_coarse:  # at the image's own resolution, a finer mask would be averaged away
        left, bottom, right, top = image.get_bounds()
        factor = MIN_OPACITY_SIDE / max(right - left, top - bottom)
        image.set_matrix(matrix.scale(factor, factor))
    bitmap = image.get_bitmap(render=True, scale_to_original=not is_coarse)
    image.set_matrix(matrix)
    return bool((bitmap.to_numpy()[1:-1, 1:-1, 3] == 255).all())
