"""The verbs that a Gaussian and a mixture share. A Gaussian is held as a mixture of one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from gaussmix._types import Column, Floats, Ints, Names, Rows, Seed
from gaussmix.data import (
    RowBlock,
    checked_names,
    matched,
    on_device,
    positions,
    shaped_like,
    with_gaps_filled,
)
from gaussmix.data.intervals import with_intervals
from gaussmix.errors import column_label, require_memory
from gaussmix.models import checks, factoring, record
from gaussmix.models.algebra import cells
from gaussmix.models.algebra.drawing import draw_gaps, draw_rows
from gaussmix.models.algebra.gradients import gradients
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.algebra.posteriors import Posteriors
from gaussmix.models.algebra.updates import mapped, observed
from gaussmix.models.conditional import Conditional
from gaussmix.models.covariances import ByPrecision, Covariances
from gaussmix.models.model import Model, row_wise
from gaussmix.models.scoring import score, score_measured
from gaussmix.stats import Components, Scores, log_weights

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gaussmix.models.algebra.univariate import Univariate

# Begins the kind of a model file whose covariances have low rank.
_LOW_RANK = "low_rank_"


def exact_logs(weights: Floats, logs: Floats | None) -> Floats:
    """The logs of the weights, with ``logs`` standing in for any weight that has underflowed."""
    return log_weights(weights) if logs is None else np.where(weights > 1e-300, log_weights(weights), logs)


def normalised(logs: Floats) -> tuple[Floats, Floats]:
    """Weights in proportion to exp(logs), and their logs."""
    if not logs.max() > -np.inf:
        raise ValueError(
            "The values are so far from every component that their distance overflows. Check them."
        )
    logs = logs - logs.max()
    logs -= np.log(np.exp(logs).sum())
    return np.exp(logs), logs


def floats_like(X: Any, names: Names, values: Floats) -> Any:
    """Numbers laid out as X is. They are plain floats even where pandas would keep a column's type."""
    table = shaped_like(X, names, values)
    return table.astype(np.float64) if type(table).__module__.startswith("pandas") else table


