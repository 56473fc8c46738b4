"""Cells that were probably meant as something else than they are taken for."""

from collections.abc import Iterator

import numpy as np

from gaussmix.data import dates
from gaussmix.data.arrow import pc
from gaussmix.data.clues import FEW_VALUES
from gaussmix.data.column import Column
from gaussmix.data.levels import in_order, lookalikes, plain
from gaussmix.data.storage import Storage, date_text
from gaussmix.data.vectors import Cells, as_list, family, taken
from gaussmix.errors import InputError, Note

_DATE = r"^(\d{4}([-/.]\d\d?){2}|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ](\d\d|\d{4}))($|[ T]\d)|^\d{8}T\d\d"
_NUMBER, _LIMIT = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$", r"^[<>≤≥]=? ?[-+]?[0-9.]+$"


def _share(text: object, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0)


def refuse_limits(name: str, cells: Cells) -> None:
    """As a file's reader does, since "<0.7" among measurements is neither a gap nor a category."""
    if cells.ordered is not None or len(cells.values) <= FEW_VALUES or family(cells.values) != "label":
        return
    text = date_text(cells)
    if (limits := _share(text, _LIMIT)) and 0.5 < (numbers := _share(text, _NUMBER)) > 0.999 - limits:
        raise InputError(
            f"Column {name!r} holds numbers, and limits such as "
            f"{text.filter(pc.match_substring_regex(text, _LIMIT))[0].as_py()!r} in {1 - numbers:.0%} of its values.",
            "Replace each limit by a number, or give the column the kind 'categorical' or 'ignore' in {kinds}.",
        )


def doubts(name: str, cells: Cells, column: Column | None) -> Iterator[tuple[Note, Note]]:
    """What was assumed, as it is said and as it is stored, where it may quote no row's own cell.

    ``column`` is what the cells were taken for, or None if they were left out.
    """
    if column and column.codes:
        spelt = ", ".join(
            str(column.cell(code)) if column.dates else f"{code:.7g}" for code in column.codes[:3]
        )
        text = f"In column {name!r}, {spelt} is taken for a code, which tells nothing and is not filled."
        remedies = (
            "If it marks a gap, empty those cells.",
            "If it is an amount, give the column's kind in {kinds}.",
        )
        yield (note := Note(text, *remedies[: 2 - column.dates], code="sentinel")), note
    if (column and column.is_numeric) or Storage.of(cells.values).dtype not in (
        "string",
        "large_string",
        "object",
    ):
        return
    text = date_text(cells)
    if _share(text, _DATE) > 0.5 and len(dates.layouts_of(text)) != 1:
        start, remedy = f"Column {name!r} is not read as dates", "Write them as 2024-01-31."
        why = "The kind 'date' in {kinds} shows what is amiss."
        said = Note(f"{start}, since {dates.flaw(text)}.", remedy, code="not dates")
        yield said, Note(f"{start}.", remedy, why, code="not dates")
    elif (
        len(text) > FEW_VALUES
        and (numbers := _share(text, _NUMBER)) > 0.9
        and not _share(text, r"^0\d|\d{16}")
    ):
        which = "that are stored as text" if numbers == 1 else "and some words"
        found = f"Column {name!r} holds numbers {which}, so they are not taken for amounts."
        remedy = (
            f"If they are, {'empty the words and ' * (numbers < 1)}give it the kind 'rounded' in {{kinds}}."
        )
        yield (note := Note(found, remedy, code="numbers as text")), note
    elif column:
        used = taken(cells.values, np.flatnonzero(cells.counts()))
        for note in lookalikes(in_order(filter(None, map(plain, as_list(used)))), f"column {name!r}"):
            quotes_one_row = not any(repr(level) in note for level in column.levels)
            yield (
                note,
                Note(f"Some levels of column {name!r} look alike.", code=note.code)
                if quotes_one_row
                else note,
            )
