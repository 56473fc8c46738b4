"""``gaussmix predict``"""

from functools import partial
from typing import Any

import click
import numpy as np
import pyarrow as pa

from gaussmix.cli.columns import columns_of, error_columns, is_learned, names_of, spellings
from gaussmix.cli.flags import Flags
from gaussmix.cli.rows import Copy, Given, Results, copying, unpacked
from gaussmix.data import Column
from gaussmix.files.choice import locate
from gaussmix.models.joins import summed
from gaussmix.models.mixture import as_mixture

_INTERVAL = [0.05, 0.95]


def main(flags: Flags) -> None:
    has_errors = bool(flags.error_cov or flags.variances)
    if flags.denoise and not has_errors:
        raise click.UsageError("--denoise needs the columns of standard deviations. Name them with --errors.")
    if flags.explain + has_errors + bool(flags.censored) > 1:
        raise click.UsageError("Give only one of --explain, --errors and --censored.")
    with copying(flags) as copy:
        if not is_learned(copy.model):
            _add_clusters(copy, flags)
        elif flags.probabilities or has_errors:
            flag = (
                "--probabilities" if flags.probabilities else "--errors" if flags.error_cov else "--error-cov"
            )
            raise ValueError(f"A learned model has no clusters. Leave {flag} out, or use gaussmix fit.")
        else:
            model, present = copy.model, spellings(copy.table, copy.model.names)
            lacking = set() if flags.file_columns else set(model.targets) - set(present)
            scorer = (
                model.marginal([name for name in model.names if name not in lacking]) if lacking else model
            )
            copy.extend(copy.find(columns := columns_of(scorer)), columns, partial(_scores, model, scorer))


def _add_clusters(copy: Copy, flags: Flags) -> None:
    model: Any = as_mixture(copy.model)
    d, merged = len(copy.columns), _merged_clusters(copy.record, len(model))
    numeric = tuple(column.name for column in copy.columns if not column.levels)
    named = error_columns(flags, copy.table.names())
    beside = named.columns if named else []

    def compute(given: Given) -> Results:
        rows, errors = given.rows, None
        if named:  # their columns were read after the model's
            cells = np.column_stack([own.to_numpy() for own in unpacked(rows)[d : d + len(beside)]])
            errors = named.errors(cells, numeric, len(numeric))
            rows = rows[:, :d] if isinstance(rows, np.ndarray) else rows.drop_columns(beside)
        wanted = {"posterior": flags.probabilities or bool(merged), "fill": flags.denoise}
        scores = model._scores(rows, errors, labels=True, **wanted, **given.options)
        added = [
            ("cluster", scores.labels),
            ("probability", scores.certainty),
            ("log_density", scores.logpdf),
        ]
        if merged:
            from gaussmix.inference.merging import clusters_of  # it loads the search

            shares = summed(scores.posterior, clusters_of(merged))
            best = np.where(
                (shares.argmax(axis=1) < len(merged)) & (shares[:, 0] >= 0), shares.argmax(axis=1), -1
            )
            added += [("merged_cluster", best), ("merged_probability", shares.max(axis=1))]
        for j, own in enumerate(scores.posterior.T if flags.probabilities else ()):
            added.append((f"probability_{j if j < model.n_clusters else 'noise'}", own))
        for j, name in enumerate(numeric if flags.denoise else ()):
            added.append((f"{name}_denoised", scores.filled[:, j]))
            added.append((f"{name}_denoised_sd", scores.variances[:, j] ** 0.5))
        return Results(added + (_oddest(model, rows) if flags.explain else []))

    positions = copy.find(copy.columns) + locate(copy.table, beside)
    copy.extend(positions, [*copy.columns, *map(Column, beside)], compute)


def _merged_clusters(record: dict[str, Any], k: int) -> list[list[int]]:
    if (groups := record.get("merged_clusters")) is None:
        return []
    is_lists = isinstance(groups, list) and all(isinstance(group, list) and group for group in groups)
    listed = [component for group in groups for component in group] if is_lists else []
    if not all(type(component) is int for component in listed) or sorted(listed) != list(range(k)):
        raise ValueError(
            f"The model file's merged_clusters must list each of its {k} components once. Fit again with --merge."
        )
    return list(groups)


def _scores(model: Any, scorer: Any, given: Given) -> Results:
    """``scorer`` is the learned model without any target that the file lacks."""
    rows, added = given.rows, []
    for target in model.targets:
        column = columns_of(model)[model.names.index(target)]
        conditional = model.conditional([name for name in scorer.names if name != target])
        added.append((f"{target}_predicted", model.predict(rows, target)))
        if column.levels:
            added.append((f"{target}_probability", conditional.probabilities(rows, target).max(axis=1)))
        else:
            low, high = conditional.quantile(rows, _INTERVAL)[:, conditional.numeric.index(target)].T
            added += [(f"{target}_low", column.decode(low)), (f"{target}_high", column.decode(high))]
    added += [("log_density", scorer.logpdf(rows)), ("outlier_score", scorer.outlier_score(rows))]
    return Results(added + _oddest(scorer, rows))


def _oddest(model: Any, rows: Any) -> list[tuple[str, Any]]:
    tails = np.column_stack([cells.to_numpy() for cells in unpacked(model.explain(rows))])
    least = (tails := np.nan_to_num(tails, nan=np.inf)).min(axis=1)
    vacant = np.isinf(least)
    which = pa.array(names_of(columns_of(model))).take(pa.array(tails.argmin(axis=1), mask=vacant))
    return [("oddest_cell", which), ("oddest_tail", pa.array(least, mask=vacant))]
