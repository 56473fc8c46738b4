"""The M-step of Student's t components and of uniform noise, around a rule for Gaussians, and the options for them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints, Names
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.engine.rule import Around, Stages
from gaussmix.errors import InputError
from gaussmix.models import MixtureModel, Noise
from gaussmix.sources.base import Block, Source
from gaussmix.stats import NOISE, TAILS

# Estimated degrees of freedom stay in this range, as in native/em/records.hpp. Heavier tails than Cauchy's reward a
# collapse onto a few rows, and at the other end a million rows hardly tell a t from a Gaussian.
LEAST_DOF, MOST_DOF = 1.0, 200.0
# Heavy enough that a wild row cannot dominate a start.
FIRST_DOF = 5.0

# A start gives the noise a tenth of the weight.
_FIRST_ODDS = 1 / 9
# Below this, the likelihood of a t grows without end as it closes on any one row of a small table.
_LEAST_FIXED_DOF = 0.1
_INTO_INTERVALS = 0.1
# A cell is wild if the gap before it is so many times the range of the cells that come before the gap.
_WILD_GAP = 3
# Wild cells raise the noise's weight inside the box too, where it then takes the clusters' tails. So at each end of a
# column one cell in so many can be wild, but at least and at most so many, and never more than one in twenty.
_CELLS_A_WILD, _FEWEST_WILD, _MOST_WILD = 250, 2, 10
NOISE_REMEDY = (
    "A number for the noise is a density, not a share: lower it if you gave one, or use more components."
)


@dataclass(frozen=True)
class Robust(Around):
    """``tails`` is None for Gaussians, "t" to estimate the degrees of freedom, or their number."""

    tails: str | float | None
    noise: Noise | None

    def n_parameters(self, k: int, d: int) -> int:
        return self.inner.n_parameters(k, d) + k * (self.tails == "t") + bool(self.noise)

    @cached_property
    def own_stages(self) -> Stages:
        dof = 0.0 if isinstance(self.tails, str) else self.tails
        noise = self.noise.packed() if self.noise else None
        return {"dof": dof, "noise": noise}

    def _with(self, estimate: Estimate, dof: Floats, log_odds: Floats | float) -> Estimate:
        extras = dict(estimate.extras)
        if self.tails is not None:
            extras[TAILS] = dof if self.tails == "t" else np.full(dof.shape, self.tails)
        if (noise := self.own_stages["noise"]) is not None:
            extras[NOISE] = np.tile(noise, (len(dof), 1, 1))
            extras[NOISE][..., 0] = log_odds
        return estimate._replace(extras=extras)

    def start(self, model: Fitted) -> Estimate:
        dof = np.full(len(model), FIRST_DOF) if model._dof is None else model._dof.clip(LEAST_DOF, MOST_DOF)
        log_odds = model._noise.log_odds if model._noise else float(np.log(_FIRST_ODDS))
        return self._with(self.inner.start(model), dof[None], log_odds)

    def model(self, estimate: Estimate, order: Ints | slice, names: Names) -> Fitted:
        base, extras = self.inner.model(estimate, order, names), estimate.extras
        noise = self.noise and self.noise._replace(log_odds=float(extras[NOISE][0, 0, 0]))
        dof = extras[TAILS][0, order] if TAILS in extras else None
        return base._with(numbers=base._parts.numbers._replace(dof=dof), noise=noise)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf


def checked_tails(tails: Any, init: object = None) -> str | float | None:
    """A start with t components stands in for the option."""
    if tails is None:
        return "t" if isinstance(init, MixtureModel) and init._dof is not None else None
    if isinstance(tails, str) and tails == "t":
        return tails
    if not _is_number(tails) or tails < _LEAST_FIXED_DOF:
        raise InputError(
            f"tails must be 't', or degrees of freedom from {_LEAST_FIXED_DOF} up, not {tails!r:.80}.",
            *["To compare several, use gaussmix.select."] * isinstance(tails, list | tuple),
        )
    return float(tails)


def checked_noise(noise: Any, init: object = None) -> bool | float:
    """A start with noise stands in for the option, and keeps its density where a float can hold that."""
    if noise is None and isinstance(init, MixtureModel) and init._noise:
        log_volume = float(np.log(init._noise.widths).sum())
        return math.exp(-log_volume) if abs(log_volume) < 700 else True
    if noise is None or isinstance(noise, bool | np.bool_):
        return bool(noise)
    if not _is_number(noise):
        raise InputError(f"noise must be True, or a density above 0, not {noise!r:.80}.")
    return float(noise)


def noise_box(source: Source, tails: object, noise: bool | float, least_variances: Floats) -> Noise | None:
    """The box around the used rows, scaled about its centre if ``noise`` is a density. A GPU is refused here.

    It leaves out wild cells, which would thin the noise until it lost the milder rows. They are noise all the same.
    A constant column is as wide as makes it favour neither the noise nor a Gaussian of the least variance.
    """
    blocks = source.reduce(partial(_ends, [TAILS] * (tails is not None) + [NOISE] * bool(noise)))
    if not noise:
        return None
    cells, intervals, counts = zip(*blocks, strict=True)
    low, high = _tame_ends(np.sort(np.hstack(cells), axis=1), np.sum(counts, axis=0)) * [[1], [-1]]
    lowest, highest = np.min(intervals, axis=0) * [[1], [-1]]
    # The box reaches a little way into intervals, so that a row with a censored cell can be noise too.
    margin = _INTO_INTERVALS * (high - low)
    low, high = np.clip(lowest, low - margin, low), np.clip(highest, high, high + margin)
    widths = np.maximum(high - low, np.sqrt(2 * np.pi * least_variances))
    if noise is not True:
        widths *= np.exp(-(math.log(noise) + np.log(widths).sum()) / len(widths))
    return Noise(low / 2 + high / 2, widths)


def _tame_ends(cells: Floats, counts: Floats) -> Floats:
    """The (2, d) outermost cells that are not wild, from ``_ends`` in order, for columns of so many cells."""
    ends = cells[:, 0].copy()
    for j, count in enumerate(counts):
        most = min(max(int(count) // _CELLS_A_WILD, _FEWEST_WILD), _MOST_WILD, int(count) // 20)
        own = cells[:, : most + 1, j]
        ranges = -own[::-1, -1:] - own[:, 1:]
        for side, place in np.argwhere((np.diff(own) > _WILD_GAP * ranges) & (ranges > 0)):
            ends[side, j] = own[side, place + 1]
    return ends


def _ends(options: list[str], block: Block) -> list[tuple[Floats, Floats, Floats]]:
    """Each column's outermost cells, (2, m, d), the (2, d) ends of its intervals, and its number of cells.

    The high ends are negated, so that the least comes first at both.
    """
    for option in options:
        if not block.backend.supports({option}):
            raise InputError(
                f"The GPU back end does not fit {option}.",
                f"Leave out {{device}} and keep the rows on the host, or leave out {{{option}}}.",
            )
    if NOISE not in options:
        return []
    values, used, bounds = block.rows.values, block.rows.used, block.rows.bounds
    m, d = _MOST_WILD + 1, values.shape[1]
    cells, intervals, counts = np.full((2, m, d), np.inf), np.full((2, d), np.inf), np.zeros(d)
    for j, column in enumerate(values.T):
        own = np.sort(column[used & ~np.isnan(column)])
        cells[:, : len(own), j], counts[j] = (own[:m], -own[::-1][:m]), len(own)
    if bounds is not None:
        columns, lows, highs = bounds[used[:, None] & (bounds[..., 0] >= 0)].T
        np.minimum.at(intervals[0], columns.astype(np.intp), lows)
        np.minimum.at(intervals[1], columns.astype(np.intp), -highs)
    return [(cells, intervals, counts)]
