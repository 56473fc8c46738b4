"""Open a path as a table. The content decides the format, whatever the file is called."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack

from gaussmix.files.dialect import Dialect
from gaussmix.files.folders import expand
from gaussmix.files.parts import Parts
from gaussmix.files.streams import STANDARD_INPUT, Bytes
from gaussmix.files.table import Table

PathName = str | os.PathLike[str]
_START = rb"(?:\xef\xbb\xbf)?\s*+"
_ARFF = re.compile(_START + rb"(?i:(?:%[^\r\n]*+\s*+)*+@relation\b)")
# A table may have one line of JSON above it. JSON lines under a comment must not be split at their commas.
_REMARKS = rb"(?:(?://|#|```)[^\r\n]*+\s*+)*+"
_JSON_LINES = re.compile(_START + _REMARKS + rb'\{\s*+"[^\r\n]*+(?:(?<=\})\s*+\Z|[\r\n]\s*+\{|\Z)')
_JSON = re.compile(_START + rb'(?:\[\s*+\{\s*+|\{\s*[\r\n]\s*+)"')


def open_table(paths: PathName | Sequence[PathName], dialect: Dialect) -> Table:
    """Open a file, standard input (``-``), a folder of Parquet files, a glob, or several of those."""
    given = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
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
        table = Parts(label, files, dialect, _open_file)
    table.notes[:0] = notes
    return table


def _open_file(path: str, dialect: Dialect) -> Table:
    # Each reader is imported when it is needed, since their libraries are slow to load.
    source = Bytes(path, "standard input" if path == STANDARD_INPUT else path)
    with ExitStack() as unless_kept:
        unless_kept.callback(source.close)
        table: Table
        if source.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from gaussmix.files.formats.sheet import SheetTable

            return SheetTable(source, dialect)
        if re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", source.head):
            from gaussmix.files.formats.parquet import ParquetTable

            table = ParquetTable(source, dialect)
        elif source.head.startswith(b"\x93NUMPY"):
            from gaussmix.files.formats.npy import NpyTable

            table = NpyTable(source, dialect)
        elif _JSON_LINES.match(source.head):
            from gaussmix.files.formats.json_lines import JsonLinesTable

            table = JsonLinesTable(source, dialect)
        elif _JSON.match(source.head):
            raise ValueError(
                f"{source.label} is one JSON document. Save a table as CSV, or one object a line."
            )
        elif _ARFF.match(source.head):
            from gaussmix.files.formats.arff import ArffTable

            table = ArffTable(source, dialect)
        else:
            from gaussmix.files.formats.text import TextTable

            table = TextTable(source, dialect)
        unless_kept.pop_all()
        return table
