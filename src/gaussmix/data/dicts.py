"""Rows as a list of dicts, as JSON and database drivers give them."""

from collections.abc import Iterable, Mapping, Sized
from difflib import get_close_matches
from itertools import chain
from string import digits
from typing import Any

from gaussmix.data.names import listing
from gaussmix.errors import InputWarning, Note, warn

# difflib's ratio from which one key is taken for a misspelling of another: "hieght" has 0.83 with "height".
_ALIKE = 0.8


def is_dicts(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and isinstance(data[0], Mapping)


def is_one_row(fields: Mapping[Any, Any]) -> bool:
    """A dict may also be a chunk of columns. Most of its values decide, since either may have an odd field."""
    columns = sum(
        isinstance(value, Sized)
        and not isinstance(value, str | bytes | Mapping)
        and getattr(value, "ndim", 1) > 0
        for value in fields.values()
    )
    return 2 * columns < max(len(fields), 1)


class DictRows:
    """Its ``keys`` are those of any row, in the order in which they first come. A key that a row lacks is a gap."""

    def __init__(self, rows: Any) -> None:
        if strays := {kind for kind in set(map(type, rows)) if not issubclass(kind, Mapping)}:
            row = next(i for i, row in enumerate(rows) if type(row) in strays)
            raise ValueError(
                f"Row {row} is a {type(rows[row]).__name__}, and row 0 a dict. Make each a dict."
            )
        self.rows, self.keys, self._has_warned = rows, list(dict.fromkeys(chain.from_iterable(rows))), False
        if odd := [key for key in self.keys if not isinstance(key, str)]:
            raise ValueError(f"The rows have the key {odd[0]!r}. Give each column's name, as a string.")

    def column(self, position: int) -> list[Any]:
        """Only the columns that are read are checked, so the other keys may come and go."""
        key = self.keys[position]
        # A defaultdict would make up a value.
        if lacking := [i for i, row in enumerate(self.rows) if key not in row]:
            self._remark(key, lacking)
        return [row.get(key) for row in self.rows]

    def _remark(self, key: str, lacking: list[int]) -> None:
        beside = set(chain.from_iterable(row for row in self.rows if key in row))
        instead = {_folded(other): other for other in self.keys if other not in beside}
        # Numbered keys, such as sensor_1 and sensor_2, are alike on purpose.
        stem = _folded(key).rstrip(digits)
        rivals = [name for name in instead if name == _folded(key) or name.rstrip(digits) != stem]
        for name in get_close_matches(_folded(key), rivals, 1, _ALIKE):
            row = next(i for i in lacking if instead[name] in self.rows[i])
            raise ValueError(
                f"Row {row} has the key {instead[name]!r} where others have {key!r}. Spell them alike, or if "
                "they are two columns, give each row both, with None for a gap."
            )
        if not self._has_warned:
            self._has_warned, first = True, lacking[0]
            text = (
                f"{len(lacking):,} of {len(self.rows):,} rows lack the key {key!r}, and an absent key is taken as "
                f"a gap. Row {first} has {listing(list(self.rows[first])) or 'no keys'}. Write None for a gap."
            )
            warn(Note(text, code="absent key"), InputWarning)


def as_dicts(columns: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def without_names() -> ValueError:
    return ValueError(
        "Dicts are matched by their keys, which may come in any order, and the model's columns have no names. "
        "Pass an array, or give the model names."
    )


def _folded(key: str) -> str:
    return key.strip().casefold()
