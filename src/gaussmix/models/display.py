"""Models as text."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.errors import printable

_MOST_COLUMNS, _MOST_COMPONENTS = 12, 10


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


class Line(NamedTuple):
    """A line of a table: ``cell`` words one component's entries of ``arrays``, which are (k,) each."""

    label: str
    cell: Callable[..., str]
    arrays: Sequence[Floats]


def moments_line(label: str, means: Floats, variances: Floats) -> Line:
    return Line(label, mean_and_sd, (means, np.sqrt(variances)))


def components_table(
    weights: Floats | None, means: Floats, variances: Floats, names: Names, *, whole: bool
) -> str:
    """A line for each column, with its mean ± sd in each component."""
    columns = zip(means.T, np.broadcast_to(variances, means.shape).T, strict=True)
    blocks = [[moments_line(title(j, names), *column)] for j, column in enumerate(columns)]
    return side_by_side(weights, len(means), blocks, whole=whole)


def title(column: int, names: Names) -> str:
    return printable(names[column]) if names else f"column {column}"


def side_by_side(weights: Floats | None, k: int, blocks: Sequence[Sequence[Line]], *, whole: bool) -> str:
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
            rows[:0] = [["component", *map(str, own)], ["weight", *(f"{weights[c]:.4g}" for c in own)]]
        tables.append(aligned(rows))
    cut = [f"{n:,} more {what}" for n, what in ((k - shown_k, "components"), (d - shown_d, "columns")) if n]
    return "\n\n".join(tables) + (f"\n… and {' and '.join(cut)}" if cut else "")


def counted(n: float, noun: str) -> str:
    return f"{n:,} {noun}" + ("" if n == 1 else "s")
