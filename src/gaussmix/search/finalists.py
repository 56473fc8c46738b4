"""From a search's best models to the starts of the final run, in the order in which to try them."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate, join, pick
from gaussmix.engine.loop import from_partition
from gaussmix.engine.rules.likelihood import MaximumLikelihood
from gaussmix.engine.rules.steady import Steadying
from gaussmix.search import tuning
from gaussmix.search.moves import Moves
from gaussmix.search.nested import on_nested_samples
from gaussmix.search.race import Ranking, Search
from gaussmix.search.tuning import Round
from gaussmix.sources.base import Source


class Start(NamedTuple):
    """A batch of one for the final run, the floor under its weights, and its steadying if it has any."""

    estimate: Estimate
    least_weight: float = 0.0
    steadying: Steadying | None = None


def best_on_all_rows(search: Search, ranking: Ranking, effort: float) -> Ranking:
    if search.starts.sample.is_all:
        return ranking
    ranking = _on_more_rows(search, ranking, effort)
    # Loadings fit a sample of very wide rows so closely that all other rows look like strays.
    too_wide = search.rule.rank and search.starts.sample.width > len(search.starts.sample.rows)
    return _with_rare_clusters(search, ranking) if effort and not too_wide else ranking


def finalists(search: Search, ranking: Ranking, effort: float) -> list[Start]:
    ranking = best_on_all_rows(search, ranking, effort)
    sound = max(1, int((ranking.flaws == 0).sum()))
    starts = [Start(pick(ranking.state.estimate, [place])) for place in range(sound)]
    return _held_up(search, ranking) + starts if search.starts.sample.is_all else starts


def _held_up(search: Search, ranking: Ranking) -> list[Start]:
    """The best sound fit may lie at the edge of soundness, beside an optimum that lacks a fraction of a row.

    A floor under the weights (Hathaway 1985) then keeps it at the edge.
    """
    rule, near = search.rule, search.short_of_rows
    if (
        near is None
        or not isinstance(rule, MaximumLikelihood)
        or any(part is not None for part in rule.fixed)
    ):
        return []
    to_beat = -np.inf if ranking.flaws[0] else ranking.state.objective[0] + tuning.HELD_UP_GAIN
    survey = search.source.survey
    least = (search.collapse_check.fewest + 1e-12) * survey.row_weight / survey.total
    if near.state.objective[0] <= to_beat or least * near.sizes[0] >= 1:
        return []
    floored = Search(search.starts, replace(rule, least_weight=least), search.collapse_check)
    best = floored.contest(
        search.source, near.state.estimate, near.sizes, [Round(len(near.sizes), tuning.HELD_UP_STEPS)]
    ).best(1)
    return (
        [Start(best.state.estimate, least)] if not best.flaws[0] and best.state.objective[0] > to_beat else []
    )


def _on_more_rows(search: Search, ranking: Ranking, effort: float) -> Ranking:
    """Let fresh rows rank the models, since what fits a sample best has fitted its noise too."""
    small = search.short_of_rows
    if small is not None and small.state.objective[0] > ranking.state.objective[0] + 2 * search.by_chance:
        ranking = join([ranking, small.best(1)])
    sample, pool = search.starts.sample, search.pool_for(int(ranking.sizes[0]))
    larger = pool.part(tuning.LARGER_CELLS // sample.width) if pool else sample.larger
    if larger is None:
        behind = ranking.state.objective[0] - ranking.state.objective
        ranking = pick(
            ranking, (behind < tuning.FAR_BEHIND * search.source.survey.total) | (np.arange(len(behind)) == 0)
        )
        if len(ranking.sizes) == 1:
            return ranking
    rounds = tuning.ON_ALL_ROWS if larger is None else tuning.ON_LARGER_SAMPLE
    ranking = search.contest(larger or sample.whole, ranking.state.estimate, ranking.sizes, rounds).best(2)
    return on_nested_samples(search, pool, ranking) if pool and effort else ranking


class _Strays(NamedTuple):
    """Rows further out than any Gaussian's, the ways to group them, and the sample with them added."""

    rows: RowBlock
    groups: list[Mask]
    source: Source


