"""Multinomial logistic regression on classes that may be known only in part."""

import numpy as np
from scipy.optimize import minimize

from gaussmix._types import Floats


def standardised(columns: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A design of ones and these (n, q) columns at unit variance, and the map of its coefficients back."""
    centre = weights @ columns / weights.sum()
    sds = np.sqrt(weights @ np.square(columns - centre) / weights.sum())
    scales = 1 / np.where(sds > 1e-14 * np.abs(centre), sds, np.inf)
    back = np.diag(np.r_[1, scales])
    back[1:, 0] = -centre * scales
    return np.column_stack([np.ones(len(columns)), (columns - centre) * scales]), back


def probabilities(logit: Floats, design: Floats, offset: Floats | float = 0.0) -> Floats:
    """(n, classes), from the (classes, terms) coefficients."""
    logs = design @ logit.T + offset
    odds: Floats = np.exp(logs - logs.max(axis=1, keepdims=True))
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def fitted_logit(
    design: Floats,
    evidence: Floats,
    weights: Floats,
    ridge: float,
    offset: Floats | float = 0.0,
    tol: float = 1e-9,
) -> Floats:
    """(classes, terms), with zeros for class 0. ``evidence`` is (n, classes): each row's likelihood in each class.

    ``ridge`` is the precision of a Gaussian prior that draws the classes' coefficients together.
    """
    shape, total = (evidence.shape[1], design.shape[1]), weights.sum()

    def cost(flat: Floats) -> tuple[float, Floats]:
        logit = flat.reshape(shape)
        joint = (prior := probabilities(logit, design, offset)) * evidence
        likelihoods = joint.sum(axis=1) + 1e-300
        slopes = ((prior - joint / likelihoods[:, None]).T * weights) @ design + ridge * logit
        return (ridge / 2 * flat @ flat - weights @ np.log(likelihoods)) / total, slopes.ravel() / total

    start = np.zeros(shape[0] * shape[1])
    found: Floats = minimize(cost, start, jac=True, method="L-BFGS-B", options={"gtol": tol, "ftol": 0}).x
    return found.reshape(shape) - found[: shape[1]]
