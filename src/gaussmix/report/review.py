"""One pass over a fit's rows, for a report: the clusters' sizes, a sample to draw, and the oddest rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Fitted
from gaussmix.inference.memberships import level_places
from gaussmix.models import Mixture, explain, gaps
from gaussmix.models.scoring import score
from gaussmix.sources.base import Block, Source
from gaussmix.stats import log_weights

MOST_ODD, MOST_DRAWN = 10, 5000
# A row counts as clearly placed if its cluster has at least this probability.
CLEAR = 0.9
_CELLS_AT_ONCE = 2**20
# Copies that a weighted row has in the sample, on average. With fewer, many light rows would be missing from it.
_COPIES = 3


class OddCell(NamedTuple):
    """The cell of a row that fits the others least, and what they would lead one to expect there.

    ``value`` is a pair for a cell that is known only to lie in an interval.
    """

    position: int
    column: int
    value: Any
    expected: Any
    tail: float
    cluster: int | None = None


@dataclass
class Review:
    """Blocks merge by addition. Sums over clusters are (k + 1,), with noise last.

    Attributes:
        sizes: The weight of the rows that each cluster is the most probable for.
        clear: How much of that is clearly placed.
        gaps: (d,) the missing cells of the rows that are used.
        drawn: A sample in proportion to the weights, with the columns asked for, and with its clusters as labels.
        odd: The oddest rows, with their clusters as labels, at ``positions``.
    """

    sizes: Floats
    clear: Floats
    gaps: Ints
    drawn: RowBlock
    odd: RowBlock
    positions: Ints
    surprises: Floats

    def __add__(self, later: Review) -> Review:
        surprises = np.r_[self.surprises, later.surprises]
        kept = _oddest(surprises)
        return Review(
            self.sizes + later.sizes,
            self.clear + later.clear,
            self.gaps + later.gaps,
            RowBlock.joined([self.drawn, later.drawn]),
            RowBlock.joined([self.odd, later.odd])[kept],
            np.r_[self.positions, later.positions][kept],
            surprises[kept],
        )


def _oddest(surprises: Floats) -> Ints:
    return np.argsort(-surprises, kind="stable")[:MOST_ODD]


def review(model: Fitted, source: Source, drawn: list[int]) -> Review:
    """``drawn`` are the columns that the sample keeps."""
    survey = source.survey
    wanted = min(MOST_DRAWN, survey.n_rows * (1 if survey.total == survey.n_rows else _COPIES))
    # The model's number for each of the source's codes. The last place serves the code of a gap.
    numbers = np.array([*(i for j in sorted(model._levels) for i in range(len(model._levels[j]))), np.nan])
    recoding = numbers[np.append(level_places(model, source), -1)]
    return source.reduce(partial(_of_block, model, recoding, drawn, wanted / survey.total))


def _of_block(model: Fitted, recoding: Floats, drawn: list[int], rate: float, block: Block) -> Review:
    def part(positions: Ints) -> Review:
        rows = block.rows.each(lambda field: block.backend.take(field, positions))
        rows, positions = rows[used := rows.used], block.start + positions[used]
        coded = np.empty((len(rows), model._d))
        coded[:, model._schema.numeric] = rows.values
        if model._levels:
            coded[:, sorted(model._levels)] = recoding[rows.codes]
        whole = replace(rows, values=coded, weights=None, codes=None, labels=None)
        clusters, certainty, surprises = _scored(model, whole)
        if rows.labels is not None:
            is_known = rows.labels >= 0
            clusters, certainty = np.where(is_known, rows.labels, clusters), np.maximum(certainty, is_known)
        weights, bins, whole = rows.frequencies, model.n_clusters + 1, replace(whole, labels=clusters)
        chances = np.random.default_rng(positions[:1]).random(len(rows))
        sample = np.arange(len(rows)).repeat((np.round(weights * rate, 9) + chances).astype(np.intp))
        return Review(
            np.bincount(clusters % bins, weights, bins).astype(float),
            np.bincount(clusters % bins, weights * (certainty >= CLEAR), bins).astype(float),
            np.isnan(coded).sum(axis=0),
            replace(whole, values=coded[:, drawn], errors=None, bounds=None)[sample],
            whole[odd := _oddest(surprises)],
            positions[odd],
            surprises[odd],
        )

    n, width = len(block.rows), model._d ** (1 if block.rows.errors is None else 2)
    step = _CELLS_AT_ONCE // (width + len(model)) + 1
    return reduce(add, (part(np.arange(start, min(start + step, n))) for start in range(0, n or 1, step)))


def _scored(model: Fitted, rows: RowBlock) -> tuple[Ints, Floats, Floats]:
    """Each row's likeliest cluster, the probability of that, and how far its log density is below the usual."""
    plain, joins = model._parts.scaled(rows)[0], model._parts.joins
    scores = score(plain, model._components, None, labels=True, posterior=bool(joins))
    # The noise's density is flat, and would make all far rows equally odd.
    surprises = _usual_density(model, plain) - scores.logpdf
    scores = model._noise.added_to(scores, plain) if model._noise else scores
    scores = joins.scores(scores) if joins else scores
    return scores.labels, scores.certainty, surprises


