"""Random components, and random values for cells that are known to lie in intervals."""

from collections.abc import Iterator

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import RowBlock
from gaussmix.models.scoring import score
from gaussmix.stats import Components

_BLOCK_CELLS = 2**20
# Sweeps of a Gibbs sampler over a row's intervals, where it has several. It starts from their means.
_SWEEPS = 50


def choose_components(weights: Floats, uniforms: Floats) -> Ints:
    """One label for each uniform draw, under (k,) weights or under (n, k), a row's own."""
    running = weights.cumsum(axis=-1)
    targets = uniforms * running[..., -1]
    labels: Ints = (
        running.searchsorted(targets, "right") if weights.ndim == 1 else (targets >= running.T).sum(axis=0)
    )
    return labels


def members(labels: Ints, d: int) -> Iterator[tuple[int, Ints]]:
    """Each component with the positions of its rows, a block at a time."""
    step = max(1, _BLOCK_CELLS // max(d, 1))
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max(initial=0))), kind="stable")
    for component, own in enumerate(np.split(order, np.bincount(labels).cumsum()[:-1])):
        for start in range(0, len(own), step):
            yield component, own[start : start + step]


def draw_intervals(rows: RowBlock, gaussian: Components, rng: "np.random.Generator") -> Floats:
    """Return the rows with each interval drawn from one Gaussian, and the gaps still open."""
    from scipy.stats import truncnorm

    bounds, drawn = rows.bounds, np.array(rows.values)
    columns = bounds[..., 0].astype(np.intp)
    members, slots = np.nonzero(columns >= 0)
    cells = members, columns[members, slots]
    drawn[cells] = score(rows, gaussian, None, fill=True).filled[cells]
    several = (columns >= 0).sum(axis=1) > 1
    for sweep in range(_SWEEPS if several.any() else 1):
        for slot, column in enumerate(columns.T):
            if len(members := np.flatnonzero((column >= 0) & (several | (sweep == 0)))):
                j, (low, high) = column[members[0]], bounds[members, slot, 1:].T
                drawn[members, j] = np.nan
                given = score(RowBlock(drawn, predictors=rows.predictors)[members], gaussian, None, fill=True)
                mean, sd = given.filled[:, j], np.sqrt(given.variances[:, j])
                with np.errstate(all="ignore"):
                    z = truncnorm.ppf(rng.random(len(members)), (low - mean) / sd, (high - mean) / sd)
                # An interval too narrow or too far to resolve gives its nearest point.
                drawn[members, j] = np.clip(mean + sd * np.where(np.isfinite(z), z, 0), low, high)
    return drawn
