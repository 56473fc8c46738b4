"""``gaussmix fit``"""

import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import click

import gaussmix as gx
from gaussmix.calls import Call
from gaussmix.cli import analyses
from gaussmix.cli.columns import assignments, error_columns, listed, single
from gaussmix.cli.console import counting_rows, in_flags, print_json, say, say_notes, voice
from gaussmix.cli.flags import Flags
from gaussmix.cli.show import as_object
from gaussmix.engine.rules.families import Family
from gaussmix.files.choice import Choice, locate
from gaussmix.files.table import Table
from gaussmix.models import model_file
from gaussmix.search.problem import require_room
from gaussmix.sources.base import Field, Source, backend_for
from gaussmix.sources.fields import to_read
from gaussmix.sources.files import as_source
from gaussmix.sources.options import row_fields

# These flags are the library's keywords as they stand.
_SEARCH = "seed", "max_iter", "tol", "effort", "threads", "choose"
_MODEL = "shape", "reg", "prior", "tails", "weight_kind"
_LEADERS = 5  # candidates that are printed


def main(flags: Flags) -> None:
    k, rank = flags.k, flags.rank
    families = [name.strip() for name in (flags.covariance or "full").split(",")]
    settings = {name: value for name in _SEARCH + _MODEL if (value := vars(flags)[name]) is not None}
    noise = flags.noise if flags.noise_density is None else flags.noise_density
    settings |= {"noise": noise, "progress": sys.stderr.isatty()}
    if flags.by or flags.table_path or flags.clusters_path:
        from gaussmix.cli.groups import fit_by

        fit_by(flags, settings | {"covariance": families, "rank": rank}, partial(_transforms, flags))
        return
    selects = k is None or families == ["all"] or isinstance(flags.tails, list)
    selects = selects or max(len(k), len(families), len(rank or ())) > 1
    if flags.checkpoint and selects:
        raise click.UsageError("--checkpoint keeps one fit. Give one -k and one --covariance.")
    analyses.check(flags)
    flags.check_model_outputs(flags.checkpoint)
    source, fields, transform = _read(flags, ["diag"] if rank else families)
    settings |= fields | {"transform": transform} | ({"rank": rank if selects else rank[0]} if rank else {})
    with source:
        say_notes(source.notes)
        selection = None
        if selects:
            offered: dict[str, Any] = {"covariance": families if flags.covariance else "all"}
            offered |= {"k": k} if k else {}
            selection = gx.select(source, criterion=flags.criterion, **offered | settings)
            fit = selection.best
        else:
            fit = gx.fit(source, k[0], covariance=families[0], checkpoint=flags.checkpoint, **settings)
        say_notes(fit.notes)
        if (unused := source.survey.length - source.survey.n_rows) and not fit.model._parts.designs:
            say_notes([f"Skipped {unused:,} of {source.survey.length:,} rows, with no value or no weight."])
        findings = analyses.findings(flags, fit, source, settings)
        tables = analyses.tables(flags, fit, selection, source, settings)
        record = replace(fit, notes=tuple(map(in_flags, fit.notes)))._record()
        results = {finding.key: finding.value for finding in findings}
        if flags.output is not None:
            merged = {"merged_clusters": results["merged"]["groups"]} if flags.merge else {}  # for predict
            model_file.write(fit.model, flags.output, record | merged)
            say(f"Saved the model to {flags.output}.")
        if flags.report is not None:
            from gaussmix.report import write_fit

            write_fit(selection or fit, flags.report, source, voice(findings), tables.values(), **fields)
            say(f"Wrote the report to {flags.report}.")
    if flags.as_json:
        candidates = {"selection": selection.table} if selection else {}
        print_json(as_object(fit.model, record) | candidates | tables | results)
        return
    fit = replace(fit, notes=())  # they have gone to standard error
    if selection:
        print(replace(selection, best=fit).summary(_LEADERS), end="\n\n")
    print(fit.summary(), *(finding.text for finding in findings), *tables.values(), sep="\n\n")


def _read(flags: Flags, families: list[str]) -> tuple[Source, dict[str, Field], Any]:
    """The rows, the keywords that name what else each row has, and the keyword ``transform``."""
    backend = backend_for(None, flags.categorical, flags.device, flags.threads)
    with ExitStack() as unless_kept:
        table = unless_kept.enter_context(flags.open_table())
        choice, fields = _choose(flags, table)
        # What cannot be fitted is refused before a long file is read.
        d = max(sum(not choice.is_categorical(j) for j in choice.columns()), 1)
        for name in ["full"] if families == ["all"] else families:
            require_room(flags.k[0] if flags.k else 1, d, Family.named(name, d).form)
        transform = _transforms(flags, table.names(), list(map(table.name, choice.columns())))
        with counting_rows("reading", table.n_rows) as on_rows:
            source = as_source(table, choice, backend, on_rows)
        unless_kept.pop_all()
    vars(source)["_call"] = Call("open_files", list(flags.files), flags.reading)
    return source, {field.option: field for field in fields}, transform


def _choose(flags: Flags, table: Table) -> tuple[Choice, list[Field]]:
    """It also leaves the analyses' columns in ``flags``, by name."""
    names = table.names()

    def checked(values: Any) -> list[Any]:
        locate(table, found := listed(values, names))
        return found

    flags.outcomes, flags.relate = checked(flags.outcomes), checked(flags.relate)
    covariates, predictors = checked(flags.covariates), checked(flags.predictors)
    weight = single(flags.weight_column, names, "--weight-column")
    labels = single(flags.labels, names, "--labels")
    errors, aside = error_columns(flags, names), flags.outcomes + flags.relate
    asked = listed(flags.categorical, names)
    fields = row_fields(labels=labels, error_cov=errors, covariates=covariates, predictors=predictors)
    flags.categories_aside = [one for one in asked if one in aside]
    asked = [one for one in asked if one not in aside or one in covariates + predictors]
    excluded = list(dict.fromkeys(checked(flags.exclude) + aside))
    columns, categorical = to_read(
        table,
        fields,
        checked(flags.columns) or None,
        (asked == ["auto"] and "auto" not in names) or asked or None,
        [*excluded, weight],
    )
    # The fields' columns are read, and left out of the model, either way.
    excluded = [one for one in excluded if not any(one in field.columns for field in fields)]
    return Choice(table, columns, excluded, weight, categorical, checked(flags.censored)), fields


def _transforms(flags: Flags, names: list[str], fitted: list[str]) -> Any:
    """One for every numeric column, or one for each column named. A position counts the file's columns."""
    if len(flags.transform) == 1 and "=" not in flags.transform[0]:
        return _transform(flags.transform[0])
    chosen = {}
    for j, text in assignments(flags.transform, names, "--transform", "log"):
        if names[j] not in fitted:
            raise ValueError(f"--transform names {names[j]!r}, which is not among the columns fitted.")
        # Columns that are all of a file with no header stay without names.
        chosen[j if fitted == names else names[j]] = _transform(text)
    return chosen or None


def _transform(text: str) -> Any:
    low, is_range, high = text.strip().partition("..")
    with suppress(ValueError):
        if is_range:
            return float(low or "-inf"), float(high or "inf")
    if text.strip().lower() not in ("log", "box-cox", "yeo-johnson"):
        problem = f"{text!r} is not log, box-cox, yeo-johnson, or bounds such as 0..1 or 0.."
        raise click.BadParameter(problem, param_hint="--transform")
    return text.strip()
