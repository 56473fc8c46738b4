"""Variational Bayes as an update rule (Attias 2000; Bishop 2006, section 10.2; Blei and Jordan 2006).

The E-step is EM's, with offsets in place of log weights. The M-step is a conjugate update of the moments.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from scipy.special import digamma, gammaln

from gaussmix._types import Floats
from gaussmix.covariance import LOG_2PI, Form
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.engine.loop import State
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.engine.rules.prior import Conjugate
from gaussmix.models import Mixture
from gaussmix.stats import Moments

# Well below 1, so that an empty component costs less than a redundant one.
_CONCENTRATION = 0.01
# An empty component keeps this share of a row, and with it a trace of ``reg`` where the prior's scale is singular.
_TRACE = 10 * np.finfo(np.float64).eps


class Posterior(NamedTuple):
    """How sure each model of a batch is of its parameters.

    Attributes:
        concentration: The weights' Dirichlet, (m, 1, k); with ``sticks``, a Beta for each break, (m, k, 2).
        mean_precision: (m, k). How many rows each mean is worth.
        dof: How many rows each covariance is worth: (m, k), or (m, 1) if there is one for all.
        sticks: Whether the weights come from stick-breaking.
    """

    concentration: Floats
    mean_precision: Floats
    dof: Floats
    sticks: bool

    def expected_logs(self) -> Floats:
        logs: Floats = digamma(self.concentration) - digamma(self.concentration.sum(axis=2, keepdims=True))
        return logs

    def weights(self) -> Floats:
        shares = self.concentration / self.concentration.sum(axis=2, keepdims=True)
        if not self.sticks:
            return cast(Floats, shares[:, 0])
        weights = np.exp(_broken(np.log(shares)))
        normalised: Floats = weights / weights.sum(axis=1, keepdims=True)
        return normalised

    def offsets(self, shapes: Floats, pooled_columns: int = 1) -> Floats:
        """What the E-step adds to each log density: E log weight, less the doubt about mean and covariance."""
        logs, d = self.expected_logs(), shapes.shape[2]
        doubt = (
            d / self.mean_precision + d * np.log(pooled_columns * self.dof / 2) - digamma(shapes).sum(axis=2)
        )
        offsets: Floats = (_broken(logs) if self.sticks else logs[:, 0]) - doubt / 2
        return offsets


def wishart_shapes(dof: Floats, d: int) -> Floats:
    """A Wishart's determinant is a product of d Gamma variables. These are their shapes: (..., d)."""
    return (dof[..., None] - np.arange(d)) / 2


def _broken(logs: Floats) -> Floats:
    """Log weights, from the (m, k, 2) log shares that each break takes and leaves."""
    taken = logs[..., 0].copy()
    taken[:, 1:] += logs[:, :-1, 1].cumsum(axis=1)
    return taken


def _log_beta(concentration: Floats) -> Floats:
    logs: Floats = (gammaln(concentration).sum(axis=2) - gammaln(concentration.sum(axis=2))).sum(axis=1)
    return logs


