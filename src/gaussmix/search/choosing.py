"""The one search: from the rows of each table to the run that is returned for it.

``fit`` searches one table, ``select`` one for each candidate, and groups and resamples many at once. What a table gets
depends on its own rows, the settings and the seed alone.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data import RowBlock
from gaussmix.engine.batch import overwrite, pick
from gaussmix.engine.loop import State, expect
from gaussmix.progress import Report, silent
from gaussmix.search import tuning
from gaussmix.search.final import FinalRuns, Run, Runs, Start, Watch
from gaussmix.search.nested import on_more_rows
from gaussmix.search.problem import Problem
from gaussmix.search.race import Plan, Search
from gaussmix.search.rare import with_rare_clusters
from gaussmix.search.soundness import Flaw, thinnest
from gaussmix.search.steadying import steadied
from gaussmix.sources.base import Block, RangeSource, Source


def best_run(problem: Problem, report: Report = silent, watch: Watch | None = None) -> Run:
    """For a lone table."""
    (runs,) = best_runs(problem, report, watch)
    return runs.lone()._replace(searched=(problem.spent[0], problem.spent[1]))


def best_runs(problem: Problem, report: Report = silent, watch: Watch | None = None) -> list[Runs]:
    """Search each table, and run plain EM from its winner. Where that is unsound, a steadied estimate stands in."""
    final = FinalRuns(problem, watch)
    report("searching", 0, 1)
    if not problem.settings.is_steady:
        return [_likeliest(final, report)]
    search = Search.steadied(problem)
    ranking = search.started(plan := _steadied_plan(search))
    contrasts = math.comb(problem.k, 2) * problem.sample.width
    is_hard = problem.k >= tuning.MOVED_FROM or contrasts >= tuning.MOVED_FROM_CONTRASTS
    if is_hard or problem.settings.effort > 1 or not problem.sample.is_all:
        ranking = search.moved(ranking, plan, report)
    winners = on_more_rows(search, ranking.best(1)).state
    if problem.k > 1 and problem.settings.effort:
        winners = with_rare_clusters(search, _with_tight_clusters(problem, winners))
    plain = final.converge_all(Start(winners.estimate), while_sound=True)
    if not (unsound := plain.flaws > 0).any():
        return [plain]
    (lost,) = plain.where(unsound)
    if problem.settings.may_steady:
        others = steadied(final.of(lost.tables), pick(winners, unsound))._replace(
            flaws=lost.flaws, collapsed=lost.state
        )
    else:
        # A sound optimum elsewhere is the best that is left.
        others = _likeliest(final.of(lost.tables), report)
    return [*plain.where(~unsound), others._replace(tables=lost.tables)]


def _steadied_plan(search: Search) -> Plan:
    problem, effort = search.problem, search.problem.settings.effort
    needed = problem.k + int(tuning.MORE_STARTS * (problem.k - 1) ** 2 * problem.sample.width**0.5)
    return search.plan(effort, min(needed, tuning.MOST_STARTS) * effort)


def _likeliest(final: FinalRuns, report: Report) -> Runs:
    """The best of each table's finalists that stays sound in the final run."""
    problem, effort = final.problem, final.problem.settings.effort
    search = Search.plain(problem, least := problem.least_weight)
    plan = search.plan(tuning.LIKELIEST_EFFORT * effort, tuning.LIKELIEST_STARTS * effort)
    ranking = search.moved(search.started(plan), plan, report)
    winners = on_more_rows(search, ranking.best(1)).state
    if problem.k > 1 and effort:
        winners = with_rare_clusters(search, winners)
    runs = final.converge_all(Start(winners.estimate, None, least))
    places = np.arange(len(ranking.jobs)) - ranking.jobs.searchsorted(ranking.jobs)
    for place in range(1, tuning.FINALISTS):
        if (next_ := (places == place) & (ranking.flaws == 0) & (runs.flaws[ranking.jobs] > 0)).any():
            tables = ranking.jobs[next_]
            other = final.of(tables).converge_all(Start(pick(ranking.state.estimate, next_), None, least))
            mended = (other.flaws == 0) | (runs.flaws[tables] == Flaw.FAILED)
            overwrite(runs, tables[mended], pick(other._replace(tables=tables), mended))
    return runs


