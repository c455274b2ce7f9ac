"""Commands never overwrite user files, and corrupt result files raise an error."""

import gzip
import shutil
import warnings

import pytest
from helpers import ROOT, TINY_DATASET, WD, get_modification_times, make_signature, save_image
from matplotlib.figure import Figure

import bench
from bench.io import files
from bench.io.outputs import write_outputs
from bench.reports.plots.font_fallback import apply_font_fallback
from bench.reports.report import Report, deduplicate_names

FORMATS = ROOT / "tests/formats"


@pytest.fixture(scope="module")
def hog_results(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hog")
    bench.run("hog", WD, "distance", data=TINY_DATASET, out=directory)
    return directory


@pytest.fixture
def workspace(tmp_path, hog_results):
    shutil.copytree(hog_results, tmp_path / "results")
    (tmp_path / "scores.csv").write_text("kind,score\ngenuine,2\ngenuine,1\nskilled,0\n")
    save_image(make_signature(), tmp_path / "scan.png")


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("report --format latex --to paper", "paper/report.tex"),
        (
            "report --format md --to paper",
            "paper/plots/det_synthetic-writers-4-genuine-6-skilled-3_wd-learn-3-references-3.png",
        ),
        ("metrics scores.csv --plot det.png", "det.png"),
        ("show scan.png --to shown.png", "shown.png"),
    ],
)
@pytest.mark.slow
def test_commands_replace_only_unmodified_generated_files(workspace, tmp_path, cli, command, file):
    for _ in range(2):
        cli(*command.split())
    assert (tmp_path / file).exists()
    (tmp_path / file).write_text("my own work")
    before = get_modification_times(tmp_path)
    assert "sigbench did not write it" in cli(*command.split(), code=2).err
    assert get_modification_times(tmp_path) == before


@pytest.mark.parametrize(
    "command",
    ["scores --to", "trials --protocol wd --to", "train --method hog --out", "manifest . --to"],
)
def test_commands_reject_non_empty_output_directory(workspace, tmp_path, cli, command):
    (tmp_path / "mine.csv").mkdir()
    (tmp_path / "mine.csv/notes.txt").write_text("my own work")
    before = get_modification_times(tmp_path)
    cli(*command.split(), "mine.csv", code=2)
    assert get_modification_times(tmp_path) == before


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("fraction", [0, 0.3, 0.8, 0.97])
def test_report_rejects_truncated_split_file(workspace, tmp_path, cli, fraction, compressed):
    (file,) = tmp_path.glob("results/*/*/split.csv.gz")
    content = file.read_bytes()
    if compressed:
        file.write_bytes(content[: int(fraction * len(content))])
    else:
        lines = gzip.decompress(content).splitlines(keepends=True)
        file.with_suffix("").write_bytes(b"".join(lines[: int(fraction * len(lines))]))
        file.unlink()
    assert "split.csv" in cli("report", code=2).err


def test_directory_is_created_if_rename_cannot_replace_empty_target(tmp_path, monkeypatch):
    rename = type(tmp_path).rename

    def rename_like_windows(path, target):
        if target.exists():
            raise FileExistsError(target)
        return rename(path, target)

    monkeypatch.setattr(type(tmp_path), "rename", rename_like_windows)
    (tmp_path / "empty").mkdir()
    assert files.try_create_directory(tmp_path / "empty", {"a": b"1"})
    assert not files.try_create_directory(tmp_path / "empty", {"a": b"2"})
    assert (tmp_path / "empty/a").read_bytes() == b"1"


def test_font_fallback_leaves_no_missing_glyphs(tmp_path):
    figure = Figure()
    title = figure.suptitle("Ünal 签名 हस्ताक्षर 서명 подпись")
    apply_font_fallback(figure)
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each glyph that it lacks
        figure.savefig(tmp_path / "names.png")
    assert len(title.get_text().split()) == 5
    assert title.get_text().startswith("Ünal ")


@pytest.mark.slow
def test_report_removes_only_outdated_generated_tables(tmp_path):
    Report(FORMATS / "results-2").write(tmp_path, ["csv"])
    edited, *outdated = sorted(tmp_path.glob("tables/*"))
    edited.write_text("my own work")
    (user_file := tmp_path / "tables/mine.csv").write_text("my own work")
    Report(FORMATS / "results-1").write(tmp_path, ["html"])
    assert all(file.exists() for file in outdated)  # csv was not requested
    written = Report(FORMATS / "results-1").write(tmp_path, ["csv"])
    assert {*tmp_path.rglob("*.csv")} == {edited, user_file, *written}


def test_deduplicate_names_suffixes_every_colliding_name():
    names = deduplicate_names([("a", "first"), ("a", "second"), ("b", "third")])
    assert (len({"a", *names}), names[2]) == (4, "b")
    assert deduplicate_names([("a", "new"), ("a", "first"), ("a", "second")])[1:] == names[:2]


@pytest.mark.parametrize("write_count", range(4))
def test_write_outputs_recovers_from_kill_after_any_write(tmp_path, monkeypatch, write_count):
    def write_until_killed(content):
        replace_file, allowed = files.replace_file, iter(range(write_count))

        def replace_or_exit(path, content):
            if next(allowed, None) is None:  # later writes fail too, as after SIGKILL
                raise SystemExit
            replace_file(path, content)

        with monkeypatch.context() as patch:
            patch.setattr(files, "replace_file", replace_or_exit)
            with pytest.raises(SystemExit):
                write_outputs(tmp_path, dict.fromkeys("ab", content))

    write_outputs(tmp_path, {"a": b"first"})
    write_until_killed(b"second")
    write_until_killed(b"third")
    written = write_outputs(tmp_path, dict.fromkeys("ab", b"last"))
    assert [file.read_bytes() for file in written] == [b"last"] * 2
