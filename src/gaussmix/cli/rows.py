"""What predict, condition and impute share: a file's rows go by in batches, and leave with more columns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gaussmix._types import Mask, Rows
from gaussmix.cli.console import counting_rows, say_notes
from gaussmix.cli.writers.base import Writer, retyped
from gaussmix.errors import located
from gaussmix.files.numbers import Cells
from gaussmix.files.table import BATCH_CELLS, Batch, Table

_BATCH_BYTES = 1 << 24  # of carried cells, of which a writer makes a few copies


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
    targets: Sequence[int] = (),
) -> None:
    """The model reads ``positions``, and ``targets`` are its other columns. No other cell is ever parsed."""
    done = vacant = 0
    width = len(table.kinds) + len(compute(np.empty((0, len(positions)))).added)
    writer.metadata, writer.may_vary = table.metadata, len(table.paths) > 1
    writer.untyped = sorted(set(range(len(table.kinds))) - set(positions)) if table.is_text else ()
    names = list(table.header if table.header and writer.keeps_text else table.names())
    with counting_rows("working", table.n_rows, shown=not writer.on_terminal) as on_rows:
        for batch in _slices(table, width, repeats):
            rows = batch.numbers(positions)
            try:
                added, filled = compute(rows)
            except ValueError as error:
                where = f"{batch.table.label}, counting rows from 0 at {table.place} {batch.places[0]}"
                raise located(where, error) from None
            vacant += int(np.isnan(rows).all(axis=1).sum())
            on_rows(done := done + len(rows))
            columns = [batch.columns[j] for j in range(len(table.kinds))]
            if table.is_text:
                batch.settled(targets)
                for j in *positions, *targets:
                    columns[j] = batch.plain(j)  # with a decimal point, as the results beside them have
                for j, position in enumerate(() if writer.keeps_text else positions):
                    columns[position] = pa.array(rows[:, j], from_pandas=True)
            if repeats > 1:
                again = np.arange(len(rows)).repeat(repeats)
                columns, rows = [retyped(cells, _without_views).take(again) for cells in columns], rows[again]
            if filled is not None:
                for j, position in enumerate(positions):
                    columns[position] = _filled(columns[position], np.isnan(rows[:, j]), filled[:, j], writer)
            writer.write(names, columns, added)
    if vacant:
        table.notes.append(
            f"{vacant:,} of {done:,} rows have no value to go by, so their results describe the model as a whole."
        )
    say_notes(table.notes)


def _slices(table: Table, width: int, repeats: int) -> Iterator[Batch]:
    """Batches that stay small once they have ``width`` columns and each row is repeated."""
    for batch in table.batches():
        row_bytes = sum(cells.nbytes for cells in batch.columns.values()) // max(len(batch), 1)
        step = max(min(BATCH_CELLS // width, _BATCH_BYTES // (row_bytes + 1)) // repeats, 1)
        yield from (batch.slice(start, start + step) for start in range(0, len(batch) or 1, step))


def _without_views(kind: Any) -> Any:
    """Arrow cannot repeat the rows of these types."""
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


def _filled(cells: Cells, gaps: Mask, values: Rows, writer: Writer) -> Cells:
    """In text, an observed cell keeps its digits."""
    if cells.type == pa.string() and writer.keeps_text:
        written = pa.array(values[gaps]).cast(pa.string())
        return pc.replace_with_mask(cells.combine_chunks(), pa.array(gaps), written)
    return pa.array(values.astype(np.float32) if cells.type == pa.float32() else values)
