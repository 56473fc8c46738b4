"""The candidates of a selection: a short race screens all, and the contenders are then fitted as ``fit`` does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.covariance import Form
from gaussmix.data.arrays import first_values
from gaussmix.engine.batch import Estimate, overwrite, pick
from gaussmix.engine.loop import ONE_COMPONENT, RemainingGain, State, expect, run
from gaussmix.engine.rules.families import Family
from gaussmix.inference.memberships import Scorer, separation
from gaussmix.progress import Report, silent
from gaussmix.search.choosing import RunScores, best_run
from gaussmix.search.exponents import Solved, powers_of, solve_transformed
from gaussmix.search.problem import Problem
from gaussmix.search.race import Search
from gaussmix.search.sample import Sample
from gaussmix.search.soundness import Flaw
from gaussmix.search.tuning import FOLDS, Round
from gaussmix.sources.base import Source
from gaussmix.sources.transformed import TransformedSource
from gaussmix.stats import Moments, criteria

# The folds are held in memory. A larger table is sampled.
_MOST_CELLS = 2**23
# Candidates share a batch, padded to the largest. This bounds the padding.
_SIZES_IN_A_BATCH = 12
# Each k gets a few starts, and a few steadied steps to choose among them. Each family then has a short plain run.
_STARTS, _ROUNDS = 4, (Round(0, 4, 1e-3), Round(1, 8, 1e-3))
_PLAIN, _PLAIN_ON_ALL_ROWS = Round(1, 10, 1e-4), Round(1, 4, 1e-4)
# Where one pass over all sizes takes more multiply-adds than this, there is one start, and each run has a few steps.
_COSTLY, _COSTLY_ROUND = 1e8, Round(1, 3, 1e-4)
# A short run can leave a candidate this far behind, in the criterion and in it a row, and still be the best.
_CONTENTION, _CONTENTION_A_ROW, _CONTENDERS = 30.0, 2e-3, 6
# A candidate owes its lead to ties if blurring them costs it this much against another: "strong" for BIC.
_OWED_TO_TIES = 6.0


@dataclass
class Candidate:
    """One pair of family and k.

    Attributes:
        scores: The log-likelihood and the criteria. "cv" is −2 × the held-out log-likelihood.
        from_ties: How much of the log-likelihood goes when the ties are blurred.
        batch, place: Where its model is, which may be padded.
        solved: Its fit, once it is finished.
    """

    name: str
    family: Family
    k: int
    n_parameters: int
    scores: dict[str, Any] = field(default_factory=dict)
    from_ties: float = 0.0
    flaw: int = Flaw.FAILED + 1
    reason: str | None = None
    converged: bool = False
    abandoned: bool = False
    batch: Estimate | None = None
    place: int = 0
    solved: Solved | None = None

    @property
    def estimate(self) -> Estimate | None:
        return self.batch and pick(self.batch, [self.place])


class Tournament:
    """``raw`` is the problem in the data's own units, and ``problem`` that on which candidates are screened."""

    def __init__(
        self, raw: Problem, transforms: Mapping[int, Any], families: dict[Family, str], sizes: list[int]
    ) -> None:
        self.raw, self.transforms, self.families, self.criterion = raw, transforms, families, "bic"
        self._pose(raw.on(TransformedSource(raw.source, transforms)) if transforms else raw)
        self.sizes, problem, survey = sizes, self.problem, self.problem.survey
        rules = {family: own.rule(rough=True) for family, own in self._problems.items()}
        exponents = len(powers_of(transforms))
        self.candidates = [
            Candidate(name, family, k, rules[family].n_parameters(k, problem.d) + exponents)
            for family, name in families.items()
            for k in sizes
        ]
        for one in self.candidates:
            needed = one.k * rules[one.family].fewest_rows(problem.d)
            # The least k is fitted anyway, so that there is something to return.
            if one.k > problem.k or (needed > survey.total / survey.row_weight and one.k > sizes[0]):
                one.reason = f"needs {needed} rows, and there are {survey.n_rows}"
        self._entered = [one for one in self.candidates if not one.reason]

    def _pose(self, problem: Problem) -> None:
        self.problem = problem
        self._problems = {family: problem.in_family(family) for family in self.families}

    def open(self, report: Report = silent) -> None:
        """Give every candidate a score. One family's are all finished, since such a table is read as a whole."""
        if len(self.families) == 1:
            for done, candidate in enumerate(self._entered):
                report("selecting", done, len(self._entered))
                self._finish(candidate)
        else:
            self._screen(report)
        if powers_of(self.transforms):
            # The others are screened, and all are validated, at the leader's exponents.
            self._pose(self.raw.on(self._finish(self.leaders()[0]).problem.source))
            self._screen(report)

    def decide(self, criterion: str) -> Candidate:
        """Finish the candidates that could win, and return the winner."""
        self.criterion = criterion
        # A longer search leaves a held-out score as it is.
        if criterion != "cv":
            leaders, margin = self.leaders(), _CONTENTION + _CONTENTION_A_ROW * self.problem.survey.total
            for candidate in leaders[: max(1, round(_CONTENDERS * self.problem.settings.effort**0.5))]:
                lowest = min(map(self.rank, leaders[:_CONTENDERS]))
                if candidate.abandoned and self.rank(candidate)[1] < lowest[1] + margin:
                    self._finish(candidate)
            while waiting := [one for one in self._around(self.leaders()[0]) if not one.solved]:
                self._finish(waiting[0])
        while not (best := self.standings()[0][0]).solved:
            self._finish(best)
        return best

    def _around(self, best: Candidate) -> list[Candidate]:
        """One poor start can put the true k far behind, but rarely behind more than its neighbour."""
        own = [one for one in self._entered if one.family == best.family]
        place = [one.k for one in own].index(best.k)
        return own[max(place - 1, 0) : place + 2]

    def _finish(self, candidate: Candidate) -> Solved:
        if candidate.solved:
            return candidate.solved
        family, has_powers = candidate.family, bool(powers_of(self.transforms))
        own = (self.raw if has_powers else self.problem).in_family(family, candidate.k)

        def solve(source: Source) -> Solved:
            return Solved(problem := own.on(source), candidate.name, best_run(problem))

        candidate.solved = solve_transformed(own, self.transforms if has_powers else {}, solve, search=True)
        problem, _, ran = candidate.solved
        state, blurred, (flaw,), (collapse,), (has_rows,) = RunScores.of(problem, ran)
        # Ties are data: where they alone make a maximum unsound, the steadied estimate competes in its place.
        if not (has_rows and collapse in (Flaw.NONE, Flaw.TIES, Flaw.FLAT)):
            flaw = flaw or collapse or Flaw.FEW_ROWS
        self._enter([candidate], state, blurred, np.array([flaw]))
        candidate.converged, candidate.abandoned = ran.converged, False
        if flaw:
            check, order = problem.check, problem.order(ran.state.estimate)
            candidate.reason = (
                check.describe(ran.collapsed or ran.state, problem.survey, order) or candidate.reason
            )
        return candidate.solved

    def _screen(self, report: Report) -> None:
        """Families that favour the same partitions go on from one race, which the most general of them runs."""
        batches = defaultdict[Any, list[Candidate]](list)
        for one in self._entered:
            if not one.solved:
                kind = one.family.form is Form.DIAGONAL, one.family.volume, one.family.rank
                batches[kind, self.sizes.index(one.k) // _SIZES_IN_A_BATCH].append(one)
        for done, batch in enumerate(batches.values()):
            report("selecting", done, len(batches))
            families, sizes = dict.fromkeys(one.family for one in batch), sorted({one.k for one in batch})
            general = self._problems[max(families, key=lambda own: own.n_parameters(2, self.problem.d))]
            search, effort = Search.steadied(general), general.settings.effort
            search.sizes, last = np.array(sizes), _PLAIN if general.sample.is_all else _PLAIN_ON_ALL_ROWS
            count, rounds = max(1, round(_STARTS * effort**0.5)), list(_ROUNDS)
            if search.rule.pass_work(len(general.sample.rows), general.d, sum(sizes)) > _COSTLY * effort:
                count, rounds, last = 1, [_COSTLY_ROUND], _COSTLY_ROUND
            moments = search.race(*search.starts(sizes, count), rounds).best(1).state.moments
            moments.counts[...] *= general.survey.total / search.sample.source.survey.total
            for family in families:
                own = [one for one in batch if one.family is family]
                places = [sizes.index(one.k) for one in own]
                self._run_briefly(own, moments if len(own) == len(sizes) else pick(moments, places), last)

    def _run_briefly(self, candidates: list[Candidate], start: Moments, round_: Round) -> None:
        """Those of one family."""
        problem, sizes = self._problems[candidates[0].family], np.array([one.k for one in candidates])
        # One component has one optimum, and needs no more than this run.
        stop = RemainingGain(np.where(sizes > 1, round_.tol, ONE_COMPONENT) * problem.survey.total)
        ran = run(
            problem.source, problem.rule(rough=True), start, max_iter=round_.steps, stop=stop, accelerate=True
        )
        state = problem.rescored(ran.state)
        flaws = problem.check.flaws(ran.state, problem.survey, sizes).max(axis=1)
        is_exact = ran.converged & (sizes == 1) & (flaws == 0) & (not powers_of(self.transforms))
        if problem.settings.may_steady and (tied := (flaws == Flaw.TIES) | (flaws == Flaw.FLAT)).any():
            steadied = problem.steadied_rule().update(pick(start, tied), np.empty((tied.sum(), 0)))
            overwrite(state, tied, expect(problem.source, steadied.bare()))
            by_rows = replace(problem.check, steadied=True).flaws(state, problem.survey, sizes).max(axis=1)
            flaws = np.where(tied, by_rows, flaws)
        self._enter(candidates, state, problem.without_ties(state), flaws)
        for candidate, exact in zip(candidates, is_exact.tolist(), strict=True):
            candidate.converged, candidate.abandoned = exact, not exact

    def _enter(self, candidates: list[Candidate], state: State, blurred: Floats, flaws: Ints) -> None:
        facts = (part.tolist() for part in (state.loglik, state.log_certainty, blurred, flaws))
        for place, (one, loglik, log_certainty, untied, flaw) in enumerate(
            zip(candidates, *facts, strict=True)
        ):
            one.scores |= {"loglik": loglik} | criteria(
                loglik, log_certainty, one.n_parameters, self.problem.survey.total
            )
            one.batch, one.place, one.from_ties = state.estimate, place, loglik - untied
            one.flaw, one.reason = flaw, Flaw(flaw).words or None

    def rank(self, candidate: Candidate, *, blurred: bool = True) -> tuple[int, float, int]:
        """Lower is better. ``blurred`` gives no credit for fitting ties."""
        if candidate.flaw >= Flaw.FAILED:
            return candidate.flaw, candidate.k, 0
        # Among collapsed fits the likelihood means nothing, so the smallest is the least bad.
        if candidate.flaw or (score := candidate.scores[self.criterion]) is None:
            return 2, candidate.k, candidate.flaw
        return 0, round(score + 2 * candidate.from_ties * blurred, 6), 0

    def leaders(self) -> list[Candidate]:
        return sorted(self.candidates, key=self.rank)

    def standings(self) -> list[tuple[Candidate, bool]]:
        """By the criterion itself, each with whether it is set aside for owing its lead to ties."""
        leader = min(self.candidates, key=self.rank)
        plain, blurred = self.rank(leader, blurred=False), self.rank(leader)

        def place(candidate: Candidate) -> tuple[int, float, int]:
            if (rank := self.rank(candidate, blurred=False)) >= plain:
                return rank
            swing = plain[1] - rank[1] + self.rank(candidate)[1] - blurred[1]
            return (1, rank[1], 0) if swing > _OWED_TO_TIES else rank

        placed = sorted(((place(one), one) for one in self.candidates), key=lambda pair: pair[0])
        return [(one, rank[0] == 1) for rank, one in placed]

    def table(self) -> list[dict[str, Any]]:
        keys = ["loglik", "bic", "aic", "icl", "sabic", "relative_entropy", "smallest_class"]
        keys += ["cv"] * (self.criterion == "cv")
        rows, has_ranks = [], any(family.rank for family in self.families)
        for one, owes_to_ties in self.standings():
            reason = "owes its score to tied values" if owes_to_ties else one.reason
            if reason is None and one.scores[self.criterion] is None:
                reason = "could not be fitted to every fold"
            scores = {} if reason else one.scores if one.abandoned else one.scores | self._classes(one)
            head = {"k": one.k, "covariance": one.name, "n_parameters": one.n_parameters}
            head |= {"rank": one.family.rank or None} if has_ranks else {}
            tail = {"converged": one.converged, "abandoned": one.abandoned, "reason": reason}
            rows.append(head | {key: scores.get(key) for key in keys} | tail)
        return rows

    def _classes(self, candidate: Candidate) -> dict[str, Any]:
        if candidate.k == 1 and not self.problem.noise:
            return {"smallest_class": 1.0}
        problem, _, ran = self._finish(candidate)
        model = problem.rule().model(ran.state.estimate, slice(None), None)
        return separation(problem.source, [Scorer.of(model, problem.source)])[0]


def cross_validate(whole: Tournament, report: Report) -> None:
    """Set each candidate's "cv". Every fold has a search of its own, so no held-out row helps to choose a start."""
    problem, sizes = whole.problem, sorted({one.k for one in whole.candidates})
    size = max(_MOST_CELLS // problem.sample.width, len(problem.sample.rows))
    sample = (
        problem.sample
        if problem.sample.is_all
        else Sample(problem.source, size, problem.seed, problem.backend)
    )
    rows, totals = sample.source.rows, np.zeros(len(whole.candidates))
    for fold, held in enumerate(folds := _folds(problem, sample)):
        report("validating", fold, FOLDS)
        kept, unseen = (
            sample.source.holding(replace(rows, weights=weights)[weights > 0])
            for weights in (rows.frequencies - held, held)
        )
        most = max(min(problem.k, len(kept.rows)), sizes[0])
        part = Problem(kept, problem.settings, most, problem.family, problem.seed)
        # A level that only the held-out rows have must not be impossible.
        part.categories, part.noise = problem.categories, problem.noise
        (tournament := Tournament(part, {}, whole.families, sizes)).open()
        estimates = (one.estimate for one in tournament.candidates)
        totals += [expect(unseen, estimate).loglik[0] if estimate else np.nan for estimate in estimates]
    scale = problem.survey.total / folds.sum()
    jacobian = problem.source.log_jacobian if isinstance(problem.source, TransformedSource) else 0.0
    for candidate, total in zip(whole.candidates, totals, strict=True):
        candidate.scores["cv"] = float(-2 * (scale * total + jacobian)) if np.isfinite(total) else None


def _folds(problem: Problem, sample: Sample) -> Floats:
    """(folds, n). The weight of each row that each fold holds out. A count is so many rows, and they are dealt out."""
    weights, rng = sample.source.rows.frequencies, problem.generator(0, 2)
    are_counts = problem.source.weight_kind == "counts" and weights.max() < 2**53
    counts = (
        np.maximum(np.floor(weights), 1).astype(np.int64) if are_counts else np.ones(len(weights), np.int64)
    )
    if (n := counts.sum(dtype=float)) < 2 * FOLDS:
        raise ValueError(
            f"Cross-validation needs {2 * FOLDS} rows, and there are {n:.0f}. Use another criterion."
        )
    dealt = counts.copy()
    dealt[first_values(sample.rows)] -= 1  # no fold holds these out
    held = np.eye(FOLDS)[rng.permutation(len(counts)) % FOLDS] * (dealt == 1)[:, None]
    held[dealt > 1] = rng.multinomial(dealt[dealt > 1], np.full(FOLDS, 1 / FOLDS))
    folds: Floats = held.T / counts * weights
    return folds
