"""Stop on what is still to be gained, since EM's last step says little about that when it is slow."""

from dataclasses import dataclass

import numpy as np

from gaussmix._types import Mask
from gaussmix.fitting.acceleration import CYCLE
from gaussmix.fitting.loop import Pace, State


def default_tolerance(n_rows: int, k: int, n_parameters: int) -> float:
    """The gain a row that may be left, where the caller has not said.

    Small fits are cheap, and are taken to their last digits. In a large one, chance alone is worth half
    a nat for each parameter, and the last hundredths of that cost most of the passes.
    """
    if k == 1:
        return 1e-14
    return float(np.clip(1e-10 * (n_rows / 3000) ** 3.5, 1e-10, max(1e-4, 0.02 * n_parameters / n_rows)))


@dataclass(frozen=True)
class RemainingGain:
    """Converged once the gains still to come, summed as a geometric series, are below ``allowed`` nats."""

    allowed: float
    accelerated: bool

    def __call__(self, step: int, state: State, pace: Pace) -> Mask:
        trail = pace.trail
        if not self.allowed:
            return np.zeros(len(trail), bool)
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            gains = trail[:, 1:] - trail[:, :-1]
            # A leap that failed gains exactly nothing, and says nothing: judge by the step before it.
            last = np.where((gains[:, -1] == 0) & self.accelerated & (step > 1), gains[:, -2], gains[:, -1])
            size = np.abs(last)
            if not (size <= self.allowed + 1e-8 * np.abs(state.objective)).any():
                return np.zeros(len(trail), bool)
            window = CYCLE if self.accelerated else 1
            ends = trail[:, -1 - 3 * window :: window]
            spans = np.abs(ends[:, 1:] - ends[:, :-1])
            rate = (spans[:, 1:] / spans[:, :-1]).max(axis=1).clip(0, 0.9 if self.accelerated else 1 - 1e-5)
            remaining = np.maximum(spans[:, -1] / (1 - rate), size * pace.slowness)
        # EM cannot go down, so a tiny fall after a rise is rounding.
        rounding = (last < 0) & (gains[:, -2] >= 0) & (size <= 1e-8 * np.abs(state.objective))
        done: Mask = (
            (remaining <= self.allowed)
            | (size <= 1e-4 * self.allowed + 4e-16 * np.abs(state.objective))
            | rounding
        )
        return done
