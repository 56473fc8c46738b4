"""``gaussmix fit --by``: a mixture for each group of rows."""

import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import click
import numpy as np
import pyarrow as pa
from click.core import ParameterSource

from gaussmix.cli.columns import listed, single
from gaussmix.cli.console import counting_rows, print_json, say, say_notes
from gaussmix.cli.flags import Flags
from gaussmix.cli.rows import Copy, Given, Results
from gaussmix.covariance import Form
from gaussmix.errors import InputWarning
from gaussmix.files.choice import locate
from gaussmix.files.writers import Writer
from gaussmix.fitting.grouped.api import fit_keyed, group_options
from gaussmix.fitting.grouped.reading import read
from gaussmix.fitting.grouped.result import GroupFits
from gaussmix.sources.options import RowOptions
from gaussmix.stats import Scores

# Any other flag, but for the fit's settings and those for reading, is refused, so that a new one cannot be ignored.
_INPUT = "files", "by", "columns", "exclude", "weight_column", "k", "noise_density", "transform"
_OUTPUT = "table_path", "clusters_path", "as_json", "overwrite"
_REMEDIES = {
    "output": "To save the groups' parameters, use --table FILE.",
    "criterion": "Groups choose by BIC. Leave it out.",
}
_SHOWN = 40  # groups


def fit_by(flags: Flags, settings: dict[str, Any], transforms: Callable[..., Any]) -> None:
    _check(flags, [*_INPUT, *_OUTPUT, *flags.reading, *settings])
    options = group_options(None, flags.k, settings)
    outputs = {flags.table_path: "the groups", flags.clusters_path: "the rows and their clusters"}
    with ExitStack() as stack:
        # A file that cannot be written is refused before the fit, and neither appears unless both are complete.
        writers = {path: stack.enter_context(flags.writing(path)) for path in outputs if path}
        with flags.open_table() as table, counting_rows("reading", table.n_rows) as on_rows:
            names = table.names()
            by, columns, exclude = (listed(own, names) for own in (flags.by, flags.columns, flags.exclude))
            weight = single(flags.weight_column, names, "--weight-column")
            keyed = read(table, by, RowOptions(columns or None, weight), locate(table, exclude), on_rows)
        transform = transforms(names, list(keyed.layout.names or names))
        say_notes(keyed.notes)
        groups = fit_keyed(keyed, replace(options, transform=transform))
        say_notes(groups.notes)
        if not groups:
            raise ValueError("No group could be fitted. Check that --by names columns whose values recur.")
        if flags.table_path:
            _write_table(groups, writers[flags.table_path])
        if flags.clusters_path:
            with warnings.catch_warnings(action="ignore", category=InputWarning):  # the fit has said it all
                scores = groups._scores(keyed)
            _write_clusters(flags, groups, scores, writers[flags.clusters_path])
    for path in writers:
        if path != "-":
            say(f"Wrote {outputs[path]} to {path}.")
    if flags.as_json:
        print_json(_as_object(groups))
    elif "-" not in writers:
        print(groups.summary(_SHOWN))


def _check(flags: Flags, taken: list[str]) -> None:
    if not flags.by:
        raise click.UsageError("--table and --clusters need --by. For one model, use -o and then predict.")
    context = click.get_current_context()
    for option in context.command.params:
        is_given = context.get_parameter_source(name := str(option.name)) is ParameterSource.COMMANDLINE
        if is_given and name not in taken and (name, flags.criterion) != ("criterion", "bic"):
            remedy = _REMEDIES.get(name, "Leave it out.")
            raise click.UsageError(f"{option.opts[-1]} does not go with --by. {remedy}")
    if flags.k is None:
        raise click.UsageError(
            "--by needs -k: a number, or a range such as 1-3 for each group to choose from."
        )
    paths = [path for path in (flags.table_path, flags.clusters_path, "-" * flags.as_json) if path]
    if len({path if path == "-" else os.path.realpath(path) for path in paths}) < len(paths):
        raise click.UsageError("Two outputs would go to one place. Give --table and --clusters a file each.")
    if flags.clusters_path and flags.reads_pipe:
        raise click.UsageError("--clusters reads the rows twice. Save the pipe to a file.")


def _names(groups: GroupFits) -> list[str]:
    return list(groups._layout.names or (f"x{j}" for j in range(groups._d)))


def _as_object(groups: GroupFits) -> dict[str, Any]:
    rows = [dict(row) for row in groups.table]
    for own, weights, means, covs in groups._parameters():
        covs = Form.of(covs).dense(covs, weights.shape[1])
        for j, *parts in zip(own.tolist(), weights.tolist(), means.tolist(), covs.tolist(), strict=True):
            rows[j]["model"] = dict(zip(("weights", "means", "covs"), parts, strict=True))
    return {"by": groups._layout.titles, "columns": _names(groups), "groups": rows}


def _write_table(groups: GroupFits, writer: Writer) -> None:
    """``table``, and then each component's weight, means and standard deviations."""
    facts, parameters = groups._facts(), list(groups._parameters())
    titles = ["weight", *(f"{name}_{what}" for what in ("mean", "sd") for name in _names(groups))]
    most = max(weights.shape[1] for _, weights, _, _ in parameters)
    cells = np.full((len(facts["k"]), most, len(titles)), np.nan)
    for own, weights, means, covs in parameters:
        sds = np.broadcast_to(Form.of(covs).diagonals(covs) ** 0.5, means.shape)
        cells[own, : sds.shape[1]] = np.dstack([weights, means, sds])
    added = [(f"{title}_{c}", cells[:, c, j]) for c in range(most) for j, title in enumerate(titles)]
    columns = [pa.array(own, pa.string() if name == "reason" else None) for name, own in facts.items()]
    writer.write(list(facts), columns, added)


def _write_clusters(flags: Flags, groups: GroupFits, scores: Scores, writer: Writer) -> None:
    """A row whose group has no model gets empty cells."""
    added, done = {"cluster": scores.labels, "probability": scores.certainty, "log_density": scores.logpdf}, 0
    changed = ValueError("The input changed during the fit. Fit it once it is complete, or fit a copy.")

    def compute(given: Given) -> Results:
        nonlocal done
        own = slice(done, done := done + len(given.gaps))
        if done > len(scores.labels):
            raise changed
        unscored = scores.labels[own] < 0
        return Results([(name, pa.array(part[own], mask=unscored)) for name, part in added.items()])

    with flags.open_table() as table:
        copy = Copy(groups[next(iter(groups))].model, table, writer)
        copy.extend(locate(table, _names(groups)), copy.columns, compute)
    if done < len(scores.labels):
        raise changed
