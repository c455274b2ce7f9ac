"""Reading and writing model.json and arrays.safetensors."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.numpy import load_file, save_file

import bench
from bench.model_format import storage
from bench.verification.built_in import RATES_FILE

FORMATS_DIRECTORY = Path(__file__).parent


def read_record(directory):
    return json.loads((directory / "model.json").read_text())


def rewrite_model(source, directory):
    definition, rates, _ = storage.read_metadata(source)
    versions = read_record(source)["versions"]
    storage.write_model(directory, definition, rates, storage.read_arrays(source), versions, "")


def test_format_3_round_trip_preserves_every_key_and_value(tmp_path):
    source = FORMATS_DIRECTORY / "model-3"
    rewrite_model(source, tmp_path)
    assert read_record(tmp_path) == read_record(source)
    expected, actual = (path / "arrays.safetensors" for path in (source, tmp_path))
    assert actual.read_bytes() == expected.read_bytes()


def test_built_in_rates_round_trip_preserves_every_key_and_value(tmp_path):
    storage.write_rates(tmp_path / "rates.json", storage.read_rates(RATES_FILE))
    assert json.loads((tmp_path / "rates.json").read_text()) == json.loads(RATES_FILE.read_text())


@pytest.mark.parametrize("version", [1, 2])
def test_migration_supplies_defaults_of_older_format(version):
    definition, rates, is_legacy = storage.read_metadata(FORMATS_DIRECTORY / f"model-{version}")
    point = rates.operating_points[0]
    assert (is_legacy, definition.normalises_size, point.reject_below) == (True, True, None)
    assert rates.random_forgery_score == point.threshold
    assert bool(point.intervals) == (version == 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 4}, r"later format \(4\)"),
        ({"learned": {}}, "the key 'writers' is missing"),
        ({"operating": 3}, "invalid value"),
    ],
)
def test_invalid_metadata_raises_input_error(tmp_path, changes, message):
    record = read_record(FORMATS_DIRECTORY / "model-3") | changes
    (tmp_path / "model.json").write_text(json.dumps(record))
    with pytest.raises(bench.InputError, match=message):
        bench.Model(tmp_path)


def test_missing_array_raises_input_error(tmp_path):
    path = shutil.copytree(FORMATS_DIRECTORY / "model-3", tmp_path / "m") / "arrays.safetensors"
    save_file({key: value for key, value in load_file(path).items() if key != "owners"}, path)
    with pytest.raises(bench.InputError, match="the key 'owners' is missing"):
        storage.read_arrays(path.parent)
