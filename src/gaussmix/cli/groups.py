"""``gaussmix fit --by``: a mixture for each group of rows."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import click

from gaussmix.cli.console import counting_rows, print_json, say, say_notes
from gaussmix.cli.destination import Destination, is_stream
from gaussmix.cli.options import listed_columns

if TYPE_CHECKING:
    from gaussmix.files import Dialect
    from gaussmix.files.writers import Writer
    from gaussmix.fitting.grouped.result import GroupFits
    from gaussmix.stats import Scores

OWN_OPTIONS = ("by", "table_path", "clusters_path")
# Any other flag is refused, so that a new one cannot be ignored.
_TAKEN = (
    *OWN_OPTIONS,
    "files",
    "k",
    "columns",
    "exclude",
    "weight_column",
    "as_json",
    "overwrite",
    "noise_density",
)
_REMEDIES = {
    "output": "To save the groups' parameters, use --table FILE.",
    "criterion": "Groups choose by BIC. Leave it out.",
}
_SHOWN = 40


def group_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--clusters", "clusters_path", metavar="FILE", help="With --by, write the rows with their clusters."
    )(command)
    command = click.option(
        "--table", "table_path", metavar="FILE", help="With --by, write a row of results for each group."
    )(command)
    return click.option(
        "--by", multiple=True, metavar="A,B", help="Fit each group of rows that agree in these columns."
    )(command)


def fit_by(given: dict[str, Any], settings: dict[str, Any], transforms: Callable[..., Any]) -> None:
    """``given`` is all of the command's parameters, and ``settings`` the keywords that they make."""
    from gaussmix.errors import InputWarning
    from gaussmix.files import Dialect, open_table
    from gaussmix.files.writers import writing
    from gaussmix.fitting.grouped.api import fit_keyed
    from gaussmix.fitting.grouped.api import group_options as parsed
    from gaussmix.fitting.grouped.reading import read_table

    of_file = [field.name for field in fields(Dialect) if field.init]
    _refuse(given, [*of_file, *settings, "transform"])
    files, dialect = given["files"], Dialect(**{name: given[name] for name in of_file})
    options = parsed(None, given["k"], settings)
    with ExitStack() as stack:
        # A file that cannot be written is refused before the fit, and neither appears unless both are complete.
        writers = {path: stack.enter_context(writing(to)) for path, to in _destinations(given).items()}
        with open_table(files, dialect) as table, counting_rows("reading", table.n_rows) as on_rows:
            by, columns, exclude, weight = (
                listed_columns([own] if isinstance(own, str) else own or (), table.names())
                for own in map(given.get, ("by", "columns", "exclude", "weight_column"))
            )
            keyed = read_table(table, by, columns or None, exclude, weight[0] if weight else None, on_rows)
            transform = transforms(table.names(), list(keyed.layout.names or table.names()))
        say_notes(keyed.notes)
        groups = fit_keyed(keyed, replace(options, transform=transform))
        say_notes(groups.notes)
        if not groups:
            raise ValueError("No group could be fitted. Check that --by names columns whose values recur.")
        if path := given["table_path"]:
            _write_table(groups, writers[path])
        if path := given["clusters_path"]:
            with warnings.catch_warnings(action="ignore", category=InputWarning):  # the fit has said it all
                scores = groups._scores(keyed)
            _write_clusters(groups, scores, files, dialect, writers[path])
    for path in writers:
        if path != "-":
            say(
                f"Wrote the {'groups' if path == given['table_path'] else 'rows and their clusters'} to {path}."
            )
    if given["as_json"]:
        print_json(_as_object(groups))
    elif "-" not in writers:
        print(groups.summary(_SHOWN))


def _refuse(given: dict[str, Any], taken: list[str]) -> None:
    context = click.get_current_context()
    if not given["by"]:
        raise click.UsageError(
            "--table and --clusters need --by. For one model, use -o and then gaussmix predict."
        )
    for option in context.command.params:
        is_given = (
            context.get_parameter_source(name := str(option.name)) is click.core.ParameterSource.COMMANDLINE
        )
        if is_given and name not in (*_TAKEN, *taken) and (name, given[name]) != ("criterion", "bic"):
            raise click.UsageError(
                f"{option.opts[-1]} does not go with --by. {_REMEDIES.get(name, 'Leave it out.')}"
            )
    if given["k"] is None:
        raise click.UsageError(
            "--by needs -k: a number, or a range such as 1-3 from which each group chooses."
        )


