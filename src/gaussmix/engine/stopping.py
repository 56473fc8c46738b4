"""How much a run may leave. ``native/em/loop.cpp`` estimates what is left."""

from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats

# Gains a row. Up to this many rows and multiply-adds a pass, the last digits cost milliseconds.
_EXACT, _FEW_ROWS, _LITTLE_WORK = 1e-10, 500, 3e6
# Beyond that, a fit may leave these nats a parameter, and no more than these a row.
_NATS_A_PARAMETER, _LOOSEST = 0.1, 3e-3
# One component has one optimum, which gaps only delay.
ONE_COMPONENT = 1e-14


def default_tolerance(n_rows: Any, work: Any, n_parameters: Any, k: Any) -> Any:
    """The gain a row that may be left, where the caller has not said. ``work`` is a pass's multiply-adds.

    Small fits are cheap, and are taken to their last digits. In a large one, chance alone is worth half
    a nat for each parameter, and the last fifth of that costs most of the passes.
    """
    loosest = np.minimum(_NATS_A_PARAMETER * n_parameters / n_rows, _LOOSEST)
    size = np.maximum(np.minimum((work / _LITTLE_WORK) ** 3, (n_rows / _FEW_ROWS) ** 4), 1)
    return np.where(k == 1, ONE_COMPONENT, np.minimum(_EXACT * size, loosest))[()]


class RemainingGain(NamedTuple):
    """A run has converged once the gains still to come are below ``allowed`` nats, which may be (m,).

    A quick part of the convergence can hide a slow one. ``wary`` assumes that it does. 0 nats take every step.
    """

    allowed: float | Floats
    wary: bool = False
