"""What the loop asks of an update rule. Most rules are data, which the native M-step reads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, TypedDict

from gaussmix import _native
from gaussmix._types import Floats, Ints, Names
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.stats import Moments


class Pull(NamedTuple):
    """Imagined rows, which join each component's own before the M-step. Priors and steadying are made of these.

    A number may be (m, 1), or (m or 1, k). The other arrays may likewise have axes of models and components.

    Attributes:
        rows: How many rows of ``target`` each covariance is averaged with.
        target: A stack. None follows each model's pooled covariance, with its correlations shrunk by
            ``decorrelation``. If ``divided``, its volume is shared out among the components.
        mean_rows: How many rows at ``mean``, (d,), each mean is averaged with.
        blur: (d,). The variance of noise that is added to every row.
        weight_rows: Added to each component's count, for its weight.
        offset: Added to the objective for each of ``rows``.
        revives: Whether it reaches a component that has no rows of its own.
    """

    rows: Floats | float | None = None
    target: Floats | None = None
    mean_rows: Floats | float | None = None
    mean: Floats | None = None
    blur: Floats | None = None
    weight_rows: Floats | float | None = None
    offset: Floats | float | None = None
    decorrelation: Floats | float | None = None
    divided: bool = False
    revives: bool = False


class Stages(TypedDict, total=False):
    """An M-step, as ``native/em/maximisation.hpp`` takes it. A rule that wraps another adds its own keys."""

    # The Gaussians: either a function of (models or None, moments, memory), or the keys after it.
    update: Callable[[Ints | None, Moments, Floats], Estimate]
    family: Any
    form: Form
    pulls: tuple[Pull, ...]
    fixed: tuple[Floats | None, Floats | None, Floats | None]
    least_weight: float
    added: float
    floor: Floats | None
    backend: NativeBackend
    # Student's t, where 0 estimates the degrees of freedom; and the extra NOISE, of which the log odds are fitted.
    dof: float | None
    noise: Floats | None
    # Categories: each column's number of levels, the data's shares, and the rows of those that each component gains.
    level_counts: list[int]
    shares: Floats
    smoothing: Floats | float
    # A logit gate: (q + 3, q). The covariates' origin, their reach and their bulk's, and the ridge.
    gate: Floats


class Rule(Protocol):
    """A new rule subclasses this, with ``form``, ``n_parameters``, ``fewest_rows``, and ``stages`` or ``update``."""

    @property
    def rank(self) -> int:
        """The number of loadings that its moments must have."""
        return 0

    @property
    def form(self) -> Form:
        """The form of the covariances that it makes, and the least that it needs of the moments."""

    @property
    def stages(self) -> Stages:
        """The M-step as data. Without this, the loop calls ``update``."""
        return by_update(self)

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        """The M-step. It leaves its arguments as they are, and marks a failed model SINGULAR."""
        return maximised(self.stages, moments, memory)

    def n_parameters(self, k: int, d: int) -> int:
        """The free parameters of a model with k components."""

    def fewest_rows(self, d: int) -> int:
        """The rows that a sound component needs. 0 lets components empty."""

    def pass_work(self, rows: int, d: int, k: int) -> float:
        return self.form.pass_work(rows, d, k)

    def for_models(self, models: Ints) -> "Rule":
        """The rule of these models of a batch. It is the same, unless each has its own floor or steadying."""
        return self

    def adopt(self, estimate: Estimate) -> Estimate:
        """The same models, with the log weights and penalty of this rule's objective."""
        return estimate

    def start(self, model: Fitted) -> Estimate:
        """A caller's model, as a batch of one."""
        return self.adopt(Estimate.of(model, self.form))

    def model(self, estimate: Estimate, order: Ints | slice, names: Names) -> Fitted:
        """What the caller gets for a batch of one."""
        return estimate.mixture(order, names)


@dataclass(frozen=True)
class Around(Rule):
    """A rule that adds ``own_stages`` to another's. What it does not say is the other's."""

    inner: Rule

    @property
    def rank(self) -> int:
        return self.inner.rank

    @property
    def form(self) -> Form:
        return self.inner.form

    @property
    def own_stages(self) -> Stages:
        return {}

    @cached_property
    def stages(self) -> Stages:
        return self.inner.stages | self.own_stages

    def n_parameters(self, k: int, d: int) -> int:
        return self.inner.n_parameters(k, d)

    def fewest_rows(self, d: int) -> int:
        return self.inner.fewest_rows(d)

    def pass_work(self, rows: int, d: int, k: int) -> float:
        return self.inner.pass_work(rows, d, k)

    def for_models(self, models: Ints) -> Self:
        inner = self.inner.for_models(models)
        return self if inner is self.inner else replace(self, inner=inner)

    def adopt(self, estimate: Estimate) -> Estimate:
        estimate = self.inner.adopt(estimate)
        return adopted(own, estimate) if (own := self.own_stages) else estimate


def by_update(rule: Rule) -> Stages:
    """The stages of a rule whose M-step is its ``update``."""

    def update(models: Ints | None, moments: Moments, memory: Floats) -> Estimate:
        return (rule if models is None else rule.for_models(models)).update(moments, memory)

    return {"update": update}


def maximised(stages: Stages, moments: Moments, memory: Floats) -> Estimate:
    """``Rule.update`` for these stages."""
    estimate: Estimate = _loop(stages, moments.covs.size).maximise(stages, moments, memory)
    return estimate


def adopted(stages: Stages, estimate: Estimate) -> Estimate:
    """``Rule.adopt`` for these stages."""
    return _loop(stages, estimate.covs.size).adopt(stages, estimate)


def _loop(stages: Stages, work: int) -> _native.Loop:
    return (stages.get("backend") or NativeBackend(1)).loop(work)
