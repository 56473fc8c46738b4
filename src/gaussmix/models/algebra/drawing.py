"""Random rows, whole or in the gaps of given ones."""

from collections.abc import Iterator

import numpy as np

from gaussmix._types import Floats, Ints, Names, Rows
from gaussmix.data import RowBlock
from gaussmix.models.algebra.confined import draw_intervals
from gaussmix.models.covariances import Covariances
from gaussmix.models.scoring import score
from gaussmix.stats import Components

_BLOCK_CELLS = 2**20


def choose_components(weights: Floats, uniforms: Floats) -> Ints:
    """One label for each uniform draw, under (k,) weights or under (n, k), a row's own."""
    running = weights.cumsum(axis=-1)
    targets = uniforms * running[..., -1]
    labels: Ints = (
        running.searchsorted(targets, "right") if weights.ndim == 1 else (targets >= running.T).sum(axis=0)
    )
    return labels


def members(labels: Ints, d: int) -> Iterator[tuple[int, Ints]]:
    """Each component with the positions of its rows, a block at a time."""
    step = max(1, _BLOCK_CELLS // d)
    order = np.argsort(labels.astype(np.min_scalar_type(labels.max(initial=0))), kind="stable")
    for component, own in enumerate(np.split(order, np.bincount(labels).cumsum()[:-1])):
        for start in range(0, len(own), step):
            yield component, own[start : start + step]


def draw_rows(
    weights: Floats, means: Floats, covariances: Covariances, n: int, rng: "np.random.Generator"
) -> tuple[Floats, Ints]:
    """The draws are continuous in the parameters, since they go through Cholesky factors."""
    rows = rng.standard_normal((n, means.shape[1]))
    labels = choose_components(weights, rng.random(n))
    for component, own in members(labels, means.shape[1]):
        rows[own] = means[component] + covariances.pick(component).colour(rows[own].T[None])[0].T
    return rows, labels


def draw_gaps(
    rows: Rows,
    components: Components,
    covariances: Covariances,
    names: Names,
    rng: "np.random.Generator",
    bounds: Floats | None = None,
) -> Floats:
    """Return the rows with each gap drawn given the rest of its row, and within any ``RowBlock.bounds``."""
    completed = np.array(rows, np.float64, order="C")
    step = max(1, _BLOCK_CELLS // max(components.means.shape[1:]))
    for start in range(0, len(rows), step):
        given = RowBlock(completed, bounds=bounds)[start : start + step]
        block, posterior = given.values, score(given, components, names, start, posterior=True).posterior
        gappy = np.flatnonzero(np.isnan(block).any(axis=1))
        labels = choose_components(posterior[gappy], rng.random(len(gappy)))
        block[gappy] = draw_within(given[gappy], labels, components.means[0], covariances, rng)
    return completed


def draw_within(
    block: RowBlock, labels: Ints, means: Floats, covariances: Covariances, rng: "np.random.Generator"
) -> Floats:
    """Draw the intervals and gaps, in place, from each row's own component.

    A free draw is moved by the conditional mean of its misfit to the observed cells (Matheron's rule).
    The kernel gives that mean, so the patterns of gaps do not matter.
    """
    rows: Floats = block.values
    normals, d = rng.standard_normal(rows.shape), rows.shape[1]
    for component, own in members(labels, d):
        given, single = rows[own], covariances.pick(component)
        if block.bounds is not None:
            given = draw_intervals(block[own], single.components(np.zeros(1), means[[component]]), rng)
        free = means[component] + single.colour(normals[own].T[None])[0].T
        centred = single.components(np.zeros(1), np.zeros((1, d)))
        moved = free + score(given - free, centred, None, fill=True).filled
        rows[own] = np.where(np.isnan(given), moved, given)
    return rows