def _with_tight_clusters(problem: Problem, winners: State) -> State:
    """Pooling hides tight clusters beside a wide one. A rival without it wins, if the evidence is overwhelming."""
    if not len(tables := np.flatnonzero(_may_hide_clusters(problem, winners))):
        return winners
    problem, own = problem.of(tables), pick(winners, tables)
    search, survey = Search.blurred(problem), problem.sample.source.survey
    unpooled = search.race(search.rule.adopt(own.estimate), np.arange(len(tables)), [tuning.SHORT_RUN])
    rivals = search.moved(unpooled, _steadied_plan(search)).best(1)
    margin = search.rule.n_parameters(problem.k, problem.d) / survey.n_rows + tuning.OVERWHELMING
    wins = (rivals.flaws == 0) & (
        rivals.state.objective > unpooled.state.objective + np.ravel(margin * survey.total)
    )
    overwrite(winners, tables[wins], pick(rivals.state, wins))
    return winners


def _may_hide_clusters(problem: Problem, winners: State) -> Mask:
    """Whether a large component is so much tighter than its target that steadying could not split it."""
    sample, estimate, scales = problem.sample, winners.estimate, problem.sample.scales
    least = winners.moments.covs.copy()
    estimate.form.diagonals(least)[...] += scales.blur
    target = sample.usual_steadying.target_for(winners.moments)
    factors = sample.backend.factorize(least, scales.floor)[0]
    tight = thinnest(factors, target, estimate.form, tuning.TIGHT) < tuning.TIGHT
    if tight.any():
        survey = sample.source.survey
        rows = estimate.weights * survey.total / survey.row_weight
        tight = tight & (rows >= tuning.TIGHT_ROWS * problem.check.fewest)
    return np.asarray(tight.any(axis=1))


def steadied_from(final: FinalRuns, labels: Ints) -> Run:
    """A steadied estimate from one partition of a lone sample, whose numbering it keeps."""
    search = Search.steadied(final.problem)
    partition, only = final.problem.starts.agreeing(labels[None], final.problem.k), np.ones((1, 1), bool)
    start = search.sample.moments(partition, only, final.problem.k, search.rule)
    return steadied(final, search.race(start, np.zeros(1, np.intp), [tuning.SHORT_RUN]).state).lone()


class RunScores(NamedTuple):
    """What runs are compared by. Each array has an entry for each table.

    Attributes:
        state: Under the plain likelihood.
        blurred: The log-likelihood of blurred rows, to which tied values add nothing.
        flaw: The worst. A steadied estimate is judged only by whether its components hold rows.
        collapse: The plain optimum's flaw, where a steadied estimate stands in for that.
        has_rows: Whether each component has the rows that a plain estimate would need.
    """

    state: State
    blurred: Floats
    flaw: Ints
    collapse: Ints
    has_rows: Mask

    @staticmethod
    def of(problem: Problem, ran: Run | Runs) -> RunScores:
        check, survey, state = problem.check, problem.survey, problem.rescored(ran.state)
        flaw = (
            ran.flaws
            if isinstance(ran, Runs)
            else check.flaws(ran.collapsed or ran.state, survey).max(axis=1)
        )
        collapse, has_rows = np.zeros_like(flaw), flaw == 0
        if ran.collapsed:
            collapse, by_rows = flaw, replace(check, steadied=True).flaws(ran.state, survey).max(axis=1)
            flaw, has_rows = by_rows * (by_rows > Flaw.FEW_ROWS), by_rows == 0
        if problem.source.weight_kind == "sampling" and problem.k > 1 and check.fewest > 1:
            has_rows &= (_effective_rows(problem.source, state) >= check.fewest).all(axis=1)
        return RunScores(state, problem.without_ties(state, ran.start.steadying), flaw, collapse, has_rows)


def _effective_rows(source: Source, state: State) -> Floats:
    """(m, k). Kish's count of each component's rows. One heavy row can give a component all the weight it needs."""
    squared: Source
    if isinstance(source, RangeSource):
        squared = RangeSource(_squared(Block(source.rows, 0, source.backend)), source.ranges, source.backend)
    else:
        squared = source.mapped(_squared)
    squares = expect(squared, state.estimate).moments.counts
    return np.square(state.moments.counts) / np.maximum(squares, 1e-300)


def _squared(block: Block) -> RowBlock:
    rows = block.rows
    return rows if rows.weights is None else replace(rows, weights=rows.weights**2)
