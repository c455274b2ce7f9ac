"""Every family against its committed baseline, with a negative control for each gate."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from regression.baseline import GATES, NETWORKS, PRECISION, STROKE_NET, UNTRAINED

import bench
from bench.execution import fitting
from bench.methods.hog import Hog
from bench.methods.mlse import Mlse
from bench.methods.stroke_net import training
from bench.plugins.studies import load_study
from bench.reports.comparison import compare
from bench.runtime import cache

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("gate", GATES, ids=lambda gate: gate.name)
def test_results_are_within_tolerance_of_baseline(cli, gate):
    cli("run", "--study", gate.study, "--data", gate.data, "--precision", PRECISION)
    changes = compare(gate.baseline, "results", gate.tolerance).changes
    assert not changes["verdict"].isin(["new", "missing"]).any(), "renew it: make baseline"
    assert not gate.list_failures("results"), changes.to_string()


def run_mutant(gate, tmp_path, method, verifiers, protocol="wd[references=6]"):
    """Run a patched method. A patch does not change its code hash, so never reuse a fit.

    Features stay cached, since their keys include the weights that compute them.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "hash_values", partial(fitting.hash_values, str(tmp_path)))
        bench.run(
            method, protocol, verifiers, data=gate.data, runs=1, out=tmp_path, precision=PRECISION
        )
    return "\n".join(gate.list_failures(tmp_path))


def test_gate_fails_for_mlse_with_shuffled_labels(tmp_path, monkeypatch):
    fit, entry = Mlse.fit, load_study(NETWORKS.study).experiment[0]

    def fit_on_shuffled_labels(self, learning, context):
        writers = np.random.default_rng(0).permutation(learning.writers)
        return fit(self, replace(learning, writers=writers), context)

    monkeypatch.setattr(Mlse, "fit", fit_on_shuffled_labels)
    messages = run_mutant(NETWORKS, tmp_path, entry.methods, entry.verifiers)
    assert "against skilled forgeries rose" in messages
    assert "the mean EER rose" in messages


def test_gate_fails_for_stroke_net_with_zero_loss(tmp_path, monkeypatch):
    entry = load_study(STROKE_NET.study).experiment[0]
    monkeypatch.setattr(training, "_compute_batch_loss", lambda cue, rows, *_: 0 * rows.sum())
    messages = run_mutant(STROKE_NET, tmp_path, entry.methods, (), entry.protocols)
    assert "against skilled forgeries rose" in messages


@pytest.mark.parametrize("protocol", load_study(UNTRAINED.study).experiment[0].protocols)
def test_gate_fails_for_hog_with_single_cell(tmp_path, monkeypatch, protocol):
    describe, verifiers = Hog.describe, ["linear-svm", "dmml"]
    monkeypatch.setattr(
        Hog, "describe", lambda self, image: describe(replace(self, cells=1), image)
    )
    with cache.disable_cache():  # this patch changes the features under the same key
        messages = run_mutant(UNTRAINED, tmp_path, "hog", verifiers, protocol)
    for verifier in verifiers:
        assert f"with {verifier}: the EER against" in messages
