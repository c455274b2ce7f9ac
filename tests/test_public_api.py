"""Every name that the current or the released docs show must resolve."""

import inspect
import pkgutil
import re
import subprocess
import sys
from annotationlib import Format

import pytest
from helpers import ROOT


def read_released_signatures():
    lines = (ROOT / "tests/formats/api-0.2.0.txt").read_text().splitlines()[1:]
    return [re.findall(r"[\w.]+", line) for line in lines]


def find_documented_names():
    text = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    names = set(re.findall(r"(?<![\w./])bench(?:\.\w+)+", text))
    for module, imported in re.findall(r"from (bench[\w.]*) import ([\w, ]+)", text):
        names |= {f"{module}.{name}" for name in re.findall(r"\w+", imported)}
    return names


def test_released_names_resolve_with_their_parameters():
    signatures = read_released_signatures()
    assert len(signatures) > 90
    for name, *parameters in signatures:
        value = pkgutil.resolve_name(name)
        if parameters:
            signature = inspect.signature(value, annotation_format=Format.STRING)
            assert set(parameters) <= signature.parameters.keys(), name


def test_names_in_current_docs_resolve():
    names = find_documented_names()
    assert {"bench.run", "bench.methods.networks.PairMethod"} <= names
    for name in names:
        pkgutil.resolve_name(name)


@pytest.mark.slow
def test_plugin_api_is_reachable_after_plain_import():
    names = ("ink.resized", "hardware.select", "interfaces.Trials", "folds.Fold")
    lines = ["import bench", *(f"bench.{name}" for name in names)]
    lines += ["assert {'run', 'hardware'} <= set(dir(bench))"]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)
