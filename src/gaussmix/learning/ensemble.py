"""The average of the members, on rows of numbers. NaN is a gap, and −1 a level that is not known."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.data import Column
from gaussmix.learning.calibration import Calibration
from gaussmix.learning.forecasts import Forecast, LevelForecast, Normals
from gaussmix.learning.members import chain
from gaussmix.learning.members.member import Member, Pairs
from gaussmix.learning.members.scales import Scale
from gaussmix.learning.members.views import ViewRows
from gaussmix.learning.tuned import Tuned
from gaussmix.models.algebra.drawing import choose_components

# The least share of the likeliest component's that counts: for a mean, and for a tail.
FOR_MEANS, FOR_TAILS = 2e-2, 1e-5
_BLOCK_CELLS, _MOST_BLOCK_ROWS = 2**23, 4096
# Of the reserve, this much goes to levels that were never seen.
_UNKNOWN_SHARE = 0.1
# Given a member and rows in its view, the components that matter for each column.
_Question = Callable[[Member, ViewRows], Callable[[int], Pairs]]


@dataclass(frozen=True)
class Ensemble:
    """Members' conditionals are averaged, so that one view's high density cannot silence the others.

    Attributes:
        weights: (members,). Their weights in the density.
        draw_weights: (members,). Their weights in draws.
        column_weights: (columns, members). Their weights in what is said of one column.
        reserve: The probability kept for rows unlike any seen. Their cells are independent, with Cauchy tails.
        halves: Members that were each fitted to half the rows, and that serve only to fill gaps with draws.
        n_rows: How many distinct rows the members were fitted to, or 0 to take them as certain.
        tuned: For some columns, members that were tuned to predict them. A target may have a second set.
    """

    columns: Sequence[Column]
    members: Sequence[Member]
    weights: Floats
    draw_weights: Floats
    column_weights: Floats
    calibration: Calibration
    reserve: float
    halves: Sequence[Member] = ()
    n_rows: int = 0
    tuned: Sequence[Tuned] = ()

    @staticmethod
    def of(columns: Sequence[Column], members: Sequence[Member]) -> "Ensemble":
        """Their plain average."""
        even, d = np.full(len(members), 1 / len(members)), len(columns)
        return Ensemble(
            columns, members, even, even, np.tile(even, (d, 1)), Calibration.of_widths(np.ones(d)), 1e-300
        )

    def of_columns(self, kept: list[int]) -> "Ensemble":
        """The marginal, which holds nothing of the other columns. ``kept`` ascends."""
        views = {member.view.name: member.view.of_columns(kept) for member in (*self.members, *self.halves)}
        members, halves = (
            [member.of_columns(views[member.view.name], kept) for member in own]
            for own in (self.members, self.halves)
        )
        return replace(
            self,
            columns=[self.columns[j] for j in kept],
            members=members,
            halves=halves,
            column_weights=self.column_weights[kept],
            calibration=self.calibration.of_columns(kept),
            tuned=[own.of_columns(kept) for own in self.tuned if own.column in kept],
        )

    def without(self, absent: Iterable[int]) -> "Ensemble":
        """For rows in which these columns are not given, which is not the same as a gap in them."""
        absent = set(absent)
        return replace(self, tuned=[replace(own, absent=tuple(absent - {own.column})) for own in self.tuned])

    def replicates(self, count: int, rng: np.random.Generator) -> list["Ensemble"]:
        """Models that differ from each other as much as the rows leave in doubt, for multiple imputation."""
        if self.halves:
            members = [self.halves[i] for i in np.resize(rng.permutation(len(self.halves)), count).tolist()]
        elif self.n_rows:
            chosen = choose_components(self.draw_weights, rng.random(count))
            members = [self.members[i].perturbed(self.n_rows, rng) for i in chosen.tolist()]
        else:
            return [self] * count
        return [replace(self.of(self.columns, [member]), calibration=self.calibration) for member in members]

    def blocks(self, n: int, columns: int = 0) -> list[slice]:
        """Parts of the rows whose work arrays stay small, even with every component in so many forecasts."""
        sizes = [member.means.shape for member in self.members]
        cells = max(max(k * d for k, d in sizes), columns * sum(k for k, _ in sizes))
        step = min(_MOST_BLOCK_ROWS, max(16, _BLOCK_CELLS // cells))
        return [slice(start, start + step) for start in range(0, n, step)]

    def forecasts(
        self, rows: Floats, columns: Sequence[int], least: float
    ) -> dict[int, Forecast | LevelForecast]:
        """Of those of some columns that have gaps, each for the rows in which it is one."""
        rows = rows[np.isnan(rows[:, columns]).any(axis=1)]
        gaps, doubts = np.isnan(rows), self.calibration.doubts(rows)

        def of_gaps(member: Member, seen: ViewRows) -> Callable[[int], Pairs]:
            parts = member.parts(seen, least)
            return lambda _: parts

        found = self._with_tuned(rows, gaps, columns, of_gaps)
        if (doubt := doubts.max(axis=1)).any():
            believed = np.where(doubts > 0, np.nan, rows)
            for j, other in self._with_tuned(believed, gaps & (doubt[:, None] > 0), columns, of_gaps).items():
                found[j] = found[j].mixed(other, doubt[gaps[:, j]])
        return found

    def left_out(
        self, rows: Floats, columns: Sequence[int], least: float
    ) -> dict[int, Forecast | LevelForecast]:
        """Of some columns, each for the rows that have a known value in it, given their other cells."""
        return self._with_tuned(
            rows, self._known(rows), columns, lambda member, own: member.left_out(own, least)
        )

    def _known(self, rows: Floats) -> Mask:
        return rows >= [0 if column.levels else -np.inf for column in self.columns]

    def _with_tuned(
        self, rows: Floats, asked: Mask, columns: Sequence[int], ask: _Question
    ) -> dict[int, Forecast | LevelForecast]:
        """Of the cells in some columns that are ``asked`` about."""
        untuned, handed_on, layers = np.zeros(rows.shape, bool), np.ones(rows.shape), []
        untuned[:, columns] = asked[:, columns]
        for tuned in self.tuned:
            if (own := untuned[:, (j := tuned.column)].copy()).any():
                kept = tuned.kept(rows[own])
                rest = (1 - tuned.share * kept * handed_on[own, j]).round(9)
                # A column's second set of members bids only for what the first gave up for lack of inputs.
                untuned[own, j], handed_on[own, j] = rest > 0, np.minimum((1 - kept) / (rest + 1e-12), 1)
                if tuned.members and (rest < 1).any():
                    layers.append(
                        (j, tuned.forecast(self.columns[j], rows[own], self.calibration.flare), rest)
                    )
        needed = untuned.any(axis=1)
        found = dict(self._averaged(rows[needed], untuned[needed], ask))
        for j, forecast, rest in reversed(layers):
            found[j] = forecast.mixed(found[j], rest) if rest.any() else forecast
        return {j: found[j] for j in columns if j in found}

    def _averaged(
        self, rows: Floats, asked: Mask, ask: _Question
    ) -> Iterator[tuple[int, Forecast | LevelForecast]]:
        """What the untuned members say."""
        columns = np.flatnonzero(asked.any(axis=0)).tolist()
        lines: dict[int, list[tuple[Scale, Normals]]] = {j: [] for j in columns if not self.columns[j].levels}
        levels = {
            j: np.zeros((asked[:, j].sum(), len(self.columns[j].levels))) for j in columns if j not in lines
        }
        used = np.flatnonzero(self.column_weights[columns].any(axis=0)).tolist()
        for view in {id(self.members[i].view): self.members[i].view for i in used}.values():
            seen, terms = view.see(rows), dict[int, list[Normals]]()
            for i in (i for i in used if self.members[i].view is view):
                member, weights = self.members[i], self.column_weights[:, i]
                parts = ask(member, seen)
                for j in (j for j in columns if weights[j]):
                    if j in lines:
                        terms.setdefault(j, []).append(Normals.of(parts(j), view, j, asked[:, j], weights[j]))
                    else:
                        found = member.class_probabilities(parts(j), j, asked[:, j])
                        levels[j] += weights[j] * chain.level_probabilities(view, j, found)
            for j, listed in terms.items():
                lines[j].append((view.scales[j], Normals(*map(np.concatenate, zip(*listed, strict=True)))))
        yield from ((j, LevelForecast(self.columns[j], own)) for j, own in levels.items())
        n_known = (~np.isnan(rows)).sum(axis=1)
        for j, views in lines.items():
            n_given = (n_known - ~np.isnan(rows[:, j]))[asked[:, j]]
            plain = Forecast(self.columns[j], np.ones(len(n_given)), self.calibration.flare, views)
            yield j, plain._replace(widths=self.calibration.row_widths(j, n_given, plain.variances()))

    def predicted(self, rows: Floats, columns: Sequence[int]) -> Floats:
        """The rows, with the gaps of some columns set to the likeliest level or the value nearest the mean."""
        filled, gaps = rows.copy(), np.isnan(rows)
        for j, forecast in self.forecasts(rows, columns, FOR_MEANS).items():
            filled[gaps[:, j], j] = forecast.best()
        return filled

    def log_density(self, rows: Floats, given: Floats) -> Floats:
        """Of the cells of ``rows`` given those of ``given``. A new level is a gap, times the chance of one."""
        novel = np.array([column.novel for column in self.columns])
        new, doubts = (rows < 0) & (novel > 0), self.calibration.doubts(given)
        of_novelty = np.log(np.where(new, novel, 1)).sum(axis=1)
        rows = np.where(new, np.nan, rows)
        possible = np.all([c.is_possible(x) for c, x in zip(self.columns, rows.T, strict=True)], axis=0)
        total = math.log(self.reserve) + sum(map(self._reserved, self.columns, rows.T), np.zeros(len(rows)))
        doubt = doubts.max(axis=1)
        for shares, believed in (1 - doubt, given), (doubt, np.where(doubts > 0, np.nan, given)):
            own = np.flatnonzero(possible & (shares > 0))
            for i in np.flatnonzero(self.weights * len(own)).tolist():
                logs = chain.log_density(self.members[i], rows[own], believed[own])
                logs += np.log(self.weights[i] * shares[own] * (1 - self.reserve))
                total[own] = np.logaddexp(total[own], logs)
        return np.asarray(np.where(np.isnan(rows).all(axis=1), 0.0, total) + of_novelty)

    def forecast_density(self, rows: Floats, given: Floats) -> Floats:
        """The same from the calibrated forecasts, a column at a time, so that it agrees with their quantiles."""
        total, given = np.zeros(len(rows)), given.copy()
        for j in np.flatnonzero(~np.isnan(rows).all(axis=0)).tolist():
            column, own = self.columns[j], ~np.isnan(rows[:, j])
            x, forecast = rows[own, j], self.forecasts(given[own], [j], FOR_TAILS)[j]
            logs = np.where(
                column.is_possible(x),
                forecast.log_density(x),
                math.log(column.novel) if column.novel else -np.inf,
            )
            total[own] += np.logaddexp(
                logs + math.log1p(-self.reserve), math.log(self.reserve) + self._reserved(column, x)
            )
            given[:, j] = rows[:, j]
        return total

    def _reserved(self, column: Column, x: Floats) -> Floats:
        if column.levels:
            unknown = _UNKNOWN_SHARE
            shares = np.append(np.multiply(column.shares, 1 - unknown), unknown)
            logs = np.log(shares)[np.nan_to_num(x).astype(np.intp)]
        else:
            spread = max(column.spread, 2 * column.step)
            logs = np.log(spread / np.pi) - 2 * np.log(np.hypot(spread, x - column.centre))
            logs += math.log(column.step) - column.log_unit if column.step else 0
        return np.where(np.isnan(x), 0.0, logs)

    def tail_probabilities(self, rows: Floats, columns: Sequence[int]) -> Floats:
        """(n, columns): of each cell given the rest of its row. For a level, that of all levels no likelier."""
        tails, wild = self._tails(rows, columns), self.calibration.doubts(rows) > 0
        # A wild cell would make its neighbours look impossible too.
        if len(again := np.flatnonzero(wild.any(axis=1))):
            tails[again] = np.fmax(tails[again], self._tails(np.where(wild, np.nan, rows)[again], columns))
        return tails

    def _tails(self, rows: Floats, columns: Sequence[int]) -> Floats:
        tails, seen = np.where(np.isnan(rows), np.nan, 0.0), self._known(rows)
        for j, forecast in self.left_out(rows, columns, FOR_TAILS).items():
            tails[seen[:, j], j] = forecast.tails(rows[seen[:, j], j])
        return np.column_stack(
            [self._with_reserve(self.columns[j], rows[:, j], tails[:, j]) for j in columns]
        )

    def _with_reserve(self, column: Column, x: Floats, tails: Floats) -> Floats:
        """Of cells that all look impossible, the reserve shows which is farthest out."""
        if column.levels:
            reserved = np.array(column.shares)[np.nan_to_num(x).astype(np.intp)]
        else:
            reserved = np.arctan2(column.spread, np.abs(x - column.centre)) * 2 / np.pi
        possible = column.is_possible(x)
        tails = np.minimum(
            possible * tails + self.reserve * reserved * np.where(possible, 1, self.reserve), 1
        )
        return np.where(possible | (not column.novel), tails, column.novel)

    def draw(self, given: Floats, rng: np.random.Generator) -> Floats:
        """The rows, with every gap drawn."""
        rows, chosen = given.copy(), choose_components(self.draw_weights, rng.random(len(given)))
        if (doubts := self.calibration.doubts(given)).any():
            rows[doubts > rng.random((len(rows), 1))] = np.nan
        for i in np.unique(chosen).tolist():
            own = np.flatnonzero(chosen == i)
            for block in self.blocks(len(own)):
                rows[own[block]] = chain.draw(self.members[i], rows[own[block]], rng)
        # A row's only gap is drawn from the same forecast that gives its quantiles.
        for j in sorted({own.column for own in self.tuned if own.members}):
            own = np.flatnonzero(np.isnan(given[:, j]) & (np.isnan(given).sum(axis=1) == 1))
            for block in self.blocks(len(own), 1):
                rows[own[block], j] = self.forecasts(given[own[block]], [j], FOR_TAILS)[j].draw(rng)
        return np.where(doubts > 0, given, rows)
