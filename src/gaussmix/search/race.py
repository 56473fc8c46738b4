"""The search for the best optimum in each table: starts race, and moves then challenge the leader."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.engine.batch import Estimate, join, overwrite, pick
from gaussmix.engine.loop import State, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.steady import Steadying
from gaussmix.engine.stopping import RemainingGain
from gaussmix.progress import Report, silent
from gaussmix.search import tuning
from gaussmix.search.moves import Moves
from gaussmix.search.problem import Problem
from gaussmix.search.soundness import CollapseCheck, Flaw
from gaussmix.search.tuning import Round
from gaussmix.sources.base import Source
from gaussmix.stats import Moments


class Ranking(NamedTuple):
    """Models, each with the job that it competes in and its worst flaw."""

    state: State
    jobs: Ints
    flaws: Ints
    converged: Mask

    def best(self, keep: int) -> Ranking:
        """By job, the first ``keep``: the sound before the unsound, then the likeliest, and no optimum twice."""
        return pick(self, self.order(keep))

    def order(self, keep: int) -> Ints:
        order = np.lexsort((-self.state.objective, self.flaws, self.jobs))
        jobs, fresh = self.jobs[order], np.ones(len(order), bool)
        fresh[1:] = jobs[1:] != jobs[:-1]
        if keep == 1:
            return order[fresh]
        objective = np.maximum(self.state.objective[order], -1e300)
        fresh[1:] |= np.abs(objective[1:] - objective[:-1]) > tuning.SAME_OPTIMUM
        order, jobs = order[fresh], jobs[fresh]
        return order[np.arange(len(order)) - jobs.searchsorted(jobs) < keep]


class Plan(NamedTuple):
    """How many starts race, in which rounds, and the turns of moves: the most, those within the budget, and how
    many in a row may fail."""

    entrants: int
    rounds: list[Round]
    turns: int
    free_turns: float
    patience: int


class Search:
    """Under one rule. A job is one of the problem's tables or, where that has only one, any label.

    Attributes:
        sizes: The number of components of each job, if some are padded.
    """

    def __init__(self, problem: Problem, rule: Rule, check: CollapseCheck) -> None:
        self.problem, self.sample, self.rule, self.check = problem, problem.sample, rule, check
        self.sizes: Ints | None = None

    @staticmethod
    def plain(problem: Problem, blur: Floats | None = None, least_weight: float = 0.0) -> Search:
        """Under the fit's own objective, or that of rows with this blur."""
        check = problem.check
        if blur is None:
            return Search(problem, problem.rule(None, least_weight, rough=True), check)
        rule = problem.rule(Steadying(problem.sample.steadying(blur).blur), rough=True)
        return Search(problem, rule, replace(check, least=None if check.least is None else blur / 2))

    @staticmethod
    def steadied(problem: Problem) -> Search:
        fewest = tuning.MORE_THAN_WILD if problem.settings.is_robust else 1
        check = CollapseCheck(problem.sample, fewest, steadied=True)
        return Search(problem, problem.steadied_rule(), check)

    @property
    def by_chance(self) -> float:
        """About the most that one well-placed component can gain from a lone sample's noise."""
        survey, d = self.sample.source.survey, self.problem.d
        parameters = self.rule.n_parameters(2, d) - self.rule.n_parameters(1, d)
        return (tuning.CHANCE + tuning.CHANCE_A_PARAMETER * parameters) * survey.total / survey.n_rows

    def plan(self, effort: float, widest: float) -> Plan:
        """``widest`` is the most starts, however cheap they may be."""
        k, d, ranges = self.problem.k, self.problem.d, self.sample.ranges
        # Tables of about one size get one plan, and so can share a batch.
        rows = int(2 ** (int(ranges[0, 1] - ranges[0, 0]).bit_length() - 0.5))
        affordable = tuning.BUDGET * effort / (tuning.STEPS_AN_ENTRANT * self.rule.pass_work(rows, d, k))
        width = max(round(min(affordable * tuning.FIRST_RACE, widest)), 1)
        entrants = max(width, round(min(tuning.NARROWEST * min(effort, 1) ** 0.5, widest)))
        if self.rule.rank:
            entrants = min(entrants, max(2, tuning.RACED_LOADINGS // (k * self.rule.rank * d)))
        # A lone survivor of a costly race leaves its long run to the final one.
        rounds = [
            Round(math.ceil(width / share), steps, tol)
            for share, steps, tol in tuning.RACE[: -1 if width == 1 else None]
        ]
        turns = round(tuning.TURNS * effort**0.5) if 1 < k <= tuning.MOST_MOVED else 0
        patience = max(1, round(tuning.PATIENCE * effort**0.5))
        return Plan(entrants, rounds, turns, (affordable - entrants) / max(width, 2), patience)

    def started(self, plan: Plan) -> Ranking:
        """Each table's few best models, from a race of starts."""
        # One pass sorts out the starts that there is no time for.
        rounds = [Round(plan.entrants, 0)] * (plan.entrants > plan.rounds[0].keep) + plan.rounds
        return self.race(*self.starts([self.problem.k], plan.entrants), rounds).best(tuning.FINALISTS)

    def moved(self, ranking: Ranking, plan: Plan, report: Report = silent) -> Ranking:
        """The few best once moves have stopped improving on each table's leader."""
        idle, leaders = np.zeros(len(self.sample.ranges), np.intp), ranking.best(1)
        progress = tuning.PROGRESS + tuning.PROGRESS_A_ROW * np.ravel(self.sample.source.survey.total)
        for turn in range(plan.turns):
            hurried = turn >= plan.free_turns
            going = (idle < (1 if hurried else plan.patience)) & (leaders.flaws < Flaw.FAILED)
            if not going.any() or (hurried and turn >= tuning.LEAST_TURNS):
                break
            report("searching", turn + 1, plan.turns + 1)
            # A table whose last turn was in vain has tried its ranked moves.
            for ranked in (True, False):
                if len(tables := np.flatnonzero(going & ((idle == 0) == ranked))):
                    own, count = pick(leaders, tables), max(plan.rounds[0].keep, 2)
                    moves = self._moves(
                        own, count, self.problem.generator(self.problem.k, turn + 1), ranked=ranked
                    )
                    raced = self.race(
                        moves, np.tile(tables, count), tuning.HURRIED if hurried else plan.rounds
                    )
                    # On a sample, a gain that chance could give is a loss on the other rows.
                    if self.sample.is_all or self._improves(raced.best(1), own, self.by_chance)[0]:
                        ranking = join([ranking, raced]).best(tuning.FINALISTS)
            earlier, leaders = leaders, ranking.best(1)
            idle = np.where(self._improves(leaders, earlier, progress), 0, idle + 1)
        return ranking

    def _moves(self, leaders: Ranking, count: int, rng: np.random.Generator, *, ranked: bool) -> Moments:
        starts, k = self.problem.of(leaders.jobs).starts, self.problem.k
        made = Moves(starts, leaders.state.estimate, self.check.fewest, rng).make(count, ranked=ranked)
        wanted = np.ones((count, len(leaders.jobs)), bool)
        return starts.sample.moments(starts.agreeing(made, k), wanted, k, self.rule)

    @staticmethod
    def _improves(new: Ranking, old: Ranking, by: Floats | float) -> Mask:
        improves: Mask = (new.flaws < old.flaws) | (new.state.objective > old.state.objective + by)
        return improves

    def starts(self, sizes: Sequence[int], how_many: int) -> tuple[Moments, Ints]:
        """The moments of each start, and its job: its table or, for several sizes, the place of its own."""
        problem, moments, jobs = self.problem, [], []
        sources = [(np.arange(len(self.sample.ranges)), problem.starts)]
        for tables, starts in sources + (problem.starts.tamed if problem.settings.is_robust else []):
            made = [starts.make(k, how_many, problem.settings.fixed) for k in sizes]
            partitions, wanted = made[0] if len(made) == 1 else map(np.vstack, zip(*made, strict=True))
            places = np.arange(len(made)).repeat([len(own) for _, own in made])
            moments.append(starts.sample.moments(partitions, wanted, max(sizes), self.rule))
            jobs.append((tables + places[:, None])[wanted])
        return join(moments), np.concatenate(jobs)

    def race(
        self, start: Moments | Estimate, jobs: Ints, rounds: Sequence[Round], source: Source | None = None
    ) -> Ranking:
        """Run models as one batch, dropping the worst before each round. ``source`` replaces a lone sample."""
        self.problem.spent[0] += len(jobs) * isinstance(start, Moments)
        ranking = self._round(start, jobs, rounds[0], source)
        for round_ in rounds[1:]:
            if ranking.converged.all():
                break
            ranking = ranking.best(round_.keep)
            if not (ended := ranking.converged).any():
                ranking = self._round(ranking.state, ranking.jobs, round_, source)
            elif not ended.all():
                going = pick(ranking, ~ended)
                overwrite(ranking, ~ended, self._round(going.state, going.jobs, round_, source))
        return ranking

    def _round(
        self, start: Moments | Estimate | State, jobs: Ints, round_: Round, source: Source | None
    ) -> Ranking:
        check = self.check.of(jobs)
        rows, sample = source or check.sample.source, self.sample
        stop = RemainingGain(round_.tol * np.squeeze(rows.survey.total))
        outcome = run(
            rows, self.rule.for_models(jobs), start, max_iter=round_.steps, stop=stop, accelerate=True
        )
        self.problem.spent[1] += int(outcome.n_iter.sum())
        if source is None and not sample.is_all:
            # A search finds the chance alignments of a few rows, which mean nothing outside the sample.
            k = outcome.state.estimate.weights.shape[1]
            plenty = min(tuning.PLENTY * check.fewest, int(tuning.PLENTY_SHARE * len(sample.rows) / k))
            check = replace(check, fewest=max(check.fewest, plenty))
        flaws = check.flaws(outcome.state, rows.survey, None if self.sizes is None else self.sizes[jobs])
        return Ranking(outcome.state, jobs, flaws.max(axis=1), outcome.converged)
