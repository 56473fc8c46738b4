"""The M-step of Student's t components and of uniform noise, around a rule for Gaussians."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gaussmix._types import Floats, Ints, Names
from gaussmix.covariance import Form, pooled
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.likelihood import MaximumLikelihood
from gaussmix.models import Noise
from gaussmix.stats import NOISE, TAILS, Moments
from gaussmix.tails import FIRST_DOF, LEAST_DOF, MOST_DOF

# A start gives the noise a tenth of the weight. It never gets none, from which it could not come back.
_FIRST_ODDS, _LEAST_ODDS = 1 / 9, 1e-15


@dataclass(frozen=True)
class Robust(Rule):
    """``tails`` is None for Gaussians, "t" to estimate the degrees of freedom, or their number."""

    gaussian: Rule
    tails: str | float | None
    noise: Noise | None

    @property
    def form(self) -> Form:
        return self.gaussian.form

    def n_parameters(self, k: int, d: int) -> int:
        return self.gaussian.n_parameters(k, d) + k * (self.tails == "t") + bool(self.noise)

    def fewest_rows(self, d: int) -> int:
        return self.gaussian.fewest_rows(d)

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        """A partition's moments have no extras, and give a start."""
        dof, odds = np.full(moments.counts.shape, FIRST_DOF), moments.extras.get(NOISE, _FIRST_ODDS)
        if TAILS in moments.extras:
            pulls, inverses = moments.extras[TAILS].transpose(2, 0, 1)
            dof = (1 / inverses).clip(LEAST_DOF, MOST_DOF) if self.tails == "t" else dof
            moments = self._expanded(moments, pulls, dof)
        return self._with(self.gaussian.update(moments, memory), dof, np.log(np.maximum(odds, _LEAST_ODDS)))

    def _expanded(self, moments: Moments, pulls: Floats, dof: Floats) -> Moments:
        """Divide the scales by the mean u (Liu, Rubin and Wu 1998), which saves many steps in many columns.

        That mean is 1 at a maximum of the plain likelihood, and so moves none. Under a penalty it would.
        Components of equal volume share one mean, in which each row counts by its degrees of freedom.
        """
        rule = self.gaussian
        if not isinstance(rule, MaximumLikelihood) or rule.regulariser.added:
            return moments
        means = pulls if rule.family.volume == "V" else pooled(pulls[..., None], moments.counts * dof)[..., 0]
        return moments._replace(covs=moments.covs / moments.form.per_matrix(means))

    def _with(self, estimate: Estimate, dof: Floats, log_odds: Floats | float) -> Estimate:
        extras = dict(estimate.extras)
        if self.tails is not None:
            extras[TAILS] = dof if self.tails == "t" else np.full(dof.shape, self.tails)
        if self.noise:
            extras[NOISE] = np.tile(np.append(0, np.log(self.noise.widths)), (len(dof), 1, 1))
            extras[NOISE][..., 0] = log_odds
        return estimate._replace(extras=extras)

    def adopt(self, estimate: Estimate) -> Estimate:
        return self.gaussian.adopt(estimate)

    def start(self, model: Fitted) -> Estimate:
        dof = np.full(len(model), FIRST_DOF) if model._dof is None else model._dof.clip(LEAST_DOF, MOST_DOF)
        log_odds = model._noise.log_odds if model._noise else float(np.log(_FIRST_ODDS))
        return self._with(self.gaussian.start(model), dof[None], log_odds)

    def model(self, estimate: Estimate, order: Ints | slice, names: Names) -> Fitted:
        base, extras = self.gaussian.model(estimate, order, names), estimate.extras
        noise = self.noise and self.noise._replace(log_odds=float(extras[NOISE][0, 0, 0]))
        dof = extras[TAILS][0, order] if TAILS in extras else None
        return base._with(numbers=base._parts.numbers._replace(dof=dof), noise=noise)
