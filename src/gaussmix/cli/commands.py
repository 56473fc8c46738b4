"""The commands' arguments and help. Each command's work is ``main`` in the module of its name.

That module is imported only when the command runs, so that ``--help`` is quick.
"""

import re
import warnings
from importlib import import_module
from typing import Any

import click
from click import Argument, BadParameter, Choice, FloatRange, IntRange, Option

from gaussmix._platform import CLOSED_PIPE
from gaussmix.cli.console import in_flags, say_notes

_MOST_SIZES = 1000
_PLOTS = (
    "density, clusters, contours, regression, conditioning, surface, pairs, profiles, tree, lines, membership"
)


class Command(click.Command):
    """Lists its options under headings, and words the library's errors and warnings with its own flags."""

    def __init__(
        self, name: str, summary: str, text: str, arguments: list[Argument], sections: dict[str, list[Option]]
    ) -> None:
        options = [option for section in sections.values() for option in section]
        super().__init__(name, params=[*arguments, *options], help=text, short_help=summary)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, options in self.sections.items():
            with formatter.section(title):
                formatter.write_dl([record for option in options if (record := option.get_help_record(ctx))])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["command"] = ["gaussmix", self.name, *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        """``ctx.obj``, if there is one, prepares the process before any library is loaded."""
        if ctx.obj:
            ctx.obj()
        from gaussmix.cli.flags import Flags

        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say_notes([message], "Warning")
                import_module(f"gaussmix.cli.{self.name}").main(Flags(**ctx.params))
        except BrokenPipeError:  # the reader has seen enough, as `head` does
            raise click.exceptions.Exit(CLOSED_PIPE) from None
        except ValueError as error:
            raise ValueError(in_flags(error)) from error


class _ValueOption(Option):
    def get_help_extra(self, ctx: click.Context) -> Any:
        """The help gives its defaults in words, and a range matters only once it is left."""
        return {"required": "required"} if self.required else {}


def _option(names: str, metavar: str, text: str, **more: Any) -> Option:
    """``names`` are the flags, and then the library's word for it where that differs."""
    return _ValueOption(names.split(), metavar=metavar, help=text, **more)


def _flag(names: str, text: str, **more: Any) -> Option:
    return Option(names.split(), is_flag=True, help=text, **more)


def _several(names: str, text: str, metavar: str = "A,B") -> Option:
    return _option(names, metavar, text, multiple=True)


def _count(names: str, least: int, text: str, **more: Any) -> Option:
    return _option(names, "N", text, type=IntRange(least), **more)


def _choice(names: str, choices: str, text: str) -> Option:
    return _option(names, choices, text, type=Choice(choices.split("|")))


def _sizes(text: str) -> list[int]:
    sizes: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})(?:(?:-|\.\.|:)([0-9]{1,18}))?\s*", part)
        low, high = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= low <= high:
            raise BadParameter(f"{text!r} is not a number from 1 up (3), a range (2-6) or a list (2,4,8).")
        if len(sizes) + high - low >= _MOST_SIZES:
            raise BadParameter(f"At most {_MOST_SIZES:,} values can be compared. List a few: 10,20,40.")
        sizes.update(range(low, high + 1))
    return sorted(sizes)


def _tails(text: str) -> Any:
    """One value, or a list to choose from."""
    try:
        words = [word.strip().lower() for word in text.split(",")]
        values = [None if word == "none" else word if word == "t" else float(word) for word in words]
    except ValueError:
        raise BadParameter(f"{text!r} is not t, a number, or a list such as none,t,4.") from None
    return values if len(values) > 1 else values[0]


def _clusters(text: str) -> int | str:
    if text != "auto" and not re.fullmatch("0*[1-9][0-9]{0,8}", text):
        raise BadParameter(f"{text!r} is not auto, or a number of clusters from 1 up.")
    return text if text == "auto" else int(text)


def _quantiles(text: str) -> list[float]:
    try:
        levels = [] if text == "none" else list(dict.fromkeys(map(float, text.split(","))))
        if all(0 < level < 1 for level in levels):
            return levels
    except ValueError:
        pass
    raise BadParameter(f"{text!r} is not a list of numbers between 0 and 1, such as 0.025,0.975.")


