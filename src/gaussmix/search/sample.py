"""The rows on which starts are sought, and one Gaussian for all of them."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends import choose
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate
from gaussmix.engine.loop import RemainingGain, from_partition, partition_moments, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.categories import Categories
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.engine.rules.steady import Steadying
from gaussmix.search import tuning
from gaussmix.search.scales import Scales
from gaussmix.sources.base import ArraySource, Source
from gaussmix.sources.labels import labelled_positions
from gaussmix.sources.pool import even_positions
from gaussmix.stats import LABELS, Components, Moments, Scores, Survey

# A sample has so many rows for each component, or for each column of one with correlations.
_ROWS_A_COMPONENT, _ROWS_A_FULL_COLUMN = 40, 6
# It has so many for each column, up to the second number.
_ROWS_A_COLUMN, _MOST_FOR_COLUMNS = 10, 10_000
# The search holds several copies of it, so that of a low-rank fit has at most about so many cells.
_LOW_RANK_CELLS = 2**23
# Labels may be too rare to be drawn, so it also takes this many of each class.
_LABELLED_ROWS = 30
# One Gaussian with fewer whole rows a column than this scores new rows far worse than its own.
_SCARCE_ROWS = 1.2
# Wider rows are not whitened for the starts, nor filled from a full covariance.
_MOST_WHITENED = 100
# One Gaussian under gaps only fills them for the starts, and need not be exact.
_OVERALL_STEPS, _OVERALL_TOL = 30, 1e-4
# A variance within this factor of the floor stands on it, and within the second is on its way there.
AT_FLOOR, NEAR_FLOOR = 2.0, 100.0


def sample_size(d: int, k: int, form: Form, effort: float, rank: int = 0) -> int:
    each = _ROWS_A_FULL_COLUMN * (d + 1) if form is Form.FULL else _ROWS_A_COMPONENT
    rows = max(tuning.SAMPLE_ROWS, k * each, min(_ROWS_A_COLUMN * d, _MOST_FOR_COLUMNS))
    if rank and form is Form.DIAGONAL:
        rows = max(min(rows, _LOW_RANK_CELLS // d), k * _ROWS_A_FULL_COLUMN * (rank + 1))
    return int(rows * max(1, effort) ** 0.5)


def scarce(rows: Floats, ranges: Ints) -> Mask:
    """Which of these tables have too few rows, and too few without a gap, for one Gaussian with correlations."""
    d = rows.shape[1]
    found: Mask = ranges[:, 1] - ranges[:, 0] < 2 * (d + 1)
    if found.any():
        whole = np.concatenate([[0], np.cumsum(~np.isnan(rows).any(axis=1))])
        found &= whole[ranges[:, 1]] - whole[ranges[:, 0]] <= _SCARCE_ROWS * d
    return found


class Sample:
    """About ``size`` rows drawn evenly from a source, or all of them, in memory as float64.

    The draw depends on the number of rows alone, so every kind of source gives the same sample.

    Attributes:
        source: The sample, ready for passes.
        whole: The source that it was drawn from.
        positions: (n,). Where its rows stand in that.
        ranges: (1, 2). Its first row, and the row after its last. ``Tables`` has a pair for each table.
        is_all: Whether it holds every row that counts.
    """

    def __init__(self, whole: Source, size: int, seed: int, backend: NativeBackend) -> None:
        survey = whole.survey
        # Rows that are empty or weigh nothing are drawn too, and dropped.
        size = size * survey.length // survey.n_rows
        self.is_all = size >= survey.length
        if self.is_all:
            positions: Ints = np.arange(survey.length)
        else:
            positions = even_positions(survey.length, size, np.random.default_rng([seed, 0, size]))
            if LABELS in whole.fields:
                positions = np.union1d(positions, labelled_positions(whole, _LABELLED_ROWS))
        drawn, self.positions = whole.take(positions), positions
        if survey.n_rows < survey.length:
            drawn, self.positions = drawn[used := drawn.used], positions[used]
        self.rows: Floats = np.ascontiguousarray(drawn.values, np.float64)
        self.weights = None if drawn.weights is None or (drawn.frequencies == 1).all() else drawn.weights
        if survey.n_missing:
            # The rare values of a sparse column may all have been missed.
            unseen = np.isnan(self.rows).all(axis=0)
            self.rows[0, unseen] = survey.mean[unseen]
        self.whole, self.backend, self.seed = whole, backend, seed
        self.ranges = np.array([[0, len(self.rows)]])
        self.source = ArraySource(
            replace(drawn, values=self.rows, weights=self.weights),
            whole.names,
            choose(threads=backend.threads),
            whole.levels,
        )
        self.source.fields = whole.fields
        if len(self.rows) == survey.length:
            self.source.survey = survey
        self.categories = Categories(whole.levels, survey.levels) if whole.levels else None
        self._overall: dict[bool, Estimate] = {}

    def of(self, tables: Ints) -> "Sample":
        """The sample of each of these tables. Here all are the one."""
        return self

    @property
    def width(self) -> int:
        """The number of columns, categorical ones too."""
        return int(self.rows.shape[1]) + len(self.whole.levels)

    @cached_property
    def numbers(self) -> ArraySource:
        """The sample's numeric columns alone, with their errors."""
        if not self.whole.levels and not self.whole.fields:
            return self.source
        return ArraySource(
            RowBlock(self.rows, self.weights, errors=self.source.rows.errors), None, self.source.backend
        )

    @cached_property
    def _is_incomplete(self) -> bool:
        return bool(self.numbers.survey.n_missing) or self.source.rows.errors is not None

    def evaluate(self, components: Components, rows: RowBlock | None = None, **wanted: bool) -> Scores:
        """Score these rows, or the sample's own."""
        return self.source.backend.evaluate(self.source.rows if rows is None else rows, components, **wanted)

    def labels(self, components: Components) -> Ints:
        """(n,). The partition of the rows under one model for each table."""
        labels: Ints = self.evaluate(components, labels=True).labels.astype(np.int32)
        return labels

    def members(self) -> tuple[Ints, Ints]:
        """The positions of the tables' rows, and the table of each."""
        sizes = self.ranges[:, 1] - self.ranges[:, 0]
        owners = np.arange(len(sizes)).repeat(sizes)
        return np.arange(len(owners)) + (self.ranges[:, 1] - sizes.cumsum())[owners], owners

    def moments(self, partitions: Ints, wanted: Mask, k: int, rule: Rule) -> Moments:
        """Of (s, n) partitions, in those tables that (s, tables) ``wanted`` marks."""
        return partition_moments(self.source, partitions[wanted[:, 0]], k, rule.form, rule.rank)

    def part(self, which: Mask) -> Source:
        return self.source.holding(self.source.rows[which])

    @cached_property
    def filled(self) -> Floats:
        """The rows with each gap or noisy cell at its expected value, for the starts."""
        if not (self.rows.size and self._is_incomplete):
            return self.rows
        return self._filled(self.overall(Form.FULL if self.shows_correlations else Form.DIAGONAL).components)

    def _filled(self, components: Components) -> Floats:
        filled: Floats = self.evaluate(components, self.numbers.rows, fill=True).filled
        return filled

    @cached_property
    def scales(self) -> Scales:
        rows, bounds = self.rows, self.source.rows.bounds
        if bounds is not None:
            # The cells beyond a limit share a stand-in, which is no spike.
            members, slots = np.nonzero((bounds[..., 0] >= 0) & np.isinf(bounds).any(axis=2))
            rows = rows.copy()
            rows[members, bounds[members, slots, 0].astype(np.intp)] = np.nan
        return Scales(rows, self.weights, self.whole.survey)

    @property
    def floor(self) -> Floats:
        return self.scales.floor

    @cached_property
    def variances(self) -> Floats:
        """Of each column, and never 0."""
        variances: Floats = self.numbers.survey.variance + self.floor if self.rows.size else self.floor
        return variances

    def steadying(self, blur: Floats, survey: Survey | None = None) -> Steadying:
        """The usual pulls for the sample's rows, or for those of a survey."""
        survey, d = survey or self.source.survey, blur.shape[-1]
        rows, pull = survey.total / survey.row_weight, d * survey.row_weight
        # A gap carries its component's variance, and with it the blur, into the next step.
        blur = blur * survey.observed / np.expand_dims(survey.total, -1)
        return Steadying(
            blur, tuning.PULL * pull, tuning.DECORRELATION * d / (rows + d), tuning.WEIGHT_PULL * pull
        )

    @cached_property
    def usual_steadying(self) -> Steadying:
        """That of the default search."""
        return self.steadying(self.scales.blur)

    def is_scarce(self, form: Form) -> bool:
        """Whether the rows are too few for even one Gaussian of this form."""
        return form is not Form.DIAGONAL and self._is_scarce

    @cached_property
    def _is_scarce(self) -> bool:
        # A sample of very wide rows may be scarce where all the rows are not.
        d, n_rows = self.rows.shape[1], np.ravel(self.whole.survey.n_rows)[0]
        return bool(n_rows < 2 * (d + 1) and scarce(self.rows, self.ranges[:1])[0])

    @property
    def shows_correlations(self) -> bool:
        return self.rows.shape[1] <= _MOST_WHITENED and not self.is_scarce(Form.FULL)

    def redundant(self, form: Form) -> Mask:
        """Which columns are constant or, where the form has correlations, follow from the earlier ones."""
        if form is Form.DIAGONAL or self.is_scarce(form):
            return self.scales.constant
        return self._dependent

    @cached_property
    def _dependent(self) -> Mask:
        constant = self.scales.constant
        return constant | self.at_floor(self.overall(Form.FULL), AT_FLOOR).reshape(constant.shape)

    def at_floor(self, estimate: Estimate, within: float | Floats = NEAR_FLOOR) -> Mask:
        """Which columns of each covariance have next to no variance once the earlier ones are known."""
        flat: Mask = np.square(estimate.form.diagonals(estimate.factors)) * self.floor * within > 1
        return flat

    def overall(self, form: Form) -> Estimate:
        """One Gaussian for the whole sample; diagonal, if that is all that ``form`` needs."""
        if not self.rows.size:
            return Estimate.without_columns(np.ones(1))
        diagonal = form is Form.DIAGONAL
        if diagonal not in self._overall:
            family = Family("V", "V", "I" if diagonal else "V")
            rule = MaximumLikelihood(family, Regulariser(0.0, self.floor, self.backend))
            estimate = from_partition(self.numbers, rule, np.zeros((1, len(self.rows)), np.int32), 1)
            if self._is_incomplete and not self.is_scarce(form):
                stop = RemainingGain(_OVERALL_TOL * np.squeeze(self.numbers.survey.total))
                estimate = run(
                    self.numbers, rule, estimate, max_iter=_OVERALL_STEPS, stop=stop, accelerate=True
                ).state.estimate
            self._overall[diagonal] = estimate
        return self._overall[diagonal]
