"""Columns of the data that a fit left out, read to be related to its classes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.calls import Call
from gaussmix.data.levels import Level
from gaussmix.errors import InputError
from gaussmix.inference.record import FitRecord
from gaussmix.sources import Source, is_paths, open_source
from gaussmix.sources.files import open_files

_MOST_LEVELS = 100


class Side(NamedTuple):
    """A column that was not fitted: its (n,) numbers or level numbers, with NaN for a gap."""

    key: Any
    values: Floats
    levels: Sequence[Level] = ()

    def indicators(self, wanted: Any) -> tuple[list[Any], Floats]:
        """Its terms and their (n, terms) values: itself, or each level that the ``wanted`` rows have."""
        if not self.levels:
            return [None], self.values[:, None]
        if len(found := np.unique(self.values[wanted]).astype(np.intp)) > _MOST_LEVELS:
            raise ValueError(
                f"Column {self.key!r} has {len(found):,} levels. Group them into {_MOST_LEVELS} or fewer."
            )
        return [self.levels[j] for j in found], (self.values[:, None] == found).astype(np.float64)


def read_sides(
    fit: FitRecord, data: Any, columns: list[Any], categorical: list[Any], length: int
) -> list[Side]:
    """Text, truth values and the ``categorical`` columns have levels. There must be ``length`` rows."""
    inputs = [name for option, asked in fit._fields if option in fit.model._parts.designs for name in asked]
    if fitted := [column for column in columns if column in (*(fit.model.names or ()), *inputs)]:
        raise InputError(
            f"The classes were found from {fitted[0]!r}, so they differ in it by construction.",
            "Leave it out of {columns}, or take its figures from the fit's estimates.",
        )
    if unused := [column for column in categorical if column not in columns]:
        raise InputError(
            f"{unused[0]!r} is neither an outcome nor a covariate.", "Leave it out of {categorical}."
        )
    found: dict[Any, Side] = {}
    for some, as_levels in (
        ([column for column in dict.fromkeys(columns) if column not in categorical], True),
        (list(dict.fromkeys(categorical)), "all"),
    ):
        with ExitStack() as stack:
            if some:
                found |= dict(
                    zip(some, _sides(_opened(fit, data, some, as_levels, stack), some, length), strict=True)
                )
    return [found[column] for column in columns]


def _opened(fit: FitRecord, data: Any, columns: list[Any], categorical: Any, stack: ExitStack) -> Source:
    call = getattr(data, "_call", None) if isinstance(data, Source) else fit._call and fit._call.data
    if isinstance(call, Call) and (isinstance(data, Source) or is_paths(data)):
        own = {
            "columns": columns,
            "categorical": categorical,
            "exclude": (),
            "censored": (),
            "weight_column": None,
        }
        return stack.enter_context(open_files(data if is_paths(data) else call.data, **call.options | own))
    return stack.enter_context(open_source(data, columns=columns, categorical=categorical))


def _sides(source: Source, keys: list[Any], length: int) -> Iterator[Side]:
    if source.survey.length != length:
        raise ValueError(
            f"{keys[0]!r} has {source.survey.length:,} rows, and the columns fitted have {length:,}."
        )
    rows, first = source.take(np.arange(length)), 0
    numbers, codes = iter(rows.values.T), iter(() if rows.codes is None else rows.codes.T)
    for j, key in enumerate(source.names or keys):
        if levels := source.levels.get(j):
            own = next(codes)
            yield Side(key, np.where(own < 0, np.nan, own - first), levels)
            first += len(levels)
        else:
            yield Side(key, next(numbers).astype(np.float64))
