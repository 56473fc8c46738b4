"""The call that made a result, kept so that a report can show how to repeat it. It holds none of the data."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

from gaussmix._stored import stored

Function = TypeVar("Function", bound=Callable[..., Any])

# These change no result.
_IDLE = ("progress", "threads", "checkpoint")
# These may give a value for each row, which is data.
_BY_ROW = ("sample_weight", "labels", "error_cov", "init")
_MOST_LISTED = 20_000


@stored
class Variable(NamedTuple):
    """Stands for an argument that is not kept, such as an array."""

    name: str


@stored
class Call(NamedTuple):
    """``data`` is a path or several, the call that opened them, or a Variable."""

    function: str
    data: Any
    options: dict[str, Any]


def remembered(function: Function) -> Function:
    """Give the result, or a selection's best fit, the attribute ``_call``."""
    first, *others = function.__code__.co_varnames[: function.__code__.co_argcount]

    @functools.wraps(function)
    def remembering(*args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        given = dict(zip((first, *others), args, strict=False)) | options
        data = _data(given.pop(first))
        kept = {name: _option(name, value) for name, value in given.items() if name not in _IDLE}
        vars(getattr(result, "best", result))["_call"] = Call(function.__name__, data, kept)
        return result

    return cast(Function, remembering)


def _data(data: Any) -> Any:
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    if isinstance(data, list | tuple) and data and isinstance(data[0], str | os.PathLike):
        return _option("data", data)
    opened = getattr(data, "_call", None)
    return opened if isinstance(opened, Call) else Variable("data")


def _option(name: str, value: Any) -> Any:
    if name in _BY_ROW and not isinstance(value, str | None) and not _names_errors(name, value):
        return Variable(name)
    try:
        return _literal(value)
    except TypeError:
        return Variable(name)


def _names_errors(name: str, value: Any) -> bool:
    while name == "error_cov" and isinstance(value, list | tuple | dict) and value:
        value = next(iter(value.values() if isinstance(value, dict) else value))
    return isinstance(value, str | None)


def _literal(value: Any) -> Any:
    """A copy in Python's own types, or a TypeError."""
    if value is None or type(value) in (bool, int, float, str, range):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and getattr(value, "size", 0) in range(1, _MOST_LISTED):
        return _literal(value.tolist())
    if isinstance(value, Mapping):
        return {_literal(key): _literal(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset) and len(value) < _MOST_LISTED:
        return (tuple if isinstance(value, tuple) else list)(map(_literal, value))
    raise TypeError
