"""Measurement errors and intervals, as the caller gives them and as a back end reads them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.data.arrays import aligned, as_array, as_numbers
from gaussmix.data.block import RowBlock
from gaussmix.data.dicts import is_dicts, without_names
from gaussmix.data.frames import any_frame
from gaussmix.data.names import listing, positions
from gaussmix.data.reading import as_table, column_names, frame_for, matched, places
from gaussmix.errors import InputError, column_label

# On the scale of correlations. It lets through a singular matrix that was stored as float32.
_ROUNDING = 1e-6
_CHECKED_CELLS = 2**20


@dataclass(frozen=True)
class ErrorColumns:
    """The columns of a table that hold the errors.

    Attributes:
        asked: A name for each of the model's columns, a dict of them by column, or a square of names.
            None, or no entry, means 0.
        deviations: Whether they hold standard deviations, and not variances.
    """

    asked: Any
    deviations: bool = False

    @staticmethod
    def of(error_cov: Any) -> ErrorColumns | None:
        """None for an argument that holds numbers."""
        if isinstance(error_cov, ErrorColumns):
            return error_cov
        if isinstance(error_cov, Mapping):
            named = all(isinstance(name, str) for name in error_cov.values())
            return ErrorColumns(dict(error_cov)) if error_cov and named else None
        if isinstance(error_cov, str):
            return ErrorColumns([error_cov])
        is_text = getattr(getattr(error_cov, "dtype", None), "kind", "") in ("O", "U")
        if not (isinstance(error_cov, list | tuple) or (is_text and not hasattr(error_cov, "dask"))):
            return None
        cells = np.array(error_cov, object)
        named = cells.ndim <= 2 and all(isinstance(cell, str | None) for cell in cells.flat)
        return ErrorColumns(cells.tolist()) if named and any(cells.flat) else None

    @property
    def columns(self) -> list[str]:
        cells = self.asked.values() if isinstance(self.asked, dict) else np.array(self.asked, object).flat
        return list(dict.fromkeys(name for name in cells if name is not None))

    def errors(self, cells: Any, names: Names, d: int) -> Floats:
        """(n, d) or (n, d, d), from the cells of ``columns``. A negative deviation keeps its sign."""
        if isinstance(self.asked, dict):
            layout = np.full(d, None)
            layout[positions(list(self.asked), names, d)] = list(self.asked.values())
        else:
            layout = np.array(self.asked, object)
        if layout.shape not in ((d,), (d, d)):
            raise InputError(
                f"The errors are in {listing(self.columns)}, and the model has {d} "
                f"numeric column{'s' * (d > 1)}{f' ({listing(names)})' if names else ''}. "
                "Name one for each, in that order.",
                "Or choose the model's with {columns}.",
            )
        number = {name: j for j, name in enumerate([*self.columns, None])}
        padded = np.column_stack([cells, np.zeros(len(cells))])
        errors: Floats = padded[:, np.reshape([number[name] for name in layout.flat], layout.shape)]
        return errors * np.abs(errors) if self.deviations else errors


def as_errors(error_cov: Any, names: Names, d: int) -> Floats:
    """An array or table of numbers as (n, d) or (n, d, d). A table with the model's names is matched by them."""
    if is_dicts(error_cov):
        error_cov = matched(error_cov, names, d)
    elif (labels := column_names(error_cov)) is not None:
        error_cov = as_table(error_cov, names if names and set(names) <= set(labels) else None)
    errors = as_numbers(error_cov, "error_cov")
    errors = errors.reshape(-1, d) if errors.ndim < 2 and d in (1, errors.size) else errors
    if errors.shape[1:] not in ((d,), (d, d)):
        raise ValueError(
            f"error_cov has shape {errors.shape}. Give variances of shape (n, {d}), matrices of shape "
            f"(n, {d}, {d}), or the names of {d} columns."
        )
    return errors


def errors_for(X: Any, error_cov: Any, rows: RowBlock, names: Names) -> Floats:
    """The checked errors of rows that a model is to score. ``names`` are those of its numeric columns."""
    n, d = rows.values.shape
    if named := ErrorColumns.of(error_cov):
        errors = named.errors(as_table(X, named.columns), names, d)
    elif len(errors := as_errors(aligned(error_cov, X, "error_cov"), names, d)) != n:
        raise ValueError(f"error_cov has {len(errors):,} rows, and the data has {n:,}. Give one for each.")
    require_covariances(errors := where_observed(errors, rows), names)
    return errors


def where_observed(errors: Floats, rows: RowBlock) -> Floats:
    """A contiguous copy with zeros for gaps and for rows without weight, whose errors may be anything."""
    seen = ~np.isnan(rows.values)
    if rows.weights is not None:
        seen &= rows.weights[:, None] > 0
    return np.ascontiguousarray(
        np.where(seen if errors.ndim == 2 else seen[:, None] & seen[:, :, None], errors, 0.0)
    )


