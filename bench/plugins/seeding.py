"""Seeding the global random generators, for a plugin that does not use `context.seed`."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np


@contextmanager
def seed_global_generators(seed: int, load_torch: bool = False) -> Iterator[None]:
    """Seed the global generators of `random`, NumPy and torch with `seed` inside this block.

    Their states are restored on exit, so a notebook's random sequence is unaffected. Pass
    `load_torch` for code that may import torch later, when it would be too late to seed it.
    """
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        stack.callback(np.random.set_state, np.random.get_state())
        np.random.seed(seed)
        if load_torch or "torch" in sys.modules:
            import torch

            stack.callback(torch.set_rng_state, torch.get_rng_state())
            torch.manual_seed(seed)
        yield
