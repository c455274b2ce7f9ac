"""Stored records round-trip through their schemas, and absolute paths are removed."""

import json

import pytest
from helpers import ROOT

from bench.io import records as io_records
from bench.io.records import VerifierRecord
from bench.results import records
from bench.results.experiment import Experiment, read_experiments
from bench.results.fold_files import read_log
from bench.results.labels import strip_absolute_paths

RELEASED_RESULTS = sorted((ROOT / "tests/formats").glob("results-*"))


@pytest.mark.parametrize("directory", RELEASED_RESULTS, ids=lambda path: path.name)
def test_released_records_round_trip_with_same_json(directory):
    experiments = read_experiments(directory)
    assert experiments
    for experiment in experiments:
        expected = json.loads((experiment.directory / "experiment.json").read_text())
        assert experiment.record.as_stored() == expected
        for file in experiment.directory.glob("*/log.json"):
            assert read_log(file.parent).as_stored() == json.loads(file.read_text())


@pytest.mark.parametrize("name", ["results-2-pairs", "results-3"])
def test_directory_name_matches_released_name(name, tmp_path):
    """Format 1 named its directories by another hash, and is found by listing them."""
    experiments = read_experiments(ROOT / "tests/formats" / name)
    actual = [
        Experiment.from_record(tmp_path, experiment.record).directory.name
        for experiment in experiments
    ]
    assert actual == [experiment.directory.name for experiment in experiments] != []


def test_every_stored_field_declares_its_key():
    schemas = [
        value
        for value in (vars(records) | vars(io_records)).values()
        if isinstance(value, type) and issubclass(value, records.StoredRecord)
    ]
    fields = [field for schema in schemas for field in schema.model_fields.values()]
    assert fields
    assert all(field.alias or field.exclude for field in fields)


def test_declare_rewrites_record_only_for_new_verifier(tmp_path):
    (released,) = read_experiments(ROOT / "tests/formats/results-1")
    experiment = Experiment.from_record(tmp_path, released.record)
    first, second = (VerifierRecord(name=name, label=name, hash=name) for name in "ab")
    experiment.declare_version([first])
    file = experiment.directory / "experiment.json"
    expected = file.read_bytes()
    experiment.declare_version([first])
    assert file.read_bytes() == expected
    experiment.declare_version([second])
    actual = json.loads(file.read_text())
    assert actual["verifiers"] == {"a": "a", "b": "b"}
    assert actual["verifier_requests"]["a"] == json.loads(expected)["verifier_requests"]["a"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('methods = ["/home/ada/m.py", "lib/n.py"]', 'methods = ["m.py", "lib/n.py"]'),
        ("data = ['/home/ada/A','/home/ada/B','c/D']", "data = ['A','B','c/D']"),
        ('data = "C:\\\\Users\\\\ada\\\\A"\nb = "x/y"', 'data = "A"\nb = "x/y"'),
        ('m = ["m[a=/ada/a.npy, b=timm/resnet18]"]', 'm = ["m[a=a.npy, b=timm/resnet18]"]'),
    ],
)
def test_absolute_paths_in_toml_are_reduced_to_last_component(text, expected):
    assert strip_absolute_paths(text) == expected
