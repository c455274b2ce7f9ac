"""Training one cue in two stages: first without the held-out writers, and then on all."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bench.interfaces import Context, Indices, LearningSet

from ..networks.cycles import Cycle, HalfCosine
from ..networks.losses import compute_logistic_pair_loss
from ..networks.trainer import Trainer
from .cues import Cue, Hyperparameters
from .preprocessing import CueInputs

EPOCH_COUNT, FIRST_STAGE_EPOCHS = 10, 6


def train_cue(
    cue: Cue,
    inputs: CueInputs,
    learning: LearningSet,
    writers: tuple[Sequence[int], Sequence[int]],
    images_per_pass: float,
    context: Context,
) -> Iterator[None]:
    """Train `cue` in place on the `inputs` of `learning`, and yield after each of the two stages.

    `writers` holds the writers of the first stage, and those added for the second. In total, the
    cue samples `images_per_pass` times `cue.hyperparameters.passes` images.
    """
    config = cue.hyperparameters
    batch_size = config.writers_per_batch * 2 * config.genuine_per_writer
    step_count = math.ceil(config.passes * images_per_pass / (EPOCH_COUNT * batch_size))
    schedule = HalfCosine(config.learning_rate, EPOCH_COUNT, warm_up=1)
    loss, offset = partial(_compute_batch_loss, cue), FIRST_STAGE_EPOCHS
    cycles = [
        Cycle(loss, offset, schedule),
        Cycle(loss, EPOCH_COUNT - offset, lambda epoch: schedule(epoch + offset)),
    ]
    active_writers, rng = list(writers[0]), np.random.default_rng(context.seed)
    trainer = Trainer(
        network=cue,
        head=nn.Identity(),
        optimiser=partial(_create_optimiser, config),
        pixels=tuple(getattr(inputs, name) for name in cue.input_names),
        learning=learning,
        context=context,
        batches=lambda _: _sample_batches(learning, active_writers, config, step_count, rng),
    )
    for _ in trainer.train(cycles):
        yield
        active_writers += writers[1]


def _create_optimiser(
    config: Hyperparameters, parameters: Iterable[nn.Parameter]
) -> torch.optim.Optimizer:
    tensors = list(parameters)
    layers = {"params": [tensor for tensor in tensors if tensor.ndim]}
    scalars = {"params": [tensor for tensor in tensors if not tensor.ndim], "weight_decay": 0}
    groups: list[dict[str, Any]] = [layers, scalars]
    return torch.optim.AdamW(
        groups, config.learning_rate, weight_decay=config.weight_decay, fused=True
    )


def _sample_batches(
    learning: LearningSet,
    writers: list[int],
    config: Hyperparameters,
    batch_count: int,
    rng: np.random.Generator,
) -> list[Tensor]:
    """Sample batches grouped by writer, each with genuine signatures and then as many forgeries."""

    def sample_cyclically(population: Indices | list[int], size: int) -> Indices:
        return np.resize(rng.permutation(population), size)

    masks = ~learning.forged, learning.forged
    rows_by_kind = {
        writer: [np.flatnonzero((learning.writers == writer) & mask) for mask in masks]
        for writer in writers
    }
    batches = (
        [
            sample_cyclically(rows, config.genuine_per_writer)
            for writer in sample_cyclically(writers, config.writers_per_batch)
            for rows in rows_by_kind[writer]
        ]
        for _ in range(batch_count)
    )
    return [torch.from_numpy(np.concatenate(batch)) for batch in batches]


def _compute_batch_loss(
    cue: Cue, features: Tensor, writers: Tensor, forged: Tensor
) -> tuple[Tensor, Tensor]:
    """Compare each genuine signature with its writer's other images and any random forgery."""
    count = cue.hyperparameters.genuine_per_writer
    by_writer = features.unflatten(0, (-1, 2 * count))
    if cue.hyperparameters.random_forgeries:
        by_writer = torch.cat([by_writer, by_writer.roll(1, dims=0)[:, :1]], dim=1)
    costs, _ = cue.comparison(by_writer[:, :count], by_writer)
    query = torch.arange(costs.shape[2], device=costs.device).expand_as(costs)
    reference = torch.arange(count, device=costs.device)[:, None]
    is_genuine, is_random = (query < count) & (query != reference), query == 2 * count
    return compute_logistic_pair_loss(-costs, is_genuine, (query >= count) & ~is_random, is_random)
