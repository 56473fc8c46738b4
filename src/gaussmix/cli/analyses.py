"""What ``gaussmix fit`` can go on to ask of its fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from gaussmix.cli.console import in_flags
from gaussmix.errors import InputError

if TYPE_CHECKING:
    from gaussmix import Fit
    from gaussmix.inference.record import Finding
    from gaussmix.sources import Source

# The options that change the model or where it is fitted. --test takes none of them.
_NOT_TESTED = (
    *("categorical", "transform", "labels", "error_cov", "variances", "censored", "tails"),
    *("noise", "noise_density", "rank", "reg", "prior", "device"),
)


def _clusters(_context: click.Context, _option: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text == "auto":
        return text
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise click.BadParameter(f"{text!r} is not auto, or a number of clusters from 1 up.")
    return int(text)


def analysis_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option(
        "--test",
        type=click.IntRange(1),
        metavar="N",
        help="Test K against K + 1 components by likelihood ratio, with N resamples such as 499.",
    )(command)
    command = click.option(
        "--stability",
        type=click.IntRange(1),
        metavar="N",
        help="Fit N resamples afresh, such as 100, and say how often each cluster comes back.",
    )(command)
    return click.option(
        "--merge",
        callback=_clusters,
        metavar="auto|N",
        help="Merge overlapping components into clusters, which predict then labels too.",
    )(command)


class Analyses(NamedTuple):
    merge: int | str | None
    stability: int | None
    test: int | None

    @classmethod
    def taken_from(cls, options: dict[str, Any], sizes: list[int] | None) -> Analyses:
        """What cannot be done is refused here, before the fit."""
        asked = cls(*map(options.pop, cls._fields))
        if isinstance(asked.merge, int) and sizes and asked.merge > sizes[-1]:
            raise click.UsageError(f"--merge {asked.merge} needs at least so many components. Raise -k.")
        if asked.test:
            given = click.get_current_context().params
            for name in (name for name in _NOT_TESTED if given[name] not in (None, False, ())):
                raise InputError(
                    "The likelihood ratio test cannot draw such tables.", f"Leave out {{{name}}}."
                )
        return asked

    def run(self, fit: Fit, source: Source, settings: dict[str, Any]) -> list[Finding]:
        import gaussmix as gx
        from gaussmix.inference.record import Finding

        def given(*names: str) -> dict[str, Any]:
            return {name: settings[name] for name in names if name in settings}

        findings, shared = [], given("seed", "progress")
        if self.merge:
            # A choice of k may have left fewer components than were hoped for.
            clusters = min(self.merge, fit.k) if isinstance(self.merge, int) else None
            merged = gx.merge_components(fit, source, clusters)
            facts = _facts(merged, "groups", "weights", "suggested", "merges", "entropy", "overlap")
            findings.append(Finding("merged", facts, merged.summary()))
        if self.stability:
            stable = fit.stability(source, self.stability, **shared)
            facts = {"resamples": self.stability} | _facts(stable, "jaccard", "recovered", "dissolved")
            findings.append(Finding("stability", facts, stable.summary(), stable._alert))
        if self.test:
            shared |= given("effort", "max_iter", "threads")
            test = gx.likelihood_ratio_test(
                source, fit.k, covariance=fit.covariance, resamples=self.test, **shared
            )
            test = replace(test, notes=tuple(map(in_flags, test.notes)))
            facts = {"resamples": self.test} | _facts(test, "k", "statistic", "p_value", "loglik", "notes")
            findings.append(Finding("test", facts, test.summary()))
        return findings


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
