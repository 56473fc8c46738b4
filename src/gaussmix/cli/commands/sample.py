"""``gaussmix sample``"""

from typing import Any

import click

from gaussmix.cli import options
from gaussmix.cli.console import counting_rows
from gaussmix.cli.destination import Destination

_MOST_NUMBERS = 10**10
_BATCH_NUMBERS = 1 << 20


@click.command(cls=options.Command, short_help="Draw new rows from a model.")
@options.model_argument
@click.option("-n", "n_rows", type=click.IntRange(0), default=100, metavar="N", help="Rows. [default: 100]")
@click.option("--given", multiple=True, metavar="A=1", help="Hold a column at a value, and draw the others.")
@click.option("--labels", is_flag=True, help="Add the cluster that each row came from.")
@click.option(
    "--gaps/--no-gaps", default=True, help="Whether a learned model's rows have gaps, as its table did."
)
@options.seed_option(None)
@options.row_output_options
def sample(
    model_path: str,
    n_rows: int,
    given: tuple[str, ...],
    labels: bool,
    gaps: bool,
    seed: int | None,
    to: Destination,
) -> None:
    """Draw random rows from MODEL. They carry no guarantee of privacy.

    \b
    Examples:
      gaussmix sample model.json -n 1000 --seed 1 -o synthetic.csv
      gaussmix sample model.json -n 5 --given flipper_length_mm=210 --labels
    """
    import numpy as np
    import pyarrow as pa

    from gaussmix import load
    from gaussmix.cli.columns import columns_of, inputs_of, is_learned, unpacked
    from gaussmix.cli.matching import given_values
    from gaussmix.files.writers import writing
    from gaussmix.models.mixture import as_mixture

    to.check([model_path])
    model: Any = load(model_path)
    columns, learned = columns_of(model), is_learned(model)
    if labels and learned:
        raise ValueError("A learned model has no clusters. Leave --labels out, or use gaussmix fit.")
    if n_rows * len(columns) > _MOST_NUMBERS:
        raise ValueError(
            f"{n_rows:,} rows is too many: a run draws at most {_MOST_NUMBERS // len(columns):,} from this model. "
            "Lower -n, or run several times with different seeds."
        )
    values = given_values(given, columns + inputs_of(model))
    model = as_mixture(model).condition(values) if values else as_mixture(model)
    rng, step = np.random.default_rng(seed), max(_BATCH_NUMBERS // len(columns), 1)
    with writing(to) as writer, counting_rows("drawing", n_rows, shown=not writer.on_terminal) as on_rows:
        writer.expect(n_rows)
        for done in range(0, max(n_rows, 1), step):
            n = min(step, n_rows - done)
            if learned:
                drawn, clusters = model.sample(n, seed=rng, gaps=gaps, frame="arrow"), None
            else:
                drawn, clusters = model.sample(n, seed=rng, return_labels=True)
            free = iter(unpacked(drawn))
            cells = [pa.repeat(values[j], n) if j in values else next(free) for j in range(len(columns))]
            writer.write([column.name for column in columns], cells, [("cluster", clusters)] * labels)
            on_rows(done + n)
