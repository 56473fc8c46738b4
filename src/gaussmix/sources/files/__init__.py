"""Tables in files, as people really save them.

``opening`` picks a reader, and each reader is a ``Table``. ``choice`` picks its columns, and
``source`` makes of them rows that a fit can read many times.
"""

from collections.abc import Collection, Sequence

from gaussmix._types import Column
from gaussmix.backends import choose
from gaussmix.sources.base import Source
from gaussmix.sources.files.choice import Choice, Columns
from gaussmix.sources.files.dialect import Dialect
from gaussmix.sources.files.opening import PathName, open_table
from gaussmix.sources.files.source import as_source

__all__ = ["Choice", "Dialect", "as_source", "open_files", "open_table"]


def open_files(
    paths: PathName | Sequence[PathName],
    *,
    columns: Columns | None = None,
    exclude: Columns = (),
    weight_column: Column | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    skip_lines: Collection[int] = (),
    missing: Collection[str] = (),
    sheet: str | None = None,
    keep_totals: bool = False,
    threads: int | None = None,
    device: str | None = None,
) -> Source:
    """Read a file with options of your own, once, for any number of fits.

    Args:
        paths: A file, a folder of Parquet files, a glob, or a list of those.
        columns: The columns to fit. None means all the numeric ones.
        exclude: Columns to leave out.
        weight_column: The column that holds each row's weight.
        threads: The most threads for the passes over these rows.
        device: "cuda" to run those passes on a GPU.

    The other arguments say how to read the file, as the command line's flags do. None means "work it out".

    Returns:
        Data for ``fit`` and ``select``. Its ``names`` are the chosen columns, and its ``notes`` say
        what was assumed. ``close()``, or a ``with`` block, releases it.

    >>> open_files("examples/penguins.csv", exclude="year").notes
    ("Left out 'species', 'island', 'sex' (not numeric).",)
    """
    try:
        backend = choose(device=device, threads=threads)
        dialect = Dialect(
            delimiter, decimal, encoding, header, skip_rows, skip_lines, missing, sheet, keep_totals
        )
        table = open_table(paths, dialect)
        try:
            choice = Choice(table, columns, exclude, weight_column)
            return as_source(table, choice, backend, lambda _: None)
        except BaseException:
            table.close()
            raise
    except ValueError as error:
        if " --" in str(error):
            error.add_note("In Python, these flags are arguments of gaussmix.open_files(path, ...).")
        raise
