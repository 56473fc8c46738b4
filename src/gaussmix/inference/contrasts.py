"""What sets a mixture's components apart: in which columns, and by how much."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.data.levels import numeric_positions
from gaussmix.engine.batch import Fitted


class Trait(NamedTuple):
    """A numeric column, or a categorical one with the number of one of its levels."""

    column: int
    level: int | None = None


class Contrasts:
    """A level is treated as a column of zeros and ones.

    Attributes:
        traits: The f numeric columns and levels.
        shifts: (k, f). Each component's mean less the overall one, in overall standard deviations.
        spreads: (k, f). Its own standard deviation, in the same units.
        separations: (d,). The share of each column's variance that lies between the components.
    """

    def __init__(self, model: Fitted) -> None:
        self._model, self._weights = model, model._parts.profile[0] / model.weights.sum()
        levels = model._levels
        self.numeric = numeric_positions(model._d, levels)
        self.traits = [Trait(j) for j in self.numeric]
        self.traits += [Trait(j, i) for j in sorted(levels) for i in range(len(levels[j]))]
        means, variances = self._moments(in_units=False)
        centre, total = self._overall(means, variances)
        sds = np.sqrt(np.where(total > 0, total, 1))
        self.shifts, self.spreads = (means - centre) / sds, np.sqrt(variances) / sds
        owners = [trait.column for trait in self.traits]
        between, whole = (
            np.bincount(owners, part) for part in (self._weights @ (means - centre) ** 2, total)
        )
        self.separations = between / np.where(whole > 0, whole, 1)

    def _moments(self, *, in_units: bool) -> tuple[Floats, Floats]:
        parts = self._model._parts
        return (parts if in_units else parts.unmapped()).profile[1:]

    def _overall(self, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
        centre = self._weights @ means
        return centre, self._weights @ (variances + (means - centre) ** 2)

    @cached_property
    def in_units(self) -> tuple[Floats, Floats]:
        """(k + 1, f) means and standard deviations in the user's units. The last line is that of all components."""
        means, variances = self._moments(in_units=True)
        with np.errstate(all="ignore"):  # a stretched tail may have no variance
            centre, total = self._overall(means, variances)
        return np.vstack([means, centre]), np.sqrt(np.vstack([variances, total]))

    def telling(self) -> list[int]:
        """All columns, from that in which the components differ most."""
        order: list[int] = np.argsort(-self.separations.round(9), kind="stable").tolist()
        return order

    def marks(self, component: int, least: float, most: int) -> list[int]:
        """The traits in which a component stands out, one to a column. A level counts only if it is common there."""
        shifts = self.shifts[component]
        sizes = np.where(np.arange(len(shifts)) < len(self.numeric), np.abs(shifts), shifts)
        found: dict[int, int] = {}
        for f in np.argsort(-sizes, kind="stable")[: int((sizes >= least).sum())].tolist():
            found.setdefault(self.traits[f].column, f)
        return list(found.values())[:most]
