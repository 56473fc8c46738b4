"""What every Gaussian and mixture is made of, and the verbs on it for rows that a schema has encoded."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints, Names, Rows
from gaussmix.data import RowBlock, Schema, column_names, listing, on_device
from gaussmix.errors import InputError, InputWarning, Note, warn
from gaussmix.models import checks
from gaussmix.models.algebra.drawing import choose_components
from gaussmix.models.algebra.moments import mean_and_variance
from gaussmix.models.blocks import Categorical, Elliptical
from gaussmix.models.design import Design, blanked, union
from gaussmix.models.gates import ONE, Constant, Gate
from gaussmix.models.joins import Joins
from gaussmix.models.noise import Noise
from gaussmix.models.scoring import score
from gaussmix.models.slices import Slices
from gaussmix.models.transforms import Transform, forward_block, inverse_rows
from gaussmix.stats import Components, Scores

# By the options of ``fit``, with the reason.
UNSOLVED = {
    ("error_cov", "tails"): "A t plus a Gaussian error has no density in closed form.",
    ("error_cov", "transform"): "An error that is Gaussian in the data's units is not so once transformed.",
    ("error_cov", "intervals"): "The value behind a cell with both has no moments in closed form.",
    ("intervals", "tails"): "A t that is cut to a box has no moments in closed form.",
    ("error_cov", "predictors"): "The kernel's stage for errors takes no regression.",
    ("predictors", "rank"): "Slopes and loadings would need one regression for both.",
}
# So many probabilities stay in cache.
CELLS_AT_ONCE = 2**17
# Why a verb is refused, by the option of ``fit`` that stands in its way.
_WHY_NOT = {
    "categorical": "takes numeric columns only. Take their marginal, or condition on the others.",
    "transform": "takes no transformed column. Use model.gaussians, which is on the transformed scale.",
    "tails": "needs Gaussian components, and these are Student's t. Fit without tails.",
    "noise": "takes no model with noise, whose box it would not keep. Use its components, model[i].",
    **dict.fromkeys(
        ("covariates", "predictors"),
        "depends on {}. Give those to condition first, or for many rows use conditional.",
    ),
}


def refuse_pairs(asked: Mapping[str, object], pairs: Mapping[tuple[str, str], str] = UNSOLVED) -> None:
    """Refuse the first pair of which both are true in ``asked``. A colon narrows an option to some of its values."""
    for pair, reason in pairs.items():
        if all(map(asked.get, pair)):
            a, b = (name.replace(":", " (") + ")" * (":" in name) for name in pair)
            names = (f"{{{name.partition(':')[0]}}}" for name in pair)
            raise InputError(f"{a} does not go with {b}. {reason}", f"Leave out {', or '.join(names)}.")


@dataclass(frozen=True, eq=False)
class Parts:
    """A gate picks a component, whose blocks then give the columns. The noise, if any, is one more component.

    Rows come as an (n, d) array from ``schema.encode``, in the user's units, or as a RowBlock with such values.
    Its errors and bounds count the numeric columns alone. With ``joins``, labels and posteriors are of clusters.
    """

    schema: Schema
    gate: Gate
    numbers: Elliptical
    categories: Categorical
    noise: Noise | None = None
    joins: Joins | None = None

    @staticmethod
    def of_numbers(gate: Gate, numbers: Elliptical, names: Names, noise: Noise | None = None) -> Parts:
        return Parts(Schema.of(numbers.d, names), gate, numbers, Categorical.empty(len(gate.weights)), noise)

    @property
    def k(self) -> int:
        return len(self.gate.weights)

    @property
    def clusters(self) -> Ints:
        """(k,). Each component's."""
        return self.joins.clusters if self.joins else np.arange(self.k)

    @property
    def is_mixed(self) -> bool:
        return bool(self.schema.levels or self.schema.maps)

    @property
    def is_robust(self) -> bool:
        return self.numbers.dof is not None or self.noise is not None

    @cached_property
    def is_plain(self) -> bool:
        return not (self.is_mixed or self.is_robust or self.designs)

    @property
    def designs(self) -> dict[str, Design]:
        """Those that it has, by the field of RowBlock that they fill."""
        gate, slopes = self.gate.design, self.numbers.slopes
        return ({"covariates": gate} if gate else {}) | ({"predictors": slopes.design} if slopes else {})

    @cached_property
    def inputs(self) -> Schema:
        """The columns that it reads and does not model.

        An array has the model's columns and then these, unless they are those of an array that was fitted.
        """
        columns = union(self.designs.values())
        names = (*(self.schema.names or ()), *(column.name for column in columns))
        if all(re.fullmatch(r"x(0|[1-9]\d{0,5})", name) for name in names):
            names = tuple(f"x{j}" for j in range(1 + max(int(name[1:]) for name in names)))
        return Schema(columns, True, names)

    @property
    def all_columns(self) -> Schema:
        """Its own, and then the ``inputs``."""
        return Schema(self.schema.columns + self.inputs.columns) if self.designs else self.schema

    @property
    def table(self) -> Schema:
        """The schema by which users' tables are read and written."""
        return replace(self.schema, source=self.inputs.source) if self.designs else self.schema

    @cached_property
    def weights(self) -> Floats:
        """(k,). With the noise's they add up to 1."""
        return self.gate.weights * self.noise.shares[0] if self.noise else self.gate.weights

    @cached_property
    def transforms(self) -> list[Transform | None]:
        """For each numeric column."""
        return [self.schema.maps.get(j) for j in self.schema.numeric]

    @cached_property
    def components(self) -> Components:
        """As a back end reads them. It scores rows given that they are not noise."""
        own = self.numbers.components(self.gate.logs)
        return replace(own, extras={**own.extras, **self.categories.extras, **self.gate.extras})

    @cached_property
    def all_categories(self) -> Categorical:
        """With the noise's probabilities as the last row."""
        if self.noise is None:
            return self.categories
        return Categorical(np.vstack([self.categories.probabilities, self.noise.probabilities]))

    @cached_property
    def whole(self) -> Slices:
        """The numeric columns, as the one slice that nothing was given for."""
        means, covariances, dof, _ = self.numbers
        weights = np.append(self.weights, self.noise.shares[1]) if self.noise else self.weights
        dof, rest = None if dof is None else dof[:, None], (self.noise, self.transforms)
        return Slices(weights[:, None], means[..., None], covariances, None, dof, None, *rest)

    @cached_property
    def moments(self) -> Floats:
        """(2, k, numeric). Each component's means and variances in the user's units; a t's centres and scales²."""
        means = self.numbers.means
        moments = np.array(np.broadcast_arrays(means, self.numbers.covariances.variances))
        for i, transform in enumerate(self.transforms):
            if transform:
                moments[..., i] = mean_and_variance(transform, means[:, i], np.sqrt(moments[1, :, i]))
        return moments

    @cached_property
    def profile(self) -> tuple[Floats, Floats, Floats]:
        """Each cluster's weight, and its means and variances in the numeric columns and then in each level."""
        (means, variances), table = self.moments, self.categories.probabilities
        own = self.weights, np.hstack([means, table]), np.hstack([variances, table * (1 - table)])
        return self.joins.pooled(*own) if self.joins else own

    @property
    def options(self) -> dict[str, bool]:
        """Which of these options of ``fit`` give such parts."""
        return {
            "categorical": bool(self.schema.levels),
            "transform": bool(self.schema.maps),
            "tails": self.numbers.dof is not None,
            "noise": self.noise is not None,
            "covariates": "covariates" in self.designs,
            "predictors": "predictors" in self.designs,
        }

    def refuse(self, **fields: bool) -> None:
        """Refuse rows with these fields, if the parts cannot score them."""
        if fields.get("error_cov") and not self.numbers.d:
            raise InputError("Measurement errors belong to numeric columns.", "Leave out {error_cov}.")
        refuse_pairs(self.options | fields)

    def refuse_all_but(self, verb: str, *allowed: str) -> None:
        """Refuse a verb that makes no sense for a model with any other of the ``options``."""
        for option, present in self.options.items():
            if present and option not in allowed:
                names = listing(self.inputs.names or ()) if self.designs else ""
                raise ValueError(f"{verb} {_WHY_NOT[option].format(names)}")

    def places(self, columns: list[int]) -> tuple[list[int], list[int]]:
        """Where these columns lie in the blocks: the numeric ones, and the levels of the others."""
        spans, numeric = self.schema.spans, self.schema.numeric
        if not spans:
            return columns, []
        own = {j: place for place, j in enumerate(numeric)}
        levels = [i for j in columns if j in spans for i in range(spans[j].start, spans[j].stop)]
        return [own[j] for j in columns if j in own], levels

    def pick(self, c: int) -> Parts:
        return Parts(self.schema, ONE, self.numbers.pick(c), self.categories.pick(c))

    def marginal(self, kept: list[int], numbers: Elliptical | None = None) -> Parts:
        """``numbers`` stands in for the marginal of the numeric block."""
        columns, levels = self.places(kept)
        numbers = numbers or self.numbers.marginal(columns)
        noise = self.noise and self.noise.marginal(columns, levels)
        categories = self.categories.marginal(levels) if self.schema.levels else self.categories
        return Parts(self.schema.pick(kept), self.gate, numbers, categories, noise, self.joins)

    def unmapped(self) -> Parts:
        """The model of the transformed rows."""
        return self.mapped({}) if self.schema.maps else self

    def mapped(self, maps: Any) -> Parts:
        """The same blocks behind other transforms, which go by position among all columns."""
        return replace(self, schema=Schema.of(len(self.schema), self.schema.names, self.schema.levels, maps))

    def averaged(self) -> Parts:
        """Over the covariates of the rows that were fitted."""
        return replace(self, gate=Constant(self.gate.weights, self.gate.logs))

    def at(self, row: RowBlock) -> Parts:
        """With one row's covariates and predictors put in."""
        numbers = self.numbers._replace(means=self.numbers.centres(row)[:, 0], slopes=None)
        return replace(self, gate=Constant.in_proportion(self.gate.log_weights(row)[:, 0]), numbers=numbers)

    def given(self, row: RowBlock, free: list[int]) -> Parts:
        """The free columns given the observed cells of one row."""
        if self.designs:
            return self.at(row).given(RowBlock(row.values), free)
        block = self.scaled(row)[0]
        assert isinstance(self.gate, Constant)
        numbers, evidence = self.numbers.given(block.values[0], self.places(free)[0])
        if block.codes is not None:
            of_levels = self.categories.log_terms(block.codes).sum(axis=2)[:, 0]
            if not (self.gate.logs + of_levels).max() > -np.inf:
                raise ValueError(
                    "No component gives these levels together any probability. Leave one of them out."
                )
            evidence = evidence + of_levels
        rest = self.marginal(free, numbers)
        gate, noise = self.gate.given(evidence), rest.noise
        if self.noise and noise:
            odds = self.noise.log_density(block)[0] - np.logaddexp.reduce(self.gate.logs + evidence)
            noise = noise._replace(log_odds=float(noise.log_odds + odds))
        return Parts(rest.schema, gate, numbers, rest.categories, noise, self.joins)

    def read(self, X: Any, *, on_host: bool = False) -> RowBlock:
        """A user's table or array as rows. One on a GPU stays there if it may, and is otherwise refused."""
        if (on_host or not self.is_plain) and on_device(X):
            raise ValueError(
                "Only plain Gaussians score and fill an array on a GPU where it lies. Copy it to the host."
            )
        if not self.designs:
            return RowBlock(self.schema.encode(X))
        present, needed = column_names(X), self.inputs.names or ()
        if any(isinstance(label, str) for label in present or ()):
            if absent := [name for name in needed if name not in (present or ())]:
                raise ValueError(f"The model depends on {listing(absent)}, which the data lacks. Add it.")
        elif not hasattr(X, "keys") and np.shape(X)[-1:] != (len(self.inputs.source),):
            raise ValueError(
                f"The model depends on {listing(needed)}. Pass a table with those, or an array whose columns are "
                f"{listing(self.inputs.source)}."
            )
        return self.with_inputs(self.table.encode(X), self.inputs.encode(X))

    def with_inputs(self, values: Rows, cells: Rows) -> RowBlock:
        """Rows, with the (n, inputs) cells of their covariates and predictors. One with a gap there has weight 0."""
        checks.no_infinite(cells, self.inputs.names)
        fields = {
            key: own.matrix(cells[:, self.inputs.positions(own.names)]) for key, own in self.designs.items()
        }
        if (missing := np.isnan(cells)).any():
            lacking, columns = missing.any(axis=1), np.flatnonzero(missing.any(axis=0)).tolist()
            fields["weights"], names = np.where(lacking, 0.0, 1.0), self.inputs.pick(columns).names or ()
            text = (
                f"{lacking.sum():,} of {len(cells):,} rows have a gap in {listing(names)}, and get no answer."
            )
            warn(Note(text, code="no_inputs"), InputWarning)
        return RowBlock(values, **fields)

    def scaled(self, rows: RowBlock, first_row: int = 0) -> tuple[RowBlock, Any]:
        """The rows as a back end reads them, on the transformed scale, and their log Jacobians."""
        if not self.is_mixed:
            return rows, 0.0
        schema = self.schema
        checks.no_infinite(rows.values, schema.names, first_row)
        parted = schema.block(rows.values)
        maps = {i: transform for i, transform in enumerate(self.transforms) if transform}
        labels: Any = tuple(map(schema.key, schema.numeric))
        return forward_block(replace(rows, values=parted.values, codes=parted.codes), maps, labels, first_row)

    def score(self, rows: Any, first_row: int = 0, **wanted: bool) -> Scores:
        """``wanted`` is as for ``Backend.evaluate``. What it fills are the numeric columns, on their scale."""
        if not self.joins or not (wanted.get("labels") or wanted.get("posterior")):
            return self._score_components(rows, first_row, **wanted)
        if on_device((rows := as_rows(rows)).values):
            raise ValueError("Clusters of several components take no array on a GPU. Copy it to the host.")
        found, step, shares = [], max(CELLS_AT_ONCE // self.k, 4096), wanted | {"posterior": True}
        for start in range(0, max(len(rows), 1), step):
            own = self.joins.scores(
                self._score_components(rows[start : start + step], first_row + start, **shares)
            )
            found.append(own if wanted.get("posterior") else own._replace(posterior=None))
        return Scores(*(None if own[0] is None else np.concatenate(own) for own in zip(*found, strict=True)))

    def _score_components(self, rows: Any, first_row: int, **wanted: bool) -> Scores:
        if self.is_plain:
            return score(rows, self.components, self.schema.names, first_row, **wanted)
        block, log_jacobians = self.scaled(as_rows(rows), first_row)
        scores = self.score_scaled(block, first_row, **wanted)
        blanks = np.nan, -1, np.nan, np.nan, np.nan, np.nan
        scores = scores._replace(logpdf=scores.logpdf + log_jacobians)
        return scores if block.weights is None else Scores(*map(blanked, scores, [block] * 6, blanks))

    def score_scaled(self, block: RowBlock, first_row: int = 0, **wanted: bool) -> Scores:
        if len(self.schema):
            names = None if self.is_mixed else self.schema.names
            scores = score(block, self.components, names, first_row, **wanted)
        else:
            # A conditional may be given nothing but covariates and predictors.
            priors = np.exp(self.gate.log_weights(block)).T * np.ones((len(block), 1))
            scores = Scores(np.zeros(len(block)), posterior=priors)
        return self.noise.added_to(scores, block) if self.noise else scores

    def gradients(self, rows: RowBlock) -> Floats:
        """Of the log density, in the user's units: (n, d), with NaN for a gap or a level."""
        block = self.scaled(rows)[0]

        def posterior(part: slice) -> Floats:
            found: Floats = self.score_scaled(block[part], part.start, posterior=True).posterior
            return found

        slopes = blanked(self.numbers.gradients(block, posterior), rows)
        if not self.is_mixed:
            return slopes
        found = np.full(rows.values.shape, np.nan)
        found[:, self.schema.numeric] = slopes
        for j, transform in self.schema.maps.items():
            found[:, j] = transform.pulled_back(rows.values[:, j].astype(np.float64), found[:, j])
        return found

    def draw(self, n: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
        """n rows, and the cluster of each, with −1 for noise."""
        values: Floats = rng.standard_normal((n, self.numbers.d))
        labels = choose_components(self.gate.weights, rng.random(n))
        values = self.numbers.draw(values, labels, rng)
        if self.noise:
            noisy = np.flatnonzero(rng.random(n) < self.noise.shares[1])
            blank = RowBlock(np.full((len(noisy), self.numbers.d), np.nan))
            values[noisy], labels[noisy] = self.noise.draw_gaps(blank, rng), self.k
        return self.with_levels(values, labels, rng), np.append(self.clusters, -1)[labels]

    def with_levels(self, values: Floats, labels: Ints, rng: np.random.Generator) -> Floats:
        """Whole rows in the user's units, from scaled numbers and levels drawn from each row's component."""
        if not self.is_mixed:
            return values
        schema, rows = self.schema, np.empty((len(labels), len(self.schema)))
        rows[:, schema.numeric] = values
        rows[:, list(schema.spans)] = self.all_categories.draw(list(schema.spans.values()), labels, rng)
        return inverse_rows(rows, schema.maps)


def as_rows(rows: Rows | RowBlock) -> RowBlock:
    return rows if isinstance(rows, RowBlock) else RowBlock(rows)
