"""Tables in files, as people really save them.

``opening`` picks a reader, and each reader is a ``Table``. ``choice`` picks its columns, and
``source`` makes of them rows that a fit can read many times.
"""

from collections.abc import Sequence
from typing import Any

from gaussmix._types import Column
from gaussmix.backends import Backend, choose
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
    backend: Backend | None = None,
    **dialect: Any,
) -> Source:
    """Read a file with options of your own, once, for any number of fits.

    Args:
        paths: A file, a folder of Parquet files, a glob, or a list of those.
        columns: The columns to fit. None means all the numeric ones.
        exclude: Columns to leave out.
        weight_column: The column that holds each row's weight.
        backend: What computes on the rows. None means the CPU kernel, on all cores.
        **dialect: ``delimiter``, ``decimal``, ``encoding``, ``header``, ``skip_rows``, ``skip_lines``,
            ``missing``, ``sheet`` and ``keep_totals``, which mean what the command line's flags do.

    Returns:
        Data for ``fit`` and ``select``. Its ``names`` are the chosen columns, and its ``notes`` say
        what was assumed. ``close()`` releases it.

    >>> open_files("examples/penguins.csv", exclude="year").notes
    ("Left out 'species', 'island', 'sex' (not numeric).",)
    """
    try:
        table = open_table(paths, Dialect(**dialect))
        try:
            choice = Choice(table, columns, exclude, weight_column)
            return as_source(table, choice, backend or choose(), lambda _: None)
        except BaseException:
            table.close()
            raise
    except ValueError as error:
        if " --" in str(error):
            error.add_note("In Python, these flags are arguments of gaussmix.open_files(path, ...).")
        raise
