"""Small generated data for the tests."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

from bench.data.images import Images
from bench.data.synthetic import SyntheticSource
from bench.interfaces import Enrolment, LearningSet, Trials

ROOT = Path(__file__).parent.parent
STORED_RESULTS = ROOT / "tests/stored_results"  # compact results of releases 0.1.0 and 0.2.0
TINY_DATASET = "synthetic[writers=4,genuine=6,skilled=3]"
SMALL_DATASET = "synthetic[writers=10,genuine=10,skilled=8]"
WD = "wd[learn=3,references=3]"
WI = "wi[learn=3,references=3]"
SMALL_INPUT_SIZE = "height=67,width=97"
QUICK_OPTIONS = ["--protocol", WD, "--verifier", "distance"]


def make_signature(writer=1, number=1, kind="genuine"):
    return SyntheticSource().read_image(f"{writer}/{kind}/{number}")


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def write_scans(
    root,
    genuine="{w}/genuine/{n}.png",
    skilled="{w}/forged/{n}.png",
    writers=(1, 2, 3, 4),
    counts=(5, 2),
    first=1,
):
    """Write synthetic writers, starting at `first`, and return the writer and kind per path."""
    written = {}
    for number, writer in enumerate(writers, first):
        for pattern, kind, count in zip(
            (genuine, skilled), ("genuine", "skilled"), counts, strict=True
        ):
            for n in range(1, count + 1):
                path = pattern.format(w=writer, n=n)
                save_image(make_signature(number, n, kind), root / path)
                written[path] = (str(writer), kind)
    return written


def make_learning_set(writers=3, each=4, forged=0):
    rows = [
        (w, n, kind)
        for w in range(writers)
        for kind, count in (("genuine", each), ("skilled", forged))
        for n in range(count)
    ]
    return LearningSet(
        Images.of(make_signature(w + 1, n + 1, kind) for w, n, kind in rows),
        np.array([w for w, _, _ in rows]),
        np.array([kind != "genuine" for _, _, kind in rows]),
    )


def make_clusters(writers=6, each=5, dim=20, members=1, noise=0.6, seed=0):
    """Return an enrolment as under `wd`, and trials of one query per writer against all writers."""
    random = np.random.default_rng(seed)
    centres = random.normal(size=(members, writers, dim))

    def sample_features(owners):
        return (
            centres[:, owners] + noise * random.normal(size=(members, len(owners), dim))
        ).astype("f4")

    owners = np.repeat(np.arange(writers), each)
    rows = np.arange(len(owners))
    enrolment = Enrolment(
        sample_features(owners),
        owners,
        np.split(rows, writers),
        random.permutation(rows),
        None,
        None,
        seed,
    )
    claimed, queries = np.divmod(np.arange(writers**2), writers)
    return enrolment, Trials(sample_features(np.arange(writers)), None, claimed, queries)


def start_cli_process(*arguments, **options):
    """Start `bench` in a subprocess."""
    command = [sys.executable, "-m", "bench", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, **pipes, **options)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def get_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*") if path.is_file()}


DESCRIPTOR_SOURCE = """
import os, time
import numpy as np
import bench
from bench.ink import resized

class Mine(bench.Descriptor):
    side: int = 8

    def describe(self, image):
        return resized(bench.find_ink(image), self.side, 2 * self.side).ravel()

    def fit(self, learning, context):
        {on_fit}
        return self
"""


def write_method_file(path, on_fit="pass"):
    path.write_text(DESCRIPTOR_SOURCE.format(on_fit=on_fit))
    return str(path)
