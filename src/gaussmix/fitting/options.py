"""The keywords that ``fit``, ``select``, ``fit_groups`` and the ratio test share, parsed once."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, cast

import numpy as np

from gaussmix._types import ColumnKey, Ints, Seed
from gaussmix.covariance import Form
from gaussmix.data import aligned
from gaussmix.data.arrays import as_numbers
from gaussmix.data.reading import Places, asked_categories
from gaussmix.engine.batch import Fitted
from gaussmix.engine.rules.families import CODES, Family, beside_rank
from gaussmix.engine.rules.prior import Prior
from gaussmix.engine.rules.robust import checked_noise, checked_tails
from gaussmix.errors import InputError
from gaussmix.models import Gaussian, Mixture, Model, checks
from gaussmix.models.mixture import as_mixture
from gaussmix.progress import ProgressOption
from gaussmix.search.settings import Settings
from gaussmix.sources import Source
from gaussmix.sources.options import RowOptions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Verb = TypeVar("Verb", bound=Callable[..., Any])

_MOST = {"k": 10_000, "rank": 1000}
HOLDABLE = "weights", "means", "covs"


class Keywords(TypedDict, total=False):
    """:func:`gaussmix.fit` says what each means. The lists are for verbs that choose among models."""

    covariance: str | Iterable[str]
    shape: str | None
    rank: int | Iterable[int | None] | None
    tails: str | float | Iterable[str | float | None] | None
    noise: bool | float | None
    transform: str | tuple[float | None, float | None] | Mapping[ColumnKey, Any] | None
    prior: Prior | Mixture | bool | None
    fixed: str | Iterable[str] | Mapping[str, ArrayLike] | None
    reg: float | None
    method: str

    columns: ColumnKey | Iterable[ColumnKey] | None
    categorical: ColumnKey | Iterable[ColumnKey] | bool | None
    sample_weight: ArrayLike | str | None
    weight_kind: str | None
    labels: ArrayLike | str | None
    error_cov: Any
    intervals: Mapping[Any, tuple[ColumnKey, ColumnKey]] | None
    covariates: ColumnKey | Iterable[ColumnKey] | Mapping[ColumnKey, Iterable[Any] | None] | None
    predictors: ColumnKey | Iterable[ColumnKey] | Mapping[ColumnKey, Iterable[Any] | None] | None

    init: Fitted | ArrayLike | None
    choose: str
    effort: float
    max_iter: int
    tol: float | None
    accelerate: bool
    seed: Seed
    checkpoint: str | os.PathLike[str] | None
    device: str | None
    threads: int | None
    progress: ProgressOption


DEFAULTS: dict[str, Any] = dict.fromkeys(Keywords.__annotations__) | {
    "covariance": "full",
    "method": "em",
    "choose": "steady",
    "effort": 1.0,
    "max_iter": 1000,
    "accelerate": True,
    "seed": 0,
}
_OF_ROWS, _OF_SETTINGS = (
    {field.name for field in fields(kind)} & DEFAULTS.keys() for kind in (RowOptions, Settings)
)


def takes_options(**defaults: Any) -> Callable[[Verb], Verb]:
    """Show the keywords one by one in a verb's signature, for ``help`` and for completion."""

    def signed(verb: Verb) -> Verb:
        signature, kinds = inspect.signature(verb), Keywords.__annotations__
        own = [one for one in signature.parameters.values() if one.kind is not one.VAR_KEYWORD]
        shared = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kinds[name].__forward_arg__
            )
            for name, default in (DEFAULTS | defaults).items()
            if name not in signature.parameters
        ]
        vars(verb)["__signature__"] = signature.replace(parameters=own + shared)
        return verb

    return signed


