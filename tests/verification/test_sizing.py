import numpy as np
import pytest
from helpers import make_signature

from bench.data.images import Images
from bench.data.size_normalisation import fit_size_normaliser, measure_ink_radius
from bench.ink import scale_image


def test_fit_sizing_preserves_scans_of_one_resolution():
    images = [scale_image(make_signature(w, n), 4) for w in (1, 2, 3) for n in range(3)]
    sizing, _ = fit_size_normaliser(Images.of(images), np.arange(3).repeat(3))
    step = sizing.fit_to_references(Images.of(images[:2]))
    assert step(images[2]) is images[2]
    for factor in (0.5, 1.5):
        assert len(step(scale_image(images[2], factor))) == pytest.approx(len(images[2]), rel=0.15)


def test_fit_sizing_normalises_ink_radius_for_mixed_resolutions():
    images = [scale_image(make_signature(w, n), 2 + n) for w in (1, 2, 3) for n in range(3)]
    sizing, radius = fit_size_normaliser(Images.of(images), np.arange(3).repeat(3))
    assert radius > 64
    assert [measure_ink_radius(sizing(image)) for image in images] == pytest.approx(
        [radius] * 9, rel=0.05
    )
