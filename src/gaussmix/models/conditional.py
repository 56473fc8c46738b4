"""Mixture regression: some columns as a function of the others, for many rows."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaussmix._stored import stored
from gaussmix._types import ColumnKey, Floats, Ints, Rows, Seed
from gaussmix.backends.threads import in_parallel
from gaussmix.data import RowBlock, Schema
from gaussmix.errors import column_label, require_memory
from gaussmix.models import checks, gaps
from gaussmix.models.design import blanked
from gaussmix.models.parts import Parts
from gaussmix.models.scoring import score
from gaussmix.models.slices import Slices, conditioned

# The work arrays of a block hold about this many numbers, and so stay in cache.
_BLOCK_CELLS = 2**16
# Below this log density of the given columns, joint less marginal would keep fewer than 11 decimals.
_FAR = -1e5
# What the components are given where the noise leaves them less, or nothing.
_LEAST_SHARE = 1e-250


class ConditionalFront(ABC):
    """What the conditionals of a mixture and of a learned table share.

    Attributes:
        given: The given columns' names, or their positions in a model without names.
        free: The other columns, in the model's order.
        numeric: The free columns that hold numbers. Moments, quantiles, modes and intervals cover these.
    """

    given: tuple[ColumnKey, ...]
    free: tuple[ColumnKey, ...]
    numeric: tuple[ColumnKey, ...]

    @abstractmethod
    def _answer(self, X: Any, ask: Callable[[Any], Floats], shape: tuple[int, ...] = ()) -> Floats:
        """(n, numeric, *shape). ``ask`` is put to things that have ``mean``, ``std`` and ``quantiles``."""

    def mean(self, X: Any) -> Floats:
        """The expected value: (n, numeric). Where the response has branches, it may lie between them."""
        return self._answer(X, lambda lines: lines.mean())

    def std(self, X: Any) -> Floats:
        """The standard deviation, between branches as well as within them: (n, numeric)."""
        return self._answer(X, lambda lines: lines.std())

    def quantile(self, X: Any, q: ArrayLike) -> Floats:
        """The quantiles of each free column by itself: (n, numeric, len(q))."""
        levels = checks.probabilities(q, "q").ravel()
        return self._answer(X, lambda lines: lines.quantiles(levels), levels.shape)

    @staticmethod
    def _paired(x: Rows, y: Rows) -> int:
        """The number of pairs of rows."""
        if len(x) != len(y) and 1 not in (len(x), len(y)):
            raise ValueError(f"X has {len(x)} rows and Y has {len(y)}. Give as many of each, or one.")
        return len(y) if len(x) == 1 else len(x)

    def __repr__(self) -> str:
        return f"Conditional of {list(self.free)} given {list(self.given)}"


@stored
class Conditional(ConditionalFront):
    """The free columns given the others. Get one from ``model.conditional(given)``.

    X is (n, given), in the order in which ``given`` was listed, or a frame that has those names. Gaps in X are
    marginalised out. ``given``, ``free`` and ``numeric`` list the columns. The free ones keep the model's order, and
    moments, quantiles, modes and intervals cover those of them that are numeric.

    >>> import gaussmix as gx
    >>> branches = gx.Mixture([0.4, 0.6], [[0, -5], [0, 5]], [np.eye(2)] * 2, names=["x", "y"])
    >>> y = branches.conditional("x")
    >>> y.mean([0]).round(9), y.mode([0]).round(9)
    (array([[1.]]), array([[5.]]))
    """

    def __init__(self, model: Any, given: ColumnKey | Iterable[ColumnKey]) -> None:
        self._model = model
        self._parts: Parts = model._parts
        parts, schema = self._parts, self._parts.schema
        # Covariates and predictors are always given, whether or not they are listed.
        whole, d = parts.all_columns, len(schema)
        self._listed = whole.positions(given)
        self._listed += [j for j in range(d, len(whole)) if j not in self._listed]
        if not self._listed:
            raise ValueError("A conditional needs a given column. List at least one.")
        self._whole, self._given = whole, [j for j in self._listed if j < d]
        self._free = checks.left_free(self._given, len(schema))
        self._numeric = [j for j in self._free if j not in schema.levels]
        self.given, self.free, self.numeric = (
            tuple(map(whole.key, own)) for own in (self._listed, self._free, self._numeric)
        )
        known, unknown = parts.places(self._given)[0], parts.places(self._free)[0]
        numbers, split = parts.numbers, parts.numbers.split(known, unknown)
        seen = numbers.marginal(known, split.given)
        self._marginal: Parts = parts.marginal(self._given, seen)
        self._split, self._unknown = split, numbers.marginal(unknown, split.free)
        self._noise = parts.noise and parts.noise.marginal(unknown, [])
        self._transforms = [parts.transforms[i] for i in unknown]

    @cached_property
    def _response(self) -> Schema:
        return self._parts.schema.pick(self._free)

    def _state(self) -> dict[str, Any]:
        return {"model": self._model, "given": self._listed}

    @staticmethod
    def _from_state(record: dict[str, Any]) -> Any:
        return record["model"].conditional(record["given"])

    @property
    def _width(self) -> int:
        if not self._numeric:
            raise ValueError("Every free column is categorical. Ask for its probabilities, or for a sample.")
        return len(self._numeric)

    def _rows(self, X: Any) -> RowBlock:
        if not self._parts.designs:
            return self._marginal.read(X, on_host=True)
        cells, order, b = self._whole.pick(self._listed).encode(X), np.argsort(self._listed), len(self._given)
        return self._parts.with_inputs(cells[:, np.sort(order[:b])], cells[:, order[b:]])

    def _cut(
        self, rows: RowBlock, first_row: int, *, for_peaks: bool
    ) -> Iterator[tuple[Ints | slice, Slices]]:
        """Groups of the rows, with their mixtures."""
        marginal, block = self._marginal, self._marginal.scaled(rows, first_row)[0]
        weights = marginal.score_scaled(block, first_row, posterior=True).posterior.T
        if for_peaks and self._noise and (lost := weights[:-1].sum(axis=0) < _LEAST_SHARE).any():
            # The noise is flat, so the other components say where the peaks are, however slight their share.
            others = score(block[lost], marginal.components, None, posterior=True)
            weights[:-1, lost] = _LEAST_SHARE * others.posterior.T
        widening = marginal.numbers.widening(block, self._parts.numbers.dof)
        deviations = np.ascontiguousarray(block.values.T) - marginal.numbers.centres(block).mT
        centres, missing = self._unknown.centres(block).mT, np.isnan(block.values)
        for places, means, covariances, gap_root in conditioned(self._split, deviations, centres, missing):
            dof, ratios = (None if own is None else own[:, places] for own in widening)
            rest = dof, ratios, self._noise, self._transforms
            yield places, Slices(weights[:, places], means, covariances, gap_root, *rest)

    def _each_group(
        self, rows: RowBlock, task: Callable[[slice, Ints | slice, Slices], Any], cells: int, for_peaks: bool
    ) -> None:
        """In blocks of rows, whose work takes ``cells`` numbers for each row and component."""
        d = len(self._parts.schema)
        cells = max(cells, d if self._parts.is_robust else d // 8, 1)
        step = max(16, _BLOCK_CELLS // (self._parts.k * cells))

        def of_block(start: int) -> None:
            block = slice(start, start + step)
            for places, slices in self._cut(
                rows[block] if len(rows) > step else rows, start, for_peaks=for_peaks
            ):
                task(block, places, slices)

        in_parallel(of_block, range(0, len(rows), step))

    def _answer(
        self,
        X: Any,
        ask: Callable[[Any], Floats],
        shape: tuple[int, ...] = (),
        cells: int = 1,
        for_peaks: bool = False,
    ) -> Floats:
        shape, rows = (self._width, *shape), self._rows(X)
        require_memory(8.0 * len(rows) * math.prod(shape), "The result", "Take the rows a part at a time.")
        result = np.empty((len(rows), *shape))

        def fill(block: slice, places: Ints | slice, slices: Slices) -> None:
            result[block][places] = ask(slices)

        self._each_group(rows, fill, cells, for_peaks)
        return blanked(result, rows)

    def std(self, X: Any) -> Floats:
        """The standard deviation, between branches as well as within them: (n, numeric)."""
        return self._answer(X, Slices.std, cells=2)

    def cov(self, X: Any) -> Floats:
        """The covariance, between branches as well as within them: (n, numeric, numeric)."""
        return self._answer(X, Slices.cov, (self._width,), self._width * (8 if any(self._transforms) else 1))

    def mode(self, X: Any) -> Floats:
        """The highest mode of the free columns together: (n, numeric)."""
        if any(self._transforms):
            raise ValueError(
                "mode takes no transformed column, whose density may pile up at a bound. "
                "Use quantile(X, 0.5) or interval, or take the marginal of the other columns first."
            )
        if (a := self._width) == 1:
            return self._answer(X, lambda slices: slices.line(0).mode()[:, None], for_peaks=True)
        cells = a * a * self._parts.k // 4
        return self._answer(X, lambda slices: slices.mode_finder().highest_modes(), (), cells, for_peaks=True)

    def interval(self, X: Any, probability: float = 0.95) -> Floats:
        """The shortest set that holds this probability, for one free column: (n, intervals, 2).

        A row has an interval for each branch, from left to right, and is padded with NaN.
        """
        if (a := self._width) > 1:
            raise ValueError(f"interval needs one free column, not {a}. Take the model's marginal first.")
        level = checks.coverage(probability, "probability")
        rows, found = self._rows(X), []

        def keep(block: slice, places: Ints | slice, slices: Slices) -> None:
            found.append((block, places, slices.line(0).region(level)))

        self._each_group(rows, keep, 2, for_peaks=True)
        result = np.full((len(rows), max((ends.shape[1] for *_, ends in found), default=1), 2), np.nan)
        for block, places, ends in found:
            result[block][places, : ends.shape[1]] = ends
        return blanked(result, rows)

    def probabilities(self, X: Any, column: ColumnKey) -> Floats:
        """The probability of each level of a free categorical column, in the order of ``model.levels``: (n, levels)."""
        schema = self._parts.schema
        if not schema.levels:
            raise ValueError(f"The model has no categories. Fit it with categorical=[{column!r}].")
        if (j := checks.categorical(schema, column)) in self._given:
            raise ValueError(f"The model's {column_label(j, schema.names)} is given. Name a free column.")
        rows = self._rows(X)
        posterior = self._marginal.score_scaled(self._marginal.scaled(rows)[0], posterior=True).posterior
        table: Floats = posterior @ self._parts.all_categories.probabilities[:, schema.spans[j]]
        return blanked(table, rows)

    def _joined(self, x: RowBlock, Y: Any = None) -> RowBlock:
        """Whole rows. Without Y, the free columns are gaps."""
        y = np.full((1, 1), np.nan) if Y is None else np.asarray(self._response.encode(Y))
        values = np.empty((self._paired(x.values, y), len(self._parts.schema)))
        values[:, self._given], values[:, self._free] = x.values, y
        return replace(x if len(x) == len(values) else x[np.zeros(len(values), np.intp)], values=values)

    def logpdf(self, X: Any, Y: Any) -> Floats:
        """The log density of each row of Y, (n, free), given its row of X: (n,). Either may be one row."""
        joint = self._joined(x := self._rows(X), Y)
        marginal = self._marginal.score(x).logpdf
        if len(marginal) and marginal.min() == -np.inf:
            self._marginal.score(x, posterior=True)  # It refuses levels that cannot occur together.
        with np.errstate(invalid="ignore"):
            logs: Floats = self._parts.score(joint).logpdf - marginal
        for i in np.flatnonzero(marginal < _FAR).tolist():
            own, row = slice(i, i + 1) if len(x) > 1 else slice(None), joint[i : i + 1].each(np.array)
            row.values[:, self._free] = np.nan
            logs[own] = self._parts.given(row, self._free).score(joint.values[own, self._free]).logpdf
        return logs

    def grad_logpdf(self, X: Any, Y: Any) -> Floats:
        """The gradient of ``logpdf`` in each row of Y: (n, numeric). A gap in Y gets NaN."""
        if not self._numeric:
            raise ValueError("Every free column is categorical, and a level has no gradient.")
        return self._parts.gradients(self._joined(self._rows(X), Y))[:, self._numeric]

    def sample(self, X: Any, seed: Seed = None) -> Any:
        """One draw for each row: (n, free), or a table as the model's ``sample`` gives if some are categorical."""
        drawn = gaps.drawn(self._parts, self._joined(self._rows(X)), checks.generator(seed))
        return self._response.decode(drawn[:, self._free])
