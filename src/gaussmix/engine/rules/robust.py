"""The M-step of Student's t components and of uniform noise, around a rule for Gaussians."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussmix._types import Floats, Ints, Names
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.engine.rule import Around, Stages
from gaussmix.models import Noise
from gaussmix.stats import NOISE, TAILS

# Estimated degrees of freedom stay in this range, as in native/em/records.hpp. Heavier tails than Cauchy's reward a
# collapse onto a few rows, and at the other end a million rows hardly tell a t from a Gaussian.
LEAST_DOF, MOST_DOF = 1.0, 200.0
# Heavy enough that a wild row cannot dominate a start.
FIRST_DOF = 5.0

# A start gives the noise a tenth of the weight.
_FIRST_ODDS = 1 / 9


@dataclass(frozen=True)
class Robust(Around):
    """``tails`` is None for Gaussians, "t" to estimate the degrees of freedom, or their number."""

    tails: str | float | None
    noise: Noise | None

    def n_parameters(self, k: int, d: int) -> int:
        return self.inner.n_parameters(k, d) + k * (self.tails == "t") + bool(self.noise)

    @cached_property
    def own_stages(self) -> Stages:
        dof = 0.0 if isinstance(self.tails, str) else self.tails
        noise = self.noise.packed() if self.noise else None
        return {"dof": dof, "noise": noise}

    def _with(self, estimate: Estimate, dof: Floats, log_odds: Floats | float) -> Estimate:
        extras = dict(estimate.extras)
        if self.tails is not None:
            extras[TAILS] = dof if self.tails == "t" else np.full(dof.shape, self.tails)
        if (noise := self.own_stages["noise"]) is not None:
            extras[NOISE] = np.tile(noise, (len(dof), 1, 1))
            extras[NOISE][..., 0] = log_odds
        return estimate._replace(extras=extras)

    def start(self, model: Fitted) -> Estimate:
        dof = np.full(len(model), FIRST_DOF) if model._dof is None else model._dof.clip(LEAST_DOF, MOST_DOF)
        log_odds = model._noise.log_odds if model._noise else float(np.log(_FIRST_ODDS))
        return self._with(self.inner.start(model), dof[None], log_odds)

    def model(self, estimate: Estimate, order: Ints | slice, names: Names) -> Fitted:
        base, extras = self.inner.model(estimate, order, names), estimate.extras
        noise = self.noise and self.noise._replace(log_odds=float(extras[NOISE][0, 0, 0]))
        dof = extras[TAILS][0, order] if TAILS in extras else None
        return base._with(numbers=base._parts.numbers._replace(dof=dof), noise=noise)
