"""Noticing rows that fading alone would never undo.

A wild row stretches a component until it wins no more rows, or makes tied components merge. Neither mends as
the row fades, so a stream that forgets learns again from the rows that follow.
"""

import numpy as np

from gaussmix._types import Floats, Rows
from gaussmix.engine.batch import Estimate

# A step brings a fifth of the recent rows, so ordinary ones cannot raise a variance this many times.
_JUMP = 4.0
# A start's variances set its floor, which only a far larger excess makes wrong. Long tails stay below this.
_EXCESS = 100.0
# After this many times 1 / forgetting rows, all that came before is under 1% of the weight.
FORGOTTEN_AFTER = 5.0


def is_shock(before: Estimate, after: Estimate) -> bool:
    """Whether one step has made a column's variance jump, within the components or over all."""
    return bool((_variances(after) > _JUMP * _variances(before)).any())


def _variances(estimate: Estimate) -> Floats:
    weights, means = estimate.weights[0], estimate.means[0]
    within = (weights[:, None] * estimate.variances[0]).sum(axis=0)
    return np.array([within, within + weights @ np.square(means - weights @ means)])


def spoilt_start(rows: Rows, weights: Floats, fewest: int) -> bool:
    """Whether a few of the rows hold a component, of these weights, or nearly all of a column's variance."""
    squares = np.sort(np.nan_to_num(np.square(rows - np.nanmedian(rows, axis=0), dtype=float)), axis=0)
    outweighed = squares[-fewest:].sum(axis=0) > _EXCESS * squares[:-fewest].sum(axis=0)
    return bool(weights.min() * len(rows) < fewest or outweighed.any())
