"""``gaussmix impute``"""

from typing import Any

import click

from gaussmix.cli import options
from gaussmix.cli.console import say_notes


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
@options.censored_option
@options.matching_option
@options.row_output_options
def impute(sd: bool, draws: int | None, seed: int | None, **shared: Any) -> None:
    """Copy the rows of FILE, filling each gap with its expected value given the rest of its row.

    A categorical column gets its likeliest level. Only the model's columns are filled. Every other
    cell stays as it was. With --censored, a cell such as <85 is filled too, with a value below 85.

    \b
    Examples:
      gaussmix impute model.json penguins.csv -o filled.csv
      gaussmix impute model.json survey.csv --missing -999 --sd
    """
    import numpy as np
    import pyarrow as pa

    from gaussmix.cli.columns import Given, is_amount, is_learned, unpacked
    from gaussmix.cli.rows import Results, copying

    if sd and draws:
        raise click.UsageError("--sd describes expected values, not draws. Give one of --sd and --draws.")
    rng, n_filled = np.random.default_rng(seed), 0

    def compute(given: Given) -> Results:
        nonlocal n_filled
        n_filled, n = n_filled + int(given.gaps.sum()), len(given.gaps)
        if draws:
            # One draw for each of M copies of a row is one call, however few the rows.
            again = np.arange(n).repeat(draws)
            rows = given.rows.take(again) if isinstance(given.rows, pa.Table) else given.rows[again]
            drawn = model.impute(rows, draws=1, seed=rng, **given.options)[0]
            return Results([("draw", np.tile(np.arange(1, draws + 1), n))], unpacked(drawn))
        if not sd:
            return Results([], unpacked(model.impute(given.rows, **given.options)))
        numeric = [j for j, column in enumerate(copy.columns) if is_amount(column)]
        if is_learned(model):
            filled, spreads = model.impute(given.rows), {j: _spread(model, given, j) for j in numeric}
        else:
            filled, spread = model.impute(given.rows, return_std=True, **given.options)
            spreads = dict(enumerate(unpacked(spread)))
        return Results(
            [(f"{copy.table.name(positions[j])}_sd", spreads[j]) for j in numeric], unpacked(filled)
        )

    with copying(**shared) as copy:
        model, positions = copy.model, copy.find(copy.columns)
        copy.extend(positions, copy.columns, compute, draws or 1)
    say_notes([f"Filled {n_filled:,} {'gap' if n_filled == 1 else 'gaps'}."])


def _spread(model: Any, given: Any, j: int) -> Any:
    """The standard deviation of each gap in one column, from a model whose ``impute`` gives none."""
    import numpy as np

    spread, gaps, name = np.zeros(len(given.gaps)), given.gaps[:, j], model.names[j]
    if len(model.names) == 1:
        raise ValueError("--sd needs a learned model of two columns or more. Use --draws instead.")
    if gaps.any():
        rest = model.conditional([other for other in model.names if other != name])
        spread[gaps] = rest.std(given.rows.filter(gaps))[:, 0]
    return spread
