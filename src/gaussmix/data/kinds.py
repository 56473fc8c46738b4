"""Working out what each column holds. The rules for identifiers, codes, grids and spikes stand here, once."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data import dates
from gaussmix.data.arrow import pc
from gaussmix.data.column import Column
from gaussmix.data.columns import listing
from gaussmix.data.dates import DAY
from gaussmix.data.frames import Frame
from gaussmix.data.levels import Level, in_order, lookalikes, plain
from gaussmix.data.storage import Storage, date_text
from gaussmix.data.vectors import Cells, as_list, family, taken
from gaussmix.errors import InputError, Note

KINDS = ("continuous", "rounded", "count", "boolean", "categorical", "date", "ignore")
# Nothing that a learned model stores rests on fewer rows than this, but for a level, which needs two.
FEWEST_ROWS = 5
# With fewer rows than this, values that never or always repeat may do so by chance.
_ENOUGH_ROWS = 20
# A value with this many rows, and this share of them, is no accident: it is a spike, or a bound if it is outermost.
_SPIKE_ROWS, _SPIKE_SHARE = 8, 0.02
# With this many rows on the outermost value, any value beyond it would have been seen.
_BOUND_ROWS = 20
_MOST_DECIMALS = 9
# So few values may well be the names of categories, whatever they look like.
_FEW_VALUES = 10
# Ordered categories up to so many are a scale, which was not made from the rows and keeps its unused steps.
_LONGEST_SCALE = 12
# A number from this size up may single a person out, as text does.
_TELLING_NUMBER = 10_000
# A code for gaps lies this many times the other values' range from them, or below this where none is negative.
_FAR_RANGES, _NEGATIVE_CODE = 2.0, -7.0
# A table whose columns' values combine in at most so many ways for each row is a table of counts.
_COMBINATIONS_A_ROW = 20

_NAMES_THINGS = re.compile(r"(?i:(^|[ _.-])(id|uuid|code|zip|zipcode|postcode))$|[a-z]I[dD]$")
_NAMES_ROWS = re.compile(r"(?i)((^|[ _.-])(idx|index|key|row|rownames|no|nr|#)|^(unnamed: 0)?)$")
_CODE = re.compile(r"-?(9+[0-9]?|([678])\2+)|-[78]|-9+\.[0-9]+")
_DATE = r"^(\d{4}([-/.]\d\d?){2}|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ](\d\d|\d{4}))($|[ T]\d)|^\d{8}T\d\d"
_NUMBER, _LIMIT = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$", r"^[<>≤≥]=? ?[-+]?[0-9.]+$"


class LeftOut(Exception):
    """The column cannot be modelled, for the reason given."""


def may_be_identifier(name: object) -> bool:
    return isinstance(name, str) and bool(_NAMES_THINGS.search(name) or _NAMES_ROWS.search(name))


def is_identifier(name: object, x: Floats) -> bool:
    """Whether these numbers, with NaN for a gap, only tell rows apart: whole, distinct, and under such a name."""
    if not may_be_identifier(name) or len(x := x[~np.isnan(x)]) < FEWEST_ROWS:
        return False
    # Beyond 2⁵³, distinct integers are equal as floats.
    return bool((x == x.round()).all() and (len(np.unique(x)) == len(x) or np.abs(x).min() > 2**53))


def identifiers(frame: Frame, among: Iterable[int]) -> list[int]:
    """Those of these columns that are a stored index, or numbers that only tell the rows apart."""
    suspects = (j for j in among if j in frame.index or may_be_identifier(frame.labels[j]))
    return [
        j
        for j in suspects
        if j in frame.index
        or (family(frame.column(j)) == "number" and is_identifier(frame.labels[j], frame.numbers(j)))
    ]


def left_out(names: Sequence[object], why: str, *remedies: str) -> Note:
    return Note(f"Left out {listing(names)} ({why}).", *remedies, code="left out")


def _tells_rows_apart(counts: Floats) -> bool:
    """Whether values with these numbers of rows mostly belong to one row each."""
    rows, lone = counts.sum(), np.count_nonzero(counts == 1)
    if rows < _ENOUGH_ROWS:
        return bool(lone == rows >= FEWEST_ROWS)
    return bool(lone > rows / 2 or (lone > np.count_nonzero(counts) / 2 and lone > rows / 4))


def looks_coded(value: float) -> bool:
    """Such as 99, 998, 888 and −999.9."""
    return bool(_CODE.fullmatch(f"{value:.7g}"))


def _ends_a_year(seconds: float) -> bool:
    return str(np.datetime64(int(seconds // DAY), "D"))[-5:] in ("12-30", "12-31", "01-01")


def far_values(values: Floats, counts: Floats, suspect: Callable[[float], bool] = looks_coded) -> list[float]:
    """Of a column's ascending distinct values, those that recur far from all others, as codes for gaps do.

    They are the commonest value, or up to three that are ``suspect`` at either end.
    """
    top = counts.argmax()

    def outer(places: range) -> int:
        return next((n for n, j in enumerate(places[:3]) if not (j == top or suspect(values[j]))), 3)

    first, last = outer(range(len(values))), len(values) - outer(range(len(values))[::-1])
    # The commonest value is usually one of the ordinary ones.
    for start, stop in dict.fromkeys([(min(first, top), max(last, top + 1)), (first, last)]):
        if stop - start < 2:
            continue
        low, high = values[start], values[stop - 1]
        far = np.maximum(low - values, values - high) > _FAR_RANGES * (high - low)
        far |= (values <= _NEGATIVE_CODE) & (low >= 0)
        if (far := far & (counts >= FEWEST_ROWS)).any():
            return list(values[far].tolist())
    return []


def people(columns: Sequence[Cells], weights: Floats) -> Floats:
    """How many individuals each row stands for: 1, or 0 if it repeats another, or its weight in a table of counts.

    Rows agree by chance where their values are few or zero, so only a row with a fine measurement is a repeat.
    """
    key = np.zeros(len(weights), np.uint64)
    for cells in columns:
        key = (key ^ key >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + cells.places.astype(np.uint64)
    _, first, which, copies = np.unique(key, return_index=True, return_inverse=True, return_counts=True)
    if math.prod(len(cells.values) + 1 for cells in columns) <= _COMBINATIONS_A_ROW * len(first):
        is_counted = len(first) == len(key) and (weights == weights.round()).all()
        return np.maximum(weights, 1) if is_counted else np.ones(len(key))
    repeats = (first[which] != np.arange(len(key))) & (copies[which] < len(key) / 10)
    is_fine = np.zeros(len(key), bool)
    for cells in columns if repeats.any() else ():
        if len(cells.values) > max(_ENOUGH_ROWS, len(first) / 2):
            is_fine |= np.array([value != 0 for value in as_list(cells.values)] + [False])[cells.places]
    return np.where(repeats & is_fine, 0.0, 1.0)


def describe(name: str, cells: Cells, weights: Floats, rows: Floats, kind: str | None, asked: bool) -> Column:
    """``kind`` overrules the guess. A column that was ``asked`` for is not taken for an identifier.

    ``rows`` is what ``people`` gives.
    """
    storage, asked = Storage.of(cells), asked or kind is not None
    if not (used := cells.counts() > 0).any():
        raise LeftOut("empty")
    if not storage.is_known:
        raise LeftOut(f"of type {storage.dtype}")
    column = Column(name, kind or "", storage=storage, dates=kind == "date" or storage.is_time)
    distinct, totals, counts = (
        taken(cells.values, np.flatnonzero(used)),
        *(cells.counts(own)[used] for own in (weights, rows)),
    )
    if not storage.is_time and (kind == "date" or (kind is None and storage.ordered is None)):
        column = _as_dates(column, storage, distinct)
    as_levels = kind in ("boolean", "categorical") or (kind is None and storage.ordered is not None)
    if not column.dates and (as_levels or (kind is None and not storage.is_number) or len(counts) == 1):
        return _of_levels(column, cells, totals, counts, asked)
    x = column.amounts(distinct)
    if not (asked or column.dates):
        whole = bool((x == x.round()).all())
        if counts.max() <= 1 and is_identifier(name, x):
            raise LeftOut("identifier")
        is_large = storage.is_whole and np.abs(x).max() > 2**53 and not _tells_rows_apart(counts)
        is_two = len(x) == 2 and (counts.sum() >= _ENOUGH_ROWS or sorted(x) == [0, 1])
        is_safe = (counts >= FEWEST_ROWS) | (whole & (np.abs(x) < _TELLING_NUMBER))
        if (
            is_large
            or (is_two and is_safe.all())
            or (whole and counts.max() > 1 and _NAMES_THINGS.search(name))
        ):
            return _of_levels(column, cells, totals, counts, asked)
    if (
        column.dates
        and (zone := column.storage and column.storage.zone)
        and not dates.offset_of(storage.layout)
    ):
        # A day is not always 86,400 seconds long, so days are counted on the zone's own clock.
        clock = (local := replace(column, local=True)).amounts(distinct)
        if zone != "UTC" and len(np.unique(clock % DAY)) == 1 < len(np.unique(x % DAY)):
            column, x = local, clock
    seen = ~np.isnan(x)
    values, places = np.unique(x[seen], return_inverse=True)
    totals, counts, raw = (np.bincount(places, own[seen]) for own in (totals, counts, cells.counts()[used]))
    if not len(values):
        raise LeftOut("empty")
    if np.abs(values).max() > 1e150:
        raise ValueError(f"The squares of column {name!r} overflow float64. Divide it by a large constant.")
    column, kept = _with_codes(column, values, counts, guess=not kind or column.dates)
    if len(values) == 1 or as_levels:
        levels = [round(value * 1e6) for value in values.tolist()] if column.dates else values.tolist()
        return _with_levels(replace(column, codes=()), levels, totals, counts)
    return _on_the_line(column, values[kept], counts[kept], raw[kept])


def _as_dates(column: Column, storage: Storage, distinct: object) -> Column:
    """With a layout, if the cells write dates. Digits or clock times alone must be many, unless they are declared."""
    if storage.is_number and not ((x := storage.numbers(distinct)).min() >= 1e7 and x.max() < 1e14):
        return column
    layouts = dates.layouts_of(text := date_text(distinct))
    if len(layouts) != 1:
        return column
    found = replace(storage, layout=layouts[0])
    is_bare = found.is_time_of_day or (layouts[0] in dates.COMPACT and "T" not in layouts[0])
    if is_bare and len(text) <= _FEW_VALUES and not column.dates:
        return column
    return replace(column, dates=True, storage=found)


def _of_levels(column: Column, cells: Cells, totals: Floats, counts: Floats, asked: bool) -> Column:
    """``totals`` and ``counts`` are of the values that are used."""
    listed = list(map(plain, as_list(cells.values)))
    own = [listed[j] for j in np.flatnonzero(cells.counts())]
    if not (asked or (column.storage and column.storage.is_number and cells.ordered is not None)):
        _refuse_limits(column.name, cells)
        if _tells_rows_apart(counts):
            words = np.mean([str(level).count(" ") + 1 for level in own[:200]])
            raise LeftOut("free text" if words > 3 else "identifier")
    numbers = {level: j for j, level in enumerate(own) if level is not None}
    is_listed = cells.ordered or (
        cells.ordered is not None and column.storage and column.storage.dtype == "interval"
    )
    levels = [level for level in listed if level in numbers] if is_listed else in_order(numbers)
    if not is_listed and column.storage and column.storage.dtype.startswith("decimal"):
        levels.sort(key=float)  # type: ignore[arg-type]
    order = [numbers[level] for level in levels]
    column = _with_levels(column, levels, totals[order], counts[order])
    if column.storage is None or cells.ordered is None:
        return column
    is_scale = cells.ordered and len(listed) <= _LONGEST_SCALE
    kept = set(column.levels)
    categories = tuple(level for level in listed if level is not None and (is_scale or level in kept))
    return replace(column, storage=replace(column.storage, categories=categories))


def _with_levels(column: Column, levels: Sequence[Level | None], totals: Floats, counts: Floats) -> Column:
    """A level that one row alone holds may be that person's name or number, and is not kept."""
    if column.kind == "boolean" and len(levels) > 2:
        raise ValueError(
            f"Column {column.name!r} has {len(levels)} values. Call it 'categorical', not 'boolean'."
        )
    telling = [isinstance(level, str) or abs(level or 0) >= _TELLING_NUMBER for level in levels]
    lone = telling & (counts <= 1) & (counts.sum() >= FEWEST_ROWS)
    if lone.all():
        raise LeftOut("every value belongs to one row")
    kept = tuple(
        level for level, is_lone in zip(levels, lone, strict=True) if not is_lone and level is not None
    )
    words = {str(level).lower().removesuffix(".0") for level in levels}
    is_truth = (
        len(levels) == 2 and not column.kind and words in ({"0", "1"}, {"true", "false"}, {"yes", "no"})
    )
    kind = (
        "constant"
        if len(levels) == 1
        else "boolean"
        if is_truth or column.kind == "boolean"
        else "categorical"
    )
    shares = tuple((totals[~lone] / totals[~lone].sum()).tolist())
    return replace(
        column, kind=kind, levels=kept, shares=shares, novel=float(totals[lone].sum() / totals.sum())
    )


