"""Splits and trial lists as CSV, for a system in any language."""

from pathlib import Path

import pandas as pd
from PIL import Image

from ..data.catalogue import DataSpec
from ..data.sources import DirectorySource, ZipSource
from ..errors import InputError, convert_system_exit
from ..io import files, spreadsheet
from ..plugins import registry
from ..results.score_import import EXPECTED_TRIALS_FILE, TRIALS_METADATA_FILE
from ..splitting.sampling import build_trial_list, select_trial_columns
from ..splitting.splits import Splits, build_split_table, make_splits
from .plan import RunOptions

FORMAT = 1


@convert_system_exit()
def write_trials(
    protocol: str,
    to: str | Path,
    data: DataSpec = None,
    writers: str | None = None,
    runs: int | None = None,
    seed: int = 0,
    skip_bad: bool = False,
    opposite_hand: bool = False,
    pattern: str | None = None,
    keep_copies: bool = False,
) -> pd.DataFrame:
    """Write each fold's split.csv and trials.csv into the new directory `to`; return all trials.

    `protocol` is one selector. The other arguments are those of `bench.run`, and give its splits.
    """
    to = files.check_output_directory(Path(to))
    options = RunOptions(
        data,
        pattern,
        writers,
        runs,
        skip_bad=skip_bad,
        opposite_hand=opposite_hand,
        keep_copies=keep_copies,
    )
    # Reject an invalid selector before any image is read.
    if len(protocols := registry.resolve_protocols(protocol)) > 1:
        raise InputError(f"write one at a time of {' '.join(p.label for p in protocols)}")
    dataset = options.load_test_data(data)
    (selected,) = registry.resolve_protocols(protocol, edition=dataset.record.edition)
    splits = make_splits(dataset, selected, seed, runs, options.load_learning_data(selected))
    contents, trial_tables = {}, []
    for name, fold in splits.folds.items():
        trials = select_trial_columns(build_trial_list(splits.manifest, fold))
        trials.insert(0, "trial", range(1, len(trials) + 1))
        split = build_split_table(splits.manifest, fold)
        contents[f"{name}/trials.csv"] = spreadsheet.to_csv(trials).encode()
        contents[f"{name}/split.csv"] = spreadsheet.to_csv(split).encode()
        trial_tables.append(trials.assign(fold=name))
    expected = pd.concat(trial_tables, ignore_index=True)
    contents[EXPECTED_TRIALS_FILE] = expected.to_parquet(index=False)
    metadata = splits.record.replace(format=FORMAT)
    contents[TRIALS_METADATA_FILE] = files.encode_json(metadata.as_stored())
    files.create_new_directory(to, contents)
    _export_images(splits, to)
    return expected


def _export_images(splits: Splits, directory: Path) -> None:
    """Write the synthetic and archived images, which have no files, as PNG into `directory`."""
    for index, source in enumerate(splits.sources):
        if not isinstance(source, DirectorySource | ZipSource):
            for path in splits.manifest.loc[splits.manifest["source"] == index, "path"]:
                file = directory / ("source-images" if index else "images") / f"{path}.png"
                file.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(source.read_image(path)).save(file)
