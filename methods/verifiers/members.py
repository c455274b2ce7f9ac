"""Verifiers that read one member of an ensemble."""

from typing import override

import numpy as np

from bench.interfaces import Features, FloatArray, Method, NonNegativeInt, Verifier


def check_member_count(method: Method, member: int) -> str | None:
    """Return a reason to decline if `method` lacks `member`, a 1-based index."""
    count = method.members()
    return f"needs member {member}, but the method has {count}" if member > count else None


class SingleMemberVerifier(Verifier):
    """A verifier that reads one member's features."""

    member: NonNegativeInt = 0  # 1-based; 0 selects the last

    def select_member(self, features: Features) -> FloatArray:
        """Return the [images, dim] slice of `features` that `member` selects."""
        return np.asarray(features[self.member - 1])

    @override
    def declines(self, method: Method) -> str | None:
        return check_member_count(method, self.member)
