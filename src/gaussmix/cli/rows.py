"""What predict, condition and impute share: a file's rows go by in batches, and leave with more columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gaussmix._types import Mask, Rows
from gaussmix.cli.console import counting_rows, say_notes
from gaussmix.cli.writers import Writer
from gaussmix.errors import located
from gaussmix.files.numbers import Cells, count
from gaussmix.files.table import BATCH_CELLS, Batch, Kind, Table

_CODE = r"^\s*(?:0[0-9]+|[0-9]{16,})\s*$"  # as a float64, it would lose digits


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
    typed: list[int] | None = [] if writer.keeps_text or not table.is_text else None
    with counting_rows("working", table.n_rows, shown=not writer.on_terminal) as on_rows:
        for batch in _slices(table, repeats):
            rows = batch.numbers(positions)
            try:
                added, filled = compute(rows)
            except ValueError as error:
                where = f"{batch.table.label}, counting rows from 0 at {table.place} {batch.places[0]}"
                raise located(where, error) from None
            vacant += int(np.isnan(rows).all(axis=1).sum())
            on_rows(done := done + len(rows))
            if repeats > 1:
                again = np.arange(len(rows)).repeat(repeats)
                batch, rows = batch.take(again), rows[again]
            columns = [_carried(batch, j, table.kinds[j]) for j in range(len(table.kinds))]
            if typed is None:
                numeric = (j for j, kind in enumerate(table.kinds) if kind is Kind.NUMERIC)
                typed = sorted({*positions, *(j for j in numeric if _holds_quantities(batch, j))})
            for j in typed:
                columns[j] = _as_numbers(batch, j, j in positions)
            if filled is not None:
                for j, position in enumerate(positions):
                    columns[position] = _filled(columns[position], np.isnan(rows[:, j]), filled[:, j], writer)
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


def _holds_quantities(batch: Batch, position: int) -> bool:
    cells = batch.columns[position]
    return not count(cells, _CODE) and batch.table.notation.parse(cells) is not None


def _as_numbers(batch: Batch, position: int, modelled: bool) -> Cells:
    """A typed format settles each column's type at its first batch."""
    if not modelled and not _holds_quantities(batch, position):
        raise ValueError(
            f"{batch.table.label}, {batch.table.column_label(position)} begins with numbers, and has words or "
            f"codes after {batch.table.place} {batch.places[0]}. Write CSV, which keeps every cell as it is."
        )
    return pa.array(batch.convert([position], np.float64)[:, 0], from_pandas=True)


def _filled(cells: Cells, gaps: Mask, values: Rows, writer: Writer) -> Cells:
    """In text, an observed cell keeps its digits."""
    if cells.type == pa.string() and writer.keeps_text:
        written = pa.array(values[gaps]).cast(pa.string())
        return pc.replace_with_mask(cells.combine_chunks(), pa.array(gaps), written)
    return pa.array(values.astype(np.float32) if cells.type == pa.float32() else values)
