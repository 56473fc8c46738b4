"""A gate says how probable each component is, before a row's modelled cells are seen."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

import numpy as np

from gaussmix._types import Floats
from gaussmix.data import RowBlock
from gaussmix.models.design import Design
from gaussmix.stats import GATE, NO_EXTRAS, Extras, log_weights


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
        if not (top := logs.max()) > -np.inf:
            raise ValueError(
                "The values are so far from every component that their distance overflows. Check them."
            )
        logs = logs - top
        logs -= np.log(np.exp(logs).sum())
        return Constant.of(np.exp(logs), logs)

    @property
    def extras(self) -> Extras:
        return NO_EXTRAS

    @property
    def design(self) -> None:
        return None

    @property
    def logit(self) -> Floats:
        """(k, terms). Against the first component, with the intercept first."""
        logit: Floats = self.logs[:, None] - self.logs[0]
        return logit

    def log_weights(self, rows: RowBlock) -> Floats:
        """(k, n), or (k, 1) for all rows."""
        return self.logs[:, None]

    def given(self, evidence: Floats) -> Constant:
        """The weights times exp(evidence)."""
        return self if len(evidence) == 1 else self.in_proportion(self.logs + evidence)


class Logit(NamedTuple):
    """Weights that are a multinomial logit in each row's covariates.

    Attributes:
        weights: (k,). The components' shares of the rows that were fitted, with their ``logs``.
        coefficients: (k, 1 + q). The logits at the (q,) ``origin``, and their slopes in the terms of the ``design``.
    """

    weights: Floats
    logs: Floats
    design: Design
    coefficients: Floats
    origin: Floats

    @property
    def extras(self) -> Extras:
        common = np.where(self.logs > -np.inf, self.logs, 0)
        packed = np.column_stack([-common, self.coefficients, np.tile(self.origin, (len(common), 1))])
        return {GATE: packed[None]}

    @property
    def logit(self) -> Floats:
        logit: Floats = self.coefficients - self.coefficients[0]
        logit[:, 0] -= logit[:, 1:] @ self.origin
        return logit

    def log_weights(self, rows: RowBlock) -> Floats:
        logits = self.coefficients[:, :1] + self.coefficients[:, 1:] @ (rows.covariates - self.origin).T
        logits[self.logs == -np.inf] = -np.inf
        logs: Floats = logits - np.logaddexp.reduce(logits, axis=0)
        return logs


Gate: TypeAlias = Constant | Logit
ONE = Constant.of(np.ones(1))
