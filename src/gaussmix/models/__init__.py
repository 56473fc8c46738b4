"""Gaussians, mixtures and conditionals: immutable values, and the algebra on them."""

from gaussmix.models.conditional import Conditional
from gaussmix.models.distribution import Distribution
from gaussmix.models.gaussian import Gaussian
from gaussmix.models.mixture import MixedMixture, Mixture, MixtureModel, RobustMixture
from gaussmix.models.model import Model
from gaussmix.models.noise import Noise

__all__ = [
    "Conditional",
    "Distribution",
    "Gaussian",
    "MixedMixture",
    "Mixture",
    "MixtureModel",
    "Model",
    "Noise",
    "RobustMixture",
]
