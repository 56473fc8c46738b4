"""Notice a row that sums up the others. Fitted as data, it would take a component for itself."""

import numpy as np
import pyarrow.compute as pc

from gaussmix._types import Rows
from gaussmix.data.arrow import is_text
from gaussmix.errors import InputError
from gaussmix.files.numbers import STATISTIC, TOTAL
from gaussmix.files.records import quoted
from gaussmix.files.table import Batch, Kind, Table

_LAST_ROWS = 4


class TotalsWatch:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._sums: dict[int, float] = {}
        self._count = 0
        self._last: tuple[Batch, list[int], Rows] | None = None

    def see(self, batch: Batch, positions: list[int], rows: Rows) -> None:
        """Take the next batch, with the numbers of these columns."""
        if not len(batch):
            return
        # The label may stand in a column of years or ids that was left out.
        used = set(positions)
        for j in (j for j, cells in batch.columns.items() if j not in used and is_text(cells.type)):
            if (row := pc.index(pc.match_substring_regex(batch.columns[j], TOTAL), True).as_py()) >= 0:
                raise _labelled(batch, row, j)
        with np.errstate(over="ignore", invalid="ignore"):
            for j, total in dict(zip(positions, np.nansum(rows, axis=0).tolist(), strict=True)).items():
                self._sums[j] = self._sums.get(j, 0.0) + total
        self._count += len(batch)
        self._last = batch, positions, rows

    def finish(self) -> None:
        """Look at the last few rows that have any value."""
        if self._last is None:
            return
        batch, positions, rows = self._last
        last = np.flatnonzero(~np.isnan(rows).all(axis=1))[-_LAST_ROWS:]
        # "Mean" may be an ordinary value, so it counts only once, at the end.
        for j, cells in batch.columns.items():
            if self._table.kinds[j] not in (Kind.LABELS, Kind.INDEX) or not is_text(cells.type):
                continue
            found = np.flatnonzero(pc.match_substring_regex(cells, STATISTIC).to_numpy())
            if len(found) == 1 and found[0] in last and self._count > 5 * _LAST_ROWS:
                raise _labelled(batch, int(found[0]), j)
        above = np.array([self._sums[j] for j in positions])
        for row in last[::-1]:
            with np.errstate(over="ignore", invalid="ignore"):
                above -= np.nan_to_num(rows[row])
                if self._count - len(rows) + row >= 5 and (column := _summed(rows, row, above)) is not None:
                    raise _refusal(batch, row, positions[column], "it is the sum of the rows above")


def _summed(rows: Rows, row: int, above: Rows) -> int | None:
    """A column in which this row is the sum of those above, if most are, and not by chance."""
    values = rows[row]
    equal = np.abs(values - above) <= 1e-3 * np.abs(above)
    # In a column of zeros with two ones, the second is also the sum of what lies above it.
    telling = equal & (np.abs(values) > 2 * np.abs(np.nan_to_num(rows[:row])).max(axis=0, initial=0))
    if telling.any() and 2 * equal.sum() >= np.count_nonzero(~np.isnan(values)):
        return int(telling.argmax())
    return None


def _labelled(batch: Batch, row: int, position: int) -> ValueError:
    return _refusal(batch, row, position, f"it says {quoted(batch.columns[position][row].as_py())}")


def _refusal(batch: Batch, row: int, position: int, reason: str) -> ValueError:
    return InputError(
        f"{batch.where(row, position)}: this looks like a totals row, since {reason}.",
        "Leave it out with {skip_lines}.",
        "Or use it with {keep_totals}.",
        skip_lines=batch.lines(row),
        keep_totals=True,
    )
