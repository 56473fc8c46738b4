"""Tuning members to predict one column, and weighing them against the untuned ones on held-out rows."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from gaussmix._types import Floats, Ints
from gaussmix.backends.threads import in_parallel
from gaussmix.data import Column
from gaussmix.learning.calibration import needed_width
from gaussmix.learning.ensemble import FOR_MEANS, Ensemble
from gaussmix.learning.forecasts import Forecast, LevelForecast
from gaussmix.learning.members.member import normalised
from gaussmix.learning.members.scales import Scale, ValueCounts
from gaussmix.learning.terms import Features, Singles, terms_of
from gaussmix.learning.tuned import COMPONENTS, WIDTH, Network, Tuned, TunedMember, averaged, kernel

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
# A feature that fewer rows have moves more slowly, by the root.
_COMMON = 100
# After so many rounds, a curve or a set of codes is dropped once its scale falls below this, which saves its time.
_GRACE, _FADED = 3, 0.02
# No row's density counts as less than this, in units of the column's spread.
_SURPRISE = 1e-3
# What each held-out row counts for in choosing a share, and the least share that is worth its time.
_KEENNESS, _LEAST_SHARE = 0.5, 0.2
# The tuned members start so many nats ahead, since the held-out rows chose the others' weights.
_LEAD = 3.0
# A width is believed halfway once it rests on so many rows.
_WIDTH_ROWS = 60
# Importance is measured on so many rows, and on fewer where it would take more rows × slots × columns than this.
_IMPORTANCE_ROWS, _IMPORTANCE_WORK = 600, 3e6
# It takes so many cells at a time.
_IMPORTANCE_CELLS = 2**16


class Table(NamedTuple):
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


def tune(
    table: Table, j: int, effort: float, rng: np.random.Generator, fine: Collection[int] | None
) -> Tuned:
    """``fine`` are the inputs whose single values are told apart. A target, for which it is None, has all."""
    is_target = fine is None
    columns, seen = table.judged.columns, ~np.isnan(table.rows[:, j])
    rows, weights, n_held = table.unscreened[seen], table.weights[seen], int(seen[: table.n_held].sum())
    column, y, inputs = columns[j], rows[:, j], np.where(np.arange(len(columns)) == j, np.nan, rows)
    network = Network(
        terms_of(columns, inputs, range(len(columns)) if fine is None else fine), len(column.levels)
    )
    found, size, narrowing = (
        Tuned(j, network, [], 0.0, 1.0, np.zeros(len(columns)), {}, is_target),
        n_held,
        1.0,
    )

    def with_pair(tuned: Tuned, fold: int) -> Ensemble:
        """The untuned members, and the pair that has not seen a fold."""
        return replace(table.judged, tuned=[replace(tuned, members=tuned.members[2 * fold : 2 * fold + 2])])

    def judged(tuned: Tuned) -> Floats:
        folds = [slice(start, min(start + size, n_held)) for start in range(0, n_held, size)]
        folds = folds[: max(len(tuned.members) // 2, 1)]
        return np.hstack(
            [_judged(with_pair(tuned, i), j, inputs[own], y[own]) for i, own in enumerate(folds)]
        )

    if not n_held:
        return found.of_terms({0: network.terms[0]})
    if can_tune(column, y, effort) and len(network.terms) > 1:
        size, pace = min(len(rows) // _FOLDS, _MOST_HELD), min(effort, 4) ** 0.5 / (2 - is_target)
        pairs = math.ceil((2 if len(rows) > _SMALL else 4) * effort) if is_target else 1
        folds: list[Ints] = [np.arange(size) + pair % _FOLDS * size for pair in range(pairs)]
        tuner = _Tuner(column, network, network.features(inputs), y, weights / weights.mean(), pace)
        jobs = [(fold, *own) for fold in folds for own in zip(tuner.scales, rng.spawn(2), strict=True)]
        members = in_parallel(lambda job: tuner.member(*job), jobs, fewest=2, threads=table.threads)
        members, width, narrowing = tuner.weighed(members, folds[:_FOLDS])
        found = replace(found, members=members, share=1.0, width=width)
        untuned, alone = judged(replace(found, share=0.0)), judged(found)
        held = weights[: alone.shape[1]]
        share = _share(column, untuned, alone, held, _LEAD)
        gain = min(_plain_loss(column, alone) / max(_plain_loss(column, untuned), 1e-300), 1)
        n = int(
            np.clip(
                _IMPORTANCE_WORK / len(network.term_of_slot) / len(columns), _FEWEST_ROWS, _IMPORTANCE_ROWS
            )
        )
        importance = _importance(with_pair(found, 0), j, inputs[: min(n, size)], y)
        found = replace(found, share=share, importance=gain * importance)
        if 0 < share < 1 and not column.levels:
            # Two forecasts that are each wide enough make a mixture that is too wide. The same rows show by how much.
            ratio = (
                _width(judged(found), held)
                / _width(alone, held) ** share
                / _width(untuned, held) ** (1 - share)
            )
            found = replace(found, width=width * ratio ** (len(held) / (len(held) + _WIDTH_ROWS) / share))
    elif is_target:
        found = replace(
            found, importance=_importance(table.judged, j, inputs[: min(n_held, _FEWEST_ROWS // 4)], y)
        )
    figures = _figures(column, judged(found), weights) if is_target else {}
    members = [own for own in found.members if own.weight * found.share]
    # All was measured on single pairs, so the width that suits the whole average is set last.
    found = replace(found, members=members, width=found.width * narrowing, figures=figures)
    used = np.any([network.split(own.parameters).scales > 0 for own in members], axis=0) | np.zeros(
        len(network.terms), bool
    )
    return found.of_terms({i: term for i, term in enumerate(network.terms) if not i or used[i]})


class _Tuner:
    """The rows that have the target. The two members of a pair take ``scales``: raw, and logs if it is skewed."""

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

    def _start(self, rng: np.random.Generator) -> Singles:
        """Only the lines and the columns of few levels start off zero."""
        terms, flat = self.network.terms, np.zeros(self.network.ends[-1], np.float32)
        own, sizes = (
            self.network.split(flat),
            [{"line": 1, "codes": 0.3}.get(t.kind, 0) * (t.scale == 1) for t in terms],
        )
        spreads = np.take(sizes, self.network.term_of_feature) * (self.counts > 0)
        own.table[:] = rng.normal(
            0, spreads[:, None] / math.sqrt(len({t.column for t in terms})), own.table.shape
        )
        own.mixing[:] = rng.normal(0, WIDTH**-0.5, own.mixing.shape)
        own.slopes[:WIDTH] = rng.normal(0, 0.01, own.slopes[:WIDTH].shape)
        own.scales[:] = [term.scale for term in terms]
        if classes := self.network.classes:
            own.intercepts[:classes] = np.log(
                np.bincount(self.y.astype(np.intp), self.weights, classes) + 0.5
            )
        else:
            own.intercepts[1 + COMPONENTS : -1] = np.linspace(-0.3, 0.3, COMPONENTS)
            own.log_sds[:COMPONENTS] = np.linspace(-2, 0, COMPONENTS)
        return flat

    def _schedule(self, held: Ints, rng: np.random.Generator) -> tuple[NDArray[np.int32], Singles]:
        """The (rounds, steps, batch) rows, and each step's rate. A negative one moves the scales, by held rows."""
        shape, rest = (
            (_ROUNDS, self.steps, self.batch),
            np.delete(np.arange(len(self.y), dtype=np.int32), held),
        )
        passes = np.tile(rest, (math.prod(shape) // len(rest) + 1, 1))
        order = np.resize(rng.permuted(passes, axis=1), shape)
        done = np.arange(1, _ROUNDS * self.steps + 1).reshape(shape[:2]) / (_ROUNDS * self.steps)
        rates = (_RATE * np.minimum(_ROUNDS * done, 1) * (1.02 - done)).astype(np.float32)
        of_scales = np.s_[:, _SCALE_PERIOD - 1 :: _SCALE_PERIOD]
        order[of_scales], rates[of_scales] = rng.choice(held, order[of_scales].shape), -rates[of_scales]
        return order, rates

    def member(self, held: Ints, scale: Scale | None, rng: np.random.Generator) -> TunedMember:
        """The running mean of the parameters, from the round in which it did best on the ``held`` rows."""
        network, parameters, targets, least_sd = self.network, self._start(rng), self.y, 1.0
        if scale:
            lower, upper = map(scale.forward, self.column.edges(self.y))
            targets, least_sd = (lower + upper) / 2, max(0.2 * float(np.quantile(upper - lower, 0.1)), 1e-3)
        paces = np.sqrt(np.minimum(self.counts / _COMMON, 1))
        fixed = *(own.astype(np.float32) for own in (targets, self.weights, paces)), network.column_of_slot
        moments, features = np.zeros((2, len(parameters)), np.float32), self.features.take(held)
        scales, may_fade = (
            network.split(parameters).scales,
            [term.kind != "line" and term.scale < 1 for term in network.terms],
        )
        mean, best, error, losses = parameters, parameters.copy(), 1.0, [np.inf]
        for rows, rates in zip(*self._schedule(held, rng), strict=True):
            # The squared error counts as much as the likelihood, which alone neglects the rows that are hard.
            how = int(rng.integers(2**62)), _MASKED, 1 / error, math.log(least_sd)
            error = (
                kernel().tune(self.features, rows, rates, *fixed, how, parameters, *moments) / rows.size
                + 1e-7
            )
            mean = (mean + parameters) / 2
            forecast = averaged([TunedMember(network, mean, 1.0, scale)], self.column, features)
            losses.append(_loss(self.column, _scored(forecast, self.y[held]), self.weights[held]))
            best = mean if losses[-1] < min(losses[:-1]) else best
            if len(losses) - 1 - np.nanargmin(losses) >= _PATIENCE:
                break
            if len(losses) > _GRACE:
                scales[(np.maximum(scales, network.split(mean).scales) < _FADED) & may_fade] = -1
        own = network.split(best)
        own.table[own.scales[network.term_of_feature] <= 0] = 0
        # Half precision loses nothing that shows, and halves the file.
        return TunedMember(network, best.clip(-6e4, 6e4).astype(np.float16).astype(np.float32), 1.0, scale)

    def weighed(
        self, members: list[TunedMember], folds: list[Ints]
    ) -> tuple[list[TunedMember], float, float]:
        """The members with their scales' weights, the width that a pair needs, and the share of it that all need."""
        column, weights = self.column, self.weights[np.concatenate(folds)]

        def forecasts(groups: Iterable[Sequence[TunedMember]]) -> list[Any]:
            """Of each fold, by its own group."""
            parts = zip(groups, folds, strict=False)
            return [averaged(group, column, self.features.take(fold)) for group, fold in parts]

        def scored(found: list[Any]) -> Floats:
            return np.hstack([_scored(own, self.y[fold]) for own, fold in zip(found, folds, strict=True)])

        share = 0.5
        if self.scales[0] is not self.scales[1]:
            raw, logs = (scored(forecasts([own] for own in members[i::2])) for i in (0, 1))
            share = _share(column, raw, logs, weights)
        members = [
            replace(m, weight=(1 - share, share)[i % 2] * 2 / len(members)) for i, m in enumerate(members)
        ]
        if column.levels:
            return members, 1.0, 1.0
        by_pairs = forecasts(members[i : i + 2] for i in range(0, len(members), 2))
        # The held-out rows chose the scales and the round, and so flatter a pair. More pairs make up for that.
        width = _width(scored(by_pairs), weights) * (1 + (len(folds) == 1) / math.sqrt(len(weights)))
        # All the members together are wider than a pair by as much as they disagree, and err less by nearly as much.
        pair, whole = (
            np.hstack([own.variances() for own in found])
            for found in (by_pairs, forecasts([members] * len(folds)))
        )
        narrowing = float(np.clip(np.median(pair / whole), 0.6, 1)) ** 0.8
        return members, width ** (len(weights) / (len(weights) + _WIDTH_ROWS)), narrowing


def _scored(forecast: Forecast | LevelForecast, y: Floats) -> Floats:
    """(4, n): each row's error and likelihood, and the forecast's probabilities below its cell's two ends."""
    if isinstance(forecast, LevelForecast):
        likelihoods = forecast.probabilities[np.arange(len(y)), y.astype(np.intp)]
        return np.array([forecast.best() != y, likelihoods, likelihoods, likelihoods])
    column = forecast.column
    half = np.where(column.is_discrete(y), column.half, 1e-4 * column.spread)
    lower, upper = map(ndtr, forecast.scores(y, half))
    width = np.where(np.isin(y, column.spikes), 1, np.minimum(2 * half / column.spread, 1))
    return np.array([(forecast.mean() - y) / column.spread, (upper - lower) / width, lower, upper])


def _judged(ensemble: Ensemble, j: int, hidden: Floats, y: Floats) -> Floats:
    return _scored(ensemble.forecasts(hidden, [j], FOR_MEANS)[j], y)


def _loss(column: Column, scored: Floats, weights: Floats, likelihood: float = 0.5) -> float:
    """In nats a row. For a number, the ``likelihood`` has a share, and the log of the error the rest."""
    surprise = -np.average(np.log(scored[1] + _SURPRISE), weights=weights)
    error = np.log(np.average(scored[0] ** 2, weights=weights) + 1e-30) / 2
    return float(surprise if column.levels else likelihood * surprise + (1 - likelihood) * error)


def _share(column: Column, first: Floats, second: Floats, weights: Floats, lead: float = 0.0) -> float:
    """Of the second in a mixture of two forecasts: the mean of the shares, by how well each does."""
    shares = np.linspace(0, 1, 21)
    losses = np.array([_loss(column, first + share * (second - first), weights, 0.15) for share in shares])
    squares = np.square(first[0]) + np.square(second[0]) + 1e-30
    # Where a few rows make most of the error, they are all the evidence that there is.
    rows = len(weights) if column.levels else min(3 * squares.sum() ** 2 / (squares @ squares), len(weights))
    share = float(normalised((lead * shares - _KEENNESS * rows * losses)[None])[0] @ shares)
    return share if _LEAST_SHARE < share < 1 - _LEAST_SHARE else float(round(share))


def _width(scored: Floats, weights: Floats) -> float:
    """How wide the 90% intervals should have been, in normal scores. Ranks are spread evenly over their cells."""
    ranks = scored[2] + np.arange(1, len(weights) + 1) * 0.618034 % 1 * (scored[3] - scored[2])
    return float(np.clip(needed_width(ranks, weights), 0.5, 2))


def _plain_loss(column: Column, scored: Floats) -> float:
    return float(np.mean(0.1 - np.log(scored[1] + _SURPRISE) if column.levels else scored[0] ** 2))


def _importance(ensemble: Ensemble, j: int, rows: Floats, y: Floats) -> Floats:
    """How much shuffling each column adds to the loss. The rows are in random order, so the next one's cell serves."""
    (n, d), losses = rows.shape, list[float]()
    for chosen in np.array_split(np.eye(d, dtype=bool), min(d, math.ceil(n * d * d / _IMPORTANCE_CELLS))):
        shuffled = np.where(chosen[:, None], np.roll(rows, 1, axis=0), rows).reshape(-1, d)
        scored = _judged(ensemble, j, shuffled, np.tile(y[:n], len(chosen)))
        losses += [_plain_loss(ensemble.columns[j], part) for part in np.hsplit(scored, len(chosen))]
    # To shuffle the target's own column changes nothing.
    return np.asarray(np.maximum(np.divide(losses, losses[j] + 1e-12) - 1, 0))


def _figures(column: Column, scored: Floats, weights: Floats) -> dict[str, float]:
    errors, likelihoods, lower, upper = scored
    if column.levels:
        cells = {"log_loss": -np.log(likelihoods + 1e-6), "accuracy": 1 - errors}
    else:
        cells = {"rmse": np.square(errors * column.spread), "coverage": (upper >= 0.05) & (lower <= 0.95)}
    figures = {name: float(np.average(own, weights=weights[: len(errors)])) for name, own in cells.items()}
    return {"rows": len(errors)} | {name: x**0.5 if name == "rmse" else x for name, x in figures.items()}
