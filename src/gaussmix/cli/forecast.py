"""What ``condition`` says of some of a model's columns, given others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gaussmix.cli.console import print_json, print_table
from gaussmix.data import Column
from gaussmix.data.dates import DAY
from gaussmix.data.vectors import as_arrow, expanded


class Forecast:
    def __init__(
        self,
        model: Any,
        columns: Sequence[Column],
        known: list[int],
        targets: list[int],
        levels: list[float],
    ) -> None:
        if both := set(known) & set(targets):
            raise ValueError(f"{columns[min(both)].name!r} is both given and a target. Leave it out of one.")
        targets = targets or [j for j in range(len(columns)) if j not in known]
        self.known, self.targets = [columns[j] for j in known], [columns[j] for j in targets]
        self._conditional = model.marginal(known + targets).conditional(list(range(len(known))))
        self._levels = levels

    def _answers(self, rows: Any) -> list[dict[str, Any]]:
        """For each target, its statistics by name, each with a value for every row."""
        conditional, answers = self._conditional, []
        if not all(column.levels for column in self.targets):
            parts = [conditional.mean(rows)[..., None], conditional.std(rows)[..., None]]
            values = np.dstack([*parts, conditional.quantile(rows, self._levels)] if self._levels else parts)
            figures = dict(zip(conditional.numeric, values.transpose(1, 2, 0), strict=True))
        statistics = ["mean", "sd", *(f"q{level:g}" for level in self._levels)]
        for key, column in zip(conditional.free, self.targets, strict=True):
            if column.levels:
                shares = conditional.probabilities(rows, key)
                each = {f"p_{level}": own for level, own in zip(column.values, shares.T, strict=True)}
                answers.append({"likeliest": _cells(column, shares.argmax(axis=1))} | each)
            else:
                answer = dict(zip(statistics, figures[key], strict=True))
                answers.append(_as_times(column, answer) if column.dates else answer)
        return answers

    def columns(self, rows: Any) -> list[tuple[str, Any]]:
        pairs = zip(self.targets, self._answers(rows), strict=True)
        return [
            (f"{column.name}_{key}", values) for column, answer in pairs for key, values in answer.items()
        ]

    def print(self, row: dict[str, list[Any]], as_json: bool) -> None:
        results = {
            column.name: {key: values.tolist()[0] for key, values in answer.items()}
            for column, answer in zip(self.targets, self._answers(row), strict=True)
        }
        if as_json:
            print_json({"given": {name: values[0] for name, values in row.items()}, "columns": results})
            return
        # Columns with the same statistics share a table.
        tables: dict[tuple[str, ...], list[list[Any]]] = {}
        for name, answer in results.items():
            tables.setdefault(tuple(answer), [["", *answer]]).append([name, *answer.values()])
        for number, table in enumerate(tables.values()):
            print(end="\n" * bool(number))
            print_table(table)


def _cells(column: Column, x: Any) -> Any:
    return as_arrow(expanded(column.decode(x)))


def _as_times(column: Column, seconds: dict[str, Any]) -> dict[str, Any]:
    times = {key: _cells(column, own.round()) for key, own in seconds.items()}
    return dict(("sd_days", seconds[key] / DAY) if key == "sd" else (key, own) for key, own in times.items())
