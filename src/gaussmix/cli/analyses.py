"""What ``gaussmix fit`` can go on to ask of its fit."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from gaussmix.cli.console import in_flags, say, say_notes
from gaussmix.cli.destination import check_destination, is_stream

if TYPE_CHECKING:
    from gaussmix import Fit, ResultTable, Selection
    from gaussmix.inference.record import Finding
    from gaussmix.sources import Source

# The flags of the options that the ratio test does not take.
_NOT_TESTED = "labels", "censored", "device", "shape"
_TABLES = "enumeration", "estimates", "classification", "residuals", "relations"


def _clusters(_context: click.Context, _option: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text == "auto":
        return text
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise click.BadParameter(f"{text!r} is not auto, or a number of clusters from 1 up.")
    return int(text)


_OPTIONS = [
    click.option(
        "--merge",
        callback=_clusters,
        metavar="auto|N",
        help="Merge overlapping components into clusters, which predict then labels too.",
    ),
    click.option(
        "--stability",
        type=click.IntRange(1),
        metavar="N",
        help="Fit N resamples afresh, such as 100, and say how often each cluster comes back.",
    ),
    click.option(
        "--test",
        type=click.IntRange(1),
        metavar="N",
        help="Test K against K + 1 components by likelihood ratio, with N resamples such as 499.",
    ),
    click.option(
        "--estimates",
        is_flag=True,
        help="Add the tables for a paper: each K in order, the parameters with intervals, and the classes' fit.",
    ),
    click.option(
        "--outcomes",
        multiple=True,
        metavar="A,B",
        help="Leave these out of the fit, and compare the classes in them.",
    ),
    click.option(
        "--relate",
        multiple=True,
        metavar="A,B",
        help="Leave these out of the fit, and regress the classes on them afterwards, as covariates in three steps.",
    ),
    click.option(
        "--resamples",
        type=click.IntRange(2),
        metavar="N",
        help="Take their standard errors from N bootstrap resamples.",
    ),
    click.option(
        "--tables",
        metavar="FILE",
        help="As --estimates, and save each table: out.xlsx gives out-estimates.xlsx and so on.",
    ),
]


def analysis_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class Analyses(NamedTuple):
    merge: int | str | None
    stability: int | None
    test: int | None
    estimates: bool
    outcomes: Sequence[str]
    relate: Sequence[str]
    tables: str | None
    resamples: int | None
    # Those of the outcomes and covariates that are categories.
    codes: Sequence[str] = ()

    @classmethod
    def taken_from(cls, options: dict[str, Any], sizes: list[int] | None) -> Analyses:
        """What cannot be done is refused here, before the fit."""
        asked, given = cls(*map(options.pop, cls._fields[:-1])), click.get_current_context().params
        if asked.merge and click.get_current_context().params["shape"]:
            raise click.UsageError("--shape any joins the components by itself. Leave --merge out.")
        if isinstance(asked.merge, int) and sizes and asked.merge > sizes[-1]:
            raise click.UsageError(f"--merge {asked.merge} needs at least so many components. Raise -k.")
        for name in (name for name in _NOT_TESTED if asked.test and given[name]):
            from gaussmix.errors import InputError

            raise InputError("The likelihood ratio test cannot draw such tables.", f"Leave out {{{name}}}.")
        if (asked.outcomes or asked.relate) and any(map(is_stream, given["files"])):
            raise click.UsageError(
                "--outcomes and --relate read the rows twice, unlike a pipe. Save them to a file."
            )
        for name in _TABLES if asked.tables else ():
            check_destination(asked._path(name), given["files"], given["overwrite"])
        return asked

    def _path(self, table: str) -> str:
        folder, name = os.path.split(self.tables or "")
        stem, dot, ending = name.partition(".")
        return os.path.join(folder, f"{stem}-{table}{dot}{ending}")

    def run(self, fit: Fit, source: Source, settings: dict[str, Any]) -> list[Finding]:
        """``settings`` are the keywords that the fit had."""
        import gaussmix as gx
        from gaussmix.inference.record import Finding

        findings = []
        if self.merge:
            # A choice of k may have left fewer components than were hoped for.
            clusters = min(self.merge, fit.k) if isinstance(self.merge, int) else None
            merged = gx.merge_components(fit, source, clusters)
            facts = _facts(merged, "groups", "weights", "suggested", "merges", "entropy", "overlap")
            findings.append(Finding("merged", facts, merged.summary()))
        if self.stability:
            stable = fit.stability(source, self.stability, settings["seed"], progress=settings["progress"])
            facts = {"resamples": self.stability} | _facts(stable, "jaccard", "recovered", "dissolved")
            findings.append(Finding("stability", facts, stable.summary(), stable._alert))
        if self.test:
            own: dict[str, Any] = {
                "covariance": fit.covariance,
                "rank": fit.rank,
                "tails": fit._settings.tails,
            }
            test = gx.likelihood_ratio_test(source, fit.k, resamples=self.test, **settings | own)
            test = replace(test, notes=tuple(map(in_flags, test.notes)))
            facts = {"resamples": self.test} | _facts(test, "k", "statistic", "p_value", "loglik", "notes")
            findings.append(Finding("test", facts, test.summary()))
        return findings

    def tabulate(
        self, fit: Fit, selection: Selection | None, source: Source, settings: dict[str, Any]
    ) -> dict[str, ResultTable]:
        found, shared = {}, {"seed": settings["seed"], "resamples": self.resamples}
        if self.estimates or self.tables:
            if selection and not fit._settings.shape:
                found["enumeration"] = selection.enumeration(source, resamples=self.test, **settings)
            if self.estimates or not fit.model._parts.joins:
                found["estimates"] = fit.estimates(source, **shared)
            if fit.k > 1:
                found["classification"] = fit.classification(source)
            if len(fit.model.levels) > 1:
                found["residuals"] = fit.residuals(source)
        if (self.outcomes or self.relate) and fit.k == 1:
            say_notes(["The fit has one class, so there is nothing to relate."])
        elif self.outcomes or self.relate:
            found["relations"] = fit.relate(
                source, outcomes=self.outcomes, covariates=self.relate, categorical=self.codes, **shared
            )
        for name, table in found.items():
            table.notes = tuple(map(in_flags, table.notes))
            if self.tables:
                table.save(self._path(name))
                say(f"Wrote {self._path(name)}.")
        return found


def _facts(result: object, *names: str) -> dict[str, Any]:
    values = {name: getattr(result, name) for name in names}
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in values.items()}


def save(fit: Fit, findings: list[Finding], path: str) -> None:
    """The record keeps the merged clusters, for ``predict``."""
    from gaussmix.models import model_file

    record = fit._record()
    for finding in findings:
        if finding.key == "merged":
            record["merged_clusters"] = finding.value["groups"]
    model_file.write(fit.model, path, record)


def merged_clusters(record: dict[str, Any], k: int) -> list[list[int]] | None:
    if (groups := record.get("merged_clusters")) is None:
        return None
    is_lists = isinstance(groups, list) and all(isinstance(group, list) and group for group in groups)
    listed = [component for group in groups for component in group] if is_lists else []
    if not all(type(component) is int for component in listed) or sorted(listed) != list(range(k)):
        raise ValueError(
            f"The model file's merged_clusters must list each of its {k} components once. Fit again with --merge."
        )
    return list(groups)
