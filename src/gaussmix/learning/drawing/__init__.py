"""Rows drawn a column at a time, each from small trees on the columns before it.

Mixtures are smooth, and a large table is not: it has heaps, empty stretches, levels that never meet, and gaps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.backends.threads import in_parallel
from gaussmix.data import Column
from gaussmix.data.arrays import first_values
from gaussmix.data.clues import ENOUGH_ROWS, FEWEST_ROWS
from gaussmix.learning.drawing.features import (
    EMPTY,
    PRESENT,
    Stretches,
    TreeInputs,
    Trend,
    level_classes,
    straightened,
    trend_of,
)
from gaussmix.learning.drawing.trees import OTHER, Trees
from gaussmix.learning.members.chain import draw_levels
from gaussmix.learning.rules import TableRules, in_order
from gaussmix.learning.rules.kinds import Order
from gaussmix.models.model_file import Fields, numbers

# With fewer rows or more columns than these, the mixtures draw the values better, and the trees only the gaps.
_FEWEST_ROWS, _MOST_COLUMNS = 500, 120
# A column whose bulk spans so many powers of ten is drawn by the trees, however few the rows.
_MANY_DECADES = 5
# The trees take so many rows as keep rows × columns² within this, times the effort.
_MOST_WORK, _ROWS_OF_A_WIDE_TABLE = 1e8, 1000
# A column with this share of gaps comes after the others, from which its gaps mostly follow.
_MANY_GAPS = 0.1
# Rows are drawn in parts that stay in the cache.
_ROWS_AT_ONCE = 2**13


class Step(NamedTuple):
    """How one column is drawn.

    Attributes:
        bins: Each level's class, or the edges of the bins of a column on the line.
        states: Draws whether it has a value. None if it always has.
        values, stretches: Draw its class and then its value, less that of the column ``base`` if it has one.
    """

    column: int
    bins: Floats
    states: Trees | None = None
    values: Trees | None = None
    stretches: Stretches | None = None
    trend: Trend | None = None
    base: int | None = None

    def record(self) -> Fields:
        parts = {key: part for key, part in self._asdict().items() if part is not None}
        plain = {key: part._asdict() for key, part in parts.items() if isinstance(part, Stretches | Trend)}
        return parts | plain | {key: part.record() for key, part in parts.items() if isinstance(part, Trees)}


class Chain:
    """Its steps draw every gap and code, and the values too if they have trees for them.

    ``make`` gives the steps when they are first needed.
    """

    def __init__(self, rules: TableRules, make: Callable[[], Sequence[Step]] = tuple) -> None:
        self.rules, self._make = rules, make

    @cached_property
    def steps(self) -> Sequence[Step]:
        steps, self._make = self._make(), tuple
        return steps

    @property
    def draws_values(self) -> bool:
        return any(step.values for step in self.steps)

    def sample(
        self, complete: Floats | int, held: Sequence[int], rng: np.random.Generator
    ) -> tuple[Floats, Ints]:
        """So many new rows, or these complete ones, and their cells' states. The ``held`` columns have values."""
        d = len(self.rules.columns)
        n = complete if isinstance(complete, int) else len(complete)
        rows, states = np.empty((n, d), order="F"), np.empty((n, d), np.int8, order="F")
        parts = [slice(start, start + _ROWS_AT_ONCE) for start in range(0, n, _ROWS_AT_ONCE)]

        def fill(task: tuple[slice, int]) -> None:
            part, own = task[0], np.random.default_rng(task[1])
            given = np.broadcast_to(np.nan, rows[part].shape) if isinstance(complete, int) else complete[part]
            rows[part], states[part] = np.hsplit(
                self.rules.drawn(given, lambda x: self._draw(x, held, own)), 2
            )

        # Each part has its own seed, so the threads do not matter.
        in_parallel(fill, list(zip(parts, rng.integers(2**63, size=len(parts)).tolist(), strict=True)))
        gaps = self.rules.with_gaps(rows, states == EMPTY)
        return rows, np.where(gaps, np.int8(EMPTY), states * (states != EMPTY))

    def _draw(self, given: Floats, held: Sequence[int], rng: np.random.Generator) -> Floats:
        """(n, 2d): the values, and then the states. A gap has a value too, which no later tree sees."""
        columns, (n, d) = self.rules.columns, given.shape
        drawn = np.zeros((n, 2 * d), order="F")
        rows, features = drawn[:, :d], TreeInputs(d, n)
        rows[:], is_new = given, np.isnan(given[:1]).all()
        for step in self.steps:
            j, column = step.column, columns[step.column]
            if step.states and j not in held:
                drawn[:, d + j] = step.states.draw(features.so_far, rng)
            if is_new and step.values:
                features.follow(step.trend)
                classes = step.values.draw(features.so_far, rng)
                if step.stretches:
                    base = 0 if step.base is None else rows[:, step.base]
                    rows[:, j] = column.snapped(base + step.stretches.drawn(classes, rng))
                else:
                    rows[:, j] = draw_levels(column, step.bins, classes, rng)
                self.rules.enforce(rows, j, rng)
            features.add(column, step.bins, rows[:, j], drawn[:, d + j])
        return drawn

    def record(self) -> list[Fields]:
        return [step.record() for step in self.steps]

    @staticmethod
    def from_record(rules: TableRules, records: list[Fields]) -> Chain:
        steps = [_step_of(fields, rules.columns) for fields in records]
        chain, d = Chain(rules, lambda: steps), len(rules.columns)
        # One draw tries every tree.
        drawn = chain._draw(
            np.full((1, d), np.nan if chain.draws_values else 0.0), (), np.random.default_rng(0)
        )
        if steps and (sorted(step.column for step in steps) != list(range(d)) or np.isnan(drawn).any()):
            raise ValueError("chain is not as `save` wrote it. Undo any edit.")
        return chain


