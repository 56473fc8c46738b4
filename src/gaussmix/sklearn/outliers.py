"""``MixtureOutlierDetector``: split conformal p-values of a mixture's density."""

import math
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils._param_validation import Interval

from gaussmix._types import Floats, Ints, Mask
from gaussmix.distributions.algebra.drawing import members
from gaussmix.errors import InputWarning, warn
from gaussmix.sklearn.estimator import NOT_NEGATIVE, RandomSeed, fitting
from gaussmix.sklearn.searching import SearchingEstimator
from gaussmix.sources.memory import ArraySource
from gaussmix.tables import RowBlock

_SHARE = Interval(Real, 0, 1, closed="neither")
# The held-out rows are scored again for each pattern of gaps, so that takes only this many of them.
_MOST_RESCORED = 10_000


class MixtureOutlierDetector(OutlierMixin, SearchingEstimator):  # type: ignore[misc]
    """Flags rows of low density, at a false-alarm rate that is set on rows which the mixture has not seen.

    Args:
        n_components: A number, or several to choose from by BIC. None means 1 to 9.
        alpha: The share of normal rows to flag.
        calibration_size: The share of the rows to hold out. It takes 1 / alpha of them to flag anything.
        covariance_type: A family of :func:`gaussmix.fit`, a list to choose from, or "all".
        reg_covar: Added to each variance. None is a floor that follows the data's units.
        effort: How hard to search for the best optimum, as in :func:`gaussmix.fit`.
        random_state: An integer, a RandomState, a Generator or None.

    Attributes:
        model_: The Mixture of the rows that were not held out.
        calibration_scores_: The held-out rows' scores, ascending.
        offset_: The least score of a row that is not flagged.

    >>> rows = np.random.default_rng(0).normal(size=(400, 2))
    >>> MixtureOutlierDetector().fit(rows).predict([[0, 0], [6, 6], [np.nan, 6]])
    array([ 1, -1, -1])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = SearchingEstimator._parameter_constraints | {
        "alpha": [_SHARE],
        "calibration_size": [_SHARE],
        "reg_covar": [None, NOT_NEGATIVE],
    }

    def __init__(
        self,
        n_components: Any = None,
        *,
        alpha: float = 0.05,
        calibration_size: float = 0.4,
        covariance_type: Any = "full",
        reg_covar: float | None = None,
        effort: float = 1.0,
        random_state: RandomSeed = 0,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.calibration_size = calibration_size
        self.covariance_type = covariance_type
        self.reg_covar = reg_covar
        self.effort = effort
        self.random_state = random_state

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to (n, d) normal rows, which may have gaps."""
        rows, rng = self._read(X, reset=True, fewest=2), self._generator()
        n = ArraySource(RowBlock(rows), self._names).survey.n_rows
        order = rng.permutation(np.flatnonzero(RowBlock(rows).used))
        held = min(math.ceil(self.calibration_size * n), n - 1)
        # One less than a multiple of 1 / alpha makes the rate exact, where it would be rounded down.
        if flagged := math.floor(self.alpha * (held + 1) + 1e-9):
            held = max(math.ceil(flagged / self.alpha - 1e-9) - 1, 1)
        self.model_ = self._search(rows[order[held:]], None, self._names, rng, reg=self.reg_covar)
        # With their gaps drawn, the held-out rows can stand for rows with any other gaps.
        completed = self.model_.impute(rows[order[:held]].astype(np.float64), draws=1, seed=rng)[0]
        scores = self.model_.logpdf(completed)
        self._rescored, self._rescored_scores = (
            completed[:_MOST_RESCORED].copy(),
            np.sort(scores[:_MOST_RESCORED]),
        )
        self.calibration_scores_ = np.sort(scores)
        self.offset_ = float(self.calibration_scores_[flagged - 1]) if flagged else -math.inf
        if not flagged:
            warn(
                f"With {held} rows held out, no p-value can be as low as alpha = {self.alpha:g}, and nothing "
                "will be flagged. Pass more rows, or raise alpha or calibration_size.",
                InputWarning,
            )
        return self

    def score_samples(self, X: Any) -> Floats:
        """The log density of each row, (n,); lower is stranger.

        Densities over different columns do not compare, so a row with gaps gets the score of a complete row
        that is as rare.
        """
        rows = self._fitted_rows(X)
        scores: Floats = self.model_.logpdf(rows)
        missing = np.isnan(rows)
        gappy = np.flatnonzero(missing.any(axis=1))
        patterns, pattern_of = np.unique(missing[gappy], axis=0, return_inverse=True)
        for pattern, own in members(pattern_of.ravel(), 1):
            scores[gappy[own]] = self._as_if_complete(scores[gappy[own]], patterns[pattern])
        return scores

    def _as_if_complete(self, scores: Floats, missing: Mask) -> Floats:
        complete = self._rescored_scores
        if missing.all():
            return np.full(len(scores), self.calibration_scores_[-1])
        alike = np.sort(self.model_.marginal(np.flatnonzero(~missing)).logpdf(self._rescored[:, ~missing]))
        rank = alike.searchsorted(scores, "right")
        return np.where(rank > 0, complete[rank - 1], complete[0] + (scores - alike[0]))

    def p_values(self, X: Any) -> Floats:
        """For each row, the chance that a normal one is at least as strange: (n,)."""
        scores = self.score_samples(X)
        rank = self.calibration_scores_.searchsorted(scores, "right")
        values: Floats = (rank + 1) / (len(self.calibration_scores_) + 1)
        return values

    def decision_function(self, X: Any) -> Floats:
        """``score_samples`` less ``offset_``: (n,), negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Ints:
        """−1 for a row whose p-value is at most ``alpha``, and 1 for the others: (n,)."""
        return np.where(self.score_samples(X) < self.offset_, -1, 1)