def _model_file(path: str) -> str:
    if path == "-":
        raise BadParameter("The model needs a file: -o model.json. To print it, use --json.")
    if path.lower().endswith((".zst", ".lz4", ".bz2", ".xz", ".zip")):
        say_notes([f"{path} will not be compressed: only a name that ends in .gz is."], "Warning")
    return path


_MODEL = Argument(["model_path"], metavar="MODEL")
_FILES = Argument(["files"], metavar="FILE...", nargs=-1, required=True)
_ANY_FILES = Argument(["files"], metavar="[FILE]...", nargs=-1)

_JSON = _flag("--json as_json", "Print JSON, for scripts.")
_OVERWRITE = _flag("--overwrite", "Let the output replace an input.")
_THREADS = _count("--threads", 1, "Use at most N cores. [default: all]")
_FIT_SEED = _count("--seed", 0, "The same seed gives the same model. [default: 0]", default=0)
_DRAW_SEED = _count("--seed", 0, "The same seed gives the same draws. [default: new ones each time]")
_CENSORED = _several("--censored", "Take cells such as <85 and >1000 in these columns as limits.")
_MATCHING = _several(
    "--file-columns", "The file's columns that stand for the model's, in order, if their names differ."
)
_ERRORS = [
    _several(
        "--errors error_cov",
        "The columns of measurement errors, as standard deviations: one for each numeric column in order, "
        "or A=SD for some.",
        "[A=]SD,...",
    ),
    _several("--error-cov variances", "As --errors, with variances.", "[A=]VAR,..."),
]
_TABLE = [
    _several("--exclude", "Leave these columns out."),
    _option("--weight-column", "A", "The column of counts, or of sampling weights."),
]
_MODEL_OUTPUT = [
    _option("-o --output", "FILE", "Save the model, as JSON.", type=_model_file),
    _option("--report", "FILE", "Write a report to hand over, as one HTML page."),
    _JSON,
    _OVERWRITE,
]
_ROW_OUTPUT = [
    _option(
        "-o --output",
        "FILE",
        "Write .csv, .tsv, .xlsx, .jsonl, .parquet, .feather, .sav or .dta. Add .gz or .zst to compress. "
        "[default: standard output]",
    ),
    _flag("--json json_lines", "Write one JSON object a row, not CSV."),
    _flag("--verbatim", "In CSV, do not guard text that a spreadsheet would run, such as =A1."),
    _OVERWRITE,
]
_HOW_TO_READ = "How to read the file (worked out where not given)"
_KEEP_TOTALS = _flag("--keep-totals", "Use a row that looks like a totals row.")
_READING = [
    _option("--delimiter", "CHAR", "What separates cells: a character, tab or space."),
    _option("--decimal", "CHAR", "The decimal mark: a point or a comma."),
    _option("--encoding", "NAME", "The text's encoding, such as cp1250."),
    _flag("--header/--no-header", "Whether the first line names the columns.", default=None),
    _count("--skip-rows", 0, "The number of lines above the table."),
    _count("--skip-line skip_lines", 1, "Leave out line N, counted from 1. May be repeated.", multiple=True),
    _several("--missing", "Read this as a gap too, such as -999. For one column: q1=8,9.", "TEXT"),
    _option("--sheet", "NAME", "The sheet of a workbook."),
]

