"""Between two exact passes, a whole run of the loop on a sample that the first of them corrects."""

import numpy as np

from gaussmix._types import Mask
from gaussmix.engine.loop import State, Trajectory, expect, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.stopping import RemainingGain
from gaussmix.sources.base import Source
from gaussmix.sources.corrected import Corrected
from gaussmix.sources.pool import Pool

# A stride's steps cost about so many passes, within this range. Fewer leave the leaps no time to lengthen.
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 3, 24, 90
# Damping makes a stride at most 1 / damping plain steps long, which keeps it from following the sample's noise.
# It starts at this multiple of √(parameters / rows), and follows how well gains were foreseen, as a trust region does.
_DAMPING, _POOR, _GOOD, _RAISE, _LOWER = 0.12, 0.25, 0.75, 4.0, 2.0
# Above the second, a small gain no longer shows that little is left. Above the third, plain passes do as well.
_LEAST_DAMPING, _TELLING_DAMPING, _MOST_DAMPING = 2e-4, 0.03, 0.2
# A stride ends before a weight or a variance falls to this share: the corrected likelihood has no top that way.
_LEAST_SHARE = 0.4
# The sample moves a component only if that has so many of its rows for each of its parameters.
_ROWS_A_PARAMETER = 10
# As shares of the gain that the run may leave. A stride's own steps may leave the first, and one that gains less than
# the second is the last: on a plateau, several more would each gain as much.
_LEFT_OVER, _LAST_GAIN = 0.05, 0.25
# Nats a row. float32 lanes blur gains below the first, and any rounding those below the second.
_SINGLE_GAIN, _LEAST_GAIN = 1e-5, 1e-10


class Strides:
    """The ``Stride`` of one model's run. Its steps are kept only if an exact pass shows that they gained.

    Attributes:
        has_converged: Whether the last one showed that there is less to gain than ``remaining`` allows.
        is_over: Whether the run is to go on with plain passes.
    """

    def __init__(self, source: Source, pool: Pool, rule: Rule, remaining: RemainingGain, k: int) -> None:
        survey, sample = source.survey, pool.source.survey
        self.source, self.pool, self.rule, self.wary = source, pool, rule, remaining.wary
        self.allowed = max(remaining.allowed, _LEAST_GAIN * survey.total)
        n_parameters = rule.n_parameters(k, len(survey.mean))
        self.fewest = _ROWS_A_PARAMETER * n_parameters / k * pool.row_weight
        self.damping = _DAMPING * (n_parameters * pool.row_weight / sample.total) ** 0.5
        self.least_damping = _LEAST_DAMPING
        self.steps = min(max(_PASSES * survey.n_rows // sample.n_rows, _FEWEST_STEPS), _MOST_STEPS)
        self.has_converged = self.is_over = False

    def __call__(self, state: State) -> State | None:
        # A start from another family has other sums than the rule's steps will.
        if self.is_over or state.moments.form is not self.rule.form:
            return None
        total, sample = self.source.survey.total, self.pool.source
        corrected = Corrected(
            sample,
            state.estimate.components,
            state.moments,
            (1 - self.damping) * total / sample.survey.total,
            self.fewest,
            precise=bool(self.allowed < _SINGLE_GAIN * total),
        )
        # The first step is plain EM's own.
        first = expect(corrected, self.rule.update(state.moments, state.estimate.memory))
        last, is_whole = self._on_sample(corrected, first)
        landed = expect(self.source, last.estimate)
        gain = landed.objective[0] - state.objective[0]
        foreseen = last.objective[0] - corrected.at_anchor - state.estimate.penalty[0]
        if max(abs(gain), foreseen) <= _LAST_GAIN * self.allowed and is_whole:
            # Where this evidence is weak, or the caller has set a tolerance, the usual rule has the last word.
            some_held = state.moments.counts[corrected.held].sum() > _LEFT_OVER * self.allowed
            self.has_converged = not (self.wary or some_held or self.damping > _TELLING_DAMPING)
            self.is_over = True
        elif not gain > max(_POOR * foreseen, _LEFT_OVER * self.allowed):
            # What has failed once is not tried again.
            self.least_damping, self.damping = _LOWER * self.damping, _RAISE * self.damping
        elif gain > _GOOD * foreseen and is_whole:
            self.damping = max(self.damping / _LOWER, self.least_damping)
        self.is_over |= self.damping > _MOST_DAMPING or bool(corrected.held.all())
        # A covariance may reach the floor only by a plain step.
        if last is not first and (landed.estimate.status > state.estimate.status).any():
            self.is_over, self.has_converged = True, False
            return state
        return landed if gain >= 0 else state

    def _on_sample(self, corrected: Corrected, first: State) -> tuple[State, bool]:
        """The last state that can be trusted, and whether the run ended there of itself."""
        if first.objective[0] == -np.inf:
            return first, False
        trusted, start = first, first.estimate
        remaining = RemainingGain(_LEFT_OVER * self.allowed, accelerated=True)
        most_pivots = start.form.diagonals(start.factors) / _LEAST_SHARE**0.5

        def stop(step: int, state: State, trajectory: Trajectory) -> Mask:
            nonlocal trusted
            estimate = state.estimate
            if (
                state.objective[0] == -np.inf
                or (estimate.weights < _LEAST_SHARE * start.weights).any()
                or (estimate.form.diagonals(estimate.factors) > most_pivots).any()
            ):
                return np.ones(1, bool)
            trusted = state
            return remaining(step, state, trajectory)

        outcome = run(corrected, self.rule, first, max_iter=self.steps, stop=stop, accelerate=True)
        return trusted, outcome.state is trusted
