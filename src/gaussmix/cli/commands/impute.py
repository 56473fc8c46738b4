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
    help="Multiple imputation instead: each row M times, numbered in the column 'draw'.",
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
    rng, n_filled, done = np.random.default_rng(seed), 0, 0
    # The completed tables of the present stretch of rows, end to end.
    drawn: Any = None

    def draw(given: Given) -> None:
        nonlocal drawn, done
        tables = [own.impute(given.rows, 1, rng)[0] for own in replicas]
        tables = saved.tables(given.rows, **given.options) if saved else tables
        names = list(map(str, positions))
        parts = [pa.table(unpacked(own)[: len(names)], names) for own in tables]
        drawn, done = pa.concat_tables(parts, promote_options="permissive").combine_chunks(), 0

    def compute(given: Given) -> Results:
        nonlocal n_filled, done
        n_filled, n = n_filled + int(given.gaps.sum()), len(given.gaps)
        if draws:
            places = np.arange(done, done := done + n)[:, None] + len(drawn) // draws * np.arange(draws)
            return Results(
                [("draw", np.tile(np.arange(1, draws + 1), n))], drawn.take(places.ravel()).columns
            )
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
        saved, replicas = None, model._replicates(draws, rng) if draws and is_learned(model) else []
        if draws and not is_learned(model):
            from gaussmix.fitting.saved import SavedFit

            if (saved := SavedFit(model, copy.record, draws, rng)).is_certain:
                say_notes(
                    ["The model file tells of no fit to enough rows, so the draws take the model as certain."]
                )
        copy.extend(positions, copy.columns, compute, draws or 1, look_ahead=draw if draws else None)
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
