"""`--keep-weights`: each fold's fitted extractor, stored with its scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..errors import InputError
from ..interfaces import Context, Extractor, Method, StateDict
from ..io import files, selector
from ..io.records import VerifierRecord
from ..plugins import registry
from ..plugins.entry_points import get_entry_points
from ..plugins.registry import PluginSpec, ResolvedPlugin
from ..results.fold_files import get_score_file_name, read_score_file

EXTRACTOR_FILE = "extractor.safetensors"


def store_extractor(
    fold_directory: Path,
    method: ResolvedPlugin[Method],
    state: StateDict,
    scores: Sequence[tuple[VerifierRecord, pd.DataFrame]],
) -> None:
    """Write `state`, the fitted extractor of `method`, into an existing `fold_directory`.

    `scores` holds that extractor's scores for each verifier. Raise InputError if they differ from
    the stored scores, which may come from an earlier fit.
    """
    for verifier, table in scores:
        stored = read_score_file(fold_directory / get_score_file_name(verifier))
        if not np.allclose(stored["score"], table["score"], rtol=1e-4, atol=1e-6):
            raise InputError(
                f"{fold_directory} has scores but no weights, and a new fit gives different "
                "scores; delete that directory and run again"
            )
    # The state includes the content of file parameters, and their paths are not portable.
    settings = {
        k: v
        for k, v in selector.get_parameter_values(method.plugin).items()
        if not isinstance(v, Path)
    }
    arrays = {name: np.ascontiguousarray(array) for name, array in state.items()}
    content = save(arrays, {"method": selector.format_selector(method.name, settings)})
    files.replace_file(fold_directory / EXTRACTOR_FILE, content)


def load_extractor(
    fold: str | Path, method: PluginSpec | None = None, device: str = "auto"
) -> Extractor:
    """Load the extractor that produced the scores of a fold of `bench run --keep-weights`.

    Args:
        fold: The fold's directory, such as `results/utsig_wi_mlse_0123456789/run01-forward`.
        method: The method's file or class, if it is not an installed one. Results hold a copy of
            that file, but it is never executed implicitly. The stored parameters are used.
        device: `auto`, which takes CUDA if there is one, or `cpu`, `cuda:1` and so on.
    """
    try:
        with safe_open(Path(fold, EXTRACTOR_FILE), "numpy") as file:
            name, settings = selector.parse_selector(file.metadata()["method"])
            state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise InputError(f"{fold} has no weights ({error}); run with --keep-weights") from None
    if method is None and name not in get_entry_points("methods"):
        raise InputError(f"{name} is not an installed method; pass its file or class as `method`")
    if not isinstance(method, Method):
        is_class = isinstance(method, type)
        cls: Any = method if is_class else registry.load_plugin_class("method", str(method or name))
        method = cast(Method, selector.build_instance(cls, name, settings))
    return method.restore(state, Context(device=device))
