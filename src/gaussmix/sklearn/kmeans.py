"""k-means on the native kernel."""

import math
from typing import Protocol

import numpy as np

from gaussmix._types import Floats, Ints, Rows
from gaussmix.backends.native import NativeBackend


class Uniforms(Protocol):
    """A ``Generator`` or a ``RandomState``."""

    def random(self, size: int, /) -> Floats: ...


def plus_plus(backend: NativeBackend, rows: Rows, weights: Floats | None, k: int, rng: Uniforms) -> Ints:
    """The positions of k rows, by greedy k-means++. It uses its draws as scikit-learn does."""
    trials = 2 + int(math.log(k))
    draws = rng.random(1 + (k - 1) * trials)
    if weights is None:
        first = int(draws[0] * len(rows))
    else:
        running = np.cumsum(weights)
        first = int(running.searchsorted(draws[0] * running[-1], side="right"))
    return backend.seed_centres(rows, weights, min(first, len(rows) - 1), draws[1:].reshape(k - 1, trials))
