"""``gaussmix predict``"""

from dataclasses import replace
from typing import Any

import click

from gaussmix.cli import options


@click.command(cls=options.ReadingCommand, short_help="Give each row its cluster, or its outlier score.")
@options.model_argument
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--probabilities", is_flag=True, help="Add the probability of every cluster.")
@click.option("--explain", is_flag=True, help="Add each row's oddest cell. A learned model always does.")
@options.errors_option
@options.variances_option
@click.option("--denoise", is_flag=True, help="With --errors, add each error-free value and its deviation.")
@options.censored_option
@options.matching_option
@options.row_output_options
def predict(
    probabilities: bool,
    explain: bool,
    error_cov: tuple[str, ...],
    variances: tuple[str, ...],
    denoise: bool,
    **shared: Any,
) -> None:
    """Copy the rows of FILE, adding each one's cluster, that cluster's probability and its log density.

    Clusters count from 0, and -1 is noise. A low log density marks an unusual row. A row with gaps is judged by the
    values that it has. A model from `gaussmix fit --merge` adds the merged cluster and its probability too.

    A model from `gaussmix learn` has no clusters. It adds an outlier score, which is about 0 for a
    typical row, and names the oddest cell. With a --target, it first adds the prediction, and its
    probability or 90% interval. FILE need not have the target.

    \b
    Examples:
      gaussmix predict model.json penguins.csv -o clusters.csv
      zcat new.csv.gz | gaussmix predict model.json - | head
    """
    import numpy as np

    from gaussmix.cli.analyses import merged_clusters
    from gaussmix.cli.columns import Given, is_learned
    from gaussmix.cli.error_bars import error_columns, numeric_names, parted
    from gaussmix.cli.rows import Results, copying
    from gaussmix.data import Column
    from gaussmix.files.choice import locate
    from gaussmix.models.mixture import as_mixture

    has_errors = bool(error_cov or variances)
    if denoise and not has_errors:
        raise click.UsageError("--denoise needs the columns of standard deviations. Name them with --errors.")
    if sum(map(bool, (explain, has_errors, shared["censored"]))) > 1:
        raise click.UsageError("Give only one of --explain, --errors and --censored.")

    def clusters(rows: Any, errors: Any = None, **known: Any) -> list[tuple[str, Any]]:
        scores = model._scores(
            rows, errors, labels=True, posterior=probabilities or bool(groups), fill=denoise, **known
        )
        added = [
            ("cluster", scores.labels),
            ("probability", scores.certainty),
            ("log_density", scores.logpdf),
        ]
        if groups:
            shares = summed(scores.posterior, clusters_of(groups))
            best = shares.argmax(axis=1)
            added += [
                ("merged_cluster", np.where(best < len(groups), best, -1)),
                ("merged_probability", shares.max(axis=1)),
            ]
        if probabilities:
            added += [
                (f"probability_{j if j < model.n_clusters else 'noise'}", column)
                for j, column in enumerate(scores.posterior.T)
            ]
        for j, name in enumerate(numeric_names(copy.columns) if denoise else ()):
            added += [
                (f"{name}_denoised", scores.filled[:, j]),
                (f"{name}_denoised_sd", scores.variances[:, j] ** 0.5),
            ]
        return added

    def compute(given: Given) -> Results:
        if learned:
            added = [part for target in model.targets for part in _predicted(model, target, given.rows)]
            added += [
                ("log_density", scorer.logpdf(given.rows)),
                ("outlier_score", scorer.outlier_score(given.rows)),
            ]
        else:
            added = (
                clusters(*parted(given, copy.columns, named))
                if named
                else clusters(given.rows, **given.options)
            )
        if learned or explain:
            added += _oddest(scorer.explain(given.rows), [column.name for column in copy.columns])
        return Results(added)

    with copying(**shared) as copy:
        model: Any = as_mixture(copy.model)
        if (learned := is_learned(model)) and (probabilities or has_errors):
            flag = "--probabilities" if probabilities else "--errors" if error_cov else "--error-cov"
            raise ValueError(f"A learned model has no clusters. Leave {flag} out, or use gaussmix fit.")
        if groups := None if learned else merged_clusters(copy.record, len(model)):
            from gaussmix.inference.merging import clusters_of
            from gaussmix.models.joins import summed
        scorer = model
        if learned and not copy.file_columns and (lacking := set(model.targets) - set(copy.table.names())):
            scorer = model.marginal([name for name in model.names if name not in lacking])
            copy = replace(copy, columns=list(scorer._columns))
        named = error_columns(error_cov, variances, copy.table.names())
        beside = named.columns if named else []
        positions = copy.find(copy.columns) + locate(copy.table, beside)
        copy.extend(positions, [*copy.columns, *map(Column, beside)], compute)


def _predicted(model: Any, target: str, rows: Any) -> list[tuple[str, Any]]:
    """The prediction, and its probability or its 90% interval."""
    (column,) = (own for own in model._columns if own.name == target)
    given = model.conditional([name for name in model.names if name in rows.column_names and name != target])
    added = [("predicted", model.predict(rows, target))]
    if column.levels:
        added.append(("probability", given.probabilities(rows, target).max(axis=1)))
    else:
        ends = given.quantile(rows, [0.05, 0.95])[:, given.numeric.index(target)].T
        added += zip(("low", "high"), map(column.decode, ends), strict=True)
    return [(f"{target}_{name}", cells) for name, cells in added]


def _oddest(explained: Any, names: list[str]) -> list[tuple[str, Any]]:
    import numpy as np
    import pyarrow as pa

    from gaussmix.cli.columns import unpacked

    tails = np.nan_to_num(np.column_stack([cells.to_numpy() for cells in unpacked(explained)]), nan=np.inf)
    least = tails.min(axis=1)
    vacant = np.isinf(least)
    which = pa.array(names).take(pa.array(tails.argmin(axis=1), mask=vacant))
    return [("oddest_cell", which), ("oddest_tail", pa.array(least, mask=vacant))]
