"""``MixtureOutlierDetector``: split conformal p-values of a mixture's density."""

import math
from copy import copy
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data import RowBlock
from gaussmix.errors import InputWarning, warn
from gaussmix.models.algebra.drawing import members
from gaussmix.sklearn.estimator import NOT_NEGATIVE, Interval, RandomSeed, fitting
from gaussmix.sklearn.learned import SearchingEstimator
from gaussmix.sources.base import ArraySource

_SHARE = Interval(Real, 0, 1, closed="neither")
# Held-out rows are scored again for each pattern of gaps, so that takes only this many of them.
_MOST_RESCORED = 10_000


@dataclass(eq=False, repr=False)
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
        choose: "steady" or "likelihood": which optimum to take, as in :func:`gaussmix.fit`.
        options: Further keywords of :func:`gaussmix.fit`, such as ``{"tails": "t"}``.
        learn: Whether to use :func:`gaussmix.learn` in place of one mixture. A frame may then hold text and dates.

    Attributes:
        model_: The Mixture, or with ``learn`` the TableModel, of the rows that were not held out.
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

    n_components: Any = None
    _: KW_ONLY
    alpha: float = 0.05
    calibration_size: float = 0.4
    covariance_type: Any = "full"
    reg_covar: float | None = None
    effort: float = 1.0
    random_state: RandomSeed = 0
    choose: str = "steady"
    learn: bool = False
    options: dict[str, Any] | None = None

    @fitting
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit to (n, d) normal rows, which may have gaps."""
        rows, rng = (self._table if self.learn else self._read)(X, reset=True, fewest=2), self._generator()
        if not self.learn:
            _ = ArraySource(RowBlock(rows), self._names).survey  # It names a bad cell by its place in X.
        order = rng.permutation(np.flatnonzero(_observed(rows).any(axis=1)))
        held, flagged = _split_sizes(len(order), self.calibration_size, self.alpha)
        if self.learn:
            self.model_, unseen = self._learn(rows.take(order[held:])), rows.take(order[:held])
        else:
            self.model_ = self._search(
                RowBlock(rows[order[held:]]), self._names, rng, reg=self.reg_covar
            ).model
            unseen = rows[order[:held]].astype(np.float64)
        # With their gaps drawn, the held-out rows can stand for rows with any other gaps.
        completed = unseen if _observed(unseen).all() else self.model_.impute(unseen, draws=1, seed=rng)[0]
        self._by_density = not self.learn
        scores = self.model_.logpdf(completed) if self._by_density else -self.model_.outlier_score(completed)
        self._rescored = copy(completed[:_MOST_RESCORED])
        self._rescored_scores = np.sort(scores[:_MOST_RESCORED])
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
        that is as rare. With ``learn``, minus the model's ``outlier_score`` takes the place of the log density.
        """
        rows = self._table(X).select(self.model_.names) if self._learned else self._fitted_rows(X)
        # A detector from the first releases ranks by density, whatever its model.
        by_density, model = getattr(self, "_by_density", True), self.model_

        def rescore(columns: Ints) -> Any:
            held = self._rescored if self._learned else self._rescored[:, columns]
            if by_density:
                return model.marginal(columns).logpdf(held)
            cells = model._scope.match(held, warns=False).rows
            return -model._outlier_scores(np.where(np.isin(range(model._d), columns), cells, np.nan))

        scores, seen = model.logpdf(rows) if by_density else -model.outlier_score(rows), _observed(rows)
        scores, complete = (
            np.where(seen.any(axis=1), scores, self.calibration_scores_[-1]),
            self._rescored_scores,
        )
        gappy = np.flatnonzero(~seen.all(axis=1) & seen.any(axis=1))
        patterns, pattern_of = np.unique(seen[gappy], axis=0, return_inverse=True)
        for pattern, places in members(pattern_of.ravel(), 1):
            own, alike = gappy[places], np.sort(rescore(np.flatnonzero(patterns[pattern])))
            rank = alike.searchsorted(scores[own], "right")
            scores[own] = np.where(rank > 0, complete[rank - 1], complete[0] + (scores[own] - alike[0]))
        return np.asarray(scores)

    def p_values(self, X: Any) -> Floats:
        """For each row, the chance that a normal one is at least as strange: (n,)."""
        scores, held = self.score_samples(X), self.calibration_scores_
        return np.asarray((held.searchsorted(scores, "right") + 1) / (len(held) + 1))

    def decision_function(self, X: Any) -> Floats:
        """``score_samples`` less ``offset_``: (n,), negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Ints:
        """−1 for a row whose p-value is at most ``alpha``, and 1 for the others: (n,)."""
        return np.where(self.score_samples(X) < self.offset_, -1, 1)


def _observed(rows: Any) -> Mask:
    """(n, d), of an array or an Arrow table."""
    if isinstance(rows, np.ndarray):
        return np.asarray(~np.isnan(rows))
    return np.column_stack([column.is_valid().to_numpy() for column in rows.columns])


def _split_sizes(n: int, share: float, alpha: float) -> tuple[int, int]:
    """How many of n rows to hold out, and the rank among them below which a p-value is at most ``alpha``."""
    held = min(math.ceil(share * n), n - 1)
    # One less than a multiple of 1 / alpha makes the rate exact, where it would be rounded down.
    flagged = math.floor(alpha * (held + 1) + 1e-9)
    return max(math.ceil(flagged / alpha - 1e-9) - 1, 1) if flagged else held, flagged
