"""Back ends turn a block of rows into statistics or scores."""

import os

from gaussmix.backends.base import Backend

__all__ = ["Backend", "choose"]


def choose(rows: object = None, *, device: str | None = None, threads: int | None = None) -> Backend:
    """Return the back end for these rows. ``GAUSSMIX_BACKEND=reference`` forces the NumPy one."""
    from gaussmix.backends.reference import ReferenceBackend

    return ReferenceBackend()
