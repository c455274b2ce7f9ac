"""Do the fast paths give sigver's EER? One checkpoint goes through its pipeline and ours."""

import numpy as np
import pandas as pd
import peer
import pytest
import torch
from sigbench_side import compute_sigbench_scores, make_cpu_context, make_fold

from bench import load_dataset, run
from bench.data.inspection import open_images
from bench.plugins import registry
from bench.reports.report import Report
from bench.stats import bootstrap
from bench.stats.intervals import FoldEer, estimate_eer_change
from bench.stats.roc import compute_eer

CANVAS = (1400, 1993)  # large enough that sigver seldom crops
LEARNING_WRITERS, TEST_WRITERS = 17, 40
IMAGES_PER_KIND, TRAINING_STEPS = 20, 120


@pytest.fixture
def directory(find_dataset, is_smoke_test):
    if is_smoke_test:
        pytest.skip("EERs agree only on many writers")
    if not find_dataset("UTSig") or peer.NAME != "sigver":
        pytest.skip("needs sigver, and the whole of UTSig in BENCH_TEST_DATA")
    return find_dataset("UTSig")


def train_peer_network(pixels, writers):
    """An untrained network's EER swings by points with any change to its input."""
    torch.manual_seed(0)
    model = peer.build_network()
    step = peer.make_training_step(model, LEARNING_WRITERS)
    for _ in range(TRAINING_STEPS):
        batch = torch.randperm(len(pixels))[:32].numpy()
        step(torch.from_numpy(pixels[batch])[:, None] / 255, torch.from_numpy(writers[batch]))
    return model


def test_fast_paths_match_sigver_eer(add_note, directory, tmp_path):
    dataset = load_dataset(directory, writers=f"1-{LEARNING_WRITERS + TEST_WRITERS}")
    rows = dataset.manifest.groupby(["writer", "kind"]).head(IMAGES_PER_KIND)
    rows = rows.assign(owner=rows.groupby("writer").ngroup() - LEARNING_WRITERS)
    learning, rows = rows.query("owner < 0 and kind == 'genuine'"), rows.query("owner >= 0")

    def preprocess_rows(rows):
        return np.stack([peer.preprocess_scan(directory / path, CANVAS) for path in rows["path"]])

    model = train_peer_network(
        preprocess_rows(learning), learning["owner"].to_numpy() + LEARNING_WRITERS
    )
    torch.save((model.state_dict(), None, None), file := tmp_path / "signet.pth")
    method = registry.resolve_method("signet[weights={},canvas={}x{}]".format(file, *CANVAS)).plugin
    extractor, pixels = method.fit(None, make_cpu_context()), preprocess_rows(rows)
    peer_values = peer.extract_features(model, pixels)
    exact = method.fit(None, make_cpu_context("float32")).run(pixels[:64])[:, 0]
    difference = np.abs(exact - peer_values[:64]).max()
    add_note(f"Features differ from sigver's by at most {difference:.0e} in float32")
    assert difference < 1e-3

    def compute_fold_eer(features, score):
        genuine = (rows["kind"] == "genuine").to_numpy()
        enrolment, trials, genuine = make_fold(features, rows["owner"].to_numpy(), genuine)
        scores = score(enrolment, trials)
        names, writers = np.unique(trials.writers.astype(str), return_inverse=True)
        draws = bootstrap.resample_eer(names, writers, genuine, scores)
        value = compute_eer(scores[genuine], scores[~genuine])
        return FoldEer(value, draws, 0, names, int((~genuine).sum()))

    peer_eer = compute_fold_eer(peer_values, peer.compute_scores)
    add_note(f"EER {peer_eer.value:.2f} through sigver; with our")
    changes = []
    for stages, features in (
        ("SVMs", peer_values),
        ("SVMs and extraction", extractor.run(pixels)[:, 0]),
        ("SVMs, extraction and inputs", extractor.extract(open_images(rows, dataset.source))[0]),
    ):
        change, low, high, _ = estimate_eer_change(
            [peer_eer], [compute_fold_eer(features, compute_sigbench_scores)]
        )
        add_note(f"  {stages:28} {change:+.2f} ({low:+.2f} to {high:+.2f})")
        changes.append(change)
    assert changes == pytest.approx([0] * 3, abs=2)


def test_holdout_with_12_references_matches_sigver_protocol_eer(add_note, directory, tmp_path):
    """The same features and writers on both sides; each draws its own references and queries."""
    from sigver.wd.training import train_test_all_users

    dataset = load_dataset(directory, writers="1-57")
    rows, lbp = dataset.manifest, registry.resolve_method("lbp").plugin
    features = lbp.extract(open_images(rows, dataset.source))[0]
    writers, forged = rows["writer"].to_numpy(int), (rows["kind"] != "genuine").to_numpy(int)
    tested, learning = ((features[s], writers[s], forged[s]) for s in (writers > 27, writers <= 27))
    settings = {"svm_type": "rbf", "C": 1, "gamma": 1 / features.shape[1], "num_gen_train": 12}
    settings |= {"num_forg_from_exp": 0, "num_forg_from_dev": 14, "num_gen_test": 10}
    random = np.random.RandomState(0)
    runs = [train_test_all_users(tested, learning, **settings, rng=random)[1] for _ in range(10)]
    peer_values = pd.Series([100 * each["all_metrics"]["EER"] for each in runs])

    protocol = "holdout[train=1-27,references=12]"
    run("lbp", protocol, "rbf-svm[cost=2]", data=directory, writers="1-57", runs=10, out=tmp_path)
    result = Report(tmp_path).leaderboard().set_index("method").loc["lbp"]
    add_note(
        f"Hafemann's protocol, ten runs: "
        f"{peer_values.mean():.2f} ± {peer_values.std():.2f} through sigver, "
        f"{result['eer']:.2f} ± {result['eer_sd']:.2f} here"
    )
    assert result["eer"] == pytest.approx(peer_values.mean(), abs=1.5)
