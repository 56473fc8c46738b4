"""``gaussmix fit``"""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from gaussmix.cli import analyses, groups, options
from gaussmix.cli.console import counting_rows, in_flags, say, say_notes, voice
from gaussmix.cli.destination import check_destination, check_report

if TYPE_CHECKING:
    from gaussmix.backends import Backend
    from gaussmix.sources.base import Source

_MOST_SIZES = 1000
_SETTINGS = (
    "shape",
    "seed",
    "max_iter",
    "tol",
    "reg",
    "prior",
    "effort",
    "threads",
    "choose",
    "tails",
    "weight_kind",
)


def _sizes(_context: click.Context, _option: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    sizes: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})(?:(?:-|\.\.|:)([0-9]{1,18}))?\s*", part)
        low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= low <= high:
            raise click.BadParameter(
                f"{text!r} is not a number from 1 up (3), a range (2-6) or a list (2,4,8)."
            )
        if len(sizes) + high - low >= _MOST_SIZES:
            raise click.BadParameter(f"At most {_MOST_SIZES:,} values can be compared. List a few: 10,20,40.")
        sizes.update(range(low, high + 1))
    return sorted(sizes)


def _tails(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    """One value, or a list to choose from."""
    if text is None:
        return None
    try:
        words = [word.strip().lower() for word in text.split(",")]
        values = [None if word == "none" else word if word == "t" else float(word) for word in words]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not t, a number, or a list such as none,t,4.") from None
    return values if len(values) > 1 else values[0]


def _transform(text: str) -> Any:
    low, is_range, high = text.strip().partition("..")
    with suppress(ValueError):
        if is_range:
            return float(low or "-inf"), float(high or "inf")
    if text.strip().lower() not in ("log", "box-cox", "yeo-johnson"):
        raise click.BadParameter(
            f"{text!r} is not log, box-cox, yeo-johnson, or bounds such as 0..1 or 0..",
            param_hint="--transform",
        )
    return text.strip()


def _transforms(values: tuple[str, ...], names: list[str], fitted: list[str]) -> Any:
    """One for every numeric column, or one for each column named. A position counts the file's columns."""
    from gaussmix.data import positions

    if len(values) == 1 and "=" not in values[0]:
        return _transform(values[0])
    chosen = {}
    for some, text in options.assignments(values, names, "--transform", "log"):
        for j in positions(options.listed_columns([some], names), names, len(names)):
            if names[j] not in fitted:
                raise ValueError(f"--transform names {names[j]!r}, which is not among the columns fitted.")
            # Columns that are all of a file with no header stay without names.
            chosen[j if fitted == names else names[j]] = _transform(text)
    return chosen or None


@click.command(cls=options.ReadingCommand, short_help="Fit a mixture to a table.")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("-k", callback=_sizes, metavar="K", help="Components: 3, or 2-6 to choose. [default: 1-9]")
@click.option(
    "--covariance",
    metavar="NAME",
    help="full, tied, diag, spherical, a family such as VEV, a list, or all. [default: full for one K, else all]",
)
@click.option(
    "--shape", type=click.Choice(["any"]), help="Let clusters be bent, nested or skewed. K counts them."
)
@click.option(
    "--criterion",
    type=click.Choice(["bic", "aic", "icl", "sabic", "cv"]),
    default="bic",
    help="What to choose K by. cv is the likelihood of held-out rows. [default: bic]",
)
@click.option(
    "--choose",
    type=click.Choice(["steady", "likelihood"]),
    help="Which optimum to seek: one that shows the groups, or the likeliest. [default: steady]",
)
@options.table_options("Fit only these. [default: all numeric ones]")
@click.option(
    "--weight-kind",
    type=click.Choice(["counts", "sampling"]),
    help="Whether weights repeat rows, or only their ratios matter. [default: counts if all are whole]",
)
@click.option(
    "--categorical",
    multiple=True,
    metavar="A,B",
    help="Model these as categories. auto means those of text or true and false, and all every column.",
)
@click.option(
    "--transform",
    multiple=True,
    metavar="[A=]NAME",
    help="log, box-cox, yeo-johnson, or bounds such as 0..1: for column A, or for all. May be repeated.",
)
@click.option(
    "--labels", metavar="A", help="The column of known classes, empty where unknown. Each gets a component."
)
@click.option(
    "--covariates",
    multiple=True,
    metavar="A,B",
    help="Let these predict each row's component, by a multinomial logit.",
)
@click.option(
    "--predictors",
    multiple=True,
    metavar="A,B",
    help="Regress each component on these: a mixture of regressions.",
)
@options.errors_option
@options.variances_option
@options.censored_option
@click.option(
    "--tails",
    callback=_tails,
    metavar="t|N",
    help="Student's t components: t estimates the degrees of freedom, 4 fixes them, none,t,4 chooses.",
)
@click.option("--noise", is_flag=True, help="Add a uniform component for rows that fit no cluster.")
@click.option("--noise-density", type=float, metavar="X", help="As --noise, with this density.")
@click.option(
    "--rank",
    callback=_sizes,
    metavar="Q",
    help="For wide data: each covariance is a diagonal plus Q factors. 2,4,8 chooses among those.",
)
@click.option("--max-iter", type=click.IntRange(0), metavar="N", help="The most EM steps. [default: 1000]")
@click.option(
    "--tol",
    type=click.FloatRange(0),
    metavar="X",
    help="Stop when less log-likelihood a row is left to gain.",
)
@click.option("--reg", type=click.FloatRange(0), metavar="X", help="Add this to each variance.")
@click.option("--prior", is_flag=True, help="Steady small components with a weak prior.")
@click.option(
    "--effort",
    type=click.FloatRange(0, 1000),
    metavar="X",
    help="How hard to search for the best fit. [default: 1]",
)
@groups.group_options
@analyses.analysis_options
@click.option("--checkpoint", metavar="FILE", help="Keep the latest model here. The same command resumes.")
@click.option("--device", metavar="NAME", help="cuda, to compute on a GPU.")
@options.threads_option
def fit(
    files: tuple[str, ...],
    k: list[int] | None,
    covariance: str | None,
    criterion: str,
    output: str | None,
    report: str | None,
    as_json: bool,
    overwrite: bool,
    checkpoint: str | None,
    device: str | None,
    rank: list[int] | None,
    **rest: Any,
) -> None:
    """Fit a Gaussian mixture to the numeric columns of FILE, and print it.

    FILE is CSV or other delimited text (compressed or not), JSON lines, a workbook, an SPSS, Stata or SAS
    file, Parquet, Feather, .npy, a folder of Parquet files, or - for standard input. Rows with gaps are used.
    Unless -k is one number, the number of components and the covariance family are chosen for you.

    \b
    Examples:
      gaussmix fit penguins.csv -k 3 --exclude year
      gaussmix fit penguins.csv --exclude year -o model.json --report report.html
      gaussmix fit penguins.csv -k 3 --exclude year --categorical island,sex
      gaussmix fit penguins.csv -k 1-3 --exclude year --by species --table groups.csv
      gaussmix fit survey.sav -k 1-5 --categorical all --outcomes income --tables out.xlsx
      gaussmix fit penguins.csv -k 2 --columns bill_depth_mm --predictors bill_length_mm --covariates sex
      gaussmix fit moons.csv --shape any
      gaussmix fit pay.csv --transform income=log --transform share=0..1
      gaussmix fit survey.xlsx -k 2-6 --columns age,income --weight-column count
      gaussmix fit 'parts/*.parquet' -k 16 --covariance diag --json
    """
    import gaussmix as gx
    from gaussmix.cli.report import print_fit
    from gaussmix.sources.base import backend_for

    families = [name.strip() for name in (covariance or "full").split(",")]
    settings = {name: value for name in _SETTINGS if (value := rest.pop(name)) is not None}
    noise, density = rest.pop("noise"), rest.pop("noise_density")
    settings |= {"noise": noise if density is None else density, "progress": sys.stderr.isatty()}
    if any([rest.pop(name) for name in groups.OWN_OPTIONS]):  # noqa: C419
        settings |= {"covariance": families, "rank": rank}
        groups.fit_by(click.get_current_context().params, settings, partial(_transforms, rest["transform"]))
        return
    selects = k is None or len(k) > 1 or len(families) > 1 or families == ["all"]
    selects |= isinstance(settings.get("tails"), list) or len(rank or ()) > 1
    if checkpoint and selects:
        raise click.UsageError("--checkpoint keeps one fit. Give one -k and one --covariance.")
    asked = analyses.Analyses.taken_from(rest, k)
    check_destination(output, files, overwrite)
    check_report(report, files, output, checkpoint)
    if checkpoint:
        check_destination(checkpoint, files, overwrite=False)
    if rank:
        settings["rank"] = rank if selects else rank[0]
    backend = backend_for(None, rest["categorical"], device, settings.get("threads"))
    source, of_columns, asked = _open(
        files, asked, backend, k[0] if k else 1, ["diag"] if rank else families, **rest
    )
    settings |= of_columns
    with source:
        say_notes(source.notes)
        selection = None
        if k is None or selects:
            chosen: dict[str, Any] = {"covariance": families if covariance else "all"} | (
                {"k": k} if k else {}
            )
            selection = gx.select(source, criterion=criterion, **chosen | settings)
            result = selection.best
        else:
            result = gx.fit(source, k[0], covariance=families[0], checkpoint=checkpoint, **settings)
        say_notes(result.notes)
        if (unused := source.survey.length - source.survey.n_rows) and not result.model._parts.designs:
            say_notes([f"Skipped {unused:,} of {source.survey.length:,} rows, with no value or no weight."])
        findings, tables = (
            asked.run(result, source, settings),
            asked.tabulate(result, selection, source, settings),
        )
        worded = replace(result, notes=tuple(map(in_flags, result.notes)))
        if output is not None:
            analyses.save(worded, findings, output)
            say(f"Saved the model to {output}.")
        if report is not None:
            from gaussmix.report import write_fit

            fields = {name: field for name, field in of_columns.items() if name != "transform"}
            write_fit(selection or result, report, source, voice(findings), tables.values(), **fields)
            say(f"Wrote the report to {report}.")
    print_fit(worded, selection, as_json, findings, tables)


def _open(
    files: tuple[str, ...],
    asked: analyses.Analyses,
    backend: Backend,
    least_k: int,
    families: list[str],
    columns: tuple[str, ...],
    exclude: tuple[str, ...],
    weight_column: str | None,
    categorical: tuple[str, ...],
    transform: tuple[str, ...],
    labels: str | None,
    covariates: tuple[str, ...],
    predictors: tuple[str, ...],
    error_cov: tuple[str, ...],
    variances: tuple[str, ...],
    censored: tuple[str, ...],
    **dialect: Any,
) -> tuple[Source, Any, analyses.Analyses]:
    """The rows, and the options and analyses that name columns, as the library takes them."""
    from gaussmix.calls import Call
    from gaussmix.cli.error_bars import error_columns
    from gaussmix.data import positions
    from gaussmix.engine.rules.families import Family
    from gaussmix.files import Choice, Dialect, open_table
    from gaussmix.search.problem import require_room
    from gaussmix.sources.designs import to_read
    from gaussmix.sources.files import as_source
    from gaussmix.sources.options import row_fields

    table = open_table(files, Dialect(**dialect))
    try:
        names = table.names()

        def named(*values: str) -> list[str]:
            return [names[j] for j in positions(options.listed_columns(values, names), names, len(names))]

        sides, kinds = (
            named(*asked.outcomes) + named(*asked.relate),
            options.listed_columns(categorical, names),
        )
        codes = [one for one in kinds if one in sides]
        asked = asked._replace(outcomes=named(*asked.outcomes), relate=named(*asked.relate), codes=codes)
        kinds = [one for one in kinds if one not in sides or one in named(*covariates, *predictors)]
        fields = row_fields(
            labels=labels and named(labels)[0],
            error_cov=error_columns(error_cov, variances, names),
            covariates=named(*covariates),
            predictors=named(*predictors),
        )
        wanted, categories = to_read(
            table,
            fields,
            (named(*columns) if fields else options.listed_columns(columns, names)) or None,
            (kinds == ["auto"] and "auto" not in names) or kinds or None,
            [*named(*exclude), *named(*filter(None, [weight_column])), *sides],
        )
        choice = Choice(
            table,
            wanted,
            # The fields' columns are read, and left out of the model, either way.
            [
                one
                for one in dict.fromkeys(named(*exclude) + sides)
                if not any(one in f.columns for f in fields)
            ],
            options.listed_columns([weight_column], names)[0] if weight_column else None,
            categories,
            named(*censored),
        )
        # What cannot be fitted is refused before a long file is read.
        d = max(sum(not choice.is_categorical(j) for j in choice.columns()), 1)
        for name in ["full"] if families == ["all"] else families:
            require_room(least_k, d, Family.named(name, d).form)
        transforms = _transforms(transform, names, [names[j] for j in choice.columns()])
        with counting_rows("reading", table.n_rows) as on_rows:
            source = as_source(table, choice, backend, on_rows)
        vars(source)["_call"] = Call("open_files", list(files), dialect)
        return source, {"transform": transforms} | {field.option: field for field in fields}, asked
    except BaseException:
        table.close()
        raise
