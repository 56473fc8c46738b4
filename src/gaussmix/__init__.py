"""Multivariate Gaussians and Gaussian mixtures: fit, score, condition, sample and impute.

>>> import numpy as np, gaussmix as gx
>>> rows = np.random.default_rng(0).normal(size=(400, 2)) + np.repeat([[0], [8]], 200, axis=0)
>>> gx.fit(rows, k=2).model.weights.round(2)
array([0.5, 0.5])
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

if TYPE_CHECKING:
    from gaussmix.engine.rules.prior import Prior as Prior
    from gaussmix.errors import CollapseWarning as CollapseWarning
    from gaussmix.errors import ConvergenceWarning as ConvergenceWarning
    from gaussmix.errors import InputWarning as InputWarning
    from gaussmix.fitting.api import fit as fit
    from gaussmix.fitting.grouped.api import fit_groups as fit_groups
    from gaussmix.fitting.grouped.result import GroupFits as GroupFits
    from gaussmix.fitting.result import Fit as Fit
    from gaussmix.fitting.selection.api import Selection as Selection
    from gaussmix.fitting.selection.api import select as select
    from gaussmix.fitting.selection.ratio_test import RatioTest as RatioTest
    from gaussmix.fitting.selection.ratio_test import likelihood_ratio_test as likelihood_ratio_test
    from gaussmix.fitting.stream.api import Stream as Stream
    from gaussmix.inference.bootstrap import StandardErrors as StandardErrors
    from gaussmix.inference.merging import Merging as Merging
    from gaussmix.inference.merging import merge_components as merge_components
    from gaussmix.inference.pooling import Pooled as Pooled
    from gaussmix.inference.pooling import pool as pool
    from gaussmix.inference.stability import Stability as Stability
    from gaussmix.inference.table import ResultTable as ResultTable
    from gaussmix.learning import TableModel as TableModel
    from gaussmix.learning import learn as learn
    from gaussmix.models import Conditional as Conditional
    from gaussmix.models import Gaussian as Gaussian
    from gaussmix.models import MixedMixture as MixedMixture
    from gaussmix.models import Mixture as Mixture
    from gaussmix.models import Model as Model
    from gaussmix.models import RobustMixture as RobustMixture
    from gaussmix.models.model_file import load as load
    from gaussmix.progress import Progress as Progress
    from gaussmix.sources.files import open_files as open_files
else:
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
