"""From the caller's data and ``by`` to rows in memory, each with its key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gaussmix._types import Names
from gaussmix.backends import choose
from gaussmix.data import RowBlock, aligned, listing, matched, on_device, positions
from gaussmix.data.clues import identifiers, left_out
from gaussmix.data.frames import Frame, any_frame, as_frame
from gaussmix.data.vectors import Cells, Vector, joined
from gaussmix.errors import InputError, InputWarning, Note, warn
from gaussmix.fitting.grouped.keys import Keys
from gaussmix.sources import Source
from gaussmix.sources.base import ArraySource
from gaussmix.sources.batches import batches, is_chunks, is_dask, is_paths
from gaussmix.sources.options import RowOptions

if TYPE_CHECKING:
    from gaussmix.files.table import Batch, Table


class Layout(NamedTuple):
    """Where the keys and the numbers stood, to find them again in other data.

    Attributes:
        by: The columns of keys, or None if the keys came beside the data.
        titles: What a table calls each column of keys.
        places: The positions of the fitted columns, if they have no names and the keys stood among them.
    """

    by: list[Any] | None
    titles: list[str]
    names: Names
    places: list[int] | None = None


class Keyed(NamedTuple):
    """``source`` holds every row, also those that have no key."""

    source: ArraySource
    keys: Keys
    layout: Layout
    notes: tuple[str, ...] = ()


def read(data: Any, by: Any, options: RowOptions) -> Keyed:
    """All columns but the keys and the weights are read, unless ``columns`` lists some."""
    by, columns = (list(one) if isinstance(one, Iterator) else one for one in (by, options.columns))
    sample_weight, fields = options.sample_weight, options.fields(data)
    options = replace(options, columns=columns)
    if on_device(data):
        raise ValueError("The GPU back end does not fit groups. Copy the rows to the host.")
    made = [name for field in fields for name in field.makes]
    spared = [sample_weight] * isinstance(sample_weight, str) + [
        name for field in fields for name in field.columns
    ]
    if is_paths(data):
        if fields or options.categorical:
            return _read_files_twice(data, by, options, spared, made)
        return _read_files(data, by, columns, sample_weight)
    is_whole = not (isinstance(data, Source) or is_chunks(data) or is_dask(data))
    frame = (
        any_frame(data)
        if is_whole
        else None
        if isinstance(data, Source | Iterator)
        else next(batches(data)).frame
    )
    named = _as_columns(by, frame.labels if frame else [], frame.n_rows if frame and is_whole else None)
    if named is None:
        cells, titles = _given(aligned(by, data, "by"))
        if frame and is_whole and _repeats_a_column(frame, cells, titles):
            return read(data, titles, options)
        source = _whole(data, options)
        return _keyed(source, cells, Layout(None, titles, source.names))
    if frame is None:
        raise ValueError("by cannot name the columns of an open file or an iterator. Pass a path, or a list.")
    labels, notes = frame.labels, tuple[str, ...]()
    keyed = positions(named, labels, len(labels))
    if columns is None:
        chosen = [j for j, label in enumerate(labels) if j not in keyed and label not in spared]
        if (out := identifiers(frame, chosen)) and len(out) < len(chosen):
            chosen, notes = (
                [j for j in chosen if j not in out],
                (left_out([labels[j] for j in out], "identifier"),),
            )
            warn(notes[0], InputWarning)
    else:
        own = (
            [one for one in columns if one not in made] if made and not isinstance(columns, str) else columns
        )
        chosen = [] if made and (not own or own in made) else positions(own, labels, len(labels))
    _require_apart(keyed, chosen + made, labels)
    # Fields find their columns by name.
    source = _whole(
        data, replace(options, columns=(columns or [labels[j] for j in chosen] + made) if fields else chosen)
    )
    names = source.names
    found = [labels[j] if isinstance(labels[j], str) else j for j in keyed]
    titles = [one if isinstance(one, str) else f"x{one}" for one in found]
    frames = [frame] if is_whole else (part.frame for part in batches(data))
    parts = [list(map(own.column, positions(found, own.labels, len(own.labels)))) for own in frames]
    layout = Layout(found, titles, names, None if names else chosen)
    return _keyed(source, _key_cells(parts, titles), layout, notes)


def _key_cells(
    parts: list[list[Vector]], titles: list[str], settle: Callable[[Vector], Vector] = lambda cells: cells
) -> list[Cells]:
    """From each batch's columns of keys."""
    try:
        return [Cells.of(settle(joined(own))) for own in zip(*parts, strict=True)]
    except TypeError:
        raise ValueError(
            f"The cells of {listing(titles)} are not single values of one type, so they cannot name groups. "
            "Convert them, or choose others."
        ) from None


