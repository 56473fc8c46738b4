"""``fit`` for each of many tables: small plain ones in batches, and any others one at a time."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from gaussmix._types import Ints
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.fitting.api import solved
from gaussmix.fitting.options import Options
from gaussmix.search.batches import ManyTables
from gaussmix.search.final import Run, Runs
from gaussmix.search.problem import Problem

Summary = TypeVar("Summary")


def fit_each(
    tables: ManyTables,
    sizes: list[int],
    options: Options,
    summarise: Callable[[Ints, Problem, Run | Runs], Summary],
    failures: dict[int, ValueError],
) -> Iterator[Summary]:
    """For one family. ``summarise`` is given some tables, their problem for one of ``sizes``, and their final runs."""
    d = tables.rows.values.shape[1]
    (family,) = options.families(d)
    is_plain = options.transform is None and options.init is None and not options.fixed
    small, lone = tables.split(sizes[0], options.settings, batched=is_plain)
    with blas_kept_aside(d):
        yield from tables.searched(
            small, sizes, family, options.settings, lambda own, runs: summarise(runs.tables, own, runs)
        )
        for table in lone.tolist():
            source = tables.alone(table)
            for k in (k for k in sizes if k <= tables.sizes[table]):
                try:
                    problem, _, ran = solved(source, k, options)
                    ran.require_success(problem.settings)
                except ValueError as error:
                    failures.setdefault(table, error)
                    continue
                # The caller warns once for all the tables.
                with warnings.catch_warnings(action="ignore"):
                    summary = summarise(np.array([table]), problem, ran)
                yield summary
