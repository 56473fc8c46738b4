"""From a path to bytes, and from bytes to blocks of whole lines."""

import bz2
import gzip
import io
import lzma
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np

STANDARD_INPUT = "-"
MAX_LINE = 1 << 24  # characters; a row of 500,000 numbers fits
_PEEK = 1 << 20
_ENCODING_SEARCH = 256  # peeks
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh.1AY&SY": bz2.open, b"\xfd7zXZ": lzma.open}
# A few accented letters fit dozens of code pages equally well: it takes whole words to tell them apart.
_WESTERN = ["utf_8", "cp1252"]
_ANY_SCRIPT = [*_WESTERN, "cp1251", "cp932", "gb18030", "cp949"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]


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


class Bytes:
    """An open file or pipe, unpacked if it was compressed, whose first bytes can be seen in advance."""

    def __init__(self, path: str, label: str) -> None:
        self.path, self.label = path, label
        self._open = ExitStack()
        try:
            raw: Any = self._open.enter_context(_open(path, label))
            self.rewinds = raw.seekable() and raw.tell() == 0
            self.stream = io.BufferedReader(raw, _PEEK)
            self.head = self.stream.peek()
            unpack = next(
                (unpack for magic, unpack in _UNPACKERS.items() if re.match(magic, self.head)), None
            )
            self.is_plain_file = self.rewinds and unpack is None and path != STANDARD_INPUT
            if unpack:
                self.stream = io.BufferedReader(self._open.enter_context(unpack(self.stream)), _PEEK)
                with self.unpacking():
                    self.head = self.stream.peek()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._open.close()

    @contextmanager
    def unpacking(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise ValueError(f"{self.label} is damaged or cut short ({error}). Export it again.") from None

    def random_access(self) -> IO[bytes]:
        """Return the bytes as a real file, which binary formats need."""
        if self.is_plain_file:
            return self.stream
        with scratch_space(self.label):
            copy = self._open.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (closed with the rest)
            while block := self._block():
                copy.write(block)
            copy.seek(0)
        return copy

    def _block(self) -> bytes:
        with self.unpacking():
            return self.stream.read(_PEEK)

    @property
    def is_wide(self) -> bool:
        """Whether each character takes two bytes or more."""
        return self.head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in self.head[:2]

    def beyond_ascii(self) -> bytes:
        """Return the first lines that say something about the encoding. A pipe shows only its head."""
        if self.is_wide:
            return self.head[:65536]
        block = self.head
        if self.rewinds:
            with self.unpacking():
                for _ in range(_ENCODING_SEARCH):
                    block = self.stream.read(_PEEK) + self.stream.readline(_PEEK)
                    if not block or not block.isascii():
                        break
                self.stream.seek(0)
        if block.isascii():
            return b""
        # A full block may end in the middle of a character.
        lines = block.splitlines()
        lines = lines[:-1] if len(block) >= _PEEK and not block.endswith(b"\n") else lines
        return b"\n".join([line for line in lines if not line.isascii()][:1000])


def _open(path: str, label: str) -> IO[bytes]:
    try:
        return open(0, "rb", closefd=False) if path == STANDARD_INPUT else open(path, "rb")
    except OSError as error:
        raise ValueError(f"Cannot read {label}: {error.strerror}.") from None


def guess_encoding(source: Bytes) -> str:
    sample = source.beyond_ascii()
    if not sample:
        return "utf_8"
    from charset_normalizer import from_bytes

    candidates = (
        _WIDE if source.is_wide else _ANY_SCRIPT if re.search(rb"[\x80-\xff]{3}", sample) else _WESTERN
    )
    matches = from_bytes(sample, cp_isolation=candidates, threshold=100, preemptive_behaviour=False)
    # Text is never valid UTF-8 by chance.
    match = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if match is None:
        raise ValueError(
            f"{source.label} is not text in a common encoding, nor Parquet, a workbook or .npy. "
            "If it is text, name its encoding with --encoding."
        )
    return match.encoding


class Lines:
    """Text in blocks of whole lines. Every kind of line end arrives as a line feed.

    Attributes:
        count: The number of lines handed out.
    """

    def __init__(self, source: Bytes, encoding: str) -> None:
        self.count = 0
        self._source, self._encoding = source, encoding
        self._text = io.TextIOWrapper(source.stream, encoding)

    def block(self, size: int) -> str:
        """Return about ``size`` characters, or one line for 0. At the end, return nothing."""
        try:
            with self._source.unpacking():
                block = self._text.read(size)
                rest = self._text.readline(MAX_LINE)
        except UnicodeError:
            raise ValueError(
                f"{self._source.label} is not valid {self._encoding} text after line {self.count:,}. "
                "Name its encoding with --encoding, such as cp1252."
            ) from None
        if len(rest) == MAX_LINE:
            line = self.count + block.count("\n") + 1
            raise ValueError(
                f"Line {line:,} of {self._source.label} is longer than {MAX_LINE:,} characters. "
                "Check that the file is a table with one row a line, or save it as Parquet."
            )
        block += rest
        if not self.count:
            block = block.removeprefix("\ufeff")
        if block and not block.endswith("\n"):
            block += "\n"
        self.count += int(
            np.count_nonzero(np.frombuffer(block.encode(), np.uint8) == 10)
        )  # str.count is slow
        return block
