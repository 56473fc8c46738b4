"""The options of a fit that say which rows and columns it reads, and how any data is opened under them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from gaussmix._types import Names
from gaussmix.data import Reader, RowBlock, aligned, listed, positions
from gaussmix.data.clues import identifiers, left_out
from gaussmix.data.frames import Frame
from gaussmix.data.reading import Places, asked_categories, is_rows, means_every_column
from gaussmix.errors import InputError, InputWarning, Note, warn
from gaussmix.sources.base import ArraySource, Field, Source, backend_for
from gaussmix.sources.batches import OF_OPEN_FILES, first_rows, is_chunks, is_dask, is_file, is_paths, opened
from gaussmix.sources.chunks import ChunkSource
from gaussmix.sources.designs import Inputs
from gaussmix.sources.fields import header, model_columns, to_read, with_fields
from gaussmix.sources.labels import Labels
from gaussmix.sources.measured import Intervals, MeasurementErrors
from gaussmix.sources.weights import KINDS, weighted, with_weights

_FIELDS: dict[str, Any] = {
    "labels": Labels,
    "error_cov": MeasurementErrors,
    "intervals": Intervals,
    # These come last, since they empty some rows.
    "covariates": partial(Inputs, "covariates"),
    "predictors": partial(Inputs, "predictors"),
}
_MAY_BE_EMPTY = "intervals", "covariates", "predictors"


class Aside(NamedTuple):
    """Columns that are not fitted, by position. ``on_batch`` gets the ``keys`` during a file's one reading."""

    keys: Sequence[int] = ()
    excluded: Sequence[int] = ()
    on_batch: Callable[[Any], None] = lambda _: None
    on_rows: Callable[[int], None] = lambda _: None


