"""Telling a sound fit from one whose likelihood comes from a collapsed component."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import cast

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.covariance import Form, pooled
from gaussmix.engine.batch import Estimate
from gaussmix.engine.loop import State
from gaussmix.engine.rules.loadings import by_column
from gaussmix.search.sample import AT_FLOOR, NEAR_FLOOR, Sample
from gaussmix.stats import Survey

# A component is thin if, in some direction, its variance is below these shares both of all the data's
# and of the pooled one within components. Many rows do not line up by chance, and may be as thin as they like.
_THIN_OF_ALL, _THIN_OF_POOLED = 1e-4, 3e-3
_MANY_ROWS, _MANY_TIMES_FEWEST = 50, 5
# A component holds its weight's share of the rows, if its responsibilities come within this of that.
_SHORTFALL = 0.25
# A column that is nearly always one value varies less than its rounding. Components may go down to this
# share of its variance: in the steadied search, and in the search for the highest likelihood.
_TIED_SHARE, _TIED_SHARE_LIKELIEST = 1 / 2, 1 / 20
# A 0/1 column has at most three times its rounding variance, so it never counts as precise.
_CLEAR_OF_TIES = 4.0


class Flaw(IntEnum):
    """From the least serious to the most."""

    NONE = 0
    FEW_ROWS = 1
    THIN = 2
    TIES = 3
    FLAT = 4
    EMPTY = 5
    FAILED = 6

    @property
    def words(self) -> str:
        return (
            "",
            "a component holds too few rows",
            "a component collapses towards a line or plane",
            "a component collapses onto tied values",
            "a component collapses onto a point or plane",
            "a component holds no rows",
            "a covariance is singular",
        )[self]


_WORDS = {
    Flaw.FEW_ROWS: "holds only {rows:.3g} rows, and needs {fewest}",
    Flaw.THIN: "has collapsed towards a line or plane through {rows:.3g} rows",
    Flaw.TIES: "has collapsed onto tied values",
    Flaw.FLAT: "has collapsed onto a point or plane through {rows:.3g} rows",
    Flaw.EMPTY: "holds no rows",
    Flaw.FAILED: "has a singular covariance",
}


@dataclass(frozen=True)
class CollapseCheck:
    """Finds each component's worst flaw.

    Attributes:
        fewest: The rows that a component needs; 0 lets components empty.
        least: (d,). Variances that no direction may go below. With these, standing on the floor and having too
            few rows for one Gaussian are flaws too, since a steadied estimate can stand in.
        steadied: Whether the rule keeps covariances sound by itself, so that only rows need counting.
    """

    sample: Sample
    fewest: int
    least: Floats | None = None
    steadied: bool = False

    def of(self, tables: Ints) -> "CollapseCheck":
        """For a model of each of these tables."""
        if (sample := self.sample.of(tables)) is self.sample:
            return self
        return replace(self, sample=sample, least=None if self.least is None else self.least[tables])

    @staticmethod
    def rows(state: State, survey: Survey) -> Floats:
        return state.moments.counts / survey.row_weight

    def flaws(self, state: State, survey: Survey, sizes: Ints | None = None) -> Ints:
        """(m, k), for models fitted to these rows. Those that are padded have only ``sizes`` components."""
        estimate, rows = state.estimate, self.rows(state, survey)
        k = rows.shape[1] if sizes is None else sizes[:, None]
        held = np.minimum(estimate.weights * survey.total / survey.row_weight, rows + _SHORTFALL)
        few = np.maximum(rows, held) < np.minimum(self.fewest, survey.n_rows) - (
            0.5 if self.fewest == 1 else 1e-10
        )
        if self.least is not None and self.fewest > 1:
            few |= self.sample.is_scarce(estimate.form)
        # NumPy is slow to take in an enum.
        flaws = few * np.where(rows < 0.5, int(Flaw.EMPTY), int(Flaw.FEW_ROWS))
        if not self.steadied:
            estimate = self._as_measured(by_column(estimate, given_others=True))
            many = rows > max(_MANY_ROWS, _MANY_TIMES_FEWEST * self.fewest)
            ties = self._ties(estimate, many) & (k > 1)
            shapes = np.maximum((self._thin(estimate) & ~many) * int(Flaw.THIN), ties * int(Flaw.TIES))
            flat = self._flat(estimate, many)
            flaws = np.maximum(flaws, np.maximum(shapes, flat * int(Flaw.FLAT)) * (rows > 1e-6))
        flaws[state.objective == -np.inf] = int(Flaw.FAILED)
        wanted: Ints = flaws if sizes is None else flaws * (np.arange(rows.shape[1]) < k)
        return wanted

    def worst(self, state: State, survey: Survey) -> int:
        """The worst flaw of a batch of one."""
        return int(self.flaws(state, survey).max())

    def _as_measured(self, estimate: Estimate) -> Estimate:
        """With each column's least error added. Errors bound the likelihood, so a variance of 0 is no collapse."""
        if (errors := self.sample.source.rows.errors) is None:
            return estimate
        covs, variances = estimate.covs.copy(), errors if errors.ndim == 2 else errors.diagonal(0, 1, 2)
        estimate.form.diagonals(covs)[...] += np.nan_to_num(np.fmin.reduce(variances))
        factors, status = self.sample.backend.factorize(covs, self.sample.floor)
        return estimate._replace(covs=covs, factors=factors, status=status)

    def _flat(self, estimate: Estimate, many: Mask) -> Mask:
        sample = self.sample
        at_floor = sample.at_floor(estimate, np.where(many, AT_FLOOR, NEAR_FLOOR)[..., None])
        if np.count_nonzero(at_floor):
            # A column that the others determine in all the data is flat in every component, and harmless.
            at_floor &= ~sample.at_floor(sample.overall(estimate.form))
        flat = cast(Mask, at_floor.any(axis=2))
        return flat if self.least is None else flat | (estimate.status > 0)

    def _ties(self, estimate: Estimate, many: Mask) -> Mask:
        if not np.count_nonzero(self.sample.scales.rounding if self.least is None else self.least):
            return np.zeros(many.shape, bool)
        overall, form = self.sample.variances.reshape(-1, 1, estimate.means.shape[2]), estimate.form
        if self.least is None:
            least = np.minimum(self.sample.scales.rounding, _TIED_SHARE_LIKELIEST * overall)
            return cast(Mask, (estimate.variances < least).any(axis=2))
        least = np.minimum(self.least, _TIED_SHARE * overall)
        reference = least if form is Form.DIAGONAL else Form.DIAGONAL.dense(least, 1)
        ties = thinnest(estimate.factors, reference, form, 1.0) < 1
        if form is Form.DIAGONAL or not (ties & many).any():
            return ties
        # A fine column may follow a coarse one far more closely than the coarse one's step.
        left = coarse_first_variances(self.sample, estimate.covs, form)
        return ties & ~(many & (left > _CLEAR_OF_TIES * self.least).all(axis=2))

    def _thin(self, estimate: Estimate) -> Mask:
        form, limit = estimate.form, _THIN_OF_ALL
        thin = thinnest(estimate.factors, self.sample.overall(form).covs, form, limit) < limit
        if (suspects := thin.any(axis=1)).any():
            within, limit = pooled(estimate.covs[suspects], estimate.weights[suspects]), _THIN_OF_POOLED
            thin[suspects] &= thinnest(estimate.factors[suspects], within, form, limit) < limit
        return thin

    def describe(self, state: State, survey: Survey, order: Ints) -> str | None:
        """Say what is wrong with a batch of one, numbering its components as ``order`` lists them."""
        flaws = self.flaws(state, survey, np.array([len(order)]))[0, order]
        if not flaws.any():
            return None
        worst = int(flaws.argmax())
        rows = self.rows(state, survey)[0, order[worst]]
        words = _WORDS[Flaw(flaws[worst])].format(rows=rows, fewest=self.fewest)
        others = np.count_nonzero(flaws) - 1
        return f"component {worst} {words}" + (f" ({others} more collapsed too)" if others else "")


