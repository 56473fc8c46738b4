"""The table that a model came from, and the matching of other tables to it."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.data import positions
from gaussmix.data.columns import listing
from gaussmix.data.dicts import without_names
from gaussmix.errors import InputWarning, Note, warn
from gaussmix.learning.table.columns import TableColumn
from gaussmix.learning.table.files import read_whole
from gaussmix.learning.table.frames import Frame, as_frame


class Matched(NamedTuple):
    """A user's table, where some of a model's columns lie in it, and their cells as (n, columns) numbers."""

    frame: Frame
    places: list[int]
    rows: Floats


class Origin(NamedTuple):
    """The table that was learned.

    Attributes:
        names: Of all its columns, whether or not they are modelled.
        container: The kind of table that it was.
        n_rows, n_used: How many rows it had, and how many of them were kept.
    """

    names: tuple[str, ...]
    container: str
    n_rows: int
    n_used: int
    notes: tuple[str, ...]

    def match(self, data: Any, columns: Sequence[TableColumn], *, warns: bool = True) -> Matched:
        """By name. A table without names has either just these columns, or all that the learned one had."""
        frame = as_frame(
            read_whole(data, columns) if isinstance(data, str | os.PathLike) else data, len(columns)
        )
        names, width = [column.name for column in columns], frame.shape[1]
        labels = frame.labels or (
            names if width == len(names) else self.names if width == len(self.names) else None
        )
        if labels is None:
            raise ValueError(
                f"The data has shape {frame.shape}, and the model needs shape (n, {len(names)}). "
                f"Pass the columns {listing(names)}."
            )
        if absent := [name for name in names if name not in labels]:
            if width != len(names) or names != [f"x{j}" for j in range(width)]:
                raise ValueError(
                    f"The data lacks the model's column {listing(absent)}; it has {listing(labels)}. "
                    "Rename its columns, add the absent one as gaps, or take the model's marginal."
                )
            if frame.container == "dicts" and width > 1:
                raise without_names()
            labels = names
        places = positions(names, labels, width)
        rows = np.empty((frame.shape[0], len(columns)))
        for j, (column, place) in enumerate(zip(columns, places, strict=True)):
            cells = frame.cells(place)
            rows[:, j] = column.encode(cells)
            if warns and len(column.levels) > 1 and (unknown := rows[:, j] < 0).any():
                found = listing(cells.filter(unknown).unique().to_pylist())
                text = f"Column {column.name!r} has levels that the model never saw ({found}), which tell it nothing."
                warn(Note(text, code="unseen level"), InputWarning)
        return Matched(frame, places, rows)
