"""A file's columns as typed cells, read as the user or a model declares them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from gaussmix.data import Column, Schema
from gaussmix.data.vectors import Cells, Vector, as_vector, expanded, factorised, family, narrowed
from gaussmix.files.choice import CODE, holds_codes, require_distinct
from gaussmix.files.numbers import Style
from gaussmix.files.table import Batch, Kind, Table, is_numeric
from gaussmix.files.totals import TotalsWatch

NUMBERS, LABELS, DATES = "numbers", "labels", "dates"


def reading_of(column: Column) -> str:
    if column.dates:
        return DATES
    is_number = (type(level) in (int, float) and abs(float(level)) < 2**53 for level in column.levels)
    return NUMBERS if all(is_number) else LABELS


def reading_for(table: Table, schema: Schema) -> dict[int, str | None]:
    """For the schema's columns, by name. If the file lacks any, all are read, to be matched by position."""
    wanted = {column.name: reading_of(column) for column in schema.columns}
    if not wanted.keys() <= set(table.names()):
        return dict.fromkeys(range(len(table.kinds)))
    return {j: wanted[name] for j, name in enumerate(table.names()) if name in wanted}


def typed(batch: Batch, reading: Mapping[int, str | None]) -> dict[int, Vector]:
    """Some columns, each as ``NUMBERS``, ``LABELS`` or ``DATES``. None means as it looks."""
    parsed = _parsed(batch, reading)
    numbers = dict(zip(parsed, batch.numbers(parsed).T, strict=True))
    return {
        j: numbers[j] if j in numbers else as_vector(batch.labels(j, how == DATES), "A column")
        for j, how in reading.items()
    }


def _parsed(batch: Batch, reading: Mapping[int, str | None]) -> list[int]:
    """Numbers that have a type of their own keep it."""
    return [
        j
        for j, how in reading.items()
        if (how == NUMBERS or (how is None and batch.table.kinds[j] is Kind.NUMERIC))
        and not is_numeric(batch.columns[j].type)
    ]


def typed_batches(
    table: Table, reading: Mapping[int, str | None], totals: bool
) -> Iterator[tuple[Batch, dict[int, Vector]]]:
    require_distinct(table, list(reading))
    watch = TotalsWatch(table) if totals and table.is_text and not table.dialect.keep_totals else None
    for number, batch in enumerate(table.batches(list(reading))):
        if not number:
            reading = {j: how or (LABELS if holds_codes(batch, j) else None) for j, how in reading.items()}
        columns = typed(batch, reading)
        if watch and (parsed := _parsed(batch, reading)):
            watch.see(batch, parsed, np.column_stack([columns[j] for j in parsed]))
        yield batch, columns
    if watch:
        watch.finish()


def meant(table: Table, spellings: Sequence[Any]) -> list[Any]:
    """The levels that a file's distinct cells stand for: numbers if all are, and nothing of a spelling is lost.

    So 1 and 1.0 are one level, and "3+" is no error. "1.10" and "007" are names.
    """
    texts = list(spellings)
    if table.n_rows is not None or not all(
        isinstance(text, str) and not re.match(CODE, text) for text in texts
    ):
        return texts
    parsed = table.notation.parse(pa.chunked_array([texts], pa.string()), Style())
    if parsed is None or parsed.null_count == len(parsed):
        return texts
    numbers = [None if x is None or math.isnan(x) else x for x in parsed.to_pylist()]
    if all(
        x is None or (x.is_integer() and "e" not in text.lower())
        for x, text in zip(numbers, texts, strict=True)
    ):
        return [x if x is None else int(x) for x in numbers]
    spelt = (
        x is None or text in (repr(x), repr(x).removesuffix(".0"))
        for x, text in zip(numbers, texts, strict=True)
    )
    return numbers if all(spelt) else texts


def settled(table: Table, cells: Vector) -> Vector:
    """A whole column with the type that its file could not give it: ``meant`` levels, or integers if all are whole."""
    if not table.is_text or isinstance(cells, Cells):
        return cells
    if family(cells) == "number":
        x = np.asarray(cells, np.float64)
        is_whole = not ((np.abs(x) > 2**53) | (x != x.round()) & (x == x)).any()
        return pa.array(x, from_pandas=True).cast(pa.int64()) if is_whole else x
    found = Cells.of(cells)
    if (levels := meant(table, found.values)) == found.values:
        return cells
    merged = factorised(narrowed(levels))
    return expanded(Cells(narrowed(merged.values.tolist()), np.append(merged.places, -1)[found.places]))
