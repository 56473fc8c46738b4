"""Which of a table's columns are fitted, and what to say about the others."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gaussmix._types import ColumnKey, Names, Rows
from gaussmix.data import listed, listing, positions
from gaussmix.data.arrow import is_text
from gaussmix.data.clues import is_identifier, left_out, may_be_identifier
from gaussmix.data.reading import categorical_places, means_every_column
from gaussmix.errors import InputError, Note
from gaussmix.files.numbers import count
from gaussmix.files.table import Batch, Kind, Table

Columns = ColumnKey | Iterable[ColumnKey]
# A leading zero or more digits than a float holds make a code, which must stay as it is spelt.
CODE = r"^\s*(0\d+|-?\d{16,})\s*$"
_FRACTION = r"\d[.,]\d"
_NAMES_DATES = re.compile(r"(?i:(^|(?<!\bto)(?<!_to)[ _.-])(date|datum|fecha|dob)$|^date[ _]of)|(?<!To)Date$")
# The years 1910 to 2099, as a spreadsheet counts days and as YYYYMMDD.
_DATE_RANGES = (3654, 73051), (19100101, 21000101)
_IDENTIFIER, _DATES, _EMPTY = "identifier", "dates written as numbers", "empty"
_REASONS = {Kind.EMPTY: _EMPTY, Kind.INDEX: "row labels"}


def locate(table: Table, columns: Columns) -> list[int]:
    """Return the positions of some columns. A column with no name also answers to ``x3``."""
    names = table.names()
    asked = set(wanted := listed(columns))
    require_distinct(table, [j for j, name in enumerate(names) if name in asked])
    try:
        return positions(wanted, names, len(names))
    except ValueError as error:
        raise ValueError(f"{table.label}: {error}") from None


def require_distinct(table: Table, chosen: Sequence[int]) -> None:
    first: dict[str, int] = {}
    for j in chosen:
        if first.setdefault(name := table.name(j), j) != j:
            line = f", {table.place} {table.header_line}" if table.header_line else ""
            raise InputError(
                f"{table.label}{line}: columns {first[name]} and {j} (counting from 0) are both named "
                f"{name!r}. Rename one.",
                "Or leave it out by its position, with {exclude}.",
                exclude=j,
            )


def holds_codes(batch: Batch, position: int) -> bool:
    """Whether a column of digits names things, as postal codes do."""
    if batch.table.kinds[position] is not Kind.NUMERIC or not may_hold_codes(batch, position):
        return False
    # Comparisons take a fraction of the pattern's time, and leave it few cells.
    lengths = pc.binary_length(cells := batch.columns[position])
    odd = pc.or_(pc.and_(pc.less(cells, "1"), pc.greater(lengths, 1)), pc.greater(lengths, 15))
    return count(cells.filter(odd), CODE) > 0 and not count(cells, _FRACTION)


def may_hold_codes(batch: Batch, position: int) -> bool:
    """Whether a column is text, and does not begin with fractions."""
    return is_text(batch.columns[position].type) and not count(batch.columns[position][:20], _FRACTION)


class Choice:
    """The columns that were asked for, or else all the numeric ones and the categories.

    ``categorical`` is as ``fit`` takes it.

    Attributes:
        weight: The position of the column of weights, if there is one. It is fitted only if it was asked for.
        censored: The positions of the columns that may hold cells such as ``<85``.
    """

    def __init__(
        self,
        table: Table,
        columns: Columns | None,
        exclude: Columns,
        weight: ColumnKey | None,
        categorical: Any = None,
        censored: Columns = (),
    ) -> None:
        self._table, self._asked = table, columns is not None
        self.weight = None if weight is None else locate(table, weight)[0]
        out = {*locate(table, exclude), None if self._asked else self.weight}
        offered = range(len(table.kinds)) if columns is None else locate(table, columns)
        self.candidates = [j for j in offered if j not in out]
        self._dropped: dict[int, str] = {}
        # pandas and R write their row labels first, under no name.
        first, *others = table.header or [None]
        if not self._asked and first in ("", "Unnamed: 0") and any(others):
            table.kinds[0] = Kind.INDEX
        self._all_labels, self._categorical = categorical is True, []
        if means_every_column(categorical, table.names()):
            self._categorical = [j for j in self.candidates if table.kinds[j] is not Kind.INDEX]
        elif not isinstance(categorical, bool | None):
            self._categorical = locate(table, categorical)
        categorical_places(self._categorical, table.names(), self.candidates)
        self.censored = locate(table, censored)
        if unfit := [
            j for j in self.censored if j not in self.candidates or j in (*self._categorical, self.weight)
        ]:
            raise InputError(
                f"Column {table.name(unfit[0])!r} is censored, but is not among the numeric columns to fit.",
                "Add it to {columns}, or leave it out of {censored}.",
            )

    def columns(self) -> list[int]:
        """Their positions, as far as the table has been read: a column that began empty may join later."""
        if self._asked:
            return self.candidates
        kinds = self._table.kinds
        return [
            j
            for j in self.candidates
            if (kinds[j] is Kind.NUMERIC and j not in self._dropped)
            or self.is_categorical(j)
            or j in self.censored
        ]

    def is_categorical(self, position: int) -> bool:
        by_kind = self._all_labels and position not in self.censored
        return position in self._categorical or (by_kind and self._table.holds_labels(position))

    def drop_empty(self, empty: Iterable[int]) -> None:
        self._dropped |= {j: _EMPTY for j in empty if self._table.kinds[j] is Kind.NUMERIC}

    def find_codes(self, first: Batch) -> None:
        """They count as text does, unless they were asked for or there is nothing else."""
        numeric = [j for j in self.columns() if not (self.is_categorical(j) or j in self.censored)]
        if self._asked or len(codes := [j for j in numeric if holds_codes(first, j)]) == len(self.columns()):
            return
        if self._all_labels:
            self._categorical += codes
        else:
            self._dropped |= dict.fromkeys(codes, _IDENTIFIER)

    def drop_identifiers(self, first_rows: Callable[[list[int]], Rows]) -> None:
        """And dates, unless they were asked for. ``first_rows`` reads the start of some columns."""
        name, chosen = self._table.name, self.columns()
        numeric = (j for j in chosen if not (self._asked or self.is_categorical(j) or j in self.censored))
        if suspects := [j for j in numeric if may_be_identifier(name(j)) or _NAMES_DATES.search(name(j))]:
            pairs = zip(suspects, first_rows(suspects).T, strict=True)
            if len(found := {j: why for j, x in pairs if (why := _no_amount(name(j), x))}) < len(chosen):
                self._dropped |= found

    def names(self) -> Names:
        """The chosen columns' names. A choice that cannot be fitted is refused here."""
        table, chosen = self._table, self.columns()
        if not chosen:
            raise InputError(
                f"{table.label} has no numeric column left to fit; its columns are {listing(table.names())}.",
                "If it was misread, pass {delimiter} or {skip_rows}.",
                "Asking for a column with {columns} shows why it is not numeric.",
            )
        require_distinct(table, chosen)
        # Without a header, columns that were picked or reordered need names too, to be found again.
        return (
            tuple(map(table.name, chosen))
            if table.header or self.censored or chosen != list(range(len(table.kinds)))
            else None
        )

    def notes(self, first_rows: Rows) -> list[str]:
        """What was left out unasked, and which of the chosen columns may not be measurements."""
        table, chosen, notes = self._table, self.columns(), list[str]()
        out: dict[str, list[str]] = {}
        for j in sorted(set(self.candidates) - set(chosen)):
            why = self._dropped.get(j) or _REASONS.get(table.kinds[j], "not numeric")
            # A delimiter at the end of each line leaves a column that nobody meant.
            if why != _EMPTY or not table.header or table.header[j]:
                out.setdefault(why, []).append(table.name(j))
        for why, names in out.items():
            remedies = ["To fit it, list it in {columns}."] * (why in (_IDENTIFIER, _DATES))
            notes.append(left_out(names, why, *remedies))
        if not self._asked:
            for j, values in zip(chosen[:1000], first_rows[:10_000].T, strict=False):
                if not self.is_categorical(j) and (guess := _looks_like(values[~np.isnan(values)])):
                    text = f"Used {table.column_label(j)}, which looks like {guess}."
                    remedy = "If it is not a measurement, leave it out with {exclude}, or list the others in {columns}."
                    notes.append(Note(text, remedy, exclude=table.name(j)))
        return notes


def _no_amount(name: str, x: Rows) -> str | None:
    """Why these numbers, with NaN for a gap, are not fitted unasked."""
    seen = x[~np.isnan(x)]
    fits = (low <= seen.min() and seen.max() < high for low, high in _DATE_RANGES)
    if _NAMES_DATES.search(name) and len(seen) and any(fits):
        return _DATES
    return _IDENTIFIER if is_identifier(name, x) else None


def _looks_like(values: Rows) -> str | None:
    if len(values) < 5 or (values != np.round(values)).any():
        return None
    if values.min() >= 1900 and values.max() <= 2100:
        return "a year"
    return "a row number" if (np.diff(values) == 1).all() else None
