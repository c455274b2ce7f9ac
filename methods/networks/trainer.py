"""The training loop that every network uses."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bench import hardware
from bench.errors import InputError
from bench.interfaces import Checkpoints, Context, Indices, LearningSet

from .checkpointing import Checkpointer, CycleProgress
from .cycles import Cycle
from .hidden_state import hash_hidden_state
from .modes import BatchNorm, find_frozen_layers, has_trained_statistics

type OptimiserFactory = Callable[[Iterable[nn.Parameter]], torch.optim.Optimizer]
type BatchSampler = Callable[[Indices], Sequence[Tensor]]
type Augmentation = Callable[[Tensor], Tensor]
HELD_OUT_BATCH_SIZE = 64
DEFAULT_MOMENTUM = 0.1  # of torch's batch normalisation


def to_network_input(pixels: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert 8-bit `pixels` to [images, 1, height, width] in [0, 1], as `dtype`."""
    return pixels.unsqueeze(1).to(dtype) / 255


def get_group_rates(optimiser: torch.optim.Optimizer) -> list[float]:
    """Return the learning rate of each parameter group of `optimiser`."""
    return [float(group["lr"]) for group in optimiser.param_groups]


class Trainer:
    """Trains a network and its head, with the images kept and augmented on the device.

    It synchronises with the device only once per epoch, to read the loss. Layers that the caller
    froze stay frozen; see `modes.find_frozen_layers`.

    Args:
        network: Maps canvases to features. It runs in the precision of the `context`.
        head: Maps features to the loss's input, in float32. It is dropped after training.
        optimiser: Creates the optimiser, given the parameters of the network and the head.
        pixels: The canvas of each image in `learning`. It may also be a tuple of arrays with one
            row per image. The network then gets a batch's rows of each array, unchanged.
        learning: The images' writers, and which are forged.
        context: The hardware, and the epoch log.
        batches: Splits one epoch into batches, given the writers of the images to train on.
        augmentation: A random transform of each training batch.
    """

    def __init__(
        self,
        network: nn.Module,
        head: nn.Module,
        optimiser: OptimiserFactory,
        pixels: NDArray[np.uint8] | tuple[NDArray[Any], ...],
        learning: LearningSet,
        context: Context,
        batches: BatchSampler,
        augmentation: Augmentation | None = None,
    ) -> None:
        self.hardware = hardware.select(context)
        device = self.hardware.device
        self.network, self.head = network, head
        self._frozen = find_frozen_layers(network) + find_frozen_layers(head)
        self._untrained_norms = [
            layer
            for layer in (*network.modules(), *head.modules())
            if isinstance(layer, BatchNorm)
            and layer.momentum == DEFAULT_MOMENTUM
            and not has_trained_statistics(layer)
        ]
        self.model = nn.ModuleList([network, head]).to(device)
        self.optimiser = optimiser(self.model.parameters())
        self.group_rates = get_group_rates(self.optimiser)
        if device.type not in ("cpu", "cuda"):  # others, such as mps, lack some fused kernels
            for group in self.optimiser.param_groups:
                group["fused"] = False
        self._has_canvas_inputs = not isinstance(pixels, tuple)
        arrays = pixels if isinstance(pixels, tuple) else (pixels,)
        self.inputs = [torch.from_numpy(array).to(device) for array in arrays]
        self.writers = torch.from_numpy(learning.writers.astype(np.int64)).to(device)
        self.forged = torch.tensor(learning.forged, device=device)
        self.learning, self.context = learning, context
        self.batches, self.augmentation = batches, augmentation
        self.steps = 0
        self._metric_names = ["loss", "accuracy"]  # of the values that `step` returns

    def train(
        self,
        cycles: Sequence[Cycle],
        held_out: Sequence[int] = (),
        validate: Callable[[nn.Module], float] | None = None,
        checkpoints: Checkpoints | None = None,
    ) -> Iterator[nn.Module]:
        """Train through the `cycles`, and yield the network at the end of each.

        Args:
            cycles: The loss, length and learning rate of each training phase.
            held_out: Indices of learning images that are not trained on. Early stopping monitors
                their accuracy if there are any, and otherwise the training accuracy.
            validate: Returns the network's validation EER after each epoch. A cycle then ends with
                the weights that had the lowest, and the latest of them on a tie.
            checkpoints: The checkpoint store. Training resumes from its latest checkpoint.
        """
        if len(set(self.group_rates)) > 1 and not all(cycle.relative for cycle in cycles):
            raise InputError(
                f"the optimiser's groups have the rates {self.group_rates}, but a Cycle's rate "
                "would replace them all; pass Cycle(..., relative=True) to multiply them instead"
            )
        rows = np.setdiff1d(np.arange(len(self.writers)), np.array(held_out, int))
        device, progress, finished_count = self.hardware.device, CycleProgress(), 0
        hash_state = partial(self._hash_hidden_state, cycles)
        checkpointer = Checkpointer(
            checkpoints, self.model, self.optimiser, self.context, device, hash_state
        )
        if checkpoint := checkpointer.load():
            for weights in checkpoint.finished_cycles:
                self.model.load_state_dict(weights)
                yield self.network
            finished_count = len(checkpoint.finished_cycles)
            progress, self.steps = checkpointer.restore(checkpoint)

        for index, cycle in list(enumerate(cycles))[finished_count:]:
            while progress.epochs < cycle.epochs and progress.epochs_without_gain != cycle.patience:
                means = self.train_epoch(cycle, progress.epochs, rows)
                progress.epochs += 1
                if not math.isfinite(loss := means.pop("loss")):
                    raise FloatingPointError(f"training diverged at loss {loss}; lower the rate")
                accuracy = means.pop("accuracy", None)
                if cycle.patience is not None:
                    self._update_early_stopping(progress, cycle, accuracy, held_out)
                if validate:
                    means["validation_eer"] = validate(self.network)
                    self._update_best_weights(progress, means["validation_eer"])
                fraction_done = (index + cycle.estimate_progress(progress.epochs)) / len(cycles)
                self.context.log_epoch(index + 1, loss, accuracy, fraction_done, **means)
                checkpointer.save_if_due(progress, self.steps)
            if progress.best_weights:
                self.model.load_state_dict(progress.best_weights)
                self.context.epochs[progress.best_epoch]["kept"] = 1.0
            if index + 1 < len(cycles):
                checkpointer.finish_cycle()
            progress = CycleProgress()
            yield self.network

    def _hash_hidden_state(self, cycles: Sequence[Cycle]) -> bytes | None:
        """Hash the state of the model and the hooks, except what a checkpoint holds."""
        optimiser = self.optimiser
        attributes = vars(optimiser) | {"_need_device_dtype_check_for_fused": None}  # torch's flag
        hooks = self.batches, self.augmentation, self.context.on_epoch, cycles
        return hash_hidden_state(
            roots=[self.model, type(optimiser), attributes, *hooks],
            saved_tensors=self.model.state_dict(keep_vars=True).values(),
            ignored=[
                self,
                self.context,
                self.context.epochs,
                optimiser.state,
                optimiser.param_groups,
            ],
        )

    def _update_early_stopping(
        self, progress: CycleProgress, cycle: Cycle, accuracy: float | None, held_out: Sequence[int]
    ) -> None:
        if accuracy is None:
            raise ValueError("a cycle with patience needs a loss that returns an accuracy")
        monitored = self._compute_accuracy(held_out, cycle) if held_out else accuracy
        if monitored > progress.best_accuracy:
            progress.best_accuracy, progress.epochs_without_gain = monitored, 0
        else:
            progress.epochs_without_gain += 1

    def _update_best_weights(self, progress: CycleProgress, eer: float) -> None:
        if eer <= progress.lowest_eer:
            progress.lowest_eer, progress.best_epoch = float(eer), len(self.context.epochs)
            progress.best_weights = deepcopy(self.model.state_dict())

    def train_epoch(self, cycle: Cycle, epoch: int, rows: Indices) -> dict[str, float]:
        """Train the zero-based `epoch` of `cycle` on the images at the indices `rows`.

        Returns the mean of each of the loss's metrics, by name.
        """
        self.model.train()
        for layer in self._frozen:
            layer.training = False
        batches = self.batches(self.learning.writers[rows])
        order = torch.from_numpy(rows)[torch.cat(list(batches))].to(self.hardware.device)
        totals = []
        for index, batch in enumerate(order.split([len(batch) for batch in batches])):
            self._set_rates(cycle, epoch + index / len(batches))
            totals.append(self.step(batch, cycle) * len(batch))
        for (
            layer
        ) in self._untrained_norms:  # undo `step`, so that the layers' attributes are stable
            layer.momentum = DEFAULT_MOMENTUM
        # Rounding keeps the last bits of a float sum from counting as an increase in accuracy.
        means = [round(total / len(order), 6) for total in torch.stack(totals).sum(0).tolist()]
        return dict(zip(self._metric_names, means, strict=True))

    def _set_rates(self, cycle: Cycle, epochs: float) -> None:
        scheduled = cycle.rate(epochs)
        for group, initial in zip(self.optimiser.param_groups, self.group_rates, strict=True):
            group["lr"] = scheduled * initial if cycle.relative else scheduled

    def step(self, batch: Tensor, cycle: Cycle) -> Tensor:
        """Run one update on the images at the indices `batch`, with the loss of `cycle`.

        Returns the loss's metrics, starting with the loss itself.
        """
        # Training on a small set may stop after a dozen steps. At the default momentum, a new
        # batch normalisation would still hold its initial statistics, so the momentum starts high.
        self.steps += 1
        momentum = max(3 / (self.steps + 2), DEFAULT_MOMENTUM)
        for layer in self._untrained_norms:
            layer.momentum = momentum
        metrics = self._compute_metrics(batch, cycle, self.augmentation)
        self._metric_names = list(metrics)
        self.optimiser.zero_grad()
        metrics["loss"].backward()
        if cycle.gradient_limit:
            groups = self.optimiser.param_groups
            parameters = [tensor for group in groups for tensor in group["params"]]
            nn.utils.clip_grad_norm_(parameters, cycle.gradient_limit)
        self.optimiser.step()
        return torch.stack(list(metrics.values())).detach()

    def _compute_metrics(
        self, batch: Tensor, cycle: Cycle, augmentation: Augmentation | None = None
    ) -> dict[str, Tensor]:
        inputs = [array.index_select(0, batch) for array in self.inputs]
        if augmentation:
            ink = to_network_input(inputs[0], torch.float32)
            inputs = [augmentation(ink).to(self.hardware.dtype)]
        elif self._has_canvas_inputs:
            inputs = [to_network_input(inputs[0], self.hardware.dtype)]
        with self.hardware.autocast():
            features = self.network(*inputs)
        result = cycle.loss(self.head(features.float()), self.writers[batch], self.forged[batch])
        if isinstance(result, Mapping):
            return {"loss": result["loss"], **result}
        metrics = result if isinstance(result, tuple) else (result,)
        return dict(zip(("loss", "accuracy"), metrics, strict=False))

    @torch.no_grad()
    def _compute_accuracy(self, rows: Sequence[int], cycle: Cycle) -> float:
        self.model.eval()
        batches = torch.tensor(rows, device=self.hardware.device).split(HELD_OUT_BATCH_SIZE)
        correct = [self._compute_metrics(ids, cycle)["accuracy"] * len(ids) for ids in batches]
        return round(float(torch.stack(correct).sum()) / len(rows), 6)
