"""A logit gate and regressions, around any rule. Their steps are in ``native/em/designs.cpp``."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussmix._types import Ints, Names
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.engine.rule import Around, Stages
from gaussmix.models.blocks import Slopes
from gaussmix.models.design import Terms
from gaussmix.models.gates import Logit
from gaussmix.stats import GATE, SLOPES, Moments

# Under separation the ridge has this share of the information in some direction, or more.
_SEPARATED = 0.02
# Most rows lie within so many standard deviations.
_BULK = 4.0


@dataclass(frozen=True)
class WithGate(Around):
    """The objective loses ``ridge`` / 2 times the variance over rows of each class's logit, which keeps it finite."""

    terms: Terms
    ridge: float

    def n_parameters(self, k: int, d: int) -> int:
        return self.inner.n_parameters(k, d) + (k - 1) * len(self.terms.origin)

    def pass_work(self, rows: int, d: int, k: int) -> float:
        q = len(self.terms.origin)
        return self.inner.pass_work(rows, d, k) + (rows + 4 * q) * k * (q * (q + 6) / 2 + 40)

    @cached_property
    def own_stages(self) -> Stages:
        _, origin, reach, cov = self.terms
        return {"gate": np.vstack([origin, reach, _BULK * np.sqrt(cov.diagonal()), self.ridge * cov])}

    def start(self, model: Fitted) -> Estimate:
        """The terms that a model lacks start with no effect."""
        estimate, own, (design, origin, *_) = self.inner.start(model), model._parts.gate, self.terms
        logits = np.column_stack([np.nan_to_num(own.logs, neginf=0), np.zeros((len(model), len(origin)))])
        if isinstance(own, Logit):
            logits[:, 1:] = design.taken(own.design, own.coefficients[:, 1:].T).T
            logits[:, 0] = own.coefficients[:, 0] + logits[:, 1:] @ (
                origin - design.taken(own.design, own.origin, origin)
            )
        gate = Logit(own.weights, own.logs, design, logits - logits.mean(axis=0), origin)
        return self.adopt(estimate._replace(extras={**estimate.extras, **gate.extras}))

    def model(self, estimate: Estimate, order: Ints | slice, names: Names) -> Fitted:
        model, q = self.inner.model(estimate, order, names), len(self.terms.origin)
        logits = estimate.extras[GATE][0, order, 1 : q + 2]
        return model._with(gate=Logit(*model._parts.gate[:2], self.terms.design, logits, self.terms.origin))

    def separated(self, moments: Moments) -> list[str]:
        """The columns along which only the ridge holds the logits of a batch of one."""
        found, sds = [], np.sqrt(self.terms.cov.diagonal())
        whiten = np.linalg.inv(np.linalg.cholesky(self.terms.cov / np.outer(sds, sds))) / sds
        for count, own in zip(moments.counts[0], moments.extras[GATE][0], strict=True):
            if count >= 0.5 and np.count_nonzero(moments.counts >= 0.5) > 1:
                bends = count * (own[1:, 1:-2] - np.outer(own[1:, 0], own[1:, 0] / max(own[0, 0], 1e-300)))
                values, axes = np.linalg.eigh(whiten @ bends @ whiten.T)
                weak = axes[:, self.ridge > _SEPARATED * (values + self.ridge)]
                sizes = (
                    np.abs(whiten.T @ weak @ weak.T @ whiten @ self.terms.cov @ own[1:, -1])
                    * self.terms.reach
                )
                found += np.flatnonzero(sizes > max(sizes.max() / 2, 1)).tolist()
        return list(dict.fromkeys(self.terms.design.owned_terms[j][0] for j in sorted(found)))


@dataclass(frozen=True)
class WithSlopes(Around):
    """The E-step has already made the regressions. The inner rule sees the spread about them."""

    terms: Terms

    def n_parameters(self, k: int, d: int) -> int:
        return self.inner.n_parameters(k, d) + k * d * len(self.terms.origin)

    def fewest_rows(self, d: int) -> int:
        return self.inner.fewest_rows(d) + len(self.terms.origin)

    def pass_work(self, rows: int, d: int, k: int) -> float:
        return self.inner.pass_work(rows, 0, k) + Form.FULL.pass_work(rows, d + len(self.terms.origin), k)

    def start(self, model: Fitted) -> Estimate:
        estimate, design = self.inner.start(model), self.terms.design
        packed = self.terms.no_slopes(*estimate.means.shape)
        if own := model._parts.numbers.slopes:
            given = np.dstack([own.matrix, own.origins]).swapaxes(0, 1)
            packed[0] = design.taken(own.design, given, packed[0].swapaxes(0, 1)).swapaxes(0, 1)
        return self.adopt(estimate._replace(extras={**estimate.extras, SLOPES: packed}))

    def model(self, estimate: Estimate, order: Ints | slice, names: Names) -> Fitted:
        model, own = self.inner.model(estimate, order, names), estimate.extras[SLOPES][0, order]
        slopes = Slopes(self.terms.design, own[..., :-1].copy(), own[..., -1].copy())
        return model._with(numbers=model._parts.numbers._replace(slopes=slopes))
