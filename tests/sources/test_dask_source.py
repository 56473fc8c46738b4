"""What is particular to fitting a Dask collection, on the local schedulers."""

import threading

import dask
import dask.array as da
import dask.bag
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gaussmix as gx
from gaussmix.backends.native import NativeBackend

STEPS = {"max_iter": 4, "tol": 0}
pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")


@pytest.fixture
def frame(gappy):
    return pd.DataFrame(gappy[0], columns=["a", "b", "c"]).assign(w=gappy[1], note="text")


def test_one_gaussian_is_the_sample_mean_and_covariance():
    rows = np.random.default_rng(0).normal(size=(5000, 2)) + 1e9
    model = gx.fit(da.from_array(rows, (17, 1))).model
    np.testing.assert_allclose(model.mean - 1e9, (rows - 1e9).mean(axis=0), atol=1e-6)
    np.testing.assert_allclose(model.cov, np.cov(rows.T - 1e9, bias=True), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("columns", [["c", "a"], [2, 0], "b", ["w", "a"]])
def test_columns_by_name_or_position(frame, columns, assert_same):
    # So near its optimum, rounding decides whether a leap of one Gaussian is kept.
    options = {"columns": columns, "sample_weight": "w", "accelerate": False, **STEPS}
    model, expected = (gx.fit(data, **options).model for data in (dd.from_pandas(frame, 3), frame))
    assert model.names == expected.names
    assert_same(model, expected)


def test_a_named_start_picks_its_columns(frame, truth, assert_same):
    data = dd.from_pandas(frame[["note", "c", "w", "a", "b"]], 3)
    assert_same(gx.fit(data, init=truth, **STEPS).model, gx.fit(frame, init=truth, **STEPS).model)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x[:, 0],
        lambda x: x.astype(np.float32),
        lambda x: np.nan_to_num(x).astype(np.int16),
        lambda x: np.ma.masked_array(np.nan_to_num(x, nan=1e6), np.isnan(x)),
        lambda x: np.rec.fromarrays(x.T, names=["a", "b", "c"]),
    ],
)
def test_other_arrays(gappy, convert, assert_same):
    rows = convert(gappy[0])
    assert_same(gx.fit(da.from_array(rows, (700, 2)[: rows.ndim])).model, gx.fit(rows).model, 1e-8)


def test_a_series_and_some_columns_of_an_array(frame, gappy):
    model = gx.fit(dd.from_pandas(frame, 4)["b"]).model
    assert model.names == ("b",)
    assert model.mean == pytest.approx(frame["b"].mean())
    assert gx.fit(da.from_array(gappy[0], 999), columns=1).model.mean == pytest.approx(frame["b"].mean())


def test_filtered_rows_with_filtered_weights(gappy, assert_same):
    rows, weights = da.from_array(gappy[0], 400), da.from_array(gappy[1], 900)
    kept = (np.arange(3000) > 1000) & (gappy[1] < 3)
    lazy = da.from_array(kept, 400)
    data = rows[lazy]
    # At the maximum, the last digit of a sum decides when a fit stops, so the steps are counted out.
    expected = gx.fit(gappy[0][kept], sample_weight=gappy[1][kept], effort=0, accelerate=False, **STEPS)
    assert_same(
        gx.fit(data, sample_weight=weights[lazy], effort=0, accelerate=False, **STEPS).model, expected.model
    )
    assert np.isnan(data.shape[0])


def test_the_result_does_not_depend_on_the_scheduler_or_threads(gappy, start, assert_same):
    data = da.from_array(gappy[0], (75, 3))
    with dask.config.set(scheduler="sync"):
        expected = gx.fit(data, init=start, **STEPS).model
    for threads in (1, 3):
        assert_same(gx.fit(data, init=start, threads=threads, **STEPS).model, expected, 0)


@pytest.mark.parametrize(("threads", "chunks", "each"), [(1, 300, 1), (2, 300, 1), (2, 3000, 2)])
def test_threads_are_not_oversubscribed(gappy, start, monkeypatch, threads, chunks, each):
    accumulate, used = NativeBackend.accumulate, {}

    def spy(backend, *arguments):
        used[threading.get_ident()] = backend.threads
        return accumulate(backend, *arguments)

    monkeypatch.setattr(NativeBackend, "accumulate", spy)
    gx.fit(da.from_array(gappy[0], chunks), init=start, threads=threads, **STEPS)
    used.pop(threading.get_ident(), None)
    assert set(used.values()) == {each}
    assert len(used) <= threads


@pytest.mark.parametrize("change", [lambda part, n: part + n, lambda part, n: part.iloc[n:]])
def test_rows_that_change_between_passes(frame, change):
    calls, numbers = iter(range(10**6)), frame[["a", "b"]]
    data = dd.from_map(lambda _: change(numbers, next(calls) // 4), range(2), meta=numbers.iloc[:0])
    with pytest.raises(ValueError, match="changed between passes"):
        gx.fit(data)


def test_refusals(frame, gappy):
    data, rows = dd.from_pandas(frame, 3), da.from_array(gappy[0], 1000)
    infinite, negative = gappy[0].copy(), np.ones(3000)
    infinite[2345, 1], negative[2345] = np.inf, -1
    for message, given, options in [
        ("Column 'note' holds", data, {}),
        ("no column 'z'", data, {"columns": ["z"]}),
        ("no column 'z'", data, {"sample_weight": "z"}),
        ("no columns", data, {"columns": []}),
        ("no rows", data[data["a"] > 99], {"columns": "a"}),
        ("no rows", rows[:0], {}),
        ("Row 2345, column 1 is infinite", da.from_array(infinite, 1000), {}),
        ("each of the 3000 rows", rows, {"sample_weight": np.ones(5)}),
        ("each of the 3000 rows", rows, {"sample_weight": da.ones(5)}),
        ("Partition 2: sample_weight is -1.0 in row 345", rows, {"sample_weight": da.from_array(negative)}),
        ("2-D table", da.ones((2, 2, 2)), {}),
        ("complex", da.ones((4, 2), dtype=complex), {}),
        ("Dask Bag", dask.bag.from_sequence([1.0, 2.0]), {}),
        ("Dask Delayed", dask.delayed(np.ones)(3), {}),
    ]:
        with pytest.raises(ValueError, match=message):
            gx.fit(given, **options)
