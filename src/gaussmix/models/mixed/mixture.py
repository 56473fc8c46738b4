"""A mixture whose columns may be categorical, or Gaussian only once they are transformed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gaussmix._types import Column, Floats, Names, Rows, Seed
from gaussmix.covariance import Form
from gaussmix.data import checked_names, column_names, positions, shaped_like
from gaussmix.data.intervals import with_intervals
from gaussmix.errors import InputError, column_label, require_memory
from gaussmix.models import checks, record
from gaussmix.models.algebra.drawing import choose_components
from gaussmix.models.algebra.gradients import gradients
from gaussmix.models.base import exact_logs, floats_like, normalised
from gaussmix.models.conditional import Conditional
from gaussmix.models.display import counted
from gaussmix.models.gaussian import Gaussian
from gaussmix.models.mixed import fields, gaps
from gaussmix.models.mixed.columns import (
    Columns,
    checked_levels,
    checked_probabilities,
    checked_transform,
)
from gaussmix.models.mixed.conditional import MixedConditional
from gaussmix.models.mixed.display import mixed_table
from gaussmix.models.mixed.moments import mean_and_variance, means_and_covs, mixed_cov
from gaussmix.models.mixed.transforms import Transform, transform_named
from gaussmix.models.mixture import Mixture, as_mixture
from gaussmix.models.model import WeightedSum, read_only, row_wise
from gaussmix.models.scoring import score, score_measured
from gaussmix.stats import LEVELS, Components, Scores, log_weights

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class MixedMixture(WeightedSum["MixedMixture"]):
    """An immutable mixture with categorical or transformed columns.

    Within a component the numeric columns are jointly Gaussian once transformed, and each categorical column is
    independent of all others. The verbs are those of :class:`Mixture`, and answer in the user's units. Means and
    covariances cover the columns in ``numeric``.

    Args:
        gaussians: A Mixture of the numeric columns on their transformed scale, or (k,) weights if there are none.
        levels: ``{column: values}`` for the categorical columns.
        probabilities: ``{column: (k, levels)}`` for the same columns.
        transforms: ``{column: "log", bounds (low, high), or a transform from another model}``.
        names: All columns. By default, those of ``gaussians`` and then those of ``levels``.

    >>> import gaussmix as gx
    >>> logs = gx.Mixture([0.5, 0.5], [0, 2], [0.25, 0.25], names=["pay"])
    >>> MixedMixture(logs, levels={"job": ["a", "b"]}, probabilities={"job": [[0.9, 0.1], [0.2, 0.8]]},
    ...              transforms={"pay": "log"})
    MixedMixture of 2 components in 2 columns (mean ± sd, or probability)
    component              0             1
    weight               0.5           0.5
    pay (log)  1.133 ± 0.604  8.373 ± 4.46
    job = a            0.900         0.200
    job = b            0.100         0.800
    """

    _gaussians: Mixture | None
    _columns: Columns
    _probabilities: Floats
    _components: Components

    def __init__(
        self,
        gaussians: Mixture | Gaussian | ArrayLike,
        *,
        levels: Mapping[Any, Any] | None = None,
        probabilities: Mapping[Any, ArrayLike] | None = None,
        transforms: Mapping[Any, Any] | None = None,
        names: Iterable[str] | None = None,
    ) -> None:
        base = as_mixture(gaussians) if isinstance(gaussians, Mixture | Gaussian) else None
        weights = checks.mixing_weights(gaussians) if base is None else base._weights
        levels, probabilities, transforms = levels or {}, probabilities or {}, transforms or {}
        if not all(isinstance(part, Mapping) for part in (levels, probabilities, transforms)):
            raise ValueError("levels, probabilities and transforms are dicts, with a column for each key.")
        if set(levels) != set(probabilities) or not (levels or base):
            raise ValueError("levels and probabilities need the same columns, and the model at least one.")
        own = () if base is None else base.names
        d = len(levels) + (0 if base is None else base._d)
        if names is None and own is not None and all(isinstance(column, str) for column in levels):
            names = (*own, *levels)
        named = checked_names(names, d)
        found, maps = {}, {}
        tables: list[Floats] = [np.empty((len(weights), 0))]
        for j, column in sorted(zip(positions(list(levels), named, d), levels, strict=True)):
            found[j] = checked_levels(levels[column], label := column_label(j, named))
            tables.append(checked_probabilities(probabilities[column], (len(weights), len(found[j])), label))
        for j, name in zip(positions(list(transforms), named, d), transforms.values(), strict=True):
            if j in found:
                raise ValueError(
                    f"The {column_label(j, named)} has both levels and a transform. Give it one."
                )
            maps[j] = checked_transform(transform_named(name), column_label(j, named))
        columns = Columns(d, named, found, maps)
        if base and own and named:
            base = base.marginal(numeric) if (numeric := columns.pick(columns.numeric).names) != own else base  # type: ignore[arg-type]
        self._hold(
            weights,
            None if base is None else base._components.log_weights[0],
            base,
            columns,
            np.hstack(tables),
        )

    def _hold(
        self, weights: Floats, logs: Any, gaussians: Mixture | None, columns: Columns, table: Floats
    ) -> Self:
        weights, logs, table = np.array(weights), exact_logs(weights, logs), np.array(table, order="C")
        if gaussians is None:
            nothing = np.empty((1, len(weights), 0))
            components = Components(logs[None], nothing, nothing, Form.DIAGONAL)
        else:
            names = columns.pick(columns.numeric).names
            gaussians = Mixture._of(weights, gaussians._means, gaussians._covariances.dense, names, logs)
            components = gaussians._components
        if columns.levels:
            components = replace(components, extras={LEVELS: log_weights(table)[None]})
        vars(self).update(_weights=weights, _gaussians=gaussians, _columns=columns, _probabilities=table)
        vars(self).update(_components=components, _names=columns.names, _d=columns.d)
        return self

    @classmethod
    def _of(
        cls,
        weights: Floats,
        gaussians: Mixture | None,
        names: Names,
        levels: Mapping[int, tuple[Any, ...]] | None = None,
        probabilities: Floats | None = None,
        transforms: Mapping[int, Transform] | None = None,
    ) -> Self:
        """Unchecked. Positions count all columns, and ``probabilities`` is (k, all levels end to end)."""
        d = len(levels or ()) + (0 if gaussians is None else gaussians._d)
        columns = Columns(d, names, dict(levels or {}), dict(transforms or {}))
        table = np.empty((len(weights), 0)) if probabilities is None else probabilities
        return cls.__new__(cls)._hold(weights, None, gaussians, columns, table)

    def _with(self, weights: Floats, logs: Any, gaussians: Mixture | None, kept: list[int]) -> Self:
        """Some columns, under other weights and Gaussians."""
        spans = [self._probabilities[:, self._columns.spans[j]] for j in kept if j in self._levels]
        table = np.hstack([self._probabilities[:, :0], *spans])
        return type(self).__new__(type(self))._hold(weights, logs, gaussians, self._columns.pick(kept), table)

    def _record(self) -> record.Fields:
        head = {"version": 2, "kind": "mixed", "names": self._names, "fit": None}
        head |= record.of_weights(self._weights, self._components.log_weights[0])
        head["columns"], base = fields.described(self._columns, self._probabilities), self._gaussians
        return head if base is None else head | record.of_gaussians(base._means, base._covariances)

    @classmethod
    def _from_record(cls, whole: record.Fields) -> Self:
        weights, logs = record.weights(whole)
        columns, table = fields.read(whole, k := len(weights))
        d, base = len(columns.numeric), None
        record.only(whole, ["names", "weights", "log_weights", "columns", *record.GAUSSIAN_KEYS * (d > 0)])
        if d:
            covariances = record.covariances(whole, k, d, columns.pick(columns.numeric).names)
            base = Mixture._of(weights, record.numbers(whole, "means", (k, d)), covariances, None)
        return cls.__new__(cls)._hold(weights, logs, base, columns, table)

    @property
    def _levels(self) -> Mapping[int, tuple[Any, ...]]:
        return self._columns.levels

    @property
    def _transforms(self) -> Mapping[int, Transform]:
        return self._columns.transforms

    @property
    def gaussians(self) -> Mixture | None:
        """The Mixture of the numeric columns on their transformed scale, or None if there are none."""
        return self._gaussians

    @property
    def numeric(self) -> tuple[Column, ...]:
        """The numeric columns' names, or their positions in a model without names."""
        return tuple(map(self._columns.key, self._columns.numeric))

    @property
    def levels(self) -> dict[Column, tuple[Any, ...]]:
        """Each categorical column's values."""
        return {self._columns.key(j): self._levels[j] for j in self._columns.spans}

    @property
    def probabilities(self) -> dict[Column, Floats]:
        """For each categorical column, the probability of each level in each component: (k, levels)."""
        table = read_only(self._probabilities)
        return {self._columns.key(j): table[:, span] for j, span in self._columns.spans.items()}

    @property
    def transforms(self) -> dict[Column, Transform]:
        """Each transformed column's map, which has ``forward``, ``inverse`` and, for a power, ``exponent``."""
        return {self._columns.key(j): transform for j, transform in sorted(self._transforms.items())}

    @cached_property
    def _moments(self) -> Floats:
        """(2, k, numeric): each component's means and variances in the user's units."""
        if (base := self._gaussians) is None:
            return np.empty((2, len(self), 0))
        columns = zip(
            self._columns.numeric_transforms,
            base._means.T,
            np.sqrt(base._covariances.variances).T,
            strict=True,
        )
        return read_only(np.stack([mean_and_variance(*column) for column in columns], axis=2))

    @property
    def means(self) -> Floats:
        """Each component's true mean, not the back-transformed one: (k, numeric)."""
        means: Floats = self._moments[0]
        return means

    @cached_property
    def covs(self) -> Floats:
        """Each component's covariance in the user's units: (k, numeric, numeric)."""
        if (base := self._gaussians) is None:
            return np.empty((len(self), 0, 0))
        if not self._transforms:
            return base.covs
        return read_only(means_and_covs(self._columns.numeric_transforms, base.means, base.covs)[1])

    @property
    def mean(self) -> Floats:
        """The overall mean: (numeric,)."""
        return read_only(self._weights @ self.means)

    @property
    def cov(self) -> Floats:
        """The overall covariance: (numeric, numeric)."""
        return read_only(mixed_cov(self._weights, self.means, self.covs))

    def _component(self, c: int) -> MixedMixture:
        base, table = self._gaussians and as_mixture(self._gaussians[c]), self._probabilities[[c]]
        return MixedMixture._of(np.ones(1), base, self._names, self._levels, table, self._transforms)

    def _rows(self, X: Any) -> Rows:
        return self._columns.coded(X)

    def _score(self, rows: Rows, first_row: int = 0, bounds: Any = None, **wanted: bool) -> Scores:
        block, log_jacobians = self._columns.block(rows, first_row)
        scores = score(replace(block, bounds=bounds), self._components, None, first_row, **wanted)
        return scores._replace(logpdf=scores.logpdf + log_jacobians)

    def _evaluate(self, X: Any, **wanted: bool) -> Scores:
        return self._score(self._rows(X), 0, **wanted)

    def _draw_gaps(self, rows: Rows, rng: np.random.Generator) -> Floats:
        return gaps.drawn(self, rows, rng)

    def _bounded(self, X: Any, intervals: Any) -> tuple[Any, Any]:
        """X with the columns that ``intervals`` makes, and its bounds by position among the numeric columns."""
        X, bounds = with_intervals(X, self._names, self._d, intervals)
        if bounds is not None:
            if self._transforms or np.isin(bounds[..., 0], list(self._levels)).any():
                raise InputError(
                    "Intervals go with neither transforms nor a categorical column.", "Leave out {intervals}."
                )
            bounds[..., 0] -= np.searchsorted(sorted(self._levels), bounds[..., 0])
        return X, bounds

    def _confined(self, X: Any, intervals: Any, **wanted: bool) -> Scores:
        X, bounds = self._bounded(X, intervals)
        return self._score(self._rows(X), 0, bounds, **wanted)

    def _measured(self, X: Any, error_cov: Any, **wanted: bool) -> Scores:
        if self._transforms:
            raise InputError("A model with transforms takes no measurement errors.", "Leave out {error_cov}.")
        block, names = self._columns.block(self._rows(X))[0], getattr(self._gaussians, "names", None)
        return score_measured(X, error_cov, block, self._components, names, **wanted)

    @row_wise
    def denoise(self, X: Any, error_cov: Any) -> tuple[Any, Any]:
        """As :meth:`Mixture.denoise`, for the numeric columns. The categories help to tell a row's component."""
        scores, names = self._measured(X, error_cov, fill=True), getattr(self._gaussians, "names", None)
        mean, std = scores.filled, scores.variances**0.5
        if names and set(names) <= set(column_names(X) or ()):
            return shaped_like(X, names, mean), shaped_like(X, names, std)
        return mean, std

    @row_wise
    def logpdf(self, X: Any, *, error_cov: Any = None, intervals: Any = None) -> Any:
        """The log of each row's density times its levels' probability, with the Jacobian: (n, d) to (n,).

        Gaps are marginalised out, and an unseen level is one. A value outside a transform's domain is an error.
        """
        return self._scores(X, error_cov, intervals).logpdf

    @row_wise
    def grad_logpdf(self, X: Any) -> Any:
        """The gradient of ``logpdf`` in the user's units, with the Jacobian's part: (n, numeric). A gap gets NaN.

        Levels have no gradient, but help to tell a row's component. A table gives a table.
        """
        found, names = self._gradients(self._rows(X))[:, self._columns.numeric], self._numbers().names
        if not self._levels or (names and set(names) <= set(column_names(X) or ())):
            return floats_like(X, names, found)
        return found

    def _numbers(self) -> Mixture:
        if self._gaussians is None:
            raise ValueError(
                "Every column is categorical, and a level has no gradient. Compare their logpdf."
            )
        return self._gaussians

    def _gradients(self, rows: Rows) -> Floats:
        """(n, d), with NaN for the levels too."""
        base, block, found = self._numbers(), self._columns.block(rows)[0], np.full(rows.shape, np.nan)

        def scores(part: Rows, start: int, **wanted: bool) -> Scores:
            return score(block[start : start + len(part)], self._components, None, start, **wanted)

        found[:, self._columns.numeric] = gradients(block.values, scores, base._means, base._covariances)
        for j, transform in self._transforms.items():
            found[:, j] = transform.pulled_back(rows[:, j].astype(np.float64), found[:, j])
        return found

    @row_wise
    def explain(self, X: Any) -> Any:
        """Each cell's two-sided tail probability given the other cells of its row: (n, d), laid out as X is.

        A level's is the chance of one that is no more probable. A gap gets NaN.
        """
        return floats_like(X, self._names, gaps.tails(self, self._rows(X)))

    @row_wise
    def impute(
        self,
        X: Any,
        draws: int | None = None,
        seed: Seed = None,
        *,
        return_std: bool = False,
        intervals: Any = None,
    ) -> Any:
        """Return a copy of X with each gap set to its conditional mean, or to its most probable level.

        The options are those of :meth:`Mixture.impute`. The ``std`` of a filled level is NaN.
        An unseen level is left as it is.
        """
        X, bounds = self._bounded(X, intervals)
        rows = self._rows(X)
        if draws is None:
            values, variances = gaps.filled(self, rows, bounds)
            filled = self._columns.restored(X, rows, values)
            return (filled, shaped_like(X, self._names, variances**0.5)) if return_std else filled
        if return_std:
            raise ValueError("draws does not go with return_std. Leave one of them out.")
        draws, rng = checks.draws(draws, rows.size), checks.generator(seed)
        return [self._columns.restored(X, rows, gaps.drawn(self, rows, rng, bounds)) for _ in range(draws)]

    def sample(self, n: int, seed: Seed = None, return_labels: bool = False) -> Any:
        """Draw n rows, and on request the component of each.

        With named categories the rows are a structured array, which ``pandas.DataFrame`` takes as it is.
        Otherwise they are (n, d).
        """
        n, rng = checks.count(n, "n"), checks.generator(seed)
        require_memory(24.0 * n * (self._d + 2), f"A sample of {n:,} rows", "Draw it a part at a time.")
        if self._gaussians is None:
            z: Floats = np.empty((n, 0))
            labels = choose_components(self._weights, rng.random(n))
        else:
            z, labels = self._gaussians._draw(n, rng)
        rows = self._columns.table(gaps.with_levels(self, z, labels, rng))
        return (rows, labels) if return_labels else rows

    def _pick(self, kept: list[int]) -> Self:
        base, own = self._gaussians, self._columns.among_numeric(kept)
        base = base.marginal(own) if base and own else None
        return self._with(self._weights, self._components.log_weights[0], base, kept)

    def _plainest(self) -> MixedMixture | Mixture:
        return self if self._levels or self._transforms or self._gaussians is None else self._gaussians

    def marginal(self, columns: Column | Iterable[Column]) -> MixedMixture | Mixture:
        """The distribution of some columns, in the order asked for. It is a Mixture if all are plain numbers."""
        if not (kept := positions(columns, self._names, self._d)):
            raise ValueError("A marginal needs a column. List at least one.")
        return self._pick(kept)._plainest()

    def condition(self, values: Mapping[Any, Any]) -> MixedMixture | Mixture:
        """The distribution of the other columns given ``{column: value}``. NaN or None is unknown."""
        given, listed = checks.assignments(values, self._names, self._d)
        free, row = checks.left_free(given, self._d), np.full((1, self._d), None)
        for j, value in zip(given, listed, strict=True):
            label = column_label(j, self._names)
            if j in self._levels and np.ndim(value):
                raise ValueError(f"The value of {label} is {value!r:.80}. Give one level.")
            row[0, j] = value if j in self._levels else checks.one_value(value, label)
        return self._given(self._rows(row)[0], given, free)._plainest()

    def _given(self, row: Rows, given: list[int], free: list[int]) -> Self:
        """The free columns given those cells of one coded row."""
        z, codes = self._columns.split(np.where(np.isin(range(self._d), given), row, np.nan)[None])
        logs = self._components.log_weights[0] + log_weights(self._probabilities[:, codes[codes >= 0]]).sum(
            axis=1
        )
        if logs.max() == -np.inf:
            raise ValueError(
                "No component gives these levels together any probability. Leave one of them out."
            )
        base, own = self._gaussians, self._columns.among_numeric(free)
        known = {i: value for i, value in enumerate(z[0].tolist()) if not np.isnan(value)}
        if base and known and own:
            means, covariances, _, evidence = base._given(known, own)
            base, logs = base._like(means, covariances, None), logs + evidence
        elif base and known:
            deviations = (z[0, list(known)] - base._means[:, list(known)])[..., None]
            logs = logs + base._covariances.marginal(list(known)).log_densities(deviations)[:, 0]
            base = None
        else:
            base = base.marginal(own) if base and own else None
        return self._with(*normalised(logs), base, free)

    def conditional(self, given: Column | Iterable[Column]) -> Conditional:
        """The other columns as a function of these, factored once to serve many rows."""
        return MixedConditional(self, given)  # type: ignore[arg-type]

    def _all_numeric(self, what: str) -> Mixture:
        if self._levels or self._gaussians is None:
            raise ValueError(
                f"{what} takes numeric columns only. Take their marginal, or condition on the others."
            )
        return self._gaussians

    def quantile(self, q: ArrayLike) -> Any:
        """The quantiles of a model of one numeric column, in the shape of q."""
        z = np.asarray(self._all_numeric("quantile").quantile(q))
        return (self._transforms[0].inverse(z) if self._transforms else z)[()]

    def cdf(self, upper: Any, lower: Any = None) -> Floats:
        """The probability of lower < x ≤ upper in every column, as for a Mixture. All columns must be numeric."""
        base = self._all_numeric("cdf")
        corners = [
            np.array(self._rows(corner), np.float64) for corner in (upper, lower) if corner is not None
        ]
        for corner in corners:
            for j, transform in self._transforms.items():
                x, outside = corner[:, j], transform.outside(corner[:, j])
                beyond = np.where(x <= transform.domain[0], -np.inf, np.inf)
                corner[:, j] = np.where(outside, beyond, transform.forward(np.where(outside, np.nan, x)))
        return base.cdf(*corners)

    def _table(self, *, whole: bool) -> str:
        return mixed_table(self._weights, self._columns, self._moments, self._probabilities, whole=whole)

    def _text(self, *, whole: bool) -> str:
        size = f"{counted(len(self), 'component')} in {counted(self._d, 'column')}"
        key = ["mean ± sd"] * (self._gaussians is not None) + ["probability"] * bool(self._levels)
        return f"MixedMixture of {size} ({', or '.join(key)})\n{self._table(whole=whole)}"


def transformed(model: Mixture | MixedMixture, transforms: Mapping[int, Transform]) -> MixedMixture:
    """The model in the user's units, from one that was fitted to transformed rows."""
    if isinstance(model, Mixture):
        return MixedMixture._of(model._weights, model, model.names, transforms=transforms)
    return MixedMixture._of(
        model._weights, model.gaussians, model.names, model._levels, model._probabilities, transforms
    )
