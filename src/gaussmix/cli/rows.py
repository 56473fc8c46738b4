"""What predict, condition and impute share: a file's rows go by in batches, and leave with more columns."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._types import Mask
from gaussmix.cli.columns import (
    Given,
    columns_of,
    inputs_of,
    is_learned,
    is_read_as_numbers,
    is_truth,
    joined,
    read,
)
from gaussmix.cli.console import counting_rows, say_notes
from gaussmix.cli.destination import Destination
from gaussmix.cli.matching import find_columns
from gaussmix.cli.options import listed_columns
from gaussmix.data import Column
from gaussmix.data.frames import any_frame
from gaussmix.data.vectors import as_vector, put
from gaussmix.errors import located
from gaussmix.files import Dialect, open_table
from gaussmix.files.choice import locate
from gaussmix.files.numbers import Cells, count
from gaussmix.files.table import BATCH_CELLS, Batch, Table, is_text
from gaussmix.files.writers import writing
from gaussmix.files.writers.base import Writer, retyped
from gaussmix.models import model_file

_STRETCH_CELLS = 1 << 24
_BATCH_BYTES = 1 << 24  # of carried cells, of which a writer makes a few copies


class Results(NamedTuple):
    """New columns by name, and the columns read with their gaps filled. Each row may be repeated in both."""

    added: list[tuple[str, Any]]
    filled: Sequence[Cells] = ()


@dataclass
class Copy:
    """A file on its way through a model. ``file_columns`` are those that the user listed for the model's."""

    model: Any
    columns: list[Column]
    table: Table
    writer: Writer
    file_columns: Sequence[str]
    censored: Sequence[int]
    record: dict[str, Any]

    def find(self, columns: Sequence[Column]) -> list[int]:
        names = [column.name for column in columns]
        return find_columns(self.table, names, bool(self.model.names), self.file_columns)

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
        table, writer, done, vacant = self.table, self.writer, 0, 0
        n_own, inputs = len(positions), inputs_of(self.model)
        if inputs:
            positions, columns = (
                [*positions, *locate(table, [own.name for own in inputs])],
                [*columns, *inputs],
            )
        as_table = is_learned(self.model) or bool(self.model.levels or inputs)
        if unread := [table.name(p) for p in self.censored if p not in positions]:
            raise ValueError(f"--censored names {unread[0]!r}, which the model does not read. Leave it out.")
        modelled = dict(zip(positions, columns, strict=True))
        numbers = [*(p for p, column in modelled.items() if is_read_as_numbers(column)), *targets]
        carried = [p for p in range(len(table.kinds)) if p not in modelled]
        # A learned model widens a column's type if a fill needs that.
        writer.may_vary = table.n_rows is None or len(table.paths) > 1 or is_learned(self.model)
        writer.metadata = table.metadata
        writer.expect((table.n_rows or 0) * repeats)
        if table.is_text:
            writer.from_text = True
            writer.untyped = carried + [
                p for p, column in modelled.items() if _keeps_type(column) and p in numbers
            ]
        names = list(table.header if table.header and writer.keeps_text else table.names())

        def n_added(batch: Batch) -> int:
            return len(compute(read(batch.slice(0, 0), positions, columns, as_table, self.censored)).added)

        def batches() -> Iterator[Batch]:
            if look_ahead is None:
                yield from table.batches()
                return
            for stretch in _stretches(table, _STRETCH_CELLS // (len(positions) * repeats + len(carried))):
                look_ahead(
                    joined([read(own, positions, columns, as_table, self.censored) for own in stretch])
                )
                yield from stretch

        with counting_rows("working", table.n_rows, shown=not writer.on_terminal) as on_rows:
            for batch in _slices(batches(), len(table.kinds), n_added, repeats):
                given = read(batch, positions, columns, as_table, self.censored)
                given = given._replace(gaps=given.gaps[:, :n_own])
                try:
                    added, filled = compute(given)
                except ValueError as error:
                    start = f", counting rows from 0 at {table.place} {batch.places[0]}"
                    names_a_row = re.search(r"(?i)\brows? \d", str(error))
                    raise located(batch.table.label + start * bool(names_a_row), error) from None
                if inputs:  # a row that lacks one gets no answer
                    added, filled = [(name, _nulled(own)) for name, own in added], list(map(_nulled, filled))
                gaps, cells = given.gaps, [batch.columns[j] for j in range(len(table.kinds))]
                vacant += 0 if inputs else given.n_vacant()
                on_rows(done := done + len(batch))
                if table.is_text:
                    batch.settled(targets)
                    for p in numbers:
                        cells[p] = batch.plain(p)  # with a decimal point, as the results beside them have
                if table.is_text and not writer.keeps_text:
                    writer.texts |= {p for p in carried if _is_stored_as_text(batch, p)}
                    for j, (p, column) in enumerate(modelled.items()):
                        if p not in self.censored:
                            cells[p] = _for_typed_output(cells[p], column, given, j)
                if repeats > 1:
                    again = np.arange(len(batch)).repeat(repeats)
                    cells, gaps = [retyped(own, _without_views).take(again) for own in cells], gaps[again]
                for j, values in enumerate(filled[:n_own]):
                    cells[positions[j]] = _filled(cells[positions[j]], gaps[:, j], values, columns[j], writer)
                writer.write(names, cells, added)
        if vacant:
            table.notes.append(
                f"{vacant:,} of {done:,} rows have no value to go by, so their results describe the model as a whole."
            )
        say_notes(table.notes)


@contextmanager
def copying(
    model_path: str,
    files: Sequence[str],
    file_columns: Sequence[str],
    to: Destination,
    censored: Sequence[str] = (),
    **dialect: Any,
) -> Iterator[Copy]:
    to.check([model_path, *files])
    model, record = model_file.read(model_path)
    if censored and is_learned(model):
        raise ValueError("--censored needs a fitted mixture, and this model was learned. Leave it out.")
    with open_table(files, Dialect(**dialect)) as table, writing(to) as writer:
        limited = locate(table, listed_columns(censored, table.names()))
        yield Copy(model, columns_of(model), table, writer, file_columns, limited, record or {})
        table.close()  # the output may take its place, and Windows replaces no open file


def _nulled(cells: Any) -> Any:
    cells = pa.array(cells) if isinstance(cells, np.ndarray) else cells
    return pc.if_else(pc.is_nan(cells), None, cells) if pa.types.is_floating(cells.type) else cells


def _stretches(table: Table, most: int) -> Iterator[list[Batch]]:
    """Runs of batches, each of which ends once it has so many rows."""
    stretch: list[Batch] = []
    for batch in table.batches():
        for start in range(0, len(batch) or 1, most := max(most, 1)):
            stretch.append(batch.slice(start, start + most))
            if sum(map(len, stretch)) >= most:
                yield stretch
                stretch = []
    if stretch:
        yield stretch


def _slices(
    batches: Iterator[Batch], columns: int, n_added: Callable[[Batch], int], repeats: int
) -> Iterator[Batch]:
    """Batches that stay small once they have their new columns and each row is repeated."""
    width = 0
    for batch in batches:
        width = width or columns + n_added(batch)
        row_bytes = sum(cells.nbytes for cells in batch.columns.values()) // max(len(batch), 1)
        step = max(min(BATCH_CELLS // width, _BATCH_BYTES // (row_bytes + 1)) // repeats, 1)
        yield from (batch.slice(start, start + step) for start in range(0, len(batch) or 1, step))


def _is_stored_as_text(batch: Batch, position: int) -> bool:
    """A workbook tells the text 123 from the number."""
    if not batch.typed:
        return False
    cells, numbers = batch.columns[position], batch.typed.get(position)
    return count(cells if numbers is None else cells.filter(numbers.is_null()), "[0-9]") > 0


def _keeps_type(column: Column) -> bool:
    """Whether its gaps get values of the column's own type, as opposed to any real number."""
    return bool(column.levels or column.dates or (column.storage and column.storage.is_whole))


def _for_typed_output(cells: Cells, column: Column, given: Given, j: int) -> Cells:
    """A model's column of text gets nulls for its gaps. Real numbers and truth values get their types."""
    if not isinstance(given.rows, pa.Table):
        return pa.array(given.rows[:, j], from_pandas=True)
    if is_truth(column) or not _keeps_type(column):
        return given.rows[j].cast(pa.bool_() if is_truth(column) else pa.float64())
    return pc.if_else(given.rows[j].is_null(), pa.scalar(None, cells.type), cells)


def _without_views(kind: Any) -> Any:
    """Arrow cannot repeat or replace the rows of these types."""
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


def _filled(cells: Cells, gaps: Mask, values: Cells, column: Column, writer: Writer) -> Cells:
    """In text, an observed cell keeps its digits. Elsewhere a column keeps its type, if the values fit it."""
    in_text = writer.keeps_text and is_text(cells.type)
    if not (in_text or _keeps_type(column)):
        is_own = column.storage and pa.types.is_decimal(values.type)
        return (
            values
            if is_own
            else values.cast(pa.float32() if cells.type == pa.float32() else pa.float64(), safe=False)
        )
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
