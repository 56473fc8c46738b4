"""The average of the members, on rows of numbers. NaN is a gap, and −1 a level that is not known."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.data import Column
from gaussmix.learning.calibration import Calibration
from gaussmix.learning.forecasts import Forecast, LevelForecast, Normals
from gaussmix.learning.members import chain
from gaussmix.learning.members.member import Member, Parts
from gaussmix.learning.members.scales import Scale
from gaussmix.learning.members.views import Seen, View
from gaussmix.models.algebra.drawing import choose_components

# The least share of the likeliest component's that counts: for a mean, and for a tail.
FOR_MEANS, FOR_TAILS = 2e-2, 1e-5
_BLOCK_CELLS, _MOST_BLOCK_ROWS = 2**23, 4096
# Of the reserve, this much goes to levels that were never seen.
_UNKNOWN_SHARE = 0.1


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
        )

    def replicates(self, count: int, rng: np.random.Generator) -> list["Ensemble"]:
        """Models that differ from each other as much as the rows leave in doubt, for multiple imputation."""
        if self.halves:
            members = [self.halves[i] for i in np.resize(rng.permutation(len(self.halves)), count)]
        elif self.n_rows:
            chosen = choose_components(self.draw_weights, rng.random(count))
            members = [self.members[i].perturbed(self.n_rows, rng) for i in chosen]
        else:
            return [self] * count
        return [replace(self.of(self.columns, [member]), calibration=self.calibration) for member in members]

    def blocks(self, n: int, columns: int = 0) -> list[slice]:
        """Parts of the rows whose work arrays stay small, even with every component in so many forecasts."""
        sizes = [member.means.shape for member in self.members]
        cells = max(max(k * d for k, d in sizes), columns * sum(k for k, _ in sizes))
        step = min(_MOST_BLOCK_ROWS, max(16, _BLOCK_CELLS // cells))
        return [slice(start, start + step) for start in range(0, n, step)]

    def _by_view(self, rows: Floats, wanted: Mask) -> Iterator[tuple[View, Seen, list[int]]]:
        for view in {id(member.view): member.view for member in self.members}.values():
            if own := [i for i in np.flatnonzero(wanted).tolist() if self.members[i].view is view]:
                yield view, view.see(rows), own

    def forecasts(
        self, rows: Floats, columns: Sequence[int], least: float
    ) -> dict[int, Forecast | LevelForecast]:
        """Of some columns, each for the rows in which it is a gap."""
        rows = rows[np.isnan(rows[:, columns]).any(axis=1)]
        copies = self.calibration.hedged(rows)

        def of_gaps(member: Member, seen: Seen) -> Callable[[int], Parts]:
            parts = member.parts(seen, least)
            parts = parts._replace(
                rows=copies.origins[parts.rows], shares=parts.shares * copies.shares[parts.rows]
            )
            return lambda _: parts

        return self._averaged(copies.rows, np.isnan(rows), columns, of_gaps)

    def _averaged(
        self,
        rows: Floats,
        gaps: Mask,
        columns: Sequence[int],
        ask: Callable[[Member, Seen], Callable[[int], Parts]],
    ) -> dict[int, Forecast | LevelForecast]:
        """``gaps`` marks the cells that are asked about, in the rows that the parts name."""
        lines: dict[int, list[tuple[Scale, Normals]]] = {j: [] for j in columns if not self.columns[j].levels}
        levels = {
            j: np.zeros((gaps[:, j].sum(), len(self.columns[j].levels))) for j in columns if j not in lines
        }
        for view, seen, own in self._by_view(rows, self.column_weights[list(columns)].sum(axis=0) > 0):
            terms: dict[int, list[Normals]] = {}
            for i in own:
                member, weights = self.members[i], self.column_weights[:, i]
                parts = ask(member, seen)
                for j in (j for j in columns if weights[j]):
                    if j in lines:
                        terms.setdefault(j, []).append(Normals.of(parts(j), view, j, gaps[:, j], weights[j]))
                    else:
                        found = member.class_probabilities(parts(j), j, gaps[:, j])
                        levels[j] += weights[j] * chain.level_probabilities(view, j, found)
            for j, listed in terms.items():
                lines[j].append((view.scales[j], Normals(*map(np.concatenate, zip(*listed, strict=True)))))
        known = ~np.isnan(rows[: len(gaps)])
        n_given = known.sum(axis=1)

        def calibrated(j: int) -> Forecast:
            own = gaps[:, j]
            variances = sum(normals.variances(int(own.sum())) for _, normals in lines[j])
            widths = self.calibration.row_widths(j, n_given[own] - known[own, j], np.asarray(variances))
            return Forecast(self.columns[j], widths, self.calibration.flare, lines[j])

        return {
            j: calibrated(j) if j in lines else LevelForecast(self.columns[j], levels[j]) for j in columns
        }

    def predicted(self, rows: Floats, columns: Sequence[int]) -> Floats:
        """The rows, with the gaps of some columns set to the likeliest level or the value nearest the mean."""
        filled, gaps = rows.copy(), np.isnan(rows)
        for j, forecast in self.forecasts(rows, [j for j in columns if gaps[:, j].any()], FOR_MEANS).items():
            filled[gaps[:, j], j] = forecast.best()
        return filled

    def log_density(self, rows: Floats, given: Floats) -> Floats:
        """Of the cells of ``rows`` given those of ``given``. A new level is a gap, times the chance of one."""
        novel = np.array([column.novel for column in self.columns])
        new, copies = (rows < 0) & (novel > 0), self.calibration.hedged(given)
        of_novelty = np.log(np.where(new, novel, 1)).sum(axis=1)
        rows = np.where(new, np.nan, rows)
        possible = np.all([c.is_possible(x) for c, x in zip(self.columns, rows.T, strict=True)], axis=0)
        total = math.log(self.reserve) + sum(map(self._reserved, self.columns, rows.T), np.zeros(len(rows)))
        own = np.flatnonzero(possible[copies.origins] & (copies.shares > 0))
        origins, shares = copies.origins[own], copies.shares[own] * (1 - self.reserve)
        for i in np.flatnonzero(self.weights * len(own)).tolist():
            logs = chain.log_density(self.members[i], rows[origins], copies.rows[own])
            np.logaddexp.at(total, origins, logs + np.log(self.weights[i] * shares))
        return np.asarray(np.where(np.isnan(rows).all(axis=1), 0.0, total) + of_novelty)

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
        tails = np.full(rows.shape, np.nan)
        seen = ~np.isnan(rows) & ((rows >= 0) | [not column.levels for column in self.columns])
        asked = [j for j in columns if seen[:, j].any()]
        found = self._averaged(rows, seen, asked, lambda member, own: member.left_out(own, FOR_TAILS))
        for j in columns:
            tails[~np.isnan(rows[:, j]), j] = 0
        for j in asked:
            tails[seen[:, j], j] = found[j].tails(rows[seen[:, j], j])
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
        return np.where(doubts > 0, given, rows)
