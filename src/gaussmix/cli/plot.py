"""``gaussmix plot``"""

from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

import gaussmix as gx
from gaussmix.atomic import replacing
from gaussmix.cli.columns import (
    columns_of,
    find_columns,
    inputs_of,
    is_learned,
    listed,
    listed_positions,
    names_of,
    spellings,
)
from gaussmix.cli.console import counting_rows, say, say_notes
from gaussmix.cli.flags import Flags
from gaussmix.cli.rows import read
from gaussmix.data import Column
from gaussmix.errors import printable

_USUAL_PAIRS = 6
_MOST_NUMBERS = 1 << 23


def main(flags: Flags) -> None:
    ending, kind = Path(flags.output).suffix.lower(), flags.kind
    if ending not in (".png", ".svg", ".pdf"):
        raise click.BadParameter(f"{flags.output!r} must end in .png, .svg or .pdf.", param_hint="-o")
    if kind in ("surface", "tree") and flags.files:
        raise click.UsageError(f"A {kind} shows the model alone. Leave FILE out.")
    flags.check_output(flags.output)
    model: Any = gx.load(flags.model_path)
    if is_learned(model):
        raise ValueError("A learned model has no clusters to draw. Plot a model from gaussmix fit.")
    own, inputs = columns_of(model), inputs_of(model)
    kind = kind or ("lines" if "predictors" in model._parts.designs else None)
    if kind in ("lines", "membership"):
        if not flags.files:
            raise click.UsageError(f"A plot of {kind} takes its range from the rows. Add FILE.")
        chosen, needed = listed(flags.columns, names_of(own + inputs)), own + inputs
    else:
        kind, chosen = _kind_and_columns(kind, listed_positions(flags.columns, names_of(own)), own)
        needed = [own[j] for j in chosen] + inputs
    options = {} if kind == "tree" else {"columns": chosen or None}
    if flags.files:
        options["data"] = _sample(flags, own + inputs, names_of(needed), bool(model.names))
    side = max(1.9 * len(chosen), 6)
    figure = Figure((side, side) if kind == "pairs" else (7.2, 5.2), dpi=150, layout="constrained")
    getattr(gx.plot, kind)(model, **options, ax=figure)
    if flags.title:
        figure.suptitle("\n".join(map(printable, flags.title.split("\n"))), parse_math=False)
    with replacing(flags.output) as file:
        figure.savefig(file, format=ending[1:])
    say(f"Saved the picture to {flags.output}.")


def _kind_and_columns(kind: str | None, chosen: list[int], own: list[Column]) -> tuple[str, list[int]]:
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


def _sample(flags: Flags, columns: list[Column], needed: list[str], named: bool) -> Any:
    """The rows in the model's columns: all, or a uniform sample. Columns that are not ``needed`` may be absent."""
    rng, share, done = np.random.default_rng(0), 1.0, 0
    kept: Any = None
    with flags.open_table() as table, counting_rows("reading", table.n_rows) as on_rows:
        if named and table.header and not flags.file_columns:
            present = spellings(table, names_of(columns))
            columns = [column for column in columns if column.name in present or column.name in needed]
        positions = find_columns(table, names_of(columns), named, flags.file_columns)
        for batch in table.batches(positions):
            rows = read(batch, dict(zip(positions, columns, strict=True)), as_table=True).rows
            rows = rows.filter(rng.random(len(batch)) < share)
            kept = rows if kept is None else pa.concat_tables([kept, rows], promote_options="permissive")
            if len(kept) * len(columns) > _MOST_NUMBERS:
                kept, share = kept.filter(rng.random(len(kept)) < 0.5), share / 2
            on_rows(done := done + len(batch))
    say_notes(table.notes + [f"Drew a random {len(kept):,} of the {done:,} rows."] * (len(kept) < done))
    return kept
