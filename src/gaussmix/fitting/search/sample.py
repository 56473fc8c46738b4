"""The rows on which starts are sought, and what they say about the columns' scales."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.backends import choose
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.fitting.em.batch import Estimate
from gaussmix.fitting.em.loop import expect, from_partition, run
from gaussmix.fitting.em.stopping import RemainingGain
from gaussmix.fitting.rules.families import Family
from gaussmix.fitting.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.sources.base import Source
from gaussmix.sources.memory import ArraySource
from gaussmix.stats import Components, Scores
from gaussmix.tables import RowBlock

# The floor, as a share of the variance within clusters.
_FLOOR = 1e-10


class Sample:
    """About ``size`` rows drawn evenly from a source, or all of them, in memory as float64.

    The draw depends on the number of rows alone, so every kind of source gives the same sample.

    Attributes:
        source: The sample, ready for passes.
        whole: The source that it was drawn from.
        is_all: Whether it holds every row that counts.
    """

    def __init__(self, whole: Source, size: int, rng: np.random.Generator, backend: NativeBackend) -> None:
        survey = whole.survey
        # Rows that are empty or weigh nothing are drawn too, and dropped.
        size = size * survey.length // survey.n_rows
        self.is_all = size >= survey.length
        if self.is_all:
            positions = np.arange(survey.length)
        else:
            edges = np.arange(size + 1) * survey.length // size
            positions = rng.integers(edges[:-1], edges[1:])
        drawn = whole.take(positions)
        drawn = drawn[drawn.used]
        self.rows: Floats = np.ascontiguousarray(drawn.values, np.float64)
        self.weights = None if (drawn.frequencies == 1).all() else drawn.weights
        # The rare values of a sparse column may all have been missed.
        unseen = np.isnan(self.rows).all(axis=0)
        self.rows[0, unseen] = survey.mean[unseen]
        self.whole, self.backend = whole, backend
        self.source = ArraySource(
            replace(drawn, values=self.rows, weights=self.weights),
            whole.names,
            choose(threads=backend.threads),
        )
        self._overall: dict[bool, Estimate] = {}

    def evaluate(self, components: Components, rows: RowBlock | None = None, **wanted: bool) -> Scores:
        """Score these rows, or the sample's own."""
        return self.source.backend.evaluate(self.source.rows if rows is None else rows, components, **wanted)

    @cached_property
    def filled(self) -> Floats:
        """The rows about their mean, with each gap at its expected value, for the starts."""
        rows = self.rows
        if self.source.survey.n_missing:
            model = self.overall(Form.FULL if rows.shape[1] <= 100 else Form.DIAGONAL)
            rows = self.evaluate(model.components, fill=True).filled
        return rows - self.source.survey.mean

    @cached_property
    def _sorted(self) -> Floats:
        """Each column's distinct values, then NaN. A repeated row and a weighted one thus count alike."""
        values = np.sort(self.rows[:: len(self.rows) // 2048 + 1], axis=0)
        values[1:][values[1:] == values[:-1]] = np.nan
        return np.sort(values, axis=0)

    @cached_property
    def grain(self) -> Floats:
        """The least difference between two values of each column: (d,), 0 where there is none."""
        steps = np.diff(self._sorted, axis=0)
        least = np.where(steps > 0, steps, np.inf).min(axis=0, initial=np.inf)
        return np.where(least < np.inf, least, 0.0)

    @cached_property
    def floor(self) -> Floats:
        """The variance floor of each column: (d,). It is fixed for a fit, so that objectives compare.

        The spread within clusters is not known yet. The narrow slices of a sorted column stand for it,
        since they do not span the space between clusters.
        """
        survey, slices = self.whole.survey, 32
        observed = np.count_nonzero(~np.isnan(self._sorted), axis=0)
        edges = np.arange(slices + 1)[:, None] * np.maximum(observed - 1, 0) // slices
        widths = np.diff(np.take_along_axis(self._sorted, edges, axis=0), axis=0)
        widths = np.sort(np.where(widths > 0, widths, np.inf), axis=0)
        typical = np.take_along_axis(widths, np.isfinite(widths).sum(axis=0, keepdims=True) // 3, axis=0)[0]
        spread = np.minimum(np.square(typical * slices / 2.5), survey.variance)
        varying = spread > 0
        spread[~varying] = np.exp(np.log(spread[varying]).mean()) if varying.any() else 1.0
        rounding = np.fmax(np.abs(survey.mean), np.abs(self._sorted[0])) * 4e-15
        floor: Floats = np.maximum(np.maximum(_FLOOR * spread, np.square(rounding)), 1e-300)
        return floor

    def at_floor(self, estimate: Estimate) -> Mask:
        """Which columns of each covariance have next to no variance once the earlier ones are known."""
        flat: Mask = np.square(estimate.form.diagonals(estimate.factors)) * self.floor > 0.01
        return flat

    def overall(self, form: Form) -> Estimate:
        """One Gaussian for the whole sample; diagonal, if that is all that ``form`` needs."""
        diagonal = form is Form.DIAGONAL
        if diagonal not in self._overall:
            family = Family("V", "V", "I" if diagonal else "V")
            rule = MaximumLikelihood(family, Regulariser(0.0, self.floor, self.backend))
            estimate = from_partition(self.source, rule, np.zeros((1, len(self.rows)), np.int32), 1)
            if self.source.survey.n_missing:
                stop = RemainingGain(1e-4 * self.source.survey.total, accelerated=True)
                start = expect(self.source, estimate)
                estimate = run(
                    self.source, rule, start, max_iter=30, stop=stop, accelerate=True
                ).state.estimate
            self._overall[diagonal] = estimate
        return self._overall[diagonal]
