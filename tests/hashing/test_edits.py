"""After any edit, the reported EER equals that from an empty cache and results directory."""

import importlib
import os
import random
import subprocess
import sys
import threading
from itertools import count
from types import ModuleType

import numpy as np
import pytest
from helpers import TINY_DATASET, WD, save_image

import bench
from bench.hashing.fingerprint import compute_fingerprint, is_reproducible_hash
from bench.reports.report import Report
from bench.runtime import cache

HEAD = "import functools, numpy as np, bench\nfrom bench.ink import resized\n"
SHRINK = "def {name}(image):\n    return resized(bench.find_ink(image), {side}, {side}).ravel()\n"
METHOD = "class Mine(bench.Descriptor):\n    def describe(self, image):\n        {body}\n"

# How the edited constant `side` reaches the plugin: (module source, body of `describe`).
DEPENDENCY_KINDS = {
    "own function": (SHRINK + METHOD, "return shrink(image)"),
    "named like a hook": (SHRINK.replace("{name}", "preview") + METHOD, "return preview(image)"),
    "list": (SHRINK + "STEPS = [shrink]\n" + METHOD, "return STEPS[0](image)"),
    "partial": (SHRINK + "step = functools.partial(shrink)\n" + METHOD, "return step(image)"),
    "cached": (
        "@functools.cache\ndef side():\n    return {side}\n" + METHOD,
        "return resized(bench.find_ink(image), side(), side()).ravel()",
    ),
    "module": ("import {helper}\n" + METHOD, "return {helper}.shrink(image)"),
    "from a module": ("from {helper} import shrink\n" + METHOD, "return shrink(image)"),
    "imported late": (METHOD, "import {helper}; return {helper}.shrink(image)"),
}
SIDES = (1, 3, 8)
DATA = "synthetic[writers=5,genuine=7,skilled=4]"  # each of SIDES gives a distinct EER on it
_HELPER_IDS = count()


def write_sources(directory, dependency_kind, side, helper):
    """Write mine.py and its `helper` module, and return the plugin's source."""
    source, body = DEPENDENCY_KINDS[dependency_kind]
    values = {"name": "shrink", "side": side, "helper": helper}
    source = HEAD + source.format(**values, body=body.format(**values))
    (directory / f"{helper}.py").write_text(HEAD + SHRINK.format(**values))
    (directory / "mine.py").write_text(source)
    importlib.invalidate_caches()
    return source


def run_notebook_cell(source):
    notebook = ModuleType("__main__")
    exec(source, vars(notebook))
    return notebook.Mine


def run_and_read_eer(method, out):
    assert not bench.run(method, WD, "distance", data=DATA, out=out).failures
    return Report(out).leaderboard()["eer"].item()


@pytest.fixture(scope="module")
def expected_eers(tmp_path_factory):
    directory, eers = tmp_path_factory.mktemp("true"), {}
    for side in SIDES:
        write_sources(directory, "own function", side, "unused")
        with cache.disable_cache():
            eers[side] = run_and_read_eer(str(directory / "mine.py"), directory / str(side))
    assert len(set(eers.values())) == len(SIDES)
    return eers


@pytest.fixture
def helper(tmp_path, monkeypatch, empty_cache):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return f"helper_{next(_HELPER_IDS)}"


@pytest.mark.parametrize("origin", ["file", "notebook class"])
@pytest.mark.slow
def test_reported_eer_matches_uncached_eer_after_random_edits(
    tmp_path, helper, expected_eers, origin
):
    generator = random.Random(origin)
    for dependency_kind in generator.sample(sorted(DEPENDENCY_KINDS), len(DEPENDENCY_KINDS)):
        for side in generator.sample(SIDES, 2):
            source = write_sources(tmp_path, dependency_kind, side, helper)
            method = str(tmp_path / "mine.py")
            if origin != "file":
                sys.modules.pop(helper, None)  # as after a restart
                method = run_notebook_cell(source)
            assert run_and_read_eer(method, tmp_path / "results") == expected_eers[side], (
                dependency_kind,
                side,
            )


