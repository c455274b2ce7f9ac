"""An image transform that corrupts a query and then applies the page stage."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from ..folds import Corruption
from ..hashing.fingerprint import compute_fingerprint
from ..interfaces import GrayscaleImage, StateDict
from ..preprocessing.corruptions import corrupt_image
from ..preprocessing.decoding import InvalidImageError, hash_pixels
from ..preprocessing.stage import clean_page
from ..runtime import cache


@dataclass(frozen=True)
class CorruptedPageTransform:
    """An image transform that corrupts each image identically for every method and run."""

    process_safe = True

    corruption: Corruption

    def __call__(self, image: GrayscaleImage) -> GrayscaleImage:
        return cast(
            GrayscaleImage, cv2.imdecode(self._load_entry(image)["png"], cv2.IMREAD_GRAYSCALE)
        )

    def is_rejected(self, image: GrayscaleImage) -> NDArray[np.bool_]:
        """Return whether the stage rejects the corrupted `image`, which then stays uncleaned."""
        return np.asarray(self._load_entry(image)["rejected"][0])

    def _load_entry(self, image: GrayscaleImage) -> StateDict:
        image_hash = hash_pixels(image)

        def compute_entry(_: list[int]) -> list[StateDict]:
            page, is_rejected = (
                corrupt_image(image, self.corruption, int(image_hash[:8], 16)),
                False,
            )
            try:
                page = clean_page(page).image
            except InvalidImageError:
                is_rejected = True
            return [{"png": cv2.imencode(".png", page)[1], "rejected": np.array([is_rejected])}]

        key = f"corrupted/{compute_fingerprint(self)}/{image_hash}"
        return cache.get_or_compute([key], compute_entry)[0]
