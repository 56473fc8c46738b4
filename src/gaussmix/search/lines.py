"""Partitions for mixtures of regressions, whose lines may cross where k-means would see one cloud."""

from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.search.sample import Sample
from gaussmix.stats import Components

_CROSSING, _PARALLEL, _PIECES, _NARROW, _ANY_CROSSING, _KINDS = range(6)


class Lines:
    """Cuts a lone sample's rows in two, again and again, by how they lie about their regression."""

    def __init__(self, sample: Sample, rng: np.random.Generator) -> None:
        self.sample, self.rng = sample, rng
        self.y = _standardised(sample.filled)
        self.x = np.vstack([np.ones(len(sample.rows)), _standardised(sample.source.rows.predictors)])

    def starts(self, k: int, how_many: int) -> list[Ints]:
        """The first few cut in one way throughout, and the rest in any."""
        made: list[Ints] = [np.zeros(len(self.sample.rows), np.int32) for _ in range(max(how_many, _KINDS))]
        for turn, labels in enumerate(made):
            for part in range(1, k):
                sizes = np.bincount(labels)
                own = sizes.argmax() if turn < _KINDS else labels[self.rng.integers(len(labels))]
                self._split(labels, own, part, turn if turn < _KINDS else self.rng.integers(_KINDS))
        return made

    def moves(self, leader: Components, how_many: int) -> Ints:
        """Each gives one component's rows to their next best, and then half of another's to it."""
        shares = self.sample.evaluate(leader, posterior=True).posterior
        (n, k), made = shares.shape, []
        for freed in self.rng.permutation(np.arange(max(how_many, k)) % k)[:how_many]:
            made.append(labels := np.where(np.arange(k) == freed, -1, shares).argmax(axis=1).astype(np.int32))
            self._split(labels, labels[self.rng.integers(n)], freed, self.rng.integers(_KINDS))
        return np.stack(made)

    def _split(self, labels: Ints, old: Any, new: int, kind: Any) -> None:
        members = np.flatnonzero(labels == old)
        leaving = self._half(self.x.take(members, axis=1), self.y.take(members, axis=1), kind)
        if not len(self.x) <= np.count_nonzero(leaving) <= len(members) - len(self.x):
            leaving = np.arange(len(members)) % 2 > 0
        labels[members[leaving]] = new

    def _half(self, x: Floats, y: Floats, kind: int) -> Any:
        """Which of some rows go to the new part."""
        rng, n = self.rng, x.shape[1]
        if kind == _NARROW:
            few = rng.integers(n, size=len(x) + 1)
            apart = np.square(y - np.linalg.lstsq(x[:, few].T, y[:, few].T)[0].T @ x).sum(axis=0)
            return _lowest(apart, rng.uniform(0.15, 0.5))
        if kind == _PIECES:
            return _lowest(
                rng.standard_normal(len(x)) @ x + rng.standard_normal(len(y)) @ y, rng.uniform(0.2, 0.8)
            )
        values, axes = np.linalg.eigh(x @ x.T)
        terms = (axes / np.sqrt(np.maximum(values, 1e-12 * n))).T @ x
        residuals = y - y @ terms.T @ terms
        along = np.linalg.eigh(residuals @ residuals.T)[1][:, -1] @ residuals if len(y) > 1 else residuals[0]
        if kind == _CROSSING:
            # Two lines part most where the residuals are largest (Yi, Caramanis and Sanghavi 2014).
            along = along * (np.linalg.eigh(terms * along**2 @ terms.T)[1][:, -1] @ terms)
        elif kind == _ANY_CROSSING:
            along = along * (rng.standard_normal(len(x)) @ terms)
        return along > 0


def _lowest(values: Floats, share: float) -> Any:
    return values <= np.partition(values, place := int(share * len(values)))[place]


def _standardised(rows: Floats) -> Floats:
    """(columns, n)."""
    cells = rows.T.copy()
    cells -= cells.mean(axis=1, keepdims=True)
    cells /= np.sqrt(np.vecdot(cells, cells) / len(rows) + 1e-300)[:, None]
    return cells
