"""Back ends turn a block of rows into statistics or scores."""

import os

import numpy as np

from gaussmix.backends.base import Backend
from gaussmix.backends.native import NativeBackend
from gaussmix.backends.reference import ReferenceBackend

__all__ = ["Backend", "choose"]


def choose(rows: object = None, *, device: str | None = None, threads: int | None = None) -> Backend:
    """Return the back end for these rows. ``GAUSSMIX_BACKEND=reference`` forces the NumPy one on the CPU."""
    if device is not None or not (rows is None or isinstance(rows, np.ndarray)):
        from gaussmix.backends.gpu import gpu_backend

        if backend := gpu_backend(rows, device):
            return backend
    if os.environ.get("GAUSSMIX_BACKEND") == "reference":
        return ReferenceBackend()
    return NativeBackend(threads)
