"""Cheap steps, over shortlists or on a sample, with exact passes between them."""

from collections.abc import Callable

import numpy as np

from gaussmix._types import Mask
from gaussmix.engine.acceleration import CYCLE
from gaussmix.engine.batch import overwrite
from gaussmix.engine.loop import Outcome, State, Stop, Trajectory, expect, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.strides import Strides
from gaussmix.sources.base import Source
from gaussmix.sources.shortlisted import Shortlisted

# The steps between checks, in whole cycles so that none falls within a leap's path.
_FIRST_ROUND, _LONGEST_ROUND, _GROWTH = 2 * CYCLE, 18 * CYCLE, 3
# Of a round's gain, the share that its lists hid. Below the first, rounds grow, and above the second they shrink.
_LITTLE_HIDDEN, _MUCH_HIDDEN = 0.1, 0.4
# Nats a row that even fresh lists may hide. A run that is to gain less ends on whole passes.
_FINEST = 1e-5


def run_with_shortcuts(
    source: Source, rule: Rule, start: State, max_iter: int, stop: Stop, strides: Callable[[], Strides | None]
) -> Outcome:
    """An accelerated run of one model from an exact ``start``. ``stop`` sees only exact states.

    Lists are used if the start's pass has made any, and else ``strides`` if it gives some.
    """
    has_lists = isinstance(source, Shortlisted) and not source.is_exact
    if not has_lists and (stride := strides()):
        # Lists may still be due, and nothing here would check them.
        source = source.whole if isinstance(source, Shortlisted) else source

        def ended(step: int, state: State, trajectory: Trajectory) -> Mask:
            return stop(step, state, trajectory) | stride.has_converged

        return run(source, rule, start, max_iter=max_iter, stop=ended, accelerate=True, stride=stride)
    check = _Checked(source, start, stop, max_iter) if isinstance(source, Shortlisted) else stop
    return run(source, rule, start, max_iter=max_iter, stop=check, accelerate=True)


class _Checked:
    """Now and then, and before any end, makes the loop's state exact and the lists new.

    ``stop`` is shown only exact states: between checks, the last one again.
    """

    def __init__(self, source: Shortlisted, start: State, stop: Stop, max_iter: int) -> None:
        self.source, self.exact, self.stop, self.max_iter = source, start, stop, max_iter
        self.is_cheap, self.length = not source.is_exact, _FIRST_ROUND
        self.due, self.seemed_done = _FIRST_ROUND if self.is_cheap else 1, False

    def __call__(self, step: int, state: State, trajectory: Trajectory) -> Mask:
        if not self.is_cheap or state.objective[0] == -np.inf:
            return self._after_whole_pass(step, state, trajectory)
        # A check just before the end would buy little.
        if self.seemed_done or step == self.max_iter or self.due <= step < self.max_iter - self.length // 2:
            return self._check(step, state, trajectory)
        self.seemed_done = bool(self.stop(step, self.exact, trajectory)[0])
        return np.zeros(1, bool)

    def _after_whole_pass(self, step: int, state: State, trajectory: Trajectory) -> Mask:
        """Components that overlap at the start may soon part, and looking costs only a few rows."""
        self.exact, self.is_cheap = state, not self.source.is_exact
        if self.is_cheap:
            self.due = step + self.length
        elif self.due <= step < self.max_iter - CYCLE:
            self.source.relist()
            self.due = min(CYCLE * step, step + _LONGEST_ROUND)
        return self.stop(step, state, trajectory)

    def _check(self, step: int, state: State, trajectory: Trajectory) -> Mask:
        if step < self.max_iter:
            self.source.relist()
        else:
            self.source.forget()
        exact, trail = expect(self.source, state.estimate), trajectory.trail[0]
        hidden = exact.objective[0] - state.objective[0]
        # With an added variance the objective may fall, which is no fault of the lists.
        gain = abs(exact.objective[0] - self.exact.objective[0])
        confirmed = self.seemed_done and hidden <= trail[-1] - trail[-1 - CYCLE]
        if hidden <= _LITTLE_HIDDEN * gain:
            self.length = min(self.length * _GROWTH, _LONGEST_ROUND)
        elif hidden > _MUCH_HIDDEN * gain:
            self.length = max(self.length // _GROWTH, _FIRST_ROUND)
        self.exact, self.due = exact, (step + self.length) // CYCLE * CYCLE
        if self.seemed_done and not confirmed and hidden < _FINEST * self.source.survey.total:
            self.source.forget()
            self.due = self.max_iter
        self.is_cheap, self.seemed_done = not self.source.is_exact, False
        overwrite(state[1:], np.ones(1, bool), exact[1:])
        trail[-1] = exact.objective[0]
        return self.stop(step, exact, trajectory) | confirmed
