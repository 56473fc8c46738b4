"""Notes, errors and warnings, and the wording that they share. Bad input is always a ``ValueError``."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable
from string import Formatter
from typing import Any

from gaussmix._platform import memory
from gaussmix._stored import stored
from gaussmix._types import Names


@stored
class Note(str):
    """What happened, then remedies in which ``{name}`` stands for an argument. It reads as Python spells them.

    Remedies are templates, so a user's text belongs in ``text`` or in a value. Each is a sentence
    of its own, since an interface leaves out those that name an argument that it lacks.

    >>> Note("-999 is common.", "If it is a gap, pass {missing}.", code="sentinel", missing=-999)
    '-999 is common. If it is a gap, pass missing=-999.'
    """

    code: str
    _parts: tuple[str, tuple[str, ...], dict[str, Any]]

    def __new__(cls, text: str, /, *remedies: str, code: str = "", **values: Any) -> "Note":
        if isinstance(text, Note):
            return text
        parts = text, remedies, values
        note = super().__new__(cls, _spelt(*parts, lambda n, v: f"{n}={'' if v is None else repr(v)}"))
        note.code, note._parts = code, parts
        return note

    def _state(self) -> dict[str, Any]:
        return dict(zip(("text", "remedies", "values"), self._parts, strict=True), code=self.code)

    @classmethod
    def _from_state(cls, record: dict[str, Any]) -> "Note":
        return cls(record["text"], *record["remedies"], code=record["code"], **record["values"])

    def spelt(self, spell: Callable[[str, Any], str | None]) -> str:
        """Reword it for another interface. ``spell(name, value or None)`` is None for an argument that it lacks."""
        return _spelt(*self._parts, spell)


def _spelt(
    text: str, remedies: tuple[str, ...], values: dict[str, Any], spell: Callable[[str, Any], str | None]
) -> str:
    for remedy in remedies:
        words = {name: spell(name, values.get(name)) for _, name, _, _ in Formatter().parse(remedy) if name}
        if None not in words.values():
            text += " " + remedy.format_map(words)
    return text


class InputError(ValueError):
    """Bad input whose remedies name arguments. It is made as a ``Note`` is, and holds one as ``args[0]``."""

    def __init__(self, text: str, /, *remedies: str, code: str = "", **values: Any) -> None:
        super().__init__(Note(text, *remedies, code=code, **values))


def note_of(raised: BaseException) -> Note:
    """The message of any error or warning."""
    return Note(raised.args[0] if raised.args and isinstance(raised.args[0], Note) else str(raised))


def located(where: str, error: ValueError) -> InputError:
    """The same error, with a place in front."""
    text, remedies, values = (note := note_of(error))._parts
    return InputError(f"{where}: {text}", *remedies, code=note.code, **values)


class ConvergenceWarning(UserWarning):
    """EM reached ``max_iter`` before its stopping rule was met."""


class CollapseWarning(UserWarning):
    """A component has collapsed onto a few rows, a plane or tied values."""


class InputWarning(UserWarning):
    """Something about the input was assumed or left out."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first caller outside this package."""
    # Sources are opened in context managers, whose frames lie between ours.
    package = os.path.dirname(__file__) + os.sep, contextlib.__file__
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def printable(text: str) -> str:
    """Spell out the control characters in a user's text, so that a terminal shows it and does not obey it."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def column_label(position: int, names: Names) -> str:
    """Return ``column 'mass'``, or ``column 3`` where columns have no names."""
    return f"column {position}" if names is None else f"column {names[position]!r}"


def infinite_value(row: int, column: int, names: Names) -> ValueError:
    return ValueError(
        f"Row {row}, {column_label(column, names)} is infinite. "
        "Remove the row, or set the cell to NaN to mark it as missing."
    )


def require_memory(n_bytes: float, what: str, remedy: str) -> None:
    """Refuse at once a request that the memory of this machine, or this container, cannot hold."""
    if n_bytes > memory():
        raise ValueError(
            f"{what} needs about {n_bytes / 2**30:,.2f} GiB of memory, "
            f"and this process may use {memory() / 2**30:,.2f} GiB. {remedy}"
        )
