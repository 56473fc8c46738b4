"""What ``gaussmix fit`` can go on to ask of its fit. ``settings`` are always the keywords that the fit had."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

import click

import gaussmix as gx
from gaussmix.cli.console import in_flags, say, say_notes
from gaussmix.cli.flags import Flags
from gaussmix.errors import InputError
from gaussmix.inference.record import Finding
from gaussmix.sources import Source

_NOT_TESTED = "labels", "censored", "device", "shape"  # the ratio test does not take these
_TABLES = "enumeration", "estimates", "classification", "residuals", "relations"


def check(flags: Flags) -> None:
    """Refuse, before the fit, what cannot be done."""
    if flags.merge and flags.shape:
        raise click.UsageError("--shape any joins the components by itself. Leave --merge out.")
    if isinstance(flags.merge, int) and flags.k and flags.merge > flags.k[-1]:
        raise click.UsageError(f"--merge {flags.merge} needs at least so many components. Raise -k.")
    for name in _NOT_TESTED:
        if flags.test and vars(flags)[name]:
            raise InputError("The likelihood ratio test cannot draw such tables.", f"Leave out {{{name}}}.")
    if (flags.outcomes or flags.relate) and flags.reads_pipe:
        raise click.UsageError("--outcomes and --relate read the rows twice. Save the pipe to a file.")
    if flags.resamples and not (flags.estimates or flags.tables or flags.outcomes or flags.relate):
        raise click.UsageError("--resamples gives the tables' standard errors. Add --estimates.")
    for name in _TABLES if flags.tables else ():
        flags.check_output(_path(flags.tables, name))


def _path(pattern: str, table: str) -> str:
    folder, name = os.path.split(pattern)
    stem, dot, ending = name.partition(".")
    return os.path.join(folder, f"{stem}-{table}{dot}{ending}")


def findings(flags: Flags, fit: gx.Fit, source: Source, settings: dict[str, Any]) -> list[Finding]:
    found = []
    if flags.merge:
        # A choice of k may have left fewer components than were hoped for.
        merged = gx.merge_components(fit, source, None if flags.merge == "auto" else min(flags.merge, fit.k))
        facts = _facts(merged, "groups", "weights", "suggested", "merges", "entropy", "overlap")
        found.append(Finding("merged", facts, merged.summary()))
    if flags.stability:
        stable = fit.stability(source, flags.stability, flags.seed, progress=settings["progress"])
        facts = {"resamples": flags.stability} | _facts(stable, "jaccard", "recovered", "dissolved")
        found.append(Finding("stability", facts, stable.summary(), stable._alert))
    if flags.test:
        chosen: dict[str, Any] = {
            "covariance": fit.covariance,
            "rank": fit.rank,
            "tails": fit._settings.tails,
        }
        test = gx.likelihood_ratio_test(source, fit.k, resamples=flags.test, **settings | chosen)
        test = replace(test, notes=tuple(map(in_flags, test.notes)))
        facts = {"resamples": flags.test} | _facts(test, "k", "statistic", "p_value", "loglik", "notes")
        found.append(Finding("test", facts, test.summary()))
    return found


def _facts(result: object, *names: str) -> dict[str, Any]:
    values = {name: getattr(result, name) for name in names}
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()}


def tables(
    flags: Flags, fit: gx.Fit, selection: gx.Selection | None, source: Source, settings: dict[str, Any]
) -> dict[str, gx.ResultTable]:
    found, shared = {}, {"seed": flags.seed, "resamples": flags.resamples}
    if flags.estimates or flags.tables:
        if selection and not flags.shape:
            found["enumeration"] = selection.enumeration(source, resamples=flags.test, **settings)
        if flags.estimates or not fit.model._parts.joins:
            found["estimates"] = fit.estimates(source, **shared)
        if fit.k > 1:
            found["classification"] = fit.classification(source)
        if len(fit.model.levels) > 1:
            found["residuals"] = fit.residuals(source)
    if (flags.outcomes or flags.relate) and fit.k == 1:
        say_notes(["The fit has one class, so there is nothing to relate."])
    elif flags.outcomes or flags.relate:
        found["relations"] = fit.relate(
            source,
            outcomes=flags.outcomes,
            covariates=flags.relate,
            categorical=flags.categories_aside,
            **shared,
        )
    for name, table in found.items():
        table.notes = tuple(map(in_flags, table.notes))
        if flags.tables:
            table.save(path := _path(flags.tables, name))
            say(f"Wrote {path}.")
    return found
