"""Partitions near a good one, which EM alone would not reach from it."""

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.covariance import pooled
from gaussmix.engine.batch import Estimate
from gaussmix.search import tuning
from gaussmix.search.starts import Starts
from gaussmix.stats import LEVELS


class Moves:
    """Moves from a batch of one model with k components."""

    def __init__(self, starts: Starts, leader: Estimate, k: int, fewest: int) -> None:
        self.starts, self.leader, self.k = starts, leader, k
        self.fewest, self.rng = max(fewest, 2), starts.rng
        self.labels = starts.sample.labels(leader.components)
        self.units = np.sqrt(pooled(leader.variances, leader.weights)[0, 0])
        self.rows = starts.with_levels(starts.sample.filled / self.units)
        self._without: dict[int, Ints] = {}

    def make(self, how_many: int, *, ranked: bool) -> list[Ints]:
        """With ``ranked``, the most promising splits and merges come first; the rest are random."""
        made = self._split_and_merge(max(2, int(how_many * tuning.RANKED_MOVES))) if ranked else []
        return made + [self._move_component() for _ in range(how_many - len(made))]

    def _dissolve(self, component: int) -> Ints:
        """The partition in which a component's rows go to their next best."""
        if component not in self._without:
            log_weights = np.maximum(self.leader.log_weights, -700)
            log_weights[0, component] = log_weights[0, self.k :] = -np.inf
            others = self.leader._replace(log_weights=log_weights).components
            members = self.labels == component
            labels = self._without[component] = self.labels.copy()
            labels[members] = self.starts.sample.labels(others, members)
        return self._without[component].copy()

    def _losses(self) -> Floats:
        """What each component's merger with its nearest would add to the sum of squares."""
        sizes, losses = np.bincount(self.labels, minlength=self.k), np.empty(self.k)
        means = self.leader.means[0, : self.k] / self.units
        if indicators := self.starts.sample.indicators:
            means = np.hstack([means, indicators.centres(self.leader.extras[LEVELS][0, : self.k])])
        for part, size in enumerate(sizes):
            ward = np.square(means - means[part]).sum(axis=1) * sizes * size / (sizes + size + 1)
            losses[part] = np.delete(ward, part).min()
        return losses

    def cheapest_to_lose(self, how_many: int) -> list[tuple[int, Ints]]:
        """Those components, each with the partition that does without it."""
        # Both sides of a merger have the same loss, and the lighter one should go.
        order = (self._losses() * self.leader.weights[0, : self.k]).argsort()
        return [(part, self._dissolve(part)) for part in order[:how_many].tolist()]

    def _split_and_merge(self, how_many: int) -> list[Ints]:
        """Merge away the components that cost least to lose, and split those that gain most."""
        k, losses = self.k, self._losses()
        splits = [self.starts.bisect(self.rows, np.flatnonzero(self.labels == part)) for part in range(k)]
        promise = np.array([gain for gain, _ in splits]) - losses[:, None]
        np.fill_diagonal(promise, -np.inf)
        made = []
        for pair in np.argsort(-promise, axis=None)[: min(how_many, k * (k - 1))]:
            merged, split = divmod(int(pair), k)
            labels = self._dissolve(merged)
            labels[splits[split][1]] = merged
            made.append(labels)
        return made

    def _move_component(self) -> Ints:
        """Dissolve a component, and give it the rows near a random one: from its fewest up to an even share."""
        component = int(self.rng.integers(self.k))
        labels = self._dissolve(component)
        usual = max(len(labels) / self.k, self.fewest)
        size = min(int(self.fewest * (usual / self.fewest) ** self.rng.random()) + 1, len(labels) - 1)
        apart = self.rows - self.rows[self.rng.integers(len(labels))]
        labels[np.einsum("ij,ij->i", apart, apart).argpartition(size)[:size]] = component
        return labels
