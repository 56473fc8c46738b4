"""A learned model as text."""

import math
from collections.abc import Callable

import numpy as np

from gaussmix.data import Column
from gaussmix.data.dates import DAY, MONTH
from gaussmix.errors import printable
from gaussmix.learning.rules.kinds import TableRule
from gaussmix.learning.scope import Scope
from gaussmix.models.display import aligned

_MOST_SHOWN = 6
# If to shuffle every column in turn adds less than this share to the loss, none matters.
_LEAST_IMPORTANCE = 1e-3


def spelt(column: Column, values: list[float]) -> str:
    x = np.array(values[:_MOST_SHOWN], float)
    cells = list(map(column.cell, x)) if column.levels or column.dates else x.tolist()
    shown = [f"{cell:.10g}" if isinstance(cell, float) else str(cell) for cell in cells]
    more = f" and {len(values) - _MOST_SHOWN:,} more" if len(values) > _MOST_SHOWN else ""
    return ", ".join(shown) + more


def details(column: Column) -> str:
    if column.levels:
        rare = f"; {column.novel:.1%} of rows have a value of their own" if column.novel else ""
        return spelt(column, np.argsort(-np.array(column.shares), kind="stable").tolist()) + rare
    facts = []
    if column.step and column.kind != "count":
        units = {" mo": MONTH, " d": DAY, " s": 1} if column.dates else {}
        unit = next((name for name, size in units.items() if not column.step % size), " s" * column.dates)
        facts.append(f"steps of {column.step / units.get(unit, 1):.10g}{unit}")
    for word, bound in (("at least", column.low), ("at most", column.high)):
        if math.isfinite(bound):
            facts.append(f"{word} {spelt(column, [bound])}")
    if column.spikes:
        facts.append(f"spike at {spelt(column, list(column.spikes))}")
    return "; ".join(facts)


def listed_rules(scope: Scope, label: Callable[[int], str] = str) -> list[tuple[str, str]]:
    """Each rule, and the rows that break it."""

    def broken(rule: TableRule) -> str:
        more = f" and {rule.n_broken - len(rule.broken_rows):,} more" * (
            rule.n_broken > len(rule.broken_rows)
        )
        listed = ", ".join(map(label, rule.broken_rows)) + more
        return f"{rule.n_broken:,} of {rule.n_rows:,} rows: {listed}" * bool(rule.n_broken)

    return [(rule.text(scope.ensemble.columns), broken(rule)) for rule in scope.chain.rules.rules]


def targets(scope: Scope) -> list[str]:
    """For each target, how well it was predicted in held-out rows, and from which columns."""
    columns, lines = scope.ensemble.columns, []
    for own in scope.ensemble.tuned:
        if not (own.figures and own.column in scope.shown):
            continue
        column, figures = columns[own.column], own.figures
        if column.levels:
            found = (
                f"{figures['accuracy']:.1%} are predicted right, with a log loss of {figures['log_loss']:.3g}"
            )
        else:
            error = f"{figures['rmse']:,.0f}" if figures["rmse"] >= 1000 else f"{figures['rmse']:.3g}"
            found = f"the root mean squared error is {error}{' s' * column.dates}, "
            found += f"and the 90% intervals cover {figures['coverage']:.0%}"
        shares = (
            own.importance / total if (total := own.importance.sum()) > _LEAST_IMPORTANCE else np.zeros(1)
        )
        ranked = [j for j in np.argsort(-shares)[:_MOST_SHOWN] if shares[j] >= 0.01]
        matter = ", ".join(f"{columns[j].name} {shares[j]:.0%}" for j in ranked) or "none"
        lines.append(f"Target {column.name}: in {figures['rows']:,.0f} held-out rows, {found}.")
        lines.append(f"Columns that matter, by their share of the loss that shuffling them adds: {matter}.")
    return lines


def as_text(scope: Scope) -> str:
    ensemble, origin = scope.ensemble, scope.origin
    views = [member.view.name for member in ensemble.members]
    cells = [["column", "kind", "best view", "values"]]
    for j, column in zip(scope.shown, scope.columns, strict=True):
        best = max(
            dict.fromkeys(views), key=lambda view: ensemble.column_weights[j, np.equal(views, view)].sum()
        )
        cells.append(
            [printable(column.name), column.kind, "" if column.levels else best, printable(details(column))]
        )
    sampled = f"{origin.n_used:,} rows drawn from " if origin.n_used < origin.n_rows else ""
    sizes = sorted({len(member.weights) for member in ensemble.members})
    span = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
    lines = [
        f"Table model learned from {sampled}{origin.n_rows:,} rows. Mixtures: {len(views)}. Components in each: {span}."
    ]
    held = [
        f"{column.name} = {spelt(column, [value])}"
        for column, value in zip(ensemble.columns, scope.known, strict=True)
        if not np.isnan(value)
    ]
    lines += [printable(f"Given {', '.join(held)}.")] * bool(held)
    lines += map(printable, targets(scope))
    lines += ["", aligned(cells, len(cells[0]))]
    if rules := listed_rules(scope):
        lines += ["", "Rules that draws and fills keep, with rows counted from 0:"]
        lines += [printable(f"  {text}{f' (broken in {broken})' * bool(broken)}") for text, broken in rules]
    return "\n".join([*lines, *[""] * bool(origin.notes), *map(printable, origin.notes)])
