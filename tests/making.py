"""Data and independent answers that several test files share."""

import warnings

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import gaussmix as gx

TYPES = ["full", "tied", "diag", "spherical"]
FAMILIES = ["EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"]


def two_blobs(seed=0):
    """200 rows in two columns, of unit variance, with centres 10 apart in each."""
    return np.random.default_rng(seed).normal(size=(200, 2)) + np.repeat([[0], [10]], 100, axis=0)


def random_mixture(k, d, seed=0, separation=3.0):
    rng = np.random.default_rng(seed)
    roots = np.eye(d) + 0.5 * rng.normal(size=(k, d, d)) / np.sqrt(d)
    means = separation * rng.normal(size=(k, d))
    return gx.Mixture(rng.dirichlet(np.full(k, 8)), means, roots @ roots.mT + 0.1 * np.eye(d))


def with_gaps(rows, share, seed=0):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


def steps(rows, count, **options):
    """Exactly this many textbook EM steps."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gx.ConvergenceWarning)
        return gx.fit(rows, **{"max_iter": count, "tol": 0, "reg": 0, "accelerate": False} | options)


def direct_logpdf(model, rows):
    """Each row's density over its observed cells, by SciPy."""
    logs = np.zeros((len(rows), len(model)))
    observed = ~np.isnan(rows)
    for seen in np.unique(observed[observed.any(axis=1)], axis=0):
        members = (observed == seen).all(axis=1)
        for c, (mean, cov) in enumerate(zip(model.means, model.covs, strict=True)):
            sds = np.sqrt(cov.diagonal()[seen])
            standard = (rows[np.ix_(members, seen)] - mean[seen]) / sds
            correlation = cov[np.ix_(seen, seen)] / sds / sds[:, None]
            logs[members, c] = multivariate_normal.logpdf(standard, 0 * sds, correlation) - np.log(sds).sum()
    return logsumexp(logs, b=model.weights, axis=1)


def assert_same_model(a, b, tolerance):
    """Weights agree absolutely, and means and covariances in units of standard deviations."""
    sds = np.sqrt(np.einsum("kii->ki", b.covs))
    np.testing.assert_allclose(a.weights, b.weights, rtol=0, atol=tolerance)
    np.testing.assert_allclose((a.means - b.means) / sds, 0, atol=tolerance)
    np.testing.assert_allclose((a.covs - b.covs) / sds[:, :, None] / sds[:, None, :], 0, atol=tolerance)


def same_partition(a, b):
    return len(set(zip(a.tolist(), b.tolist(), strict=True))) == len(set(a.tolist())) == len(set(b.tolist()))


def never_falls(history):
    return (np.diff(history) >= -1e-11 * np.abs(history[1:])).all()
