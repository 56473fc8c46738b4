import numpy as np
import pytest
from scipy.stats import multivariate_normal

import gaussmix as gx


def spd(rng, *shape):
    roots = rng.normal(size=(*shape, shape[-1]))
    return roots @ roots.mT + np.eye(shape[-1])


@pytest.mark.parametrize("n", [1, 2, 7])
@pytest.mark.parametrize("form", ["full", "tied", "diag"])
@pytest.mark.parametrize("noise_kind", ["number", "shared", "own", "own diagonal", "repeated"])
def test_many_rows_follow_the_kalman_update(n, form, noise_kind):
    rng = np.random.default_rng(n)
    covs = spd(rng, 3, 4)
    covs = {"full": covs, "tied": covs[[0, 0, 0]], "diag": covs * np.eye(4)}[form]
    model = gx.Mixture([0.2, 0.3, 0.5], rng.normal(size=(3, 4)), covs, names=list("abcd"))
    H, y, own = rng.normal(size=(2, 4)), rng.normal(size=(n, 2)), spd(rng, n, 2)
    noise = {
        "number": 0.5,
        "shared": own[0],
        "own": own,
        "own diagonal": own * np.eye(2),
        "repeated": own[[0] * n],
    }[noise_kind]
    found = model.observe(H, y, noise)
    noises = np.broadcast_to(noise * np.eye(2) if noise_kind == "number" else noise, own.shape)
    assert len(found) == n
    for i, one in enumerate(found):
        total = H @ covs @ H.T + noises[i]
        gain, seen = covs @ H.T @ np.linalg.inv(total), model.means @ H.T
        joint = model.weights * [multivariate_normal(*law).pdf(y[i]) for law in zip(seen, total, strict=True)]
        truth = gx.Mixture(
            joint / joint.sum(),
            model.means + np.einsum("kdm,km->kd", gain, y[i] - seen),
            covs - gain @ H @ covs,
        )
        for name in "weights", "means", "covs", "mean", "cov":
            np.testing.assert_allclose(getattr(found, name)[i], getattr(truth, name), atol=1e-11)
            np.testing.assert_allclose(getattr(one, name), getattr(truth, name), atol=1e-11)
        np.testing.assert_allclose(found.std[i] ** 2, truth.cov.diagonal())
        assert found.log_evidence[i] == pytest.approx(np.log(joint.sum()))
        assert one.names == model.names


def test_a_vague_prior_and_a_sharp_observation_cost_no_digits():
    y = np.arange(1.0, 11).reshape(5, 2)
    found = gx.Gaussian([0, 0], 1e20 * np.eye(2)).observe([[1, 1], [1, -1]], y, 1e-20)
    np.testing.assert_allclose(found.mean, y @ [[0.5, 0.5], [0.5, -0.5]], rtol=1e-13)
    np.testing.assert_allclose(found.std**2, 5e-21, rtol=1e-13)
    assert isinstance(found[-1], gx.Gaussian)


def test_no_rows_and_bad_rows():
    prior = gx.Gaussian(0, 1)
    assert prior.observe([[1]], np.empty((0, 1)), 1).mean.shape == (0, 1)
    with pytest.raises(ValueError, match="noise_cov of row 1"):
        prior.observe([[1]], [[1], [2]], [[[1]], [[-1]]])
    with pytest.raises(ValueError, match=r"\(n, 1\) for many rows"):
        prior.observe([[1]], [1, 2], 1)
