"""The losses, each a mean over the batch.

`outputs` is [images, writers], `writers` holds each image's writer, and `forged` says whether the
image is a forgery of that writer. Those that take `forged` also return an accuracy, and so can be
a cycle's loss as they are.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional


def compute_accuracy(outputs: Tensor, writers: Tensor) -> Tensor:
    """Return the fraction of rows of `outputs` whose argmax equals `writers`."""
    return (outputs.argmax(dim=1) == writers).float().mean()


def compute_squared_hinge(outputs: Tensor, writers: Tensor) -> Tensor:
    """Compute equation 1 of Masoudnia et al. The targets are +1 at `writers`, and -1 elsewhere."""
    targets = torch.full_like(outputs, -1).scatter_(1, writers[:, None], 1)
    violations = (0.5 - targets * outputs).clamp_min(0)
    return violations.square().sum(dim=1).mean()


def compute_cauchy_schwarz(outputs: Tensor, writers: Tensor, norm_of: str = "softmax") -> Tensor:
    """Compute equation 4: cross-entropy plus the log of a norm.

    If `norm_of` is "softmax", as in Janocha and Czarnecki, this equals -log cos(target, softmax).
    If it is "logits", the loss has no minimum.
    """
    vectors = outputs.softmax(dim=1) if norm_of == "softmax" else outputs
    log_norms = vectors.square().sum(dim=1).log() / 2
    return functional.cross_entropy(outputs, writers) + log_norms.mean()


def compute_multi_loss(
    outputs: Mapping[str, Tensor], writers: Tensor, weights: Mapping[str, float], csd_norm: str
) -> tuple[Tensor, Tensor]:
    """Compute equation 6, and the accuracy of the head with the largest weight.

    The keys of `outputs` and `weights` are the losses' names: ce, hinge and csd. `csd_norm` is
    passed to `compute_cauchy_schwarz` as `norm_of`.
    """

    def compute_term(name: str) -> Tensor:
        if name == "csd":
            return compute_cauchy_schwarz(outputs[name], writers, csd_norm)
        loss = compute_squared_hinge if name == "hinge" else functional.cross_entropy
        return loss(outputs[name], writers)

    dominant = max(weights, key=weights.__getitem__)
    total = torch.stack([weight * compute_term(name) for name, weight in weights.items()]).sum()
    return total, compute_accuracy(outputs[dominant], writers)


def compute_classification_loss(
    outputs: Tensor, writers: Tensor, forged: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute cross-entropy and accuracy over the genuine images, ignoring `forged` ones."""
    weights = ~forged / (~forged).sum().clamp_min(1)
    losses = functional.cross_entropy(outputs, writers, reduction="none")
    return (losses * weights).sum(), ((outputs.argmax(dim=1) == writers) * weights).sum()


def compute_writer_forgery_loss(
    outputs: Mapping[str, Tensor], writers: Tensor, forged: Tensor, weight: float
) -> tuple[Tensor, Tensor]:
    """Compute equation 4 of Hafemann et al. from `outputs["writer"]` and `outputs["forgery"]`.

    `weight` is that of the forgery loss.
    """
    writer_loss, writer_accuracy = compute_classification_loss(outputs["writer"], writers, forged)
    logits = outputs["forgery"][:, 0]
    forgery_loss = functional.binary_cross_entropy_with_logits(logits, forged.float())
    return (1 - weight) * writer_loss + weight * forgery_loss, writer_accuracy


