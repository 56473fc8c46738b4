"""Clusters of any shape: many small components, joined wherever no valley of the density parts them."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.engine.rules.families import Family
from gaussmix.errors import Note
from gaussmix.models.display import counted
from gaussmix.progress import Report, silent
from gaussmix.search.choosing import best_run
from gaussmix.search.final import FinalRuns, Run, Start
from gaussmix.search.pieces import Density, Pieces
from gaussmix.search.problem import Problem

# Plain Gaussians are kept unless more components gain this much, in nats a cell, after paying for their parameters.
_GAIN = 0.02
# Rows that a cluster needs for each column, to show a shape: enough for four components.
_FEWEST_ROWS = 12
# Two halves of those fits must give the same clusters to this adjusted Rand index.
_AGREEMENT = 0.7
# Clusters whose shares have less of the most entropy are one cluster and some stray rows, as 98% and 2% are.
_ENTROPY = 0.15
# The share of the rows by which two fits may differ, and count as equally true to the clusters.
_STRAYS = 0.002
# The last run stops at this gain, in nats a row. Pieces slide along a cluster for hundreds of steps, to no purpose.
_TOL = 2e-3
# How many times the rows are split in two, to see which valleys come back.
_SPLITS = 4


def best_shaped(final: FinalRuns, report: Report = silent) -> Run:
    """The problem's k clusters, as plain Gaussians or as groups of components. The run's note says which."""
    problem, family, k = final.problem, final.family, final.problem.k
    pieces, is_all = Pieces(problem, family), problem.sample.is_all
    plain = best_run(final if is_all else FinalRuns(problem.on(problem.sample.source), family), report)
    report("following valleys", 0, 2)
    has_rows = pieces.n_rows >= _FEWEST_ROWS * k * problem.d
    size, score = pieces.best_size(k) if has_rows else (k, -np.inf)
    if not has_rows:
        why = "the rows are too few to show other shapes"
    elif not score > pieces.aic(plain.state.estimate) + _GAIN * problem.d:
        why = "they explain the rows about as well as more components do"
    else:
        report("following valleys", 1, 2)
        fits = pieces.fits(pieces.finer(size, k) if k > 1 else [size])
        density = Density.of(fits)
        if k == 1 or _agree(pieces, density, [Density.of(fits[::2]), Density.of(fits[1::2])], k):
            return _joined(final, pieces, density)
        why = f"the density has no valleys that part it reliably into {k:,}"
    ran = plain if is_all else best_run(final, report)
    return ran._replace(note=Note(f"The clusters are plain Gaussians, since {why}.", code="plain_shapes"))


def _agree(pieces: Pieces, whole: Density, halves: list[Density], k: int) -> bool:
    if min(len(half.model) for half in halves) < k:
        return False
    own, first, second = (pieces.partitions(density, [k])[0] for density in (whole, *halves))
    sizes = pieces.table(own, own, k).diagonal()
    shares = sizes[sizes > 0] / sizes.sum()
    return bool(
        -shares @ np.log(shares) > _ENTROPY * np.log(k)
        and _adjusted_rand(pieces.table(first, second, k)) > _AGREEMENT
    )


def _adjusted_rand(table: Floats) -> float:
    """For many rows, so that it does not depend on the scale of their weights."""
    both, first, second = (np.square(own / table.sum()).sum() for own in (table, table.sum(0), table.sum(1)))
    return float((both - first * second) / max((first + second) / 2 - first * second, 1e-12))


def _joined(final: FinalRuns, pieces: Pieces, density: Density) -> Run:
    """One fit's components, cut back to the clusters that all fits give, and then run on all the rows."""
    problem, sample, model = final.problem, pieces.sample, density.model
    joins, seeds = density.joins(problem.k), pieces.seeds(int(np.bincount(density.fits).max()))
    posterior = model._score(sample.source.rows[seeds], posterior=True).posterior
    inside = joins.summed(posterior).argmax(axis=1)[:, None] == joins.clusters
    # The coarsest fit whose components stray across the valleys about as little as any fit's do.
    strays = np.bincount(density.fits, (posterior * ~inside).sum(axis=0) / np.maximum(posterior.sum(), 1))
    offered = density.fits == (strays <= strays.min() + _STRAYS / len(strays)).argmax()
    for cluster in np.setdiff1d(joins.clusters, joins.clusters[offered]):
        offered |= np.arange(len(model)) == (model.weights * (joins.clusters == cluster)).argmax()
    kept = np.flatnonzero(offered)
    parts = np.where(inside, posterior, -1)[:, kept].argmax(axis=1)
    # A component without rows goes, unless its cluster would go with it.
    used = np.bincount(parts, minlength=len(kept)) > 0
    used |= ~np.isin(joins.clusters[kept], joins.clusters[kept[used]])
    kept, parts = kept[used], (used.cumsum() - 1)[parts]
    moments = pieces.moments(seeds, parts[None], len(kept))
    steadying = problem.steadying(pieces.pull)
    steadying = steadying._replace(target=steadying.target_for(moments))
    ran = converged_roughly(final, Start(pieces.rule.update(moments, np.empty((1, 0))), steadying))
    made = f"{counted(len(kept), 'component')} are joined into {counted(problem.k, 'cluster')}"
    note = Note(f"The clusters follow the density's valleys: {made}.", code="any_shapes")
    return (
        ran._replace(joins=joins.among(kept, ran.state.estimate.weights[0]), note=note)
        if len(kept) > 1
        else ran
    )


def converged_roughly(final: FinalRuns, start: Start) -> Run:
    if (problem := copy(final.problem)).settings.tol is None:
        problem.settings = replace(problem.settings, tol=_TOL)
    return final._replace(problem=problem).converge(start)


class Cut(NamedTuple):
    """The evidence for k clusters. Both figures are None for one.

    Attributes:
        depth: That of the shallowest valley between them, in nats.
        repeatability: The Jaccard similarity of the least similar cluster, between fits to two halves of the rows.
    """

    k: int
    depth: float | None
    repeatability: float | None


def cuts(problem: Problem, family: Family, ks: list[int], report: Report = silent) -> list[Cut]:
    """For each of these numbers of clusters."""
    pieces, several, rng = Pieces(problem, family), [k for k in ks if k > 1], problem.generator(0, 0, 2)
    depths, similarities = np.zeros(len(several)), np.zeros((_SPLITS, len(several)))
    if several and pieces.sizes(1):
        sizes = pieces.finer(pieces.best_size(1)[0], 1)
        found = Density.of(pieces.fits(sizes)).valleys.depths[::-1]
        depths[:] = [found[: k - 1].min() if k <= len(found) + 1 else 0 for k in several]
        for split, own in enumerate(similarities):
            report("selecting", split, _SPLITS)
            half = rng.permutation(len(pieces.sample.rows)) % 2 == 0
            halves = (
                pieces.partitions(Density.of(pieces.fits(sizes[::2], rows)), several)
                for rows in (half, ~half)
            )
            for i, (k, first, second) in enumerate(zip(several, *halves, strict=True)):
                both = pieces.table(first, second, k)
                either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
                own[i] = (both / np.where(either > 0, either, 1)).max(axis=1).min()
    found_cuts = map(Cut, several, depths.tolist(), similarities.mean(axis=0).tolist())
    return [Cut(1, None, None)] * (1 in ks) + list(found_cuts)
