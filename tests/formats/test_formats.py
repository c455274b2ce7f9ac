"""Files from released versions must load completely. Never regenerate the files in this directory.

`expected` holds what the release that wrote each directory of format 1 reported for it. `results-2`
is the compact form of `results-1-mixed`, which has two seeds, an ensemble, an import, a method
that declined and a protocol with learning data. `results-2-pairs` has scores of pairs, and two
settings with validation writers. `results-3` is the same run, with compressed splits. Intervals are
computed differently now, and so is the caution that depends on them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import write_scans

import bench
from bench.methods.networks import Canvas
from bench.reports.comparison import compare
from bench.reports.report import Report
from bench.stats.metrics import METRICS

FORMATS_DIRECTORY = Path(__file__).parent
INTERVALS = ["eer_low", "eer_high", "behind_low", "behind_high"]


@pytest.mark.parametrize(
    ("directory", "writers", "expected_name"),
    [
        ("results-1", None, "results-1"),
        ("results-1-mixed", None, "results-1-mixed"),
        ("results-1-mixed", "1-4", "results-1-mixed-writers-1-4"),
        ("results-2-pairs", None, "results-2-pairs"),
        ("results-3", None, "results-3"),
        ("results-2", None, "results-1-mixed"),
        ("results-2", "1-4", "results-1-mixed-writers-1-4"),
    ],
)
def test_stored_results_reproduce_released_rates(directory, writers, expected_name):
    expected = pd.read_csv(FORMATS_DIRECTORY / "expected" / f"{expected_name}.csv")
    actual = (
        Report(FORMATS_DIRECTORY / directory, writers)
        .leaderboard()[expected.columns]
        .replace("", np.nan)
    )
    # No fold here has the 100 forgeries that a FAR of 1% needs.
    unmeasurable = [name for name in expected if METRICS.get(name) and METRICS[name].far]
    assert actual[unmeasurable].isna().all(axis=None)
    compared = expected.columns.difference([*INTERVALS, *unmeasurable, "caution"])
    pd.testing.assert_frame_equal(
        actual[compared], expected[compared], check_dtype=False, atol=1e-4, rtol=0
    )
    completed = actual.query("folds > 0")
    assert completed["eer"].between(completed["eer_low"], completed["eer_high"]).all()


@pytest.mark.parametrize("directory", ["results-1-mixed", "results-2"])
@pytest.mark.slow
def test_new_runs_are_paired_with_stored_runs(tmp_path, directory):
    data, protocol = "synthetic[writers=6,genuine=6,skilled=4]", "wd[learn=3,references=3]"
    bench.run("hog", protocol, "rbf-svm", data=data, runs=2, out=tmp_path / "new")
    changes = compare(FORMATS_DIRECTORY / directory, tmp_path / "new").changes.query("folds > 0")
    assert changes[["method", "folds", "change", "verdict"]].values.tolist() == [
        ["hog", 2, 0, "same"]
    ]
    both = shutil.copytree(FORMATS_DIRECTORY / directory, tmp_path / "both")
    bench.run("lbp", protocol, "rbf-svm", data=data, out=both)
    assert Report(both).leaderboard().set_index("method").loc["lbp", INTERVALS].notna().all()
    assert Report(both).write(tmp_path / "report", ["csv", "md"])


@pytest.mark.slow
def test_directory_with_uncompressed_splits_accepts_compressed_splits(tmp_path):
    data, protocol = "synthetic[writers=7,genuine=4,skilled=2]", "pairs[train=4,validation=2]"
    old = shutil.copytree(FORMATS_DIRECTORY / "results-2-pairs", tmp_path / "old")
    before = Report(old).leaderboard().set_index("method")["eer"]
    bench.run("lbp", protocol, "distance", data=data, out=old)
    after = Report(old).leaderboard().set_index("method")
    assert after.loc[before.index, "eer"].tolist() == before.tolist()
    assert after["behind_best"].notna().all()


@pytest.mark.parametrize(
    ("references", "threshold", "scores"),
    [
        (1, -0.5965, [-0.5094, -0.4168, -0.3342, -0.4389, -0.6036, -0.5947, -0.5347, -0.6036]),
        (3, -0.1688, [0.2165, 0.3647, 0.3894, 0.4553, -0.3239, -0.157, -0.065, -0.3239]),
    ],
)
@pytest.mark.slow
def test_format_1_model_reproduces_scores_and_verdicts(tmp_path, references, threshold, scores):
    files = [tmp_path / path for path in write_scans(tmp_path, writers="x", counts=(7, 4), first=9)]
    result = bench.verify(FORMATS_DIRECTORY / "model-1", files[:references], files[3:])
    assert [query.score for query in result.queries] == pytest.approx(scores, abs=0.001)
    assert [query.accepted for query in result.queries] == [*[True] * 4, False, True, True, False]
    assert result.operating.threshold == pytest.approx(threshold, abs=1e-4)


def verify_writer(model, writer, directory):
    names = write_scans(directory, writers="x", counts=(7, 4), first=writer)
    files = [directory / name for name in names]
    return bench.verify(FORMATS_DIRECTORY / model, files[:3], files[3:])


@pytest.mark.slow
def test_format_2_model_reproduces_scores_and_verdicts_for_unseen_writer(tmp_path):
    result = verify_writer("model-2", 21, tmp_path)
    scores = [0.789, 0.6305, 0.9919, 0.7621, 0.5953, 0.603, 0.0824, 0.0028]
    assert [query.score for query in result.queries] == pytest.approx(scores, abs=0.001)
    assert [query.verdict for query in result.queries] == ["accept"] * 4 + ["reject"] * 4
    assert result.familiar
    assert result.operating.intervals["frr"] == pytest.approx([2.56, 76.29], abs=0.01)


@pytest.mark.slow
def test_format_2_model_excludes_enrolled_writer_from_negatives(tmp_path):
    unfiltered_scores = [0.8595, 0.8808, 0.7895, 0.8526]  # the model has learned writer 9
    genuine = verify_writer("model-2", 9, tmp_path).queries[:4]
    assert all(np.greater([query.score for query in genuine], np.add(unfiltered_scores, 0.02)))


@pytest.mark.slow
def test_format_3_model_reproduces_scores_and_thresholds(tmp_path):
    result = verify_writer("model-3", 21, tmp_path)
    scores = [0.9458, 0.7889, 1.0772, 0.9995, 0.2742, 0.6267, 0.287, 0.7782]
    assert [query.score for query in result.queries] == pytest.approx(scores, abs=0.001)
    assert result.operating.threshold == pytest.approx(0.8557, abs=1e-4)
    strict = bench.Model(FORMATS_DIRECTORY / "model-3", far=5).operating[1]
    assert strict.threshold == pytest.approx(1.2852, abs=1e-4)


def test_canvas_restores_format_1_state():
    stored = {"height": 150, "width": 220, "scale": 0.5, "sizing": "each", "centre": "box"}
    text = json.dumps(stored | {"margin": [0, 0]}).encode()
    assert Canvas.restore({"canvas": np.frombuffer(text, np.uint8)}) == Canvas(**stored)
