"""``gaussmix sample``"""

import click

from gaussmix.cli import options
from gaussmix.cli.console import counting_rows
from gaussmix.cli.destination import check_destination

_MOST_NUMBERS = 10**10
_BATCH_NUMBERS = 1 << 20


@click.command(cls=options.Command, short_help="Draw new rows from a model.")
@options.model_argument
@click.option("-n", "n_rows", type=click.IntRange(0), default=100, metavar="N", help="Rows. [default: 100]")
@click.option("--given", multiple=True, metavar="A=1", help="Hold a column at a value, and draw the others.")
@click.option("--labels", is_flag=True, help="Add the cluster that each row came from.")
@options.seed_option(None)
@options.row_output_options
def sample(
    model_path: str,
    n_rows: int,
    given: tuple[str, ...],
    labels: bool,
    seed: int | None,
    output: str | None,
    as_json: bool,
    verbatim: bool,
    overwrite: bool,
) -> None:
    """Draw random rows from MODEL.

    \b
    Examples:
      gaussmix sample model.json -n 1000 --seed 1 -o synthetic.csv
      gaussmix sample model.json -n 5 --given flipper_length_mm=210 --labels
    """
    import numpy as np

    from gaussmix import load
    from gaussmix.cli.matching import given_values, model_columns
    from gaussmix.cli.writers import writing
    from gaussmix.distributions.mixture import as_mixture

    check_destination(output, [model_path], overwrite)
    model = as_mixture(load(model_path))
    names = model_columns(model)
    if n_rows * len(names) > _MOST_NUMBERS:
        raise ValueError(
            f"{n_rows:,} rows is too many: a run draws at most {_MOST_NUMBERS // len(names):,} from this model. "
            "Lower -n, or run several times with different seeds."
        )
    values = given_values(given, names)
    free = [j for j in range(len(names)) if j not in values]
    model = model.condition(values) if values else model
    rng, step = np.random.default_rng(seed), max(_BATCH_NUMBERS // len(names), 1)
    with (
        writing(output, as_json, verbatim) as writer,
        counting_rows("drawing", n_rows, shown=not writer.on_terminal) as on_rows,
    ):
        for done in range(0, max(n_rows, 1), step):
            drawn, clusters = model.sample(min(step, n_rows - done), seed=rng, return_labels=True)
            rows = np.empty((len(drawn), len(names)), order="F")
            rows[:, free], rows[:, list(values)] = drawn, list(values.values())
            writer.write([], [], [*zip(names, rows.T, strict=True), *[("cluster", clusters)] * labels])
            on_rows(done + len(rows))