@dataclass(frozen=True)
class RowOptions:
    """Each is the keyword of ``fit`` with that name. ``categorical`` may also be a model's ``Places``."""

    columns: Any = None
    sample_weight: Any = None
    weight_kind: str | None = None
    categorical: Any = None
    labels: Any = None
    error_cov: Any = None
    intervals: Any = None
    covariates: Any = None
    predictors: Any = None
    device: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.weight_kind is not None and not (
            isinstance(self.weight_kind, str) and self.weight_kind in KINDS
        ):
            raise ValueError(f"weight_kind must be 'counts' or 'sampling', not {self.weight_kind!r:.80}.")

    @contextmanager
    def open(self, data: Any, names: Names = None) -> Iterator[Source]:
        """Yield the rows. Where the data has names and ``columns`` is None, a model's ``names`` pick them."""
        with self.unweighted(data, names) as source:
            yield weighted(source, self.weight_kind)

    @contextmanager
    def unweighted(self, data: Any, names: Names = None, aside: Aside | None = None) -> Iterator[Source]:
        """As ``open``, with the weights as they were given. Whoever opened a file says its notes."""
        fields = self.fields(data)
        asks = fields or aside or self.categorical is not None or self.columns is not None
        if is_rows(data) and data.shape[1] and not asks and self.sample_weight is None:
            # The general route would take a few percent of a small fit.
            backend = backend_for(data, None, self.device, self.threads)
            yield ArraySource(backend.place(RowBlock(data)), None, backend)
            return
        if isinstance(data, Source):
            yield self._already_open(data, fields)
            return
        with ExitStack() as stack:
            try:
                table = stack.enter_context(opened(data))
                source, own, read = self._read(table, names, fields, aside or Aside())
            except InputError as error:
                if is_paths(data):
                    error.add_note(OF_OPEN_FILES)
                raise
            stack.enter_context(source)
            if (is_file(table) or is_chunks(table)) and not isinstance(self.sample_weight, str | None):
                source = with_weights(source, aligned(self.sample_weight, data, "sample_weight"))
            for note in () if is_file(data) else source.notes:
                warn(Note(note).spelt(_reading_option) if is_paths(data) else note, InputWarning)
            yield with_fields(source, fields, own, read)

    def fields(self, data: Any) -> list[Field]:
        asked = {option: value for option in _FIELDS if (value := getattr(self, option)) is not None}
        return row_fields(**{option: aligned(value, data, option) for option, value in asked.items()})

    def _read(
        self, data: Any, names: Names, fields: list[Field], aside: Aside
    ) -> tuple[Source, list[str], list[str]]:
        """The model's columns and the fields' as one source, and the names of the former and of them all."""
        head = first_rows(data)
        titles, weight = header(head), self.sample_weight if isinstance(self.sample_weight, str) else None
        # Covariates and predictors give even an array's columns names.
        has_names = is_file(data) or head.has_names or any(isinstance(field, Inputs) for field in fields)
        wanted = listed(self.columns) if self.columns is not None else names if has_names else None
        unfitted = {weight, *(titles[j] for j in (*aside.keys, *aside.excluded))} - {None}
        columns, categorical = to_read(head, fields, wanted, asked_categories(self.categorical), unfitted)
        if is_file(data):
            source = self._of_file(data, columns, weight, categorical, aside)
        else:
            notes: tuple[Note, ...] = ()
            if columns is None:
                columns, notes = _unasked(head, unfitted, fields, categorical)
            source = self._of_memory(data, head, Reader(columns, None, weight, None, categorical))
            source.notes = notes
        if not any(field.columns for field in fields):
            return source, [], []
        read = titles if columns is None else [titles[j] for j in columns]
        return source, model_columns(wanted or (), titles, fields), read

    def _of_file(
        self, table: Any, columns: Any, weight: str | None, categorical: Any, aside: Aside
    ) -> Source:
        from gaussmix.files.choice import Choice
        from gaussmix.sources.files import as_source

        backend = backend_for(None, categorical, self.device, self.threads)
        choice = Choice(table, columns, {*aside.keys, *aside.excluded}, weight, categorical)
        return as_source(table, choice, backend, aside.on_rows, aside.keys, aside.on_batch)

    def _of_memory(self, data: Any, head: Frame, reader: Reader) -> Source:
        backend = backend_for(data, reader.categorical, self.device, self.threads)
        reader.find(head)
        if is_chunks(data):
            return ChunkSource(data, reader, backend)
        weights = None if reader.weight_column else aligned(self.sample_weight, data, "sample_weight")
        if is_dask(data):
            from gaussmix.sources.dask import DaskSource

            return DaskSource(data, reader, weights, self.device, self.threads)
        if reader.categorical:
            reader.levels = reader.tally(head, weights).levels()
        return ArraySource(backend.place(reader.read(head, weights)), reader.names, backend, reader.levels)

    def _already_open(self, source: Source, fields: list[Field]) -> Source:
        asks = asked_categories(self.categorical) and not isinstance(self.categorical, Places)
        if asks or self.columns is not None or self.sample_weight is not None or self.device is not None:
            raise ValueError(
                "The data is already open. Choose its columns, categories, weights and device where you open it."
            )
        if source.censored:
            asked: Any = next((field.asked for field in fields if isinstance(field, Intervals)), {})
            others = [field for field in fields if not isinstance(field, Intervals)]
            fields = [*others, Intervals(asked | dict(source.censored))]
        for field in fields:
            field.find(source.names or field.columns, lambda _: False)
        return with_fields(source, fields)


def row_fields(**options: Any) -> list[Field]:
    """A field for each option that is not None. The command line gives some ready made."""
    return [
        value if isinstance(value, Field) else _FIELDS[option](value)
        for option, value in options.items()
        if value is not None
        and not (option in _MAY_BE_EMPTY and isinstance(value, dict | list | tuple) and not value)
    ]


def _unasked(
    head: Frame, unfitted: Collection[Any], fields: list[Field], categorical: Any
) -> tuple[list[int] | None, tuple[Note, ...]]:
    """The columns to read where none were asked for, or None for all, and a note of any that only label the rows."""
    if not (unfitted or head.has_names):
        return None, ()
    titles, categorical = header(head), categorical if isinstance(categorical, list) else []
    offered = [j for j, title in enumerate(titles) if title not in unfitted]
    is_all = means_every_column(categorical, titles)
    meant = set(offered if is_all else positions(categorical, head.labels, len(titles)))
    meant |= {j for j in offered if any(titles[j] in field.columns for field in fields)}
    out = identifiers(head, [j for j in offered if j not in meant])
    if 0 < len(out) < len(offered):
        note = left_out([head.labels[j] for j in out], "identifier", "To fit it, list it in {columns}.")
        return [j for j in offered if j not in out], (note,)
    return offered if unfitted else None, ()


def _reading_option(name: str, value: Any) -> str:
    """A fit of a path has no options for reading it."""
    option = f"{name}={'' if value is None else repr(value)}"
    return option if name in ("columns", "categorical") else f"open_files(path, {option})"
