"""Split conformal inference: how a new row ranks among rows that the model has not seen."""

import math
from collections.abc import Callable

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.models.algebra.drawing import members

# Held-out rows are scored again for each pattern of gaps, so that takes only this many of them.
MOST_RESCORED = 10_000


def split_sizes(n: int, share: float, alpha: float) -> tuple[int, int]:
    """How many of n rows to hold out, and the rank among them below which a p-value is at most ``alpha``."""
    held = min(math.ceil(share * n), n - 1)
    # One less than a multiple of 1 / alpha makes the rate exact, where it would be rounded down.
    flagged = math.floor(alpha * (held + 1) + 1e-9)
    return max(math.ceil(flagged / alpha - 1e-9) - 1, 1) if flagged else held, flagged


def p_values(scores: Floats, held_scores: Floats) -> Floats:
    """The chance of a score as low, given the held-out rows' scores in ascending order."""
    values: Floats = (held_scores.searchsorted(scores, "right") + 1) / (len(held_scores) + 1)
    return values


def as_if_complete(
    scores: Floats, seen: Mask, rescore: Callable[[Ints], Floats], held_scores: Floats, highest: float
) -> Floats:
    """Give each row with gaps the score of a complete held-out row that is as rare. An empty one gets ``highest``.

    ``seen`` marks the (n, d) observed cells, and ``rescore`` scores the held-out rows on some columns alone.
    """
    gappy = np.flatnonzero(~seen.all(axis=1) & seen.any(axis=1))
    scores = np.where(seen.any(axis=1), scores, highest)
    patterns, pattern_of = np.unique(seen[gappy], axis=0, return_inverse=True)
    for pattern, own in members(pattern_of.ravel(), 1):
        rows, alike = gappy[own], np.sort(rescore(np.flatnonzero(patterns[pattern])))
        rank = alike.searchsorted(scores[rows], "right")
        scores[rows] = np.where(rank > 0, held_scores[rank - 1], held_scores[0] + (scores[rows] - alike[0]))
    return scores
