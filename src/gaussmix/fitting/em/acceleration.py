"""SQUAREM (Varadhan and Roland 2008), on the moments rather than on the parameters.

Extrapolated moments go through the ordinary M-step, so the result is always a member of the family,
with its prior and its fixed values, and every rule is accelerated alike.
"""

import numpy as np

from gaussmix._types import Floats
from gaussmix.fitting.em.batch import Estimate, Moments
from gaussmix.linalg import diagonals, outer, per_matrix

CYCLE = 3  # two plain steps, then a leap
FIRST_REACH = 4.0


def leap(
    first: Moments, second: Moments, third: Moments, at: Estimate, reach: Floats
) -> tuple[Moments, Floats]:
    """Extrapolate from three successive moments, by at most ``reach`` steps.

    Also returns the length that the path asks for, which estimates 1 / (1 − rate of convergence).
    """
    steps: list[Floats] = [b - a for a, b in zip(first, second, strict=True)]
    bends: list[Floats] = [c - b - step for b, c, step in zip(second, third, steps, strict=True)]
    # Lengths are measured in about the Fisher metric, so that units and offsets do not matter.
    counts, inverse_sds = third.counts, diagonals(at.covs) ** -0.5
    rows = counts if third.covs.shape[1] > 1 else counts.sum(axis=1, keepdims=True)
    metric = (
        np.maximum(counts, 1e-9 * counts.max()) ** -0.5,
        np.sqrt(counts)[..., None] * inverse_sds,
        per_matrix(np.sqrt(rows / 2), third.covs) * outer(inverse_sds, third.covs),
    )

    def squared_length(parts: list[Floats]) -> Floats:
        scaled = [(part * unit).reshape(len(part), -1) for part, unit in zip(parts, metric, strict=True)]
        flat = np.concatenate(scaled, axis=1)
        squares: Floats = np.einsum("ij,ij->i", flat, flat)
        return squares

    wanted = np.sqrt(squared_length(steps) / (squared_length(bends) + 1e-300)).clip(1, 1e6)
    length = np.minimum(wanted, reach)

    def extrapolate(length: Floats) -> Moments:
        parts = []
        for start, step, bend in zip(first, steps, bends, strict=True):
            far = length.reshape(-1, *[1] * (start.ndim - 1))
            parts.append(start + far * (2 * step + far * bend))
        return Moments(*parts)

    for _ in range(3):
        moments = extrapolate(length)
        # A leap may not empty a component or flatten it: that is a collapse, and cannot be undone.
        wild = (moments.counts < counts / 4).any(axis=1)
        wild |= (diagonals(moments.covs) < diagonals(third.covs) / 4).any(axis=(1, 2))
        if not wild.any():
            break
        length = np.where(wild, np.sqrt(length), length)
    else:
        for part, plain in zip(moments, third, strict=True):
            part[wild] = plain[wild]
    return moments._replace(counts=np.where(counts > 0, moments.counts, 0.0)), wanted


def next_reach(reach: Floats, wanted: Floats, failed: np.ndarray) -> Floats:
    """Leap further after a success at full reach, and less far after a failure."""
    return np.where(
        failed, np.maximum(np.minimum(reach, wanted) / 3, 2.0), np.where(wanted > reach, 3 * reach, reach)
    )