def _with_codes(column: Column, values: Floats, counts: Floats, guess: bool) -> tuple[Column, Mask]:
    """Also which values are amounts. A number that most rows hold stays one, as a spike."""
    coded = column.is_code(values)
    is_calendar = column.storage and not (column.storage.is_duration or column.storage.is_time_of_day)
    if guess and is_calendar and (~coded).any():
        suspect = _ends_a_year if column.dates else looks_coded
        found = [value for value in far_values(values[~coded], counts[~coded], suspect) if suspect(value)]
        found = [value for value in found if value != 9 or not (values % 1).any()]  # only among answers
        coded |= np.isin(values, found) & (column.dates | (counts < counts.sum() / 2))
    if coded.all():
        raise LeftOut("no real date")
    codes = values[coded] if column.dates else [float(f"{value:.7g}") for value in values[coded]]
    return replace(column, codes=tuple(map(float, codes))), ~coded


def _on_the_line(column: Column, values: Floats, counts: Floats, rows: Floats) -> Column:
    """``counts`` are of individuals, and ``rows`` of rows."""
    storage, whole = column.storage or Storage(), bool((values == values.round()).all())
    left, centre, right = values[rows.cumsum().searchsorted(rows.sum() * np.array([0.1, 0.5, 0.9]))]
    spread = float(right - left) / 2.56 or float(np.abs(values - centre).mean()) or DAY
    single = storage.dtype == "float"
    step = 0.0 if column.kind == "continuous" else grid_step(values, spread, single)
    if column.kind == "count":
        if not whole or values[0] < 0:
            raise ValueError(f"Column {column.name!r} has negative or fractional values. Call it 'rounded'.")
        step = 1.0
    if column.dates and not (values % DAY).any():
        step = max(step, DAY) if step % DAY else step
    kind = "date" if column.dates else "count" if whole and step == 1 and values[0] >= 0 else "rounded"
    kind = "continuous" if not step and not column.dates else "rounded" if column.kind == "rounded" else kind
    if step and single:
        values = np.round(values, _decimals(values, single) or 0)
    origin = round(float(values[0] % step), _decimals(values, False) or 0) % step if step else 0.0
    low, high, piled = _bounds_and_spikes(replace(column, step=step, origin=origin), values, counts, right)
    # Three digits of the spread say all that is needed, and are nobody's own value.
    digits = 2 - math.floor(math.log10(spread))
    return replace(
        column,
        kind=kind,
        step=step,
        origin=origin,
        low=low,
        high=high,
        spikes=tuple(values[piled].tolist()),
        centre=round(float(centre), digits - 1),
        spread=round(spread, digits),
    )


