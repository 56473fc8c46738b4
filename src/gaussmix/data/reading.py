"""Finding columns in what the user gave, and reading them as rows: for a fit, or for a model that knows them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gaussmix._types import Names
from gaussmix.data.arrays import FLOAT_TYPES, as_weights, is_instance
from gaussmix.data.block import RowBlock
from gaussmix.data.dicts import without_names
from gaussmix.data.frames import ArrayFrame, Frame, PandasRow, any_frame, as_frame
from gaussmix.data.levels import Levels, Tallies, Tally, as_block, coded
from gaussmix.data.names import checked_names, listed, listing, positions
from gaussmix.errors import InputError


def column_names(data: Any) -> list[Any] | None:
    """Return a frame's labels without reading it, or None for an array."""
    frame = as_frame(data)
    return None if frame is None else frame.labels


def as_table(data: Any, columns: Any = None) -> Any:
    """Return some or all columns as (n, d) float32 or float64, with NaN for a gap. A flat vector is one column.

    An array of those types is neither copied nor read, and a torch or CuPy array stays one.

    >>> as_table({"a": [1, None], "b": ["x", "y"]}, columns="a")
    array([[ 1.],
           [nan]])
    """
    frame = any_frame(data)
    return frame.rows(frame.positions(columns))


def is_rows(data: Any) -> bool:
    """Whether it is an array that a back end reads as it is."""
    return type(data) is np.ndarray and data.ndim == 2 and data.dtype in FLOAT_TYPES and data.flags.aligned


def matched(data: Any, names: Names, d: int) -> Any:
    """Return the (n, d) real numbers that a model of these columns reads."""
    if is_rows(data) and data.shape[1] == d:
        return data
    frame = frame_for(data, names, d)
    return frame.rows(places(frame, names, d))


def frame_for(data: Any, names: Names, d: int) -> Frame:
    """The data as a model of these columns sees it: a flat vector is one row, unless the model has one column."""
    if names and _is_labelled_row(data, names):
        return PandasRow(data)
    frame = as_frame(data)
    return ArrayFrame(data, flat_is_row=d > 1) if frame is None or (frame.is_series and d > 1) else frame


def _is_labelled_row(data: Any, names: tuple[str, ...]) -> bool:
    """One row of a pandas frame, as ``df.iloc[i]`` gives it."""
    if not is_instance(data, "pandas", "Series") or data.name in names:
        return False
    return (len(names) > 1 and any(isinstance(label, str) for label in data.index)) or names[0] in data.index


