"""Numbers as people write them: decimal commas, thousands marks, padding and words for "missing"."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from string import ascii_lowercase
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.data.levels import GAP_WORDS
from gaussmix.errors import Note

Array: TypeAlias = Any  # a pyarrow ChunkedArray

MISSING_POINTS = (".", *(f".{letter}" for letter in ascii_lowercase))  # of Stata and SAS

# These patterns mean the same to Python's re and to Arrow's RE2.
_SIGN, _EXPONENT = "[-+−]?", "(?:[eE][-+]?[0-9]+)?"
_SPACERS = " \u00a0\u202f\u2009'’"
_LEAD = "[1-9][0-9]{0,2}"


def _written_with(decimal: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|{_LEAD}(?:[{thousands}][0-9]{{3}})+)"
    return f"{_SIGN}(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+){_EXPONENT}"


_STYLES = {".": _written_with(".", "," + _SPACERS), ",": _written_with(",", "." + _SPACERS)}
ANY_NUMBER = f"^(?:{_STYLES['.']}|{_STYLES[',']}|{_SIGN}(?i:inf|infinity))$"
PLAIN_NUMBER = rf"^[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}|(?i:inf|infinity))$"
AMBIGUOUS = f"^{_SIGN}{_LEAD}[.,][0-9]{{3}}$"
_SURELY_GROUPED = f"^{_SIGN}{_LEAD}[.,][0-9]{{3}}[.,]"
WITH_UNIT = r"^[$€£¥]\s?[-+]?[0-9.,]+$|^[-+]?[0-9][0-9.,]*\s?[^0-9.,\s]{1,5}$"
ACCOUNTING = r"^\([0-9][0-9.,]*\)$|^[0-9][0-9.,]*-$"
BOUND = re.compile(r"(?i)[<>≤≥]=? ?(?:[-+.,]?[0-9]|lo[dq]|m?dl|rl)|[0-9.,]+\+$|(?:b[dq]l|blq|lloq|bloq)$")
BELOW, ABOVE = r"^[<≤]=?\s*[-+−]?[.,]?[0-9]", r"^[>≥]=?\s*[-+−]?[.,]?[0-9]|^[0-9][0-9.,]*\+$"
TOTAL = r"(?i)^\s*(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale):?\s*$"
# These are ordinary values too, as in a column of ratings.
STATISTIC = r"(?i)^\s*(?:mean|average|avg|median|mittelwert|moyenne):?\s*$"
_NUMBER = re.compile(ANY_NUMBER)
_EVIDENCE = 20_000  # cells with a mark in them, which is plenty to vote on


def is_number(cell: str) -> bool:
    return _NUMBER.match(cell) is not None


def may_mark_gap(cell: str) -> bool:
    """As opposed to a word that says something of the value, or of the row."""
    is_value = (re.search(r"\d", cell) and not cell.startswith("#")) or BOUND.match(cell)
    return len(cell) <= 40 and not (is_value or re.match(TOTAL, cell) or re.match(STATISTIC, cell))


def joined(columns: Iterable[Array]) -> Array:
    """Lay columns of text end to end, so that one call handles a table of any width."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    # Arrow compiles a pattern again for each chunk.
    return pa.chunked_array([pa.concat_arrays(chunks)] if len(chunks) > 16 else chunks, pa.string())


def count(cells: Array, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(cells, pattern), min_count=0).as_py())


class Style(NamedTuple):
    """A decimal mark, and whether the other mark may separate thousands."""

    decimal: str = "."
    grouped: bool = False

    def plain(self, cells: Array) -> Array:
        """Rewrite trimmed numbers with a decimal point and no thousands marks. Words stay as they are."""
        thousands = _SPACERS + (".,".replace(self.decimal, "") if self.grouped else "")
        rewritten = pc.replace_substring_regex(cells, f"[{thousands}]", "")
        rewritten = pc.replace_substring(pc.replace_substring(rewritten, ",", "."), "−", "-")
        fits = pc.match_substring_regex(cells, f"^{_written_with(self.decimal, thousands)}$")
        return pc.if_else(fits, rewritten, cells)


