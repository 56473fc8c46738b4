"""A single model's run. On many rows it takes cheap steps, over shortlists or on a sample, between exact passes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gaussmix.engine.batch import Estimate, State
from gaussmix.engine.loop import Outcome, RemainingGain, Watch, expect, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.shortlists import Shortlisted, shortlisted
from gaussmix.engine.variance_reduction import CORRECTABLE, Epochs
from gaussmix.sources.base import Source
from gaussmix.sources.pool import Pool
from gaussmix.stats import ERRORS

# The steps between exact passes start at 1, and double up to the second of these. Leaps need the first.
_SHORT_ROUND, _LONGEST_ROUND = 6, 54
# Where there are no lists yet, each look comes after this multiple of the steps before the last.
_LOOKS_APART = 3
# Of a round's gain, the share that its lists hid. Below the first, rounds grow, and above the second they shrink.
_LITTLE_HIDDEN, _MUCH_HIDDEN = 0.1, 0.4
# A gain counts for at most so many nats a row. While components move further than that, stale lists hold them back
# for good: on image patches, by 0.1 to 0.3 a row.
_LARGE_GAIN = 0.1
# Leaps can cross to another optimum than EM's, or take a variance under errors to 0 before its mean has settled. On few
# rows steps are cheap, so up to this many plain ones go first, until about this much a row is left.
_FEW_ROWS, _PLAIN_STEPS, _NEAR = 500, 100, 1e-4


def run_single(
    source: Source,
    rule: Rule,
    start: Estimate,
    *,
    max_iter: int,
    stop: RemainingGain,
    accelerate: bool,
    watch: Watch | None,
    pool: Callable[[], Pool | None],
    is_near: bool = False,
) -> Outcome:
    """As ``run`` for one model. ``watch`` hears of step 0 too, and sees only exact states.

    An accelerated run uses lists if the first pass makes any, and else variance reduction if ``pool`` gives a sample.
    ``is_near`` says that a search has already brought the start to its optimum.
    """
    may_approximate = accelerate and max_iter > 1
    listed = shortlisted(source, start.components, rule.form) if may_approximate else source
    single = _SingleRun(expect(listed, start), rule, max_iter, stop, accelerate, watch)
    may_sample = may_approximate and single.left and single.state.moments.extras.keys() <= CORRECTABLE
    if may_sample and (not isinstance(listed, Shortlisted) or listed.is_exact) and (sample := pool()):
        single.in_epochs(Epochs(source, sample, rule, stop, start.weights.shape[1]))
    elif isinstance(listed, Shortlisted):
        single.in_rounds(listed)
    elif (
        may_approximate
        and source.survey.total <= _FEW_ROWS
        and ((start.weights.size > 1 and not is_near) or ERRORS in source.fields)
    ):
        single.approach(source)
    single.advance(source, single.left)
    return Outcome(single.state, np.array([single.converged]), np.array([single.history]))


@dataclass
class _SingleRun:
    """``state`` is always exact."""

    state: State
    rule: Rule
    max_iter: int
    stop: RemainingGain
    accelerate: bool
    watch: Watch | None

    def __post_init__(self) -> None:
        self.history: list[float] = []
        self.converged = self.is_ended = False
        self._record(self.state)

    @property
    def left(self) -> int:
        """The steps that it may still take."""
        return 0 if self.converged or self.history[-1] == -np.inf else self.max_iter + 1 - len(self.history)

    def _record(self, state: State) -> None:
        self.state = state
        self.history.append(float(state.objective[0]))
        if self.watch and self.history[-1] > -np.inf:
            self.is_ended = bool(self.watch(len(self.history) - 1, state))
            self.converged |= self.is_ended

    def _run(self, source: Source, steps: int, watch: Watch | None) -> Outcome:
        rule, stop, accelerate = self.rule, self.stop, self.accelerate
        return run(source, rule, self.state, max_iter=steps, stop=stop, accelerate=accelerate, watch=watch)

    def advance(self, source: Source, steps: int, pause: Callable[[], bool] | None = None) -> None:
        """Take exact steps, until ``pause`` is true after one."""
        paused = False

        def watch(step: int, state: State) -> bool:
            nonlocal paused
            self._record(state)
            paused = bool(pause and pause())
            return self.converged or paused

        if steps and (self.watch or pause):
            ran = self._run(source, steps, watch)
            self.converged |= bool(ran.converged[0]) and not paused
        elif steps:
            ran = self._run(source, steps, None)
            self.state, self.converged = ran.state, bool(ran.converged[0])
            self.history += ran.history[0, 1:].tolist()

    def approach(self, source: Source) -> None:
        """Plain steps, which have not ended the run unless ``watch`` says so."""
        stop, near = self.stop, _NEAR * source.survey.total
        self.stop, self.accelerate = RemainingGain(near), False
        self.advance(source, min(self.left // 4, _PLAIN_STEPS))
        self.stop, self.accelerate, self.converged = stop, True, self.is_ended

    def in_epochs(self, epochs: Epochs) -> None:
        # A start from another family has other sums than the rule's steps will.
        self.advance(epochs.source, int(self.state.moments.form is not self.rule.form))
        while self.left and not epochs.is_over:
            self._record(epochs(self.state))
            self.converged |= epochs.has_converged

    def in_rounds(self, source: Shortlisted) -> None:
        """Rounds over lists, each ended by an exact pass that renews them. Whole passes may have to follow."""
        length, due, large = 1, 1, _LARGE_GAIN * source.survey.total

        def has_lists() -> bool:
            """Components that overlap at the start may soon part, and looking costs only a few rows."""
            nonlocal due
            step = len(self.history) - 1
            if source.is_exact and due <= step and self.left > _LOOKS_APART:
                source.relist()
                due = min(_LOOKS_APART * step, step + _LONGEST_ROUND)
            return not source.is_exact

        while self.left:
            if source.is_exact:
                self.advance(source, self.left, has_lists)
                continue
            # An exact pass just before the end would buy little.
            steps, before = self.left if self.left < 1.5 * length else length, self.state
            ran = self._run(source, steps, self._repeat)
            source.relist() if self.left > 1 else source.forget()
            exact = expect(source, ran.state.estimate)
            self._record(exact)
            # With an added variance the objective may fall, which is no fault of the lists.
            hidden = float(exact.objective[0] - ran.state.objective[0])
            gain = abs(float(exact.objective[0] - before.objective[0]))
            if ran.converged[0] and min(hidden, gain) <= self.stop.allowed:
                self.converged |= bool(hidden <= self.stop.allowed)
                return
            gain = large if length < _SHORT_ROUND else min(gain, large)
            if hidden <= _LITTLE_HIDDEN * gain:
                length = min(2 * length, _LONGEST_ROUND)
            elif hidden > _MUCH_HIDDEN * gain and length > _SHORT_ROUND:
                length = max(length // 2, _SHORT_ROUND)

    def _repeat(self, step: int, state: State) -> bool:
        """A step over lists shows the last exact state again. The round's last step is left to its exact pass."""
        if step > 1:
            self._record(self.state)
        return self.converged