def require_covariances(errors: Floats, names: Names, first_row: int = 0) -> None:
    step = max(1, _CHECKED_CELLS // errors.shape[1] ** (errors.ndim - 1))
    for start in range(0, len(errors), step):
        part = errors[start : start + step]
        variances = part if part.ndim == 2 else part.diagonal(axis1=1, axis2=2)
        if not 0 <= variances.min() <= variances.max() < np.inf:
            row, column = np.argwhere(~((variances >= 0) & (variances < np.inf)))[0]
            value = variances[row, column]
            raise ValueError(
                f"The error of row {first_row + start + row}, {column_label(column, names)} is "
                f"{'negative' if value < 0 else 'infinite' if value > 0 else 'missing'}. "
                "Give 0 for an exact value, or make the value itself a gap."
            )
        if part.ndim == 3 and (fault := _matrix_fault(part, np.sqrt(variances))):
            raise ValueError(
                f"The error matrix of row {first_row + start + fault[0]} {fault[1]}. "
                "Give variances on its diagonal, and covariances beside it."
            )


def _matrix_fault(matrices: Floats, sds: Floats) -> tuple[int, str] | None:
    with np.errstate(all="ignore"):
        scaled = np.where(matrices == 0, 0, matrices / sds[:, None] / sds[:, :, None])
        faults = {
            "has a gap": np.isnan(matrices),
            "is not symmetric": np.abs(scaled - scaled.swapaxes(1, 2)) > _ROUNDING,
            "is not positive semi-definite": np.abs(scaled) > 1 + _ROUNDING,
        }
    for words, cells in faults.items():
        if cells.any():
            return int(cells.any(axis=(1, 2)).argmax()), words
    scaled += _ROUNDING * np.eye(sds.shape[1])
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(scaled)
        return None
    return int((np.linalg.eigvalsh(scaled)[:, 0] < _ROUNDING / 2).argmax()), "is not positive semi-definite"


def checked_pairs(intervals: Any) -> dict[str, tuple[str, str]]:
    """The columns of an array go by their positions, or by x0, x1 and so on."""

    def name(column: Any) -> Any:
        return f"x{column}" if isinstance(column, int | np.integer) else column

    if isinstance(intervals, Mapping) and all(isinstance(ends, tuple | list) for ends in intervals.values()):
        pairs: Any = {name(key): tuple(map(name, ends)) for key, ends in intervals.items()}
        is_named = all(isinstance(one, str) for key, ends in pairs.items() for one in (key, *ends))
        if is_named and all(len(ends) == 2 for ends in pairs.values()):
            return dict(pairs)
    raise ValueError(
        'intervals gives each such column of the model two of the data, as in {"dose": ("dose_low", "dose_high")}.'
    )


def as_bounds(
    ends: Floats, columns: Sequence[int], names: Sequence[str], start: int = 0
) -> tuple[Floats, Floats]:
    """From (n, 2c) lows and highs in turn, the (n, c) exact cells, with NaN for the rest, and the ``bounds``."""
    bounds = np.empty((len(ends), len(columns), 3))
    low, high = bounds[..., 1], bounds[..., 2]
    low[:], high[:] = np.fmax(ends[:, ::2], -np.inf), np.fmin(ends[:, 1::2], np.inf)
    if (empty := (low > high) | (low == np.inf) | (high == -np.inf)).any():
        row, j = np.argwhere(empty)[0]
        raise ValueError(
            f"In row {start + row}, {names[j]!r} has the low {low[row, j]} and the high {high[row, j]}, and no number "
            "lies between them. Put the lower end first, and leave an open end empty."
        )
    bounds[..., 0] = np.where((low == high) | (np.isinf(low) & np.isinf(high)), -1, columns)
    return np.where(low == high, low, np.nan), bounds


def with_intervals(data: Any, names: Names, d: int, intervals: Any) -> tuple[Any, Floats | None]:
    """A copy of the data with the columns that ``intervals`` names, empty where not exact, and its ``bounds``."""
    if intervals is None or not (pairs := checked_pairs(intervals)):
        return data, None
    side = [column for ends in pairs.values() for column in ends]
    frame = frame_for(data, tuple(side), 2)
    if unnamed := not frame.has_names:
        frame = any_frame(
            {f"x{j}": column for j, column in enumerate(as_array(as_table(frame), "The data").T)}
        )
    if not (names or frame.is_ordered or d == 1):
        raise without_names()
    own = [label for label in dict.fromkeys([*frame.labels, *pairs]) if label in pairs or label not in side]
    by_name = list(names if names and not unnamed else own)
    if absent := [column for column in side if column not in frame.labels]:
        raise ValueError(f"There is no column {absent[0]!r} for the intervals. Add it, or correct intervals.")
    if absent := [name for name in pairs if name not in by_name]:
        raise ValueError(f"intervals names {absent[0]!r}, which is no column of the model. Correct it.")
    ends = np.column_stack([frame.rows(places(frame, (column,), 1)) for column in side])
    exact, bounds = as_bounds(ends, list(map(by_name.index, pairs)), list(pairs))
    data = frame.assigned(dict(zip(pairs, exact.T, strict=True)))
    return data if names and not unnamed else as_table(data, own), bounds
