"""What predict, condition and impute share: a file's rows go by in batches, and leave with more columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gaussmix._types import Rows
from gaussmix.cli.console import counting_rows, say_notes
from gaussmix.cli.writers import Writer
from gaussmix.sources.files.numbers import Cells
from gaussmix.sources.files.table import BATCH_CELLS, Batch, Kind, Table


class Results(NamedTuple):
    """New columns by name, and the rows with their gaps filled. Each row may be repeated in both."""

    added: list[tuple[str, NDArray[Any]]]
    filled: Rows | None = None


def extend_rows(
    table: Table,
    positions: Sequence[int],
    compute: Callable[[Rows], Results],
    writer: Writer,
    repeats: int = 1,
) -> None:
    done = vacant = 0
    with counting_rows("working", table.n_rows, shown=not writer.on_terminal) as on_rows:
        for batch in _slices(table, repeats):
            rows = batch.numbers(positions)
            try:
                added, filled = compute(rows)
            except ValueError as error:
                where = f"{batch.table.label}, counting rows from 0 at {table.place} {batch.places[0]}"
                raise ValueError(f"{where}: {error}") from None
            vacant += np.count_nonzero(np.isnan(rows).all(axis=1))
            on_rows(done := done + len(rows))
            if repeats > 1:
                again = np.arange(len(rows)).repeat(repeats)
                batch, rows = batch.take(again), rows[again]
            columns = [_carried(batch, j, table.kinds[j]) for j in range(len(table.kinds))]
            for j, position in enumerate(positions):
                values = None if filled is None else filled[:, j]
                columns[position] = _modelled(columns[position], rows[:, j], values, writer.keeps_text)
            names = list(table.header if table.header and writer.keeps_text else table.names())
            writer.write(names, columns, added)
    if vacant:
        table.notes.append(
            f"{vacant:,} of {done:,} rows have no value to go by, so their results describe the model as a whole."
        )
    say_notes(table.notes)


def _slices(table: Table, repeats: int) -> Iterator[Batch]:
    step = max(BATCH_CELLS // len(table.kinds) // repeats, 1)
    for batch in table.batches():
        yield from (batch.slice(start, start + step) for start in range(0, len(batch) or 1, step))


def _carried(batch: Batch, position: int, kind: Kind) -> Cells:
    """A column as it was, except that numbers get a decimal point, as those beside them will have."""
    cells, notation = batch.columns[position], batch.table.notation
    if batch.table.is_text and kind is Kind.NUMERIC:
        cells = pc.utf8_trim_whitespace(cells)
        if notation.decimal == "," or notation.grouped:
            return notation.plain(cells)
    return cells


def _modelled(cells: Cells, read: Rows, filled: Rows | None, keeps_text: bool) -> Cells:
    """One of the model's columns. In text, an observed cell keeps its digits."""
    is_text = cells.type == pa.string()
    if filled is None:
        return pa.array(read, from_pandas=True) if is_text and not keeps_text else cells
    if is_text and keeps_text:
        gaps = np.isnan(read)
        written = pa.array(filled[gaps]).cast(pa.string())
        return pc.replace_with_mask(cells.combine_chunks(), pa.array(gaps), written)
    return pa.array(filled.astype(np.float32) if cells.type == pa.float32() else filled)
