"""Special files, forgery names above the references, and unexpected exceptions."""

import os
from pathlib import Path

import pandas as pd
import pytest
from helpers import make_signature, save_image

import bench
from bench.errors import WorkerLostError
from bench.verification import input_files
from bench.verification.input_files import list_reference_files
from bench.verification.verification import Signer


def test_only_names_at_or_below_given_path_mark_a_forgery(tmp_path, monkeypatch):
    directory = tmp_path / "fraud/ann"
    directory.mkdir(parents=True)
    files = [directory / "1.png", directory / "forged.png", tmp_path / "fraud/2.png"]
    for file in files:
        file.touch()
    expected = [str(files[0])], {str(files[1]): "its name says forged"}
    assert list_reference_files(directory) == list_reference_files(files[:2]) == expected
    assert list_reference_files(files[2]) == ([str(files[2])], {})
    monkeypatch.chdir(directory.rename(tmp_path / "forged"))
    for argument in (tmp_path / "forged", "."):
        with pytest.raises(bench.InputError, match="says that it is forged"):
            list_reference_files(argument)


@pytest.mark.parametrize(
    "command",
    [
        "verify --reference a.png -- fifo/1.png",
        "verify --reference fifo -- a.png",
        f"verify --reference a.png -- {os.devnull}",
        "verify --people . --claims fifo/1.csv --to out.csv",
        "audit fifo/1.csv",
        "audit fifo/1.zip",
        "metrics fifo/1.csv",
    ],
)
def test_special_file_is_refused_without_blocking(cli, command):
    save_image(make_signature(), Path("a.png"))
    Path("fifo").mkdir()
    for suffix in ("png", "csv", "zip"):
        os.mkfifo(f"fifo/1.{suffix}")
    assert "not a regular file" in cli(*command.split(), code=2).err


@pytest.mark.parametrize(
    "error", [TypeError(), EOFError(), BrokenPipeError(), WorkerLostError(), SystemExit(0)]
)
@pytest.mark.parametrize(
    ("command", "function"),
    [
        ("verify --reference a -- b", "bench.api.verify.verify"),
        ("compare a b", "bench.reports.comparison.compare"),
    ],
)
def test_exception_never_exits_with_verdict_code(cli, monkeypatch, command, function, error):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(function, raise_error)
    assert "error: " in cli(*command.split(), code=2).err


@pytest.mark.slow
@pytest.mark.usefixtures("no_copy_search")
def test_failure_of_one_claim_stops_no_other(cli, monkeypatch):
    def inject_error(target, name, trigger):
        function = getattr(target, name)

        def raise_on_trigger(*arguments, **keywords):
            if trigger in str(arguments):
                raise ZeroDivisionError(name)
            return function(*arguments, **keywords)

        monkeypatch.setattr(target, name, raise_on_trigger)

    for name in ("people/ann/1", "people/bob/1", "good", "bad-page", "bad-score"):
        save_image(make_signature(), Path(f"{name}.png"))
    os.mkfifo("fifo.png")
    inject_error(Signer, "__init__", "bob")
    inject_error(input_files, "read_grayscale", "bad-page")
    inject_error(Signer, "verify_signatures", "bad-score")
    claims = [
        ("bob,good.png", "error", "ZeroDivisionError: __init__"),
        ("ann,fifo.png", "error", "not a regular file"),
        ("ann,bad-page.png", "error", "ZeroDivisionError: read_grayscale"),
        ("ann,bad-score.png", "error", "ZeroDivisionError: verify_signatures"),
        ("ann,good.png", "accept", ""),
    ]
    Path("claims.csv").write_text("\n".join(["writer,path", *(line for line, *_ in claims)]))
    cli("verify", "--people", "people", "--claims", "claims.csv", "--to", "out.csv", code=2)
    for row, (_, verdict, reason) in zip(pd.read_csv("out.csv").itertuples(), claims, strict=True):
        assert row.verdict == verdict
        assert reason in row.reasons
