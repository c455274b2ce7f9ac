"""Train the page network on generated pages: `python -m training.pages.train`."""

import time
from collections import deque
from itertools import count
from pathlib import Path

import cv2
import numpy as np
import torch
import typer
from numpy.random import RandomState
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bench import Context, hardware
from bench.preprocessing import network as shipped

from .generator import generate_example
from .model import PageNetwork, export_onnx
from .noise import Shape, choose_option
from .optimiser import ScheduledOptimiser

SHAPES = ((128, 448), (160, 352), (192, 320), (256, 256))
BATCH_SIZE = 8
NEW_PAGES_PER_BATCH = 3  # the others come from the replay buffer, because generation is slow
REPLAY_BUFFER_SIZE = 600  # pages per shape
PAPER_WEIGHT = 0.1  # of a blank pixel in the loss, against a pixel of print
EDGE_WEIGHT = 0.25  # of a pixel beside the sheet
INK_WEIGHT = 1.5  # erasing a stroke is worse than keeping a line

type Sample = tuple[NDArray[np.uint8], NDArray[np.uint8]]


def _generate_sample(seed: int, shape: Shape) -> Sample:
    """Return a page and five label planes in [0, 255]: handwriting and each clutter class."""
    page = generate_example(seed, shape)
    return page.image, (np.stack([page.handwriting, *page.clutter]).clip(0, 1) * 255).astype(
        np.uint8
    )


def _build_batch(rng: RandomState, samples: list[Sample]) -> tuple[Tensor, Tensor, Tensor]:
    """Return inputs, targets and weights, with `samples` randomly flipped and transposed."""
    inputs, targets, weights = [], [], []
    upright = rng.rand() < 0.9
    for image, labels in samples:
        rows, columns = choose_option(rng, [(1, 1)] * 5 + [(1, -1), (1, -1), (-1, -1)])
        planes = np.concatenate([image[None], labels])[:, ::rows, ::columns]
        image, coverage, *clutter = np.ascontiguousarray(
            planes if upright else planes.swapaxes(1, 2)
        )
        ink, printed = coverage > 50, np.max([*clutter[:2], clutter[3]], axis=0) > 40
        # The antialiased edge of a stroke may count as either, unless something is printed there.
        dilated_ink = cv2.dilate(coverage, np.ones((3, 3), np.uint8)) > 50
        weight = np.where(dilated_ink, np.float32(0.01), np.float32(PAPER_WEIGHT))
        weight[clutter[2] > 128] = EDGE_WEIGHT
        weight[printed], weight[ink] = 1, INK_WEIGHT
        halved = [
            cv2.resize(x, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for x in clutter
        ]
        kinds = np.stack(halved) > 25
        blocks = [np.s_[row::2, column::2] for row in (0, 1) for column in (0, 1)]
        block_weights = np.stack([weight[block] for block in blocks])
        block_weight = block_weights.max(axis=0).clip(PAPER_WEIGHT, 1)
        inputs.append(shipped.make_network_input(image))
        targets.append([*(ink[block] for block in blocks), *kinds])
        weights.append([*block_weights, *[block_weight * 0.4] * len(kinds)])
    input_batch, target_batch, weight_batch = (
        torch.from_numpy(np.array(x, np.float32)) for x in (inputs, targets, weights)
    )
    return input_batch, target_batch, weight_batch


def train_network(steps: int = 13_000, seed: int = 0, to: Path = shipped.WEIGHTS_PATH) -> None:
    """Train for a number of `steps` from a `seed`, and write the weights `to` a file."""
    torch.manual_seed(seed)
    cv2.setNumThreads(0)
    hardware.select(Context(device="cpu"))  # this also makes the allocator reuse large blocks
    rng, page_seeds = RandomState(seed), count(seed * 10_000_000)
    network = PageNetwork().to(memory_format=torch.channels_last)
    optimiser = ScheduledOptimiser(network, steps)
    replay_buffers = {shape: deque[Sample](maxlen=REPLAY_BUFFER_SIZE) for shape in SHAPES}
    start_time, losses = time.process_time(), []
    for step in range(1, steps + 1):
        shape = SHAPES[step % len(SHAPES)]
        pages = replay_buffers[shape]
        pages.extend(
            _generate_sample(next(page_seeds), shape)
            for _ in range(NEW_PAGES_PER_BATCH if pages else 50)
        )
        inputs, targets, weights = _build_batch(
            rng, [choose_option(rng, pages) for _ in range(BATCH_SIZE)]
        )
        logits = network(inputs.contiguous(memory_format=torch.channels_last))
        loss = 20 * functional.binary_cross_entropy_with_logits(
            logits.contiguous(), targets, weights
        )
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        if step % 1000 == 0 or step == steps:
            minutes = (time.process_time() - start_time) / 60
            print(
                f"step {step}: loss {np.mean(losses[-1000:]):.4f}, {minutes:.1f} CPU minutes",
                flush=True,
            )
            description = (
                "sigbench's page network, trained on generated pages and on no real image: "
                f"step {step} of `python -m training.pages.train --steps {steps} --seed {seed}`."
            )
            export_onnx(network, to, description)


if __name__ == "__main__":
    typer.run(train_network)
