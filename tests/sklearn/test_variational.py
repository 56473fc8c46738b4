"""``gaussmix.fit(method="variational")``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import gammaln

import gaussmix as gx

FAMILIES = ["full", "tied", "diag", "spherical", "EEI", "EII"]
pytestmark = pytest.mark.filterwarnings("error")


def fit(rows, k=None, **options):
    return gx.fit(rows, k, method="variational", **options)


def log_evidence(groups, family, prior):
    """Of rows whose groups are known, as a product of Student predictive densities."""
    d = groups[0].shape[1]
    whole, total = family in ("full", "tied"), 0.0
    for number, rows in enumerate(groups):
        if number == 0 or family in ("full", "diag", "spherical"):
            scale = np.array(prior.scale if whole else np.diag(prior.scale))
            dof = prior.dof - d + 1
            if family in ("spherical", "EII"):
                scale, dof = scale.sum(), dof * d
        mean, worth = np.array(prior.mean, float), prior.shrinkage
        for row in rows:
            apart, share = row - mean, worth / (worth + 1)
            if whole:
                total += stats.multivariate_t.logpdf(row, mean, scale / dof / share, dof)
                scale, dof = scale + share * np.outer(apart, apart), dof + 1
            elif family in ("diag", "EEI"):
                total += stats.t.logpdf(row, dof, mean, np.sqrt(scale / dof / share)).sum()
                scale, dof = scale + share * apart**2, dof + 1
            else:
                total += stats.multivariate_t.logpdf(row, mean, scale / dof / share, dof)
                scale, dof = scale + share * apart @ apart, dof + d
            mean, worth = mean + apart / (worth + 1), worth + 1
    return total


@pytest.mark.parametrize("family", FAMILIES)
def test_the_bound_is_the_evidence_where_the_groups_are_certain(family):
    rng = np.random.default_rng(0)
    groups = [rng.normal(size=(30, 3)), 2 * rng.normal(size=(20, 3)) + 60]
    prior = gx.Prior(shrinkage=0.001, dof=4.5, mean=[1, 2, 3], scale=np.diag([1, 2, 3]) + 0.5)
    result = fit(np.vstack(groups), init=np.repeat([0, 1], [30, 20]), covariance=family, prior=prior)
    a = 0.01
    labels = gammaln(2 * a) - gammaln(2 * a + 50) + gammaln(a + 30) + gammaln(a + 20) - 2 * gammaln(a)
    assert_allclose(result.history[-1], labels + log_evidence(groups, family, prior), rtol=1e-10)
    assert_allclose(result.loglik, result.model.logpdf(np.vstack(groups)).sum())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("accelerate", [False, True])
def test_the_bound_never_falls_with_gaps_and_weights(family, accelerate, overlapping):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random(overlapping.shape) < 0.2, np.nan, overlapping)
    model = gx.Mixture([0.2] * 5, overlapping[:5], [np.eye(3) + 0.1 * j for j in range(5)])
    for start in (rng.integers(5, size=300), model):
        options = {"covariance": family, "accelerate": accelerate, "sample_weight": 2 * rng.random(300)}
        with pytest.warns(gx.ConvergenceWarning):
            history = fit(rows, init=start, tol=0, max_iter=40, **options).history
        assert np.diff(history).min() > -1e-9
        assert history[-1] > history[0] + 1


@pytest.mark.parametrize("family", FAMILIES)
def test_spare_components_are_emptied(family):
    truth = gx.Mixture([0.5, 0.3, 0.2], [[0, 0], [7, 0], [0, 7]], [np.eye(2)] * 3)
    result = fit(truth.sample(1500, seed=0), 8, covariance=family, effort=0.2)
    assert result.converged
    assert_allclose(result.model.weights, [0.5, 0.3, 0.2, 0, 0, 0, 0, 0], atol=0.03)
    assert result.model.weights[3:].sum() < 1e-3
    assert_allclose(result.model.means[:3], truth.means, atol=0.2)


def test_acceleration_reaches_the_same_optimum_sooner(overlapping):
    labels = np.argsort(np.argsort(overlapping[:, 0])) // 100
    quick, plain = (fit(overlapping, init=labels, accelerate=choice) for choice in (True, False))
    assert_allclose(quick.history[-1], plain.history[-1], atol=1e-5)
    assert quick.n_iter < plain.n_iter


@pytest.mark.parametrize("family", ["full", "tied", "diag"])
def test_units_do_not_matter(family, blobs):
    units = np.array([1e-9, 1e6])
    plain, scaled = (
        fit(rows, 4, covariance=family, effort=0.1) for rows in (blobs[:160], (blobs[:160] + 1e4) * units)
    )
    assert_array_equal(plain.model.predict(blobs), scaled.model.predict((blobs + 1e4) * units))
    assert_allclose(scaled.history[-1], plain.history[-1] - 160 * np.log(units).sum(), rtol=1e-7)


def test_a_weight_is_a_number_of_copies(overlapping):
    weights, labels = np.arange(300) % 3 + 1, (overlapping[:, 0] > 2.5).astype(int)
    weighted = fit(overlapping, init=labels, sample_weight=weights)
    repeated = fit(overlapping.repeat(weights, axis=0), init=labels.repeat(weights))
    assert_allclose(weighted.history[-1], repeated.history[-1], rtol=1e-9)


@pytest.mark.parametrize("family", ["full", "tied", "diag"])
def test_a_constant_column_changes_no_label(family, blobs):
    rows = np.column_stack([blobs, np.full(200, 3.0)])
    labels = fit(rows, 4, covariance=family, effort=0.1).model.predict(rows)
    assert_array_equal(labels, np.repeat([labels[0], 1 - labels[0]], 100))


def test_what_it_cannot_do_is_refused(blobs):
    with pytest.raises(ValueError, match=r"VEV has none.*full, tied"):
        fit(blobs, 2, covariance="VEV")
    with pytest.raises(ValueError, match="shrinkage above 0"):
        fit(blobs, 2, prior=gx.Prior(shrinkage=0))
