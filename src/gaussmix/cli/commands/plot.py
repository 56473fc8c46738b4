"""``gaussmix plot``"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gaussmix.cli import options
from gaussmix.cli.console import counting_rows, say, say_notes
from gaussmix.cli.destination import check_destination

if TYPE_CHECKING:
    from gaussmix.data import Column
    from gaussmix.files.table import Table

_KINDS = [
    "density",
    "clusters",
    "contours",
    "regression",
    "conditioning",
    "surface",
    "pairs",
    "profiles",
    "tree",
    "lines",
    "membership",
]
_USUAL_PAIRS = 6
_MOST_NUMBERS = 1 << 23


@click.command(cls=options.ReadingCommand, short_help="Draw a model, and the rows of a table.")
@options.model_argument
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("-o", "--output", required=True, metavar="FILE", help="A .png, .svg or .pdf file.")
@click.option("--columns", multiple=True, metavar="A,B", help="The model's columns to draw: x, then y.")
@click.option(
    "--kind",
    type=click.Choice(_KINDS),
    metavar="KIND",
    help=f"{', '.join(_KINDS)}. "
    "[default: density for one column, clusters for two, else pairs; profiles for categories; lines for predictors]",
)
@click.option("--title", metavar="TEXT", help="A line above the picture.")
@options.matching_option
@options.overwrite_option
def plot(
    model_path: str,
    files: tuple[str, ...],
    output: str,
    columns: tuple[str, ...],
    kind: str | None,
    title: str | None,
    file_columns: tuple[str, ...],
    overwrite: bool,
    **dialect: Any,
) -> None:
    """Draw MODEL, over the rows of FILE if one is given.

    \b
    Examples:
      gaussmix plot model.json penguins.csv -o pairs.png
      gaussmix plot model.json penguins.csv --columns body_mass_g -o mass.svg
      gaussmix plot model.json --kind regression --columns bill_length_mm,body_mass_g -o line.pdf
    """
    import gaussmix as gx
    from gaussmix.atomic import replacing
    from gaussmix.cli.columns import columns_of, inputs_of, is_learned
    from gaussmix.errors import printable
    from gaussmix.files import Dialect, open_table

    ending = Path(output).suffix.lower()
    if ending not in (".png", ".svg", ".pdf"):
        raise click.BadParameter(f"{output!r} must end in .png, .svg or .pdf.", param_hint="-o")
    if kind in ("surface", "tree") and files:
        raise click.UsageError(f"A {kind} shows the model alone. Leave FILE out.")
    check_destination(output, [model_path, *files], overwrite)
    model = gx.load(model_path)
    if is_learned(model):
        raise ValueError("A learned model has no clusters to draw. Plot a model from gaussmix fit.")
    own, inputs = columns_of(model), inputs_of(model)
    kind = kind or ("lines" if "predictors" in model._parts.designs else None)
    chosen: Any
    if kind in ("lines", "membership"):
        if not files:
            raise click.UsageError(f"A plot of {kind} takes its range from the rows. Add FILE.")
        chosen = options.listed_columns(columns, [column.name for column in own + inputs]) or None
    else:
        kind, chosen = _kind_and_columns(kind, columns, own)
    data = {}
    if files:
        drawn = range(len(own)) if kind in ("lines", "membership") else chosen
        with open_table(files, Dialect(**dialect)) as table:
            data["data"] = _sample(
                table,
                own + inputs,
                [*drawn, *range(len(own), len(own + inputs))],
                bool(model.names),
                file_columns,
            )
        say_notes(table.notes)

    from matplotlib.figure import Figure

    import gaussmix.plot as pictures

    side = max(1.9 * len(chosen or ()), 6)
    figure = Figure((side, side) if kind == "pairs" else (7.2, 5.2), dpi=150, layout="constrained")
    getattr(pictures, kind)(model, **data, **{"columns": chosen} if kind != "tree" else {}, ax=figure)
    if title:
        figure.suptitle("\n".join(map(printable, title.split("\n"))), parse_math=False)
    with replacing(output) as file:
        figure.savefig(file, format=ending[1:])
    say(f"Saved the picture to {output}.")


def _kind_and_columns(kind: str | None, columns: tuple[str, ...], own: list[Column]) -> tuple[str, list[int]]:
    from gaussmix.cli.matching import model_positions

    chosen = model_positions(columns, [column.name for column in own])
    if not kind and (any(own[j].levels for j in chosen) or all(column.levels for column in own)):
        kind = "profiles"
    if not chosen and kind != "tree":
        offered = [j for j, column in enumerate(own) if kind == "profiles" or not column.levels]
        usual = {None: _USUAL_PAIRS, "pairs": _USUAL_PAIRS, "density": 1, "profiles": len(own)}.get(kind, 2)
        if len(chosen := offered[:usual]) < len(offered):
            say_notes([f"Drew the first {len(chosen)} of {len(offered):,} columns; --columns picks others."])
    kind = kind or {1: "density", 2: "clusters"}.get(len(chosen), "pairs")
    if any(bool(own[j].levels) != (kind == "profiles") for j in chosen):
        raise ValueError(
            "Categorical columns are drawn by themselves, with --kind profiles. Change --columns."
        )
    return kind, chosen


def _sample(table: Table, own: list[Column], chosen: list[int], named: bool, listed: tuple[str, ...]) -> Any:
    """The rows in the model's columns: all, or a uniform sample. Columns that are not drawn may be absent."""
    import numpy as np
    import pyarrow as pa

    from gaussmix.cli.columns import read
    from gaussmix.cli.matching import find_columns, spellings

    names = [column.name for column in own]
    present = spellings(table, names) if named and table.header and not listed else names
    wanted = [column for j, column in enumerate(own) if column.name in present or j in chosen]
    positions = find_columns(table, [column.name for column in wanted], named, listed)
    rng, share, done = np.random.default_rng(0), 1.0, 0
    kept: Any = None
    with counting_rows("reading", table.n_rows) as on_rows:
        for batch in table.batches(positions):
            rows = read(batch, positions, wanted, as_table=True).rows.filter(rng.random(len(batch)) < share)
            kept = rows if kept is None else pa.concat_tables([kept, rows])
            if len(kept) * len(wanted) > _MOST_NUMBERS:
                kept, share = kept.filter(rng.random(len(kept)) < 0.5), share / 2
            on_rows(done := done + len(batch))
    if len(kept) < done:
        table.notes.append(f"Drew a random {len(kept):,} of the {done:,} rows.")
    return kept
