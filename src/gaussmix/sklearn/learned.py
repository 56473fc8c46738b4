"""``learn=True``: an estimator that answers from ``gaussmix.learn``'s model, in place of one mixture."""

from dataclasses import fields
from typing import Any, ClassVar

import narwhals as nw
import pyarrow as pa
from sklearn.utils.validation import check_is_fitted

from gaussmix._types import Floats
from gaussmix.data.frames import any_frame
from gaussmix.data.vectors import as_arrow
from gaussmix.learning.api import learn
from gaussmix.learning.model import TableModel
from gaussmix.sklearn.estimator import SEEDS, Estimator

# The other arguments describe the one mixture.
_STILL_APPLY = {"learn", "effort", "random_state", "alpha", "calibration_size"}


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
            if field.name not in _STILL_APPLY and repr(value) != repr(field.default):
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
        self.model_ = self._learn(
            table, target=names, sample_weight=weights, kinds=kind and dict.fromkeys(names, kind)
        )
        return self.model_.conditional([name for name in self.model_.names if name not in names])
