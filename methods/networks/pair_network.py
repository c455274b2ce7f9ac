"""The torch code of `PairMethod`: forming pairs within a batch, their loss, and scoring."""

from typing import cast, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.interfaces import Features, FloatArray, ImageSequence

from .batches import WRITER_GROUP_SIZE
from .extractor import NetworkExtractor
from .trainer import to_network_input

# Image i is paired with image i - offset. A writer's images are consecutive in a batch, so the
# first partner usually has the same writer, and the second a different one.
PAIR_OFFSETS = (1, WRITER_GROUP_SIZE)


class BatchPairNetwork(nn.Module):
    """Computes a logit for each image of a batch and each of its partners as the query."""

    def __init__(self, pair_network: nn.Module) -> None:
        super().__init__()
        self.pair_network = pair_network

    @override
    def forward(self, ink: Tensor) -> Tensor:
        pairs = torch.cat([torch.cat([ink, ink.roll(offset, 0)], dim=1) for offset in PAIR_OFFSETS])
        return cast(Tensor, self.pair_network(pairs).reshape(len(PAIR_OFFSETS), len(ink)).T)


def compute_pair_loss(logits: Tensor, writers: Tensor, forged: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the logistic loss and the accuracy of the `logits` from `BatchPairNetwork`.

    A pair matches if its `writers` are equal and neither image is `forged`. Matching and other
    pairs each carry half the weight, and a pair of two forgeries is ignored.
    """
    partner_writers, partner_forged = (
        torch.stack([labels.roll(offset) for offset in PAIR_OFFSETS], dim=1)
        for labels in (writers, forged)
    )
    matching = (partner_writers == writers[:, None]) & ~partner_forged & ~forged[:, None]
    negative = ~matching & ~(partner_forged & forged[:, None])
    weights = (matching / matching.sum().clamp_min(1) + negative / negative.sum().clamp_min(1)) / 2
    losses = functional.binary_cross_entropy_with_logits(logits, matching.float(), reduction="none")
    return (weights * losses).sum(), (weights * (matching == (logits > 0))).sum()


class PairExtractor(NetworkExtractor):
    """An image's features are its canvas, and the network runs when two are compared."""

    @override
    def extract(self, images: ImageSequence) -> Features:
        return self.canvas.draw_images(images).reshape(1, len(images), -1).astype(np.float32)

    @override
    @torch.inference_mode()
    def compare(self, references: FloatArray, queries: FloatArray) -> FloatArray:
        pixels = torch.from_numpy(np.stack([references, queries], axis=1)).to(self.hardware.device)
        pairs = to_network_input(pixels, self.hardware.dtype)
        pairs = pairs.reshape(-1, 2, self.canvas.height, self.canvas.width)
        network = cast(BatchPairNetwork, self.members[-1]).pair_network
        with self.hardware.autocast():
            return cast(FloatArray, network(pairs).flatten().float().cpu().numpy())
