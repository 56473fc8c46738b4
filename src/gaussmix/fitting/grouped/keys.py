"""Which group each row is in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Ints
from gaussmix.data.levels import nfc, plain
from gaussmix.data.vectors import Cells


class Keys(NamedTuple):
    """The distinct keys, sorted, as a list for each column, and each row's place among them, or −1 if it has a gap."""

    columns: list[list[Any]]
    places: Ints

    @staticmethod
    def of(columns: Sequence[Cells]) -> Keys:
        found = _of_column(columns[0])
        for more in map(_of_column, columns[1:]):
            # Numbering the pairs afresh for each column keeps their codes below the square of the rows.
            width, whole = len(more.columns[0]), (found.places >= 0) & (more.places >= 0)
            pairs, inverse = np.unique((found.places * width + more.places)[whole], return_inverse=True)
            places = np.full(len(whole), -1)
            places[whole] = inverse
            earlier, latest = (part.tolist() for part in np.divmod(pairs, width or 1))
            values = [[column[j] for j in earlier] for column in found.columns]
            found = Keys([*values, [more.columns[0][j] for j in latest]], places)
        return found

    @property
    def listed(self) -> list[Any]:
        """The keys as the caller sees them: values, or tuples of them for several columns."""
        return self.columns[0] if len(self.columns) == 1 else list(zip(*self.columns, strict=True))

    def among(self, known: list[list[Any]]) -> Ints:
        """Each key's place among other keys, or −1. Text stands for what it spells, since a file has no types."""
        columns = []
        for own, others in zip(self.columns, known, strict=True):
            exact, spelt = set(others), {nfc(str(value)): value for value in others}
            columns.append([value if value in exact else spelt.get(nfc(str(value))) for value in own])
        places = {key: j for j, key in enumerate(zip(*known, strict=True))}
        return np.array([places.get(key, -1) for key in zip(*columns, strict=True)], np.intp)


def _of_column(cells: Cells) -> Keys:
    values = cells.values
    kept = [j for j in np.flatnonzero(cells.counts()).tolist() if plain(values[j]) is not None]
    try:
        kept.sort(key=values.__getitem__)
    except TypeError:
        kept.sort(key=lambda j: (type(values[j]).__name__, str(values[j])))
    places = np.full(len(values) + 1, -1)
    places[kept] = np.arange(len(kept))
    return Keys([[values[j] for j in kept]], places[cells.places])


def in_order(places: Ints, count: int) -> tuple[Ints | slice, Ints]:
    """The rows that have one of so many groups, group by group in their own order, and the (count + 1,) edges."""
    ends = np.bincount(places + 1, minlength=count + 1).cumsum()
    if (places[1:] >= places[:-1]).all():
        return slice(int(ends[0]), None), ends - ends[0]
    # NumPy sorts the narrowest integers by radix, several times faster.
    order = (places + 1).astype(np.min_scalar_type(count)).argsort(kind="stable")
    return order[ends[0] :], ends - ends[0]
