"""Writing a file so that a reader, or a crash, sees the old contents or the new and never a part."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same ending, which replaces ``path`` if the block succeeds.

    A link is followed, and a replaced file's permissions are kept. A device or a pipe cannot be
    replaced, so it is yielded itself.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(f"{os.fspath(path)!r} is a folder. Give the name of a file.")
    if given.exists() and not given.is_file():
        yield given
        return
    target = Path(os.path.realpath(given))
    temporary = target.with_name(f".partial-{os.urandom(6).hex()}-{given.name[-50:]}")
    try:
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    try:
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
