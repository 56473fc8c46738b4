"""Partitions for mixtures of regressions, whose lines may cross where k-means would see one cloud."""

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.search.sample import Sample
from gaussmix.stats import Components

_CROSSING, _PARALLEL, _PIECES, _NARROW, _ANY_CROSSING, _KINDS = range(6)


class Lines:
    """Cuts a lone sample's rows in two, again and again, by how they lie about their regression."""

    def __init__(self, sample: Sample, rng: np.random.Generator) -> None:
        self.sample, self.rng = sample, rng
        self.x, self.y = (_standardised(own) for own in (sample.source.rows.predictors, sample.filled))

    def starts(self, k: int, how_many: int) -> list[Ints]:
        """The first few cut in one way throughout, and the rest in any."""
        made = [np.zeros(len(self.x), np.int32) for _ in range(how_many)]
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

    def _split(self, labels: Ints, old: int, new: int, kind: int) -> None:
        members = np.flatnonzero(labels == old)
        leaving = self._half(self.x[members], self.y[members], kind)
        if not self.x.shape[1] < leaving.sum() < len(members) - self.x.shape[1]:
            leaving = np.arange(len(members)) % 2 > 0
        labels[members[leaving]] = new

    def _half(self, x: Floats, y: Floats, kind: int) -> Mask:
        rng, n = self.rng, len(x)
        x = np.column_stack([np.ones(n), x - x.mean(axis=0)])
        values, axes = np.linalg.eigh(x.T @ x)
        terms = x @ (axes / np.sqrt(np.maximum(values, 1e-12 * n)))
        residuals = y - terms @ (terms.T @ y)
        if kind == _NARROW:
            few = rng.integers(n, size=x.shape[1] + 1)
            apart = np.square(y - x @ np.linalg.lstsq(x[few], y[few])[0]).sum(axis=1)
            return apart <= np.quantile(apart, rng.uniform(0.15, 0.5))
        if kind == _PIECES:
            along = np.hstack([x, y]) @ rng.standard_normal(x.shape[1] + y.shape[1])
            return along > np.quantile(along, rng.uniform(0.2, 0.8))
        along = residuals @ np.linalg.eigh(residuals.T @ residuals)[1][:, -1]
        if kind == _PARALLEL:
            return along > 0
        # Two lines part most where the residuals are largest (Yi, Caramanis and Sanghavi 2014).
        way = np.linalg.eigh(terms.T * along**2 @ terms)[1][:, -1]
        return along * (terms @ (way if kind == _CROSSING else rng.standard_normal(len(way)))) > 0


def _standardised(cells: Floats) -> Floats:
    sds = cells.std(axis=0)
    return (cells - cells.mean(axis=0)) / np.where(sds > 0, sds, 1)
