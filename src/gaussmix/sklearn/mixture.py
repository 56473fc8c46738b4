"""The fit that ``GaussianMixture`` and ``BayesianGaussianMixture`` share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gaussmix._types import Floats, Ints, Names, Rows
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate
from gaussmix.engine.loop import State, expect, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.likelihood import Regulariser
from gaussmix.errors import CollapseWarning, warn
from gaussmix.search.problem import require_room
from gaussmix.sklearn.estimator import Estimator, Random, fitting, frequencies
from gaussmix.sklearn.parameters import ArrayLayout, MixtureParameters, overridden_hooks
from gaussmix.sklearn.starts import Initialiser
from gaussmix.sources.base import ArraySource

# The lower bound of a step, from the states before and after it.
Bound = Callable[[State, State], float]

_ILL_DEFINED = (
    "A component has an ill-defined empirical covariance: its rows are too few, or lie in a plane. "
    "Raise reg_covar, or lower n_components."
)


class _Initialisation(NamedTuple):
    """How one initialisation ended: its last lower bound, or −inf, and that of each step."""

    state: State
    bound: float
    bounds: list[float]
    converged: bool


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
    def _rule(self, starts: Initialiser, regulariser: Regulariser) -> tuple[Rule, Bound]:
        """The M-step, and the lower bound that it reports."""

    def _start(self, starts: Initialiser, rule: Rule, rng: Random) -> Estimate:
        return rule.update(starts.draw(self.init_params, rng), np.empty((1, 0)))

    def _working_rows(self, rows: Rows) -> Rows:
        return rows

    def _keep(self, estimate: Estimate, rule: Any, layout: ArrayLayout, dtype: np.dtype[Any]) -> None:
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
        layout = ArrayLayout(self.covariance_type, self.n_components, rows.shape[1])
        source = self._source(self._working_rows(rows), frequencies(sample_weight, len(rows)))
        require_room(layout.k, layout.d, layout.family.form)
        with blas_kept_aside(layout.d):
            starts = Initialiser(source, layout)
            rule, bound = self._rule(starts, self._regulariser(starts))
            if self._can_go_on(layout, names):
                start = expect(source, self._as_estimate(rule))
                # The same parameters give the same log-likelihood only on the same data.
                same = math.isclose(start.loglik[0], self._last.loglik, rel_tol=1e-12)
                best = self._run(0, source, rule, bound, start, self._last.bound if same else -math.inf)
            else:
                rng = self._random()
                firsts = (self._first_state(starts, rule, rng) for _ in range(self.n_init))
                runs = (self._run(number, source, rule, bound, first) for number, first in enumerate(firsts))
                best = max(runs, key=lambda ran: ran.bound)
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

    def _regulariser(self, starts: Initialiser) -> Regulariser:
        if self.reg_covar or starts.layout.kind in ("full", "tied"):
            return Regulariser.adding(float(self.reg_covar), starts.layout.d, starts.backend)
        # scikit-learn goes on when a variance collapses after the start, since rounding keeps it above 0.
        return Regulariser(0.0, starts.rounding, starts.backend)

    def _first_state(self, starts: Initialiser, rule: Rule, rng: Random) -> State:
        start = self._start(starts, rule, rng)
        # Rounding can leave a singular covariance a positive pivot.
        if not self.reg_covar and starts.backend.factorize(start.covs.copy(), 2 * starts.rounding)[1].any():
            raise ValueError(_ILL_DEFINED)
        return expect(starts.source, start)

    def _run(
        self,
        number: int,
        source: ArraySource,
        rule: Rule,
        bound: Bound,
        state: State,
        last: float = -math.inf,
    ) -> _Initialisation:
        """The loop under scikit-learn's stopping rule, with its output. ``last`` is a warm start's lower bound."""
        bounds, converged, began, lap = [last], False, perf_counter(), perf_counter()

        def say(line: str, detail: str = "") -> None:
            if self.verbose:
                print(line + detail if self.verbose > 1 else line)

        def stop(step: int, after: State) -> bool:
            nonlocal state, converged, lap
            bounds.append(bound(state, _finite(after)))
            state, converged = after, bool(abs(change := bounds[-1] - bounds[-2]) < self.tol)
            if self.verbose and step % self.verbose_interval == 0:
                earlier, lap = lap, perf_counter()
                say(f"  Iteration {step}", f"\t time lapse {lap - earlier:.5f}s\t ll change {change:.5f}")
            return converged

        say(f"Initialization {number}")
        if not self.max_iter:
            return _Initialisation(_finite(state), -math.inf, [], False)
        run(source, rule, _finite(state), max_iter=self.max_iter, accelerate=False, watch=stop)
        say(
            f"Initialization {'converged' if converged else 'did not converge'}.",
            f" time lapse {perf_counter() - began:.5f}s\t lower bound {bounds[-1]:.5f}.",
        )
        return _Initialisation(state, bounds[-1], bounds[1:], converged)

    def _can_go_on(self, layout: ArrayLayout, names: Names) -> bool:
        """A warm start needs parameters of the same kind, for the same columns."""
        if not (self.warm_start and hasattr(self, "converged_") and self._layout() == layout):
            return False
        return (names is None or self._names in (None, names)) and self._last.structure == self._structure

    @property
    def _last(self) -> LastFit:
        """Parameters that were assigned by hand stand on no rows."""
        return LastFit(*getattr(self, "_last_fit", (self._structure, 0.0)))

    def _as_estimate(self, rule: Rule) -> Estimate:
        return Estimate.of(self.model_, rule.form)


def _finite(state: State) -> State:
    if state.objective[0] > -np.inf:
        return state
    if state.estimate.status.any():
        raise ValueError(_ILL_DEFINED)
    raise ValueError("The log-likelihood overflowed. Check X and the starting parameters for extreme values.")
