"""Stop on what is still to be gained, since EM's last step says little about that when it is slow."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.engine.acceleration import CYCLE
from gaussmix.engine.loop import State, Trajectory

# What a caller's own tolerance assumes of a slow part of the convergence that a quick one hides.
_HIDDEN_SLOWNESS = 100.0
# Gains a row. Up to this many rows and multiply-adds a pass, the last digits cost milliseconds.
_EXACT, _FEW_ROWS, _LITTLE_WORK = 1e-10, 500, 3e6
# Beyond that, a fit may leave these nats a parameter, within this range of nats a row.
_NATS_A_PARAMETER, _LOOSE = 0.1, (3e-5, 3e-3)
# One component has one optimum, which gaps only delay.
ONE_COMPONENT = 1e-14
# What rounding does to the objective when a covariance stands on the floor: a share of it, and nats a row.
_NOISE, _NOISE_A_ROW = 1e-8, 3e-7
# A step that gains this share of what is allowed, or the objective's last bits, ends the run at any rate.
_NEGLIGIBLE, _LAST_BITS = 1e-4, 4e-16
# The slowest rates that are believed. Leaps make successive gains too erratic for a slower one.
_SLOWEST_RATE, _SLOWEST_WITH_LEAPS = 1 - 1e-5, 0.9
# Plain floats are quicker than arrays for up to so many models that are near their end.
_FEW_MODELS = 8


def default_tolerance(n_rows: Any, work: Any, n_parameters: Any, k: Any) -> Any:
    """The gain a row that may be left, where the caller has not said. ``work`` is a pass's multiply-adds.

    Small fits are cheap, and are taken to their last digits. In a large one, chance alone is worth half
    a nat for each parameter, and the last fifth of that costs most of the passes.
    """
    loosest = np.clip(_NATS_A_PARAMETER * n_parameters / n_rows, *_LOOSE)
    size = np.maximum(np.minimum((work / _LITTLE_WORK) ** 3, (n_rows / _FEW_ROWS) ** 4), 1)
    return np.where(k == 1, ONE_COMPONENT, np.minimum(_EXACT * size, loosest))[()]


@dataclass(frozen=True)
class RemainingGain:
    """Converged once the gains still to come, summed as a geometric series, are below ``allowed`` nats.

    A quick part of the convergence can hide a slow one. ``wary`` assumes that it does.
    Each model may have its own allowance.
    """

    allowed: float | Floats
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
        noise = _NOISE * scale + _NOISE_A_ROW * state.moments.counts.sum(axis=1)
        allowed: Any = self.allowed
        allowed = allowed.take(trajectory.models) if np.ndim(allowed) else np.full(len(trail), allowed)
        done: Mask = (np.abs(last) <= allowed + noise) & (scale < np.inf) & (allowed > 0)
        if not len(near := done.nonzero()[0]):
            return done
        slowness = trajectory.slowness
        if self.wary:
            slowness = np.maximum(slowness, _hidden_slowness(trail))
        parts = trail, last, slowness, noise, allowed
        if len(near) > _FEW_MODELS:
            with np.errstate(invalid="ignore", over="ignore"):
                done[near] = self._has_converged(np.maximum, np.minimum, *(part[near].T for part in parts))
        else:
            for model in near.tolist():
                done[model] = self._has_converged(max, min, *(part[model].tolist() for part in parts))
        return done

    def _has_converged(
        self, most: Any, least: Any, trail: Any, last: Any, slowness: Any, noise: Any, allowed: Any
    ) -> Any:
        """For one model's floats, or for arrays of them, with the maximum and minimum that suit those."""
        size, scale = abs(last), abs(trail[-1])
        # EM cannot go down, so a tiny fall after a rise is rounding.
        fell = (-noise <= last) & (last < 0) & (trail[-2] >= trail[-3])
        window = CYCLE if self.accelerated else 1
        oldest, older, latest = (abs(b - a) for a, b in pairwise(trail[-1 - 3 * window :: window]))
        rate = least(
            most(older / (oldest + 1e-300), latest / (older + 1e-300)),
            _SLOWEST_WITH_LEAPS if self.accelerated else _SLOWEST_RATE,
        )
        summed = (oldest > 0) & (older > 0) & (most(latest / (1 - rate), size * slowness) <= allowed)
        return (size <= _NEGLIGIBLE * allowed + _LAST_BITS * scale) | fell | summed


def _hidden_slowness(trail: Floats) -> Floats:
    """Between leaps, two plain steps that gain almost the same show the true rate."""
    with np.errstate(all="ignore"):
        gains = np.diff(trail)
        change = np.fmin.reduce(
            np.abs(1 - gains[:, 1:] / gains[:, :-1]), 1, where=gains[:, :-1] > 0, initial=1
        )
    slowness: Floats = np.maximum(1 / np.maximum(change, 1 - _SLOWEST_RATE), _HIDDEN_SLOWNESS)
    return slowness
