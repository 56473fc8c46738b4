"""The seam: all that the rest of the package may ask of a block of rows."""

from collections.abc import Set
from typing import Any, Protocol

import numpy as np

from gaussmix._types import Ints, Rows
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.stats import Components, Request, Scores, Stats, Survey

# float32 rounding is 6e-8. It grows with a mean's distance from the origin, in standard deviations,
# and with the ratio of a column's variance to what the other columns leave of it.
_REACH = 300.0
_COLLINEARITY = 100.0
# Squares of deviations must neither overflow nor become denormal.
_SCALE = 1e10


class Backend(Protocol):
    """A row that is not used adds nothing to any sum, whatever it holds. An empty one scores as the weights alone."""

    features: frozenset[str] = frozenset()

    def supports(self, features: Set[str]) -> bool:
        """Whether it reads these extras of ``Components``. A fit asks once, before its first pass."""
        return features <= self.features

    def place(self, rows: RowBlock) -> RowBlock:
        """Move rows to where many passes over them are quickest."""
        return rows

    def accumulate(self, rows: RowBlock, request: Request) -> Stats:
        """Turn a batch of models into sufficient statistics."""

    def evaluate(
        self,
        rows: RowBlock,
        components: Components,
        *,
        labels: bool = False,
        posterior: bool = False,
        fill: bool = False,
    ) -> Scores:
        """Score each row under a batch of one model."""

    def survey(self, rows: RowBlock) -> Survey:
        """Count the rows and gaps, and take each column's mean and spread. It is given no codes."""

    def evaluate_ranges(self, rows: RowBlock, components: Components, ranges: Ints) -> Scores:
        """Score and label each of (m, 2) ascending ranges under its own model. Other rows get NaN and −1."""
        scores = unscored(len(rows))
        for i, (start, stop) in enumerate(ranges):
            own = self.evaluate(rows[start:stop], components.pick(slice(i, i + 1)), labels=True)
            for whole, part in zip(scores[:3], own[:3], strict=True):
                whole[start:stop] = part
        return scores

    def survey_ranges(self, rows: RowBlock, ranges: Ints) -> Survey:
        """Survey each of (m, 2) ranges of rows that have no infinite cell."""
        each = [self.survey(rows[start:stop]) for start, stop in ranges]
        totals = np.array([(own.n_rows, own.n_missing, own.total) for own in each]).T
        columns = np.array([(own.observed, own.mean, own.squares) for own in each]).swapaxes(0, 1)
        return Survey.of_ranges(rows, ranges, totals, columns)

    def take(self, array: Any, positions: Ints) -> Rows:
        """Copy some rows of one field to a NumPy array."""
        taken: Rows = array[positions]
        return taken


def unscored(n: int) -> Scores:
    return Scores(np.full(n, np.nan), np.full(n, -1), np.full(n, np.nan))


def float32_suffices(components: Components) -> bool:
    """Say whether float32 rounding stays far below every covariance's smallest eigenvalue.

    The pass must subtract an origin first, near the average of each model's means.
    """
    factors, means = components.factors, components.means
    pivots = components.form.diagonals(factors)
    if not 1 / _SCALE < pivots.min() <= pivots.max() < _SCALE:
        return False
    precisions = pivots * pivots
    if components.form is not Form.DIAGONAL:
        # Λii / Uii² is the share of column i's variance that later columns explain, inverted.
        precisions = np.einsum("mkij,mkij->mki", factors, factors)
        if not (precisions < _COLLINEARITY * pivots * pivots).all():
            return False
    present = components.log_weights[..., None] > -np.inf
    offsets = present * (
        means - (present * means).sum(axis=1, keepdims=True) / present.sum(axis=1, keepdims=True)
    )
    return bool((offsets * offsets * precisions).max() < _REACH**2)
