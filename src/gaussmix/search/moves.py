"""Partitions near a good one, which EM alone would not reach from it."""

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.covariance import pooled
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate
from gaussmix.search import tuning
from gaussmix.search.lines import Lines
from gaussmix.search.starts import Starts
from gaussmix.search.tables import between


def cheapest_merges(means: Floats, sizes: Floats | Ints) -> tuple[Ints, Floats]:
    """For each of (m, k, e) parts, its partner in the merge that adds least to the sum of squares, and how much."""
    # One far part would cost the others' products all their digits.
    means = means - np.median(means, axis=1, keepdims=True)
    lengths, own, other = np.vecdot(means, means), sizes[..., None], sizes[:, None]
    squares = lengths[..., None] + lengths[:, None] - 2 * means @ means.mT
    costs = squares * own * other / np.maximum(own + other, 1e-300)
    np.einsum("mii->mi", costs)[...] = np.inf
    return costs.argmin(axis=2), costs.min(axis=2)


class Moves:
    """Moves from each table's leader. Every move frees one component by a merge, and gives it other rows."""

    def __init__(self, starts: Starts, leaders: Estimate, fewest: int, rng: np.random.Generator) -> None:
        self.sample, self.fewest, self.rng = starts.sample, max(fewest, 2), rng
        self.leaders, (self.count, self.k) = leaders, leaders.weights.shape
        self.positions, self.owners = positions, owners = self.sample.members()
        self.labels = self.sample.labels(leaders.components)[positions]
        units = starts.beside_levels(np.sqrt(pooled(leaders.variances, leaders.weights)), 1.0)
        self.rows = (starts.points.values[positions] - starts.origins[owners]) / units[owners]
        self.parts = owners * self.k + self.labels
        self.sizes = np.bincount(self.parts, minlength=self.count * self.k)
        self.sums = self._sums(slice(None))
        means = (self.sums / np.maximum(self.sizes, 1)[:, None]).reshape(self.count, self.k, -1)
        self.partners, self.losses = cheapest_merges(means, self.sizes.reshape(self.count, -1))

    def _sums(self, which: Mask | slice) -> Floats:
        """Of these rows in each part."""
        parts = self.parts[which]
        return np.column_stack([np.bincount(parts, column, len(self.sizes)) for column in self.rows[which].T])

    def make(self, how_many: int) -> Ints:
        """(how_many, n). The most promising splits come first; the rest are random."""
        if self.sample.source.rows.predictors is not None:
            return Lines(self.sample, self.rng).moves(self.leaders.components, how_many)
        n_splits = min(max(2, int(how_many * tuning.SPLITS)), self.k * (self.k - 1))
        moves = self._splits(n_splits) + [self._relocation() for _ in range(how_many - n_splits)]
        made = np.zeros((len(moves), len(self.sample.rows)), np.int32)
        for labels, (freed, given) in zip(made, moves, strict=True):
            partners, freed = self.partners[np.arange(self.count), freed][self.owners], freed[self.owners]
            labels[self.positions] = np.where(
                given, freed, np.where(self.labels == freed, partners, self.labels)
            )
        return made

    def _splits(self, how_many: int) -> list[tuple[Ints, Mask]]:
        """Free the components that cost least to lose, for the halves that gain most by parting."""
        order, sizes, leaving = self.parts.argsort(kind="stable"), self.sizes, np.empty(len(self.rows), bool)
        block, ranges = RowBlock(self.rows[order]), between(np.concatenate([[0], sizes.cumsum()]))
        unmoved, steps = np.zeros(self.sums.shape), np.array([tuning.LLOYD_STEPS])
        leaving[order] = self.sample.backend.partition_ranges(
            block, ranges, unmoved, unmoved + 1, 2, self.rng.random((1, 3)), steps
        )[0][0]
        left = np.bincount(self.parts, leaving, len(sizes))
        apart = self._sums(leaving) - self.sums * (left / np.maximum(sizes, 1))[:, None]
        gains = np.vecdot(apart, apart) * sizes / np.maximum(left * (sizes - left), 1)
        costs = self.losses[..., None] - gains.reshape(self.count, 1, self.k)
        np.einsum("mii->mi", costs)[...] = np.inf
        best = np.sort(costs.reshape(self.count, -1).argpartition(how_many - 1)[:, :how_many])
        pairs = zip(*np.divmod(best.T, self.k), strict=True)
        return [(freed, leaving & (self.labels == split[self.owners])) for freed, split in pairs]

    def _relocation(self) -> tuple[Ints, Mask]:
        """Any component, for the rows near a random one: from its fewest up to an even share."""
        (component, place, growth) = self.rng.random(3)
        lengths = self.sizes.reshape(self.count, -1).sum(axis=1)
        usual = np.maximum(lengths / self.k, self.fewest)
        sizes = np.minimum((self.fewest * (usual / self.fewest) ** growth).astype(np.intp), lengths - 1)
        centres = self.rows[lengths.cumsum() - lengths + (place * lengths).astype(np.intp)]
        apart = self.rows - (centres[self.owners] if self.count > 1 else centres)
        padded = np.full((self.count, lengths.max()), np.inf)
        padded[np.arange(padded.shape[1]) < lengths[:, None]] = squares = np.einsum("ij,ij->i", apart, apart)
        padded.sort()
        reach = padded[np.arange(self.count), sizes]
        return np.full(self.count, int(component * self.k)), squares <= reach[self.owners]
