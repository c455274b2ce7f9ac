import numpy as np
import pytest
from helpers import make_signature

import bench
from bench.methods.blind import Blind
from bench.methods.drt import Drt
from bench.methods.hog import Hog
from bench.methods.lbp import Lbp
from bench.reports.report import Report


def draw_bars(count=3):
    page = np.full((300, 300), 255, np.uint8)
    for left in np.linspace(0, 290, count).astype(int):
        page[:, left : left + 10] = 0
    return page


def test_hog_separates_opposite_gradients_and_is_log_scaled():
    cells = Hog().describe(draw_bars()).reshape(5, 5, 16)
    assert np.flatnonzero(cells[2, 2]).tolist() == [0, 8]
    transposed = Hog().describe(draw_bars().T.copy()).reshape(5, 5, 16)
    assert np.flatnonzero(transposed[2, 2]).tolist() == [4, 12]
    assert not cells[2, 1].any()
    assert cells.max() == pytest.approx(np.log(11))


def test_drt_preserves_mass_per_angle_and_peaks_along_strokes():
    projections = Drt().describe(draw_bars()).reshape(16, 24) ** 2
    assert projections.sum(axis=0) == pytest.approx(16, rel=0.03)
    assert projections[:, 0].max() > 1.5 * projections[:, 12].max()


def test_lbp_counts_only_pixels_near_ink_at_two_radii():
    histograms = Lbp(cells=5).describe(draw_bars()).reshape(2, 5, 5, 59) ** 2
    assert histograms.sum(axis=(1, 2, 3)) == pytest.approx([1, 1])
    assert not histograms[:, :, 1].any()


def test_blind_is_invariant_to_mirroring():
    assert Blind().describe(make_signature()) == pytest.approx(
        Blind().describe(make_signature()[:, ::-1].copy()), rel=0.01
    )
    assert np.exp(Blind().describe(draw_bars())[:3]) == pytest.approx([300, 300, 9000])


@pytest.mark.slow
def test_synthetic_forgeries_are_detected_by_hog_but_not_blind(tmp_path):
    bench.run(["blind", "hog"], "wd", "rbf-svm", out=tmp_path)
    eers = Report(tmp_path).leaderboard().set_index("method")["eer"]
    assert eers["blind"] > 44
    assert 3 < eers["hog"] < 20


@pytest.mark.parametrize("method", ["hog", "drt", "lbp"])
@pytest.mark.slow
def test_descriptor_beats_chance_on_real_scans(tmp_path, real_data, method):
    bench.run(method, "wd", data=real_data / "UTSig-sample", runs=1, out=tmp_path)
    assert Report(tmp_path).leaderboard()["eer"].max() < 33
