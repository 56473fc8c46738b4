"""Many bracketed roots at once."""

from collections.abc import Callable

import numpy as np

from gaussmix._types import Floats, Ints

# Given points and which problems they belong to (None for all): a value that rises through 0 at the
# root, and a step towards it, such as Newton's.
Probe = Callable[[Floats, Ints | None], tuple[Floats, Floats]]

# Enough to halve a bracket from the largest float64 down to the smallest.
_MOST_STEPS = 2200


def find_roots(probe: Probe, low: Floats, high: Floats, start: Floats, enough: Floats) -> Floats:
    """Take each step that stays in its bracket and shrinks, or else bisect. One below ``enough`` is the last."""
    roots, which = np.empty(len(start)), None
    x, allowed = np.clip(start, low, high), np.full(len(start), np.inf)
    with np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            value, step = probe(x, which)
            low, high = np.where(value < 0, x, low), np.where(value > 0, x, high)
            step = np.where(value == 0, 0.0, step)
            target, size = x + step, np.abs(step)
            taken = (target >= low) & (target <= high) & (size <= allowed)
            middle = low / 2 + high / 2
            going = np.where(taken, (size > enough) & (target != x), (middle > low) & (middle < high))
            x, allowed = np.where(taken, target, middle), np.where(taken, 0.7 * size, high - low)
            roots[slice(None) if which is None else which] = x
            left = np.count_nonzero(going)
            if not left:
                break
            # Dropping the finished problems costs a copy, which pays only when there are many.
            if left < 0.8 * len(x):
                which = np.flatnonzero(going) if which is None else which[going]
                x, low, high, allowed, enough = (part[going] for part in (x, low, high, allowed, enough))
            else:
                low, high = np.where(going, low, x), np.where(going, high, x)
    return roots
