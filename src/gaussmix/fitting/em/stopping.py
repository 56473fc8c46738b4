"""Stop on what is still to be gained, since EM's last step says little about that when it is slow."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gaussmix._types import Mask
from gaussmix.fitting.em.acceleration import CYCLE
from gaussmix.fitting.em.loop import State, Trajectory

# What a caller's own tolerance assumes of a slow part of the convergence that a quick one hides.
_HIDDEN_SLOWNESS = 100.0
# Gains a row. Up to this many rows and multiply-adds a pass, the last digits cost milliseconds.
_EXACT, _FEW_ROWS, _LITTLE_WORK = 1e-10, 500, 3e6
# Beyond that, a fit may leave these nats a parameter, within this range of nats a row.
_NATS_A_PARAMETER, _LOOSE = 0.1, (3e-5, 3e-3)
# One component has one optimum, which gaps only delay.
_ONE_COMPONENT = 1e-14
# What rounding does to the objective when a covariance stands on the floor: a share of it, and nats a row.
_NOISE, _NOISE_A_ROW = 1e-8, 3e-7
# A step that gains this share of what is allowed, or the objective's last bits, ends the run at any rate.
_NEGLIGIBLE, _LAST_BITS = 1e-4, 4e-16
# The slowest rates that are believed. Leaps make successive gains too erratic for a slower one.
_SLOWEST_RATE, _SLOWEST_WITH_LEAPS = 1 - 1e-5, 0.9


def default_tolerance(n_rows: int, work: float, n_parameters: int, k: int) -> float:
    """The gain a row that may be left, where the caller has not said. ``work`` is a pass's multiply-adds.

    Small fits are cheap, and are taken to their last digits. In a large one, chance alone is worth half
    a nat for each parameter, and the last fifth of that costs most of the passes.
    """
    loosest = min(max(_LOOSE[0], _NATS_A_PARAMETER * n_parameters / n_rows), _LOOSE[1])
    size = max(min((work / _LITTLE_WORK) ** 3, (n_rows / _FEW_ROWS) ** 4), 1)
    return _ONE_COMPONENT if k == 1 else min(_EXACT * size, loosest)


@dataclass(frozen=True)
class RemainingGain:
    """Converged once the gains still to come, summed as a geometric series, are below ``allowed`` nats.

    A quick part of the convergence can hide a slow one. ``wary`` assumes that it does.
    """

    allowed: float
    accelerated: bool
    wary: bool = False

    def __call__(self, step: int, state: State, trajectory: Trajectory) -> Mask:
        trail = trajectory.trail
        # A model that has failed stays at −inf, which must not turn into NaN.
        last = np.maximum(trail[:, -1], -1e300) - trail[:, -2]
        if self.accelerated and step > 1:
            # A leap that failed gains exactly nothing, and says nothing: judge by the step before it.
            last = np.where(last == 0, np.maximum(trail[:, -2], -1e300) - trail[:, -3], last)
        scale = np.abs(state.objective)
        noise = _NOISE * scale + _NOISE_A_ROW * state.moments.counts[0].sum()
        done: Mask = np.abs(last) <= self.allowed + noise if self.allowed else np.zeros(len(trail), bool)
        # Few models are near their end at any one step, and plain floats are quicker for those.
        for model in (done & (scale < np.inf)).nonzero()[0].tolist():
            slowness = max(float(trajectory.slowness[model]), _HIDDEN_SLOWNESS * self.wary)
            done[model] = self._has_converged(
                trail[model].tolist(), float(last[model]), slowness, noise[model]
            )
        return done

    def _has_converged(self, trail: list[float], last: float, slowness: float, noise: float) -> bool:
        size, scale = abs(last), abs(trail[-1])
        # EM cannot go down, so a tiny fall after a rise is rounding.
        if size <= _NEGLIGIBLE * self.allowed + _LAST_BITS * scale or (
            -noise <= last < 0 and trail[-2] >= trail[-3]
        ):
            return True
        window = CYCLE if self.accelerated else 1
        oldest, older, latest = (abs(b - a) for a, b in pairwise(trail[-1 - 3 * window :: window]))
        if not (oldest > 0 and older > 0):
            return False
        rate = min(
            max(older / oldest, latest / older), _SLOWEST_WITH_LEAPS if self.accelerated else _SLOWEST_RATE
        )
        if self.wary:
            # Between leaps, two plain steps that gain almost the same show the true rate.
            gains = [b - a for a, b in pairwise(trail)]
            change = min((abs(1 - b / a) for a, b in pairwise(gains) if a > 0), default=1.0)
            slowness = max(slowness, 1 / max(change, 1 - _SLOWEST_RATE))
        return max(latest / (1 - rate), size * slowness) <= self.allowed
