"""Mixtures that wild rows cannot bend: Student's t components, and a uniform one for noise."""

from gaussmix.models.robust.mixture import RobustMixture

__all__ = ["RobustMixture"]
