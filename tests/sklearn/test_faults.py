"""Inputs on which scikit-learn's mixtures go wrong, and the right results."""

import copy
import multiprocessing
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from gaussmix import CollapseWarning
from gaussmix.sklearn import GaussianMixture

STARTS = ["kmeans", "k-means++", "random_from_data", "random"]
unconverged = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def assert_same(a, b, rtol=1e-12):
    for name in ("weights_", "means_", "covariances_"):
        assert_allclose(getattr(a, name), getattr(b, name), rtol=rtol, atol=rtol)


def unit_precisions(kind, k, d):
    return {"full": np.tile(np.eye(d), (k, 1, 1)), "tied": np.eye(d), "diag": np.ones((k, d))}.get(
        kind, np.ones(k)
    )


@pytest.mark.parametrize("dtype", [int, np.uint8, bool, np.float16])
def test_narrow_types_score_and_fit_as_float64(kind, dtype, blobs):
    model = GaussianMixture(covariance_type=kind, reg_covar=0).fit([[-2.0], [2.0]])
    assert_allclose(model.score_samples(np.ones((1, 1), dtype)), [-1.737086], atol=1e-6)
    rows = (np.abs(blobs) * (blobs > 0.5)).astype(dtype)
    fits = [
        GaussianMixture(2, covariance_type=kind, random_state=0).fit(x) for x in (rows, rows.astype(float))
    ]
    assert_same(*fits)


@pytest.mark.parametrize("offset", [1e7, 1.7e9])
def test_an_offset_changes_nothing(make, blobs, offset):
    moved = blobs + offset
    near, far = make().fit(moved - offset), make().fit(moved)
    assert_allclose(far.covariances_, near.covariances_, rtol=1e-5, atol=1e-6)
    assert_allclose(far.score_samples(moved), near.score_samples(moved - offset), atol=1e-5)
    assert far.n_iter_ == near.n_iter_


