"""A mixed model as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gaussmix._types import Floats
from gaussmix.errors import printable
from gaussmix.models.display import Line, moments_line, side_by_side, title
from gaussmix.models.mixed.columns import Columns

_MOST_LEVELS = 6


def mixed_table(weights: Floats, columns: Columns, moments: Floats, table: Floats, *, whole: bool) -> str:
    """From (2, k, numeric) means and variances, and (k, levels) probabilities."""
    blocks, own = [], dict(zip(columns.numeric, moments.transpose(2, 0, 1), strict=True))
    for j in range(columns.d):
        label = title(j, columns.names) + (f" ({columns.transforms[j]})" if j in columns.transforms else "")
        if j in own:
            blocks.append([moments_line(label, *own[j])])
        else:
            blocks.append(_level_lines(label, columns.levels[j], weights, table[:, columns.spans[j]], whole))
    return side_by_side(weights, len(weights), blocks, whole=whole)


def _level_lines(
    label: str, levels: Sequence[Any], weights: Floats, table: Floats, whole: bool
) -> list[Line]:
    """Unless ``whole``, the rarest of many levels share a line."""
    lines = [(f"{label} = {printable(str(level))}", own) for level, own in zip(levels, table.T, strict=True)]
    if not whole and len(lines) > _MOST_LEVELS:
        shown, rest = np.split(np.argsort(-weights @ table, kind="stable"), [_MOST_LEVELS - 1])
        lines = [lines[i] for i in sorted(shown)]
        lines.append((f"{label}: {len(rest):,} more levels", table[:, rest].sum(axis=1)))
    return [Line(text, "{:.3f}".format, [own]) for text, own in lines]
