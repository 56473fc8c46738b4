"""Where output goes, and checks on its path that are made before any long work."""

import errno
import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple


class Destination(NamedTuple):
    """Where rows go, and how. A ``path`` of None is standard output."""

    path: str | None
    as_json: bool
    verbatim: bool
    overwrite: bool

    def check(self, inputs: Iterable[str]) -> None:
        check_destination(self.path, inputs, self.overwrite)


def check_destination(output: str | None, inputs: Iterable[str], overwrite: bool) -> None:
    """Refuse a file that cannot be written, or that is one of the inputs. None is standard output."""
    from gaussmix.atomic import descriptor
    from gaussmix.files.folders import expand

    streamed = output is None or descriptor(output) is not None
    if output is not None and not streamed:
        folder = os.path.dirname(os.path.realpath(output))
        if os.path.isdir(output) or not output:
            raise ValueError(f"The output {output!r} is a folder. Give the name of a file.")
        if not os.path.isdir(folder):
            raise ValueError(f"Cannot write {output}: there is no folder {folder}. Create it first.")
        if not os.access(output if os.path.exists(output) else folder, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES), output)
    written = _identity(output, sys.stdout)
    if written is None or (overwrite and not streamed):
        return
    for path in (file for given in inputs for file in expand(given)):
        if _identity(None if path == "-" else path, sys.stdin) == written:
            remedy = "Send it to another file." if streamed else "Choose another name, or pass --overwrite."
            raise ValueError(f"The output would overwrite the input {path}. {remedy}")


def _identity(path: str | None, stream: object) -> tuple[int, int] | None:
    """What a regular file has in common with all its links."""
    with suppress(OSError, AttributeError):
        status = os.stat(stream.fileno() if path is None else path)  # type: ignore[attr-defined]
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None
