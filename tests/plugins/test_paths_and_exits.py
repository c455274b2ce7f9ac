"""Resolution of relative paths in studies and plugins, and plugins that call `sys.exit`."""

import pytest
from helpers import (
    DESCRIPTOR_SOURCE,
    QUICK_OPTIONS,
    TINY_DATASET,
    WD,
    write_method_file,
    write_scans,
)

import bench
from bench.reports.report import Report

VERIFIER = """
from bench.methods.verifiers.distance import Distance

class Judge(Distance):
    pass
"""


@pytest.mark.slow
def test_relative_paths_resolve_against_the_study_or_method_file(tmp_path, cli):
    directory = tmp_path / "paper"
    write_scans(directory / "other", first=50)
    (directory / "judge.py").write_text(VERIFIER)
    (tmp_path / "judge.py").write_text("raise ValueError('the wrong one')")
    hook = "\n    def default_verifiers(self):\n        return ['judge.py']\n"
    (directory / "mine.py").write_text(DESCRIPTOR_SOURCE.format(on_fit="pass") + hook)
    (directory / "study.toml").write_text(
        f"[[experiment]]\nmethods = ['mine.py[side=4]']\nprotocols = ['{WD}']\n"
        "[[experiment]]\nmethods = ['hog']\nverifiers = ['judge.py']\n"
        "protocols = ['cross[source=other,references=3]']\n",
        "utf-16",
    )
    cli("run", "--study", "paper/study.toml", "--data", TINY_DATASET)
    assert Report().leaderboard()[["method", "verifier"]].values.tolist() == [
        ["hog", "judge"],
        ["mine[side=4]", "judge"],
    ]


def test_sys_exit_in_fit_fails_the_fold(tmp_path, cli):
    method = write_method_file(tmp_path / "mine.py", "raise SystemExit(0)")
    assert (
        "sys.exit(0)"
        in cli("run", "--method", method, *QUICK_OPTIONS, "--data", TINY_DATASET, code=1).err
    )


@pytest.mark.parametrize("suffix", ["\nexit(0)", "\n    def check(self):\n        exit(0)"])
def test_sys_exit_in_import_or_check_raises_input_error(tmp_path, suffix):
    (tmp_path / "mine.py").write_text(
        "from sys import exit" + DESCRIPTOR_SOURCE.format(on_fit="") + suffix
    )
    with pytest.raises(bench.InputError, match=r"mine\.py, line"):
        bench.run(str(tmp_path / "mine.py"), WD, data=TINY_DATASET, out=tmp_path)


def test_deeply_nested_study_is_rejected(tmp_path, cli):
    (tmp_path / "study.toml").write_text("experiment = " + "[" * 5000)
    assert "is not TOML" in cli("run", "--study", "study.toml", code=2).err
