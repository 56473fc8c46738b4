"""All that differs between Linux, macOS and Windows, and between a container and its machine."""

import errno
import io
import math
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, TextIO

CLOSED_PIPE = 128 + 13  # the status that a shell gives for SIGPIPE

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def processors() -> int:
    """The lesser of the CPU affinity and the control groups' quota, rounded up."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, _quota()))


@cache
def memory() -> int:
    """In bytes, the lesser of the machine's memory and the control groups' limit."""
    limits = [*_settings("memory", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    return min([physical_memory(), *(limit[0] for limit in limits)])


@cache
def _quota() -> float:
    quotas = [*_settings("cpu", "cpu.max"), *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min((share / period for share, period in quotas), default=math.inf)


def _settings(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that sets a limit. No limit is spelt "max" or -1."""
    for group in _groups(controller):
        with suppress(OSError, ValueError):
            numbers = [int(word) for name in files for word in (group / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _groups(controller: str) -> Iterator[Path]:
    """This process's control groups and those above them, whose limits bind too.

    Version 1 has a tree for each controller, and version 2 has one tree with no name. A container may see
    only its own group, at the root.
    """
    with suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_GROUPS / controllers / group for group in (own, *own.parents))


if sys.platform == "win32":
    import threading
    import time

    # Signals that would end the process without unwinding it.
    ENDINGS = signal.SIGTERM, signal.SIGBREAK
    # Virus scanners and indexers hold a new file open for a moment. These are seconds.
    _PAUSES = 0.01, 0.04, 0.15, 0.3, 0.5
    _seeking = threading.Lock()

    def physical_memory() -> int:
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX begins with its own size
        if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError()
        return int(status[1])

    def in_forked_child(handler: Callable[[], None]) -> None:
        """Windows has no fork."""

    def read_at(file: IO[bytes], buffer: memoryview, offset: int) -> int:
        with _seeking, io.FileIO(file.fileno(), closefd=False) as raw:
            before = raw.tell()
            try:
                raw.seek(offset)
                return raw.readinto(buffer)
            finally:
                raw.seek(before)

    def copy_owner(old: Path, new: Path) -> None:
        """A new file takes its access list from its folder."""

    def replace(new: Path, old: Path) -> None:
        for pause in _PAUSES:
            with suppress(PermissionError):
                return os.replace(new, old)
            time.sleep(pause)
        reason = "Cannot replace the file. If another program has it open, close it there"
        raise PermissionError(errno.EACCES, reason, os.fspath(new))

    def shell_word(text: str) -> str:
        """Both cmd and PowerShell read double quotes."""
        is_plain = text and all(letter.isalnum() or letter in "_-+=:./\\" for letter in text)
        return text if is_plain else '"' + text.replace('"', '""') + '"'

    class _Redirected(io.FileIO):
        def write(self, data: Any) -> int:
            try:
                return super().write(data)
            except OSError as error:
                if error.errno == errno.EINVAL:  # how Windows says that the reader has gone
                    raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
                raise

    def standard_stream(number: int, encoding: str | None) -> TextIO:
        """A console takes any letter. A file or pipe would get the local code page, where rows are UTF-8."""
        if os.isatty(number):
            return open(number, "w", encoding="utf-8", errors="backslashreplace", closefd=False)
        encoding = encoding if os.environ.get("PYTHONIOENCODING") else "utf-8"
        buffer = io.BufferedWriter(_Redirected(number, "w", closefd=False))
        return io.TextIOWrapper(buffer, encoding, "backslashreplace", "\n", line_buffering=number == 2)

    def end_by_closed_pipe() -> None:
        """Windows has no signal for it, so the status must do."""

else:
    import shlex

    ENDINGS = signal.SIGTERM, signal.SIGHUP
    replace = os.replace
    shell_word = shlex.quote

    def physical_memory() -> int:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def in_forked_child(handler: Callable[[], None]) -> None:
        os.register_at_fork(after_in_child=handler)

    def read_at(file: IO[bytes], buffer: memoryview, offset: int) -> int:
        """Fill the buffer and count its bytes, leaving the file's position alone. Threads may share a file."""
        return os.preadv(file.fileno(), [buffer], offset)

    def copy_owner(old: Path, new: Path) -> None:
        status = old.stat()
        # Anyone may give a file to a group of their own, but only root to another user.
        for owner, group in (-1, status.st_gid), (status.st_uid, -1):
            with suppress(OSError):
                os.chown(new, owner, group)

    def standard_stream(number: int, encoding: str | None) -> TextIO:
        """Standard output (1) or error (2). Notes appear a line at a time."""
        return open(number, "w", 1 if number == 2 else -1, encoding, "backslashreplace", closefd=False)

    def end_by_closed_pipe() -> None:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.raise_signal(signal.SIGPIPE)
