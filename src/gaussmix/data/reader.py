"""The one reader of a fit's rows, whether they come whole, in chunks or in partitions."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from gaussmix._types import Names
from gaussmix.data.arrays import as_weights
from gaussmix.data.block import RowBlock
from gaussmix.data.clues import identifiers, left_out
from gaussmix.data.columns import positions
from gaussmix.data.frames import Frame, any_frame
from gaussmix.data.levels import Levels, Tallies, Tally, as_block
from gaussmix.data.reading import as_table, chosen_columns, column_names, matched, names_of, places
from gaussmix.data.schema import Schema
from gaussmix.errors import InputError, Note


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
            rows = Schema.of(len(chosen), self.names, self.levels).read(frame, chosen)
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
