"""Rules that hold in nearly all of a table's rows, and that draws and fills keep exactly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.learning.rules.kinds import Absence, Columns, Formula, Lookup, OptionalRng, Order, TableRule

_KINDS: dict[str, Any] = {kind.__name__.lower(): kind for kind in (Absence, Order, Lookup, Formula)}
# A computed cell may fall outside its column's bounds. Its row is then drawn again, up to so many times.
_TRIES = 20
_MOST_LISTED = 10


def in_order(columns: Sequence[int], rules: Sequence[TableRule]) -> list[int]:
    """Each column after those from which it is computed, and otherwise as listed. Raises CycleError."""
    sources = {rule.at[-1]: rule.at[:-1] for rule in rules if isinstance(rule, Formula | Lookup)}
    TopologicalSorter(sources).prepare()

    def with_sources(j: int) -> list[int]:
        return [*dict.fromkeys(k for source in sources.get(j, ()) for k in with_sources(source)), j]

    return list(dict.fromkeys(k for j in columns for k in with_sources(j)))


@dataclass(frozen=True)
class TableRules:
    """Where two rules disagree on a cell, a formula wins, and then a look-up."""

    columns: Columns
    rules: Sequence[TableRule] = ()

    @cached_property
    def _touching(self) -> dict[int, list[TableRule]]:
        ranked = sorted(self.rules, key=lambda rule: list(_KINDS.values()).index(type(rule)))
        ranked = [rule for rule in ranked if not (isinstance(rule, Absence) and rule.is_gap)]
        columns = in_order(sorted({j for rule in ranked for j in rule.at}), ranked)
        return {j: [rule for rule in ranked if j in rule.at] for j in columns}

    def of_columns(self, kept: list[int]) -> TableRules:
        own = (
            replace(rule, at=tuple(map(kept.index, rule.at)))
            for rule in self.rules
            if set(rule.at) <= set(kept)
        )
        return TableRules([self.columns[j] for j in kept], list(own))

    def counted(self, rows: Floats, places: Ints) -> TableRules:
        """With how they fare in these rows, which stand at ``places`` in their table."""
        rules = []
        for rule in self.rules:
            applies, broken = rule.checked(self.columns, rows)
            first = tuple(places[broken][:_MOST_LISTED].tolist())
            rules.append(
                replace(rule, n_rows=int(applies.sum()), n_broken=int(broken.sum()), broken_rows=first)
            )
        return TableRules(self.columns, rules)

    def enforce(self, rows: Floats, j: int, rng: OptionalRng) -> None:
        """Make column j agree with the other cells that are known."""
        for rule in self._touching.get(j, ()):
            rows[:, j] = rule.enforced(self.columns, rows, j, rng)

    def broken(self, rows: Floats, unknown: Mask) -> Mask:
        """The rows that break a rule in which they had an ``unknown`` cell."""
        found = np.zeros(len(rows), bool)
        for rule in {id(rule): rule for rules in self._touching.values() for rule in rules}.values():
            found |= rule.checked(self.columns, rows)[1] & unknown[:, rule.at].any(axis=1)
        return found

    def _deduce(self, rows: Floats, j: int) -> None:
        """Fill the gaps that have just one answer, now that column j has more values."""
        for rule in self._touching[j]:
            for k in (k for k in rule.at if k != j):
                if len(gaps := np.flatnonzero(np.isnan(rows[:, k]))):
                    rows[gaps, k] = found = rule.enforced(self.columns, rows, k, None)[gaps]
                    if not np.isnan(found).all():
                        self._deduce(rows, k)

    def completed(self, rows: Floats, model: Callable[[Floats], Floats], rng: OptionalRng = None) -> Floats:
        """The model fills the gaps that are free, a column at a time, and the rules compute the rest."""
        if not self._touching:
            return model(rows)
        rows = np.array(rows, order="F")
        for j in self._touching:
            self._deduce(rows, j)
        guesses = model(np.ascontiguousarray(rows))

        def commit(j: int, where: Mask) -> None:
            if len(own := np.flatnonzero(where & np.isnan(rows[:, j]) & ~np.isnan(guesses[:, j]))):
                part = np.asfortranarray(rows[own])
                part[:, j] = guesses[own, j]
                self.enforce(part, j, rng)
                self._deduce(part, j)
                rows[own] = part

        # A known region narrows the town, and that the shop. Otherwise the shop comes first.
        for j, rules in reversed(self._touching.items()):
            for rule in (rule for rule in rules if isinstance(rule, Lookup) and rule.at[0] == j):
                commit(j, ~np.isnan(rows[:, rule.at[1]]))
        for j in self._touching:
            commit(j, np.ones(len(rows), bool))
        return np.ascontiguousarray(np.where(np.isnan(rows), guesses, rows))

    def drawn(self, given: Floats, draw: Callable[[Floats], Floats]) -> Floats:
        """What ``draw`` makes of the rows, whose first columns are the model's, tried again where it breaks a rule."""
        found, again = draw(given), np.arange(len(given))
        for _ in range(_TRIES if self._touching else 0):
            own = found if len(again) == len(given) else found[again]
            if not len(again := again[self.broken(own, np.isnan(given[again]))]):
                break
            found[again] = draw(given[again])
        return found

    def with_gaps(self, rows: Floats, gaps: Mask) -> Mask:
        """The drawn gaps of complete rows, made to agree with the rules about gaps."""
        rules = [rule for rule in self.rules if isinstance(rule, Absence) and rule.is_gap]
        # Those that follow a level come first, and may set off others.
        for rule in sorted(rules, key=lambda rule: not rule.keys):
            first, second = rule.at
            holds = rule.holds(np.where(gaps[:, first], np.nan, rows[:, first]))
            is_fixed = rule.only & (~gaps[:, first] | (not rule.keys))
            gaps[:, second] = np.where(is_fixed, holds, holds | gaps[:, second])
        return gaps

    def flagged(self, rows: Floats, tails: Floats) -> Floats:
        """A cell that breaks a rule is no likelier than such breaks were. ``tails`` has all the columns."""
        for rule in self.rules:
            if not (isinstance(rule, Absence) and not rule.keys):
                broken = rule.checked(self.columns, rows)[1]
                share = (rule.n_broken + 0.5) / (rule.n_rows + 1)
                tails[broken, rule.at[-1]] = np.minimum(tails[broken, rule.at[-1]], share)
        return tails

    def record(self) -> list[dict[str, Any]]:
        return [{"rule": type(rule).__name__.lower(), **asdict(rule)} for rule in self.rules]

    @staticmethod
    def from_record(columns: Columns, records: list[dict[str, Any]]) -> TableRules:
        rules = []
        for record in records:
            fields: dict[str, Any] = {
                key: tuple(own) if isinstance(own, list | tuple) else own for key, own in record.items()
            }
            rules.append(rule := _KINDS[fields.pop("rule")](**fields))
            numbers = np.concatenate([np.array(own, float).ravel() for own in fields.values()])
            sound = (
                np.isfinite(numbers).all()
                and len(set(rule.at) & set(range(len(columns)))) == len(rule.at) > 1
            )
            for j, own in zip(rule.at, (fields.get("keys", ()), fields.get("values", ())), strict=False):
                sound = sound and (not columns[j].levels or set(own) <= set(range(len(columns[j].levels))))
            if not (sound and 0 <= rule.n_broken <= rule.n_rows and 0 not in fields.get("terms", ())):
                raise ValueError("A rule is not as `save` wrote it. Undo any edit.")
        found = TableRules(columns, rules)
        found.completed(np.full((1, len(columns)), np.nan), np.zeros_like)
        return found
