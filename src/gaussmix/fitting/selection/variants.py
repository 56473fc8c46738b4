"""Options of which ``select`` takes a list: each combination has a tournament, and the winners then meet."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gaussmix.fitting.exponents import Solved

Variant = dict[str, Any]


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
