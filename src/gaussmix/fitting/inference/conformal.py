"""Split conformal inference: how a new row ranks among rows that the model has not seen."""

import math

import numpy as np

from gaussmix._types import Floats, Mask, Rows
from gaussmix.distributions import Mixture
from gaussmix.distributions.algebra.drawing import members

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


def as_if_complete(model: Mixture, rows: Rows, held: Floats, held_scores: Floats, highest: float) -> Floats:
    """Log densities, in which a row with gaps takes that of a complete ``held`` row which is as rare."""

    def matched(scores: Floats, seen: Mask) -> Floats:
        alike = np.sort(model.marginal(np.flatnonzero(seen)).logpdf(held[:, seen]))
        rank = alike.searchsorted(scores, "right")
        return np.where(rank > 0, held_scores[rank - 1], held_scores[0] + (scores - alike[0]))

    scores: Floats = model.logpdf(rows)
    gappy = np.flatnonzero(np.isnan(rows).any(axis=1))
    patterns, pattern_of = np.unique(~np.isnan(rows[gappy]), axis=0, return_inverse=True)
    for pattern, own in members(pattern_of.ravel(), 1):
        seen = patterns[pattern]
        scores[gappy[own]] = matched(scores[gappy[own]], seen) if seen.any() else highest
    return scores
