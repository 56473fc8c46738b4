"""Options of which ``select`` takes a list: each combination has a tournament, and the winners then meet."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any

from gaussmix.fitting.exponents import Solved

Variant = dict[str, Any]


def variants(**options: tuple[Any, Callable[[Any], Any]]) -> list[Variant]:
    """The changes to the settings, from each option's value or values and its check. None is left out."""
    lists = {}
    for name, (value, checked) in options.items():
        several = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        if value is not None:
            lists[name] = list(dict.fromkeys(map(checked, value if several else [value])))
            if not lists[name]:
                raise ValueError(f"There is nothing to choose from. List at least one value of {name}.")
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]


def best_of(solved: list[Solved], tried: list[Variant], criterion: str) -> Solved:
    """The winner, with one table of all. It has a key for each option in ``tried``."""
    tables = [[row | variant for row in own.table] for own, variant in zip(solved, tried, strict=True)]

    def rank(row: dict[str, Any]) -> tuple[bool, float]:
        return row[criterion] is None, row[criterion] or 0.0

    best = min(range(len(tables)), key=lambda place: rank(tables[place][0]))
    winner, rest = tables[best].pop(0), [row for table in tables for row in table]
    return solved[best]._replace(table=[winner, *(sorted(rest, key=rank) if len(tables) > 1 else rest)])


def listed_options(row: Mapping[str, Any]) -> list[str]:
    """The options that a row of the table names. They follow its reason."""
    return list(row)[list(row).index("reason") + 1 :]


def spelt(value: str | float | None) -> str:
    return "none" if value is None else value if isinstance(value, str) else f"{value:g}"
