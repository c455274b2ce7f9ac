"""A process resolves a plugin once per run, and still detects edits."""

from collections import Counter

import pytest
from helpers import TINY_DATASET, WD, write_method_file

import bench

CALL_LOGGING_HOOKS = """
    def pretrained_weights(self):
        with open(__file__ + ".calls", "a") as log:
            print(os.getpid(), file=log)
        return {}
"""
FILE_HOOKS = """
    table: str = ""

    def side_files(self):
        return ["side.txt"]
"""


def write_method(directory, on_fit, hooks):
    method = write_method_file(directory / "mine.py", on_fit)
    with (directory / "mine.py").open("a") as file:
        file.write(hooks)
    return method


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_plugin_is_hashed_once_per_process(tmp_path, jobs):
    method = write_method(tmp_path, "pass", CALL_LOGGING_HOOKS)
    summary = bench.run(
        method, WD, "distance", data=TINY_DATASET, runs=4, out=tmp_path / "out", jobs=jobs
    )
    assert summary.folds["status"].tolist() == ["done"] * 4
    call_counts = Counter((tmp_path / "mine.py.calls").read_text().split())
    assert set(call_counts.values()) == {1}
    assert (len(call_counts) > 1) == (jobs > 1)


@pytest.mark.parametrize(
    ("file_name", "appended_text", "expected_statuses"),
    [
        ("mine.py", "X = 1", ["done", "failed", "failed"]),
        ("side.txt", "1", ["done", "failed", "failed"]),
        ("table.txt", "1", ["done", "failed", "failed"]),
        ("mine.py", "# a comment", ["done", "done", "done"]),
    ],
)
def test_edit_during_run_fails_remaining_folds_unless_hash_is_unchanged(
    tmp_path, file_name, appended_text, expected_statuses
):
    for name in ("side.txt", "table.txt"):
        (tmp_path / name).touch()
    edit = f"open({str(tmp_path / file_name)!r}, 'a').write({appended_text!r})"
    method = write_method(tmp_path, f"context.fold.endswith('run02') and {edit}", FILE_HOOKS)
    selector = f"{method}[table={tmp_path}/table.txt]"
    summary = bench.run(selector, WD, "distance", data=TINY_DATASET, runs=3, out=tmp_path / "out")
    assert summary.folds["status"].tolist() == expected_statuses
    assert all("differ from when the run began" in text for text in summary.failures.values())
    assert len(list(tmp_path.glob("out/*/run*"))) == expected_statuses.count("done")
