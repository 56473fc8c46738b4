"""A file's columns as typed cells, read as the user or a model declares them."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._types import Floats, Rows
from gaussmix.data import Column, Schema
from gaussmix.data.arrow import is_text
from gaussmix.data.levels import Level, Levels, Tally, coded, level_numbers
from gaussmix.data.vectors import Cells, Vector, as_vector, expanded, factorised, family, joined, narrowed
from gaussmix.files.choice import CODE, holds_codes, may_hold_codes, require_distinct
from gaussmix.files.numbers import ABOVE, BELOW, Style
from gaussmix.files.table import Batch, Kind, Table, is_numeric
from gaussmix.files.totals import TotalsWatch

NUMBERS, LABELS, DATES = "numbers", "labels", "dates"


def reading_of(column: Column) -> Any:
    """How ``typed`` is to read a model's column."""
    if column.dates:
        return DATES
    is_number = (type(level) in (int, float) and abs(float(level)) < 2**53 for level in column.levels)
    return NUMBERS if all(is_number) else column


def is_truth(column: Column) -> bool:
    return {type(level) for level in column.levels} == {bool}


def reading_for(table: Table, schema: Schema) -> dict[int, Any]:
    """For the schema's columns, by name. If the file lacks any, all are read, to be matched by position."""
    wanted = {column.name: reading_of(column) for column in schema.columns}
    if not wanted.keys() <= set(table.names()):
        return dict.fromkeys(range(len(table.kinds)))
    return {j: wanted[name] for j, name in enumerate(table.names()) if name in wanted}


def typed(batch: Batch, reading: Mapping[int, Any]) -> dict[int, Vector]:
    """Some columns, each as ``NUMBERS``, ``LABELS``, ``DATES`` or a ``Column``'s levels. None means as it looks."""
    parsed = _parsed(batch, reading)
    columns = dict(zip(parsed, batch.numbers(parsed).T, strict=True))
    for j, how in reading.items():
        if isinstance(how, Column) and is_text(batch.columns[j].type):
            columns[j] = _levels(batch, j, how)
        elif j not in columns:
            columns[j] = as_vector(batch.labels(j, how == DATES), "A column")
    return {j: columns[j] for j in reading}


def _levels(batch: Batch, position: int, column: Column) -> Vector:
    """A word such as NA is a gap unless it is one of the model's levels, and so is any that the user has named."""
    cells, marks = Cells.of(as_vector(batch.columns[position], "A column")), batch.table.gaps(position)
    exact = level_numbers(cells.values, column.values)
    texts = [text if j >= 0 else text.strip() for text, j in zip(cells.values, exact, strict=True)]
    for i, (text, j) in enumerate(zip(texts, level_numbers(texts, column.values), strict=True)):
        if text.strip() in marks.given or (j < 0 and text.lower() in marks.missing):
            texts[i] = None
        elif j < 0 and is_truth(column) and text.lower() not in ("true", "false"):
            row = int((cells.places == i).argmax())
            raise ValueError(f"{batch.where(row, position)}: {text!r} is neither true nor false.")
    return expanded(Cells(pa.array(texts, pa.string()), cells.places))


