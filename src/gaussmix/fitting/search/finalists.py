"""From a search's best models to the starts of the final run, in the order in which to try them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.fitting.em.batch import Estimate, join, pick
from gaussmix.fitting.em.loop import from_partition
from gaussmix.fitting.problem import Problem, Start
from gaussmix.fitting.rules.likelihood import MaximumLikelihood
from gaussmix.fitting.search.moves import Moves
from gaussmix.fitting.search.race import Ranking, Round, Search
from gaussmix.sources.base import Source
from gaussmix.sources.memory import ArraySource
from gaussmix.tables import RowBlock

_STRAYS = 500
_MOST_RARE_CLUSTERS = 8


def finalists(problem: Problem, search: Search, ranking: Ranking) -> list[Start]:
    if not problem.sample.is_all:
        ranking = _with_rare_clusters(problem, search, _on_more_rows(problem, search, ranking))
    starts = [Start(pick(ranking.state.estimate, [place])) for place in range(len(ranking.sizes))]
    starts = starts[: max(1, int((ranking.flaws == 0).sum()))]
    return _held_up(problem, search, ranking) + starts if problem.sample.is_all else starts


def _held_up(problem: Problem, search: Search, ranking: Ranking) -> list[Start]:
    """The best sound fit may lie at the edge of soundness, beside an optimum that lacks a fraction of a row.

    A floor under the weights (Hathaway 1985) then keeps it at the edge.
    """
    rule, near = search.rule, search.short_of_rows
    if near is None or not isinstance(rule, MaximumLikelihood) or problem.settings.holds_values:
        return []
    to_beat = -np.inf if ranking.flaws[0] else ranking.state.objective[0] + 0.5
    least = (search.collapse_check.fewest + 1e-12) / max(problem.survey.n_rows, problem.survey.total)
    if near.state.objective[0] <= to_beat or least * near.sizes[0] >= 1:
        return []
    floored = Search(search.starts, replace(rule, least_weight=least), search.collapse_check)
    best = floored.contest(search.source, near.state.estimate, near.sizes, [Round(len(near.sizes), 30)]).best(
        1
    )
    return (
        [Start(best.state.estimate, least)] if not best.flaws[0] and best.state.objective[0] > to_beat else []
    )


def _on_more_rows(problem: Problem, search: Search, ranking: Ranking) -> Ranking:
    """Let fresh rows rank the models, since what fits a sample best has fitted its noise too."""
    small = search.short_of_rows
    if small is not None and small.state.objective[0] > ranking.state.objective[0] + 2 * search.by_chance:
        ranking = join([ranking, small.best(1)])
    larger = problem.larger_sample
    if larger is None:
        # A rival that the sample puts far behind is not worth a pass over all rows.
        behind = ranking.state.objective[0] - ranking.state.objective
        ranking = pick(ranking, (behind < 0.01 * search.source.survey.total) | (np.arange(len(behind)) == 0))
        if len(ranking.sizes) == 1:
            return ranking
    rounds = [Round(4, 2)] if larger is None else [Round(4, 9, 1e-4), Round(2, 12, 1e-4)]
    return search.contest(larger or problem.source, ranking.state.estimate, ranking.sizes, rounds).best(2)


class _Strays(NamedTuple):
    """Rows further out than any Gaussian's, the ways to group them, and the sample with them added."""

    rows: RowBlock
    groups: list[Mask]
    source: Source


def _with_rare_clusters(problem: Problem, search: Search, ranking: Ranking) -> Ranking:
    """A small cluster far away can slip through a sample. Its rows are then the worst fitted of all."""
    k = int(ranking.sizes[0])
    for _ in range(min(k - 1, _MOST_RARE_CLUSTERS) if problem.settings.effort else 0):
        leader = pick(ranking.state.estimate, slice(1))
        strays = _find_strays(problem, search, leader)
        if strays is None or not (rivals := _rivals_with_strays(search, leader, k, strays)):
            break
        models = [leader, *rivals]
        duel = search.contest(problem.source, join(models), np.full(len(models), k), [Round(len(models), 3)])
        ranking = duel.best(2)
        if ranking.flaws[0] or not ranking.state.objective[0] > duel.state.objective[0] + 1:
            break
    return ranking


def _find_strays(problem: Problem, search: Search, leader: Estimate) -> _Strays | None:
    sample, survey = problem.sample, problem.survey
    # A small component may have taken several rare clusters, so its rows count as strays too.
    large = leader.weights >= min(_STRAYS / survey.n_rows, 0.01, leader.weights.max())
    bulk = leader._replace(log_weights=np.where(large, leader.log_weights, -np.inf)).components
    scores = sample.evaluate(bulk).logpdf
    reach = math.log(survey.n_rows)
    limit = np.median(scores) - math.sqrt(problem.d * reach) - reach - 3
    strays = problem.source.least_likely(bulk, limit, _STRAYS)
    if len(strays.rows) < max(search.collapse_check.fewest, 2):
        return None
    # The sample's own strays make way for all of them, and the rest stand for the rows not drawn.
    scale = survey.total / sample.source.survey.total
    weights = scale * (scores > strays.logpdf.max()) * sample.source.rows.frequencies
    parts = (
        replace(sample.source.rows, weights=weights),
        replace(strays.rows, weights=strays.rows.frequencies),
    )
    source = ArraySource(RowBlock.joined(parts), None, sample.source.backend)
    filled = sample.evaluate(leader.components, strays.rows, fill=True).filled
    groups = _groups(search, (filled - survey.mean) / np.sqrt(survey.variance + sample.floor))
    return _Strays(strays.rows, groups, source)


def _rivals_with_strays(search: Search, leader: Estimate, k: int, strays: _Strays) -> list[Estimate]:
    """For each component that could be spared, the best way to hand it to some of the strays.

    Which to spare is left to all the rows, since the sample favours components that fit its noise.
    """
    homes = search.starts.sample.evaluate(leader.components, strays.rows, labels=True).labels
    rivals = []
    for freed, labels in Moves(search.starts, leader, k, search.collapse_check.fewest).cheapest_to_lose(3):
        partitions = [np.concatenate([labels, np.where(group, freed, homes)]) for group in strays.groups]
        entrants = from_partition(strays.source, search.rule, np.array(partitions, np.int32), k)
        rounds = [Round(len(partitions), 2), Round(1, 6)]
        raced = search.contest(strays.source, entrants, np.full(len(partitions), k), rounds)
        if not raced.flaws[0]:
            rivals.append(raced.state.estimate)
    return rivals


def _groups(search: Search, strays: Floats) -> list[Mask]:
    """All the strays, and the largest part of them when they are cut in two, four and eight."""
    parts = [search.starts.kmeans(strays, count, None) for count in (2, 4, 8) if count < len(strays)]
    return [np.ones(len(strays), bool), *(labels == np.bincount(labels).argmax() for labels in parts)]
