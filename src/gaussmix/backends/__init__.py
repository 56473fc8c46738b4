"""Back ends turn a block of rows into statistics or scores."""

import os

import numpy as np

from gaussmix.backends.base import Backend
from gaussmix.backends.native import NativeBackend
from gaussmix.backends.reference import ReferenceBackend

__all__ = ["Backend", "choose"]

# What GAUSSMIX_BACKEND can put in the place of the kernel's passes.
BY_NAME: dict[str, type[Backend]] = {"reference": ReferenceBackend}


def choose(rows: object = None, *, device: str | None = None, threads: int | None = None) -> Backend:
    """Return the back end for these rows."""
    if device is not None or not (rows is None or isinstance(rows, np.ndarray)):
        from gaussmix.backends.gpu import gpu_backend

        if backend := gpu_backend(rows, device):
            return backend
    forced = BY_NAME.get(os.environ.get("GAUSSMIX_BACKEND", ""))
    return forced() if forced else NativeBackend(threads)
