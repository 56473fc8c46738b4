"""Warning classes, and the wording that errors share. Bad input is always a plain ``ValueError``."""

import os
import sys
import warnings

from gaussmix._types import Names


class ConvergenceWarning(UserWarning):
    """EM reached ``max_iter`` before its stopping rule was met."""


class CollapseWarning(UserWarning):
    """A component has collapsed onto a few rows, a plane or tied values."""


class InputWarning(UserWarning):
    """Something about the input was assumed or left out."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first caller outside this package."""
    package = os.path.dirname(__file__) + os.sep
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
    """Refuse at once a request that this machine's memory cannot hold."""
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if n_bytes > available:
        raise ValueError(
            f"{what} needs about {n_bytes / 2**30:,.0f} GiB of memory, "
            f"and this machine has {available / 2**30:,.0f} GiB. {remedy}"
        )
