"""SPSS, Stata and SAS files, whose codes may have labels or be declared missing."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyreadstat

from gaussmix.errors import InputError
from gaussmix.files.dialect import Dialect
from gaussmix.files.numbers import Array, nulled, without_ranges
from gaussmix.files.streams import Bytes, first_line
from gaussmix.files.table import BATCH_CELLS, CODEBOOK, Batch, FileTable, Kind, kind_of

_MOST_CELLS = 1 << 23  # at a time. A compressed file is scanned from its start for each batch
_STORED = {"double": pa.float64(), "float": pa.float32(), "string": pa.string()}


class LabelledTable(FileTable):
    """A column whose first values all have labels is one of categories, in the order of their codes.

    ``kind`` is the format, as pyreadstat's functions name it.
    """

    def __init__(self, source: Bytes, dialect: Dialect, kind: str) -> None:
        self._kind = kind
        super().__init__(source, dialect)

    def _open(self) -> None:
        self._options: dict[str, Any] = {"encoding": self.dialect.encoding} if self.dialect.encoding else {}
        if self._kind == "sav":
            self._options["user_missing"] = True  # so that a column that is only carried keeps its codes
        self._about = about = self._call(metadataonly=True)[1]
        self.header, self.kinds = tuple(about.column_names), [Kind.EMPTY] * len(about.column_names)
        if not self.header:
            raise ValueError(f"{self.label} has no columns. Check the export that wrote it.")
        self.dialect.on_width(len(self.header))
        if self._kind == "dta":
            self._options |= _stata_times(set(filter(None, about.original_variable_types.values())))
        elif self._kind == "sas7bdat":
            self._read_catalogue()
        self._categories: dict[int, dict[Any, str]] = {}
        batches = self._read()
        self._batches = chain([next(batches)], batches)  # the first shows the kinds
        codebook = {
            name: {
                "label": about.column_names_to_labels.get(name),
                "values": list(self._categories.get(j, self._value_labels(name)).items()),
                "missing": about.missing_ranges.get(name, []),
            }
            for j, name in enumerate(self.header)
        }
        self.metadata = {CODEBOOK: json.dumps(codebook).encode()}

    def _read_catalogue(self) -> None:
        """SAS keeps value labels in a file beside the table."""
        stem = os.path.splitext(self._source.path)[0]
        names = f"{stem}.sas7bcat", os.path.join(os.path.dirname(stem), "formats.sas7bcat")
        if path := next(filter(os.path.isfile, names), None):
            try:
                found = pyreadstat.read_sas7bcat(path, output_format="dict")[1].value_labels
            except pyreadstat.ReadstatError as error:
                raise ValueError(f"{path} cannot be read ({first_line(error)}). Move it away.") from None
            formats = self._about.variable_to_label
            self._about.variable_value_labels = {own: found.get(formats[own], {}) for own in formats}
            self.notes.append(f"Took value labels from {path}.")

    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        return self._batches

    def _call(self, **options: Any) -> Any:
        file, read = self._source.random_access(), getattr(pyreadstat, f"read_{self._kind}")
        try:
            return read(file, output_format="dict", **self._options, **options)
        except (
            pyreadstat.ReadstatError,
            pyreadstat.PyreadstatError,
            ValueError,
            OverflowError,
            TypeError,
        ) as error:
            raise InputError(
                f"{self.label} is damaged, cut short or of a version that cannot be read ({first_line(error)}). "
                "Export it again.",
                "If its text is the cause, name its encoding with {encoding}.",
            ) from None

    def _read(self) -> Iterator[Batch]:
        done, cells = 0, BATCH_CELLS // 4
        while True:
            size = cells // len(self.kinds) + 1
            columns = self._call(row_offset=done, row_limit=size)[0]
            n = len(columns[self.name(0)])
            batch = Batch(self, {}, np.arange(done + 1, done + 1 + n))
            for j, name in enumerate(self.names()):
                self._add(batch, j, name, columns.pop(name))
            yield batch
            done, cells = done + n, min(4 * cells, _MOST_CELLS)
            if n < size or done == self._about.number_rows:
                return

    def _value_labels(self, name: str) -> dict[Any, str]:
        """In the order of the codes. Stata's .a to .z, which are read as gaps, have letters for codes."""
        is_text = self._about.readstat_variable_types[name] == "string"
        labels = self._about.variable_value_labels.get(name, {})
        return {code: labels[code] for code in sorted(c for c in labels if isinstance(c, str) == is_text)}

    def _add(self, batch: Batch, j: int, name: str, values: list[Any]) -> None:
        stored = _STORED.get(self._about.readstat_variable_types[name], pa.int64())
        cells = pa.chunked_array([pa.array(values, from_pandas=True)])
        if kind_of(cells.type) in (Kind.NUMERIC, Kind.EMPTY):
            cells = cells.cast(stored)
        valid = (
            without_ranges(cells, self._about.missing_ranges.get(name, ())) if cells.type == stored else cells
        )
        labels, is_text = self._value_labels(name), stored == pa.string()
        if is_text:
            cells = valid = nulled(valid, pc.equal(valid, ""))
        if self.kinds[j] is Kind.EMPTY:
            seen = set(valid.unique().drop_null().to_pylist()) if labels else set()
            if seen and seen <= labels.keys():
                # Two codes with one label are still two answers.
                is_shared = len(set(labels.values())) < len(labels) or "" in labels.values()
                self._categories[j] = {
                    code: f"{_spelt(code)} {label}".strip() if is_shared else label
                    for code, label in labels.items()
                }
            self.kinds[j] = Kind.LABELS if j in self._categories else kind_of(cells.type)
        batch.columns[j] = self._labelled(cells, j) if j in self._categories else cells
        if not is_text and batch.columns[j] is not valid:
            batch.typed[j] = valid

    def _labelled(self, codes: Array, j: int) -> Array:
        labels, ranges = self._categories[j], self._about.missing_ranges.get(self.name(j), ())
        answers = (code for code in labels if not any(ends["lo"] <= code <= ends["hi"] for ends in ranges))
        order = sorted({*codes.unique().drop_null().to_pylist(), *answers})
        levels = pa.array([labels.get(code) or _spelt(code) for code in order])
        places = pc.index_in(codes, pa.array(order).cast(codes.type, safe=False)).combine_chunks()
        return pa.chunked_array([pa.DictionaryArray.from_arrays(places, levels, ordered=True)])


def _spelt(code: Any) -> str:
    return str(code).removesuffix(".0")


def _stata_times(formats: set[str]) -> dict[str, Any]:
    """The library knows a few spellings of these, and would give any other as plain numbers."""
    days = [own for own in formats if re.match("%-?t?d", own)]
    moments = [own for own in formats if re.match("%-?t[cC](?!HH:MM(:SS)?$)", own)]
    return {"extra_date_formats": days, "extra_datetime_formats": moments}
