"""A mixed model's view of each cell of coded rows: what belongs in a gap, and how odd a value is."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussmix._types import Floats, Ints, Rows
from gaussmix.data import RowBlock
from gaussmix.models.algebra import cells
from gaussmix.models.algebra.drawing import choose_components, draw_within
from gaussmix.models.mixed.moments import NEGLIGIBLE, mixed_moments
from gaussmix.models.mixed.transforms import inverse_rows
from gaussmix.models.scoring import score
from gaussmix.stats import log_weights

if TYPE_CHECKING:
    from gaussmix.models.mixed.mixture import MixedMixture

_BLOCK_CELLS = 2**20
# Stands in for the log of a probability of 0, so that it can be taken out of a sum again.
_IMPOSSIBLE = -1e4


def _gappy(model: MixedMixture, rows: Floats, bounds: Any) -> Iterator[tuple[Ints, Floats, RowBlock]]:
    """A block at a time: the positions of the rows that have a gap, their posterior and their Gaussian values."""
    step = max(1, _BLOCK_CELLS // (len(model) * model._d))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        limits = None if bounds is None else bounds[start : start + step]
        posterior = model._score(block, start, limits, posterior=True).posterior
        own = np.flatnonzero(np.isnan(block).any(axis=1))
        yield (
            start + own,
            posterior[own],
            RowBlock(model._columns.split(block[own])[0], bounds=None if limits is None else limits[own]),
        )


def filled(model: MixedMixture, given: Rows, bounds: Any = None) -> tuple[Floats, Floats]:
    """The rows with a mean or the likeliest level in each gap, and each cell's variance."""
    columns, rows = model._columns, np.array(given, np.float64)
    variances = np.where(np.isnan(rows), np.nan, 0)
    for places, posterior, z in _gappy(model, rows, bounds):
        for j, span in columns.spans.items():
            own = np.isnan(rows[places, j])
            rows[places[own], j] = (posterior[own] @ model._probabilities[:, span]).argmax(axis=1)
        if model.gaussians is None or not (missing := np.isnan(z.values)).any():
            continue
        moments = np.zeros((2, len(model), *missing.shape))
        for c, component in enumerate(model.gaussians):
            own = np.flatnonzero((posterior[:, c] > NEGLIGIBLE) & missing.any(axis=1))
            scores = score(z[own], component._components, component.names, fill=True)
            moments[:, c, own] = scores.filled, np.sqrt(scores.variances)
        for i, j in enumerate(columns.numeric):
            own = missing[:, i]
            found = mixed_moments(columns.transforms.get(j), posterior[own].T, *moments[:, :, own, i])
            rows[places[own], j], variances[places[own], j] = found
    if bounds is not None:
        # Rounding in the sum over components can step over an end.
        members, slots = np.nonzero(bounds[..., 0] >= 0)
        column, low, high = bounds[members, slots].T
        inside = members, np.take(columns.numeric, column.astype(np.intp))
        rows[inside] = rows[inside].clip(low, high)
    return rows, variances


def drawn(model: MixedMixture, given: Rows, rng: np.random.Generator, bounds: Any = None) -> Floats:
    """The rows with each gap drawn given the rest of its row."""
    rows = np.array(given, np.float64)
    for places, posterior, z in _gappy(model, rows, bounds):
        labels = choose_components(posterior, rng.random(len(places)))
        if model.gaussians is not None:
            draw_within(z, labels, model.gaussians._means, model.gaussians._covariances, rng)
        rows[places] = np.where(
            np.isnan(rows[places]), with_levels(model, z.values, labels, rng), rows[places]
        )
    return rows


def with_levels(model: MixedMixture, z: Floats, labels: Ints, rng: np.random.Generator) -> Floats:
    """Coded rows in the user's units, from Gaussian values and levels that are drawn from each row's component."""
    rows = np.empty((len(labels), model._d))
    rows[:, model._columns.numeric] = z
    members = [np.flatnonzero(labels == c) for c in range(len(model))]
    for j, span in model._columns.spans.items():
        for own, probabilities in zip(members, model._probabilities[:, span], strict=True):
            rows[own, j] = choose_components(probabilities, rng.random(len(own)))
    return inverse_rows(rows, model._columns.transforms)


def tails(model: MixedMixture, rows: Rows) -> Floats:
    """Each cell's tail probability given the other cells of its row."""
    columns, gaussians, found = model._columns, model.gaussians, np.empty(rows.shape)
    # The last place serves the code of a gap.
    table = np.pad(np.maximum(log_weights(model._probabilities), _IMPOSSIBLE), ((0, 0), (0, 1)))
    for block in cells.blocks(len(rows), len(model), model._d):
        z, codes = columns.split(rows[block], block.start)
        logs = model._components.log_weights.T + table[:, codes].sum(axis=2)
        if gaussians is not None:
            numeric = cells.cells(gaussians._means, gaussians._covariances, z)
            found[block, columns.numeric] = cells.two_sided(logs, numeric, z)
            logs += numeric.log_density - numeric.log_density.max(axis=0)
        for (j, span), own in zip(columns.spans.items(), codes.T, strict=True):
            probabilities = cells.shares(logs - table[:, own]).T @ model._probabilities[:, span]
            found[block, j] = cells.level_tails(probabilities, np.maximum(own - span.start, -1))
    return found
