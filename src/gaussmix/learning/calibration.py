"""How far to trust what the members say: the widths of intervals, their tails, and inputs beyond those learned."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from gaussmix._types import Floats, Ints

# An input is doubted from this many times the learned range beyond its ends, and ignored from the second.
_DOUBTED, _IGNORED = 0.25, 2.0
_NEVER = 1e300 * np.array([-2, -1, 1, 2])


class Calibration(NamedTuple):
    """
    Attributes:
        widths: (columns,). What multiplies the normal score of a quantile's level, given all other columns.
        variances: (columns,). Forecasts that vary more than this, in the views' units, are narrowed less.
        fences: (columns, 4). Ascending values between the middle two of which an input is believed.
        flare: How much wider the far tails are than the 90% interval implies. 0 is no wider.
        n_columns: How many columns were learned. A marginal has fewer.
    """

    widths: Floats
    variances: Floats
    fences: Floats
    flare: float
    n_columns: int

    @staticmethod
    def of_widths(widths: Floats) -> "Calibration":
        d = len(widths)
        return Calibration(widths, np.full(d, _NEVER[-1]), np.tile(_NEVER, (d, 1)), 0.0, d)

    def of_columns(self, kept: Sequence[int]) -> "Calibration":
        own = list(kept)
        return self._replace(widths=self.widths[own], variances=self.variances[own], fences=self.fences[own])

    def row_widths(self, j: int, n_given: Ints, variances: Floats) -> Floats:
        """Members disagree only through what they are given, and by little beside the spread of a vague forecast."""
        power = np.sqrt(n_given / max(self.n_columns - 1, 1))
        if self.widths[j] < 1:
            power = power * self.variances[j] / np.maximum(variances, self.variances[j])
        return np.asarray(self.widths[j] ** power)

    def doubts(self, rows: Floats) -> Floats:
        """(n, columns): the weight that an answer gives to ignoring each cell."""
        lowest, low, high, highest = self.fences.T
        beyond = np.maximum((low - rows) / (low - lowest), (rows - high) / (highest - high))
        return np.asarray(np.square(np.nan_to_num(beyond).clip(0, 1)))


def fences(ranges: dict[int, tuple[float, float, float]], d: int) -> Floats:
    """From the low end, the high end and the reach of each numeric column."""
    found = np.tile(_NEVER, (d, 1))
    for j, (low, high, reach) in ranges.items():
        found[j] = np.array([low, low, high, high]) + reach * np.array(
            [-_IGNORED, -_DOUBTED, _DOUBTED, _IGNORED]
        )
    return found


def needed_width(ranks: Floats, weights: Floats) -> float:
    """How wide 90% intervals should have been, in normal scores, given the probabilities below held-out values."""
    order = np.abs(ranks - 0.5).argsort()
    reach = np.interp(
        0.9 * (weights.sum() + weights.mean()), weights[order].cumsum(), np.abs(ranks - 0.5)[order]
    )
    return float(ndtri(0.5 + min(reach, 0.499)) / ndtri(0.95))
