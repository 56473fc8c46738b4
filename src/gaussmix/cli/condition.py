"""``gaussmix condition``"""

from typing import Any

import click
import numpy as np
import pyarrow as pa

import gaussmix as gx
from gaussmix.cli.columns import (
    columns_of,
    given_values,
    inputs_of,
    listed_positions,
    names_of,
    numeric_columns,
    spellings,
)
from gaussmix.cli.console import print_json, print_table
from gaussmix.cli.flags import Flags
from gaussmix.cli.rows import Copy, Results, copying
from gaussmix.data import Column, listing
from gaussmix.data.dates import DAY
from gaussmix.data.vectors import as_arrow, expanded
from gaussmix.files.choice import locate
from gaussmix.files.columns import NUMBERS, reading_of


def main(flags: Flags) -> None:
    if bool(flags.files) == bool(flags.given):
        raise click.UsageError("Give the known values either with --given a=1, or as a FILE of rows.")
    if flags.given:
        _one_case(flags)
        return
    with copying(flags) as copy:
        table, names = copy.table, names_of(copy.columns)
        targets = listed_positions(flags.target, names)
        known = _known(copy, targets, bool(flags.file_columns))
        forecast = _Forecast(copy.model, known, targets, flags.quantiles)
        columns = [copy.columns[j] for j in known]
        # Where columns go by position, the file holds either the known ones or all.
        by_name = table.header and (copy.model.names or set(names) & set(table.header))
        if not (flags.file_columns or by_name) and len(names) in (
            len(numeric_columns(table)),
            len(table.kinds),
        ):
            every = copy.find(copy.columns)
            positions = [every[j] for j in known]
        else:
            positions = copy.find(columns)
        numeric = [column.name for column in forecast.targets if reading_of(column) == NUMBERS]
        present = locate(table, list(spellings(table, numeric).values()))
        copy.extend(positions, columns, lambda given: Results(forecast.columns(given.rows)), targets=present)


def _known(copy: Copy, targets: list[int], are_listed: bool) -> list[int]:
    """The model's columns that the file supplies."""
    table, names = copy.table, names_of(copy.columns)
    if copy.inputs and len(names) == 1:
        return []
    others = [j for j in range(len(names)) if j not in targets]
    found = {} if are_listed or not table.header else spellings(table, names)
    known = [j for j in others if names[j] in found] or ([] if copy.inputs else others)
    if len(known) == len(names) or not (known or copy.inputs):
        raise ValueError(
            f"Say which of the model's columns to predict from the others, as in --target {names[-1]}."
        )
    if targets and len(known) < len(others):
        table.notes.append(f"Went without {listing([names[j] for j in others if j not in known])}.")
    return known


def _one_case(flags: Flags) -> None:
    output, model = flags.writing(flags.output), gx.load(flags.model_path)
    names, whole = names_of(columns_of(model)), columns_of(model) + inputs_of(model)
    values, targets = given_values(flags.given, model), listed_positions(flags.target, names)
    forecast = _Forecast(model, [j for j in values if j < len(names)], targets, flags.quantiles)
    row = {whole[j].name: [value] for j, value in values.items()}
    if flags.output not in (None, "-"):
        with output as writer:
            writer.write(list(row), list(map(pa.array, row.values())), forecast.columns(row))
        return
    answers = forecast.answers(row).items()
    results = {name: {key: own.tolist()[0] for key, own in answer.items()} for name, answer in answers}
    if flags.json_lines:
        print_json({"given": {name: own[0] for name, own in row.items()}, "columns": results})
        return
    # Columns with the same statistics share a table.
    tables: dict[tuple[str, ...], list[list[Any]]] = {}
    for name, answer in results.items():
        tables.setdefault(tuple(answer), [["", *answer]]).append([name, *answer.values()])
    for number, table in enumerate(tables.values()):
        print(end="\n" * bool(number))
        print_table(table)


class _Forecast:
    """What is said of some of a model's columns, given others. No ``targets`` means all the rest."""

    def __init__(self, model: Any, known: list[int], targets: list[int], quantiles: list[float]) -> None:
        columns = columns_of(model)
        if both := set(known) & set(targets):
            raise ValueError(f"{columns[min(both)].name!r} is both given and a target. Leave it out of one.")
        targets = targets or [j for j in range(len(columns)) if j not in known]
        self.targets, self._quantiles = [columns[j] for j in targets], quantiles
        self._conditional = model.marginal(known + targets).conditional(list(range(len(known))))

    def answers(self, rows: Any) -> dict[str, dict[str, Any]]:
        """For each target, its statistics by name, each with a value for every row."""
        conditional, quantiles, answers = self._conditional, self._quantiles, {}
        if not all(column.levels for column in self.targets):
            parts = [conditional.mean(rows)[..., None], conditional.std(rows)[..., None]]
            values = np.dstack([*parts, conditional.quantile(rows, quantiles)] if quantiles else parts)
            figures = dict(zip(conditional.numeric, values.transpose(1, 2, 0), strict=True))
        statistics = ["mean", "sd", *(f"q{level:g}" for level in quantiles)]
        for key, column in zip(conditional.free, self.targets, strict=True):
            if column.levels:
                shares = conditional.probabilities(rows, key)
                likeliest = np.where(np.isnan(shares[:, 0]), np.nan, shares.argmax(axis=1))
                each = {f"p_{level}": own for level, own in zip(column.values, shares.T, strict=True)}
                answers[column.name] = {"likeliest": _cells(column, likeliest)} | each
            else:
                answer = dict(zip(statistics, figures[key], strict=True))
                answers[column.name] = _as_times(column, answer) if column.dates else answer
        return answers

    def columns(self, rows: Any) -> list[tuple[str, Any]]:
        answers = self.answers(rows).items()
        return [(f"{name}_{key}", values) for name, answer in answers for key, values in answer.items()]


def _cells(column: Column, x: Any) -> Any:
    return as_arrow(expanded(column.decode(x)))


def _as_times(column: Column, seconds: dict[str, Any]) -> dict[str, Any]:
    times = {key: _cells(column, own.round()) for key, own in seconds.items()}
    return dict(("sd_days", seconds[key] / DAY) if key == "sd" else (key, own) for key, own in times.items())