def with_highs(
    batch: Batch,
    positions: Sequence[int],
    censored: Sequence[int],
    dtype: type[np.floating[Any]] = np.float64,
) -> tuple[Rows, Rows]:
    """``batch.numbers``, with lows in the censored columns, and those columns' highs.

    Cells such as ``<85``, ``>1000`` and ``65+`` give one end of an interval, and the open end is NaN.
    """
    columns, (below, above) = dict(batch.columns), np.zeros((2, len(batch), len(censored)), bool)
    for i, position in enumerate(censored):
        if is_text((cells := columns[position]).type) or pa.types.is_dictionary(cells.type):
            cells = pc.utf8_trim_whitespace(cells.cast(pa.string()))
            for found, pattern in (below, BELOW), (above, ABOVE):
                found[:, i] = pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy()
            bare = pc.replace_substring_regex(cells, r"^[<>≤≥]=?\s*|\+$", "")
            columns[position] = pc.if_else(below[:, i] | above[:, i], bare, cells)
    rows = replace(batch, columns=columns).numbers(positions, dtype)
    places = list(map(positions.index, censored))
    highs = np.where(above, np.nan, rows[:, places])
    rows[:, places] = np.where(below, np.nan, rows[:, places])
    return rows, highs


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
    """A column of whole numbers comes as text from the batch that shows it to be codes. See ``joined_batches``."""
    require_distinct(table, list(reading))
    watch = TotalsWatch(table) if totals and table.is_text and not table.dialect.keep_totals else None
    undecided = {j for j, how in reading.items() if how is None}
    for batch in table.batches(list(reading)):
        reading = {**reading, **{j: LABELS for j in undecided if holds_codes(batch, j)}}
        columns, parsed = typed(batch, reading), _parsed(batch, reading)
        undecided -= {j for j in parsed if j in undecided and _has_fractions(batch, j, columns[j])}
        undecided -= {j for j in undecided if reading[j]}
        batch.table.converted -= undecided
        if watch and parsed:
            watch.see(batch, parsed, np.column_stack([columns[j] for j in parsed]))
        yield batch, columns
    if watch:
        watch.finish()


def _has_fractions(batch: Batch, position: int, numbers: Rows) -> bool:
    is_spelt = is_text(batch.columns[position].type) and not may_hold_codes(batch, position)
    return is_spelt or not _are_whole(numbers)


def joined_batches(parts: Sequence[Vector]) -> Vector:
    """One column of ``typed_batches``. The numbers that came before its first code get their digits back."""
    has_text = any(isinstance(part, pa.Array) and is_text(part.type) for part in parts)
    return joined(list(map(_as_digits, parts)) if has_text else parts)


def _as_digits(cells: Vector) -> Vector:
    if isinstance(cells, np.ndarray) and cells.dtype == np.float64 and _are_whole(cells):
        return pa.array(cells, from_pandas=True).cast(pa.int64()).cast(pa.string())
    return cells


def _are_whole(x: Rows) -> bool:
    return not ((np.abs(x) > 2**53) | (x > np.floor(x))).any()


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
        return pa.array(x, from_pandas=True).cast(pa.int64()) if _are_whole(x) else x
    found = Cells.of(cells)
    if (levels := meant(table, found.values)) == found.values:
        return cells
    merged = factorised(narrowed(levels))
    return expanded(Cells(narrowed(merged.values.tolist()), np.append(merged.places, -1)[found.places]))


class Numbering:
    """Levels are numbered as they first come, and those numbers are put in order once all are known."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._tallies: dict[int, Tally] = {}
        self._meanings: dict[int, list[Any]] = {}

    def see(self, batch: Batch, position: int, weights: Floats | None) -> Rows:
        """Return one column's provisional numbers."""
        label, stored = self._table.column_label(position), typed(batch, {position: LABELS})[position]
        try:
            cells = Cells.of(stored)
        except TypeError:
            raise ValueError(
                f"{self._table.label}, {label} holds {stored.type}, not labels. Leave it out."
            ) from None
        earlier = self._tallies.get(position, Tally(label, Counter()))
        tally = self._tallies[position] = earlier + Tally.of(cells, label, weights)
        return coded(cells, list(tally.counts))

    def levels(self, positions: list[int]) -> Levels:
        """Those of these columns, by their place in the list, once every row has been seen."""
        levels = {}
        for place, j in enumerate(positions):
            if tally := self._tallies.get(j):
                self._meanings[j], counts = meant(self._table, list(tally.counts)), Counter[Level]()
                for level, count in zip(self._meanings[j], tally.counts.values(), strict=True):
                    counts += Counter({} if level is None else {level: count})
                levels[place] = Tally(tally.label, counts, tally.gaps, tally.order).levels()
        return levels

    def in_order(self, rows: Rows, positions: list[int], levels: Levels) -> Rows:
        """These columns' rows, with the final numbers."""
        rows = rows.copy("K") if levels else rows
        for place, own in levels.items():
            j, numbers = positions[place], np.nan_to_num(rows[:, place], nan=-1).astype(np.intp)
            rows[:, place] = coded(Cells(self._meanings[j], numbers), own)
        return rows
