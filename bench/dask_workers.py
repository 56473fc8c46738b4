"""Two one-thread Dask workers against two threads in memory, and what that implies for a large cluster.

python bench/dask_workers.py [ROWS]
"""

import math
import pickle
import sys
import time
import warnings

import dask.array as da
import numpy as np
from common import Shape, machine
from distributed import Client, LocalCluster, get_task_stream, wait

import gaussmix as gx
from gaussmix.backends import choose
from gaussmix.data import RowBlock
from gaussmix.sources.dask import FAN_IN
from gaussmix.stats import Request

D, K, PARTITION, STEPS = 8, 16, 1_000_000, 4
MEANS = np.random.default_rng(0).normal(size=(K, D)) * 2 / np.sqrt(D)
START = gx.Mixture(np.full(K, 1 / K), MEANS + 0.1, [np.eye(D)] * K)


def partition(rows, block_id):
    rng = np.random.default_rng(block_id[0])
    return MEANS[rng.integers(K, size=rows)] + rng.normal(size=(rows, D))


def persisted(partitions, rows):
    chunks = ((rows,) * partitions, (D,))
    data = da.map_blocks(partition, rows, chunks=chunks, meta=np.empty((0, D))).persist()
    wait(data)
    return data


def iteration(data, mark=time.perf_counter):
    """The median change in ``mark`` over a step, and the fit."""
    marks = []
    options = {"max_iter": STEPS, "tol": 0, "accelerate": False, "threads": 2}
    fit = gx.fit(data, init=START, progress=lambda _: marks.append(mark()), **options)
    return float(np.median(np.diff(marks))), fit


def tasks(partitions):
    """One for the model, one for each partition, and the tree of sums."""
    total = 1 + partitions
    while partitions > 1:
        total += (partitions := math.ceil(partitions / FAN_IN))
    return total


def main(n=20_000_000):
    warnings.simplefilter("ignore", gx.ConvergenceWarning)
    partitions = max(2, n // PARTITION)
    rows = n // partitions
    print(f"{Shape(partitions * rows, D, K)}, float64, {partitions} partitions; {machine()}")
    data = np.concatenate([partition(rows, (i,)) for i in range(partitions)])
    in_memory, expected = iteration(data)
    request = Request(START._components)
    sizes = [len(pickle.dumps(sent)) for sent in (request, choose().accumulate(RowBlock(data[:99]), request))]
    del data

    local = {"host": "127.0.0.1", "dashboard_address": None}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=http, **local) as cluster,
        Client(cluster),
    ):
        on_dask, fit = iteration(persisted(partitions, rows))
        # Partitions with next to no rows leave only the cost of the tasks.
        tiny = persisted(200, 50)
        per_task = iteration(tiny)[0] / tasks(200)
        with get_task_stream():
            counted = iteration(tiny, lambda: len(cluster.get_client().get_task_stream()))[0]

    print(f"In memory, two threads    {in_memory:7.3f} s an iteration")
    print(f"Two one-thread workers    {on_dask:7.3f} s, {on_dask / in_memory:.2f} times (the aim is 1.5)")
    print(f"The means differ by       {np.abs(fit.model.means - expected.model.means).max():.1e}")
    print(f"Model, sums               {sizes[0]:,} and {sizes[1]:,} bytes")
    print(f"Tasks for 200 partitions  {tasks(200)} (counted {counted:.0f}), {1e3 * per_task:.2f} ms each")

    rate, many = partitions * rows / on_dask / 2, 10**10 // PARTITION
    print(f"\nAn estimate, for 10^10 rows in {many:,} partitions on 100 one-thread workers:")
    print(f"Computing                 {1e10 / rate / 100:7.1f} s, at {rate:,.0f} rows a second each")
    print(f"Scheduling, at most       {tasks(many) * per_task:7.1f} s, for {tasks(many):,} tasks")
    print(f"Traffic, at most          {(100 * sizes[0] + (tasks(many) - 1) * sizes[1]) / 1e6:7.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
