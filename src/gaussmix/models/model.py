"""What every kind of model offers, and all that files, commands and Dask may ask of one."""

from __future__ import annotations

import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, Self, TypeVar, cast

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import ColumnKey, Floats, Names, Seed
from gaussmix.models.model_file import Fields, write

Method = TypeVar("Method", bound=Callable[..., Any])


def row_wise(method: Method) -> Method:
    """Let a method of rows take a Dask collection, and return a lazy one."""

    @functools.wraps(method)
    def dispatch(self: Any, X: Any, *args: Any, **options: Any) -> Any:
        if type(X) is np.ndarray or not type(X).__module__.startswith("dask."):
            return method(self, X, *args, **options)
        from gaussmix.models.lazy import map_rows

        return map_rows(self, method.__name__, X, args, options)

    return cast(Method, dispatch)


def read_only(array: Floats) -> Floats:
    array.flags.writeable = False
    return array.view()


@stored
class Model(ABC):
    """An immutable distribution over the rows of a table. It is saved and pickled through its record."""

    _names: Names
    _d: int

    @property
    def names(self) -> Names:
        """The columns' names as a tuple, or None."""
        return self._names

    @property
    def levels(self) -> Any:
        """A dict of each categorical column's values."""
        return {}

    def _replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        """One model for each completed table, so that all the parts of a table share its doubt about the model."""
        return [self] * count

    @abstractmethod
    def logpdf(self, X: Any) -> Any: ...
    @abstractmethod
    def sample(self, n: int, seed: Seed = None) -> Any: ...
    @abstractmethod
    def impute(self, X: Any, draws: int | None = None, seed: Seed = None) -> Any: ...
    @abstractmethod
    def explain(self, X: Any) -> Any: ...
    @abstractmethod
    def marginal(self, columns: ColumnKey | Iterable[ColumnKey]) -> Model: ...
    @abstractmethod
    def condition(self, values: Mapping[Any, Any]) -> Model: ...
    @abstractmethod
    def conditional(self, given: ColumnKey | Iterable[ColumnKey]) -> Any: ...
    @abstractmethod
    def _record(self) -> Fields: ...
    @classmethod
    @abstractmethod
    def _from_record(cls, fields: Fields) -> Self:
        """Check every field, and raise a ValueError that names a bad one."""

    @row_wise
    def pdf(self, X: Any, **known: Any) -> Any:
        """The density of each row: (n, d) to (n,). In many columns it underflows; prefer ``logpdf``."""
        logs = self.logpdf(X, **known)
        return logs.exp() if hasattr(logs, "exp") else np.exp(logs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, atomically. :func:`gaussmix.load` gives back the same scores, to the bit."""
        write(self, path)

    def summary(self) -> str:
        """The whole model as text, where ``repr`` cuts a large one short."""
        return self._text(whole=True)

    def _text(self, *, whole: bool) -> str:
        return f"{type(self).__name__} in {self._d} columns"

    def __repr__(self) -> str:
        return self._text(whole=False)

    def _state(self) -> Fields:
        return self._record()

    @classmethod
    def _from_state(cls, fields: Fields) -> Self:
        return cls._from_record(fields)

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(
            f"A {type(self).__name__} is immutable. Build one with the {name} that you want."
        )

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)
