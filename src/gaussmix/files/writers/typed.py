"""JSON lines, Parquet and Feather, whose cells have types."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._json import as_json
from gaussmix.data.arrow import with_float_metadata
from gaussmix.files.table import decoded
from gaussmix.files.writers.base import Writer, as_text, retyped, unwrapped, unwritable
from gaussmix.files.writers.guessing import Guess

_JSON_CELLS = 1 << 16  # as Python objects, at a time


class _Typed(Writer):
    def __init__(self, file: Any) -> None:
        super().__init__(file)
        self._guesses: dict[int, Guess] = defaultdict(Guess)

    def _see(self, table: Any) -> None:
        for j in self.untyped:
            self._guesses[j].printed &= j not in self.texts
            self._guesses[j].see(table.column(j))

    def _with_numbers(self, table: Any) -> Any:
        columns = table.columns
        for j, guess in self._guesses.items():
            columns[j] = guess.converted(columns[j])
        return pa.table(columns, table.column_names)


class JsonLines(_Typed):
    """Lines are streamed, so a column that begins with numbers turns to text from the batch that needs it."""

    def _write(self, table: Any) -> None:
        self._see(table)
        table = self._with_numbers(table)
        columns = map(_for_json, table.column_names, table.columns)
        for batch in pa.table([*columns], table.column_names).to_batches(
            _JSON_CELLS // table.num_columns + 1
        ):
            lines = (as_json(row) + "\n" for row in batch.to_pylist())
            self._file.write("".join(lines).encode())


def _for_json(name: str, cells: Any) -> Any:
    def spelt(kind: Any) -> Any:
        """Python has no nanoseconds, and would print bytes as b'...'."""
        is_bytes = "binary" in str(kind) and not isinstance(kind, pa.BaseExtensionType)
        return pa.string() if is_bytes or getattr(kind, "unit", None) == "ns" else kind

    try:
        cells = unwrapped(cells)
        return as_text(cells) if cells.type == pa.duration("ns") else retyped(cells, spelt)
    except pa.ArrowException:
        raise unwritable(name, cells, "JSON") from None


class WholeColumns(_Typed):
    """A column has one type. Where a later row could change it, the rows wait in a temporary file."""

    def __init__(self, file: Any, stack: ExitStack) -> None:
        super().__init__(file)
        self._stack = stack
        self._waiting: Any = None
        self._schema: Any = None
        self._n_waiting = 0

    def _keep(self, table: Any) -> None:
        self._see(table)
        try:
            schemas = [self._schema or table.schema, table.schema]
            self._schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise _differing(error) from None
        self._waiting = self._waiting or self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with pa.ipc.new_stream(self._waiting, table.schema) as stream:
            stream.write_table(table)
        self._n_waiting += 1

    def _kept(self) -> Iterator[Any]:
        if self._waiting:
            self._waiting.seek(0)
        for _ in range(self._n_waiting):
            try:
                table = pa.ipc.open_stream(self._waiting).read_all().cast(self._schema)
            except pa.ArrowInvalid as error:
                raise _differing(error) from None
            yield self._with_numbers(table)


class Parquet(WholeColumns):
    _library_writer: Any = None

    def _write(self, table: Any) -> None:
        (self._keep if self.untyped or self.may_vary else self._store)(table)

    def _open(self, schema: Any) -> Any:
        from pyarrow.parquet import ParquetWriter

        return ParquetWriter(self._file, schema, write_page_checksum=True)

    def _store(self, table: Any) -> None:
        table = with_float_metadata(table.replace_schema_metadata(self.metadata))
        self._library_writer = self._library_writer or self._stack.enter_context(self._open(table.schema))
        self._library_writer.write_table(table)

    def finish(self) -> None:
        for table in self._kept():
            self._store(table)


class Feather(Parquet):
    """The file has one list of levels for each column of categories, so those are gathered first."""

    def __init__(self, file: Any, stack: ExitStack) -> None:
        super().__init__(file, stack)
        self._levels: dict[int, Any] = {}

    def _write(self, table: Any) -> None:
        for j, cells in enumerate(table.columns):
            if pa.types.is_dictionary(cells.type):
                self._levels[j] = merged_levels(
                    [self._levels.get(j), *(own.dictionary for own in cells.chunks)]
                )
        (self._keep if self._levels else super()._write)(table)

    def _open(self, schema: Any) -> Any:
        return pa.ipc.new_file(self._file, schema, options=pa.ipc.IpcWriteOptions(compression="lz4"))

    def _store(self, table: Any) -> None:
        columns = table.columns
        for j, levels in self._levels.items():
            codes = pc.index_in(decoded(columns[j]), levels).combine_chunks()
            columns[j] = pa.DictionaryArray.from_arrays(codes, levels, ordered=columns[j].type.ordered)
        super()._store(pa.table(columns, table.column_names))


def merged_levels(lists: Iterable[Any]) -> Any:
    return pa.concat_arrays([levels for levels in lists if levels is not None]).unique().drop_null()


def _differing(error: Exception) -> ValueError:
    return ValueError(f"The input files differ in a column's type ({error}). Write CSV instead.")
