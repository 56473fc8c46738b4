"""The shortest set that holds a probability, in the user's units, of a column that is transformed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.models.mixed.transforms import Transform

if TYPE_CHECKING:
    from gaussmix.models.algebra.univariate import Univariate

# The density is tabulated at these standard deviations from each mean. An end's height is then right to
# about 0.1%, while the probability between the ends is exact.
_STEPS = np.linspace(-7.5, 7.5, 151)
_HALVINGS = 48
_BLOCK_CELLS = 2**18


def densest_region(mixtures: Univariate, transform: Transform, probability: float) -> Floats:
    """(n, intervals, 2), padded with NaN. The Jacobian tilts the density, so its peaks are not the Gaussians'."""
    k, n = mixtures.means.shape
    parts = np.array_split(np.arange(n), min(n, 1 + n * k * len(_STEPS) // _BLOCK_CELLS))
    found = np.full((n, 2), np.nan)
    for part in parts:
        whose, ends = _ends(mixtures.take(part), transform, probability)
        place = np.arange(len(whose)) - whose.searchsorted(whose)
        found = np.pad(found, ((0, 0), (0, max(place.max() + 1 - found.shape[1], 0))), constant_values=np.nan)
        found[part[whose], place] = ends
    return found.reshape(n, -1, 2)


def _ends(mixtures: Univariate, transform: Transform, probability: float) -> tuple[Ints, Floats]:
    n = mixtures.means.shape[1]
    grid = (mixtures.means + _STEPS[:, None, None] * mixtures.sds).reshape(-1, n)
    # The density may jump at a kink, so there is a point on each side of it.
    sides = transform._kinks[:, None, None] + np.array([[-1e-9], [1e-9]]) * mixtures._narrowest
    grid = np.sort(np.vstack([grid, sides.reshape(-1, n).clip(grid.min(axis=0), grid.max(axis=0))]), axis=0)
    heights = np.full(grid.shape, -np.inf)
    with np.errstate(divide="ignore", over="ignore"):
        for weight, mean, sd in zip(*mixtures, strict=True):
            heights = np.logaddexp(heights, np.log(weight / sd) - np.square((grid - mean) / sd) / 2)
    heights = np.maximum(heights + transform.log_jacobian(transform.inverse(grid)), -1e4).T
    # A point beyond each end, below every level, closes an interval that runs up to a bound.
    heights, grid = (
        np.pad(heights, ((0, 0), (1, 1)), constant_values=-2e4),
        np.pad(grid.T, ((0, 0), (1, 1)), "edge"),
    )

    def ends(levels: Floats) -> tuple[Ints, Floats]:
        whose, cell = np.nonzero(np.diff(heights > levels[:, None], axis=1))
        share = (levels[whose] - heights[whose, cell]) / (heights[whose, cell + 1] - heights[whose, cell])
        return whose, grid[whose, cell] + share * (grid[whose, cell + 1] - grid[whose, cell])

    low, high = np.full(n, -1.5e4), heights.max(axis=1)
    for _ in range(_HALVINGS):
        whose, z = ends(middle := (low + high) / 2)
        passed, tails, _, _ = mixtures.take(whose)._sums(z)
        enough = np.bincount(whose, (passed - tails) * np.resize([-1, 1], len(z)), n) >= probability
        low, high = np.where(enough, middle, low), np.where(enough, high, middle)
    whose, z = ends(low)
    z = np.where(z == grid[whose, 0], -np.inf, np.where(z == grid[whose, -1], np.inf, z))
    return whose, transform.inverse(z)
