"""Methods defined by a torch module and a loss. torch is imported only when a method runs."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, override

import numpy as np
from annotated_types import Ge

from bench.errors import InputError
from bench.interfaces import (
    Context,
    Extractor,
    GrayscaleImage,
    ImageSequence,
    Indices,
    LearningSet,
    Method,
    PositiveFloat,
    PositiveInt,
    Rehearsal,
    StateDict,
)

from ..common.pretrained import create_architecture
from .canvas import Canvas
from .cycles import Cycle, HalfCosine, LossValue

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from .extractor import NetworkExtractor
    from .trainer import Trainer

DEFAULT_RATE = 1e-3


class TrainedNetwork(Method):
    """Fits and restores a network from the hooks below. It has no parameters of its own."""

    uses_device = True

    # True is faster, but the module must then take channels-last maps and bfloat16 weights.
    fast_weights: ClassVar[bool] = False
    # True keeps the epoch with the lowest EER on the validation writers, if there are any.
    keeps_best_epoch: ClassVar[bool] = False

    @abstractmethod
    def network(self) -> nn.Module:
        """Create a module from ink, float[images, 1, height, width], to features [images, dim]."""

    @abstractmethod
    def fit_canvas(self, learning: LearningSet) -> Canvas:
        """Return the `Canvas` that preprocesses scans, fitted on the `learning` images."""

    @abstractmethod
    def optimiser(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        """Create the optimiser for `parameters`: the network's, followed by the head's."""

    @abstractmethod
    def batches(self, writers: Indices) -> Sequence[Tensor]:
        """Return one epoch's batches, as indices into the training images' `writers`."""

    @abstractmethod
    def schedule(self) -> Sequence[Cycle]:
        """Return the training cycles. The snapshots of the last `members()` cycles are retained."""

    def head(self, dim: int, writers: int) -> nn.Module:
        """Create the layers from `dim` features to the loss's input (default: `writers` logits)."""
        from torch import nn

        return nn.Linear(dim, writers)

    def augmentation(self) -> Callable[[Tensor], Tensor] | None:
        """Return the random transform that is applied to each training batch, if any."""
        return None

    def select_held_out(self, learning: LearningSet) -> Sequence[int]:
        """Return the indices into `learning` that are reserved for early stopping."""
        return ()

    def create_snapshot(self, network: nn.Module) -> nn.Module:
        """Return a copy of `network` for extraction only."""
        return deepcopy(network).eval()

    def create_blank_snapshot(self) -> nn.Module:
        """Create a module into which a snapshot's saved weights can be loaded."""
        return self.create_snapshot(create_architecture(self.network))

    def create_trainer(self, canvas: Canvas, learning: LearningSet, context: Context) -> Trainer:
        """Create a network with `context.seed`, and its trainer for `learning` on `canvas`."""
        import torch

        from .modes import use_eval_mode
        from .trainer import Trainer

        torch.manual_seed(context.seed)
        network = self.network()
        with torch.no_grad(), use_eval_mode(network):
            shape = network(torch.zeros(2, 1, canvas.height, canvas.width)).shape
        if len(shape) != 2:
            raise ValueError(f"network output {list(shape)} is not [images, dim]; flatten it")
        head = self.head(shape[1], int(learning.writers.max()) + 1)
        if self.fast_weights:
            network.to(memory_format=torch.channels_last)
        pixels, augmentation = canvas.draw_images(learning.images), self.augmentation()
        return Trainer(
            network, head, self.optimiser, pixels, learning, context, self.batches, augmentation
        )

    @override
    def fit(self, learning: LearningSet, context: Context) -> Extractor:
        canvas = self.fit_canvas(learning)
        trainer = self.create_trainer(canvas, learning, context)
        validate = None
        if self.keeps_best_epoch and learning.validation:
            validate = partial(self._compute_validation_eer, canvas, learning.validation, context)
        held_out = self.select_held_out(learning)
        trained = trainer.train(self.schedule(), held_out, validate, context.checkpoints)
        snapshots = [self.create_snapshot(network) for network in trained]
        return self.create_extractor(canvas, snapshots[-self.members() :], context)

    def _compute_validation_eer(
        self, canvas: Canvas, validation: LearningSet, context: Context, network: nn.Module
    ) -> float:
        from .validation import compute_validation_eer

        extractor = self.create_extractor(canvas, [self.create_snapshot(network)], context)
        return compute_validation_eer(extractor, validation, self.compares_pairs)

    def create_extractor(
        self, canvas: Canvas, members: Sequence[nn.Module], context: Context
    ) -> NetworkExtractor:
        """Create the extractor that runs `members` on `canvas`, on the hardware of `context`."""
        from .extractor import NetworkExtractor

        return NetworkExtractor(canvas, members, context, self.fast_weights)

    @override
    def restore(self, state: StateDict, context: Context) -> Extractor:
        from .extractor import load_members

        members = [self.create_blank_snapshot() for _ in range(self.members())]
        return self.create_extractor(Canvas.restore(state), load_members(state, members), context)

    @override
    def preview_inputs(self, images: ImageSequence) -> Sequence[GrayscaleImage]:
        """Draw `images` on a canvas that is fitted to them instead of to a learning set."""
        writers, forged = np.zeros(len(images), np.intp), np.zeros(len(images), bool)
        return list(self.fit_canvas(LearningSet(images, writers, forged)).draw_images(images))

    @override
    def members(self) -> int:
        return len(self.schedule())

    def estimate_processed_images(self, image_count: int) -> int:
        """Estimate the images processed over all epochs, for a learning set of `image_count`."""
        cycles = enumerate(self.schedule())
        return image_count * sum(cycle.estimate_epoch_count(index == 0) for index, cycle in cycles)

    @override
    def rehearse(self, sample: LearningSet, context: Context) -> Rehearsal:
        if not self.estimate_processed_images(len(sample.writers)):
            return Rehearsal(self.fit(sample, context))
        canvas = self.fit_canvas(sample)
        trainer = self.create_trainer(canvas, sample, context)
        batch, cycle = self.batches(sample.writers)[0], self.schedule()[0]
        for _ in range(2):  # the first step includes initialisation, so only the second is used
            start_time = time.perf_counter()
            trainer.step(batch.to(trainer.hardware.device), cycle).tolist()
            image_time = (time.perf_counter() - start_time) / len(batch)
        members = [self.create_snapshot(trainer.network)] * self.members()
        extractor = self.create_extractor(canvas, members, context)
        return Rehearsal(
            extractor, lambda count: image_time * self.estimate_processed_images(count)
        )