def _usual_density(model: Fitted, rows: RowBlock) -> Floats:
    """The log density to expect of rows with these gaps, errors and intervals, so that any two can be compared.

    It is that of the heaviest component's centre, less a half for each number and the entropy of each category.
    """
    usual, base = np.zeros(len(rows)), model._base
    if base is not None:
        centre, empty, bounds = base.means[base.weights.argmax()], np.isnan(rows.values), rows.bounds
        if bounds is not None:
            # An open interval is as likely as can be when it reaches far past the centre.
            j = bounds[..., 0].astype(np.intp)
            half = np.fmin((bounds[..., 2] - bounds[..., 1]) / 2, 10 * np.sqrt(np.diag(base.cov))[j])
            bounds = np.stack([bounds[..., 0], centre[j] - half, centre[j] + half], axis=-1)
        centred = RowBlock(np.where(empty, np.nan, centre), errors=rows.errors, bounds=bounds)
        usual += score(centred, base._components, None).logpdf - (~empty).sum(axis=1) / 2
    if rows.codes is not None:
        table = model._probabilities
        terms = model.weights @ (table * np.where(table > 0, log_weights(table), 0))
        usual += (rows.codes >= 0) @ np.array([terms[span].sum() for span in model._schema.spans.values()])
    return usual


def blamed(model: Fitted, found: Review) -> list[OddCell]:
    model = model._with(noise=None)
    return [
        _blame(model, found.odd[[i]], position)
        for i, position in enumerate(found.positions.tolist())
        if not np.isnan(found.odd.values[i]).all()
    ]


def _blame(model: Any, row: RowBlock, position: int) -> OddCell:
    levels, cells, ends = model._levels, row.values.copy(), {}
    model = model._like(model._parts.at(row)) if model._parts.designs else model
    model = model if row.errors is None else _as_measured(model, row.errors[0])
    numeric = model._schema.numeric

    def expected(columns: list[int]) -> Any:
        blank = np.where(np.isin(range(model._d), columns), np.nan, cells)
        return gaps.filled(model._parts, RowBlock(blank), with_variances=False)[0][0, columns]

    if row.bounds is not None:
        # An interval is only as odd as its most ordinary value.
        ends = {numeric[int(j)]: (low, high) for j, low, high in row.bounds[0].tolist() if j >= 0}
        cells[0, list(ends)] = expected(list(ends)).clip(*np.reshape(list(ends.values()), (-1, 2)).T)
    tails = explain.tails(model._parts, RowBlock(cells))[0]
    j = _least(tails, cells[0], model)
    value, usual = float(cells[0, j]), float(expected([j])[0])
    shown = (levels[j][int(value)], levels[j][int(usual)]) if j in levels else (ends.get(j, value), usual)
    return OddCell(position, j, shown[0], shown[1], float(tails[j]), int(row.labels[0]))


def _least(tails: Floats, cells: Floats, model: Fitted) -> int:
    """One wild cell makes the others odd too, and all their tails may be 0. It is the one that is odd by itself."""
    suspects, base = np.flatnonzero(tails <= max(float(np.nanmin(tails)), 1e-300)), model._base
    numeric = model._schema.numeric
    if len(suspects) == 1 or base is None:
        return int(suspects[0])
    values = model._parts.scaled(RowBlock(cells[None]))[0].values[0]
    distances = np.zeros(model._d)
    distances[numeric] = (np.abs(values - base.means) / np.sqrt(base._covariances.variances)).min(axis=0)
    return int(suspects[distances[suspects].argmax()])


def _as_measured(model: Fitted, errors: Floats) -> Fitted:
    """The distribution of rows that have this error."""
    base = model._base
    assert base is not None
    wider = Mixture(base.weights, base.means, base.covs + (np.diag(errors) if errors.ndim == 1 else errors))
    return model._with(numbers=wider._parts.numbers)
