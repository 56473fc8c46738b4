"""One mixture over a view's coordinates, and what it says of a row's gaps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.data import RowBlock
from gaussmix.learning.members.views import View, ViewRows
from gaussmix.models.covariances import ByCovariance, ByPrecision, Covariances, Split
from gaussmix.stats import Scores

# So many rows show whether any coordinate might be a gap in all.
_FEW_ROWS = 32
# kLeftOutBand of the kernel.
_BAND = 8


class Pairs(NamedTuple):
    """The components that matter to each row, as p pairs of a row and a component.

    Attributes:
        rows, components, shares: (p,). A row's shares add up to 1.
        means, variances: (p, coordinates). Given the row's observed cells, whose variance is 0.
        start: The first of those coordinates.
    """

    rows: Ints
    components: Ints
    shares: Floats
    means: Floats
    variances: Floats
    start: int = 0

    def of(self, span: slice, pairs: Ints) -> tuple[Floats, Floats]:
        own = slice(span.start - self.start, span.stop - self.start)
        return self.means[pairs, own], self.variances[pairs, own]


@dataclass(frozen=True)
class Member:
    """A level's probability is its share in the component, times what its coordinates say of the other cells.

    Attributes:
        weights: (k,).
        means: (k, coordinates).
        factors: (k, coordinates, coordinates). The upper-triangular U with precision U Uᵀ.
        shares: (k, classes) for each column of levels.
    """

    view: View
    weights: Floats
    means: Floats
    factors: Floats
    shares: dict[int, Floats]
    _last_split: list[tuple[bytes, Split]] = field(default_factory=list, repr=False)

    @cached_property
    def covariances(self) -> Covariances:
        return ByPrecision(self.factors)

    @cached_property
    def _of_levels(self) -> dict[int, Covariances]:
        """Of each column of levels by itself."""
        owners = self.view.owners
        # Levels come first among the coordinates, so their marginal is the factors' leading block.
        last = np.isin(owners, list(self.shares)).sum()
        leading = ByCovariance(self.factors[:, :last, :last])
        return {j: leading.marginal(np.flatnonzero(owners == j).tolist()) for j in self.shares}

    @cached_property
    def tilts(self) -> dict[int, Floats]:
        """(classes + 1, k): what turns the density at a class's point into its share. The last is for a gap."""
        tilts = {}
        for j, own in self._of_levels.items():
            apart = (self.view.codings[j].points - self.means[:, None, self.view.spans[j]]) @ own.factors
            logs = np.log(self.shares[j]) + np.square(apart).sum(axis=2) / 2
            logs -= np.log(own.factors.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
            tilts[j] = np.vstack([logs.T, np.zeros(len(logs))])
        return tilts

    def of_columns(self, view: View, kept: Sequence[int]) -> "Member":
        """The marginal, in ``view``, of the columns that it has ``kept``."""
        own = np.isin(self.view.owners, kept)
        shares = {kept.index(j): shares for j, shares in self.shares.items() if j in kept}
        factors = self.covariances.marginal(np.flatnonzero(own).tolist()).factors
        return Member(view, self.weights, self.means[:, own], factors, shares)

    def perturbed(self, n: float, rng: np.random.Generator) -> "Member":
        """As it might have come out from n other complete rows."""
        (k, d), counts = self.means.shape, n * self.weights
        weights = rng.gamma(counts + 1)
        errors = (
            self.covariances.colour(rng.standard_normal((k, d, 1)))[..., 0] / np.sqrt(counts + 1)[:, None]
        )
        # Bartlett's factor of a Wishart matrix. The components share it, as they share much of their shape.
        bartlett = np.triu(rng.standard_normal((d, d)), 1)
        bartlett += np.diag(np.sqrt(rng.chisquare(n + 1 + np.arange(d))))
        shares = {
            j: normalised(np.log(rng.gamma(counts[:, None] * own) + 1e-3 * own))
            for j, own in self.shares.items()
        }
        factors = self.factors @ bartlett / np.sqrt(n + d)
        return Member(self.view, weights / weights.sum(), self.means + errors, factors, shares)

    def _split(self, free: Mask) -> Split:
        """The kernel would factor these gaps again for every row."""
        for key, split in self._last_split[:]:
            if key == free.tobytes():
                return split
        split = self.covariances.split(np.flatnonzero(~free).tolist(), np.flatnonzero(free).tolist())
        self._last_split[:] = [(free.tobytes(), split)]
        return split

    def log_joint(self, seen: ViewRows, *, whole: bool = False) -> Floats:
        """(n, k): each component's weight times its density at the observed cells.

        Unless ``whole``, that is up to a factor for each row, which would cost a far row its digits.
        """
        points, means, covariances = seen.points, self.means, self.covariances
        if (free := _shared_gaps(points)).all():
            return np.tile(np.log(self.weights), (len(points), 1))
        if free.any():
            points, means, covariances = points[:, ~free], means[:, ~free], self._split(free).given
        scores = _evaluate(points, self.weights, means, covariances, posterior=True)
        logs: Floats = np.log(np.maximum(scores.posterior, 1e-300))
        for j, tilt in self.tilts.items():
            logs += tilt[seen.classes[j]]
        return logs + scores.logpdf[:, None] if whole else logs

    def posterior(self, seen: ViewRows) -> Floats:
        return normalised(self.log_joint(seen))

    def parts(self, seen: ViewRows, least: float) -> Pairs:
        """Components with less than ``least`` times the share of a row's likeliest are left out."""
        rows, components, shares = _pairs(self.log_joint(seen), least)
        return Pairs(rows, components, shares, *self.fill(seen.points[rows], components))

    def fill(self, points: Floats, components: Ints) -> tuple[Floats, Floats]:
        """The means and variances of each row's gaps under its own component. ``components`` ascend."""
        means, variances, rest = points.copy(), np.zeros(points.shape), np.arange(len(points))
        if (free := _shared_gaps(points)).any():
            split, given = self._split(free), points[:, ~free] - self.means[:, ~free][components]
            moved = self.means[:, free][components]
            for c, own in _runs(components):
                moved[own] += given[own] @ split.gain[c].T
            means[:, free], variances[:, free] = moved, split.free.variances[components]
            rest = np.flatnonzero(np.isnan(given).any(axis=1))
        for c, own in _runs(components[rest]):
            rows, one = rest[own], slice(c, c + 1)
            scores = _evaluate(
                points[rows], self.weights[one], self.means[one], self.covariances.pick(c), fill=True
            )
            means[rows], variances[rows] = scores.filled, scores.variances
        return means, variances

    @cached_property
    def _banded(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The tilts, heights, means and precisions as ``LeftOut`` in native/kernels.hpp lays them out."""
        k, d = self.means.shape
        places = np.minimum(np.arange(-(-k // _BAND) * _BAND), k - 1)
        heights = (np.log(self.weights) + np.log(self.factors.diagonal(axis1=1, axis2=2)).sum(axis=1))[places]
        heights[k:] = -np.inf
        tilts = np.vstack([np.zeros(k), *self.tilts.values()])[:, places]
        precisions = self.covariances.precisions[places].reshape(-1, _BAND, d, d).transpose(0, 2, 3, 1)
        return tilts.copy(), heights, self.means[places].T.copy(), precisions.copy()

    def left_out(self, seen: ViewRows, least: float) -> Callable[[int], Pairs]:
        """The parts for any one column, as if it alone were hidden, in the rows that have it."""
        (n, d), order, spans = seen.points.shape, list(self.view.order), self.view.spans
        classes, offset = np.zeros((n, len(order)), np.int64), 1
        for j, tilt in self.tilts.items():
            classes[:, order.index(j)], offset = offset + seen.classes[j] % len(tilt), offset + len(tilt)
        starts, k = np.array([*(span.start for span in spans.values()), d], np.int64), len(self._banded[1])
        shares, (means, variances) = np.empty((len(order), n * k)), np.empty((2, d, n * k))
        NativeBackend()._engine(0).left_out(
            seen.points, starts, classes, *self._banded, np.log(least), shares, means, variances
        )

        def parts(j: int) -> Pairs:
            span, own = spans[j], shares[order.index(j)]
            at = np.flatnonzero(own > 0)
            at = at[(at % k).astype(np.int16).argsort(kind="stable")] if j in self.shares else at
            return Pairs(*np.divmod(at, k), own[at], means[span, at].T, variances[span, at].T, span.start)

        return parts

    def class_probabilities(self, parts: Pairs, j: int, wanted: Mask) -> Floats:
        """(wanted, classes): of column j, in some rows where it is a gap.

        The covariance of its coordinates lies between that given all other cells and that given none. It is
        taken on the line between those two, where the variances in ``parts`` place it.
        """
        span, (axes, ratios, tightest, loosest) = self.view.spans[j], self._axes[j]
        own = np.flatnonzero(wanted[parts.rows])
        c, rows = parts.components[own], (wanted.cumsum() - 1)[parts.rows[own]]
        means, variances = parts.of(span, own)
        place = (variances.sum(axis=1) - tightest[c]) / (loosest - tightest + 1e-12)[c]
        variances = ratios[c] + place.clip(0, 1)[:, None] * (1 - ratios[c])
        # The squared distance to each class, multiplied out, less the term that all classes share.
        points, centres = self.view.codings[j].points @ axes, np.einsum("pq,pqr->pr", means, axes[c])
        of_pairs = np.column_stack([centres / variances, -0.5 / variances, np.ones(len(c))])
        of_classes = np.concatenate([points, np.square(points), self.tilts[j][:-1].T[..., None]], axis=2).mT
        logs = np.empty((len(c), points.shape[1]))
        for component, run in _runs(c):
            logs[run] = of_pairs[run] @ of_classes[component]
        adding = csc_array((parts.shares[own], rows, np.arange(len(c) + 1)), (wanted.sum(), len(c)))
        return np.asarray(adding @ normalised(logs))

    @cached_property
    def _axes(self) -> dict[int, tuple[Floats, Floats, Floats, Floats]]:
        """Axes that whiten a column's coordinates, their variances along those given all else, and both traces."""
        found = {}
        for j, alone in self._of_levels.items():
            rows = self.factors[:, self.view.spans[j]]
            tight = np.linalg.inv(rows @ rows.mT)
            ratios, turn = np.linalg.eigh(alone.factors.mT @ tight @ alone.factors)
            found[j] = alone.factors @ turn, ratios, np.einsum("kii->k", tight), alone.variances.sum(axis=1)
        return found


def _evaluate(points: Floats, weights: Floats, means: Floats, own: Covariances, **wanted: bool) -> Scores:
    components = own.components(np.log(weights), np.ascontiguousarray(means))
    return NativeBackend().evaluate(RowBlock(points), components, **wanted)


def _shared_gaps(points: Floats) -> Mask:
    """The coordinates that are gaps in every row, if the rows are enough to repay factoring them."""
    gaps = np.asarray(np.isnan(points[:_FEW_ROWS]).all(axis=0))
    if gaps.any():
        gaps = np.asarray(np.isnan(points).all(axis=0))
    return gaps & bool(len(points) * gaps.sum() ** 2 >= points.shape[1] ** 2 or gaps.all())


def _runs(components: Ints) -> list[tuple[int, slice]]:
    ends = [0, *(np.flatnonzero(np.diff(components)) + 1).tolist(), len(components)]
    return [(int(components[a]), slice(a, b)) for a, b in pairwise(ends) if b > a]


def _pairs(logs: Floats, least: float) -> tuple[Ints, Ints, Floats]:
    """The rows, components and shares that matter, in the order of the components."""
    logs = logs - logs.max(axis=1, keepdims=True)
    components, rows = np.nonzero((logs >= np.log(least)).T)
    shares = np.exp(logs[rows, components])
    return rows, components, shares / np.bincount(rows, shares)[rows]


def normalised(logs: Floats) -> Floats:
    """Each row's exponentials, as shares."""
    shares: Floats = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -700.0))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))