@pytest.mark.parametrize("n", [200, 300_000])
def test_float32_far_from_the_origin(make, n):
    rows = (np.random.default_rng(0).normal(size=(n, 2)) + np.repeat([[5000], [5030]], n // 2, 0)).astype("f")
    assert_allclose(make().fit(rows).covariances_, make().fit(rows.astype(float)).covariances_, 1e-5, 1e-5)


@unconverged
@pytest.mark.parametrize("shape", ["wide", "collinear"])
def test_singular_float32_fits_as_its_float64_copy(make, shape):
    rng = np.random.default_rng(0)
    wide, line = 100 * rng.normal(size=(12, 30)), 100 * rng.normal(size=(200, 1)) * [1, 2, 3]
    rows = (wide if shape == "wide" else line + 1e-4 * rng.normal(size=line.shape)).astype(np.float32)
    single, double = make().fit(rows), make().fit(rows.astype(float))
    assert_same(single, double, 1e-6)
    assert_allclose(single.score_samples(rows), double.score_samples(rows.astype(float)), rtol=1e-6)
    assert np.isfinite(single.sample(5)[0]).all()


def test_a_masked_cell_is_missing(make, blobs):
    mask = np.zeros(blobs.shape, bool)
    mask[::7, 0] = True
    masked, gappy = np.ma.array(np.where(mask, 1e6, blobs), mask=mask), np.where(mask, np.nan, blobs)
    fitted = make().fit(masked)
    assert_same(fitted, make().fit(gappy))
    assert_array_equal(fitted.score_samples(masked), fitted.score_samples(gappy))
    assert_same(fitted, make().fit(pd.DataFrame(gappy).astype(object).mask(mask, pd.NA)))


@pytest.mark.parametrize(
    ("dtype", "far"), [(np.float32, 1e9), (np.float32, 1e30), (float, 1e20), (float, 1e200)]
)
def test_a_far_row_has_a_posterior(make, blobs, dtype, far):
    fitted = make().fit(blobs.astype(dtype))
    assert_allclose(fitted.predict_proba(np.full((1, 2), far, dtype)).sum(), 1, rtol=1e-6)
    assert fitted.score_samples(np.full((1, 2), far, dtype)) < -1e15


@pytest.mark.parametrize("sd", [0.01, 100])
def test_400_columns(kind, sd):
    rows = np.random.default_rng(0).normal(0, sd, (5, 400))
    given = {"means_init": np.zeros((1, 400)), "precisions_init": unit_precisions(kind, 1, 400) / sd**2}
    fitted = GaussianMixture(covariance_type=kind, max_iter=0, weights_init=[1], **given).fit(rows)
    assert_allclose(fitted.score_samples(rows), stats.norm.logpdf(rows, 0, sd).sum(axis=1), rtol=1e-12)


def read_only(rows):
    rows.flags.writeable = False
    return rows


def unaligned(rows):
    return np.frombuffer(b"\0" + rows.tobytes(), offset=1).reshape(rows.shape)


CONTAINERS = {
    "fortran": np.asfortranarray,
    "strided": lambda rows: rows[::-1].repeat(2, axis=1)[::-1, ::2],
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda rows: rows.astype(">f8"),
    "object": lambda rows: rows.astype(object),
    "list": np.ndarray.tolist,
    "nullable": lambda rows: pd.DataFrame(rows, columns=["a", "b"]).astype("Float64"),
    "polars": lambda rows: pl.DataFrame(rows, schema=["a", "b"]),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_give_the_same_fit(mixture_class, container, blobs):
    data = CONTAINERS[container](blobs.copy())
    fitted, plain = (mixture_class(n_components=2, random_state=0).fit(x) for x in (data, blobs))
    assert_same(fitted, plain)
    assert_array_equal(fitted.predict(data), plain.predict(blobs))
    assert_array_equal(np.array(data, float), blobs)


def test_scoring_makes_no_array_of_rows_by_components():
    rows = np.random.default_rng(0).normal(size=(100_000, 2))
    fitted = GaussianMixture(32, max_iter=0, random_state=0).fit(rows[:2000])
    for method in (fitted.score_samples, fitted.predict, fitted.bic):
        tracemalloc.start()
        method(rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 100_000 * 32 * 8 / 5


def test_bad_rows_are_refused(mixture_class, blobs):
    fitted, infinite = mixture_class().fit(blobs), blobs.copy()
    infinite[17, 1] = np.inf
    for method in (mixture_class().fit, fitted.predict, fitted.score_samples, fitted.predict_proba):
        with pytest.raises(ValueError, match="Row 17, column 1 is infinite"):
            method(infinite)
        with pytest.raises(ValueError, match="Complex"):
            method(blobs + 1j)
        with pytest.raises(TypeError, match=r"[Ss]parse"):
            method(sparse.csr_array(blobs))
        with pytest.raises(ValueError, match="0 sample"):
            method(blobs[:0])
        with pytest.raises(ValueError, match="2D"):
            method(blobs[:, 0])
    with pytest.raises(ValueError, match="column 'b' is missing"):
        mixture_class().fit(pd.DataFrame({"a": blobs[:, 0], "b": np.nan}))


@pytest.mark.parametrize("start", STARTS[:3])
def test_spare_components_stay_among_the_rows(make, start):
    with pytest.warns(ConvergenceWarning) as caught:
        fitted = make(5, init_params=start).fit(np.repeat([100.0, 101, 102], 20)[:, None])
    assert any("distinct clusters" in str(warning.message) for warning in caught)
    assert 100 - 1e-9 <= fitted.means_.min() <= fitted.means_.max() <= 102 + 1e-9
    assert_allclose(fitted.weights_.sum(), 1)


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("means", [[0, 10], [10, 0], [10, 500, 0]])
def test_weights_and_covariances_follow_given_means(kind, start, means):
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.normal(0, 1.5, (140, 2)), rng.normal(10, 0.3, (60, 2))])
    given = np.repeat(means, 2).reshape(-1, 2)
    for seed in range(4):
        arguments = {"covariance_type": kind, "init_params": start, "random_state": seed}
        fitted = GaussianMixture(len(means), means_init=given, max_iter=0, **arguments).fit(rows)
        assert_array_equal(fitted.means_, given)
        assert fitted.weights_.min() > 0
        wide, narrow = means.index(0), means.index(10)
        assert_allclose(fitted.weights_[[wide, narrow]], [0.7, 0.3], atol=0.01)
        if kind != "tied":
            assert_allclose(fitted.model_.covs[[wide, narrow], 0, 0], [1.5**2, 0.3**2], rtol=0.3)


def test_equal_given_means_still_part(blobs):
    fitted = GaussianMixture(2, means_init=[[5, 5], [5, 5]], tol=1e-9, max_iter=5000, random_state=0).fit(
        blobs
    )
    assert np.abs(fitted.means_[0] - fitted.means_[1]).max() > 0.1


@pytest.mark.parametrize("start", STARTS)
def test_starting_weights_add_up_to_one(make, start, blobs):
    fitted = make(3, init_params=start, max_iter=0).fit(blobs)
    assert_allclose(fitted.weights_.sum(), 1)
    assert (fitted.n_iter_, fitted.lower_bound_, fitted.lower_bounds_) == (0, -np.inf, [])


def test_a_tied_fit_from_single_rows_separates_blobs(mixture_class, blobs):
    for seed in range(10):
        tied = mixture_class(
            n_components=2, covariance_type="tied", init_params="k-means++", random_state=seed
        )
        labels = tied.fit_predict(blobs)
        assert_array_equal(labels, np.repeat([labels[0], 1 - labels[0]], 100))


def test_given_parameters_and_no_steps_are_the_model(kind, blobs):
    precisions = 4 * unit_precisions(kind, 2, 2)
    given = {
        "weights_init": [0.25, 0.75],
        "means_init": [[0, 1], [2, 3]],
        "precisions_init": precisions.tolist(),
    }
    kept = copy.deepcopy(given)
    fitted = GaussianMixture(2, covariance_type=kind, max_iter=0, **given).fit(blobs)
    assert_array_equal(fitted.weights_, [0.25, 0.75])
    assert_array_equal(fitted.means_, [[0, 1], [2, 3]])
    assert_array_equal(fitted.precisions_, precisions)
    assert_array_equal(fitted.covariances_, precisions / 16)
    assert all(getattr(fitted, name) is given[name] for name in given)
    assert given == kept


def test_a_warm_start_of_another_shape_is_a_fresh_fit(make, kind, blobs, overlapping):
    warm = make(warm_start=True, max_iter=500).fit(blobs)
    assert_same(warm.set_params(n_components=3).fit(blobs), make(3, max_iter=500).fit(blobs))
    assert_same(warm.fit(overlapping), make(3, max_iter=500).fit(overlapping))
    other = {"covariance_type": "diag" if kind == "tied" else "tied", "max_iter": 500}
    assert_same(warm.set_params(**other).fit(overlapping), make(3, **other).fit(overlapping))
    warm.fit(pd.DataFrame(overlapping, columns=[*"abc"]))
    assert_same(
        warm.fit(pd.DataFrame(overlapping[:, ::-1], columns=[*"cba"])),
        make(3, **other).fit(overlapping[:, ::-1]),
    )


@unconverged
@pytest.mark.parametrize("dtype", [np.float32, float])
def test_a_warm_start_keeps_its_bound_on_the_same_data_only(make, blobs, dtype):
    rows = blobs.astype(dtype)
    warm = make(warm_start=True).fit(rows).set_params(max_iter=1, tol=1e9)
    assert pickle.loads(pickle.dumps(warm)).fit(rows.copy()).converged_
    order = warm.means_[:, 0].argsort()
    assert not warm.fit(rows[::-1] + dtype(0.1)).converged_
    assert_array_equal(warm.means_[:, 0].argsort(), order)


def test_a_failed_fit_changes_nothing(mixture_class, blobs):
    fitted = mixture_class(n_components=2, warm_start=True).fit(pd.DataFrame(blobs, columns=["a", "b"]))
    unfitted = mixture_class(n_components=2, reg_covar=0)
    fitted.set_params(reg_covar=0)
    before = pickle.dumps(fitted)
    for bad in (np.ones((10, 3)), np.full((10, 4), np.inf), blobs[:1]):
        for estimator in (fitted, unfitted):
            with (
                warnings.catch_warnings(action="ignore"),
                pytest.raises(ValueError, match=r"ill-defined|infinite|1 sample"),
            ):
                estimator.fit(bad)
    assert pickle.dumps(fitted) == before
    with pytest.raises(NotFittedError):
        unfitted.predict(blobs)


def test_a_singular_start_is_refused_without_reg_covar(kind):
    rows = np.repeat([[0.1, 0.7], [5.3, 1.9]], 7, axis=0)
    with pytest.raises(ValueError, match="reg_covar"):
        GaussianMixture(2, covariance_type=kind, reg_covar=0, max_iter=0).fit(rows)


def test_a_variance_that_collapses_later_is_warned_of():
    rows = np.append(np.random.default_rng(0).normal(size=50), 30)[:, None]
    given = {"weights_init": [0.9, 0.1], "means_init": [[0], [30]], "precisions_init": [1, 1]}
    with pytest.warns(CollapseWarning):
        GaussianMixture(2, covariance_type="spherical", reg_covar=0, **given).fit(rows)


@unconverged
def test_float32_models_with_spare_components_sample(make):
    for seed in range(10):
        rows = np.random.default_rng(seed).integers(3, size=(60, 1)).repeat(2, axis=1).astype(np.float32)
        drawn, labels = make(7, max_iter=5, random_state=seed).fit(rows).sample(50)
        assert drawn.shape == (50, 2)
        assert np.abs(drawn - 1).max() < 6
        assert labels.max() < 7


def test_draws_are_continuous_in_the_model(kind):
    draws = []
    for nudge in (-1e-9, 0, 1e-9):
        precisions = unit_precisions(kind, 2, 2)
        precisions.flat[0] += nudge
        given = {
            "weights_init": [0.5 + nudge, 0.5 - nudge],
            "means_init": [[0, 0], [9, 9]],
            "precisions_init": precisions,
        }
        model = GaussianMixture(2, covariance_type=kind, max_iter=0, random_state=0, **given).fit(np.eye(2))
        draws.append(model.sample(101)[0])
    assert np.ptp(draws, axis=0).max() < 1e-8


def fit_large():
    GaussianMixture(4, tol=1, random_state=0).fit(np.random.default_rng(0).normal(size=(50_000, 4)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.posix("fork")
def test_a_forked_child_fits():
    fit_large()
    child = multiprocessing.get_context("fork").Process(target=fit_large, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
