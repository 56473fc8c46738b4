"""A string names a column and an integer is its position."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from gaussmix._types import ColumnKey, Names
from gaussmix.errors import column_label

_MOST_LISTED = 12


def listing(names: Sequence[object]) -> str:
    """Quote some names for a message."""
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(repr, names[:_MOST_LISTED])) + more


def listed(columns: Any) -> list[Any]:
    """One column or several, as a list."""
    return [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)


def checked_names(names: Iterable[str] | None, d: int) -> Names:
    """Return d distinct strings as a tuple, or None."""
    if names is None:
        return None
    given = listed(names)
    if len(given) != d or not all(isinstance(name, str) for name in given):
        raise ValueError(f"names must be {d} strings, one for each column, not {listing(given)}.")
    if len(set(given)) < d:
        raise _repeated(Counter(given).most_common(1)[0][0])
    return tuple(map(str, given))


def positions(columns: ColumnKey | Iterable[ColumnKey], names: Sequence[object] | None, d: int) -> list[int]:
    """Return the distinct positions, in the order asked for, of one column or several.

    >>> positions(["b", 0, -1], ("a", "b", "c"), 3)
    [1, 0, 2]
    """
    places: dict[object, list[int]] = {}
    for place, name in enumerate(names or ()):
        places.setdefault(name, []).append(place)
    found = [_named(one, places) if isinstance(one, str) else _numbered(one, d) for one in listed(columns)]
    if len(set(found)) < len(found):
        label = column_label(Counter(found).most_common(1)[0][0], tuple(map(str, names)) if names else None)
        raise ValueError(f"The request has {label} more than once. List each column once.")
    return found


def _named(name: str, places: dict[object, list[int]]) -> int:
    if not places:
        raise ValueError(f"There is no column {name!r}: these columns have no names. Give its position.")
    if name not in places:
        raise ValueError(f"There is no column {name!r}. The columns are {listing(list(places))}.")
    if len(places[name]) > 1:
        raise _repeated(name)
    return places[name][0]


def _numbered(position: object, d: int) -> int:
    if isinstance(position, bool) or not isinstance(position, Integral):
        raise ValueError(f"A column is a name or an integer position, not {position!r}.")
    if not -d <= int(position) < d:
        raise ValueError(f"There is no column {position}: positions run from 0 to {d - 1}.")
    return int(position) % d


def _repeated(name: str) -> ValueError:
    return ValueError(f"More than one column is named {name!r}. Give each column its own name.")
