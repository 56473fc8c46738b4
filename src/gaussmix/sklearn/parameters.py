"""A mixture estimator's fitted attributes, and the methods that read them.

Users edit and assign those attributes, so they are read afresh at each call. While one is untouched, the
float64 value that it was rounded from stands in for it.
"""

import functools
from inspect import isfunction
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn import mixture
from sklearn.utils.validation import check_is_fitted

from gaussmix._types import Floats, Ints, Rows
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate
from gaussmix.engine.rules.families import Family
from gaussmix.errors import require_memory
from gaussmix.models import Mixture, checks
from gaussmix.models.covariances import of_covariances, upper_root
from gaussmix.models.scoring import score
from gaussmix.sklearn.estimator import Estimator, Method, frequencies
from gaussmix.stats import Components, Scores, log_weights


class ArrayLayout(NamedTuple):
    """k components in d columns, with covariances of one of the four kinds."""

    kind: str
    k: int
    d: int

    @property
    def family(self) -> Family:
        return Family.named(self.kind, self.d)

    @property
    def shape(self) -> tuple[int, ...]:
        kind, k, d = self
        return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]

    def compact(self, stack: Floats) -> Floats:
        """A stack's first model, in scikit-learn's shape."""
        own = (
            stack[0, :1] if self.kind == "tied" else stack[0, :, 0] if self.kind == "spherical" else stack[0]
        )
        return own.reshape(self.shape)

    def stack(self, values: Any, name: str) -> Floats:
        """Check values in scikit-learn's shape, and return them as a batch of one."""
        kind, k, d = self
        numbers = shaped(values, name, self.shape)
        if d == 1 or kind == "spherical":
            return np.broadcast_to(numbers.reshape(-1, 1), (1, k, d)).copy()
        return numbers[None, None] if kind == "tied" else numbers[None]

    def definite(self, values: Any, name: str) -> Floats:
        """As ``stack``, for matrices that must be symmetric and positive definite."""
        stack = self.stack(values, name)
        of_covariances(stack[0], None, name)
        return stack / 2 + stack.mT / 2 if stack.ndim == 4 else stack

    def factors(self, values: Any, name: str) -> Floats:
        """As ``stack``, for any square roots of the precisions. NumPy's Cholesky factors are lower triangular."""
        stack = self.stack(values, name)
        if stack.ndim == 4 and (np.tril(stack, -1).any() or stack.diagonal(axis1=2, axis2=3).min() < 0):
            stack = np.ascontiguousarray(upper_root(stack))
        if not (stack if stack.ndim == 3 else stack.diagonal(axis1=2, axis2=3)).min() > 0:
            raise ValueError(f"{name} is not the factor of a precision. Its diagonal must be above 0.")
        return stack


