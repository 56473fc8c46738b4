"""``MixtureClassifier``: a mixture for each class, and Bayes' rule between them."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from gaussmix._types import Floats, Mask
from gaussmix.backends import choose
from gaussmix.data import RowBlock
from gaussmix.data.arrays import as_cells
from gaussmix.data.levels import plain
from gaussmix.engine.rules.prior import Prior
from gaussmix.errors import column_label
from gaussmix.fitting.api import fit
from gaussmix.fitting.selection.api import select
from gaussmix.models.mixture import as_mixture
from gaussmix.sklearn.estimator import NOT_NEGATIVE, RandomSeed, fitting, frequencies, in_order, required
from gaussmix.sklearn.learned import SearchingEstimator, varying
from gaussmix.sources.base import ArraySource
from gaussmix.stats import Survey, log_weights


@dataclass(eq=False, repr=False)
class MixtureClassifier(ClassifierMixin, SearchingEstimator):  # type: ignore[misc]
    """Mixture discriminant analysis. X may have gaps.

    Args:
        n_components: The components of each class: a number, or several to choose from by BIC. None means 1 to 9.
        covariance_type: A family of :func:`gaussmix.fit`, a list to choose from, or "all".
        shrinkage: Each component's scatter gains this many rows a column of the variances within classes,
            so that a small class or a constant column does no harm. 0 is maximum likelihood.
        effort: How hard to search for the best optimum, as in :func:`gaussmix.fit`.
        random_state: An integer, a RandomState, a Generator or None.
        choose: "steady" or "likelihood": which optimum to take, as in :func:`gaussmix.fit`.
        unlabelled: Whether None, NaN and −1 in y mark rows of unknown class, which then help to fit the classes.
            Each class is one component of a single mixture, so a family such as "tied" holds across them.
        options: Further keywords of :func:`gaussmix.fit`, such as ``{"tails": "t"}``.
        learn: Whether to use :func:`gaussmix.learn` in place of the mixtures. A frame may then hold text and dates.

    Attributes:
        classes_: (classes,).
        class_prior_: (classes,). Each one's share of the rows.
        models_: A Mixture for each.
        model_: With ``learn``, in their place, the TableModel of X and of the position of y in ``classes_``.

    >>> x = np.random.default_rng(0).normal(size=300) + np.repeat([-10, 0, 10], 100)
    >>> fitted = MixtureClassifier().fit(x[:, None], np.repeat(["outer", "inner", "outer"], 100))
    >>> fitted.predict([[-9], [1], [9]]).tolist()
    ['outer', 'inner', 'outer']
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = SearchingEstimator._parameter_constraints | {
        "shrinkage": [NOT_NEGATIVE],
        "unlabelled": ["boolean"],
    }

    n_components: Any = None
    _: KW_ONLY
    covariance_type: Any = "full"
    shrinkage: float = 1.0
    effort: float = 1.0
    random_state: RandomSeed = 0
    choose: str = "steady"
    learn: bool = False
    options: dict[str, Any] | None = None
    unlabelled: bool = False

    @fitting
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit to (n, d) rows and their (n,) classes."""
        self._forget()
        sample_weight = in_order(sample_weight, X, y)
        rows = (self._table if self.learn else self._read)(X, reset=True)
        if self.unlabelled:
            return self._fit_partly_labelled(rows, required(y, self), sample_weight)
        labels = column_or_1d(
            check_array(required(y, self), dtype=None, ensure_2d=False, input_name="y"), warn=True
        )
        check_consistent_length(rows, labels)
        check_classification_targets(labels)
        weights = frequencies(sample_weight, len(rows))
        weights = np.ones(len(rows)) if weights is None else weights
        self.classes_ = np.unique(labels[weights > 0])
        members = [labels == label for label in self.classes_]
        self.class_prior_ = np.array([weights[own].sum() for own in members]) / weights.sum()
        if self.learn:
            codes = self.classes_.searchsorted(labels).clip(max=len(members) - 1)
            self._conditional = self._learn_targets(rows, codes[:, None], weights, "categorical")
        else:
            self._fit_classes(RowBlock(rows, weights), members)
        return self

    def _fit_partly_labelled(self, values: Any, y: Any, sample_weight: Any) -> Self:
        if self.learn or self.n_components not in (None, 1):
            raise ValueError("unlabelled fits one component a class. Leave out learn and n_components.")
        given = column_or_1d(as_cells(y, "y"), warn=True)
        check_consistent_length(values, given)
        rows = RowBlock(values, frequencies(sample_weight, len(values)))
        known = rows.used & np.array([plain(label) not in (None, -1) for label in given.tolist()])
        if not known.any():
            raise ValueError("No row has a class. Label at least one row of each.")
        check_classification_targets(labels := np.array(given[known].tolist()))
        codes = np.full(len(rows), np.nan)
        self.classes_, codes[known] = np.unique(labels, return_inverse=True)
        source, k = ArraySource(rows, self._names), len(self.classes_)
        self._varying = varying(source.survey)
        options: dict[str, Any] = {"labels": codes} | self._options(self._generator())
        # The labelled rows may be too few to show the spread within classes, so a first fit finds it.
        first = fit(source, k, covariance="diag", **options).model.predict(values)
        surveys = [choose().survey(rows[np.where(known, codes, first) == j]) for j in range(k)]
        prior = _within_class_prior(source.survey, surveys, self.shrinkage)
        options.setdefault("prior", prior)
        model: Any = select(source, k, covariance=self.covariance_type, **options).best.model
        self.class_prior_ = model.weights
        self.models_: list[Any] = [as_mixture(part) for part in model]
        return self

    def _fit_classes(self, rows: RowBlock, members: list[Mask]) -> None:
        whole = ArraySource(rows, self._names).survey
        surveys = [choose().survey(rows[own]) for own in members]
        for label, survey in zip(self.classes_.tolist(), surveys, strict=True):
            if not survey.observed.all():
                column = column_label(int(survey.observed.argmin()), self._names)
                raise ValueError(
                    f"Class {label!r} has no value in {column}. Leave that column out, or impute it."
                )
            self._require_rows(self.n_components, survey.n_rows, f"class {label!r} has ")
        self._varying, rng = varying(whole), self._generator()
        prior = _within_class_prior(whole, surveys, self.shrinkage)
        shared = {"prior": prior, "weight_kind": "counts" if whole.whole_weights else "sampling"}
        self.models_ = [self._search(rows[own], self._names, rng, **shared).model for own in members]

    def predict_log_proba(self, X: Any) -> Floats:
        """The log probability of each class: (n, d) to (n, classes)."""
        if self._learned:
            (target,) = self._conditional.free
            found = self._conditional.probabilities(self._table(X), target)
            # A very rare class may be in none of the rows that were kept of a large table.
            probabilities = np.zeros((len(found), len(self.classes_)))
            probabilities[:, list(self.model_.levels[target])] = found
            return log_weights(probabilities)
        rows = self._fitted_rows(X)
        if not self._varying.all():
            rows = np.where(self._varying | np.isinf(rows), rows, np.nan)
        joint = np.column_stack([model.logpdf(rows) for model in self.models_]) + log_weights(
            self.class_prior_
        )
        if not (scored := joint.max(axis=1) > -np.inf).all():
            raise ValueError(
                f"Row {scored.argmin()} is so far from every class that its distance overflows. Check it."
            )
        return np.asarray(log_softmax(joint, axis=1))

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class: (n, d) to (n, classes)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class: (n, d) to (n,)."""
        best = self.predict_log_proba(X).argmax(axis=1)
        labels: NDArray[Any] = self.classes_[best]
        return labels


def _within_class_prior(whole: Survey, classes: list[Survey], shrinkage: float) -> Prior | None:
    """It adds ``shrinkage`` rows a column of the variances within classes to each scatter."""
    within, d = np.sum([survey.squares for survey in classes], axis=0) / whole.observed, len(whole.mean)
    variances = np.where(varying(whole), np.maximum(within, 1e-12 * whole.variance), 1.0)
    return Prior(dof=d, scale=shrinkage * d * variances) if shrinkage else None
