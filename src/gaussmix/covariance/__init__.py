"""Stacks of covariances, of their factors and of scatters, and the forms that they take."""

from gaussmix.covariance.forms import LOG_2PI, Form, pooled

__all__ = ["LOG_2PI", "Form", "pooled"]
