"""SQUAREM (Varadhan and Roland 2008), on the moments rather than on the parameters.

Extrapolated moments go through the ordinary M-step, so the result is always a member of the family,
with its prior and its fixed values, and every rule is accelerated alike.
"""

import numpy as np

from gaussmix._types import Floats
from gaussmix.engine.batch import Estimate
from gaussmix.stats import LOADINGS, Moments

CYCLE = 3  # two plain steps, then a leap
# The reach, in steps. It starts short, grows and shrinks by a factor, and a leap of under two steps is none.
FIRST_REACH, _GROWTH, _LEAST_REACH = 4.0, 3.0, 2.0
# A leap may not take a count or a variance below this share: that is a collapse, and cannot be undone.
_LEAST_SHARE, _SHORTENINGS = 1 / 4, 3
# An extra may be a share that heads for 0. It keeps its sign, and this much of its size.
_LEAST_KEPT = 1 / 64
# Extras below this weigh no more in a leap's length, or those that vanish would decide it.
_SMALL_EXTRA = 1e-3


def leap(
    first: Moments, second: Moments, third: Moments, at: Estimate, reach: Floats
) -> tuple[Moments, Floats]:
    """Extrapolate from three successive moments, by at most ``reach`` steps.

    Also returns the length that the path asks for, which estimates 1 / (1 − rate of convergence).
    """
    starts, middles, ends = first.arrays(), second.arrays(), third.arrays()
    steps: list[Floats] = [b - a for a, b in zip(starts, middles, strict=True)]
    bends: list[Floats] = [c - b - step for b, c, step in zip(middles, ends, steps, strict=True)]
    # Lengths are measured in about the Fisher metric, so that units and offsets do not matter.
    counts, form, inverse_sds = third.counts, third.form, at.variances**-0.5
    metric = [
        np.maximum(counts, 1e-9 * counts.max(axis=1, keepdims=True)) ** -0.5,
        np.sqrt(counts)[..., None] * inverse_sds,
        form.per_matrix(np.sqrt(form.rows_behind(counts) / 2)) * form.outer(inverse_sds),
    ]
    for name, extra in third.extras.items():
        if name == LOADINGS:
            metric.append(metric[1][:, :, None])
        else:
            metric.append(np.sqrt(counts.T / np.maximum(np.abs(extra), _SMALL_EXTRA).T).T)

    def squared_length(parts: list[Floats]) -> Floats:
        scaled = [(part * unit).reshape(len(part), -1) for part, unit in zip(parts, metric, strict=True)]
        flat = np.concatenate(scaled, axis=1)
        squares: Floats = np.einsum("ij,ij->i", flat, flat)
        return squares

    wanted = np.sqrt(squared_length(steps) / (squared_length(bends) + 1e-300)).clip(1, 1e6)
    length = np.minimum(wanted, reach)

    def extrapolate(length: Floats) -> list[Floats]:
        parts: list[Floats] = []
        for start, step, bend in zip(starts, steps, bends, strict=True):
            far = length.reshape(-1, *[1] * (start.ndim - 1))
            parts.append(start + far * (2 * step + far * bend))
        return parts

    for _ in range(_SHORTENINGS):
        parts = extrapolate(length)
        wild = (parts[0] < counts * _LEAST_SHARE).any(axis=1)
        wild |= (form.diagonals(parts[2]) < form.diagonals(third.covs) * _LEAST_SHARE).any(axis=(1, 2))
        if not np.count_nonzero(wild):
            break
        length = np.where(wild, np.sqrt(length), length)
    else:
        for part, plain in zip(parts, ends, strict=True):
            part[wild] = plain[wild]
    extras = {
        name: part
        if name == LOADINGS
        else np.where(part * np.sign(plain) > _LEAST_KEPT * np.abs(plain), part, _LEAST_KEPT * plain)
        for (name, plain), part in zip(third.extras.items(), parts[3:], strict=True)
    }
    return Moments(np.where(counts > 0, parts[0], 0.0), parts[1], parts[2], form, extras), wanted


def next_reach(reach: Floats, wanted: Floats, failed: np.ndarray) -> Floats:
    """Leap further after a success at full reach, and less far after a failure."""
    return np.where(
        failed,
        np.maximum(np.minimum(reach, wanted) / _GROWTH, _LEAST_REACH),
        np.where(wanted > reach, _GROWTH * reach, reach),
    )
