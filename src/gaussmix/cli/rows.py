"""What predict, condition and impute share: a file's rows go through a model in batches, and leave with more."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._types import Mask
from gaussmix.cli.columns import columns_of, find_columns, inputs_of, is_learned, listed, names_of
from gaussmix.cli.console import counting_rows, say_notes
from gaussmix.cli.flags import Flags
from gaussmix.data import Column
from gaussmix.data.arrow import is_text
from gaussmix.data.frames import any_frame
from gaussmix.data.storage import Storage
from gaussmix.data.vectors import as_arrow, as_vector, gaps_in, put
from gaussmix.errors import located
from gaussmix.files.choice import locate
from gaussmix.files.columns import NUMBERS, is_truth, reading_of, typed, with_highs
from gaussmix.files.numbers import count
from gaussmix.files.table import BATCH_CELLS, Batch, Table
from gaussmix.files.writers.base import Writer, retyped
from gaussmix.models import model_file

_STRETCH_CELLS = 1 << 24
_BATCH_BYTES = 1 << 24  # of carried cells, of which a writer makes a few copies


class Given(NamedTuple):
    """Some rows as a model takes them, where their cells are unknown (n, d), and the keywords that read them."""

    rows: Any
    gaps: Mask
    options: dict[str, Any]
    n_vacant: int = 0  # rows that have no value, and no limit either


class Results(NamedTuple):
    """New columns by name, and the columns read with their gaps filled. Each row may be repeated in both."""

    added: list[tuple[str, Any]]
    filled: Sequence[Any] = ()


def read(batch: Batch, columns: dict[int, Column], as_table: bool, censored: Sequence[int] = ()) -> Given:
    """``columns`` are by the file's positions. If all are numbers the rows may be an array, which is quicker."""
    positions, d = list(columns), len(columns)
    places = list(map(positions.index, censored))
    lows, highs = with_highs(batch, censored if as_table else positions, censored)
    keys: Sequence[Any] = range(d + len(places))
    if as_table:
        cells = dict(zip(censored, lows.T, strict=True))
        cells |= typed(batch, {p: reading_of(column) for p, column in columns.items() if p not in cells})
        keys = [*names_of(list(columns.values())), *(f"{columns[p].name} (high)" for p in censored)]
        rows = pa.table([*(as_arrow(cells[p]) for p in positions), *highs.T], keys)
        gaps = np.column_stack([gaps_in(cells[p]) & (not columns[p].is_ticked) for p in positions])
    else:
        rows, gaps = np.column_stack([lows, highs]) if censored else lows, np.isnan(lows)
    n_vacant = int(np.count_nonzero(gaps.all(axis=1) & np.isnan(highs).all(axis=1)))
    gaps[:, places] |= np.isnan(highs)
    intervals = {keys[j]: (keys[j], keys[d + i]) for i, j in enumerate(places)}
    return Given(rows, gaps, {"intervals": intervals} if censored else {}, n_vacant)


def unpacked(answer: Any) -> list[Any]:
    """The columns of a model's answer, which is a table or an array, as Arrow's."""
    if isinstance(answer, pa.Table):
        return list(answer.columns)
    frame = any_frame(answer)
    return [pa.chunked_array([as_arrow(frame.column(j))]) for j in range(len(frame.labels))]


