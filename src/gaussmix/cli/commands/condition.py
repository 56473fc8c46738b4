"""``gaussmix condition``"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from gaussmix.cli import options

if TYPE_CHECKING:
    from gaussmix.cli.destination import Destination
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
def condition(given: tuple[str, ...], target: tuple[str, ...], levels: list[float], **shared: Any) -> None:
    """Give the mean, standard deviation and quantiles of the model's other columns, when some are known.

    A categorical column gets its likeliest level, and the probability of each. The known values are
    either --given, or in the rows of FILE, which are copied with the results added. A target's own
    values in FILE are not used.

    \b
    Examples:
      gaussmix condition model.json --given flipper_length_mm=210
      gaussmix condition model.json penguins.csv --target body_mass_g -o mass.csv
    """
    from gaussmix.cli.columns import inputs_of, is_read_as_numbers
    from gaussmix.cli.forecast import Forecast
    from gaussmix.cli.matching import model_positions, numeric_columns, spellings
    from gaussmix.cli.rows import Results, copying

    if bool(shared["files"]) == bool(given):
        raise click.UsageError("Give the known values either with --given a=1, or as a FILE of rows.")
    if given:
        _one_case(shared["model_path"], given, target, levels, shared["to"])
        return
    with copying(**shared) as copy:
        table, names = copy.table, [column.name for column in copy.columns]
        targets = model_positions(target, names)
        known = _known(table, names, targets, bool(copy.file_columns), bool(inputs_of(copy.model)))
        forecast = Forecast(copy.model, copy.columns, known, targets, levels)
        # Where columns go by position, the file holds either the known ones or all.
        by_name = table.header and (copy.model.names or set(names) & set(table.header))
        if not (copy.file_columns or by_name) and len(names) in (
            len(numeric_columns(table)),
            len(table.kinds),
        ):
            every = copy.find(copy.columns)
            positions = [every[j] for j in known]
        else:
            positions = copy.find(forecast.known)
        numeric = [column.name for column in forecast.targets if is_read_as_numbers(column)]
        present = [table.names().index(name) for name in spellings(table, numeric).values()]
        copy.extend(
            positions, forecast.known, lambda given: Results(forecast.columns(given.rows)), targets=present
        )


def _one_case(
    model_path: str, given: tuple[str, ...], target: tuple[str, ...], levels: list[float], to: Destination
) -> None:
    import pyarrow as pa

    from gaussmix import load
    from gaussmix.cli.columns import columns_of, inputs_of
    from gaussmix.cli.forecast import Forecast
    from gaussmix.cli.matching import given_values, model_positions
    from gaussmix.files.writers import writing

    to.check([model_path])
    model = load(model_path)
    columns = columns_of(model)
    whole = columns + inputs_of(model)
    values, targets = given_values(given, whole), model_positions(target, [c.name for c in columns])
    if absent := [own.name for j, own in enumerate(whole) if j >= len(columns) and j not in values]:
        raise ValueError(f"The model depends on {absent[0]!r}. Add it, as in --given {absent[0]}=...")
    forecast = Forecast(model, columns, [j for j in values if j < len(columns)], targets, levels)
    row = {whole[j].name: [value] for j, value in values.items()}
    if to.path is None:
        forecast.print(row, to.as_json)
    else:
        with writing(to) as writer:
            writer.write(list(row), list(map(pa.array, row.values())), forecast.columns(row))


def _known(table: Table, names: list[str], targets: list[int], listed: bool, has_inputs: bool) -> list[int]:
    """The model's columns that the file supplies."""
    from gaussmix.cli.matching import spellings

    others = [j for j in range(len(names)) if j not in targets]
    found = {} if listed or not table.header else spellings(table, names)
    present = [j for j in others if names[j] in found]
    known = present if present or has_inputs else others
    if has_inputs and len(names) == 1:
        return []
    if len(known) == len(names) or not (known or has_inputs):
        raise ValueError(
            f"Say which of the model's columns to predict from the others, as in --target {names[-1]}."
        )
    if targets and len(known) < len(others):
        table.notes.append(f"Went without {', '.join(repr(names[j]) for j in others if j not in known)}.")
    return known
