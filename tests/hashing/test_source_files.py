"""Which source edits change a plugin's hash, in a copy of the harness and in users' files."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ROOT, write_method_file

from bench.hashing.fingerprint import hash_code, is_reproducible_hash
from bench.hashing.source_files import is_unchanged_since_import
from bench.plugins import registry
from bench.plugins.entry_points import get_entry_points

ALL_PLUGINS = {"mine.py", "hog", "mlse", "rbf-svm", "wd"}
STATEMENT = "\nEDITED = 1\n"
# For each edit: the glob patterns, the text to append, and the plugins whose hash must change.
EDITS = {
    "comments": (["**/*.py"], "\n# A comment.\n", set()),
    "plugin API": (["ink.py"], STATEMENT, ALL_PLUGINS),
    "subpackage": (["splitting/__init__.py"], STATEMENT, ALL_PLUGINS),
    "data file": (["**/network.onnx"], "0", ALL_PLUGINS),
    "transitive import": (
        ["methods/networks/trainer.py", "protocols/reference_sweep.py"],
        STATEMENT,
        {"mlse", "wd"},
    ),
    "outside the harness": (
        ["methods/verifiers/svm.py", "reports/*.py", "verification/*.py", "cli/*.py", "api/*.py"],
        STATEMENT,
        {"rbf-svm"},
    ),
}

# Importing `bench` again stands in for a restart, and saves an import of torch per edit.
SCRIPT = """
import importlib, json, pathlib, sys, time
root = pathlib.Path("bench").resolve()

def hash_plugins(after_import=lambda: None):
    for name in [name for name in sys.modules if name.partition(".")[0] == "bench"]:
        del sys.modules[name]
    from bench.plugins import registry
    assert pathlib.Path(registry.__file__).is_relative_to(root)
    after_import()
    hashes = {name: registry.resolve_method(name).hash for name in ("mine.py", "hog", "mlse")}
    hashes["rbf-svm"] = registry.resolve_verifier("rbf-svm").hash
    return hashes | {"wd": registry.resolve_protocols("wd")[0].hash}

def append_text(pattern, text):
    assert (files := list(root.glob(pattern))), pattern
    for file in files:
        file.write_bytes(file.read_bytes() + text.encode())

def edit_after_import():
    importlib.import_module("bench.methods.hog")
    time.sleep(0.05)
    append_text("methods/hog.py", "EDITED = 2")

history = {"unedited": hash_plugins()}
for name, (patterns, text) in json.loads(sys.argv[1]).items():
    for pattern in patterns:
        append_text(pattern, text)
    history[name] = hash_plugins()
print(json.dumps(history | {"after import": hash_plugins(edit_after_import)}))
"""


@pytest.fixture(scope="module")
def hash_history(tmp_path_factory):
    """The plugins' hashes in a copy of the package, after each of the cumulative edits."""
    directory = tmp_path_factory.mktemp("installation")
    shutil.copytree(ROOT / "bench", directory / "bench")
    for name in ("methods", "protocols", "reports"):
        shutil.copytree(ROOT / name, directory / "bench" / name)
    write_method_file(directory / "mine.py")
    edits = json.dumps({name: edit[:2] for name, edit in EDITS.items()})
    environment = os.environ | {"PYTHONPATH": str(directory), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", SCRIPT, edits]
    return json.loads(subprocess.check_output(command, cwd=directory, env=environment))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hog", "mlse"])
def test_hash_is_independent_of_installation_directory(hash_history, name):
    assert registry.resolve_method(name).hash == hash_history["unedited"][name]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["methods", "verifiers", "protocols"])
def test_every_built_in_plugin_is_hashable(kind):
    assert all(
        is_reproducible_hash(hash_code(entry.load())) for entry in get_entry_points(kind).values()
    )


@pytest.mark.slow
@pytest.mark.parametrize("edit", EDITS)
def test_edit_invalidates_exactly_the_dependent_plugins(hash_history, edit):
    steps = list(hash_history)
    before, after = hash_history[steps[steps.index(edit) - 1]], hash_history[edit]
    assert all(map(is_reproducible_hash, after.values()))
    assert {name for name in after if after[name] != before[name]} == EDITS[edit][2]


@pytest.mark.slow
def test_built_in_file_edited_after_import_gets_a_random_hash(hash_history):
    hashes = hash_history["after import"]
    assert {name for name, hash in hashes.items() if not is_reproducible_hash(hash)} == {"hog"}


