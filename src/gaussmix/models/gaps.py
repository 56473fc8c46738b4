"""Each cell of a row given the others: what belongs in a gap, and how odd a value is."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.covariance import LOG_2PI
from gaussmix.data import RowBlock
from gaussmix.models import checks
from gaussmix.models.algebra import cells, student
from gaussmix.models.algebra.drawing import choose_components
from gaussmix.models.blocks import Elliptical
from gaussmix.models.design import blanked
from gaussmix.models.line import Line, Uniform
from gaussmix.models.parts import Parts
from gaussmix.models.scoring import score
from gaussmix.models.transforms.moments import NEGLIGIBLE, between, flat, mixed
from gaussmix.stats import Scores

_BLOCK_CELLS = 2**20
# Stands in for the log of a probability of 0, so that it can be taken out of a sum again.
_IMPOSSIBLE = -1e4
# A cell that makes up all but this share of a large squared distance cannot be subtracted from it.
_CANCELLED = 1e-5


def _gappy(parts: Parts, rows: RowBlock, step: int, **wanted: bool) -> Iterator[tuple[Ints, RowBlock, Any]]:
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
    for places, block, scores in _gappy(parts, rows, _BLOCK_CELLS // (parts.k * len(schema)), fill=True):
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
    for places, block, scores in _gappy(parts, rows, _BLOCK_CELLS // max(parts.k, len(parts.schema))):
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


def tails(parts: Parts, rows: RowBlock) -> Floats:
    """Each cell's two-sided tail probability given the other cells of its row."""
    schema, found, table = parts.schema, np.empty(rows.values.shape), parts.all_categories
    checks.no_infinite(rows.values, schema.names)
    for own in cells.blocks(len(rows), parts.k, len(schema)):
        block = parts.scaled(rows[own], own.start)[0]
        logs = np.broadcast_to(parts.gate.log_weights(block), (parts.k, len(block)))
        if noise := parts.noise:
            logs = np.vstack([logs, noise.log_odds + noise.log_density(RowBlock(block.values))])
        terms = np.zeros((*logs.shape, 0))
        terms = terms if block.codes is None else np.maximum(table.log_terms(block.codes), _IMPOSSIBLE)
        logs = logs + terms.sum(axis=2)
        if parts.numbers.d:
            found[own, schema.numeric], densities = _numeric_tails(parts, block, logs)
            logs += densities - densities.max(axis=0)
        for i, (j, span) in enumerate(schema.spans.items()):
            probabilities = cells.shares(logs - terms[..., i]).T @ table.probabilities[:, span]
            found[own, j] = cells.level_tails(probabilities, np.maximum(block.codes[:, i] - span.start, -1))
    return blanked(found, rows)


def _numeric_tails(parts: Parts, block: RowBlock, logs: Floats) -> tuple[Floats, Floats]:
    """Under log weights that lack only the components' densities of these values. Those are returned too."""
    numbers, noise, k, values = parts.numbers, parts.noise, parts.k, block.values
    found = cells.cells(numbers.centres(block), numbers.covariances, values)
    p = (values == values).sum(axis=1)
    dof = None if numbers.dof is None else numbers.dof[:, None, None]
    # A cell's own density is divided out, so that it has no say in which component judges it.
    squares, scales, others = found.squares[..., None], found.sds, np.maximum(p[:, None] - 1, 0)
    rest = np.maximum(squares - np.square(cells.standard(values - found.means, scales)), 0)
    rows, columns = np.nonzero((rest + 1 < _CANCELLED * squares).any(axis=0))
    if len(rows):
        without = np.where(np.arange(numbers.d) == columns[:, None], np.nan, values[rows])
        again = cells.cells(numbers.centres(block[rows]), numbers.covariances, without)
        rest[:, rows, columns] = again.squares
    weights: Floats = (logs[:k] + found.log_peaks + LOG_2PI / 2)[..., None] + np.log(scales)
    weights = weights + student.log_fall(dof, rest, others)
    densities = found.log_peaks + student.log_fall(dof, squares, p[:, None])[..., 0]
    if noise:
        weights = np.vstack([weights, logs[k:, :, None] + np.log(noise.widths)])
        densities = np.vstack([densities, np.zeros(len(values))])
    if dof is not None:
        dof, ratios = student.given(dof, rest, others)
        scales = scales * np.sqrt(ratios)
    weights = cells.shares(weights)
    line = Line(
        weights[:k], found.means, scales, dof, noise and Uniform(weights[k], noise.centre, noise.widths)
    )
    return line.two_sided(values), densities
