"""Open a path as a table. The content decides the format, whatever the file is called."""

import glob
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from gaussmix.files.dialect import Dialect
from gaussmix.files.parts import Parts
from gaussmix.files.streams import STANDARD_INPUT, Bytes
from gaussmix.files.table import Table

PathName = str | os.PathLike[str]
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")


def open_table(paths: PathName | Sequence[PathName], dialect: Dialect) -> Table:
    """Open a file, standard input (``-``), a folder of Parquet files, a glob, or several of those."""
    given = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    files = [file for path in given for file in expand(path)]
    if not files:
        raise ValueError("The list of files is empty. Give at least one.")
    if len(files) == 1 and not os.path.isdir(os.path.expanduser(given[0])):
        return _open_file(files[0], dialect)
    if STANDARD_INPUT in files:
        raise ValueError("Standard input cannot be joined with other files. Give it alone.")
    label = os.path.expanduser(given[0]) if len(given) == 1 else f"{given[0]} and the other files"
    return Parts(label, files, dialect, _open_file)


def expand(path: str) -> list[str]:
    """The files that a path stands for, with part 2 before part 10."""
    path = os.path.expanduser(path)
    if os.path.isdir(path):
        # glob passes over hidden names; Spark and Delta keep their own records under underscores.
        found = glob.glob("**/*", root_dir=path, recursive=True)
        paths = [
            os.path.join(path, name)
            for name in found
            if name.lower().endswith(PARQUET_SUFFIXES)
            and not any(p.startswith("_") for p in Path(name).parts)
        ]
        problem = f"The folder {path} has no .parquet files. Name a file, or a pattern such as '*.csv'."
    elif not os.path.exists(path) and re.search(r"[*?\[]", path):
        paths, problem = glob.glob(path, recursive=True), f"No file matches {path}."
    else:
        return [path]
    paths = [path for path in paths if os.path.isfile(path)]
    if not paths:
        raise ValueError(problem)
    return sorted(paths, key=lambda path: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path))


def _open_file(path: str, dialect: Dialect) -> Table:
    # Each reader is imported when it is needed, since their libraries are slow to load.
    source = Bytes(path, "standard input" if path == STANDARD_INPUT else path)
    with ExitStack() as unless_kept:
        unless_kept.callback(source.close)
        table: Table
        if source.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            from gaussmix.files.formats.sheet import SheetTable

            return SheetTable(source.random_access(), source.label, dialect)
        if re.match(rb"PAR1[\x00-\x08\x0e-\x1f]", source.head):
            from gaussmix.files.formats.parquet import ParquetTable

            table = ParquetTable(source, dialect)
        elif source.head.startswith(b"\x93NUMPY"):
            from gaussmix.files.formats.npy import NpyTable

            table = NpyTable(source, dialect)
        else:
            from gaussmix.files.formats.text import TextTable

            table = TextTable(source, dialect)
        unless_kept.pop_all()
        return table
