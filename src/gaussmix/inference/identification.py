"""Whether other parameter values would describe any such data equally well."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.data import RowBlock

# Entries of the largest Jacobian whose rank is taken. It then costs about 0.1 s.
_MOST_ENTRIES = 10**6


def classes_are_identified(levels: Sequence[int], k: int) -> bool:
    """Whether k latent classes can be told from the table of columns with so many levels."""
    levels = sorted((count for count in levels if count > 1), reverse=True)
    if k == 1 or len(levels) < 3:
        return k == 1
    # Kruskal's condition on three sets of columns is sufficient (Allman, Matias and Rhodes 2009).
    sets = [1, 1, 1]
    for count in levels:
        sets[sets.index(min(sets))] *= count
    if sum(min(k, cells) for cells in sets) >= 2 * k + 2:
        return True
    cells, free = math.prod(levels), k * (sum(levels) - len(levels) + 1)
    if free > cells or cells * k * sum(levels) > _MOST_ENTRIES:
        return free <= cells
    return bool(np.linalg.matrix_rank(_jacobian(levels, k)) == free)


def _jacobian(levels: Sequence[int], k: int) -> Floats:
    """Of the cells' probabilities, at a point in general position (Goodman 1974)."""
    rng, columns = np.random.default_rng(0), []
    for _ in range(k):
        tables: list[Any] = [rng.normal(size=(count, 1)) for count in levels]
        columns += [reduce(np.kron, [*tables[:j], np.eye(n), *tables[j + 1 :]]) for j, n in enumerate(levels)]
    return np.hstack(columns)


def bracket_cells(rows: RowBlock) -> float:
    """Into how many cells the rows' limits and levels cut the space. It is infinite if any number is exact."""
    if rows.bounds is None or (rows.bounds[..., 0] >= 0).sum() < (~np.isnan(rows.values)).sum():
        return math.inf
    ends = (np.unique(rows.bounds[rows.bounds[..., 0] == j, 1:]) for j in range(rows.values.shape[1]))
    levels = () if rows.codes is None else (len(np.unique(own[own >= 0])) for own in rows.codes.T)
    return math.prod(int(np.isfinite(own).sum()) + 1 for own in ends) * math.prod(levels)


def seen_together(rows: RowBlock) -> Mask:
    """(d, d). Whether some used row has both of these numeric columns."""
    seen = (~np.isnan(rows.values[rows.used])).astype(np.float32)
    return np.asarray(seen.T @ seen > 0)


def most_factors(d: int) -> int:
    """Ledermann's bound: more factors than this have more parameters than a covariance of d columns."""
    return int((2 * d + 1 - math.sqrt(8 * d + 1)) / 2)
