"""``Stream``: a mixture learnt in one pass, from chunks that are then thrown away."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from copy import deepcopy
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from gaussmix._stored import Record, stored
from gaussmix._types import ColumnKey, Names, Seed
from gaussmix.backends import Backend, choose
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.data import Reader, RowBlock, aligned, column_names
from gaussmix.data.arrays import as_array
from gaussmix.engine.batch import Estimate
from gaussmix.engine.loop import expect
from gaussmix.engine.rules.families import Family
from gaussmix.errors import column_label, infinite_value, require_memory
from gaussmix.fitting.api import fit
from gaussmix.fitting.matching import matched_model
from gaussmix.fitting.options import as_start, checked_size
from gaussmix.fitting.result import Fit
from gaussmix.fitting.stream.stepwise import (
    FORGOTTEN_AFTER,
    Learner,
    Method,
    implied_moments,
    is_shock,
    spoilt_start,
)
from gaussmix.models import Mixture, checks
from gaussmix.models.display import counted
from gaussmix.search.problem import Problem
from gaussmix.search.refits import matching
from gaussmix.search.sample import sample_size
from gaussmix.search.settings import Settings
from gaussmix.sources.base import ArraySource

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# Sums of the squares of larger values overflow.
_LARGEST = 1e145
_MOST_PARTS = 64
_OPTIONS = ("k", "covariance", "forgetting", "init", "columns", "settings", "rng")
# The rows to come will move a start by far more than this.
_START_TOLERANCE = 1e-5


class _Seen(NamedTuple):
    """All that an update changes. One assignment replaces it, so a failed update changes nothing.

    Attributes:
        held: The rows that wait for a start.
        observed: (d,). Whether each column has had a value yet.
        before_shock: The model as it was, if a wild row has come since the start.
        heir: What the rows after that one teach by themselves. It takes over once the rest are forgotten.
    """

    names: Names = None
    observed: Any = None
    n_rows: int = 0
    held: tuple[RowBlock, ...] = ()
    learner: Learner | None = None
    before_shock: Mixture | None = None
    heir: _Seen | None = None

    def record(self) -> Record:
        return self._asdict() | {
            "held": [(part.values, part.weights) for part in self.held],
            "learner": self.learner and self.learner.record(),
            "heir": self.heir and self.heir.record(),
        }


@stored
class Stream:
    """Fit a mixture in one pass, a chunk at a time, by stepwise EM.

    The first few thousand rows are held until :func:`fit` can find a good start in them, so they must be
    typical of the rest. Until then ``model`` is provisional, and its components may change places.
    A Stream can be pickled, and shared by threads. The arguments that are not listed are those of :func:`fit`.

    Args:
        forgetting: The share of the past that each new row wipes out. With 1e-4 the model follows about
            the last 10,000 rows, whatever the size of the chunks. With 0 all rows count alike.
        init: A Mixture or a Fit to start from, in place of the search.
        init_weight: How many rows ``init`` counts as. None means a Fit's own rows, and 0 for a Mixture.

    >>> import gaussmix as gx
    >>> truth, stream = gx.Mixture([0.7, 0.3], [0, 10], [1, 4]), gx.Stream(k=2)
    >>> for seed in range(20):
    ...     stream = stream.update(truth.sample(1000, seed=seed))
    >>> stream.n_rows, stream.model.weights.round(1)
    (20000, array([0.7, 0.3]))
    """

    _k: int
    _covariance: str
    _forgetting: float
    _init: Mixture | None
    _columns: ColumnKey | Iterable[ColumnKey] | None
    _settings: Settings
    _backend: Backend
    _rng: np.random.Generator
    _seen: _Seen
    _lock: threading.Lock

    def __init__(
        self,
        k: int | None = None,
        *,
        covariance: str = "full",
        columns: ColumnKey | Iterable[ColumnKey] | None = None,
        forgetting: float = 0.0,
        init: Mixture | Fit | None = None,
        init_weight: float | None = None,
        reg: float | None = None,
        seed: Seed = 0,
        threads: int | None = None,
        effort: float = 1.0,
    ) -> None:
        Family.named(covariance, 1)
        if not (isinstance(forgetting, Real) and 0 <= forgetting <= 0.1):
            raise ValueError(
                f"forgetting must be from 0 to 0.1, not {forgetting!r}. To follow the last n rows, pass 1 / n."
            )
        start = as_start(init)
        if not isinstance(start, Mixture | None) or (start and start._parts.designs):
            raise ValueError(
                "A stream cannot start from labels, nor fit categories, transforms, t components, noise, covariates "
                "or predictors. For labels, pass init=gaussmix.fit(rows, init=labels)."
            )
        weight = (init._total if isinstance(init, Fit) else 0.0) if init_weight is None else init_weight
        if not (isinstance(weight, Real) and 0 <= weight < np.inf) or (weight and start is None):
            raise ValueError(f"init_weight must be a finite number of at least 0, with init, not {weight!r}.")
        self._k = checked_size((1 if start is None else len(start)) if k is None else k)
        self._covariance, self._forgetting, self._init = covariance, float(forgetting), start
        self._columns = list(columns) if isinstance(columns, Iterator) else columns
        self._settings = Settings(reg=reg, effort=effort, threads=threads)
        self._backend, self._rng = choose(threads=threads), deepcopy(checks.generator(seed))
        self._seen, self._lock = _Seen(), threading.Lock()
        self._provisional: tuple[int, Learner] | None = None
        self._model: tuple[_Seen, Mixture] | None = None
        if start is not None:
            matched_model(start, self._k, None, start._d)
            rows = init.n_rows if isinstance(init, Fit) and init_weight is None else max(weight, 1)
            learner = self._continued(start, float(weight), float(rows)) if weight else None
            self._seen = _Seen(start.names, np.zeros(start._d, bool), learner=learner)

    def _state(self) -> Record:
        with self._lock:
            searched, learner = self._provisional or (0, None)
            return {name: vars(self)[f"_{name}"] for name in _OPTIONS} | {
                "seen": self._seen.record(),
                "provisional": learner and (searched, learner.record()),
            }

    @classmethod
    def _from_state(cls, record: Record) -> Self:
        self = cls.__new__(cls)
        vars(self).update(
            {f"_{name}": record[name] for name in _OPTIONS}, _lock=threading.Lock(), _model=None
        )
        self._backend = choose(threads=self._settings.threads)
        self._seen, provisional = self._seen_of(record["seen"]), record["provisional"]
        self._provisional = provisional and (provisional[0], self._learner_of(provisional[1]))
        return self

    def _seen_of(self, record: Record) -> _Seen:
        learner, heir = record["learner"], record["heir"]
        return _Seen(**record)._replace(
            held=tuple(RowBlock(*part) for part in record["held"]),
            learner=learner and self._learner_of(learner),
            heir=heir and self._seen_of(heir),
        )

    def _learner_of(self, record: Record) -> Learner:
        family = Family.named(self._covariance, record["whole"][1].shape[-1])
        return Learner.of_record(record, family, self._settings.reg or 0.0, self._backend, self._forgetting)

    @property
    def n_rows(self) -> int:
        """The rows given so far that have a positive weight and an observed cell."""
        return self._seen.n_rows

    @property
    def model(self) -> Mixture:
        """The mixture for the rows so far. Reading it has no effect on what is learnt."""
        with self._lock:
            seen = self._seen
            if self._init is not None and not seen.n_rows:
                return self._init
            if self._model is None or self._model[0] is not seen:
                learner = seen.learner or self._provisional_learner(seen)
                self._model = seen, learner.estimate().mixture(slice(None), seen.names)
            return self._model[1]

    def update(self, chunk: Any, sample_weight: ArrayLike | str | None = None) -> Self:
        """Learn from (n, d) more rows, of any n, and return this stream. If it fails, nothing has changed.

        Frames are matched to the first one by name. ``sample_weight`` is (n,), or the name of a column.
        """
        if hasattr(chunk, "__len__") and getattr(chunk, "ndim", 1) > 0 and not len(chunk):
            return self
        with self._lock:
            rows, names = self._read(chunk, aligned(sample_weight, chunk, "sample_weight"))
            with blas_kept_aside(rows.values.shape[1]):
                self._seen = self._after(self._seen._replace(names=names), rows)
            if self._seen.learner is not None:
                self._provisional = None
        return self

    def __repr__(self) -> str:
        size = counted(self._k, "component")
        return f"Stream of {size} ({self._covariance} covariance) after {counted(self.n_rows, 'row')}"

    def _read(self, chunk: Any, sample_weight: Any) -> tuple[RowBlock, Names]:
        """Copy the rows that count, with their weights."""
        observed, by_name = self._seen.observed, isinstance(sample_weight, str)
        if (
            observed is None
            and not any(isinstance(label, str) for label in column_names(chunk) or ())
            and np.ndim(chunk) == 1
        ):
            raise ValueError(
                "The first chunk is flat, and may be one row or one column. Give it the shape (n, d)."
            )
        width = None if observed is None else len(observed)
        reader = Reader(self._columns, self._seen.names, sample_weight if by_name else None, width)
        block = reader.read(chunk, sample_weight).each(lambda field: as_array(field, "The chunk"))
        rows, used, names = block.values, block.used, reader.names
        if (extreme := (np.abs(rows) > np.float64(_LARGEST)) & used[:, None]).any():
            row, column = np.argwhere(extreme)[0].tolist()
            if np.isinf(rows[row, column]):
                raise infinite_value(row, column, names)
            raise ValueError(f"The square of row {row}, {column_label(column, names)} overflows. Check it.")
        return RowBlock(rows, block.frequencies)[used], names

    def _after(self, seen: _Seen, rows: RowBlock) -> _Seen:
        done = 0
        while done < len(rows):
            # Without forgetting the order means nothing, and the rows go in all at once.
            end = done + self._next_rows(seen, rows.values.shape[1]) if self._forgetting else len(rows)
            part, done = rows[done:end], end
            earlier, seen = seen, self._learnt(seen, part)
            if earlier.before_shock is not None:
                seen = self._handed_on(seen, earlier.before_shock, part)
        return (
            seen
            if seen.observed is not None
            else seen._replace(observed=np.zeros(rows.values.shape[1], bool))
        )

    def _next_rows(self, seen: _Seen, d: int) -> int:
        if seen.learner is not None:
            return seen.learner.step_rows
        wanted = self._start_rows(d)
        return wanted - seen.n_rows if seen.n_rows < wanted else seen.n_rows

    def _learnt(self, seen: _Seen, rows: RowBlock, like: Mixture | None = None) -> _Seen:
        """Take a step with the rows, or hold them for a start. An heir's start is ordered ``like`` a model."""
        n, d, names = seen.n_rows + len(rows), rows.values.shape[1], seen.names
        if seen.learner is not None:
            learner, before = seen.learner.after(rows), seen.before_shock
            if self._forgetting and before is None and is_shock(seen.learner.guide, learner.guide):
                before = seen.learner.guide.mixture(slice(None), names)
            return seen._replace(n_rows=n, learner=learner, before_shock=before)
        observed = ~np.isnan(rows.values).all(axis=0) | (seen.observed is not None and seen.observed)
        held = (*seen.held, rows)
        if n < self._start_rows(d) or not observed.all():
            require_memory(32.0 * n * d, "Waiting for a value in every column", "Leave out the empty ones.")
            return _Seen(names, observed, n, held if len(held) < _MOST_PARTS else (RowBlock.joined(held),))
        rows = RowBlock.joined(held)
        learner = self._started(rows, names, like)
        spoilt = self._forgetting and spoilt_start(rows.values, learner.guide.weights, learner.method.fewest)
        return _Seen(
            names, observed, n, (), learner, learner.guide.mixture(slice(None), names) if spoilt else None
        )

    def _handed_on(self, seen: _Seen, like: Mixture, rows: RowBlock) -> _Seen:
        heir = _Seen(seen.names)
        # Rows that are no start by themselves are no fault of the chunk. The heir begins again.
        with suppress(ValueError):
            heir = self._learnt(seen.heir or heir, rows, like)
        if heir.n_rows < max(FORGOTTEN_AFTER / self._forgetting, self._start_rows(rows.values.shape[1])):
            return seen._replace(heir=heir)
        return seen._replace(heir=None) if heir.learner is None else heir._replace(n_rows=seen.n_rows)

    def _start_rows(self, d: int) -> int:
        family = Family.named(self._covariance, d)
        rows = sample_size(d, self._k, family.form, self._settings.effort)
        if not self._forgetting:
            return rows
        # Rows that drift would blur a start that spans more of them than the model will.
        return int(min(rows, max(1 / self._forgetting, 10 * self._k * max(family.fewest_rows(d), 5))))

    def _method(self, source: ArraySource) -> Method:
        family = Family.named(self._covariance, len(source.survey.mean))
        problem = Problem(source, self._settings, self._k, family, 0)
        return Method(problem.rule(), self._backend, self._forgetting, max(family.fewest_rows(problem.d), 4))

    def _continued(self, model: Mixture, total: float, rows: float) -> Learner:
        # Draws stand in for the model's rows, whose spread sets the variance floor.
        method = self._method(ArraySource(RowBlock(model.sample(2048, seed=0)), None, self._backend))
        moments = implied_moments(model, total, method.rule.form, self._settings.reg or 0.0)
        return Learner.begin(method, moments, rows)

    def _started(self, rows: RowBlock, names: Names, like: Mixture | None = None) -> Learner:
        first, settings = len(rows), self._settings
        if self._forgetting:
            first = max(
                self._start_rows(rows.values.shape[1]), int(np.isnan(rows.values).argmin(axis=0).max()) + 1
            )
        source = ArraySource(rows[:first], names, self._backend)
        start = fit(
            source,
            self._k,
            covariance=self._covariance,
            init=self._init if like is None else None,
            tol=None if self._k == 1 else _START_TOLERANCE,
            reg=settings.reg,
            seed=deepcopy(self._rng),
            threads=settings.threads,
            effort=settings.effort,
        )
        method, model = self._method(source), cast(Mixture, start.model)
        if like is not None:
            earlier, own = (Estimate.of(one, method.rule.form) for one in (like, model))
            model = own.mixture(matching(earlier, own)[0], names)
        moments = expect(source, method.rule.start(model)).moments
        return Learner.begin(method, moments, start.n_rows).after(rows[first:])

    def _provisional_learner(self, seen: _Seen) -> Learner:
        """Search afresh only when the rows have doubled, so that reading the model after each chunk is cheap."""
        if seen.n_rows < self._k:
            raise ValueError(
                f"The stream has had {counted(seen.n_rows, 'row')}, and k is {self._k:,}. Update it with more."
            )
        rows = RowBlock.joined(seen.held)
        if self._provisional is None or len(rows) >= 2 * self._provisional[0]:
            self._provisional = len(rows), self._started(rows, seen.names)
        searched, learner = self._provisional
        return learner.after(rows[searched:])
