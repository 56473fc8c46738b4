"""What users have stored. A pickle holds a kind, a version and a plain record, and names only ``restore``.

``names`` lets an unpickler find the classes that earlier releases named, and ``pickles`` converts what they held.
"""

from importlib import import_module
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)
Record = dict[str, Any]

# The first two releases pickled their classes as they were.
VERSION = 3
# Each kind, and the module that has its class today. The package itself knows where its public names are.
_HOMES = {
    "": "Gaussian Mixture MixedMixture RobustMixture Conditional TableModel Fit Selection GroupFits RatioTest "
    "Stream Prior Progress Merging Pooled Stability StandardErrors ResultTable",
    ".sklearn": "GaussianMixture BayesianGaussianMixture MixtureImputer MixtureClassifier MixtureRegressor "
    "MixtureOutlierDetector",
    ".calls": "Call Variable",
    ".engine.rules.likelihood": "Fixed",
    ".engine.rules.steady": "Steadying",
    ".errors": "Note",
    ".inference.bootstrap": "MixedErrors",
    ".learning": "TableConditional",
    ".models.algebra.updates": "Posteriors",
    ".search.settings": "Settings",
}
KINDS = {kind: f"gaussmix{module}" for module, kinds in _HOMES.items() for kind in kinds.split()}


def class_of(kind: str) -> Any:
    return getattr(import_module(KINDS[kind]), kind)


def kind_of(cls: type) -> str:
    return next(own.__name__ for own in cls.__mro__ if own.__name__ in KINDS and is_ours(own))


def is_ours(cls: type) -> bool:
    return cls.__module__.startswith("gaussmix.")


def stored(cls: Class) -> Class:
    """Pickle a class, which ``KINDS`` lists, and its subclasses through their records.

    A dataclass's or named tuple's record is its fields. Any other class gives ``_state()`` and ``_from_state(record)``.
    A record holds builtins, arrays and other stored objects.
    """
    for name, method in ("__reduce__", _reduce), ("__setstate__", _set_released_state):
        setattr(cls, name, method)
    return cls


def _reduce(self: Any) -> tuple[Any, ...]:
    cls = type(self)
    record = (
        self._state() if hasattr(self, "_state") else {key: getattr(self, key) for key in field_names(cls)}
    )
    return restore, (kind_of(cls) if is_ours(cls) else cls, VERSION, record)


def plain(part: Any) -> Any:
    """With our named tuples as plain ones, at any depth."""
    if type(part) in (list, tuple):
        return type(part)(map(plain, part))
    return tuple(map(plain, part)) if isinstance(part, tuple) and is_ours(type(part)) else part


def field_names(cls: Any) -> list[str]:
    return list(cls._fields if issubclass(cls, tuple) else cls.__dataclass_fields__)


def restore(kind: str | type, version: int, record: Record) -> Any:
    """Every pickle names this function, so it never moves. ``kind`` is a class for a user's own subclass."""
    if version > VERSION or (isinstance(kind, str) and kind not in KINDS):
        raise ValueError(f"This {kind} was pickled by a newer release of gaussmix. Upgrade gaussmix.")
    cls = class_of(kind) if isinstance(kind, str) else kind
    return cls._from_state(record) if hasattr(cls, "_from_state") else cls(**record)


def _set_released_state(self: Any, state: Record) -> None:
    """Only the pickles of the first two releases come this way."""
    from gaussmix._stored.pickles import converted

    vars(self).update(converted(self, state))
