"""The bases of the estimators whose model comes from ``fit`` or ``select``, or with ``learn=True`` from ``learn``."""

from dataclasses import fields
from numbers import Integral, Real
from typing import Any, ClassVar

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils.validation import check_is_fitted

from gaussmix._types import Floats, Mask, Names
from gaussmix.data import RowBlock
from gaussmix.data.frames import any_frame
from gaussmix.data.vectors import as_arrow
from gaussmix.engine.rules.families import ALIASES, CODES
from gaussmix.fitting.api import fit
from gaussmix.fitting.result import Fit
from gaussmix.fitting.selection.api import select
from gaussmix.learning.api import MOST_ROWS, learn
from gaussmix.learning.model import TableModel
from gaussmix.sklearn.estimator import SEEDS, Estimator, Interval, StrOptions
from gaussmix.sources.base import ArraySource
from gaussmix.sources.options import RowOptions
from gaussmix.stats import Survey

# The other arguments describe the one mixture.
_STILL_APPLY = {"learn", "effort", "random_state", "alpha", "calibration_size"}
_SIZES = range(1, 10)
# The keywords of ``fit`` that an estimator settles itself.
_OWN = {field.name for field in fields(RowOptions)} - {"weight_kind", "threads"}
_OWN |= {"covariance", "seed", "effort", "choose", "checkpoint", "shape"}


class LearningEstimator(Estimator):
    _parameter_constraints: ClassVar[dict[str, Any]] = {"learn": ["boolean"], "random_state": SEEDS}

    model_: Any

    @property
    def _learned(self) -> bool:
        """Whether the last fit had ``learn=True``."""
        check_is_fitted(self)
        return isinstance(getattr(self, "model_", None), TableModel)

    def _forget(self) -> None:
        """A fit of one kind must leave nothing of a fit of the other."""
        for name in [name for name in vars(self) if name.endswith("_") and not name.startswith("_")]:
            delattr(self, name)

    def _table(self, X: Any, *, reset: bool = False, fewest: int = 1) -> pa.Table:
        """X's columns under the model's names. A frame's keep their types, so they may hold text or dates."""
        if nw.dependencies.is_into_dataframe(X) and min(X.shape[0] - fewest + 1, X.shape[1]) > 0:
            self._match_columns(X, reset=reset)
        else:
            X = self._read(X, reset=reset, fewest=fewest)
        frame = any_frame(X)
        names = self._names or [f"x{j}" for j in range(len(frame.labels))]
        return pa.table({name: as_arrow(frame.column(j)) for j, name in enumerate(names)})

    def _learn(self, table: pa.Table, **options: Any) -> TableModel:
        for field in fields(self):
            value = getattr(self, field.name)
            # scikit-learn's checks set n_components to 1 in any estimator, to make it quick.
            usual = repr(field.default), *["1"] * (field.name == "n_components")
            if field.name not in _STILL_APPLY and repr(value) not in usual:
                raise ValueError(
                    f"learn=True makes its own choices. Leave out {field.name}, or set learn=False."
                )
        return learn(table, effort=getattr(self, "effort", 1), seed=self._generator(), **options)

    def _learn_targets(
        self, table: pa.Table, targets: Any, weights: Floats | None, kind: str | None = None
    ) -> Any:
        """Learn (n, outputs) targets along with the table, and return their conditional given it."""
        names = ["y"] if targets.shape[1] == 1 else [f"y{j}" for j in range(targets.shape[1])]
        while set(names) & set(table.column_names):
            names = [f"{name}_" for name in names]
        for name, values in zip(names, targets.T, strict=True):
            table = table.append_column(name, pa.array(values))
        table, weights = _tallied(table, weights)
        self.model_ = self._learn(
            table, target=names, sample_weight=weights, kinds=kind and dict.fromkeys(names, kind)
        )
        return self.model_.conditional([name for name in self.model_.names if name not in names])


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

    def _options(self, rng: np.random.Generator) -> dict[str, Any]:
        """The keywords of ``fit`` that the arguments stand for."""
        if taken := (self.options or {}).keys() & _OWN:
            raise ValueError(
                f"The estimator settles {min(taken)} itself, from X, y or its own arguments. Leave it out."
            )
        return {"seed": rng, "effort": self.effort, "choose": self.choose, **(self.options or {})}

    def _search(self, rows: RowBlock, names: Names, rng: np.random.Generator, **options: Any) -> Fit:
        """Fit the one mixture that the arguments describe, or choose among several by BIC."""
        source, k, family = ArraySource(rows, names), self.n_components, self.covariance_type
        self._require_rows(k, source.survey.n_rows)
        options |= {"covariance": family} | self._options(rng)
        if isinstance(k, Integral) and isinstance(family, str) and family != "all":
            return fit(source, int(k), **options)
        return select(source, _SIZES if k is None else k, **options).best


def varying(survey: Survey) -> Mask:
    """The columns that vary by more than rounding. The others say nothing, on whatever scale."""
    return np.asarray(survey.variance > np.square(1e-15 * survey.mean))


def _tallied(table: pa.Table, weights: Floats | None) -> tuple[pa.Table, Floats | None]:
    """A table of numbers as its sorted distinct rows, so that whole weights and repeated rows give the same model."""
    counts = np.ones(len(table)) if weights is None else weights
    is_numeric = all(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in table.schema.types)
    if not is_numeric or counts.sum() > MOST_ROWS or (counts % 1).any() or not counts.any():
        return table, weights
    table, counts = table.filter(counts > 0), counts[counts > 0]
    ranks = np.column_stack([pc.rank(column, tiebreaker="dense").to_numpy() for column in table.columns])
    _, first, which = np.unique(ranks, axis=0, return_index=True, return_inverse=True)
    return table.take(first), np.bincount(which.ravel(), counts).astype(float)
