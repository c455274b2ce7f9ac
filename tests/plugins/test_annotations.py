"""Parameter annotations that are deferred (PEP 649) or hidden behind `type` aliases."""

import pickle
import sys
from pathlib import Path
from types import ModuleType

import pytest

import bench
from bench.folds import DatasetName
from bench.hashing.fingerprint import compute_fingerprint, is_reproducible_hash
from bench.hashing.loaded_code import pickle_with_loaded_code
from bench.interfaces import PositiveInt
from bench.io import selector
from bench.plugins import registry

SOURCE = """
from typing import TYPE_CHECKING
import bench
if TYPE_CHECKING:
    from decimal import Decimal

type Amount = Decimal | None

class Base(bench.Descriptor):
    size: int = 12
    gain: Decimal | None = None
    offset: Amount = None

class Mine(Base):
    size = {size}

    def describe(self, image: Decimal) -> Decimal:
        return image[0, : self.size]
"""

type OptionalPath = Path | None
type Text = str


class Aliased(bench.Descriptor):
    file: OptionalPath = None
    source: DatasetName | None = None
    count: PositiveInt | None = 1
    text: Text = ""

    def describe(self, image):
        return image[0]


@pytest.fixture
def run_cell(monkeypatch):
    def execute_source(source):
        monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
        exec(source, vars(notebook))
        return notebook.Mine()

    return execute_source


def test_annotated_notebook_class_has_a_stable_hash(run_cell):
    hashes = [compute_fingerprint(run_cell(SOURCE.format(size=size))) for size in (4, 4, 5)]
    assert all(map(is_reproducible_hash, hashes))
    assert hashes[0] == hashes[1] != hashes[2]


def test_notebook_class_with_type_checking_annotations_can_be_sent_to_a_worker(run_cell):
    pickled = pickle_with_loaded_code(run_cell(SOURCE.format(size=2)))
    assert pickle.loads(pickled).size == 2


def test_type_checking_annotation_blocks_only_its_own_parameter(tmp_path):
    (file := tmp_path / "mine.py").write_text(SOURCE.format(size=4))
    assert registry.resolve_method(str(file)).plugin.size == 4
    assert registry.resolve_method(f"{file}[size=7]").plugin.size == 7
    for key in ("gain", "offset"):
        with pytest.raises(bench.InputError, match=rf"mine\[{key}=2\].*TYPE_CHECKING"):
            registry.resolve_method(f"{file}[{key}=2]")


def test_selector_unwraps_type_aliases():
    settings = {"file": "none", "source": "none", "count": "3", "text": "[a]"}
    assert selector.build_instance(Aliased, "aliased", settings) == Aliased(count=3, text="[a]")
    assert [key for key in settings if selector.is_path_parameter(Aliased, key)] == [
        "file",
        "source",
    ]
    with pytest.raises(bench.InputError, match="greater than or equal to 1"):
        selector.build_instance(Aliased, "aliased", {"count": "0"})


@pytest.mark.skipif(sys.version_info < (3, 15), reason="`lazy import` needs Python 3.15")
@pytest.mark.parametrize(
    ("statement", "expression"),
    [
        ("lazy import {0}.second\nlazy import {0}.first", "{0}.first.GAIN + {0}.second.GAIN"),
        ("lazy from {0}.second import GAIN", "1 + GAIN"),
    ],
)
def test_lazy_import_in_a_notebook_is_hashed_and_pickled(
    tmp_path, monkeypatch, run_cell, statement, expression
):
    name = f"lazy_{tmp_path.name}"
    (package := tmp_path / name).mkdir()
    (package / "__init__.py").touch()
    (package / "first.py").write_text("GAIN = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = (
        f"import bench\n{statement}\nclass Mine(bench.Descriptor):\n"
        f"    def describe(self, image):\n        return {expression}"
    )
    hashes = []
    for gain in (1, 2):
        (package / "second.py").write_text(f"GAIN = {gain}")
        for module in (name, f"{name}.first", f"{name}.second"):
            sys.modules.pop(module, None)
        plugin = run_cell(source.format(name))
        hashes.append(compute_fingerprint(plugin))
        assert pickle.loads(pickle_with_loaded_code(plugin)).describe(None) == 1 + gain
        assert plugin.describe(None) == 1 + gain
        assert compute_fingerprint(plugin) == hashes[-1]
    assert all(map(is_reproducible_hash, hashes))
    assert hashes[0] != hashes[1]


def test_log_epoch_takes_cycle_and_stores_it_as_trial():
    context = bench.Context()
    context.log_epoch(cycle=2, loss=0.5, accuracy=None, share_done=1)
    assert context.epochs == [{"trial": 2, "loss": 0.5, "accuracy": None}]
