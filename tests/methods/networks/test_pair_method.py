"""`PairMethod`, validation writers, and saved models of a method that is defined in a file."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SMALL_DATASET, WI, make_learning_set, write_scans

import bench
from bench import Context
from bench.methods.networks.cycles import Cycle
from bench.methods.siamese import Siamese
from bench.plugins import registry
from bench.reports.report import Report


@pytest.fixture
def pair_method_selector(tmp_path):
    page = (ROOT / "docs/plugins.md").read_text()
    code = page.split("## A network on pairs")[1].split("```python\n")[1].split("```")[0]
    (tmp_path / "both.py").write_text(code)
    return f"{tmp_path}/both.py[height=32,width=64,epochs=40]"


@pytest.mark.slow
def test_pair_network_learns_under_pairs_and_holdout(pair_method_selector, tmp_path):
    data = "synthetic[writers=24,genuine=6,skilled=2]"
    summary = bench.run(
        pair_method_selector,
        ["pairs[train=18]", "holdout[train=18,references=3]"],
        data=data,
        out=tmp_path,
    )
    leaderboard = Report(summary.out).leaderboard()
    assert leaderboard["verifier"].tolist() == ["pairwise"] * 2
    assert (leaderboard["eer_random"] < 30).all()
    with pytest.raises(bench.InputError, match="compares pairs itself"):
        bench.run("hog", "pairs", "pairwise", data=SMALL_DATASET, out=tmp_path)


@pytest.mark.slow
def test_saved_model_of_file_method_requires_source_file(pair_method_selector, tmp_path, cli):
    cli(
        "train",
        "--method",
        pair_method_selector.replace("=40", "=2"),
        "--data",
        SMALL_DATASET,
        "--out",
        "m",
    )
    scans = [tmp_path / "new" / path for path in write_scans(tmp_path / "new", first=50)]
    with pytest.raises(bench.InputError, match=r"--method both\.py"):
        bench.verify("m", scans[:1], scans[1:3])
    assert len(bench.verify("m", scans[:1], scans[1:3], method="both.py").queries) == 2
    assert (
        "model:m"
        in cli(
            "run", "--method", "m[code=both.py]", "--protocol", WI, "--data", "new", "--runs", 1
        ).out
    )


def test_trainer_restores_epoch_with_lowest_validation_eer(pair_method_selector):
    method, learning = registry.resolve_method(pair_method_selector).plugin, make_learning_set()
    trainer = method.create_trainer(method.fit_canvas(learning), learning, Context())
    eers, epoch_weights = iter([3, 1, 2]), []

    def validate_network(network):
        epoch_weights.append(next(network.parameters()).clone())
        return next(eers)

    (network,) = trainer.train(
        [Cycle(method.loss, 3, lambda epoch: 0.01)], validate=validate_network
    )
    assert [weights.equal(next(network.parameters())) for weights in epoch_weights] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("forged", [0, 2])
def test_validation_eer_is_computed_after_each_epoch(pair_method_selector, monkeypatch, forged):
    method, eers = registry.resolve_method(pair_method_selector.replace("=40", "=2")).plugin, []
    compute_eer = type(method)._compute_validation_eer
    monkeypatch.setattr(
        type(method),
        "_compute_validation_eer",
        lambda *arguments: eers.append(compute_eer(*arguments)) or 0,
    )
    method.fit(replace(make_learning_set(), validation=make_learning_set(forged=forged)), Context())
    assert len(eers) == 2
    assert all(0 <= rate <= 100 for rate in eers)


@pytest.mark.slow
def test_siamese_state_of_format_1_reproduces_recorded_features():
    """The file has the keys that commit dc8a3d6 wrote, and its features for these seeded arrays."""
    recorded = json.loads(Path(__file__).with_name("siamese_format_1.json").read_text())
    random = np.random.RandomState(0)  # unlike Generator's, its stream is stable across releases
    state = {"canvas": np.frombuffer(recorded["canvas"].encode(), np.uint8)}
    for key, shape in recorded["shapes"].items():
        fan_in = np.prod(shape[1:]) if shape[1:] else 1e4
        state[key] = (random.randint(-100, 101, shape) / 50 / np.sqrt(fan_in)).astype("f4")
    pixels = random.randint(0, 256, (2, 155, 220)).astype("u1")
    pixels[1, :, :150] = 0
    extractor = Siamese().restore(state, Context(device="cpu", precision="float32"))
    np.testing.assert_allclose(extractor.run(pixels), recorded["features"], atol=1e-5)
