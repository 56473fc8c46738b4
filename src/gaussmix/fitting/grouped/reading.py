"""From the caller's data and ``by`` to rows in memory, each with its key."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Ints, Names
from gaussmix.data import RowBlock, aligned, column_names, listed, listing, matched, on_device
from gaussmix.data.frames import Frame, any_frame
from gaussmix.data.levels import nfc, plain
from gaussmix.data.vectors import Cells, Vector, joined
from gaussmix.errors import InputError, InputWarning, Note, warn
from gaussmix.sources.base import ArraySource, Source
from gaussmix.sources.batches import batches, first_rows, is_chunks, is_dask, is_file, is_paths, opened
from gaussmix.sources.fields import header, model_columns
from gaussmix.sources.options import Aside, RowOptions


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


class Keys(NamedTuple):
    """The distinct keys, sorted, as a list for each column, and each row's place among them, or −1 if it has a gap."""

    columns: list[list[Any]]
    places: Ints

    @staticmethod
    def of(columns: Sequence[Cells]) -> Keys:
        found = _of_column(columns[0])
        for more in map(_of_column, columns[1:]):
            # Numbering the pairs afresh for each column keeps their codes below the square of the rows.
            width, whole = len(more.columns[0]), (found.places >= 0) & (more.places >= 0)
            pairs, inverse = np.unique((found.places * width + more.places)[whole], return_inverse=True)
            places = np.full(len(whole), -1)
            places[whole] = inverse
            earlier, latest = (part.tolist() for part in np.divmod(pairs, width or 1))
            values = [[column[j] for j in earlier] for column in found.columns]
            found = Keys([*values, [more.columns[0][j] for j in latest]], places)
        return found

    @property
    def listed(self) -> list[Any]:
        """The keys as the caller sees them: values, or tuples of them for several columns."""
        return self.columns[0] if len(self.columns) == 1 else list(zip(*self.columns, strict=True))

    def among(self, known: list[list[Any]]) -> Ints:
        """Each key's place among other keys, or −1. Text stands for what it spells, since a file has no types."""
        columns = []
        for own, others in zip(self.columns, known, strict=True):
            exact, spelt = set(others), {nfc(str(value)): value for value in others}
            columns.append([value if value in exact else spelt.get(nfc(str(value))) for value in own])
        places = {key: j for j, key in enumerate(zip(*known, strict=True))}
        return np.array([places.get(key, -1) for key in zip(*columns, strict=True)], np.intp)


def _of_column(cells: Cells) -> Keys:
    values = cells.values
    kept = [j for j in np.flatnonzero(cells.counts()).tolist() if plain(values[j]) is not None]
    try:
        kept.sort(key=values.__getitem__)
    except TypeError:
        kept.sort(key=lambda j: (type(values[j]).__name__, str(values[j])))
    places = np.full(len(values) + 1, -1)
    places[kept] = np.arange(len(kept))
    return Keys([[values[j] for j in kept]], places[cells.places])


class Keyed(NamedTuple):
    """``source`` holds every row, also those that have no key."""

    source: ArraySource
    keys: Keys
    layout: Layout
    notes: tuple[str, ...] = ()


def read(
    data: Any,
    by: Any,
    options: RowOptions,
    exclude: Sequence[int] = (),
    on_rows: Callable[[int], None] = lambda _: None,
) -> Keyed:
    """The columns that ``fit`` would read, less the keys. ``exclude`` and ``on_rows`` are for an open file."""
    by = list(by) if isinstance(by, Iterator) else by
    options = replace(options, columns=None if options.columns is None else listed(options.columns))
    if on_device(data):
        raise ValueError("The GPU back end does not fit groups. Copy the rows to the host.")
    with opened(data) as table:
        head = None if isinstance(data, Source | Iterator) else first_rows(table)
        whole = None if is_file(table) or is_chunks(table) or is_dask(table) else head
        labels = [] if head is None else table.names() if is_file(table) else head.labels
        if (named := _as_columns(by, labels, whole.n_rows if whole else None)) is None:
            cells, titles = _given(aligned(by, data, "by"))
            named = titles if whole and _repeats_a_column(whole, cells, titles) else None
        if named is None:
            source = _in_memory(table, options, Aside((), exclude, on_rows=on_rows))
            keyed = _keyed(source, cells, Layout(None, titles, source.names))
        elif head is None:
            raise ValueError(
                "by cannot name the columns of an open file or an iterator. Pass a path, or a list."
            )
        else:
            keys = _key_positions(head, named, options, data)
            keyed = _with_own_keys(table, labels, options, Aside(keys, exclude, on_rows=on_rows))
    if not is_paths(data):
        return keyed
    notes = [
        Note(note).spelt(lambda name, _: "columns=" if name == "columns" else None) for note in keyed.notes
    ]
    for note in notes:
        warn(note, InputWarning)
    return keyed._replace(notes=tuple(notes))