def _step_of(fields: Fields, columns: Sequence[Column]) -> Step:
    column, parts = columns[fields["column"]], dict(fields)
    parts["bins"] = bins = numbers(fields, "bins", (len(column.levels),) if column.levels else None)
    if column.levels and not set(bins.tolist()) <= set(range(OTHER + 1)):
        raise ValueError("chain has a level in no class. Undo any edit.")
    if own := fields.get("stretches"):
        parts["stretches"] = Stretches(lows := numbers(own, "lows"), numbers(own, "highs", lows.shape))
    if own := fields.get("trend"):
        parts["trend"] = Trend(
            numbers(own, "terms").astype(np.intp), numbers(own, "slopes"), numbers(own, "edges")
        )
    n_classes = len(parts["stretches"].lows) if "stretches" in parts else OTHER + 1
    for key, most in ("states", 2 + len(column.codes)), ("values", n_classes):
        if key in fields:
            parts[key] = Trees.from_record(fields[key], most)
    return Step(**parts)


def grown(
    rules: TableRules, rows: Floats, states: Ints, weights: Floats, lift: float, values: bool | None = None
) -> list[Step]:
    """From distinct rows in a random order, and their cells' states. ``values`` says whether to draw those too."""
    # A gap that so few rows have is an accident, and their own.
    states = np.where((states != PRESENT).sum(axis=0) < FEWEST_ROWS, PRESENT, states)
    columns, lacking, d = rules.columns, (states != PRESENT).mean(axis=0), len(rules.columns)
    if values is None:
        values = d <= _MOST_COLUMNS and (len(rows) >= _FEWEST_ROWS or any(map(_spans_many_decades, rows.T)))
    if not (values or lacking.any()):
        return []
    most = round(lift * max(_ROWS_OF_A_WIDE_TABLE, _MOST_WORK / d**2))
    used = np.union1d(np.arange(min(len(rows), most)), first_values(rows))
    rows, states, weights = np.asfortranarray(rows[used]), states[used], weights[used]
    # Columns of many values follow from those of few.
    sizes = [len(np.unique(x[~np.isnan(x)])) for x in rows.T]
    order = in_order(sorted(range(d), key=lambda j: (lacking[j] > _MANY_GAPS, sizes[j])), rules.rules)
    features, steps = TreeInputs(d, len(rows)), list[Step]()
    for j in order:
        column, x, nominal = columns[j], rows[:, j], np.array(features.nominal)
        features.follow(None)
        if column.levels:
            step = Step(j, level_classes(column, x, features))
            classes = np.append(step.bins, -1)[np.where(x >= 0, x, -1).astype(np.intp)]
        else:
            stretches, classes = Stretches.of(x)
            step = Step(j, stretches.edges(classes))
        if lacking[j]:
            step = step._replace(states=Trees.grown(features.so_far, nominal, states[:, j], weights))
        if values and not column.levels:
            edges, base = step.bins, _base(rules, rows, j, order[: len(steps)])
            if base is not None:
                stretches, classes = Stretches.of(
                    x := np.round((x - rows[:, base]) / column.half) * column.half
                )
                edges = stretches.edges(classes)
            trend = trend_of(features, straightened(x, edges)) if len(edges) else None
            features.follow(trend)
            step = step._replace(stretches=stretches, trend=trend, base=base)
        steps.append(
            step._replace(values=Trees.grown(features.so_far, nominal, classes, weights)) if values else step
        )
        features.add(column, step.bins, rows[:, j], states[:, j])
    return steps


def _spans_many_decades(x: Floats) -> bool:
    """As p-values do. The mixtures' scales are straight between knots, and would lose the small ones."""
    return len(x := x[x > 0]) >= ENOUGH_ROWS and bool(
        np.ptp(np.quantile(np.log10(x), [0.1, 0.9])) > _MANY_DECADES
    )


def _base(rules: TableRules, rows: Floats, j: int, before: list[int]) -> int | None:
    """An end is drawn as its start and a length, where that length varies far less than the end does."""

    def spread(x: Floats) -> float:
        return float(np.ptp(np.nanquantile(x, [0.05, 0.95])))

    others = [sum(rule.at) - j for rule in rules.rules if isinstance(rule, Order) and j in rule.at]
    spreads = {k: spread(rows[:, j] - rows[:, k]) for k in others if k in before}
    return next(
        (k for k in sorted(spreads, key=spreads.__getitem__) if spreads[k] < spread(rows[:, j]) / 3), None
    )
