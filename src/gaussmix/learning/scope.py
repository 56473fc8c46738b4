"""An ensemble seen through some of its columns, with others held at values: a marginal or a condition of it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import ColumnKey, Floats
from gaussmix.backends.threads import in_parallel, single_threaded_blas
from gaussmix.data import Column, Schema, positions
from gaussmix.data.frames import Frame
from gaussmix.learning.ensemble import Ensemble
from gaussmix.learning.sampling import Origin
from gaussmix.sources.batches import in_memory


class Matched(NamedTuple):
    """A user's table, and a model's columns of it as (n, columns) numbers, with −1 for an unseen level."""

    frame: Frame
    rows: Floats


class Scope(NamedTuple):
    """Rows that come in and go out have the ``shown`` columns. ``known`` has all, with NaN where none is held."""

    ensemble: Ensemble
    origin: Origin
    shown: list[int]
    known: Floats

    @property
    def columns(self) -> Sequence[Column]:
        return [self.ensemble.columns[j] for j in self.shown]

    @property
    def schema(self) -> Schema:
        return Schema(tuple(self.columns), True, self.origin.names, self.origin.container)

    def positions(self, columns: ColumnKey | Iterable[ColumnKey]) -> list[int]:
        """Where some of the shown columns lie among the ensemble's."""
        names = [column.name for column in self.columns]
        return [self.shown[j] for j in positions(columns, names, len(names))]

    def without(self, given: list[int]) -> "Scope":
        if not (free := [j for j in self.shown if j not in given]):
            raise ValueError("Every column is given, so none is left to describe. Leave at least one out.")
        return self._replace(shown=free)

    def trimmed(self) -> "Scope":
        """Without any trace of the columns that are neither shown nor held."""
        kept = sorted({*self.shown, *np.flatnonzero(~np.isnan(self.known)).tolist()})
        if len(kept) == len(self.known):
            return self
        names = {self.ensemble.columns[j].name for j in kept}
        # An array's columns are still matched by their places.
        places = tuple(name if name in names else f"#{j}" for j, name in enumerate(self.origin.names))
        origin = self.origin._replace(names=places, notes=())
        return Scope(
            self.ensemble.of_columns(kept), origin, [kept.index(j) for j in self.shown], self.known[kept]
        )

    def match(self, data: Any, *, warns: bool = True) -> Matched:
        schema = self.schema
        frame, places = schema.find(in_memory(data, schema))
        return Matched(frame, schema.read(frame, places, -1.0, warns))

    def given(self, n: int) -> Floats:
        return np.tile(self.known, (n, 1))

    def widened(self, rows: Floats) -> Floats:
        whole = self.given(len(rows))
        whole[:, self.shown] = rows
        return whole

    def in_blocks(self, compute: Callable[[Floats], Floats], rows: Floats, forecasts: int = 0) -> Floats:
        """Join the results for parts of the rows. With no rows, one row of gaps shows the result's shape."""
        if not len(rows):
            return compute(np.full((1, rows.shape[1]), np.nan))[:0]
        with single_threaded_blas():
            return np.concatenate(
                in_parallel(lambda block: compute(rows[block]), self.ensemble.blocks(len(rows), forecasts))
            )

    def log_density(self, rows: Floats, given: Floats) -> Floats:
        """``given`` has all the ensemble's columns."""
        whole = np.full(given.shape, np.nan)
        whole[:, self.shown] = rows
        return self.ensemble.log_density(whole, given)

    def predicted(self, rows: Floats) -> Floats:
        return self.ensemble.predicted(self.widened(rows), self.shown)[:, self.shown]

    def draw(self, rows: Floats, rng: np.random.Generator) -> Floats:
        return self.ensemble.draw(self.widened(rows), rng)[:, self.shown]
