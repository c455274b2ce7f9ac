"""Saved models of the built-in methods must keep their stored keys and their scores.

Release 0.2.0 (commit a111712) wrote each `model-3-*` directory from synthetic data, in float32,
except `calibrated-elastic`, which has version 2 of `any-source`. Never regenerate them.

To keep the files small, `stored.safetensors` omits two sets of arrays, which `frozen.json` lists:
the ImageNet weights, and the large trained arrays. The latter were replaced by seeded noise before
the negatives, the thresholds and the scores were computed.
"""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import write_scans
from safetensors.numpy import load_file, save_file

import bench
from bench.methods.stroke.method import Stroke

FORMATS_DIRECTORY = Path(__file__).parent
CALIBRATION_DATA = "synthetic[writers=4,genuine=2,skilled=1,seed=1]"
MODEL_NAMES = ["stroke", "stroke-net", "calibrated", "calibrated-elastic", "mlse", "pair"]

pytestmark = pytest.mark.slow


def read_json(path):
    return json.loads(path.read_text())


def generate_array(key, shape, dtype, std):
    random = np.random.RandomState(zlib.crc32(key.encode()))
    return (random.uniform(-1, 1, shape) * 3**0.5 * std).astype(dtype)


def load_imagenet_arrays(prefix, keys):
    (weights_path,) = Stroke().side_files()
    weights = load_file(weights_path)
    weights["conv1.weight"] = weights["conv1.weight"].sum(axis=1, keepdims=True)
    return {prefix + key: np.ascontiguousarray(weights[key]) for key in keys}


def assemble_model(source, directory):
    frozen = read_json(source / "frozen.json")
    arrays = load_file(source / "stored.safetensors")
    if (overflow := source / "more-negatives.npy").exists():  # keeps each file under 1 MB
        arrays["negatives"] = np.concatenate([arrays["negatives"], np.load(overflow)], axis=1)
    arrays |= {key: generate_array(key, **spec) for key, spec in frozen["generated"].items()}
    if frozen["imagenet"]:
        arrays |= load_imagenet_arrays(**frozen["imagenet"])
    shutil.copy(source / "model.json", directory)
    save_file(arrays, directory / "arrays.safetensors")
    return directory


def get_method_file(name):
    return FORMATS_DIRECTORY / "pair_method.py" if name == "pair" else None


def verify_new_writer(model_directory, name, directory):
    names = [
        *write_scans(directory, writers="x", counts=(4, 1), first=21),
        *write_scans(directory, writers="y", counts=(1, 0), first=23),
    ]
    paths = [directory / name for name in names]
    references = paths[:1] if name == "pair" else paths[:2]  # its two would be inconsistent
    return bench.verify(model_directory, references, paths[2:], "cpu", get_method_file(name))


def get_key_paths(value, prefix=""):
    """Return the path of every key in a JSON value, without list indices."""
    if isinstance(value, list):
        return {path for item in value for path in get_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    children = (get_key_paths(item, f"{prefix}{key}/") for key, item in value.items())
    return {prefix + key for key in value}.union(*children)


@pytest.fixture(autouse=True)
def _force_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)


@pytest.fixture(scope="module", params=MODEL_NAMES)
def frozen_model(request, tmp_path_factory):
    source = FORMATS_DIRECTORY / f"model-3-{request.param}"
    directory = assemble_model(source, tmp_path_factory.mktemp("model"))
    yield request.param, directory, read_json(source / "frozen.json")
    shutil.rmtree(directory)


def test_frozen_model_reproduces_scores_and_verdicts(frozen_model, tmp_path):
    name, directory, frozen = frozen_model
    result = verify_new_writer(directory, name, tmp_path)
    scores = [query.score for query in result.queries]
    assert scores == pytest.approx(frozen["scores"], abs=0.005 * np.ptp(frozen["scores"]))
    assert [query.verdict for query in result.queries] == frozen["verdicts"]
    assert result.operating.threshold == frozen["threshold"]


def test_restored_model_is_written_with_the_same_keys_and_weights(frozen_model, tmp_path):
    name, directory, _ = frozen_model
    output = tmp_path / "model"
    bench.calibrate(directory, CALIBRATION_DATA, output, device="cpu", method=get_method_file(name))

    expected, actual = (load_file(path / "arrays.safetensors") for path in (directory, output))
    assert {key: (value.dtype, value.ndim) for key, value in actual.items()} == {
        key: (value.dtype, value.ndim) for key, value in expected.items()
    }
    if "extractor/canvas" in expected:
        canvases = [
            json.loads(arrays.pop("extractor/canvas").tobytes()) for arrays in (actual, expected)
        ]
        assert canvases[0] == canvases[1]
    for key in expected:
        if key.startswith("extractor/"):
            assert np.array_equal(actual[key], expected[key]), key

    expected, actual = (read_json(path / "model.json") for path in (directory, output))
    assert actual.pop("trained_on") == expected.pop("trained_on", expected["dataset"])
    for metadata in (expected, actual):
        metadata["versions"].clear()  # the keys are the names of the installed libraries
    assert get_key_paths(actual) == get_key_paths(expected)
    shutil.rmtree(output)


def test_train_writes_the_keys_of_format_3(tmp_path):
    frozen = FORMATS_DIRECTORY / "model-3"
    data = "synthetic[writers=4,genuine=3,skilled=2]"
    bench.train("hog[cells=2]", data, tmp_path, verifier="linear-svm")
    expected, actual = (read_json(path / "model.json") for path in (frozen, tmp_path))
    for metadata in (expected, actual):
        metadata["versions"].clear()
    assert get_key_paths(actual) == get_key_paths(expected)
    for key in ("format", "method", "verifier"):
        assert actual[key] == expected[key]
    expected, actual = (load_file(path / "arrays.safetensors") for path in (frozen, tmp_path))
    assert actual.keys() == expected.keys()
