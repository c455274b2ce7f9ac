"""Every interval and verdict, on simulated scores whose true EER is known."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy.special import ndtri
from stats.simulation import GAP_STD, SHAPES, Shape, measure_coverage, simulate_systems

import bench
from bench.reports.comparison import get_verdict
from bench.reports.published.mlse_tables import SINGLE_LOSSES, MlseTables
from bench.reports.tables.leaderboard import make_leaderboards
from bench.reports.views import SystemView
from bench.results.stored_folds import CompactFold
from bench.results.systems import load_systems
from bench.stats.intervals import estimate_eer_change, estimate_mean_eer
from bench.stats.metrics import FoldMetrics
from bench.stats.rates import compute_rate_interval

ONE_RUN = Shape(30, 1, (30,))


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.slow
def test_intervals_cover_true_eer_and_true_change(name):
    """50 samples bound only the mean coverage. Running simulation.py bounds each interval."""
    shape = SHAPES[name]
    truths, covered, widths = measure_coverage(shape, samples=50)
    assert covered[truths != 0.1].mean() >= 92
    assert covered[truths == 0.1] >= 92
    # With almost no observed errors an interval must be wider than the spread of the estimates,
    # so only true values above 5 are bounded.
    assert widths[truths == 10].max() < (1.7 if shape.writers > 10 else 2)
    # With 8 writers, the change from 2 to 10 has an expected relative width of 2.07 (400 samples):
    # Student's t at 7 degrees of freedom gives a factor of 1.21, and the better system is expected
    # to make about one error in 56 trials, so the variance floor applies. The standard deviation
    # of 50 samples has a standard error of 10%, and two of those above 2.07 is 2.5.
    assert widths[truths == 8].item() < (1.7 if shape.writers > 10 else 2.5)


@pytest.mark.parametrize("writers", [4, 8, 30])
@pytest.mark.parametrize("rate", [0.01, 0.1, 0.3])
def test_rate_interval_covers_true_rate(writers, rate):
    random, writer_indices = np.random.default_rng(0), np.repeat(np.arange(writers), 10)
    scores = random.normal(size=(1000, writers))[:, writer_indices] * GAP_STD
    scores += random.normal(size=scores.shape)
    errors = scores < ndtri(rate) * np.hypot(1, GAP_STD)
    lows, highs = np.transpose([compute_rate_interval(sample, writer_indices) for sample in errors])
    assert np.mean((lows <= 100 * rate) & (100 * rate <= highs)) >= 0.92


def test_zero_error_interval_starts_at_zero_and_narrows_with_writer_count():
    def compute_upper_bound(writers):
        kinds = np.tile(["genuine"] * 276 + ["skilled"] * 720, writers)
        scores = np.random.default_rng(0).random(len(kinds)) + (kinds == "genuine")
        table = pd.DataFrame({"writer": np.repeat(range(writers), 996), "kind": kinds})
        result = bench.score_metrics(table.assign(score=scores))
        assert (result.eer, result.eer_low) == (0, 0)
        return result.eer_high

    assert 0.5 < compute_upper_bound(60) < 1 < 4 < compute_upper_bound(8) < 8


def test_run_variance_widens_interval():
    (folds,) = simulate_systems(SHAPES["wd"], [10], 0)
    noisy = [
        replace(fold, value=fold.value + shift, draws=fold.draws + shift)
        for fold, shift in zip(folds, [-4, 4] * 5, strict=True)
    ]
    steady, unsteady = estimate_mean_eer(folds), estimate_mean_eer(noisy)
    assert unsteady.value == pytest.approx(steady.value)
    assert unsteady.high - unsteady.low > 1.4 * (steady.high - steady.low)


@pytest.mark.slow
def test_compare_verdict_has_low_error_rate_and_high_power():
    verdicts = Counter()
    for seed in range(200):
        before, *afters = simulate_systems(ONE_RUN, (10, 10, 11, 16, 18), seed)
        for rise, after in zip((0, 1, 6, 8), afters, strict=True):
            verdicts[rise, get_verdict(estimate_eer_change(before, after), tolerance=1)] += 0.5
    assert verdicts[0, "worse"] + verdicts[0, "better"] <= 8
    assert verdicts[1, "same"] + verdicts[1, "better"] <= 8
    # The difference has a standard deviation of 1.95 here. For a rise of 6, even a z-test with
    # known variance has a power of only ndtr(6 / 1.95 - 1.96) = 87%. 200 samples have a standard
    # error of 2.4 points, and three of those below 87 is 80. A rise of 8 must reach 90%.
    assert verdicts[6, "worse"] > 80
    assert verdicts[8, "worse"] > 90


@pytest.fixture(scope="module")
def as_system():
    """Return a function that wraps a simulated fold in a system under `wd`."""
    (template,) = load_systems(ROOT / "tests/formats/results-1")
    _, protocol, method = template.experiment.parts

    def make_system(name, verifier, fold):
        values = dict.fromkeys(("eer", "eer_random", "auc"), fold.value)
        values["eer_threshold"] = fold.draws[0]
        writers = dict.fromkeys(fold.writers, np.nan)
        metrics = FoldMetrics(0, values, writers, fold.forgeries, fold.draws, np.empty(0))
        verifier, log = template.verifier.replace(label=verifier), template.folds[0].log
        stored = CompactFold(0, "run01", verifier, log, "", frozenset(writers), [metrics], None)
        experiment = template.experiment.replace(
            protocol=protocol.replace(label="wd"), method=method.replace(name=name, label=name)
        )
        return replace(template, experiment=experiment, verifier=verifier, folds=[stored])

    return make_system


@pytest.fixture(scope="module")
def samples():
    """100 samples of seven systems with a true EER of 10 and one with 20."""
    return [simulate_systems(ONE_RUN, [10] * 7 + [20], seed) for seed in range(100)]


@pytest.mark.slow
def test_few_equal_systems_are_significantly_behind_the_best(as_system):
    is_significant = []
    for seed in range(40):
        folds = simulate_systems(ONE_RUN, [10] * 12 + [20], seed)
        (leaderboard,) = make_leaderboards(
            [as_system(f"m{n}", "v", fold) for n, (fold,) in enumerate(folds)]
        )
        behind = {
            system.labels[2]: leaderboard.compute_gap_to_best(system).low > 0
            for system in leaderboard.completed
        }
        assert behind.pop("m12")
        is_significant += behind.values()
    assert np.mean(is_significant) <= 0.05


@pytest.mark.slow
def test_baseline_p_values_control_family_wise_error_rate(as_system, samples):
    false_positives, true_positives = [], []
    for folds in samples:
        baseline, *others = (as_system(f"m{n}", "v", fold) for n, (fold,) in enumerate(folds))
        baseline = replace(SystemView.from_system(baseline), is_baseline=True)
        (leaderboard,) = make_leaderboards([baseline, *others])
        *equal, worse = (leaderboard.baseline_changes[system.labels].p_value for system in others)
        false_positives.append(min(equal) < 0.05)
        true_positives.append(worse < 0.05)
    assert np.mean(false_positives) <= 0.08
    assert np.mean(true_positives) > 0.9


@pytest.mark.slow
def test_claim_against_best_of_equal_losses_is_rarely_decided(as_system, samples):
    names = [(name, "linear-svm") for name in SINGLE_LOSSES.values()]
    names += [("mlse", "usmg[members=6]"), ("mlse", "mv[members=6]")]
    verdicts = []
    for folds in samples:
        systems = [as_system(*name, fold) for name, (fold,) in zip(names, folds[:5], strict=True)]
        verdicts.append(
            [row[2] == "undecided" for row in MlseTables(systems, None).make_claims_table().rows]
        )
    assert np.shape(verdicts) == (100, 3)
    assert np.mean(verdicts, axis=0).min() >= 0.92
