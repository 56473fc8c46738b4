"""Clusters of several components: the tree that joins the components, and a cut through it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.stats import Scores


class Joins(NamedTuple):
    """Each step joins the groups of two components. The last steps, which would join clusters, are not taken.

    Attributes:
        clusters: (k,). Each component's cluster.
        pairs: (k − 1, 2). A component of each of the two groups.
        heights: (k − 1,), ascending. How distinct those groups are.
    """

    clusters: Ints
    pairs: Ints
    heights: Floats

    @staticmethod
    def cut(pairs: Ints, heights: Floats, weights: Floats, n_clusters: int) -> Joins:
        """The heaviest cluster comes first."""
        roots = roots_after(pairs[: max(len(weights) - n_clusters, 0)], len(weights))
        groups = np.unique(roots, return_inverse=True)[1]
        return Joins(
            np.argsort(-np.bincount(groups, weights), kind="stable").argsort()[groups], pairs, heights
        )

    @property
    def n_clusters(self) -> int:
        return int(self.clusters.max()) + 1

    @property
    def groups(self) -> tuple[tuple[int, ...], ...]:
        """The components of each cluster."""
        return tuple(tuple(np.flatnonzero(self.clusters == c).tolist()) for c in range(self.n_clusters))

    def among(self, kept: Ints, weights: Floats) -> Joins:
        """For these components, in this order and with these weights. Each cluster must keep one."""
        roots, member = np.arange(len(self.clusters)), np.full(len(self.clusters), -1)
        member[kept] = np.arange(len(kept))
        pairs, steps = [], []
        for step, pair in enumerate(self.pairs):
            a, b = roots[pair]
            if min(member[a], member[b]) >= 0:
                pairs.append((member[a], member[b]))
                steps.append(step)
            roots[roots == b], member[a] = a, max(member[a], member[b])
        return Joins.cut(
            np.array(pairs, np.intp).reshape(-1, 2), self.heights[steps], weights, self.n_clusters
        )

    def summed(self, posterior: Floats) -> Floats:
        return summed(posterior, self.clusters)

    def scores(self, scores: Scores) -> Scores:
        """Those of the clusters, from those of the components with their posterior."""
        posterior = self.summed(scores.posterior)
        best = posterior.argmax(axis=1)
        certainty = np.take_along_axis(posterior, best[:, None], 1)[:, 0]
        return scores._replace(
            labels=np.where((best < self.n_clusters) & (certainty >= 0), best, -1),
            certainty=certainty,
            posterior=posterior,
        )

    def pooled(self, weights: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats, Floats]:
        """The clusters' weights, means and variances, from the components' (k,), (k, f) and (k, f)."""
        members = np.eye(self.n_clusters)[self.clusters].T
        shares = members * np.maximum(weights, 1e-300)
        shares /= shares.sum(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):  # a stretched tail may have no variance
            centres = shares @ means
            return (
                members @ weights,
                centres,
                shares @ (variances + np.square(means - centres[self.clusters])),
            )


def roots_after(pairs: Iterable[Ints], k: int) -> Ints:
    """For each of k components, the first that these steps join it with."""
    roots = np.arange(k)
    for pair in pairs:
        a, b = sorted(roots[pair])
        roots[roots == b] = a
    return roots


def jaccard(both: Floats) -> Floats:
    """Each cluster's similarity with its nearest in another partition, from the (k, k) weights that pairs share."""
    either = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - both
    nearest: Floats = (both / np.where(either > 0, either, 1)).max(axis=1)
    return nearest


def summed(posterior: Floats, clusters: Ints) -> Floats:
    """(n, k) to (n, clusters). A further column, the noise's, stays as it is."""
    places = np.append(clusters, clusters.max() + 1)[: posterior.shape[1]]
    # BLAS would wake its threads, which then spin on the cores that the next pass needs.
    members = np.eye(places.max() + 1, dtype=posterior.dtype)[:, places]
    return np.einsum("ij,cj->ic", posterior, np.ascontiguousarray(members))  # type: ignore[no-any-return]
