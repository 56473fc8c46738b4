"""Files as Arrow tables, in which the columns of numbers are parsed and the others are labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa

from gaussmix._types import Rows
from gaussmix.files import Choice, Dialect, open_table
from gaussmix.files.choice import require_distinct
from gaussmix.files.table import Batch, Kind, Table
from gaussmix.files.totals import TotalsWatch
from gaussmix.learning.table.columns import TableColumn, is_text
from gaussmix.learning.table.frames import Cells, as_cells


def _typed(batch: Batch, wanted: Sequence[int], numeric: list[int]) -> tuple[Any, list[int], Rows]:
    """The table, the positions of the columns that had to be parsed, and their numbers."""
    parsed = [j for j in numeric if is_text(batch.columns[j].type) or batch.table.notation.codes]
    rows = batch.numbers(parsed)
    numbers = dict(zip(parsed, rows.T, strict=True))
    cells = [as_cells(numbers[j] if j in numbers else batch.labels(j)) for j in wanted]
    return pa.table(cells, names=[batch.table.name(j) for j in wanted]), parsed, rows


def chunks(table: Table, choice: Choice) -> Iterator[Any]:
    wanted = [j for j in choice.candidates if table.kinds[j] is not Kind.INDEX]
    wanted += [] if choice.weight is None else [choice.weight]
    require_distinct(table, wanted)
    totals = TotalsWatch(table) if table.is_text and not table.dialect.keep_totals else None
    for batch in table.batches(wanted):
        chunk, parsed, rows = _typed(batch, wanted, [j for j in wanted if table.kinds[j] is Kind.NUMERIC])
        if totals and parsed:
            totals.see(batch, parsed, rows)
        yield chunk
    if totals:
        totals.finish()


def read_whole(path: Any, columns: Sequence[TableColumn]) -> Any:
    with open_table(path, Dialect()) as table:
        parts = [part for _, part in as_learned(table, columns, range(len(table.kinds)))]
    return pa.concat_tables(parts, promote_options="permissive")


def as_learned(
    table: Table, columns: Sequence[TableColumn], wanted: Sequence[int]
) -> Iterator[tuple[Batch, Any]]:
    """A model's columns are read as they were learned, and the others as they look."""
    known = {c.name: c.is_numeric and not c.dates and c.dtype != "bool" for c in columns}
    for batch in table.batches(wanted):
        numeric = [j for j in wanted if known.get(table.name(j), table.kinds[j] is Kind.NUMERIC)]
        yield batch, _typed(batch, wanted, numeric)[0]


def narrowed(cells: Cells) -> Cells:
    """Text does not say whether its numbers are integers, so whole ones are taken to be."""
    if pa.types.is_floating(cells.type):
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.int64())
    return cells
