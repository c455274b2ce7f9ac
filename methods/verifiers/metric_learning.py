"""Deep Multitask Metric Learning (Soleimani et al. 2016) and DDML (Hu et al. 2014).

PCA, then two tanh layers that learn to put a writer's references within a squared distance of
tau - 1 of each other, and beyond tau + 1 of other writers' signatures. The authors take one step
per pair. We take one per writer, with the sum of that writer's gradients divided by the square root
of their number, because the unscaled sum overshoots.
"""

from dataclasses import dataclass
from typing import override

import numpy as np

from bench.interfaces import (
    Enrolment,
    FloatArray,
    Indices,
    PositiveFloat,
    PositiveInt,
    Scorer,
    Trials,
)

from .members import SingleMemberVerifier
from .svm import MAX_POOL_SIZE

WEIGHT_DECAY = 0.01
MIN_RELATIVE_STD = 0.1  # of a retained principal component, relative to the largest


@dataclass
class Layer:
    """An affine map followed by tanh."""

    weights: FloatArray  # [inputs, outputs]
    bias: FloatArray


def compute_activations(layers: list[Layer], inputs: FloatArray) -> list[FloatArray]:
    """Return `inputs`, followed by the output of each of the `layers`."""
    activations = [inputs]
    for layer in layers:
        activations.append(np.tanh(activations[-1] @ layer.weights + layer.bias))
    return activations


class Pairs:
    """The pairs in a batch of `reference_count` references followed by `negative_count` negatives.

    Every two references form a pair, and each negative forms one with a reference.
    """

    def __init__(self, reference_count: int) -> None:
        from scipy.sparse import eye_array

        first, second = np.triu_indices(reference_count, 1)
        self.negative_count = max(len(first), 1)
        self.signs = np.repeat(np.array([1, -1], np.float32), [len(first), self.negative_count])
        negatives = np.arange(self.negative_count)
        first = np.append(first, negatives % reference_count)
        second = np.append(second, negatives + reference_count)
        identity = eye_array(reference_count + len(negatives), dtype=np.float32, format="csr")
        self.subtraction = identity[first] - identity[second]  # [pairs, batch]
        self.transposed_subtraction = self.subtraction.T


def descend_gradient(
    layers: list[Layer], inputs: FloatArray, pairs: Pairs, tau: float, step: float
) -> None:
    """Update `layers` by one `step` on the `pairs` in the batch `inputs`.

    A pair's loss is softplus(1 - sign * (tau - squared distance)) / 2. The gradient is written
    out, because autograd's overhead is several times the arithmetic of so small a network.
    """
    activations = compute_activations(layers, inputs)
    differences = pairs.subtraction @ activations[-1]
    violations = 1 - pairs.signs * (tau - np.vecdot(differences, differences))
    sigmoids = (1 + np.tanh(violations / 2)) / 2
    slopes = pairs.signs * sigmoids * (step / len(pairs.signs) ** 0.5)
    gradient = pairs.transposed_subtraction @ (slopes[:, None] * differences)
    for depth, layer in reversed(list(enumerate(layers))):
        affine_gradient = gradient * (1 - np.square(activations[depth + 1]))
        if depth:
            gradient = affine_gradient @ layer.weights.T
        layer.weights *= 1 - step * WEIGHT_DECAY
        layer.weights -= activations[depth].T @ affine_gradient
        layer.bias *= 1 - step * WEIGHT_DECAY
        layer.bias -= affine_gradient.sum(axis=0)


def fit_principal_axes(vectors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean of `vectors`, and their principal axes as [dim, components]."""
    mean = vectors.mean(axis=0)
    _, singular_values, axes = np.linalg.svd(vectors - mean, full_matrices=False)
    return mean, axes[singular_values >= MIN_RELATIVE_STD * singular_values[0]].T


class MetricLearning(SingleMemberVerifier):
    """The parameters and the training that DMML and DDML share."""

    width: PositiveInt = 250
    tau: PositiveFloat = 3.0
    step: PositiveFloat = 0.002
    passes: PositiveInt = 20

    @property
    def shared_layer_count(self) -> int:
        """How many of the two layers all writers share."""
        raise NotImplementedError

    @override
    def enrol(self, enrolment: Enrolment) -> Scorer:
        from scipy.spatial.distance import cdist

        vectors = self.select_member(enrolment.features)
        pool = enrolment.negatives[:MAX_POOL_SIZE]
        mean, axes = fit_principal_axes(vectors[pool])
        # Under the identity initialisation, further units would stay zero and get no gradient.
        width = min(self.width, axes.shape[1])

        def project_vectors(rows: FloatArray) -> FloatArray:
            return np.asarray((rows - mean) @ axes)

        def create_layer(depth: int) -> Layer:
            """Initialise a layer to the identity, as in DDML, which preserves distances."""
            weights = np.eye(width if depth else axes.shape[1], width, dtype=np.float32)
            return Layer(weights, np.zeros(width, np.float32))

        shared = [create_layer(depth) for depth in range(self.shared_layer_count)]
        networks = [
            shared + [create_layer(depth) for depth in range(len(shared), 2)]
            for _ in enrolment.references
        ]
        references = [project_vectors(vectors[rows]) for rows in enrolment.references]
        negatives = project_vectors(vectors[pool])
        pairs_by_count = {count: Pairs(count) for count in set(map(len, references))}
        rng = np.random.default_rng(enrolment.seed)
        for _ in range(self.passes):
            for writer in rng.permutation(len(networks)).tolist():
                pairs = pairs_by_count[len(references[writer])]
                others = rng.choice(enrolment.others(writer, pool), pairs.negative_count)
                inputs = np.concatenate([references[writer], negatives[others]])
                descend_gradient(networks[writer], inputs, pairs, self.tau, self.step)

        def score_trials(trials: Trials) -> FloatArray:
            queries = project_vectors(self.select_member(trials.features))

            def score_writer(writer: int, rows: Indices) -> FloatArray:
                enrolled = compute_activations(networks[writer], references[writer])[-1]
                embedded = compute_activations(networks[writer], queries[rows])[-1]
                return np.asarray(-cdist(embedded, enrolled).min(axis=1))

            return trials.score_per_writer(score_writer)

        return score_trials


class Dmml(MetricLearning):
    """Minus the minimum distance to a reference, under a shared and then a per-writer layer."""

    process_safe = True

    @property
    @override
    def shared_layer_count(self) -> int:
        return 1


class Ddml(MetricLearning):
    """As `dmml`, with both layers shared or both per writer."""

    process_safe = True

    shared: bool = True

    @property
    @override
    def shared_layer_count(self) -> int:
        return 2 if self.shared else 0
