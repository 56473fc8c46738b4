"""Sums over the rows' posterior probabilities, which are never all held at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import RowBlock, on_device
from gaussmix.engine.batch import Fitted
from gaussmix.inference.reopening import scaled
from gaussmix.models import Noise
from gaussmix.models.joins import Joins
from gaussmix.models.parts import CELLS_AT_ONCE
from gaussmix.sources.base import Block, Source
from gaussmix.stats import LEVELS, Components

# Its log is finite, and times 0 is 0.
TINY = 1e-300


def level_places(model: Fitted, source: Source) -> Ints:
    """Where each of the source's levels stands among the model's, or −1."""
    known = ((j, level) for j, levels in sorted(model._levels.items()) for level in levels)
    own = {key: place for place, key in enumerate(known)}
    return np.array(
        [own.get((j, level), -1) for j, levels in source.levels.items() for level in levels], np.intp
    )


class Scorer(NamedTuple):
    """One model as a back end reads it. The noise, if there is any, is the last class."""

    components: Components
    noise: Noise | None = None
    joins: Joins | None = None

    @staticmethod
    def of(model: Fitted, source: Source) -> Scorer:
        """For a source that may have other levels than the model. One that the model lacks is a gap."""
        components = model._components
        if source.levels:
            logs = np.pad(components.extras[LEVELS], ((0, 0), (0, 0), (0, 1)))
            logs = logs.take(level_places(model, source), axis=2)
            components = replace(components, extras={**components.extras, LEVELS: logs})
        return Scorer(components, model._noise, model._parts.joins)

    @property
    def classes(self) -> int:
        k = self.joins.n_clusters if self.joins else int(self.components.log_weights.size)
        return k + bool(self.noise)

    def posteriors(self, block: Block) -> Iterator[tuple[Floats, Floats]]:
        """The used rows, a few at a time: their (n, classes) probabilities and (n,) weights."""
        step = max(CELLS_AT_ONCE // self.components.log_weights.size, 256)
        for rows, posterior in self.scored(block, step):
            yield posterior, np.ones(len(rows)) if rows.weights is None else rows.weights

    def scored(self, block: Block, step: int) -> Iterator[tuple[RowBlock, Floats]]:
        """The used rows on the host, at most ``step`` at a time, with their probabilities."""
        backend = block.backend
        for start in range(0, len(block.rows), step):
            rows = block.rows[start : start + step]
            scores = backend.evaluate(rows, self.components, posterior=True)
            if on_device(rows.values):
                to_host = partial(backend.take, positions=np.arange(len(rows)))
                rows, scores = rows.each(to_host), scores._replace(posterior=to_host(scores.posterior))
            # A row of weight 0 may hold anything.
            with np.errstate(invalid="ignore"):
                posterior = (self.noise.added_to(scores, rows) if self.noise else scores).posterior
                posterior = self.joins.summed(posterior) if self.joins else posterior
            if rows.weights is None and rows.values.size and not np.isnan(rows.values[:, 0]).any():
                yield rows, posterior
            elif (used := rows.used).any():
                yield rows[used], posterior[used]


def posteriors(model: Fitted, held: Source, kept: Callable[[Floats], Any] = np.asarray) -> Any:
    """(n, classes) for the used rows of a source in memory, or what is ``kept`` of each few of them."""
    scorer = Scorer.of(model, held)
    parts = scaled(held, model).reduce(lambda block: [kept(z) for z, _ in scorer.posteriors(block)])
    return np.concatenate(parts)


def entropy_of(posterior: Floats, weights: Floats) -> float:
    """−Σ weight × p log p."""
    logs = np.maximum(posterior, TINY)
    np.log(logs, out=logs)
    logs *= posterior
    # BLAS would wake its threads, which then spin on the cores that the next pass needs.
    return 0.0 - float(np.einsum("i,ij->", weights, logs))


def separation(source: Source, scorers: Sequence[Scorer]) -> list[dict[str, float | None]]:
    """Each model's ``relative_entropy`` and ``smallest_class``, from one pass."""
    found = []
    for scorer, sums in zip(scorers, source.reduce(partial(_entropies_and_sizes, scorers)), strict=True):
        total, classes, k = source.survey.total, scorer.classes, scorer.classes - bool(scorer.noise)
        relative = max(1 - float(sums[0]) / (total * math.log(classes)), 0.0) if classes > 1 else None
        smallest = float(sums[1 : k + 1].min() / sums[1:].sum())
        found.append({"relative_entropy": relative, "smallest_class": smallest})
    return found


def _entropies_and_sizes(scorers: Sequence[Scorer], block: Block) -> Floats:
    sums = np.zeros((len(scorers), 1 + max((scorer.classes for scorer in scorers), default=0)))
    for own, scorer in zip(sums, scorers, strict=True):
        if scorer.classes == 1:
            own[1] = 1
            continue
        for posterior, weights in scorer.posteriors(block):
            own[0] += entropy_of(posterior, weights)
            own[1:] += np.bincount(posterior.argmax(axis=1), weights, len(own) - 1)
    return sums
