"""All that is imported from scikit-learn's private modules, and the private methods that subclasses override."""

from inspect import isfunction
from typing import Any

from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.utils._param_validation import Interval, StrOptions

__all__ = ["Interval", "StrOptions", "overridden_hooks"]


def _hooks(estimator: type) -> dict[str, Any]:
    """The steps of its loop, in whichever version is installed. Our criteria call ``_n_parameters`` too."""
    return {
        name: getattr(estimator, name)
        for owner in estimator.__mro__
        if owner.__module__.startswith("sklearn.mixture.")
        for name, member in vars(owner).items()
        if isfunction(member) and name[0] == "_" and name[1] != "_" and name != "_n_parameters"
    }


_EM_HOOKS, _VARIATIONAL_HOOKS = _hooks(GaussianMixture), _hooks(BayesianGaussianMixture)


def overridden_hooks(mixture: Any) -> list[str]:
    """The steps of scikit-learn's loop that a subclass, a mixin, a patch or the instance itself has replaced."""
    hooks = _EM_HOOKS if isinstance(mixture, GaussianMixture) else _VARIATIONAL_HOOKS
    kind, own = type(mixture), vars(mixture)
    return [name for name, hook in hooks.items() if name in own or getattr(kind, name) is not hook]
