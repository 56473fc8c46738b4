"""A sample that stands in for all the rows, as in variance-reduced EM (Chen, Zhu, Teh and Zhang 2018)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gaussmix._types import Floats
from gaussmix.sources.base import Block, Source, Sum
from gaussmix.stats import LEVELS, NOISE, Components, Moments, Request, Stats

# The extras whose sums the log density is linear in. Those of t components and of loadings are not.
CORRECTABLE = frozenset([LEVELS, NOISE])
# A sample that is out by this share of a component's weight has missed rows that matter to it.
_MISJUDGED = 0.4


class Corrected(Source):
    """For one model. Its sums are those of an exact pass, plus how far the sample's have moved since.

    The sample's chance errors thus cancel near the ``anchor``, the model of that pass, and a fixed point at the
    anchor is one of all the rows. ``loglik`` is, but for a constant, the objective that EM then raises.

    Args:
        exact: What the pass found.
        scale: How many rows each of the sample's stands for. At 0, no step goes beyond plain EM's.
        fewest: A component with fewer rows in the sample, by its ``counts``, keeps the pass's sums.
        precise: Whether to do without float32 lanes.

    Attributes:
        held: (1, k). The components that keep the pass's sums.
        at_anchor: The anchor's ``loglik``.
    """

    def __init__(
        self,
        sample: Source,
        anchor: Components,
        exact: Moments,
        scale: float,
        fewest: float,
        *,
        precise: bool,
    ) -> None:
        self.sample, self.scale, counts, form = sample, scale, exact.counts, exact.form
        per_row = {LEVELS: counts[..., None], NOISE: counts.sum(axis=1, keepdims=True)}
        self._exact = Stats(
            exact.means,
            form,
            counts,
            np.zeros(exact.means.shape),
            exact.covs * form.per_matrix(form.rows_behind(counts)),
            np.zeros(1),
            np.zeros(1),
            extras={name: part * per_row[name] for name, part in exact.extras.items()},
        )
        self._precise = precise
        seen = _times(_about(self._on_sample(Request(anchor)), exact.means), -scale)
        self._offset = self._exact + seen
        self.held = (-seen.counts < scale * fewest) | (np.abs(self._offset.counts) > _MISJUDGED * counts)
        self.at_anchor = _expected_loglik(self._offset, anchor)

    def _on_sample(self, request: Request) -> Stats:
        if self._precise and request.centres is None:
            request = request._replace(centres=request.components.means)
        return self.sample.summarize(request)

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        return self.sample.reduce(task)

    def summarize(self, request: Request) -> Stats:
        found, held = self._on_sample(request), self.held
        offset = _about(self._offset, found.centres)
        stats = _times(found, self.scale) + offset
        stats.loglik += _expected_loglik(offset, request.components)
        if held.any():
            exact = _about(self._exact, found.centres)
            for own, kept in zip(_by_component(stats), _by_component(exact), strict=True):
                own[held] = kept[held]
        if any((part < 0).any() for part in (stats.counts, *stats.extras.values())):
            stats.loglik[:] = -np.inf
        return stats


def _by_component(stats: Stats) -> list[Floats]:
    parts = stats.counts, stats.first, stats.scatter, *stats.extras.values()
    return [part for part in parts if part.shape[1] == stats.counts.shape[1]]


def _times(stats: Stats, factor: float) -> Stats:
    sums = stats.counts, stats.first, stats.scatter, stats.loglik, stats.log_certainty
    extras = {name: factor * part for name, part in stats.extras.items()}
    return Stats(stats.centres, stats.form, *(factor * part for part in sums), extras=extras)


def _about(stats: Stats, centres: Floats) -> Stats:
    """The same sums about other points. Unlike moments, they may have counts of either sign."""
    shifts = stats.centres - centres
    moved = stats.counts[..., None] * shifts
    scatter = stats.scatter + stats.form.crossed(stats.first + moved / 2, shifts)
    return replace(stats, centres=centres, first=stats.first + moved, scatter=scatter)


def _expected_loglik(stats: Stats, components: Components) -> float:
    """What an M-step on these sums maximises, but for a constant."""
    form, counts, extras = components.form, stats.counts, components.extras
    scatter = _about(stats, components.means).scatter
    total = _weighted(counts, components.log_weights + form.log_root_det(components.factors))
    total -= form.trace_of_product(form.precisions(components.factors), scatter).sum() / 2
    if LEVELS in extras:
        total += _weighted(stats.extras[LEVELS], extras[LEVELS])
    if NOISE in extras:
        log_odds, noise = extras[NOISE][0, 0, 0], stats.extras[NOISE][0, 0]
        total += noise * log_odds - (counts.sum() + noise) * np.logaddexp(0, log_odds)
    return float(total)


def _weighted(counts: Floats, logs: Floats) -> float:
    """What is absent counts for nothing."""
    return float(np.vdot(counts, np.where(logs > -np.inf, logs, 0.0)))
