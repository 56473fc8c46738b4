"""From a path to bytes, and from bytes to blocks of whole lines."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from gaussmix.errors import InputError, Note, printable

STANDARD_INPUT = "-"
MAX_LINE = 1 << 24  # characters; a row of 500,000 numbers fits
LINE_END = re.compile("\r\n?|\n")
_PEEK = 1 << 20
_UNPACKERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh.1AY&SY": bz2.open,
    b"\xfd7zXZ": lzma.open,
    rb"\(\xb5/\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
    b'\x04"M\x18': lambda file: pa.CompressedInputStream(file, "lz4"),
}
# The last two are what zipfile raises for a password, and for a method or a name that it cannot read.
DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError, UnicodeError)
_CONTROL = re.compile(rb"[\0-\x06]")  # as in UTF-16 and in binary files
_SAMPLE = 1 << 16  # bytes that show the encoding


@contextmanager
def scratch_space(label: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot keep a temporary copy of {label} in {tempfile.gettempdir()}: {error.strerror}. "
            "Free some space, set TMPDIR to a larger disk, or give a Parquet file, which needs no copy.",
        ) from None


def first_line(error: Exception) -> str:
    """Another library's complaint, fit for a terminal."""
    return printable(str(error).strip().partition("\n")[0].rstrip(".")[:200])


