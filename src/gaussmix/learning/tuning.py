"""Tuning members to predict one column, and weighing them against the untuned ones on held-out rows."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, softmax

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.threads import in_parallel
from gaussmix.data import Column
from gaussmix.learning.calibration import needed_width
from gaussmix.learning.ensemble import FOR_MEANS, Ensemble
from gaussmix.learning.forecasts import Forecast, LevelForecast
from gaussmix.learning.members.scales import Scale, ValueCounts
from gaussmix.learning.terms import FEW_LEVELS, Features, Singles, terms_of
from gaussmix.learning.tuned import (
    COMPONENTS,
    HALVING_LOSS,
    WIDTH,
    Network,
    Tuned,
    TunedMember,
    averaged,
    kernel,
)

_FEWEST_ROWS, _MOST_CLASSES = 48, 1024
# Members come in pairs, and each pair holds out its own eighth of the rows, or so many. A small table gets more pairs.
_FOLDS, _MOST_HELD, _SMALL = 8, 1200, 3000
# Steps of Adam, or fewer for so many passes over the rows, in so many rounds. So many rounds without a gain end them.
_STEPS, _EPOCHS, _ROUNDS, _PATIENCE, _RATE = 2000, 800, 20, 6, 0.013
# More rows get more steps, and more slots fewer, each by the root.
_USUAL_ROWS, _USUAL_SLOTS = 20_000, 130
# Every so many steps, held-out rows move the terms' scales. A term that learns its rows by heart then fades.
_SCALE_PERIOD = 5
# The share of rows that lose columns at random, so that any columns can be given.
_MASKED = 0.1
# A column that is tuned for a level's sake must be predicted from that alone too. This share of its rows are
# copies that lack some or all other columns.
_REDUCED = 0.3
# A feature that fewer rows have moves more slowly, by the root.
_COMMON = 100
# After so many rounds, a curve or a set of codes is dropped once its scale falls below this, which saves its time.
_GRACE, _FADED = 3, 0.04
# Many columns may be tuned, so their terms of so many features are rounded to this step. On flights, that cut
# their compressed size to 0.4, at the same errors.
_MANY_FEATURES, _STEP = 64, 1 / 32
# No row's density counts as less than this, in units of the column's spread.
_LEAST_DENSITY = 1e-3
# What each held-out row counts for in choosing a share.
_ROW_EVIDENCE = 0.5
# A share below this is not worth its time, unless it saves so many nats in the held-out rows.
_LEAST_SHARE, _WORTHWHILE = 0.2, 7.0
# The tuned members start so many nats ahead, since the held-out rows chose the others' weights.
_LEAD = 3.0
# A width is believed halfway once it rests on so many rows.
_WIDTH_ROWS = 25
# A fold also chose its pair's scales and round. New rows need intervals that are wider by this, times the terms' share
# of terms and rows together. It was measured on samples of 150 to 2,000 rows of nine real tables.
_OPTIMISM = 0.15
# Multiples of this lie evenly between whole numbers.
_GOLDEN = 0.618034
# Importance is measured on so many rows, and on fewer where it would take more rows × slots × columns than this.
_IMPORTANCE_ROWS, _IMPORTANCE_WORK = 600, 3e6
# It takes so many cells at a time.
_IMPORTANCE_CELLS = 2**16


class TuningRows(NamedTuple):
    """Distinct rows in random order, of which ``judged`` has not seen the first ``n_held``.

    Inputs are taken ``unscreened``, so that the members learn what to make of a wild one.
    """

    rows: Floats
    unscreened: Floats
    weights: Floats
    judged: Ensemble
    n_held: int
    threads: int | None


def can_tune(column: Column, x: Floats, effort: float) -> bool:
    enough = np.count_nonzero(~np.isnan(x)) >= _FEWEST_ROWS
    return bool(enough and 1 != len(column.levels) <= _MOST_CLASSES * max(effort, 1))


def tune_target(table: TuningRows, j: int, effort: float, rng: np.random.Generator) -> list[Tuned]:
    """Its members hand on a row that lacks a column that matters. The untuned ones make little of many levels and of
    dates, so where there are such columns, a second set is tuned to take those rows.
    """
    inputs = {i: column for i, column in enumerate(table.judged.columns) if i != j}
    sources = [i for i, column in inputs.items() if column.dates or len(column.levels) >= FEW_LEVELS]
    found = [tune(table, j, effort, rng, None)]
    if 0 < len(sources) < len(inputs):
        found.append(tune(table, j, effort, rng, sources, second=True))
    return found


def tune(
    table: TuningRows,
    j: int,
    effort: float,
    rng: np.random.Generator,
    fine: Collection[int] | None,
    *,
    second: bool = False,
) -> Tuned:
    """``fine`` are the inputs whose single values are told apart. A target, for which it is None, has all."""
    columns, seen, is_target = table.judged.columns, ~np.isnan(table.rows[:, j]), fine is None
    column, inputs, weights = columns[j], table.unscreened[seen], table.weights[seen]
    y, inputs[:, j], n_held = inputs[:, j].copy(), np.nan, int(seen[: table.n_held].sum())
    terms = terms_of(columns, inputs, range(len(columns)) if fine is None else fine)
    network = Network(terms, len(column.levels))
    found = Tuned(j, network, [], 0.0, 1.0, np.zeros(len(columns)), {}, is_target)
    folds = _Folds(table.judged, j, inputs, y, weights, n_held, n_held)
    if n_held and len(terms) > 1 and can_tune(column, y, effort):
        size, pace = min(len(y) // _FOLDS, _MOST_HELD), min(effort, 4) ** 0.5 / (2 - is_target)
        pairs = math.ceil((2 if len(y) > _SMALL else 4) * effort) if is_target else 1
        adam = _Adam(column, network, network.features(inputs), y, weights / weights.mean(), pace)
        if fine:
            # Half of the copies lack all the other columns, and the rest lack some.
            others = ~np.isin(range(len(columns)), list(fine))
            adam.add_copies(lacking := others & (rng.random(inputs.shape) < 2 * rng.random((len(y), 1))))
        jobs = [
            (np.arange(size) + pair % _FOLDS * size, *own)
            for pair in range(pairs)
            for own in zip(adam.scales, rng.spawn(2), strict=True)
        ]
        members = in_parallel(lambda job: adam.member(*job), jobs, fewest=2, threads=table.threads)
        members = members if is_target else list(map(_coarse, members))
        folds = folds._replace(size=size, inputs=np.where(lacking, np.nan, inputs) if second else inputs)
        found = folds.weighed(replace(found, members=members, share=1.0))
        if second:
            found = replace(found, importance=found.importance * ~others)
        elif fine and found.share:
            found = folds.given_only(found, others)
    elif n_held and is_target:
        importance = folds.importance(found, _FEWEST_ROWS // 4)
        found = replace(found, importance=importance, figures=folds.outcomes(found).figures())
    members = [own for own in found.members if own.weight * found.share]
    used = {i for own in members for i in np.flatnonzero(network.split(own.parameters).scales > 0).tolist()}
    return replace(found, members=members).of_terms({i: terms[i] for i in sorted({0, *used})})


def _coarse(member: TunedMember) -> TunedMember:
    network, parameters = member.network, member.parameters.copy()
    own = np.array([term.n_features > _MANY_FEATURES for term in network.terms])[network.term_of_feature]
    table = network.split(parameters).table
    table[own] = np.round(table[own] / _STEP) * _STEP + 0.0
    return replace(member, parameters=parameters)


class _Adam:
    """Trains members. The two of a pair take ``scales``: raw, and logs if the target is skewed."""

    def __init__(
        self, column: Column, network: Network, features: Features, y: Floats, weights: Floats, effort: float
    ) -> None:
        self.column, self.network, self.features, self.y, self.weights = column, network, features, y, weights
        self.scales: list[Scale | None] = [None, None]
        if not column.levels:
            tally = ValueCounts.of(column, y, weights)
            raw = tally.with_spikes(tally.raw())
            self.scales = [raw, tally.with_spikes(tally.log()) if tally.is_skewed else raw]
        n, slots = features.places.shape
        self.batch = 128 if n > _SMALL else 64
        steps = _STEPS * math.sqrt(max(n / _USUAL_ROWS, 1) * min(_USUAL_SLOTS / slots, 1))
        steps = effort * min(steps, _EPOCHS * n / self.batch)
        self.steps = _SCALE_PERIOD * math.ceil(steps / (_ROUNDS * _SCALE_PERIOD))
        self.counts = np.bincount(features.places.ravel(), features.values.ravel() != 0, features.n_features)

    def add_copies(self, lacking: Mask) -> None:
        """A copy of each row, without the cells that are ``lacking``."""
        places, values, *_ = self.features
        reduced = values.copy()
        self.network.hide(reduced, lacking)
        self.features = self.features._replace(places=np.r_[places, places], values=np.r_[values, reduced])

    def _start(self, rng: np.random.Generator) -> Singles:
        """Only the lines and the columns of few levels start off zero."""
        terms, flat = self.network.terms, np.zeros(self.network.ends[-1], np.float32)
        own, n_inputs = self.network.split(flat), len({term.column for term in terms})
        own.scales[:] = [term.scale for term in terms]
        sizes = (own.scales == 1) * [1 if term.kind == "line" else 0.3 for term in terms]
        spreads = sizes[self.network.term_of_feature] * (self.counts > 0) / math.sqrt(n_inputs)
        own.table[:] = rng.normal(0, spreads[:, None], own.table.shape)
        own.mixing[:] = rng.normal(0, WIDTH**-0.5, own.mixing.shape)
        own.slopes[:WIDTH] = rng.normal(0, 0.01, own.slopes[:WIDTH].shape)
        if classes := self.network.classes:
            counts = np.bincount(self.y.astype(np.intp), self.weights, classes)
            own.intercepts[:classes] = np.log(counts + 0.5)
        else:
            own.intercepts[1 + COMPONENTS : -1] = np.linspace(-0.3, 0.3, COMPONENTS)
            own.log_sds[:COMPONENTS] = np.linspace(-2, 0, COMPONENTS)
        return flat

    def _schedule(self, held: Ints, rng: np.random.Generator) -> tuple[NDArray[np.int32], Singles]:
        """The (rounds, steps, batch) rows, and each step's rate. A negative one moves the scales, by held rows."""
        shape = _ROUNDS, self.steps, self.batch
        rest = np.delete(np.arange(len(self.y), dtype=np.int32), held)
        passes = np.tile(rest, (math.prod(shape) // len(rest) + 1, 1))
        order = np.resize(rng.permuted(passes, axis=1), shape)
        done = np.arange(1, _ROUNDS * self.steps + 1).reshape(shape[:2]) / (_ROUNDS * self.steps)
        rates = (_RATE * np.minimum(_ROUNDS * done, 1) * (1.02 - done)).astype(np.float32)
        of_scales = np.s_[:, _SCALE_PERIOD - 1 :: _SCALE_PERIOD]
        order[of_scales], rates[of_scales] = rng.choice(held, order[of_scales].shape), -rates[of_scales]
        if len(self.features.places) > len(self.y):
            order[rng.random(shape) < _REDUCED] += len(self.y)
        return order, rates

    def member(self, held: Ints, scale: Scale | None, rng: np.random.Generator) -> TunedMember:
        """The running mean of the parameters, from the round in which it did best on the ``held`` rows."""
        network, parameters, targets, least_sd = self.network, self._start(rng), self.y, 1.0
        if scale:
            lower, upper = map(scale.forward, self.column.edges(self.y))
            targets, least_sd = (lower + upper) / 2, max(0.2 * float(np.quantile(upper - lower, 0.1)), 1e-3)
        paces = np.sqrt(np.minimum(self.counts / _COMMON, 1))
        by_row = (np.resize(own, len(self.features.places)) for own in (targets, self.weights))
        fixed = *(own.astype(np.float32) for own in (*by_row, paces)), network.column_of_slot
        moments, features = np.zeros((2, len(parameters)), np.float32), self.features.take(held)
        scales = network.split(parameters).scales
        may_fade = scales < 1
        mean, best, error, losses = parameters, parameters.copy(), 1.0, [np.inf]
        for rows, rates in zip(*self._schedule(held, rng), strict=True):
            # The squared error counts as much as the likelihood, which alone neglects the rows that are hard.
            how = int(rng.integers(2**62)), _MASKED, 1 / error, math.log(least_sd)
            squares = kernel().tune(self.features, rows, rates, *fixed, how, parameters, *moments)
            mean, error = (mean + parameters) / 2, squares / rows.size + 1e-7
            forecast = averaged([TunedMember(network, mean, 1.0, scale)], self.column, features)
            losses.append(_Outcomes.of([forecast], self.y[held], self.weights[held]).loss(0.5))
            best = mean if losses[-1] < min(losses[:-1]) else best
            if len(losses) - 1 - np.nanargmin(losses) >= _PATIENCE:
                break
            if len(losses) > _GRACE:
                scales[(np.maximum(scales, network.split(mean).scales) < _FADED) & may_fade] = -1
        own = network.split(best)
        own.table[own.scales[network.term_of_feature] <= 0] = 0
        # Half precision loses nothing that shows, and halves the file.
        return TunedMember(network, best.clip(-6e4, 6e4).astype(np.float16).astype(np.float32), 1.0, scale)


class _Outcomes(NamedTuple):
    """``cells`` is (4, n): each row's error and likelihood, and the probabilities below its value's two ends."""

    column: Column
    cells: Floats
    weights: Floats

    @staticmethod
    def of(forecasts: Sequence[Forecast | LevelForecast], y: Floats, weights: Floats) -> "_Outcomes":
        """The forecasts are of one run of the first rows after another."""
        column, parts = forecasts[0].column, []
        for forecast in forecasts:
            own, y = np.split(y, [forecast.n])
            if isinstance(forecast, LevelForecast):
                parts.append([forecast.best() != own, *[np.exp(forecast.log_density(own))] * 3])
                continue
            half = np.where(column.is_discrete(own), column.half, 1e-4 * column.spread)
            lower, upper = map(ndtr, forecast.scores(own, half))
            width = np.where(np.isin(own, column.spikes), 1, np.minimum(2 * half / column.spread, 1))
            parts.append([(forecast.mean() - own) / column.spread, (upper - lower) / width, lower, upper])
        return _Outcomes(column, cells := np.hstack(parts), weights[: cells.shape[1]])

    def loss(self, likelihood: float) -> float:
        """In nats a row. For a number, the ``likelihood`` has a share, and the log of the error the rest."""
        surprise = -np.average(np.log(self.cells[1] + _LEAST_DENSITY), weights=self.weights)
        error = np.log(np.average(self.cells[0] ** 2, weights=self.weights) + 1e-30) / 2
        return float(surprise if self.column.levels else likelihood * surprise + (1 - likelihood) * error)

    @property
    def row_losses(self) -> Floats:
        """Squared errors, or log losses with a little added to steady their ratios."""
        return np.asarray(
            0.1 - np.log(self.cells[1] + _LEAST_DENSITY) if self.column.levels else self.cells[0] ** 2
        )

    def share(self, other: "_Outcomes", lead: float = 0.0) -> float:
        """Of this forecast in a mixture with another: the mean of the shares, by how well each does."""
        shares, rows = np.linspace(0, 1, 21), len(self.weights)
        mixtures = (self._replace(cells=share * self.cells + (1 - share) * other.cells) for share in shares)
        losses = np.array([mixture.loss(0.15) for mixture in mixtures])
        if not self.column.levels:
            # Where a few rows make most of the error, they are all the evidence that there is.
            squares = self.row_losses + other.row_losses + 1e-30
            rows = min(3 * squares.sum() ** 2 / (squares @ squares), rows)
        share = float(softmax(lead * shares - _ROW_EVIDENCE * rows * losses) @ shares)
        saved = len(self.weights) * np.subtract(*np.interp([round(share), share], shares, losses))
        return share if min(share, 1 - share) > _LEAST_SHARE or saved > _WORTHWHILE else float(round(share))

    def width(self) -> float:
        """How wide the 90% intervals should have been. Ranks are spread evenly over their values' probabilities."""
        lower, upper = self.cells[2:]
        ranks = lower + np.arange(1, len(lower) + 1) * _GOLDEN % 1 * (upper - lower)
        return float(np.clip(needed_width(ranks, self.weights), 0.3, 2))

    @property
    def credibility(self) -> float:
        return len(self.weights) / (len(self.weights) + _WIDTH_ROWS)

    def figures(self) -> dict[str, float]:
        (errors, likelihoods, lower, upper), mean = self.cells, partial(np.average, weights=self.weights)
        if self.column.levels:
            found = {
                "log_loss": mean(np.abs(np.log(likelihoods.clip(1e-6, 1)))),
                "accuracy": 1 - mean(errors),
            }
        else:
            found = {
                "rmse": self.column.spread * mean(errors**2) ** 0.5,
                "coverage": mean((upper >= 0.05) & (lower <= 0.95)),
            }
        return {name: float(x) for name, x in ({"rows": len(errors)} | found).items()}


class _Folds(NamedTuple):
    """The rows that have column j. Pair i has not seen fold i, nor the ``untuned`` members the first ``n_held``."""

    untuned: Ensemble
    j: int
    inputs: Floats
    y: Floats
    weights: Floats
    n_held: int
    size: int

    def _forecast(self, tuned: Tuned, members: slice, rows: Floats) -> Any:
        ensemble = replace(self.untuned, tuned=[replace(tuned, members=tuned.members[members])])
        return ensemble.forecasts(rows, [self.j], FOR_MEANS)[self.j]

    def _forecasts(self, tuned: Tuned, *, shared: bool = False) -> list[Any]:
        """Of each fold by its pair. Beside the untuned members, or to be ``shared`` with them, of their rows only."""
        n = self.size * min(max(len(tuned.members) // 2, 1), _FOLDS)
        rows = self.inputs[: min(n, self.n_held) if shared or tuned.share < 1 else n]
        folds = np.split(rows, range(self.size, len(rows), self.size))
        return [self._forecast(tuned, slice(2 * i, 2 * i + 2), fold) for i, fold in enumerate(folds)]

    def outcomes(self, tuned: Tuned, *, shared: bool = False) -> _Outcomes:
        return _Outcomes.of(self._forecasts(tuned, shared=shared), self.y, self.weights)

    def importance(self, tuned: Tuned, n: int) -> Floats:
        """How much shuffling each column adds to the loss. Rows are in random order, so the next one's cell serves."""
        rows, losses = self.inputs[: min(n, self.size)], list[float]()
        n, d = rows.shape
        for chosen in np.array_split(np.eye(d, dtype=bool), min(d, math.ceil(n * d * d / _IMPORTANCE_CELLS))):
            shuffled = np.where(chosen[:, None], np.roll(rows, 1, axis=0), rows).reshape(-1, d)
            found = _Outcomes.of(
                [self._forecast(tuned, slice(2), shuffled)], np.tile(self.y[:n], d), self.weights
            )
            losses.extend(found.row_losses.reshape(-1, n).mean(axis=1))
        # To shuffle the target's own column changes nothing.
        return np.asarray(np.maximum(np.divide(losses, losses[self.j] + 1e-12) - 1, 0))

    def _with_scales_weighed(self, tuned: Tuned) -> Tuned:
        def weighted(of_logs: float) -> Tuned:
            weights = np.resize([1 - of_logs, of_logs], len(tuned.members)) * 2 / len(tuned.members)
            pairs = zip(tuned.members, weights.tolist(), strict=True)
            return replace(tuned, members=[replace(member, weight=weight) for member, weight in pairs])

        if tuned.members[0].scale is tuned.members[1].scale:
            return weighted(0.5)
        return weighted(self.outcomes(weighted(1)).share(self.outcomes(weighted(0))))

    def _widths(self, tuned: Tuned) -> tuple[float, float]:
        """The width that a pair needs, and the share of that which the average of all the pairs needs."""
        found = _Outcomes.of(by_pairs := self._forecasts(tuned), self.y, self.weights)
        optimism = 1 + _OPTIMISM / (1 + self.size / len(tuned.network.terms))
        # All the members together are wider than a pair by as much as they disagree, and err less by nearly as much.
        whole = self._forecast(tuned, slice(None), self.inputs[: len(found.weights)])
        ratio = np.median(np.hstack([own.variances() for own in by_pairs]) / whole.variances())
        return optimism * found.width() ** found.credibility, float(np.clip(ratio, 0.5, 1)) ** 0.8

    def weighed(self, tuned: Tuned) -> Tuned:
        """With the members' weights, their share beside the untuned ones, their width, and how well they do."""
        tuned, is_number = self._with_scales_weighed(tuned), not tuned.network.classes
        width, narrowing = self._widths(tuned) if is_number else (1.0, 1.0)
        tuned = replace(tuned, width=width)
        alone, untuned = self.outcomes(tuned, shared=True), self.outcomes(replace(tuned, share=0.0))
        share, gain = (
            alone.share(untuned, _LEAD),
            alone.row_losses.mean() / (untuned.row_losses.mean() + 1e-300),
        )
        n = round(_IMPORTANCE_WORK / len(tuned.network.term_of_slot) / len(tuned.importance))
        importance = min(gain, 1) * self.importance(tuned, min(max(n, _FEWEST_ROWS), _IMPORTANCE_ROWS))
        tuned = replace(tuned, share=share, importance=importance)
        if is_number and 0 < share < 1:
            # Two forecasts that are each wide enough make a mixture that is too wide. The same rows show by how much.
            ratio = self.outcomes(tuned).width() / (alone.width() ** share * untuned.width() ** (1 - share))
            tuned = replace(tuned, width=width * ratio ** (alone.credibility / share))
        figures = self.outcomes(tuned).figures() if tuned.is_target else {}
        # All that was measured on single pairs, so the narrowing for their average comes last.
        return replace(tuned, width=tuned.width * narrowing, figures=figures)

    def given_only(self, tuned: Tuned, others: Mask) -> Tuned:
        """With the importance of the ``others`` lowered, so that without them all it keeps the share that it earns.

        The untuned members lose those columns too, and can make little of the rest.
        """
        folds = self._replace(inputs=np.where(others, np.nan, self.inputs[: self.n_held]))
        bare = replace(
            tuned, share=1.0, importance=0 * tuned.importance, absent=tuple(np.flatnonzero(others))
        )
        share = folds.outcomes(bare, shared=True).share(folds.outcomes(replace(bare, share=0.0)))
        allowed = HALVING_LOSS * math.sqrt(max(tuned.share / max(share, 1e-9) - 1, 0))
        lowered = min(allowed / (tuned.importance[others].sum() + 1e-9), 1)
        return replace(tuned, importance=tuned.importance * np.where(others, lowered, 1))
