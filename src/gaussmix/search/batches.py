"""From any number of tables to the problems that can be searched together."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gaussmix._types import Ints, Names
from gaussmix.backends.native import NativeBackend
from gaussmix.backends.threads import default_threads
from gaussmix.data import RowBlock
from gaussmix.engine.rules.families import Family
from gaussmix.errors import column_label
from gaussmix.search import tuning
from gaussmix.search.choosing import best_runs
from gaussmix.search.final import Runs
from gaussmix.search.problem import Problem
from gaussmix.search.sample import scarce
from gaussmix.search.scales import is_constant
from gaussmix.search.settings import Settings
from gaussmix.search.tables import Tables, between
from gaussmix.sources.base import ArraySource, column_faults
from gaussmix.stats import Survey

# A batch has at most so many cells, and numbers in its tables' covariances, at the usual effort. That is enough to
# share Python's cost, and little enough to stay near the cache and to notice Ctrl-C.
_MOST_CELLS, _MOST_NUMBERS = 2**19, 2**15

_BATCHED_SETTINGS = "max_iter", "tol", "reg", "accelerate", "effort", "threads", "choose"

Summary = TypeVar("Summary")


class ManyTables:
    """Tables that lie end to end in ``source``, between (G + 1,) ``edges``.

    Attributes:
        survey: Of each table.
        reasons: Why no model can be fitted, for each table of which that is so.
    """

    def __init__(self, source: ArraySource, edges: Ints, seed: int, threads: int | None) -> None:
        self.source, self.seed = source, seed
        self.backend, self.rows, self.ranges = NativeBackend(threads), source.rows, between(edges)
        self.survey = self._survey()
        if np.sum(self.survey.n_rows) < len(self.rows) and not (used := self.rows.used).all():
            self.rows, self.ranges = self.rows[used], np.concatenate([[0], np.cumsum(used)])[self.ranges]
            self.survey = self._survey()
        self.sizes = self.ranges[:, 1] - self.ranges[:, 0]
        # With categories, the numbers alone do not settle it, and a table's own fit says why it fails.
        self.reasons = {} if source.levels else self._reasons(self.survey, source.names)

    def _survey(self) -> Survey:
        """Of the numeric columns."""
        values = self.rows.values if self.rows.values.shape[1] else np.zeros((len(self.rows), 1))
        return self.backend.survey_ranges(RowBlock(values, self.rows.weights), self.ranges)

    def _reasons(self, survey: Survey, names: Names) -> dict[int, str]:
        """The first reason that applies to a table is written last."""
        with np.errstate(all="ignore"):
            same = is_constant(survey).all(axis=(1, 2))
        reasons = dict.fromkeys(np.flatnonzero(same).tolist(), "Its rows are all the same.")
        reasons |= dict.fromkeys(np.flatnonzero(self.sizes == 1).tolist(), "It has only one row.")
        for message, faulty in reversed(column_faults(survey).items()):
            for which, _, column in np.argwhere(faulty)[::-1].tolist():
                reasons[which] = message.partition(". ")[0].format(column_label(column, names)) + "."
        for which in np.flatnonzero(~np.isfinite(survey.squares).all(axis=(1, 2))).tolist():
            if (infinite := np.isinf(self.rows.values[slice(*self.ranges[which])]).any(axis=0)).any():
                reasons[which] = f"It has an infinite value in {column_label(int(infinite.argmax()), names)}."
        empty = np.flatnonzero(self.sizes == 0).tolist()
        return reasons | dict.fromkeys(empty, "Every row is empty or has weight 0.")

    def alone(self, table: int) -> ArraySource:
        return self.source.holding(self.rows[slice(*self.ranges[table])])

    def split(self, k: int, settings: Settings, *, batched: bool = True) -> tuple[Ints, Ints]:
        """Of the tables that can be given k components, those that can share batches, and those that cannot."""
        wanted, source = self.sizes >= k, self.source
        wanted[list(self.reasons)] = False
        # Rules for anything else read more of a table than a batch holds.
        usual = Settings(**{name: getattr(settings, name) for name in _BATCHED_SETTINGS})
        batched &= not (source.levels or source.fields or settings.holds_values) and usual == settings
        small = batched & (self.sizes < tuning.LONE_ROWS)
        return np.flatnonzero(wanted & small), np.flatnonzero(wanted & ~small)

    def searched(
        self,
        tables: Ints,
        sizes: list[int],
        family: Family,
        settings: Settings,
        summarise: Callable[[Problem, Runs], Summary],
    ) -> Iterator[Summary]:
        """Search small tables for each of these ascending ``sizes`` that they have the rows for.

        ``summarise`` is given runs whose ``tables`` are places among all, and the problem of just those.
        """
        threads = self.backend.threads or default_threads()
        batches = list(self._batches(tables, sizes[-1], family, settings))
        # Much of the work is NumPy's, so batches go one to a thread unless one is most of it.
        rows = [int(self.sizes[batch].sum()) for batch in batches]
        shared = bool(rows) and sum(rows) >= 1.5 * max(rows) and threads > 1
        settings = replace(settings, threads=max(1, threads // len(batches))) if shared else settings

        def search(batch: Ints) -> list[Summary]:
            sample = Tables(self.rows, self.ranges[batch], self.seed, NativeBackend(settings.threads))
            found = []
            for k in sizes:
                if not len(enough := np.flatnonzero(self.sizes[batch] >= k)):
                    break
                problem = Problem(sample.whole, settings, k, family, self.seed)
                problem.sample = sample
                problem = problem.of(enough)
                # An overflow fails one model, as its flaw then says, and is no concern of the other tables.
                with np.errstate(all="ignore"):
                    for runs in best_runs(problem):
                        own = problem.of(runs.tables)
                        own.source.weight_kind = self.source.weight_kind
                        found.append(summarise(own, runs._replace(tables=batch[enough[runs.tables]])))
            return found

        pool = ThreadPoolExecutor(threads)
        try:
            for found in (pool.map if shared else map)(search, batches):
                yield from found
        finally:
            pool.shutdown(cancel_futures=True)

    def _batches(self, tables: Ints, k: int, family: Family, settings: Settings) -> Iterator[Ints]:
        """Tables that get one plan: of one kind, and within a factor of two in size."""
        d, sizes, effort = self.rows.values.shape[1], self.sizes[tables], max(settings.effort, 1)
        kinds = 4 * np.frexp(sizes)[1] + 2 * (np.ravel(self.survey.n_missing)[tables] > 0)
        kinds += scarce(self.rows.values, self.ranges[tables])
        if not settings.is_steady:
            # Its search is far wider, and its floor under the weights follows the number of rows.
            rows = np.ravel(self.survey.total / self.survey.row_weight)[tables]
            effort = effort * tuning.LIKELIEST_EFFORT**2
            kinds = kinds + 64 * np.unique(rows, return_inverse=True)[1]
        for kind in np.unique(kinds)[::-1]:
            own, size = tables[kinds == kind], int(sizes[kinds == kind].max())
            most = min(_MOST_NUMBERS / np.prod(family.form.shape(k, d)), _MOST_CELLS / (d * size * k / 2))
            yield from np.array_split(own, min(int(len(own) * effort / most) + 1, len(own)))
