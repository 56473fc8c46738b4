"""``MixtureRegressor``: a mixture of the inputs and targets together, conditioned on the inputs."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array, check_consistent_length

from gaussmix._types import Floats, Names
from gaussmix.backends import choose
from gaussmix.data import RowBlock, column_names
from gaussmix.engine.rules.prior import Prior
from gaussmix.inference.calibration import LevelCorrection, calibrate, each_target
from gaussmix.models import checks
from gaussmix.sklearn.estimator import NOT_NEGATIVE, RandomSeed, fitting, frequencies, in_order, required
from gaussmix.sklearn.learned import SearchingEstimator


@dataclass(eq=False, repr=False)
class MixtureRegressor(RegressorMixin, SearchingEstimator):  # type: ignore[misc]
    """Regression with a spread and quantiles that change with the inputs. X may have gaps.

    Args:
        n_components: A number, or several to choose from by BIC. None means 1 to 9.
        covariance_type: A family of :func:`gaussmix.fit`, a list to choose from, or "all".
        reg_covar: Added to each variance. None is a floor that follows the data's units, and a ridge
            where there are no more rows than columns.
        effort: How hard to search for the best optimum, as in :func:`gaussmix.fit`.
        random_state: An integer, a RandomState, a Generator or None.
        choose: "steady" or "likelihood": which optimum to take, as in :func:`gaussmix.fit`.
        options: Further keywords of :func:`gaussmix.fit`, such as ``{"tails": "t"}``.
        learn: Whether to use :func:`gaussmix.learn` in place of one mixture. A frame may then hold text and dates.
        calibrate: Whether ``predict_quantiles`` corrects its levels by cross-validation. None means yes,
            unless ``n_components`` is 1: that is least squares, with its normal quantiles.

    Attributes:
        model_: The Mixture, or with ``learn`` the TableModel, of the columns of X and then those of y.
        conditional_: Its conditional of y given X, which also has draws and densities. It is not calibrated.

    >>> x = np.linspace(-3, 3, 300)
    >>> y = np.abs(x) + np.random.default_rng(0).normal(0, 0.1, 300)
    >>> MixtureRegressor(2).fit(x[:, None], y).predict([[-2], [1]]).round(1)
    array([2., 1.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = SearchingEstimator._parameter_constraints | {
        "reg_covar": [None, NOT_NEGATIVE],
        "calibrate": [None, "boolean"],
    }

    n_components: Any = None
    _: KW_ONLY
    covariance_type: Any = "full"
    reg_covar: float | None = None
    effort: float = 1.0
    random_state: RandomSeed = 0
    choose: str = "steady"
    learn: bool = False
    options: dict[str, Any] | None = None
    calibrate: bool | None = None
    _calibrations = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to (n, d) inputs and (n,) or (n, outputs) targets."""
        rows = (self._table if self.learn else self._read)(X, reset=True)
        sample_weight = in_order(sample_weight, X, y)
        targets = check_array(required(y, self), dtype=np.float64, ensure_2d=False, input_name="y")
        check_consistent_length(rows, targets)
        self._target_shape, self._calibrations = targets.shape[1:], None
        targets, weights = targets.reshape(len(rows), -1), frequencies(sample_weight, len(rows))
        if self.learn:
            self.conditional_ = self._learn_targets(rows, targets, weights)
            return self
        joint, d, rng = RowBlock(np.column_stack([rows, targets]), weights), rows.shape[1], self._generator()
        prior = _prior_if_short(joint) if self.reg_covar is None else None
        fit = self._search(
            joint, self._joint_names(y, targets.shape[1]), rng, reg=self.reg_covar, prior=prior
        )
        self.model_, self.conditional_ = fit.model, fit.model.conditional(range(d))
        if not np.array_equal(self.n_components, 1) if self.calibrate is None else self.calibrate:
            self._calibrations = calibrate(fit, joint, d, rng)
        return self

    def _inputs(self, X: Any) -> Any:
        return self._table(X) if self._learned else self._fitted_rows(X)

    def _joint_names(self, y: Any, outputs: int) -> Names:
        labels = column_names(y) or []
        if not (labels and all(label and isinstance(label, str) for label in labels)):
            labels = ["y"] if outputs == 1 else [f"y{j}" for j in range(outputs)]
        names = self._names and (*self._names, *labels)
        return names if names and len(set(names)) == len(names) else None

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The expected targets, shaped like y, and on request their standard deviations."""
        rows = self._inputs(X)
        means: Floats = self.conditional_.mean(rows).reshape(-1, *self._target_shape)
        return (means, self.conditional_.std(rows).reshape(means.shape)) if return_std else means

    def predict_quantiles(self, X: Any, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Floats:
        """The targets' quantiles: the shape of y, and a last axis for ``quantiles`` unless it is one number."""
        rows, levels = self._inputs(X), checks.probabilities(quantiles, "quantiles").ravel()
        if self._calibrations:
            calibrations = map(LevelCorrection._make, self._calibrations)
            targets = zip(each_target(self.model_, rows.shape[1]), calibrations, strict=True)
            found = np.hstack([target.quantile(rows, own.levels(levels)) for target, own in targets])
        else:
            found = self.conditional_.quantile(rows, levels)
        return found.reshape(len(rows), *self._target_shape, *np.shape(quantiles))


def _prior_if_short(rows: RowBlock) -> Prior | None:
    """With no more distinct rows than columns, maximum likelihood leaves the slopes to rounding."""
    used, d = rows.values[rows.used], rows.values.shape[1]
    if len(used) > 20 * d or len(np.unique(used, axis=0)) > d:
        return None
    survey = choose().survey(rows)
    spread = (survey.squares > 0) & (survey.squares < np.inf)
    return Prior(dof=d, scale=np.divide(survey.squares, survey.observed, out=np.ones(d), where=spread))
