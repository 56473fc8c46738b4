"""Data and settings together: the rules, checks and searches that they imply."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from gaussmix._types import Floats, Ints, Names
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.data.levels import numeric_positions
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.engine.loop import State, expect
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.categories import Categories, WithCategories
from gaussmix.engine.rules.designs import WithGate, WithSlopes
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.engine.rules.loadings import NOISE_FLOOR, WithLoadings
from gaussmix.engine.rules.prior import Adapted, Conjugate, Prior
from gaussmix.engine.rules.robust import Robust, noise_box
from gaussmix.engine.rules.steady import Steadied, Steadying
from gaussmix.errors import column_label, require_memory
from gaussmix.models import Noise
from gaussmix.models.design import Terms
from gaussmix.models.transforms import Power, Transform
from gaussmix.search import tuning
from gaussmix.search.sample import Sample, sample_size
from gaussmix.search.settings import Settings
from gaussmix.search.soundness import CollapseCheck
from gaussmix.search.starts import Starts
from gaussmix.sources.base import Source
from gaussmix.sources.designs import n_terms, terms_of
from gaussmix.sources.labels import classes_of
from gaussmix.sources.pool import Pool
from gaussmix.stats import GATE, LOADINGS, SLOPES

# The loop and its leaps hold about this many copies of each covariance.
_COPIES = 24
# The variance of a column that others determine, as a share of its spread. A new row that differs there by a
# standard deviation loses 5,000 nats: odd, but not absurd.
_REDUNDANT_BLUR = 1e-4
# Blurring ties can change a log-likelihood only if, summed over the cells, the blur is this share of the spread.
_NOTICEABLE_BLUR = 0.1
# A gate's ridge, as a prior in which a logit's spread over the rows is about 7. With reg=0 a trace remains.
_RIDGE, _LEAST_RIDGE = 0.02, 1e-6


class Problem:
    """One model to be fitted: k components of a family. For several, it is the largest and the most general.

    Attributes:
        seed: All draws follow from it and from what they are for, so no verb's other work changes them.
        spent: The starts and moves that its searches have run, and their steps in all.
    """

    _pool: Pool | None = None

    def __init__(self, source: Source, settings: Settings, k: int, family: Family, seed: int) -> None:
        self.source, self.settings, self.k, self.family, self.seed = source, settings, k, family, seed
        self.form = family.form
        self.spent, self._plain_rules = [0, 0], dict[bool, Rule]()
        self.survey, self.backend = source.survey, NativeBackend(settings.threads)
        self.d = d = self.survey.mean.shape[-1]
        self.names: Names = source.names
        self.categories = Categories(source.levels, self.survey.levels) if source.levels else None
        # Where the numeric columns stand among all.
        self.numeric = numeric_positions(d + len(source.levels), source.levels)
        require_room(k, d, self.form, settings.rank)

    def asked(self, transforms: Mapping[int, Transform]) -> dict[str, object]:
        """The options that ``fit`` and ``select`` share, as ``combinations`` names them."""
        prior = self.settings.prior
        return {
            "method:variational": self.settings.method == "variational",
            "tails": self.settings.tails,
            "noise": self.settings.noise,
            "prior": prior,
            "shape": self.settings.shape,
            "rank": self.settings.rank,
            "device:a GPU": not getattr(self.source, "backend", self.backend).supports({LOADINGS}),
            "prior:a mean or scale": prior and (prior.mean is not None or prior.scale is not None),
            "prior:a model": self.settings.adapts,
            "categorical": self.categories,
            "categorical:every column": not self.d,
            "transform": transforms,
            "transform:a power": any(isinstance(transform, Power) for transform in transforms.values()),
        } | {field.option: True for field in self.source.fields.values()}

    def generator(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])

    def on(self, source: Source) -> Problem:
        """The same columns in other rows, or on another scale."""
        if source is self.source:
            return self
        other = Problem(source, self.settings, self.k, self.family, self.seed)
        other.names = self.names
        return other

    def reweighted(self, source: Source) -> Problem:
        """The same rows under other weights or exponents. The floor and the prior stay as they are."""
        other = self.on(source)
        other.sample, other.categories = self.sample, self.categories
        if source.transforms == self.source.transforms:
            other.noise = self.noise
        return other

    def in_family(self, family: Family, k: int | None = None) -> Problem:
        """Other covariances on the same sample or, given k, the very problem that ``fit`` poses for that model."""
        settings = replace(self.settings, rank=family.rank) if k else self.settings
        other = Problem(self.source, settings, k or self.k, family, self.seed)
        other.names, other.categories, other.noise = self.names, self.categories, self.noise
        if not k or other._sample_size == self._sample_size:
            other.sample, other.starts = self.sample, self.starts
        return other

    def of(self, tables: Ints) -> Problem:
        """For some of its tables, in ascending order."""
        if len(tables) == len(self.sample.ranges):
            return self
        sample = self.sample.of(tables)
        other = self.on(sample.whole)
        other.sample, other.spent = sample, self.spent
        return other

    @property
    def _sample_size(self) -> int:
        d, settings = self.d + n_terms(self.source), self.settings
        return min(sample_size(d, self.k, self.form, settings.effort, settings.rank), self.survey.length)

    @cached_property
    def sample(self) -> Sample:
        return Sample(self.source, self._sample_size, self.seed, self.backend)

    @cached_property
    def starts(self) -> Starts:
        return Starts(self.sample, in_units=not self.settings.shape)

    def pool(self, k: int, *, small: bool = False) -> Pool | None:
        """The large sample, if it can save passes in fitting such a model. The first caller decides its size."""
        n, d = self.survey.n_rows, self.d
        work = self.form.pass_work(n, d + len(self.source.levels), k)
        if k == 1 or self.family.rank or n_terms(self.source) or not Pool.could_pay(n, work):
            return None
        if self._pool is None:
            parameters = k * (2 * d + 1 + self.survey.levels.size) + math.prod(self.form.shape(k, d)) // 2
            # Beside a GPU's passes, steps on the host would be no saving.
            backend = getattr(self.source, "backend", self.sample.source.backend)
            self._pool = Pool(self.source, parameters, self.sample.scales.spread, backend, small=small)
        return self._pool if self._pool.suits(self.rule().n_parameters(k, d)) else None

    @cached_property
    def noise(self) -> Noise | None:
        settings = self.settings
        if not settings.is_robust:
            return None
        scales = self.sample.scales
        least = settings.reg or (scales.least_blur if settings.may_steady else scales.floor)
        noise = noise_box(self.source, settings.tails, settings.noise, scales.constant * least)
        return noise._replace(probabilities=self.categories.shares) if noise and self.categories else noise

    @cached_property
    def _regulariser(self) -> Regulariser:
        if self.settings.reg is None:
            return Regulariser(0.0, self.sample.floor, self.backend)
        return Regulariser.adding(float(self.settings.reg), self.d, self.backend)

    def label(self, column: int) -> str:
        """Of one of the numeric columns."""
        return column_label(self.numeric[column], self.names)

    def in_own_units(self, value: float, column: int) -> float:
        """A cell of one of the numeric columns, as the caller gave it."""
        transform = self.source.transforms.get(column)
        return float(value if transform is None else f"{transform.inverse(np.array(value)):.12g}")

    def n_parameters(self, k: int) -> int:
        exponents = sum(isinstance(transform, Power) for transform in self.source.transforms.values())
        return self.rule().n_parameters(k, self.d) + exponents

    def order(self, estimate: Estimate) -> Ints:
        """A batch of one's components as the caller sees them: the labels' in their order, and then by weight."""
        order, labelled = estimate.order(), len(classes_of(self.source))
        return np.concatenate([np.arange(labelled), order[order >= labelled]])

    def model(self, estimate: Estimate, order: Ints | slice) -> Fitted:
        """What the caller gets for a batch of one."""
        model = self.rule().model(estimate, order, self.names)
        transforms = {self.numeric[j]: transform for j, transform in self.source.transforms.items()}
        return model._like(model._parts.mapped(transforms)) if transforms else model

    def rule(
        self, steadying: Steadying | None = None, least_weight: float = 0.0, *, rough: bool = False
    ) -> Rule:
        """That of a final run or, if ``rough``, of a search. One sweep of an M-step raises the objective too."""
        if steadying is not None or least_weight:
            return self._rule(steadying, least_weight, rough)
        if rough not in self._plain_rules:
            self._plain_rules[rough] = self._rule(None, 0.0, rough)
        return self._plain_rules[rough]

    def _rule(self, steadying: Steadying | None, least_weight: float, rough: bool) -> Rule:
        settings, family = self.settings, replace(self.family, sweeps=1) if rough else self.family
        if (given := settings.prior) and given.model is not None and given.relevance:
            # The model keeps every covariance positive, and a floor from a few rows would only disturb it.
            regulariser = Regulariser.adding(float(settings.reg or 0), self.d, self.backend)
            plain = MaximumLikelihood(family, regulariser, fixed=settings.fixed)
            return self._with_extras(Adapted(plain, given.model, given.relevance), rough)
        prior = self._prior(family.form)
        if settings.method == "variational" and prior is not None:
            from gaussmix.engine.rules.variational import variational_rule

            return variational_rule(family, self._regulariser, prior, self.k, self.survey.total)
        plain = MaximumLikelihood(family, self._regulariser, prior, settings.fixed, least_weight)
        if steadying is None and self.stand_ins.any():
            steadying = Steadying(self.stand_ins)
        rule = plain if steadying is None else Steadied(plain, steadying)
        return self._with_extras(rule, rough)

    def _with_extras(self, rule: Rule, rough: bool) -> Rule:
        if (family := self.family).rank:
            # One column cannot take a sphere's variance to 0.
            floored = self.settings.reg is None and family.shape != "I"
            floor = NOISE_FLOOR * self.sample.scales.spread if floored else None
            rule = WithLoadings(rule, family.rank, floor, self.settings.fixed.means)
        if self.settings.is_robust:
            rule = Robust(rule, self.settings.tails, self.noise)
        if self.categories is not None:
            rows = tuning.SEARCH_SMOOTHING * rough if self.settings.reg == 0 else tuning.SMOOTHING
            rule = WithCategories(rule, self.categories, rows * self.survey.row_weight)
        if terms := terms_of(self.source, SLOPES):
            rule = WithSlopes(rule, terms)
        if terms := self._covariates:
            ridge = _RIDGE if self.settings.reg != 0 or rough else _LEAST_RIDGE
            rule = WithGate(rule, terms, ridge * self.survey.row_weight)
        return rule

    @cached_property
    def _covariates(self) -> Terms | None:
        """With an origin and spreads that no wild cell moves, since the ridge and the steps follow those."""
        if not (terms := terms_of(self.source, GATE)):
            return None
        distinct = map(np.unique, self.sample.source.rows.covariates.T)
        low, high = np.array([(own[len(own) // 4], own[-1 - len(own) // 4]) for own in distinct]).T
        sds, origin = (high - low) / 1.35, terms.origin.clip(low, high)
        shares = np.where(sds > 0, np.minimum(sds / np.sqrt(terms.cov.diagonal()), 1), 1)
        return Terms(
            terms.design,
            origin,
            terms.reach + np.abs(origin - terms.origin),
            terms.cov * np.outer(shares, shares),
        )

    def _prior(self, form: Form) -> Conjugate | None:
        settings = self.settings
        if settings.prior is None and settings.method == "em":
            return None
        simple = settings.is_steady and self.sample.is_scarce(form)
        overall = self.sample.overall(Form.DIAGONAL if simple else form)
        prior = Conjugate.resolve(settings.prior or Prior(), self.survey.mean, overall.covs)
        # Beside loadings the prior sees the diagonal alone, by which any mean would be far away.
        return prior._replace(shrinkage=0.0) if settings.rank and form is Form.DIAGONAL else prior

    @cached_property
    def stand_ins(self) -> Floats:
        """(d,). Variances for the columns that have none of their own, and else 0. A sphere lends them its own."""
        if (
            not self.settings.may_steady
            or self.settings.reg is not None
            or (self.family.shape == "I" and self.d > 1)
        ):
            return np.zeros(self.d)
        if not (redundant := self.sample.redundant(self.form)).any():
            return np.zeros(self.d)
        scales = self.sample.scales
        return np.where(redundant, np.maximum(scales.least_blur, _REDUNDANT_BLUR * scales.spread), 0.0)

    @cached_property
    def check(self) -> CollapseCheck:
        # A sphere cannot follow each column's rounding.
        strict = self.settings.may_steady and (self.family.shape != "I" or self.d == 1)
        fewest = self.rule().fewest_rows(self.d)
        least = self.sample.scales.rounding if strict else None
        return CollapseCheck(self.sample, fewest, least, steadied=self.settings.adapts)

    @property
    def least_weight(self) -> float:
        """The likeliest sound fit may lie beside an optimum that lacks a fraction of a row.

        A floor under the weights (Hathaway 1985) then keeps it at the edge of soundness.
        """
        settings, survey, fewest = self.settings, self.survey, self.check.fewest
        least = float(np.max((fewest + 1e-12) * survey.row_weight / survey.total))
        is_free = settings.choose == "likelihood" and not (
            settings.holds_values or settings.noise or GATE in self.source.fields
        )
        return least if is_free and fewest > 1 and self.sample.is_all and least * self.k < 1 else 0.0

    def steadying(self, pull: float = 0.0) -> Steadying:
        """That of the default search. ``pull`` replaces the usual pulls on weights and covariances."""
        usual = self.sample.usual_steadying
        return usual._replace(pull=pull, weight_pull=pull / 2, decorrelation=0.0) if pull else usual

    def steadied_rule(self, pull: float = 0.0) -> Rule:
        plain = MaximumLikelihood(
            replace(self.family, sweeps=1), self._regulariser, fixed=self.settings.fixed
        )
        return self._with_extras(Steadied(plain, self.steadying(pull)), rough=True)

    def blurred_rule(self) -> Rule:
        """The search's blur without its pulls."""
        return self.rule(Steadying(self.sample.usual_steadying.blur), rough=True)

    def without_ties(self, state: State, steadying: Steadying | None = None) -> Floats:
        """Each model's log-likelihood of blurred rows, to which tied values add nothing. ``state`` is rescored."""
        scales, moments = self.sample.scales, state.moments
        share = np.sum(scales.blur / scales.spread, axis=-1) * self.survey.n_rows
        if not self.settings.may_steady or not (matters := np.ravel(share > _NOTICEABLE_BLUR)).any():
            return state.loglik
        if steadying is not None:
            moments = moments._replace(covs=state.estimate.covs.copy())
            moments.form.diagonals(moments.covs)[...] -= steadying.blur
        blurred = expect(self.source, self.blurred_rule().update(moments, state.estimate.memory)).loglik
        return np.where(matters & np.isfinite(blurred), blurred, state.loglik)

    def rescored(self, state: State) -> State:
        """A batch on all rows under the plain likelihood, which takes a pass if its rule's E-step is another."""
        bare = state.estimate.bare()
        # The logs of the loop and of NumPy may differ in the last bit.
        is_bare = np.abs(np.exp(state.estimate.log_weights) - bare.weights) <= 1e-13 * bare.weights
        return state if is_bare.all() else expect(self.source, bare)


def require_room(k: int, d: int, form: Form, rank: int = 0) -> None:
    require_memory(
        8.0 * _COPIES * max(math.prod(form.shape(k, d)), k * d * (rank + 1)),
        f"Fitting {k:,} components in {d:,} columns",
        "Use fewer columns or components"
        + ("." if form is Form.DIAGONAL else ", or diagonal covariances (diag), or a low rank."),
    )
