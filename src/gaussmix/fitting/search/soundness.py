"""Telling a sound fit from one whose likelihood comes from a collapsed component."""

from enum import IntEnum
from typing import cast

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.covariance import Form, pooled
from gaussmix.fitting.em.loop import State
from gaussmix.fitting.search.sample import Sample
from gaussmix.stats import Survey

# A component is thin if, in some direction, its variance is below these shares both of all the data's
# and of the pooled one within components. Many rows do not line up by chance, and may be far thinner.
_OF_ALL = 1e-4
_OF_POOLED = 3e-3
_OF_POOLED_WITH_MANY_ROWS = 1e-7
# A component holds its weight's share of the rows, if its responsibilities come within this of that.
SHORTFALL = 0.25


class Flaw(IntEnum):
    """From the least serious to the most."""

    NONE = 0
    FEW_ROWS = 1
    THIN = 2
    TIES = 3
    FLAT = 4
    EMPTY = 5
    FAILED = 6


_WORDS = {
    Flaw.FEW_ROWS: "holds only {rows:.3g} rows, and needs {fewest}",
    Flaw.THIN: "has collapsed towards a line or plane through {rows:.3g} rows",
    Flaw.TIES: "has collapsed onto tied values",
    Flaw.FLAT: "has collapsed onto a point or plane, and is held up by the variance floor",
    Flaw.EMPTY: "holds no rows",
    Flaw.FAILED: "has a singular covariance",
}


class CollapseCheck:
    """``fewest`` is the number of rows that a component needs; 0 lets components empty."""

    def __init__(self, sample: Sample, fewest: int) -> None:
        self.sample, self.fewest = sample, fewest

    @staticmethod
    def rows(state: State, survey: Survey) -> Floats:
        # Weights that add up to less than the number of rows do not make the rows fewer.
        return state.moments.counts * max(1.0, survey.n_rows / survey.total)

    def flaws(self, state: State, survey: Survey, sizes: Ints) -> Ints:
        """Each component's worst flaw, (m, k), for models fitted to these rows with ``sizes`` components."""
        estimate, sample = state.estimate, self.sample
        rows = self.rows(state, survey)
        form, overall = estimate.form, sample.overall(estimate.form)
        # A column that the others determine in all the data is flat in every component, and harmless.
        flat = (sample.at_floor(estimate) & ~sample.at_floor(overall)).any(axis=2)
        tied_below = np.minimum(sample.grain**2 / 12, overall.variances / 20)
        ties = (estimate.variances < tied_below).any(axis=2)
        thin = np.zeros(rows.shape, bool)
        suspects = (_thinnest(estimate.factors, overall.covs, form, _OF_ALL) < _OF_ALL).any(axis=1)
        if suspects.any():
            within = pooled(estimate.covs[suspects], estimate.weights[suspects])
            many = rows[suspects] > max(50, 5 * self.fewest)
            limit = np.where(many, _OF_POOLED_WITH_MANY_ROWS, _OF_POOLED)
            factors = estimate.factors[suspects]
            thin[suspects] = (_thinnest(factors, within, form, _OF_POOLED) < limit) & (
                _thinnest(factors, overall.covs, form, _OF_ALL) < _OF_ALL
            )
        flaws = np.maximum(np.maximum(thin * Flaw.THIN, ties * Flaw.TIES), flat * Flaw.FLAT) * (rows > 1e-6)
        held = np.minimum(estimate.weights * max(survey.n_rows, survey.total), rows + SHORTFALL)
        few = np.maximum(rows, held) < min(self.fewest, survey.n_rows) - (0.5 if self.fewest == 1 else 1e-10)
        flaws = np.maximum(flaws, few * np.where(rows < 0.5, Flaw.EMPTY, Flaw.FEW_ROWS))
        flaws[state.objective == -np.inf] = Flaw.FAILED
        wanted: Ints = flaws * (np.arange(rows.shape[1]) < sizes[:, None])
        return wanted

    def describe(self, state: State, survey: Survey, order: Ints) -> str | None:
        """Say what is wrong with a batch of one, numbering its components as ``order`` lists them."""
        flaws = self.flaws(state, survey, np.array([len(order)]))[0, order]
        if not flaws.any():
            return None
        worst = int(flaws.argmax())
        words = _WORDS[Flaw(flaws[worst])].format(
            rows=self.rows(state, survey)[0, order[worst]], fewest=self.fewest
        )
        others = np.count_nonzero(flaws) - 1
        return f"component {worst} {words}" + (f" ({others} more collapsed too)" if others else "")


def _thinnest(factors: Floats, reference: Floats, form: Form, limit: float) -> Floats:
    """The least ratio, over directions, of each component's variance to the reference's.

    Ratios above ``limit`` are only bounded from below, which saves most eigenvalue problems.
    """
    if form is Form.DIAGONAL:
        ratios: Floats = 1 / (np.square(factors) * reference).max(axis=2)
        return ratios
    relative = factors.swapaxes(2, 3) @ reference @ factors
    largest = np.abs(form.diagonals(relative).sum(axis=2))
    unsure = largest * limit > 1
    largest[unsure] = np.linalg.eigvalsh(np.nan_to_num(relative[unsure]))[:, -1]
    return cast(Floats, 1 / np.maximum(largest, 1e-300))
