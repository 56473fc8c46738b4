"""From a search to the run that is returned, by the steadied objective or by the highest likelihood."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gaussmix._types import Ints
from gaussmix.engine.batch import pick
from gaussmix.engine.loop import State, expect
from gaussmix.progress import Report, silent
from gaussmix.search import tuning
from gaussmix.search.final import FinalRuns, Run
from gaussmix.search.finalists import Start, best_on_all_rows, finalists
from gaussmix.search.race import Search
from gaussmix.search.soundness import thinnest
from gaussmix.search.starts import Starts


def best_run(
    final: FinalRuns,
    starts: Starts,
    k: int,
    effort: float,
    seeds: tuple[Ints, ...],
    report: Report,
    *,
    noting: bool = True,
) -> Run:
    """Search for k components, with ``seeds`` as extra partitions, and run the winner to its end.

    Without ``noting``, a likelier optimum is sought only where it might win.
    """
    problem, family = final.problem, final.family
    search = problem.search(family, starts, steadied=True) if problem.settings.is_steady else None
    if search and k > 1 and 0 < effort <= 1 and (quick := _obvious_run(final, search, k, report, seeds)):
        return quick
    plain = problem.search(family, starts)
    if search:
        ranking = best_on_all_rows(
            search, search.find(k, effort * tuning.STEADIED_EFFORT, report, seeds), effort
        )
        ran = final.near(winner := pick(ranking.state, slice(1)))
        if (
            k > 1
            and effort
            and ((noting and is_worth_a_note(final, ran)) or _may_hide_clusters(final, winner))
        ):
            seeds = (problem.sample.labels(winner.estimate.components), *search.opening)
            ran = challenged(final, ran, plain, k, effort, seeds)
    # With reg=0 no steadied estimate may stand in, and a sound optimum elsewhere is the best that is left.
    if not search or (not problem.settings.may_steady and final.flaw(ran.state)):
        ran = final.first_sound(finalists(plain, plain.find(k, effort, report, seeds), effort))
    searches = [search, plain] if search else [plain]
    return ran._replace(searched=(sum(s.runs for s in searches), sum(s.steps for s in searches)))


def _obvious_run(
    final: FinalRuns, search: Search, k: int, report: Report, seeds: tuple[Ints, ...]
) -> Run | None:
    """The whole answer for a small table whose clusters are plain to see."""
    winner = search.obvious(k, report, seeds) if final.problem.sample.is_all else None
    if winner is None or _may_hide_clusters(final, winner):
        return None
    ran = final.converge(Start(winner.estimate))
    return None if final.flaw(ran.state) else ran._replace(searched=(search.runs, search.steps))


def is_worth_a_note(final: FinalRuns, ran: Run) -> bool:
    """On few rows a likelier optimum is cheap to seek. A steadied estimate has its own note."""
    return final.problem.settings.is_steady and final.problem.sample.is_all and ran.collapsed is None


def _may_hide_clusters(final: FinalRuns, winner: State) -> bool:
    """Whether a large component is so much tighter than its target that steadying could not split it."""
    sample, estimate = final.problem.sample, winner.estimate
    least = winner.moments.covs.copy()
    estimate.form.diagonals(least)[...] += sample.scales.blur
    target = sample.steadying(sample.scales.blur).target_for(winner.moments)
    factors = sample.backend.factorize(least, sample.scales.floor)[0]
    tight = thinnest(factors, target, estimate.form, tuning.TIGHT) < tuning.TIGHT
    check = final.problem.collapse_check(final.family)
    rows = estimate.weights * len(sample.rows)
    return bool((tight & (rows >= tuning.PLENTY * check.fewest)).any())


def challenged(
    final: FinalRuns, ran: Run, search: Search, k: int, effort: float, seeds: tuple[Ints, ...]
) -> Run:
    """Seek a likelier optimum. It is only noted, unless the evidence for it is overwhelming."""
    problem, sample, survey = final.problem, final.problem.sample, search.source.survey
    ranking = search.find(k, effort * tuning.RIVAL_EFFORT, silent, seeds, brief=True)
    if ranking.flaws[0]:
        return ran
    rival, own = pick(ranking.state, slice(1)), search.rule.adopt(ran.state.estimate)
    gain = float(rival.objective[0] - expect(search.source, own).objective[0])
    by_chance = search.rule.n_parameters(k, problem.d) * survey.total / survey.n_rows
    check = search.collapse_check
    beyond_doubt = replace(check, fewest=tuning.PLENTY * check.fewest, least=sample.scales.blur)
    if gain > by_chance + tuning.OVERWHELMING * survey.total and not beyond_doubt.worst(rival, survey):
        better = final.first_sound(finalists(search, ranking.best(1), effort))
        return ran if final.flaw(better.state) else better
    clear = is_worth_a_note(final, ran) and gain > tuning.CLEARLY_LIKELIER * survey.row_weight
    return ran._replace(set_aside=gain) if clear else ran


def steadied_from(final: FinalRuns, labels: Ints, k: int) -> Run:
    """A steadied estimate from one partition of the sample, whose numbering it keeps."""
    problem = final.problem
    search = problem.search(final.family, Starts(problem.sample, [k], problem.rng), steadied=True)
    return final.steadied(search.race([labels], np.array([k]), [tuning.SHORT_RUN]).state)