def _keyed(source: ArraySource, cells: list[Cells], layout: Layout) -> Keyed:
    if lengths := {len(column.places) for column in cells} - {len(source.rows)}:
        raise ValueError(
            f"by has {min(lengths):,} keys, and the data has {len(source.rows):,} rows. "
            "Give one for each row, or name columns of the data."
        )
    return Keyed(source, Keys.of(cells), layout, source.notes)


def _with_own_keys(data: Any, labels: list[Any], options: RowOptions, aside: Aside) -> Keyed:
    by = [labels[j] if isinstance(labels[j], str) else j for j in aside.keys]
    titles = [one if isinstance(one, str) else f"x{one}" for one in by]
    parts: list[list[Vector]] = []
    if is_file(data):
        from gaussmix.files.columns import LABELS, settled, typed

        def keep(batch: Any) -> None:
            parts.append(list(typed(batch, dict.fromkeys(aside.keys, LABELS)).values()))

        source = _in_memory(data, options, aside._replace(on_batch=keep))
    else:
        source = _in_memory(data, options, aside)
        parts = [list(map(part.frame.column, part.frame.positions(by))) for part in batches(data)]
    try:
        columns = map(joined, zip(*parts, strict=True))
        cells = [Cells.of(settled(data, own) if is_file(data) else own) for own in columns]
    except TypeError:
        raise ValueError(
            f"The cells of {listing(titles)} are not single values of one type, so they cannot name groups. "
            "Convert them, or choose others."
        ) from None
    places = (
        None if source.names else options.columns or [j for j in range(len(labels)) if j not in aside.keys]
    )
    return _keyed(source, cells, Layout(by, titles, source.names, places))


def _key_positions(head: Any, named: list[Any], options: RowOptions, data: Any) -> list[int]:
    """Where the keys stand, apart from the columns to fit."""
    names = header(head)
    if is_file(head):
        from gaussmix.files.choice import locate

        keys = locate(head, named)
    else:
        keys = head.positions(named)
    wanted = model_columns(options.columns or (), names, options.fields(data))
    if both := [names[j] for j in keys if names[j] in wanted]:
        raise InputError(
            f"Column {both[0]!r} holds the keys, so it does not vary within a group.",
            "Leave it out of {columns}.",
        )
    if len(keys) == len(names):
        raise ValueError("The data has no column to fit besides the keys. Add one.")
    return keys


def _in_memory(data: Any, options: RowOptions, aside: Aside) -> ArraySource:
    """The weights are left as they are, and the rows unchecked: a fault in one group must not stop the others."""
    with options.unweighted(data, None, aside) as source:
        blocks = source.reduce(lambda block: [block.rows])
    rows = blocks[0] if len(blocks) == 1 else RowBlock.joined(blocks)
    held = ArraySource(rows, source.names, None, source.levels)
    held.fields, held.notes = source.fields, source.notes
    return held


def read_again(data: Any, by: Any, layout: Layout, d: int, options: RowOptions) -> Keyed:
    """The d numeric columns that were fitted, any others that ``options`` asks for, and the keys."""
    if (by := layout.by if by is None else by) is None:
        raise InputError(
            "The groups were fitted with a key for each row.", "Pass those of these rows as {by}."
        )
    by_name = is_paths(data) or any(isinstance(label, str) for label in column_names(data) or ())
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


def in_order(places: Ints, count: int) -> tuple[Ints | slice, Ints]:
    """The rows that have one of so many groups, group by group in their own order, and the (count + 1,) edges."""
    ends = np.bincount(places + 1, minlength=count + 1).cumsum()
    if (places[1:] >= places[:-1]).all():
        return slice(int(ends[0]), None), ends - ends[0]
    # NumPy sorts the narrowest integers by radix, several times faster.
    order = (places + 1).astype(np.min_scalar_type(count)).argsort(kind="stable")
    return order[ends[0] :], ends - ends[0]