def shaped(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """A finite float64 copy."""
    numbers = checks.finite(values, name)
    if numbers.shape != shape:
        raise ValueError(
            f"{name} has shape {numbers.shape}. These components, columns and covariance_type need {shape}."
        )
    return numbers


def _hooks(estimator: type) -> dict[str, Any]:
    """The private steps of its loop, in whichever version is installed. Our criteria call ``_n_parameters`` too."""
    return {
        name: getattr(estimator, name)
        for owner in estimator.__mro__
        if owner.__module__.startswith("sklearn.mixture.")
        for name, member in vars(owner).items()
        if isfunction(member) and name[0] == "_" and name[1] != "_" and name != "_n_parameters"
    }


_EM_HOOKS, _VARIATIONAL_HOOKS = _hooks(mixture.GaussianMixture), _hooks(mixture.BayesianGaussianMixture)


def overridden_hooks(estimator: Any) -> list[str]:
    """The steps of scikit-learn's loop that a subclass, a mixin, a patch or the instance itself has replaced."""
    hooks = _EM_HOOKS if isinstance(estimator, mixture.GaussianMixture) else _VARIATIONAL_HOOKS
    kind, own = type(estimator), vars(estimator)
    return [name for name, hook in hooks.items() if name in own or getattr(kind, name) is not hook]


def unless_overridden(method: Method) -> Method:
    """Where a step of scikit-learn's loop is overridden, only its own method is sure to mean the same model."""

    @functools.wraps(method)
    def chosen(self: Any, *args: Any, **options: Any) -> Any:
        if overridden_hooks(self):
            return getattr(super(MixtureParameters, self), method.__name__)(*args, **options)
        return method(self, *args, **options)

    return cast(Method, chosen)


class MixtureParameters(Estimator):
    covariance_type: str
    _exact: dict[str, Floats]

    def _publish(self, estimate: Estimate, layout: ArrayLayout, dtype: np.dtype[Any]) -> None:
        self._exact = {
            "weights_": estimate.weights[0],
            "means_": estimate.means[0],
            "covariances_": layout.compact(estimate.covs),
            "precisions_cholesky_": layout.compact(estimate.factors),
        }
        for name, values in self._exact.items():
            setattr(self, name, values.astype(dtype))
        self.precisions_ = layout.compact(estimate.form.precisions(estimate.factors)).astype(dtype)

    def _is_untouched(self, name: str) -> bool:
        exact, shown = getattr(self, "_exact", {}).get(name), getattr(self, name, np.empty(0))
        return exact is not None and np.array_equal(shown, exact.astype(getattr(shown, "dtype", np.float64)))

    def _value(self, name: str) -> Any:
        return self._exact[name] if self._is_untouched(name) else getattr(self, name)

    def _layout(self) -> ArrayLayout:
        shape = np.shape(self.means_)
        if len(shape) != 2:
            raise ValueError(f"means_ has shape {shape}. Give it a row for each component.")
        return ArrayLayout(self.covariance_type, *shape)

    def _weights(self, k: int) -> Floats:
        weights = shaped(self._value("weights_"), "weights_", (k,))
        if weights.min() < 0 or not weights.any():
            raise ValueError(f"weights_ is {weights!r:.80}. None may be negative, and one must be positive.")
        return weights

    def _offsets(self, layout: ArrayLayout) -> Floats:
        """What is added to each component's log density: (1, k)."""
        return log_weights(self._weights(layout.k))[None]

    def _means(self) -> Floats:
        return checks.finite(self._value("means_"), "means_")

    def _factors(self, layout: ArrayLayout) -> Floats:
        if not hasattr(self, "precisions_cholesky_"):
            return self._factors_of_covariances(layout)
        return layout.factors(self._value("precisions_cholesky_"), "precisions_cholesky_")

    def _factors_of_covariances(self, layout: ArrayLayout) -> Floats:
        covs = layout.stack(self.covariances_, "covariances_")
        return of_covariances(covs[0], self._names, "covariances_").factors[None]

    def _components(self) -> Components:
        factors = self._factors(layout := self._layout())
        return Components(self._offsets(layout), self._means()[None], factors, Form.of(factors))

    def _mixture(self, factors: Floats, covs: Floats | None = None) -> Mixture:
        means = self._means()
        weights = self._weights(len(means))
        return Mixture._from_factors(weights / weights.sum(), means, covs, factors[0], self._names)

    @property
    def model_(self) -> Mixture:
        """The :class:`gaussmix.Mixture` of ``weights_``, ``means_`` and ``precisions_cholesky_``."""
        check_is_fitted(self)
        layout, covs = self._layout(), None
        if self._is_untouched("precisions_cholesky_"):
            covs = layout.stack(self._exact["covariances_"], "covariances_")[0]
        return self._mixture(self._factors(layout), covs)

    def _scores(self, rows: Rows, **wanted: bool) -> Scores:
        components = self._components()
        if rows.shape[1] != (d := components.means.shape[2]):
            raise ValueError(
                f"X has {rows.shape[1]} features, and means_ has {d}. Give both the same columns."
            )
        return score(rows, components, self._names, **wanted)

    def _rounded(self, values: Floats, rows: Rows) -> Rows:
        """Results are float32 where the rows and the model both are."""
        if rows.dtype != np.float32 or getattr(self.means_, "dtype", None) != np.float32:
            return values
        with np.errstate(over="ignore"):
            return values.astype(np.float32)

    @unless_overridden
    def score_samples(self, X: Any) -> Rows:
        """The log density of each row: (n, d) to (n,). A row's gaps are marginalised out."""
        rows = self._fitted_rows(X)
        return self._rounded(self._scores(rows).logpdf, rows)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of ``score_samples``."""
        scores = self.score_samples(X)
        weights = frequencies(sample_weight, len(scores))
        if weights is None:
            return float(scores.mean())
        return float(np.average(scores[weights > 0], 0, weights[weights > 0]))

    @unless_overridden
    def predict(self, X: Any) -> Ints:
        """The most probable component of each row: (n, d) to (n,)."""
        labels: Ints = self._scores(self._fitted_rows(X), labels=True).labels
        return labels

    @unless_overridden
    def predict_proba(self, X: Any) -> Rows:
        """The probability of each component given each row: (n, d) to (n, k)."""
        rows = self._fitted_rows(X)
        return self._rounded(self._scores(rows, posterior=True).posterior, rows)

    @unless_overridden
    def sample(self, n_samples: int = 1) -> tuple[Floats, Ints]:
        """Draw rows, (n, d), and the component of each, (n,). They come sorted by component."""
        model, n, rng = self.model_, checks.count(n_samples, "n_samples", 1), self._random()
        if hasattr(self, "covariances_") and not self._is_untouched("covariances_"):
            model = self._mixture(self._factors_of_covariances(self._layout()))
        k, d = model.means.shape
        require_memory(8.0 * n * (2 * d + 1), f"A sample of {n:,} rows", "Draw it a part at a time.")
        # NumPy's binomial draws jump as a probability crosses ½. Rounding puts equal weights on one side.
        weights = model.weights.astype(np.float32).astype(np.float64)
        counts = rng.multinomial(n, weights / weights.sum())
        rows = rng.standard_normal((n, d))
        for c, own in enumerate(np.split(rows, counts.cumsum()[:-1])):
            own[:] = model.means[c] + model._covariances.pick(c).colour(own.T[None])[0].T
        return rows, np.arange(k).repeat(counts)
