"""The scripts in training/any_source that fit and measure the built-in rule."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy.special import expit


@pytest.fixture(autouse=True)
def _add_root_to_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)  # `training` is not installed


def test_regression_minimises_balanced_log_loss_with_l2_penalty():
    from training.any_source.fitting import L2_PENALTY, fit_regression
    from training.any_source.trials import Trials

    is_genuine = np.arange(300) < 100
    cues = np.random.RandomState(0).normal(size=(300, 4)) + 2 * is_genuine[:, None]
    trials = Trials(cues, np.where(is_genuine, "genuine", "skilled"), np.zeros(300, bool))
    regression = fit_regression([{"original": trials}], writer_count=10)
    (coefficients,), (intercept,) = regression.coefficients, regression.intercepts
    weights = np.where(is_genuine, 0.5 / 100, 0.5 / 200)
    residuals = weights * (expit(cues @ coefficients + intercept) - is_genuine)
    assert residuals @ cues == pytest.approx(-coefficients * L2_PENALTY, rel=0.01)


def test_operating_point_has_mean_and_range_over_collections():
    from training.any_source.evaluation import make_operating_point

    rates = {"frr": [1, 3], "far_skilled": [2, 8], "far_random": [0, 1], "undecided": [10, 20]}
    point = make_operating_point(5, pd.DataFrame(rates), writer_count=10)
    assert (point.references, point.frr, point.far_skilled, point.far_random) == (5, 2, 5, 0.5)
    assert point.ranges == rates
