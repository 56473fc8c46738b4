"""Mixed models to test with, and their density written out with SciPy alone."""

import numpy as np
import pandas as pd
from scipy import stats

import gaussmix as gx
from gaussmix.models.transforms import BoxCox, YeoJohnson

WEIGHTS = np.array([0.5, 0.3, 0.2])
MEANS = np.array([[0, 0.5, -1], [1, -0.5, 0.5], [-0.5, 1, 1]])
_COV = np.array([[0.3, 0.15, -0.1], [0.15, 0.5, 0.2], [-0.1, 0.2, 0.6]])
COVS = np.array([_COV, _COV / 2, _COV[::-1, ::-1]])
NUMERIC = ["pay", "age", "share"]
LEVELS = {"job": ("cook", "None", "smith"), "flag": (False, True)}
PROBABILITIES = {
    "job": np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.25, 0.5, 0.25]]),
    "flag": np.array([[0.9, 0.1], [0.4, 0.6], [0.2, 0.8]]),
}
TRANSFORMS = {"pay": "log", "share": (0, 10)}
# Each leaves a few percent of its Gaussians beyond the range of the textbook formula.
POWERS = {"pay": BoxCox(0.9, span=(0.3, 4)), "share": YeoJohnson(-0.6, span=(-2, 6))}
KINDS = ["categorical", "transformed", "powers", "both", "latent"]


def mixed(kind):
    base = gx.Mixture(WEIGHTS, MEANS, COVS, NUMERIC)
    categories = {"levels": LEVELS, "probabilities": PROBABILITIES}
    names = ["job", "pay", "age", "flag", "share"]
    return {
        "categorical": lambda: gx.MixedMixture(base, **categories, names=names),
        "transformed": lambda: gx.MixedMixture(base, transforms=TRANSFORMS),
        "powers": lambda: gx.MixedMixture(base, transforms=POWERS),
        "both": lambda: gx.MixedMixture(base, **categories, transforms=TRANSFORMS, names=names),
        "latent": lambda: gx.MixedMixture(WEIGHTS, **categories),
    }[kind]()


def sampled(model, n, seed=0, gaps=0.0):
    frame = pd.DataFrame(model.sample(n, seed=seed), columns=list(model.names))
    if not gaps:
        return frame
    frame = frame.astype({"flag": "boolean"} if "flag" in frame else {})
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < gaps)


def joint(model, cells):
    """Weight × density of the observed cells for each component: (k, ...). Numeric cells may be arrays."""
    seen = {name: value for name, value in cells.items() if np.ndim(value) or not pd.isna(value)}
    own = [name for name in NUMERIC if name in seen]
    values = np.broadcast_arrays(*(np.asarray(seen[name], float) for name in own))
    slopes, z = 1.0, []
    for name, x in zip(own, values, strict=True):
        transform = model.transforms.get(name)
        if transform is None:
            z.append(x)
        elif transform is POWERS[name]:
            z.append(transform.forward(x))
            slopes = slopes * np.exp(transform.log_jacobian(x))
        else:
            z.append(np.log(x) if name == "pay" else np.log(x / (10 - x)))
            slopes = slopes * (1 / x if name == "pay" else 10 / (x * (10 - x)))
    kept, parts = [NUMERIC.index(name) for name in own], []
    for c, part in enumerate(WEIGHTS):
        for name in set(seen) & set(LEVELS):
            part = part * PROBABILITIES[name][c, LEVELS[name].index(seen[name])]
        if own:
            normal = stats.multivariate_normal(MEANS[c, kept], COVS[c][np.ix_(kept, kept)])
            part = part * slopes * normal.pdf(np.stack(z, axis=-1))
        parts.append(part)
    return np.array(parts)


def axis(model, name, points=20_001):
    """Points that cover a column's domain, and their widths."""
    t = np.linspace(-9, 9, points)
    x = model.transforms[name].inverse(t) if name in model.transforms else t
    return x, np.gradient(x) if name not in model.transforms else (t[1] - t[0]) / _slope(model, name, x)


def _slope(model, name, x):
    return np.exp(model.transforms[name].log_jacobian(x))


def given_the_rest(model, cells, name):
    """A column's values and their probabilities, given the other cells, by brute force."""
    if name in LEVELS:
        values = LEVELS[name]
        masses = np.array([joint(model, {**cells, name: level}).sum() for level in values])
    else:
        values, widths = axis(model, name)
        masses = joint(model, {**cells, name: values}).sum(axis=0) * widths
    return values, masses / masses.sum()
