"""Layers that torch lacks, or implements more slowly."""

from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn import functional

SLOPE_RANGE = (1 / 8, 1 / 3)  # RReLU's range in Xu et al. 2015


class NoiseLayer(nn.Module):
    """A layer that needs one random number for each activation.

    On a CPU, drawing them costs more than the convolutions. So a pool of numbers is drawn once,
    and every step reads it from a new random offset.
    """

    OFFSET_COUNT = 2**20

    def __init__(self) -> None:
        super().__init__()
        # The pool has a separate seed, so that resumed training regenerates the same pool.
        self._pool, self._seed = torch.empty(0), int(torch.randint(2**31, ()))

    @override
    def __getstate__(self) -> dict[str, Any]:
        """Return the state without the pool, which is a cache."""
        return vars(self) | {"_pool": torch.empty(0)}

    def transform_uniform(self, uniform: Tensor) -> Tensor:
        """Map `uniform` samples in [0, 1) to the layer's noise distribution."""
        raise NotImplementedError

    def sample_noise(self, inputs: Tensor) -> Tensor:
        """Return noise with the shape and strides of `inputs`."""
        required_size = inputs.numel() + self.OFFSET_COUNT
        if len(self._pool) < required_size:
            uniform = torch.rand(required_size, generator=torch.Generator().manual_seed(self._seed))
            self._pool = self.transform_uniform(uniform).to(inputs.device, inputs.dtype)
        offset = int(torch.randint(self.OFFSET_COUNT, ()))
        return self._pool.as_strided(inputs.shape, inputs.stride(), offset)


class RandomLeakyRelu(NoiseLayer):
    """nn.RReLU: a uniformly random slope per negative activation, and the mean in evaluation."""

    @override
    def transform_uniform(self, uniform: Tensor) -> Tensor:
        return SLOPE_RANGE[0] + uniform * (SLOPE_RANGE[1] - SLOPE_RANGE[0])

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return functional.leaky_relu(inputs, sum(SLOPE_RANGE) / 2)
        # max(sign, slope) is 1 on positive inputs and the slope elsewhere, without a branch.
        return inputs * inputs.detach().sign().clamp_min_(self.sample_noise(inputs))


class InputDropout(NoiseLayer):
    """nn.Dropout with this `probability`, for inputs too large to draw a number for each."""

    def __init__(self, probability: float) -> None:
        super().__init__()
        self.probability = probability

    @override
    def transform_uniform(self, uniform: Tensor) -> Tensor:
        return (uniform >= self.probability) / (1 - self.probability)

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.sample_noise(inputs) if self.training else inputs


class Heads(nn.ModuleDict):
    """Several heads on the same features, with their outputs by name."""

    @override
    def forward(self, features: Tensor) -> dict[str, Tensor]:
        return {name: head(features) for name, head in self.items()}


class LearnedScale(nn.Module):
    """Multiplies by one learned factor, which adapts much faster than a layer's weights."""

    def __init__(self) -> None:
        super().__init__()
        self.log_factor = nn.Parameter(torch.zeros(()))

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * (20 * self.log_factor).exp()


class SphereProjection(nn.Module):
    """Projects onto a sphere of diameter 1, as `siamese` models of format 1 do."""

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        return functional.normalize(inputs.float()) / 2
