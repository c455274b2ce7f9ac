"""Muon for the convolutions, which learns faster here than AdamW, and AdamW for the rest."""

from typing import override

import torch
from torch import Tensor

from .model import PageNetwork

LEARNING_RATE = 4e-3
MOMENTUM = 0.95
WARMUP_STEPS = 100  # steps
DECAY_FRACTION = 0.7  # the final fraction of the steps, over which the rate falls to zero


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al. 2024) for channels-last kernels, with updates as large as AdamW's.

    torch's own Muon computes in bfloat16, which is ten times slower on many CPUs.
    """

    def __init__(self, kernels: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": learning_rate, "weight_decay": weight_decay})

    @override
    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]  # closures are not supported
        (group,) = self.param_groups
        for kernel in group["params"]:
            matrix, gradient = (x.permute(0, 2, 3, 1).flatten(1) for x in (kernel, kernel.grad))
            mean = self.state[kernel].setdefault("mean", torch.zeros_like(gradient))
            mean.lerp_(gradient, 1 - MOMENTUM)
            update = _compute_orthogonal_update(gradient.lerp(mean, MOMENTUM))
            matrix.mul_(1 - group["lr"] * group["weight_decay"])
            matrix.sub_(update, alpha=group["lr"] * 0.2 * max(matrix.shape) ** 0.5)


def _compute_orthogonal_update(matrix: Tensor) -> Tensor:
    """Bring the singular values of a wide `matrix` close to 1 in five Newton-Schulz steps."""
    matrix = matrix / matrix.norm().clamp_min(1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


class ScheduledOptimiser:
    """Updates a channels-last network, with a schedule that ends after a number of steps."""

    def __init__(self, network: PageNetwork, steps: int) -> None:
        self.network = network
        muon_parameters = {
            name: weight
            for name, weight in network.named_parameters()
            if weight.ndim == 4 and not name.startswith(("down.0.", "head."))
        }
        adamw_parameters = [
            weight for name, weight in network.named_parameters() if name not in muon_parameters
        ]
        self.optimisers = [
            Muon(list(muon_parameters.values()), LEARNING_RATE, weight_decay=0.03),
            torch.optim.AdamW(
                adamw_parameters, LEARNING_RATE, (0.9, 0.98), weight_decay=0.01, fused=True
            ),
        ]
        self.schedules = [
            torch.optim.lr_scheduler.LambdaLR(
                optimiser,
                lambda step: min((step + 1) / WARMUP_STEPS, 1, (1 - step / steps) / DECAY_FRACTION),
            )
            for optimiser in self.optimisers
        ]

    def step(self) -> None:
        """Apply the gradients, and clear them."""
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1, foreach=True)
        for optimiser, schedule in zip(self.optimisers, self.schedules, strict=True):
            optimiser.step()
            schedule.step()
        self.network.zero_grad()