_FIT_MODEL = [
    _option("-k", "K", "Components: 3, or 2-6 to choose. [default: 1-9]", type=_sizes),
    _option(
        "--covariance",
        "NAME",
        "full, tied, diag, spherical, a family such as VEV, a list, or all. [default: full for one K, else all]",
    ),
    _option(
        "--criterion",
        "NAME",
        "Choose K by bic, aic, icl, sabic, or cv, the likelihood of held-out rows. [default: bic]",
        type=Choice(["bic", "aic", "icl", "sabic", "cv"]),
        default="bic",
    ),
    _choice("--shape", "any", "Let clusters be bent, nested or skewed. K then counts clusters."),
    _option(
        "--tails",
        "t|N",
        "Student's t components: t estimates the degrees of freedom, 4 fixes them, none,t,4 chooses.",
        type=_tails,
    ),
    _flag("--noise", "Add a uniform component for rows that fit no cluster."),
    _option("--noise-density", "X", "As --noise, with this density.", type=float),
    _option(
        "--rank", "Q", "For wide data: covariances are a diagonal plus Q factors. 2,4,8 chooses.", type=_sizes
    ),
    _option("--reg", "X", "Add this to each variance.", type=FloatRange(0)),
    _flag("--prior", "Put a weak prior on the components, which keeps small ones from collapsing."),
]
_FIT_COLUMNS = [
    _several("--columns", "Fit only these. [default: all numeric ones]"),
    *_TABLE,
    _choice(
        "--weight-kind",
        "counts|sampling",
        "Whether weights repeat rows, or only their ratios matter. [default: counts if all are whole]",
    ),
    _several(
        "--categorical",
        "Model these as categories. auto means those of text or true and false, and all means every column.",
    ),
    _several(
        "--transform",
        "log, box-cox, yeo-johnson, or bounds such as 0..1: for column A, or for all. May be repeated.",
        "[A=]NAME",
    ),
    _option("--labels", "A", "The column of known classes, empty where unknown. Each gets a component."),
    _several("--covariates", "Let these predict each row's component, by a multinomial logit."),
    _several("--predictors", "Regress each component on these: a mixture of regressions."),
    *_ERRORS,
    _CENSORED,
]
_ANALYSES = [
    _option(
        "--merge", "auto|N", "Merge overlapping components into clusters, for predict too.", type=_clusters
    ),
    _count("--stability", 1, "Fit N resamples, such as 100, and say how often each cluster comes back."),
    _count("--test", 1, "Test K against K + 1 by likelihood ratio, with N resamples such as 499."),
    _flag("--estimates", "Print the tables for a paper: each K, parameters with intervals, classification."),
    _option(
        "--tables", "FILE", "As --estimates, and save each: out.xlsx gives out-estimates.xlsx and so on."
    ),
    _several("--outcomes", "Leave these out of the fit, and compare the classes in them."),
    _several("--relate", "Leave these out of the fit, and regress the classes on them (three steps)."),
    _count(
        "--resamples",
        0,
        "Take the tables' standard errors from N bootstrap resamples. 0 avoids it if possible.",
    ),
]
_GROUPS = [
    _several("--by", "Fit each group of rows that agree in these columns."),
    _option("--table table_path", "FILE", "With --by, write a row of results for each group."),
    _option("--clusters clusters_path", "FILE", "With --by, write the rows with their clusters."),
]
_SEARCH = [
    _option("--effort", "X", "How hard to search for the best fit. [default: 1]", type=FloatRange(0, 1000)),
    _choice(
        "--choose",
        "steady|likelihood",
        "Seek the optimum that a penalised search finds, or the likeliest. [default: steady]",
    ),
    _count("--max-iter", 0, "The most EM steps. [default: 1000]"),
    _option(
        "--tol", "X", "Stop when less than X a row is left to gain in log-likelihood.", type=FloatRange(0)
    ),
    _FIT_SEED,
    _option("--checkpoint", "FILE", "Keep the latest model here. The same command resumes."),
    _option("--device", "NAME", "cuda, to compute on a GPU."),
    _THREADS,
]
FIT = Command(
    "fit",
    "Fit a mixture to a table.",
    """Fit a Gaussian mixture to the numeric columns of FILE, and print it.

    FILE is CSV or other delimited text (compressed or not), JSON lines, a workbook, an SPSS, Stata or SAS
    file, Parquet, Feather, .npy, a folder of Parquet files, or - for standard input. Rows with gaps are used.
    Unless -k is one number, the number of components and the covariance family are chosen for you.

    \b
    Examples:
      gaussmix fit penguins.csv -k 3 --exclude year
      gaussmix fit penguins.csv --exclude year -o model.json --report out.html
      gaussmix fit penguins.csv -k 3 --exclude year --categorical island,sex
      gaussmix fit penguins.csv -k 1-3 --exclude year --by species
      gaussmix fit survey.sav -k 1-5 --categorical all --tables out.xlsx
      gaussmix fit pay.csv -k 2 --columns wage --predictors age --covariates sex
      gaussmix fit pay.csv --transform income=log --transform share=0..1
      gaussmix fit moons.csv --shape any
      gaussmix fit 'parts/*.parquet' -k 16 --covariance diag --json
    """,
    [_FILES],
    {
        "The model": _FIT_MODEL,
        "Columns (by name, or by position from 0)": _FIT_COLUMNS,
        "Output": _MODEL_OUTPUT,
        "After the fit": _ANALYSES,
        "A mixture for each group": _GROUPS,
        "The search": _SEARCH,
        _HOW_TO_READ: [*_READING, _KEEP_TOTALS],
    },
)

