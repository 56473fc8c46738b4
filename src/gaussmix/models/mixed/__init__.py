"""Mixtures whose columns may be categorical, skewed or bounded."""

from gaussmix.models.mixed.mixture import MixedMixture, transformed

__all__ = ["MixedMixture", "transformed"]
