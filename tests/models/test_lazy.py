"""Scoring, labelling and imputing a Dask collection give lazy collections."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.dataframe.utils import assert_eq

import gaussmix as gx
from gaussmix.backends import native

METHODS = ["logpdf", "pdf", "posterior", "predict", "mahalanobis"]
CHUNKS = ((0, 1, 1999, 0, 1000), (2, 1))


def bound(truth, method):
    return getattr(truth[0] if method == "mahalanobis" else truth, method)


@pytest.fixture
def frame(gappy):
    frame = pd.DataFrame(gappy[0], columns=["a", "b", "c"], index=np.arange(3000) * 2 + 7)
    return frame.assign(extra=np.arange(3000))[["c", "extra", "a", "b"]]


@pytest.fixture
def nothing_computed():
    def refuse(*_, **__):
        raise AssertionError("something was computed")

    return lambda: dask.config.set(scheduler=refuse)


@pytest.mark.parametrize("method", [*METHODS, "impute"])
def test_arrays(truth, gappy, method, nothing_computed):
    with nothing_computed():
        lazy = bound(truth, method)(da.from_array(gappy[0], CHUNKS))
    expected = bound(truth, method)(gappy[0])
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(lazy.compute(), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("method", METHODS)
def test_frames_keep_their_index(truth, frame, method, nothing_computed):
    data = dd.from_pandas(frame, 4)
    with nothing_computed():
        lazy = bound(truth, method)(data[data["extra"] >= 1000])
    result = lazy.compute()
    assert result.index.equals(frame.index[1000:])
    np.testing.assert_allclose(result, bound(truth, method)(frame)[1000:], rtol=1e-12, atol=1e-14)
    assert_eq(lazy, result)


@pytest.mark.parametrize("method", ["logpdf", "posterior", "impute"])
def test_one_column_and_unknown_sizes(truth, frame, method):
    model, series = truth.marginal("a"), dd.from_pandas(frame, 3)["a"]
    expected = getattr(model, method)(frame["a"].to_numpy())
    for data in (series, series.to_dask_array(), series.to_frame().to_dask_array()):
        result = np.asarray(getattr(model, method)(data).compute())
        np.testing.assert_allclose(result.reshape(expected.shape), expected, rtol=1e-12, atol=1e-14)


def test_models_do_not_share_results(truth, start, gappy, frame):
    other = gx.Mixture(start.weights, start.means, start.covs, truth.names)
    for data in (da.from_array(gappy[0], 1000), dd.from_pandas(frame, 3)):
        first, second = dask.compute(truth.logpdf(data), other.logpdf(data))
        np.testing.assert_allclose(first, truth.logpdf(gappy[0]), atol=1e-12)
        np.testing.assert_allclose(second, other.logpdf(gappy[0]), atol=1e-12)


def test_impute_with_std(truth, gappy, frame):
    for data, whole in [(da.from_array(gappy[0], CHUNKS), gappy[0]), (dd.from_pandas(frame, 4), frame)]:
        pairs = zip(truth.impute(data, return_std=True), truth.impute(whole, return_std=True), strict=True)
        for lazy, expected in pairs:
            result = lazy.compute()
            assert type(result) is type(expected)
            np.testing.assert_allclose(result, expected, atol=1e-12)


def test_every_partition_has_the_same_types(truth):
    frame = pd.DataFrame(
        {"a": pd.array([1, 2, None, 4], "Int64"), "b": [1, 2, 3, 4], "c": np.float32([1, np.nan, 2, 3])}
    ).assign(when=pd.date_range("2020", periods=4), kind=pd.Categorical(list("xyxy")))
    lazy = truth.impute(dd.from_pandas(frame, 2))
    assert_eq(lazy, truth.impute(frame))
    assert all(part.compute().dtypes.equals(lazy.dtypes) for part in lazy.partitions)


@pytest.mark.parametrize("as_frame", [False, True])
def test_draws_are_seeded_and_independent(as_frame):
    model, rows = gx.Gaussian([0, 0], [[1, 0.6], [0.6, 1]]), np.tile([2, np.nan], (8000, 1))
    data = dd.from_pandas(pd.DataFrame(rows), 2) if as_frame else da.from_array(rows, (4000, 2))
    lazy = model.impute(data, 2, 5)
    tables = np.array(dask.compute(*lazy))
    assert (tables[..., 0] == 2).all()
    streams = tables[..., 1].reshape(4, 4000)
    np.testing.assert_allclose(streams.mean(axis=1), 1.2, atol=0.05)
    np.testing.assert_allclose(np.cov(streams), 0.64 * np.eye(4), atol=0.05)
    np.testing.assert_array_equal(lazy[1].partitions[1].compute(), tables[1, 4000:])
    np.testing.assert_array_equal(model.impute(data, draws=2, seed=5)[1].compute(), tables[1])
    unseeded, other = model.impute(data, draws=1)[0], model.impute(data, draws=1)[0]
    np.testing.assert_array_equal(unseeded.compute(), unseeded.compute())
    assert not np.array_equal(*dask.compute(unseeded, other))


def test_each_task_keeps_to_one_thread(truth, gappy, monkeypatch):
    engine, asked = native._engine, []
    monkeypatch.setattr(native, "_engine", lambda target, n: asked.append(n) or engine(target, n))
    truth.logpdf(da.from_array(gappy[0], 1500)).compute()
    assert set(asked) == {1}


def test_mistakes_are_refused_before_any_work(truth, frame, nothing_computed):
    data = dd.from_pandas(frame, 2)
    for message, call in [
        ("lacks the model's column 'b'", lambda: truth.predict(data[["a", "c"]])),
        (r"needs shape \(n, 3\)", lambda: truth.predict(da.ones((5, 2)))),
        (r"needs shape \(n, 3\)", lambda: truth.predict(da.ones(9))),
        ("draws must be", lambda: truth.impute(data, draws=0)),
        ("neither return_std", lambda: truth.impute(data, draws=1, return_std=True)),
    ]:
        with nothing_computed(), pytest.raises(ValueError, match=message):
            call()


def test_a_bad_row_is_placed(truth):
    rows = np.zeros((10, 3))
    rows[7, 1] = np.inf
    with pytest.raises(ValueError, match="Partition 1: Row 2, column 'b' is infinite"):
        truth.logpdf(da.from_array(rows, (5, 3))).compute()
