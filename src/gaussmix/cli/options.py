"""Arguments and options that several commands share."""

import functools
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from gaussmix._platform import CLOSED_PIPE
from gaussmix.cli.console import in_flags, say_notes
from gaussmix.cli.destination import Destination

Callback = TypeVar("Callback", bound=Callable[..., Any])


class _FileOption(click.Option):
    """One of the fields of a ``Dialect``."""


class Command(click.Command):
    """Words the library's errors and warnings with this command's flags."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = ["gaussmix", self.name, *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say_notes([message], "Warning")
                return super().invoke(ctx)
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            raise click.exceptions.Exit(CLOSED_PIPE) from None
        except ValueError as error:
            raise ValueError(in_flags(error)) from error


class ReadingCommand(Command):
    """A command that reads a table. It gets the options for that, under a heading of their own."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.params += [
            _FileOption(
                ["--delimiter"], metavar="CHAR", help="What separates cells: a character, tab or space."
            ),
            _FileOption(["--decimal"], metavar="CHAR", help="The decimal mark: a point or a comma."),
            _FileOption(["--encoding"], metavar="NAME", help="The text's encoding, such as cp1250."),
            _FileOption(
                ["--header/--no-header"], default=None, help="Whether the first line names the columns."
            ),
            _FileOption(["--skip-rows"], type=click.IntRange(0), metavar="N", help="Lines above the table."),
            _FileOption(
                ["--skip-line", "skip_lines"],
                type=click.IntRange(1),
                multiple=True,
                metavar="N",
                help="Leave out line N, counted from 1. May be repeated.",
            ),
            _FileOption(
                ["--missing"],
                multiple=True,
                metavar="TEXT",
                help="Read this as a gap too, such as -999. For one column: q1=8,9.",
            ),
            _FileOption(["--sheet"], metavar="NAME", help="The sheet of a workbook."),
        ]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        for title, of_file in ("Options", False), ("How to read the file (worked out where not given)", True):
            chosen = [option for option in flags if isinstance(option, _FileOption) == of_file]
            with formatter.section(title):
                formatter.write_dl([record for option in chosen if (record := option.get_help_record(ctx))])


model_argument = click.argument("model_path", metavar="MODEL")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Let the output replace an input.")
threads_option = click.option("--threads", type=click.IntRange(1), metavar="N", help="[default: all cores]")
matching_option = click.option(
    "--file-columns",
    multiple=True,
    metavar="A,B",
    help="The file's columns that stand for the model's, in order, if their names differ.",
)
censored_option = click.option(
    "--censored", multiple=True, metavar="A,B", help="Take cells such as <85 and >1000 in these as limits."
)


def seed_option(default: int | None) -> Callable[[Callback], Callback]:
    explained = "The same seed gives the same result."
    return click.option("--seed", type=click.IntRange(0), metavar="N", default=default, help=explained)


def _model_file(_context: click.Context, _option: click.Parameter, path: str | None) -> str | None:
    if path == "-":
        raise click.UsageError("The model needs a file: -o model.json. To print it, use --json.")
    if path and path.lower().endswith((".zst", ".lz4", ".bz2", ".xz", ".zip")):
        say_notes([f"{path} will not be compressed: only a name that ends in .gz is."], "Warning")
    return path


def table_options(about_columns: str) -> Callable[[Callback], Callback]:
    """What the commands that make a model have in common."""
    shared = [
        click.option("--columns", multiple=True, metavar="A,B", help=about_columns),
        click.option("--exclude", multiple=True, metavar="A,B", help="Leave these columns out."),
        click.option("--weight-column", metavar="NAME", help="The column of counts, or of sampling weights."),
        click.option("--keep-totals", is_flag=True, help="Use a row that looks like a totals row."),
        click.option("-o", "--output", metavar="FILE", callback=_model_file, help="Save the model, as JSON."),
        click.option("--report", metavar="FILE", help="Write a report to hand over, as one HTML page."),
        json_option,
        overwrite_option,
        seed_option(0),
    ]
    return lambda command: functools.reduce(lambda inner, option: option(inner), reversed(shared), command)


def row_output_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets these as one ``Destination``, called ``to``."""

    @functools.wraps(command)
    def gathered(output: str | None, as_json: bool, verbatim: bool, overwrite: bool, **rest: Any) -> None:
        command(to=Destination(None if output == "-" else output, as_json, verbatim, overwrite), **rest)

    output = click.option(
        "-o",
        "--output",
        metavar="FILE",
        help="Write .csv, .tsv, .xlsx, .jsonl, .parquet, .feather, .sav or .dta. Add .gz or .zst to compress.",
    )
    lines = click.option("--json", "as_json", is_flag=True, help="Write one JSON object a row, not CSV.")
    verbatim = click.option(
        "--verbatim",
        is_flag=True,
        help="In CSV, do not guard text that a spreadsheet would run, such as =A1.",
    )
    return output(lines(verbatim(overwrite_option(gathered))))


errors_option = click.option(
    "--errors",
    "error_cov",
    multiple=True,
    metavar="[A=]SD,...",
    help="The columns of standard deviations: one for each numeric column in order, or A=SD for some.",
)
variances_option = click.option(
    "--error-cov", "variances", multiple=True, metavar="[A=]VAR,...", help="As --errors, with variances."
)


def listed_columns(values: Sequence[str], names: Sequence[str]) -> list[str | int]:
    """Split ``a,b``, unless a column is called that. Digits that name no column are a position."""
    known = set(names)
    parts = [part for value in values for part in ([value] if value in known else value.split(","))]
    parts = [part if part in known else part.strip() for part in parts]
    return [int(part) if part not in known and re.fullmatch("-?[0-9]+", part) else part for part in parts]


def assignments(
    values: Sequence[str], names: Sequence[str], flag: str, example: str
) -> list[tuple[str, str]]:
    """Split ``a=1`` and ``a=1,b=2``. A name or a value may itself hold a comma or an equals sign."""
    pairs = []
    for value in values:
        parts = value.split(",")
        whole = value.rpartition("=")[0] in names or not all("=" in part for part in parts)
        for part in [value] if whole else parts:
            name = max((name for name in names if part.startswith(f"{name}=")), key=len, default=None)
            if not (name := name or part.partition("=")[0]) or name == part:
                raise ValueError(
                    f"{flag} needs a column and a value, as in {names[0]}={example}, not {part!r}."
                )
            pairs.append((name, part[len(name) + 1 :]))
    return pairs
