"""JSON lines, Parquet and Feather, whose cells have types."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._json import as_json
from gaussmix.data.arrow import with_float_metadata
from gaussmix.files.numbers import Array, count, nulled
from gaussmix.files.table import decoded
from gaussmix.files.writers.base import Writer, as_text, retyped, unwrapped, unwritable

PYTHON_CELLS = 1 << 16  # as Python objects, at a time
_GAPS = pa.array(["", "NA", "N/A", "NaN", "nan", "null", "NULL"])
# Readers of JSON hold integers as float64, which has 15 sure digits.
_WHOLE = "^(?:0|-?[1-9][0-9]{0,14})$"
# As programs print: no plus, no leading zero, and a sign on the exponent. 007, +4412 and 12E3 are codes.
_PRINTED = r"^-?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?|[1-9](?:\.[0-9]+)?[eE][-+][0-9]{1,2})$"
_PADDED = r"\.[0-9]+0$"
_SURE_DIGITS = 15


@dataclass
class Guess:
    """Whether a carried column of text may be written as numbers with no loss, by the cells seen so far."""

    filled: bool = False
    whole: bool = True
    printed: bool = True
    padded: bool = False
    places: frozenset[int] = frozenset()

    @property
    def numeric(self) -> bool:
        # Zeros that fill every cell to one length are a format. In 1.10 beside 1.9 they are a meaning.
        return self.printed and not (self.padded and len(self.places) > 1)

    def see(self, cells: Array) -> None:
        if not self.numeric or not len(cells := without_gaps(cells).drop_null()):
            return
        self.filled = True
        self.whole = self.whole and count(cells, _WHOLE) == len(cells)
        if self.whole:
            self.places |= {0}
            return
        self.printed = count(cells, _PRINTED) == len(cells) and _fit_float64(cells)
        self.padded |= count(cells.filter(pc.ends_with(cells, "0")), _PADDED) > 0
        point, exponent = (pc.find_substring(cells, mark).to_numpy() for mark in ".e")
        end = np.where(exponent < 0, pc.binary_length(cells).to_numpy(), exponent)
        self.places |= set(np.unique(np.where(point < 0, 0, end - point - 1)).tolist())

    def converted(self, cells: Array) -> Array:
        if not (self.filled and self.numeric):
            return cells
        return without_gaps(cells).cast(pa.int64() if self.whole else pa.float64())


def without_gaps(cells: Array) -> Array:
    return nulled(cells, pc.is_in(cells, _GAPS))


def has_few_digits(numbers: Array) -> bool:
    """Whether integers or decimals survive as float64, in programs that show 15 digits and zeros after them."""
    digits = pc.replace_substring_regex(numbers.cast(pa.string()), r"^[-0.]+|\.0*$|E.*", "")
    digits = pc.replace_substring(pc.replace_substring_regex(digits, r"(\..*?)0+$", r"\1"), ".", "")
    return (pc.max(pc.binary_length(digits)).as_py() or 0) <= _SURE_DIGITS


def _fit_float64(cells: Array) -> bool:
    """Whether each cell is what its nearest float64 prints as, to that many digits."""
    long = cells.filter(pc.greater(pc.binary_length(cells), _SURE_DIGITS + 1))
    # Nearly all long numbers are a float's shortest spelling, which Arrow can check at once.
    odd = long.filter(pc.not_equal(long, long.cast(pa.float64()).cast(pa.string())))
    digits = pc.ascii_trim(pc.replace_substring_regex(odd, "[eE].*|[-.]", ""), "0")
    return all(
        f"{abs(float(cell)):.{max(len(typed) - 1, 0)}e}".replace(".", "").startswith(typed)
        for cell, typed in zip(odd.to_pylist(), digits.to_pylist(), strict=True)
    )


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
        table = pa.table(list(map(_for_json, table.column_names, table.columns)), table.column_names)
        for batch in table.to_batches(PYTHON_CELLS // table.num_columns + 1):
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
                self._levels[j] = merged_levels(cells, self._levels.get(j))
        (self._keep if self._levels else super()._write)(table)

    def _open(self, schema: Any) -> Any:
        return pa.ipc.new_file(self._file, schema, options=pa.ipc.IpcWriteOptions(compression="lz4"))

    def _store(self, table: Any) -> None:
        columns = table.columns
        for j, levels in self._levels.items():
            codes = pc.index_in(decoded(columns[j]), levels).combine_chunks()
            columns[j] = pa.DictionaryArray.from_arrays(codes, levels, ordered=columns[j].type.ordered)
        super()._store(pa.table(columns, table.column_names))


def merged_levels(cells: Array, earlier: Any = None) -> Any:
    """Those of all the chunks of a column of categories, in their order."""
    lists = [earlier, *(chunk.dictionary for chunk in cells.chunks)]
    return pa.concat_arrays([levels for levels in lists if levels is not None]).unique().drop_null()


def _differing(error: Exception) -> ValueError:
    return ValueError(f"The input files differ in a column's type ({error}). Write CSV instead.")
