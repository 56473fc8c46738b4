"""Cells such as ``<85``, ``>1000`` and ``65+``, which give one end of an interval."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._types import Rows
from gaussmix.files.numbers import ABOVE, BELOW
from gaussmix.files.table import Batch, is_text


def with_highs(
    batch: Batch,
    positions: Sequence[int],
    censored: Sequence[int],
    dtype: type[np.floating[Any]] = np.float64,
) -> tuple[Rows, Rows]:
    """``batch.numbers``, with lows in the censored columns, and those columns' highs. An open end is NaN."""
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
