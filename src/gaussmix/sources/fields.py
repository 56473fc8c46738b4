"""What each row has besides its values, such as a label or an error: from the caller to the ``RowBlock``.

A field's columns are read as any others are, from any kind of data, and are then split off each block.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Names
from gaussmix.data import Levels, RowBlock, as_block, listing
from gaussmix.data.levels import as_rows, numeric_positions
from gaussmix.data.reading import Places
from gaussmix.errors import InputError
from gaussmix.sources.base import ArraySource, Block, Field, Source, Sum
from gaussmix.stats import GATE, SLOPES


def listed(columns: Any) -> list[Any]:
    return [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)


def widened(fields: Sequence[Field], columns: Any, names: Names, categorical: Any) -> tuple[Any, Names, Any]:
    """The columns, names and categories to read, so that the fields' columns come too."""
    made = {name for field in fields for name in field.makes}
    side = list(dict.fromkeys(name for field in fields for name in field.columns))
    labels = [name for field in fields for name in field.categories]

    def with_side(own: Any) -> list[Any]:
        return [column for column in listed(own) if column not in made and column not in side] + side

    wide = None if columns is None else with_side(columns)
    own, names = names if columns is None else listed(columns), names and tuple(with_side(names))
    if isinstance(categorical, Places) and own and (order := wide or names):
        categorical = Places(map(order.index, [*(own[j] for j in categorical), *labels]))
    elif labels and categorical is not True:
        categorical = list(dict.fromkeys([*(categorical or ()), *labels]))
    return wide, names, categorical


class _Split(NamedTuple):
    """Parts a block as it was read into the model's columns and the fields.

    Attributes:
        kept: Where each of the model's columns lies among those that were read, or None if a field makes it.
        side: The same for each field's columns.
    """

    fields: Sequence[Field]
    read_levels: Levels
    levels: Levels
    kept: list[int | None]
    side: list[list[int]]

    def __call__(self, block: Block) -> Block:
        rows = read = block.rows
        if any(self.side):
            rows = as_block(self._columns(read, self.kept), self.levels, read.weights)
        for field, side in zip(self.fields, self.side, strict=True):
            cells = self._columns(read, side) if side else field.given[block.start : block.start + len(read)]
            rows = field.attach(rows, cells, block.start)
        return block._replace(rows=rows)

    def _columns(self, rows: RowBlock, places: Sequence[int | None]) -> Any:
        """(n, len(places)), with level numbers in a categorical column."""
        columns: dict[int | None, Any] = dict(enumerate(as_rows(rows, self.read_levels).T))
        out = np.empty((len(places), len(rows)))
        for column, place in zip(out, places, strict=True):
            column[:] = columns.get(place, np.nan)
        return out.T


class _Shape(NamedTuple):
    length: int
    width: int

    def __add__(self, later: Any) -> _Shape:
        return _Shape(self.length + later.length, self.width)


def _shape(fields: Sequence[Field], block: Block) -> _Shape:
    """The first look at the rows, before any field reads them."""
    for field in fields:
        if not block.backend.supports({field.key}):
            raise InputError(
                f"The GPU back end does not fit {field.what}.",
                f"Leave out {{device}} and keep the rows on the host, or leave out {{{field.option}}}.",
            )
    return _Shape(*block.rows.values.shape)


class _WithFields(Source):
    def __init__(self, raw: Source, split: _Split, names: Names) -> None:
        self._raw, self._split, self.names, self.levels = raw, split, names, split.levels

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        total = self._raw.reduce(partial(_after, self._split, task))
        self.keeps_order = self._raw.keeps_order
        for field in self._split.fields:
            if not field.columns:
                self.require_order(f"an array of {field.what}")
        return total


def _after(split: _Split, task: Callable[[Block], Sum], block: Block) -> Sum:
    return task(split(block))


def with_fields(raw: Source, fields: Sequence[Field], wanted: Any = None, asked: Any = None) -> Source:
    """The source whose blocks hold these fields. ``wanted`` is the model's columns, if the caller listed them.

    ``asked`` is those that were read. A model with covariates or predictors needs names, and takes them from these.
    """
    if not fields:
        return raw
    length, d = raw.reduce(partial(_shape, fields))
    read = list(raw.names or (f"x{j}" for j in range(d + len(raw.levels))))
    if has_inputs := any(field.key in (GATE, SLOPES) for field in fields):
        read = read if raw.names or asked is None else [x if isinstance(x, str) else f"x{x}" for x in asked]
    for field in fields:
        if absent := [name for name in field.columns if name not in read]:
            found = f"The columns read are {listing(read)}." if raw.names else "These columns have no names."
            raise InputError(
                f"There is no {'' if field.holds_labels else 'numeric '}column {listing(absent)} for the "
                f"{field.what}. {found}",
                f"Correct {{{field.option}}}.",
            )
        if not field.holds_labels and (text := [c for c in field.columns if read.index(c) in raw.levels]):
            raise ValueError(f"Column {text[0]!r} holds {field.what}, so it must be numbers, not categories.")
    own = _model_columns(fields, read, [] if wanted is None else listed(wanted))
    made = {name for field in fields for name in field.makes}
    kept = [None if name in made else read.index(name) for name in own]
    levels = {
        j: raw.levels[place] for j, place in enumerate(kept) if place is not None and place in raw.levels
    }
    names, side = (
        tuple(own) if raw.names or has_inputs else None,
        [list(map(read.index, f.columns)) for f in fields],
    )
    for field, places in zip(fields, side, strict=True):
        field.settle([own[j] for j in numeric_positions(len(own), levels)], raw, places)
        if not field.columns and len(field.given) != length:
            raise ValueError(
                f"{field.option} has {len(field.given):,} rows, and the data has {length:,}. Give one for each."
            )
    split = _Split(fields, raw.levels, levels, kept, side)
    source: Source = (
        ArraySource(split(Block(raw.rows, 0, raw.backend)).rows, names, raw.backend, levels)
        if isinstance(raw, ArraySource)
        else _WithFields(raw, split, names)
    )
    source.notes, source.places, source.fields = raw.notes, raw.places, {field.key: field for field in fields}
    for field in fields:
        field.check(source)
    return source


def _model_columns(fields: Sequence[Field], read: list[str], wanted: list[Any]) -> list[str]:
    made = [name for field in fields for name in field.makes]
    side = {name for field in fields for name in field.columns}
    own = [name for name in read if name in made or name not in side]
    if wanted:
        # The columns that were read came in the order asked for.
        others = (name for name in own if name not in made)
        own = [name if name in made else next(others) for name in wanted if name in made or name not in side]
    own += [name for name in made if name not in own]
    if not own:
        raise ValueError(f"The data has no column to fit besides {listing(sorted(side))}. Add one.")
    return own
