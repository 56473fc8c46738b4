"""One pass, a chunk at a time."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gaussmix as gx
from gaussmix.engine.rules.families import CODES

QUICK = {"effort": 0.05}


def fed(stream, rows, size, weights=None):
    for first in range(0, len(rows), size):
        part = slice(first, first + size)
        stream.update(rows[part], None if weights is None else weights[part])
    return stream


def shortfall(model, batch, rows):
    return batch.logpdf(rows).mean() - model.logpdf(rows).mean()


@pytest.fixture(scope="module")
def rows(truth):
    rows = truth.sample(30_000, seed=3)
    rows.flags.writeable = False
    return rows


@pytest.fixture(scope="module")
def million():
    """Clusters that overlap, and the batch fit that starts from the truth."""
    rng = np.random.default_rng(0)
    roots = np.eye(4) + 0.3 * rng.normal(size=(6, 4, 4))
    truth = gx.Mixture(rng.dirichlet([3] * 6), 1.2 * rng.normal(size=(6, 4)), roots @ roots.mT)
    rows = truth.sample(1_000_000, seed=1)
    return rows, gx.fit(rows, init=truth).model


@pytest.mark.parametrize("size", [250, 7000, 100_000, 1_000_000])
def test_one_pass_comes_close_to_the_batch_fit(million, size):
    rows, batch = million
    assert shortfall(fed(gx.Stream(6), rows, size).model, batch, rows) < 0.01


def test_the_stream_improves_on_its_start(million):
    rows, batch = million
    stream = gx.Stream(6).update(rows[:8000])
    assert shortfall(stream.model, batch, rows) > 0.003
    assert shortfall(stream.update(rows[8000:]).model, batch, rows) < 0.0005


def test_single_rows(rows):
    stream = fed(gx.Stream(3, **QUICK), rows[:10_000], 1)
    assert stream.n_rows == 10_000
    assert shortfall(stream.model, gx.fit(rows[:10_000], 3, **QUICK).model, rows[:10_000]) < 1e-4


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_one_gaussian_is_exact(rows, covariance, offset):
    weights, moved = np.arange(len(rows)) % 4 / 2, rows + offset
    model = fed(gx.Stream(covariance=covariance), moved, 777, weights).model
    cov = np.cov(moved.T - offset, aweights=weights, bias=True)
    tolerance = 1e-11 + 3e-15 * offset
    np.testing.assert_allclose(model.mean - offset, np.average(moved - offset, 0, weights), atol=tolerance)
    np.testing.assert_allclose(model.cov, cov if covariance == "full" else cov * np.eye(3), atol=tolerance)


@pytest.mark.parametrize("covariance", CODES)
def test_every_family(rows, truth, covariance, assert_same):
    model = fed(gx.Stream(covariance=covariance, init=truth), rows, 1500).model
    assert_same(model, gx.fit(rows, covariance=covariance, init=truth).model, 0.02)


def test_gaps_and_weights(rows, assert_same):
    rng = np.random.default_rng(0)
    data, weights = np.where(rng.random(rows.shape) < 0.25, np.nan, rows), np.where(rows[:, 0] > 2, 0.3, 2)
    weights[rng.random(len(rows)) < 0.1] = 0
    stream, batch = (
        fed(gx.Stream(3, **QUICK), data, 400, weights),
        gx.fit(data, 3, sample_weight=weights, **QUICK),
    )
    assert stream.n_rows == batch.n_rows
    assert_same(stream.model, batch.model, 0.03)


@pytest.mark.parametrize(("scale", "offset"), [(1, 1e9), (1e-9, 0), (1e40, 0)])
def test_units_and_offsets_do_not_matter(rows, scale, offset):
    plain, moved = (fed(gx.Stream(3, **QUICK), data, 900).model for data in (rows, rows * scale + offset))
    np.testing.assert_allclose((moved.means - offset) / scale, plain.means, atol=1e-4)
    np.testing.assert_allclose(moved.covs / scale**2, plain.covs, atol=1e-4)


def test_a_sorted_chunk_does_no_harm(rows, truth):
    later = rows[8000:][truth.predict(rows[8000:]).argsort()]
    stream = gx.Stream(3, **QUICK).update(rows[:8000]).update(later)
    assert shortfall(stream.model, gx.fit(rows, init=truth).model, rows) < 1e-4


def test_a_column_that_begins_late(rows, truth):
    data = rows.copy()
    data[:12_000, 2] = np.nan
    stream = fed(gx.Stream(3, **QUICK), data[:12_000], 1000)
    with pytest.raises(ValueError, match="Every cell of column 2 is missing"):
        _ = stream.model
    assert shortfall(fed(stream, data[12_000:], 1000).model, truth, rows) < 0.01


@pytest.mark.parametrize("size", [50, 5000, 100_000])
def test_forgetting_follows_drift(rows, truth, size):
    data = np.tile(rows, (3, 1)) + np.linspace(0, 6, 90_000)[:, None]
    following = fed(gx.Stream(3, forgetting=1e-3, **QUICK), data, size).model
    # The rows that are remembered are 1,000 rows old, on average.
    np.testing.assert_allclose(following.means, truth.means + 6 * 89 / 90, atol=0.25)
    assert shortfall(following, truth.affine(np.eye(3), 6), rows + 6) < 0.03


def test_forgetting_is_by_the_row():
    for size in (20, 3000):
        stream = gx.Stream(forgetting=1e-3, init=gx.Gaussian(0, 1), init_weight=1000)
        assert fed(stream, np.tile([9.0, 11], 500), size).model.mean == pytest.approx(
            10 - 10 / np.e, rel=0.06
        )


@pytest.mark.filterwarnings("ignore::gaussmix.CollapseWarning")
@pytest.mark.parametrize(("place", "size"), [(100, 700), (3000, 700), (3000, 20_000)])
@pytest.mark.parametrize("wild", [300, 1e9, 1e60])
@pytest.mark.parametrize(("k", "covariance"), [(1, "full"), (2, "full"), (2, "tied"), (2, "diag")])
def test_a_wild_row_is_forgotten(k, covariance, wild, place, size):
    rows = gx.Mixture([0.6, 0.4], [[0, 0], [6, 6]], [np.eye(2)] * 2).sample(10_000, seed=1)
    clean = gx.Stream(k, covariance=covariance, forgetting=2e-3, **QUICK).update(rows).model
    rows[place] = wild
    stream = fed(gx.Stream(k, covariance=covariance, forgetting=2e-3, **QUICK), rows, size)
    # Only a start that had the row in it may number the components otherwise.
    order = slice(None) if place > 500 else np.argsort(-stream.model.weights)
    assert stream.n_rows == len(rows)
    np.testing.assert_allclose(stream.model.means[order], clean.means, atol=0.03)
    np.testing.assert_allclose(stream.model.covs[order], clean.covs, atol=0.05)


def test_threads_that_share_a_stream_lose_no_row(rows):
    stream = gx.Stream(**QUICK)

    def work(chunk):
        return pickle.loads(pickle.dumps(stream.update(chunk))).update(chunk).model

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, np.split(rows, 30)))
    assert stream.n_rows == len(rows)
    np.testing.assert_allclose(stream.model.cov, np.cov(rows.T, bias=True), rtol=1e-9)


def test_a_cluster_that_goes_quiet_comes_back():
    both, one = gx.Mixture([0.5, 0.5], [[0, 0], [7, 7]], [np.eye(2)] * 2), gx.Gaussian([0, 0], np.eye(2))
    stream = gx.Stream(init=both, init_weight=500, forgetting=2e-3).update(one.sample(50_000, seed=0))
    assert stream.model.weights[1] < 0.02
    later = both.sample(4000, seed=1)
    assert shortfall(fed(stream, later, 10).model, both, later) < 0.03


@pytest.mark.parametrize(("covariance", "reg"), [("full", None), ("tied", 0.1), ("diag", 0.1), ("EVV", None)])
def test_going_on_from_a_fit(rows, covariance, reg, assert_same):
    options = {"covariance": covariance, "reg": reg}
    earlier = gx.fit(rows[:20_000], 3, tol=1e-10, **options, **QUICK)
    stream = gx.Stream(init=earlier, **options)
    assert stream.model is earlier.model
    assert_same(stream.update(rows[0], [1e-9]).model, earlier.model, 1e-8)
    assert_same(fed(stream, rows[20_000:], 500).model, gx.fit(rows, init=earlier, **options).model, 0.01)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "VEV"])
@pytest.mark.parametrize("origin", ["full", "tied", "diag"])
def test_any_model_starts_any_family(rows, truth, origin, covariance):
    init = gx.fit(rows[:500], init=truth, covariance=origin)
    model = gx.Stream(init=init, covariance=covariance).update(rows).model
    assert shortfall(model, gx.fit(rows, init=truth, covariance=covariance).model, rows) < 1e-3


def test_frames_are_matched_by_name(rows, assert_same):
    frame = pd.DataFrame(rows[:9000], columns=["a", "b", "c"]).assign(w=np.arange(9000) % 3 + 1)
    stream = gx.Stream().update(frame[:8500], "w").update(frame[:0]).update([])
    stream.update(pl.DataFrame(frame[8500:-1][["w", "c", "b", "a"]].to_dict("list")), "w")
    stream.update(frame.iloc[-1].to_dict() | {"note": "text"}, "w")
    assert stream.model.names == ("a", "b", "c")
    assert_same(stream.model, gx.fit(frame, sample_weight="w").model)
    for data, columns in [(frame, ["c", "a"]), (rows[:9000], [2, 0])]:
        assert_same(fed(gx.Stream(columns=columns), data, 4200).model, gx.fit(data, columns=columns).model)


@pytest.mark.parametrize("first", [900, 12_000])
def test_reading_pickling_and_reused_buffers_change_nothing(rows, first, assert_same):
    expected, stream, buffer = (
        fed(gx.Stream(3, **QUICK), rows[:15_000], 300),
        gx.Stream(3, **QUICK),
        rows[:300].copy(),
    )
    for at in range(0, 15_000, 300):
        buffer[:] = rows[at : at + 300]
        assert len(stream.update(buffer).model) == 3
        stream = pickle.loads(pickle.dumps(stream)) if at == first else stream
    assert_same(stream.model, expected.model, 0)
    assert len(pickle.dumps(stream)) < 10_000


@pytest.mark.parametrize("first", [500, 9000])
def test_a_failed_update_changes_nothing(rows, first, assert_same):
    stream = gx.Stream(3, **QUICK).update(rows[:first])
    untouched, bad = copy.copy(stream), rows[:5000].copy()
    for value, message in [
        (np.inf, "Row 4999, column 1 is infinite"),
        (1e200, "row 4999, column 1 overflows"),
    ]:
        bad[-1, 1] = value
        with pytest.raises(ValueError, match=message):
            stream.update(bad)
    for chunk, weights, message in [
        (rows[:, :2], None, r"needs shape \(n, 3\)"),
        (rows[:2], [1, -1], "negative"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.update(chunk, weights)
    assert stream.n_rows == first
    assert_same(stream.update(rows[-8000:]).model, untouched.update(rows[-8000:]).model, 0)


def test_a_step_that_fails_late_in_a_chunk_undoes_the_others(rows):
    stream = gx.Stream(3, forgetting=1e-3, **QUICK).update(rows[:2000] * 1e-100)
    before = pickle.dumps(stream)
    with pytest.raises(ValueError, match="overflowed"):
        stream.update(np.r_[rows[:3000] * 1e-100, [[1e100, 0, 0]]])
    assert pickle.dumps(stream) == before


def test_refusals(truth):
    for message, call in [
        ("forgetting must be", lambda: gx.Stream(forgetting=0.99)),
        ("covariance must be", lambda: gx.Stream(covariance="round")),
        ("init has 3 components", lambda: gx.Stream(2, init=truth)),
        ("cannot start from labels", lambda: gx.Stream(init=[0, 1])),
        ("init_weight must be", lambda: gx.Stream(init_weight=5)),
        ("one row or one column", lambda: gx.Stream().update([1.0, 2.0])),
        ("has had 0 rows", lambda: gx.Stream().model),
        ("has had 2 rows, and k is 3", lambda: gx.Stream(3).update([[1], [2], [None]]).model),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
