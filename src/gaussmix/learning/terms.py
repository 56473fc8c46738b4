"""The ways in which a row's cells feed tuned members: as lines, as curves, and value by value."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from gaussmix._types import Floats, Ints
from gaussmix.data import Column
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.data.dates import DAY
from gaussmix.learning.members.scales import ValueCounts

Singles = NDArray[np.float32]
# In the order of TermKind in native/kernels.hpp.
KINDS = ("line", "hats", "codes")
YEAR = 365.2425 * DAY
# A curve has so many pieces, once its column has more values than that.
_COARSE, _FINE = 8, 48
_SCORE_KNOTS = 33
# Each value gets its own feature if this share of the rows have values that recur.
_RECURRING = 0.4
FEW_LEVELS = 30
# The scale that a term starts with. Those that could learn rows by heart must earn theirs on held-out rows.
_PLAIN, _FLEXIBLE, _FINEST = 1.0, 0.2, 0.1


class Term(NamedTuple):
    """A cell, modulo any ``period`` and in whole ``unit``s, picks features and gives them values.

    A "line" gives one feature the ``heights`` at its knots, and a gap has a second. "hats" share 1 between the features
    of the two nearest knots. "codes" have a feature for each knot, one for all other values, and one for a gap.
    """

    column: int
    kind: str
    knots: Floats
    heights: Floats = np.zeros(0)
    period: float = 0.0
    unit: float = 0.0
    scale: float = _PLAIN

    @property
    def n_features(self) -> int:
        return {"line": 2, "hats": len(self.knots), "codes": len(self.knots) + 2}[self.kind]

    @property
    def n_slots(self) -> int:
        return 1 + (self.kind == "hats")


class Features(NamedTuple):
    """Rows as the kernel reads them: (n, slots) features and their values."""

    places: NDArray[np.int32]
    values: Singles
    term_of_slot: NDArray[np.int32]
    n_features: int
    n_terms: int
    classes: int

    def take(self, rows: Ints) -> "Features":
        return self._replace(places=self.places[rows], values=self.values[rows])


def terms_of(columns: Sequence[Column], rows: Floats, fine: Collection[int]) -> list[Term]:
    """The first is a constant. Only ``fine`` columns have their single values told apart."""
    terms = [Term(0, "line", np.array([0.0, 1.0]), np.ones(2))]
    for j, column in enumerate(columns):
        if len(x := rows[~np.isnan(rows[:, j]), j]) >= FEWEST_ROWS:
            if column.levels:
                terms += _codes(j, x, _PLAIN if len(column.levels) < FEW_LEVELS else _FLEXIBLE, 0)
            else:
                terms += _of_number(j, ValueCounts.of(column, x, np.ones(len(x))), x, j in fine)
                terms += _of_date(j, column, x, j in fine) if column.dates else []
    return terms


def _codes(j: int, x: Floats, scale: float, least: float = _RECURRING, unit: float = 0.0) -> list[Term]:
    values, counts = np.unique(x, return_counts=True)
    kept = counts >= FEWEST_ROWS
    return (
        [Term(j, "codes", values[kept], unit=unit, scale=scale)]
        if counts[kept].sum() > least * len(x)
        else []
    )


def _of_number(j: int, tally: ValueCounts, x: Floats, fine: bool) -> Iterator[Term]:
    raw, ranked = tally.raw(), tally.blurred.repeat(tally.rows)

    def quantiles(count: int) -> Floats:
        return np.unique(ranked[np.linspace(0, len(x) - 1, count).astype(np.intp)])

    yield Term(j, "line", raw.x, raw.z)
    if len(tally.values) > _COARSE and len(knots := quantiles(_SCORE_KNOTS)) > 1:
        shares = (ranked.searchsorted(knots) + ranked.searchsorted(knots, "right")) / (2 * len(x))
        # Beyond its ends, a score stays level and the line carries on.
        ends = knots[[0, -1]] + np.array([-1, 1]) * np.ptp(knots)
        scores = 0.7 * ndtri(np.r_[shares[0], shares, shares[-1]].clip(0.003, 0.997))
        yield Term(j, "line", np.r_[ends[0], knots, ends[1]], scores)
        yield Term(j, "hats", quantiles(_COARSE + 1), scale=_FLEXIBLE)
        if fine and len(tally.values) > _FINE:
            yield Term(j, "hats", quantiles(_FINE + 1), scale=_FINEST)
    if not tally.column.dates and (fine or len(tally.values) <= _COARSE):
        yield from _codes(j, x, _FLEXIBLE)


def cycles(column: Column, x: Floats) -> list[tuple[float, int]]:
    """The periods that a column of times goes through more than once, each with the parts that it is cut in."""
    is_daily = column.step and not column.step % DAY
    found = [(7.0 * DAY, 7 if is_daily else 28), (YEAR, 24), *[(float(DAY), 24)] * (not is_daily)]
    return [(period, parts) for period, parts in found if column.step < period < np.ptp(x)]


def _of_date(j: int, column: Column, x: Floats, fine: bool) -> Iterator[Term]:
    for period, parts in cycles(column, x):
        yield Term(j, "hats", np.linspace(0, period, parts + 1), period=period, scale=_PLAIN / 2)
    if fine and np.ptp(x) > DAY:
        yield from _codes(j, x // DAY, _FLEXIBLE, unit=DAY)
