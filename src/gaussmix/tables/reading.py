"""Turning what the user gave into rows: all of it for a fit, or the columns that a model knows."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Column, Names
from gaussmix.tables.arrays import FLOAT_TYPES, as_array, as_floats, as_weights, is_instance, on_device
from gaussmix.tables.block import RowBlock
from gaussmix.tables.columns import checked_names, listing, positions
from gaussmix.tables.frames import Frame, as_frame


class Table(NamedTuple):
    """Rows, (n, d) float32 or float64 with NaN for a gap, and the columns' names if they have any."""

    rows: Any
    names: Names


def _is_rows(data: Any) -> bool:
    return type(data) is np.ndarray and data.ndim == 2 and data.dtype in FLOAT_TYPES and data.flags.aligned


def as_table(data: Any, columns: Column | Iterable[Column] | None = None) -> Table:
    """Return some or all columns of an array or a frame. A flat vector is one column.

    A float32 or float64 array is neither copied nor read, and a torch or CuPy array stays one.

    >>> as_table({"a": [1, None], "b": ["x", "y"]}, columns="a")
    Table(rows=array([[ 1.],
           [nan]]), names=('a',))
    """
    if columns is None and _is_rows(data) and data.shape[1]:
        return Table(data, None)
    frame = None if on_device(data) else as_frame(data)
    if frame is None:
        values = _unlabelled(data)
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2:
            raise ValueError(f"The data has shape {tuple(values.shape)}. Pass a 2-D table: rows by columns.")
        chosen = _chosen(columns, None, values.shape[1])
        return Table(_numbers(values if columns is None else values[:, _indexer(chosen)], chosen), None)
    chosen = _chosen(columns, frame.labels, len(frame.labels))
    labels = [frame.labels[position] for position in chosen]
    named = all(isinstance(label, str) for label in labels)
    names = checked_names(labels, len(labels)) if named else None
    return Table(frame.rows(chosen), names)


def column_names(data: Any) -> list[Any] | None:
    """Return a frame's labels without reading it, or None for an array."""
    frame = None if on_device(data) else as_frame(data)
    return None if frame is None else frame.labels


class Reader:
    """Reads a table, or chunks of one, for a fit. The first settles the columns, and later ones are matched to it.

    Args:
        columns: Those that were asked for. None means a model's ``names``, or else all but the weights.
        weight_column: The column that holds each row's weight.
        width: The number of columns, if earlier chunks have settled it and the ``names``.
    """

    def __init__(
        self, columns: Any, names: Names, weight_column: str | None, width: int | None = None
    ) -> None:
        self.columns = list(columns) if isinstance(columns, Iterator) else columns
        self.names, self.weight_column, self.width = names, weight_column, width

    def read(self, chunk: Any, weights: Any = None) -> RowBlock:
        labels, columns = column_names(chunk) or [], self.columns
        by_name = self.names and any(isinstance(label, str) for label in labels)
        if self.weight_column is not None:
            weights = as_table(chunk, self.weight_column).rows
            if columns is None and not by_name:
                columns = [j for j, label in enumerate(labels) if label != self.weight_column]
        if self.width is None:
            rows, self.names = as_table(chunk, self.names if by_name and columns is None else columns)
            self.width = rows.shape[1]
        else:
            chosen = chunk if by_name or columns is None else as_table(chunk, columns).rows
            rows = matched(chosen, self.names, self.width)
        return RowBlock(rows, as_weights(weights, len(rows)))


def matched(data: Any, names: Names, d: int) -> Any:
    """Return the (n, d) rows that a model of these columns reads.

    A frame is matched by name where both have names, and everything else by position. A flat
    vector is one row, unless the model has one column.
    """
    if _is_rows(data) and data.shape[1] == d:
        return data
    if frame := frame_for(data, names, d):
        return frame.rows(places(frame, names, d))
    values = _unlabelled(data)
    rows = (
        values.reshape(-1, 1) if d == 1 and values.ndim < 2 else values[None] if values.ndim == 1 else values
    )
    if rows.ndim != 2 or rows.shape[1] != d:
        raise _mismatch(tuple(values.shape), names, d)
    return _numbers(rows, list(range(d)))


def frame_for(data: Any, names: Names, d: int) -> Frame | None:
    """Return the data as a frame, or None where a model should read it as an array."""
    if on_device(data):
        return None
    if names and _is_labelled_row(data, names):
        return as_frame(data.to_frame().T)
    frame = as_frame(data)
    return None if frame and frame.is_series and d > 1 else frame


def _is_labelled_row(data: Any, names: tuple[str, ...]) -> bool:
    """One row of a pandas frame, as ``df.iloc[i]`` gives it."""
    if not is_instance(data, "pandas", "Series") or data.name in names:
        return False
    return (len(names) > 1 and any(isinstance(label, str) for label in data.index)) or names[0] in data.index


def places(frame: Frame, names: Names, d: int) -> list[int]:
    """Return where in a frame each of a model's columns lies."""
    labels = frame.labels
    if names and any(isinstance(label, str) for label in labels):
        present = set(labels)
        if absent := [name for name in names if name not in present]:
            raise ValueError(
                f"The data lacks the model's column {listing(absent)}; it has {listing(labels)}. "
                "Rename its columns, add the absent one as NaN, or pass an array to match by position."
            )
        return positions(names, labels, len(labels))
    if len(labels) != d:
        raise _mismatch((len(frame.column(0)) if labels else 0, len(labels)), names, d)
    return list(range(d))


def _mismatch(shape: tuple[int, ...], names: Names, d: int) -> ValueError:
    columns = f"the columns {listing(names)}" if names else "one column for each of the model's"
    return ValueError(f"The data has shape {shape}, and the model needs shape (n, {d}). Pass {columns}.")


def _unlabelled(data: Any) -> Any:
    return data if on_device(data) else as_array(data, "The data")


def _chosen(columns: Column | Iterable[Column] | None, labels: list[Any] | None, d: int) -> list[int]:
    chosen = list(range(d)) if columns is None else positions(columns, labels, d)
    if not chosen:
        raise ValueError("The data has no columns. Pass at least one.")
    return chosen


def _indexer(chosen: list[int]) -> slice | list[int]:
    """Evenly spaced columns are a view, which leaves a memory-mapped array on disk."""
    step = max(1, chosen[1] - chosen[0]) if len(chosen) > 1 else 1
    evenly = chosen == list(range(chosen[0], chosen[-1] + 1, step))
    return slice(chosen[0], chosen[-1] + 1, step) if evenly else chosen


def _numbers(values: Any, chosen: list[int]) -> Any:
    return values if on_device(values) else as_floats(values, partial(_refusal, chosen))


def _refusal(chosen: list[int], found: str, index: tuple[int, ...]) -> str:
    where = f"Row {index[0]}, column {chosen[index[1]]}" if index else "The data"
    return f"{where} holds {found}. Pass real numbers, or choose the numeric columns with columns=[...]."
