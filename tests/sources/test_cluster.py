"""A real cluster, with worker processes on loopback."""

import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster, wait

import gaussmix as gx

STEPS = {"max_iter": 8, "tol": 0}
pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(processes=True, scheduler_kwargs=http, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def frame(gappy):
    return pd.DataFrame(gappy[0], columns=["a", "b", "c"]).assign(w=gappy[1])


@pytest.mark.parametrize("persist", [False, True])
def test_arrays_and_frames_agree_with_memory(client, gappy, frame, start, persist, assert_same):
    rows, weights = gappy
    expected = gx.fit(rows, init=start, sample_weight=weights, **STEPS).model
    array, table = da.from_array(rows, ((0, 1, 1999, 0, 1000), 3)), dd.from_pandas(frame, 3)
    array, table = (array.persist(), table.persist()) if persist else (array, table)
    for data, given in [(array, weights), (array, table["w"]), (table, "w")]:
        assert_same(gx.fit(data, init=start, sample_weight=given, **STEPS).model, expected)


def test_search_select_and_lazy_results(client, frame, assert_same):
    frame = frame[["a", "b", "c"]][:600]
    data = dd.from_pandas(frame, 3).persist()
    model = gx.select(data, k=[1, 3], covariance="full", effort=0.1).best.model
    assert_same(model, gx.fit(frame, 3).model, 1e-3)
    np.testing.assert_array_equal(model.predict(data).compute(), model.predict(frame))
    pd.testing.assert_frame_equal(model.impute(data).compute(), model.impute(frame))


def test_errors_reach_the_caller(client):
    rows = np.ones((10, 2))
    with pytest.raises(ValueError, match=r"Partition 0: sample_weight is -1\.0"):
        gx.fit(da.from_array(rows, 5), sample_weight=da.from_array(np.r_[-1, np.ones(9)]))
    with pytest.raises(ValueError, match="singular"):
        gx.fit(da.from_array(rows, 10), init=np.zeros(10), reg=0)


def test_only_models_and_sums_travel(client, start):
    data = da.random.default_rng(0).normal(size=(800_000, 3), chunks=(100_000, 3)).persist()
    wait(data)

    def received():
        return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())

    marks = []
    gx.fit(data, init=start, progress=lambda _: marks.append(received()), **STEPS)
    # The scheduler may still move a partition, once, to even out the load.
    assert np.median(np.diff(marks)) < data.nbytes / 1000


def test_a_killed_worker_changes_nothing(client, gappy, start, assert_same):
    data = da.from_array(gappy[0], (150, 3)).persist()
    options = {"init": start, "sample_weight": gappy[1], **STEPS}
    expected = gx.fit(data, **options)
    held = client.has_what()
    victim = max(held, key=lambda worker: len(held[worker]))
    pid = client.run(os.getpid)[victim]

    def kill(progress):
        if progress.done == 3:
            psutil.Process(pid).kill()

    fit = gx.fit(data, progress=kill, **options)
    assert victim not in client.nthreads()
    assert_same(fit.model, expected.model, 0)
    np.testing.assert_array_equal(fit.history, expected.history)
    client.wait_for_workers(2)