@dataclass(frozen=True)
class Options:
    """What to fit, which rows, and how hard to try. All that can be checked without the rows has been.

    Attributes:
        sizes: The ascending values of k. It is empty if k was left out.
        covariances: The families' names, or "all" alone.
        ranks: None among them stands for the families without loadings.
        variants: The changes to ``settings`` that are to be compared. One empty change if there are none.
        fixed: The held values, by name.
        init: A model, or a label for each row.
        rows: Which rows and columns to read.
        settings: All that the search and the loop need.
        search_seed: The first draw of ``rng``, from which all of the search follows in every verb.
        given: The keywords whose values are not the defaults.
    """

    sizes: tuple[int, ...]
    covariances: tuple[str, ...]
    ranks: tuple[int | None, ...]
    variants: tuple[dict[str, Any], ...]
    transform: Any
    fixed: dict[str, Any]
    init: Fitted | Ints | None
    rows: RowOptions
    settings: Settings
    seed: Seed
    rng: np.random.Generator
    search_seed: int
    checkpoint: str | os.PathLike[str] | None
    progress: ProgressOption
    given: frozenset[str]

    @staticmethod
    def parse(
        data: Any, k: Any, keywords: Mapping[str, Any], *, several: bool = False, **defaults: Any
    ) -> Options:
        """With ``several``, k, covariance, rank and tails may be lists. ``defaults`` replace those of ``fit``."""
        if unknown := keywords.keys() - DEFAULTS.keys():
            raise TypeError(f"Got an unexpected keyword argument {min(unknown)!r}.")
        defaults = DEFAULTS | defaults
        asked: dict[str, Any] = defaults | {
            name: list(v) if isinstance(v, Iterator) else v for name, v in keywords.items()
        }

        def each(name: str, value: Any, checked: Callable[[Any], Any]) -> tuple[Any, ...]:
            is_list = several and isinstance(value, Iterable) and not isinstance(value, str | Mapping)
            if not (values := tuple(dict.fromkeys(map(checked, value if is_list else [value])))):
                raise ValueError(f"There is nothing to choose from. Give at least one {name}.")
            return values

        def family(name: Any) -> Any:
            if not (several and name == "all"):
                for rank in ranks:
                    Family.named(beside_rank(name, rank), 0, rank)
            return name

        prior = _as_prior(asked["prior"], may_adapt=not several)
        init = as_start(
            prior.model if prior and asked["init"] is None else aligned(asked["init"], data, "init")
        )
        fixed = _held_values(asked["fixed"], init if isinstance(init, Fitted) else None)
        ranks = each("rank", asked["rank"], lambda rank: None if rank is None else checked_size(rank, "rank"))
        # Held covariances leave no loadings to fit.
        ranks = (None,) if "covs" in fixed else ranks
        tails = each("value of tails", asked["tails"], lambda tails: checked_tails(tails, init))
        parsed: dict[str, Any] = asked | {
            "prior": prior,
            "accelerate": bool(asked["accelerate"]),
            "noise": checked_noise(asked["noise"], init),
            "tails": None if several else tails[0],
            "rank": max(rank or 0 for rank in ranks),
            "categorical": asked_categories(asked["categorical"]),
        }
        compares_tails = several and asked["tails"] is not None
        return Options(
            sizes=() if k is None else tuple(sorted(each("k", k, checked_size))),
            covariances=each("covariance", asked["covariance"], family),
            ranks=ranks,
            variants=tuple({"tails": own} for own in tails) if compares_tails else ({},),
            transform=asked["transform"],
            fixed=fixed,
            init=init,
            rows=RowOptions(**{name: parsed[name] for name in _OF_ROWS}),
            settings=Settings(**{name: parsed[name] for name in _OF_SETTINGS - {"fixed"}}),
            seed=asked["seed"],
            rng=(rng := checks.generator(asked["seed"])),
            search_seed=int(rng.integers(2**63)),
            checkpoint=asked["checkpoint"],
            progress=asked["progress"],
            given=frozenset(name for name in keywords if not _is_default(asked[name], defaults[name])),
        )

    def changed(self, **settings: Any) -> Options:
        return replace(self, settings=replace(self.settings, **settings))

    def one(self, name: str, family: Family, variant: Mapping[str, Any]) -> Options:
        """Those of ``fit``, for one of several models."""
        return replace(
            self.changed(rank=family.rank, **variant), covariances=(name,), ranks=(family.rank or None,)
        )

    def refuse(self, *names: str, beside: str) -> None:
        """Refuse the first of these keywords that was given, since the verb has no use for it."""
        for name in names:
            if name in self.given:
                raise InputError(f"{name} does not go with {beside}.", f"Leave out {{{name}}}.")

    def families(self, d: int) -> dict[Family, str]:
        """Each distinct family in d numeric columns, under the first name that it was asked for by."""
        first: dict[Family, str] = {}
        for rank in self.ranks:
            every = {0: ["diag"], 1: ["E", "V"]}.get(d, list(CODES) if rank is None else ["VVI"])
            for asked in self.covariances:
                for name in every if asked == "all" else [beside_rank(asked, rank)]:
                    first.setdefault(Family.named(name, d, rank), name)
        return first

    def open(self, data: Any) -> AbstractContextManager[Source]:
        """The rows. A start's columns, and their roles, stand in for those that the caller leaves out."""
        rows, prior = self.rows, self.settings.prior
        model = self.init if isinstance(self.init, Fitted) else prior.model if prior else None
        for option, design in model._parts.designs.items() if model else ():
            implied: dict[str, Any] = {option: design.asked} if getattr(rows, option) is None else {}
            rows = replace(rows, **implied)
        if model is None or (rows.categorical and not model.levels):
            return rows.open(data)
        if rows.categorical is None and model.levels:
            by_place = rows.columns is None or not model.names
            rows = replace(rows, categorical=Places(model._levels) if by_place else list(model.levels))
        return rows.open(data, model.names)


