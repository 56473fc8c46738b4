"""From a table to a source: held in memory, spooled to disk, or read again for each pass."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

import numpy as np

from gaussmix._platform import read_at
from gaussmix._types import ColumnKey, Rows
from gaussmix.backends import Backend
from gaussmix.calls import remembered
from gaussmix.data import Levels, RowBlock, as_block
from gaussmix.data.reading import asked_categories
from gaussmix.errors import InputError
from gaussmix.files.choice import Choice, Columns
from gaussmix.files.columns import Numbering, with_highs
from gaussmix.files.dialect import Dialect, Missing
from gaussmix.files.opening import PathName, open_table
from gaussmix.files.places import RowPlaces
from gaussmix.files.streams import scratch_space
from gaussmix.files.table import Batch, Table
from gaussmix.files.totals import TotalsWatch
from gaussmix.sources.base import ArraySource, Source, backend_for
from gaussmix.sources.batches import OF_OPEN_FILES
from gaussmix.sources.chunks import RereadSource

IN_MEMORY = 1 << 27  # bytes of numbers
_WEIGHTS = "Give each row a weight that is finite and not negative."


@remembered
def open_files(
    paths: PathName | Sequence[PathName],
    *,
    columns: Columns | None = None,
    exclude: Columns = (),
    weight_column: ColumnKey | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_lines: Collection[int] = (),
    missing: Missing = (),
    sheet: str | None = None,
    keep_totals: bool = False,
    threads: int | None = None,
    device: str | None = None,
    categorical: Columns | bool | None = None,
    censored: Columns = (),
) -> Source:
    """Read a file with options of your own, once, for any number of fits.

    Args:
        paths: A file, a folder of Parquet files, a glob, or a list of those.
        columns: The columns to fit. None means all the numeric ones.
        exclude: Columns to leave out.
        weight_column: The column that holds each row's weight.
        threads: The most threads for the passes over these rows.
        device: "cuda" to run those passes on a GPU.
        categorical: The columns to fit as categories. True means those of text or booleans, and "all" every one.
        censored: The columns in which cells such as ``<85``, ``>1000`` and ``65+`` are fitted as intervals.

    The other arguments say how to read the file, as the command line's flags do. None means "work it out".

    Returns:
        Data for ``fit`` and ``select``. Its ``names`` are the chosen columns, and its ``notes`` say
        what was assumed. ``close()``, or a ``with`` block, releases it.

    >>> open_files("examples/penguins.csv", exclude="year").notes
    ("Left out 'species', 'island', 'sex' (not numeric).",)
    """
    try:
        backend = backend_for(None, categorical := asked_categories(categorical), device, threads)
        dialect = Dialect(
            delimiter, decimal, encoding, header, skip_rows, skip_lines, missing, sheet, keep_totals
        )
        table = open_table(paths, dialect)
        try:
            choice = Choice(table, columns, exclude, weight_column, categorical, censored)
            return as_source(table, choice, backend)
        except BaseException:
            table.close()
            raise
    except InputError as error:
        error.add_note(OF_OPEN_FILES)
        raise


class FileSource(RereadSource):
    def __init__(
        self, read: Callable[[], Iterator[RowBlock]], release: Callable[[], None], backend: Backend
    ) -> None:
        self._read, self._release, self.backend = read, release, backend

    def chunks(self) -> Iterator[RowBlock]:
        return self._read()

    def close(self) -> None:
        self._release()


def as_source(
    table: Table,
    choice: Choice,
    backend: Backend,
    on_rows: Callable[[int], None] = lambda _: None,
    beside: Sequence[int] = (),
    on_batch: Callable[[Batch], None] = lambda _: None,
) -> Source:
    """The source takes the table over. ``on_rows`` hears how many rows have been parsed so far.

    ``on_batch`` sees the columns ``beside`` the chosen ones, if there are any, in every batch.
    """
    weight = [] if choice.weight is None else [choice.weight]
    dtype = table.precision(choice.columns() + weight)
    size = (table.n_rows or 0) * len(choice.columns() + weight) * np.dtype(dtype).itemsize
    # Labels are slow to look up again in each pass, so their numbers are always kept.
    is_plain = not (beside or choice.censored or any(map(choice.is_categorical, choice.columns())))
    if is_plain and size > IN_MEMORY:
        return _reread(table, choice, weight, backend)
    with ExitStack() as unless_kept:
        store = _Spool(table.label, dtype)
        unless_kept.callback(store.close)
        totals = TotalsWatch(table) if table.is_text and not table.dialect.keep_totals else None
        observed, length, numbering = np.zeros(len(table.kinds), bool), 0, Numbering(table)
        places = RowPlaces(table, choice.weight)
        # The censored columns' highs are kept as columns before the table's first.
        uppers = [-1 - j for j in choice.censored]
        # The weights are kept as a column after its last, since theirs may be fitted too.
        weights = [len(table.kinds)] * len(weight)
        offered = choice.candidates if table.n_rows is None else choice.columns()
        for batch in table.batches(list(dict.fromkeys([*offered, *weight, *beside]))):
            if not length:
                choice.find_codes(batch)
            labelled = list(filter(choice.is_categorical, chosen := choice.columns()))
            positions = [j for j in chosen if j not in labelled] + weight
            rows, highs = with_highs(batch, positions, choice.censored, dtype)
            if weight and (row := _bad_weight(rows)) is not None:
                raise ValueError(f"{batch.where(row, weight[0])} is empty or negative. {_WEIGHTS}")
            if totals:
                totals.see(batch, positions, rows)
            observed[positions] |= ~np.isnan(rows).all(axis=0)
            batch.table.converted -= {*labelled, *beside}
            positions = positions[: len(positions) - len(weight)] + weights
            if labelled:
                codes = [numbering.see(batch, j, rows[:, -1] if weight else None) for j in labelled]
                positions, rows = positions + labelled, np.column_stack([rows, *codes])
            store.add(positions + uppers, np.column_stack([rows, highs]) if uppers else rows)
            places.see(batch)
            if beside:
                on_batch(batch)
            on_rows(length := length + len(rows))
        table.close()
        if totals:
            totals.finish()
        if not length:
            raise ValueError(f"{table.label} has no rows under its header. Check the export that wrote it.")
        choice.drop_empty(np.flatnonzero(~observed).tolist())
        choice.drop_identifiers(lambda some: next(store.read(some)))
        names, positions = choice.names(), choice.columns() + uppers + weights
        levels = numbering.levels(positions)

        def read() -> Iterator[RowBlock]:
            return (
                _split(numbering.in_order(rows, positions, levels), weight, levels)
                for rows in store.read(positions)
            )

        source = (
            FileSource(read, store.close, backend)
            if store.on_disk
            else ArraySource(RowBlock.joined(list(read())), None, backend)
        )
        source.levels, source.places = levels, places
        source.names, source.notes = names, (*table.notes, *choice.notes(next(store.read(positions))))
        if names and uppers:
            source.censored = {name: (name, f"{name} (high)") for name in map(table.name, choice.censored)}
            source.names = names + tuple(high for _, high in source.censored.values())
        if store.on_disk:
            unless_kept.pop_all()
        return source


def _reread(table: Table, choice: Choice, weight: list[int], backend: Backend) -> Source:
    choice.drop_identifiers(lambda some: next(table.arrays(some)))
    names, positions = choice.names(), choice.columns() + weight
    stamps = _stamps(table.paths)

    def require_unchanged() -> None:
        for path, before, now in zip(table.paths, stamps, _stamps(table.paths), strict=True):
            if before != now:
                raise ValueError(f"{path} changed during the fit. Fit it once it is complete, or fit a copy.")

    def read() -> Iterator[Rows]:
        require_unchanged()
        done = 0
        try:
            for rows in table.arrays(positions):
                if weight and (row := _bad_weight(rows)) is not None:
                    where = f"{table.label}, row {done + row + 1}, {table.column_label(weight[0])}"
                    raise ValueError(f"{where} is {rows[row, -1]}. {_WEIGHTS}")
                done += len(rows)
                yield rows
        except ValueError:
            require_unchanged()  # the likelier cause
            raise
        require_unchanged()

    source = FileSource(lambda: (_split(rows, weight, {}) for rows in read()), table.close, backend)
    source.names, source.notes = names, (*table.notes, *choice.notes(next(read())))
    source.places = RowPlaces(table, choice.weight, lambda: table.batches(positions[:1]))
    return source


def _stamps(paths: Sequence[str]) -> list[tuple[int, int, int] | None]:
    found = (os.stat(path) if os.path.exists(path) else None for path in paths)
    return [status and (status.st_ino, status.st_size, status.st_mtime_ns) for status in found]


def _bad_weight(rows: Rows) -> int | None:
    good = np.isfinite(rows[:, -1]) & (rows[:, -1] >= 0)
    return None if good.all() else int(good.argmin())


def _split(rows: Rows, weight: list[int], levels: Levels) -> RowBlock:
    """Any weights are in the last column."""
    if not weight:
        return as_block(rows, levels)
    return as_block(rows[:, :-1], levels, np.ascontiguousarray(rows[:, -1], np.float64))


class _Piece(NamedTuple):
    positions: list[int]
    length: int
    offset: int


class _Spool:
    """Batches of numbers, each for some of a table's columns: in memory while they are few, then in a temporary file.

    The system removes the file, however the process ends.
    """

    def __init__(self, label: str, dtype: type[np.floating[Any]]) -> None:
        self._label, self._dtype = label, dtype
        self._pieces: list[_Piece] = []
        self._held: list[Rows] = []
        self._size = 0
        self._file: IO[bytes] | None = None

    @property
    def on_disk(self) -> bool:
        return self._file is not None

    def add(self, positions: list[int], rows: Rows) -> None:
        self._pieces.append(_Piece(positions, len(rows), self._size))
        self._held.append(np.ascontiguousarray(rows.T, self._dtype))
        self._size += self._held[-1].nbytes
        if self._size > IN_MEMORY:
            with scratch_space(self._label):
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (see close)
                for columns in self._held:
                    rest = columns.reshape(-1).view(np.uint8)
                    while len(rest):
                        rest = rest[self._file.write(rest.data) :]
            self._held.clear()

    def read(self, positions: Sequence[int]) -> Iterator[Rows]:
        """Yield the batches again. A column that a batch lacks was empty there."""
        for number, (stored, length, offset) in enumerate(self._pieces):
            if self._file is None:
                columns = self._held[number]
            else:
                columns = np.empty((len(stored), length), self._dtype)
                read_at(self._file, columns.reshape(-1).view(np.uint8).data, offset)
            if stored != positions:
                by_position = dict(zip(stored, columns, strict=True))
                empty = np.full(length, np.nan, self._dtype)
                columns = np.stack([by_position.get(j, empty) for j in positions])
            yield columns.T

    def close(self) -> None:
        self._held.clear()
        if self._file is not None:
            self._file.close()
