"""Gaussians, mixtures and conditionals: immutable values, and the algebra on them."""

from gaussmix.distributions.conditional import Conditional
from gaussmix.distributions.gaussian import Gaussian
from gaussmix.distributions.mixture import Mixture
from gaussmix.distributions.model import Model

__all__ = ["Conditional", "Gaussian", "Mixture", "Model"]