def _with_rare_clusters(search: Search, ranking: Ranking) -> Ranking:
    """A small cluster far away can slip through a sample. Its rows are then the worst fitted of all."""
    k = int(ranking.sizes[0])
    for _ in range(min(k - 1, tuning.MOST_RARE_CLUSTERS)):
        leader = pick(ranking.state.estimate, slice(1))
        strays = _find_strays(search, leader)
        if strays is None or not (rivals := _rivals_with_strays(search, leader, k, strays)):
            break
        models = [leader, *rivals]
        duel = search.contest(
            search.starts.sample.whole,
            join(models),
            np.full(len(models), k),
            [Round(len(models), tuning.DUEL_STEPS)],
        )
        ranking = duel.best(2)
        if ranking.flaws[0] or not ranking.state.objective[0] > duel.state.objective[0] + 1:
            break
    return ranking


def _find_strays(search: Search, leader: Estimate) -> _Strays | None:
    sample, survey = search.starts.sample, search.starts.sample.whole.survey
    # A small component may have taken several rare clusters, so its rows count as strays too.
    large = leader.weights >= min(tuning.STRAYS / survey.n_rows, tuning.RARE_WEIGHT, leader.weights.max())
    bulk = leader._replace(log_weights=np.where(large, leader.log_weights, -np.inf)).components
    scores = sample.evaluate(bulk).logpdf
    reach = math.log(survey.n_rows)
    limit = np.median(scores) - math.sqrt(sample.width * reach) - reach - 3
    strays = sample.whole.least_likely(bulk, limit, tuning.STRAYS)
    if len(strays.rows) < max(search.collapse_check.fewest, 2):
        return None
    # The sample's own strays make way for all of them, and the rest stand for the rows not drawn.
    scale = survey.total / sample.source.survey.total
    weights = scale * (scores > strays.logpdf.max()) * sample.source.rows.frequencies
    parts = (
        replace(sample.source.rows, weights=weights),
        replace(strays.rows, weights=strays.rows.frequencies),
    )
    source = sample.source.holding(RowBlock.joined(parts))
    filled = sample.evaluate(leader.components, strays.rows, fill=True).filled
    points = (filled - survey.mean) / np.sqrt(survey.variance + sample.floor)
    if sample.indicators:
        points = np.hstack([points, sample.indicators.of(strays.rows.codes)])
    return _Strays(strays.rows, _groups(search, points), source)


def _rivals_with_strays(search: Search, leader: Estimate, k: int, strays: _Strays) -> list[Estimate]:
    """For each component that could be spared, the best way to hand it to some of the strays.

    Which to spare is left to all the rows, since the sample favours components that fit its noise.
    """
    homes = search.starts.sample.evaluate(leader.components, strays.rows, labels=True).labels
    rivals = []
    for freed, labels in Moves(search.starts, leader, k, search.collapse_check.fewest).cheapest_to_lose(
        tuning.SPARED
    ):
        partitions = [np.concatenate([labels, np.where(group, freed, homes)]) for group in strays.groups]
        entrants = from_partition(strays.source, search.rule, np.array(partitions, np.int32), k)
        rounds = list(map(Round, (len(partitions), 1), tuning.STRAY_STEPS))
        raced = search.contest(strays.source, entrants, np.full(len(partitions), k), rounds)
        if not raced.flaws[0]:
            rivals.append(raced.state.estimate)
    return rivals


def _groups(search: Search, strays: Floats) -> list[Mask]:
    """All the strays, and the largest part of them when they are cut up."""
    parts = [search.starts.kmeans(strays, count, None) for count in tuning.STRAY_PARTS if count < len(strays)]
    return [np.ones(len(strays), bool), *(labels == np.bincount(labels).argmax() for labels in parts)]
