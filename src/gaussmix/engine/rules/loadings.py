"""Covariances L Lᵀ + a diagonal: the loadings L, around any rule for a diagonal.

The E-step has already regressed the columns on the factors. The diagonal's rule sees what is left over.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from gaussmix._types import Floats, Ints, Mask, Names
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.engine.rule import Around, Rule, Stages, by_update
from gaussmix.models import Mixture
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.stats import LOADINGS, TAILS, Moments

# The floor under the noise, as a share of a column's spread. Nearer to 0, EM only creeps.
NOISE_FLOOR = 1e-3
# In a component that is far tighter than that spread, the floor is this share of its own variance.
_OWN_SHARE = 1e-2
# A variance within this factor of its floor is on its way there.
_NEAR = 1.5
# With held means, so many alternations an M-step. Each raises the objective.
_TURNS = 8


@dataclass(frozen=True)
class WithLoadings(Around):
    """``floor`` is (d,), or None. ``means`` are (1, k, d) where they are held."""

    q: int
    floor: Floats | None = None
    means: Floats | None = None

    @property
    def rank(self) -> int:
        return self.q

    @property
    def form(self) -> Form:
        return Form.DIAGONAL

    @cached_property
    def stages(self) -> Stages:
        return by_update(self)

    def n_parameters(self, k: int, d: int) -> int:
        # A rotation of the factors changes nothing, and no covariance has more than a full one's.
        each = d * self.rank - self.rank * (self.rank - 1) // 2
        return min(self.inner.n_parameters(k, d) + k * each, k - 1 + k * d * (d + 3) // 2)

    def fewest_rows(self, d: int) -> int:
        return max(self.inner.fewest_rows(d), 2 * (self.rank + 1))

    def pass_work(self, rows: int, d: int, k: int) -> float:
        return (rows + 4 * self.rank + 300) * k * (2 * (self.rank + 4) * (d + self.rank + 16) + 200)

    def least(self, moments: Moments) -> Floats:
        """The floor under each component's noise: (m, k, d)."""
        if self.floor is None:
            return np.zeros(moments.covs.shape)
        loadings = moments.extras[LOADINGS]
        least: Floats = np.minimum(
            self.floor, _OWN_SHARE * (moments.covs + np.einsum("mkqd,mkqd->mkd", loadings, loadings))
        )
        return least

    def is_floored(self, estimate: Estimate, moments: Moments) -> Mask:
        """Which noise variances stand on the floor, or so near that EM has stopped short of it."""
        return estimate.covs <= _NEAR * self.least(moments)

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        if self.means is not None:
            moments = _about(moments, self.means)
        estimate = self.inner.update(
            moments._replace(covs=np.maximum(moments.covs, self.least(moments))), memory
        )
        return estimate._replace(extras={LOADINGS: moments.extras[LOADINGS]})

    def start(self, model: Fitted) -> Estimate:
        own = cast(LowRank, model._covariances)
        diagonal = Mixture._from_factors(
            model._parts.gate.weights, model._means, own.noise, 1 / own.sds, None
        )
        return self.adopt(Estimate.of(diagonal, self.form)._replace(extras={LOADINGS: own.loadings[None]}))

    def model(self, estimate: Estimate, order: Ints | slice, names: Names) -> Mixture:
        covariances = LowRank(estimate.extras[LOADINGS][0, order], estimate.covs[0, order]).canonical()
        return Mixture._of(estimate.weights[0, order], estimate.means[0, order], covariances, names)


def _about(moments: Moments, means: Floats) -> Moments:
    """The regression on the factors where the means are held, so that the factors' own mean a cannot be folded in.

    The best a given the loadings, and the best loadings given a, are found in turn.
    """
    own, offs = moments.extras[LOADINGS], moments.means - means
    offs = offs * np.sqrt(moments.extras[TAILS][..., :1] if TAILS in moments.extras else 1)
    loadings, left, ones = own, moments.covs + offs**2, np.eye(own.shape[2])
    spread = ones
    for _ in range(_TURNS):
        weighted = loadings / np.maximum(left, 1e-300)[:, :, None]
        a = -np.linalg.solve(np.linalg.inv(spread) + weighted @ loadings.mT, weighted @ offs[..., None])
        spread, crossed, size = ones + a @ a.mT, own - a * offs[:, :, None], 1 + a.mT @ a
        loadings = crossed - a @ (a.mT @ crossed) / size
        left = moments.covs + (offs + (a.mT @ own)[:, :, 0]) ** 2 / size[..., 0]
    loadings = crossed - a @ (a.mT @ crossed) / (size + np.sqrt(size))
    held = np.broadcast_to(means, offs.shape)
    return moments._replace(means=held, covs=left, extras={**moments.extras, LOADINGS: loadings})


def loadings_in(rule: Rule) -> WithLoadings:
    """Of a rule that has a rank."""
    return rule if isinstance(rule, WithLoadings) else loadings_in(cast(Around, rule).inner)


def rank_of(estimate: Estimate) -> int | None:
    return int(estimate.extras[LOADINGS].shape[2]) if LOADINGS in estimate.extras else None


def by_column(estimate: Estimate, *, given_others: bool) -> Estimate:
    """Diagonal stand-ins for a batch with loadings, to check it by: each column alone, or given all others."""
    if LOADINGS not in estimate.extras:
        return estimate
    whole = LowRank(np.concatenate(estimate.extras[LOADINGS]), np.concatenate(estimate.covs))
    with np.errstate(all="ignore"):
        covs = (whole.conditional_variances if given_others else whole.variances).reshape(estimate.covs.shape)
        extras = {name: own for name, own in estimate.extras.items() if name != LOADINGS}
        return estimate._replace(covs=covs, factors=covs**-0.5, extras=extras)