class Notation:
    """How one file writes its numbers and its gaps.

    A column takes the decimal mark that its own cells show. One that shows none, as 1.250 does not,
    goes by the other columns in use. Columns that are not used have no say.

    Attributes:
        missing: The words for a gap among numbers, in lower case.
        no_label: The words for a gap among text, as they are spelt.
        codes: The numbers that stand for a gap.
        suspects_points: Whether the delimiter suggests decimal commas.
    """

    suspects_points = False

    def __init__(self, decimal: str | None = None, missing: Collection[str] = ()) -> None:
        self.missing, self.no_label = {*GAP_WORDS, *MISSING_POINTS}, {""}
        self.codes: list[Decimal] = []
        self.given = missing
        self._is_given, self._is_assumed = decimal is not None, False
        self._shown = {decimal: True} if decimal else {}  # each mark, and whether thousands go with it
        self._before: dict[str, bool] = {}
        self._styles: dict[int, Style] = {}
        for given in missing:
            word = given.strip().encode(errors="replace").decode()
            self.missing.add(pc.utf8_lower(word).as_py())
            self.no_label.add(word)
            if re.match(PLAIN_NUMBER, word) and not re.search("[eE][-+]?[0-9]{4}", word):
                self.codes.append(Decimal(word))

    @property
    def decimal(self) -> str | None:
        """The mark of all the columns in use, once they show one and only one."""
        return next(iter(self._shown)) if len(self._shown) == 1 else None

    def style(self, position: int) -> Style:
        mark = self.decimal
        return self._styles.get(position) or (Style(mark, self._shown[mark]) if mark else Style())

    def follow(self, earlier: "Notation") -> None:
        """Start from what the previous part of the same table showed."""
        self.no_label = earlier.no_label
        self._before = earlier._shown or earlier._before

    def unsettled(self, positions: Sequence[int]) -> list[int]:
        return [] if self._is_given else [j for j in positions if j not in self._styles]

    def settle(self, positions: Sequence[int], cells: Array) -> list[str]:
        """Learn the marks from these columns' cells, laid end to end. Return notes on what is new."""
        marked = pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ","))
        places = np.flatnonzero(marked.fill_null(False).to_numpy())
        if not len(places):
            return []
        places = places[:: len(places) // _EVIDENCE + 1]
        sample, owners = self.blanked(cells.take(places)), places // (len(cells) // len(positions))

        def tally(pattern: str) -> Any:
            found = pc.match_substring_regex(sample, pattern).fill_null(False).to_numpy()
            return np.bincount(owners[found], minlength=len(positions))

        points, commas, grouped = (
            tally(p) for p in (f"^{_STYLES['.']}$", f"^{_STYLES[',']}$", _SURELY_GROUPED)
        )
        before = dict(self._shown)
        # Once 1.250 has been read as a fraction for want of evidence, commas come too late to be believed.
        own = {".": points > commas, ",": (commas > points) & (not self._is_assumed)}
        for mark, shows in own.items():
            if shows.any():
                self._shown[mark] = self._shown.get(mark, False) or bool(grouped[shows].any())
                self._is_assumed = False
        notes: list[str] = []
        doubtful = (points == commas) & (tally(r"^[^,]*[0-9]\.[0-9]{3}$") > 0)
        if not self._shown and (points > 0).any() and self._before:
            self._shown = dict(self._before)
        elif not self._shown and doubtful.any():
            self._shown, self._is_assumed = {".": False}, True
            if self.suspects_points:
                remedy = "If 1.234 means 1234 here, pass {decimal}."
                notes.append(Note("Read points as decimal marks.", remedy, decimal=","))
        for i in np.flatnonzero(points + commas).tolist():
            shown = next((mark for mark, shows in own.items() if shows[i]), None)
            self._styles[positions[i]] = (
                Style(shown, self._shown[shown]) if shown else self.style(positions[i])
            )
        if "," in self._shown and "," not in before:
            some = " in the columns that have them, though others have points" * (len(self._shown) > 1)
            notes.append(f"Read commas in numbers as decimal marks{some}.")
        for mark, thousands in (",", "points"), (".", "commas"):
            if self._shown.get(mark) and not before.get(mark):
                notes.append(f"Read {thousands} as thousands marks.")
        return notes

    def blanked(self, cells: Array) -> Array:
        """Trim the cells, and make the missing ones null."""
        cells = pc.utf8_trim_whitespace(cells)
        lower = pc.ascii_lower if "".join(self.missing).isascii() else pc.utf8_lower
        return nulled(cells, pc.is_in(lower(cells), pa.array(sorted(self.missing))))

    def unreadable(self, cells: Array, style: Style) -> Array:
        """Mark the cells that are neither missing nor a number in this style."""
        cells = self.blanked(cells)
        readable = pc.match_substring_regex(style.plain(cells), PLAIN_NUMBER)
        if style.decimal == ",":
            is_foreign = pc.and_(pc.match_substring(cells, "."), pc.equal(style.plain(cells), cells))
            readable = pc.and_not(readable, is_foreign)
        return pc.invert(readable.fill_null(True))

    def parse(self, cells: Array, style: Style) -> Array | None:
        """Return float64 with nulls for gaps, or None if a cell is unreadable."""
        # The quick ways come first: nearly every large file is read by one of them.
        if style.decimal == ".":
            with suppress(pa.ArrowInvalid):
                return cells.cast(pa.float64())
            with suppress(pa.ArrowInvalid):
                return self.blanked(cells).cast(pa.float64())
        elif not pc.any(pc.match_substring(cells, ".")).as_py():
            with suppress(pa.ArrowInvalid):
                return pc.replace_substring(self.blanked(cells), ",", ".").cast(pa.float64())
        if pc.any(self.unreadable(cells, style)).as_py():
            return None
        return style.plain(self.blanked(cells)).cast(pa.float64())

    def without_codes(self, values: Array) -> Array:
        """Make the coded numbers null. They are compared in the column's type: -999.9 differs in float32."""
        if not self.codes:
            return values
        if pa.types.is_integer(values.type):
            limits = np.iinfo(values.type.to_pandas_dtype())
            codes = [int(c) for c in self.codes if limits.min <= c <= limits.max and c == int(c)]
            return nulled(values, pc.is_in(values, pa.array(codes, values.type)))
        own = values.type.to_pandas_dtype() if pa.types.is_floating(values.type) else np.float64
        with np.errstate(over="ignore"):
            rounded = np.array(list(map(float, self.codes))).astype(own)
        values = values.cast(pa.float64(), safe=False)
        return nulled(values, np.isin(values.to_numpy(), rounded))


def without_ranges(cells: Array, ranges: Iterable[dict[str, Any]]) -> Array:
    """Make the codes null that SPSS declares missing. Each range has a "lo" and a "hi"."""
    for ends in ranges:
        cells = nulled(cells, pc.and_(pc.greater_equal(cells, ends["lo"]), pc.less_equal(cells, ends["hi"])))
    return cells


def nulled(cells: Array, where: Any) -> Array:
    return pc.if_else(where, pa.scalar(None, cells.type), cells)