def _bounds_and_spikes(
    column: Column, values: Floats, counts: Floats, right: float
) -> tuple[float, float, Mask]:
    storage, step, least, most = column.storage or Storage(), column.step, float(values[0]), float(values[-1])
    piled = counts >= max(_SPIKE_ROWS, _SPIKE_SHARE * counts.sum())
    low, high = -math.inf, math.inf
    # A calendar goes on beyond the days that were seen, however many rows each has.
    if not column.dates or storage.is_duration or storage.is_time_of_day:
        piled[[0, -1]] |= counts[[0, -1]] >= _BOUND_ROWS
        if least >= 0:
            low = column.origin or min(step, least)
        if storage.is_time_of_day:
            low, high = column.origin, column.origin + DAY - step if DAY % (step or 7) == 0 else most // 1 + 1
            high = max(most, min(high, DAY - 1e-6)) if step else DAY - 1e-6
        elif least >= 0 and not column.dates:
            high = 1.0 if 0.5 < most <= 1 else 100.0 if most == 100 or 90 < right <= most <= 100 else high
        low, high = least if piled[0] else low, most if piled[-1] else high
    if step:
        # On a grid every value repeats, so a spike must stand out from its neighbours.
        beside = np.diff(values) < 1.5 * step
        around = np.maximum(np.r_[0, counts[:-1] * beside], np.r_[counts[1:] * beside, 0])
        piled &= (counts > 4 * around + _SPIKE_ROWS) | (values == low) | (values == high)
    return low, high, piled


