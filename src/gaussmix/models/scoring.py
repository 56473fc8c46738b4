"""A model's scores for rows, by the back end that suits them, with bad rows refused."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gaussmix._types import Names
from gaussmix.backends import Backend, choose
from gaussmix.data import RowBlock
from gaussmix.errors import infinite_value, require_memory
from gaussmix.stats import LEVELS, Components, Scores


def score(rows: Any, components: Components, names: Names, first_row: int = 0, **wanted: bool) -> Scores:
    """Of an array or a RowBlock. ``wanted`` is passed to ``evaluate``. Messages count rows from ``first_row``."""
    if wanted.get("posterior") and (cells := len(rows) * components.means.shape[1]) > 1e8:
        require_memory(8 * cells, f"The posterior of {len(rows):,} rows", "Take the rows a part at a time.")
    block = rows if isinstance(rows, RowBlock) else RowBlock(rows)
    backend = choose(block.values)
    scores = backend.evaluate(block, components, **wanted)
    if len(rows) and not math.isfinite(scores.logpdf.min() if len(rows) > 1 else scores.logpdf[0]):
        _rescore_far_rows(block, components, names, first_row, backend, scores)
    return scores


def _rescore_far_rows(
    block: RowBlock, components: Components, names: Names, first_row: int, backend: Backend, scores: Scores
) -> None:
    """Where a squared distance overflowed, the density is 0, and a nearer row on the same ray has the posterior."""
    rows, unscored = block.values, ~(scores.logpdf > -math.inf)
    positions = np.flatnonzero(unscored if isinstance(unscored, np.ndarray) else unscored.tolist())
    far = backend.take(rows, positions).astype(np.float64)
    if len(infinite := np.argwhere(np.isinf(far))):
        raise infinite_value(first_row + int(positions[infinite[0, 0]]), int(infinite[0, 1]), names)
    scores.logpdf[unscored] = -math.inf
    if all(part is None for part in scores[1:]):
        return
    if LEVELS in components.extras:
        levels = backend.evaluate(replace(block[positions], values=far * np.nan), components).logpdf
        if len(impossible := positions[~(levels > -math.inf)]):
            raise ValueError(
                f"No component gives the levels of row {first_row + impossible[0]} together any probability. "
                "Leave the row out, or fit without reg=0, which turns smoothing off."
            )
    if scores.filled is not None or block.bounds is not None or not isinstance(rows, np.ndarray):
        raise ValueError(
            f"Row {first_row + positions[0]} is so far from every component that its distance overflows. "
            "Check its values, or leave it out."
        )
    centre = components.means[0, 0]
    reach = np.nanmax(
        np.log10(np.abs(far - centre) + 1e-300)
        + np.log10(components.form.diagonals(components.factors)[0, 0]),
        axis=1,
    )
    nearer = centre + (far - centre) * 10 ** np.minimum(100 - reach, 0)[:, None]
    again = backend.evaluate(
        replace(block[positions], values=nearer), components, labels=True, posterior=True
    )
    for part, rescored in zip(scores[1:], again[1:], strict=True):
        if part is not None:
            part[positions] = rescored
