"""The options of a fit that do not depend on its data, checked."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, cast

import numpy as np

from gaussmix._stored import stored
from gaussmix.covariance import Form
from gaussmix.engine.rules.likelihood import Fixed
from gaussmix.engine.rules.prior import Prior
from gaussmix.models import Mixture, MixtureModel, Model, checks

MOST_COMPONENTS, MOST_RANK = 10_000, 1000
_PARTS = ("weights", "means", "covs")


@stored
@dataclass(frozen=True)
class Settings:
    max_iter: int = 1000
    tol: float | None = None
    reg: float | None = None
    accelerate: bool = True
    effort: float = 1.0
    prior: Prior | None = None
    method: str = "em"
    fixed: Fixed = field(default_factory=Fixed)
    threads: int | None = None
    choose: str = "likelihood"
    tails: str | float | None = None
    noise: bool | float = False
    # The highest that will be fitted.
    rank: int = 0
    shape: str | None = None

    def __post_init__(self) -> None:
        checks.count(self.max_iter, "max_iter")
        for name, value in (("tol", self.tol), ("reg", self.reg)):
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"{name} must be a finite number of at least 0, or None, not {value!r}.")
        if not (isinstance(self.effort, Real) and 0 <= self.effort <= 1000):
            raise ValueError(
                f"effort must be a number from 0 to 1000, where 1 is usual, not {self.effort!r}."
            )
        if self.method not in ("em", "variational"):
            raise ValueError(f"method must be 'em' or 'variational', not {self.method!r}.")
        if not isinstance(self.shape, str | None) or self.shape not in (None, "any"):
            raise ValueError(f"shape must be 'any', or None for Gaussian clusters, not {self.shape!r:.80}.")
        if self.choose not in ("steady", "likelihood"):
            raise ValueError(f"choose must be 'steady' or 'likelihood', not {self.choose!r}.")

    @property
    def is_steady(self) -> bool:
        """Variational Bayes, held covariances and an adapted model are steady already."""
        return self.choose == "steady" and self.method == "em" and self.fixed.covs is None and not self.adapts

    @property
    def adapts(self) -> bool:
        return self.prior is not None and self.prior.model is not None

    @property
    def may_steady(self) -> bool:
        """Whether the result may be a steadied estimate. A prior's own scale holds the covariances already."""
        return self.is_steady and self.reg != 0 and (self.prior is None or self.prior.scale is None)

    @property
    def is_robust(self) -> bool:
        return bool(self.tails or self.noise)

    @property
    def holds_values(self) -> bool:
        return any(part is not None for part in self.fixed)


def as_prior(prior: object, *, may_adapt: bool = False) -> Prior | None:
    # A Fit stands for its model, as it does for init.
    if not isinstance(prior, Prior) and isinstance(model := getattr(prior, "model", prior), Model):
        prior = Prior(model=cast(Mixture, model))
    if not isinstance(prior, Prior | bool | None):
        raise ValueError(
            f"prior must be True, None or a gaussmix.Prior, or a Mixture to adapt, not {prior!r:.80}."
        )
    if isinstance(prior, Prior) and prior.model is not None and not may_adapt:
        raise ValueError(
            "A model as the prior settles the components, and leaves no search. Use gaussmix.fit."
        )
    return Prior() if prior is True else prior or None


def components_wanted(k: object) -> int:
    if isinstance(k, Iterable) and not isinstance(k, str):
        raise ValueError(f"k must be one integer, not {k!r:.80}. To compare several, use gaussmix.select.")
    if (count := checks.count(k, "k", 1)) > MOST_COMPONENTS:
        raise ValueError(f"k is {count:,}, and the limit is {MOST_COMPONENTS:,} components. Ask for fewer.")
    return count


def rank_wanted(rank: object) -> int:
    if isinstance(rank, Iterable) and not isinstance(rank, str):
        raise ValueError(
            f"rank must be one integer, not {rank!r:.80}. To compare several, use gaussmix.select."
        )
    if (count := checks.count(rank, "rank")) > MOST_RANK:
        raise ValueError(f"rank is {count:,}, and the limit is {MOST_RANK:,}. Ask for less.")
    return count


def held_values(fixed: object, init: MixtureModel | None) -> dict[str, Any]:
    """``fixed`` as a dict of values. Names alone take theirs from ``init``."""
    if fixed is None:
        return {}
    listed: list[Any] = [fixed] if isinstance(fixed, str) or not isinstance(fixed, Iterable) else list(fixed)
    if unknown := [name for name in listed if not isinstance(name, str) or name not in _PARTS]:
        raise ValueError(f"fixed can hold 'weights', 'means' and 'covs', not {unknown[0]!r:.80}.")
    if isinstance(fixed, Mapping):
        return dict(fixed)
    if init is None and listed:
        raise ValueError(
            f"fixed names {listed[0]!r} but has no value. Pass init=model, or fixed={{{listed[0]!r}: values}}."
        )
    return {name: _part(init, name) for name in listed if init}


def _part(model: MixtureModel, name: str) -> Any:
    """As the loop sees it: on the transformed scale, a t's scale matrix, and weights that leave the noise out."""
    if name != "covs":
        return model._parts.gate.weights if name == "weights" else model._means
    # Diagonal covariances stay (k, d), except where that is a square, which could be one matrix.
    own = model._covariances
    return own.covs if own.form is Form.DIAGONAL and len(model) != model._means.shape[1] else model.scales


def with_values(values: Mapping[str, Any], k: int, d: int, init: Mixture | None) -> tuple[Fixed, Mixture]:
    """Check held values, and return them with a model that has them. Its other parts are ``init``'s."""
    # Latent classes have only weights to hold.
    d = max(d, 1)
    if init is None:
        rest = {
            "weights": np.full(k, 1 / k),
            "means": np.zeros((k, d)),
            "covs": np.broadcast_to(np.eye(d), (k, d, d)),
        }
    else:
        rest = {name: _part(init, name) for name in _PARTS}
    model = Mixture(**(rest | dict(values)))
    if model.means.shape != (k, d):
        raise ValueError(f"fixed describes means of shape {model.means.shape}, and this fit has {(k, d)}.")
    parts = model.weights, model.means, model._covariances.covs
    return Fixed(
        *(part[None].copy() if name in values else None for name, part in zip(_PARTS, parts, strict=True))
    ), model
