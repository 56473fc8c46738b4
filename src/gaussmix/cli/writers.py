"""Rows out, a batch at a time, as CSV, JSON lines or Parquet. A file appears only once it is complete."""

import gzip
import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.atomic import replacing
from gaussmix.cli.console import finite
from gaussmix.errors import printable
from gaussmix.files.numbers import ANY_NUMBER, Cells
from gaussmix.files.opening import PARQUET_SUFFIXES

_FORMULA = r"^\s*[=+\-@]\s*\S"
_UNWRITTEN = (".xlsx", ".xls", ".ods", ".npy", ".zip", ".bz2", ".xz", ".feather", ".arrow")


class Writer(ABC):
    """Attributes:
    keeps_text: Whether a number may stay as it was typed.
    on_terminal: Whether the rows go straight to a person.
    """

    keeps_text = False

    def __init__(self, file: Any) -> None:
        self._file = file
        self.on_terminal = file.isatty()

    def write(self, names: Sequence[str], columns: Sequence[Cells], added: Sequence[tuple[str, Any]]) -> None:
        """Write carried columns and then new ones, whose names give way to those already taken."""
        labels = list(names) if self.keeps_text else []
        taken = set(labels)
        for name in [*names[len(labels) :], *(name for name, _ in added)]:
            label, copy = name, 1
            while label in taken:
                label = f"{name}_{(copy := copy + 1)}"
            labels.append(label)
            taken.add(label)
        self._write(pa.table([*columns, *(pa.array(values) for _, values in added)], labels))

    @abstractmethod
    def _write(self, table: Any) -> None: ...

    def finish(self) -> None:
        self._file.flush()


class _Text(Writer):
    keeps_text = True

    def __init__(self, file: Any, delimiter: str) -> None:
        super().__init__(file)
        self._delimiter, self._started = delimiter, False

    def _write(self, table: Any) -> None:
        if not self._started:
            self._started = True
            names = self._escaped(pa.array(table.column_names)).to_pylist()
            self._file.write(f"{self._delimiter.join(names)}\n".encode())
        if len(table):
            cells = [self._cells(*column) for column in zip(table.column_names, table.columns, strict=True)]
            lines = pc.binary_join_element_wise(*cells, self._delimiter, null_handling="replace")
            if len(cells) == 1:  # a blank line would not count as a row
                lines = pc.if_else(pc.equal(lines, ""), '""', lines)
            whole = pa.ListArray.from_arrays([0, len(lines)], lines)
            self._file.write(pc.binary_join(whole, "\n")[0].as_buffer())
            self._file.write(b"\n")

    def _cells(self, name: str, column: Cells) -> Any:
        try:
            cells = column.cast(pa.string()).combine_chunks()
        except pa.ArrowException:
            raise ValueError(
                f"Column {name!r} holds {column.type}, which CSV cannot. Write Parquet: -o rows.parquet."
            ) from None
        return cells if pa.types.is_primitive(column.type) else self._escaped(cells)

    def _escaped(self, cells: Any) -> Any:
        """Keep text from being run by a spreadsheet or a terminal, and quote it where CSV needs that."""
        used = set(np.flatnonzero(np.bincount(np.frombuffer(cells.buffers()[2] or b"", np.uint8))).tolist())
        if used <= set(b"0123456789.eE+-") and _all_numbers(cells):
            return cells
        formula = pc.match_substring_regex(cells, _FORMULA)
        if pc.any(formula).as_py():
            formula = pc.and_not(
                formula, pc.match_substring_regex(pc.utf8_trim_whitespace(cells), ANY_NUMBER)
            )
            cells = pc.if_else(formula, pc.binary_join_element_wise("'", cells, ""), cells)
        if self.on_terminal:
            cells = pa.array([cell and printable(cell) for cell in cells.to_pylist()], pa.string())
        # Some spreadsheets split at semicolons or tabs, whatever the file uses.
        if used & set(b',;\t"\r\n'):
            in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
            cells = pc.if_else(pc.match_substring_regex(cells, '[,;\t"\r\n]'), in_quotes, cells)
        return cells


def _all_numbers(cells: Any) -> bool:
    try:
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


class _JsonLines(Writer):
    def _write(self, table: Any) -> None:
        for batch in table.to_batches(4096):
            lines = (json.dumps(finite(row), default=str) + "\n" for row in batch.to_pylist())
            self._file.write("".join(lines).encode())


class _Parquet(Writer):
    _parquet: Any = None

    def _write(self, table: Any) -> None:
        from pyarrow.parquet import ParquetWriter

        self._parquet = self._parquet or ParquetWriter(self._file, table.schema)
        try:
            table = table.cast(self._parquet.schema)
        except pa.ArrowException as error:
            raise ValueError(
                f"The input files differ in a column's type ({error}). Write CSV instead."
            ) from None
        self._parquet.write_table(table)

    def finish(self) -> None:
        if self._parquet is not None:
            self._parquet.close()


@contextmanager
def writing(output: str | None, as_json: bool) -> Iterator[Writer]:
    """The file's ending chooses the format. None is standard output."""
    name = (output or "").lower().removesuffix(".gz")
    if name.endswith(_UNWRITTEN):
        raise ValueError(
            f"Cannot write the format of {output}. Use .csv, which spreadsheets open, or .parquet."
        )
    try:
        with ExitStack() as stack:
            file: Any = sys.stdout.buffer
            if output is not None:
                file = stack.enter_context(stack.enter_context(replacing(output)).open("wb"))
                if output.lower().endswith(".gz"):
                    file = stack.enter_context(gzip.GzipFile("", "wb", 4, file, mtime=0))
            writer: Writer
            if name.endswith(PARQUET_SUFFIXES):
                writer = _Parquet(file)
            elif as_json or name.endswith((".json", ".jsonl", ".ndjson")):
                writer = _JsonLines(file)
            else:
                writer = _Text(file, "\t" if name.endswith(".tsv") else ",")
            stack.callback(writer.finish)
            yield writer
    except OSError as error:
        raise OSError(error.errno, error.strerror, error.filename or output or "standard output") from None