# How the value `side` reaches the plugin from outside its code: (module source, expression).
INPUT_KINDS = {
    "file named by a global": ("FILE = 'runs/best/side.txt'", "int(open(FILE).read())"),
    "file read at import": ("SIDE = int(np.loadtxt('runs/best/side.txt'))", "SIDE"),
    "memoised file": ("load = functools.cache(np.load)", "int(load('runs/best/side.npy'))"),
    "file opened in C": ("import cv2", "int(cv2.imread('runs/best/side.png')[0, 0, 0])"),
    "variable": ("import os", "int(os.environ['MY_SIDE'])"),
    "variable read at import": ("import os; SIDE = int(os.getenv('MY_SIDE'))", "SIDE"),
}
DESCRIBE = "return resized(bench.find_ink(image), side := {side}, side).ravel()"
FITTED_METHOD = """
class Features(bench.Extractor):
    def __init__(self, side):
        self.side = side

    def state(self):
        return dict(side=np.array([self.side]))

    def extract(self, images):
        return images.map(lambda i: resized(bench.find_ink(i), self.side, self.side).ravel())[None]

class Mine(bench.Method):
    process_safe = True

    def fit(self, learning, context):
        context.log_epoch(1, 0, None, 1)  # so that the fit is cached
        return Features({side})

    def restore(self, state, context):
        return Features(state["side"].item())
"""


def write_inputs(directory, side, monkeypatch):
    save_image(np.full((1, 1), side, np.uint8), directory / "side.png")
    np.save(directory / "side.npy", side)
    (directory / "side.txt").write_text(str(side))
    monkeypatch.setenv("MY_SIDE", str(side))


@pytest.mark.parametrize("kind", ["descriptor", "fitted"])
@pytest.mark.slow
def test_reported_eer_matches_uncached_eer_after_random_input_changes(
    tmp_path, monkeypatch, empty_cache, expected_eers, kind
):
    monkeypatch.chdir(tmp_path)
    generator = random.Random(kind)
    template = FITTED_METHOD if kind == "fitted" else METHOD.format(body=DESCRIBE)
    for input_kind in generator.sample(sorted(INPUT_KINDS), len(INPUT_KINDS)):
        preamble, expression = INPUT_KINDS[input_kind]
        (tmp_path / "mine.py").write_text(f"{HEAD}{preamble}\n{template.format(side=expression)}")
        # The last step changes the output directory, which leaves only the cache.
        for side, out in zip(generator.sample(SIDES, 3), ("old", "old", "new"), strict=True):
            write_inputs(tmp_path / "runs/best", side, monkeypatch)
            assert run_and_read_eer("mine.py", out) == expected_eers[side], (input_kind, side)
        rerun = bench.run("mine.py", WD, "distance", data=DATA, out="new", dry_run=True)
        assert rerun.folds["status"].tolist() == ["done"], input_kind


@pytest.mark.parametrize("jobs", [None, 2])
@pytest.mark.slow
def test_class_runs_as_loaded_after_its_file_is_edited(tmp_path, helper, expected_eers, jobs):
    module = tmp_path / f"{helper}.py"
    module.write_text(write_sources(tmp_path, "own function", 1, helper))
    old = importlib.import_module(helper).Mine
    module.write_text(write_sources(tmp_path, "own function", 8, helper))
    bench.run(old, WD, "distance", data=DATA, out=tmp_path / "results", jobs=jobs)
    assert Report(tmp_path / "results").leaderboard()["eer"].item() == expected_eers[1]
    new = importlib.reload(sys.modules[helper]).Mine
    assert run_and_read_eer(new, tmp_path / "results") == expected_eers[8]


@pytest.mark.slow
def test_side_file_read_at_import_triggers_reload(tmp_path, empty_cache, expected_eers):
    reads = "SIDE = int(open(__file__.replace('mine.py', 'side.txt')).read())\n"
    method = METHOD.format(body="return resized(bench.find_ink(image), SIDE, SIDE).ravel()")
    declares = "    def side_files(self):\n        return ['side.txt']\n"
    (tmp_path / "mine.py").write_text(HEAD + reads + method + declares)
    for side in (1, 8):
        (tmp_path / "side.txt").write_text(str(side))
        assert (
            run_and_read_eer(str(tmp_path / "mine.py"), tmp_path / "results") == expected_eers[side]
        )


def test_file_edited_during_fold_fails_that_fold(tmp_path, helper):
    edits = "    def fit(self, *_):\n        return open(__file__, 'a').write('X = 1') and self\n"
    source = write_sources(tmp_path, "own function", 3, helper)
    (tmp_path / "mine.py").write_text(source + edits)
    summary = bench.run(
        str(tmp_path / "mine.py"), WD, "distance", data=TINY_DATASET, out=tmp_path / "out"
    )
    assert ["differ from when the run began" in text for text in summary.failures.values()] == [
        True
    ]


