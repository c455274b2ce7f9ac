import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyeer.eer_stats import calculate_roc, get_eer_values
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_auc_score

import bench
from bench.stats import bootstrap, roc
from bench.stats.intervals import estimate_eer_change
from bench.stats.metrics import compute_fold_metrics, summarise_folds

SCORES = st.lists(st.integers(-8, 8), min_size=1, max_size=30).map(lambda v: np.array(v, float))


@pytest.mark.parametrize(
    ("genuine", "forged", "expected"),
    [
        ([3, 4], [1, 2], 0),
        ([1, 2], [3, 4], 100),
        ([1, 1, 1], [1, 1], 50),
        ([0.9, 0.8, 0.6, 0.4], [0.7, 0.5, 0.3, 0.2, 0.1], 25),
        # The tie at 2 is a segment from (FAR 1/2, FRR 0) to (0, 1/2).
        ([2, 3], [1, 2], 25),
        # From (1/2, 0) to (0, 1), crossing at a third.
        ([2], [1, 2], 100 / 3),
    ],
)
def test_eer_matches_worked_examples(genuine, forged, expected):
    assert roc.compute_eer(np.array(genuine), np.array(forged)) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_eer_is_within_one_step_of_pyeer(seed):
    random = np.random.default_rng(seed)
    genuine, forged = random.normal(1.5, 1, 200), random.normal(0, 1, 500)
    _, far, frr = calculate_roc(list(genuine), list(forged))
    assert roc.compute_eer(genuine, forged) == pytest.approx(
        100 * get_eer_values(far, frr)[3], abs=0.5
    )


@given(SCORES, SCORES)
def test_eer_is_invariant_to_monotonic_transform_and_mirrors_on_negation(genuine, forged):
    rate = roc.compute_eer(genuine, forged)
    assert roc.compute_eer(np.exp(genuine), np.exp(forged)) == pytest.approx(rate)
    assert roc.compute_eer(-genuine, -forged) == pytest.approx(100 - rate)


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans(), st.integers(-3, 3)), min_size=1))
def test_group_eers_match_eer_of_each_group(trials):
    labels, genuine, scores = map(np.array, zip(*trials, strict=True))
    groups = np.unique(labels, return_inverse=True)[1]
    expected = [
        roc.compute_eer(scores[(groups == n) & genuine], scores[(groups == n) & ~genuine])
        for n in range(groups.max() + 1)
    ]
    actual, _ = roc.compute_group_errors(groups, genuine, scores.astype(float))
    assert actual == pytest.approx(expected, nan_ok=True)


@given(SCORES, SCORES)
def test_auc_matches_scikit_learn(genuine, forged):
    labels = [1] * len(genuine) + [0] * len(forged)
    expected = 100 * roc_auc_score(labels, np.r_[genuine, forged])
    assert roc.compute_curve(genuine, forged).compute_auc() == pytest.approx(expected)


def test_thresholds_match_worked_examples():
    forged, genuine = np.arange(100.0), np.array([97.5, 98.5, 99.5, 200])
    assert roc.compute_curve(genuine, forged).find_frr_at_far(1)[0] == 25
    assert roc.compute_curve(genuine, forged).find_frr_at_far(0.1)[0] == 50
    assert roc.compute_curve(np.array([3.0, 4]), np.array([1.0, 2])).find_eer_threshold() == 2.5
    assert roc.compute_acceptance_rate(np.array([-1.0, 0, 1, 2]), 0) == 75


def simulate_scores(seed, writers=30, writer_spread=0.5, gap=2.0):
    random = np.random.default_rng(seed)
    kinds = np.tile(["genuine"] * 10 + ["skilled"] * 10, writers)
    gaps = np.repeat(random.normal(gap, writer_spread, writers), 20)
    scores = random.normal(size=len(kinds)) - gaps * (kinds == "skilled")
    names = np.repeat([f"w{n}" for n in range(writers)], 20)
    return pd.DataFrame({"writer": names, "kind": kinds, "score": scores})


def test_global_and_per_writer_metrics_match_worked_example():
    rows = [("a", "genuine", 2), ("a", "skilled", 1), ("b", "genuine", 0), ("b", "skilled", -1)]
    scores = pd.DataFrame([*rows, ("a", "random", -5)], columns=["writer", "kind", "score"])
    expected = {"eer": 50, "eer_writer": 0, "eer_random": 0, "frr": 0}
    expected |= {"far_skilled": 50, "far_random": 0, "auc": 75, "accuracy": 75}
    assert compute_fold_metrics(scores, 0, (1,)).values.items() >= expected.items()


