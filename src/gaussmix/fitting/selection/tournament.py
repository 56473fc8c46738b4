"""Fitting the candidates of a selection: a quick race for all, and a deeper search for the contenders."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.engine.batch import overwrite, pick, trimmed
from gaussmix.engine.loop import State, expect
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.steady import Steadying
from gaussmix.fitting.selection.standings import Candidate, Standings
from gaussmix.progress import Report, silent
from gaussmix.search import tuning
from gaussmix.search.choosing import best_run, challenged, is_worth_a_note
from gaussmix.search.final import FinalRuns, Run
from gaussmix.search.finalists import Start
from gaussmix.search.problem import Problem
from gaussmix.search.soundness import Flaw
from gaussmix.search.starts import Starts
from gaussmix.search.steadying import first_steadying
from gaussmix.search.tuning import Round


class Tournament:
    def __init__(
        self, problem: Problem, families: dict[Family, str], sizes: list[int], criterion: str
    ) -> None:
        self.problem, self.families, self.effort = problem, families, problem.settings.effort
        self.candidates = [
            Candidate(name, family, k, problem.n_parameters(family, k))
            for family, name in families.items()
            for k in sizes
        ]
        self.standings = Standings(self.candidates, criterion, problem.survey.total)
        self.sizes = [k for k in sizes if k <= problem.k]
        self.starts = Starts(problem.sample, self.sizes, problem.rng)
        count = max(1, round(tuning.QUICK_STARTS * self.effort**0.5))
        self.partitions = {k: self.starts.make(k, count) for k in self.sizes}
        # The partition of the best sound candidate of each size so far, which the next families start from too.
        self._leaders: dict[int, tuple[float, Ints]] = {}

    def race(self, report: Report) -> None:
        """Give every candidate a few starts and a short run."""
        # Families whose M-step is cheap go first, and leave good starts for the others.
        families = sorted(self.families, key=lambda family: (family.rank, family.form, not family.is_linear))
        for done, family in enumerate(families):
            report("selecting", done, len(families) + 1)
            own = [c for c in self.candidates if c.family == family and self._has_rows_enough(c)]
            for first in range(0, len(own), tuning.SIZES_IN_A_BATCH):
                self._race(own[first : first + tuning.SIZES_IN_A_BATCH])

    def decide(self, report: Report) -> Candidate:
        """Search more deeply where that could change the winner, and return it."""
        stages, standings = len(self.families) + 1, self.standings
        report("selecting", stages - 1, stages)
        # A deeper search leaves a held-out score as it is.
        if standings.criterion != "cv":
            for candidate in standings.leaders()[: max(1, round(tuning.CONTENDERS * self.effort**0.5))]:
                behind = standings.rank(candidate)[1] - standings.rank(standings.leaders()[0])[1]
                if behind < tuning.CONTENTION + tuning.CONTENTION_A_ROW * standings.total:
                    self._deepen(candidate)
            while waiting := [c for c in self._around(standings.leaders()[0]) if not c.deepened]:
                self._deepen(waiting[0])
        while (best := standings.final()[0][0]).ran is None:
            if best.deepened:
                self._finish(best, self._go_on(best))
            else:
                self._deepen(best)
        final = FinalRuns(self.problem, best.family)
        if best.k > 1 and self.effort and is_worth_a_note(final, best.ran):
            search, seeds = self.problem.search(best.family, self.starts), tuple(self._entries(best.k))
            set_aside = challenged(
                final, best.ran, search, best.k, self.effort * tuning.CONTENDER_EFFORT, seeds
            ).set_aside
            best.ran = best.ran._replace(set_aside=set_aside)
        report("selecting", stages, stages)
        return best

    def _around(self, best: Candidate) -> list[Candidate]:
        """One poor start can put the true k far behind, but rarely behind more than its neighbour."""
        place = self.sizes.index(best.k)
        near = self.sizes[max(place - 1, 0) : place + 2]
        return [c for c in self.candidates if c.family == best.family and c.k in near]

    def _has_rows_enough(self, candidate: Candidate) -> bool:
        survey, fewest = self.problem.survey, self.problem.collapse_check(candidate.family).fewest
        needed = candidate.k * fewest
        # The least k is fitted anyway, so that there is something to return.
        if candidate.k in self.sizes and (
            needed <= survey.total / survey.row_weight or candidate.k == self.sizes[0]
        ):
            return True
        candidate.reason = f"needs {needed} rows, and there are {survey.n_rows}"
        return False

    def _race(self, candidates: list[Candidate]) -> None:
        problem, family, steady = self.problem, candidates[0].family, self.problem.settings.is_steady
        plain = problem.search(family, self.starts)
        search = problem.search(family, self.starts, steadied=True) if steady else plain
        work = plain.rule.pass_work(len(problem.sample.rows), problem.d, sum(c.k for c in candidates))
        costly = work > tuning.COSTLY_FAMILY * self.effort and all(c.k in self._leaders for c in candidates)
        entries = [(c.k, labels) for c in candidates for labels in self._entries(c.k)[-costly:]]
        sizes, short_run = (
            np.array([k for k, _ in entries]),
            tuning.COSTLY_RUN if costly else tuning.SHORT_RUN,
        )
        rounds = [short_run] if costly else [Round(len(sizes), tuning.QUICK_STEPS), short_run]
        ranking = raced = search.race([labels for _, labels in entries], sizes, rounds)
        if steady or not problem.sample.is_all:
            last = short_run if costly or problem.sample.is_all else tuning.SHORT_RUN_ON_ALL_ROWS
            ranking = plain.contest(
                problem.source, plain.rule.adopt(raced.state.estimate), raced.sizes, [last]
            )
        state, flaws = ranking.state, ranking.flaws
        for place in np.flatnonzero(flaws).tolist():
            candidates[place].reason = self._reason(candidates[place], pick(state, [place]))
        if problem.settings.may_steady and (unsound := flaws > 0).any():
            overwrite(state, unsound, self._stand_ins(family, pick(raced.state, unsound)))
            flaws = self._unless_tied(family, flaws, state, ranking.sizes)
        state = problem.rescored(state)
        for place, (candidate, ties) in enumerate(
            zip(candidates, self._from_ties(family, state), strict=True)
        ):
            self._enter(candidate, pick(state, [place]), int(flaws[place]), float(ties))
            candidate.converged = bool(ranking.converged[place])

    def _stand_ins(self, family: Family, raced: State) -> State:
        """One step towards the steadied estimates that a final run would give."""
        problem, sample = self.problem, self.problem.sample
        steadying = first_steadying(sample, raced.moments)
        rule = problem.rule(replace(family, sweeps=1), steadying=steadying)
        return expect(problem.source, rule.update(raced.moments, raced.estimate.memory).bare())

    def _entries(self, k: int) -> list[Ints]:
        return self.partitions[k] + ([self._leaders[k][1]] if k in self._leaders else [])

    def _reason(self, candidate: Candidate, state: State) -> str | None:
        order = state.estimate.order()[: candidate.k]
        return self.problem.collapse_check(candidate.family).describe(state, self.problem.survey, order)

    def _unless_tied(self, family: Family, flaws: Ints, steadied: State, sizes: Ints) -> Ints:
        """Ties are data: where they alone make a maximum unsound, the steadied estimate competes in its place."""
        check = replace(self.problem.collapse_check(family), steadied=True)
        of_rows = check.flaws(steadied, self.problem.survey, sizes).max(axis=1)
        return np.where((flaws == Flaw.TIES) | (flaws == Flaw.FLAT), of_rows, flaws)

    def _from_ties(self, family: Family, state: State) -> Floats:
        problem, scales = self.problem, self.problem.sample.scales
        if (
            not problem.settings.may_steady
            or (scales.blur / scales.spread).sum() * problem.survey.n_rows < 0.1
        ):
            return np.zeros(len(state.loglik))
        rule = problem.rule(
            replace(family, sweeps=1), steadying=Steadying(problem.sample.steadying(scales.blur).blur)
        )
        blurred = expect(problem.source, rule.update(state.moments, state.estimate.memory))
        return np.nan_to_num(state.loglik - blurred.loglik)

    def _enter(self, candidate: Candidate, state: State, flaw: int, from_ties: float) -> None:
        candidate.state, candidate.flaw, candidate.from_ties = state, flaw, from_ties
        if not flaw:
            candidate.reason, score = None, self.standings.scores(candidate)["bic"] + 2 * from_ties
            if score < self._leaders.get(candidate.k, (np.inf,))[0]:
                self._leaders[candidate.k] = score, self.problem.sample.labels(state.estimate.components)

    def _go_on(self, candidate: Candidate) -> Run:
        assert candidate.state is not None
        final, state = FinalRuns(self.problem, candidate.family), trimmed(candidate.state, candidate.k)
        return (
            final.near(state) if self.problem.settings.may_steady else final.converge(Start(state.estimate))
        )

    def _deepen(self, candidate: Candidate) -> None:
        candidate.deepened = True
        if candidate.state is None or candidate.k == 1 or not self.effort:
            return
        seeds = (
            self.problem.sample.labels(candidate.state.estimate.components),
            self._entries(candidate.k)[-1],
        )
        final, before = FinalRuns(self.problem, candidate.family), replace(candidate)
        self._finish(
            candidate,
            best_run(
                final,
                self.starts,
                candidate.k,
                self.effort * tuning.CONTENDER_EFFORT,
                seeds,
                silent,
                noting=False,
            ),
        )
        # The steadied search chooses among sound optima, and the criterion must not overrule it.
        kept = slice(1 if self.problem.settings.is_steady else None)
        if self.standings.rank(before)[kept] < self.standings.rank(candidate)[kept]:
            vars(candidate).update(vars(before))

    def _finish(self, candidate: Candidate, ran: Run) -> None:
        problem, family, sizes = self.problem, candidate.family, np.array([candidate.k])
        state, plain = problem.rescored(ran.state), ran.collapsed or ran.state
        flaws = np.array([FinalRuns(problem, family).flaw(plain)])
        if ran.collapsed:
            flaws = self._unless_tied(family, flaws, state, sizes)
        candidate.ran, candidate.converged, candidate.reason = (
            ran,
            ran.converged,
            self._reason(candidate, plain),
        )
        self._enter(candidate, state, int(flaws[0]), float(self._from_ties(family, state)[0]))
