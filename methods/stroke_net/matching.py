"""Differentiable point matching between the features that a cue computes for two images."""

from typing import NamedTuple, Self, override

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.interfaces import FloatArray

MIN_COST = 1e-3  # keeps the logarithm finite for a copy
IMAGE_GAIN = 1.3  # a cue that trains alone underweights its image scores for the fused sum


class PairCosts(NamedTuple):
    """The cues' costs of pairs of images, each as [cues, references, queries]."""

    total: FloatArray
    matching: FloatArray  # the total without the per-image terms


class Embedding(NamedTuple):
    """One cue's features of some images. Matching two points costs half their squared distance."""

    points: Tensor  # [..., images, points, dim]
    query_bias: Tensor  # [..., images]: an image's term in the cost of a pair, as its query
    reference_bias: Tensor  # its term as the reference

    @classmethod
    def from_features(cls, features: Tensor, dim: int) -> Self:
        """Unpack a cue's `features`, whose points have `dim` values each."""
        return cls(features[..., 2:].unflatten(-1, (-1, dim)), features[..., 0], features[..., 1])


def pack_features(points: Tensor, forged: Tensor, difficulty: Tensor) -> Tensor:
    """Pack a cue's outputs into one row per image, which `Embedding.from_features` unpacks.

    Args:
        points: Of shape [images, points, dim].
        forged: A forgery score per image. A pair's cost adds the query's minus the reference's.
        difficulty: A bias per image. A pair's cost adds that of both images.
    """
    query_bias, reference_bias = difficulty + forged, difficulty - forged
    return torch.cat([query_bias[:, None], reference_bias[:, None], points.flatten(1)], dim=1)


def compute_point_costs(references: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cost of each point's nearest neighbour in the other image, for all image pairs.

    Both arguments are [..., images, points, dim]. The results are for the points of `references`
    and for those of `queries`, each as [..., references, queries, points].
    """
    # Two more columns turn half a squared distance into one dot product.
    halves = [side.norm(dim=-1, keepdim=True) ** 2 / 2 for side in (references, queries)]
    left = torch.cat([-references, halves[0], torch.ones_like(halves[0])], dim=-1)
    right = torch.cat([queries, torch.ones_like(halves[1]), halves[1]], dim=-1)
    if left.requires_grad:
        return _find_min_products(right, left).transpose(-3, -2), _find_min_products(left, right)
    products = _compute_products(left, right)
    return products.amin(dim=-1).mT, products.amin(dim=-3)


def _compute_products(first: Tensor, second: Tensor) -> Tensor:
    """Return the dot products of all points, as [..., images, points, images, points]."""
    products = first.flatten(-3, -2) @ second.flatten(-3, -2).mT
    return products.view(*first.shape[:-1], *second.shape[-3:-1])


def _find_min_products(candidates: Tensor, points: Tensor) -> Tensor:
    """Return the minimum product of `points[j, k]` with any of `candidates[i]`, as [..., i, j, k].

    Only the minima have a gradient, so the full matrix is excluded from the backward pass.
    """
    with torch.no_grad():
        negated = _compute_products(-candidates, points)
        # Pooling finds the index of a maximum several times faster than `argmax` does.
        maps = negated.flatten(-2).flatten(0, -3)[:, None].permute(0, 3, 1, 2)
        nearest = functional.max_pool2d(maps, maps.shape[2:], return_indices=True)[1]
        nearest = nearest.reshape(negated.select(-3, 0).shape)
    rows = candidates.flatten(0, -2)
    starts = torch.arange(0, len(rows), candidates.shape[-2], device=rows.device)
    indices = starts.view(*nearest.shape[:-2], 1, 1) + nearest
    # Of all indexing operations, `index_select` has the fastest backward pass.
    selected = rows.index_select(0, indices.flatten()).view(*nearest.shape, -1)
    return (selected * points.unsqueeze(-4)).sum(dim=-1)


def scale_parameter(parameter: Tensor, initial: float) -> Tensor:
    """Reparametrise a scalar to start at `initial`, with six times the effective learning rate."""
    return initial + 6 * parameter


class Comparison(nn.Module):
    """Maps a cue's features, whose points have `dim` values, to costs in logits.

    Saved models store the names of its parameters and buffers as keys.
    """

    image_gain: Tensor  # multiplies the image scores in evaluation mode

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.log_scale, self.level = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        self.register_buffer("image_gain", torch.tensor(IMAGE_GAIN))

    def compute_image_costs(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return each image's term in the cost of a pair: as its reference, and as its query."""
        images = Embedding.from_features(features, self.dim)
        scale = self._get_scale() if self.training else self._get_scale() * self.image_gain
        return images.reference_bias * scale, images.query_bias * scale

    @override
    def forward(self, references: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return the total cost of each pair, and its point matching term.

        Both are [..., references, queries]. A genuine pair should have a negative total.
        """
        points = (Embedding.from_features(side, self.dim).points for side in (references, queries))
        reference_costs, query_costs = compute_point_costs(*points)
        log_mean = ((reference_costs + query_costs).mean(dim=-1) / 2).clamp_min(MIN_COST).log()
        matching = (log_mean - scale_parameter(self.level, -1)) * self._get_scale()
        reference_terms = self.compute_image_costs(references)[0][..., None]
        query_terms = self.compute_image_costs(queries)[1][..., None, :]
        return matching + reference_terms + query_terms, matching

    def _get_scale(self) -> Tensor:
        return scale_parameter(self.log_scale, 2).exp()
