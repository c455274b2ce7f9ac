"""ProtoSig: de Moura et al., as in kdMoura/proto_hsv.

It is the dichotomy with harder negatives. Instead of other writers' signatures it takes
prototypes, which are the centres of k-means clusters, and of those the nearest to each writer.
"""

from typing import override

import numpy as np

from bench.interfaces import FloatArray, Indices, PositiveInt, group_indices

from ..common.vectors import compute_inverse_std, compute_squared_distances
from .dichotomy import Dichotomy

MAX_PROTOTYPES = 150  # the authors' value for GPDS
MAX_CLUSTERED_NEGATIVES = 5000


class ProtoSig(Dichotomy):
    """The dichotomy, with the k-means centres nearest to each writer as that writer's negatives."""

    process_safe = True

    prototypes: PositiveInt | None = None  # if not given, a third of the negatives' writers
    nearest: PositiveInt = 6

    @override
    def select_impostors(
        self, vectors: FloatArray, owners: Indices, pairs: Indices, rng: np.random.RandomState
    ) -> FloatArray:
        from sklearn.cluster import KMeans

        writers = dict(group_indices(owners))
        count = self.prototypes or int(np.clip(len(writers) // 3, 2, MAX_PROTOTYPES))
        sample = vectors[:MAX_CLUSTERED_NEGATIVES]
        factor = compute_inverse_std(sample)
        clusters = KMeans(min(count, len(sample)), n_init=1, random_state=rng)
        centres = clusters.fit(sample * factor).cluster_centers_

        anchors, indices = np.unique(owners[pairs[0]], return_inverse=True)
        means = np.stack([vectors[writers[writer]].mean(axis=0) for writer in anchors.tolist()])
        by_distance = compute_squared_distances(means * factor, centres).argsort(axis=1)
        ranks = rng.randint(min(self.nearest, len(centres)), size=len(indices))
        return np.asarray(centres[by_distance[indices, ranks]] / factor)
