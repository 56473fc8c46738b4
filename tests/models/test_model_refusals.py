"""Bad arguments to a model's constructors and verbs get a message that names the cause."""

import numpy as np
import pytest

import gaussmix as gx

EYE = np.eye(2)
PLAIN = gx.Mixture([0.5, 0.5], [[0, 0], [3, 3]], [EYE, EYE], names=["x", "y"])
LEVELS = {"levels": {"k": ["a", "b"]}, "probabilities": {"k": [[0.9, 0.1], [0.2, 0.8]]}}
MIXED = gx.MixedMixture(PLAIN, **LEVELS)
REFUSALS = {
    "2 weights need shape": lambda: gx.Mixture([0.5, 0.5], [[0, 0]], [EYE]),
    "a row for each of 1 weights": lambda: gx.Mixture.from_loadings([1], [0, 0], [[[1], [2]]], [[1, 1]]),
    "noise_variances has shape": lambda: gx.Mixture.from_loadings([1], [[0, 0]], [[[1], [2]]], [1]),
    "noise_box needs shape": lambda: gx.RobustMixture([0.9], [0], [1], noise_weight=0.1, noise_box=[1, 0]),
    "neither dof nor noise": lambda: gx.RobustMixture([1], [0], [1]),
    "transforms of its own": lambda: gx.MixedMixture(MIXED),
    "are dicts": lambda: gx.MixedMixture(PLAIN, transforms="log"),
    "need the same columns": lambda: gx.MixedMixture(PLAIN, levels=LEVELS["levels"]),
    "both levels and a transform": lambda: gx.MixedMixture(PLAIN, **LEVELS, transforms={"k": "log"}),
    "L Lᵀ is not positive definite": lambda: gx.Gaussian.from_cholesky([0, 0], [[1, 0], [1, 0]]),
    "A marginal needs a column": lambda: PLAIN.marginal([]),
    "Give one level": lambda: MIXED.condition({"k": ["a", "b"]}),
    "Give one finite number": lambda: PLAIN.condition({"x": np.inf}),
    "condition takes a dict": lambda: PLAIN.condition([1.0]),
    "the model needs shape": lambda: PLAIN.affine([[1, 2, 3]]),
    "leaves a singular covariance": lambda: PLAIN.affine(np.ones((3, 2))),
    "upper has 2 rows and lower has 3": lambda: PLAIN.cdf(np.ones((2, 2)), np.zeros((3, 2))),
    "The upper corner comes first": lambda: PLAIN.cdf([0, 0], [1, 1]),
    "takes a Gaussian or a Mixture": lambda: PLAIN.estimate_kl("other"),
    "have 2 and 1 columns": lambda: PLAIN.estimate_kl(gx.Gaussian(0, 1)),
    "takes a Gaussian, not Mixture": lambda: PLAIN[0].kl(PLAIN),
    "needs a given column": lambda: PLAIN.conditional([]),
    "interval needs one free column": lambda: MIXED.conditional("k").interval({"k": ["a"]}),
    "For 95%, give 0.95": lambda: PLAIN.conditional("x").interval([0], 95),
    "X has 2 rows and Y has 3": lambda: PLAIN.conditional("x").logpdf([0, 1], [0, 1, 2]),
    "a level has no gradient": lambda: MIXED.conditional(["x", "y"]).grad_logpdf([0, 0], {"k": ["a"]}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_names_its_cause(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
