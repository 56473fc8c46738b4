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
from gaussmix.inference import conformal
from gaussmix.sklearn.estimator import NOT_NEGATIVE, Interval, RandomSeed, fitting
from gaussmix.sklearn.searching import SearchingEstimator
from gaussmix.sources.base import ArraySource

_SHARE = Interval(Real, 0, 1, closed="neither")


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
        held, flagged = conformal.split_sizes(len(order), self.calibration_size, self.alpha)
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
        self._rescored = copy(completed[: conformal.MOST_RESCORED])
        self._rescored_scores = np.sort(scores[: conformal.MOST_RESCORED])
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

        scores, highest = (
            model.logpdf(rows) if by_density else -model.outlier_score(rows),
            self.calibration_scores_[-1],
        )
        return conformal.as_if_complete(scores, _observed(rows), rescore, self._rescored_scores, highest)

    def p_values(self, X: Any) -> Floats:
        """For each row, the chance that a normal one is at least as strange: (n,)."""
        return conformal.p_values(self.score_samples(X), self.calibration_scores_)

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
