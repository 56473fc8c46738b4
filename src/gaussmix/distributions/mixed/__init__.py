"""Mixtures whose columns may be categorical, skewed or bounded."""
