"""``gaussmix learn``"""

import sys
import warnings
from typing import Any

import click

from gaussmix.cli import options
from gaussmix.cli.console import in_flags, say, voice
from gaussmix.cli.destination import check_destination, check_report, is_stream


@click.command(cls=options.ReadingCommand, short_help="Learn one model of a whole table.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@options.table_options("Learn only these. [default: all but identifiers and free text]")
@click.option(
    "--target", "targets", multiple=True, metavar="A", help="Spend the effort on predicting this column."
)
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="A=KIND",
    help="Overrule a column's kind: continuous, rounded, count, boolean, categorical, date or ignore.",
)
@click.option(
    "--effort",
    type=click.FloatRange(0, 100, min_open=True),
    default=1.0,
    metavar="X",
    help="More mixtures, and more rows of a large file. [default: 1]",
)
@options.threads_option
def learn(
    files: tuple[str, ...],
    columns: tuple[str, ...],
    exclude: tuple[str, ...],
    weight_column: str | None,
    targets: tuple[str, ...],
    kinds: tuple[str, ...],
    output: str | None,
    report: str | None,
    as_json: bool,
    overwrite: bool,
    effort: float,
    seed: int,
    threads: int | None,
    **dialect: Any,
) -> None:
    """Learn a model of the numbers, counts, categories and dates in FILE, and print each column's kind.

    There is nothing to choose. The model fills gaps, predicts any column from the others, finds odd
    rows and draws new ones. It has no clusters: for those, use `gaussmix fit`.

    \b
    Examples:
      gaussmix learn penguins.csv -o model.json --report report.html
      gaussmix impute model.json penguins.csv -o filled.csv
      gaussmix learn penguins.csv --target body_mass_g -o mass.json
      gaussmix learn survey.xlsx --exclude comment --kind region=categorical -o model.json
    """
    import gaussmix as gx
    from gaussmix.cli.report import print_learned, with_notes
    from gaussmix.files import Dialect, open_table
    from gaussmix.learning.sampling import Request

    check_destination(output, files, overwrite)
    check_report(report, files, output)
    if report is not None and any(map(is_stream, files)):
        raise ValueError(
            "--report reads the table a second time, so it cannot take a pipe. Save it to a file."
        )
    reading = Dialect(**dialect)
    spared = ",".join(exclude + kinds).split(",")
    reading.on_width = Request(columns or None, spared, {}, None).check_width
    with open_table(files, reading) as table, warnings.catch_warnings():
        warnings.simplefilter("ignore", gx.InputWarning)  # they are the model's notes too
        names = table.names()
        pairs = options.assignments(kinds, names, "--kind", "categorical")
        model = gx.learn(
            table,
            target=options.listed_columns(targets, names) or None,
            columns=options.listed_columns(columns, names) or None,
            exclude=options.listed_columns(exclude, names),
            kinds={one: kind for some, kind in pairs for one in options.listed_columns([some], names)},
            sample_weight=weight_column,
            effort=effort,
            seed=seed,
            threads=threads,
            progress=sys.stderr.isatty(),
        )
    worded = with_notes(model, map(in_flags, model.notes))
    if output is not None:
        worded.save(output)
    if report is not None:
        from gaussmix.learning.report import write_learned

        with open_table(files, Dialect(**dialect)) as table:
            write_learned(model, report, table, voice())
        say(f"Wrote the report to {report}.")
    print_learned(worded, as_json)
    say(f"Saved the model to {output}." if output else "To keep the model, add -o model.json.")
