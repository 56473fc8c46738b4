"""Estimators whose mixtures come from ``gaussmix.fit`` or ``gaussmix.select``."""

from dataclasses import fields
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np

from gaussmix._types import Names
from gaussmix.data import RowBlock
from gaussmix.engine.rules.families import ALIASES, CODES
from gaussmix.fitting.api import fit
from gaussmix.fitting.result import Fit
from gaussmix.fitting.selection.api import select
from gaussmix.sklearn.estimator import Interval, StrOptions
from gaussmix.sklearn.learned import LearningEstimator
from gaussmix.sources.base import ArraySource
from gaussmix.sources.options import RowOptions

_SIZES = range(1, 10)
_OWN = {field.name for field in fields(RowOptions)} - {"weight_kind", "threads"}
_OWN |= {"covariance", "seed", "effort", "choose", "checkpoint", "shape"}


class SearchingEstimator(LearningEstimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = LearningEstimator._parameter_constraints | {
        "n_components": [None, Interval(Integral, 1, None, closed="left"), "array-like"],
        "covariance_type": [StrOptions({*ALIASES, *CODES, "all"}), list, tuple],
        "effort": [Interval(Real, 0, 1000, closed="both")],
        "choose": [StrOptions({"steady", "likelihood"})],
        "options": [None, dict],
    }

    n_components: Any
    covariance_type: Any
    effort: float
    choose: str
    options: dict[str, Any] | None

    @property
    def _further(self) -> dict[str, Any]:
        if taken := (self.options or {}).keys() & _OWN:
            raise ValueError(
                f"The estimator settles {min(taken)} itself, from X, y or its own arguments. Leave it out."
            )
        return self.options or {}

    def _search(self, rows: RowBlock, names: Names, rng: np.random.Generator, **options: Any) -> Fit:
        """Fit the one mixture that the arguments describe, or choose among several by BIC."""
        source, k, family = ArraySource(rows, names), self.n_components, self.covariance_type
        self._require_rows(k, source.survey.n_rows)
        options |= {
            "covariance": family,
            "seed": rng,
            "effort": self.effort,
            "choose": self.choose,
        } | self._further
        if isinstance(k, Integral) and isinstance(family, str) and family != "all":
            return fit(source, int(k), **options)
        return select(source, _SIZES if k is None else k, **options).best