@dataclass(frozen=True)
class VariationalBayes(Rule):
    """The objective is the evidence lower bound, and an estimate's memory is the counts that it came from.

    Attributes:
        prior: Its scale has the family's form.
        total: The weight of all rows, which says how sure a caller's start is.
        sticks: Whether the weights' prior is a truncated Dirichlet process, or else a symmetric Dirichlet.
        wisharts: Whether each component pays for a whole Wishart whatever the family, as in scikit-learn.
            Otherwise a family pays for what it has: one Wishart if tied, and a Gamma for each variance.
    """

    family: Family
    regulariser: Regulariser
    prior: Conjugate
    concentration: float
    total: float
    sticks: bool = False
    wisharts: bool = False

    @property
    def form(self) -> Form:
        return self.family.form

    def posterior(self, counts: Floats) -> Posterior:
        if self.sticks:
            concentration = np.full((*counts.shape, 2), float(self.concentration))
            concentration[..., 0] = 1 + counts
            concentration[:, :-1, 1] += counts[:, :0:-1].cumsum(axis=1)[:, ::-1]
        else:
            concentration = self.concentration + counts[:, None]
        dof = self.prior.dof + self._rows(counts)
        return Posterior(concentration, self.prior.shrinkage + counts, dof, self.sticks)

    def start(self, model: Fitted) -> Estimate:
        assert isinstance(model, Mixture)
        given = Estimate.of(model, self.form)
        counts = self.total * given.weights
        covs = self.family.estimate(counts, given.covs, given.form)
        return self._estimate(counts, self.posterior(counts), given.means, covs.copy())

    def n_parameters(self, k: int, d: int) -> int:
        return MaximumLikelihood(self.family, self.regulariser).n_parameters(k, d)

    def fewest_rows(self, d: int) -> int:
        return 0

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        counts, covs, own = moments.counts + _TRACE, moments.covs.copy(), moments.form
        own.diagonals(covs)[...] += self.regulariser.added
        posterior = self.posterior(counts)
        pull, apart = self.prior.shrinkage / posterior.mean_precision, self.prior.mean - moments.means
        covs += own.shared_out(own.per_matrix(pull) * own.outer(apart), counts)
        covs, spread = self.family.estimate(counts, covs, own), self.form.per_matrix
        covs = (self.prior.scale + spread(self._rows(counts)) * covs) / spread(posterior.dof)
        return self._estimate(counts, posterior, moments.means + pull[..., None] * apart, covs)

    def _estimate(self, counts: Floats, posterior: Posterior, means: Floats, covs: Floats) -> Estimate:
        covs = np.ascontiguousarray(covs)
        factors, status = self.regulariser.factorize(covs)
        offsets = posterior.offsets(self._shapes(posterior.dof), self._pooled_columns)
        # A singular covariance has no factor, and its status says so.
        with np.errstate(all="ignore"):
            penalty = -self._divergence(posterior, means, factors)
        return Estimate(
            posterior.weights(), means, covs, factors, offsets, penalty, status, counts, self.form
        )

    def _rows(self, counts: Floats) -> Floats:
        """The rows that each covariance stands on."""
        if self.family.volume == "V":
            return counts
        return cast(Floats, counts.sum(axis=1, keepdims=True) / self._copies(counts.shape[1]))

    def _copies(self, k: int) -> int:
        """How many times each distinct covariance is paid for."""
        return k if self.wisharts and self.family.volume == "E" else 1

    @cached_property
    def _pooled_columns(self) -> int:
        return len(self.prior.mean) if self.family.shape == "I" and not self.wisharts else 1

    def _shapes(self, dof: Floats) -> Floats:
        d = len(self.prior.mean)
        if self.wisharts or self.form is not Form.DIAGONAL:
            return wishart_shapes(dof, d)
        return (self._pooled_columns * dof[..., None] / 2).repeat(d, axis=2)

    @cached_property
    def _at_the_prior(self) -> tuple[Floats, float]:
        """The prior's shapes, and the log determinant of its scale, which is left out if that is singular."""
        scale = self.prior.scale[0, 0]
        log_det = np.log(scale).sum() if scale.ndim == 1 else np.linalg.slogdet(scale)[1]
        return self._shapes(np.full((1, 1), self.prior.dof)), float(log_det) if np.isfinite(log_det) else 0.0

    def _divergence(self, posterior: Posterior, means: Floats, factors: Floats) -> Floats:
        """KL(posterior ‖ prior) of the weights, the means and the covariances: (m,)."""
        prior, form, (k, d), dof = self.prior, self.form, means.shape[1:], posterior.dof
        before = self.posterior(np.zeros((1, k))).concentration
        gained = (posterior.concentration - before) * posterior.expected_logs()
        of_weights = gained.sum(axis=(1, 2)) - _log_beta(posterior.concentration) + _log_beta(before)

        precision, pull = form.precisions(factors), prior.shrinkage / posterior.mean_precision
        distances = form.trace_of_product(form.outer(means - prior.mean), precision)
        of_means = d * (pull - 1 - np.log(pull)) + prior.shrinkage * distances

        shapes, (prior_shapes, log_det), own = self._shapes(dof), self._at_the_prior, slice(dof.shape[1])
        gammas = (shapes - prior_shapes) * digamma(shapes) - gammaln(shapes) + gammaln(prior_shapes)
        of_covs = (
            2 * gammas.sum(axis=2) / self._pooled_columns
            + prior.dof * (d * np.log(dof) - 2 * form.log_root_det(factors[:, own]) - log_det)
            + form.trace_of_product(prior.scale, precision[:, own])
            - d * dof
        )
        total: Floats = of_weights + (of_means.sum(axis=1) + self._copies(k) * of_covs.sum(axis=1)) / 2
        return total

    def bound_after_update(self, before: State, after: Estimate) -> Floats:
        """The bound between an M-step and the next E-step, without its constants. It assumes ``wisharts``.

        There all cancels but the responsibilities' entropy and the posterior's normalisers.
        """
        old, form, d = before.estimate, self.form, after.means.shape[2]
        own, counts = before.moments.form, before.moments.counts
        about_means = before.moments.covs + own.shared_out(
            own.outer(before.moments.means - old.means), counts
        )
        distances = old.form.trace_of_product(about_means, old.form.precisions(old.factors))
        scores = old.log_weights + old.form.log_root_det(old.factors) - (d * LOG_2PI + distances) / 2
        entropy = before.loglik - (counts * scores).sum(axis=1)
        concentration, mean_precision, dof, _ = self.posterior(after.memory)
        wisharts = dof * (form.log_root_det(after.factors) - d / 2 * np.log(dof / 2))
        wisharts = wisharts + gammaln(self._shapes(dof)).sum(axis=2)
        bound: Floats = (
            entropy + _log_beta(concentration) + (wisharts - d / 2 * np.log(mean_precision)).sum(axis=1)
        )
        return bound


def variational_rule(
    family: Family, regulariser: Regulariser, resolved: Conjugate, k: int, total: float
) -> VariationalBayes:
    """The rule of ``fit(method="variational")``. The prior's defaults follow the data's units."""
    if not family.is_linear:
        raise ValueError(
            f"method='variational' needs a family with a conjugate prior, and {family.code} has none. "
            "Use full, tied, diag, spherical, EEI or EII, or method='em' with prior=True."
        )
    if not resolved.shrinkage:
        raise ValueError("method='variational' needs a proper prior. Give it a shrinkage above 0.")
    form, d = family.form, len(resolved.mean)
    scale = resolved.scale_as(form) * (k ** (-2 / d) if resolved.divided else 1)
    # The marginal of one variance under an inverse-Wishart has fewer degrees of freedom.
    dof = resolved.dof - d + 1 if form is Form.DIAGONAL else resolved.dof
    scale = family.estimate(np.ones((1, 1)), scale, form)
    conjugate = Conjugate(resolved.shrinkage, dof, resolved.mean, scale, False)
    return VariationalBayes(family, regulariser, conjugate, _CONCENTRATION, total)
