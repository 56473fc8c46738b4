"""``MixtureRegressor``: a mixture of the inputs and targets together, conditioned on the inputs."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import check_array, check_consistent_length

from gaussmix._types import Floats, Names
from gaussmix.distributions import Conditional
from gaussmix.fitting.inference.supervised import prior_if_short
from gaussmix.sklearn.estimator import NOT_NEGATIVE, RandomSeed, fitting, frequencies, required
from gaussmix.sklearn.searching import SearchingEstimator
from gaussmix.tables import RowBlock, column_names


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

    Attributes:
        model_: The Mixture of the columns of X, then those of y.
        conditional_: Its :class:`gaussmix.Conditional` of y given X, which also has modes, intervals and draws.

    >>> x = np.linspace(-3, 3, 300)
    >>> y = np.abs(x) + np.random.default_rng(0).normal(0, 0.1, 300)
    >>> MixtureRegressor(2).fit(x[:, None], y).predict([[-2], [1]]).round(1)
    array([2., 1.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = SearchingEstimator._parameter_constraints | {
        "reg_covar": [None, NOT_NEGATIVE]
    }

    n_components: Any = None
    _: KW_ONLY
    covariance_type: Any = "full"
    reg_covar: float | None = None
    effort: float = 1.0
    random_state: RandomSeed = 0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to (n, d) inputs and (n,) or (n, outputs) targets."""
        rows = self._read(X, reset=True)
        targets = check_array(required(y, self), dtype=np.float64, ensure_2d=False, input_name="y")
        check_consistent_length(rows, targets)
        self._target_shape = targets.shape[1:]
        joint = RowBlock(np.column_stack([rows, targets]), frequencies(sample_weight, len(rows)))
        names = self._joint_names(y, targets[0].size)
        prior = prior_if_short(joint) if self.reg_covar is None else None
        self.model_ = self._search(joint, names, self._generator(), reg=self.reg_covar, prior=prior)
        self.conditional_: Conditional = self.model_.conditional(range(rows.shape[1]))
        return self

    def _joint_names(self, y: Any, outputs: int) -> Names:
        labels = column_names(y) or []
        if not (labels and all(label and isinstance(label, str) for label in labels)):
            labels = ["y"] if outputs == 1 else [f"y{j}" for j in range(outputs)]
        names = self._names and (*self._names, *labels)
        return names if names and len(set(names)) == len(names) else None

    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The expected targets, shaped like y, and on request their standard deviations."""
        rows = self._fitted_rows(X)
        means = self.conditional_.mean(rows).reshape(-1, *self._target_shape)
        if not return_std:
            return means
        return means, np.sqrt(self.conditional_.cov(rows).diagonal(axis1=1, axis2=2)).reshape(means.shape)

    def predict_quantiles(self, X: Any, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Floats:
        """The targets' quantiles: the shape of y, and a last axis for ``quantiles`` unless it is one number."""
        rows = self._fitted_rows(X)
        return self.conditional_.quantile(rows, quantiles).reshape(
            len(rows), *self._target_shape, *np.shape(quantiles)
        )
