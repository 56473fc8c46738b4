"""The search for the best optimum in each table: starts race, and moves then challenge the leader."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.engine.batch import Estimate, join, overwrite, pick
from gaussmix.engine.loop import Outcome, RemainingGain, State, run
from gaussmix.engine.rule import Rule
from gaussmix.progress import Report, silent
from gaussmix.search import tuning
from gaussmix.search.moves import Moves
from gaussmix.search.problem import Problem
from gaussmix.search.soundness import CollapseCheck, Flaw
from gaussmix.search.tuning import Round as Round
from gaussmix.sources.base import Source
from gaussmix.stats import Moments

# Objectives this close belong to one optimum. A turn of moves is a success if it gains these nats, and these a row.
_SAME_OPTIMUM, _PROGRESS, _PROGRESS_A_ROW = 1e-3, 0.1, 2e-4
# Moves rank all pairs of components, which takes too much memory beyond so many.
_MOST_MOVED = 2000
# The starts of one race have at most about so many loadings between them, which bounds its memory.
_RACED_LOADINGS = 2**22


class Ranking(NamedTuple):
    """Models, each with the job that it competes in and its worst flaw."""

    state: State
    jobs: Ints
    flaws: Ints
    converged: Mask

    def best(self, keep: int) -> Ranking:
        """By job, the first ``keep``: the sound before the unsound, then the likeliest, and no optimum twice."""
        if len(self.jobs) == 1:
            return self
        order = np.lexsort((-self.state.objective, self.flaws, self.jobs))
        jobs, fresh = self.jobs[order], np.ones(len(order), bool)
        fresh[1:] = jobs[1:] != jobs[:-1]
        if keep == 1:
            return pick(self, order[fresh])
        objective = np.maximum(self.state.objective[order], -1e300)
        fresh[1:] |= np.abs(objective[1:] - objective[:-1]) > _SAME_OPTIMUM
        order, jobs = order[fresh], jobs[fresh]
        return pick(self, order[np.arange(len(order)) - jobs.searchsorted(jobs) < keep])


def race(
    source: Source,
    rule: Rule,
    start: Moments | Estimate | State,
    jobs: Ints,
    rounds: Sequence[Round],
    *,
    accelerate: bool = True,
    flaws: Callable[[Outcome, Ints], Ints] | None = None,
) -> Ranking:
    """Run models as one batch, and drop the worst of each job before every round but the first.

    A job is one of the source's tables or, where that has only one, any label. ``flaws`` judges each model.
    """

    def total(jobs: Ints) -> Floats:
        totals = np.ravel(source.survey.total)
        return totals[jobs if len(totals) > 1 else 0]

    def ran(start: Moments | Estimate | State, jobs: Ints, round_: Round) -> Ranking:
        stop = RemainingGain(round_.tol and round_.tol * total(jobs))
        rows, rules = source.for_models(jobs), rule.for_models(jobs)
        outcome = run(rows, rules, start, max_iter=round_.steps, stop=stop, accelerate=accelerate)
        found = flaws(outcome, jobs) if flaws else np.zeros(len(jobs), np.intp)
        return Ranking(outcome.state, jobs, found, outcome.converged)

    ranking = ran(start, jobs, rounds[0])
    for last, round_ in pairwise(rounds):
        if ranking.converged.all():
            break
        ranking = ranking.best(round_.keep)
        objective, jobs = ranking.state.objective, ranking.jobs
        is_near = objective >= objective[jobs.searchsorted(jobs)] - tuning.FAR_BEHIND * total(jobs)
        if (going := ~ranking.converged & (is_near | (not last.steps))).all():
            ranking = ran(ranking.state, jobs, round_)
        elif going.any():
            overwrite(ranking, going, ran(pick(ranking.state, going), jobs[going], round_))
    return ranking


class Plan(NamedTuple):
    """How hard a search tries.

    Attributes:
        turns: The most turns of moves.
        paid_turns: Those that the budget pays for. Any later one is brief.
    """

    entrants: int
    rounds: list[Round]
    turns: int
    paid_turns: float


class Search:
    """Races on a problem's sample, under one rule.

    Attributes:
        sizes: The number of components of each job, if some are padded.
    """

    def __init__(self, problem: Problem, rule: Rule, check: CollapseCheck) -> None:
        self.problem, self.sample, self.rule, self.check = problem, problem.sample, rule, check
        self.sizes: Ints | None = None

    @staticmethod
    def plain(problem: Problem, least_weight: float = 0.0) -> Search:
        """Under the fit's own objective."""
        return Search(problem, problem.rule(None, least_weight, rough=True), problem.check)

    @staticmethod
    def blurred(problem: Problem) -> Search:
        """Under the likelihood of blurred rows, which rewards tight clusters but not tied values."""
        least = None if problem.check.least is None else problem.sample.scales.blur / 2
        return Search(problem, problem.blurred_rule(), replace(problem.check, least=least))

    @staticmethod
    def steadied(problem: Problem) -> Search:
        fewest = tuning.MORE_THAN_WILD if problem.settings.is_robust else 1
        return Search(problem, problem.steadied_rule(), CollapseCheck(problem.sample, fewest, steadied=True))

    def plan(self, effort: float, widest: float) -> Plan:
        """``widest`` is the most starts, however cheap they may be."""
        k, d, (first, last) = self.problem.k, self.problem.d, self.sample.ranges[0].tolist()
        # Tables of about one size get one plan, and so can share a batch.
        rows = int(2 ** ((last - first).bit_length() - 0.5))
        affordable = tuning.BUDGET * effort / self.rule.pass_work(rows, d, k)
        width = max(round(min(affordable * tuning.FIRST_RACE, widest)), 1)
        entrants = max(width, round(min(tuning.FEWEST_ENTRANTS * min(effort, 3) ** 0.5, widest)))
        if self.rule.rank:
            entrants = min(entrants, max(2, _RACED_LOADINGS // (k * self.rule.rank * d)))
        # A lone survivor of a costly race leaves its long run to the final one.
        rounds = [
            Round(max(round(width / share), 1), steps, tol)
            for share, steps, tol in tuning.RACE[: -1 if width == 1 else None]
        ]
        turns = round(tuning.TURNS * effort**0.5) if 1 < k <= _MOST_MOVED else 0
        return Plan(entrants, rounds, turns, (affordable - entrants) / max(width, 2))

    def started(self, plan: Plan) -> Ranking:
        # One pass sorts out the starts that there is no time for.
        rounds = [Round(plan.entrants, 0)] * (plan.entrants > plan.rounds[0].keep) + plan.rounds
        return self.race(*self.starts([self.problem.k], plan.entrants), rounds)

    def moved(self, ranking: Ranking, plan: Plan, report: Report = silent) -> Ranking:
        """The few best, once moves have stopped improving on each table's leader."""
        problem, survey, count = self.problem, self.sample.source.survey, max(plan.rounds[0].keep, 2)
        gained, leaders = np.ones(len(self.sample.ranges), bool), ranking.best(1)
        progress = _PROGRESS + _PROGRESS_A_ROW * np.ravel(survey.total)
        for turn in range(plan.turns):
            is_brief = turn >= plan.paid_turns
            going = gained & (leaders.flaws < Flaw.FAILED)
            if not going.any() or (is_brief and turn >= tuning.BRIEF_TURNS):
                break
            report("searching", turn + 1, plan.turns + 1)
            own, rng = pick(leaders, going), problem.generator(problem.k, turn + 1)
            starts = problem.of(own.jobs).starts
            made = Moves(starts, own.state.estimate, self.check.fewest, rng).make(count)
            wanted = np.ones((count, len(own.jobs)), bool)
            moves = starts.sample.moments(starts.agreeing(made, problem.k), wanted, problem.k, self.rule)
            raced = self.race(moves, np.tile(own.jobs, count), tuning.BRIEF_RACE if is_brief else plan.rounds)
            ranking = join([ranking, raced]).best(tuning.FINALISTS)
            earlier, leaders = leaders, ranking.best(1)
            gains = leaders.state.objective > earlier.state.objective + progress
            gained = gains | (leaders.flaws < earlier.flaws)
        return ranking.best(tuning.FINALISTS)

    def starts(self, sizes: Sequence[int], how_many: int) -> tuple[Moments, Ints]:
        """The moments of each start, and its job: its table or, for several sizes, the place of its own."""
        problem, moments, jobs = self.problem, [], []
        tables = np.arange(len(self.sample.ranges))
        others = problem.starts.without_wild_rows if problem.settings.is_robust else None
        for starts in filter(None, (problem.starts, others)):
            made = [starts.make(k, how_many, problem.settings.fixed) for k in sizes]
            partitions, wanted = made[0] if len(made) == 1 else map(np.vstack, zip(*made, strict=True))
            places = np.arange(len(made)).repeat([len(own) for _, own in made])
            moments.append(starts.sample.moments(partitions, wanted, max(sizes), self.rule))
            jobs.append((tables + places[:, None])[wanted])
        return join(moments), np.concatenate(jobs)

    def race(
        self, start: Moments | Estimate, jobs: Ints, rounds: Sequence[Round], source: Source | None = None
    ) -> Ranking:
        """``source`` replaces a lone sample."""
        self.problem.spent[0] += len(jobs) * isinstance(start, Moments)

        def flaws(outcome: Outcome, jobs: Ints) -> Ints:
            self.problem.spent[1] += int(outcome.n_iter.sum())
            own, sizes = self.check.of(jobs), None if self.sizes is None else self.sizes[jobs]
            worst: Ints = own.flaws(outcome.state, (source or own.sample.source).survey, sizes).max(axis=1)
            return worst

        return race(source or self.sample.source, self.rule, start, jobs, rounds, flaws=flaws)
