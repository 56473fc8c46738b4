"""Which rows each of many components has to meet, and whether a pass over those pairs alone pays."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats
from gaussmix.covariance import Form
from gaussmix.tables import RowBlock

# A row is listed for a component that is within so many nats of its best. The least keeps a fresh list's
# sums right to five places or more, and anything beyond it is room for the components to move.
_LEAST_MARGIN, _MOST_MARGIN = 15.0, 150.0
# As shares of a whole pass: the margin grows until a listed pass costs the first, and it may not cost the second.
AIM, _LIMIT = 0.06, 0.4
# Setting out one component's parameters and sums takes as long as so many listed pairs.
_PAIRS_A_COMPONENT = 30
# So many rows show how near the components are. The others may have more, and get this much more room.
_PROBED_ROWS, _SPARE = 192, 1.4


class Shortlists(NamedTuple):
    """List i is ``members[starts[i]:starts[i + 1]]``: row i's components if diagonal, else component i's rows."""

    starts: NDArray[np.int64]
    members: NDArray[np.int32]


def affordable(n: int, k: int, d: int, form: Form, single: bool, share: float = _LIMIT) -> float:
    """How many components a row may have, for a listed pass to cost this share of a whole one."""
    # In cycles with 512-bit lanes. A listed pair also has its row copied, twice, and takes a scalar exp.
    whole = 4 + d / 4 + (d * d / 28 if form is Form.FULL else 0)
    listed = 1.3 * whole + 2 * d + 40
    return k * (share * whole / (1 + single) / listed - _PAIRS_A_COMPONENT / n)


def probed(block: RowBlock) -> RowBlock:
    """A few of the rows that count. They are drawn, since a stride can fall in step with the rows' order."""
    places = np.arange(len(block)) if block.weights is None else np.flatnonzero(block.weights)
    return block[np.random.default_rng(0).choice(places, min(_PROBED_ROWS, len(places)), replace=False)]


def least_share(posterior: Floats, room: float, aim: float) -> float | None:
    """The responsibility, as a share of its row's largest, above which to list a pair. None if lists do not pay.

    ``posterior`` is that of a few rows. ``room`` and ``aim`` are in components a row.
    """
    shares = posterior / np.maximum(posterior.max(axis=1, keepdims=True), 1e-300)
    near, limit = -np.sort(-shares[shares > math.exp(-_MOST_MARGIN)]), len(shares) * room / _SPARE
    if np.count_nonzero(near > math.exp(-_LEAST_MARGIN)) >= limit:
        return None
    last = int(min(max(len(shares) * aim, 0), limit))
    return min(float(near[last]), math.exp(-_LEAST_MARGIN)) if last < len(near) else math.exp(-_MOST_MARGIN)
