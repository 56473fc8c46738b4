"""``GaussianMixture``: maximum likelihood by EM."""

from copy import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import mixture

from gaussmix._types import Floats, Rows
from gaussmix.backends.native import NativeBackend
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.fitting.stream.api import Stream
from gaussmix.models import checks
from gaussmix.models.covariances import of_precision
from gaussmix.sklearn.estimator import SEEDS, Random, RandomSeed, fitting, row_weights
from gaussmix.sklearn.mixture import Bound, LastFit, MixtureEstimator, not_on_its_loop
from gaussmix.sklearn.parameters import ArrayLayout, overridden_hooks, shaped
from gaussmix.sklearn.starts import Initialiser
from gaussmix.stats import criteria, log_weights


@dataclass(eq=False, repr=False)
class GaussianMixture(MixtureEstimator, mixture.GaussianMixture):  # type: ignore[misc]
    """scikit-learn's ``GaussianMixture``, with gaps, ``sample_weight`` and ``partial_fit``.

    Args:
        n_components: The number of components, k.
        covariance_type: "full" (k, d, d), "tied" (d, d), "diag" (k, d) or "spherical" (k,).
        tol: Stop when a step changes the mean log-likelihood by less than this.
        reg_covar: Added to each variance.
        max_iter: The most steps from each start.
        n_init: How many starts to try. The one with the highest lower bound wins.
        init_params: "kmeans", "k-means++", "random" or "random_from_data".
        weights_init: (k,), in place of the start's.
        means_init: (k, d). Weights and covariances that are not given come from the rows nearest each mean.
        precisions_init: Inverse covariances, in the shape of ``covariance_type``.
        random_state: An integer, a RandomState, a Generator, or None for NumPy's global state.
        warm_start: Whether ``fit`` goes on from the last fit.
        verbose: 1 prints the steps, and 2 adds times and gains.
        verbose_interval: The steps between two lines.

    Attributes:
        weights_: (k,).
        means_: (k, d).
        covariances_: In the shape of ``covariance_type``.
        precisions_: Their inverses.
        precisions_cholesky_: The upper-triangular U with precision U Uᵀ.
        converged_: Whether the best run met ``tol``.
        n_iter_: Its number of steps.
        lower_bounds_: Its mean log-likelihood before each M-step.
        lower_bound_: The last of those.

    >>> rows = [[0.0], [1.0], [10.0], [11.0]]
    >>> GaussianMixture(2, random_state=0).fit(rows).means_.round(6)
    array([[10.5],
           [ 0.5]])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = mixture.GaussianMixture._parameter_constraints | {
        "random_state": SEEDS
    }

    n_components: int = 1
    _: KW_ONLY
    covariance_type: str = "full"
    tol: float = 1e-3
    reg_covar: float = 1e-6
    max_iter: int = 100
    n_init: int = 1
    init_params: str = "kmeans"
    weights_init: Any = None
    means_init: Any = None
    precisions_init: Any = None
    random_state: RandomSeed = None
    warm_start: bool = False
    verbose: int = 0
    verbose_interval: int = 10

    def _rule(self, starts: Initialiser, regulariser: Regulariser) -> tuple[Rule, Bound]:
        total = starts.source.survey.total
        rule = MaximumLikelihood(starts.layout.family, regulariser)
        return rule, lambda before, after: float(before.loglik[0]) / total

    def _start(self, starts: Initialiser, rule: Rule, rng: Random) -> Estimate:
        layout, (_, k, d) = starts.layout, starts.layout
        given: dict[str, Any] = {}
        if self.weights_init is not None:
            weights = checks.mixing_weights(shaped(self.weights_init, "weights_init", (k,)))[None]
            given |= {"weights": weights, "log_weights": log_weights(weights)}
        if self.precisions_init is not None:
            covs, factors = _inverted(layout.definite(self.precisions_init, "precisions_init"))
            given |= {"covs": covs, "factors": factors, "status": np.zeros(covs.shape[:2], np.int8)}
        if self.means_init is None:
            return super()._start(starts, rule, rng)._replace(**given)
        given["means"] = shaped(self.means_init, "means_init", (k, d))[None]
        if "weights" in given and "covs" in given:
            return Estimate(**given, penalty=np.zeros(1), memory=np.empty((1, 0)), form=layout.family.form)
        moments = starts.around(given["means"][0], self.init_params, rng)
        return rule.update(moments, np.empty((1, 0)))._replace(**given)

    @fitting
    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, forgetting: float = 0.0
    ) -> Self:
        """Learn from one more chunk of rows, by :class:`gaussmix.Stream`. After ``fit``, it goes on from that fit.

        ``forgetting`` is the share of the past that each new row wipes out. ``lower_bound_`` becomes the
        chunk's mean log-likelihood, and ``n_iter_`` is 1.
        """
        if hooks := overridden_hooks(self):
            raise not_on_its_loop(self, hooks, "partial_fit")
        rows = self._read(X, reset=not hasattr(self, "means_"))
        weights = row_weights(sample_weight, len(rows))
        layout = ArrayLayout(self.covariance_type, self.n_components, rows.shape[1])
        dtype = getattr(getattr(self, "means_", rows), "dtype", rows.dtype)
        settings = layout, self.reg_covar, forgetting
        known, stream = self._last.stream or (None, None)
        if stream is None or known != settings or not all(map(self._is_untouched, self._exact)):
            stream = self._new_stream(rows, weights, layout, forgetting)
        stream = copy(stream).update(rows, weights)
        self._publish(Estimate.of(stream.model, layout.family.form), layout, dtype)
        loglik, total = self._loglik(rows, weights)
        self._record([loglik / total] if total else [], converged=False)
        total += self._last.total * (1 - forgetting) ** len(rows)
        self._last_fit = LastFit(self._structure, total, stream=(settings, stream))
        return self

    def _new_stream(
        self, rows: Rows, weights: Floats | None, layout: ArrayLayout, forgetting: float
    ) -> Stream:
        start = None
        if hasattr(self, "means_"):
            if self._layout() != layout or self._last.structure != self._structure:
                raise ValueError(
                    "n_components, covariance_type or the columns have changed since the last fit. "
                    "Change them back, or start again with fit or on a clone."
                )
            start = self.model_
        elif any(given is not None for given in (self.weights_init, self.means_init, self.precisions_init)):
            starts = Initialiser(self._source(rows, weights), layout)
            rule = self._rule(starts, self._regulariser(starts))[0]
            start = self._start(starts, rule, self._random()).mixture(slice(None), self._names)
        return Stream(
            layout.k,
            covariance=layout.kind,
            forgetting=forgetting,
            init=start,
            init_weight=self._last.total,
            reg=self.reg_covar,
            seed=self._generator(),
        )

    def _n_parameters(self) -> int:
        # StepMix calls this on objects of its own, which have only the public attributes.
        _, k, d = layout = ArrayLayout(self.covariance_type, *np.shape(self.means_))
        return MaximumLikelihood(layout.family, Regulariser.adding(0, d, NativeBackend())).n_parameters(k, d)

    def _loglik(self, rows: Rows, weights: Floats | None, logpdf: Rows | None = None) -> tuple[float, float]:
        """The total log-likelihood and weight of the rows that count."""
        counted = RowBlock(rows, weights).frequencies
        logpdf = np.where(counted > 0, self._scores(rows).logpdf if logpdf is None else logpdf, 0)
        return float((counted * logpdf).sum()), float(counted.sum())

    def _criteria(self, X: Any, sample_weight: Any) -> dict[str, float]:
        rows = self._fitted_rows(X)
        logpdf = self.score_samples(X) if overridden_hooks(self) or self._replaces("score_samples") else None
        loglik, total = self._loglik(rows, row_weights(sample_weight, len(rows)), logpdf)
        if not total:
            raise ValueError("Every row is empty or has weight 0. Pass at least one row with a value.")
        return criteria(loglik, 0.0, self._n_parameters(), total)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """The Bayesian information criterion on these rows. Lower is better."""
        return self._criteria(X, sample_weight)["bic"]

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """The Akaike information criterion on these rows. Lower is better."""
        return self._criteria(X, sample_weight)["aic"]


def _inverted(precisions: Floats) -> tuple[Floats, Floats]:
    """The covariances and precision Cholesky factors of a stack of precisions."""
    if precisions.ndim == 3:
        return 1 / precisions, np.sqrt(precisions)
    spreads = [of_precision(matrix[None], None) for matrix in precisions[0]]
    return np.stack([s.covs for s in spreads], axis=1), np.stack([s.factors for s in spreads], axis=1)
