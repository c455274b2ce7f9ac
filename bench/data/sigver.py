"""An image source for an .npz file exported by luizgh/sigver."""

import pickle
import tempfile
import threading
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, Any, override

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError, format_list
from ..ink import SegmentedImage
from ..interfaces import GrayscaleImage
from ..preprocessing.decoding import MAX_PIXELS
from .layouts.listing import Listing, check_image_count
from .sources import Source, get_file_stamp

KINDS = ("genuine", "skilled", "simple")  # by the value of yforg
MAX_BYTES = {"x.npy": 2**35, "y.npy": 2**24, "yforg.npy": 2**24, "user_mapping.npy": 2**24}
_EXTRACTION_LOCK = threading.Lock()


@dataclass(frozen=True)
class SigverArchive(Source):
    """The images in the archive `file`. An image's path is its index in the array `x`."""

    file: Path

    @override
    def read_image(self, path: str) -> GrayscaleImage:
        image = self._load_pixels()[int(path)]
        return np.asarray(255 - image.reshape(image.shape[-2:])).view(SegmentedImage)

    @override
    def get_stamp(self, path: str) -> str:
        return f"{get_file_stamp(self.file)}/{path}"

    def _load_pixels(self) -> NDArray[np.uint8]:
        with _EXTRACTION_LOCK:
            return _extract_pixels(self.file, get_file_stamp(self.file))[0]

    def list_images(self) -> Listing:
        """Validate the arrays, and list every image with its writer and kind."""
        try:
            with zipfile.ZipFile(self.file) as archive:
                self._check_shapes(archive)
                names = _read_user_mapping(archive)
            with np.load(self.file, allow_pickle=False) as arrays:
                writers, forgeries = arrays["y"].tolist(), arrays["yforg"].tolist()
            if not set(forgeries) <= {0, 1, 2}:
                raise ValueError("yforg must be 0 (genuine), 1 (skilled) or 2 (simple)")
            if names and (not set(writers) <= set(names) or len(set(names.values())) < len(names)):
                raise ValueError("user_mapping does not give each value of y a user of its own")
            if self._load_pixels().dtype != np.uint8:
                raise ValueError(f"x holds {self._load_pixels().dtype}, not uint8")
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self.file} is not a sigver export: {error}") from None
        rows = [
            (str(index), str(names.get(writer, writer)), KINDS[int(forgery)])
            for index, (writer, forgery) in enumerate(zip(writers, forgeries, strict=True))
        ]
        return Listing("sigver", rows, [])

    def _check_shapes(self, archive: zipfile.ZipFile) -> None:
        if missing := {"x.npy", "y.npy", "yforg.npy"} - set(archive.namelist()):
            raise ValueError(f"it lacks {format_list(name[:-4] for name in sorted(missing))}")
        for name in MAX_BYTES.keys() & archive.namelist():
            if archive.getinfo(name).file_size > MAX_BYTES[name]:
                raise ValueError(f"{name} is over {MAX_BYTES[name] // 2**20:,} MiB, the limit")
        shapes = {}
        for name in ("x", "y", "yforg"):
            with archive.open(f"{name}.npy") as member:
                shapes[name] = _read_header(member)
            check_image_count(shapes[name][0] if shapes[name] else 0, self.file)
        count, *image = shapes["x"]
        if len(image) < 2 or np.prod(image) != np.prod(image[-2:]):
            raise ValueError(f"x has the shape {shapes['x']}, not [images, 1, height, width]")
        if np.prod(image) > MAX_PIXELS:
            raise ValueError(f"its images are over {MAX_PIXELS // 10**6} megapixels, the limit")
        if shapes["y"] != (count,) or shapes["yforg"] != (count,):
            raise ValueError("y and yforg must have one entry per image")


def _read_header(member: IO[bytes]) -> tuple[int, ...]:
    """Read past the header of an .npy `member`, and return the array's shape."""
    np.lib.format.read_magic(member)
    return tuple(np.lib.format.read_array_header_1_0(member)[0])


class _ArrayPlaceholder:
    """A substitute for NumPy's ndarray and dtype that only stores the pickled state."""

    def __init__(self, *arguments: object) -> None:
        self.state: Any = None

    def __setstate__(self, state: object) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    """An unpickler for numbers, strings and containers, which imports and calls nothing else."""

    @override
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("numpy") and name in ("_reconstruct", "ndarray", "dtype"):
            return _ArrayPlaceholder
        if module.startswith("numpy") and name == "scalar":
            return lambda _, raw: int.from_bytes(raw, "little", signed=True)
        raise pickle.UnpicklingError(f"it names {module}.{name}")


def _read_user_mapping(archive: zipfile.ZipFile) -> dict[int, object]:
    """Return the mapping from each value of `y` to the dataset's own user id."""
    if "user_mapping.npy" not in archive.namelist():
        return {}
    with archive.open("user_mapping.npy") as member:
        _read_header(member)
        try:
            (mapping,) = _RestrictedUnpickler(member).load().state[-1]
            if not all(isinstance(user, int | str) for user in mapping.values()):
                raise TypeError("a user is neither a number nor a name")
            return dict(mapping)
        except Exception as error:  # a broken pickle may raise nearly anything
            raise ValueError(f"user_mapping is no plain dictionary: {error}") from None


@lru_cache(maxsize=2)
def _extract_pixels(file: Path, stamp: str) -> tuple[NDArray[np.uint8], Any]:
    """Return the array `x`, memory-mapped (9 GB for GPDS), and its temporary directory.

    The directory is deleted when it is garbage-collected. `stamp` is only a cache key.
    """
    directory = tempfile.TemporaryDirectory(prefix="sigbench-", ignore_cleanup_errors=True)
    with zipfile.ZipFile(file) as archive:
        extracted_path = archive.extract("x.npy", directory.name)
    return np.load(extracted_path, mmap_mode="r", allow_pickle=False), directory