class Distribution(Model):
    _KIND: ClassVar[str]
    _weights: Floats
    _means: Floats
    _covariances: Covariances
    _components: Components

    def _hold(
        self, weights: Floats, means: Floats, covs: Covariances, names: Names, logs: Any = None
    ) -> Self:
        weights, means = np.ascontiguousarray(weights), np.ascontiguousarray(means)
        components = covs.components(exact_logs(weights, logs), means)
        vars(self).update(_weights=weights, _means=means, _covariances=covs, _components=components)
        vars(self).update(_names=names, _d=means.shape[1])
        return self

    @classmethod
    def _of(cls, weights: Floats, means: Floats, covs: Covariances, names: Names, logs: Any = None) -> Self:
        return cls.__new__(cls)._hold(weights, means, covs, names, logs)

    def _like(self, means: Floats, covs: Covariances, names: Names, evidence: Floats | None = None) -> Self:
        """New components under the same weights, or under weights times exp(evidence)."""
        weights, logs = self._weights, self._components.log_weights[0]
        if evidence is not None and len(weights) > 1:
            weights, logs = normalised(logs + evidence)
        return self._of(weights, means, covs, names, logs)

    def _record(self) -> record.Fields:
        head = {"version": 1, "kind": self._KIND, "names": self._names, "fit": None}
        weights = record.of_weights(self._weights, self._components.log_weights[0])
        if isinstance(own := self._covariances, LowRank):
            parts = {"means": self._means, "loadings": own.loadings.mT, "noise_variances": own.noise}
            return head | {"version": 2, "kind": _LOW_RANK + self._KIND} | weights | parts
        return head | weights | record.of_gaussians(self._means, self._covariances)

    @classmethod
    def _from_record(cls, fields: record.Fields) -> Self:
        (weights, logs), means = record.weights(fields), record.numbers(fields, "means")
        if means.ndim != 2 or len(means) != len(weights) or not means.size:
            raise ValueError(f"means has shape {means.shape}. Give a row for each of {len(weights)} weights.")
        if cls._KIND == "gaussian" and len(weights) > 1:
            raise ValueError('kind is "gaussian", and there are several components. Make it "mixture".')
        names = record.names(fields, means.shape[1])
        if fields.get("kind") == _LOW_RANK + cls._KIND:
            record.only(fields, ("names", "weights", "log_weights", "means", "loadings", "noise_variances"))
            parts = record.numbers(fields, "loadings"), record.numbers(fields, "noise_variances")
            return cls._of(weights, means, LowRank.checked(*parts, *means.shape), names, logs)
        covs = record.covariances(fields, len(means), means.shape[1], names)
        return cls._of(weights, means, covs, names, logs)

    @property
    def rank(self) -> int | None:
        """q, if each covariance is held as L Lᵀ + a diagonal with q columns in L. Otherwise None."""
        return int(own.loadings.shape[1]) if isinstance(own := self._covariances, LowRank) else None

    def _rows(self, X: Any) -> Any:
        return matched(X, self._names, self._d)

    def _for(self, intervals: Any) -> Self:
        """The model in a form that the stage for intervals reads."""
        if intervals is None or not isinstance(own := self._covariances, LowRank):
            return self
        return self._like(self._means, own.dense, self._names)

    def _block(self, X: Any, intervals: Any) -> tuple[Any, RowBlock]:
        """X with the columns that ``intervals`` makes, and its rows."""
        X, bounds = with_intervals(X, self._names, self._d, intervals)
        return X, RowBlock(self._rows(X), bounds=bounds)

    def _evaluate(self, X: Any, **wanted: bool) -> Scores:
        return self._score(self._rows(X), 0, **wanted)

    def _confined(self, X: Any, intervals: Any, **wanted: bool) -> Scores:
        return self._for(intervals)._score(self._block(X, intervals)[1], 0, **wanted)

    def _score(self, rows: Any, first_row: int = 0, **wanted: bool) -> Scores:
        return score(rows, self._components, self._names, first_row, **wanted)

    def _measured(self, X: Any, error_cov: Any, **wanted: bool) -> Scores:
        components = self._covariances.dense.components(self._components.log_weights[0], self._means)
        return score_measured(X, error_cov, RowBlock(self._rows(X)), components, self._names, **wanted)

    @row_wise
    def logpdf(self, X: Any, *, error_cov: Any = None, intervals: Any = None) -> Any:
        """The log density of each row: (n, d) to (n,). A row's gaps are marginalised out.

        A frame's columns are matched by name. A flat vector is one row, or n rows of a one-column model.
        With ``error_cov``, as in ``fit``, it is the density of the row as measured with that error.
        With ``intervals``, such a cell gives its probability in place of its density.

        >>> import gaussmix as gx
        >>> gx.Gaussian(0, 4).logpdf([1]).round(6)
        array([-1.737086])
        """
        return self._scores(X, error_cov, intervals).logpdf

    @row_wise
    def grad_logpdf(self, X: Any) -> Any:
        """The gradient of ``logpdf`` in each row's cells: (n, d), laid out as X is.

        A gap gets NaN, and the rest of its row gets the gradient of the marginal density.

        >>> import gaussmix as gx
        >>> gx.Gaussian([0, 0], [[4, 1], [1, 1]]).grad_logpdf([[3, 0], [3, None]]).round(12)
        array([[-1.  ,  1.  ],
               [-0.75,   nan]])
        """
        if on_device(rows := self._rows(X)):
            raise ValueError("grad_logpdf takes no array on a GPU. Copy it to the host.")
        return floats_like(X, self._names, self._gradients(rows))

    def _gradients(self, rows: Rows) -> Floats:
        return gradients(rows, self._score, self._means, self._covariances)

    @row_wise
    def denoise(self, X: Any, error_cov: Any) -> tuple[Any, Any]:
        """Each cell's error-free value given its row: ``(mean, std)``, both (n, d) and laid out as X is.

        ``error_cov`` is as in ``fit``. Gaps are filled too.

        >>> import gaussmix as gx
        >>> mean, std = gx.Gaussian(0, 4).denoise([5, 5], error_cov=[1, 0])
        >>> mean.round(3), std.round(3)
        (array([4., 5.]), array([0.894, 0.   ]))
        """
        scores = self._measured(X, error_cov, fill=True)
        return shaped_like(X, self._names, scores.filled), shaped_like(X, self._names, scores.variances**0.5)

    def _draw(self, n: int, seed: Seed) -> tuple[Floats, Ints]:
        n = checks.count(n, "n")
        require_memory(8.0 * n * (self._d + 4), f"A sample of {n:,} rows", "Draw it a part at a time.")
        return draw_rows(self._weights, self._means, self._covariances, n, checks.generator(seed))

    def marginal(self, columns: Column | Iterable[Column]) -> Self:
        """The distribution of some columns, in the order asked for.

        >>> import gaussmix as gx
        >>> gx.Gaussian([1, 2], [[4, 1], [1, 9]], names=["a", "b"]).marginal("b").cov
        array([[9.]])
        """
        kept = positions(columns, self._names, self._d)
        if not kept:
            raise ValueError("A marginal needs a column. List at least one.")
        return self._like(self._means[:, kept], self._covariances.marginal(kept), self._named(kept))

    def condition(self, values: Mapping[Any, Any]) -> Self:
        """The distribution of the other columns, in the model's order, given ``{column: value}``.

        A value of NaN or None is unknown, and its column is marginalised out.

        >>> import gaussmix as gx
        >>> gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]).condition({1: 2.0}).mean.round(12)
        array([1.])
        """
        given, listed = checks.assignments(values, self._names, self._d)
        free = checks.left_free(given, self._d)
        x = {
            j: checks.one_value(value, column_label(j, self._names))
            for j, value in zip(given, listed, strict=True)
        }
        known = {j: value for j, value in x.items() if not np.isnan(value)}
        return self._like(*self._given(known, free)) if known else self.marginal(free)

    def _given(self, x: Mapping[int, float], free: list[int]) -> tuple[Floats, Covariances, Names, Floats]:
        """The free columns' means, covariances and names given some cells, and each component's log evidence."""
        known, b, a = list(x), len(x), len(free)
        if a + b == self._d:
            split = self._covariances.split(known, free)
        else:
            split = self._covariances.marginal(known + free).split(list(range(b)), list(range(b, b + a)))
        deviations = (np.array(list(x.values())) - self._means[:, known])[..., None]
        means = self._means[:, free] + (0 if split.gain is None else (split.gain @ deviations)[..., 0])
        return means, split.free, self._named(free), split.given.log_densities(deviations)[:, 0]

    def conditional(self, given: Column | Iterable[Column]) -> Conditional:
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

    def affine(self, A: ArrayLike, b: ArrayLike | None = None, names: Iterable[str] | None = None) -> Self:
        """The distribution of A x + b, for A (m, d) of rank m and b (m,). ``names`` are the new columns'.

        >>> import gaussmix as gx
        >>> gx.Gaussian([1, 2], [[1, 0], [0, 3]]).affine([[1, 1]], [10]).mean
        array([13.])
        """
        matrix = self._matrix(A, "A")
        shift = 0.0 if b is None else checks.vector(b, "b", 1 if np.ndim(b) == 0 else len(matrix))
        named = checked_names(names, len(matrix))
        return self._like(self._means @ matrix.T + shift, mapped(self._covariances, matrix, named), named)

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
        matrix, seen = self._matrix(H, "H"), checks.finite(y, "y")
        m, noise, many = len(matrix), checks.finite(noise_cov, "noise_cov"), seen.ndim == 2
        if seen.ndim > 2 or np.atleast_1d(seen).shape[-1] != m:
            raise ValueError(f"y has shape {seen.shape}. Give shape ({m},), or (n, {m}) for many rows.")
        if many and len(seen) and noise.shape == (len(seen), m, m):
            errors, seen = factoring.of_covariances(noise, None, "noise_cov", "row"), seen[:, None]
        else:
            covs = np.full((1, m), noise) if noise.ndim == 0 else checks.square(noise, "noise_cov", m)
            errors, seen = factoring.of_covariances(covs, None, "noise_cov"), seen.reshape(1, -1, m)
        evidence, means, factors = observed(self._means, self._covariances, matrix, seen, errors)
        if not many:
            return self._like(means[0, 0], ByPrecision(factors[0]), self._names, evidence[0, 0])
        logs = evidence.reshape(-1, len(self._means)) + self._components.log_weights
        return Posteriors(logs, means.reshape(-1, *self._means.shape), factors, self._weighed)

    def _weighed(self, logs: Floats, means: Floats, covs: Covariances) -> Self:
        weights, logs = normalised(logs)
        return self._of(weights, means, covs, self._names, logs)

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
        """Return a copy of X with each gap set to its conditional mean, and all else as it was.

        With ``return_std``, returns ``(filled, std)``, where ``std`` has the model's columns and is 0 for
        an observed cell. With ``draws``, returns a list of that many tables whose gaps are drawn at random.
        Those treat the model as certain; :meth:`Fit.impute` draws its parameters too.
        With ``intervals``, as in :func:`gaussmix.fit`, the copy gets those columns, filled from inside each interval.

        >>> import gaussmix as gx
        >>> gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]).impute([[2, None]]).round(12)
        array([[2., 1.]])
        """
        X, block = self._block(X, intervals)
        model, rows = self._for(intervals), block.values
        if draws is None:
            scores = model._score(block, fill=True)
            filled = with_gaps_filled(X, self._names, rows, scores.filled)
            return (filled, shaped_like(X, self._names, scores.variances**0.5)) if return_std else filled
        if return_std or on_device(rows):
            raise ValueError(
                "draws goes with neither return_std nor a torch or CuPy array. Leave one of them out."
            )
        draws, rng = checks.draws(draws, rows.size), checks.generator(seed)
        return [
            with_gaps_filled(X, self._names, rows, model._draw_gaps(rows, rng, block.bounds))
            for _ in range(draws)
        ]

    def _draw_gaps(self, rows: Floats, rng: np.random.Generator, bounds: Any = None) -> Floats:
        return draw_gaps(rows, self._components, self._covariances, self._names, rng, bounds)

    @row_wise
    def explain(self, X: Any) -> Any:
        """Each cell's two-sided tail probability given the other cells of its row: (n, d), laid out as X is.

        The smallest in a row marks its oddest cell. A gap gets NaN.

        >>> import gaussmix as gx
        >>> gx.Gaussian([0, 0], [[1, 0.6], [0.6, 1]]).explain([[0, 2]]).round(3)
        array([[0.134, 0.012]])
        """
        if on_device(rows := self._rows(X)):
            raise ValueError("explain takes no array on a GPU. Copy it to the host.")
        checks.no_infinite(rows, self._names)
        tails, logs = np.empty(rows.shape), self._components.log_weights.T
        for block in cells.blocks(len(rows), *self._means.shape):
            found = cells.cells(self._means, self._covariances, rows[block])
            tails[block] = cells.two_sided(logs, found, rows[block])
        return floats_like(X, self._names, tails)

    def cdf(self, upper: Any, lower: Any = None) -> Floats:
        """The probability of lower < x ≤ upper in every column: (n, d) corners to (n,).

        An infinite or missing bound is no bound. With bounds in one or two columns, the digits hold far into the
        tails. Beyond that SciPy integrates, to about 1e-5.

        >>> import gaussmix as gx
        >>> gx.Gaussian(0, 1).cdf(1.96, lower=-1.96).round(3)
        array([0.95])
        """
        from gaussmix.models.algebra.boxes import box_probability

        high = np.asarray(self._rows(upper), np.float64)
        low = np.full((1, self._d), -np.inf) if lower is None else np.asarray(self._rows(lower), np.float64)
        if len(low) != len(high) and 1 not in (len(low), len(high)):
            raise ValueError(
                f"upper has {len(high)} rows and lower has {len(low)}. Give as many of each, or one."
            )
        low, high = np.broadcast_arrays(
            np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        )
        if len(crossed := np.argwhere(low > high)):
            label = column_label(int(crossed[0, 1]), self._names)
            raise ValueError(
                f"lower is above upper in row {crossed[0, 0]}, {label}. The upper corner comes first."
            )
        mass = np.zeros(len(high))
        for c in np.flatnonzero(self._weights).tolist():
            mass += self._weights[c] * box_probability(self._means[c], self._covariances.pick(c), low, high)
        return np.minimum(mass, 1.0)

    def _univariate(self, what: str) -> Univariate:
        from gaussmix.models.algebra.univariate import Univariate

        if self._d > 1:
            raise ValueError(
                f"{what} needs one column, and the model has {self._d}. Take its marginal first."
            )
        sds = np.sqrt(np.broadcast_to(self._covariances.variances, self._means.shape))
        return Univariate(self._weights[:, None], self._means, sds)

    def quantile(self, q: ArrayLike) -> Any:
        """The quantiles of a one-column model, in the shape of q. They hold their digits far into the tails.

        >>> import gaussmix as gx
        >>> gx.Gaussian(10, 4).quantile([0.025, 0.5]).round(2)
        array([ 6.08, 10.  ])
        """
        line, levels = self._univariate("quantile"), checks.probabilities(q, "q")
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
