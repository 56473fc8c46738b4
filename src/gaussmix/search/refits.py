"""The same rows under many weightings: each goes on from one model, or has a whole search of its own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.engine.batch import Estimate, join, pick
from gaussmix.engine.loop import State, run
from gaussmix.engine.rules.loadings import by_column
from gaussmix.search import tuning
from gaussmix.search.batches import ManyTables
from gaussmix.search.choosing import best_run
from gaussmix.search.exponents import Solved, powers_of, with_best_exponents
from gaussmix.search.final import FinalRuns, Start
from gaussmix.search.problem import Problem
from gaussmix.search.tables import between
from gaussmix.sources.base import ArraySource, RangeSource, Source
from gaussmix.sources.designs import terms_of
from gaussmix.sources.transformed import TransformedSource
from gaussmix.stats import LEVELS, RANGES, SLOPES


def reweighted(
    held: ArraySource, problem: Problem, name: str, start: Start | None, weights: Floats
) -> Iterator[tuple[Problem, Estimate]]:
    """Batches of refits under (m, n) weights, in their order, each with the problem that makes models of them.

    ``held`` has the rows in their own units, and ``problem`` is that of their fit. With no ``start``, each is searched.
    """
    transforms, (m, n) = problem.source.transforms, weights.shape
    if n < tuning.LONE_ROWS and not (problem.family.rank or transforms) and held.backend.supports({RANGES}):
        copies = held.rows.each(lambda field: np.tile(field, (m,) + (1,) * (field.ndim - 1)))
        rows, edges = held.holding(replace(copies, weights=weights.ravel())), np.arange(m + 1) * n
        state = _searched(problem, rows, edges) if start is None else _continued(problem, rows, edges, start)
        if state is not None and (state.objective > -np.inf).all():
            yield problem, state.estimate
            return
    # One at a time, which also says why one has failed.
    for own in weights:
        rows = held.holding(replace(held.rows, weights=own))
        scaled = TransformedSource(rows, transforms) if transforms else rows
        each = problem.on(scaled) if start is None else problem.reweighted(scaled)
        solved = Solved(each, name, best_run(each) if start is None else FinalRuns(each).converge(start))
        solved.ran.require_success(problem.settings)
        solved = with_best_exponents(solved) if powers_of(transforms) else solved
        yield solved.problem, solved.ran.state.estimate


def _continued(problem: Problem, rows: ArraySource, edges: Ints, start: Start) -> State:
    rule, settings = problem.rule(start.steadying), problem.settings
    source = RangeSource(rows.rows, between(edges), rows.backend)
    starts = pick(rule.adopt(start.estimate), np.zeros(len(edges) - 1, np.intp))
    stop = FinalRuns(problem).stopping(rule, problem.k)
    return run(
        source, rule, starts, max_iter=settings.max_iter, stop=stop, accelerate=settings.accelerate
    ).state


def _searched(problem: Problem, rows: ArraySource, edges: Ints) -> State | None:
    """None unless the tables can all share batches."""
    k, settings = problem.k, problem.settings
    tables = ManyTables(rows, edges, problem.seed, settings.threads)
    if len(batched := tables.split(k, settings)[0]) < len(edges) - 1:
        return None
    found = tables.searched(batched, [k], problem.family, settings, lambda _, runs: (runs.tables, runs.state))
    places, state = join(list(found))
    return pick(state, places.argsort())


def matching(model: Estimate, batch: Estimate, source: Source | None = None) -> Ints:
    """(m, k). For each of one model's components, the nearest in each of a batch, no two the same."""
    own, others = (by_column(one, given_others=False) for one in (model, batch))
    # About twice the KL divergence, in each column by itself. Spreads tell apart components that share a mean.
    variances = own.variances[:, :, None]
    ratios = others.variances[:, None] / variances
    apart = np.square(others.means[:, None] - own.means[:, :, None]) / variances
    divergences = (apart + ratios - np.log(ratios)).sum(axis=3)
    if LEVELS in model.extras:
        roots, other_roots = (np.exp(one.extras[LEVELS] / 2) for one in (model, batch))
        divergences += 4 * np.square(other_roots[:, None] - roots[:, :, None]).sum(axis=3)
    if terms := source and terms_of(source, SLOPES):
        turned = batch.extras[SLOPES][:, None, ..., :-1] - model.extras[SLOPES][:, :, None, :, :-1]
        divergences += ((turned * (terms.cov @ turned)).sum(axis=3) / variances).sum(axis=3)
    orders: Ints = divergences.argmin(axis=2)
    for place in np.flatnonzero((np.sort(orders) != np.arange(orders.shape[1])).any(axis=1)):
        from scipy.optimize import linear_sum_assignment

        orders[place] = linear_sum_assignment(divergences[place])[1]
    return orders
