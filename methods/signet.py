"""SigNet: Hafemann et al. 2017, arXiv 1705.05787.

The ink is centred by mass on a canvas, scaled to 170 x 242 and cropped at random to 150 x 220.
The paper picks a canvas for each dataset and crops ink that does not fit. We fit the canvas on the
learning images unless it is given. We also shrink oversize ink to the middle 150 x 220, since
extraction sees only that part.

`weights` loads a checkpoint of luizgh/sigver instead of training. The published ones learned
from GPDS-960 on a canvas of 952 x 1360, and keep that dataset's terms of use.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, override

from annotated_types import Ge

from bench.errors import InputError
from bench.interfaces import Context, Extractor, Indices, LearningSet, PositiveFloat, PositiveInt

from .networks.canvas import Canvas
from .networks.cycles import Cycle
from .networks.method import TrainedNetwork

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from .networks.layers import Heads

INPUT_SIZE = (150, 220)
SCALED_SIZE = (170, 242)
WEIGHT_DECAY = 1e-4


class SigNetTraining(TrainedNetwork):
    """The network and the training that SigNet and its variants share."""

    fast_weights = True
    forgery_weight: ClassVar[float] = 0.0

    canvas: str = "fitted"  # or HEIGHTxWIDTH in the scans' pixels, such as 952x1360
    epochs: PositiveInt = 60
    rate: PositiveFloat = 1e-3
    batch: Annotated[int, Ge(4)] = 32

    @override
    def check(self) -> None:
        self.parse_canvas_scale()

    def parse_canvas_scale(self) -> float | None:
        """Return the input pixels per scan pixel that `canvas` sets, or None if it is "fitted"."""
        if self.canvas == "fitted":
            return None
        sides = [int(side) if side.isdecimal() else 0 for side in self.canvas.split("x")]
        if len(sides) != 2 or not all(sides):
            raise InputError(f"cannot read canvas={self.canvas}: write HEIGHTxWIDTH, as 952x1360")
        return max(SCALED_SIZE[0] / sides[0], SCALED_SIZE[1] / sides[1])

    @override
    def fit_canvas(self, learning: LearningSet) -> Canvas:
        scale = self.parse_canvas_scale()
        return (
            Canvas(*INPUT_SIZE, scale)
            if scale
            else Canvas.from_images(learning.images, *INPUT_SIZE)
        )

    @override
    def network(self) -> nn.Module:
        from .networks.architectures import build_signet_trunk

        return build_signet_trunk()

    @override
    def head(self, dim: int, writers: int) -> Heads:
        from torch import nn

        from .networks.layers import Heads

        return Heads({"writer": nn.Linear(dim, writers), "forgery": nn.Linear(dim, 1)})

    @override
    def augmentation(self) -> Callable[[Tensor], Tensor]:
        from .networks.augmentation import RandomCrop

        return RandomCrop(
            (SCALED_SIZE[0] - INPUT_SIZE[0]) // 2, (SCALED_SIZE[1] - INPUT_SIZE[1]) // 2
        )

    @override
    def optimiser(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        from torch.optim import SGD

        return SGD(parameters, self.rate, 0.9, weight_decay=WEIGHT_DECAY, nesterov=True, fused=True)

    @override
    def batches(self, writers: Indices) -> Sequence[Tensor]:
        from .networks.batches import make_shuffled_batches

        return make_shuffled_batches(writers, self.batch)

    @override
    def schedule(self) -> Sequence[Cycle]:
        from .networks.losses import compute_writer_forgery_loss

        loss = partial(compute_writer_forgery_loss, weight=self.forgery_weight)
        return [Cycle(loss, self.epochs, self.make_step_schedule(self.epochs))]

    def make_step_schedule(self, epochs: int) -> Callable[[float], float]:
        """Return a schedule that divides `rate` by ten after each third of `epochs`."""
        return lambda epoch: self.rate * 0.1 ** (3 * int(epoch) // epochs)

    @override
    def create_snapshot(self, network: nn.Module) -> nn.Module:
        from .networks.architectures import fuse_for_inference

        return fuse_for_inference(network)

    @override
    def members(self) -> int:
        return 1


class SigNet(SigNetTraining):
    """SigNet, trained to classify writers or loaded from sigver (Hafemann et al. 2017)."""

    process_safe = True

    weights: Path | None = None

    @override
    def check(self) -> None:
        super().check()
        if self.weights:
            from .networks.sigver_checkpoint import load_sigver_checkpoint

            for name in ("epochs", "rate", "batch"):
                if getattr(self, name) != getattr(SigNet, name):
                    raise InputError(f"signet trains nothing when given weights; leave out {name}")
            load_sigver_checkpoint(self.weights)

    @override
    def describe_pretraining(self) -> str:
        return f"the sigver checkpoint {self.weights.name}" if self.weights else ""

    @override
    def fit(self, learning: LearningSet, context: Context) -> Extractor:
        if not self.weights:
            return super().fit(learning, context)
        from .networks.extractor import NetworkExtractor
        from .networks.sigver_checkpoint import load_sigver_checkpoint

        return NetworkExtractor(
            self.fit_canvas(learning), [load_sigver_checkpoint(self.weights)], context
        )

    @override
    def estimate_processed_images(self, image_count: int) -> int:
        return 0 if self.weights else super().estimate_processed_images(image_count)
