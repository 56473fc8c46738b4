"""How many threads the kernel may take, and keeping BLAS out of its way."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from gaussmix._platform import in_forked_child, processors

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS")
_is_task = ContextVar("is_task", default=False)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _Hold:
    """A limit on BLAS that overlapping callers share: the first in sets it, and the last out lifts it."""

    def __init__(self) -> None:
        self.holders = 0
        self.limits_before: dict[Any, int] = {}
        self.setter: int | None = None

    def take(self, libraries: list[Any]) -> None:
        if not self.holders:
            limits = {library: library.num_threads or 1 for library in libraries}
            self.limits_before = {library: limit for library, limit in limits.items() if limit > 1}
            _set_limits(dict.fromkeys(self.limits_before, 1))
            self.setter = threading.get_ident()
        self.holders += 1

    def release(self) -> None:
        self.holders -= 1
        if not self.holders:
            self._lift()
            self.limits_before = {}

    def _lift(self) -> dict[Any, int]:
        # A limit that someone else has set in the meantime stands.
        lifted = {library: n for library, n in self.limits_before.items() if library.num_threads == 1}
        _set_limits(lifted)
        return lifted

    def hand_over(self) -> None:
        """Inside the user's own ``threadpool_limits``, no other thread could lift the limit that this one set.

        So it lifts the limit as it leaves, and lets a passing thread set it again, which works only outside those.
        """
        if self.holders and self.setter == threading.get_ident():
            self.setter = None
            if lifted := self._lift():
                passing = threading.Thread(target=_set_limits, args=[dict.fromkeys(lifted, 1)])
                passing.start()
                passing.join()


class _ThreadHold(_Hold, threading.local):
    pass


class _Holds:
    """MKL, and OpenBLAS on OpenMP, have a limit for each thread. The others have one for the process."""

    lock = threading.Lock()
    process, thread = _Hold(), _ThreadHold()


in_forked_child(lambda: setattr(_Holds, "lock", threading.Lock()))


def _is_per_thread(library: Any) -> bool:
    name = library.internal_api
    return bool(name == "mkl" or (name == "openblas" and library.threading_layer == "openmp"))


def _set_limits(limits: dict[Any, int]) -> None:
    if limits:
        for library, limit in limits.items():
            library.set_num_threads(limit)
        # threadpoolctl now ignores every other thread, until this one leaves a `with` block.
        with _blas().limit():
            pass


def _blas_limit() -> int:
    """The user's limit, whatever is held."""
    with _Holds.lock:
        before = _Holds.process.limits_before | _Holds.thread.limits_before
        limits = [before.get(library) or library.num_threads for library in _blas().lib_controllers]
    return min(filter(None, limits), default=sys.maxsize)


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS's threads spin after each call, on the cores that the next pass needs."""
    with _Holds.lock:
        libraries = _blas().lib_controllers
        _Holds.process.take([library for library in libraries if not _is_per_thread(library)])
        _Holds.thread.take([library for library in libraries if _is_per_thread(library)])
    try:
        yield
    finally:
        with _Holds.lock:
            _Holds.thread.release()
            _Holds.process.release()
            if not _Holds.thread.holders:
                _Holds.process.hand_over()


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
    """The least of the processors allowed, ``OMP_NUM_THREADS`` and any threadpoolctl limit."""
    if _is_task.get():
        return 1
    threads = processors()
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if requested.isdecimal() and int(requested):
        threads = min(threads, int(requested))
    # threadpoolctl knows only the libraries registered before its limit was set, so the limit is read
    # off BLAS. A limit that came from BLAS's own environment variable was not meant for us.
    if threads > 1 and "threadpoolctl" in sys.modules:
        limit = _blas_limit()
        if limit < threads and str(limit) not in map(os.environ.get, _BLAS_VARIABLES):
            threads = limit
    return threads


def in_parallel(
    task: Callable[[Item], Result], items: Sequence[Item], *, fewest: int = 8, threads: int | None = None
) -> list[Result]:
    """Map a task of NumPy calls, which release the GIL, over the threads that the kernel would take."""
    if len(items) < fewest or (count := threads or default_threads()) == 1:
        return [task(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    # Beyond a few threads, the moments for which each holds the GIL add up to all of the time.
    with single_threaded_blas(), ThreadPoolExecutor(min(count, 8)) as pool:
        return list(pool.map(task, items))
