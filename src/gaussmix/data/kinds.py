"""Working out what kind of thing each column holds, and its levels, or its grid, bounds and spikes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.data import clues, dates
from gaussmix.data.arrow import pc
from gaussmix.data.clues import ENOUGH_ROWS, FEW_VALUES, FEWEST_ROWS
from gaussmix.data.column import Column
from gaussmix.data.dates import DAY
from gaussmix.data.levels import in_order, lookalikes, plain
from gaussmix.data.storage import Storage, date_text
from gaussmix.data.vectors import Cells, Vector, as_list, family, taken
from gaussmix.errors import InputError, Note

KINDS = ("continuous", "rounded", "count", "boolean", "categorical", "date", "ignore")
# A value with this many rows, and this share of them, is no accident: it is a spike, or a bound if it is outermost.
_SPIKE_ROWS, _SPIKE_SHARE = 8, 0.02
# With this many rows on the outermost value, any value beyond it would have been seen.
_BOUND_ROWS = 20
# Ordered categories up to so many are a scale, which was not made from the rows and keeps its unused steps.
_LONGEST_SCALE = 12
# A number from this size up may single a person out, as text does.
_IDENTIFYING_NUMBER = 10_000
_TICKS = {"yes", "y", "x", "true", "1", "on", "checked", "selected", "ja", "oui", "sí", "si", "✓", "✔"}
# A number is drawn among its values if it has at most so many, and fewer than this share of rows had a new one.
_MOST_IN_SUPPORT, _NEW_VALUES = 30, 0.01


class LeftOut(Exception):
    """The column cannot be modelled, for the reason given."""


class _Counts(NamedTuple):
    """For each distinct value, its rows, their weight, and the individuals that they are."""

    rows: Floats
    weights: Floats
    people: Floats

    def pick(self, which: Any) -> _Counts:
        return _Counts(*(own[which] for own in self))


def describe(
    name: str, cells: Cells, storage: Storage, weights: Floats, people: Floats, kind: str | None, asked: bool
) -> Column:
    """``kind`` overrules the guess. A column that was ``asked`` for is not taken for an identifier."""
    counts = _Counts(cells.counts(), cells.counts(weights), cells.counts(people))
    if not len(used := np.flatnonzero(counts.rows)):
        raise LeftOut("empty")
    is_private = people.sum() >= FEWEST_ROWS
    if is_private and counts.people.sum() <= 1:
        raise LeftOut("only one row has a value")
    if not storage.is_known:
        raise LeftOut(f"of type {storage.dtype}")
    distinct, counts, asked = taken(cells.values, used), counts.pick(used), asked or kind is not None
    if not storage.is_time and (kind == "date" or (kind is None and storage.ordered is None)):
        storage = _with_layout(storage, distinct, declared=kind == "date")
    column = Column(
        name, kind or "", storage=storage, dates=kind == "date" or storage.is_time or bool(storage.layout)
    )
    as_levels = kind in ("boolean", "categorical") or (kind is None and storage.ordered is not None)
    if not column.dates:
        is_label = as_levels or len(used) == 1 or not (kind or storage.is_number)
        if is_label or (not kind and _are_labels(column, storage, distinct, counts, asked)):
            return _of_levels(column, storage, cells, counts, asked, is_private)
    column, values, counts = _sorted_amounts(column, storage, distinct, counts)
    if len(values) == 1 or as_levels:
        levels = [round(value * 1e6) for value in values.tolist()] if column.dates else values.tolist()
        return _with_levels(column, levels, counts, is_private)
    column, kept = _with_codes(column, storage, values, counts.people)
    return _on_the_line(column, storage, values[kept], counts.pick(kept))


def _with_layout(storage: Storage, distinct: Vector, declared: bool) -> Storage:
    """If the cells write dates. Digits or clock times alone must be many, unless they are declared."""
    if storage.is_number and not ((x := storage.numbers(distinct)).min() >= 1e7 and x.max() < 1e14):
        return storage
    if len(layouts := dates.layouts_of(text := date_text(distinct))) != 1:
        return storage
    found = replace(storage, layout=layouts[0])
    is_bare = found.is_time_of_day or (layouts[0] in dates.COMPACT and "T" not in layouts[0])
    return storage if is_bare and len(text) <= FEW_VALUES and not declared else found


def _are_labels(column: Column, storage: Storage, distinct: Vector, counts: _Counts, asked: bool) -> bool:
    """Whether numbers name things: two values, ids that recur, or more digits than a float holds."""
    x, people = column.amounts(distinct), counts.people
    whole = bool((x == x.round()).all())
    if not asked and people.max() <= 1 and clues.is_identifier(column.name, x):
        raise LeftOut("identifier")
    if len(x) == 2 and (people.sum() >= ENOUGH_ROWS or sorted(x) == [0, 1]):
        return bool(((people >= FEWEST_ROWS) | (whole & (np.abs(x) <= 2))).all())
    if storage.is_whole and np.abs(x).max() > 2**53:
        return not clues.tells_rows_apart(people)
    is_named = whole and people.max() > 1 and bool(clues.NAMES_THINGS.search(column.name))
    return is_named and not (asked and clues.tells_rows_apart(people))


def _of_levels(
    column: Column, storage: Storage, cells: Cells, counts: _Counts, asked: bool, is_private: bool
) -> Column:
    """``counts`` are of the values that are used."""
    listed: list[Any] = list(map(plain, as_list(cells.values)))
    places = {listed[j]: place for place, j in enumerate(np.flatnonzero(cells.counts()))}
    if not column.kind:
        refuse_limits(column.name, cells)
    if not (asked or (storage.is_number and cells.ordered is not None)) and clues.tells_rows_apart(
        counts.people
    ):
        words = np.mean([str(level).count(" ") + 1 for level in list(places)[:200]])
        raise LeftOut("free text" if words > 3 else "identifier")
    if cells.ordered or (cells.ordered is not None and storage.dtype == "interval"):
        levels = [level for level in listed if level in places]
    else:
        levels = sorted(places, key=float) if storage.dtype.startswith("decimal") else in_order(places)
    column = _with_levels(column, levels, counts.pick([places[level] for level in levels]), is_private)
    if len(levels) == 1 and _is_tick(column, levels[0], share := 1 - counts.rows.sum() / len(cells.places)):
        column = replace(column, kind="boolean", levels=(*levels, None), shares=(1 - share, share))
    if cells.ordered is None:
        return column
    kept = listed if cells.ordered and len(listed) <= _LONGEST_SCALE else set(column.levels)
    return replace(column, storage=replace(storage, categories=tuple(own for own in listed if own in kept)))


def _is_tick(column: Column, level: Any, empty: float) -> bool:
    """Whether a column of one value, with this share of empty cells, is a box that some left unticked."""
    word = str(level).strip().lower()
    if not isinstance(level, str):
        return level == 1 and empty > 0.5
    return empty > (0.05 if word in _TICKS or (len(word) > 2 and word in column.name.lower()) else 0.5)


def _with_levels(column: Column, levels: Sequence[Any], counts: _Counts, is_private: bool) -> Column:
    """A level that one row alone holds may be that person's name or number, and is not kept.

    A table of under five rows can keep nothing private, and keeps them all.
    """
    if column.kind == "boolean" and len(levels) > 2:
        raise ValueError(
            f"Column {column.name!r} has {len(levels)} values. Call it 'categorical', not 'boolean'."
        )
    identifying = np.array([isinstance(level, str) or abs(level) >= _IDENTIFYING_NUMBER for level in levels])
    if (lone := identifying & (counts.people <= 1) & is_private).all():
        raise LeftOut("every value belongs to one row")
    words = {str(level).lower().removesuffix(".0") for level in levels}
    is_truth = column.kind == "boolean" or (
        not column.kind and words in ({"0", "1"}, {"true", "false"}, {"yes", "no"})
    )
    weights = counts.weights
    return replace(
        column,
        kind="constant" if len(levels) == 1 else "boolean" if is_truth else "categorical",
        levels=tuple(levels[j] for j in np.flatnonzero(~lone).tolist()),
        shares=tuple((weights[~lone] / weights[~lone].sum()).tolist()),
        novel=float(weights[lone].sum() / weights.sum()),
    )


def _sorted_amounts(
    column: Column, storage: Storage, distinct: Vector, counts: _Counts
) -> tuple[Column, Floats, _Counts]:
    """The distinct numbers, ascending. Days in a zone with summer time are counted on its own clock."""
    x = column.amounts(distinct)
    if storage.zone and not storage.layout and len(np.unique(x % DAY)) > 1:
        clock = (local := replace(column, local=True)).amounts(distinct)
        column, x = (local, clock) if len(np.unique(clock % DAY)) == 1 else (column, x)
    values, places = np.unique(x[seen := ~np.isnan(x)], return_inverse=True)
    if not len(values):
        raise LeftOut("empty")
    if np.abs(values).max() > 1e150:
        raise ValueError(
            f"The squares of column {column.name!r} overflow float64. Divide it by a large constant."
        )
    return column, values, _Counts(*(np.bincount(places, own).astype(float) for own in counts.pick(seen)))


def _ends_a_year(seconds: float) -> bool:
    return str(np.datetime64(int(seconds // DAY), "D"))[-5:] in ("12-30", "12-31", "01-01")


def _with_codes(column: Column, storage: Storage, values: Floats, people: Floats) -> tuple[Column, Mask]:
    """Also which values are amounts. A number that most rows hold stays one, and 9 is a code only among answers."""
    coded = column.is_code(values)
    if coded.all():
        raise LeftOut("no real date")
    if column.dates and not (storage.is_duration or storage.is_time_of_day):
        found = clues.far_values(values[~coded], people[~coded], _ends_a_year)
        coded |= np.isin(values, list(filter(_ends_a_year, found)))
    elif not (column.kind or column.dates):
        found = [x for x in clues.far_values(values, people) if x != 9 or not (values % 1).any()]
        coded |= np.isin(values, list(filter(clues.looks_coded, found))) & (people < people.sum() / 2)
    codes = [x if column.dates else float(f"{x:.7g}") for x in values[coded].tolist()]
    return replace(column, codes=tuple(codes)), ~coded


def _on_the_line(column: Column, storage: Storage, values: Floats, counts: _Counts) -> Column:
    whole, single = bool((values == values.round()).all()), storage.dtype == "float"
    left, centre, right = values[
        counts.rows.cumsum().searchsorted(counts.rows.sum() * np.array([0.1, 0.5, 0.9]))
    ]
    spread = float(right - left) / 2.56 or float(np.abs(values - centre).mean()) or DAY
    step = 0.0 if column.kind == "continuous" else clues.grid_step(values, spread, single)
    if column.kind == "count":
        if not whole or values[0] < 0:
            raise ValueError(f"Column {column.name!r} has negative or fractional values. Call it 'rounded'.")
        step = 1.0
    if column.dates and step % DAY and not (values % DAY).any():
        step = float(DAY)
    if column.dates and not storage.is_duration and (found := dates.monthly(values)):
        step, column = float(found[0] * dates.MONTH), replace(column, into_month=found[1])
    kind = "date" if column.dates else "count" if whole and step == 1 and values[0] >= 0 else "rounded"
    kind = "continuous" if not step and not column.dates else "rounded" if column.kind == "rounded" else kind
    column = replace(column, kind=kind, step=step)
    if step:
        values = np.round(values, decimals := clues.decimals_of(values, single) or 0)
        column = replace(column, origin=round(float(values[0] % step), decimals) % step)
    low, high, spiked = _bounds_and_spikes(column, storage, values, counts.people, right)
    people = counts.people
    if (
        len(values) <= _MOST_IN_SUPPORT
        and (people <= 1).sum() < _NEW_VALUES * people.sum()
        and not column.dates
    ):
        # A rare small count between common ones is nobody's extreme.
        common = people >= FEWEST_ROWS
        is_inner = (common.cumsum() > 0) & (common[::-1].cumsum()[::-1] > 0)
        kept = values[common | (is_inner & whole & (np.abs(values) < 100))]
        is_most = people[np.isin(values, kept)].sum() > 0.9 * people.sum() >= ENOUGH_ROWS
        column = replace(column, support=tuple(kept.tolist()) if is_most and len(kept) > 1 else ())
    # Three digits of the spread say all that is needed, and are nobody's own value.
    digits = 2 - math.floor(math.log10(spread))
    if counts.people.sum() - counts.people.max() < FEWEST_ROWS:  # it is then a few rows' own distance
        spread = 10.0 ** round(math.log10(spread))
    centre, spread = round(float(centre), digits - 1), round(spread, digits)
    return replace(
        column, low=low, high=high, spikes=tuple(values[spiked].tolist()), centre=centre, spread=spread
    )


def _bounds_and_spikes(
    column: Column, storage: Storage, values: Floats, people: Floats, ninth_decile: float
) -> tuple[float, float, Mask]:
    step, origin, least, most = column.step, column.origin, float(values[0]), float(values[-1])
    spiked = people >= max(_SPIKE_ROWS, _SPIKE_SHARE * people.sum())
    low, high = -math.inf, math.inf
    # A calendar goes on beyond the days that were seen, however many rows each has.
    if not column.dates or storage.is_duration or storage.is_time_of_day:
        spiked[[0, -1]] |= people[[0, -1]] >= _BOUND_ROWS
        if storage.is_time_of_day:
            low, high = origin, origin + (math.ceil((DAY - origin) / step) - 1) * step if step else DAY - 1e-6
        elif least >= 0:
            low = origin or min(step, least)
            is_percent = most == 100 or 90 < ninth_decile <= most <= 100
            high = high if column.dates else 1.0 if 0.5 < most <= 1 else 100.0 if is_percent else high
        low, high = least if spiked[0] else low, most if spiked[-1] else high
    if step:
        # On a grid every value repeats, so a spike must stand out from the steps beside it.
        beside = np.diff(values) < 1.5 * step
        around = np.maximum(np.r_[0, people[:-1] * beside], np.r_[people[1:] * beside, 0])
        spiked &= (people > 4 * around + _SPIKE_ROWS) | (values == low) | (values == high)
    return low, high, spiked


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
