"""Listing and reading the input files of `verify`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from ..data.layouts.kind_names import SIGNER_AND_OWNER_REGEX, is_forgery_directory, is_forgery_stem
from ..data.layouts.traversal import list_image_paths
from ..data.size_normalisation import measure_ink_radius
from ..errors import InputError, format_count, format_list
from ..model_format.schema import ModelDefinition
from ..preprocessing.decoding import read_grayscale
from ..preprocessing.stage import RefusedPage
from ..registration.references import register_references
from ..registration.registration import register_scan
from ..registration.scan import Registration, Scan
from ..registration.template import Template
from ..runtime.pool import thread_map

type Paths = Sequence[str | Path] | str | Path
MAX_REFERENCE_FILES = 100  # they are compared pairwise
UNEXPECTED_ERROR_PREFIX = "unexpected error"
# A scan is too coarse if its ink and its pen are both below these fractions of the model's.
MIN_RADIUS_FRACTION, MIN_PEN_FRACTION = 0.8, 0.6
MIN_RESOLVED_PEN_WIDTH = 3  # pixels, for a model that stores no pen width
MIN_RESOLVED_RADIUS = 20  # pixels; smaller ink shows too little, however wide the pen


def _to_path_list(paths: Paths) -> list[Path]:
    return list(map(Path, [paths] if isinstance(paths, str | Path) else paths))


def list_image_files(paths: Paths, role: Literal["reference", "query"]) -> list[str]:
    """Return the files in `paths`, with each directory expanded to its images."""
    files = []
    for path in _to_path_list(paths):
        if not path.is_dir():
            files.append(str(path))
            continue
        names = list_image_paths(path)
        # A subdirectory of a writer's directory may contain the forgeries.
        if role == "reference" and any("/" in name for name in names):
            raise InputError(f"{path} has images in subdirectories; pass the one with references")
        files += [str(path / name) for name in names]
    if not files:
        raise InputError(f"no {role} image was given or found")
    return files


def list_reference_files(references: Paths) -> tuple[list[str], dict[str, str]]:
    """Return the files of `references` to read, and the exclusion reason of each other file."""
    arguments = _to_path_list(references)
    candidates = list_image_files(arguments, "reference")
    forged = {
        path: "its name says forged"
        for path in candidates
        if _has_forgery_name(Path(path), arguments)
    }
    paths = [path for path in dict.fromkeys(candidates) if path not in forged]
    if not paths:
        raise InputError(
            f"the name of every reference says that it is forged: {format_list(candidates)}"
        )
    if len(paths) > MAX_REFERENCE_FILES:
        raise InputError(f"{len(paths):,} references exceed the limit of {MAX_REFERENCE_FILES}")
    return paths, forged


def _has_forgery_name(file: Path, arguments: list[Path]) -> bool:
    """Return whether a name of `file`, at or below one of the `arguments`, may denote a forgery."""
    directories = [file.parent.absolute().name] if file.parent in arguments else []
    return (
        is_forgery_stem(file.stem)
        or bool(re.fullmatch(SIGNER_AND_OWNER_REGEX, file.stem.casefold()))
        or is_forgery_directory(directories)
    )


def format_error(error: BaseException) -> str:
    """Return the message of an input `error`. Any other gets `UNEXPECTED_ERROR_PREFIX`."""
    if isinstance(error, InputError | OSError):
        return str(error)
    return f"{UNEXPECTED_ERROR_PREFIX}: {type(error).__name__}: {error}"


@dataclass(frozen=True)
class SignatureReader:
    """Reads scans for one model. An unusable file gives an error message instead of a signature."""

    min_radius: float  # of the ink, in pixels
    min_pen_width: float  # a smaller signature with a pen this wide is small, but not coarse

    @classmethod
    def from_definition(cls, definition: ModelDefinition) -> Self:
        """Set the limits from the size of a model's training scans."""
        scale = definition.typical_scale
        min_pen_width = MIN_PEN_FRACTION * scale[1] if scale else MIN_RESOLVED_PEN_WIDTH
        return cls(MIN_RADIUS_FRACTION * definition.ink_radius, min_pen_width)

    def read_references(self, paths: list[str]) -> tuple[list[Registration | str], Template | None]:
        """Return the signature in each of `paths`, all in one orientation, and their template."""
        scans = thread_map(_try_read_scan, paths)
        found, template = register_references([scan for scan in scans if isinstance(scan, Scan)])
        results = iter(found)
        return [
            scan if isinstance(scan, str) else self._check_result(next(results)) for scan in scans
        ], template

    def read_queries(
        self, paths: list[str], template: Template | None, box: Sequence[int] | None = None
    ) -> list[Registration | str]:
        """Return the ink in each of `paths`, or in its `box`, that best matches `template`."""

        def read_query(path: str) -> Registration | str:
            try:
                scan = Scan.from_image(read_grayscale(Path(path)), box)
                return self._check_result(register_scan(scan, template))
            except Exception as error:  # the other pages of a batch must still be read
                return format_error(error)

        return thread_map(read_query, paths)

    def _check_result(self, result: Registration | RefusedPage) -> Registration | str:
        """Return `result`, or a message if it is a refusal or too coarse."""
        if isinstance(result, RefusedPage):
            return str(result)
        radius = measure_ink_radius(result.page.image)
        is_resolved = radius >= MIN_RESOLVED_RADIUS and result.page.pen >= self.min_pen_width
        if radius >= self.min_radius or is_resolved:
            return result
        factor = np.ceil(10 * self.min_radius / radius) / 10
        return f"too coarse for this model; scan it at {factor} times the resolution or more"


def _try_read_scan(path: str) -> Scan | str:
    try:
        return Scan.from_image(read_grayscale(Path(path)))
    except Exception as error:  # the other references must still be read
        return format_error(error)


def check_signatures(paths: list[str], results: Sequence[Registration | str]) -> list[Registration]:
    """Return `results`, read from `paths`, or raise one InputError with all their messages."""
    errors = {
        path: each for path, each in zip(paths, results, strict=True) if isinstance(each, str)
    }
    if errors:
        lines = "".join(f"\n  {path}: {message}" for path, message in errors.items())
        raise InputError(f"{format_count(len(errors), 'file')} cannot be used:{lines}")
    return [result for result in results if isinstance(result, Registration)]
