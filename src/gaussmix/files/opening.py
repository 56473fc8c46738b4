"""Open a path as a table. The content decides the format, whatever the file is called."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from gaussmix.files.dialect import Dialect
from gaussmix.files.folders import expand
from gaussmix.files.parts import JoinedTable
from gaussmix.files.streams import STANDARD_INPUT, Bytes
from gaussmix.files.table import Table

PathName = str | os.PathLike[str]
_START = rb"(?:\xef\xbb\xbf)?\s*+"
# A table may have one line of JSON above it. JSON lines under a comment must not be split at their commas.
_REMARKS = rb"(?:(?://|#|```)[^\r\n]*+\s*+)*+"
_JSON_LINE = rb'\{\s*+"[^\r\n]*+(?:(?<=\})\s*+\Z|[\r\n]\s*+\{|\Z)'
_JSON = re.compile(_START + rb'(?:\[\s*+\{\s*+|\{\s*[\r\n]\s*+)"')
# How each format begins, and its reader: a module of `formats`, a class and any further arguments.
_READERS: dict[bytes, tuple[str, ...]] = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": ("sheet", "SheetTable"),
    rb"PAR1[\x00-\x08\x0e-\x1f]": ("arrow", "ParquetTable"),
    rb"ARROW1\0\0|FEA1\0|\xff{4}(?s:..)[\0-\x0f]\0": ("arrow", "FeatherTable"),
    rb"\x93NUMPY": ("npy", "NpyTable"),
    rb"\$FL[23]": ("labelled", "LabelledTable", "sav"),
    rb"(?s:.{0,200})SPSS PORT FILE": ("labelled", "LabelledTable", "por"),
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01": ("labelled", "LabelledTable", "dta"),
    rb"\0{12}\xc2\xea\x81\x60": ("labelled", "LabelledTable", "sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("labelled", "LabelledTable", "xport"),
    _START + _REMARKS + _JSON_LINE: ("json_lines", "JsonLinesTable"),
    _START + rb"(?i:(?:%[^\r\n]*+\s*+)*+@relation\b)": ("text", "ArffTable"),
    b"": ("text", "TextTable"),
}


def open_table(paths: PathName | Sequence[PathName], dialect: Dialect) -> Table:
    """Open a file, standard input (``-``), a folder of Parquet files, a glob, or several of those."""
    given = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    table = _open_paths(given, dialect)
    with ExitStack() as unless_kept:
        unless_kept.enter_context(table).check_gap_columns()
        unless_kept.pop_all()
    return table


def _open_paths(given: list[str], dialect: Dialect) -> Table:
    if len(given) == 1 and os.path.isdir(os.path.join(folder := os.path.expanduser(given[0]), "_delta_log")):
        from gaussmix.files.formats.arrow import DeltaTable

        return DeltaTable(folder, dialect)
    notes: list[str] = []
    files = [file for path in given for file in expand(path, notes)]
    if not files:
        raise ValueError("The list of files is empty. Give at least one.")
    if len(files) == 1 and not os.path.isdir(os.path.expanduser(given[0])):
        table = _open_file(files[0], dialect)
    elif STANDARD_INPUT in files:
        raise ValueError("Standard input cannot be joined with other files. Give it alone.")
    else:
        label = os.path.expanduser(given[0]) if len(given) == 1 else f"{given[0]} and the other files"
        table = JoinedTable(label, files, dialect, _open_file)
    table.notes[:0] = notes
    return table


def _open_file(path: str, dialect: Dialect) -> Table:
    source = Bytes(path, "standard input" if path == STANDARD_INPUT else path)
    with ExitStack() as unless_kept:
        unless_kept.callback(source.close)
        module, name, *more = next(own for start, own in _READERS.items() if re.match(start, source.head))
        if name == "TextTable" and _JSON.match(source.head):
            raise ValueError(
                f"{source.label} is one JSON document. Save a table as CSV, or one object a line."
            )
        table: Table = getattr(import_module(f"gaussmix.files.formats.{module}"), name)(
            source, dialect, *more
        )
        unless_kept.pop_all()
        return table
