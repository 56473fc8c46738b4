"""Gaussians, mixtures and conditionals: immutable values, and the algebra on them."""

from gaussmix.models.conditional import Conditional
from gaussmix.models.gaussian import Gaussian
from gaussmix.models.mixture import Mixture
from gaussmix.models.model import Model

__all__ = ["Conditional", "Gaussian", "Mixture", "Model"]
