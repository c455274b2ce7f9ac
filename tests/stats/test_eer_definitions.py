"""The pooled EER and the minimum HTER per writer."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bench
from bench.results.systems import load_systems
from bench.stats import roc
from bench.stats.metrics import format_pooled_note


def make_scores(writer="a", **scores):
    rows = [(writer, kind, score) for kind, values in scores.items() for score in values]
    return pd.DataFrame(rows, columns=["writer", "kind", "score"])


@pytest.mark.parametrize(
    ("random", "expected_eer", "expected_share"),
    [
        # Threshold 4 rejects one of four genuine scores, and accepts one of four forged ones.
        ([0, 0], 25, 50),
        # Threshold 3 accepts one of eight. FRR rises from 0 to 1/4 at that FAR.
        ([0] * 6, 12.5, 75),
        # Threshold 7 rejects two genuine scores, and accepts both random ones.
        ([9, 9], 50, 50),
    ],
)
def test_pooled_eer_matches_worked_examples(random, expected_eer, expected_share):
    result = bench.score_metrics(
        make_scores(genuine=[3, 6, 7, 8], skilled=[2, 4], random=random), distances=False
    )
    assert result.eer == pytest.approx(25)
    assert result.eer_pooled == pytest.approx(expected_eer)
    assert result.pooled_random_share == pytest.approx(expected_share)


@pytest.mark.parametrize("kind", ["skilled", "random"])
def test_pooled_eer_needs_both_kinds_of_forgery(kind):
    result = bench.score_metrics(make_scores(genuine=[3, 4], **{kind: [1, 2]}))
    assert np.isnan([result.eer_pooled, result.pooled_random_share]).all()


def test_min_hter_matches_worked_example():
    scores = pd.concat(
        [
            # Threshold 4: FRR 1/2, FAR 0. The EER is 50.
            make_scores("a", genuine=[2, 4], skilled=[1, 3], random=[9]),
            # Threshold 15: FRR 0, FAR 1/4. The EER is 25.
            make_scores("b", genuine=[15, 17], skilled=[11, 12, 13, 16]),
            make_scores("no-forgeries", genuine=[0]),
        ]
    )
    result = bench.score_metrics(scores, distances=False)
    assert result.min_hter_writer == pytest.approx((25 + 12.5) / 2)
    assert result.eer_writer == pytest.approx((50 + 25) / 2)
    assert np.isnan(bench.score_metrics(scores[["kind", "score"]], False).min_hter_writer)


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(0, 3), st.booleans(), st.integers(-3, 3)), min_size=1))
def test_group_min_hters_match_exhaustive_search(trials):
    labels, is_genuine, scores = map(np.array, zip(*trials, strict=True))
    groups = np.unique(labels, return_inverse=True)[1]
    _, actual = roc.compute_group_errors(groups, is_genuine, scores.astype(float))
    for group, value in enumerate(actual):
        genuine, forged = (scores[(groups == group) & mask] for mask in (is_genuine, ~is_genuine))
        if len(genuine) and len(forged):
            sums = [np.mean(genuine < t) + np.mean(forged >= t) for t in range(-3, 5)]
            assert value == pytest.approx(50 * min(sums))
        else:
            assert np.isnan(value)


def test_pooled_note_states_range_of_shares():
    summaries = [{"pooled_random_share": share} for share in (70.4, np.nan, 50)]
    assert " 70% of them" in format_pooled_note(summaries[:2])
    assert " 50% to 70% of them" in format_pooled_note(summaries)


def test_compaction_preserves_both_metrics_and_older_files_lack_them(tmp_path):
    formats = Path(__file__).parents[1] / "formats"
    bench.compact(formats / "results-1", tmp_path)
    scored, compacted = (load_systems(d)[0].summary for d in (formats / "results-1", tmp_path))
    older = next(s for s in load_systems(formats / "results-2") if s.folds).summary
    for name in ("eer_pooled", "pooled_random_share", "min_hter_writer"):
        assert compacted[name] == scored[name] > 0
        assert np.isnan(older[name])
