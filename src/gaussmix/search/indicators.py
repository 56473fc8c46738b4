"""Categorical columns as points in space, so that k-means and the moves see them."""

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.engine.rules.categories import Categories
from gaussmix.search import tuning
from gaussmix.stats import LEVELS, Moments


class Indicators:
    """A centred 0/1 axis for each of a column's commonest levels. A gap lies at the centre.

    Attributes:
        rows: The points of the ``codes`` that it was made with.
    """

    def __init__(self, categories: Categories, codes: Ints) -> None:
        self._shares = shares = categories.shares
        self._column = np.arange(len(categories.sizes)).repeat(categories.sizes)
        by_share = np.lexsort((-shares, self._column))
        rank = np.arange(len(shares)) - categories.firsts[self._column]
        self._kept = np.sort(by_share[rank < tuning.MOST_INDICATORS])
        variances = categories.totals(shares * (1 - shares))[self._kept]
        self._scales = np.sqrt(tuning.INDICATOR_VARIANCE / np.maximum(variances, tuning.LEAST_DIVERSITY))
        self.rows = self.of(codes)

    def of(self, codes: Ints) -> Floats:
        own = codes[:, self._column[self._kept]]
        return np.where(own < 0, 0.0, ((own == self._kept) - self._shares[self._kept]) * self._scales)

    def softened(self, moments: Moments) -> Moments:
        """A partition's parts lack some levels altogether, and EM is slow to give those back."""
        counts = moments.extras[LEVELS]
        return moments._replace(
            extras={**moments.extras, LEVELS: counts + tuning.SOFTENING * (self._shares - counts)}
        )
