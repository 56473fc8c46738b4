"""Memory and time on many rows: in memory, in Parquet and on Dask. Linux only."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import Shape, duration, once, overlapping, peak_memory, size

import gaussmix as gx

SHAPE = Shape(size(10_000_000), 8, 16)
TRUTH = overlapping(SHAPE)
PART = SHAPE.n // 10


def step(data):
    """The median seconds of a plain iteration."""
    marks = []
    options = {"max_iter": 4, "tol": 0, "accelerate": False}
    gx.fit(data, init=TRUTH, progress=lambda _: marks.append(time.perf_counter()), **options)
    return np.median(np.diff(marks))


def measured(where, data, n, *, start=None):
    peak = peak_memory()
    _, spent = once(partial(gx.fit, data, SHAPE.k, init=start))
    megabytes, each = peak(), step(data)
    return {
        "The rows are": where,
        "Rows": f"{n:,}",
        "An iteration": duration(each),
        "A whole fit": duration(spent),
        "Memory beyond the data": f"{megabytes:.0f} MB",
    }


def in_parquet(folder, n):
    for seed in range(n // PART):
        columns = TRUTH.sample(PART, seed=seed).astype(np.float32).T
        table = pa.table({f"v{j}": column for j, column in enumerate(columns)})
        pq.write_table(table, Path(folder, f"{seed}.parquet"), use_dictionary=False)
    return folder


def on_dask():
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    local = {"host": "127.0.0.1", "dashboard_address": None}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=http, **local) as cluster,
        Client(cluster),
    ):
        chunks = (PART,) * (SHAPE.n // PART), (SHAPE.d,)
        data = da.map_blocks(partition, TRUTH, PART, chunks=chunks, meta=np.empty((0, SHAPE.d))).persist()
        wait(data)
        return measured("On two Dask workers of one thread", data, SHAPE.n) | {"Memory beyond the data": ""}


def partition(model, n, block_id):
    return model.sample(n, seed=block_id[0])


def fits():
    rows = TRUTH.sample(SHAPE.n, seed=0)
    gx.fit(rows[:1000], 2)  # imports
    yield measured("In memory, with a start given", rows, SHAPE.n, start=TRUTH)
    yield measured("In memory", rows[:PART], PART)
    yield measured("In memory", rows, SHAPE.n)
    del rows
    for n in SHAPE.n, 4 * SHAPE.n:
        with tempfile.TemporaryDirectory() as folder:
            yield measured("In Parquet, as float32", in_parquet(folder, n), n)
    yield on_dask()