def test_bootstrap_draw_equals_repeating_writers_by_weight():
    scores = simulate_scores(0, writers=8)
    draws = compute_fold_metrics(scores, None, (1,)).draws
    for draw in range(5):
        repeat_count = [int(bootstrap._draw_weights(writer)[draw]) for writer in scores["writer"]]
        repeated = scores.loc[scores.index.repeat(repeat_count)]
        assert draws[draw] == pytest.approx(
            compute_fold_metrics(repeated, None, (1,)).values["eer"]
        )


def test_repeated_folds_do_not_narrow_interval():
    scores = simulate_scores(0)
    one, ten = (
        summarise_folds([compute_fold_metrics(scores, None, (n,)) for n in range(k)])
        for k in (1, 10)
    )
    assert ten == pytest.approx(one, nan_ok=True)


def test_paired_interval_detects_change_hidden_by_separate_intervals():
    before, after = (
        compute_fold_metrics(simulate_scores(0, 60, writer_spread=1.2, gap=gap), None, (1,))
        for gap in (2, 2.3)
    )
    assert summarise_folds([after])["eer_high"] > summarise_folds([before])["eer_low"]
    assert estimate_eer_change([before.eer], [after.eer]).high < 0


@pytest.mark.parametrize("seed", range(5))
def test_min_cllr_matches_isotonic_calibration(seed):
    random = np.random.default_rng(seed)
    genuine, forged = random.normal(1, 1, 60).round(1), random.normal(0, 1, 200).round(1)
    scores, labels = np.concatenate([genuine, forged]), np.arange(260) < 60
    weights = np.where(labels, 1 / 60, 1 / 200) / 2
    posteriors = IsotonicRegression().fit_transform(scores, labels, sample_weight=weights)
    expected = -weights @ np.log2(np.where(labels, posteriors, 1 - posteriors))
    assert roc.compute_curve(genuine, forged).compute_min_cllr() == pytest.approx(expected)
    assert roc.compute_curve(genuine + 99, forged).compute_min_cllr() == 0
    assert roc.compute_curve(genuine, genuine).compute_min_cllr() == pytest.approx(1)


def test_cllr_matches_worked_example_and_requires_declared_ratios(tmp_path, cli):
    genuine, forged = np.log([3, 1]), np.log([1 / 7, 1])
    expected = (np.log2(4 / 3) + 1 + np.log2(8 / 7) + 1) / 4
    for sign, distances in ((1, False), (-1, True)):
        result = bench.score_metrics(
            sign * genuine, distances, impostors=sign * forged, log_likelihood_ratios=True
        )
        assert result.min_cllr < result.cllr == pytest.approx(expected)
    assert np.isnan(bench.score_metrics(genuine, impostors=forged).cllr)
    (tmp_path / "scores.csv").write_text("kind,score\ngenuine,0\nskilled,0\n")
    assert "\nCllr" not in cli("metrics", "scores.csv").out
    output = cli("metrics", "scores.csv", "--log-likelihood-ratios").out
    assert re.search(r"\nCllr, in bits +1.0000", output)


@pytest.mark.parametrize(
    ("forgeries", "repeat_count", "reported_fars"),
    [(3, 1, []), (99, 20, []), (100, 1, [1]), (999, 2, [1]), (1000, 1, [1, 0.1])],
)
def test_far_metric_requires_enough_distinct_forgeries(forgeries, repeat_count, reported_fars):
    paths = ["genuine", *np.tile(np.arange(forgeries), repeat_count).astype(str)]
    kinds = ["genuine"] + ["skilled"] * (len(paths) - 1)
    scores = pd.DataFrame({"path": paths, "kind": kinds, "score": -np.arange(len(paths))})
    result = bench.score_metrics(scores)
    assert result.forgeries == forgeries
    for far, name in ((1, "far_1"), (0.1, "far_01")):
        values = getattr(result, f"frr_at_{name}"), getattr(result, f"{name}_threshold")
        assert np.isfinite(values).tolist() == [far in reported_fars] * 2


def test_metric_missing_from_one_fold_has_nan_mean():
    large, small = (
        compute_fold_metrics(simulate_scores(0, writers), None, 1) for writers in (10, 9)
    )
    assert summarise_folds([large])["frr_at_far_1"] > 0
    assert np.isnan(summarise_folds([large, small])["frr_at_far_1"])


def test_random_forgeries_replace_missing_skilled_forgeries():
    scores = simulate_scores(0)
    skilled = bench.score_metrics(scores, threshold=-1)
    random = bench.score_metrics(scores.replace("skilled", "random"), threshold=-1)
    assert (random.against, random.eer, random.eer_random) == ("random", skilled.eer, skilled.eer)
    assert (random.eer_high, random.far_random) == (skilled.eer_high, skilled.far_skilled)
    assert np.isnan(random.far_skilled)
