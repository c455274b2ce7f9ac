"""sigbench against its peer on the same work, in one process. Run with `make bench`."""

from functools import partial

import numpy as np
import peer
import pytest
import torch
from helpers import make_learning_set, make_signature, save_image
from sigbench_side import compute_sigbench_scores, make_cpu_context, make_fold

from bench.ink import scale_image
from bench.methods.networks.architectures import build_signet_trunk, fuse_for_inference
from bench.methods.networks.canvas import Canvas
from bench.methods.networks.extractor import NetworkExtractor
from bench.plugins import registry
from bench.preprocessing.decoding import read_grayscale
from bench.runtime.resources import limit_threads
from bench.stats.roc import compute_eer

CANVAS = Canvas(150, 220, 0.6)


@pytest.fixture
def scans(find_dataset, is_smoke_test, tmp_path):
    numbers = range(1, 3 if is_smoke_test else 31)
    if directory := find_dataset("UTSig"):
        return [directory / f"Genuine/{number}/1.tif" for number in numbers]
    images = (scale_image(make_signature(number), 3.2) for number in numbers)
    return [
        save_image(
            np.where(image > 200, 255, image), tmp_path / f"{number}.tif", compression="tiff_lzw"
        )
        for number, image in enumerate(images)
    ]


def test_scan_to_network_input(compare_speed, scans):
    canvas = Canvas(150, 220, 170 / 952)
    with limit_threads(1):
        compare_speed(
            f"{peer.NAME}: {len(scans)} scans to the network's input, on one core",
            lambda: [peer.preprocess_scan(file, (952, 1360)) for file in scans],
            lambda: [canvas(read_grayscale(file)) for file in scans],
            round_count=3,
        )


def test_training_step(compare_speed):
    learning = make_learning_set(8, 4)
    inputs = torch.from_numpy(CANVAS.draw_images(learning.images))[:, None] / 255
    peer_step = peer.make_training_step(peer.build_network(), 8)
    method = registry.resolve_method("signet").plugin
    trainer = method.create_trainer(method.fit_canvas(learning), learning, make_cpu_context())
    (cycle,) = method.schedule()
    trainer.model.train()
    compare_speed(
        f"{peer.NAME}: a training step of SigNet on 32 images",
        partial(peer_step, inputs, torch.tensor(learning.writers)),
        partial(trainer.step, torch.arange(32), cycle),
        target=3.3,
        round_count=10,
    )


def test_extraction(compare_speed, is_smoke_test):
    pixels = CANVAS.draw_images(make_learning_set(1 if is_smoke_test else 8, 16).images)
    networks = [fuse_for_inference(build_signet_trunk())]
    compare_speed(
        f"{peer.NAME}: extraction from {len(pixels)} images",
        partial(peer.extract_features, peer.build_network(), pixels),
        partial(NetworkExtractor(CANVAS, networks, make_cpu_context()).run, pixels),
        target=3,
        round_count=7,
    )


def test_enrol_and_score(compare_speed, is_smoke_test):
    """UTSig's shape, on generated features of low rank like a network's."""
    random, writer_count = np.random.default_rng(0), 10 if is_smoke_test else 115
    owners = np.repeat(np.arange(writer_count), 62)
    genuine = np.tile(np.arange(62) < 20, writer_count)
    codes = random.normal(size=(writer_count, 64))[owners]
    codes += random.normal(size=codes.shape) * np.where(genuine, 0.55, 0.7)[:, None]
    features = (codes @ random.normal(size=(64, 2048))).clip(0).astype("f4")
    enrolment, trials, genuine = make_fold(features, owners, genuine)
    compute_sigbench_scores(enrolment, trials)  # imports the verifier
    scores = []
    compare_speed(
        f"{peer.NAME}: {writer_count} writers enrolled and scored with an RBF SVM",
        lambda: scores.append(peer.compute_scores(enrolment, trials)),
        lambda: scores.append(compute_sigbench_scores(enrolment, trials)),
    )
    expected, actual = (compute_eer(each[genuine], each[~genuine]) for each in scores)
    assert actual == pytest.approx(expected, abs=1)