def read_again(data: Any, by: Any, layout: Layout, d: int, options: RowOptions) -> Keyed:
    """The d numeric columns that were fitted, any others that ``options`` asks for, and the keys."""
    if (by := layout.by if by is None else by) is None:
        raise InputError(
            "The groups were fitted with a key for each row.", "Pass those of these rows as {by}."
        )
    frame = None if is_paths(data) or on_device(data) else as_frame(data)
    by_name = is_paths(data) or (frame is not None and any(isinstance(label, str) for label in frame.labels))
    columns = layout.names if by_name and layout.names else layout.places if by is layout.by else None
    keyed = read(data, by, replace(options, columns=columns))
    if len(keyed.keys.columns) != len(layout.titles):
        raise ValueError(
            f"by has {len(keyed.keys.columns)} columns, and the groups' keys have {len(layout.titles)}."
        )
    rows = keyed.source.rows
    keyed.source.rows = replace(
        rows, values=matched(rows.values, layout.names, d) if d else rows.values, weights=None
    )
    return keyed


def _as_columns(by: Any, labels: list[Any], length: int | None) -> list[Any] | None:
    """The columns that ``by`` names, or None if it holds a key for each row."""
    if isinstance(by, str | Integral):
        return [by]
    if (
        not isinstance(by, Iterable)
        or isinstance(by, set | frozenset | bytes)
        or (isinstance(by, list | tuple) and not by)
    ):
        raise ValueError(f"by must be a column, a list of columns, or a key for each row, not {by!r:.80}.")
    if (
        not isinstance(by, list | tuple)
        or len(by) > len(labels)
        or not all(isinstance(one, str | Integral) for one in by)
    ):
        return None
    are_names = all(isinstance(one, str) and one in labels for one in by)
    return list(by) if are_names or len(by) != length else None


def _given(by: Any) -> tuple[list[Cells], list[str]]:
    """Keys that came beside the data: one column or several, or a list of columns."""
    is_several = isinstance(by, list | tuple) and all(
        hasattr(one, "__array__") and np.ndim(one) for one in by
    )
    frames = [any_frame(one, "by") for one in (by if is_several else [by])]
    found = [(frame.cells(j), label) for frame in frames for j, label in enumerate(frame.labels)]
    unnamed = ["group"] if len(found) == 1 else [f"group_{j}" for j in range(len(found))]
    titles = [label if label and isinstance(label, str) else unnamed[j] for j, (_, label) in enumerate(found)]
    return [cells for cells, _ in found], titles


def _repeats_a_column(frame: Frame, cells: list[Cells], titles: list[str]) -> bool:
    """``by=frame["site"]`` means ``by="site"``, and that column is not to be fitted."""
    if not all(frame.labels.count(title) == 1 == titles.count(title) for title in titles):
        return False
    own, given = Keys.of([frame.cells(frame.labels.index(title)) for title in titles]), Keys.of(cells)
    return own.columns == given.columns and np.array_equal(own.places, given.places)


def _require_apart(keyed: list[int], chosen: list[Any], labels: list[Any]) -> None:
    if both := [j for j in keyed if j in chosen]:
        raise InputError(
            f"Column {labels[both[0]]!r} holds the keys, so it does not vary within a group.",
            "Leave it out of {columns}.",
        )
    if not chosen:
        raise ValueError("The data has no column to fit besides the keys. Add one.")


