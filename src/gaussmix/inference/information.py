"""The observed information, by Louis's formula: that of the complete data, less the variance of their score.

Each component has a stretch of the *full* parameters: its logits, its means or coefficients, its covariance's entries,
and a logit for each level. The *free* ones leave out baselines and zeros, and tie what the family ties.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from gaussmix._types import Floats, Ints, Mask
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.rules.families import Family
from gaussmix.inference.memberships import Scorer, level_places
from gaussmix.inference.record import FitRecord
from gaussmix.models.gates import Logit
from gaussmix.search import tuning
from gaussmix.search.exponents import powers_of
from gaussmix.sources.base import Block, Source

# The work grows with their square, and beyond this the bootstrap is quicker.
_MOST_PARAMETERS = 2000
_CELLS_AT_ONCE = 2**19
# A smaller probability is on the boundary, and is held there.
_ZERO = 1e-8
# The least eigenvalue, at a unit diagonal, that is no ridge.
_RIDGE = 1e-9


class RowScores(NamedTuple):
    """Some used rows: their (n,) weights, (n, k) probabilities before and after their cells, and (n, full) scores."""

    weights: Floats
    prior: Floats
    posterior: Floats
    scores: Floats
    gate: Floats
    own: list[Floats]


@dataclass
class Sums:
    """Over rows: the information, the scores' squares, and the shares' sums, squares and slopes in the logits."""

    information: Floats
    squares: Floats
    shares: Floats
    share_squares: Floats
    share_slopes: Floats

    def __add__(self, later: Sums) -> Sums:
        return Sums(
            *(own + other for own, other in zip(vars(self).values(), vars(later).values(), strict=True))
        )


class Information:
    """Of a fit for which ``applies`` is true, on a source with the model's columns on their Gaussian scale."""

    @staticmethod
    def applies(fit: FitRecord) -> bool:
        """Whether the fit is a plain maximum of a likelihood whose derivatives are written here."""
        settings, model = fit._settings, fit.model
        is_plain = settings.method == "em" and not (
            settings.prior or settings.reg or settings.holds_values or settings.is_robust or fit.rank
        )
        is_held = (
            not model.weights.all()
            or model._parts.joins
            or any(map(fit._has_note, ("flat_columns", "held_weight", "unidentified", "unseen_pair")))
        )
        return (
            is_plain
            and not (is_held or fit._steadying is not None or "intervals" in dict(fit._fields))
            and not powers_of(model._transforms)
            and Family.named(fit.covariance, len(fit._centre)).is_linear
            and fit.n_parameters <= _MOST_PARAMETERS
        )

    def __init__(self, fit: FitRecord, source: Source) -> None:
        model, self.k, self.d = fit.model, fit.k, len(fit._centre)
        self.family, self.scorer = Family.named(fit.covariance, self.d), Scorer.of(model, source)
        self.is_sampled, self.places = fit.weight_kind == "sampling", level_places(model, source)
        # Terms are taken about a point among the rows, so that a date or a year loses no digits.
        gate, numbers = model._parts.gate, model._parts.numbers
        self.origins = (
            gate.origin if isinstance(gate, Logit) else np.zeros(0),
            model.weights @ numbers.slopes.origins if numbers.slopes else np.zeros(0),
        )
        self.logit, self.coefficients = np.array(gate.logit), np.array(numbers.coefficients)
        for terms, origin in zip((self.logit, self.coefficients), self.origins, strict=True):
            terms[..., 0] += terms[..., 1:] @ origin
        self.covs = model._base.covs if model._base else np.empty((self.k, 0, 0))
        tables = list(model.probabilities.values())
        self.table = np.hstack([np.empty((self.k, 0)), *tables])
        # Each level's column, among the categorical ones.
        self.owners: Ints = np.arange(len(tables)).repeat([own.shape[1] for own in tables])
        self.smoothing = 0 if fit._settings.reg == 0 else tuning.SMOOTHING * source.survey.row_weight
        diagonal = self.family.form is Form.DIAGONAL
        self.pairs = np.diag_indices(self.d) if diagonal else np.triu_indices(self.d)
        sizes = self.logit.shape[1], self.coefficients[0].size, len(self.pairs[0]), len(self.owners)
        self.width = sum(sizes)
        # (k, size) each: where the logits, coefficients, entries and levels stand among the full parameters.
        self.of_gate, self.of_means, self.of_covs, self.of_levels = np.split(
            np.arange(self.k * self.width).reshape(self.k, -1), np.cumsum(sizes[:-1]), axis=1
        )

    @cached_property
    def free(self) -> Floats:
        """(full, free). How each full parameter moves with each free one."""
        tied, family = np.arange(self.k * self.width), self.family
        entries = self.of_covs[:, :1] if family.shape == "I" else self.of_covs
        tied[self.of_covs] = entries[:1] if family.volume == "E" else entries
        tied[self.of_gate[0]] = tied[self.of_levels[self.table < _ZERO]] = -1
        for column in np.unique(self.owners):
            commonest = np.where(self.owners == column, self.table, 0).argmax(axis=1)
            tied[self.of_levels[np.arange(self.k), commonest]] = -1
        return np.asarray(tied[:, None] == np.unique(tied[tied >= 0]), np.float64)

    def covariance(self, sums: Sums) -> Floats | None:
        """Of the full parameters: the sandwich under sampling weights. None if this is no strict maximum."""
        inverse = self.inverse(sums)
        return inverse @ sums.squares @ inverse if self.is_sampled and inverse is not None else inverse

    def inverse(self, sums: Sums) -> Floats | None:
        whole = sums.information.copy()
        for places, table in zip(self.of_levels, self.table, strict=True):
            whole[np.ix_(places, places)] += self.smoothing * self.spread(table)
        information = self.free.T @ whole @ self.free
        if not (information.diagonal() > 0).all():
            return None
        units = information.diagonal() ** -0.5
        values, vectors = np.linalg.eigh(information * np.outer(units, units))
        if not (values > _RIDGE).all():
            return None
        root = self.free @ (units[:, None] * vectors / np.sqrt(values))
        return np.asarray(root @ root.T)

    def spread(self, table: Floats) -> Floats:
        """(L, L). The slopes of one component's probabilities in their logits."""
        same: Mask = self.owners[:, None] == self.owners
        return np.asarray(np.diag(table) - same * np.outer(table, table))

    def sums(self, block: Block) -> Sums:
        k, full = self.k, self.k * self.width
        shapes = [(full, full), (full, full), (k,), (k,), (k, self.of_gate.size)]
        sums = Sums(*(np.zeros(shape) for shape in shapes))
        for rows in self.rows(block, sums.information):
            weights, prior, gate = rows.weights, rows.prior, rows.gate
            # The scores' variance over components does not depend on what they all share.
            shifted, of_gate = rows.scores.copy(), _outer(prior, gate)
            shifted[:, self.of_gate.ravel()] += of_gate
            sums.information += _squares(shifted, weights)
            sums.information[np.ix_(*[self.of_gate.ravel()] * 2)] -= _squares(of_gate, weights)
            for c, own in enumerate(rows.own):
                stretch = slice(c * self.width, (c + 1) * self.width)
                sums.information[stretch, stretch] -= _squares(own, weights * rows.posterior[:, c])
                sums.information[np.ix_(*[self.of_gate[c]] * 2)] += _squares(gate, weights * prior[:, c])
                sums.share_slopes[c] += (weights * prior[:, c]) @ _outer(np.eye(k)[c] - prior, gate)
            if self.is_sampled:
                sums.squares += _squares(rows.scores, weights**2)
            sums.shares += weights @ prior
            sums.share_squares += weights @ prior**2
        return sums

    def posterior_slopes(self, source: Source, terms: Floats) -> Floats:
        """(k, m, full). Of weighted sums over rows in memory, whose (n, k, m) terms are multiples of the posteriors."""
        slopes, done = np.zeros((*terms.shape[1:], self.k * self.width)), 0
        for rows in self.rows(source.reduce(lambda block: [block])[0]):
            own = rows.weights[:, None, None] * terms[done : (done := done + len(rows.weights))]
            shifted = rows.scores.copy()
            shifted[:, self.of_gate.ravel()] += _outer(rows.prior, rows.gate)
            slopes -= np.tensordot(own, shifted, (0, 0))
            for c in range(self.k):
                slopes[c, :, c * self.width : (c + 1) * self.width] += own[:, c].T @ rows.own[c]
        return slopes

    def rows(self, block: Block, complete: Floats | None = None) -> Iterator[RowScores]:
        """The rows, a few at a time. The blocks' complete-data information is added to ``complete``."""
        complete = np.zeros((self.k * self.width,) * 2) if complete is None else complete
        step = _CELLS_AT_ONCE // max(self.k * self.width, self.d**2 * (len(self.pairs[0]) > self.d)) + 16
        for rows, posterior in self.scorer.scored(block, step):
            weights, ones = rows.frequencies, np.ones((len(rows), 1))
            gate, design = (
                ones if terms is None else np.hstack([ones, terms - origin])
                for terms, origin in zip((rows.covariates, rows.predictors), self.origins, strict=True)
            )
            prior, own = softmax(gate @ self.logit.T, axis=1), []
            for c in range(self.k):
                share = weights * posterior[:, c]
                numbers, curvature = self._of_numbers(c, rows, design, share)
                complete[np.ix_(*[np.r_[self.of_means[c], self.of_covs[c]]] * 2)] += curvature
                levels, curvature = self._of_levels(c, rows, share)
                complete[np.ix_(*[self.of_levels[c]] * 2)] += curvature
                own.append(np.hstack([gate, numbers, levels]))
            scores = np.hstack([posterior[:, [c]] * own[c] for c in range(self.k)])
            scores[:, self.of_gate.ravel()] -= _outer(prior, gate)
            yield RowScores(weights, prior, posterior, scores, gate, own)

    def _of_levels(self, c: int, rows: RowBlock, share: Floats) -> tuple[Floats, Floats]:
        """One component's scores, and minus the weighted sum of their slopes."""
        if rows.codes is None:
            return np.empty((len(rows), 0)), np.empty((0, 0))
        seen = (rows.codes >= 0)[:, self.owners]
        chosen = seen & (self.places[rows.codes][:, self.owners] == np.arange(len(self.owners)))
        return chosen - seen * self.table[c], (share @ seen)[:, None] * self.spread(self.table[c])

    def _of_numbers(self, c: int, rows: RowBlock, design: Floats, share: Floats) -> tuple[Floats, Floats]:
        """As ``_of_levels``. A row's precision is that of its observed cells, with zeros for its gaps."""
        (a, b), d, terms = self.pairs, self.d, design.shape[1]
        seen, halves = ~np.isnan(rows.values), np.where(a == b, 0.5, 1.0)
        residuals = np.where(seen, rows.values - design @ self.coefficients[c].T, 0)
        if len(a) == d and (rows.errors is None or rows.errors.ndim == 2):
            precision = seen / (self.covs[c].diagonal() + (0 if rows.errors is None else rows.errors))
            pulls = precision * residuals
            scores = np.hstack([_outer(pulls, design), (pulls**2 - precision) / 2])
            eye, weighted = np.eye(d), share[:, None] * precision
            means = np.einsum(
                "ij,ipq->ipjq", eye, (weighted.T @ _outer(design, design)).reshape(d, terms, terms)
            )
            both = np.einsum("ij,ip->ipj", eye, (weighted * pulls).T @ design)
            entries = np.diag((weighted * (pulls**2 - precision / 2)).sum(axis=0))
        else:
            precision = _precisions(self.covs[c], seen, rows.errors)
            pulls = np.einsum("nij,nj->ni", precision, residuals)
            scores = np.hstack(
                [_outer(pulls, design), halves * (pulls[:, a] * pulls[:, b] - precision[:, a, b])]
            )
            weighted = (share[:, None, None] * precision).reshape(len(rows), -1).T
            means = (weighted @ _outer(design, design)).reshape(d, d, terms, terms).transpose(0, 2, 1, 3)
            third = (weighted @ _outer(pulls, design)).reshape(d, d, d, terms)
            both = (halves[:, None] * (third[:, a, b] + third[:, b, a])).transpose(0, 2, 1)
            fourth = (weighted @ (_outer(pulls, pulls) - precision.reshape(len(rows), -1) / 2)).reshape(
                [d] * 4
            )
            orders = (a, b), (b, a)
            entries = np.outer(halves, halves) * np.sum(
                [fourth[i[:, None], m, j[:, None], n] for i, j in orders for m, n in orders], axis=0
            )
        both = both.reshape(d * terms, len(a))
        return scores, np.block([[means.reshape(d * terms, d * terms), both], [both.T, entries]])


def _precisions(cov: Floats, seen: Mask, errors: Floats | None) -> Floats:
    """(n, d, d)."""
    eye, places = np.eye(len(cov)), np.arange(len(seen))
    if errors is None:
        seen, places = (seen[:1], 0 * places) if seen.all() else np.unique(seen, axis=0, return_inverse=True)
    else:
        cov = cov + (errors if errors.ndim == 3 else errors[..., None] * eye)
    both = seen[:, :, None] & seen[:, None]
    return np.asarray((np.linalg.inv(np.where(both, cov, eye)) * both)[places.ravel()])


def _outer(left: Floats, right: Floats) -> Floats:
    """Each row's outer product, laid flat."""
    return (left[:, :, None] * right[:, None]).reshape(len(left), left.shape[1] * right.shape[1])


def _squares(rows: Floats, weights: Floats) -> Floats:
    rooted = rows * np.sqrt(weights)[:, None]
    return rooted.T @ rooted
