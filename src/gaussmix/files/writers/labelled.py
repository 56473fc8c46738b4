"""SPSS and Stata files. Categories become codes with value labels, and an input's own labels are kept."""

import json
import re
import shutil
import tempfile
from abc import abstractmethod
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.data.arrow import is_text
from gaussmix.errors import require_memory
from gaussmix.files.numbers import Array, without_ranges
from gaussmix.files.streams import first_line
from gaussmix.files.table import CODEBOOK, is_numeric
from gaussmix.files.writers.base import as_text, plain
from gaussmix.files.writers.typed import WholeColumns, has_few_digits, merged_levels

_INSTEAD = "Write .csv or .parquet instead."
_LARGEST_LONG = 2_147_483_620  # above it lie Stata's codes for gaps
_COPIES = 4  # of the rows: in Arrow, in pandas, and in the library as it converts dates


class _Labelled(WholeColumns):
    """The library writes a whole frame at once, so all rows wait."""

    _program: ClassVar[str]
    _illegal: ClassVar[str]  # a pattern for what a name cannot hold
    _reserved: ClassVar[str]
    _most_bytes: ClassVar[int]  # in a name
    _most_label_bytes: ClassVar[int]  # in a value's label

    def __init__(self, file: Any, stack: ExitStack) -> None:
        if not find_spec("pandas"):
            raise ValueError(f"Writing {self._program} files needs pandas: pip install pandas.")
        super().__init__(file, stack)
        self._n_bytes = 0

    def _write(self, table: Any) -> None:
        self._n_bytes += table.nbytes
        require_memory(_COPIES * self._n_bytes, f"Writing for {self._program}", _INSTEAD)
        self._keep(table)

    def finish(self) -> None:
        import pyreadstat

        table = pa.concat_tables(self._kept())
        codebook = json.loads((self.metadata or {}).get(CODEBOOK, "{}"))
        columns, titles, values, missing = {}, {}, {}, {}
        names = self._names(table.column_names)
        for name, own, cells in zip(names, table.column_names, table.columns, strict=True):
            known = codebook.get(own, {})
            columns[name], values[name] = self._stored(own, cells, dict(known.get("values", ())))
            titles[name] = known.get("label") or (None if name == own else own)
            missing[name] = known.get("missing", []) if is_numeric(columns[name].type) else []
        path = f"{self._stack.enter_context(tempfile.TemporaryDirectory())}/rows"
        values = {name: own for name, own in values.items() if own}
        try:
            self._save(pa.table(columns), path, values, missing, column_labels=titles)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise ValueError(
                f"{self._program} cannot hold these rows ({first_line(error)}). {_INSTEAD}"
            ) from None
        with open(path, "rb") as written:
            shutil.copyfileobj(written, self._file)

    @abstractmethod
    def _save(self, table: Any, path: str, values: Any, missing: Any, **labels: Any) -> None:
        """``values`` are the value labels, and ``missing`` the ranges of missing codes, by column."""

    def _names(self, wanted: list[str]) -> list[str]:
        """Names that the program allows. One that had to change is kept as its column's label."""
        names, taken = [], set()
        for own in wanted:
            stem = re.sub(self._illegal, "_", own)
            stem = stem if stem[:1].isalpha() and not re.fullmatch(self._reserved, stem) else f"v_{stem}"
            name, copy = _cut(stem, self._most_bytes), 1
            while self._key(name) in taken:
                ending = f"_{(copy := copy + 1)}"
                name = _cut(stem, self._most_bytes - len(ending)) + ending
            names.append(name)
            taken.add(self._key(name))
        return names

    def _key(self, name: str) -> str:
        return name

    def _stored(self, name: str, cells: Array, labels: dict[Any, str]) -> tuple[Array, dict[Any, str]]:
        """A column in one of the program's types, and the labels of its values."""
        is_coded = pa.types.is_dictionary(cells.type)
        levels = merged_levels(cells) if is_coded and len(cells) else None
        cells = plain(name, cells, self._program)
        if is_text(cells.type) and (labels or levels is not None):
            spelt = as_text(pa.chunked_array([cells.unique().drop_null() if levels is None else levels]))
            cells, labels = self._coded(cells, spelt.to_pylist(), labels)
        if cells.type == pa.bool_():
            cells = cells.cast(pa.int32())
        elif pa.types.is_timestamp(cells.type) and not _whole_milliseconds(cells):
            cells = as_text(cells)
        elif pa.types.is_floating(cells.type) or cells.type == pa.null():
            cells = cells.cast(pa.float64())
        elif is_numeric(cells.type):
            cells = cells.cast(pa.string()).cast(pa.float64()) if has_few_digits(cells) else as_text(cells)
            cells = _as_long(cells)
        if is_text(cells.type):
            return cells.fill_null(""), {code: own for code, own in labels.items() if isinstance(code, str)}
        return cells, labels if is_numeric(cells.type) else {}

    def _coded(self, cells: Array, levels: list[str], labels: dict[Any, str]) -> tuple[Array, dict[Any, str]]:
        """The input's codes if it had any, and else 1, 2, 3."""
        if any(len(level.encode()) > self._most_label_bytes for level in levels):
            return cells, {}
        codes: dict[str, Any] = {label: code for code, label in labels.items()}
        unlabelled = [level for level in levels if level not in codes]
        if any(isinstance(code, str) for code in labels):
            codes |= {level: level for level in unlabelled}
        elif labels and all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", level) for level in unlabelled):
            codes |= {level: float(level) for level in unlabelled}
        else:
            codes = {level: code for code, level in enumerate(levels, 1)}
            labels = dict(enumerate(levels, 1))
        places = pc.index_in(cells, pa.array(codes, pa.string()))
        return pa.chunked_array([list(codes.values()) or [0]]).take(places), labels


