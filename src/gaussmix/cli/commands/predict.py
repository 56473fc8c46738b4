"""``gaussmix predict``"""

from typing import Any

import click

from gaussmix.cli import options
from gaussmix.cli.destination import check_destination


@click.command(cls=options.ReadingCommand, short_help="Give each row its cluster.")
@options.model_argument
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--probabilities", is_flag=True, help="Add the probability of every cluster.")
@options.matching_option
@options.row_output_options
def predict(
    model_path: str,
    files: tuple[str, ...],
    probabilities: bool,
    file_columns: tuple[str, ...],
    output: str | None,
    as_json: bool,
    verbatim: bool,
    overwrite: bool,
    **dialect: Any,
) -> None:
    """Copy the rows of FILE, adding each one's cluster, that cluster's probability and its log density.

    Clusters count from 0. A low log density marks an unusual row. A row with gaps is judged by the
    values that it has.

    \b
    Examples:
      gaussmix predict model.json penguins.csv -o clusters.csv
      zcat new.csv.gz | gaussmix predict model.json - | head
    """
    from gaussmix import load
    from gaussmix.cli.matching import find_columns, model_columns
    from gaussmix.cli.rows import Results, extend_rows
    from gaussmix.cli.writers import writing
    from gaussmix.distributions.mixture import as_mixture
    from gaussmix.files import Dialect, open_table

    check_destination(output, [model_path, *files], overwrite)
    model = as_mixture(load(model_path))

    def compute(rows: Any) -> Results:
        scores = model._evaluate(rows, labels=True)
        added = [
            ("cluster", scores.labels),
            ("probability", scores.certainty),
            ("log_density", scores.logpdf),
        ]
        if probabilities:
            added += [(f"probability_{j}", column) for j, column in enumerate(model.posterior(rows).T)]
        return Results(added)

    with open_table(files, Dialect(**dialect)) as table, writing(output, as_json, verbatim) as writer:
        positions = find_columns(table, model_columns(model), bool(model.names), file_columns)
        extend_rows(table, positions, compute, writer)