class NetworkMethod(TrainedNetwork):
    """Implement `network`, and `loss` unless it is cross-entropy over the writers.

    It trains with AdamW on shuffled batches. The learning rate decays from `rate` to 0 along a half
    cosine. If you override `optimiser`, each parameter group decays from its initial rate.
    """

    keeps_best_epoch = True

    height: PositiveInt = 150
    width: PositiveInt = 220
    epochs: PositiveInt = 30
    rate: PositiveFloat = DEFAULT_RATE
    batch: Annotated[int, Ge(4)] = 32

    def loss(self, outputs: Any, writers: Tensor, forged: Tensor) -> LossValue:
        """Return a batch's mean loss, alone or with an accuracy from 0 to 1 for the curves.

        To log further metrics, return a dict of scalar tensors that holds "loss".

        Args:
            outputs: The head's output for the batch.
            writers: Each image's writer, numbered from 0.
            forged: Whether each image is a forgery of that writer.
        """
        from .losses import compute_classification_loss

        return compute_classification_loss(outputs, writers, forged)

    @override
    def fit_canvas(self, learning: LearningSet) -> Canvas:
        return Canvas.from_images(learning.images, self.height, self.width)

    @override
    def optimiser(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        from torch.optim import AdamW

        return AdamW(parameters, self.rate)

    @override
    def batches(self, writers: Indices) -> Sequence[Tensor]:
        from .batches import make_shuffled_batches

        return make_shuffled_batches(writers, self.batch)

    @override
    def schedule(self) -> Sequence[Cycle]:
        return [Cycle(self.loss, self.epochs, HalfCosine(1, self.epochs), relative=True)]

    @override
    def create_trainer(self, canvas: Canvas, learning: LearningSet, context: Context) -> Trainer:
        from .trainer import get_group_rates

        trainer = super().create_trainer(canvas, learning, context)
        if self.rate != DEFAULT_RATE and all(cycle.relative for cycle in self.schedule()):
            halved = replace(self, rate=self.rate / 2).optimiser(trainer.model.parameters())
            if get_group_rates(halved) == trainer.group_rates:
                raise InputError(
                    f"rate={self.rate} would have no effect, because {type(self).__name__}"
                    f".optimiser sets the rates {trainer.group_rates}; use self.rate there"
                )
        return trainer

    @override
    def pretrained_weights(self) -> StateDict:
        """Return the tensors that are equal in two new networks, and so are not random."""
        import torch

        with torch.random.fork_rng(devices=[]):
            networks = self.network(), self.network()
        first, second = (dict([*net.named_parameters(), *net.named_buffers()]) for net in networks)
        return {
            name: weights.detach().float().cpu().numpy()
            for name, weights in first.items()
            if not torch.nn.parameter.is_lazy(weights) and weights.equal(second[name])
        }
