"""Some columns of a learned table as a function of the others, for many rows."""

from collections.abc import Callable, Iterable
from typing import Any, NoReturn, cast

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import ColumnKey, Floats, Seed
from gaussmix.errors import require_memory
from gaussmix.learning.ensemble import FOR_TAILS
from gaussmix.learning.forecasts import LevelForecast
from gaussmix.learning.scope import Scope
from gaussmix.models import Model, checks
from gaussmix.models.conditional import ConditionalFront

NO_GRADIENT = "A learned table's density has steps, spikes and levels, and so no gradient. Use gaussmix.fit."


@stored
class TableConditional(ConditionalFront):
    """The free columns given the others. Get one from ``model.conditional(given)``.

    X is a table that has the given columns, or an (n, given) array. Its gaps are marginalised out.
    Means and quantiles are of the ``numeric`` free columns, with dates as seconds since 1970. A quantile is a value
    that its column can hold. The mean of a count need not be whole; ``predict`` gives one that is.

    >>> import gaussmix as gx
    >>> model = gx.learn({"day": ["work", "rest"] * 50, "calls": [9, 0, 11, 1] * 25})
    >>> model.conditional("day").quantile({"day": ["rest"]}, [0.1, 0.9])
    array([[[0., 1.]]])
    """

    def __init__(self, model: Model, scope: Scope, given: ColumnKey | Iterable[ColumnKey]) -> None:
        self._model = model
        self._given = scope._replace(shown=scope.positions(given))
        if not self._given.shown:
            raise ValueError("A conditional needs a given column. List at least one.")
        free = scope.without(self._given.shown)
        self._ensemble = scope.ensemble.without(free.shown)
        self._free = free._replace(ensemble=self._ensemble)
        self.given, self.free = (tuple(column.name for column in own.columns) for own in (self._given, free))
        self.numeric = tuple(column.name for column in free.columns if column.is_numeric)

    def _state(self) -> dict[str, Any]:
        return {"model": self._model, "given": self.given}

    @staticmethod
    def _from_state(record: dict[str, Any]) -> Any:
        return record["model"].conditional(record["given"])

    def _map(self, rows: Floats, compute: Callable[[Floats], Floats]) -> Floats:
        return self._given.in_blocks(lambda part: compute(self._given.widened(part)), rows, len(self.free))

    def _answer(self, X: Any, ask: Callable[[Any], Floats], shape: tuple[int, ...] = ()) -> Floats:
        ensemble, numeric = self._ensemble, self._free.positions(self.numeric)
        if not numeric:
            raise ValueError("No free column holds numbers. Ask for probabilities, or for predict.")

        def answers(rows: Floats) -> Floats:
            return np.stack(list(map(ask, ensemble.forecasts(rows, numeric, FOR_TAILS).values())), axis=1)

        return self._map(self._given.match(X).rows, answers)

    def probabilities(self, X: Any, column: ColumnKey) -> Floats:
        """Of a free column's levels, in the order of ``model.levels[column]``: (n, levels)."""
        (j,) = self._free.positions([column])
        if not self._ensemble.columns[j].levels:
            raise ValueError(
                f"Column {column!r} has no levels. Ask for its quantiles, or learn it as 'categorical'."
            )
        rows = self._given.match(X).rows
        size = 8.0 * len(rows) * len(self._ensemble.columns[j].levels)
        require_memory(size, "The result", "Take the rows a part at a time.")
        return self._map(
            rows,
            lambda part: cast(LevelForecast, self._ensemble.forecasts(part, [j], FOR_TAILS)[j]).probabilities,
        )

    def predict(self, X: Any) -> Any:
        """The free columns as a table like X, with the values that ``impute`` would give."""
        frame, rows = self._given.match(X)
        return self._free.schema.decode(self._map(rows, self._free.completed), like=frame)

    def _column(self, X: Any, j: int) -> Any:
        """One free column's means, or its likeliest levels or dates, as a column of X's kind."""
        column, ensemble = self._ensemble.columns[j], self._ensemble
        is_amount = not (column.levels or column.dates)

        def filled(rows: Floats) -> Floats:
            rows, gaps = rows.copy(), np.isnan(rows[:, j])
            if gaps.any():
                forecast = ensemble.forecasts(rows, [j], FOR_TAILS)[j]
                rows[gaps, j] = forecast.mean() if is_amount else forecast.best()
            return rows

        (frame, rows), rules = self._given.match(X), self._free.chain.rules
        x = self._map(rows, lambda part: rules.completed(part, filled)[:, [j]])
        schema = self._free._replace(shown=[j]).schema
        table = frame.like({column.name: x[:, 0]}) if is_amount else schema.decode(x, like=frame)
        if frame.container == "dicts":
            return [row[column.name] for row in table]
        return table[:, 0] if frame.container == "numpy" else table[column.name]

    def sample(self, X: Any, seed: Seed = None) -> Any:
        """One draw of the free columns for each row, as a table like X."""
        frame, rows = self._given.match(X)
        drawn = self._free.drawn(self._given.widened(rows), checks.generator(seed))
        return self._free.schema.decode(drawn[:, self._free.shown], like=frame)

    def logpdf(self, X: Any, Y: Any) -> Floats:
        """The log density of each row of Y, the free columns, given its row of X: (n,). Either may be one row."""
        x, y = self._given.match(X).rows, self._free.match(Y, warns=False).rows
        n, a = self._paired(x, y), x.shape[1]
        both = np.hstack([np.broadcast_to(part, (n, part.shape[1])) for part in (x, y)])
        return self._free.in_blocks(
            lambda part: self._free.log_density(part[:, a:], self._given.widened(part[:, :a])), both, 1
        )

    def grad_logpdf(self, X: Any, Y: Any) -> NoReturn:
        """Refused: the density is not smooth in the row."""
        raise ValueError(NO_GRADIENT)
