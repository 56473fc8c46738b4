"""Bad input gets a ValueError that names the cause."""

import numpy as np
import pandas as pd
import pytest
from making import random_mixture, two_blobs
from scipy import sparse

import gaussmix as gx

ROWS = two_blobs()
FRAME = pd.DataFrame({"a": ROWS[:, 0], "b": ROWS[:, 1], "kind": "x"})


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (np.where(np.arange(400).reshape(200, 2) == 7, np.inf, ROWS), {}, "Row 3, column 1 is infinite"),
        (ROWS + 0j, {}, "complex"),
        (sparse.eye(5), {}, "sparse"),
        (ROWS[:0], {}, "no rows"),
        ([], {}, "no rows"),
        (ROWS[:, :0], {}, "no columns"),
        (ROWS.reshape(10, 20, 2), {}, r"\(10, 20, 2\)"),
        ([[1, 2], [3]], {}, "unequal length"),
        (iter([ROWS]), {}, "only once"),
        (None, {}, "shape"),
        (FRAME, {}, "'kind' holds"),
        (FRAME, {"columns": ["a", "c"]}, "no column 'c'"),
        (FRAME.assign(kind=np.nan), {}, "column 'kind' is missing"),
        (ROWS * 1e200, {}, "overflow"),
        (ROWS, {"k": 201}, "only 200 rows"),
        (ROWS, {"k": 0}, "at least 1"),
        (ROWS, {"k": 2.5}, "integer"),
        (ROWS, {"k": range(3)}, "select"),
        (ROWS, {"k": 10**9}, "limit"),
        (np.ones((3, 50_000)), {}, "diag"),
        (ROWS, {"covariance": "VVX"}, "VVX"),
        (ROWS, {"sample_weight": -np.ones(200)}, "row 0"),
        (ROWS, {"sample_weight": np.ones(3)}, "200 rows"),
        (ROWS, {"sample_weight": np.zeros(200)}, "weight 0"),
        (ROWS, {"init": random_mixture(2, 3)}, "2 columns, but init has 3"),
        (ROWS, {"init": random_mixture(2, 2), "k": 3}, "init has 2 components"),
        (ROWS, {"init": "kmeans"}, "init must be"),
        (ROWS, {"init": [0, 1]}, "2 labels"),
        (ROWS, {"init": np.arange(200) % 3 - 1}, "label -1"),
        (ROWS, {"init": np.arange(200) % 3, "k": 2}, "label 2"),
        (ROWS, {"init": np.arange(200) % 2, "k": 3}, "component 2 no rows"),
        (ROWS, {"init": np.arange(200) == 0, "reg": 0}, "component 1 is singular"),
        (np.ones((20, 2)), {"k": 2, "reg": 0}, "singular"),
        (ROWS, {"max_iter": -1}, "max_iter"),
        (ROWS, {"tol": -1}, "tol"),
        (ROWS, {"reg": np.nan}, "reg"),
        (ROWS, {"seed": "a"}, "seed"),
        (ROWS, {"threads": 0}, "threads"),
        (ROWS, {"effort": "high"}, "effort"),
        (ROWS, {"method": "mcmc"}, "method"),
        (ROWS, {"progress": "yes"}, "progress"),
        (ROWS, {"prior": 0.1}, "prior"),
        (ROWS, {"prior": gx.Prior(dof=0)}, "dof"),
        (ROWS, {"fixed": "means"}, "no value"),
        (ROWS, {"fixed": {"sds": 1}}, "sds"),
        (ROWS, {"fixed": {"means": [[0, 0, 0]]}}, "shape"),
    ],
)
def test_fit_refuses(data, options, words):
    with pytest.raises(ValueError, match=words):
        gx.fit(data, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"criterion": "dic"}, "criterion"),
        ({"k": []}, "nothing"),
        ({"k": [300]}, "only 200 rows"),
        ({"k": range(1, 10**9)}, "limit"),
        ({"covariance": ["full", 3]}, "covariance"),
    ],
)
def test_select_refuses(options, words):
    with pytest.raises(ValueError, match=words):
        gx.select(ROWS, **options)


@pytest.mark.parametrize("scale", [1e-155, 1e-170, 1e-300])
def test_units_whose_squares_underflow_are_refused(scale):
    rows = np.random.default_rng(0).normal(size=(50, 3)) * [1, 0, scale]
    with pytest.raises(ValueError, match="squares of column 2 underflow"):
        gx.fit(rows, 2)


def test_the_smallest_units_that_pass_are_fitted_exactly():
    rows = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0], [6]], [120, 80], axis=0)
    tiny, usual = (gx.fit(rows * scale, 2, effort=0.1).model.means / scale for scale in (1e-144, 1))
    np.testing.assert_allclose(tiny, usual, atol=1e-7)


@pytest.mark.parametrize("cell", [1e100, 1e200, np.inf])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_row_of_weight_0_is_never_refused_and_changes_nothing(cell, chunked):
    rows = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0], [6]], [120, 80], axis=0)
    spoilt, weights = np.r_[[[cell, np.nan]], rows, [[-cell, cell]]], np.r_[0, np.ones(200), 0]
    found = gx.fit(np.array_split(spoilt, 3) if chunked else spoilt, 2, sample_weight=weights, effort=0.1)
    np.testing.assert_allclose(found.model.covs, gx.fit(rows, 2, effort=0.1).model.covs, rtol=1e-7)
