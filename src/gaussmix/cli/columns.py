"""How a file's cells reach a model of any kind, and how its answers come back."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gaussmix._types import Mask
from gaussmix.data import Column, listing
from gaussmix.data.frames import any_frame
from gaussmix.data.levels import level_numbers
from gaussmix.data.vectors import Cells, Vector, as_arrow, as_vector, expanded, gaps_in
from gaussmix.files.censored import with_highs
from gaussmix.files.columns import LABELS, NUMBERS, reading_of, typed
from gaussmix.files.numbers import PLAIN_NUMBER
from gaussmix.files.table import Batch, is_text
from gaussmix.models.model import Model


def columns_of(model: Any) -> list[Column]:
    """A model without names has x0, x1 and so on, as a file without a header has."""
    return list(model._schema.columns)


def inputs_of(model: Any) -> list[Column]:
    """Its covariates and predictors."""
    return [] if is_learned(model) or not model._parts.designs else list(model._parts.inputs.columns)


def is_learned(model: Model) -> bool:
    """Whether ``learn`` made it, in which case it has no clusters."""
    return hasattr(model, "kinds")


def is_amount(column: Column) -> bool:
    return not (column.levels or column.dates)


def is_truth(column: Column) -> bool:
    return {type(level) for level in column.levels} == {bool}


def typed_in(column: Column, text: str) -> Any:
    """The value of some text on the command line."""
    if column.dates:
        return text.strip()
    if column.levels:
        if (number := max(level_numbers([text, text.strip()], column.values))) < 0:
            raise ValueError(f"{column.name!r} has no level {text!r}. Give one of {listing(column.levels)}.")
        return column.values[number]
    if not (re.match(PLAIN_NUMBER, text.strip()) and math.isfinite(value := float(text))):
        raise ValueError(
            f"--given needs a finite number with a decimal point, as in {column.name}=1.5, not {text!r}."
        )
    return value


class Given(NamedTuple):
    """Some rows, as any model of their columns takes them, and where their cells are unknown: (n, d).

    ``options`` are the arguments that a model's verbs need to read them.
    """

    rows: Any
    gaps: Mask
    options: Mapping[str, Any] = {}

    def n_vacant(self) -> int:
        """The rows that have no value, and no limit either."""
        if not self.options:
            return int(self.gaps.all(axis=1).sum())
        return int(np.all([own.is_null(nan_is_null=True) for own in unpacked(self.rows)], axis=0).sum())


def joined(parts: Sequence[Given]) -> Given:
    rows = [part.rows for part in parts]
    whole = (
        pa.concat_tables(rows, promote_options="permissive")
        if isinstance(rows[0], pa.Table)
        else np.vstack(rows)
    )
    return Given(whole, np.vstack([part.gaps for part in parts]), parts[0].options)


def read(
    batch: Batch,
    positions: Sequence[int],
    columns: Sequence[Column],
    as_table: bool,
    censored: Sequence[int] = (),
) -> Given:
    """Without ``as_table``, all columns are numbers and the rows are an array, which is quicker."""
    if not as_table:
        numbers, highs = with_highs(batch, positions, censored)
        places, gaps = list(map(positions.index, censored)), np.isnan(numbers)
        if not censored:
            return Given(numbers, gaps)
        gaps[:, places] |= np.isnan(highs)
        intervals = {j: (j, len(positions) + i) for i, j in enumerate(places)}
        return Given(np.column_stack([numbers, highs]), gaps, {"intervals": intervals})
    own = dict(zip(positions, columns, strict=True))
    words = [p for p in positions if reading_of(own[p]) == LABELS and is_text(batch.columns[p].type)]
    cells = typed(batch, {p: reading_of(own[p]) for p in positions if p not in (*words, *censored)})
    cells |= {p: _labels(batch, p, own[p]) for p in words}
    lows, highs = with_highs(batch, censored, censored)
    cells |= dict(zip(censored, lows.T, strict=True))
    table = pa.table([as_arrow(cells[p]) for p in positions], [column.name for column in columns])
    gaps, pairs = np.column_stack([gaps_in(cells[p]) & (not own[p].is_ticked) for p in positions]), {}
    for j, high in zip(map(positions.index, censored), highs.T, strict=True):
        name, gaps[:, j] = columns[j].name, gaps[:, j] | np.isnan(high)
        table, pairs[name] = table.append_column(f"{name} (high)", [high]), (name, f"{name} (high)")
    return Given(table, gaps, {"intervals": pairs} if censored else {})


def _labels(batch: Batch, position: int, column: Column) -> Vector:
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


def is_read_as_numbers(column: Column) -> bool:
    return reading_of(column) == NUMBERS


def unpacked(answer: Any) -> list[Any]:
    """The columns of a model's answer, which is a table or an array, as Arrow's."""
    if isinstance(answer, pa.Table):
        return list(answer.columns)
    frame = any_frame(answer)
    return [pa.chunked_array([as_arrow(frame.column(j))]) for j in range(len(frame.labels))]