_LEARNING = [
    _several("--target targets", "Spend the effort on predicting this column.", "A"),
    _several("--columns", "Learn only these. [default: all but identifiers and free text]"),
    *_TABLE,
    _several(
        "--kind kinds",
        "Overrule a column's kind: continuous, rounded, count, boolean, categorical, date or ignore.",
        "A=KIND",
    ),
    _option(
        "--effort",
        "X",
        "Above 1, fit more mixtures, and use more rows of a large file. [default: 1]",
        type=FloatRange(0, 100, min_open=True),
        default=1.0,
    ),
    _FIT_SEED,
    _THREADS,
]
LEARN = Command(
    "learn",
    "Learn one model of a whole table.",
    """Learn a model of the numbers, counts, categories and dates in FILE, and print each column's kind.

    There is nothing to choose. The model fills gaps, predicts any column from the others, finds odd
    rows and draws new ones. It has no clusters: for those, use `gaussmix fit`.

    \b
    Examples:
      gaussmix learn penguins.csv -o model.json --report report.html
      gaussmix learn penguins.csv --target body_mass_g -o mass.json
      gaussmix learn survey.xlsx --exclude comment --kind region=categorical
    """,
    [_FILES],
    {"Options": _LEARNING, "Output": _MODEL_OUTPUT, _HOW_TO_READ: [*_READING, _KEEP_TOTALS]},
)

SHOW = Command(
    "show",
    "Print a saved model.",
    """Print MODEL's components, as mean ± standard deviation, and the record of its fit if it has one.

    For a learned model, print what was decided about each column.

    \b
    Examples:
      gaussmix show model.json
      gaussmix show model.json --json | jq .weights
    """,
    [_MODEL],
    {"Options": [_flag("--covariances", "Print each component's covariance matrix too."), _JSON]},
)

_PREDICTING = [
    _flag("--probabilities", "Add the probability of every cluster."),
    _flag("--explain", "Add each row's oddest cell. A learned model always does."),
    *_ERRORS,
    _flag("--denoise", "With --errors, add each error-free value and its standard deviation."),
    _CENSORED,
    _MATCHING,
]
PREDICT = Command(
    "predict",
    "Give each row its cluster, or its outlier score.",
    """Copy the rows of FILE, adding each one's cluster, that cluster's probability and its log density.

    Clusters count from 0, and -1 is noise. A low log density marks an unusual row. A row with gaps is judged by the
    values that it has. A model from `gaussmix fit --merge` adds the merged cluster and its probability too.

    A model from `gaussmix learn` has no clusters. It adds an outlier score, which is about 0 for a
    typical row, and names the oddest cell. If it was learned with a --target, it first adds the prediction, and
    its probability or 90% interval. FILE need not have the target.

    \b
    Examples:
      gaussmix predict model.json penguins.csv -o clusters.csv
      zcat new.csv.gz | gaussmix predict model.json - | head
    """,
    [_MODEL, _FILES],
    {"Options": _PREDICTING, "Output": _ROW_OUTPUT, _HOW_TO_READ: _READING},
)

