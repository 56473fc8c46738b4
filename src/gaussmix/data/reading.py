"""Turning what the user gave into rows: all of it for a fit, or the columns that a model knows."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import ColumnKey, Names
from gaussmix.data.arrays import (
    FLOAT_TYPES,
    as_array,
    as_floats,
    as_weights,
    detached,
    is_instance,
    on_device,
)
from gaussmix.data.block import RowBlock
from gaussmix.data.clues import identifiers, left_out
from gaussmix.data.columns import checked_names, listing, positions
from gaussmix.data.dicts import without_names
from gaussmix.data.frames import Frame, PandasRow, any_frame, as_frame
from gaussmix.data.levels import Levels, Tallies, Tally, as_block, coded
from gaussmix.errors import InputError, Note


class Table(NamedTuple):
    """Rows, (n, d) float32 or float64 with NaN for a gap, and the columns' names if they have any."""

    rows: Any
    names: Names


def _is_rows(data: Any) -> bool:
    return type(data) is np.ndarray and data.ndim == 2 and data.dtype in FLOAT_TYPES and data.flags.aligned


def as_table(data: Any, columns: ColumnKey | Iterable[ColumnKey] | None = None) -> Table:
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
        chosen = chosen_columns(columns, None, values.shape[1])
        return Table(_numbers(values if columns is None else values[:, _indexer(chosen)], chosen), None)
    chosen = chosen_columns(columns, frame.labels, len(frame.labels))
    return Table(frame.rows(chosen), names_of(frame, chosen))


def names_of(frame: Frame, chosen: list[int]) -> Names:
    labels = [frame.labels[position] for position in chosen]
    return checked_names(labels, len(labels)) if all(isinstance(label, str) for label in labels) else None


def column_names(data: Any) -> list[Any] | None:
    """Return a frame's labels without reading it, or None for an array."""
    frame = None if on_device(data) else as_frame(data)
    return None if frame is None else frame.labels


def matched(data: Any, names: Names, d: int) -> Any:
    """Return the (n, d) real numbers that a model of these columns reads.

    A frame is matched by name where both have names, and everything else by position. A flat
    vector is one row, unless the model has one column.
    """
    if _is_rows(data) and data.shape[1] == d:
        return data
    if frame := frame_for(data, names, d):
        return frame.rows(places(frame, names, d))
    return _numbers(shaped_rows(_unlabelled(data), names, d), list(range(d)))


def shaped_rows(values: Any, names: Names, d: int) -> Any:
    rows = (
        values.reshape(-1, 1) if d == 1 and values.ndim < 2 else values[None] if values.ndim == 1 else values
    )
    if rows.ndim != 2 or rows.shape[1] != d:
        raise _mismatch(tuple(values.shape), names, d)
    return rows


def frame_for(data: Any, names: Names, d: int) -> Frame | None:
    """Return the data as a frame, or None where a model should read it as an array."""
    if on_device(data):
        return None
    if names and _is_labelled_row(data, names):
        return PandasRow(data)
    frame = as_frame(data)
    return None if frame and frame.is_series and d > 1 else frame


def _is_labelled_row(data: Any, names: tuple[str, ...]) -> bool:
    """One row of a pandas frame, as ``df.iloc[i]`` gives it."""
    if not is_instance(data, "pandas", "Series") or data.name in names:
        return False
    return (len(names) > 1 and any(isinstance(label, str) for label in data.index)) or names[0] in data.index


def places(frame: Frame, names: Names, d: int, source: Sequence[str] = ()) -> list[int]:
    """Return where in a frame each of a model's columns lies.

    A frame without names has just those columns, or else all of the ``source`` from which they were chosen.
    """
    labels = frame.labels
    if names and not frame.is_numbered:
        present = set(texts := frame.names)
        if not (absent := [name for name in names if name not in present]):
            return positions(names, texts, len(labels))
        made_up = source and len(absent) == len(labels) == d and names == tuple(f"x{j}" for j in range(d))
        if frame.has_names and not made_up:
            raise ValueError(
                f"The data lacks the model's column {listing(absent)}; it has {listing(labels)}. "
                "Rename its columns, add the absent one as NaN, or pass an array to match by position."
            )
    if not frame.is_ordered and len(labels) > 1:
        raise without_names()
    if names and len(labels) == len(source) != d:
        return positions(names, source, len(source))
    if len(labels) != d:
        raise _mismatch((frame.n_rows, len(labels)), names, d)
    return list(range(d))


def _mismatch(shape: tuple[int, ...], names: Names, d: int) -> ValueError:
    columns = f"the columns {listing(names)}" if names else "one column for each of the model's"
    return ValueError(f"The data has shape {shape}, and the model needs shape (n, {d}). Pass {columns}.")


def _unlabelled(data: Any) -> Any:
    return detached(data, "The data") if on_device(data) else as_array(data, "The data")


def chosen_columns(
    columns: ColumnKey | Iterable[ColumnKey] | None, labels: list[Any] | None, d: int
) -> list[int]:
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


class Places(frozenset[int]):
    """Categorical columns by their positions among a model's columns, rather than among the data's."""