SCRIPT = """
import torch
NAMES, WEIGHTS = {{"a", "b", "c"}}, torch.ones(2)

class Mine(bench.Descriptor):
    size: int = 4

    def describe(self, image):
        return resized(image, self.size, len(NAMES)).ravel() * float(WEIGHTS[0])

bench.run(Mine, {protocol!r}, "distance", data={data!r}, runs={runs}, jobs=1)
"""


@pytest.mark.slow
def test_script_class_is_reused_despite_unrelated_lines_and_from_stdin(tmp_path):
    def count_computed_folds(runs, *arguments):
        script = "\n" * runs + HEAD + SCRIPT.format(protocol=WD, data=TINY_DATASET, runs=runs)
        (tmp_path / "script.py").write_text(script)
        environment = os.environ | {"PYTHONHASHSEED": str(runs)}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        finished = subprocess.run([sys.executable, *arguments], input=script, check=True, **options)
        return finished.stderr.count(": done at")

    assert (count_computed_folds(2, "script.py"), count_computed_folds(3, "-")) == (2, 1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("{'a': 1, 'b': 2}", "{'b': 2, 'a': 1}"),
        ("np.zeros(3)", "np.zeros((3, 1))"),
        ("torch.nn.ReLU()", "torch.nn.Tanh()"),
        ("torch.tensor(1.0).bfloat16()", "torch.tensor(2.0).bfloat16()"),
        ("torch.no_grad()(lambda: 1)", "torch.no_grad()(lambda: 2)"),
        ("(lambda gain: lambda: gain)(1)", "(lambda gain: lambda: gain)(2)"),
        ("type('A', (), {'gain': 1})()", "type('A', (), {'gain': 2})()"),
        ("property(lambda _: 1)", "property(lambda _: 2)"),
        ("np.sin", "np.cos"),
    ],
)
@pytest.mark.slow
def test_notebook_class_hash_covers_referenced_values(first, second):
    def hash_class_using(value):
        source = f"{HEAD}import torch\nVALUE = {value}\n" + METHOD.format(body="return VALUE")
        return compute_fingerprint(run_notebook_cell(source)())

    assert hash_class_using(first) == hash_class_using(first) != hash_class_using(second)


@pytest.mark.slow
def test_unhashable_value_warns_and_disables_reuse(tmp_path, caplog):
    lock = threading.Lock()

    class Locked(bench.Descriptor):
        def describe(self, image):
            with lock:
                return image[:4, :4].ravel()

    assert not is_reproducible_hash(compute_fingerprint(Locked()))
    runs = [bench.run(Locked, WD, "distance", data=TINY_DATASET, out=tmp_path) for _ in range(2)]
    assert runs[0].experiments != runs[1].experiments
    assert not runs[1].failures
    assert "cannot be hashed" in caplog.text


@pytest.mark.parametrize(
    "statement", ["import {0}.layers", "import {0}.layers as layers", "from {0}.layers import GAIN"]
)
def test_notebook_class_hash_covers_imports_inside_functions(tmp_path, helper, statement):
    (tmp_path / helper).mkdir()
    method = run_notebook_cell(HEAD + METHOD.format(body=statement.format(helper)))()
    hashes = []
    for gain in (1, 1, 2):
        (tmp_path / helper / "layers.py").write_text(f"GAIN = {gain}")
        importlib.invalidate_caches()
        hashes.append(compute_fingerprint(method))
    assert hashes[0] == hashes[1] != hashes[2]


def test_notebook_docstring_is_hashed_only_if_the_body_uses_the_same_literal():
    def hash_body(body):
        return compute_fingerprint(run_notebook_cell(HEAD + METHOD.format(body=body))())

    assert hash_body("'one'; return 'x'") == hash_body("'two'; return 'x'")
    assert hash_body("'one'; return 'one'") != hash_body("'two'; return 'two'")


@pytest.mark.parametrize(
    "body", ["eval('1')", "import importlib as i; i.import_module('os')", "globals()['x']"]
)
def test_notebook_class_with_dynamic_loading_is_not_reused(body):
    assert not is_reproducible_hash(
        compute_fingerprint(run_notebook_cell(HEAD + METHOD.format(body=body))())
    )
