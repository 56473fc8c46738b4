"""``gaussmix predict``"""

from typing import Any

import click

from gaussmix.cli import options


@click.command(cls=options.ReadingCommand, short_help="Give each row its cluster, or its outlier score.")
@options.model_argument
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--probabilities", is_flag=True, help="Add the probability of every cluster.")
@click.option("--explain", is_flag=True, help="Add each row's oddest cell. A learned model always does.")
@options.matching_option
@options.row_output_options
def predict(probabilities: bool, explain: bool, **shared: Any) -> None:
    """Copy the rows of FILE, adding each one's cluster, that cluster's probability and its log density.

    Clusters count from 0. A low log density marks an unusual row. A row with gaps is judged by the
    values that it has.

    A model from `gaussmix learn` has no clusters. It adds an outlier score, which is about 0 for a
    typical row, and names the oddest cell.

    \b
    Examples:
      gaussmix predict model.json penguins.csv -o clusters.csv
      zcat new.csv.gz | gaussmix predict model.json - | head
    """
    from gaussmix.cli.columns import Given, is_learned
    from gaussmix.cli.rows import Results, copying
    from gaussmix.distributions.mixture import as_mixture

    def clusters(rows: Any) -> list[tuple[str, Any]]:
        scores = model._evaluate(rows, labels=True)
        added = [
            ("cluster", scores.labels),
            ("probability", scores.certainty),
            ("log_density", scores.logpdf),
        ]
        if probabilities:
            added += [(f"probability_{j}", column) for j, column in enumerate(model.posterior(rows).T)]
        return added

    def compute(given: Given) -> Results:
        if learned:
            logs = model.logpdf(given.rows)
            added = [("log_density", logs), ("outlier_score", typical.surprise(logs, given.gaps))]
        else:
            added = clusters(given.rows)
        if learned or explain:
            added += _oddest(model.explain(given.rows), [column.name for column in copy.columns])
        return Results(added)

    with copying(**shared) as copy:
        model: Any = as_mixture(copy.model)
        if learned := is_learned(model):
            from gaussmix.learning.typical import Typical

            if probabilities:
                raise ValueError(
                    "A learned model has no clusters. Leave --probabilities out, or use gaussmix fit."
                )
            typical = Typical.of(model)
        copy.extend(copy.find(copy.columns), copy.columns, compute)


def _oddest(explained: Any, names: list[str]) -> list[tuple[str, Any]]:
    import numpy as np
    import pyarrow as pa

    from gaussmix.cli.columns import unpacked

    tails = np.nan_to_num(np.column_stack([cells.to_numpy() for cells in unpacked(explained)]), nan=np.inf)
    least = tails.min(axis=1)
    vacant = np.isinf(least)
    which = pa.array(names).take(pa.array(tails.argmin(axis=1), mask=vacant))
    return [("oddest_cell", which), ("oddest_tail", pa.array(least, mask=vacant))]
