"""``gaussmix condition``"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from gaussmix.cli import options
from gaussmix.cli.console import print_json, print_table
from gaussmix.cli.destination import check_destination

if TYPE_CHECKING:
    from gaussmix import Gaussian, Mixture
    from gaussmix.files.table import Table


def _levels(_context: click.Context, _option: click.Parameter, text: str) -> list[float]:
    try:
        levels = [] if text == "none" else list(dict.fromkeys(map(float, text.split(","))))
        if all(0 < level < 1 for level in levels):
            return levels
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not a list of numbers between 0 and 1, such as 0.025,0.975.")


@click.command(cls=options.ReadingCommand, short_help="Predict some columns from the others.")
@options.model_argument
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option(
    "--given", multiple=True, metavar="A=1", help="A known value, in place of a file. May be repeated."
)
@click.option(
    "--target", multiple=True, metavar="A,B", help="What to predict. [default: all that is not known]"
)
@click.option(
    "--quantiles",
    "levels",
    default="0.05,0.5,0.95",
    callback=_levels,
    metavar="Q,Q",
    help="Or none. [default: 0.05,0.5,0.95]",
)
@options.matching_option
@options.row_output_options
def condition(
    model_path: str,
    files: tuple[str, ...],
    given: tuple[str, ...],
    target: tuple[str, ...],
    levels: list[float],
    file_columns: tuple[str, ...],
    output: str | None,
    as_json: bool,
    verbatim: bool,
    overwrite: bool,
    **dialect: Any,
) -> None:
    """Give the mean, standard deviation and quantiles of the model's other columns, when some are known.

    The known values are either --given, or in the rows of FILE, which are copied with the results
    added. A target's own values in FILE are not used.

    \b
    Examples:
      gaussmix condition model.json --given flipper_length_mm=210
      gaussmix condition model.json penguins.csv --target body_mass_g -o mass.csv
    """
    import numpy as np

    from gaussmix import load
    from gaussmix.cli.matching import (
        find_columns,
        given_values,
        model_columns,
        model_positions,
        numeric_columns,
        spellings,
    )
    from gaussmix.cli.rows import Results, extend_rows
    from gaussmix.cli.writers import writing
    from gaussmix.files import Dialect, open_table

    if bool(files) == bool(given):
        raise click.UsageError("Give the known values either with --given a=1, or as a FILE of rows.")
    check_destination(output, [model_path, *files], overwrite)
    model = load(model_path)
    names = model_columns(model)
    targets = model_positions(target, names) if target else []
    if given:
        values = given_values(given, names)
        forecast = _Forecast(model, names, list(values), targets, levels)
        row = np.array([list(values.values())])
        if output is None:
            forecast.print(row, as_json)
        else:
            with writing(output, as_json, verbatim) as writer:
                writer.write([], [], [*zip(forecast.known, row.T, strict=True), *forecast.columns(row)])
        return
    with open_table(files, Dialect(**dialect)) as table, writing(output, as_json, verbatim) as writer:
        forecast = _Forecast(model, names, _known(table, names, targets, bool(file_columns)), targets, levels)
        # Where columns go by position, the file holds either the known ones or all.
        by_position = not (file_columns or (table.header and (model.names or set(names) & set(table.header))))
        if by_position and len(numeric_columns(table)) == len(names):
            every = find_columns(table, names, bool(model.names), ())
            positions = [every[names.index(name)] for name in forecast.known]
        else:
            positions = find_columns(table, forecast.known, bool(model.names), file_columns)
        present = [table.names().index(name) for name in spellings(table, forecast.targets).values()]
        extend_rows(table, positions, lambda rows: Results(forecast.columns(rows)), writer, targets=present)


def _known(table: Table, names: list[str], targets: list[int], listed: bool) -> list[int]:
    """The model's columns that the file supplies."""
    from gaussmix.cli.matching import spellings

    others = [j for j in range(len(names)) if j not in targets]
    found = {} if listed or not table.header else spellings(table, names)
    present = [j for j in others if names[j] in found]
    known = present or others
    if len(known) == len(names) or not known:
        raise ValueError(
            f"Say which of the model's columns to predict from the others, as in --target {names[-1]}."
        )
    if targets and len(known) < len(others):
        table.notes.append(f"Went without {', '.join(repr(names[j]) for j in others if j not in known)}.")
    return known


class _Forecast:
    """Some of a model's columns, given others."""

    def __init__(
        self,
        model: Gaussian | Mixture,
        names: list[str],
        known: list[int],
        targets: list[int],
        levels: list[float],
    ) -> None:
        if both := set(known) & set(targets):
            raise ValueError(f"{names[min(both)]!r} is both given and a target. Leave it out of one.")
        targets = targets or [j for j in range(len(names)) if j not in known]
        self.known, self.targets = [names[j] for j in known], [names[j] for j in targets]
        self._conditional = model.marginal(known + targets).conditional(list(range(len(known))))
        self._levels = levels
        self._statistics = ["mean", "sd", *(f"q{level:g}" for level in levels)]

    def _values(self, rows: Any) -> Any:
        """(n, targets, statistics)"""
        import numpy as np

        values = np.empty((len(rows), len(self.targets), len(self._statistics)))
        step = max(2**22 // len(self.targets) ** 2, 1)  # each row has a covariance matrix
        for start in range(0, len(rows), step):
            part, out = rows[start : start + step], values[start : start + step]
            out[..., 0] = self._conditional.mean(part)
            out[..., 1] = np.sqrt(np.diagonal(self._conditional.cov(part), axis1=-2, axis2=-1))
            if self._levels:
                out[..., 2:] = self._conditional.quantile(part, self._levels)
        return values

    def columns(self, rows: Any) -> list[tuple[str, Any]]:
        labels = [f"{name}_{statistic}" for name in self.targets for statistic in self._statistics]
        return list(zip(labels, self._values(rows).reshape(len(rows), len(labels)).T, strict=True))

    def print(self, row: Any, as_json: bool) -> None:
        results = dict(zip(self.targets, self._values(row)[0].tolist(), strict=True))
        if as_json:
            described = {
                name: dict(zip(self._statistics, line, strict=True)) for name, line in results.items()
            }
            print_json({"given": dict(zip(self.known, row[0].tolist(), strict=True)), "columns": described})
        else:
            print_table([["", *self._statistics], *([name, *line] for name, line in results.items())])
