"""Resumption of an interrupted fit, and the epoch log."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import SMALL_INPUT_SIZE, make_learning_set
from torch import nn

from bench import Context
from bench.methods.networks import (
    Jitter,
    NetworkMethod,
    Trainer,
    architectures,
    checkpointing,
    losses,
)
from bench.plugins import calls, registry
from bench.runtime import cache

step_count = 0


class StochasticMethod(NetworkMethod):
    """It draws from all three global generators."""

    height = 32
    width = 64
    epochs = 8
    rate = 0.03

    def network(self):
        maps = [nn.Conv2d(1, 4, 5, 4), nn.BatchNorm2d(4), nn.Dropout(), nn.Flatten()]
        return nn.Sequential(*maps, nn.LazyLinear(8))

    def augmentation(self):
        return lambda ink: Jitter()(ink) * (1 + random.random() * np.random.rand())

    def loss(self, outputs, writers, forged):
        loss, accuracy = losses.compute_classification_loss(outputs, writers, forged)
        return {"twice": 2 * loss, "loss": loss, "accuracy": accuracy}


class InterruptError(Exception):
    pass


@pytest.fixture
def learning():
    return replace(make_learning_set(), validation=make_learning_set(forged=2))


@pytest.mark.parametrize(
    "name", ["custom", f"mlse[{SMALL_INPUT_SIZE},trials=3,max_epochs=3,patience=1]"]
)
@pytest.mark.slow
def test_resumed_fit_equals_uninterrupted_fit(name, learning, monkeypatch, empty_cache):
    monkeypatch.setattr(architectures, "FEATURE_DIM", 64)  # smaller checkpoints
    method = StochasticMethod() if name == "custom" else registry.resolve_method(name).plugin
    uninterrupted = Context(seed=5)
    expected = calls.fit_method(method, learning, uninterrupted).extract(learning.images)

    monkeypatch.setattr(checkpointing, "MIN_SAVE_INTERVAL", 0)
    monkeypatch.setattr(checkpointing, "TRAIN_TO_SAVE_RATIO", 0)
    epoch_calls, train_epoch = [], Trainer.train_epoch

    def fail_fifth_epoch(*arguments):
        epoch_calls.append(1)
        if len(epoch_calls) == 5:
            raise InterruptError
        return train_epoch(*arguments)

    monkeypatch.setattr(Trainer, "train_epoch", fail_fifth_epoch)
    with pytest.raises(InterruptError):
        calls.fit_method(method, learning, Context(seed=5, checkpoints=cache.Checkpoints("fit")))
    monkeypatch.setattr(checkpointing, "MIN_SAVE_INTERVAL", 1e9)
    resumed = Context(seed=5, checkpoints=cache.Checkpoints("fit"))
    assert (calls.fit_method(method, learning, resumed).extract(learning.images) == expected).all()
    assert resumed.epochs == uninterrupted.epochs
    assert len(epoch_calls) == len(uninterrupted.epochs) + 1


class CountingLayer(nn.Module):
    """It starts to act in the last epoch, so repeating an earlier epoch would not reveal it."""

    def __init__(self, count):
        super().__init__()
        self.count = count

    def forward(self, inputs):
        self.count += self.training
        return inputs * (2 if self.count >= 4 else 1)


def make_stateful_method(kind):
    """Return a method of four one-batch epochs, which keeps state in the way that `kind` names."""
    global step_count
    step_count, counter, rng = 0, itertools.count(), np.random.default_rng(0)

    class CountingSgd(torch.optim.SGD):
        count = 0

        def step(self):
            self.count += 1
            self.param_groups[0]["lr"] /= self.count
            super().step()

    class Stateful(NetworkMethod):
        height, width, epochs = 8, 8, 4

        def network(self):
            counts = {
                "attribute": 0,
                "tensor": torch.zeros(()),
                "buffer": nn.Buffer(torch.zeros(())),
            }
            last = CountingLayer(counts[kind]) if kind in counts else nn.Identity()
            return nn.Sequential(nn.Flatten(), nn.Linear(64, 4), last)

        def optimiser(self, parameters):
            return (CountingSgd if kind == "optimiser" else torch.optim.SGD)(parameters, 0.1)

        def augmentation(self):
            return {
                "generator": lambda ink: ink * rng.random(),
                "iterator": lambda ink: ink * next(counter),
            }.get(kind)

        def loss(self, *arguments):
            return super().loss(*arguments)[0] * (1 + step_count)

        def on_epoch(self, epoch, context):
            global step_count
            step_count += kind == "global"
            if context.fold == "interrupted" and len(context.epochs) == 3:
                raise InterruptError

    return Stateful()


@pytest.mark.parametrize(
    "kind", ["attribute", "tensor", "optimiser", "generator", "iterator", "global", "buffer"]
)
def test_fit_with_python_state_is_unaffected_by_interruption(
    kind, monkeypatch, empty_cache, capsys
):
    monkeypatch.setattr(checkpointing, "MIN_SAVE_INTERVAL", 0)
    monkeypatch.setattr(checkpointing, "TRAIN_TO_SAVE_RATIO", 0)
    learning = make_learning_set()

    def fit_method(**options):
        extractor = calls.fit_method(make_stateful_method(kind), learning, Context(**options))
        return extractor.state()["members.0.1.weight"]

    expected = fit_method()
    with pytest.raises(InterruptError):
        fit_method(fold="interrupted", checkpoints=cache.Checkpoints("fit"))
    assert (fit_method(fold="run01", checkpoints=cache.Checkpoints("fit")) == expected).all()
    message = "resuming after epoch 2" if kind == "buffer" else "saving no further checkpoints"
    assert f"run01: {message}" in capsys.readouterr().err


def test_checkpoint_duration_includes_previous_attempt(empty_cache):
    first, second = cache.Checkpoints("fit"), cache.Checkpoints("fit")
    first._start_time -= 1000
    first.save("latest", {"step": np.ones(1)})
    assert list(second.load("latest")) == ["step"]
    assert second.get_elapsed_seconds() > 1000


def test_epoch_log_has_validation_eer_best_epoch_and_custom_metrics(learning):
    StochasticMethod().fit(learning, context := Context())
    eers = [epoch["validation_eer"] for epoch in context.epochs]
    (best_index,) = (index for index, epoch in enumerate(context.epochs) if epoch.get("kept"))
    assert eers[best_index] == min(eers) < min(eers[best_index + 1 :], default=101)
    for epoch in context.epochs:
        assert epoch["twice"] == pytest.approx(2 * epoch["loss"], abs=1e-5)


def test_checkpoint_with_missing_entry_is_ignored(empty_cache, monkeypatch):
    monkeypatch.setattr(checkpointing, "MIN_SAVE_INTERVAL", 0)
    checkpoints, layer = cache.Checkpoints("fit"), nn.Linear(1, 1)
    optimiser = torch.optim.SGD(layer.parameters())
    checkpointer = checkpointing.Checkpointer(
        checkpoints, layer, optimiser, Context(), torch.device("cpu"), bytes
    )
    checkpointer.finish_cycle()
    checkpointer.save_if_due(checkpointing.CycleProgress(), 1)
    assert checkpointer.load()
    cache._get_store().delete("fit/training0/cycle0")
    assert checkpointer.load() is None
