"""An ensemble seen through some of its columns, with others held at values: a marginal or a condition of it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import ColumnKey, Floats, Ints
from gaussmix.backends.threads import in_parallel, single_threaded_blas
from gaussmix.data import Column, Schema, positions
from gaussmix.data.frames import Frame
from gaussmix.learning.drawing import Chain, Step, grown
from gaussmix.learning.drawing.features import EMPTY, PRESENT
from gaussmix.learning.ensemble import Ensemble
from gaussmix.learning.rules import TableRules
from gaussmix.learning.sampling import Origin
from gaussmix.sources.batches import in_memory

# A marginal's trees are grown on so many rows drawn from the whole, for each that was learned, up to a limit.
_DRAWS_A_ROW, _MOST_DRAWS = 4, 40_000
# The conditional density of up to so many columns takes a forecast for each.
_FORECAST_COLUMNS = 3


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
    chain: Chain = Chain(TableRules(()))  # released pickles have none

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
        rules = self.chain.rules.of_columns(kept)

        def regrown() -> Sequence[Step]:
            """The trees test the columns that are left out, and so cannot be cut down."""
            if not self.chain.steps:
                return ()
            whole = self._replace(known=np.full(len(self.known), np.nan))
            n = min(_DRAWS_A_ROW * self.origin.n_used, _MOST_DRAWS)
            rows, states = whole._sampled(n, np.random.default_rng(0))
            rows, states = rows[:, kept], states[:, kept]
            absent = (states != PRESENT) & (states == PRESENT).any(axis=0)
            return grown(
                rules, np.where(absent, np.nan, rows), states, np.ones(n), 1.0, self.chain.draws_values
            )

        shown = [kept.index(j) for j in self.shown]
        return Scope(self.ensemble.of_columns(kept), origin, shown, self.known[kept], Chain(rules, regrown))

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
        """``given`` has all the ensemble's columns. Models from before calibrated tails have only the joint density."""
        whole = np.full(given.shape, np.nan)
        whole[:, self.shown] = rows
        is_conditional = len(self.shown) < len(self.known) and bool(self.ensemble.calibration.flare)
        if is_conditional and len(self.shown) <= _FORECAST_COLUMNS:
            return self.ensemble.forecast_density(whole, given)
        return self.ensemble.log_density(whole, given)

    def predicted(self, rows: Floats) -> Floats:
        return self.completed(self.widened(rows))

    def completed(self, whole: Floats) -> Floats:
        """The shown columns of rows that have all, with each gap at its best value."""
        return self.chain.rules.completed(whole, lambda own: self.ensemble.predicted(own, self.shown))[
            :, self.shown
        ]

    def draw(self, rows: Floats, rng: np.random.Generator) -> Floats:
        return self.drawn(self.widened(rows), rng)[:, self.shown]

    def drawn(self, whole: Floats, rng: np.random.Generator) -> Floats:
        """Rows of all the columns, with every gap drawn."""
        rules, columns = self.chain.rules, self.ensemble.columns

        def freely(given: Floats) -> Floats:
            rows = self.ensemble.draw(given, rng)
            for j in (j for j, column in enumerate(columns) if column.support):
                rows[:, j] = np.where(np.isnan(given[:, j]), columns[j].nearest(rows[:, j]), rows[:, j])
            return rows

        return rules.drawn(whole, lambda given: rules.completed(given, freely, rng))

    def _sampled(self, n: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
        held = np.flatnonzero(~np.isnan(self.known)).tolist()
        by_trees = self.chain.draws_values and not held
        return self.chain.sample(n if by_trees else self.drawn(self.given(n), rng), held, rng)

    def sample(self, n: int, rng: np.random.Generator, *, gaps: bool = True, codes: bool = True) -> Floats:
        """New rows, with gaps and codes where the table would have them. Without ``codes``, those are NaN."""
        if not self.chain.steps:
            return self.drawn(self.given(n), rng)[:, self.shown]
        values, states = self._sampled(n, rng)
        rows = np.where(states == PRESENT, values, np.nan)
        if not gaps and len(own := np.flatnonzero((states == EMPTY).any(axis=1))):
            # The trees have seen no value behind a gap, and the mixtures know what one would be.
            by_trees = self.chain.draws_values and np.isnan(self.known).all()
            filled = self.drawn(rows[own], rng) if by_trees else values[own]
            rows[own] = np.where(states[own] == EMPTY, filled, rows[own])
        for j, column in enumerate(self.ensemble.columns):
            for state, code in enumerate(column.codes if codes else (), EMPTY + 1):
                rows[states[:, j] == state, j] = code
        return rows[:, self.shown]

    def tails(self, rows: Floats) -> Floats:
        """Of each cell given the rest of its row."""
        whole, tails = self.widened(rows), np.full((len(rows), len(self.known)), np.nan)
        tails[:, self.shown] = self.ensemble.tail_probabilities(whole, self.shown)
        return self.chain.rules.flagged(whole, tails)[:, self.shown]