def _whole(data: Any, options: RowOptions) -> ArraySource:
    """The weights are left as they are, and the rows unchecked: a fault in one group must not stop the others."""
    with options.unweighted(data) as source:
        return _in_memory(source)


def _in_memory(source: Source) -> ArraySource:
    blocks = source.reduce(lambda block: [block.rows])
    held = ArraySource(
        blocks[0] if len(blocks) == 1 else RowBlock.joined(blocks), source.names, None, source.levels
    )
    held.fields = source.fields
    return held


def _keyed(source: ArraySource, cells: list[Cells], layout: Layout, notes: tuple[str, ...] = ()) -> Keyed:
    rows = source.rows
    for column in cells:
        if len(column.places) != len(rows):
            raise ValueError(
                f"by has {len(column.places):,} keys, and the data has {len(rows):,} rows. "
                "Give one for each row, or name columns of the data."
            )
    return Keyed(source, Keys.of(cells), layout, notes)


def _read_files(paths: Any, by: Any, columns: Any, sample_weight: Any) -> Keyed:
    from gaussmix.files import Dialect, open_table

    by_name = isinstance(sample_weight, str)
    with open_table(paths, Dialect()) as table:
        keyed = read_table(table, by, columns, (), sample_weight if by_name else None, lambda _: None)
    if not by_name:
        keyed.source.weigh(sample_weight)
    notes = tuple(
        Note(note).spelt(lambda name, _: "columns=" if name == "columns" else None) for note in keyed.notes
    )
    for note in notes:
        warn(note, InputWarning)
    return keyed._replace(notes=notes)


def _read_files_twice(paths: Any, by: Any, options: RowOptions, spared: list[str], made: list[str]) -> Keyed:
    """Once for the keys, and once as ``fit`` would."""
    from gaussmix.files import Dialect, open_table
    from gaussmix.files.choice import locate
    from gaussmix.files.columns import LABELS, settled, typed

    with open_table(paths, Dialect()) as table:
        keys = locate(table, named := _as_columns(by, table.names(), None) or [])
        labels, titles = table.names(), list(map(table.name, keys))
        if named:
            parts = [
                list(typed(batch, dict.fromkeys(keys, LABELS)).values()) for batch in table.batches(keys)
            ]
        cells, shown = (_key_cells(parts, titles, partial(settled, table)), titles) if named else _given(by)
    if named and options.columns is None:
        options = replace(options, columns=[name for name in labels if name not in titles + spared] + made)
    source = _whole(paths, options)
    return _keyed(source, cells, Layout(titles or None, shown, source.names))


def read_table(
    table: Table, by: Any, columns: Any, exclude: Any, weight: Any, on_rows: Callable[[int], None]
) -> Keyed:
    """An open file, of which the numeric columns are read unless ``columns`` lists some."""
    from gaussmix.files.choice import Choice, locate
    from gaussmix.files.columns import LABELS, settled, typed
    from gaussmix.sources.files import parsed_once

    labels, named = table.names(), _as_columns(by, table.names(), None)
    keys, parts = locate(table, named or []), list[list[Vector]]()
    if columns is not None:
        _require_apart(keys, locate(table, columns), labels)
    choice = Choice(table, columns, sorted({*locate(table, exclude), *keys}), weight)

    def see(batch: Batch) -> None:
        parts.append(list(typed(batch, dict.fromkeys(keys, LABELS)).values()))

    with parsed_once(table, choice, choose(), on_rows, keys, see) as source:
        held = _in_memory(source)
    titles = [labels[j] for j in keys]
    cells, shown = (
        _given(by) if named is None else (_key_cells(parts, titles, partial(settled, table)), titles)
    )
    return _keyed(held, cells, Layout(titles or None, shown, held.names), source.notes)