_CONDITIONING = [
    _several("--given", "A known value, in place of a file. May be repeated.", "A=1"),
    _several("--target", "What to predict. [default: all that is not known]"),
    _option(
        "--quantiles",
        "Q,Q",
        "The quantiles to give, or none. [default: 0.05,0.5,0.95]",
        type=_quantiles,
        default="0.05,0.5,0.95",
    ),
    _MATCHING,
]
CONDITION = Command(
    "condition",
    "Predict some columns from the others.",
    """Give the mean, standard deviation and quantiles of the model's other columns, when some are known.

    A categorical column gets its likeliest level, and the probability of each. The known values are
    either --given, or in the rows of FILE, which are copied with the results added. A target's own
    values in FILE are not used.

    \b
    Examples:
      gaussmix condition model.json --given flipper_length_mm=210
      gaussmix condition model.json penguins.csv --target body_mass_g -o mass.csv
    """,
    [_MODEL, _ANY_FILES],
    {"Options": _CONDITIONING, "Output": _ROW_OUTPUT, _HOW_TO_READ: _READING},
)

_IMPUTING = [
    _flag("--sd", "Add each cell's standard deviation, which is 0 where it was observed."),
    _option(
        "--draws",
        "M",
        "Multiple imputation instead: each row M times, numbered in the column 'draw'.",
        type=IntRange(1, 1000),
    ),
    _DRAW_SEED,
    _CENSORED,
    _MATCHING,
]
IMPUTE = Command(
    "impute",
    "Fill a table's gaps.",
    """Copy the rows of FILE, filling each gap with its expected value given the rest of its row.

    A categorical column gets its likeliest level. Only the model's columns are filled. Every other
    cell stays as it was. With --censored, a cell such as <85 is filled too, with a value below 85.

    \b
    Examples:
      gaussmix impute model.json penguins.csv -o filled.csv
      gaussmix impute model.json survey.csv --missing -999 --sd
    """,
    [_MODEL, _FILES],
    {"Options": _IMPUTING, "Output": _ROW_OUTPUT, _HOW_TO_READ: _READING},
)

_SAMPLING = [
    _count("-n n_rows", 0, "The number of rows. [default: 100]", default=100),
    _several("--given", "Hold a column at a value, and draw the others.", "A=1"),
    _flag("--labels", "Add the cluster that each row came from."),
    _flag("--gaps/--no-gaps", "Whether a learned model's rows have gaps, as its table did.", default=True),
    _DRAW_SEED,
]
SAMPLE = Command(
    "sample",
    "Draw new rows from a model.",
    """Draw random rows from MODEL. They carry no guarantee of privacy.

    \b
    Examples:
      gaussmix sample model.json -n 1000 --seed 1 -o synthetic.csv
      gaussmix sample model.json -n 5 --given flipper_length_mm=210 --labels
    """,
    [_MODEL],
    {"Options": _SAMPLING, "Output": _ROW_OUTPUT},
)

_PLOTTING = [
    _option("-o --output", "FILE", "A .png, .svg or .pdf file.", required=True),
    _several("--columns", "The model's columns to draw: x, then y."),
    _option(
        "--kind",
        "KIND",
        f"{_PLOTS}. [default: density for one column, clusters for two, else pairs; "
        "profiles for categories; lines for predictors]",
        type=Choice(_PLOTS.split(", ")),
    ),
    _option("--title", "TEXT", "A line above the picture."),
    _MATCHING,
    _OVERWRITE,
]
PLOT = Command(
    "plot",
    "Draw a model, and the rows of a table.",
    """Draw MODEL, over the rows of FILE if one is given.

    \b
    Examples:
      gaussmix plot model.json penguins.csv -o pairs.png
      gaussmix plot model.json penguins.csv --columns body_mass_g -o mass.svg
      gaussmix plot model.json --kind regression --columns 0,3 -o line.pdf
    """,
    [_MODEL, _ANY_FILES],
    {"Options": _PLOTTING, _HOW_TO_READ: _READING},
)

COMMANDS = [FIT, LEARN, SHOW, PREDICT, CONDITION, IMPUTE, SAMPLE, PLOT]
