"""The candidates of a selection, their scores and their order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gaussmix.engine.batch import Estimate, trimmed
from gaussmix.engine.loop import State
from gaussmix.engine.rules.families import Family
from gaussmix.inference.memberships import Scorer, separation
from gaussmix.search import tuning
from gaussmix.search.final import Run
from gaussmix.search.problem import Problem
from gaussmix.search.soundness import Flaw
from gaussmix.stats import NOISE, criteria

# The keys of the table that a Fit has too.
SCORES = ("loglik", "bic", "aic", "icl", "sabic")


@dataclass
class Candidate:
    """One pair of family and k.

    Attributes:
        state: A batch of one, possibly padded, under the plain likelihood of all rows.
        from_ties: How much of that log-likelihood goes when the ties are blurred.
        cv: −2 × the held-out log-likelihood.
        ran: The final run, once it has had one.
    """

    name: str
    family: Family
    k: int
    n_parameters: int
    state: State | None = None
    flaw: int = Flaw.FAILED
    reason: str | None = None
    converged: bool = False
    from_ties: float = 0.0
    cv: float | None = None
    ran: Run | None = None
    deepened: bool = False


@dataclass
class Standings:
    """``total`` is the weight of the rows."""

    candidates: list[Candidate]
    criterion: str
    total: float

    def scores(self, candidate: Candidate) -> dict[str, Any]:
        assert candidate.state is not None
        loglik, log_certainty = float(candidate.state.loglik[0]), float(candidate.state.log_certainty[0])
        scores = {"loglik": loglik} | criteria(loglik, log_certainty, candidate.n_parameters, self.total)
        return scores | {"cv": candidate.cv}

    def rank(self, candidate: Candidate, *, blurred: bool = True) -> tuple[int, float, int]:
        """Lower is better. ``blurred`` gives no credit for fitting ties."""
        if candidate.state is None or candidate.flaw == Flaw.FAILED:
            return Flaw.FAILED + (candidate.state is None), candidate.k, 0
        score = self.scores(candidate)[self.criterion]
        # Among collapsed fits the likelihood means nothing, so the smallest is the least bad.
        if candidate.flaw or score is None:
            return 2, candidate.k, candidate.flaw
        return 0, round(score + 2 * candidate.from_ties * blurred, 6), 0

    def leaders(self) -> list[Candidate]:
        return sorted(self.candidates, key=self.rank)

    def final(self) -> list[tuple[Candidate, bool]]:
        """By the criterion itself, each with whether it is set aside for owing its lead to ties."""
        leader = self.leaders()[0]
        plain, blurred = self.rank(leader, blurred=False), self.rank(leader)

        def place(candidate: Candidate) -> tuple[int, float, int]:
            rank = self.rank(candidate, blurred=False)
            swing = plain[1] - rank[1] + self.rank(candidate)[1] - blurred[1]
            return (1, rank[1], 0) if not rank[0] and rank < plain and swing > tuning.OWED_TO_TIES else rank

        return [(candidate, place(candidate)[0] == 1) for candidate in sorted(self.candidates, key=place)]

    def table(self, problem: Problem) -> list[dict[str, Any]]:
        keys = (*SCORES, "relative_entropy", "smallest_class") + ("cv",) * (self.criterion == "cv")
        rows: list[dict[str, Any]] = []
        scorers = []
        for candidate, owes_to_ties in self.final():
            reason = "owes its score to tied values" if owes_to_ties else candidate.reason
            if reason is None and self.criterion == "cv" and candidate.cv is None:
                reason = "could not be fitted to every fold"
            scores = {} if reason else self.scores(candidate)
            if candidate.state and not reason:
                scorers.append(scorer_of(problem, trimmed(candidate.state.estimate, candidate.k)))
            head = {"k": candidate.k, "covariance": candidate.name, "n_parameters": candidate.n_parameters}
            if any(other.family.rank for other in self.candidates):
                head["rank"] = candidate.family.rank or None
            rows.append(
                head
                | {key: scores.get(key) for key in keys}
                | {"converged": candidate.converged, "reason": reason}
            )
        scored = (row for row in rows if not row["reason"])
        found = separation(problem.source, scorers[: tuning.DESCRIBED_EXACTLY])
        found += separation(problem.sample.source, scorers[tuning.DESCRIBED_EXACTLY :])
        for row, own in zip(scored, found, strict=True):
            row.update(own)
        return rows


def scorer_of(problem: Problem, estimate: Estimate) -> Scorer:
    """For a batch of one."""
    noise = problem.noise and problem.noise._replace(log_odds=float(estimate.extras[NOISE][0, 0, 0]))
    return Scorer(estimate.bare().components, noise)