def _is_default(value: Any, default: Any) -> bool:
    if default is None:
        return value is None or value is False
    return isinstance(value, str | int | float) and value == default


def checked_size(value: object, name: str = "k") -> int:
    """A number of components, or a "rank"."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise ValueError(
            f"{name} must be one integer, not {value!r:.80}. To compare several, use gaussmix.select."
        )
    if (count := checks.count(value, name, int(name == "k"))) > _MOST[name]:
        raise ValueError(f"{name} is {count:,}, and the limit is {_MOST[name]:,}. Ask for less.")
    return count


def as_start(init: Any) -> Fitted | Ints | None:
    """Return ``init`` as a model or as (n,) labels."""
    init = init.model if isinstance(getattr(init, "model", None), Fitted) else init
    if isinstance(init, Gaussian):
        mixture: Fitted = as_mixture(init)
        return mixture
    if init is None or isinstance(init, Fitted):
        return init
    labels = None if isinstance(init, str) else as_numbers(init, "init")
    if labels is None or labels.ndim != 1 or not labels.size:
        raise ValueError(
            f"init must be a Mixture, or a flat list with a label for each row, not {init!r:.80}."
        )
    if not (whole := (labels >= 0) & (labels < 2**31) & (labels == np.floor(labels))).all():
        raise ValueError(
            f"init has the label {labels[whole.argmin()]:g} in row {whole.argmin()}. Use 0 to k − 1."
        )
    return labels.astype(np.int32)


def _as_prior(prior: object, *, may_adapt: bool) -> Prior | None:
    if prior is None or isinstance(prior, bool):
        return Prior() if prior else None
    if not isinstance(prior, Prior):
        # A Fit stands for its model, as it does for init.
        if not isinstance(model := getattr(prior, "model", prior), Model):
            raise ValueError(
                f"prior must be True, None or a gaussmix.Prior, or a Mixture to adapt, not {prior!r:.80}."
            )
        prior = Prior(model=cast(Mixture, model))
    if prior.model is not None and not may_adapt:
        raise ValueError(
            "A model as the prior settles the components, and leaves no search. Use gaussmix.fit."
        )
    return prior


def _held_values(fixed: object, init: Fitted | None) -> dict[str, Any]:
    """``fixed`` as a dict of values. Names alone take theirs from ``init``."""
    if fixed is None:
        return {}
    listed: list[Any] = [fixed] if isinstance(fixed, str) or not isinstance(fixed, Iterable) else list(fixed)
    if unknown := [name for name in listed if not isinstance(name, str) or name not in HOLDABLE]:
        raise ValueError(f"fixed can hold 'weights', 'means' and 'covs', not {unknown[0]!r:.80}.")
    if isinstance(fixed, Mapping):
        return dict(fixed)
    if init is None and listed:
        raise ValueError(
            f"fixed names {listed[0]!r} but has no value. Pass init=model, or fixed={{{listed[0]!r}: values}}."
        )
    return {name: value_in(init, name) for name in listed if init}


def value_in(model: Fitted, name: str) -> Any:
    """As the loop sees it: on the transformed scale, a t's scale matrix, and weights that leave the noise out."""
    if name != "covs":
        return model._parts.gate.weights if name == "weights" else model._means
    # Diagonal covariances stay (k, d), except where that is a square, which could be one matrix.
    own = model._covariances
    return own.covs if own.form is Form.DIAGONAL and len(model) != model._means.shape[1] else model.scales
