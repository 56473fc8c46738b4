"""Where the classes that released pickles name have gone.

A pickle imports each class from the module that it then had. An import hook answers for the names in this
table, whether or not their old module still exists. ``tests/released`` fails when a line is missing.
"""

import sys
from enum import IntEnum
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# From the old module and name to today's, without "gaussmix.".
MOVED = {
    "fitting.batch.Estimate": "_moved.FormlessEstimate",
    "fitting.batch.Moments": "_moved.FormlessMoments",
    "distributions.slices.Slicer": "_moved.Remains",
    "distributions.spread.ByCovariance": "distributions.covariances.ByCovariance",
    "distributions.spread.ByPrecision": "distributions.covariances.ByPrecision",
    "distributions.spread.Diagonal": "distributions.covariances.Diagonal",
    "distributions.spread.Split": "_moved.Remains",
    "fitting.families.Family": "fitting.rules.families.Family",
    "fitting.pooling.Pooled": "fitting.inference.pooling.Pooled",
    "fitting.prior.Prior": "fitting.rules.prior.Prior",
    "fitting.result.StandardErrors": "fitting.inference.bootstrap.StandardErrors",
    "fitting.rules.Fixed": "fitting.rules.likelihood.Fixed",
    "fitting.rules.MaximumLikelihood": "fitting.rules.likelihood.MaximumLikelihood",
    "fitting.rules.Regulariser": "fitting.rules.likelihood.Regulariser",
    "fitting.selection.Selection": "fitting.selection.api.Selection",
    "fitting.stepwise.Learner": "fitting.stream.stepwise.Learner",
    "fitting.stepwise.Method": "fitting.stream.stepwise.Method",
    "fitting.stream.Stream": "fitting.stream.api.Stream",
    "fitting.stream._Seen": "fitting.stream.api._Seen",
    "linalg.Form": "_moved.FormNumber",
}
_OLD_MODULES = {f"gaussmix.{old.rpartition('.')[0]}" for old in MOVED}


class Remains:
    """Stands in for a class that is gone. It keeps what the pickle held, for its owner's ``__setstate__``."""

    fields: tuple[Any, ...]

    def __new__(cls, *fields: Any) -> "Remains":
        remains = super().__new__(cls)
        remains.fields = fields
        return remains


FormNumber = IntEnum("FormNumber", "DIAGONAL TIED FULL", start=0)


class FormlessMoments:
    """A record from before records named their form, which the covariances' shape then told."""

    home = "stats", "Moments"

    def __new__(cls, *fields: Any) -> Any:
        record = getattr(import_module(f"gaussmix.{cls.home[0]}"), cls.home[1])
        return record(*fields, import_module("gaussmix.covariance").Form.of(fields[2]))


class FormlessEstimate(FormlessMoments):
    home = "fitting.em.batch", "Estimate"


def _look_up(module: str, name: str) -> Any:
    if (new := MOVED.get(f"{module}.{name}".removeprefix("gaussmix."))) is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, name = new.rpartition(".")
    return getattr(import_module(f"gaussmix.{home}"), name)


class _Loader:
    """Runs the module, if it still exists, and lets it answer for the names that it has lost."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = lambda name: _look_up(module.__name__, name)
        if self.real is not None:
            self.real.exec_module(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in _OLD_MODULES:
            return None
        found = (other.find_spec(name, path, target) for other in sys.meta_path if type(other) is not _Finder)
        spec = next(filter(None, found), None) or ModuleSpec(name, None, is_package=True)
        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
