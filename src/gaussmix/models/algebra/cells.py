"""Each cell of a row given the row's other cells, and how far out in that distribution it lies."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Rows
from gaussmix.covariance import LOG_2PI
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.covariances import Covariances, by_gaps, complete

# In standard deviations. A cell that is further out has the same tail, 0, and its square would overflow.
_FARTHEST = 1e100
_BLOCK_CELLS = 2**18
# Probabilities that differ by less than this share are tied, since rounding alone may order them.
_TIED = 1e-9


class Cells(NamedTuple):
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


def blocks(n: int, k: int, d: int) -> list[slice]:
    """Parts of n rows for which the work arrays of ``cells`` stay small, with about half the cells missing."""
    step = max(4, _BLOCK_CELLS // (k * d * (1 + d // 8)))
    return [slice(start, start + step) for start in range(0, n, step)]


def standard(deviations: Floats, sds: Floats) -> Floats:
    return np.asarray(deviations.clip(-_FARTHEST * sds, _FARTHEST * sds) / sds)


def cells(centres: Floats, covariances: Covariances, rows: Rows) -> Cells:
    """For (k, n or 1, d) centres and (n, d) rows. One product with the precision serves all d cells of a row."""
    missing, scales = np.isnan(rows), np.sqrt(covariances.variances)[:, None]
    z = standard(np.where(missing, 0, rows - centres), scales)
    if isinstance(covariances, LowRank):
        peaks, squares, shifts, sds = covariances.cells(z * scales, missing)
        return Cells(peaks, squares, centres + shifts, sds)
    if covariances.factors.ndim == 2:
        peaks = -(np.log(scales[:, 0]) + LOG_2PI / 2) @ ~missing.T
        return Cells(peaks, (z * z).sum(axis=2), *(np.broadcast_to(p, z.shape) for p in (centres, scales)))
    found = Cells(*np.empty((2, *z.shape[:2])), *np.empty((2, *z.shape)))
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


def shares(logs: Floats) -> Floats:
    """Weights in proportion to exp(logs), along the first axis."""
    weights: Floats = np.exp(logs - logs.max(axis=0))
    weights /= weights.sum(axis=0)
    return weights


def level_tails(probabilities: Floats, codes: Ints) -> Floats:
    """The chance of a level that is no more probable than each row's own: (n,), and NaN where the code is −1."""
    own = np.take_along_axis(probabilities, codes[:, None], axis=1)
    tails = np.where(probabilities <= own * (1 + _TIED), probabilities, 0).sum(axis=1)
    return np.where(codes < 0, np.nan, np.minimum(tails, 1))