class Reader:
    """The first chunk settles the columns, and later ones are matched to it.

    With categories, ``tally`` must see every chunk, and ``levels`` be set from the sum, before ``read``.

    Args:
        columns: Those that were asked for. None means a model's ``names``, or else all but the weights.
        weight_column: The column that holds each row's weight.
        width: The number of columns, if earlier chunks have settled it and the ``names``.
        categorical: As ``asked_categories`` gives it.
    """

    def __init__(
        self,
        columns: Any,
        names: Names,
        weight_column: str | None,
        width: int | None = None,
        categorical: Any = None,
    ) -> None:
        self.columns = list(columns) if isinstance(columns, Iterator) else columns
        self.names, self.weight_column, self.width = names, weight_column, width
        self.categorical = categorical
        self.levels: Levels = {}

    def read(self, chunk: Any, weights: Any = None) -> RowBlock:
        columns = self._columns_of(chunk)
        if self.levels:
            frame, chosen = self._frame(chunk)
            cells = [
                coded(frame.cells(p), self.levels[j]) if j in self.levels else frame.numbers(p)
                for j, p in enumerate(chosen)
            ]
            rows = frame.stacked(chosen, cells)
        elif self.width is None:
            rows, self.names = as_table(chunk, columns)
            self.width = rows.shape[1]
        else:
            as_it_is = columns is None or self._by_name(chunk)
            rows = matched(chunk if as_it_is else as_table(chunk, columns).rows, self.names, self.width)
        return as_block(rows, self.levels, self._weights(chunk, weights, len(rows)))

    def leave_out(self, frame: Frame, spared: Collection[Any]) -> tuple[Note, ...]:
        """Where no columns were asked for, go without those that label the rows of this first chunk."""
        asked = self.categorical if isinstance(self.categorical, list) else []
        if self.columns is not None or self.names or means_every_column(asked, frame.labels):
            return ()
        spared = {*spared, *(frame.labels[j] for j in positions(asked, frame.labels, len(frame.labels)))}
        offered = [j for j, label in enumerate(frame.labels) if label != self.weight_column]
        out = identifiers(frame, [j for j in offered if frame.labels[j] not in spared])
        if not out or len(out) == len(offered):
            return ()
        self.columns = [j for j in offered if j not in out]
        return (left_out([frame.labels[j] for j in out], "identifier", "To fit it, list it in {columns}."),)

    def tally(self, chunk: Any, weights: Any = None) -> Tallies:
        frame, chosen = self._frame(chunk)
        tallies = Tallies()
        for j in sorted(self.categorical):
            cells = frame.cells(chosen[j])
            tallies[j] = Tally.of(
                cells, frame.label(chosen[j]), self._weights(chunk, weights, len(cells.places))
            )
        return tallies

    def _by_name(self, chunk: Any) -> bool:
        return bool(self.names) and any(isinstance(label, str) for label in column_names(chunk) or ())

    def _columns_of(self, chunk: Any) -> Any:
        if (self.columns is None or self.width is not None) and self._by_name(chunk):
            return self.names
        if self.columns is None and self.weight_column is not None:
            return [j for j, label in enumerate(column_names(chunk) or ()) if label != self.weight_column]
        return self.columns

    def _weights(self, chunk: Any, weights: Any, n: int) -> Any:
        return as_weights(
            weights if self.weight_column is None else as_table(chunk, self.weight_column).rows, n
        )

    def _frame(self, chunk: Any) -> tuple[Frame, list[int]]:
        """The chunk by columns of any type, and where the model's lie in it."""
        frame, columns = any_frame(chunk), self._columns_of(chunk)
        if self.width is not None and (columns is None or self._by_name(chunk)):
            return frame, places(frame, self.names, self.width)
        chosen = chosen_columns(columns, frame.labels, len(frame.labels))
        if self.width is None:
            self.names, self.width = names_of(frame, chosen), len(chosen)
            self.categorical = Places(
                categorical_places(self.categorical, frame.labels, chosen, frame.holds_labels)
            )
        return frame, chosen


def asked_categories(categorical: Any) -> Any:
    """True, a list of columns or ``Places``. It is falsy where none are asked for."""
    if categorical is None or isinstance(categorical, bool | Places):
        return categorical
    if isinstance(categorical, Mapping):
        raise ValueError(
            "categorical takes a list of columns or True, not a dict. Levels are found in the data."
        )
    return (
        [categorical]
        if isinstance(categorical, str) or not isinstance(categorical, Iterable)
        else list(categorical)
    )


def means_every_column(asked: Any, labels: Sequence[Any]) -> bool:
    """Whether ``categorical`` is "all", and no column has that name."""
    return isinstance(asked, list) and "all" in asked and "all" not in labels


def categorical_places(
    asked: Any, labels: Sequence[Any], chosen: list[int], holds_labels: Callable[[int], bool]
) -> list[int]:
    """Which of the ``chosen`` columns of a table are categorical, by their places in that list."""
    if asked is True:
        return [j for j, position in enumerate(chosen) if holds_labels(position)]
    if isinstance(asked, Places):
        return [j for j in asked if j < len(chosen)]
    if means_every_column(asked, labels):
        return list(range(len(chosen)))
    wanted = positions(asked, labels, len(labels))
    if absent := [position for position in wanted if position not in chosen]:
        raise InputError(
            f"Column {labels[absent[0]]!r} is categorical, but is not among the columns to fit.",
            "Add it to {columns}, or leave it out of {categorical}.",
        )
    return sorted(map(chosen.index, wanted))