@pytest.mark.parametrize(
    ("before", "after", "invalidates"),
    [
        ("pass", "pass  # a comment", False),
        ("'One.'", "'Two.'", False),
        ("gain = (1,2)", "gain = 1, 2", False),
        ("print('one')", "print('two')", True),
        ("from numpy import sin as f", "from numpy import cos as f", True),
        ("gain = 1", "gain = 1.0", True),
        ("gain = 0", "gain = False", True),
    ],
)
def test_plugin_file_hash_ignores_comments_docstrings_and_formatting(
    tmp_path, before, after, invalidates
):
    first, second = (
        registry.resolve_method(write_method_file(tmp_path / "mine.py", line)).hash
        for line in (before, after)
    )
    assert (first != second) == invalidates


@pytest.mark.parametrize(
    "statement", ["from {}.layers import GAIN", "import {}.layers", "from {} import layers"]
)
def test_user_package_outside_plugin_directory_is_hashed(tmp_path, monkeypatch, statement):
    name = f"research_{tmp_path.name}"
    (package := tmp_path / "elsewhere" / name).mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    (package / "layers.py").write_text("from .deeper import GAIN")
    file = write_method_file(tmp_path / "mine.py", statement.format(name))
    results = set()
    for gain in (1, 2):
        (package / "deeper.py").write_text(f"GAIN = {gain}")
        results.add(registry.resolve_method(file).hash)
    assert len(results) == 2
    assert all(map(is_reproducible_hash, results))


def test_edited_helper_is_rehashed_and_reloaded_in_one_process(tmp_path):
    file = write_method_file(
        tmp_path / "mine.py", "import edited_helper; return edited_helper.GAIN"
    )
    results = []
    for gain in (1, 2, 1):
        (tmp_path / "edited_helper.py").write_text(f"GAIN = {gain}")
        results.append(registry.resolve_method(file))
        assert results[-1].plugin.fit(None, None) == gain
    assert results[0].hash == results[2].hash != results[1].hash


@pytest.fixture
def windows_ctime(monkeypatch):
    """Simulate Windows, where `st_ctime` is the creation time, with files created long ago."""
    get_status = Path.stat

    def get_windows_status(path, **options):
        status = get_status(path, **options)
        fields = {name: getattr(status, name) for name in dir(status) if name.startswith("st_")}
        return SimpleNamespace(**fields | {"st_ctime": 1.0, "st_ctime_ns": 10**9})

    monkeypatch.setattr(Path, "stat", get_windows_status)


def test_file_edited_after_import_is_detected_on_windows(tmp_path, windows_ctime):
    (tmp_path / "edited.py").write_text("GAIN = 2")
    assert not is_unchanged_since_import(tmp_path / "edited.py")


@pytest.mark.parametrize("platform", ["posix", "windows"])
def test_helper_imported_before_an_edit_is_reloaded(tmp_path, monkeypatch, request, platform):
    name = f"early_{platform}_helper"
    if platform == "windows":
        request.getfixturevalue("windows_ctime")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / f"{name}.py").write_text("GAIN = 1")
    __import__(name)
    (tmp_path / f"{name}.py").write_text("GAIN = 2")
    file = write_method_file(tmp_path / "mine.py", f"import {name}; return {name}.GAIN")
    assert registry.resolve_method(file).plugin.fit(None, None) == 2


@pytest.mark.parametrize(
    "line",
    [
        "import importlib; importlib.import_module('x' + 'y')",
        "eval(open('settings').read())",
        "import sys; sys.path.append('elsewhere'); import other",
    ],
)
def test_dynamic_code_loading_disables_reuse(tmp_path, caplog, line):
    file = write_method_file(tmp_path / "mine.py", line)
    assert registry.resolve_method(file).hash != registry.resolve_method(file).hash
    assert "mine.py may load code dynamically" in caplog.text


def test_type_checking_branch_and_function_named_eval_are_hashable(tmp_path):
    file = tmp_path / "mine.py"
    write_method_file(file, "eval(self)")
    branch = "import typing\nif typing.TYPE_CHECKING:\n    import torch\nelse:\n    import json\n"
    file.write_text(branch + file.read_text() + "def eval(model):\n    pass\n")
    assert is_reproducible_hash(registry.resolve_method(str(file)).hash)


def test_library_installed_with_target_is_hashed_by_name_only(tmp_path, monkeypatch):
    (library := tmp_path / "target/their_library").mkdir(parents=True)
    (record := tmp_path / "target/their_library-1.dist-info").mkdir()
    (record / "RECORD").write_text("their_library/__init__.py,,\n")
    (tmp_path / "target/user_module.py").write_text("GAIN = 1")
    (library / "__init__.py").write_text("exec('GAIN = 1')")
    monkeypatch.syspath_prepend(library.parent)
    file = write_method_file(tmp_path / "mine.py", "import their_library, user_module")
    first = registry.resolve_method(file).hash
    (library / "__init__.py").write_text("exec('GAIN = 2')")
    assert registry.resolve_method(file).hash == first
    (tmp_path / "target/user_module.py").write_text("GAIN = 2")
    assert registry.resolve_method(file).hash != first
