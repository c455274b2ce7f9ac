"""The README.md of a saved model."""

from dataclasses import replace

import pytest
from helpers import ROOT
from markdown_it import MarkdownIt

import bench
from bench.methods.hog import Hog
from bench.model_format import storage
from bench.verification.model_card import format_model_card


@pytest.mark.slow
def test_card_has_model_values_and_calibration_preserves_training(tmp_path, monkeypatch):
    data = "synthetic[writers=4,genuine=3,skilled=2]"
    with monkeypatch.context() as patch:
        patch.setattr(Hog, "describe_pretraining", lambda self: "a corpus")
        trained = bench.train("hog[cells=2]", data, tmp_path / "a", verifier="linear-svm")
    card, point = (tmp_path / "a/README.md").read_text(), trained.operating[0]
    assert "- Method: `hog[" in card
    assert "cells=2" in card
    assert f"| 1 | {point.writers} | {point.threshold:.4g} | {point.frr:.2f} (" in card
    assert "on synthetic signatures" in card

    other_data = "synthetic[writers=4,genuine=3,skilled=0,seed=1]"
    calibrated = bench.calibrate(tmp_path / "a", other_data, tmp_path / "b")
    card = (tmp_path / "b/README.md").read_text()
    assert "- Pretrained weights: `a corpus`" in card
    assert f"- Training data: `{trained.dataset}`, 6 images of 2 writers" in card
    assert f"held-out writers of `{calibrated.dataset}`" in card
    assert "not measured" in card
    assert "no skilled forgeries" in card


def test_card_keeps_names_as_text_and_omits_absolute_paths():
    definition, rates, _ = storage.read_metadata(ROOT / "tests/formats/model-3")
    method = definition.method._replace(selector="mine[checkpoint=/home/ann/best.pt]")
    rates = rates._replace(dataset=rates.dataset._replace(label="`<b>*x*``\n\n# [a](b)"))
    html = MarkdownIt().render(format_model_card(replace(definition, method=method), rates))
    assert "<code>mine[checkpoint=best.pt]</code>" in html
    assert html.count("<code>`&lt;b&gt;*x*`` # [a](b)</code>") == 2
