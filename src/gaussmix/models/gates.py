"""A gate says how probable each component is, before a row's modelled cells are seen."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.data import RowBlock
from gaussmix.stats import NO_EXTRAS, Extras, log_weights


class Constant(NamedTuple):
    """The same (k,) weights for every row. Their ``logs`` still tell apart weights that have underflowed."""

    weights: Floats
    logs: Floats

    @staticmethod
    def of(weights: Floats, logs: Floats | None = None) -> Constant:
        own = log_weights(weights)
        return Constant(np.array(weights), own if logs is None else np.where(weights > 1e-300, own, logs))

    @staticmethod
    def in_proportion(logs: Floats) -> Constant:
        """Weights in proportion to exp(logs)."""
        if not logs.max() > -np.inf:
            raise ValueError(
                "The values are so far from every component that their distance overflows. Check them."
            )
        logs = logs - logs.max()
        logs -= np.log(np.exp(logs).sum())
        return Constant.of(np.exp(logs), logs)

    @property
    def extras(self) -> Extras:
        return NO_EXTRAS

    def log_weights(self, rows: RowBlock) -> Floats:
        """(k, n), or (k, 1) for all rows."""
        return self.logs[:, None]

    def given(self, evidence: Floats) -> Constant:
        """The weights times exp(evidence)."""
        return self if len(evidence) == 1 else self.in_proportion(self.logs + evidence)


ONE = Constant.of(np.ones(1))
