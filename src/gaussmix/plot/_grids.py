"""Where along an axis to evaluate a model, and where to cut a histogram."""

import numpy as np

from gaussmix._types import Floats

_REACH = 4.5
_MOST_BINS = 120


def refined(points: Floats, means: Floats, sds: Floats, steps: Floats) -> Floats:
    """Around each component for which the points are too sparse, put points ``steps`` apart, one at its mean."""
    low, high = points[0], points[-1]
    for c in np.argsort(-steps):
        reach = np.ceil(_REACH * sds[c] / steps[c])
        own = means[c] + steps[c] * np.arange(-reach, reach + 1)
        first, last = points.searchsorted([own[0] - steps[c] / 2, own[-1] + steps[c] / 2])
        if np.diff(points[max(first - 1, 0) : last + 1]).max(initial=0) > 1.5 * steps[c]:
            points = np.unique([low, *points[:first], *own[(own > low) & (own < high)], *points[last:], high])
    return points


def curve_points(span: tuple[float, float], means: Floats, sds: Floats) -> Floats:
    """Points on which every component's bell is smooth, reaches its peak, and comes down to the axis."""
    landmarks = (means + sds * np.array([[-12], [-6], [0], [6], [12]])).clip(*span)
    return np.union1d(refined(np.linspace(*span, 400), means, sds, sds / 10), landmarks)


def bin_edges(values: Floats, weights: Floats, means: Floats, sds: Floats) -> Floats:
    """Even bins that suit a typical component, with finer ones under any that is much narrower than a bin."""
    suited = 2.5 * sds * np.clip(len(values) * weights, 8, 10_000) ** (-1 / 3)
    low, high = values.min(), values.max()
    width = max(float(np.exp(weights @ np.log(suited))), (high - low) / _MOST_BINS)
    # Rounded data would alias, unless each bin spans a whole number of its steps.
    gaps = np.diff(np.unique(values[:: 1 + len(values) // 5000]))
    unit = float(np.median(gaps)) if 0 < len(gaps) < 0.75 * min(len(values), 2500) else 0.0
    if not 0 < unit < 4 * width:
        unit = 0.0
    else:
        width = unit * max(1, round(width / unit))
    start = low - (unit or width) / 2
    edges = start + width * np.arange((high - start) // width + 2)
    narrow = np.maximum(sds, unit) < width / 2
    return np.unique(refined(edges, means[narrow], sds[narrow], np.maximum(suited, unit)[narrow]))
