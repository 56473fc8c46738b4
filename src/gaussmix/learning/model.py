"""The model that ``learn`` returns: tables in, tables out."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NoReturn, Self

import numpy as np

from gaussmix._types import ColumnKey, Floats, Seed
from gaussmix.backends.threads import single_threaded_blas
from gaussmix.data import Column, Schema, listing
from gaussmix.data.frames import CONTAINERS
from gaussmix.data.reading import frame_for
from gaussmix.data.vectors import as_vector
from gaussmix.errors import require_memory
from gaussmix.learning import record, summary
from gaussmix.learning.conditional import NO_GRADIENT, TableConditional
from gaussmix.learning.outliers import N_DRAWS, OutlierScore
from gaussmix.learning.scope import Matched, Scope
from gaussmix.models import checks
from gaussmix.models.model import Model, row_wise
from gaussmix.models.model_file import Fields
from gaussmix.sources.batches import in_memory


class TableModel(Model):
    """A distribution over the rows of a table, with each column in its own type. Get one from :func:`learn`.

    X is a table with the model's columns, and any others. Its gaps are marginalised out.

    >>> import gaussmix as gx
    >>> model = gx.learn({"day": ["work", "rest"] * 50, "calls": [9, 0, 11, 1] * 25})
    >>> model.impute({"day": [None], "calls": [10]})["day"].tolist()
    ['work']
    """

    _scope: Scope
    _schema: Schema

    def __init__(self, scope: Scope) -> None:
        names = tuple(column.name for column in scope.columns)
        vars(self).update(_scope=scope, _schema=scope.schema, _names=names, _d=len(names))

    @property
    def _columns(self) -> Sequence[Column]:
        return self._scope.columns

    @property
    def kinds(self) -> dict[str, str]:
        """Each column's kind. ``summary`` adds its bounds and spikes."""
        return {column.name: column.kind for column in self._columns}

    @property
    def levels(self) -> dict[ColumnKey, tuple[Any, ...]]:
        """The values of each categorical, boolean or constant column, in the order of their probabilities."""
        return {c.name: c.values for c in self._columns if c.levels}

    @property
    def targets(self) -> tuple[str, ...]:
        """The columns that ``learn`` was told to spend its effort on."""
        scope = self._scope
        own = [tuned.column for tuned in scope.ensemble.tuned if tuned.is_target]
        return tuple(scope.ensemble.columns[j].name for j in own if j in scope.shown)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed or left out, a sentence each."""
        return self._scope.origin.notes

    @property
    def n_rows(self) -> int:
        """How many rows the learned table had."""
        return self._scope.origin.n_rows

    @row_wise
    def logpdf(self, X: Any) -> Any:
        """The log density of each row: (n,). Levels, counts and spikes have probabilities.

        It depends on the units and on the row's gaps. To rank rows, use ``outlier_score``.
        """
        scope = self._scope
        rows = scope.match(X, warns=False).rows
        return scope.in_blocks(lambda part: scope.log_density(part, scope.given(len(part))), rows)

    @row_wise
    def outlier_score(self, X: Any) -> Any:
        """How odd each row is: (n,). A typical row scores about 0, and fewer than 1 in 100 score above 2.

        It does not depend on the units. Rows with different gaps compare, and so do learned rows and new ones.
        """
        return self._outlier_scores(self._scope.match(X, warns=False).rows)

    def _outlier_scores(self, rows: Floats) -> Floats:
        return self._scope.in_blocks(self._outliers, rows)

    @cached_property
    def _outliers(self) -> OutlierScore:
        draws = self._scope.draw(np.full((N_DRAWS, self._d), np.nan), np.random.default_rng(0))
        with single_threaded_blas():
            return OutlierScore(self._columns, draws)

    def grad_logpdf(self, X: Any) -> NoReturn:
        """Refused: the density is not smooth in the row."""
        raise ValueError(NO_GRADIENT)

    @row_wise
    def explain(self, X: Any) -> Any:
        """Each cell's two-sided tail probability given its row's other cells, as an (n, d) table like X.

        A level gets the probability of all the levels that are no likelier, and a gap gets NaN.
        """
        scope = self._scope
        frame, rows = scope.match(X, warns=False)
        found = scope.in_blocks(scope.tails, rows, self._d)
        return frame.like(dict(zip(self._names or (), found.T, strict=True)))

    @row_wise
    def impute(self, X: Any, draws: int | None = None, seed: Seed = None) -> Any:
        """Return a copy of X with its gaps filled, and all else as it was.

        A gap gets its likeliest level, or the value nearest its conditional mean that the column can hold.
        With ``draws``, returns a list of that many tables whose gaps are drawn at random. They differ by the
        doubt about the model too, so that :func:`pool` gives valid intervals.
        """
        scope = self._scope
        matched = scope.match(X)
        rows, gappy = matched.rows, np.isnan(matched.rows).any(axis=1)
        if draws is None:
            return self._filled(matched, scope.in_blocks(scope.predicted, rows[gappy]))
        draws, rng = checks.count(draws, "draws", 1), checks.generator(seed)
        require_memory(8.0 * draws * (rows.size + 100), f"{draws:,} completed tables", "Ask for fewer draws.")
        return [
            self._filled(matched, own._scope.draw(rows[gappy], rng)) for own in self._replicates(draws, rng)
        ]

    def _replicates(self, count: int, rng: np.random.Generator) -> list[Self]:
        ensembles = self._scope.ensemble.replicates(count, rng)
        return [type(self)(self._scope._replace(ensemble=ensemble)) for ensemble in ensembles]

    def predict(self, X: Any, column: ColumnKey | None = None) -> Any:
        """A column's mean or likeliest level, given whichever other columns X has, as a column of X's kind: (n,).

        ``column`` defaults to the target. Any values that X has in it are ignored.

        >>> import gaussmix as gx
        >>> model = gx.learn({"day": ["work", "rest"] * 50, "calls": [9, 0, 11, 1] * 25})
        >>> model.predict({"calls": [0, 10]}, "day").tolist()
        ['rest', 'work']
        """
        return self._predict(X, column=column)

    @row_wise
    def _predict(self, X: Any, column: ColumnKey | None) -> Any:
        if column is None and len(self.targets) != 1:
            raise ValueError("Name the column to predict. The model has no one target.")
        (j,) = self._scope.positions([self.targets[0] if column is None else column])
        name = self._scope.ensemble.columns[j].name
        others = [own for own in self._names or () if own != name]
        frame = frame_for(X := in_memory(X, self._schema), self._names, self._d)
        if frame.has_names:
            X, names = frame, set(frame.names)
            if not (given := [own for own in others if own in names]):
                raise ValueError(
                    f"The data has no column that tells of {name!r}. Give some of {listing(others)}."
                )
            others = given
        return self._given(tuple(others))._column(X, j)

    @cached_property
    def _given(self) -> Callable[[tuple[str, ...]], TableConditional]:
        """To make a conditional takes longer than to predict one row."""
        return lru_cache(8)(self.conditional)

    def _filled(self, matched: Matched, completed: Floats) -> Any:
        """``completed`` has only the rows with gaps."""
        filled = matched.rows.copy()
        filled[np.isnan(filled).any(axis=1)] = completed
        return self._schema.restore(matched.frame, matched.rows, filled)

    def sample(self, n: int, seed: Seed = None, *, gaps: bool = True, frame: str | None = None) -> Any:
        """Draw n valid rows, as the kind of table that was learned. They carry no guarantee of privacy.

        They have gaps where the table would. ``gaps=False`` gives complete rows.
        ``frame`` asks for another kind: "pandas", "polars", "arrow", "numpy", "dict" (of columns) or "dicts" (of rows).
        """
        scope, n = self._scope, checks.count(n, "n")
        if frame not in (None, *CONTAINERS):
            raise ValueError(f"frame is {frame!r}. Make it one of {listing(CONTAINERS)}.")
        require_memory(40.0 * n * len(scope.known), f"A sample of {n:,} rows", "Draw it a part at a time.")
        rows = scope.sample(n, checks.generator(seed), gaps=bool(gaps))
        return self._schema.decode(rows, frame)

    def marginal(self, columns: ColumnKey | Iterable[ColumnKey]) -> TableModel:
        """The model of some columns, in the order asked for. It holds nothing of the others."""
        if not (kept := self._scope.positions(columns)):
            raise ValueError("A marginal needs a column. List at least one.")
        return TableModel(self._scope._replace(shown=kept).trimmed())

    def condition(self, values: Mapping[Any, Any]) -> TableModel:
        """The model of the other columns given ``{column: value}``. A value of None or NaN is unknown."""
        if not hasattr(values, "items"):
            raise ValueError(
                f"condition takes a dict such as {{'age': 40}}, not {values!r:.80}. For many rows, use conditional."
            )
        scope, known = self._scope, self._scope.known.copy()
        pairs = list(values.items())
        given = scope.positions([column for column, _ in pairs])
        for j, (_, value) in zip(given, pairs, strict=True):
            column = scope.ensemble.columns[j]
            if np.ndim(value):
                raise ValueError(f"Column {column.name!r} needs one value. For many rows, use conditional.")
            known[j] = column.encode(as_vector([value], "A value"))[0]
            if column.levels and known[j] < 0:
                levels = listing(column.values)
                raise ValueError(f"Column {column.name!r} has no level {value!r}. Give one of {levels}.")
        return TableModel(scope.without(given)._replace(known=known))

    def conditional(self, given: ColumnKey | Iterable[ColumnKey]) -> TableConditional:
        """The other columns as a function of these, for many rows."""
        return TableConditional(self, self._scope, given)

    def report(self, path: str | os.PathLike[str], data: Any, *, sample_weight: Any = None) -> None:
        """Write one self-contained HTML page that sets drawn rows beside those of the learned ``data``, atomically.

        ``sample_weight`` is needed only if it was an array, or if the model has been loaded from a file.
        """
        from gaussmix.learning.report import write_learned

        write_learned(self, path, data, sample_weight=sample_weight)

    def _text(self, *, whole: bool) -> str:
        if whole:
            return summary.as_text(self._scope)
        return f"TableModel of {listing(self._names or ())}, learned from {self.n_rows:,} rows"

    def _record(self) -> Fields:
        return record.of_scope(self._scope)

    @classmethod
    def _from_record(cls, fields: Fields) -> Self:
        return cls(record.scope_of(fields))
