"""A log density as an outlier score, which has no units and lets rows with gaps stand beside the others."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gaussmix._types import Floats, Mask
from gaussmix.learning.model import TableModel

# These leave the zero of the score uncertain by about 0.05 × the root of the number of columns.
_DRAWS = 256


class Typical(NamedTuple):
    """What the model's own rows score.

    Attributes:
        log_density: Their mean log density, which is minus the entropy.
        cells: (d,) the mean log density of each cell given the rest of its row.
    """

    log_density: float
    cells: Floats

    @staticmethod
    def of(model: TableModel) -> "Typical":
        rows = model.sample(_DRAWS, seed=0, frame="arrow")
        whole = float(model.logpdf(rows).mean())
        blanked = (rows.set_column(j, name, pa.nulls(_DRAWS)) for j, name in enumerate(rows.column_names))
        return Typical(whole, whole - np.array([model.logpdf(part).mean() for part in blanked]))

    def surprise(self, log_densities: Floats, gaps: Mask) -> Floats:
        """How much less likely than is typical each row is, in nats. A gap counts as a typical cell."""
        scores: Floats = self.log_density - log_densities - gaps @ self.cells
        return np.where(gaps.all(axis=1), 0.0, scores)
