"""Every kind of source gives the fit that the same rows give in memory."""

from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gaussmix as gx

STEPS = {"max_iter": 7, "tol": 0}
pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")


def cuts(n):
    """Uneven partitions, with empty ones at the start, in the middle and at the end."""
    edges = [0, 0, 1, n // 7, n // 7, n // 2, n - 3, n, n]
    return [slice(low, high) for low, high in pairwise(edges)]


def frames(rows, weights):
    frame = pd.DataFrame(rows, columns=["a", "b", "c"])
    frame = frame if weights is None else frame.assign(w=weights)
    return [frame.iloc[cut] for cut in cuts(len(rows))]


def column(weights):
    return None if weights is None else "w"


def array_chunks(rows, weights, folder):
    return [rows[cut] for cut in cuts(len(rows))], weights


def frame_chunks(rows, weights, folder):
    return frames(rows, weights), column(weights)


def parquet_file(rows, weights, folder):
    pd.concat(frames(rows, weights)).to_parquet(folder / "all.parquet", row_group_size=701, index=False)
    return folder / "all.parquet", column(weights)


def parquet_folder(rows, weights, folder):
    for number, frame in enumerate(frames(rows, weights)):
        frame.to_parquet(folder / f"part-{number}.parquet", index=False)
    return folder, column(weights)


def parquet_glob(rows, weights, folder):
    parquet_folder(rows, None, folder)
    return str(folder / "part-*.parquet"), weights


def memory_map(rows, weights, folder):
    np.save(folder / "rows.npy", rows)
    return np.load(folder / "rows.npy", mmap_mode="r"), weights


def dask_array(rows, weights, folder):
    return da.from_array(rows, (tuple(cut.stop - cut.start for cut in cuts(len(rows))), 3)), weights


def dask_column_chunks(rows, weights, folder):
    chunks = (len(rows) // 20, 2)
    return da.from_array(rows, chunks), None if weights is None else da.from_array(weights, len(rows) // 7)


def dask_frame(rows, weights, folder):
    parts = frames(rows, weights)
    return dd.from_map(lambda i: parts[i], range(len(parts)), meta=parts[0]), column(weights)


def dask_unknown_sizes(rows, weights, folder):
    frame, _ = dask_frame(rows, weights, folder)
    return frame[["a", "b", "c"]].to_dask_array(), None if weights is None else frame["w"]


def dask_parquet(rows, weights, folder):
    return dd.read_parquet(parquet_folder(rows, weights, folder)[0]), column(weights)


KINDS = [
    *(array_chunks, frame_chunks, parquet_file, parquet_folder, parquet_glob, memory_map),
    *(dask_array, dask_column_chunks, dask_frame, dask_unknown_sizes, dask_parquet),
]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("covariance", "weighted"), [("full", 1), ("tied", 0), ("diag", 1), ("VEV", 0)])
def test_same_steps_from_the_same_start(kind, covariance, weighted, gappy, start, tmp_path, assert_same):
    rows, weights = gappy[0], gappy[1] if weighted else None
    data, given = kind(rows, weights, tmp_path)
    expected = gx.fit(rows, init=start, covariance=covariance, sample_weight=weights, **STEPS)
    fit = gx.fit(data, init=start, covariance=covariance, sample_weight=given, **STEPS)
    assert_same(fit.model, expected.model)
    np.testing.assert_allclose(fit.history, expected.history, rtol=1e-12)
    assert (fit.n_rows, fit.n_missing) == (expected.n_rows, expected.n_missing)
    assert fit.icl == pytest.approx(expected.icl, rel=1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_same_start_from_labels(kind, gappy, truth, tmp_path, assert_same):
    rows, weights = gappy
    data, given = kind(rows, weights, tmp_path)
    options = {"init": truth.predict(rows), "max_iter": 0}
    expected = gx.fit(rows, sample_weight=weights, **options)
    assert_same(gx.fit(data, sample_weight=given, **options).model, expected.model)


@pytest.fixture(scope="module")
def by_cluster(truth):
    """More rows than the search samples, sorted by cluster, and the fit of their shuffled copy."""
    rows, labels = truth.sample(30_000, seed=2, return_labels=True)
    return rows[labels.argsort()], gx.fit(rows, 3, effort=0.1, tol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_sorted_rows_fit_as_well_as_shuffled_ones(kind, by_cluster, tmp_path, assert_same):
    rows, shuffled = by_cluster
    fit = gx.fit(kind(rows, None, tmp_path)[0], 3, effort=0.1, tol=1e-9)
    assert fit.loglik == pytest.approx(shuffled.loglik, abs=1e-3)
    assert_same(fit.model, shuffled.model, 1e-3)


@pytest.mark.parametrize("kind", [frame_chunks, parquet_folder, memory_map, dask_array, dask_frame])
def test_default_fit_and_select(kind, gappy, tmp_path, assert_same):
    rows, weights = (part[:600] for part in gappy)
    data, given = kind(rows, weights, tmp_path)
    fit, expected = gx.fit(data, 3, sample_weight=given), gx.fit(rows, 3, sample_weight=weights)
    assert_same(fit.model, expected.model, 1e-6)
    options = {"k": [2, 3], "covariance": ["tied", "full"], "effort": 0.2}
    best = gx.select(data, sample_weight=given, **options).best
    assert (best.k, best.covariance) == (3, "full")
    assert best.bic == pytest.approx(expected.bic, abs=1e-3)
