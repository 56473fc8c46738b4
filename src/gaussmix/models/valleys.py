"""The valleys of a mixture's density, which say which of its components belong together."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.models.joins import Joins
from gaussmix.models.mixture import Mixture

# Each component is linked to so many of its nearest. Other paths lead through those.
_NEIGHBOURS = 12
# Where the density is looked at, between two means.
_ALONG = np.arange(1, 6)[:, None, None] / 6
# In nats. Well beyond this a valley is simply empty, and only the weight that it parts from the rest counts.
_DEEP = 8.0


class Valleys(NamedTuple):
    """The k − 1 valleys between k components, the least distinct first.

    Attributes:
        pairs: (k − 1, 2). The components on either side.
        depths: The log density at the lower of the two peaks, less that at the saddle between them.
        shares: The weight of the lighter side.
        heights: What each is worth, from 0 to √½: (1 − exp(−depth / 8)) √share.
    """

    pairs: Ints
    depths: Floats
    shares: Floats
    heights: Floats

    def cut(self, weights: Floats, n_clusters: int) -> Joins:
        return Joins.cut(self.pairs, self.heights, weights, n_clusters)


def valleys(model: Mixture) -> Valleys:
    """Flood the density from above, and note what each saddle joins (Chazal, Guibas, Oudot and Skraba 2013)."""
    means, links = model.means, _links(model)
    peaks, shares = model.logpdf(means), model.weights.copy()
    points = means[links[:, 0]] * (1 - _ALONG) + means[links[:, 1]] * _ALONG
    lowest = model.logpdf(points.reshape(-1, model._d)).reshape(len(_ALONG), -1).min(axis=0)
    saddles = np.minimum(lowest, peaks[links].min(axis=1))
    roots, found = np.arange(len(means)), []
    order = np.argsort(-saddles, kind="stable")
    for link, (i, j) in zip(order.tolist(), links[order].tolist(), strict=True):
        if (a := roots[i]) != (b := roots[j]):
            found.append((link, min(peaks[a], peaks[b]) - saddles[link], min(shares[a], shares[b])))
            roots[roots == b], peaks[a], shares[a] = a, max(peaks[a], peaks[b]), shares[a] + shares[b]
    used, depths, lighter = np.reshape(found, (-1, 3)).T
    heights = -np.expm1(-depths / _DEEP) * np.sqrt(lighter)
    order = np.argsort(heights, kind="stable")
    return Valleys(links[used.astype(np.intp)][order], depths[order], lighter[order], heights[order])


def _links(model: Mixture) -> Ints:
    """(m, 2) pairs of near components, among which there is a path between any two."""
    means, k = model.means, len(model)
    whitening = np.linalg.inv(np.linalg.cholesky(model.covs))
    steps = (own @ (means - mean).T for own, mean in zip(whitening, means, strict=True))
    reach = np.maximum([np.einsum("ij,ij->j", own, own) for own in steps], 1e-200) ** -0.5
    # The distance between the means, in the sum of the two components' widths along the way.
    distances = 1 / (reach + reach.T)
    linked = np.zeros((k, k), bool)
    np.put_along_axis(linked, distances.argpartition(min(_NEIGHBOURS, k - 1))[:, : _NEIGHBOURS + 1], True, 1)
    # Prim's spanning tree.
    nearest, apart, outside, new = np.zeros(k, np.intp), np.full(k, np.inf), np.ones(k, bool), 0
    for _ in range(k - 1):
        outside[new], apart[new] = False, np.inf
        closer = outside & (distances[new] < apart)
        nearest[closer], apart[closer] = new, distances[new, closer]
        new = int(apart.argmin())
        linked[new, nearest[new]] = True
    return np.argwhere(np.triu(linked | linked.T, 1))
