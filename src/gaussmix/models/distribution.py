"""Every verb of a Gaussian or a mixture, written once on its parts. A Gaussian is held as a mixture of one."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from gaussmix._types import ColumnKey, Floats, Names, Seed
from gaussmix.data import RowBlock, Schema, checked_names, column_names, listing
from gaussmix.data.measured import errors_for, with_intervals
from gaussmix.errors import InputError, column_label, require_memory
from gaussmix.models import checks, display, explain, gaps, storing
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.algebra.updates import Posteriors, mapped, observed
from gaussmix.models.blocks import Elliptical
from gaussmix.models.conditional import Conditional
from gaussmix.models.covariances import ByPrecision, Covariances, of_covariances
from gaussmix.models.gates import Constant
from gaussmix.models.line import Line
from gaussmix.models.model import Model, read_only, row_wise
from gaussmix.models.model_file import Fields
from gaussmix.models.noise import Noise
from gaussmix.models.parts import Parts
from gaussmix.models.transforms import Transform
from gaussmix.stats import Components, Scores

WITHOUT_INPUTS = "categorical", "transform", "tails", "noise"
# A gate's weights, averaged over the rows that were fitted, still make a distribution. A regression alone makes none.
_BUT_PREDICTORS = (*WITHOUT_INPUTS, "covariates")


class Distribution(Model):
    """Means and covariances cover the ``numeric`` columns, and are in the user's units."""

    # The plainest kind of model file that the class writes.
    _KIND: ClassVar[str]
    _parts: Parts
    # Short ways into the parts.
    _schema: Schema
    _means: Floats
    _covariances: Covariances
    _dof: Floats | None
    _noise: Noise | None
    _probabilities: Floats
    _levels: Mapping[int, tuple[Any, ...]]
    _transforms: Mapping[int, Transform]

    def _hold(self, parts: Parts) -> Self:
        schema, (means, covariances, dof, _) = parts.table, parts.numbers
        own = vars(self)
        own.update(_parts=parts, _noise=parts.noise, _probabilities=parts.categories.probabilities)
        own.update(_means=means, _covariances=covariances, _dof=dof, _schema=schema, _d=len(schema))
        own.update(_names=schema.names, _levels=schema.levels, _transforms=schema.maps)
        return self

    @classmethod
    def _holding(cls, parts: Parts) -> Self:
        return cls.__new__(cls)._hold(parts)

    @classmethod
    def _of(cls, weights: Floats, means: Floats, covariances: Covariances, names: Names) -> Self:
        """Plain Gaussians, unchecked."""
        return cls._holding(Parts.of_numbers(Constant.of(weights), Elliptical(means, covariances), names))

    @abstractmethod
    def _like(self, parts: Parts) -> Any:
        """A model that was derived from this one, in the class that suits its parts."""

    def _record(self) -> Fields:
        return storing.as_record(self._parts, self._KIND)

    @classmethod
    def _from_record(cls, fields: Fields) -> Self:
        return cls._holding(storing.from_record(fields))

    @classmethod
    def _from_state(cls, fields: Fields) -> Self:
        return cls._holding(storing.from_record(fields, trusted=True))

    @property
    def _components(self) -> Components:
        return self._parts.components

    @property
    def numeric(self) -> tuple[ColumnKey, ...]:
        """The numeric columns' names, or their positions in a model without names."""
        return tuple(map(self._schema.key, self._schema.numeric))

    @property
    def levels(self) -> dict[ColumnKey, tuple[Any, ...]]:
        """Each categorical column's values."""
        return {self._schema.key(j): levels for j, levels in self._levels.items()}

    @property
    def transforms(self) -> dict[ColumnKey, Transform]:
        """Each transformed column's map, which has ``forward``, ``inverse`` and, for a power, ``exponent``."""
        return {self._schema.key(j): transform for j, transform in self._transforms.items()}

    @property
    def rank(self) -> int | None:
        """q, if each covariance is held as L Lᵀ + a diagonal with q columns in L. Otherwise None."""
        return int(own.loadings.shape[1]) if isinstance(own := self._covariances, LowRank) else None

    @cached_property
    def mean(self) -> Floats:
        """The overall mean: (numeric,)."""
        if self._transforms:
            # It would depend on the predictors' spread, which the model does not hold.
            self._parts.refuse_all_but("mean", *_BUT_PREDICTORS)
        return read_only(self._parts.whole.mean()[0] if self._means.size else np.empty(0))

    @cached_property
    def cov(self) -> Floats:
        """The overall covariance: (numeric, numeric)."""
        self._parts.refuse_all_but("cov", *_BUT_PREDICTORS)
        return read_only(self._parts.whole.cov()[0] if self._means.size else np.empty((0, 0)))

    def _read(self, X: Any, error_cov: Any = None, intervals: Any = None) -> tuple[Any, RowBlock]:
        """X with the columns that ``intervals`` makes, and its rows."""
        if error_cov is None and intervals is None:
            return X, self._parts.read(X)
        self._parts.refuse(error_cov=error_cov is not None, intervals=bool(intervals))
        X, bounds = with_intervals(X, self._names, self._d, intervals)
        rows, numeric = self._parts.read(X, on_host=True), self._schema.numeric
        if bounds is not None:
            if np.isin(bounds[..., 0], list(self._levels)).any():
                raise InputError("A categorical column has no intervals.", "Leave it out of {intervals}.")
            bounds[..., 0] -= np.searchsorted(list(self._levels), bounds[..., 0])
        if error_cov is not None:
            numbers = RowBlock(rows.values[:, numeric])
            rows = replace(rows, errors=errors_for(X, error_cov, numbers, self._schema.pick(numeric).names))
        return X, replace(rows, bounds=bounds)

    def _scores(self, X: Any, error_cov: Any = None, intervals: Any = None, **wanted: bool) -> Scores:
        return self._parts.score(self._read(X, error_cov, intervals)[1], 0, **wanted)

    def _numeric_like(self, X: Any, values: Any) -> Any:
        """(n, numeric) values laid out as X is. An array that also holds levels has no such layout."""
        numeric = self._schema.pick(self._schema.numeric) if self._levels else self._schema
        if self._levels and not (numeric.names and set(numeric.names) <= set(column_names(X) or ())):
            return values
        return numeric.shaped_like(X, values)

    @row_wise
    def logpdf(self, X: Any, *, error_cov: Any = None, intervals: Any = None) -> Any:
        """The log density of each row: (n, d) to (n,). Gaps, and levels never seen, are marginalised out.

        A frame's columns are matched by name. A flat vector is one row, or n rows of a one-column model.
        With ``error_cov``, as in ``fit``, it is the density of the row as measured with that error.
        With ``intervals``, such a cell gives its probability in place of its density.
        A level gives its probability too, and a transform its Jacobian. A value outside its domain is an error.

        >>> import gaussmix as gx
        >>> gx.Gaussian(0, 4).logpdf([1]).round(6)
        array([-1.737086])
        """
        return self._scores(X, error_cov, intervals).logpdf

    @row_wise
    def grad_logpdf(self, X: Any) -> Any:
        """The gradient of ``logpdf`` in each row's numeric cells: (n, numeric), laid out as X is.

        A gap gets NaN, and the rest of its row gets the gradient of the marginal density.

        >>> import gaussmix as gx
        >>> gx.Gaussian([0, 0], [[4, 1], [1, 1]]).grad_logpdf([[3, 0], [3, None]]).round(12)
        array([[-1.  ,  1.  ],
               [-0.75,   nan]])
        """
        if not self._means.size:
            raise ValueError(
                "Every column is categorical, and a level has no gradient. Compare their logpdf."
            )
        found = self._parts.gradients(self._parts.read(X, on_host=True))
        return _as_floats(self._numeric_like(X, found[:, self._schema.numeric] if self._levels else found))

    @row_wise
    def denoise(self, X: Any, error_cov: Any) -> tuple[Any, Any]:
        """Each error-free value given its row: ``(mean, std)``, (n, numeric) each and laid out as X is.

        ``error_cov`` is as in ``fit``. Gaps are filled too.

        >>> import gaussmix as gx
        >>> mean, std = gx.Gaussian(0, 4).denoise([5, 5], error_cov=[1, 0])
        >>> mean.round(3), std.round(3)
        (array([4., 5.]), array([0.894, 0.   ]))
        """
        scores = self._scores(X, error_cov, fill=True)
        return self._numeric_like(X, scores.filled), self._numeric_like(X, scores.variances**0.5)

    def sample(self, n: int, seed: Seed = None, return_labels: bool = False) -> Any:
        """Draw n rows in random order, (n, d), and on request the component of each, (n,).

        With named categories the rows are a structured array, which ``pandas.DataFrame`` takes as it is.

        >>> import gaussmix as gx
        >>> gx.Mixture([0.5, 0.5], [0, 4], [1, 1]).sample(3, seed=0).shape
        (3, 1)
        """
        self._parts.refuse_all_but("sample", *_BUT_PREDICTORS)
        n, size = checks.count(n, "n"), 24.0 if self._parts.is_mixed else 8.0
        require_memory(size * n * (self._d + 4), f"A sample of {n:,} rows", "Draw it a part at a time.")
        rows, labels = self._parts.draw(n, checks.generator(seed))
        return (self._schema.decode(rows), labels) if return_labels else self._schema.decode(rows)

    def marginal(self, columns: ColumnKey | Iterable[ColumnKey]) -> Any:
        """The distribution of some columns, in the order asked for.

        >>> import gaussmix as gx
        >>> gx.Gaussian([1, 2], [[4, 1], [1, 9]], names=["a", "b"]).marginal("b").cov
        array([[9.]])
        """
        if not (kept := self._schema.positions(columns)):
            raise ValueError("A marginal needs a column. List at least one.")
        return self._like(self._parts.marginal(kept))

    def condition(self, values: Mapping[Any, Any]) -> Any:
        """The distribution of the other columns, in the model's order, given ``{column: value}``.

        A value of NaN or None is unknown, and its column is marginalised out.
        A t gains a degree of freedom for each value, and grows wider if they are unusual.
        Every covariate and predictor needs a value.

        >>> import gaussmix as gx
        >>> gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]).condition({1: 2.0}).mean.round(12)
        array([1.])
        """
        parts, d, whole = self._parts, self._d, self._parts.all_columns
        given, listed = checks.assignments(values, whole.names, len(whole))
        free = checks.left_free([j for j in given if j < d], d)
        row = np.full((1, len(whole)), None if whole.levels else np.nan)
        for j, value in zip(given, listed, strict=True):
            label = column_label(j, whole.names)
            if j in whole.levels and np.ndim(value):
                raise ValueError(f"The value of {label} is {value!r:.80}. Give one level.")
            row[0, j] = value if j in whole.levels else checks.one_value(value, label)
        cells = whole.encode(row)
        if absent := [whole.key(j) for j in range(d, len(whole)) if np.isnan(cells[0, j])]:
            raise ValueError(f"The model depends on {listing(absent)}. Give condition its value too.")
        rows = parts.with_inputs(cells[:, :d], cells[:, d:]) if parts.designs else RowBlock(cells)
        return self._like(parts.given(rows, free))

    def conditional(self, given: ColumnKey | Iterable[ColumnKey]) -> Conditional:
        """The other columns as a function of these, factored once to serve many rows.

        >>> import gaussmix as gx
        >>> gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]).conditional([0]).mean([[2], [4]]).round(12)
        array([[1.],
               [2.]])
        """
        return Conditional(self, given)

    def _matrix(self, values: ArrayLike, what: str) -> Floats:
        matrix = np.atleast_2d(checks.finite(values, what))
        if matrix.ndim != 2 or matrix.shape[1] != self._d or not len(matrix):
            raise ValueError(f"{what} has shape {matrix.shape}, and the model needs shape (m, {self._d}).")
        return matrix

    def affine(self, A: ArrayLike, b: ArrayLike | None = None, names: Iterable[str] | None = None) -> Any:
        """The distribution of A x + b, for A (m, d) of rank m and b (m,). ``names`` are the new columns'.

        >>> import gaussmix as gx
        >>> gx.Gaussian([1, 2], [[1, 0], [0, 3]]).affine([[1, 1]], [10]).mean
        array([13.])
        """
        self._parts.refuse_all_but("affine", "tails")
        matrix = self._matrix(A, "A")
        shift = 0.0 if b is None else checks.vector(b, "b", 1 if np.ndim(b) == 0 else len(matrix))
        named = checked_names(names, len(matrix))
        means, covariances = self._means @ matrix.T + shift, mapped(self._covariances, matrix, named)
        numbers = Elliptical(means, covariances, self._dof)
        return self._like(replace(self._parts, schema=Schema.of(len(matrix), named), numbers=numbers))

    def observe(self, H: ArrayLike, y: ArrayLike, noise_cov: ArrayLike) -> Any:
        """The distribution of x once y = H x + noise is seen: H (m, d), y (m,), noise_cov (m, m) or a number.

        With y (n, m), each row is seen by itself, and noise_cov may be (n, m, m). The result then holds the n
        distributions: ``[i]`` is one of them, and ``mean``, ``std``, ``cov``, ``weights``, ``means``, ``covs`` and
        ``log_evidence`` are arrays with a first axis of n.

        >>> import gaussmix as gx
        >>> gx.Gaussian(0, 1).observe([[1]], [3], [[2]]).mean.round(12)
        array([1.])
        >>> gx.Gaussian(0, 1).observe([[1]], [[3], [6]], 2).mean.round(12)
        array([[1.],
               [2.]])
        """
        self._parts.refuse_all_but("observe")
        matrix, seen = self._matrix(H, "H"), checks.finite(y, "y")
        m, noise, many = len(matrix), checks.finite(noise_cov, "noise_cov"), seen.ndim == 2
        if seen.ndim > 2 or np.atleast_1d(seen).shape[-1] != m:
            raise ValueError(f"y has shape {seen.shape}. Give shape ({m},), or (n, {m}) for many rows.")
        if many and len(seen) and noise.shape == (len(seen), m, m):
            errors, seen = of_covariances(noise, None, "noise_cov", "row"), seen[:, None]
        else:
            covs = np.full((1, m), noise) if noise.ndim == 0 else checks.square(noise, "noise_cov", m)
            errors, seen = of_covariances(covs, None, "noise_cov"), seen.reshape(1, -1, m)
        evidence, means, factors = observed(self._means, self._covariances, matrix, seen, errors)
        logs = evidence.reshape(-1, len(self._means)) + self._parts.gate.logs
        if not many:
            return self._weighed(logs[0], means[0, 0], ByPrecision(factors[0]))
        return Posteriors(logs, means.reshape(-1, *self._means.shape), factors, self)

    def _weighed(self, logs: Floats, means: Floats, covs: Covariances) -> Any:
        gate = Constant.in_proportion(logs) if len(logs) > 1 else self._parts.gate
        return self._like(replace(self._parts, gate=gate, numbers=Elliptical(means, covs)))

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
        """Return a copy of X with each gap set to its conditional mean or its likeliest level, and the rest kept.

        With ``return_std``, returns ``(filled, std)``, where ``std`` has the model's columns and is 0 for
        an observed cell and NaN for a filled level.
        With ``draws``, returns a list of that many tables whose gaps are drawn at random.
        Those treat the model as certain; :meth:`Fit.impute` draws its parameters too.
        With ``intervals``, as in :func:`gaussmix.fit`, the copy gets those columns, filled from inside each interval.

        >>> import gaussmix as gx
        >>> gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]).impute([[2, None]]).round(12)
        array([[2., 1.]])
        """
        X, rows = self._read(X, None, intervals)
        schema = self._schema
        if draws is None:
            values, variances = gaps.filled(self._parts, rows, with_variances=return_std)
            filled = schema.restore(X, rows.values, values)
            return (filled, schema.shaped_like(X, variances**0.5)) if return_std else filled
        if return_std or not isinstance(rows.values, np.ndarray):
            raise ValueError(
                "draws goes with neither return_std nor a torch or CuPy array. Leave one of them out."
            )
        draws, rng = checks.draws(draws, rows.values.size), checks.generator(seed)
        return [schema.restore(X, rows.values, gaps.drawn(self._parts, rows, rng)) for _ in range(draws)]

    @row_wise
    def explain(self, X: Any) -> Any:
        """Each cell's two-sided tail probability given the other cells of its row: (n, d), laid out as X is.

        The smallest in a row marks its oddest cell. A level's is the chance of one that is no more probable.
        A gap gets NaN.

        >>> import gaussmix as gx
        >>> gx.Gaussian([0, 0], [[1, 0.6], [0.6, 1]]).explain([[0, 2]]).round(3)
        array([[0.134, 0.012]])
        """
        tails = explain.tails(self._parts, self._parts.read(X, on_host=True))
        return _as_floats(self._schema.shaped_like(X, tails))

    def cdf(self, upper: Any, lower: Any = None) -> Floats:
        """The probability of lower < x ≤ upper in every column: (n, d) corners to (n,).

        An infinite or missing bound is no bound. With bounds in one or two columns, the digits hold far into the
        tails. Beyond that, or beyond one for a t, SciPy integrates, to about 1e-5.

        >>> import gaussmix as gx
        >>> gx.Gaussian(0, 1).cdf(1.96, lower=-1.96).round(3)
        array([0.95])
        """
        from gaussmix.models.algebra.boxes import box_probability

        self._parts.refuse_all_but("cdf", "tails", "noise", "transform", "covariates")
        high = np.asarray((encode := self._parts.schema.encode)(upper), np.float64)
        low = np.full((1, self._d), -np.inf) if lower is None else np.asarray(encode(lower), np.float64)
        if len(low) != len(high) and 1 not in (len(low), len(high)):
            raise ValueError(
                f"upper has {len(high)} rows and lower has {len(low)}. Give as many of each, or one."
            )
        low, high = np.array(np.broadcast_arrays(np.fmax(low, -np.inf), np.fmin(high, np.inf)))
        if len(crossed := np.argwhere(low > high)):
            label = column_label(int(crossed[0, 1]), self._names)
            raise ValueError(
                f"lower is above upper in row {crossed[0, 0]}, {label}. The upper corner comes first."
            )
        for j, transform in self._transforms.items():
            low[:, j], high[:, j] = transform.forward_ends(low[:, j]), transform.forward_ends(high[:, j])
        mass = np.zeros(len(high))
        for c in np.flatnonzero(weights := self._parts.weights).tolist():
            dof = None if self._dof is None else self._dof[c]
            mass += weights[c] * box_probability(self._means[c], self._covariances.pick(c), dof, low, high)
        if noise := self._noise:
            sides = (high.clip(*noise.box) - low.clip(*noise.box)) / noise.widths
            mass += noise.shares[1] * sides.prod(axis=1)
        return np.minimum(mass, 1.0)

    def _line(self, what: str) -> Line:
        self._parts.refuse_all_but(what, "tails", "noise", "transform", "covariates")
        if self._d > 1:
            raise ValueError(
                f"{what} needs one column, and the model has {self._d}. Take its marginal first."
            )
        return self._parts.whole.line(0)

    def quantile(self, q: ArrayLike) -> Any:
        """The quantiles of a one-column model, in the shape of q. They hold their digits far into the tails.

        >>> import gaussmix as gx
        >>> gx.Gaussian(10, 4).quantile([0.025, 0.5]).round(2)
        array([ 6.08, 10.  ])
        """
        line, levels = self._line("quantile"), checks.probabilities(q, "q")
        return line.take(np.zeros(levels.size, np.intp)).quantile(levels.ravel()).reshape(levels.shape)[()]

    def _aligned(self, other: Any, what: str) -> Any:
        """Another distribution, with its columns in this one's order."""
        if not isinstance(other, Distribution):
            raise ValueError(f"{what} takes a Gaussian or a Mixture, not {type(other).__name__}.")
        if other._d != self._d:
            raise ValueError(
                f"The models have {self._d} and {other._d} columns. Take the larger one's marginal."
            )
        reordered = self._names and other._names and self._names != other._names
        return other.marginal(self._names or ()) if reordered else other

    def _text(self, *, whole: bool) -> str:
        return f"{display.heading(self._parts, self._KIND)}\n{self._table(whole=whole)}"

    def _table(self, *, whole: bool) -> str:
        return display.components_table(self._parts, with_weights=self._KIND != "gaussian", whole=whole)


def _as_floats(table: Any) -> Any:
    """Even where pandas would keep a column's type."""
    return table.astype(np.float64) if type(table).__module__.startswith("pandas") else table
