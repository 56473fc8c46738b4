"""Which files a folder or a glob stands for."""

import glob
import os
import re
from pathlib import Path
from typing import Any, NoReturn

from gaussmix.data import listing
from gaussmix.files.streams import first_line

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# What Spark, Hadoop, Dask and Delta Lake keep beside the rows.
_BOOKKEEPING = re.compile(
    r"_(?:SUCCESS|(?:common_|spark_)?metadata|(?:committed|started)_.*|temporary|delta_log)"
)
# These keep superseded files too, and only their own libraries can tell which.
_VERSIONED = {"metadata/*.metadata.json": "an Iceberg", ".hoodie": "a Hudi"}


def expand(path: str, notes: list[str] | None = None) -> list[str]:
    """The files that a path stands for, with part 2 before part 10. ``notes`` hears of those passed over."""
    path, notes = os.path.expanduser(path), [] if notes is None else notes
    if os.path.isdir(path):
        paths = _in_folder(path, notes)
        problem = f"The folder {path} has no .parquet files. Name a file, or a pattern such as '*.csv'."
    elif not os.path.exists(path) and re.search(r"[*?\[]", path):
        named = set(Path(path).parts)
        found = [
            match
            for match in glob.glob(path, recursive=True)
            if not any(map(_BOOKKEEPING.fullmatch, set(Path(match).parts) - named))
        ]
        paths = list(filter(os.path.isfile, found)) or [
            f for match in found for f in _in_folder(match, notes)
        ]
        problem = f"No file matches {path}."
    else:
        return [path]
    paths = _current(paths, path, notes)
    if not paths:
        raise ValueError(problem)
    return sorted(paths, key=lambda path: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), path))


def _in_folder(folder: str, notes: list[str]) -> list[str]:
    """Its Parquet files, whatever they are called. Like Arrow, pass over names that begin with . or _."""
    paths, others = list[str](), list[str]()
    for root, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        above = {os.path.realpath(parent) for parent in (Path(root), *Path(root).parents)}
        folders[:] = [f for f in folders if f[0] not in "._" and os.path.realpath(f"{root}/{f}") not in above]
        for path in (os.path.join(root, name) for name in names if name[0] not in "._"):
            (paths if _is_parquet(path) else others).append(path)
    if paths and others:
        shown = listing(sorted(os.path.relpath(path, folder) for path in others))
        notes.append(f"Passed over {shown} in {folder} (not Parquet).")
    return paths


def _is_parquet(path: str) -> bool:
    if path.lower().endswith(PARQUET_SUFFIXES) or not os.path.isfile(path):
        return path.lower().endswith(PARQUET_SUFFIXES)
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"PAR1"
    except OSError as error:
        _unreadable(error)


def _unreadable(error: OSError) -> NoReturn:
    raise ValueError(f"Cannot read {error.filename}: {error.strerror}.") from None


def _current(paths: list[str], asked: str, notes: list[str]) -> list[str]:
    """Leave out the files that a table's log has removed, or has not yet committed."""
    parts = {path: Path(os.path.abspath(path)) for path in paths if path.lower().endswith(PARQUET_SUFFIXES)}
    stale: set[str] = set()
    for root in {parent for part in parts.values() for parent in part.parents}:
        for pattern, kind in _VERSIONED.items():
            if glob.glob(pattern, root_dir=root):
                raise _versioned(root, f"{kind} table, whose files may hold rows that were deleted")
        if os.path.isdir(root / "_delta_log"):
            live = {root / file for file in delta_table(root)[0].files}
            stale |= {path for path, part in parts.items() if root in part.parents and part not in live}
    if stale:
        notes.append(f"Passed over {len(stale):,} of the files in {asked}, as its Delta log says.")
    return [path for path in paths if path not in stale]


def delta_table(root: Path) -> tuple[Any, list[str]]:
    """A Delta table's present rows, as an Arrow dataset, and the columns that partition it."""
    try:
        import deltalake
    except ImportError:
        raise ValueError(f'{root} is a Delta table. To read it: pip install "gaussmix[delta]".') from None
    try:
        table = deltalake.DeltaTable(root)
        dataset = table.to_pyarrow_dataset()
    except Exception as error:  # its parser raises plain ones too
        raise _versioned(root, f"a Delta table that cannot be read here ({first_line(error)})") from None
    if not all(os.path.exists(root / file) for file in dataset.files):
        raise _versioned(root, "a Delta table whose log names files that are not there")
    return dataset, table.metadata().partition_columns


def _versioned(root: Path, what: str) -> ValueError:
    return ValueError(f"{root} is {what}. Load it with its own library, or export it as plain Parquet.")
