"""Threads, forks, signals and imports."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from making import TYPES, random_mixture, steps, with_gaps
from threadpoolctl import threadpool_limits

import gaussmix as gx
from gaussmix.backends.threads import default_threads

TRUTH = random_mixture(5, 6, separation=1)
ROWS = TRUTH.sample(60_000, seed=0)


def python(code):
    return [sys.executable, "-c", textwrap.dedent(code)]


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize(
    "rows", [ROWS, ROWS.astype(np.float32), with_gaps(ROWS, 0.1)], ids=["64", "32", "gaps"]
)
def test_any_number_of_threads_gives_the_same_bits(covariance, rows):
    one, *others = (steps(rows, 3, init=TRUTH, covariance=covariance, threads=t) for t in (1, 2, 3, 7))
    for other in others:
        assert other.loglik == one.loglik
        assert (other.model.covs == one.model.covs).all()


def test_fits_on_several_python_threads():
    def loglik(seed):
        return gx.fit(ROWS[:20_000], 3, seed=seed, effort=0.1, tol=1e-4).loglik

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(loglik, range(4))) == [loglik(seed) for seed in range(4)]


def test_limits_on_threads_are_honoured(monkeypatch):
    with threadpool_limits(1):
        assert default_threads() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert default_threads() == 1


OVERLAPPING_HOLDS = """
    import itertools, threading
    from concurrent.futures import ThreadPoolExecutor
    from threadpoolctl import threadpool_info, threadpool_limits
    from gaussmix.backends.threads import single_threaded_blas

    # Set by a thread that then ends, the limit is under nobody's control, as in a new process.
    setter = threading.Thread(target=threadpool_limits, args=[3])
    setter.start(), setter.join()

    def blas():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    def limited():
        with threadpool_limits(2):
            return blas()

    first, second = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
    one, other = single_threaded_blas(), single_threaded_blas()
    first.submit(one.__enter__).result()
    second.submit(other.__enter__).result()
    first.submit(one.__exit__, None, None, None).result()
    assert second.submit(blas).result() == {1}
    second.submit(other.__exit__, None, None, None).result()
    assert blas() == second.submit(blas).result() == {3}
    assert limited() == first.submit(limited).result() == {2}
    here, there = (lambda *call: call[0](*call[1:])), (lambda *call: first.submit(*call).result())
    with threadpool_limits(2):
        for entering, leaving in itertools.product(itertools.permutations([here, there]), repeat=2):
            holds = {run: single_threaded_blas() for run in entering}
            for run in entering:
                run(holds[run].__enter__)
            for run in leaving:
                run(holds[run].__exit__, None, None, None)
            assert blas() == {2}
    assert blas() == {3}
"""


def test_blas_gets_its_limit_back_whichever_thread_leaves_last():
    subprocess.run(python(OVERLAPPING_HOLDS), check=True)


@pytest.mark.parametrize("rows", [2000, 400_000], ids=["between passes", "within a pass"])
def test_a_process_exits_quietly_while_a_daemon_thread_scores(rows):
    code = f"""
        import threading, time, numpy as np, gaussmix as gx
        model = gx.Mixture(np.full(256, 1 / 256), np.eye(256, 8), [np.eye(8)] * 256)
        rows, begun = np.zeros(({rows}, 8)), threading.Event()

        def serve():
            while True:
                begun.set()
                model.logpdf(rows)

        class SlowExit:
            def __del__(self, clock=time.monotonic):  # neither sleeps nor locks work everywhere by then
                end = clock() + 0.3
                while clock() < end:
                    pass

        model.logpdf(rows[:1])
        threading.Thread(target=serve, daemon=True).start()
        begun.wait(), time.sleep(0.02)
        import sys
        sys.modules["slow_exit"] = SlowExit()
    """
    done = subprocess.run(python(code), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.posix("fork")
def test_a_forked_child_can_fit():
    code = """
        import os, numpy as np, gaussmix as gx
        rows = np.random.default_rng(0).normal(size=(200_000, 20))
        before = gx.fit(rows, threads=2).loglik
        if not os.fork():
            os._exit(gx.fit(rows, threads=2).loglik != before)
        assert os.wait()[1] == 0
    """
    subprocess.run(python(code), check=True, timeout=120)


def test_ctrl_c_stops_a_pass_and_the_kernel_still_works():
    code = """
        import signal, threading, numpy as np, gaussmix as gx
        rng = np.random.default_rng(0)
        # One row, ten million times: a pass that takes many minutes, and no memory.
        rows = np.broadcast_to(rng.normal(size=60), (10_000_000, 60))
        start = gx.Mixture(np.full(500, 0.002), rng.normal(size=(500, 60)), [np.eye(60)] * 500)
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it
            threading.Timer(3, signal.raise_signal, [signal.SIGINT]).start()
            print("started", flush=True)
            gx.fit(rows, init=start, threads=2)
        except KeyboardInterrupt:
            print(gx.fit(np.arange(100_001.0), threads=2).model.mean[0].round(6))
    """
    with subprocess.Popen(python(code), stdout=subprocess.PIPE, text=True) as child:
        try:
            child.stdout.readline()
            assert child.communicate(timeout=23)[0].strip() == "50000.0"
        finally:
            child.kill()


def test_a_fit_of_an_array_loads_no_other_library():
    code = """
        import sys, gaussmix as gx
        gx.fit([1.0, 2.0, 4.0]).model.logpdf([1.0])
        heavy = {"scipy", "pyarrow", "matplotlib", "narwhals", "rich", "click", "sklearn", "pandas", "dask", "torch"}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
    """
    subprocess.run(python(code), check=True)
