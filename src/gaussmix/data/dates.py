"""Dates in text.

A *layout* is a ``strptime`` format, or for ISO 8601 a cell with zeros for its digits: ``0000-00-00T00:00+09:00``.
"""

import re
from collections import Counter
from contextlib import suppress
from datetime import datetime
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats
from gaussmix.data.arrow import pa, pc

DAY = 86_400
# The calendar's months begin within three days of the multiples of their mean length.
MONTH = 2_629_746
ISO_DAY, ISO_SECOND, COMPACT_DAY = "0000-00-00", "0000-00-00 00:00:00", "%Y%m%d"
_ISO = re.compile(r"(0000-00-00(?:[T ]00(?::00(?::00(?:\.0{1,9})?)?)?)?)(Z|[-+]\d\d(?::?\d\d)?)?")
_OFFSET = r"[T ]\d\d[\d:.]*(?P<offset>Z|[-+]\d\d(?::?\d\d)?)$"
# A year of two digits would need a guess at its century, and at its place.
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d"),
    *("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
CLOCKS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p")
COMPACT = (COMPACT_DAY, "%Y%m%d%H%M%S", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ")
_FORMATS = (*_DAYS, *map(" ".join, product(_DAYS, CLOCKS)), *COMPACT, *CLOCKS)
# Digits alone are dates only within these years, or in the last.
_LIKELY_YEARS = range(1800, 2200)
# Fewer dates may share their day of the month by chance.
_FEWEST_MONTHS = 4


def is_layout(layout: str) -> bool:
    return _padded(layout) in _FORMATS or bool(_ISO.fullmatch(layout))


def offset_of(layout: str | None) -> str | None:
    """The fixed zone that a layout writes, as Arrow names it."""
    if not (layout and (iso := _ISO.fullmatch(layout)) and iso[2]):
        return None
    return "UTC" if iso[2] == "Z" else f"{iso[2][:3]}:{iso[2][3:].lstrip(':') or '00'}"


def monthly(seconds: Floats) -> tuple[int, float] | None:
    """If ascending times all lie equally far from a month's start: their step in months, and that distance."""
    # A month's last day counts as the day before the next.
    months = np.floor(seconds + DAY).astype("M8[s]").astype("M8[M]").astype(np.int64)
    offsets = seconds - month_starts(months)
    if len(seconds) < _FEWEST_MONTHS or (offsets != offsets[0]).any():
        return None
    return int(np.gcd.reduce(np.diff(months))), float(offsets[0])


def month_starts(months: NDArray[Any]) -> Floats:
    """In seconds, from whole numbers of months since 1970."""
    return months.astype(np.int64).astype("M8[M]").astype("M8[s]").astype(np.float64)


def _padded(layout: str) -> str:
    return re.sub("%[-^]", "%", layout)


def _moment(text: str, layout: str) -> datetime:
    moment = datetime.strptime(text, layout)
    is_likely = moment.year in _LIKELY_YEARS or moment.year == datetime.max.year
    if layout in COMPACT and not (is_likely and len(text) == len(layout) + 2):
        raise ValueError(text)
    return moment.replace(year=1970) if layout in CLOCKS else moment


def _parsed(text: Any, layout: str) -> Any:
    """Arrow's own ``strptime`` would take 31 February, and a year of two digits."""
    if "%" not in layout:
        zoned = pc.any(pc.match_substring_regex(text, _OFFSET)).as_py()
        with suppress(ValueError):
            return text.cast(kind := pa.timestamp("us", "UTC" if zoned else None))
        return pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1").cast(kind)
    distinct = pc.unique(text).drop_null()
    moments = [_moment(cell, _padded(layout)) for cell in distinct.to_pylist()]
    return pa.array(moments, pa.timestamp("us")).take(pc.index_in(text, distinct))


def fits(text: Any, layout: str) -> bool:
    with suppress(ValueError):
        _parsed(text, layout)
        return True
    return False


def layouts_of(text: Any) -> list[str]:
    """Those that every cell fits. There are two if nothing shows whether the day or the month comes first."""
    text = text.drop_null()
    first = text[:1]
    if not re.search(r"\d{4}|\d:\d\d", "".join(first.to_pylist())):  # trying every layout is slow
        return []
    if fits(first, ISO_DAY) and fits(text, ISO_DAY):
        return [_iso_layout(text)]
    fitting = [layout for layout in _FORMATS if fits(first, layout) and fits(text, layout)]
    # May is spelt the same in full, so %b and %B are one answer.
    return [_as_padded_in(text, layout) for layout in fitting[: 1 if fitting and "%b" in fitting[0] else 2]]


def _iso_layout(text: Any) -> str:
    """The longest cell's, since programs leave out a fraction of 0, with the commonest offset."""
    longest = text[int(pc.binary_length(text).to_numpy().argmax())].as_py()
    body = longest[: found.start("offset")] if (found := re.search(_OFFSET, longest)) else longest
    offsets = Counter(pc.extract_regex(text, _OFFSET).flatten()[0].drop_null().to_pylist())
    layout = re.sub(r"\d", "0", body) + (offsets.most_common(1)[0][0] if offsets else "")
    return layout if _ISO.fullmatch(layout) else ISO_SECOND


def _as_padded_in(text: Any, layout: str) -> str:
    """With ``%-d`` for a field that some cell writes with one digit, and ``%^b`` for a month in capitals.

    The day and the month are padded alike.
    """
    fields = re.findall("%([dmYHIMS])", layout)
    cells = text[:1000].to_pylist() if layout not in COMPACT else []
    written = {pair for cell in cells for pair in zip(fields, re.findall(r"\d+", cell), strict=False)}
    short = {field for field, digits in written if len(digits) == 1}
    short |= (
        {"d", "m"} - {field for field, digits in written if digits[0] == "0"} if short & {"d", "m"} else set()
    )
    layout = re.sub("%([bB])", r"%^\1", layout) if all(map(str.isupper, cells)) else layout
    return re.sub("%(.)", lambda field: f"%-{field[1]}" if field[1] in short else field[0], layout)


def layout_for(text: Any, known: str | None) -> str | None:
    """The layout of these cells, if they make it certain or fit the ``known`` one."""
    if known and "%" in known and fits(text, known):
        return known
    found = layouts_of(text)
    # Among ISO dates, a few cells in the other order must not be read by a guess.
    return found[0] if len(found) == 1 and not (known and "%" in known and "%" in found[0]) else None


def as_times(text: Any, known: str | None) -> Any:
    """ISO 8601 is always taken. A column without a format of its own takes any that the cells make certain."""
    own = known if known and "%" in known else None
    for layout in filter(None, (own, ISO_DAY)):
        with suppress(ValueError):
            return _parsed(text, layout)
    if found := layout_for(text, known):
        return _parsed(text, found)
    raise ValueError(flaw(text, own))


def flaw(text: Any, layout: str | None = None) -> str:
    """Why these cells are not read as dates."""
    distinct = pc.unique(text).drop_null()
    if layout is None and len(layouts_of(distinct)) > 1:
        return f"nothing shows whether {distinct[0].as_py()!r} has the day or the month first"
    tried = [layout] if layout else layouts_of(distinct[:1]) or [ISO_DAY]
    # The layout that lasts longest is the one that was meant.
    ends = (next((i for i in range(len(distinct)) if not fits(distinct[i : i + 1], own)), 0) for own in tried)
    return f"{distinct[max(ends)].as_py()!r:.60} is not a date in the column's form"


def written(times: NDArray[np.datetime64], layout: str) -> list[str]:
    """Times on the layout's own clock, as text."""
    distinct, places = np.unique(times, return_inverse=True)
    if iso := _ISO.fullmatch(layout):
        body, offset = iso[1], iso[2] or ""
        cells = [
            f"{text}000"[: len(body)].replace("T", body[10:11]) + offset
            for text in np.datetime_as_string(distinct, "us").tolist()
        ]
    else:
        # Only some systems have %-d and %^b, or give a year four digits.
        marked, spell = layout.replace("%-", "~%").replace("%^", "%"), str.upper if "%^" in layout else str
        cells = [
            spell(re.sub("~0?", "", moment.strftime(marked.replace("%Y", f"{moment.year:04}"))))
            for moment in distinct.tolist()
        ]
    return [cells[place] for place in places.tolist()]
