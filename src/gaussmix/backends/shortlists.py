"""Which rows each of many components has to meet, and whether a pass over those pairs alone pays."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats
from gaussmix.covariance import Form
from gaussmix.data import RowBlock

# A row lists every component within so many nats of its best, which keeps fresh sums right to five places.
MARGIN = 15.0
# It also lists its nearest few, however far, as room for them to move. No margin can stand for that: in many
# columns, a step changes a score by hundreds of nats. On image patches 8 keep up with whole passes, and 32 add nothing.
FEWEST_NEAREST, _MOST_NEAREST = 8, 16
# As shares of a whole pass: lists grow until a listed pass costs the first, and it may not cost the second.
AIM, _LIMIT = 0.08, 0.5
# Setting out one component's parameters and sums takes as long as so many listed pairs.
_PAIRS_A_COMPONENT = 30
# So many rows show how near the components are. The others may have more, and get this much more room.
_PROBED_ROWS, _SPARE = 192, 1.4
# The kernel ranks roughly, and may list this many times the nearest that were asked for.
_TIES = 1.2


class Shortlists(NamedTuple):
    """List i is ``members[starts[i]:starts[i + 1]]``: row i's components if diagonal, else component i's rows."""

    starts: NDArray[np.int64]
    members: NDArray[np.int32]


def affordable(n: int, k: int, d: int, form: Form, single: bool, share: float = _LIMIT) -> float:
    """How many components a row may have, for a listed pass to cost this share of a whole one."""
    # Cycles a pair, as measured with 512-bit lanes. A full one that is listed also has its row copied, twice.
    whole = 4 + d / 4 + (d * d / 24 if form is Form.FULL else 0)
    listed = 1.1 * whole + (3 * d + 140 if form is Form.FULL else 1.2 * d + 60)
    return k * (share * whole / (1 + single) / listed - _PAIRS_A_COMPONENT / n)


def probed(block: RowBlock) -> RowBlock:
    """A few of the rows that count. They are drawn, since a stride can fall in step with the rows' order."""
    places = np.arange(len(block)) if block.weights is None else np.flatnonzero(block.weights)
    return block[np.random.default_rng(0).choice(places, min(_PROBED_ROWS, len(places)), replace=False)]


def nearest_listed(posterior: Floats, room: float, aim: float) -> int | None:
    """How many of its likeliest components each row is to list. None if lists do not pay.

    ``posterior`` is that of a few rows. ``room`` and ``aim`` are in components a row.
    """
    near = (posterior > math.exp(-MARGIN) * posterior.max(axis=1, keepdims=True)).sum(axis=1)
    nearest = min(max(int(aim), FEWEST_NEAREST), _MOST_NEAREST)
    return nearest if np.maximum(_SPARE * near, _TIES * nearest).sum() < room * len(near) else None
