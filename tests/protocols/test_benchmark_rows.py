"""The shipped rows of benchmark-v1 belong to today's methods.

Each baseline has a probe: its scores on a few synthetic signatures, and a short fit's losses. Run
this file with method labels as arguments to renew their probes, once their rows have run again.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import bench
from bench.benchmark.rows import get_row_info, load_baseline_manifest
from bench.benchmark.shipped import ARCHIVE_DIRECTORY, load_shipped_systems
from bench.benchmark.submission import group_submissions
from bench.benchmark.trials import BENCHMARK_NAME
from bench.io import selector
from bench.plugins import registry
from bench.plugins.entry_points import get_entry_points
from bench.plugins.studies import load_study
from bench.results.systems import load_systems

PROBE_FILE = Path(__file__).with_name("benchmark_probes.json")
PROBE_DATA = "synthetic[writers=6,genuine=4,skilled=2]"
PROBE_PROTOCOLS = ["pairs[train=4]", "holdout[train=4,references=2]"]
PROBE_SIZE = 8  # scores per protocol and verifier
BASELINES = load_study(BENCHMARK_NAME).experiment[0].methods
# At the default rate, a few steps amplify rounding, and another thread count moves a score by up
# to 80% of the range. tests/regression bounds the effect of the optimisers and schedules instead.
SLOW_RATE = "rate=0.000001"
SMALL = f"height=67,width=97,{SLOW_RATE}"
SHORT_FITS = {
    "cnn-ce": f"{SMALL},max_epochs=2",
    "cnn-csd": f"{SMALL},max_epochs=2",
    "cnn-hinge": f"{SMALL},max_epochs=2",
    "mlse": f"{SMALL},max_epochs=1,trials=3",
    "snapshot": f"{SMALL},cycles=2,epochs=2",
    "signet": f"{SLOW_RATE},epochs=1",
    "signet-f": f"{SLOW_RATE},epochs=1",
    "signet-contrastive": f"{SLOW_RATE},epochs=1,contrastive_epochs=1",
    "ms-signet": f"{SLOW_RATE},epochs=1",
    "siamese": "epochs=1,steps=1",
    "stroke-net": "effort=0.02",
    "timm-metric": "height=67,width=97,epochs=1,steps=1",
}


def compute_probe(label, directory):
    method = f"{label}[{SHORT_FITS[label]}]" if label in SHORT_FITS else label
    options = {"data": PROBE_DATA, "out": directory, "device": "cpu", "precision": "float32"}
    assert not bench.run(method, PROBE_PROTOCOLS, jobs=1, **options).failures
    probe = {}
    for system in load_systems(directory):
        if not system.verifier.get_parameter("member"):
            scores = system.folds[0].read_scores()["score"].to_numpy()
            sample = scores[np.linspace(0, len(scores) - 1, PROBE_SIZE, dtype=int)]
            key = f"{system.experiment.protocol.name} {system.verifier.label}"
            probe[key] = [float(f"{score:.7g}") for score in sample]
    if epochs := system.folds[0].log.epochs:
        probe["losses"] = [0, *(round(epoch.loss, 5) for epoch in epochs)]  # 0 sets the range
    return probe


def list_changed_scores(label, directory):
    """Name the verifiers whose scores moved by more than another CPU's rounding would explain."""
    expected, actual = json.loads(PROBE_FILE.read_text())[label], compute_probe(label, directory)
    assert actual.keys() == expected.keys()
    tolerance = 0.05 if label in SHORT_FITS else 0.01  # of the scores' range
    return [
        key
        for key, scores in expected.items()
        if not np.allclose(actual[key], scores, rtol=0, atol=tolerance * max(np.ptp(scores), 0.05))
    ]


@pytest.mark.slow
@pytest.mark.parametrize("label", BASELINES)
def test_baseline_gives_the_scores_of_its_probe(label, tmp_path):
    assert not list_changed_scores(label, tmp_path), "its shipped rows are stale: CONTRIBUTING.md"


@pytest.mark.slow
def test_probe_detects_a_changed_method(tmp_path, monkeypatch, empty_cache):
    method_class = registry.load_plugin_class("method", "lbp")
    describe = method_class.describe
    monkeypatch.setattr(method_class, "describe", lambda self, image: describe(self, image)[1:-9])
    assert list_changed_scores("lbp", tmp_path / "results")


def test_every_built_in_method_is_a_declared_baseline():
    manifest = load_baseline_manifest()
    assert get_entry_points("methods").keys() - set(BASELINES) == {"features"}
    assert all(manifest[label]["training_data"] for label in BASELINES)
    assert {label for label in manifest if manifest[label].get("ours")} == {
        "stroke",
        "stroke-net",
        "any-source",
    }


def test_archives_are_within_the_size_limits():
    sizes = [path.stat().st_size for path in ARCHIVE_DIRECTORY.iterdir()]
    assert max(sizes) < 1e6
    assert sum(sizes) < 5e6


@pytest.mark.slow
def test_shipped_rows_are_on_the_pinned_trials_with_the_parameters_of_their_labels():
    systems = load_shipped_systems(None)
    assert systems
    for submission in group_submissions(systems):
        assert not submission.list_problems(required_run_count=1), submission.method
    for system in systems:
        assert get_row_info(system.experiment).is_shipped
        for kind, record in ("method", system.experiment.method), ("verifier", system.verifier):
            if record.name in get_entry_points(f"{kind}s"):
                # A probe overrides parameters such as `epochs`, so it misses a changed default.
                name, settings = selector.parse_selector(record.label)
                plugin_class = registry.load_plugin_class(kind, name)
                plugin = selector.build_instance(plugin_class, name, settings)
                actual, stored = selector.serialise_parameters(plugin), record.as_stored()
                changed = [key for key in actual.keys() & stored if actual[key] != stored[key]]
                assert not changed, record.label


if __name__ == "__main__":
    probes = json.loads(PROBE_FILE.read_text())
    for baseline in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as temporary:
            probes[baseline] = compute_probe(baseline, temporary)
        lines = [f"{json.dumps(key)}: {json.dumps(probes[key])}" for key in sorted(probes)]
        PROBE_FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
