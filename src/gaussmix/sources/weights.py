"""What row weights mean: counts of rows, or sampling weights, of which only the ratios matter.

Sampling weights are scaled to add up to Kish's effective number of rows, (Σw)² / Σw². A weighted score then varies
as that of so many plain rows does, so criteria, tests and priors need not know the kind.
"""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import RowBlock, as_weights
from gaussmix.errors import InputWarning, Note, warn
from gaussmix.sources.base import Block, Source

KINDS = ("counts", "sampling")
# Rows that merely repeat seldom do so this often on average, and a respondent stands for far more people.
_SURVEY_WEIGHT = 20
_ROWS_INSPECTED, _SINGLE_ROWS = 2000, 0.01


def weighted(source: Source, kind: str | None) -> Source:
    """The rows under weights of this kind. None means counts if all are whole, and else sampling weights."""
    survey, notes = source.survey, source.notes
    if kind == "counts" or source.weight_kind == "sampling":
        return source
    if kind is None and survey.whole_weights:
        if survey.total < _SURVEY_WEIGHT * survey.n_rows or _is_tabulated(source):
            return source
        note = Note(
            f"The weights are whole, so these {survey.n_rows:,} rows count as {survey.total:,.0f}, but they look "
            "like a survey's. As counts they give too many components, and standard errors that are too small.",
            "If they are sampling weights, pass {weight_kind}.",
            code="survey_weights",
            weight_kind="sampling",
        )
        warn(note, InputWarning)
        (source := copy(source)).notes = (*notes, note)
        return source
    if kind is None:
        text = (
            "The weights are not whole, so they are taken as sampling weights, and the "
            f"{survey.n_rows:,} rows count as {survey.effective_rows:,.1f}."
        )
        remedy = "If they are numbers of rows, pass {weight_kind}."
        notes += (Note(text, remedy, code="weights", weight_kind="counts"),)
    factor = survey.effective_rows / survey.total
    scaled = source.mapped(partial(_times, factor))
    scaled.weight_kind, scaled.notes, scaled.survey = "sampling", notes, survey.scaled(factor)
    return scaled


def with_weights(source: Source, sample_weight: Any) -> Source:
    """The rows with weights that were given apart from them."""
    weights = as_weights(sample_weight, source.reduce(lambda block: len(block.rows)))
    return source.mapped(partial(_with_weights, weights), ["weights"])


def per_group(rows: RowBlock, edges: Ints) -> RowBlock:
    """Groups that lie end to end, each with sampling weights that add up to its own effective number of rows."""
    weights, owners = rows.frequencies, np.arange(len(edges) - 1).repeat(np.diff(edges))
    sums, squares = (np.bincount(owners, part, len(edges) - 1) for part in (weights, np.square(weights)))
    return replace(rows, weights=weights * (sums / np.where(squares > 0, squares, 1))[owners])


def _is_tabulated(source: Source) -> bool:
    """Whether some rows count once, as no respondent does, or they are distinct cells of a histogram or cross table."""
    length = source.survey.length
    rows = source.take(np.arange(0, length, -(-length // _ROWS_INSPECTED)))
    rows = rows[rows.used]
    if (rows.weights == 1).sum() > _SINGLE_ROWS * len(rows):
        return True
    cells = np.nan_to_num(rows.values, nan=np.inf)
    cells = cells if rows.codes is None else np.column_stack([cells, rows.codes])
    if len(np.unique(cells, axis=0)) < len(cells):
        return False
    return rows.bounds is not None or all(map(_is_grid, rows.values.T))


def _is_grid(column: Floats) -> bool:
    """Its values recur, or most are one step from the next."""
    steps = np.diff(np.unique(column[~np.isnan(column)]))
    return 2 * len(steps) < len(column) or bool(np.median(steps) < 1.5 * steps.min())


def _times(factor: float, block: Block) -> RowBlock:
    rows = block.rows
    return rows if rows.weights is None else replace(rows, weights=rows.weights * factor)


def _with_weights(weights: Any, block: Block) -> RowBlock:
    return replace(block.rows, weights=weights[block.start : block.start + len(block.rows)])
