"""``--errors`` and ``--error-cov``: the columns of a file that hold standard deviations, or variances."""

from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from gaussmix.cli.columns import Given, is_amount, unpacked
from gaussmix.cli.options import assignments, listed_columns
from gaussmix.data import Column, positions
from gaussmix.data.error_bars import ErrorColumns


def error_columns(sds: Sequence[str], variances: Sequence[str], names: Sequence[str]) -> ErrorColumns | None:
    """Read ``a_sd,b_sd`` or ``a=a_sd``, where ``names`` are the file's columns. One may serve several."""

    def named(some: Sequence[str]) -> list[str]:
        return [names[positions(one, names, len(names))[0]] for one in listed_columns(some, names)]

    if sds and variances:
        raise click.UsageError(
            "Give --errors for standard deviations or --error-cov for variances, not both."
        )
    if not (values := sds or variances):
        return None
    if not any("=" in value and value not in names for value in values):
        return ErrorColumns(named(values), deviations=bool(sds))
    pairs = assignments(values, names, *(("--errors", "its_sd") if sds else ("--error-cov", "its_variance")))
    return ErrorColumns({named([own])[0]: named([sd])[0] for own, sd in pairs}, deviations=bool(sds))


def numeric_names(columns: Sequence[Column]) -> tuple[str, ...]:
    return tuple(column.name for column in columns if is_amount(column))


def parted(given: Given, columns: Sequence[Column], named: ErrorColumns) -> tuple[Any, Any]:
    """Rows that were read with the errors' columns after the model's, as the model's rows and their variances."""
    d, rows, names = len(columns), given.rows, numeric_names(columns)
    cells = np.column_stack([column.to_numpy() for column in unpacked(rows)[d:]])
    own = rows[:, :d] if isinstance(rows, np.ndarray) else rows.select(range(d))
    return own, named.errors(cells, names, len(names))
