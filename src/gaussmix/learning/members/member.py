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
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.learning.members.views import Seen, View
from gaussmix.stats import Components, Scores

_FEW_ROWS = 32
# kLeftOutBand of the kernel.
_BAND = 8


class Parts(NamedTuple):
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


class _Split(NamedTuple):
    """A member cut at the coordinates that no row has: the others' factors, and the regression on them."""

    factors: Floats
    gains: Floats
    variances: Floats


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
    _last_split: list[tuple[bytes, _Split]] = field(default_factory=list, repr=False)

    @cached_property
    def precisions(self) -> Floats:
        return self.factors @ self.factors.mT

    @cached_property
    def roots(self) -> Floats:
        """The lower-triangular L with covariance L Lᵀ."""
        return np.tril(np.linalg.inv(self.factors).mT)

    @cached_property
    def _whitenings(self) -> dict[int, Floats]:
        """The precision factors, (k, q, q), of each column of levels by itself."""
        spans = {j: self.view.spans[j] for j in self.shares}
        # Levels come first among the coordinates, so their marginal is the factors' leading block.
        last = max((span.stop for span in spans.values()), default=0)
        roots = np.linalg.inv(self.factors[:, :last, :last]).mT
        return {
            j: np.linalg.inv(np.linalg.cholesky(roots[:, s] @ roots[:, s].mT)).mT for j, s in spans.items()
        }

    @cached_property
    def tilts(self) -> dict[int, Floats]:
        """(classes + 1, k): what turns the density at a class's point into its share. The last is for a gap."""
        tilts = {}
        for j, whitening in self._whitenings.items():
            apart = (self.view.codings[j].points - self.means[:, None, self.view.spans[j]]) @ whitening
            logs = np.log(self.shares[j]) + np.square(apart).sum(axis=2) / 2
            logs -= np.log(whitening.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
            tilts[j] = np.vstack([logs.T, np.zeros(len(logs))])
        return tilts

    def of_columns(self, view: View, kept: Sequence[int]) -> "Member":
        """The marginal, in ``view``, of the columns that it has ``kept``."""
        own = np.isin(self.view.owners, kept)
        shares = {kept.index(j): shares for j, shares in self.shares.items() if j in kept}
        # A triangular root of the marginal covariance, without squaring its condition number.
        roots = np.asarray(np.linalg.qr(self.roots[:, own].mT, mode="r"))
        roots *= np.sign(roots.diagonal(axis1=1, axis2=2))[:, :, None]
        return Member(view, self.weights, self.means[:, own], np.triu(np.linalg.inv(roots)), shares)

    def perturbed(self, n: float, rng: np.random.Generator) -> "Member":
        """As it might have come out from n other complete rows."""
        (k, d), counts = self.means.shape, n * self.weights
        weights = rng.gamma(counts + 1)
        means = (
            self.means + (self.roots @ rng.standard_normal((k, d, 1)))[..., 0] / np.sqrt(counts + 1)[:, None]
        )
        # Bartlett's factor of a Wishart matrix. The components share it, as they share much of their shape.
        bartlett = np.triu(rng.standard_normal((d, d)), 1) + np.diag(
            np.sqrt(rng.chisquare(n + 1 + np.arange(d)))
        )
        shares = {
            j: normalised(np.log(rng.gamma(counts[:, None] * own) + 1e-3 * own))
            for j, own in self.shares.items()
        }
        return Member(
            self.view, weights / weights.sum(), means, self.factors @ bartlett / np.sqrt(n + d), shares
        )

    def _split(self, free: Mask) -> _Split:
        """The kernel would factor these gaps again for every row."""
        for key, split in self._last_split[:]:
            if key == free.tobytes():
                return split
        given, roots = ~free, self.roots[:, ~free]
        factors = np.triu(np.linalg.inv(np.linalg.cholesky(roots @ roots.mT)).mT)
        covs = np.linalg.inv(self.precisions[:, free][:, :, free])
        split = _Split(
            factors, -self.precisions[:, given][:, :, free] @ covs, covs.diagonal(axis1=1, axis2=2)
        )
        self._last_split[:] = [(free.tobytes(), split)]
        return split

    def log_joint(self, seen: Seen, *, whole: bool = False) -> Floats:
        """(n, k): each component's weight times its density at the observed cells.

        Unless ``whole``, that is up to a factor for each row, which would cost a far row its digits.
        """
        points, means, factors = seen.points, self.means, self.factors
        if (free := _shared_gaps(points)).all():
            return np.tile(np.log(self.weights), (len(points), 1))
        if free.any():
            points, means, factors = points[:, ~free], means[:, ~free], self._split(free).factors
        scores = _evaluate(points, self.weights, means, factors, posterior=True)
        logs: Floats = np.log(np.maximum(scores.posterior, 1e-300))
        for j, tilt in self.tilts.items():
            logs += tilt[seen.classes[j]]
        return logs + scores.logpdf[:, None] if whole else logs

    def posterior(self, seen: Seen) -> Floats:
        return normalised(self.log_joint(seen))

    def parts(self, seen: Seen, least: float) -> Parts:
        """Components with less than ``least`` times the share of a row's likeliest are left out."""
        rows, components, shares = _pairs(self.log_joint(seen), least)
        return Parts(rows, components, shares, *self.fill(seen.points[rows], components))

    def fill(self, points: Floats, components: Ints) -> tuple[Floats, Floats]:
        """The means and variances of each row's gaps under its own component. ``components`` ascend."""
        means, variances, rest = points.copy(), np.zeros(points.shape), np.arange(len(points))
        if (free := _shared_gaps(points)).any():
            split, given = self._split(free), points[:, ~free] - self.means[:, ~free][components]
            moved = self.means[:, free][components]
            for c, own in _runs(components):
                moved[own] += given[own] @ split.gains[c]
            means[:, free], variances[:, free] = moved, split.variances[components]
            rest = np.flatnonzero(np.isnan(given).any(axis=1))
        for c, own in _runs(components[rest]):
            rows, one = rest[own], slice(c, c + 1)
            scores = _evaluate(points[rows], self.weights[one], self.means[one], self.factors[one], fill=True)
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
        precisions = self.precisions[places].reshape(-1, _BAND, d, d).transpose(0, 2, 3, 1)
        return tilts.copy(), heights, self.means[places].T.copy(), precisions.copy()

    def left_out(self, seen: Seen, least: float) -> Callable[[int], Parts]:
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

        def parts(j: int) -> Parts:
            span, own = spans[j], shares[order.index(j)]
            at = np.flatnonzero(own > 0)
            at = at[(at % k).astype(np.int16).argsort(kind="stable")] if j in self.shares else at
            return Parts(*np.divmod(at, k), own[at], means[span, at].T, variances[span, at].T, span.start)

        return parts

    def class_probabilities(self, parts: Parts, j: int, wanted: Mask) -> Floats:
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
        return {j: self._axes_of(j) for j in self.shares}

    def _axes_of(self, j: int) -> tuple[Floats, Floats, Floats, Floats]:
        """Axes that whiten a column's coordinates, their variances along those given all else, and both traces."""
        span = self.view.spans[j]
        tight, whitening = (
            np.linalg.inv(self.factors[:, span] @ self.factors[:, span].mT),
            self._whitenings[j],
        )
        ratios, turn = np.linalg.eigh(whitening.mT @ tight @ whitening)
        return (
            whitening @ turn,
            ratios,
            np.einsum("kii->k", tight),
            np.square(np.linalg.inv(whitening)).sum(axis=(1, 2)),
        )


def _evaluate(points: Floats, weights: Floats, means: Floats, factors: Floats, **wanted: bool) -> Scores:
    means, factors = np.ascontiguousarray(means[None]), np.ascontiguousarray(factors[None])
    return NativeBackend().evaluate(
        RowBlock(points), Components(np.log(weights[None]), means, factors, Form.FULL), **wanted
    )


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
