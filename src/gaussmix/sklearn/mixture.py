"""The fit that ``GaussianMixture`` and ``BayesianGaussianMixture`` share."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gaussmix._types import Floats, Ints, Names, Rows
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate
from gaussmix.engine.loop import expect
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.likelihood import Regulariser
from gaussmix.errors import CollapseWarning, warn
from gaussmix.search.problem import require_room
from gaussmix.sklearn.estimator import Estimator, Random, fitting, frequencies
from gaussmix.sklearn.iterations import Bound, Iterations, ill_defined
from gaussmix.sklearn.layout import Layout
from gaussmix.sklearn.parameters import MixtureParameters
from gaussmix.sklearn.private import overridden_hooks
from gaussmix.sklearn.starts import Starts
from gaussmix.sources.base import ArraySource


class LastFit(NamedTuple):
    """What a warm start or ``partial_fit`` asks of the fit before it. ``total`` is the weight of its rows."""

    structure: tuple[str, ...]
    total: float
    loglik: float = math.nan
    bound: float = -math.inf
    stream: Any = None


def not_on_its_loop(estimator: Estimator, hooks: list[str], what: str) -> ValueError:
    return ValueError(
        f"{type(estimator).__name__} overrides {', '.join(hooks)}, so it runs on scikit-learn's own loop, "
        f"which has no {what}. Do without one of the two."
    )


class MixtureEstimator(MixtureParameters, ABC):
    """It stands in front of scikit-learn's class, and gives way to it where a step of that one's loop is overridden."""

    n_components: int
    tol: float
    reg_covar: float
    max_iter: int
    n_init: int
    init_params: str
    warm_start: bool
    verbose: int
    verbose_interval: int

    @abstractmethod
    def _rule(self, starts: Starts, regulariser: Regulariser) -> tuple[Rule, Bound]:
        """The M-step, and the lower bound that it reports."""

    def _start(self, starts: Starts, rule: Rule, rng: Random) -> Estimate:
        return rule.update(starts.draw(self.init_params, rng), np.empty((1, 0)))

    def _working_rows(self, rows: Rows) -> Rows:
        return rows

    def _keep(self, estimate: Estimate, rule: Any, layout: Layout, dtype: np.dtype[Any]) -> None:
        self._publish(estimate, layout, dtype)

    @property
    def _structure(self) -> tuple[str, ...]:
        """The arguments that give the fitted attributes their meaning."""
        return (self.covariance_type,)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support, tags.input_tags.allow_nan = False, not overridden_hooks(self)
        return tags

    def _replaces(self, method: str) -> bool:
        return method in vars(self) or getattr(type(self), method) is not getattr(MixtureEstimator, method)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to (n, d) rows, which may have gaps. A ``sample_weight`` of 2 means the row twice."""
        if self._replaces("fit_predict") and "_in_fit" not in vars(self):
            # As in scikit-learn, fit goes through a subclass's fit_predict. That may call fit in its turn.
            self._in_fit = True
            try:
                self.fit_predict(X, y, **({} if sample_weight is None else {"sample_weight": sample_weight}))
            finally:
                del self._in_fit
        elif hooks := overridden_hooks(self):
            self._fit_on_its_loop(X, y, sample_weight, hooks)
        else:
            self._fit_on_kernel(X, sample_weight)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Ints:
        """Fit, and return the most probable component of each row: (n,)."""
        if hooks := overridden_hooks(self):
            return self._fit_on_its_loop(X, y, sample_weight, hooks)
        labels: Ints = self._scores(self._fit_on_kernel(X, sample_weight), labels=True).labels
        return labels

    @fitting
    def _fit_on_its_loop(self, X: Any, y: Any, sample_weight: Any, hooks: list[str]) -> Ints:
        if sample_weight is not None:
            raise not_on_its_loop(self, hooks, "sample_weight")
        if isinstance(self.random_state, np.random.Generator):
            raise not_on_its_loop(self, hooks, "Generator as random_state")
        if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
            raise not_on_its_loop(self, hooks, "masked cells")
        for stale in ("_exact", "_last_fit"):
            self.__dict__.pop(stale, None)
        labels: Ints = super().fit_predict(X, y)
        return labels

    @fitting
    def _fit_on_kernel(self, X: Any, sample_weight: Any) -> Rows:
        names = self._names
        rows = self._read(X, reset=True, fewest=2)
        layout = Layout(self.covariance_type, self.n_components, rows.shape[1])
        source = self._source(self._working_rows(rows), frequencies(sample_weight, len(rows)))
        require_room(layout.k, layout.d, layout.family.form)
        with blas_kept_aside(layout.d):
            starts = Starts(source, layout)
            rule, bound = self._rule(starts, self._regulariser(starts))
            if self._can_go_on(layout, names):
                best = self._go_on(source, rule, bound)
            else:
                rng = self._random()
                runs = (self._run_afresh(number, starts, rule, bound, rng) for number in range(self.n_init))
                best = max(runs, key=lambda run: run.bound)
        self._keep(best.state.estimate, rule, layout, rows.dtype)
        self._record(best.bounds, best.converged)
        self._last_fit = LastFit(
            self._structure, source.survey.total, float(best.state.loglik[0]), best.bound
        )
        if self.max_iter and not best.converged:
            warn(
                f"Best performing initialization did not converge in {self.max_iter} steps. "
                "Raise max_iter or tol, or try another start.",
                ConvergenceWarning,
            )
        if not self.reg_covar and best.state.estimate.status.any():
            warn(
                "A component has collapsed onto one value. Raise reg_covar, or lower n_components.",
                CollapseWarning,
            )
        return rows

    def _record(self, bounds: list[float], converged: bool) -> None:
        number = self.means_.dtype.type
        self.converged_, self.n_iter_ = converged, len(bounds)
        self.lower_bounds_ = list(map(number, bounds))
        self.lower_bound_ = number(bounds[-1] if bounds else -math.inf)

    def _source(self, rows: Rows, weights: Floats | None) -> ArraySource:
        source = ArraySource(RowBlock(rows, weights), self._names)
        if (n := source.survey.n_rows) < self.n_components:
            raise ValueError(
                f"Expected n_samples >= n_components, but there are {n} rows to fit and n_components is "
                f"{self.n_components}. Ask for fewer components."
            )
        if n == len(rows):
            return source
        # Rows that do not count must not sway the start either.
        used = source.rows.used
        return self._source(rows[used], None if weights is None else frequencies(weights[used], n))

    def _regulariser(self, starts: Starts) -> Regulariser:
        if self.reg_covar or starts.layout.kind in ("full", "tied"):
            return Regulariser.adding(float(self.reg_covar), starts.layout.d, starts.backend)
        # scikit-learn goes on when a variance collapses after the start, since rounding keeps it above 0.
        return Regulariser(0.0, starts.rounding, starts.backend)

    def _iterations(self, number: int, bound: Bound) -> Iterations:
        return Iterations(number, bound, self.tol, self.verbose, self.verbose_interval)

    def _run_afresh(self, number: int, starts: Starts, rule: Rule, bound: Bound, rng: Random) -> Iterations:
        iterations, start = self._iterations(number, bound), self._start(starts, rule, rng)
        # Rounding can leave a singular covariance a positive pivot.
        if not self.reg_covar and starts.backend.factorize(start.covs.copy(), 2 * starts.rounding)[1].any():
            raise ill_defined()
        iterations.run(starts.source, rule, expect(starts.source, start), -math.inf, self.max_iter)
        return iterations

    def _can_go_on(self, layout: Layout, names: Names) -> bool:
        """A warm start needs parameters of the same kind, for the same columns."""
        if not (self.warm_start and hasattr(self, "converged_") and self._layout() == layout):
            return False
        return (names is None or self._names in (None, names)) and self._last.structure == self._structure

    @property
    def _last(self) -> LastFit:
        """Parameters that were assigned by hand stand on no rows."""
        return LastFit(*getattr(self, "_last_fit", (self._structure, 0.0)))

    def _go_on(self, source: ArraySource, rule: Rule, bound: Bound) -> Iterations:
        iterations = self._iterations(0, bound)
        start = expect(source, self._as_estimate(rule))
        # The same parameters give the same log-likelihood only on the same data.
        same = math.isclose(start.loglik[0], self._last.loglik, rel_tol=1e-12)
        iterations.run(source, rule, start, self._last.bound if same else -math.inf, self.max_iter)
        return iterations

    def _as_estimate(self, rule: Rule) -> Estimate:
        return Estimate.of(self.model_, rule.form)
