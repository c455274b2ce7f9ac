"""Image sources. A source holds no pixels, so it is cheap to pickle."""

import io
import os
import posixpath
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol, override

from ..errors import InputError
from ..hashing.digests import hash_values
from ..interfaces import GrayscaleImage
from ..preprocessing.decoding import InvalidImageError, decode_image, read_grayscale
from .layouts.traversal import HIDDEN_OR_SYSTEM

MAX_MEMBER_BYTES = 2**29  # an image at the limit on pixels takes less


class Source(Protocol):
    """Provides a dataset's images by the paths in its listing."""

    def read_image(self, path: str) -> GrayscaleImage:
        """Decode the image `path`."""

    def get_stamp(self, path: str) -> str:
        """Return a string that changes if the image `path` may have changed, without decoding."""


def get_file_stamp(path: Path) -> str:
    """Return a string that changes whenever the file at `path` may have changed."""
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return hash_values(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@dataclass(frozen=True)
class DirectorySource(Source):
    """Image files, addressed by their paths relative to `root`."""

    root: Path

    @override
    def read_image(self, path: str) -> GrayscaleImage:
        return read_grayscale(self.root / path)

    @override
    def get_stamp(self, path: str) -> str:
        return get_file_stamp(self.root / path)


@dataclass(frozen=True)
class ZipSource(Source):
    """Image files in a zip archive. Nothing is unpacked to disk."""

    file: Path

    def _open_archive(self) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
        return _open_zip(self.file, get_file_stamp(self.file), os.getpid())

    def list_paths(self) -> list[str]:
        """List the path of every file in the archive, except hidden and system files."""
        try:
            paths = self._open_archive()[1]
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise InputError(f"cannot read {self.file}: {error}") from None
        return sorted(
            path for path in paths if not any(map(HIDDEN_OR_SYSTEM.match, path.split("/")))
        )

    @override
    def read_image(self, path: str) -> GrayscaleImage:
        try:
            archive, members = self._open_archive()
            if members[path].file_size > MAX_MEMBER_BYTES:
                raise InvalidImageError(
                    f"over the limit of {MAX_MEMBER_BYTES // 2**20} MiB for one image"
                )
            content = archive.read(members[path])
        except InvalidImageError:
            raise
        except Exception as error:  # each compression has errors of its own
            raise InvalidImageError(f"cannot be unpacked: {error}") from None
        return decode_image(io.BytesIO(content), path)

    @override
    def get_stamp(self, path: str) -> str:
        return f"{get_file_stamp(self.file)}/{path}"


@lru_cache(maxsize=2)
def _open_zip(
    file: Path, stamp: str, pid: int
) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """Return the open archive, and its members by normalised path.

    `stamp` and `pid` are only cache keys. A forked process needs its own handle, since an inherited
    one shares its file offset with the parent.
    """
    try:
        # macOS and many Unix tools write UTF-8 names without the flag that says so.
        archive = zipfile.ZipFile(file, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(file)
    names = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    return archive, {
        posixpath.normpath(f"/{name}").lstrip("/"): member
        for name, member in names.items()
        if not name.endswith("/")
    }
