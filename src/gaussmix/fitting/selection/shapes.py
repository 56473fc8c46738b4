"""``select`` with ``shape="any"``: the number of clusters, by how deep and how repeatable the valleys are."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from gaussmix.backends.threads import blas_kept_aside
from gaussmix.errors import InputError, Note
from gaussmix.fitting.api import concluded, solved
from gaussmix.fitting.options import Options
from gaussmix.fitting.result import Fit
from gaussmix.models.display import aligned, counted
from gaussmix.models.transforms import Transform
from gaussmix.progress import Report
from gaussmix.search.problem import Problem
from gaussmix.search.shapes import LEAST_DEPTH, LEAST_REPEATABILITY, Cut, cuts
from gaussmix.sources.transformed import TransformedSource

# Chance seldom makes a valley so deep, while half the rows may be too few to hold a thin curve together.
_EMPTY, _IF_EMPTY = 4.0, 0.6


def of_one_kind(options: Options, criterion: object) -> Options:
    """Valleys choose k and nothing else."""
    if criterion != "bic":
        raise InputError(
            "Clusters of any shape are counted by the density's valleys.", "Leave out {criterion}."
        )
    if max(map(len, (options.covariances, options.variants))) > 1:
        raise InputError(
            "With any shape, only k is chosen.", "Give one {covariance}, and one value of {tails}."
        )
    covariances = ("full",) if options.covariances == ("all",) else options.covariances
    return replace(
        options, covariances=covariances, settings=replace(options.settings, **options.variants[0])
    )


def chosen(
    raw: Problem, transforms: Mapping[int, Transform], options: Options, sizes: list[int], report: Report
) -> tuple[Fit, list[dict[str, Any]]]:
    """The best fit, which is what ``fit`` gives for its k, and the table."""
    scaled = TransformedSource(raw.source, transforms) if transforms else raw.source
    with blas_kept_aside(raw.d):
        table = _ranked(cuts(raw.on(scaled), sizes, report))
        best = concluded(solved(raw.source, table[0]["k"], options, report), None)
    return replace(best, notes=(*best.notes, *_notes(table))), table


def _ranked(found: list[Cut]) -> list[dict[str, Any]]:
    """The table. The most clusters that pass come first, and then those that fail, the most repeatable first."""
    table = [cut._asdict() | {"reason": _reason(cut)} for cut in found]
    return sorted(table, key=lambda row: (1, -row["repeatability"]) if row["reason"] else (0, -row["k"]))


def _reason(cut: Cut) -> str | None:
    if cut.depth is None or cut.repeatability is None:
        return None
    if cut.depth < LEAST_DEPTH:
        return "a valley is too shallow"
    least = _IF_EMPTY if cut.depth > _EMPTY else LEAST_REPEATABILITY
    return "other rows give other clusters" if cut.repeatability < least else None


def _notes(table: list[dict[str, Any]]) -> Iterator[Note]:
    best = table[0]
    if best["reason"]:
        text = "No number of clusters that was tried has deep valleys that come back. This is the most repeatable."
        yield Note(text, "Try a wider range of {k}, from 1.", code="range")
    elif len(table) > 1 and best["k"] == max(row["k"] for row in table):
        yield Note("The best k is the largest that was tried.", "Try a wider range of {k}.", code="range")


def summary(table: list[dict[str, Any]], rows: int | None) -> list[str]:
    keys = "depth", "repeatability"
    cells = [
        [str(row["k"]), *("" if row[key] is None else f"{row[key]:.2f}" for key in keys)]
        for row in table[:rows]
    ]
    lines = aligned([["k", *keys], *cells], 0).splitlines()
    reasons = [None, *(row["reason"] for row in table[:rows])]
    title = f"Selection by the density's valleys among {counted(len(table), 'number')} of clusters"
    return [title, *(f"{line}  {reason or ''}".rstrip() for line, reason in zip(lines, reasons, strict=True))]
