"""What all the estimators share: how they read rows and seeds, and that a failed fit changes nothing."""

import copyreg
import functools
import threading
from collections.abc import Callable
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, ClassVar, TypeAlias, TypeVar, cast

import numpy as np
from narwhals.dependencies import is_polars_dataframe
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_random_state
from sklearn.utils._param_validation import Interval as Interval
from sklearn.utils._param_validation import StrOptions as StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from gaussmix._stored import VERSION, Record, is_ours, kind_of, plain, restore
from gaussmix._types import Floats, Names, Rows
from gaussmix.data import aligned, as_table, as_weights
from gaussmix.data.arrays import FLOAT_TYPES, as_array

Method = TypeVar("Method", bound=Callable[..., Any])
Random: TypeAlias = np.random.RandomState | np.random.Generator
RandomSeed: TypeAlias = int | Random | None

SEEDS = ["random_state", np.random.Generator]
NOT_NEGATIVE = Interval(Real, 0, None, closed="left")


class _Seeded(threading.local):
    """Making a RandomState takes as long as two steps of a small fit, and seeding one again next to no time."""

    def __init__(self) -> None:
        self.state = np.random.RandomState(0)


_SEEDED = _Seeded()


def fitting(method: Method) -> Method:
    """Check the parameters first, and put the estimator back as it was if the method fails or is interrupted."""

    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **options: Any) -> Any:
        before = dict(vars(self))
        try:
            self._validate_params()
            return method(self, *args, **options)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return cast(Method, guarded)


class Estimator(BaseEstimator):  # type: ignore[misc]
    _parameter_constraints: ClassVar[dict[str, Any]]
    random_state: RandomSeed

    def __getstate__(self) -> Record:
        return {
            name: plain(part) if name[0] == "_" else part for name, part in super().__getstate__().items()
        }

    def __reduce__(self) -> Any:
        """A user's subclass is pickled in the usual way, since its state may hold anything, itself included."""
        if is_ours(type(self)):
            return restore, (kind_of(type(self)), VERSION, self.__getstate__())
        return copyreg.__newobj__, (type(self),), self.__getstate__()  # type: ignore[attr-defined]

    @classmethod
    def _from_state(cls, record: Record) -> Any:
        estimator = cls.__new__(cls)
        estimator.__setstate__(dict(record))
        return estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read(self, X: Any, *, reset: bool, fewest: int = 1) -> Rows:
        """X as float32 or float64 with NaN for each gap. Its columns are noted, or checked against those noted."""
        rows = X
        if not (type(X) is np.ndarray and X.ndim == 2 and X.dtype in FLOAT_TYPES and min(X.shape) >= fewest):
            rows = check_array(
                gaps_as_nan(X),
                dtype=[np.float64, np.float32],
                ensure_all_finite=False,
                ensure_min_samples=fewest,
                estimator=self,
                input_name="X",
            )
        if reset and type(X) is np.ndarray:
            # All that validate_data would do, once it had asked whether the array is any library's frame.
            self.n_features_in_ = rows.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
            self._match_columns(X, reset=reset)
        return cast(Rows, as_table(rows))

    def _match_columns(self, X: Any, *, reset: bool) -> None:
        if is_polars_dataframe(X):
            import pyarrow as pa

            # scikit-learn 1.6 finds no names in a recent polars frame, and would let swapped columns pass.
            X = pa.table({name: [] for name in X.columns})
        validate_data(self, X, reset=reset, skip_check_array=True)

    def _fitted_rows(self, X: Any) -> Rows:
        check_is_fitted(self)
        return self._read(X, reset=False)

    def _require_rows(self, k: Any, n: int, whose: str = "") -> None:
        if isinstance(k, Integral) and int(k) > n:
            raise ValueError(f"n_components is {k}, but {whose}n_samples = {n}. Ask for fewer components.")

    @property
    def _names(self) -> Names:
        names = getattr(self, "feature_names_in_", None)
        return None if names is None or len(set(names)) < len(names) else tuple(names)

    def _random(self) -> Random:
        """The draws of an integer seed last until this thread's next call."""
        if type(seed := self.random_state) is int:
            _SEEDED.state.seed(seed)
            return _SEEDED.state
        return seed if isinstance(seed, np.random.Generator) else cast(Random, check_random_state(seed))

    def _generator(self) -> np.random.Generator:
        """The seed in the form that ``gaussmix.fit`` takes."""
        return np.random.default_rng(int(self._random().random() * 2**53))


def gaps_as_nan(data: Any) -> Any:
    """scikit-learn would use masked cells as data, and refuses ``pd.NA`` in a column of objects."""
    # What is not a table of numbers is left for scikit-learn to refuse, with the exceptions that its users expect.
    with suppress(ValueError):
        values = as_array(data, "X") if isinstance(data, list | tuple | np.ndarray) else data
        return as_table(values) if len(getattr(values, "shape", ())) == 2 else values
    return data


def row_weights(sample_weight: Any, n: int) -> Floats | None:
    """scikit-learn lets one number stand for every row's weight."""
    return as_weights(np.full(n, sample_weight) if isinstance(sample_weight, Real) else sample_weight, n)


def frequencies(sample_weight: Any, n: int) -> Floats | None:
    """(n,) checked weights, or None if every row counts once."""
    weights = row_weights(sample_weight, n)
    if weights is not None and not weights.any():
        raise ValueError("Every sample_weight is zero. Give at least one row a positive weight.")
    return None if weights is None or (weights == 1).all() else weights


def in_order(sample_weight: Any, X: Any, y: Any) -> Any:
    """scikit-learn pairs X with y by position. Weights follow y's index, or else X's."""
    return aligned(sample_weight, y if hasattr(y, "iloc") else X, "sample_weight")


def required(y: Any, estimator: Estimator) -> Any:
    """The targets, with NaN for a masked one, which is then refused."""
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    return as_array(y, "y") if isinstance(y, np.ma.MaskedArray) and np.ma.is_masked(y) else y
