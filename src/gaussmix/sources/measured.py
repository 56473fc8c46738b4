"""``error_cov=``: rows whose values were measured with a known error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from gaussmix._types import Names
from gaussmix.data import RowBlock
from gaussmix.data.error_bars import ErrorColumns, as_errors, require_covariances, where_observed
from gaussmix.sources.base import Block, Field, Source
from gaussmix.stats import ERRORS


class MeasurementErrors(Field):
    key, option, what = ERRORS, "error_cov", "measurement errors"

    def __init__(self, error_cov: Any) -> None:
        self._named = ErrorColumns.of(error_cov)
        self._names: Names = None
        if self._named:
            self.columns, self.asked = self._named.columns, self._named.asked
        else:
            self.given = error_cov.compute() if hasattr(error_cov, "dask") else error_cov

    def settle(self, numeric: Sequence[str], raw: Source, places: Sequence[int]) -> None:
        if not numeric:
            raise ValueError(
                "Measurement errors belong to numeric columns, and all of these are categorical."
            )
        self._names = tuple(numeric) if raw.names else None
        if not self._named:
            self.given = as_errors(self.given, self._names, len(numeric))

    def attach(self, rows: RowBlock, cells: Any, start: int) -> RowBlock:
        errors = self._named.errors(cells, self._names, rows.values.shape[1]) if self._named else cells
        return replace(rows, errors=where_observed(errors, rows))

    def check(self, source: Source) -> None:
        source.reduce(partial(_checked, self._names))


def _checked(names: Names, block: Block) -> int:
    require_covariances(block.rows.errors, names, block.start)
    return 0
