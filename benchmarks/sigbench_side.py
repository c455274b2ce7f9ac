"""sigbench's side of the comparison with the peer."""

import numpy as np

from bench import Context
from bench.interfaces import Enrolment, Trials, group_indices
from bench.plugins import registry


def make_cpu_context(precision="auto"):
    return Context(device="cpu", precision=precision)


def make_fold(features, owners, genuine):
    """The first 10 genuine rows of each writer are references, and the other rows queries."""
    references = np.concatenate([rows[genuine[rows]][:10] for _, rows in group_indices(owners)])
    queries, rows = np.setdiff1d(np.arange(len(owners)), references), np.arange(len(references))
    by_writer = np.split(rows, owners.max() + 1)
    enrolment = Enrolment(
        features[None, references], owners[references], by_writer, rows, None, None, 0
    )
    trials = Trials(features[None, queries], None, owners[queries], np.arange(len(queries)))
    return enrolment, trials, genuine[queries]


def compute_sigbench_scores(enrolment, trials):
    # sigver weighs a negative 1, where balanced classes weigh it about a half.
    return registry.resolve_verifier("rbf-svm[cost=2]").plugin.enrol(enrolment)(trials)
