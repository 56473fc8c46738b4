"""Inputs on which mixture libraries lose digits, or lose track."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from making import TYPES, assert_same_model, random_mixture, same_partition, steps, two_blobs

import gaussmix as gx

every_type = pytest.mark.parametrize("covariance", TYPES)


@every_type
@pytest.mark.parametrize("offset", [1e7, 1.7e9])
def test_an_offset_changes_nothing(covariance, offset):
    moved = two_blobs()[10:] + offset
    plain, fit = (gx.fit(rows, 2, covariance=covariance) for rows in (moved - offset, moved))
    np.testing.assert_allclose(fit.model.covs, plain.model.covs, atol=1e-9)
    np.testing.assert_allclose(fit.model.means - offset, plain.model.means, atol=1e-6)


@every_type
@pytest.mark.parametrize("n", [200, 200_000])
def test_float32_far_from_the_origin(covariance, n):
    rows = np.random.default_rng(0).normal(size=(n, 2)) + np.where(np.arange(n) % 3, 5000, 5030)[:, None]
    single = rows.astype(np.float32)
    fits = [gx.fit(data, 2, covariance=covariance, effort=0.1) for data in (single, single.astype(float))]
    assert_same_model(fits[0].model, fits[1].model, 1e-5)


@every_type
@pytest.mark.parametrize("shape", [(5, 12), (60_000, 12)])
def test_float32_that_is_singular_or_nearly(covariance, shape):
    rows = np.random.default_rng(0).normal(size=shape)
    rows[:, -1] = rows[:, 0] + 1e-5 * rows[:, -1]
    single = rows.astype(np.float32)
    fits = [gx.fit(data, covariance=covariance) for data in (single, single.astype(float))]
    assert fits[0].loglik == pytest.approx(fits[1].loglik, rel=1e-6)


@pytest.mark.parametrize("sd", [0.01, 100])
def test_400_columns_neither_overflow_nor_underflow(sd):
    rows = sd * np.random.default_rng(0).normal(size=(50, 400))
    expected = -25 * (np.log(2 * np.pi * rows.var(axis=0)) + 1).sum()
    assert gx.fit(rows, covariance="diag").loglik == pytest.approx(expected, rel=1e-12)


def read_only(rows):
    rows.flags.writeable = False
    return rows


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda rows: rows.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": read_only,
    "big-endian": lambda rows: rows.astype(">f8"),
    "object": lambda rows: rows.astype(object),
    "int16": lambda rows: rows.astype(np.int16),
    "float16": lambda rows: rows.astype(np.float16),
    "longdouble": lambda rows: rows.astype(np.longdouble),
    "lists": lambda rows: rows.tolist(),
    "list of arrays": list,
    "masked": np.ma.array,
    "dict": lambda rows: {"a": rows[:, 0], "b": rows[:, 1]},
    "pandas": lambda rows: pd.DataFrame(rows, columns=["a", "b"]),
    "nullable": lambda rows: pd.DataFrame(rows, columns=["a", "b"]).astype({"a": "Int64", "b": "Float64"}),
    "polars": lambda rows: pl.DataFrame(rows, schema=["a", "b"]),
    "arrow": lambda rows: pa.table({"a": rows[:, 0], "b": rows[:, 1]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_input_gives_the_same_fit(form):
    rows = (two_blobs() * 50).round()
    data = FORMS[form](rows.copy())
    before, fit, plain = repr(data), gx.fit(data, 2, effort=0.1), gx.fit(rows, 2, effort=0.1)
    assert fit.loglik == plain.loglik
    assert fit.model.names == (
        ("a", "b") if form in ("dict", "pandas", "nullable", "polars", "arrow") else None
    )
    assert (fit.model.logpdf(data) == plain.model.logpdf(rows)).all()
    assert repr(data) == before


@pytest.mark.parametrize("form", [np.array, list, tuple, pd.Series, pl.Series, pa.array])
def test_a_flat_vector_is_one_column(form):
    assert gx.fit(form([1.0, 2.0, 6.0])).model.means.tolist() == [[3.0]]


def test_a_masked_entry_is_missing():
    rows = np.ma.array([1.0, 3.0, 1e6], mask=[0, 0, 1])
    assert (gx.fit(rows).model.mean, gx.fit(rows).n_rows) == (2.0, 2)


@pytest.mark.parametrize("far", [np.float32(1e9), 1e20, 1e200])
def test_a_far_row_has_a_posterior(far):
    model = gx.fit(two_blobs(), 2, effort=0).model
    assert model.posterior(np.full((1, 2), far)).sum() == pytest.approx(1)


def test_scoring_makes_no_array_of_rows_by_components():
    model = random_mixture(32, 2)
    rows = model.sample(100_000, seed=0)
    tracemalloc.start()
    model.logpdf(rows)
    model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 8 * len(rows)


@every_type
def test_more_components_than_distinct_values(covariance):
    with pytest.warns(gx.CollapseWarning, match="component"):
        fit = gx.fit(np.repeat([100, 101, 102], 20), 5, covariance=covariance)
    assert ((fit.model.means >= 100) & (fit.model.means <= 102)).all()
    assert fit.model.weights.sum() == pytest.approx(1)
    assert fit.model.sample(10, seed=0).shape == (10, 1)


@every_type
def test_no_iterations(covariance):
    rows, start = two_blobs(), random_mixture(2, 2)
    assert gx.fit(rows, 2, covariance=covariance, max_iter=0).model.weights.sum() == pytest.approx(1)
    kept = gx.fit(rows, init=start, covariance=covariance, max_iter=0)
    assert_same_model(kept.model, start, 0)
    assert kept.loglik == pytest.approx(start.logpdf(rows).sum())


@every_type
@pytest.mark.parametrize("effort", [0, 1])
def test_two_blobs_are_separated(covariance, effort):
    fit = gx.fit(two_blobs(), 2, covariance=covariance, effort=effort)
    assert same_partition(fit.model.predict(two_blobs()), np.arange(200) // 100)


def test_a_start_with_names_is_matched_by_name():
    frame = pd.DataFrame(two_blobs() * [1, 5], columns=["a", "b"])
    first = gx.fit(frame, 2)
    again = steps(frame[["b", "a"]].assign(other=1.0), 1, init=first.model)
    assert_same_model(again.model.marginal(["a", "b"]), first.model, 1e-9)


def test_a_column_of_weights():
    frame = pd.DataFrame({"x": [1.0, 2.0, 4.0], "count": [2, 0, 1]})
    fit = gx.fit(frame, sample_weight="count")
    assert (fit.model.names, fit.model.mean.tolist()) == (("x",), [2.0])
