"""Mixture regression: some columns as a function of the others, for many rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import Column, Floats, Ints, Rows, Seed
from gaussmix.backends.threads import in_parallel
from gaussmix.data import matched, positions
from gaussmix.errors import require_memory
from gaussmix.models import checks
from gaussmix.models.algebra.slices import Slicer, Slices

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gaussmix.models.algebra.univariate import Univariate
    from gaussmix.models.base import Distribution

# The work arrays of a block hold about this many numbers, and so stay in cache.
_BLOCK_CELLS = 2**16
# Below this log density of the given columns, joint less marginal would cancel too many digits.
_FAR = -1e3


@stored
class Conditional:
    """The free columns given the others. Get one from ``model.conditional(given)``.

    X is (n, given), in the order in which ``given`` was listed, or a frame that has those names. Gaps in X are
    marginalised out. The free columns keep the model's order.

    >>> import gaussmix as gx
    >>> branches = gx.Mixture([0.4, 0.6], [[0, -5], [0, 5]], [np.eye(2)] * 2, names=["x", "y"])
    >>> y = branches.conditional("x")
    >>> y.mean([0]).round(9), y.mode([0]).round(9)
    (array([[1.]]), array([[5.]]))
    """

    def __init__(self, model: Distribution, given: Column | Iterable[Column]) -> None:
        self._model = model
        self._given = positions(given, model.names, model._d)
        if not self._given:
            raise ValueError("A conditional needs a given column. List at least one.")
        self._free = checks.left_free(self._given, model._d)
        self._prepare()

    def _prepare(self) -> None:
        model, given, self._numeric = self._model, self._given, self._free
        split = model._covariances.split(given, self._free)
        self._marginal = model._like(model._means[:, given], split.given, model._named(given))
        self._slicer = Slicer(self._marginal._means, model._means[:, self._free], split)

    def _state(self) -> dict[str, Any]:
        return {"model": self._model, "given": self._given}

    @staticmethod
    def _from_state(record: dict[str, Any]) -> Any:
        return record["model"].conditional(record["given"])

    @property
    def given(self) -> tuple[Column, ...]:
        """The given columns' names, or their positions in a model without names."""
        return self._marginal.names or tuple(self._given)

    @property
    def free(self) -> tuple[Column, ...]:
        """The free columns' names, or their positions in a model without names."""
        return self._model._named(self._free) or tuple(self._free)

    @property
    def numeric(self) -> tuple[Column, ...]:
        """The free columns that are not categorical. Moments, quantiles, modes and intervals cover these."""
        return self._model._named(self._numeric) or tuple(self._numeric)

    @property
    def _a(self) -> int:
        if not self._numeric:
            raise ValueError("Every free column is categorical. Ask for its probabilities, or for a sample.")
        return len(self._numeric)

    def _rows(self, X: Any) -> Rows:
        return np.asarray(self._marginal._rows(X))

    def _responses(self, Y: Any) -> Rows:
        return np.asarray(matched(Y, self._model._named(self._free), len(self._free)))

    def _cut(self, rows: Rows, first_row: int) -> Iterable[tuple[Ints | slice, Slices]]:
        return self._slicer.cut(rows, self._marginal._score(rows, first_row, posterior=True).posterior.T)

    def _map(
        self, X: Any, shape: tuple[int, ...], compute: Callable[[Slices], Floats], cells: int = 1
    ) -> Floats:
        """Fill an (n, *shape) result, from blocks that take ``cells`` numbers for each row and component."""
        rows = self._rows(X)
        require_memory(8.0 * len(rows) * np.prod(shape), "The result", "Take the rows a part at a time.")
        result = np.empty((len(rows), *shape))

        def fill(block: slice) -> None:
            for places, slices in self._cut(rows[block], block.start):
                result[block][places] = compute(slices)

        in_parallel(fill, self._blocks(len(rows), cells))
        return result

    def _blocks(self, n: int, cells: int) -> list[slice]:
        step = max(16, _BLOCK_CELLS // (len(self._model._weights) * max(cells, self._model._d // 8, 1)))
        return [slice(start, start + step) for start in range(0, n, step)]

    def mean(self, X: Any) -> Floats:
        """The expected value: (n, free). Where the response has branches, see ``mode`` and ``interval``."""
        return self._map(X, (self._a,), Slices.mean, 2)

    def std(self, X: Any) -> Floats:
        """The standard deviation, between branches as well as within them: (n, free)."""
        return self._map(X, (self._a,), Slices.std, 2)

    def cov(self, X: Any) -> Floats:
        """The covariance, between branches as well as within them: (n, free, free)."""
        return self._map(X, (self._a,) * 2, Slices.cov, self._a)

    def quantile(self, X: Any, q: ArrayLike) -> Floats:
        """The quantiles of each free column by itself: (n, free, len(q))."""
        levels, a = checks.probabilities(q, "q").ravel(), self._a

        def quantiles(slices: Slices) -> Floats:
            found = [
                line.quantile(float(level)) for line in map(slices.univariate, range(a)) for level in levels
            ]
            return np.reshape(found, (a, len(levels), slices.weights.shape[1])).transpose(2, 0, 1)

        return self._map(X, (a, len(levels)), quantiles)

    def mode(self, X: Any) -> Floats:
        """The highest mode of the free columns together: (n, free)."""
        if (a := self._a) == 1:
            return self._map(X, (1,), lambda slices: slices.univariate(0).highest_mode()[:, None])
        cells = a * a * len(self._model._weights) // 4
        return self._map(X, (a,), lambda slices: slices.landscape().highest_modes(), cells)

    def interval(self, X: Any, probability: float = 0.95) -> Floats:
        """The shortest set that holds this probability, for one free column: (n, intervals, 2).

        A row has an interval for each branch, from left to right, and is padded with NaN.
        """
        if self._a > 1:
            raise ValueError(
                f"interval needs one free column, not {self._a}. Take the model's marginal first."
            )
        if not 0 < (level := checks.one_value(probability, "probability")) < 1:
            raise ValueError(
                f"probability must be above 0 and below 1, not {probability!r}. For 95%, give 0.95."
            )
        rows = self._rows(X)

        def regions(block: slice) -> list[tuple[Any, Floats]]:
            cuts = self._cut(rows[block], block.start)
            return [(places, self._region(slices.univariate(0), level)) for places, slices in cuts]

        blocks = self._blocks(len(rows), 2)
        found = in_parallel(regions, blocks)
        most = max((ends.shape[1] for parts in found for _, ends in parts), default=1)
        result = np.full((len(rows), most, 2), np.nan)
        for block, parts in zip(blocks, found, strict=True):
            for places, ends in parts:
                result[block][places, : ends.shape[1]] = ends
        return result

    def _region(self, mixtures: Univariate, probability: float) -> Floats:
        return mixtures.densest_region(probability)

    def probabilities(self, X: Any, column: Column) -> Floats:
        """The probability of each level of a free categorical column, in the order of ``model.levels``: (n, levels)."""
        raise ValueError(f"The model has no categories. Fit it with categorical=[{column!r}].")

    def _joined(self, x: Rows, y: Rows | None = None) -> Floats:
        """Whole rows. Without y, the free columns are gaps."""
        if y is not None and len(x) != len(y) and 1 not in (len(x), len(y)):
            raise ValueError(f"X has {len(x)} rows and Y has {len(y)}. Give as many of each, or one.")
        joint = np.empty((len(y) if y is not None and len(x) == 1 else len(x), self._model._d))
        joint[:, self._given], joint[:, self._free] = x, np.nan if y is None else y
        return joint

    def logpdf(self, X: Any, Y: Any) -> Floats:
        """The log density of each row of Y, (n, free), given its row of X: (n,). Either may be one row."""
        x, y = self._rows(X), self._responses(Y)
        joint, marginal, components = self._joined(x, y), self._marginal.logpdf(x), self._model._components
        with np.errstate(invalid="ignore"):
            logs: Floats = self._model._score(joint).logpdf - marginal
        far = np.flatnonzero(np.broadcast_to(marginal < _FAR, len(joint)))
        far = far[~np.isnan(joint[far]).any(axis=1)]
        for block in self._blocks(len(far), 1):
            own, priors = joint[far[block]], components.log_weights.T
            logs[far[block]] = self._slicer.log_density(priors, own[:, self._given], own[:, self._free])
        return logs

    def grad_logpdf(self, X: Any, Y: Any) -> Floats:
        """The gradient of ``logpdf`` in each row of Y: (n, numeric). A gap in Y gets NaN."""
        if not self._numeric:
            raise ValueError("Every free column is categorical, and a level has no gradient.")
        return self._model._gradients(self._joined(self._rows(X), self._responses(Y)))[:, self._numeric]

    def sample(self, X: Any, seed: Seed = None) -> Any:
        """One draw for each row: (n, free), or a table as the model's ``sample`` gives if some are categorical."""
        return self._model._draw_gaps(self._joined(self._rows(X)), checks.generator(seed))[:, self._free]

    def __repr__(self) -> str:
        return f"Conditional of {list(self.free)} given {list(self.given)}"