@contextmanager
def undamaged(label: str, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise ValueError(
            f"{label} is damaged, cut short or still being written ({first_line(error)}). Export it again."
        ) from None


class Bytes:
    """An open file or pipe, unpacked if it was compressed, whose first bytes can be seen in advance."""

    def __init__(self, path: str, label: str) -> None:
        self.path, self.label = path, label
        self._open = ExitStack()
        self._copy: IO[bytes] | None = None
        try:
            raw: Any = self._open.enter_context(_open(path, label))
            self.is_plain_file = raw.seekable() and raw.tell() == 0 and path != STANDARD_INPUT
            self._read_from(raw)
            for magic, unpack in _UNPACKERS.items():
                if re.match(magic, self.head):
                    self.is_plain_file = False
                    self._read_from(self._open.enter_context(unpack(self.stream)))
                    break
            if self.head.startswith(b"PK\x03\x04"):
                self._unzip()
        except BaseException:
            self.close()
            raise

    def _read_from(self, raw: Any) -> None:
        self.stream: Any = io.BufferedReader(raw, _PEEK)
        with self.unpacking():
            self.head: bytes = self.stream.peek()

    def _unzip(self) -> None:
        """An archive of one file stands for that file. A workbook has many."""
        file = self.random_access()
        with self.unpacking():
            archive = self._open.enter_context(zipfile.ZipFile(file))
            members = [
                m for m in archive.infolist() if not m.filename.startswith("__MACOSX/") and m.file_size
            ]
            if len(members) == 1:
                self.is_plain_file, self._copy = False, None
                self._read_from(self._open.enter_context(archive.open(members[0])))

    def close(self) -> None:
        self._open.close()

    def unpacking(self) -> AbstractContextManager[None]:
        return undamaged(self.label, *DAMAGE)

    def random_access(self) -> IO[bytes]:
        """Return the bytes as a real file, which binary formats need."""
        if not self.is_plain_file and self._copy is None:
            with scratch_space(self.label):
                self._copy = self._open.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (closed with the rest)
                while block := self.read(_PEEK):
                    self._copy.write(block)
        file = self._copy or self.stream
        file.seek(0)
        return file

    def read(self, size: int, to_line_end: bool = False) -> bytes:
        with self.unpacking():
            return bytes(self.stream.read(size) + (self.stream.readline(_PEEK) if to_line_end else b""))


def _open(path: str, label: str) -> IO[bytes]:
    try:
        return open(0, "rb", closefd=False) if path == STANDARD_INPUT else open(path, "rb")
    except OSError as error:
        raise ValueError(f"Cannot read {label}: {error.strerror}.") from None


class TextBlock(NamedTuple):
    """Whole lines, numbered ``first`` to ``last``, each ending in a line feed. ``raw`` has the file's own ends."""

    first: int
    last: int
    text: str
    raw: str

    def starting_at(self, line: int) -> "TextBlock":
        if line <= self.first:
            return self
        text = self.text.split("\n", line - self.first)[-1] if line <= self.last else ""
        return self._replace(first=line, text=text)

    def ends(self) -> list[str]:
        """Each line's own end. Inside a quoted cell it is part of the text."""
        count = self.last + 1 - self.first
        return LINE_END.findall(self.raw)[-count:] if "\r" in self.raw else ["\n"] * count

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """Yield the lines that are not blank, with their numbers."""
        number, done = self.first, 0
        for match in re.finditer(r"\S.*\n", self.text) if not self.text.isspace() else ():
            start = self.text.rfind("\n", done, match.start()) + 1 or done
            number += self.text.count("\n", done, start)
            yield number, self.text[start : match.end()]
            number, done = number + 1, match.end()


class LineReader:
    """Text in blocks. Unless it is named, the encoding is chosen at the first bytes that are not ASCII."""

    def __init__(self, source: Bytes, encoding: str | None, notes: list[str]) -> None:
        self._source, self._notes, self._encoding = source, notes, encoding
        self._decoder = codecs.getincrementaldecoder(encoding or "ascii")()
        self._newlines = io.IncrementalNewlineDecoder(None, translate=False)  # never parts CR from LF
        self._count, self._rest = 0, ""
        if not encoding and _CONTROL.search(source.head, 0, _SAMPLE):
            self._choose(source.head[:_SAMPLE])

    def _choose(self, sample: bytes) -> None:
        import chardet

        found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)
        if found["encoding"] is None:
            raise InputError(
                f"{self._source.label} is a binary file of an unknown kind. Save the table as CSV, Parquet, "
                "Feather, a workbook, or an SPSS, Stata or SAS file.",
                "If it is text after all, name its encoding with {encoding}.",
            )
        if sample.isascii() and sample.decode(found["encoding"], "ignore") == sample.decode():
            return  # a stray control code in ASCII, which says nothing of what follows
        self._encoding = codecs.lookup(found["encoding"]).name
        self._decoder = codecs.getincrementaldecoder(self._encoding)()
        if not self._encoding.startswith("utf-8"):
            word = re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", sample.decode(self._encoding, "ignore"))
            text = f"Read the text as {self._encoding}{f', as in {word[0]!r}' if word else ''}."
            self._notes.append(Note(text, "If that is wrong, pass {encoding}."))

    def _decoded(self, size: int) -> tuple[str, bool]:
        """More text, and whether it is the last."""
        data = self._source.read(size, to_line_end=self._encoding is None)
        if self._encoding is None and not data.isascii():
            self._choose(b"\n".join(line for line in data.splitlines() if not line.isascii()))
        try:
            return self._newlines.decode(self._decoder.decode(data, not data), not data), not data
        except UnicodeError:
            raise InputError(
                f"{self._source.label} is not valid {self._encoding} text after line {self._count:,}.",
                "Name its encoding, such as cp1252, with {encoding}.",
            ) from None

    def block(self, size: int) -> TextBlock | None:
        """Return the lines in about ``size`` bytes, or None at the end."""
        text, is_last = self._rest, False
        while not is_last and "\n" not in text and "\r" not in text and len(text) <= MAX_LINE:
            more, is_last = self._decoded(max(size, len(text)))
            text += more
        if len(text) > MAX_LINE and not LINE_END.search(text, 0, MAX_LINE):
            raise ValueError(
                f"Line {self._count + 1:,} of {self._source.label} is longer than {MAX_LINE:,} characters. "
                "Check that the file is a table with one row a line, or save it as Parquet."
            )
        if not text:
            return None
        end = text.rfind("\n") + 1
        end = text.rfind("\r", end) + 1 or end
        raw, self._rest = (text[:end], text[end:]) if end else (text + "\n", "")
        text = io.IncrementalNewlineDecoder(None, translate=True).decode(raw, final=True)
        first = self._count + 1
        try:
            # str.count is slow.
            self._count += int(np.count_nonzero(np.frombuffer(text.encode(), np.uint8) == 10))
        except UnicodeError:
            raise InputError(
                f"{self._source.label} is not {self._encoding} text.", "Correct {encoding}."
            ) from None
        return TextBlock(first, self._count, text.removeprefix("\ufeff") if first == 1 else text, raw)
