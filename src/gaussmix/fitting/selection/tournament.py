"""Fitting the candidates of a selection: a quick race for all, and a deeper search for the contenders."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussmix._types import Ints
from gaussmix.fitting.beginning import search_for
from gaussmix.fitting.em.batch import Estimate, pick, trimmed
from gaussmix.fitting.em.loop import State
from gaussmix.fitting.problem import Problem, Start, heaviest_first
from gaussmix.fitting.progress import Report, silent
from gaussmix.fitting.remarks import with_warnings
from gaussmix.fitting.result import Fit, criteria
from gaussmix.fitting.rules.families import Family
from gaussmix.fitting.search.finalists import finalists
from gaussmix.fitting.search.moves import label_rows
from gaussmix.fitting.search.race import Round
from gaussmix.fitting.search.soundness import Flaw
from gaussmix.fitting.search.starts import Starts

# Candidates of one family share a batch, padded to the largest. This bounds the padding.
_SIZES_IN_A_BATCH = 12


@dataclass
class _Candidate:
    name: str
    family: Family
    k: int
    state: State | None = None  # a batch of one, possibly padded, on all rows
    flaw: int = Flaw.FAILED
    reason: str | None = None
    converged: bool = False
    fit: Fit | None = None


class Tournament:
    def __init__(
        self, problem: Problem, families: dict[str, Family], sizes: list[int], criterion: str
    ) -> None:
        self.problem, self.families, self.criterion = problem, families, criterion
        self.candidates = [_Candidate(name, family, k) for name, family in families.items() for k in sizes]
        self.sizes = [k for k in sizes if k <= problem.k]
        self.starts = Starts(problem.sample, self.sizes, problem.rng)
        self.effort = problem.settings.effort
        self.partitions = {k: self.starts.make(k, max(1, round(3 * self.effort**0.5))) for k in self.sizes}
        # The partition of the best sound candidate of each size so far, which the next families start from too.
        self.leaders: dict[int, tuple[float, Ints]] = {}

    def play(self, report: Report) -> tuple[Fit, list[dict[str, Any]]]:
        contenders = max(1, round(4 * self.effort**0.5))
        stages = len(self.families) + contenders
        # Families whose M-step is cheap go first, and leave good starts for the others.
        for done, name in enumerate(
            sorted(self.families, key=lambda name: not self.families[name].is_linear)
        ):
            report("selecting", done, stages)
            own = [c for c in self.candidates if c.name == name and self._has_rows_enough(c)]
            for first in range(0, len(own), _SIZES_IN_A_BATCH):
                self._race(own[first : first + _SIZES_IN_A_BATCH])
        for done, candidate in enumerate(self._ranked()[:contenders]):
            report("selecting", len(self.families) + done, stages)
            if candidate.state is not None and self._in_contention(candidate):
                self._deepen(candidate)
        while (best := self._ranked()[0]).fit is None:
            self._finish(best, [Start(self._estimate(best))])
        report("selecting", stages, stages)
        return with_warnings(best.fit, best.reason), [self._row(c) for c in self._ranked()]

    def _has_rows_enough(self, candidate: _Candidate) -> bool:
        survey, fewest = self.problem.survey, self.problem.collapse_check(candidate.family).fewest
        needed = candidate.k * fewest
        # The least k is fitted anyway, so that there is something to return.
        if candidate.k in self.sizes and (
            needed <= max(survey.n_rows, survey.total) or candidate.k == self.sizes[0]
        ):
            return True
        candidate.reason = f"needs {needed} rows, and there are {survey.n_rows}"
        return False

    def _race(self, candidates: list[_Candidate]) -> None:
        problem, family = self.problem, candidates[0].family
        search = search_for(problem, family, self.starts)
        entries = [(c.k, labels) for c in candidates for labels in self._entries(c.k)]
        sizes = np.array([k for k, _ in entries])
        ranking = search.race(
            [labels for _, labels in entries], sizes, [Round(len(sizes), 6), Round(1, 24, 1e-4)]
        )
        if not problem.sample.is_all:
            ranking = search.contest(
                problem.source, ranking.state.estimate, ranking.sizes, [Round(1, 6, 1e-4)]
            )
        for place, candidate in enumerate(candidates):
            state = pick(ranking.state, slice(place, place + 1))
            self._enter(candidate, state, int(ranking.flaws[place]), bool(ranking.converged[place]))

    def _entries(self, k: int) -> list[Ints]:
        return self.partitions[k] + ([self.leaders[k][1]] if k in self.leaders else [])

    def _enter(self, candidate: _Candidate, state: State, flaw: int, converged: bool) -> None:
        candidate.state, candidate.flaw, candidate.converged = state, flaw, converged
        score = self._scores(candidate)[self.criterion]
        if not flaw and candidate.k > 1 and score < self.leaders.get(candidate.k, (np.inf,))[0]:
            self.leaders[candidate.k] = score, label_rows(self.starts, state.estimate.components)

    def _scores(self, candidate: _Candidate) -> dict[str, float]:
        assert candidate.state is not None
        loglik, log_certainty = float(candidate.state.loglik[0]), float(candidate.state.log_certainty[0])
        n_parameters = self.problem.n_parameters(candidate.family, candidate.k)
        return {"loglik": loglik} | criteria(loglik, log_certainty, n_parameters, self.problem.survey.total)

    def _rank(self, candidate: _Candidate) -> tuple[int, float, int]:
        if candidate.state is None or candidate.flaw == Flaw.FAILED:
            return Flaw.FAILED + (candidate.state is None), candidate.k, 0
        # Among collapsed fits the likelihood means nothing, so the smallest is the least bad.
        score = self._scores(candidate)[self.criterion]
        return (1, candidate.k, candidate.flaw) if candidate.flaw else (0, round(score, 6), 0)

    def _ranked(self) -> list[_Candidate]:
        return sorted(self.candidates, key=self._rank)

    def _in_contention(self, candidate: _Candidate) -> bool:
        behind = self._rank(candidate)[1] - self._rank(self._ranked()[0])[1]
        return self.effort > 0 and candidate.k > 1 and behind < 20 + 2e-3 * self.problem.survey.total

    def _estimate(self, candidate: _Candidate) -> Estimate:
        assert candidate.state is not None
        return trimmed(candidate.state.estimate, candidate.k)

    def _deepen(self, candidate: _Candidate) -> None:
        search = search_for(self.problem, candidate.family, self.starts)
        seeds = (
            label_rows(self.starts, self._estimate(candidate).components),
            *self._entries(candidate.k)[-1:],
        )
        found = finalists(self.problem, search, search.find(candidate.k, self.effort / 4, silent, seeds))
        before = _Candidate(**vars(candidate))
        self._finish(candidate, found)
        if self._rank(before) < self._rank(candidate):
            vars(candidate).update(vars(before))

    def _finish(self, candidate: _Candidate, starts: list[Start]) -> None:
        problem, collapse_check = self.problem, self.problem.collapse_check(candidate.family)
        ran = problem.first_sound(candidate.family, starts)
        state, order = ran.state, heaviest_first(ran.state)
        # With nothing better left, a failure is the caller's to hear of.
        if state.objective[0] > -np.inf or candidate.flaw == Flaw.FAILED:
            candidate.fit = problem.result(candidate.name, ran, order)
        flaw = int(collapse_check.flaws(state, problem.survey, np.array([candidate.k])).max())
        self._enter(candidate, state, flaw, ran.converged)
        candidate.reason = collapse_check.describe(state, problem.survey, order) if flaw else None

    def _row(self, candidate: _Candidate) -> dict[str, Any]:
        reason, state = candidate.reason, candidate.state
        if candidate.flaw and reason is None and state is not None:
            order = heaviest_first(state)[: candidate.k]
            reason = self.problem.collapse_check(candidate.family).describe(state, self.problem.survey, order)
        scores = dict.fromkeys(("loglik", "bic", "aic", "icl")) if candidate.flaw else self._scores(candidate)
        size = self.problem.n_parameters(candidate.family, candidate.k)
        head = {"k": candidate.k, "covariance": candidate.name, "n_parameters": size}
        return head | scores | {"converged": candidate.converged, "reason": reason}
