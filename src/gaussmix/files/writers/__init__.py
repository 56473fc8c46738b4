"""Rows out, a batch at a time, in the format that a file's ending names. A file appears only when complete."""

import bz2
import gzip
import lzma
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from gaussmix.atomic import replacing
from gaussmix.files.folders import PARQUET_SUFFIXES
from gaussmix.files.writers.base import Writer
from gaussmix.files.writers.labelled import Spss, Stata
from gaussmix.files.writers.text import Text
from gaussmix.files.writers.typed import Feather, JsonLines, Parquet, WholeColumns
from gaussmix.files.writers.workbook import Workbook

__all__ = ["Writer", "writing"]


def _through_arrow(codec: str) -> Callable[[Any], Any]:
    # Arrow closes the file under it, which must still be synced.
    return lambda file: pa.CompressedOutputStream(open(file.fileno(), "wb", closefd=False), codec)


# The levels keep compression from taking much longer than the rest of the command.
_PACKERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys([".gz", ".gzip"], lambda file: gzip.GzipFile("", "wb", 4, file, mtime=0)),
    **dict.fromkeys([".zst", ".zstd"], _through_arrow("zstd")),
    ".lz4": _through_arrow("lz4"),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
    ".xz": lambda file: lzma.LZMAFile(file, "wb", preset=1),  # noqa: SIM115
}
_TYPED: dict[str, type[WholeColumns]] = {
    **dict.fromkeys(PARQUET_SUFFIXES, Parquet),
    **dict.fromkeys([".feather", ".arrow", ".ipc"], Feather),
    ".xlsx": Workbook,
    ".sav": Spss,
    ".dta": Stata,
}
_UNWRITTEN = (
    *(".xlsm", ".xlsb", ".xls", ".ods", ".npy", ".npz", ".arrows", ".orc", ".avro", ".h5", ".hdf5", ".pkl"),
    *(
        ".zsav",
        ".por",
        ".sas7bdat",
        ".xpt",
        ".rds",
        ".rdata",
        ".arff",
        ".sqlite",
        ".html",
        ".pdf",
        ".png",
        ".svg",
    ),
    *(".zip", ".7z", ".rar", ".tar", ".tgz", ".br", ".lzma", ".snappy", ".z", *_PACKERS),
)


@contextmanager
def writing(output: str | None, as_json: bool = False, verbatim: bool = False) -> Iterator[Writer]:
    """The file's ending chooses the format and the compression. None is standard output."""
    name, ending = os.path.splitext((output or "").lower())
    pack = _PACKERS.get(ending)
    name += "" if pack else ending
    if name.endswith(_UNWRITTEN):
        raise ValueError(
            f"Cannot write the format of {output}. Use .csv, .xlsx, .jsonl, .parquet, .feather, .sav or .dta. "
            "To compress, add .gz, .zst, .lz4, .bz2 or .xz."
        )
    if pack and name.endswith(".xlsx"):
        raise ValueError(f"A workbook is compressed already. Leave {ending} out of {output}.")
    try:
        with ExitStack() as stack:
            file: Any = sys.stdout.buffer if output is None else stack.enter_context(replacing(output))
            if pack:
                file = stack.enter_context(pack(file))
            writer: Writer
            if typed := _TYPED.get(os.path.splitext(name)[1]):
                writer = typed(file, stack)
            elif as_json or name.endswith((".json", ".jsonl", ".ndjson")):
                writer = JsonLines(file)
            else:
                writer = Text(file, "\t" if name.endswith(".tsv") else ",", verbatim)
            yield writer
            writer.finish()
    except OSError as error:
        raise OSError(error.errno, error.strerror, error.filename or output or "standard output") from None