def _decimals(values: Floats, single: bool) -> int | None:
    """The fewest that write all these values, if few do."""
    for decimals in range(_MOST_DECIMALS + 1):
        scaled = values * 10.0**decimals
        noise = np.abs(scaled) * (1.2e-7 if single else 1e-15)
        if (noise.max() > 0.05 and decimals) or np.abs(scaled).max() > 2**62:
            break
        if (np.abs(scaled - scaled.round()) <= noise * (decimals > 0)).all():
            return decimals
    return None


def grid_step(values: Floats, spread: float, single: bool = False) -> float:
    """The widest decimal grid that holds all the distinct values, which were float32 if ``single``, or 0."""
    if (decimals := _decimals(values, single)) is None:
        return 0.0
    apart: Ints = np.diff((values * 10.0**decimals).round().astype(np.int64))
    # A few values may share a factor by chance.
    ticks = np.gcd.reduce(apart) if len(values) > 8 or (len(values) > 3 and apart.min() > 4) else 1
    step = float(ticks) / 10**decimals
    return step if decimals <= 4 or step > 1e-4 * spread else 0.0


def _share(text: object, pattern: str) -> float:
    return float(pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0)


def _refuse_limits(name: str, cells: Cells) -> None:
    """As a file's reader does, since "<0.7" among measurements is neither a gap nor a category."""
    if cells.ordered is not None or len(cells.values) <= _FEW_VALUES or family(cells.values) != "label":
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
        spelt = ", ".join(str(column.cell(code)).removesuffix(".0") for code in column.codes[:3])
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
        len(text) > _FEW_VALUES
        and (numbers := _share(text, _NUMBER)) > 0.9
        and not _share(text, r"^0\d|\d{16}")
    ):
        which = "that are stored as text" if numbers == 1 else "and some words"
        said = f"Column {name!r} holds numbers {which}, so they are not taken for amounts."
        remedy = (
            f"If they are, {'empty the words and ' * (numbers < 1)}give it the kind 'rounded' in {{kinds}}."
        )
        yield (note := Note(said, remedy, code="numbers as text")), note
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
