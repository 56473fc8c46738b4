"""``gaussmix impute``"""

from typing import Any

import click
import numpy as np
import pyarrow as pa

from gaussmix.cli.columns import is_learned
from gaussmix.cli.console import say_notes
from gaussmix.cli.flags import Flags
from gaussmix.cli.rows import Copy, Given, Results, copying, unpacked
from gaussmix.data.vectors import gaps_in
from gaussmix.models.display import counted


def main(flags: Flags) -> None:
    if flags.sd and flags.draws:
        raise click.UsageError("--sd describes expected values, not draws. Give one of --sd and --draws.")
    n_filled = 0

    def compute(given: Given) -> Results:
        nonlocal n_filled
        if draws:
            results = draws.next(len(given.gaps))
        elif flags.sd:
            filled, spreads = _with_spreads(copy, given)
            results = Results([(f"{copy.table.name(positions[j])}_sd", spreads[j]) for j in spreads], filled)
        else:
            results = Results([], unpacked(copy.model.impute(given.rows, **given.options)))
        for gaps, cells in zip(given.gaps.T, results.filled, strict=False):
            if gaps.any():  # those stay in a row that lacks a covariate
                n_filled += int((gaps & ~gaps_in(cells)[:: flags.draws or 1]).sum())
        return results

    with copying(flags) as copy:
        positions = copy.find(copy.columns)
        draws = _Draws(copy, flags.draws, np.random.default_rng(flags.seed)) if flags.draws else None
        look_ahead = draws.complete if draws else None
        copy.extend(positions, copy.columns, compute, flags.draws or 1, look_ahead=look_ahead)
    say_notes([f"Filled {counted(n_filled, 'gap')}."])


def _with_spreads(copy: Copy, given: Given) -> tuple[list[Any], dict[int, Any]]:
    """The filled columns, and the standard deviations of those that are amounts."""
    model, amounts = copy.model, [j for j, own in enumerate(copy.columns) if not (own.levels or own.dates)]
    if not is_learned(model):
        filled, spread = map(unpacked, model.impute(given.rows, return_std=True, **given.options))
        return filled, {j: spread[j].to_numpy() for j in amounts}
    if len(model.names) == 1:
        raise ValueError("--sd needs a learned model of two columns or more. Use --draws instead.")
    spreads = {j: np.zeros(len(given.gaps)) for j in amounts}
    for j in amounts:
        if (gaps := given.gaps[:, j]).any():
            rest = model.conditional([name for name in model.names if name != model.names[j]])
            spreads[j][gaps] = rest.std(given.rows.filter(gaps))[:, 0]
    return unpacked(model.impute(given.rows)), spreads


class _Draws:
    """Proper multiple imputation. A long stretch of rows is completed at once, and handed out in parts."""

    def __init__(self, copy: Copy, count: int, rng: np.random.Generator) -> None:
        self._count, self._rng, self._names = count, rng, list(map(str, range(len(copy.columns))))
        self._replicates = copy.model._replicates(count, rng) if is_learned(copy.model) else None
        if self._replicates is None:
            from gaussmix.fitting.saved import SavedFit

            self._saved = SavedFit(copy.model, copy.record, count, rng)
            if self._saved.is_certain:
                say_notes(
                    ["The model file tells of no fit to enough rows, so the draws take the model as certain."]
                )

    def complete(self, given: Given) -> None:
        if self._replicates is None:
            tables = self._saved.tables(given.rows, **given.options)
        else:
            tables = [own.impute(given.rows, 1, self._rng)[0] for own in self._replicates]
        parts = [pa.table(unpacked(own)[: len(self._names)], self._names) for own in tables]
        self._drawn, self._done = pa.concat_tables(parts, promote_options="permissive").combine_chunks(), 0

    def next(self, n: int) -> Results:
        """Each of the next n rows, once from each completed table."""
        rows, tables = np.arange(self._done, self._done + n), np.arange(self._count)
        self._done += n
        places = rows[:, None] + len(self._drawn) // self._count * tables
        return Results([("draw", np.tile(tables + 1, n))], self._drawn.take(places.ravel()).columns)
