"""scikit-learn's stopping rule, lower bounds and verbose output, as a callback of the EM loop."""

from collections.abc import Callable
from time import perf_counter

import numpy as np

from gaussmix.engine.loop import State, run
from gaussmix.engine.rule import Rule
from gaussmix.sources.base import Source

# The lower bound of a step, from the states before and after it.
Bound = Callable[[State, State], float]


class Iterations:
    """One initialisation's run.

    Attributes:
        state: The latest state.
        bounds: The lower bound of each step.
        bound: The last of them, or −inf.
    """

    state: State

    def __init__(self, number: int, bound_of: Bound, tol: float, verbose: int, interval: int) -> None:
        self._bound_of, self._tol, self._verbose, self._interval = bound_of, tol, verbose, interval
        self.bounds: list[float] = []
        self.bound, self.converged = -np.inf, False
        self._began = self._lap = perf_counter()
        self._say(f"Initialization {number}")

    def run(self, source: Source, rule: Rule, start: State, earlier_bound: float, max_iter: int) -> None:
        self.state = _sound(start)
        if max_iter:
            self.bound = earlier_bound
            run(source, rule, start, max_iter=max_iter, accelerate=False, watch=self._stop)
            self._say(
                f"Initialization {'converged' if self.converged else 'did not converge'}.",
                f" time lapse {perf_counter() - self._began:.5f}s\t lower bound {self.bound:.5f}.",
            )

    def _stop(self, step: int, state: State) -> bool:
        bound = self._bound_of(self.state, _sound(state))
        change, self.bound, self.state = bound - self.bound, bound, state
        self.bounds.append(bound)
        self.converged = bool(abs(change) < self._tol)
        if self._verbose and step % self._interval == 0:
            lap, self._lap = self._lap, perf_counter()
            self._say(f"  Iteration {step}", f"\t time lapse {self._lap - lap:.5f}s\t ll change {change:.5f}")
        return self.converged

    def _say(self, line: str, detail: str = "") -> None:
        if self._verbose:
            print(line + detail if self._verbose > 1 else line)


def ill_defined() -> ValueError:
    return ValueError(
        "A component has an ill-defined empirical covariance: its rows are too few, or lie in a plane. "
        "Raise reg_covar, or lower n_components."
    )


def _sound(state: State) -> State:
    if state.objective[0] > -np.inf:
        return state
    if state.estimate.status.any():
        raise ill_defined()
    raise ValueError("The log-likelihood overflowed. Check X and the starting parameters for extreme values.")
