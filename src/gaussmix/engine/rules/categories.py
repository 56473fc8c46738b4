"""The M-step of categorical columns, around any rule for the numeric ones."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints, Names
from gaussmix.data import Levels, Schema
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.engine.rule import Around, Stages
from gaussmix.models.blocks import Categorical
from gaussmix.stats import LEVELS, log_weights

# A start's probabilities of 0 are raised to this, which keeps its objective finite.
_LEAST = 1e-300


@dataclass(frozen=True)
class Categories:
    """The levels of the categorical columns, laid end to end, and the (L,) weight of each in the data."""

    levels: Levels
    weights: Floats

    @cached_property
    def sizes(self) -> Ints:
        return np.array([len(self.levels[j]) for j in sorted(self.levels)], np.intp)

    @cached_property
    def firsts(self) -> Ints:
        return np.cumsum([0, *self.sizes[:-1]])

    def totals(self, counts: Floats) -> Floats:
        """For each level of (..., L) counts, the sum over its column."""
        return np.add.reduceat(counts, self.firsts, axis=-1).repeat(self.sizes, axis=-1)

    @cached_property
    def shares(self) -> Floats:
        """Each level's share of its column, never quite 0."""
        shares: Floats = np.maximum(self.weights / self.totals(self.weights), _LEAST**0.5)
        return shares

    def of_model(self, model: Fitted) -> Floats:
        """A model's probabilities for these levels, (k, L). One that it lacks gets its share of the data."""
        table = np.tile(self.shares, (len(model), 1))
        for first, (j, span) in zip(self.firsts, model._schema.spans.items(), strict=False):
            own = dict(zip(model._levels[j], model._probabilities[:, span].T, strict=True))
            for place, level in enumerate(self.levels[j], first):
                table[:, place] = own.get(level, table[:, place])
        table = np.maximum(table, _LEAST)
        return table / self.totals(table)


@dataclass(frozen=True)
class WithCategories(Around):
    """Each component's probabilities are its counts of the levels, and ``smoothing`` more of the data's shares.

    That is the mode under a Dirichlet prior, whose log joins the objective.
    """

    categories: Categories
    smoothing: float

    def n_parameters(self, k: int, d: int) -> int:
        free = int(np.count_nonzero(self.categories.weights)) - len(self.categories.levels)
        return self.inner.n_parameters(k, d) + k * free

    def pass_work(self, rows: int, d: int, k: int) -> float:
        looking_up = rows * len(self.categories.levels) * (4 * k + 20)
        return self.inner.pass_work(rows, d, k) + looking_up + 300 * k * len(self.categories.weights)

    def for_models(self, models: Ints) -> WithCategories:
        rows: Any = self.smoothing
        return WithCategories(
            self.inner.for_models(models), self.categories, rows[models] if np.ndim(rows) else rows
        )

    @cached_property
    def own_stages(self) -> Stages:
        sizes, shares = self.categories.sizes.tolist(), self.categories.shares
        return {"level_counts": sizes, "shares": shares, "smoothing": self.smoothing}

    def start(self, model: Fitted) -> Estimate:
        """A Mixture of the numeric columns starts with the data's shares in every component."""
        estimate, table = self.inner.start(model), self.categories.of_model(model)
        return self.adopt(estimate._replace(extras={**estimate.extras, LEVELS: log_weights(table)[None]}))

    def model(self, estimate: Estimate, order: Ints | slice, names: Names) -> Fitted:
        """Levels that only rows of weight 0 hold are left out."""
        categories, seen = self.categories, self.categories.weights > 0
        levels = {
            j: tuple(level for place, level in enumerate(categories.levels[j], first) if seen[place])
            for j, first in zip(sorted(categories.levels), categories.firsts, strict=True)
        }
        model = self.inner.model(estimate, order, None)
        return model._with(
            schema=Schema.of(model._d + len(levels), names, levels),
            categories=Categorical(np.exp(estimate.extras[LEVELS][0, order][:, seen])),
            noise=model._noise and model._noise._replace(probabilities=categories.shares[seen]),
        )
