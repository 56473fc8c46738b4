"""One mixture over a view's coordinates, and what it says of a row's gaps."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.learning.members.views import Seen, View
from gaussmix.stats import Components, Scores
from gaussmix.tables import RowBlock


class Parts(NamedTuple):
    """The components that matter to each row, as p pairs of a row and a component.

    Attributes:
        rows, components, shares: (p,). A row's shares add up to 1.
        means, variances: (p, coordinates). Given the row's observed cells, whose variance is 0.
    """

    rows: Ints
    components: Ints
    shares: Floats
    means: Floats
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

    def _evaluate(self, points: Floats, chosen: slice, **wanted: bool) -> Scores:
        logs = np.log(self.weights[None, chosen])
        components = Components(logs, self.means[None, chosen], self.factors[None, chosen], Form.FULL)
        return NativeBackend().evaluate(RowBlock(points), components, **wanted)

    def log_joint(self, seen: Seen) -> Floats:
        """(n, k): each component's weight times its density at the observed cells, up to a factor for each row."""
        scores = self._evaluate(seen.points, slice(None), posterior=True)
        logs: Floats = np.log(np.maximum(scores.posterior, 1e-300)) + scores.logpdf[:, None]
        for j, tilt in self.tilts.items():
            logs += tilt[seen.classes[j]]
        return logs

    def posterior(self, seen: Seen) -> Floats:
        return normalised(self.log_joint(seen))

    def parts(self, seen: Seen, least: float) -> Parts:
        """Components with less than ``least`` times the share of a row's likeliest are left out."""
        posterior = self.posterior(seen)
        components, rows = np.nonzero((posterior >= least * posterior.max(axis=1, keepdims=True)).T)
        shares = posterior[rows, components]
        return Parts(
            rows,
            components,
            shares / np.bincount(rows, shares)[rows],
            *self.fill(seen.points[rows], components),
        )

    def fill(self, points: Floats, components: Ints) -> tuple[Floats, Floats]:
        """The means and variances of each row's gaps under its own component. ``components`` ascend."""
        means, variances = points.copy(), np.zeros(points.shape)
        ends = components.searchsorted(np.arange(len(self.weights) + 1)).tolist()
        for c in np.flatnonzero(np.diff(ends)).tolist():
            own = slice(ends[c], ends[c + 1])
            scores = self._evaluate(points[own], slice(c, c + 1), fill=True)
            means[own], variances[own] = scores.filled, scores.variances
        return means, variances

    def class_probabilities(self, parts: Parts, j: int, wanted: Mask) -> Floats:
        """(wanted, classes): of column j, in some rows where it is a gap.

        The covariance of its coordinates lies between that given all other cells and that given none. It is
        taken on the line between those two, where the variances in ``parts`` place it.
        """
        span, (axes, ratios, tightest, loosest) = self.view.spans[j], self._axes(j)
        own = np.flatnonzero(wanted[parts.rows])
        c, rows = parts.components[own], (wanted.cumsum() - 1)[parts.rows[own]]
        place = (parts.variances[own, span].sum(axis=1) - tightest[c]) / (loosest - tightest + 1e-12)[c]
        variances = ratios[c] + place.clip(0, 1)[:, None] * (1 - ratios[c])
        apart = (self.view.codings[j].points @ axes)[c] - parts.means[own, None, span] @ axes[c]
        logs = self.tilts[j][:-1].T[c] - np.einsum("plq,plq,pq->pl", apart, apart, 0.5 / variances)
        shares = normalised(logs) * parts.shares[own, None]
        return np.column_stack([np.bincount(rows, column, wanted.sum()) for column in shares.T])

    def _axes(self, j: int) -> tuple[Floats, Floats, Floats, Floats]:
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


def normalised(logs: Floats) -> Floats:
    """Each row's exponentials, as shares."""
    shares: Floats = np.exp(np.maximum(logs - logs.max(axis=1, keepdims=True), -700.0))
    return shares / shares.sum(axis=1, keepdims=True)
