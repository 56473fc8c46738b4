"""A table of results: a list of dicts that also prints and saves."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from gaussmix._stored import Record, stored
from gaussmix.errors import printable
from gaussmix.models.display import aligned

# These differ between rows by a few units, however large they are.
_TO_FIXED_PLACES = ("loglik", "aic", "bic", "sabic", "caic", "wald", "value")
_TO_FIVE_DIGITS = ("estimate", "low", "high", "size")


@stored
class ResultTable(list[dict[str, Any]]):
    """A list of dicts with the same keys, which ``pandas.DataFrame`` takes as it is.

    Attributes:
        title: What the table is of.
        notes: What to know before quoting it, a sentence each.

    >>> import gaussmix as gx
    >>> rows = [1.0, 2.0, 3.0, 6.0]
    >>> [(row["part"], row["estimate"]) for row in gx.fit(rows).estimates(rows)]
    [('mean', 3.0), ('variance', 3.5)]
    """

    def __init__(
        self, rows: Iterable[dict[str, Any]] = (), title: str = "", notes: Iterable[str] = ()
    ) -> None:
        super().__init__(rows)
        self.title, self.notes = title, tuple(notes)

    def _state(self) -> Record:
        return {"rows": list(self), "title": self.title, "notes": self.notes}

    @classmethod
    def _from_state(cls, record: Record) -> ResultTable:
        return cls(**record)

    def _cells(self) -> list[list[str]]:
        """The keys and then the rows, as text. The title names the method, and empty columns are left out."""
        keys = [key for key in (self[0] if self else ()) if any(row[key] is not None for row in self)]
        keys = [key for key in keys if key != "method"]
        return [keys, *([_spelt(key, row[key]) for key in keys] for row in self)]

    def summary(self) -> str:
        """The table as text."""
        table = aligned(self._cells(), left=1) if self else ""
        return "\n".join([self.title, table, *map(printable, self.notes)])

    def __repr__(self) -> str:
        return self.summary()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table atomically. The name's ending chooses CSV, xlsx, JSON lines or Parquet."""
        import pyarrow as pa

        from gaussmix.files.writers import writing

        keys, columns = list(self[0] if self else ()), []
        for key in keys:
            cells = [row[key] for row in self]
            kinds = {type(cell) for cell in cells if cell is not None}
            if not kinds or (len(kinds) > 1 and kinds != {int, float}):
                # Levels of several types share a column.
                columns.append(pa.array([cell if cell is None else str(cell) for cell in cells], pa.string()))
            else:
                columns.append(pa.array(cells))
        with writing(os.fspath(path)) as writer:
            writer.expect(len(self))
            writer.write(keys, [pa.chunked_array([column]) for column in columns], [])


def _spelt(key: str, value: Any) -> str:
    if not isinstance(value, float) or key == "term":
        return "" if value is None else printable(str(value))
    if key in _TO_FIXED_PLACES or 1e4 <= abs(value) < 1e15:
        return f"{value:.2f}"
    return format(value, ".3f" if key.startswith("posterior") else ".5g" if key in _TO_FIVE_DIGITS else ".3g")
