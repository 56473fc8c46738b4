"""Dates in text. A layout is a ``strptime`` format, and None stands for ISO 8601."""

import re
from contextlib import suppress
from datetime import datetime
from itertools import product

import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.learning.table.frames import Cells

# A year of two digits would need a guess at its century, and at its place.
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d"),
    *("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
LAYOUTS = tuple(day + time for day, time in product(_DAYS, _TIMES))


def _parsed(cells: Cells, layout: str | None) -> Cells:
    """Arrow's own ``strptime`` would take 31 February, and a year of two digits."""
    if layout is None:
        zoned = pc.any(pc.match_substring_regex(cells, r":\d\d(\.\d+)?(Z|[-+]\d\d:?\d\d)$")).as_py()
        return cells.cast(pa.timestamp("us", "UTC" if zoned else None))
    distinct = pc.unique(cells).drop_null()
    moments = pa.array([datetime.strptime(text, layout) for text in distinct.to_pylist()], pa.timestamp("us"))
    return moments.take(pc.index_in(cells, distinct))


def _fits(cells: Cells, layout: str | None) -> bool:
    with suppress(ValueError):
        _parsed(cells, layout)
        return True
    return False


def layouts_of(cells: Cells) -> list[str | None]:
    """Those that every cell fits. There are two if nothing shows whether the day or the month comes first."""
    first = cells.drop_null()[:1]
    if _fits(first, None) and _fits(cells, None):
        return [None]
    if not re.search(r"\d{4}", "".join(first.to_pylist())):  # trying every layout is slow
        return []
    # May is spelt the same in full, so %b and %B are one answer.
    fitting = [layout for layout in LAYOUTS if _fits(first, layout) and _fits(cells, layout)]
    return [*fitting[: 1 if fitting and "%b" in fitting[0] else 2]]


def as_times(cells: Cells, layout: str | None) -> Cells:
    """ISO 8601 is always taken. A column without a layout of its own takes any that the cells make certain."""
    for own in dict.fromkeys([layout, None]):
        with suppress(ValueError):
            return _parsed(cells, own)
    if layout is None and len(found := layouts_of(cells)) == 1:
        return _parsed(cells, found[0])
    raise ValueError(flaw(cells, layout))


def flaw(cells: Cells, layout: str | None = None) -> str:
    """Why these cells are not read as dates."""
    distinct = pc.unique(cells).drop_null()
    if layout is None and len(layouts_of(distinct)) > 1:
        return f"nothing shows whether {distinct[0].as_py()!r} has the day or the month first"
    tried = [layout] if layout else layouts_of(distinct[:1]) or [None]
    # The layout that lasts longest is the one that was meant.
    ends = (
        next((i for i in range(len(distinct)) if not _fits(distinct[i : i + 1], own)), 0) for own in tried
    )
    return f"{distinct[max(ends)].as_py()!r:.60} is not a date in the column's form"


def as_text(times: Cells, layout: str) -> Cells:
    return pa.array([time and time.strftime(layout) for time in times.to_pylist()], pa.string())
