"""The seam: all that the rest of the package may ask of a block of rows."""

from collections.abc import Set
from typing import Any, Protocol

from gaussmix._types import Ints, Rows
from gaussmix.stats import Components, Request, Scores, Stats, Survey
from gaussmix.tables import RowBlock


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

    def take(self, array: Any, positions: Ints) -> Rows:
        """Copy some rows of one field to a NumPy array."""
        taken: Rows = array[positions]
        return taken
