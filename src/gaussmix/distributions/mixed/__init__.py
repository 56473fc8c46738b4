"""Mixtures whose columns may be categorical, skewed or bounded."""

from gaussmix.distributions.mixed.mixture import MixedMixture, transformed

__all__ = ["MixedMixture", "transformed"]
