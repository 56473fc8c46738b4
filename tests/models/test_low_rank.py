"""A model of low rank answers as the same model with its matrices written out does."""

import json
import pickle
import tracemalloc
from pathlib import Path

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import gaussmix as gx


def low_rank(k=3, d=7, q=2, seed=0):
    rng = np.random.default_rng(seed)
    parts = rng.normal(size=(k, d)), rng.normal(size=(k, d, q)), rng.uniform(0.2, 2, (k, d))
    return gx.Mixture.from_loadings(rng.dirichlet(np.full(k, 5)), *parts)


def written_out(model):
    covs = [L @ L.T + np.diag(noise) for L, noise in zip(model.loadings, model.noise_variances, strict=True)]
    return gx.Mixture(model.weights, model.means, covs)


def with_gaps(rows, share):
    return np.where(np.random.default_rng(1).random(rows.shape) < share, np.nan, rows)


def assert_close(found, expected):
    assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("share", [0, 0.2, 0.8])
@pytest.mark.parametrize(("d", "q"), [(4, 1), (5, 6), (19, 7), (40, 4)])
def test_verbs(d, q, share):
    whole = written_out(model := low_rank(3, d, q))
    rows = with_gaps(whole.sample(70, seed=0), share)
    for verb in ("logpdf", "posterior", "predict", "explain"):
        assert_close(getattr(model, verb)(rows), getattr(whole, verb)(rows))
    assert_close(model.impute(rows, return_std=True), whole.impute(rows, return_std=True))
    assert_close(model[1].mahalanobis(rows), whole[1].mahalanobis(rows))
    given, x, y = [3, 0], rows[:, [3, 0]], np.delete(rows, [0, 3], axis=1)
    ours, theirs = model.conditional(given), whole.conditional(given)
    for verb, more in (("mean", ()), ("std", ()), ("cov", ()), ("quantile", ([0.1],)), ("logpdf", (y,))):
        assert_close(getattr(ours, verb)(x, *more), getattr(theirs, verb)(x, *more))
    whole_rows = ~np.isnan(rows).any(axis=1)
    far = x[whole_rows] * 1e3, y[whole_rows]
    assert_close(ours.logpdf(*far), theirs.logpdf(*far))


def test_algebra(assert_same):
    whole = written_out(model := low_rank())
    for change, rank in [
        (lambda m: m.marginal([5, 1, 2]), 2),
        (lambda m: m.condition({1: 0.5, 4: -2, 0: None}), 2),
        (lambda m: m.affine(np.eye(7)[:2] + 1), None),
        (lambda m: m.observe(np.ones((1, 7)), [1], 2), None),
    ]:
        assert_same(change(model), change(whole))
        assert change(model).rank == rank
    assert_close(model[0].kl(model[1]), whole[0].kl(whole[1]))
    assert_close(model[0].entropy(), multivariate_normal(whole.means[0], whole.covs[0]).entropy())
    assert_close(model.modes(), whole.modes())
    rows, errors = whole.sample(5, seed=0), np.full((5, 7), 0.3)
    assert_close(model.logpdf(rows, error_cov=errors), whole.logpdf(rows, error_cov=errors))


def test_draws_have_the_model_s_moments():
    model = low_rank()
    assert_allclose(np.cov(model.sample(100_000, seed=0).T), written_out(model).cov, atol=0.08)
    rows = np.tile([0.5, np.nan, -1, np.nan, np.nan, np.nan, np.nan], (50_000, 1))
    drawn, given = model.impute(rows, draws=1, seed=0)[0], written_out(model).condition({0: 0.5, 2: -1})
    assert_allclose(np.cov(np.delete(drawn, [0, 2], axis=1).T), given.cov, atol=0.1)


@pytest.mark.parametrize("gaps", [[], [0], [2, 3]])
def test_next_to_no_noise_costs_no_digits(gaps):
    base, kept = low_rank(1, 6, 2), [j for j in range(6) if j not in gaps]
    noise = base.noise_variances * [1e-13, 1, 1, 1, 1, 1]
    model = gx.Mixture.from_loadings([1], base.means, base.loadings, noise)
    row = model.sample(1, seed=0)[0]
    row[gaps] = np.nan
    with mpmath.workdps(50):
        L, x = mpmath.matrix(model.loadings[0, kept]), mpmath.matrix((row - model.means[0])[kept])
        cov = L * L.T + mpmath.diag(noise[0, kept])
        exact = -((x.T * cov**-1 * x)[0] + mpmath.log(mpmath.det(2 * mpmath.pi * cov))) / 2
    assert model.logpdf(row)[0] == pytest.approx(float(exact), abs=1e-11)


def test_far_and_infinite_rows():
    model = low_rank()
    assert model.logpdf(np.full(7, 1e200))[0] == -np.inf
    assert_close(model.posterior(np.full(7, 1e200)), written_out(model).posterior(np.full(7, 1e200)))
    with pytest.raises(ValueError, match="infinite"):
        model.logpdf([0, 0, np.inf, 0, 0, 0, 0])


def test_no_verb_forms_a_square_matrix(tmp_path):
    model = low_rank(2, d := 3000, 3)
    tracemalloc.start()
    rows = with_gaps(model.sample(4, seed=0), 0.1)
    model.explain(rows), model.impute(rows, draws=1), model.summary(), model.condition({0: 1}).sample(2)
    rest = model.conditional(range(d // 2))
    rest.std(rows[:, : d // 2]), rest.sample(rows[:, : d // 2]), model[0].mahalanobis(rows)
    model.save(tmp_path / "model.json")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < d * d * 8 / 4


def test_the_sample_file_opens():
    model = gx.load(Path(__file__).with_name("model_files") / "v2-low-rank.json")
    assert_close(model.covs[0], [[2, 0.5, -2], [0.5, 2.25, -1], [-2, -1, 4.5]])


def test_it_is_saved_by_its_loadings(tmp_path):
    for model in (low_rank(), low_rank()[1]):
        model.save(path := tmp_path / "model.json")
        rows, fields = model.sample(5, seed=0), json.loads(path.read_text())
        assert (fields["version"], "covs" in fields) == (2, False)
        for copy in (gx.load(path), pickle.loads(pickle.dumps(model))):
            assert (type(copy), copy.rank) == (type(model), 2)
            assert (copy.logpdf(rows) == model.logpdf(rows)).all()
    for change, message in [
        ({"covs": [1]}, "unknown key"),
        ({"loadings": [[1]]}, "loadings has shape"),
        ({"noise_variances": [[0] * 7]}, "must be positive"),
    ]:
        path.write_text(json.dumps(fields | change))
        with pytest.raises(ValueError, match=message):
            gx.load(path)
