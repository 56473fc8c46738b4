"""The search for the best optimum: starts race on a sample, and moves then challenge the leader."""

from typing import NamedTuple

import numpy as np

from gaussmix._types import Ints, Mask
from gaussmix.covariance import Form
from gaussmix.fitting.em.batch import Estimate, join, pick
from gaussmix.fitting.em.loop import State, expect, from_partition, run
from gaussmix.fitting.em.rule import Rule
from gaussmix.fitting.em.stopping import RemainingGain
from gaussmix.fitting.progress import Report
from gaussmix.fitting.search.moves import Moves
from gaussmix.fitting.search.soundness import SHORTFALL, CollapseCheck, Flaw
from gaussmix.fitting.search.starts import Starts
from gaussmix.sources.base import Source

# The multiply-adds that a search at effort 1 may spend: about a third of a second on two cores.
BUDGET = 1.5e10
_WIDEST, _NARROWEST = 72, 6
# A race costs about this many passes for each entrant.
_PASSES = 30
_TURNS = 12
# Moves rank all pairs of components.
_MOST_MOVED = 2000


class Round(NamedTuple):
    """Up to ``keep`` models of each size take ``steps`` steps, or fewer once a row can gain only ``tol``."""

    keep: int
    steps: int
    tol: float = 1e-5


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
        fresh[1:] = (sizes[1:] != sizes[:-1]) | (np.abs(objective[1:] - objective[:-1]) > 1e-3)
        order, sizes = order[fresh], sizes[fresh]
        return pick(self, order[np.arange(len(order)) - sizes.searchsorted(sizes) < keep])


def sample_size(d: int, k: int, form: Form, effort: float) -> int:
    return int(
        max(8000, k * (6 * (d + 1) if form is Form.FULL else 40), 10 * min(d, 1000)) * max(1, effort) ** 0.5
    )


class Search:
    def __init__(self, starts: Starts, rule: Rule, collapse_check: CollapseCheck) -> None:
        self.starts, self.rule, self.collapse_check = starts, rule, collapse_check
        self.source = starts.sample.source
        self.spent = 0.0
        # The best models whose one flaw is a component with few rows, where that may yet be mended.
        self.short_of_rows: Ranking | None = None

    @property
    def by_chance(self) -> float:
        """About the most that one well-placed component can gain from the sample's noise."""
        survey = self.source.survey
        d = len(survey.mean)
        parameters = 1 + d + {Form.DIAGONAL: d, Form.TIED: 0, Form.FULL: d * (d + 1) / 2}[self.rule.form]
        return (8 + 1.2 * parameters) * survey.total / survey.n_rows

    def race(self, partitions: list[Ints], sizes: Ints, rounds: list[Round]) -> Ranking:
        """Run partitions of the sample as one batch."""
        starts = from_partition(self.source, self.rule, np.stack(partitions), int(sizes.max()))
        return self.contest(self.source, starts, sizes, rounds)

    def contest(self, source: Source, starts: Estimate, sizes: Ints, rounds: list[Round]) -> Ranking:
        """Run models as one batch, dropping the worst before each round."""
        survey = source.survey
        work = self.rule.form.pass_work(survey.n_rows, len(survey.mean), int(sizes.max()))
        state, converged = expect(source, starts), np.zeros(len(sizes), bool)
        self.spent += 2 * len(sizes) * work
        for round_ in rounds:
            if np.bincount(sizes).max() > round_.keep:
                state, sizes, _, _ = self._ranked(source, state, sizes, converged).best(round_.keep)
            stop = RemainingGain(round_.tol * survey.total, accelerated=True)
            state, n_iter, converged = run(
                source, self.rule, state, max_iter=round_.steps, stop=stop, accelerate=True
            )
            self.spent += int(n_iter.sum()) * work
        return self._ranked(source, state, sizes, converged)

    def _ranked(self, source: Source, state: State, sizes: Ints, converged: Mask) -> Ranking:
        collapse_check, sample = self.collapse_check, self.starts.sample
        if source is self.source and not sample.is_all:
            # A search finds the chance alignments of a few rows, which mean nothing outside the sample.
            plenty = min(4 * collapse_check.fewest, len(sample.rows) // (8 * int(sizes.max())))
            collapse_check = CollapseCheck(sample, max(collapse_check.fewest, plenty))
        ranking = Ranking(
            state, sizes, collapse_check.flaws(state, source.survey, sizes).max(axis=1), converged
        )
        short = ranking.flaws == Flaw.FEW_ROWS
        if source is self.source and short.any() and np.ptp(sizes) == 0:
            if self.starts.sample.is_all:
                short &= (
                    self.collapse_check.rows(state, source.survey).min(axis=1)
                    > self.collapse_check.fewest - SHORTFALL
                )
            kept = [] if self.short_of_rows is None else [self.short_of_rows]
            self.short_of_rows = (
                join([*kept, pick(ranking, short)]).best(4) if short.any() else self.short_of_rows
            )
        return ranking

    def find(self, k: int, effort: float, report: Report, seeds: tuple[Ints, ...] = ()) -> Ranking:
        """The few best models with k components, the best first. ``seeds`` are extra starts."""
        survey, budget = self.source.survey, BUDGET * effort
        work = self.rule.form.pass_work(survey.n_rows, len(survey.mean), k)
        width = int(np.clip(budget / (4 * _PASSES * work), 1, max(1, _WIDEST * effort)))
        entrants = max(width, round(_NARROWEST * min(effort, 1) ** 0.5))
        rounds = [
            Round(width, 12),
            Round(max(1, width // 4), 15),
            Round(max(1, width // 12), 60 if width > 1 else 0),
        ]
        turns, patience = round(_TURNS * effort**0.5), max(1, round(2 * effort**0.5))
        report("searching", 0, turns + 1)
        partitions = [*seeds, *self.starts.make(k, entrants)]
        ranking = self.race(partitions, np.full(len(partitions), k), rounds).best(3)
        idle = 0
        for turn in range(turns if 1 < k <= _MOST_MOVED else 0):
            if (
                idle == patience
                or ranking.flaws[0] == Flaw.FAILED
                or (self.spent > budget and (idle or turn > 3))
            ):
                break
            report("searching", turn + 1, turns + 1)
            moves = Moves(self.starts, pick(ranking.state.estimate, slice(1)), k, self.collapse_check.fewest)
            partitions = moves.make(max(width, 2), ranked=not idle)
            flaw, objective = ranking.flaws[0], ranking.state.objective[0]
            # Past the budget, a move goes on only if it is ahead from the first step.
            raced = self.race(
                partitions, np.full(len(partitions), k), rounds if self.spent < budget else [Round(1, 2)]
            )
            mended, gain = raced.flaws.min() < flaw, raced.best(1).state.objective[0] - objective
            # On a sample, a gain that chance could give is a loss on the other rows.
            if mended or self.starts.sample.is_all or gain > self.by_chance:
                ranking = join([ranking, raced]).best(3)
            better = mended or ranking.state.objective[0] > objective + 0.1 + 2e-4 * survey.total
            idle = 0 if better else idle + 1
        return ranking
