"""A member's density and draws, a column at a time.

Within a component each cell is normal given the cells before it. A discrete cell has the probability of its
interval, and is then taken to be at its middle. Every step adds up to 1, and so the whole density does.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri_exp

from gaussmix._types import Floats, Ints, Mask
from gaussmix.covariance import LOG_2PI
from gaussmix.data import Column
from gaussmix.learning.members.member import Member, normalised
from gaussmix.learning.members.views import View
from gaussmix.models.algebra.drawing import choose_components

# Components with less than this share of the likeliest one's add nothing that shows in a log density.
_NEGLIGIBLE = 1e-7
# In a cell narrower than this many standard deviations, the difference of two tails would lose its digits.
_NARROW = 1e-4
_BLOCK_CELLS = 2**22


class _Walk:
    """Some rows, each under one component, given some of its cells and on its way through the ``active`` ones."""

    def __init__(self, member: Member, components: Ints, given: Floats, active: Mask) -> None:
        self.member, self.view, self.components = member, member.view, components
        known, active = ~np.isnan(given), active[:, member.view.owners]
        self.means = member.fill(given, components)[0] if known.any() else member.means[components]
        self.noise = np.zeros(given.shape)
        if active.all():
            self.roots, self.which = member.covariances.roots, components
            self.history = components.astype(np.int64)
            return
        patterns = np.packbits(np.hstack([known, active]), axis=1)
        keys = np.hstack([components.astype(np.int32)[:, None].view(np.uint8), patterns])
        _, first, self.which = np.unique(
            keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        if known.any():
            covs = np.linalg.inv(_only(member.covariances.precisions[components[first]], ~known[first]))
        else:
            covs = member.covariances.covs[components[first]]
        self.roots = np.linalg.cholesky(_only(covs, active[first]))
        self.history = np.arange(len(given)) if known.any() else self.which.copy()

    def _next(self, j: int, pairs: Ints) -> tuple[Floats, Floats]:
        """The mean, (p, q), of a column's coordinates given those before, and their root, (p, q, q)."""
        span = self.view.spans[j]
        roots = self.roots[self.which[pairs], span, : span.stop]
        moved = np.einsum("pqa,pa->pq", roots[:, :, : span.start], self.noise[pairs, : span.start])
        return self.means[pairs, span] + moved, roots[:, :, span]

    def classes(self, j: int, pairs: Ints, classes: Ints | np.random.Generator) -> tuple[Ints, Floats]:
        """Move each pair on to its class, which is given or drawn. Return those and their probabilities."""
        # Pairs with the same history share their probabilities.
        span, points = self.view.spans[j], self.view.codings[j].points
        _, first, places = np.unique(self.history[pairs], return_index=True, return_inverse=True)
        own = pairs[first]
        whitening = np.linalg.inv(self.roots[:, span, span]).mT[self.which[own]]
        noise = (points - self._next(j, own)[0][:, None]) @ whitening
        tilts = self.member.tilts[j][:-1].T[self.components[own]]
        shares = normalised(tilts - np.einsum("plq,plq->pl", noise, noise) / 2)
        if isinstance(classes, np.random.Generator):
            classes = choose_components(shares[places], classes.random(len(places)))
        self.noise[pairs, span] = noise[places, classes]
        self.history[pairs] = self.history.max() + 1 + places * len(points) + classes
        return classes, shares[places, classes]

    def line(self, j: int, pairs: Ints) -> "_CellNormals":
        mean, root = self._next(j, pairs)
        return _CellNormals(self.view, j, mean[:, 0], root[:, 0, 0])


def _only(matrices: Floats, kept: Mask) -> Floats:
    """Put the identity in place of the other rows and columns."""
    return np.where(kept[:, :, None] & kept[:, None], matrices, np.eye(kept.shape[1]))


def log_between(lower: Floats, upper: Floats) -> Floats:
    """log(Φ(upper) − Φ(lower)), by the nearer tail."""
    top, bottom = log_ndtr(np.minimum(upper, -lower)), log_ndtr(np.minimum(lower, -upper))
    with np.errstate(divide="ignore"):
        return np.asarray(top + np.log(-np.expm1(bottom - top)))


