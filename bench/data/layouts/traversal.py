"""Recursive listing of the images in a directory."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from natsort import natsorted

from ...errors import InputError, format_list
from ...io.outputs import find_generated_files
from .listing import check_image_count

MAX_DEPTH = 40  # directory levels; no layout has more than a few
# Some of these cannot be decoded. They are listed to raise an error instead of being ignored.
IMAGE_FILE = re.compile(
    r"\.(png|jpe?g|jpe|jfif|jp2|tiff?|bmp|dib|gif|webp|p[bgpn]m|tga|avif|hei[cf]|jxl|pdf|svg)$",
    re.I,
)
HIDDEN_OR_SYSTEM = re.compile(r"\.|__macosx$|@eadir$|\$recycle\.bin$", re.I)


def iter_files(root: Path) -> Iterator[str]:
    """Yield the relative path of every file under `root`, except hidden, system or report files."""

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"cannot list {error.filename}: {error.strerror}")

    output_files: set[Path] = set()
    walk = root.walk(on_error=raise_input_error, follow_symlinks=True)
    for directory, subdirectories, files in walk:
        parts = directory.relative_to(root).parts
        if len(parts) > MAX_DEPTH:
            raise InputError(f"{root / parts[0]} is over {MAX_DEPTH} directories deep, the limit")
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            # A symbolic link to an ancestor would recurse forever.
            if not HIDDEN_OR_SYSTEM.match(name)
            and not directory.resolve().is_relative_to((directory / name).resolve())
        )
        output_files |= find_generated_files(directory)
        prefix = "".join(f"{part}/" for part in parts)
        for name in sorted(files):
            is_output = bool(output_files) and directory / name in output_files
            if not HIDDEN_OR_SYSTEM.match(name) and not is_output:
                yield prefix + name


def list_image_paths(root: Path) -> list[str]:
    """List the relative path of every image under `root`, in natural order."""
    return natsorted(name for name in iter_files(root) if IMAGE_FILE.search(name))


def filter_image_paths(paths: Iterable[str], location: Path) -> list[str]:
    """Return the image `paths`. Raise InputError, naming `location`, if none or too many."""
    images, suffixes = [], set()
    for path in paths:
        if IMAGE_FILE.search(path):
            images.append(path)
            check_image_count(len(images), location)
        else:
            suffixes.add(Path(path).suffix.lower() or "no extension")
    if not images and ".fpg" in suffixes:
        raise InputError(
            f"{location} holds .fpg pen recordings, the online MCYT set; use MCYT-75 scans"
        )
    if not images:
        contents = f"files of type {format_list(sorted(suffixes))}" if suffixes else "no files"
        raise InputError(f"{location} holds no images: found {contents}")
    return images