def _destinations(given: dict[str, Any]) -> dict[str, Destination]:
    paths = [path for path in (given["table_path"], given["clusters_path"]) if path]
    paths += ["-"] * given["as_json"]
    if len({path if path == "-" else os.path.realpath(path) for path in paths}) < len(paths):
        raise click.UsageError("Two outputs would go to one place. Give --table and --clusters a file each.")
    if given["clusters_path"] and any(map(is_stream, given["files"])):
        raise click.UsageError(
            "--clusters reads the rows twice, which a pipe does not allow. Save them to a file."
        )
    found = {
        path: Destination(None if path == "-" else path, False, False, given["overwrite"])
        for path in paths[: len(paths) - given["as_json"]]
    }
    for to in found.values():
        to.check(given["files"])
    return found


def _names(groups: GroupFits) -> list[str]:
    return list(groups._layout.names or (f"x{j}" for j in range(groups._d)))


def _as_object(groups: GroupFits) -> dict[str, Any]:
    from gaussmix.covariance import Form

    rows = [dict(row) for row in groups.table]
    for own, weights, means, covs in groups._parameters():
        covs = Form.of(covs).dense(covs, weights.shape[1])
        for j, *parts in zip(own.tolist(), weights.tolist(), means.tolist(), covs.tolist(), strict=True):
            rows[j]["model"] = dict(zip(("weights", "means", "covs"), parts, strict=True))
    return {"by": groups._layout.titles, "columns": _names(groups), "groups": rows}


def _write_table(groups: GroupFits, writer: Writer) -> None:
    """``table``, and then each component's weight, means and standard deviations."""
    import numpy as np
    import pyarrow as pa

    from gaussmix.covariance import Form

    facts, parameters = groups._facts(), list(groups._parameters())
    titles = ["weight", *(f"{name}_{what}" for what in ("mean", "sd") for name in _names(groups))]
    most = max(weights.shape[1] for _, weights, _, _ in parameters)
    cells = np.full((len(facts["k"]), most, len(titles)), np.nan)
    for own, weights, means, covs in parameters:
        sds = np.broadcast_to(Form.of(covs).diagonals(covs) ** 0.5, means.shape)
        cells[own, : sds.shape[1]] = np.dstack([weights, means, sds])
    added = [
        (f"{title}_{c}", pa.array(cells[:, c, j], from_pandas=True))
        for c in range(most)
        for j, title in enumerate(titles)
    ]
    columns = [
        pa.chunked_array([pa.array(own, pa.string() if name == "reason" else None)])
        for name, own in facts.items()
    ]
    writer.expect(len(cells))
    writer.write(list(facts), columns, added)


def _write_clusters(
    groups: GroupFits, scores: Scores, files: list[str], dialect: Dialect, writer: Writer
) -> None:
    """A row whose group has no model gets empty cells."""
    import pyarrow as pa

    from gaussmix.cli.columns import Given, columns_of
    from gaussmix.cli.rows import Copy, Results
    from gaussmix.files import open_table
    from gaussmix.files.choice import locate

    added, done = {"cluster": scores.labels, "probability": scores.certainty, "log_density": scores.logpdf}, 0
    changed = ValueError("The input changed during the fit. Fit it once it is complete, or fit a copy.")

    def compute(given: Given) -> Results:
        nonlocal done
        own, done = slice(done, done + len(given.gaps)), done + len(given.gaps)
        if done > len(scores.labels):
            raise changed
        return Results(
            [(name, pa.array(part[own], mask=scores.labels[own] < 0)) for name, part in added.items()]
        )

    model = groups[next(iter(groups))].model
    with open_table(files, dialect) as table:
        copy = Copy(model, columns_of(model), table, writer, (), (), {})
        copy.extend(locate(table, _names(groups)), copy.columns, compute)
    if done < len(scores.labels):
        raise changed
