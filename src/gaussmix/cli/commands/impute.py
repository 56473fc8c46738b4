"""``gaussmix impute``"""

from typing import Any

import click

from gaussmix.cli import options
from gaussmix.cli.console import say_notes
from gaussmix.cli.destination import check_destination


@click.command(cls=options.ReadingCommand, short_help="Fill a table's gaps.")
@options.model_argument
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--sd", is_flag=True, help="Add each cell's standard deviation, which is 0 where it was observed."
)
@click.option(
    "--draws",
    type=click.IntRange(1, 1000),
    metavar="M",
    help="Fill with random draws instead: each row M times, numbered in the column 'draw'.",
)
@options.seed_option(None)
@options.matching_option
@options.row_output_options
def impute(
    model_path: str,
    files: tuple[str, ...],
    sd: bool,
    draws: int | None,
    seed: int | None,
    file_columns: tuple[str, ...],
    output: str | None,
    as_json: bool,
    verbatim: bool,
    overwrite: bool,
    **dialect: Any,
) -> None:
    """Copy the rows of FILE, filling each gap with its expected value given the rest of its row.

    Only the model's columns are filled. Every other cell stays as it was.

    \b
    Examples:
      gaussmix impute model.json penguins.csv -o filled.csv
      gaussmix impute model.json survey.csv --missing -999 --sd
    """
    import numpy as np

    from gaussmix import load
    from gaussmix.cli.matching import find_columns, model_columns
    from gaussmix.cli.rows import Results, extend_rows
    from gaussmix.cli.writers import writing
    from gaussmix.files import Dialect, open_table

    if sd and draws:
        raise click.UsageError("--sd describes expected values, not draws. Give one of --sd and --draws.")
    check_destination(output, [model_path, *files], overwrite)
    model: Any = load(model_path)
    rng, n_filled = np.random.default_rng(seed), 0

    def compute(rows: Any) -> Results:
        nonlocal n_filled
        n_filled += int(np.isnan(rows).sum())
        if draws:
            filled = np.stack(model.impute(rows, draws=draws, seed=rng), axis=1).reshape(-1, rows.shape[1])
            return Results([("draw", np.tile(np.arange(1, draws + 1), len(rows)))], filled)
        if sd:
            filled, spread = model.impute(rows, return_std=True)
            return Results([(f"{table.name(p)}_sd", spread[:, j]) for j, p in enumerate(positions)], filled)
        return Results([], model.impute(rows))

    with open_table(files, Dialect(**dialect)) as table, writing(output, as_json, verbatim) as writer:
        positions = find_columns(table, model_columns(model), bool(model.names), file_columns)
        extend_rows(table, positions, compute, writer, draws or 1)
    say_notes([f"Filled {n_filled:,} {'gap' if n_filled == 1 else 'gaps'}."])
