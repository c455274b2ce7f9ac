"""Generated cursive writing, for the synthetic set and for training the page network.

A signature is an action plan: virtual targets, arranged as pseudo-letters. The trajectory is a sum
of overlapping circular strokes with lognormal speed (Plamondon's sigma-lognormal model).
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import RandomState  # its streams are frozen, unlike Generator's
from numpy.typing import NDArray
from scipy.special import ndtr

from ..interfaces import FloatArray

# Each stroke is (x, y, arc angle): its target in x-heights, and its arc in radians.
LOWERCASE_LETTERS = (
    ((0.6, 1.1, 0.9), (0.2, 0.9, 2.2), (0.6, -0.1, 1.5)),
    ((0.9, 2.6, 0.8), (0.4, 2.3, 2.0), (0.6, -0.2, 0.7)),
    ((0.4, 1.2, 0.5), (0.5, -0.1, 0.6)),
    ((0.4, 1.1, -0.4), (0.3, -0.1, -0.3), (0.9, 1.1, -0.8), (1.0, -0.1, 0.3)),
    ((0.9, 1.1, -0.7), (0.1, 0.1, 1.8), (0.9, 1.1, 1.6), (1.0, -0.1, 0.6)),
    ((0.8, 1.0, -0.6), (0.2, 0.1, 1.8), (0.9, 1.1, 1.2), (0.6, -1.9, -0.4), (0.1, -1.3, -2.0)),
    ((0.9, 2.6, 0.8), (0.3, 2.1, 1.6), (0.3, -0.2, 0.0), (0.9, 1.1, -0.8), (1.1, -0.1, 0.4)),
    ((0.5, 1.3, 0.4), (0.9, 0.1, -0.9), (0.3, 0.0, -1.4)),
    ((0.3, 1.1, 0.3), (0.4, -0.1, 0.9), (0.9, 1.1, 0.7), (1.0, -0.1, 0.6)),
)
UPPERCASE_LETTERS = (
    ((0.0, 0.0, 0.0), (1.3, 3.6, 0.5), (1.6, -0.3, 0.2), (0.2, 1.3, 1.4), (2.2, 1.0, -0.4)),
    ((0.8, 3.2, 0.0), (0.3, -0.4, -0.2), (0.4, 3.2, -1.0), (1.9, 2.6, -2.0), (0.5, 1.4, -1.5)),
    ((0.0, 0.2, 0.0), (1.8, 3.5, 0.9), (0.7, 2.5, 2.2), (1.6, 0.3, -1.2), (-0.2, 0.4, -1.9)),
    ((0.0, 0.0, 0.0), (0.7, 3.4, 0.3), (1.0, 0.4, 0.2), (1.9, 3.3, 0.3), (2.1, -0.2, 0.4)),
    ((1.4, 2.3, 0.0), (1.6, 3.5, 2.0), (-0.1, 1.2, 1.5), (1.6, 0.0, 1.9)),
    ((1.0, 0.0, 0.0), (0.6, 3.6, -1.5), (1.4, 2.6, -1.8), (0.7, -2.0, -0.3), (0.0, -0.8, -2.0)),
)


@dataclass(frozen=True)
class ActionPlan:
    """The strokes of a signature."""

    targets: NDArray[Any]  # complex
    arc_angles: FloatArray
    pen_up: NDArray[np.bool_]  # the stroke to this target leaves no ink
    delays: FloatArray  # of each stroke's onset, relative to a constant period
    overlap: float  # of successive strokes; more of it rounds the corners
    slant: float

    def perturb(self, random: RandomState, amount: float) -> Self:
        """Add noise from `random`. An `amount` of 1 is a writer's natural variation."""
        noise = amount * random.standard_normal((6, len(self.targets)))
        drift = np.cumsum(0.05 * noise[4] + 0.025j * noise[5])
        return replace(
            self,
            targets=self.targets + 0.09 * noise[0] + 0.11j * noise[1] + drift,
            arc_angles=self.arc_angles + 0.16 * noise[2],
            delays=self.delays + 0.05 * noise[3],
            overlap=self.overlap * float(np.exp(0.07 * amount * random.standard_normal())),
            slant=self.slant + 0.045 * amount * random.standard_normal(),
        )


def sample_action_plan(random: RandomState) -> ActionPlan:
    """Sample a name of one or two words from `random`, often with a flourish under it."""
    strokes: list[tuple[complex, float, bool]] = []
    left, spacing = 0.0, random.uniform(0.9, 1.4)
    for _ in range(random.randint(1, 3)):
        indices = random.randint(len(LOWERCASE_LETTERS), size=random.randint(3, 6))
        initial = UPPERCASE_LETTERS[random.randint(len(UPPERCASE_LETTERS))]
        for letter_index, letter in enumerate([initial, *(LOWERCASE_LETTERS[n] for n in indices)]):
            size = random.uniform(0.8, 1.25)
            for stroke_index, (x, y, arc_angle) in enumerate(letter):
                target = complex(left + x * spacing, y * size)
                strokes.append((target, arc_angle, letter_index == stroke_index == 0))
            left += spacing * max(x for x, _, _ in letter)
        strokes.append((complex(left + 0.8, random.uniform(0.2, 1)), 0.8, False))
        left += 1.4
    if random.rand() < 0.6:  # a flourish back under the name
        strokes.append((complex(left * random.uniform(0, 0.4), -1.4), -0.4, random.rand() < 0.4))
        strokes.append((complex(left * random.uniform(0.7, 1.1), -1.1), -0.2, False))
    targets, arc_angles, pen_up = map(np.array, zip(*strokes, strict=True))
    targets = targets + 1j * random.uniform(-0.03, 0.15) * targets.real
    overlap, slant = random.uniform(0.2, 0.3), random.uniform(-0.15, 0.55)
    plan = ActionPlan(targets, arc_angles, pen_up, np.zeros(len(targets)), overlap, slant)
    return plan.perturb(random, 1.2)


def compute_trajectory(
    plan: ActionPlan, samples_per_stroke: int = 8
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return the pen positions along `plan`, and a pen-down flag for each.

    Positions are complex numbers, `samples_per_stroke` for each stroke.
    """
    chords, arc_angles = np.diff(plan.targets), plan.arc_angles[1:] + 1e-3
    times = np.arange(samples_per_stroke * (len(chords) + 1)) / samples_per_stroke
    onsets = np.arange(len(chords)) - 0.8 + plan.delays[1:]
    elapsed = (times[:, None] - onsets).clip(1e-3).astype(np.float32)
    progress = ndtr(np.log(elapsed / 1.3) / np.float32(plan.overlap))
    angles = progress * arc_angles.astype(np.float32)
    radii = chords / (np.exp(1j * arc_angles) - 1)
    points = ((np.cos(angles) - 1 + 1j * np.sin(angles)) * radii.astype(np.complex64)).sum(axis=1)
    is_pen_up = plan.pen_up[1:][np.minimum(times.astype(int), len(chords) - 1)]
    return points + plan.slant * points.imag, ~is_pen_up
