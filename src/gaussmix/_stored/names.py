"""The modules and classes that the first two releases' pickles name, and the hook by which an unpickler finds them.

``pickle`` imports each class from the module that it then had, and offers no other way in. A module that is gone is
found by an unpickler alone, never by an import. A class that keeps both its module and its name is today's own, and
must still take its old fields; ``tests/released`` fails if it does not.
"""

import sys
from importlib.machinery import ModuleSpec
from opcode import opmap
from types import FrameType, ModuleType
from typing import Any

_RELEASED = {
    "backends.native": "NativeBackend",
    "backends.reference": "ReferenceBackend",
    "calls": "Call Variable",
    "covariance.forms": "Form",
    "distributions.algebra.posteriors": "Posteriors",
    "distributions.conditional": "Conditional",
    "distributions.gaussian": "Gaussian",
    "distributions.mixed.conditional": "MixedConditional",
    "distributions.mixed.mixture": "MixedMixture",
    "distributions.mixture": "Mixture",
    "distributions.robust.conditional": "RobustConditional",
    "distributions.robust.mixture": "RobustMixture",
    "distributions.slices": "Slicer",
    "distributions.spread": "ByCovariance ByPrecision Diagonal Split",
    "errors": "Note",
    "fitting.batch": "Estimate Moments",
    "fitting.em.batch": "Estimate",
    "fitting.families": "Family",
    "fitting.grouped.choosing": "Candidate",
    "fitting.grouped.reading": "Layout",
    "fitting.grouped.result": "GroupFits",
    "fitting.grouped.search": "Found",
    "fitting.inference.bootstrap": "MixedErrors StandardErrors",
    "fitting.inference.calibration": "Calibration",
    "fitting.inference.merging": "Merging",
    "fitting.inference.pooling": "Pooled",
    "fitting.inference.stability": "Stability",
    "fitting.pooling": "Pooled",
    "fitting.prior": "Prior",
    "fitting.progress": "Progress",
    "fitting.result": "Fit StandardErrors",
    "fitting.rules": "Fixed MaximumLikelihood Regulariser",
    "fitting.rules.families": "Family",
    "fitting.rules.likelihood": "Fixed MaximumLikelihood Regulariser",
    "fitting.rules.prior": "Prior",
    "fitting.rules.steady": "Steadied Steadying",
    "fitting.selection": "Selection",
    "fitting.selection.api": "Selection",
    "fitting.selection.ratio_test": "RatioTest",
    "fitting.settings": "Settings",
    "fitting.stepwise": "Learner Method",
    "fitting.stream": "Stream _Seen",
    "fitting.stream.api": "Stream _Seen",
    "fitting.stream.stepwise": "Learner Method",
    "learning.conditional": "TableConditional",
    "learning.ensemble": "Ensemble",
    "learning.members.member": "Member",
    "learning.members.scales": "Scale",
    "learning.members.views": "Coding View",
    "learning.model": "TableModel",
    "learning.scope": "Scope",
    "learning.table.columns": "TableColumn",
    "learning.table.origin": "Origin",
    "linalg": "Form",
    "sklearn.bayesian": "BayesianGaussianMixture",
    "sklearn.classifier": "MixtureClassifier",
    "sklearn.gaussian": "GaussianMixture",
    "sklearn.imputer": "MixtureImputer",
    "sklearn.layout": "Layout",
    "sklearn.mixture": "LastFit",
    "sklearn.outliers": "MixtureOutlierDetector",
    "sklearn.regressor": "MixtureRegressor",
    "stats": "Components Moments Survey",
    "tables.block": "RowBlock",
}
RELEASED = {f"gaussmix.{module}": names.split() for module, names in _RELEASED.items()}
_PACKAGES = {module.rsplit(".", cut)[0] for module in RELEASED for cut in range(1, module.count("."))}


def _is_an_import(frame: FrameType | None) -> bool:
    """Whether an import statement or importlib is asking. An unpickler calls ``__import__`` and ``getattr`` itself."""
    while frame and frame.f_code.co_filename == "<frozen importlib._bootstrap>":
        frame = frame.f_back
    if frame is None:
        return False
    if frame.f_globals.get("__name__") in ("importlib", "importlib.util"):
        return True
    return frame.f_code.co_code[frame.f_lasti] in (opmap["IMPORT_NAME"], opmap["IMPORT_FROM"])


def _forget_absent_modules() -> None:
    import threading

    # Another thread might be between importing one of them and reading from it.
    if threading.active_count() == 1:
        for name in sorted({*RELEASED, *_PACKAGES}, reverse=True):
            loader = getattr(sys.modules.get(name), "__loader__", None)
            if isinstance(loader, _Loader) and loader.real is None:
                parent, _, child = name.rpartition(".")
                del sys.modules[name]
                vars(sys.modules[parent]).pop(child, None)


class _Loader:
    """Runs the module, if it still exists, and lets it answer an unpickler for the names that it has lost."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        def lost(name: str) -> Any:
            if name not in RELEASED.get(module.__name__, ()) or _is_an_import(sys._getframe(1)):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            from gaussmix._stored.pickles import stand_in

            _forget_absent_modules()
            return stand_in(name)

        vars(module)["__getattr__"] = lost
        if self.real is not None:
            module.__loader__ = module.__spec__.loader = self.real  # type: ignore[union-attr]
            self.real.exec_module(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)


class _Finder:
    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in RELEASED and name not in _PACKAGES:
            return None
        found = (other.find_spec(name, path, target) for other in _other_finders())
        spec: ModuleSpec | None = next(filter(None, found), None)
        # A folder that an upgrade has left with only its bytecode passes for a package without a file.
        if spec is None or spec.origin is None:
            if _is_an_import(sys._getframe(1)):
                return None
            return ModuleSpec(name, _Loader(None), is_package=True)  # type: ignore[arg-type]
        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


def _other_finders() -> list[Any]:
    """By module, since a finder from before a reload is of another class."""
    return [finder for finder in sys.meta_path if type(finder).__module__ != __name__]


def install() -> None:
    sys.meta_path[:] = [_Finder(), *_other_finders()]
