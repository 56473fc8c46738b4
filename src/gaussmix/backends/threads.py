"""How many threads the kernel may take, and keeping BLAS out of its way."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
_is_task = ContextVar("is_task", default=False)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Hold:
    """BLAS's limit belongs to the process, so fits on several threads share one hold on it."""

    lock = threading.Lock()
    holders = 0
    limiter: Any = None
    limit_before = 0


os.register_at_fork(after_in_child=lambda: setattr(_Hold, "lock", threading.Lock()))


def _blas_limit() -> int:
    limits = [library.num_threads for library in _blas().lib_controllers]
    return min(filter(None, limits), default=sys.maxsize)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS's threads spin after each call, on the cores that the next pass needs."""
    with _Hold.lock:
        if not _Hold.holders:
            _Hold.limit_before = _blas_limit()
            _Hold.limiter = _blas().limit(limits=1)
        _Hold.holders += 1
    try:
        yield
    finally:
        with _Hold.lock:
            _Hold.holders -= 1
            if not _Hold.holders:
                _Hold.limiter.restore_original_limits()


def blas_kept_aside(d: int) -> AbstractContextManager[None]:
    """For a fit in d columns. BLAS runs small matrices on one thread by itself."""
    return single_threaded_blas() if d > 16 else nullcontext()


@contextmanager
def one_thread() -> Iterator[None]:
    """For a task whose scheduler already runs one on every core."""
    token = _is_task.set(True)
    try:
        with single_threaded_blas():
            yield
    finally:
        _is_task.reset(token)


def default_threads() -> int:
    """The least of the CPU affinity, ``OMP_NUM_THREADS`` and any threadpoolctl limit."""
    if _is_task.get():
        return 1
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested):
        threads = min(threads, int(requested))
    # threadpoolctl knows only the libraries registered before its limit was set, so the limit is read
    # off BLAS. A limit that came from BLAS's own environment variable was not meant for us.
    if "threadpoolctl" in sys.modules:
        limit = _Hold.limit_before if _Hold.holders else _blas_limit()
        if limit < threads and str(limit) not in map(os.environ.get, _BLAS_VARIABLES):
            threads = limit
    return threads


def in_parallel(task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Map a task of NumPy calls, which release the GIL, over the threads that the kernel would take."""
    if len(items) < 8 or (threads := default_threads()) == 1:
        return [task(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    # Beyond a few threads, the moments for which each holds the GIL add up to all of the time.
    with single_threaded_blas(), ThreadPoolExecutor(min(threads, 8)) as pool:
        return list(pool.map(task, items))
