"""A block is one factor of every component, over some of the columns. Given the component, blocks are independent."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.backends.threads import in_parallel
from gaussmix.data import RowBlock
from gaussmix.models.algebra import student
from gaussmix.models.algebra.drawing import choose_components, draw_intervals, members
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.covariances import ByVariances, Covariances, Split
from gaussmix.models.design import Design
from gaussmix.models.scoring import score
from gaussmix.stats import LEVELS, NO_EXTRAS, SLOPES, TAILS, Components, Extras, log_weights

# The work arrays of a block hold about this many numbers, and so stay in cache.
_BLOCK_CELLS = 2**16
# A row is scaled down to within 2 to this power of standard deviations, so that no square overflows.
_FARTHEST = 200


class Slopes(NamedTuple):
    """(k, p, d) slopes of the means in the terms of a design, and the (k, p) origins at which they have no effect."""

    design: Design
    matrix: Floats
    origins: Floats


class Elliptical(NamedTuple):
    """The d numeric columns, on their transformed scale: Gaussians, or with (k,) ``dof`` Student's t. d may be 0."""

    means: Floats
    covariances: Covariances
    dof: Floats | None = None
    slopes: Slopes | None = None

    @staticmethod
    def empty(k: int) -> Elliptical:
        return Elliptical(np.empty((k, 0)), ByVariances(np.empty((k, 0))))

    @property
    def d(self) -> int:
        return int(self.means.shape[1])

    def components(self, logs: Floats) -> Components:
        """As a back end reads them, under (k,) log weights."""
        own = self.covariances.components(logs, np.ascontiguousarray(self.means))
        extras = {} if self.dof is None else {TAILS: self.dof[None]}
        if self.slopes:
            extras[SLOPES] = np.dstack([self.slopes.matrix, self.slopes.origins])[None]
        return replace(own, extras={**own.extras, **extras}) if extras else own

    @property
    def coefficients(self) -> Floats:
        """(k, d, terms). With the intercept first."""
        if not self.slopes:
            return self.means[..., None]
        _, matrix, origins = self.slopes
        return np.dstack([self.means - (origins[:, None] @ matrix)[:, 0], matrix.mT])

    def centres(self, rows: RowBlock) -> Floats:
        """(k, n, d), or (k, 1, d) for all rows."""
        if not self.slopes:
            return self.means[:, None]
        centres: Floats = (
            self.means[:, None] + (rows.predictors - self.slopes.origins[:, None]) @ self.slopes.matrix
        )
        return centres

    def pick(self, c: int) -> Elliptical:
        own, slopes = slice(c, c + 1), self.slopes
        slopes = slopes and Slopes(slopes.design, slopes.matrix[own], slopes.origins[own])
        dof = None if self.dof is None else self.dof[own]
        return Elliptical(self.means[own], self.covariances.pick(c), dof, slopes)

    def marginal(self, columns: list[int], covariances: Covariances | None = None) -> Elliptical:
        """``covariances`` are theirs, if a split has found them already."""
        if not columns:
            return self.empty(len(self.means))
        slopes = self.slopes and self.slopes._replace(matrix=self.slopes.matrix[..., columns])
        return Elliptical(
            self.means[:, columns], covariances or self.covariances.marginal(columns), self.dof, slopes
        )

    def split(self, given: list[int], free: list[int]) -> Split:
        """Columns in neither list are marginalised out."""
        if not (given and free):
            return Split(self.marginal(given).covariances, None, self.marginal(free).covariances)
        if (width := len(given + free)) == self.d:
            return self.covariances.split(given, free)
        places = list(range(width))
        return self.covariances.marginal(given + free).split(places[: len(given)], places[len(given) :])

    def distances(self, rows: RowBlock) -> Floats:
        """(k, n). The squared distance of each row's observed cells from each centre."""
        missing = np.isnan(rows.values)
        deviations = np.where(missing.T, 0, rows.values.T - self.centres(rows).mT)
        white = self.covariances.whiten(self.covariances.completed(deviations, missing))
        squares: Floats = np.einsum("kin,kin->kn", white, white)
        return squares

    def widening(self, rows: RowBlock, dof: Floats | None) -> tuple[Floats | None, Floats | None]:
        """What seeing these rows does to t's with (k,) ``dof``, as ``student.given`` has it. Nothing to Gaussians."""
        if dof is None:
            return None, None
        return student.given(dof[:, None], self.distances(rows), (~np.isnan(rows.values)).sum(axis=1))

    def given(self, values: Floats, free: list[int]) -> tuple[Elliptical, Floats]:
        """The free columns given the observed ones of (d,) values, and each component's log evidence."""
        known = (values == values).nonzero()[0].tolist()
        seen, gain, rest = self.split(known, free)
        deviations = (values - self.means).take(known, axis=1)[..., None]
        means = self.means.take(free, axis=1) + (0 if gain is None else (gain @ deviations)[..., 0])
        white = seen.whiten(deviations)
        squares = np.vecdot(white[..., 0], white[..., 0])
        evidence = seen.log_peaks + student.log_fall(self.dof, squares, len(known))
        if self.dof is None or not free:
            return Elliptical(means, rest), evidence
        dof, ratios = student.given(self.dof, squares, len(known))
        return Elliptical(means, rest.times(ratios), dof), evidence

    def gradients(self, given: RowBlock, posterior: Callable[[slice], Floats]) -> Floats:
        """(n, d). Of the mixture's log density, with NaN for a gap.

        ``posterior`` gives that of some of the rows, or refuses them. The noise is flat, and adds nothing.
        """
        (k, d), covariances, dof, rows = self.means.shape, self.covariances, self.dof, given.values
        result = np.empty(rows.shape)
        # Each row with gaps has a matrix of its own.
        width = covariances.loadings.shape[1] if isinstance(covariances, LowRank) else d // 8
        step = max(32, _BLOCK_CELLS // (k * d * (1 + width * bool(np.isnan(rows.min(initial=0))))))
        exponents = np.frexp(np.sqrt(covariances.variances).min(axis=0))[1]

        def fill(start: int) -> None:
            part = slice(start, start + step)
            block = np.asarray(rows[part], np.float64)
            shares, missing = posterior(part)[:, :k].T, np.isnan(block)
            deviations = np.ascontiguousarray(block.T) - self.centres(given[part]).mT
            if missing.any():
                deviations[:, missing.T] = 0
            reach = (np.frexp(deviations[0].T)[1] - exponents).max(axis=1)
            if (shifts := np.maximum(reach - _FARTHEST, 0)).any():
                deviations = np.ldexp(deviations, -shifts)
            solved = covariances.solve(deviations, missing)
            if dof is not None:
                seen, own = d - missing.sum(axis=1), dof[:, None]
                distances = np.einsum("kdn,kdn->kn", deviations, solved)
                shares, shifts = shares * (own + seen) / (np.ldexp(own, -2 * shifts) + distances), -shifts
            with np.errstate(over="ignore"):
                found = np.ldexp(np.einsum("kn,kdn->dn", shares, solved), shifts).T
            result[part] = np.where(missing, np.nan, 0 - found)

        in_parallel(fill, range(0, len(rows), step))
        return result

    def draw(self, normals: Floats, labels: Ints, rng: np.random.Generator) -> Floats:
        """Turn (n, d) standard normals into rows of these components, in place and continuously in the parameters."""
        if self.dof is not None:
            normals *= student.stretches(self.dof[labels], rng)[:, None]
        for c, own in members(labels, self.d):
            normals[own] = self.means[c] + self.covariances.pick(c).colour(normals[own].T[None])[0].T
        return normals

    def draw_gaps(self, block: RowBlock, labels: Ints, rng: np.random.Generator) -> Floats:
        """The values, with the intervals and gaps drawn from each row's own component.

        A free draw is moved by the conditional mean of its misfit to the observed cells (Matheron's rule).
        The kernel gives that mean, so the patterns of gaps do not matter.
        """
        rows, normals = np.array(block.values, np.float64), rng.standard_normal(block.values.shape)
        for c, own in members(labels, self.d):
            single, part = self.pick(c)._replace(dof=None), replace(block[own], codes=None, covariates=None)
            gaussian = single.components(np.zeros(1))
            given = rows[own] if block.bounds is None else draw_intervals(part, gaussian, rng)
            part = RowBlock(given, predictors=part.predictors)
            free = single.covariances.colour(normals[own].T[None])[0].T
            if self.dof is not None:
                dof, ratios = (each[0] for each in single.widening(part, self.dof[c : c + 1]))  # type: ignore[index]
                free = free * (np.sqrt(ratios) * student.stretches(dof, rng))[:, None]
            moved = free + score(replace(part, values=given - free), gaussian, None, fill=True).filled
            rows[own] = np.where(np.isnan(given), moved, given)
        return rows


class Categorical(NamedTuple):
    """The categorical columns: the (k, L) probabilities of all their levels, laid end to end. L may be 0."""

    probabilities: Floats

    @staticmethod
    def empty(k: int) -> Categorical:
        return Categorical(np.empty((k, 0)))

    @property
    def extras(self) -> Extras:
        table = np.ascontiguousarray(self.probabilities)
        return {LEVELS: log_weights(table)[None]} if table.size else NO_EXTRAS

    def pick(self, c: int) -> Categorical:
        return Categorical(self.probabilities[c : c + 1])

    def marginal(self, levels: list[int]) -> Categorical:
        return Categorical(self.probabilities[:, levels])

    def log_terms(self, codes: Ints) -> Floats:
        """(k, n, columns). The log probability of each cell, which is 0 for a gap."""
        terms: Floats = np.pad(log_weights(self.probabilities), ((0, 0), (0, 1)))[:, codes]
        return terms

    def draw(self, spans: list[slice], labels: Ints, rng: np.random.Generator) -> Floats:
        """(n, columns). The number of a level from each row's own component."""
        drawn = np.empty((len(spans), len(labels)))
        rows = [np.flatnonzero(labels == c) for c in range(len(self.probabilities))]
        for column, span in zip(drawn, spans, strict=True):
            for own, probabilities in zip(rows, self.probabilities[:, span], strict=True):
                column[own] = choose_components(probabilities, rng.random(len(own)))
        return drawn.T