class _CellNormals(NamedTuple):
    """Normal distributions of one column's coordinate. A bound with a spike censors them, and any other cuts them."""

    view: View
    j: int
    means: Floats
    sds: Floats

    def _cuts(self) -> tuple[Floats, Floats] | None:
        column = self.view.columns[self.j]
        cut = [math.isfinite(bound) and bound not in column.spikes for bound in (column.low, column.high)]
        if not any(cut):
            return None
        ends = np.where(cut, [column.low - column.step / 2, column.high + column.step / 2], 0.0)
        lower, upper = np.where(cut, self.view.scales[self.j].forward(ends), [-np.inf, np.inf])
        return (lower - self.means) / self.sds, (upper - self.means) / self.sds

    def noise(self, x: Floats) -> Floats:
        lower, upper = self.view.edges(self.j, x)
        return ((lower + upper) / 2 - self.means) / self.sds

    def log_density(self, x: Floats) -> Floats:
        column = self.view.columns[self.j]
        lower, upper = ((edge - self.means) / self.sds for edge in self.view.edges(self.j, x))
        discrete = column.is_discrete(x)
        logs = (
            np.log(self.view.scales[self.j].slope(x) / self.sds)
            - (np.square(lower + upper) / 4 + LOG_2PI) / 2
        )
        logs += discrete * math.log(2 * column.half)
        if column.low in column.spikes:
            lower[discrete & (x <= column.low + column.half)] = -np.inf
        if column.high in column.spikes:
            upper[discrete & (x >= column.high - column.half)] = np.inf
        wide = upper - lower > _NARROW
        logs[wide] = log_between(lower[wide], upper[wide])
        cuts = self._cuts()
        found: Floats = logs - column.log_unit - (0 if cuts is None else log_between(*cuts))
        return found

    def draw(self, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal(len(self.means))
        if cuts := self._cuts():
            out = np.flatnonzero((noise < cuts[0]) | (noise > cuts[1]))
            lower, upper = cuts[0][out], cuts[1][out]
            start = log_ndtr(np.minimum(lower, -upper))
            inside = np.logaddexp(start, log_between(lower, upper) + np.log1p(-rng.random(len(out))))
            noise[out] = ndtri_exp(np.minimum(inside, -1e-16)) * np.where(lower > -upper, -1, 1)
        return self.view.columns[self.j].snapped(
            self.view.scales[self.j].inverse(self.means + self.sds * noise)
        )


def _within_class(view: View, j: int) -> Floats:
    """Each level's share of its class."""
    classes, shares = view.codings[j].classes, np.array(view.columns[j].shares)
    return np.asarray(shares / np.bincount(classes, shares)[classes])


def level_probabilities(view: View, j: int, of_classes: Floats) -> Floats:
    return of_classes[:, view.codings[j].classes] * _within_class(view, j)


def _blocks(member: Member, n: int) -> list[slice]:
    widest = max([member.factors[0].size, *(coding.points.size for coding in member.view.codings.values())])
    step = max(1, _BLOCK_CELLS // widest)
    return [slice(start, start + step) for start in range(0, n, step)]


def log_density(member: Member, rows: Floats, given: Floats) -> Floats:
    """Of the cells of ``rows`` given those of ``given``. Both are (n, columns), and no cell is in both."""
    view = member.view
    known = view.see(given)
    before = member.posterior(known) if not np.isnan(given).all() else np.tile(member.weights, (len(rows), 1))
    after = member.log_joint(view.see(np.where(np.isnan(rows), given, rows)))
    components, places = np.nonzero((after >= after.max(axis=1, keepdims=True) + math.log(_NEGLIGIBLE)).T)
    table = np.full(after.shape, -np.inf)
    for block in _blocks(member, len(places)):
        own, cells = places[block], rows[places[block]]
        walk = _Walk(member, components[block], known.points[own], ~np.isnan(cells))
        logs = np.log(before[own, components[block]])
        for j, span in view.spans.items():
            if not len(pairs := np.flatnonzero(~np.isnan(cells[:, j]))):
                continue
            x = cells[pairs, j]
            if j in view.scales:
                line = walk.line(j, pairs)
                logs[pairs] += line.log_density(x)
                walk.noise[pairs, span.start] = line.noise(x)
            else:
                _, shares = walk.classes(j, pairs, view.class_of(j, x))
                logs[pairs] += np.log(shares) + np.log(_within_class(view, j))[x.astype(np.intp)]
        table[own, components[block]] = logs
    return np.asarray(logsumexp(table, axis=1))


def draw(member: Member, given: Floats, rng: np.random.Generator) -> Floats:
    """The (n, columns) rows, with every gap drawn."""
    view, rows = member.view, given.copy()
    known = view.see(given)
    posterior = member.weights if np.isnan(given).all() else member.posterior(known)
    components = choose_components(posterior, rng.random(len(rows)))
    order = components.argsort(kind="stable")
    for block in _blocks(member, len(rows)):
        own = order[block]
        active = ~(given[own] >= [0 if column.levels else -np.inf for column in view.columns])
        walk = _Walk(member, components[own], known.points[own], active)
        for j, span in view.spans.items():
            if not len(pairs := np.flatnonzero(active[:, j])):
                continue
            if j in view.scales:
                line = walk.line(j, pairs)
                rows[own[pairs], j] = x = line.draw(rng)
                walk.noise[pairs, span.start] = line.noise(x)
            else:
                classes, _ = walk.classes(j, pairs, rng)
                rows[own[pairs], j] = draw_levels(view.columns[j], view.codings[j].classes, classes, rng)
    return rows


def draw_levels(column: Column, of_levels: Ints | Floats, classes: Ints, rng: np.random.Generator) -> Ints:
    """A level of each class, by their shares, given the class of each level."""
    order = of_levels.argsort(kind="stable")
    starts = of_levels[order].searchsorted(np.arange(classes.max(initial=0) + 2))
    first, last = starts[classes], starts[classes + 1]
    running = np.r_[0, np.take(column.shares, order).cumsum()]
    places = running.searchsorted(running[first] + rng.random(len(first)) * (running[last] - running[first]))
    return np.asarray(order[(places - 1).clip(first, last - 1)])
