"""Options and parameters take effect, or are rejected before any computation."""

import json

import pandas as pd
import pytest
from helpers import (
    QUICK_OPTIONS,
    SMALL_INPUT_SIZE,
    TINY_DATASET,
    WD,
    write_method_file,
    write_scans,
)

import bench
from bench.data import editions
from bench.execution import fitting
from bench.io import selector
from bench.methods.cnn import SingleLoss
from bench.methods.networks import NetworkMethod
from bench.plugins import registry


def test_unannotated_override_sets_parameter_default():
    class Mixin:
        batch = 5

    class Short(NetworkMethod):
        epochs = 2

        def network(self):
            raise NotImplementedError

    class Wide(NetworkMethod):
        width: int = 300

    class Both(Mixin, Wide, Short):
        pass

    assert (Short().epochs, Short(epochs=3).epochs) == (2, 3)
    assert (Both().epochs, Both().width, Both().batch) == (2, 300, 5)
    assert selector.format_label("mine", Both()) == "mine"
    with pytest.raises(bench.InputError, match="greater than or equal to 1"):
        selector.build_instance(Both, "mine", {"epochs": "0"})


def test_parameters_round_trip_through_selector():
    class Mine(bench.Descriptor):
        sizes: tuple[int, ...] = (1,)
        weights: dict[str, float] | None = None
        limit: int | None = 3

        def describe(self, image):
            raise NotImplementedError

    plugin = Mine(sizes=(4, 8), weights={"a": 1.0, "b": 2.0}, limit=None)
    assert (
        selector.build_instance(
            Mine, *selector.parse_selector(selector.format_label("mine", plugin))
        )
        == plugin
    )


def read_learning_writers(summary):
    splits = [
        pd.read_csv(directory / "run01/split.csv.gz", dtype=str)
        for directory in summary.experiments
    ]
    return [set(split.query("role == 'learn'")["writer"]) for split in splits]


@pytest.mark.slow
def test_cross_source_uses_writers_and_pattern_options(tmp_path):
    names = {"genuine": "{w}/a{n}.png", "skilled": "{w}/b{n}.png", "counts": (5, 0)}
    data = [tmp_path / "first", tmp_path / "second"]
    for number, directory in enumerate(data):
        write_scans(directory, **names, first=10 * number + 1)
    options = {"writers": "1-3", "runs": 1, "out": tmp_path / "out", "pattern": "{writer}/a{n}.png"}
    summary = bench.run("blind", "cross[references=3]", data=data, **options)
    assert read_learning_writers(summary) == [{"1", "2", "3"}] * 2

    options |= {"writers": "3,4", "pattern": None}
    summary = bench.run(
        "blind", f"cross[source={TINY_DATASET},references=3]", data=data[1], **options
    )
    assert read_learning_writers(summary) == [{"3", "4"}]


@pytest.mark.slow
def test_labels_and_records_contain_no_absolute_path(tmp_path):
    home = tmp_path / "home-of-alice"
    for number, name in enumerate(("a/scans", "b/scans")):
        write_scans(home / name, first=10 * number + 11)
        (home / name / "table.txt").write_text(name)
    file = tmp_path / "mine.py"
    write_method_file(file)
    file.write_text(file.read_text().replace("side: int = 8", "side: int = 8\n    table: str = ''"))
    method = f"{file}[table={home}/a/scans/table.txt|{home}/b/scans/table.txt]"
    protocol = f"cross[source={home}/a/scans|{home}/b/scans,references=3]"
    summary = bench.run(method, protocol, "distance", data=TINY_DATASET, out=tmp_path / "out")
    assert (len(summary.experiments), summary.folds["method"].nunique()) == (4, 2)
    for directory in summary.experiments:
        record = json.loads((directory / "experiment.json").read_text())
        assert "alice" not in json.dumps(record | {"command": ""}) + directory.name


def test_edition_split_and_random_split_have_different_hashes(monkeypatch):
    monkeypatch.setitem(editions.LEARNING_WRITER_COUNTS, "theirs", 3)
    default, published = (
        registry.resolve_protocols("pairs", edition=name)[0] for name in (None, "theirs")
    )
    assert default.label == published.label == "pairs"
    assert default.hash != published.hash


@pytest.mark.slow
def test_fit_cached_on_gpu_loads_without_gpu(tmp_path, monkeypatch, empty_cache):
    method, log = f"cnn-ce[{SMALL_INPUT_SIZE},max_epochs=1]", fitting._build_log
    monkeypatch.setattr(fitting, "_build_log", lambda *args: log(*args).replace(device="cuda"))
    bench.run(method, WD, "distance", data=TINY_DATASET, out=tmp_path / "first")
    monkeypatch.setattr(SingleLoss, "fit", None)
    assert not bench.run(
        method, WD, "distance", data=TINY_DATASET, out=tmp_path / "second"
    ).failures


SWEEP = "|".join(map(str, range(1, 501)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "hog", *QUICK_OPTIONS, "--runs", 999999999], "must be 1 to 1,000"),
        (["--method", "hog", *QUICK_OPTIONS, "--jobs", 99999], "must be 1 to 512"),
        (["--method", f"hog[bins={SWEEP}]", "--protocol", f"wd[queries={SWEEP}]"], "250,000 comb"),
        (["--method", f"hog[bins={SWEEP}]", *QUICK_OPTIONS, "--runs", 1000], "500,000 runs"),
    ],
)
def test_oversized_request_is_rejected(cli, arguments, message):
    assert message in cli("run", *arguments, code=2).err


@pytest.mark.slow
def test_warning_replaces_control_characters(tmp_path, cli, caplog):
    write_scans(tmp_path / "scans\x1b[2J")
    cli(
        "run",
        "--method",
        "blind",
        *QUICK_OPTIONS,
        "--runs",
        1,
        "--data",
        "scans\x1b[2J",
        "--dry-run",
    )
    assert any("scans\ufffd[2J" in message for message in caplog.messages)
    assert "\x1b" not in "".join(caplog.messages)
