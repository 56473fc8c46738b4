"""The search for the best optimum: starts race on a sample, and moves then challenge the leader."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Ints, Mask
from gaussmix.engine.batch import Estimate, join, pick
from gaussmix.engine.loop import State, expect, partition_moments, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.stopping import RemainingGain
from gaussmix.progress import Report
from gaussmix.search import tuning
from gaussmix.search.labelled import agreeing
from gaussmix.search.moves import Moves
from gaussmix.search.soundness import CollapseCheck, Flaw
from gaussmix.search.starts import Starts
from gaussmix.search.tuning import Round
from gaussmix.sources.base import Source
from gaussmix.sources.pool import Pool


class Ranking(NamedTuple):
    """Models with their numbers of components and worst flaws, by size and then from best to worst."""

    state: State
    sizes: Ints
    flaws: Ints
    converged: Mask

    def best(self, keep: int) -> "Ranking":
        """The first ``keep`` of each size, without repeats of one optimum."""
        order = np.lexsort((-self.state.objective, self.flaws, self.sizes))
        sizes, objective = self.sizes[order], self.state.objective[order].clip(-1e300)
        fresh = np.ones(len(order), bool)
        fresh[1:] = (sizes[1:] != sizes[:-1]) | (np.abs(objective[1:] - objective[:-1]) > tuning.SAME_OPTIMUM)
        order, sizes = order[fresh], sizes[fresh]
        return pick(self, order[np.arange(len(order)) - sizes.searchsorted(sizes) < keep])


class Search:
    """``pool_for`` gives a large sample for k components, if one suits. ``stiffened`` makes a rule of a given pull."""

    def __init__(
        self,
        starts: Starts,
        rule: Rule,
        collapse_check: CollapseCheck,
        pool_for: Callable[[int], Pool | None] = lambda k: None,
        stiffened: Callable[[float], Rule] | None = None,
    ) -> None:
        self.pool_for, self.stiffened = pool_for, stiffened
        self.starts, self.rule, self.collapse_check = starts, rule, collapse_check
        self.source = starts.sample.source
        self.spent, self.runs, self.steps = 0.0, 0, 0
        # The partitions of the first race.
        self.opening: list[Ints] = []
        # The best models whose one flaw is a component with few rows, where that may yet be mended.
        self.short_of_rows: Ranking | None = None

    @property
    def by_chance(self) -> float:
        """About the most that one well-placed component can gain from the sample's noise."""
        survey = self.source.survey
        parameters = self.rule.n_parameters(2, len(survey.mean)) - self.rule.n_parameters(1, len(survey.mean))
        return (tuning.CHANCE + tuning.CHANCE_A_PARAMETER * parameters) * survey.total / survey.n_rows

    def race(self, partitions: list[Ints], sizes: Ints, rounds: list[Round]) -> Ranking:
        """Run partitions of the sample as one batch."""
        self.runs += len(partitions)
        if (known := self.source.rows.labels) is not None:
            partitions = [agreeing(own, known, k) for own, k in zip(partitions, sizes.tolist(), strict=True)]
        moments = partition_moments(
            self.source, np.stack(partitions), int(sizes.max()), self.rule.form, self.rule.rank
        )
        if indicators := self.starts.sample.indicators:
            moments = indicators.softened(moments)
        starts = self.rule.update(moments, np.empty((len(partitions), 0)))
        return self.contest(self.source, starts, sizes, rounds)

    def contest(self, source: Source, starts: Estimate, sizes: Ints, rounds: list[Round]) -> Ranking:
        """Run models as one batch, dropping the worst before each round."""
        survey = source.survey
        work = self.rule.pass_work(survey.n_rows, len(survey.mean), int(sizes.max()))
        state, converged = expect(source, starts), np.zeros(len(sizes), bool)
        self.spent += 2 * len(sizes) * work
        for round_ in rounds:
            if np.bincount(sizes).max() > round_.keep:
                state, sizes, _, _ = self._ranked(source, state, sizes, converged).best(round_.keep)
            stop = RemainingGain(round_.tol * survey.total, accelerated=True)
            state, n_iter, converged, _ = run(
                source, self.rule, state, max_iter=round_.steps, stop=stop, accelerate=True
            )
            self.steps += int(n_iter.sum())
            self.spent += int(n_iter.sum()) * work
        return self._ranked(source, state, sizes, converged)

    def _ranked(self, source: Source, state: State, sizes: Ints, converged: Mask) -> Ranking:
        collapse_check, sample = self.collapse_check, self.starts.sample
        if source is self.source and not sample.is_all:
            # A search finds the chance alignments of a few rows, which mean nothing outside the sample.
            plenty = min(
                tuning.PLENTY * collapse_check.fewest,
                int(tuning.PLENTY_SHARE * len(sample.rows) / sizes.max()),
            )
            collapse_check = replace(collapse_check, fewest=max(collapse_check.fewest, plenty))
        ranking = Ranking(
            state, sizes, collapse_check.flaws(state, source.survey, sizes).max(axis=1), converged
        )
        short = ranking.flaws == Flaw.FEW_ROWS
        if source is self.source and short.any() and np.ptp(sizes) == 0:
            if self.starts.sample.is_all:
                short &= (
                    self.collapse_check.rows(state, source.survey).min(axis=1)
                    > self.collapse_check.fewest - tuning.SHORTFALL
                )
            kept = [] if self.short_of_rows is None else [self.short_of_rows]
            self.short_of_rows = (
                join([*kept, pick(ranking, short)]).best(tuning.FINALISTS + 1)
                if short.any()
                else self.short_of_rows
            )
        return ranking

    def obvious(self, k: int, report: Report, seeds: tuple[Ints, ...]) -> State | None:
        """Clusters that stand well apart, if starts of many kinds go straight to them and none does better."""
        survey = self.source.survey
        if self.rule.pass_work(survey.n_rows, len(survey.mean), k) > tuning.POLL_WORK:
            return None
        report("searching", 0, 1)
        partitions = [*seeds, *self.starts.preview(k, tuning.POLL.keep)]
        raced = self.race(
            partitions, np.full(len(partitions), k), [tuning.POLL._replace(keep=len(partitions))]
        )
        best = raced.best(1)
        votes = np.count_nonzero(
            raced.state.objective > best.state.objective - tuning.SAME_VOTE * survey.row_weight
        )
        apart = best.state.log_certainty[0] > -tuning.LITTLE_DOUBT * survey.total
        return best.state if apart and 2 * votes >= len(partitions) and not best.flaws[0] else None

    def find(
        self, k: int, effort: float, report: Report, seeds: tuple[Ints, ...] = (), *, brief: bool = False
    ) -> Ranking:
        """The few best models with k components, the best first.

        ``seeds`` are extra starts. A ``brief`` search has no others, and leaves out the long last round.
        """
        survey, budget = self.source.survey, tuning.BUDGET * effort
        work = self.rule.pass_work(survey.n_rows, len(survey.mean), k)
        width = int(np.clip(budget / (tuning.PASSES_PER_ENTRANT * work), 1, max(1, tuning.WIDEST * effort)))
        entrants = 0 if brief else max(width, round(tuning.NARROWEST * min(effort, 1) ** 0.5))
        if self.rule.rank:
            entrants = min(entrants, max(2, tuning.RACED_LOADINGS // (k * self.rule.rank * len(survey.mean))))
        # A lone entrant leaves its long run to the final one.
        rounds = [
            Round(max(1, width // share), steps)
            for share, steps in tuning.RACE[: -1 if brief or width == 1 else None]
        ]
        turns, patience = round(tuning.TURNS * effort**0.5), max(1, round(tuning.PATIENCE * effort**0.5))
        report("searching", 0, turns + 1)
        self.opening = self.starts.make(k, entrants)
        partitions = [*seeds, *self.opening]
        ranking, idle = self.race(partitions, np.full(len(partitions), k), rounds).best(tuning.FINALISTS), 0
        for turn in range(turns if 1 < k <= tuning.MOST_MOVED else 0):
            flaw, objective, spent = ranking.flaws[0], ranking.state.objective[0], self.spent > budget
            if idle == patience or flaw == Flaw.FAILED or (spent and (idle or turn >= tuning.LEAST_TURNS)):
                break
            report("searching", turn + 1, turns + 1)
            moves = Moves(self.starts, pick(ranking.state.estimate, slice(1)), k, self.collapse_check.fewest)
            partitions = moves.make(max(width, 2), ranked=not idle)
            raced = self.race(partitions, np.full(len(partitions), k), [tuning.HURRIED] if spent else rounds)
            mended, gain = raced.flaws.min() < flaw, raced.best(1).state.objective[0] - objective
            # On a sample, a gain that chance could give is a loss on the other rows.
            if mended or self.starts.sample.is_all or gain > self.by_chance:
                ranking = join([ranking, raced]).best(tuning.FINALISTS)
            progress = tuning.PROGRESS + tuning.PROGRESS_A_ROW * survey.total
            idle = 0 if mended or ranking.state.objective[0] > objective + progress else idle + 1
        return ranking