class Copy:
    """A file on its way through a model. ``file_columns`` are those that the user listed for the model's."""

    def __init__(self, model: Any, table: Table, writer: Writer, file_columns: Sequence[str] = ()) -> None:
        self.model, self.table, self._writer, self._file_columns = model, table, writer, file_columns
        self.columns, self.inputs = columns_of(model), inputs_of(model)
        self.censored: list[int] = []
        self.record: dict[str, Any] = {}

    def find(self, columns: Sequence[Column]) -> list[int]:
        return find_columns(self.table, names_of(columns), bool(self.model.names), self._file_columns)

    def extend(
        self,
        positions: Sequence[int],
        columns: Sequence[Column],
        compute: Callable[[Given], Results],
        repeats: int = 1,
        targets: Sequence[int] = (),
        look_ahead: Callable[[Given], None] | None = None,
    ) -> None:
        """The model reads ``positions``, and ``targets`` are its other numbers. No other cell is parsed.

        ``look_ahead`` sees a long stretch of rows at once, before ``compute`` gets them in parts.
        """
        table, writer, done, vacant = self.table, self._writer, 0, 0
        inputs = find_columns(table, names_of(self.inputs), True, ()) if self.inputs else []
        self._read = dict(zip([*positions, *inputs], [*columns, *self.inputs], strict=True))
        if len(self._read) < len(positions) + len(inputs):
            raise ValueError("One of the file's columns would be read for two purposes. Name each once.")
        if unread := [table.name(p) for p in self.censored if p not in self._read]:
            raise ValueError(f"--censored names {unread[0]!r}, which the model does not read. Leave it out.")
        self._carried = [p for p in range(len(table.kinds)) if p not in self._read]
        numbers = [p for p, column in self._read.items() if reading_of(column) == NUMBERS]
        self._describe([p for p in numbers if _keeps_type(self._read[p])])
        writer.expect((table.n_rows or 0) * repeats)
        names = table.header if table.header and writer.keeps_text else table.names()
        batches = self._stretches(look_ahead, repeats) if look_ahead else table.batches()
        with counting_rows("working", table.n_rows, shown=not writer.on_terminal) as on_rows:
            for batch in self._slices(batches, compute, repeats):
                given = self._given(batch)
                with _placing_errors(batch):
                    added, filled = compute(given._replace(gaps=given.gaps[:, : len(positions)]))
                cells = self._cells(batch.settled(targets), given, [*numbers, *targets])
                if repeats > 1:
                    again = np.arange(len(batch)).repeat(repeats)
                    cells = [retyped(own, _without_views).take(again) for own in cells]
                for j, (p, values) in enumerate(zip(positions, filled, strict=False)):
                    gaps = given.gaps[:, j].repeat(repeats)
                    cells[p] = _filled(cells[p], gaps, values, columns[j], writer)
                writer.write(names, cells, added)
                vacant += 0 if inputs else given.n_vacant
                on_rows(done := done + len(batch))
        if vacant:
            table.notes.append(
                f"{vacant:,} of {done:,} rows have no value to go by, so their results describe the model as a whole."
            )
        say_notes(table.notes)

    def _describe(self, whole_numbers: list[int]) -> None:
        """Tell the writer what is known of the columns' types."""
        table, writer = self.table, self._writer
        # A learned model widens a column's type if a fill needs that.
        writer.may_vary = table.n_rows is None or len(table.paths) > 1 or is_learned(self.model)
        writer.metadata, writer.from_text = table.metadata, table.is_text
        writer.untyped = self._carried + whole_numbers if table.is_text else []

    def _given(self, batch: Batch) -> Given:
        as_table = is_learned(self.model) or bool(self.model.levels or self.inputs)
        return read(batch, self._read, as_table, self.censored)

    def _stretches(self, look_ahead: Callable[[Given], None], repeats: int) -> Iterator[Batch]:
        """The batches, in runs that ``look_ahead`` has seen as one."""

        def seen(stretch: list[Batch]) -> list[Batch]:
            rows, gaps, options, _ = zip(*map(self._given, stretch), strict=True)
            is_table = isinstance(rows[0], pa.Table)
            whole = pa.concat_tables(rows, promote_options="permissive") if is_table else np.vstack(rows)
            look_ahead(Given(whole, np.vstack(gaps), options[0]))
            return stretch

        most, stretch = max(_STRETCH_CELLS // (len(self._read) * repeats + len(self._carried)), 1), []
        for batch in self.table.batches():
            for part in _parts(batch, most):
                stretch.append(part)
                if sum(map(len, stretch)) >= most:
                    yield from seen(stretch)
                    stretch = []
        yield from seen(stretch) if stretch else ()

    def _slices(
        self, batches: Iterable[Batch], compute: Callable[[Given], Results], repeats: int
    ) -> Iterator[Batch]:
        """Batches that stay small once they have their new columns and each row is repeated."""
        width = 0
        for batch in batches:
            width = width or len(self.table.kinds) + len(compute(self._given(batch.slice(0, 0))).added)
            row_bytes = sum(cells.nbytes for cells in batch.columns.values()) // max(len(batch), 1)
            most = min(BATCH_CELLS // width, _BATCH_BYTES // (row_bytes + 1)) // repeats
            yield from _parts(batch, max(most, 1))

    def _cells(self, batch: Batch, given: Given, numbers: list[int]) -> list[Any]:
        """The file's own columns, as they are to be written."""
        cells = [batch.columns[p] for p in range(len(self.table.kinds))]
        if not self.table.is_text:
            return cells
        for p in numbers:
            cells[p] = batch.plain(p)  # with a decimal point, as the results beside them have
        if not self._writer.keeps_text:
            self._writer.texts |= {p for p in self._carried if _is_stored_as_text(batch, p)}
            for j, (p, column) in enumerate(self._read.items()):
                if p not in self.censored:
                    cells[p] = _for_typed_output(cells[p], column, given.rows, j)
        return cells


@contextmanager
def copying(flags: Flags) -> Iterator[Copy]:
    output, (model, record) = flags.writing(flags.output), model_file.read(flags.model_path)
    if flags.censored and is_learned(model):
        raise ValueError("--censored needs a fitted mixture, and this model was learned. Leave it out.")
    with flags.open_table() as table, output as writer:
        copy = Copy(model, table, writer, flags.file_columns)
        copy.censored, copy.record = locate(table, listed(flags.censored, table.names())), record or {}
        yield copy
        table.close()  # the output may take its place, and Windows replaces no open file


@contextmanager
def _placing_errors(batch: Batch) -> Iterator[None]:
    """A model counts the rows of the batch that it was given."""
    try:
        yield
    except ValueError as error:
        where = batch.table.label
        if re.search(r"(?i)\brows? \d", str(error)):
            where += f", counting rows from 0 at {batch.table.place} {batch.places[0]}"
        raise located(where, error) from None


def _parts(batch: Batch, most: int) -> Iterator[Batch]:
    return (batch.slice(start, start + most) for start in range(0, len(batch) or 1, most))


def _is_stored_as_text(batch: Batch, position: int) -> bool:
    """A workbook tells the text 123 from the number."""
    if not batch.typed:
        return False
    cells, numbers = batch.columns[position], batch.typed.get(position)
    return count(cells if numbers is None else cells.filter(numbers.is_null()), "[0-9]") > 0


def _keeps_type(column: Column) -> bool:
    """Whether its gaps get values of the column's own type, as opposed to any real number."""
    return bool(column.levels or column.dates or (column.storage and column.storage.is_whole))


def _for_typed_output(cells: Any, column: Column, rows: Any, j: int) -> Any:
    """A model's column of text gets nulls for its gaps. Real numbers and truth values get their types."""
    if not isinstance(rows, pa.Table):
        return pa.array(rows[:, j], from_pandas=True)
    if is_truth(column) or not _keeps_type(column):
        return rows[j].cast(pa.bool_() if is_truth(column) else pa.float64())
    return pc.if_else(rows[j].is_null(), pa.scalar(None, cells.type), cells)


def _without_views(kind: Any) -> Any:
    """Arrow cannot repeat or replace the rows of these types."""
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


def _filled(cells: Any, gaps: Mask, values: Any, column: Column, writer: Writer) -> Any:
    """In text, an observed cell keeps its digits. Elsewhere a column keeps its type, if the values fit it."""
    if pa.types.is_floating(values.type) and pc.any(unknown := pc.is_nan(values)).as_py():
        values = pc.if_else(unknown, None, values)  # a row that lacks a predictor gets no answer
    is_real = not (column.storage or column.levels or column.map)
    if is_real and pa.types.is_decimal(cells.type) and cells.type.scale > 0:
        writer.may_vary = True
        values = as_arrow(Storage(str(cells.type)).holding(values.to_numpy()))
    elif not ((writer.keeps_text and is_text(cells.type)) or _keeps_type(column)):
        if column.storage and pa.types.is_decimal(values.type):
            return values
        return values.cast(pa.float32() if cells.type == pa.float32() else pa.float64(), safe=False)
    if cells.type == pa.null():
        return values
    if not gaps.any():
        return cells
    new = values.filter(gaps)
    if _keeps_type(column) and pa.types.is_floating(new.type):
        with suppress(pa.ArrowInvalid):  # Arrow writes a large float with an exponent
            new = new.cast(pa.int64())
    if is_text(cells.type) or cells.type == pa.bool_():
        new = new.cast(cells.type)
    frame = any_frame(pa.table([cells], ["cells"]))
    try:
        return frame.replaced({0: put(frame.column(0), np.flatnonzero(gaps), as_vector(new, "The fills"))})[0]
    except TypeError:
        raise ValueError(
            f"Column {column.name!r} holds {cells.type}, and the model's values for it are {values.type}. "
            "Give the column the type that the model was made from."
        ) from None
