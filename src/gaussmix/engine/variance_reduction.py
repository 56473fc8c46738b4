"""Variance-reduced EM (Chen, Zhu, Teh and Zhang 2018).

An *epoch* is an exact pass, and then a whole run of the loop on a sample whose sums that pass corrects.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gaussmix._types import Floats
from gaussmix.engine.loop import RemainingGain, State, expect, run
from gaussmix.engine.rule import Rule
from gaussmix.sources.base import Block, Source, Sum
from gaussmix.sources.pool import Pool
from gaussmix.stats import LEVELS, NOISE, Components, Moments, Request, Stats

# The extras whose sums the log density is linear in. Those of t components and of loadings are not.
CORRECTABLE = frozenset([LEVELS, NOISE])
# A sample that is out by this share of a component's weight has missed rows that matter to it.
_MISJUDGED = 0.4
# An epoch's steps cost about so many passes, within this range. Fewer leave the leaps no time to lengthen.
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 3, 24, 90
# Damping makes an epoch at most 1 / damping plain steps long, which keeps it from following the sample's noise.
# It starts at this multiple of √(parameters / rows), and follows how well gains were foreseen, as a trust region does.
_DAMPING, _POOR, _GOOD, _RAISE, _LOWER = 0.8, 0.25, 0.75, 4.0, 2.0
# Above the second, plain passes do as well.
_LEAST_DAMPING, _MOST_DAMPING = 2e-4, 0.2
# What is left may take so many plain steps, of which an epoch covers 1 / damping: the first number, or the second
# for each row and allowed nat. A slower direction is too flat to hold a gain beyond sampling error.
_SLOWEST, _SLOWEST_A_ROW = 500, 0.01
# The first holds at any size where the rows in doubt, as −Σ log of the largest posterior, are below this share of the
# least component. Two equal clusters are then about two standard deviations apart, and a hidden one makes it 1.
_DISTINCT = 0.5
# Leaps converge faster than epochs of which each, twice in a row, gains this share of what the last did.
_SLOW = 0.6
# An epoch ends before a weight or a variance falls to this share: the corrected likelihood has no top that way.
_LEAST_SHARE = 0.4
# The sample moves a component only if that has so many of its rows for each of its parameters.
_ROWS_A_PARAMETER = 10
# As shares of the gain that the run may leave. An epoch's own steps may leave the first, and one that gains less than
# the second is the last: on a plateau, several more would each gain as much.
_LEFT_OVER, _LAST_GAIN = 0.05, 0.25
# Nats a row. float32 lanes blur gains below the first, and any rounding those below the second.
_SINGLE_GAIN, _LEAST_GAIN = 1e-5, 1e-10


class Corrected(Source):
    """For one model. Its sums are those of an exact pass, plus how far the sample's have moved since.

    The sample's chance errors thus cancel near the ``anchor``, the model of that pass, and a fixed point at the
    anchor is one of all the rows. ``loglik`` is, but for a constant, the objective that EM then raises.

    Args:
        exact: What the pass found.
        scale: How many rows each of the sample's stands for. At 0, no step goes beyond plain EM's.
        fewest: A component with fewer rows in the sample, by its ``counts``, keeps the pass's sums.
        precise: Whether to do without float32 lanes.

    Attributes:
        held: (1, k). The components that keep the pass's sums.
        at_anchor: The anchor's ``loglik``.
    """

    def __init__(
        self,
        sample: Source,
        anchor: Components,
        exact: Moments,
        scale: float,
        fewest: float,
        *,
        precise: bool,
    ) -> None:
        self.sample, self.scale, counts, form = sample, scale, exact.counts, exact.form
        per_row = {LEVELS: counts[..., None], NOISE: counts.sum(axis=1, keepdims=True)}
        scatter = exact.covs * form.per_matrix(form.rows_behind(counts))
        sums = counts, np.zeros(exact.means.shape), scatter, np.zeros(1), np.zeros(1)
        extras = {name: part * per_row[name] for name, part in exact.extras.items()}
        self._exact = Stats(exact.means, form, *sums, extras=extras)
        self._precise = precise
        seen = _times(_about(self._on_sample(Request(anchor)), exact.means), -scale)
        self._offset = self._exact + seen
        self.held = (-seen.counts < scale * fewest) | (np.abs(self._offset.counts) > _MISJUDGED * counts)
        self.at_anchor = _expected_loglik(self._offset, anchor)

    def _on_sample(self, request: Request) -> Stats:
        if self._precise and request.centres is None:
            request = request._replace(centres=request.components.means)
        return self.sample.summarize(request)

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        return self.sample.reduce(task)

    def summarize(self, request: Request) -> Stats:
        found, held = self._on_sample(request), self.held
        offset = _about(self._offset, found.centres)
        stats = _times(found, self.scale) + offset
        stats.loglik += _expected_loglik(offset, request.components)
        if held.any():
            exact = _about(self._exact, found.centres)
            for own, kept in zip(_by_component(stats), _by_component(exact), strict=True):
                own[held] = kept[held]
        if any((part < 0).any() for part in (stats.counts, *stats.extras.values())):
            stats.loglik[:] = -np.inf
        return stats


def _by_component(stats: Stats) -> list[Floats]:
    parts = stats.counts, stats.first, stats.scatter, *stats.extras.values()
    return [part for part in parts if part.shape[1] == stats.counts.shape[1]]


def _times(stats: Stats, factor: float) -> Stats:
    extras = {name: factor * part for name, part in stats.extras.items()}
    return Stats(stats.centres, stats.form, *(factor * part for part in stats.sums()), extras=extras)


def _about(stats: Stats, centres: Floats) -> Stats:
    """The same sums about other points. Unlike moments, they may have counts of either sign."""
    shifts = stats.centres - centres
    moved = stats.counts[..., None] * shifts
    scatter = stats.scatter + stats.form.crossed(stats.first + moved / 2, shifts)
    return replace(stats, centres=centres, first=stats.first + moved, scatter=scatter)


def _expected_loglik(stats: Stats, components: Components) -> float:
    """What an M-step on these sums maximises, but for a constant."""
    form, counts, extras = components.form, stats.counts, components.extras
    scatter = _about(stats, components.means).scatter
    total = _weighted(counts, components.log_weights + form.log_root_det(components.factors))
    total -= form.trace_of_product(form.precisions(components.factors), scatter).sum() / 2
    if LEVELS in extras:
        total += _weighted(stats.extras[LEVELS], extras[LEVELS])
    if NOISE in extras:
        log_odds, noise = extras[NOISE][0, 0, 0], stats.extras[NOISE][0, 0]
        total += noise * log_odds - (counts.sum() + noise) * np.logaddexp(0, log_odds)
    return float(total)


def _weighted(counts: Floats, logs: Floats) -> float:
    """What is absent counts for nothing."""
    return float(np.vdot(counts, np.where(logs > -np.inf, logs, 0.0)))


class Epochs:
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
        scale, precise = (1 - self.damping) * total / sample.survey.total, self.allowed < _SINGLE_GAIN * total
        anchor = state.estimate.components
        corrected = Corrected(sample, anchor, state.moments, scale, self.fewest, precise=precise)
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
            # The first epoch's gain is mostly that of plain steps, and says little of the sample.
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
