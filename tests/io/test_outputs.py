"""Concurrent writers, unwritable destinations and the encoding of standard output."""

import errno
import io
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import ROOT

from bench.cli import main
from bench.io.outputs import LEDGER_NAME, find_generated_files, write_outputs


def test_concurrent_writers_keep_every_ledger_entry(tmp_path):
    names = [f"{number}.csv" for number in range(16)]
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda name: write_outputs(tmp_path, {name: b"a"}), names))
    assert find_generated_files(tmp_path) == {tmp_path / name for name in names}
    assert {file.name for file in tmp_path.iterdir()} == {*names, LEDGER_NAME}


@pytest.mark.parametrize(
    "command",
    [
        "verify --people missing --claims missing.csv --to out/a.csv",
        "verify --reference missing.png --why out/a.png -- missing.png",
        "show missing --to out/a.png",
        "metrics missing.csv --plot out/a.png",
        "manifest missing --to out/a.csv",
        "trials --protocol wd --data missing --to out/a",
        "report missing --to out/a",
        "scores missing --to out/a",
        "compact missing --to out/a",
        "import missing --name a --out out/a",
        "run --method hog --protocol wd --data missing --out out/a",
        "train --data missing --out out/a",
        "calibrate --data missing --out out/a",
    ],
)
def test_unwritable_destination_fails_before_any_input_is_read(cli, monkeypatch, command):
    def raise_read_only(path):  # permission bits do not stop root
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    Path("out").mkdir()
    monkeypatch.setattr(Path, "touch", raise_read_only)
    error_output = cli(*command.split(), code=2).err
    assert "cannot write to the directory" in error_output
    assert "Read-only file system" in error_output


@pytest.mark.parametrize(
    ("variable", "expected"), [("", "علی.png".encode()), ("cp1252", rb"\u0639\u0644\u06cc.png")]
)
def test_persian_name_is_printed_to_cp1252_pipe(tmp_path, monkeypatch, variable, expected):
    (tmp_path / "علی.png").write_bytes((ROOT / "tests/inputs/reference.png").read_bytes())
    monkeypatch.setenv("PYTHONIOENCODING", variable)
    pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", pipe)
    with pytest.raises(SystemExit, match="0"):
        main(["show", str(tmp_path)])
    assert expected in pipe.buffer.getvalue()
