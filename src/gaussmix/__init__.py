"""Multivariate Gaussians and Gaussian mixtures: fit, score, condition, sample and impute.

>>> import numpy as np, gaussmix as gx
>>> rows = np.random.default_rng(0).normal(size=(400, 2)) + np.repeat([[0], [8]], 200, axis=0)
>>> gx.fit(rows, k=2).model.weights.round(2)
array([0.5, 0.5])
"""

from importlib import import_module
from typing import Any

from gaussmix._stored import names as _names

__version__ = "0.2.0"

_names.install()

# Each name loads on first use, so that importing the package and `gaussmix --help` stay quick.
_HOMES = {
    "CollapseWarning": "errors",
    "ConvergenceWarning": "errors",
    "InputWarning": "errors",
    "Conditional": "models",
    "Gaussian": "models",
    "Mixture": "models",
    "MixedMixture": "models",
    "Model": "models",
    "RobustMixture": "models",
    "load": "models.model_file",
    "open_files": "sources.files",
    "Fit": "fitting.result",
    "GroupFits": "fitting.grouped.result",
    "fit_groups": "fitting.grouped.api",
    "Merging": "inference.merging",
    "merge_components": "inference.merging",
    "Pooled": "inference.pooling",
    "RatioTest": "fitting.selection.ratio_test",
    "likelihood_ratio_test": "fitting.selection.ratio_test",
    "ResultTable": "inference.table",
    "Stability": "inference.stability",
    "StandardErrors": "inference.bootstrap",
    "Prior": "engine.rules.prior",
    "Progress": "progress",
    "Selection": "fitting.selection.api",
    "Stream": "fitting.stream.api",
    "fit": "fitting.api",
    "pool": "inference.pooling",
    "select": "fitting.selection.api",
    "TableModel": "learning",
    "learn": "learning",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("plot", "sklearn"):
        return import_module(f"gaussmix.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gaussmix' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"gaussmix.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