def contrastive(features: Tensor, writers: Tensor, forged: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the contrastive loss at margin 1 over all pairs of `features`, and the accuracy.

    A pair is accepted below a distance of 0.5. Matching pairs carry half the weight, and random
    and skilled pairs share the other half.
    """
    distances, matching, skilled, random = _classify_pairs(features, writers, forged)
    negative_weights = _to_weights(_to_weights(random) + _to_weights(skilled))
    weights = (negative_weights + _to_weights(matching)) / 2
    losses = torch.where(matching, distances, (1 - distances).clamp_min(0)).square()
    return (weights * losses).sum(), (weights * (matching == (distances < 0.5))).sum()


def logistic_pairs(features: Tensor, writers: Tensor, forged: Tensor) -> tuple[Tensor, Tensor]:
    """Compute a logistic loss on the log distance of all pairs of `features`, and the accuracy.

    The gradient vanishes for pairs far on the correct side of 0.5, so a writer's features do not
    collapse to a single point.
    """
    distances, *masks = _classify_pairs(features, writers, forged)
    return compute_logistic_pair_loss(6 * (0.5 / distances).log(), *masks)


def compute_logistic_pair_loss(
    logits: Tensor, matching: Tensor, skilled: Tensor, random: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute the logistic loss of the pairs' `logits`, and the fraction of correct signs.

    The `matching` pairs weigh as much as the `skilled` ones, and the `random` ones 0.3 of that.
    """
    weights = _to_weights(matching) + _to_weights(skilled) + 0.3 * _to_weights(random)
    losses = functional.softplus(torch.where(matching, -logits, logits))
    return (weights * losses).sum(), (_to_weights(weights) * (matching == (logits > 0))).sum()


def compute_co_tuplet_loss(
    embeddings: Tensor, writers: Tensor, forged: Tensor, margin: float
) -> Tensor:
    """Compute Huang and Lu's co-tuplet loss, summed over the parts of [images, parts, dim].

    Every genuine image is an anchor, if the batch has other genuine signatures and forgeries of
    its writer. A term that is satisfied by more than `margin` is dropped.
    """
    squares = _compute_squared_distances(embeddings.transpose(0, 1))
    same_writer = _mask_same_writer(writers) & ~forged[:, None]
    genuine, forgeries = same_writer & ~forged, same_writer & forged
    farthest_genuine = squares.masked_fill(~genuine, 0).amax(dim=2, keepdim=True)
    nearest_forgery = squares.masked_fill(~forgeries, 1e4).amin(dim=2, keepdim=True)
    violations = torch.where(genuine, squares - nearest_forgery, farthest_genuine - squares)
    anchors = genuine.any(dim=1) & forgeries.any(dim=1)
    terms = violations.masked_fill(~same_writer | (violations < -margin), -torch.inf)
    losses = functional.pad(terms, (1, 0)).logsumexp(dim=2)  # the padded 0 is the 1 in log(1 + ...)
    return (losses * _to_weights(anchors)).sum()


def compute_nt_xent(features: Tensor, writers: Tensor, temperature: float) -> Tensor:
    """Compute the cross-entropy of each same-writer cosine among the cosines to other writers."""
    directions = functional.normalize(features)
    logits = directions @ directions.T / temperature
    negatives = logits.masked_fill(writers[:, None] == writers, -1e4).logsumexp(1, keepdim=True)
    return (functional.softplus(negatives - logits) * _to_weights(_mask_same_writer(writers))).sum()


def compute_triplet_loss(features: Tensor, writers: Tensor, margin: float) -> Tensor:
    """Compute the mean loss of semi-hard triplets: correctly ordered, by less than `margin`."""
    distances = _compute_squared_distances(functional.normalize(features)).clamp_min(1e-8).sqrt()
    gaps = distances[:, None, :] - distances[:, :, None]  # [anchor, same writer, other writer]
    triplets = _mask_same_writer(writers)[:, :, None] & (writers[:, None] != writers)[:, None, :]
    return ((margin - gaps) * _to_weights(triplets & (gaps > 0) & (gaps < margin))).sum()


def _mask_same_writer(writers: Tensor) -> Tensor:
    """Return the mask of pairs of distinct images with the same writer."""
    return (writers[:, None] == writers).fill_diagonal_(False)


def _compute_squared_distances(features: Tensor) -> Tensor:
    squares = features.square().sum(dim=-1)
    return squares[..., None] + squares[..., None, :] - 2 * features @ features.mT


def _classify_pairs(features: Tensor, writers: Tensor, forged: Tensor) -> tuple[Tensor, ...]:
    """Return the pairwise distances, and the masks of matching, skilled and random pairs."""
    distances = _compute_squared_distances(features).clamp_min(1e-8).sqrt()
    same_writer = writers[:, None] == writers
    both_genuine = ~forged[:, None] & ~forged
    matching, random = (same_writer & both_genuine).triu(1), ~same_writer & both_genuine
    return distances, matching, same_writer & (forged[:, None] ^ forged), random


def _to_weights(weights: Tensor) -> Tensor:
    """Normalise a mask or `weights` to a sum of 1. An all-zero input stays zero."""
    return weights / weights.sum().clamp_min(1)
