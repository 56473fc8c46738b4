"""Models as text."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.errors import printable
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.parts import Parts

_MOST_COLUMNS, _MOST_COMPONENTS, _MOST_LEVELS = 12, 10, 6


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """Lay cells out as a table whose first ``left`` columns are flush left."""
    from rich.cells import cell_len  # a terminal gives Chinese two cells a character, and an accent none

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def padded(place: int, cell: str) -> str:
        room = " " * (widths[place] - cell_len(cell))
        return cell + room if place < left else room + cell

    return "\n".join("  ".join(map(padded, range(len(row)), row)).rstrip() for row in rows)


def mean_and_sd(mean: float, sd: float) -> str:
    """The mean has the digits that its standard deviation makes worth reading."""
    with np.errstate(all="ignore"):
        digits = int(np.fmin(np.floor(np.log10(abs(mean) + sd)) - np.floor(np.log10(sd)) + 3, 17).clip(3))
    return f"{mean:.{max(digits, 4)}g} ± {sd:.{3 if sd < 999.5 else 4}g}"


class Entry(NamedTuple):
    """A line of the table: ``cell`` words one component's entries of ``arrays``, which are (k,) each."""

    label: str
    cell: Callable[..., str]
    arrays: Sequence[Any]


def heading(parts: Parts, kind: str) -> str:
    """For the class that writes this ``kind`` of file."""
    numbers, columns = parts.numbers, counted(len(parts.schema), "column")
    key = ["mean ± sd"] * bool(numbers.d and not numbers.slopes) + ["probability"] * bool(parts.schema.levels)
    legend = f" ({', or '.join(key)})" * bool(key)
    if kind == "gaussian":
        return f"Gaussian in {columns}{legend}"
    if kind == "mixed":
        return f"MixedMixture of {counted(parts.k, 'component')} in {columns}{legend}"
    if kind == "robust":
        size = counted(parts.k, "Gaussian" if numbers.dof is None else "t component")
        return f"RobustMixture of {size}{' and noise' * bool(parts.noise)} in {columns}"
    if isinstance(numbers.covariances, LowRank):
        columns += f", of rank {numbers.covariances.loadings.shape[1]} plus a diagonal"
    return f"Mixture of {counted(parts.k, 'Gaussian')} in {columns}{legend}"


def components_table(parts: Parts, *, with_weights: bool, whole: bool) -> str:
    """Each column's mean ± sd, or its levels' probabilities, in each component. Unless ``whole``, it is cut."""
    schema, (weights, means, variances), joins = parts.schema, parts.profile, parts.joins
    own, blocks = dict(zip(schema.numeric, zip(means.T, np.sqrt(variances).T, strict=True), strict=False)), []
    dof = parts.numbers.dof
    for j in range(len(schema)):
        label = title(j, schema.names) + (f" ({schema.maps[j]})" if j in schema.maps else "")
        if j in own and parts.numbers.slopes:
            blocks.append(_regression_lines(label, parts, schema.numeric.index(j)))
        elif j in own:
            blocks.append([Entry(label, mean_and_sd, own[j])])
        else:
            table = means[:, len(own) :][:, schema.spans[j]]
            blocks.append(_level_lines(label, schema.levels[j], weights, table, whole))
    if joins:
        blocks[0].insert(0, Entry("components", str, [np.bincount(joins.clusters)]))
    elif dof is not None:
        blocks[0].insert(0, Entry("degrees of freedom", "{:.3g}".format, [dof]))
    if design := parts.gate.design:
        blocks[0][:0] = _term_lines("logit", design.terms, parts.gate.logit)
    lines = [_side_by_side(weights if with_weights else None, len(weights), blocks, noun(parts), whole=whole)]
    lines += ["Each t is given as centre ± scale."] * (dof is not None and not parts.numbers.slopes)
    if design:
        lines.append("The logits are log odds against component 0, and each weight is a mean over the rows.")
    if parts.noise:
        lines.append(f"Noise (label -1) has weight {parts.noise.shares[1]:.4g}.")
    return "\n".join(lines)


def _term_lines(label: str, terms: Sequence[str], table: Floats) -> list[Entry]:
    pairs = zip(("intercept", *terms), table.T, strict=True)
    return [Entry(f"{label}: {printable(term)}", "{:.4g}".format, [own + 0.0]) for term, own in pairs]


def _regression_lines(label: str, parts: Parts, place: int) -> list[Entry]:
    numbers, terms = parts.numbers, parts.designs["predictors"].terms
    sds = np.sqrt(np.broadcast_to(numbers.covariances.variances, numbers.means.shape)[:, place])
    spread = Entry(f"{label}: residual {'sd' if numbers.dof is None else 'scale'}", "{:.3g}".format, [sds])
    return [*_term_lines(label, terms, numbers.coefficients[:, place]), spread]


def _level_lines(
    label: str, levels: Sequence[Any], weights: Floats, table: Floats, whole: bool
) -> list[Entry]:
    """Unless ``whole``, the rarest of many levels share a line."""
    lines = [(f"{label} = {printable(str(level))}", own) for level, own in zip(levels, table.T, strict=True)]
    if not whole and len(lines) > _MOST_LEVELS:
        shown, rest = np.split(np.argsort(-weights @ table, kind="stable"), [_MOST_LEVELS - 1])
        lines = [lines[i] for i in sorted(shown)]
        lines.append((f"{label}: {len(rest):,} more levels", table[:, rest].sum(axis=1)))
    return [Entry(text, "{:.3f}".format, [own]) for text, own in lines]


def title(column: int, names: Names) -> str:
    return printable(names[column]) if names else f"column {column}"


def noun(parts: Parts) -> str:
    """What the rows are assigned to."""
    return "cluster" if parts.joins else "component"


def _side_by_side(
    weights: Floats | None, k: int, blocks: Sequence[Sequence[Entry]], what: str, *, whole: bool
) -> str:
    """The components next to each other, with a block of lines for each column. Unless ``whole``, it is cut."""
    d = len(blocks)
    shown_k, shown_d = (k, d) if whole else (min(k, _MOST_COMPONENTS), min(d, _MOST_COLUMNS))
    lines = [line for block in blocks[:shown_d] for line in block]
    tables = []
    for start in range(0, shown_k, 5):
        own = range(start, min(start + 5, shown_k))
        rows = [
            [label, *(cell(*(array[c] for array in arrays)) for c in own)] for label, cell, arrays in lines
        ]
        if weights is not None:
            rows[:0] = [[what, *map(str, own)], ["weight", *(f"{weights[c]:.4g}" for c in own)]]
        tables.append(aligned(rows))
    cut = [f"{n:,} more {own}s" for n, own in ((k - shown_k, what), (d - shown_d, "column")) if n]
    return "\n\n".join(tables) + (f"\n… and {' and '.join(cut)}" if cut else "")


def counted(n: float, noun: str) -> str:
    return f"{n:,} {noun}" + ("" if n == 1 else "s")
