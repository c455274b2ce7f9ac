"""The contract of every registered method and verifier."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from helpers import SMALL_INPUT_SIZE, make_learning_set, make_signature
from safetensors.torch import save_file

from bench import Context, Images
from bench.interfaces import Enrolment, Trials, group_indices
from bench.plugins import registry
from bench.plugins.entry_points import get_entry_points
from bench.runtime import cache

TWO_EPOCHS = f"{SMALL_INPUT_SIZE},max_epochs=2"
FAST_PARAMETERS = {
    "mlse": f"{TWO_EPOCHS},trials=3",
    "cnn-ce": TWO_EPOCHS,
    "cnn-csd": TWO_EPOCHS,
    "cnn-hinge": TWO_EPOCHS,
    "snapshot": f"{SMALL_INPUT_SIZE},cycles=2,epochs=2",
    "signet": "epochs=1",
    "signet-f": "epochs=1",
    "signet-contrastive": "epochs=1,contrastive_epochs=1",
    "ms-signet": "epochs=1",
    "siamese": "epochs=1,steps=2",
    "stroke-net": "effort=0.02",
    "timm-metric": f"{SMALL_INPUT_SIZE},epochs=1,steps=1,model=resnet10t,weights={{weights}}",
    "timm": f"{SMALL_INPUT_SIZE},epochs=1,model=resnet10t,weights={{weights}}",
}
SLOW_VERIFIERS = ("ddml", "dmml", "likelihood-ratio", "stroke-svm")
CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
)
METHODS = [
    pytest.param(name, marks=[] if name in ("blind", "drt", "hog", "lbp") else pytest.mark.slow)
    for name in sorted(get_entry_points("methods").keys() - {"features"})
]
VERIFIERS = [
    pytest.param(name, marks=pytest.mark.slow if name in SLOW_VERIFIERS else [])
    for name in sorted(get_entry_points("verifiers").keys() - {"pairwise", "stroke-fusion"})
]
QUERIES = [make_signature(writer, 20 + n) for writer in (1, 2, 3) for n in range(2)]


@pytest.fixture(autouse=True)
def _disable_cache():
    with cache.disable_cache():
        yield


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    file = tmp_path_factory.mktemp("timm") / "model.safetensors"
    save_file(timm.create_model("resnet10t").state_dict(), file)
    return file


def is_close(first, second, tolerance):
    return np.linalg.norm(first - second) <= tolerance * np.linalg.norm(first)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("name", METHODS)
def test_method_is_deterministic_restorable_and_batch_independent(name, device, weights):
    method = registry.resolve_method(
        f"{name}[{FAST_PARAMETERS.get(name, '').format(weights=weights)}]"
    ).plugin
    learning = make_learning_set(4, 3, forged=0 if method.forgeries == "never" else 2)
    extractor = method.fit(learning, Context(seed=3, device=device))
    features = extractor.extract(Images.of(QUERIES))
    assert features.shape[:2] == (method.members(), len(QUERIES))
    assert features.dtype == np.float32
    assert np.isfinite(features).all()
    assert not np.allclose(features[:, 0], features[:, 2])

    single = extractor.extract(Images.of(QUERIES[2:3]))
    assert is_close(features[:, 2:3], single, 0.02), "features depend on the other images"
    page = np.where(QUERIES[0] < 150, 50, 250).astype("u1")
    darker = np.pad(page // 5 * 4, 30, mode="edge")
    backgrounds = extractor.extract(Images.of([page, darker]))
    assert is_close(backgrounds[:, 0], backgrounds[:, 1], 0.02), "features depend on the background"
    restored = method.restore(extractor.state(), Context(device=device))
    assert is_close(features, restored.extract(Images.of(QUERIES)), 1e-6)
    refitted = method.fit(learning, Context(seed=3, device=device))
    assert (refitted.extract(Images.of(QUERIES)) == features).all()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.slow
def test_timm_metric_trains_transformer(tmp_path, precision):
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), file := tmp_path / "vit.safetensors")
    method = registry.resolve_method(
        f"timm-metric[{SMALL_INPUT_SIZE},model=test_vit,weights={file},epochs=4,steps=4]"
    ).plugin
    context = Context(precision=precision)
    features = method.fit(make_learning_set(forged=2), context).extract(Images.of(QUERIES))
    assert context.epochs[-1]["loss"] < 0.8 * context.epochs[0]["loss"]
    assert np.linalg.norm(features, axis=2) == pytest.approx(1, abs=0.01)


@functools.cache
def make_enrolment_and_trials(method_selector, reference_count):
    learning, queries = make_learning_set(each=reference_count), Images.of(QUERIES)
    extractor = registry.resolve_method(method_selector).plugin.fit(learning, Context())
    enrolment = Enrolment(
        features=extractor.extract(learning.images),
        writer_ids=learning.writers,
        references=[rows for _, rows in group_indices(learning.writers)],
        negatives=np.arange(len(learning.writers)),
        images=learning.images,
        extractor=extractor,
        seed=3,
    )
    return enrolment, Trials(extractor.extract(queries), queries, *np.divmod(np.arange(18), 6))


@pytest.mark.parametrize("reference_count", [1, 4])
@pytest.mark.parametrize("name", VERIFIERS)
def test_verifier_is_deterministic_and_scores_queries_independently(name, reference_count):
    verifier = registry.resolve_verifier(name).plugin
    method_selector = next(
        selector
        for selector in ("hog", "stroke[network=false]", "any-source")
        if not verifier.declines(registry.resolve_method(selector).plugin)
    )
    enrolment, trials = make_enrolment_and_trials(method_selector, reference_count)
    writers, rows, queries = trials.writers, trials.queries, trials.images
    scorer = verifier.enrol(enrolment)
    scores = scorer(trials)
    assert scores.shape == (18,)
    assert np.isfinite(scores).all()
    assert scores[writers == rows // 2].mean() > scores[writers != rows // 2].mean()
    assert (verifier.enrol(enrolment)(trials) == scores).all()
    single = replace(trials, features=trials.features[:, 4:5], images=queries.select_subset([4]))
    single = replace(single, writers=np.array([1]), queries=np.array([0]))
    assert scorer(single)[0] == pytest.approx(scores[10], abs=1e-3)
