"""``explain``: how far out each cell lies in its distribution given the other cells of its row."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Rows
from gaussmix.covariance import LOG_2PI
from gaussmix.data import RowBlock
from gaussmix.models import checks
from gaussmix.models.algebra import student
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.covariances import Covariances, by_gaps, complete
from gaussmix.models.design import blanked
from gaussmix.models.line import Line, Uniform
from gaussmix.models.parts import Parts

# In standard deviations. A cell that is further out has the same tail, 0, and its square would overflow.
_FARTHEST = 1e100
_BLOCK_CELLS = 2**18
# Probabilities that differ by less than this share are tied, since rounding alone may order them.
_TIED = 1e-9
# Stands in for the log of a probability of 0, so that it can be taken out of a sum again.
_IMPOSSIBLE = -1e4
# A cell that makes up all but this share of a large squared distance cannot be subtracted from it.
_CANCELLED = 1e-5


class _Conditionals(NamedTuple):
    """What each of k Gaussians makes of n rows.

    Attributes:
        log_peaks: (k, n). The log density that a row's observed cells would have at the mean.
        squares: (k, n). Their squared distance from it.
        means: (k, n, d). Of each cell, a gap or not, given the other observed cells of its row.
        sds: (k, n, d). Likewise.
    """

    log_peaks: Floats
    squares: Floats
    means: Floats
    sds: Floats


def _blocks(n: int, k: int, d: int) -> list[slice]:
    """Parts of n rows for which the work arrays of ``_conditionals`` stay small, with about half the cells missing."""
    step = max(4, _BLOCK_CELLS // (k * d * (1 + d // 8)))
    return [slice(start, start + step) for start in range(0, n, step)]


def _standardised(deviations: Floats, sds: Floats) -> Floats:
    return np.asarray(deviations.clip(-_FARTHEST * sds, _FARTHEST * sds) / sds)


def _conditionals(centres: Floats, covariances: Covariances, rows: Rows) -> _Conditionals:
    """For (k, n or 1, d) centres and (n, d) rows. One product with the precision serves all d cells of a row."""
    missing, scales = np.isnan(rows), np.sqrt(covariances.variances)[:, None]
    z = _standardised(np.where(missing, 0, rows - centres), scales)
    if isinstance(covariances, LowRank):
        peaks, squares, shifts, sds = covariances.conditionals(z * scales, missing)
        return _Conditionals(peaks, squares, centres + shifts, sds)
    if covariances.factors.ndim == 2:
        peaks = -(np.log(scales[:, 0]) + LOG_2PI / 2) @ ~missing.T
        return _Conditionals(
            peaks, (z * z).sum(axis=2), *(np.broadcast_to(p, z.shape) for p in (centres, scales))
        )
    found = _Conditionals(*np.empty((2, *z.shape[:2])), *np.empty((2, *z.shape)))
    precisions = covariances.precisions
    for places, columns in by_gaps(missing):
        deviations, gaps = (z[:, places] * scales).mT, (np.arange(len(places))[:, None], columns)
        roots = complete(precisions, deviations, columns)
        # The diagonal of the observed cells' own precision, which is at least the inverse of the variance.
        lost = np.square(precisions[:, :, columns].swapaxes(1, 2) @ roots).sum(axis=3)
        variances = 1 / np.maximum(precisions.diagonal(axis1=1, axis2=2)[:, None] - lost, scales**-2)
        residuals = np.where(missing[places], 0, variances * (precisions @ deviations).mT)
        variances[:, *gaps] = np.square(roots).sum(axis=3)
        widths = np.log(roots.diagonal(axis1=2, axis2=3)).sum(axis=2) + columns.shape[1] * LOG_2PI / 2
        found.log_peaks[:, places] = covariances.log_peaks[:, None] + widths
        found.squares[:, places] = np.square(covariances.whiten(deviations)).sum(axis=1)
        found.means[:, places] = np.broadcast_to(centres, z.shape)[:, places] + (deviations.mT - residuals)
        found.sds[:, places] = np.sqrt(variances)
    return found


def _shares(logs: Floats) -> Floats:
    """Weights in proportion to exp(logs), along the first axis."""
    weights: Floats = np.exp(logs - logs.max(axis=0))
    weights /= weights.sum(axis=0)
    return weights


def level_tails(probabilities: Floats, codes: Ints) -> Floats:
    """The chance of a level that is no more probable than each row's own: (n,), and NaN where the code is −1."""
    own = np.take_along_axis(probabilities, codes[:, None], axis=1)
    tails = np.where(probabilities <= own * (1 + _TIED), probabilities, 0).sum(axis=1)
    return np.where(codes < 0, np.nan, np.minimum(tails, 1))


def tails(parts: Parts, rows: RowBlock) -> Floats:
    """Each cell's two-sided tail probability given the other cells of its row."""
    schema, found, table = parts.schema, np.empty(rows.values.shape), parts.all_categories
    checks.no_infinite(rows.values, schema.names)
    for own in _blocks(len(rows), parts.k, len(schema)):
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
            probabilities = _shares(logs - terms[..., i]).T @ table.probabilities[:, span]
            found[own, j] = level_tails(probabilities, np.maximum(block.codes[:, i] - span.start, -1))
    return blanked(found, rows)


def _numeric_tails(parts: Parts, block: RowBlock, logs: Floats) -> tuple[Floats, Floats]:
    """Under log weights that lack only the components' densities of these values. Those are returned too."""
    numbers, noise, k, values = parts.numbers, parts.noise, parts.k, block.values
    found = _conditionals(numbers.centres(block), numbers.covariances, values)
    p = (values == values).sum(axis=1)
    dof = None if numbers.dof is None else numbers.dof[:, None, None]
    # A cell's own density is divided out, so that it has no say in which component judges it.
    squares, scales, others = found.squares[..., None], found.sds, np.maximum(p[:, None] - 1, 0)
    rest = np.maximum(squares - np.square(_standardised(values - found.means, scales)), 0)
    rows, columns = np.nonzero((rest + 1 < _CANCELLED * squares).any(axis=0))
    if len(rows):
        without = np.where(np.arange(numbers.d) == columns[:, None], np.nan, values[rows])
        again = _conditionals(numbers.centres(block[rows]), numbers.covariances, without)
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
    weights = _shares(weights)
    line = Line(
        weights[:k], found.means, scales, dof, noise and Uniform(weights[k], noise.centre, noise.widths)
    )
    return line.two_sided(values), densities
