"""``impute``: the mean, or a draw, of each gap given the rest of its row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import RowBlock
from gaussmix.models.algebra.drawing import choose_components
from gaussmix.models.algebra.moments import NEGLIGIBLE, between, flat, mixed
from gaussmix.models.blocks import Elliptical
from gaussmix.models.design import blanked
from gaussmix.models.line import Line, Uniform
from gaussmix.models.parts import Parts
from gaussmix.models.scoring import score
from gaussmix.stats import Scores

_BLOCK_CELLS = 2**20


def _rows_with_gaps(
    parts: Parts, rows: RowBlock, step: int, **wanted: bool
) -> Iterator[tuple[Ints, RowBlock, Any]]:
    """A block at a time: the positions of the rows that have a gap, their scaled block, and their scores."""
    for start in range(0, len(rows), step := max(step, 1)):
        part = rows[start : start + step]
        block = parts.scaled(part, start)[0]
        own = np.flatnonzero(blanked(np.isnan(part.values).any(axis=1), part, False))
        scores = parts.score_scaled(block, start, posterior=True, **wanted)
        yield start + own, block[own], Scores(*(None if found is None else found[own] for found in scores))


def filled(parts: Parts, rows: RowBlock, *, with_variances: bool = True) -> tuple[Any, Any]:
    """The rows with a mean or the likeliest level in each gap, and each cell's variance."""
    # The kernel mixes the components' means and variances. It knows no transform, nor the variance of a t.
    every = parts.numbers.dof is not None and with_variances
    apart = [i for i, transform in enumerate(parts.transforms) if transform or every]
    if not (apart or parts.is_mixed or rows.weights is not None):
        scores = parts.score(rows, fill=True)
        return scores.filled, scores.variances
    schema, values = parts.schema, np.array(rows.values, np.float64)
    variances = np.where(np.isnan(values), np.nan, 0)
    for places, block, scores in _rows_with_gaps(
        parts, rows, _BLOCK_CELLS // (parts.k * len(schema)), fill=True
    ):
        for j, span in schema.spans.items():
            own = np.isnan(values[places, j])
            probabilities = scores.posterior[own] @ parts.all_categories.probabilities[:, span]
            values[places[own], j] = probabilities.argmax(axis=1)
        for i, own, moments in _by_component(parts, block, scores.posterior.T, apart):
            scores.filled[own, i], scores.variances[own, i] = moments
        numeric = places[:, None], schema.numeric
        values[numeric] = np.where(np.isnan(block.values), scores.filled, values[numeric])
        variances[numeric] = scores.variances
    return _inside(parts, values, rows.bounds), variances


def _inside(parts: Parts, values: Floats, bounds: Any) -> Floats:
    """Rounding in a sum over components, or in a transform, can step over the end of an interval."""
    if bounds is not None:
        members, slots = np.nonzero(bounds[..., 0] >= 0)
        column, low, high = bounds[members, slots].T
        confined = members, np.take(parts.schema.numeric, column.astype(np.intp))
        values[confined] = values[confined].clip(low, high)
    return values


def _by_component(
    parts: Parts, block: RowBlock, weights: Floats, columns: list[int]
) -> Iterator[tuple[int, Ints, tuple[Floats, Floats]]]:
    """A numeric column, some rows that lack it, and its mean and variance there in the user's units."""
    missing, numbers, noise, k = np.isnan(block.values), parts.numbers, parts.noise, parts.k
    if not missing[:, columns].any():
        return
    means, sds = _normals(numbers, block, weights)
    dof, ratios = numbers.widening(block, numbers.dof)
    sds = sds if ratios is None else sds * np.sqrt(ratios)[..., None]
    for i in columns:
        transform, slots = parts.transforms[i], np.zeros((len(block), 0), bool)
        slots = slots if block.bounds is None else block.bounds[..., 0] == i
        if len(own := np.flatnonzero(missing[:, i] & ~slots.any(axis=1))):
            uniform = noise and Uniform(weights[k, own], noise.centre[i], noise.widths[i])
            degrees = None if dof is None else dof[:, own]
            line = Line(weights[:k, own], means[:, own, i], sds[:, own, i], degrees, uniform, transform)
            yield i, own, line.moments()
        if transform and len(own := np.flatnonzero(slots.any(axis=1))):
            # Without its own interval the cell is normal, and is then cut to that interval.
            part, others = block[own], block.bounds[own]
            ends = others[slots[own], 1:].T
            others[slots[own], 0] = -1
            normals = _normals(numbers, replace(part, bounds=others), weights[:, own])[..., i]
            each = np.array(between(transform, *normals, *ends))
            if noise:
                each = np.hstack([each, np.array(flat(transform, *noise.ends(part)[..., i]))[:, None]])
            yield i, own, mixed(transform, weights[:, own], *each)


def _normals(numbers: Elliptical, block: RowBlock, weights: Floats) -> Floats:
    """(2, k, n, d). Each cell's mean and sd in each component's Gaussian, where that component has a say."""
    moments = np.ones((2, len(numbers.means), *block.values.shape))
    for c in range(len(numbers.means)):
        own, gaussian = np.flatnonzero(weights[c] > NEGLIGIBLE), numbers.pick(c)._replace(dof=None)
        scores = score(
            replace(block[own], codes=None, covariates=None),
            gaussian.components(np.zeros(1)),
            None,
            fill=True,
        )
        moments[:, c, own] = scores.filled, np.sqrt(scores.variances)
    return moments


def drawn(parts: Parts, rows: RowBlock, rng: np.random.Generator) -> Floats:
    """The rows with each gap drawn given the rest of its row, and within any interval."""
    values = np.array(rows.values, np.float64, order="C")
    for places, block, scores in _rows_with_gaps(
        parts, rows, _BLOCK_CELLS // max(parts.k, len(parts.schema))
    ):
        labels = choose_components(scores.posterior, rng.random(len(places)))
        numbers, own = np.empty(block.values.shape), labels < parts.k
        if parts.numbers.d:
            numbers[own] = parts.numbers.draw_gaps(block[own], labels[own], rng)
        if parts.noise:
            numbers[~own] = parts.noise.draw_gaps(block[~own], rng)
        values[places] = np.where(
            np.isnan(values[places]), parts.with_levels(numbers, labels, rng), values[places]
        )
    return _inside(parts, values, rows.bounds)
