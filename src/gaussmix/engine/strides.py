"""Between two exact passes, a whole run of the loop on a sample that the first of them corrects."""

import numpy as np

from gaussmix.engine.loop import State, expect, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.stopping import RemainingGain
from gaussmix.sources.base import Source
from gaussmix.sources.corrected import Corrected
from gaussmix.sources.pool import Pool

# A stride's steps cost about so many passes, within this range. Fewer leave the leaps no time to lengthen.
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 3, 24, 90
# Damping makes a stride at most 1 / damping plain steps long, which keeps it from following the sample's noise.
# It starts at this multiple of √(parameters / rows), and follows how well gains were foreseen, as a trust region does.
_DAMPING, _POOR, _GOOD, _RAISE, _LOWER = 0.8, 0.25, 0.75, 4.0, 2.0
# Above the second, plain passes do as well.
_LEAST_DAMPING, _MOST_DAMPING = 2e-4, 0.2
# What is left may take so many plain steps, of which a stride covers 1 / damping: the first number, or the second
# for each row and allowed nat. A slower direction is too flat to hold a gain beyond sampling error.
_SLOWEST, _SLOWEST_A_ROW = 500, 0.01
# The first holds at any size where the rows in doubt, as −Σ log of the largest posterior, are below this share of the
# least component. Two equal clusters are then about two standard deviations apart, and a hidden one makes it 1.
_DISTINCT = 0.5
# Leaps converge faster than strides of which each, twice in a row, gains this share of what the last did.
_SLOW = 0.6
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
    """Each call takes one pass, and keeps its steps on the sample only if that pass shows that they gained.

    Attributes:
        has_converged: Whether the last one showed that there is less to gain than ``remaining`` allows.
        is_over: Whether the run is to go on with plain passes.
    """

    def __init__(self, source: Source, pool: Pool, rule: Rule, remaining: RemainingGain, k: int) -> None:
        survey, sample = source.survey, pool.source.survey
        self.source, self.pool, self.rule, self.asked = source, pool, rule, float(remaining.allowed)
        self.allowed = max(self.asked, _LEAST_GAIN * survey.total)
        n_parameters = rule.n_parameters(k, len(survey.mean))
        self.fewest = _ROWS_A_PARAMETER * n_parameters / k * pool.row_weight
        self.damping = _DAMPING * (n_parameters * pool.row_weight / sample.total) ** 0.5
        self.least_damping = _LEAST_DAMPING
        self.steps = min(max(_PASSES * survey.n_rows // sample.n_rows, _FEWEST_STEPS), _MOST_STEPS)
        self.has_converged = self.is_over = False
        self._gains = [np.inf, np.inf]

    def __call__(self, state: State) -> State:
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
        overlaps = bool(-state.log_certainty[0] > _DISTINCT * state.moments.counts.min())
        last, is_whole = self._on_sample(corrected, first, overlaps)
        landed = expect(self.source, last.estimate)
        gain = landed.objective[0] - state.objective[0]
        foreseen = last.objective[0] - corrected.at_anchor - state.estimate.penalty[0]
        if (most := max(abs(gain), foreseen)) <= _LAST_GAIN * self.allowed and is_whole:
            # Where the sample cannot show that little is left, the usual rule has the last word.
            some_held = state.moments.counts[corrected.held].sum() > _LEFT_OVER * self.allowed
            slowest = max(_SLOWEST, overlaps * _SLOWEST_A_ROW * total / self.allowed)
            is_weak = bool(some_held or self.asked < self.allowed)
            self.has_converged = not is_weak and most * self.damping * slowest <= self.allowed
            self.is_over = self.has_converged or is_weak or gain <= 0
        elif not gain > max(_POOR * foreseen, _LEFT_OVER * self.allowed):
            # What has failed once is not tried again.
            self.least_damping, self.damping = _LOWER * self.damping, _RAISE * self.damping
        elif gain > _GOOD * foreseen and is_whole and self._gains[1] < np.inf:
            # The first stride's gain is mostly that of plain steps, and says little of the sample.
            self.damping = max(self.damping / _LOWER, self.least_damping)
        older, last_gain = self._gains
        self.is_over |= bool(0 < _SLOW**2 * older < _SLOW * last_gain < gain < last_gain)
        self._gains = [last_gain, gain]
        self.is_over |= self.damping > _MOST_DAMPING or bool(corrected.held.all())
        # A covariance may reach the floor only by a plain step.
        if last is not first and (landed.estimate.status > state.estimate.status).any():
            self.is_over, self.has_converged = True, False
            return state
        return landed if gain >= 0 else state

    def _on_sample(self, corrected: Corrected, first: State, overlaps: bool) -> tuple[State, bool]:
        """The last state that can be trusted, and whether the run ended there of itself."""
        if first.objective[0] == -np.inf:
            return first, False
        trusted, start, is_whole = first, first.estimate, True
        most_pivots = start.form.diagonals(start.factors) / _LEAST_SHARE**0.5

        def strays(step: int, state: State) -> bool:
            nonlocal trusted, is_whole
            estimate = state.estimate
            is_whole = not (
                state.objective[0] == -np.inf
                or (estimate.weights < _LEAST_SHARE * start.weights).any()
                or (estimate.form.diagonals(estimate.factors) > most_pivots).any()
            )
            trusted = state if is_whole else trusted
            return not is_whole

        stop = RemainingGain(_LEFT_OVER * self.allowed, wary=overlaps)
        run(corrected, self.rule, first, max_iter=self.steps, stop=stop, accelerate=True, watch=strays)
        return trusted, is_whole
