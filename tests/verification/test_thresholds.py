import numpy as np
import pytest

import bench
from bench.model_format.schema import GENUINE, RANDOM, SKILLED, HeldOutScores
from bench.verification.thresholds import compute_operating_points


def make_held_out_scores(writers, forgeries, draws, forged_mean):
    """Return normally distributed scores, repeated for each of `draws`."""
    kinds = np.tile(np.repeat([GENUINE, SKILLED, RANDOM], [10, forgeries, 5]), writers)
    scores = np.random.RandomState(0).normal(np.choose(kinds, [0, forged_mean, -20]))
    images = np.arange(len(kinds))
    columns = np.ones_like(kinds), images // (15 + forgeries), images, kinds, scores
    return HeldOutScores(*(np.tile(column, draws) for column in columns))


def test_repeated_scores_of_one_forgery_count_once():
    (point,) = compute_operating_points(make_held_out_scores(8, 10, draws=4, forged_mean=-20))
    assert (point.far_skilled, point.skilled_trials) == (0, 80)
    assert point.intervals["far_skilled"] == pytest.approx([0, 6.3], abs=0.05)


def test_far_sets_threshold_and_resulting_frr():
    trials = make_held_out_scores(50, 100, draws=1, forged_mean=-3)
    (point,) = compute_operating_points(trials, far=1)
    assert 0.9 < point.far_skilled <= 1
    assert point.threshold == pytest.approx(-3 + 2.33, abs=0.12)  # the normal distribution's 99%
    assert point.frr == pytest.approx(25, abs=6)


def test_unmeasurable_far_is_rejected_with_lowest_supported_rate():
    with pytest.raises(bench.InputError, match=r"at least 100 skilled .* are 80.* --far 1.3 or"):
        compute_operating_points(make_held_out_scores(8, 10, draws=4, forged_mean=-3), far=1)
