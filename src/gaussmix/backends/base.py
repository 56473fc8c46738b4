"""The seam: all that the rest of the package may ask of a block of rows."""

from collections.abc import Set
from typing import Any, Protocol

from gaussmix._types import Ints, Rows
from gaussmix.stats import Components, Request, Scores, Stats, Survey


class Backend(Protocol):
    """Rows are (n, d) float32 or float64 in any layout, with NaN for a gap; n may be 0.

    Weights are (n,) float64, or None for all ones. A row with nothing observed adds nothing to
    any sum, and scores as the weights alone.
    """

    def supports(self, features: Set[str]) -> bool:
        """Whether it reads these extras of ``Components``. A fit asks once, before its first pass."""
        return not features

    def place(self, rows: Any, weights: Any) -> tuple[Any, Any]:
        """Move rows and weights to where many passes over them are quickest."""
        return rows, weights

    def accumulate(self, rows: Any, weights: Any, request: Request) -> Stats:
        """Turn a batch of models into sufficient statistics."""

    def evaluate(
        self,
        rows: Any,
        components: Components,
        *,
        labels: bool = False,
        posterior: bool = False,
        fill: bool = False,
    ) -> Scores:
        """Score each row under a batch of one model."""

    def survey(self, rows: Any, weights: Any) -> Survey:
        """Count the rows and gaps, and take each column's mean and spread."""

    def take(self, rows: Any, positions: Ints) -> Rows:
        """Copy some rows, or some weights, to a NumPy array."""
