"""Numbers as people write them: decimal commas, thousands marks, padding and words for "missing"."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

Cells: TypeAlias = Any  # a pyarrow ChunkedArray

MISSING = ("", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "#n/a", "#na", "<na>", "\\n")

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
_NUMBER = re.compile(ANY_NUMBER)
_EVIDENCE = 5000  # cells with a mark in them, which is plenty to vote on


def is_number(cell: str) -> bool:
    return _NUMBER.match(cell) is not None


def joined(columns: Iterable[Cells]) -> Cells:
    """Lay columns of text end to end, so that one call handles a table of any width."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    # Arrow compiles a pattern again for each chunk.
    return pa.chunked_array([pa.concat_arrays(chunks)] if len(chunks) > 16 else chunks, pa.string())


def count(cells: Cells, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(cells, pattern), min_count=0).as_py())


class Notation:
    """How one file writes its numbers. The decimal mark stays open until a cell shows it."""

    def __init__(self, decimal: str | None = None, missing: Collection[str] = ()) -> None:
        self.decimal = decimal
        self.grouped = decimal is not None  # whether the other mark may separate thousands
        self.doubtful = False  # whether every mark seen could separate thousands instead
        self.missing = {*MISSING, *(word.strip().lower() for word in missing)}
        self.sentinels = [float(word) for word in missing if re.match(PLAIN_NUMBER, word)]

    def settle(self, cells: Cells) -> None:
        """Take the decimal mark from the cells that can be read in only one way."""
        marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))
        marked = pc.utf8_trim_whitespace(marked[:: len(marked) // _EVIDENCE + 1])
        as_point, as_comma = (count(marked, f"^{_STYLES[mark]}$") for mark in ".,")
        if as_comma > as_point:
            self.decimal = ","
        elif as_point > as_comma or count(marked, r"^[^,]*[0-9]\.[0-9]{3}$"):
            self.decimal = "."
        self.doubtful = 0 < len(marked) == count(marked, AMBIGUOUS)
        self.grouped = self.decimal is not None and count(marked, _SURELY_GROUPED) > 0

    def blanked(self, cells: Cells) -> Cells:
        """Trim the cells, and make the missing ones null."""
        cells = pc.utf8_trim_whitespace(cells)
        absent = pc.is_in(pc.ascii_lower(cells), pa.array(sorted(self.missing)))
        return pc.if_else(absent, pa.scalar(None, pa.string()), cells)

    def plain(self, cells: Cells) -> Cells:
        """Rewrite trimmed numbers with a decimal point and no thousands marks. Words stay as they are."""
        decimal = self.decimal or "."
        thousands = _SPACERS + (".,".replace(decimal, "") if self.grouped else "")
        rewritten = pc.replace_substring_regex(cells, f"[{thousands}]", "")
        rewritten = pc.replace_substring(pc.replace_substring(rewritten, ",", "."), "−", "-")
        return pc.if_else(
            pc.match_substring_regex(cells, f"^{_written_with(decimal, thousands)}$"), rewritten, cells
        )

    def unreadable(self, cells: Cells) -> Cells:
        """Mark the cells that are neither missing nor a number in this notation."""
        cells = self.blanked(cells)
        readable = pc.match_substring_regex(self.plain(cells), PLAIN_NUMBER)
        if self.decimal == "," and not self.grouped:
            readable = pc.and_not(readable, pc.match_substring(cells, "."))
        return pc.invert(readable.fill_null(True))

    def parse(self, cells: Cells) -> Cells | None:
        """Return float64 with nulls for gaps, or None if a cell is unreadable."""
        # The quick ways come first: nearly every large file is read by one of them.
        if self.decimal != ",":
            with suppress(pa.ArrowInvalid):
                return cells.cast(pa.float64())
            with suppress(pa.ArrowInvalid):
                return self.blanked(cells).cast(pa.float64())
        elif not pc.any(pc.match_substring(cells, ".")).as_py():
            with suppress(pa.ArrowInvalid):
                return pc.replace_substring(self.blanked(cells), ",", ".").cast(pa.float64())
        if pc.any(self.unreadable(cells)).as_py():
            return None
        return self.plain(self.blanked(cells)).cast(pa.float64())
