"""The current state of a plugin's undeclared inputs: files, directories and variables."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from .digests import hash_path, hash_values

# A digest for each "<kind>:<name>". The kinds are:
#   file      a file that the plugin read
#   path      a file or directory that it may read or write; if it changes, it is an output
#   listing   the names in a directory
#   variable  an environment variable
type InputStates = dict[str, str]

ABSENT = ""
SKETCH_SIZE = 16
# Relative. The second admits bfloat16, and another device's or library's arithmetic.
SAME_HARDWARE_TOLERANCE, OTHER_HARDWARE_TOLERANCE = 1e-4, 0.05

# The earlier value of each (variable, value) that a plugin has set.
ORIGINAL_VARIABLES: dict[tuple[str, str | None], str | None] = {}


def get_input_state(key: str) -> str:
    """Return the current digest of the input `key`, or ABSENT."""
    kind, _, name = key.partition(":")
    if kind == "variable":
        value = os.environ.get(name)
        return hash_values(ORIGINAL_VARIABLES.get((name, value), value))
    with suppress(OSError, ValueError):
        if kind != "listing":
            return hash_path(Path(name))[:16]
        children = [child for child in Path(name).iterdir() if child.name != "__pycache__"]
        if Path(name).samefile(Path.cwd()):  # its subdirectories include the results
            children = [child for child in children if child.is_file()]
        return hash_values(sorted(child.name for child in children))
    return ABSENT


def find_changed_inputs(states: Mapping[str, str]) -> list[str]:
    """Return the keys of `states` whose digests are no longer current."""
    return [key for key, state in states.items() if get_input_state(key) != state]


def compute_sketch(values: ArrayLike) -> list[float]:
    """Return the count of `values` and a fixed random projection, which preserves distances."""
    flat = np.nan_to_num(np.asarray(values, float)).ravel()
    signs = np.random.RandomState(0).choice((-1, 1), len(flat))
    buckets = np.arange(len(flat)) % SKETCH_SIZE
    return [len(flat), *np.bincount(buckets, flat * signs, SKETCH_SIZE).tolist()]


def is_similar_sketch(expected: list[float], actual: list[float], tolerance: float) -> bool:
    """Return whether two sketches differ by at most `tolerance`, relative to `expected`."""
    if expected[:1] != actual[:1]:
        return False
    distance = np.linalg.norm(np.subtract(expected, actual))
    return bool(distance <= tolerance * np.linalg.norm(expected[1:]))
