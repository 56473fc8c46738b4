"""From any number of data sets to batches of them that can be fitted together, and back."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Ints, Names
from gaussmix.backends.native import NativeBackend
from gaussmix.backends.threads import blas_kept_aside, default_threads
from gaussmix.data import RowBlock
from gaussmix.engine.batch import join, pick
from gaussmix.engine.rules.families import Family
from gaussmix.errors import column_label
from gaussmix.fitting.grouped.search import LARGE_SET, Found, SetSearch
from gaussmix.fitting.grouped.sets import Sets, between, scarce
from gaussmix.progress import Report, silent
from gaussmix.search import tuning
from gaussmix.search.settings import Settings
from gaussmix.sources.base import column_faults
from gaussmix.stats import Survey

# A batch has at most so many sets, cells, and numbers in its covariances. That is enough to share Python's cost,
# and little enough to stay near the cache and to notice Ctrl-C.
_MOST_SETS, _MOST_CELLS, _MOST_NUMBERS = 5120, 2**22, 2**18


class SetFits(NamedTuple):
    """What was found for those of the sets that could be fitted: ``found`` has one model for each of ``sets``."""

    sets: Ints
    found: Found


class ManySets:
    """Data sets that lie end to end between (G + 1,) ``edges``.

    Attributes:
        survey: Of each set.
        reasons: Why no model can be fitted, for each set of which that is so.
    """

    def __init__(self, rows: RowBlock, edges: Ints, settings: Settings, names: Names = None) -> None:
        self.settings, self.backend = settings, NativeBackend(settings.threads)
        self.rows, self.ranges = rows, between(edges)
        self.survey = self.backend.survey_ranges(rows, self.ranges)
        if np.sum(self.survey.n_rows) < len(rows):
            used = rows.used
            self.rows, self.ranges = rows[used], np.concatenate([[0], np.cumsum(used)])[self.ranges]
            self.survey = self.backend.survey_ranges(self.rows, self.ranges)
        self.sizes = self.ranges[:, 1] - self.ranges[:, 0]
        self.reasons = self._reasons(self.survey, names)

    def _reasons(self, survey: Survey, names: Names) -> dict[int, str]:
        """The first reason that applies to a set is written last."""
        with np.errstate(all="ignore"):
            same = (survey.variance <= np.square(tuning.ROUNDING_ERROR * survey.mean)).all(axis=(1, 2))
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

    def fit(self, sizes: list[int], family: Family, seed: int, report: Report = silent) -> dict[int, SetFits]:
        """For each k of these ascending ``sizes``, the fits of the sets that have at least so many rows."""
        batches, threads = list(self._batches(sizes, family)), self.backend.threads or default_threads()
        # Half of the work is NumPy's, so batches go one to a thread unless a few large ones are most of it.
        rows = [int(self.sizes[batch].sum()) for batch in batches]
        shared = sum(rows) >= 1.5 * max(rows, default=0) and threads > 1
        settings = (
            replace(self.settings, threads=max(1, threads // len(batches)))
            if shared and batches
            else self.settings
        )

        def fit_batch(batch: Ints) -> dict[int, SetFits]:
            sets, fits = Sets(self.rows, self.ranges[batch], NativeBackend(settings.threads)), {}
            for k in sizes:
                if len(enough := np.flatnonzero(sets.sizes >= k)) < len(batch):
                    if not len(enough):
                        break
                    sets, batch = sets.some(enough), batch[enough]
                # An overflow fails one model, as its flaw then says, and is no concern of the other sets.
                with np.errstate(all="ignore"):
                    fits[k] = SetFits(batch, SetSearch(sets, k, family, settings, seed).best())
            return fits

        done: list[dict[int, SetFits]] = []
        pool = ThreadPoolExecutor(threads)
        try:
            with blas_kept_aside(self.rows.values.shape[1]):
                report("fitting", 0, len(batches))
                for fits in (pool.map if shared else map)(fit_batch, batches):
                    done.append(fits)
                    report("fitting", len(done), len(batches))
        finally:
            pool.shutdown(cancel_futures=True)
        whole = {k: join(parts) for k in sizes if (parts := [fits[k] for fits in done if k in fits])}
        return {k: pick(fits, fits.sets.argsort()) for k, fits in whole.items()}

    def _batches(self, sizes: list[int], family: Family) -> Iterator[Ints]:
        """Sets of one kind and of about one size, the largest first."""
        d, wanted = self.rows.values.shape[1], self.sizes >= sizes[0]
        wanted[list(self.reasons)] = False
        kinds = 2 * (np.ravel(self.survey.n_missing) > 0) + scarce(self.rows.values, self.ranges)
        most = min(_MOST_SETS, _MOST_NUMBERS // int(np.prod(family.form.shape(sizes[-1], d))))
        for kind in range(4):
            left = np.flatnonzero(wanted & (kinds == kind))
            left = left[np.argsort(-self.sizes[left], kind="stable")]
            while len(left):
                size = int(self.sizes[left[0]])
                count = 1 if size >= LARGE_SET else max(1, min(most, _MOST_CELLS // (d * size)))
                yield left[:count]
                left = left[count:]