def _cut(text: str, n_bytes: int) -> str:
    return text.encode()[:n_bytes].decode(errors="ignore").rstrip(".")


def _whole_milliseconds(cells: Array) -> bool:
    """Both programs count time in a float64, which holds no finer part of a second."""
    return bool(pc.floor_temporal(cells, unit="millisecond") == cells)


def _as_long(cells: Array) -> Array:
    if is_text(cells.type) or pc.any(pc.greater(pc.abs(cells), _LARGEST_LONG)).as_py():
        return cells
    return cells.cast(pa.int32()) if pc.floor(cells) == cells else cells


def _frame(table: Any) -> Any:
    """Integers stay integers beside gaps, and dates may lie in any year."""
    return table.to_pandas(integer_object_nulls=True, timestamp_as_object=True)


class Spss(_Labelled):
    _program, _most_bytes, _most_label_bytes = "SPSS", 64, 120
    _illegal, _reserved = r"[^\w.@#$]|[²³¹]", "(?i)all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with"

    def _key(self, name: str) -> str:
        return name.casefold()

    def _save(self, table: Any, path: str, values: Any, missing: Any, **labels: Any) -> None:
        from pyreadstat import write_sav

        # Every number is a float64 here, and the library refuses a label whose code has another type than its column.
        whole = {field.name: "F10.0" for field in table.schema if field.type == pa.int32()}
        table = table.cast(
            pa.schema(f.with_type(pa.float64()) if f.name in whole else f for f in table.schema)
        )
        ranges = {n: [r["lo"] if r["lo"] == r["hi"] else r for r in own] for n, own in missing.items() if own}
        labels |= {"variable_value_labels": values, "missing_ranges": ranges}
        write_sav(_frame(table), path, variable_format=whole, **labels)


class Stata(_Labelled):
    _program, _most_bytes, _most_label_bytes = "Stata", 32, 32_000
    _illegal, _reserved = r"\W|[²³¹]", "byte|double|float|if|in|int|long|strL|str[0-9]+|using|with"

    def _save(self, table: Any, path: str, values: Any, missing: Any, **labels: Any) -> None:
        from pyreadstat import write_dta

        for j, (name, cells) in enumerate(zip(table.column_names, table.columns, strict=True)):
            if cells.type == pa.float64() and pc.any(pc.is_inf(cells)).as_py():
                raise ValueError(
                    f"Column {name!r} has an infinite value, which Stata cannot hold. {_INSTEAD}"
                )
            # Stata has no missing codes among the numbers, so they become its own gaps.
            table = table.set_column(j, name, cells := without_ranges(cells, missing[name]))
            # It labels only integers.
            known = values.pop(name, {}).items()
            whole = {int(code): label for code, label in known if not isinstance(code, str) and code % 1 == 0}
            if whole and (as_long := _as_long(cells)).type == pa.int32():
                values[name], table = whole, table.set_column(j, name, as_long)
        write_dta(_frame(table), path, version=14, variable_value_labels=values, **labels)
