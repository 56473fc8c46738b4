"""A model's columns: the way from a user's table to the model's rows, and the way back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from gaussmix._types import ColumnKey, Floats, Names, Rows
from gaussmix.data import clues
from gaussmix.data.arrays import on_device
from gaussmix.data.block import RowBlock
from gaussmix.data.column import Column
from gaussmix.data.frames import ArrayFrame, Frame, build
from gaussmix.data.kinds import LeftOut, describe, doubts
from gaussmix.data.levels import NO_LEVELS, Level, Levels, as_block
from gaussmix.data.names import positions
from gaussmix.data.reading import frame_for, matched, places
from gaussmix.data.storage import Storage, exact_fills
from gaussmix.data.vectors import Vector, factorised, put
from gaussmix.errors import InputError, InputWarning, Note, warn


@dataclass(frozen=True)
class Schema:
    """In its *rows*, (n, d) numbers, a categorical column holds the number of its level, and NaN marks any gap.

    Attributes:
        source: The names of all the columns of the table that it was inferred from.
        container: The kind of that table.
    """

    columns: tuple[Column, ...]
    named: bool = True
    source: tuple[str, ...] = ()
    container: str | None = None

    @staticmethod
    def of(
        d: int, names: Names = None, levels: Levels = NO_LEVELS, maps: Mapping[int, Any] | None = None
    ) -> Schema:
        """d columns of numbers, but for those with ``levels``. Both mappings are keyed by position."""
        columns = list(map(_of_numbers, names or range(d)))
        for j, own in levels.items():
            columns[j] = Column(columns[j].name, "categorical", tuple(own))
        for j, transform in maps.items() if maps else ():
            columns[j] = Column(columns[j].name, map=transform)
        return Schema(tuple(columns), names is not None)

    @staticmethod
    def infer(
        sample: Mapping[str, Vector],
        weights: Floats,
        kinds: Mapping[str, str],
        like: Frame,
        asked: bool = False,
        targets: Sequence[str] = (),
    ) -> tuple[Schema, list[Note]]:
        """Describe the columns of some rows of a table ``like`` this, and warn of what was assumed or left out.

        ``kinds`` overrule the guesses. Columns that were ``asked`` for are not taken for identifiers.
        ``targets`` keep every level, since each needs a probability.
        """
        coded, columns, out = {}, {}, dict[str, list[str]]()
        for name, cells in sample.items():
            try:
                coded[name] = factorised(cells)
            except TypeError:
                out.setdefault("not single values", []).append(name)
            else:
                _require_unicode(name, coded[name].values)
        people, where = (
            clues.people(list(coded.values()), weights),
            {n: j for j, n in enumerate(like.names)},
        )
        doubted: list[tuple[Note, Note]] = []
        for name, cells in coded.items():
            label = like.labels[where[name]] if like.container != "numpy" else None
            label = label if type(label) in (int, float) else None
            storage = replace(Storage.of(cells), native=like.native(where[name]), label=label)
            try:
                columns[name] = describe(name, cells, storage, weights, people, kinds.get(name), asked)
                if name in targets and columns[name].novel:
                    columns[name] = describe(
                        name, cells, storage, weights, people + 2, kinds.get(name), asked
                    )
            except LeftOut as reason:
                out.setdefault(str(reason), []).append(name)
            if name not in kinds or (name in columns and columns[name].codes):
                doubted += doubts(name, cells, columns.get(name))
        remedy = "To keep a column, give its kind in {kinds}."
        notes = [
            clues.left_out(names, why, *[remedy] * (why in ("identifier", "free text")))
            for why, names in out.items()
        ]
        if not columns:
            raise InputError(
                " ".join(["The table has no column to learn from.", *notes, *(d for d, _ in doubted)])
            )
        for note in [*notes, *(said for said, _ in doubted)]:
            warn(note, InputWarning)
        schema = Schema(tuple(columns.values()), True, tuple(like.names), like.container)
        return schema, [*notes, *(stored for _, stored in doubted)]

    def __len__(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> Names:
        return tuple(column.name for column in self.columns) if self.named else None

    @cached_property
    def levels(self) -> dict[int, tuple[Level, ...]]:
        return {j: column.levels for j, column in enumerate(self.columns) if column.levels}

    @cached_property
    def maps(self) -> dict[int, Any]:
        return {j: column.map for j, column in enumerate(self.columns) if column.map is not None}

    @cached_property
    def numeric(self) -> list[int]:
        return [j for j in range(len(self)) if j not in self.levels]

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each categorical column's levels lie, among all levels laid end to end."""
        ends = np.cumsum([0, *map(len, self.levels.values())]).tolist()
        return {j: slice(ends[i], ends[i + 1]) for i, j in enumerate(self.levels)}

    def key(self, j: int) -> ColumnKey:
        return self.columns[j].name if self.named else j

    def positions(self, columns: ColumnKey | Iterable[ColumnKey]) -> list[int]:
        return positions(columns, self.names, len(self))

    def pick(self, kept: Sequence[int]) -> Schema:
        """Some columns, in this order. Those without names are numbered afresh."""
        columns = [self.columns[j] for j in kept]
        if not self.named:
            columns = [
                replace(own, name=f"x{j}") if own.levels or own.map else _of_numbers(j)
                for j, own in enumerate(columns)
            ]
        return Schema(tuple(columns), self.named, self.source, self.container)

    @cached_property
    def _is_plain(self) -> bool:
        """Whether it takes real numbers alone, and gives floats."""
        return not (self.source or any(column.levels or column.storage for column in self.columns))

    def find(self, X: Any) -> tuple[Frame, list[int]]:
        """X as a frame, which the other methods take in its place, and where each column lies in it."""
        frame = frame_for(X, self.names, len(self))
        return frame, places(frame, self.names, len(self), self.source)

    def encode(self, X: Any, unseen: float = np.nan, warns: bool = True) -> Any:
        """X as rows. A plain array of floats is not copied, and one on a GPU stays there.

        A level that the schema lacks becomes ``unseen``.
        """
        if self._is_plain:
            return matched(X, self.names, len(self.columns))
        return self.read(*self.find(X), unseen, warns)

    def read(self, frame: Frame, chosen: Sequence[int], unseen: float = np.nan, warns: bool = True) -> Rows:
        """``encode``, of the columns at these positions."""
        columns = [
            column.encode(frame.values(p), unseen, frame.label(p) if warns and column.is_closed else None)
            if column.levels or column.storage
            else frame.numbers(p)
            for column, p in zip(self.columns, chosen, strict=True)
        ]
        rows = frame.stacked(chosen, columns)
        return np.ascontiguousarray(rows, np.float64) if self.columns[0].storage else rows

    def block(self, rows: Any, weights: Any = None) -> RowBlock:
        return as_block(rows, self.levels, weights)

    def decode(self, rows: Floats, container: str | None = None, like: Frame | None = None) -> Any:
        """Rows as a new table, with each column in its own type: of the kind that was inferred from, or asked for.

        ``like`` is a frame whose rows these answer. A fit's rows are an array, which has fields if it has levels.
        """
        container = like.container if like else container or self.container
        if container is None and not self.levels:
            return rows
        cells, natives = {}, []
        for column, x in zip(self.columns, rows.T, strict=True):
            storage = column.storage or Storage()
            is_labelled = storage.label is not None and container in ("pandas", "dict")
            cells[storage.label if is_labelled else column.name] = column.decode(x, widen=like is not None)
            natives.append(storage.native if container == self.container else None)
        if like:
            return like.like(cells, natives)
        return build(container or ("records" if self.named else "numpy"), cells, natives)

    def restore(self, X: Any, rows: Rows, filled: Floats) -> Any:
        """A copy of X, which was encoded as ``rows``, with its gaps taken from ``filled``.

        All else is as it was. A fit's fills are real numbers, and make a column floating-point, unless
        ``exact_fills`` applies. It does not to a transformed column, where rounding could reach a bound.
        """
        frame, chosen = self.find(X)
        if self._is_plain and isinstance(frame, ArrayFrame):
            if on_device(filled):
                return frame.shaped(filled)
            result = filled.astype(rows.dtype, copy=False)
            for j, transform in self.maps.items():
                result[:, j] = _as_floats(filled[:, j], rows.dtype, transform)
            return frame.shaped(result)
        unknown, columns = np.isnan(rows), {}
        for j in np.flatnonzero(unknown.any(axis=0)).tolist():
            column, place = self.columns[j], chosen[j]
            cells, x, gaps = frame.column(place), filled[:, j], unknown[:, j]
            if column.levels or column.storage:
                columns[place] = column.filled(cells, x, gaps)
            elif column.map is None and (exact := exact_fills(cells, x, gaps)) is not None:
                columns[place] = put(cells, np.flatnonzero(gaps), exact)
            else:
                columns[place] = _as_floats(x, frame.numbers(place).dtype, column.map)
        return frame.replaced({place: cells for place, cells in columns.items() if cells is not None})

    def shaped_like(self, X: Any, values: Any) -> Any:
        """(n, d) real numbers, one for each cell, labelled and laid out as X is."""
        frame, chosen = self.find(X)
        if isinstance(frame, ArrayFrame):
            values = values if on_device(values) else values.astype(np.float64, copy=False)
            return values if len(chosen) < len(frame.labels) else frame.shaped(values)
        columns = {
            p: x.astype(np.float32) if getattr(frame.column(p), "dtype", None) == np.float32 else x
            for p, x in zip(chosen, values.T, strict=True)
        }
        return frame.replaced(columns, keep_others=False)


def _require_unicode(name: str, values: Vector) -> None:
    """Python's text may hold lone surrogates, which stand for bytes that were not decoded. Arrow's cannot."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "OU":
        try:
            "".join(value for value in values.tolist() if isinstance(value, str)).encode()
        except UnicodeEncodeError as error:
            raise ValueError(
                f"Column {name!r} holds {error.object[error.start]!r}, which is no character (a lone surrogate). "
                "Read its text again with the right encoding, or leave the column out."
            ) from None


@lru_cache(maxsize=4096)
def _of_numbers(key: ColumnKey) -> Column:
    """Conditioning makes schemas by the thousand."""
    return Column(key if isinstance(key, str) else f"x{key}")


def _as_floats(x: Floats, dtype: np.dtype[Any], transform: Any) -> Rows:
    """A value that float32 would round onto a bound moves inside it."""
    with np.errstate(over="ignore"):
        rounded = x.astype(dtype)
    if (
        transform is not None
        and dtype == np.float32
        and (spoilt := transform.outside(rounded.astype(float))).any()
    ):
        low, high = np.array(transform.domain, np.float32)
        rounded[spoilt] = rounded[spoilt].clip(np.nextafter(low, high), np.nextafter(high, low))
    return rounded
