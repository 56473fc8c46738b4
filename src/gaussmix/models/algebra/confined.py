"""Random values for cells that are known to lie in intervals."""

import numpy as np

from gaussmix._types import Floats
from gaussmix.data import RowBlock
from gaussmix.models.scoring import score
from gaussmix.stats import Components

# Sweeps of a Gibbs sampler over a row's intervals, where it has several. It starts from their means.
_SWEEPS = 50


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
                given = score(drawn[members], gaussian, None, fill=True)
                mean, sd = given.filled[:, j], np.sqrt(given.variances[:, j])
                with np.errstate(all="ignore"):
                    z = truncnorm.ppf(rng.random(len(members)), (low - mean) / sd, (high - mean) / sd)
                # An interval too narrow or too far to resolve gives its nearest point.
                drawn[members, j] = np.clip(mean + sd * np.where(np.isfinite(z), z, 0), low, high)
    return drawn