def thinnest(factors: Floats, reference: Floats, form: Form, limit: float) -> Floats:
    """The least ratio, over directions, of each component's variance to the reference's.

    Ratios above ``limit`` are only bounded from below, which saves most eigenvalue problems.
    """
    if form is Form.DIAGONAL:
        largest = (np.square(factors) * reference).max(axis=2, initial=0)
    else:
        relative = factors.swapaxes(2, 3) @ reference @ factors
        largest = np.abs(form.diagonals(relative).sum(axis=2))
        if (unsure := largest * limit > 1).any():
            largest[unsure] = np.linalg.eigvalsh(np.nan_to_num(relative[unsure]))[:, -1]
    return cast(Floats, 1 / np.maximum(largest, 1e-300))


def coarse_first_variances(sample: Sample, covs: Floats, form: Form) -> Floats:
    """Each column's variance given those whose steps are coarser beside their spread: (m, k or 1, d)."""
    if form is Form.DIAGONAL:
        return covs
    coarseness = sample.scales.least_blur / sample.scales.spread
    order = np.broadcast_to(np.argsort(-coarseness, kind="stable"), (len(covs), 1, covs.shape[2]))
    covs = np.take_along_axis(np.take_along_axis(covs, order[..., None], 2), order[..., None, :], 3)
    floor = np.take_along_axis(np.broadcast_to(sample.floor, order.shape), order, 2)
    factors = sample.backend.factorize(np.ascontiguousarray(covs), floor)[0]
    return np.take_along_axis(form.diagonals(factors) ** -2.0, order.argsort(), 2)
