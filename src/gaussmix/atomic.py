"""Writing a file so that a reader, or a crash, sees the old contents or the new and never a part."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gaussmix._platform import copy_owner, replace


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary file, which replaces ``path`` if the block succeeds.

    A link is followed, and a replaced file keeps its permissions and, where we may give them, its
    owner and group. A device, a pipe or an open descriptor cannot be replaced, so it is written to.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(f"{os.fspath(path)!r} is a folder. Give the name of a file.")
    number = descriptor(given)
    if number is not None or (given.exists() and not given.is_file()):
        with open(given if number is None else number, "wb", closefd=number is None) as file:
            yield file
        return
    target = Path(os.path.realpath(given))
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    temporary = target.with_name(f".partial-{os.urandom(6).hex()}-{given.name[-50:]}")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                _copy_access(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        replace(temporary, target)
    except OSError as error:
        if error.filename == os.fspath(temporary):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def require_writable(path: str) -> None:
    """Refuse, before any long work, a file that ``replacing`` could not write."""
    if descriptor(path) is None:
        folder = os.path.dirname(os.path.realpath(path))
        if os.path.isdir(path) or not path:
            raise ValueError(f"The output {path!r} is a folder. Give the name of a file.")
        if not (os.path.exists(path) or os.path.isdir(folder)):  # Windows's NUL is in no folder
            raise ValueError(f"Cannot write {path}: there is no folder {folder}. Create it first.")
        if not os.access(path if os.path.exists(path) else folder, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES), path)


def same_file(output: str | None, inputs: Iterable[str]) -> str | None:
    """The first input that is the output, by any link. None is standard output, and ``-`` standard input."""
    if (written := _identity(output, sys.stdout)) is None:
        return None
    return next((p for p in inputs if _identity(None if p == "-" else p, sys.stdin) == written), None)


def _identity(path: str | None, stream: object) -> tuple[int, int] | None:
    """What a regular file has in common with all its links."""
    with suppress(OSError, AttributeError):
        status = os.stat(stream.fileno() if path is None else path)  # type: ignore[attr-defined]
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def descriptor(path: str | os.PathLike[str]) -> int | None:
    """The number that a name such as /dev/stdout stands for. Opening it anew would undo a shell's ``>>``."""
    path = Path(path)
    while path.exists():
        if os.path.realpath(path.parent) == os.path.realpath("/dev/fd"):
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _copy_access(old: Path, new: Path) -> None:
    copy_owner(old, new)
    # This brings access lists too. Some file systems have no modes at all.
    with suppress(OSError):
        shutil.copystat(old, new)
    new.touch()
