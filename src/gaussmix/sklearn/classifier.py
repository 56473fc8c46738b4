"""``MixtureClassifier``: a mixture for each class, and Bayes' rule between them."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from gaussmix._types import Floats
from gaussmix.backends import choose
from gaussmix.errors import column_label
from gaussmix.fitting.rules.prior import Prior
from gaussmix.sklearn.estimator import NOT_NEGATIVE, RandomSeed, fitting, frequencies, required
from gaussmix.sklearn.searching import SearchingEstimator
from gaussmix.sources.memory import ArraySource
from gaussmix.stats import Survey, log_weights
from gaussmix.tables import RowBlock


class MixtureClassifier(ClassifierMixin, SearchingEstimator):  # type: ignore[misc]
    """Mixture discriminant analysis. X may have gaps.

    Args:
        n_components: The components of each class: a number, or several to choose from by BIC. None means 1 to 9.
        covariance_type: A family of :func:`gaussmix.fit`, a list to choose from, or "all".
        shrinkage: Each component's scatter gains this many rows a column of the variances within classes,
            so that a small class or a constant column does no harm. 0 is maximum likelihood.
        effort: How hard to search for the best optimum, as in :func:`gaussmix.fit`.
        random_state: An integer, a RandomState, a Generator or None.

    Attributes:
        classes_: (classes,).
        class_prior_: (classes,). Each one's share of the rows.
        models_: A Mixture for each.

    >>> x = np.random.default_rng(0).normal(size=300) + np.repeat([-10, 0, 10], 100)
    >>> fitted = MixtureClassifier().fit(x[:, None], np.repeat(["outer", "inner", "outer"], 100))
    >>> fitted.predict([[-9], [1], [9]]).tolist()
    ['outer', 'inner', 'outer']
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = SearchingEstimator._parameter_constraints | {
        "shrinkage": [NOT_NEGATIVE]
    }

    def __init__(
        self,
        n_components: Any = None,
        *,
        covariance_type: Any = "full",
        shrinkage: float = 1.0,
        effort: float = 1.0,
        random_state: RandomSeed = 0,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.shrinkage = shrinkage
        self.effort = effort
        self.random_state = random_state

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to (n, d) rows and their (n,) classes."""
        rows = self._read(X, reset=True)
        labels = column_or_1d(
            check_array(required(y, self), dtype=None, ensure_2d=False, input_name="y"), warn=True
        )
        check_consistent_length(rows, labels)
        check_classification_targets(labels)
        weights = frequencies(sample_weight, len(rows))
        weights = np.ones(len(rows)) if weights is None else weights
        whole = ArraySource(RowBlock(rows, weights), self._names).survey
        self.classes_ = np.unique(labels[weights > 0])
        members = [labels == label for label in self.classes_]
        self.class_prior_ = np.array([weights[own].sum() for own in members]) / weights.sum()
        surveys = [choose().survey(RowBlock(rows, weights)[own]) for own in members]
        for label, survey in zip(self.classes_.tolist(), surveys, strict=True):
            if not survey.observed.all():
                column = column_label(int(survey.observed.argmin()), self._names)
                raise ValueError(
                    f"Class {label!r} has no value in {column}. Leave that column out, or impute it."
                )
            if isinstance(self.n_components, Integral) and int(self.n_components) > survey.n_rows:
                raise ValueError(
                    f"n_components is {self.n_components}, but class {label!r} has n_samples = {survey.n_rows}. "
                    "Ask for fewer components, or pass several to choose from."
                )
        # A column that never varies says nothing, on whatever scale.
        self._varying = whole.variance > np.square(1e-15 * whole.mean)
        prior, rng = self._prior(whole, surveys), self._generator()
        self.models_ = [
            self._search(rows[own], weights[own], self._names, rng, prior=prior) for own in members
        ]
        return self

    def _prior(self, whole: Survey, classes: list[Survey]) -> Prior | None:
        if not self.shrinkage:
            return None
        within = np.sum([survey.squares for survey in classes], axis=0) / whole.observed
        variances = np.where(self._varying, np.maximum(within, 1e-12 * whole.variance), 1.0)
        d = len(variances)
        return Prior(dof=d, scale=self.shrinkage * d * variances)

    def predict_log_proba(self, X: Any) -> Floats:
        """The log probability of each class: (n, d) to (n, classes)."""
        rows = self._fitted_rows(X)
        if not self._varying.all():
            rows = np.where(self._varying | np.isinf(rows), rows, np.nan)
        densities = np.column_stack([model.logpdf(rows) for model in self.models_])
        joint = densities + log_weights(self.class_prior_)
        if not (scored := joint.max(axis=1) > -np.inf).all():
            raise ValueError(
                f"Row {scored.argmin()} is so far from every class that its distance overflows. Check it."
            )
        logs: Floats = log_softmax(joint, axis=1)
        return logs

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class: (n, d) to (n, classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class: (n, d) to (n,)."""
        best = self.predict_log_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[best]
        return labels
