"""Split every component, and later merge the nearest pairs: all splits and merges are thus tried in one run of EM."""

import numpy as np

from gaussmix._types import Floats
from gaussmix.covariance import Form
from gaussmix.engine.batch import of_components
from gaussmix.stats import LEVELS, NOISE, Moments

# The halves start this many standard deviations from the mean: enough to part soon, and little loss if they should not.
_APART = 0.6


def doubled(moments: Moments, blur: Floats, rng: np.random.Generator) -> Moments:
    """One model's components, each cut in two along a random direction. Every pair keeps its moments."""
    own, k = by_component(moments, blur), moments.counts.shape[1]
    directions = rng.standard_normal(own.means.shape)
    directions *= _APART / np.linalg.norm(directions, axis=2, keepdims=True)
    if own.form is Form.DIAGONAL:
        shifts = np.sqrt(own.covs) * directions
    else:
        values, axes = np.linalg.eigh(own.covs)
        shifts = np.einsum("mkij,mkj->mki", axes, np.sqrt(values.clip(0)) * directions)
    halves = own._replace(counts=own.counts / 2, covs=own.covs - own.form.outer(shifts))
    both = of_components(halves, [*range(k)] * 2)
    return with_noise(both._replace(means=both.means + np.hstack([shifts, -shifts])), moments)


def merged_down(moments: Moments, blur: Floats, k: int) -> Moments:
    """Merge one model's cheapest pair again and again, until k components are left."""
    own = by_component(moments, blur)
    left = np.ones(own.counts.shape[1], bool)
    costs = np.array([_costs(own, one) for one in range(len(left))])
    for _ in range(len(left) - k):
        kept, gone = divmod(int(np.where(left & left[:, None], costs, np.inf).argmin()), len(left))
        pair = of_components(own, [kept]).merged(of_components(own, [gone]))
        for part, merged in zip(own.arrays(), pair.arrays(), strict=True):
            part[:, kept] = merged[:, 0]
        left[gone] = False
        costs[kept] = costs[:, kept] = _costs(own, kept)
    return with_noise(of_components(own, np.flatnonzero(left).tolist()), moments)


def _costs(moments: Moments, one: int) -> Floats:
    """About what the likelihood loses if this component merges with each other one.

    The rise in entropy a row bounds that (Runnalls 2007). For components that overlap, the loss is nearer its square.
    """
    merged = of_components(moments, [one]).merged(moments)
    counts, apart = merged.counts[0], moments.counts[0] * _entropies(moments)
    costs: Floats = np.square(counts * _entropies(merged) - apart - apart[one]) / np.maximum(counts, 1e-300)
    costs = np.nan_to_num(costs, nan=1e300, posinf=1e300)
    costs[one] = np.inf
    return costs


def _entropies(moments: Moments) -> Floats:
    covs = moments.covs[0]
    entropies: Floats = (np.log(covs).sum(axis=1) if covs.ndim == 2 else np.linalg.slogdet(covs)[1]) / 2
    if LEVELS in moments.extras:
        shares = moments.extras[LEVELS][0]
        entropies -= (shares * np.log(np.maximum(shares, 1e-300))).sum(axis=1)
    return entropies


def by_component(moments: Moments, blur: Floats) -> Moments:
    """A copy that holds nothing that the components share, and no variance of 0."""
    k = moments.counts.shape[1]
    if moments.form is Form.TIED:
        moments = moments._replace(covs=Form.TIED.dense(moments.covs, k), form=Form.FULL)
    extras = {name: part for name, part in moments.extras.items() if name != NOISE}
    own = of_components(moments._replace(extras=extras), slice(None))
    variances = own.form.diagonals(own.covs)
    variances[...] = variances.clip(0) + blur
    return own


def with_noise(changed: Moments, original: Moments) -> Moments:
    return changed._replace(extras={**original.extras, **changed.extras})
