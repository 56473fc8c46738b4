"""What each row has besides its values, such as a label or an error: from the caller to the ``RowBlock``.

A field's columns are read as any others are, from any kind of data, and are then split off each block.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gaussmix.data import Levels, RowBlock, as_block, listed, listing, positions
from gaussmix.data.frames import Frame
from gaussmix.data.levels import as_rows, numeric_positions
from gaussmix.data.reading import Places, means_every_column
from gaussmix.errors import InputError
from gaussmix.sources.base import Block, Field, Source
from gaussmix.stats import GATE, SLOPES


def header(head: Any) -> list[str]:
    """The names of the columns of a frame or an open file: x0, x1 and so on where they have none."""
    if not isinstance(head, Frame):
        return list(head.names())
    return head.names if head.has_names else [f"x{j}" for j in range(len(head.labels))]


def _roles(fields: Sequence[Field]) -> tuple[list[str], list[str]]:
    """The columns that the fields read, and those that they make."""
    side = dict.fromkeys(name for field in fields for name in field.columns)
    return list(side), [name for field in fields for name in field.makes]


def model_columns(wanted: Iterable[Any], names: Sequence[str], fields: Sequence[Field]) -> list[str]:
    """The names of the ``wanted`` columns, less those that only hold a field."""
    side, made = _roles(fields)
    found = [one if one in made else names[positions(one, names, len(names))[0]] for one in wanted]
    return [name for name in found if name in made or name not in side]


def to_read(
    head: Any, fields: Sequence[Field], columns: Any, categorical: Any, unfitted: Collection[Any] = ()
) -> tuple[Any, Any]:
    """The columns and categories to read from a frame or an open file, so that the fields' columns come too.

    Where that changes them, they are positions. ``unfitted`` names the columns that None and "all" leave out.
    """
    if not (any(field.columns for field in fields) or isinstance(categorical, Places)):
        return columns, categorical
    names = header(head)
    for field in fields:
        field.find(names, head.holds_labels)
    side, made = _roles(fields)
    own: list[Any] = [j for j, name in enumerate(names) if name in made or name not in (*side, *unfitted)]
    if columns is not None:
        own = model_columns(listed(columns), names, fields) if side else listed(columns)
    if isinstance(categorical, Places):
        categorical = [own[j] for j in sorted(categorical) if j < len(own)]
    elif means_every_column(categorical, names):
        categorical = [one for one in own if (one if isinstance(one, str) else names[one]) not in made]
    if categorical is not True:
        labels = [name for field in fields for name in field.categories]
        asked = (positions(some, names, len(names)) for some in (categorical or (), dict.fromkeys(labels)))
        categorical = sorted(set().union(*asked))
    if side and columns is not None:
        columns = positions([name for name in own if name not in made] + side, names, len(names))
    return columns, categorical


def with_fields(
    raw: Source, fields: Sequence[Field], wanted: Sequence[str] = (), read: Sequence[str] = ()
) -> Source:
    """The source whose blocks hold these fields.

    Args:
        wanted: The model's columns, if the caller listed them.
        read: Names for the source's columns, if it has none. A model with covariates or predictors takes them.
    """
    if not fields:
        return raw
    lengths, widths = zip(*raw.reduce(partial(_shape, fields)), strict=True)
    read = raw.names or read or [f"x{j}" for j in range(widths[0] + len(raw.levels))]
    side, made = _roles(fields)
    places = [_places(field, read, raw) for field in fields]
    own = list(wanted or (name for name in read if name in made or name not in side))
    if not (own := own + [name for name in made if name not in own]):
        raise ValueError(f"The data has no column to fit besides {listing(sorted(side))}. Add one.")
    kept = [read.index(name) if name not in made else None for name in own]
    levels = _levels_at(kept, raw.levels)
    numeric = [own[j] for j in numeric_positions(len(own), levels)]
    for field, at in zip(fields, places, strict=True):
        field.settle(numeric, raw.mapped(partial(_picked, raw.levels, at)), _levels_at(at, raw.levels))
        if not field.columns and len(field.given) != sum(lengths):
            raise ValueError(
                f"{field.option} has {len(field.given):,} rows, and the data has {sum(lengths):,}. Give one for each."
            )
    arrays = [field.what for field in fields if not field.columns]
    source = raw.mapped(_Splitter(fields, raw.levels, levels, kept, places), arrays)
    is_named = raw.names or any(field.key in (GATE, SLOPES) for field in fields)
    source.names, source.levels = tuple(own) if is_named else None, levels
    source.fields = {field.key: field for field in fields}
    for field in fields:
        field.check(source)
    return source


def _shape(fields: Sequence[Field], block: Block) -> list[tuple[int, int]]:
    """The first look at the rows, before any field reads them."""
    for field in fields:
        if not block.backend.supports({field.key}):
            raise InputError(
                f"The GPU back end does not fit {field.what}.",
                f"Leave out {{device}} and keep the rows on the host, or leave out {{{field.option}}}.",
            )
    return [block.rows.values.shape]


def _places(field: Field, read: Sequence[str], raw: Source) -> list[int]:
    """Where a field's columns lie among those that were read."""
    if absent := [name for name in field.columns if name not in read]:
        found = f"The columns read are {listing(read)}." if raw.names else "These columns have no names."
        raise InputError(
            f"There is no {'' if field.holds_labels else 'numeric '}column {listing(absent)} for the "
            f"{field.what}. {found}",
            f"Correct {{{field.option}}}.",
        )
    if not field.holds_labels and (text := [one for one in field.columns if read.index(one) in raw.levels]):
        raise ValueError(f"Column {text[0]!r} holds {field.what}, so it must be numbers, not categories.")
    return list(map(read.index, field.columns))


def _levels_at(places: Sequence[Any], levels: Levels) -> Levels:
    return {j: levels[place] for j, place in enumerate(places) if place in levels}


def _columns(cells: Any, places: Sequence[int | None]) -> Any:
    """A float64 copy of these columns, with an empty one for None."""
    out = np.empty((len(places), len(cells)))
    for column, place in zip(out, places, strict=True):
        column[:] = np.nan if place is None else cells[:, place]
    return out.T


def _picked(levels: Levels, places: list[int], block: Block) -> RowBlock:
    rows = block.rows
    return RowBlock(_columns(as_rows(rows, levels if places else {}), places), rows.weights)


@dataclass
class _Splitter:
    """Parts a block as it was read into the model's columns and the fields.

    Attributes:
        kept: Where each of the model's columns lies among those that were read, or None if a field makes it.
        places: The same for each field's columns.
    """

    fields: Sequence[Field]
    read_levels: Levels
    levels: Levels
    kept: list[int | None]
    places: list[list[int]]

    def __call__(self, block: Block) -> RowBlock:
        rows, start = block.rows, block.start
        if any(self.places):
            cells = as_rows(rows, self.read_levels)
            rows = as_block(_columns(cells, self.kept), self.levels, rows.weights)
        for field, places in zip(self.fields, self.places, strict=True):
            own = _columns(cells, places) if places else field.given[start : start + len(rows)]
            rows = field.attach(rows, own, start)
        return rows