def places(frame: Frame, names: Names, d: int, source: Sequence[str] = ()) -> list[int]:
    """Return where in a frame each of a model's columns lies: by name where both have names, and else by position.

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
    if names and source and len(labels) == len(source) != d:
        return positions(names, source, len(source))
    if len(labels) != d:
        raise _mismatch(frame.shape, names, d)
    return list(range(d))


def _mismatch(shape: tuple[int, ...], names: Names, d: int) -> ValueError:
    columns = f"the columns {listing(names)}" if names else "one column for each of the model's"
    if not shape:
        return ValueError(
            f"The data is a path or one value, and the model needs a table. Pass {columns} as an array or a frame. "
            "For a file, use the command line, as in gaussmix predict MODEL FILE."
        )
    return ValueError(f"The data has shape {shape}, and the model needs shape (n, {d}). Pass {columns}.")


class Reader:
    """Reads a fit's rows, whole or in chunks. The first chunk settles the columns, and later ones are matched to it.

    With categories, ``tally`` must see every chunk, and ``levels`` be set from the sum, before ``read``.

    Args:
        columns: Those that were asked for. None means a model's ``names``, or else all but the weights.
        weight_column: The column that holds each row's weight.
        width: The number of columns, if earlier chunks have settled it and the ``names``.
        categorical: True or a list of the data's columns. Once settled, it is their places among the chosen ones.
    """

    def __init__(
        self,
        columns: Any,
        names: Names,
        weight_column: str | None,
        width: int | None = None,
        categorical: Any = None,
    ) -> None:
        self.columns = None if columns is None else listed(columns)
        self.names, self.weight_column, self.width = names, weight_column, width
        self.categorical = categorical
        self.levels: Levels = {}
        self._first: tuple[list[Any], list[int]] = [], []  # the first chunk's labels, and those chosen

    def read(self, chunk: Any, weights: Any = None) -> RowBlock:
        frame, chosen = self.find(chunk)
        if self.levels:
            cells = [
                coded(frame.cells(p), self.levels[j]) if j in self.levels else frame.numbers(p)
                for j, p in enumerate(chosen)
            ]
            rows = frame.stacked(chosen, cells)
        else:
            rows = frame.rows(chosen)
        return as_block(rows, self.levels, self._weights(frame, weights))

    def tally(self, chunk: Any, weights: Any = None) -> Tallies:
        frame, chosen = self.find(chunk)
        weights = self._weights(frame, weights)
        return Tallies(
            (j, Tally.of(frame.cells(chosen[j]), frame.label(chosen[j]), weights)) for j in self.categorical
        )

    def find(self, chunk: Any) -> tuple[Frame, list[int]]:
        """The chunk as a frame, and where the model's columns lie in it."""
        names, width, columns = self.names, self.width, self.columns
        frame = any_frame(chunk) if width is None else frame_for(chunk, names, width)
        by_name = names and frame.has_names
        if by_name and frame.labels == self._first[0]:
            return frame, self._first[1]  # even where another column has the name of a chosen one
        if width is not None and (by_name or (columns is None and self.weight_column is None)):
            return frame, places(frame, names, width)
        if columns is None and by_name:
            columns = list(names or ())
        elif columns is None and self.weight_column is not None:
            columns = [j for j, label in enumerate(frame.labels) if label != self.weight_column]
        chosen = frame.positions(columns)
        if width is None:
            self._settle(frame, chosen)
        elif len(chosen) != width:
            raise _mismatch((frame.n_rows, len(chosen)), names, width)
        return frame, chosen

    def _settle(self, frame: Frame, chosen: list[int]) -> None:
        labels, self.width = [frame.labels[j] for j in chosen], len(chosen)
        self._first, is_named = (frame.labels, chosen), all(isinstance(label, str) for label in labels)
        self.names = checked_names(labels, self.width) if is_named else None
        if self.categorical is True:
            self.categorical = [j for j, place in enumerate(chosen) if frame.holds_labels(place)]
        elif self.categorical:
            self.categorical = categorical_places(self.categorical, frame.labels, chosen)

    def _weights(self, frame: Frame, weights: Any) -> Any:
        if self.weight_column is not None:
            if not frame.has_names:
                raise ValueError("sample_weight names a column, and these have no names. Pass the weights.")
            weights = as_table(frame, self.weight_column)
        return None if weights is None else as_weights(weights, frame.n_rows)


class Places(frozenset[int]):
    """Categorical columns by their positions among a model's columns, rather than among the data's."""


def asked_categories(categorical: Any) -> Any:
    """True, a list of columns or ``Places``. It is falsy where none are asked for."""
    if isinstance(categorical, Mapping):
        raise ValueError(
            "categorical takes a list of columns or True, not a dict. Levels are found in the data."
        )
    return categorical if isinstance(categorical, bool | Places | None) else listed(categorical)


def means_every_column(asked: Any, labels: Sequence[Any]) -> bool:
    """Whether ``categorical`` is "all", and no column has that name."""
    return isinstance(asked, list) and "all" in asked and "all" not in labels


def categorical_places(asked: Iterable[Any], labels: Sequence[Any], chosen: list[int]) -> list[int]:
    """The places of a table's categorical columns in the list of the ``chosen`` ones."""
    if means_every_column(asked, labels):
        return list(range(len(chosen)))
    wanted = positions(asked, labels, len(labels))
    if absent := [position for position in wanted if position not in chosen]:
        raise InputError(
            f"Column {labels[absent[0]]!r} is categorical, but is not among the columns to fit.",
            "Add it to {columns}, or leave it out of {categorical}.",
        )
    return sorted(map(chosen.index, wanted))
