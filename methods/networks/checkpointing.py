"""Training checkpoints. A resumed fit gives the same result as an uninterrupted one."""

import io
import math
import random
import sys
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bench.interfaces import Checkpoints, Context
from bench.io.text import replace_control_characters

MIN_SAVE_INTERVAL = 10  # seconds
TRAIN_TO_SAVE_RATIO = 60  # a large network saves less often, to bound the overhead
type TorchState = dict[str, Tensor]


@dataclass
class CycleProgress:
    """The epoch count, early-stopping state and best weights of one cycle."""

    epochs: int = 0
    best_accuracy: float = -math.inf
    epochs_without_gain: int = 0
    lowest_eer: float = math.inf
    best_weights: TorchState | None = None  # the weights with the lowest validation EER
    best_epoch: int = 0  # their index in `context.epochs`


class Checkpointer:
    """Saves and restores a `model`, its `optimiser`, the random generators and the log of epochs.

    It does nothing if `checkpoints` is None. `hash_other_state` hashes everything else that
    training reads. A new attempt starts with the initial value of that state, so a checkpoint is
    saved only while the hash is unchanged.
    """

    def __init__(
        self,
        checkpoints: Checkpoints | None,
        model: nn.Module,
        optimiser: Optimizer,
        context: Context,
        device: torch.device,
        hash_other_state: Callable[[], bytes | None],
    ) -> None:
        self.checkpoints, self.model, self.optimiser = checkpoints, model, optimiser
        self.context, self.device = context, device
        self._hash_other_state = hash_other_state
        self._initial_hash = hash_other_state() if checkpoints else None
        # One fit may train several networks in sequence; the epoch offset identifies each.
        self._first_epoch = len(context.epochs)
        self._unsaved_cycles: list[TorchState | None] = []  # final weights, or None once saved
        self._next_save = time.monotonic() + MIN_SAVE_INTERVAL

    def finish_cycle(self) -> None:
        """Copy the cycle's final weights, which resumed training must yield again."""
        if self.checkpoints:
            self._unsaved_cycles.append(deepcopy(self.model.state_dict()))

    def save_if_due(self, progress: CycleProgress, steps: int) -> None:
        """Save the training state, with `progress` and `steps`, if the interval has elapsed."""
        start_time = time.monotonic()
        if not self.checkpoints or start_time < self._next_save:
            return
        if self._initial_hash is None or self._hash_other_state() != self._initial_hash:
            self.checkpoints = None
            self._print_message(
                "saving no further checkpoints, since training changes state that is not in "
                "state_dict(); to allow resuming, store it with register_buffer"
            )
            return
        for index, weights in enumerate(self._unsaved_cycles):
            if weights is not None:
                self._save_entry(f"cycle{index}", weights)
                self._unsaved_cycles[index] = None
        latest = {
            "finished_cycles": len(self._unsaved_cycles),
            "progress": vars(progress),  # read only by the same code, whose hash is in the key
            "steps": steps,
            "model": self.model.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "epochs": self.context.epochs[self._first_epoch :],
            "generators": _get_generator_states(self.device),
        }
        self._save_entry("latest", latest)
        end_time = time.monotonic()
        interval = max(MIN_SAVE_INTERVAL, TRAIN_TO_SAVE_RATIO * (end_time - start_time))
        self._next_save = end_time + interval

    def load(self) -> Checkpoint | None:
        """Return the latest checkpoint, or None if any of its entries is missing."""
        if (latest := self._load_entry("latest")) is None:
            return None
        cycles = [self._load_entry(f"cycle{index}") for index in range(latest["finished_cycles"])]
        return None if None in cycles else Checkpoint(cycles, latest)

    def restore(self, checkpoint: Checkpoint) -> tuple[CycleProgress, int]:
        """Restore `checkpoint`, and return its cycle's progress and its step count."""
        latest = checkpoint.latest
        self._unsaved_cycles = [None] * len(checkpoint.finished_cycles)
        self.model.load_state_dict(latest["model"])
        self.optimiser.load_state_dict(latest["optimiser"])
        self.context.epochs.extend(latest["epochs"])
        _set_generator_states(latest["generators"], self.device)
        self._print_message(f"resuming after epoch {len(self.context.epochs)}")
        return CycleProgress(**latest["progress"]), latest["steps"]

    def _print_message(self, text: str) -> None:
        line = f"{self.context.fold or 'fit'}: {text}"
        print(replace_control_characters(line), file=sys.stderr, flush=True)

    def _save_entry(self, name: str, content: object) -> None:
        assert self.checkpoints
        torch.save(content, file := io.BytesIO())
        arrays = {"torch": np.frombuffer(file.getbuffer(), np.uint8)}
        self.checkpoints.save(f"training{self._first_epoch}/{name}", arrays)

    def _load_entry(self, name: str) -> Any:
        arrays = self.checkpoints and self.checkpoints.load(f"training{self._first_epoch}/{name}")
        if not arrays:
            return None
        return torch.load(io.BytesIO(arrays["torch"].tobytes()), "cpu", weights_only=True)


@dataclass(frozen=True)
class Checkpoint:
    """The final weights of each finished cycle, and the state that the next epoch depends on."""

    finished_cycles: list[TorchState]
    latest: dict[str, Any]


def _get_generator_states(device: torch.device) -> dict[str, Any]:
    name, key, *rest = np.random.get_state()
    states = {
        "python": random.getstate(),
        "numpy": (name, np.asarray(key).tolist(), *rest),
        "torch": torch.get_rng_state(),
    }
    if device.type != "cpu":
        states["device"] = torch.get_device_module(device).get_rng_state(device)
    return states


def _set_generator_states(states: dict[str, Any], device: torch.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    if "device" in states and device.type != "cpu":
        torch.get_device_module(device).set_rng_state(states["device"], device)
