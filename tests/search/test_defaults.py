"""With no options, a fit is the one that an expert would have found."""

import numpy as np
import pytest
from making import TYPES, random_mixture, same_partition, two_blobs
from scipy.linalg import eigh

import gaussmix as gx

pytestmark = pytest.mark.filterwarnings("error")
HALVES = np.arange(200) // 100


def is_sound(fit, rows):
    overall = np.cov(rows.T, bias=True)
    thinnest = min(eigh(cov, overall, eigvals_only=True)[0] for cov in fit.model.covs)
    return fit.model.weights.min() * len(rows) >= 2 * (rows.shape[1] + 1) and thinnest >= 1e-4


def test_the_best_known_optima_are_found(reference, dataset):
    misses = []
    for case in reference["best_known"]["cases"]:
        rows = dataset(case["data"])
        fits = (gx.fit(rows, case["k"], seed=seed, choose="likelihood") for seed in range(5))
        misses += [fit.loglik < case["loglik"] - 1 or not is_sound(fit, rows) for fit in fits]
    assert np.mean(misses) <= 0.1


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("scale", [1e-4, 1e-9, 1e100])
def test_units_do_not_matter(covariance, scale):
    plain, scaled = (gx.fit(two_blobs() * s, 2, covariance=covariance) for s in (1, scale))
    assert same_partition(scaled.model.predict(two_blobs() * scale), HALVES)
    assert scaled.loglik == pytest.approx(plain.loglik - 400 * np.log(scale), abs=1e-6)


@pytest.mark.parametrize("covariance", [*TYPES, "VEV", "VVE", "EVV"])
@pytest.mark.parametrize("third", ["sum", "constant"])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_a_column_that_adds_nothing(covariance, third, scale):
    rows = two_blobs()
    rows = scale * np.c_[rows, rows.sum(axis=1) if third == "sum" else np.full(200, 7.0)]
    fit = gx.fit(rows, 2, covariance=covariance)
    assert same_partition(fit.model.predict(rows), HALVES)
    assert fit.loglik == pytest.approx(fit.model.logpdf(rows).sum(), rel=1e-9)
    if covariance == "full":
        assert "column 2" in fit.notes[0]


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
def test_columns_of_very_different_size(covariance):
    rows = two_blobs() * [1e6, 1e-6]
    variances = gx.fit(rows, 2, covariance=covariance).model.covs[:, 1, 1]
    np.testing.assert_allclose(variances, 1e-12, rtol=0.3)


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("apart", [1e5, 1e9])
def test_tight_clusters_far_apart(covariance, apart):
    rows = two_blobs() + apart * HALVES[:, None]
    np.testing.assert_allclose(
        np.einsum("kii->ki", gx.fit(rows, 2, covariance=covariance).model.covs), 1, rtol=0.3
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("noise", ["wide", "correlated"])
def test_clusters_in_one_column_beside_noise(noise, seed):
    rng, labels = np.random.default_rng(seed), np.arange(400) % 2
    wide, shared = 1000 * rng.normal(size=(400, 3)), rng.normal(size=(400, 1))
    others = wide if noise == "wide" else 0.1 * (shared + 0.2 * rng.normal(size=(400, 20)))
    rows = np.c_[rng.normal(size=400) + 12 * labels, others]
    assert same_partition(gx.fit(rows, 2, seed=seed).model.predict(rows), labels)


def test_slow_convergence_is_seen_through():
    rng = np.random.RandomState(0)
    fit = gx.fit(np.r_[rng.normal(0, 1, 3200), rng.normal(2, 1, 800)], 2)
    assert fit.model.weights[0] == pytest.approx(0.779, abs=1e-3)
    assert fit.loglik == pytest.approx(-6553.583, abs=1e-3)


@pytest.mark.parametrize(("n", "d", "k"), [(3000, 2, 25), (30_000, 6, 20), (4000, 40, 6)])
def test_every_separated_cluster_is_found(n, d, k):
    truth = random_mixture(k, d, separation=60 / d)
    rows = truth.sample(n, seed=0)
    assert gx.fit(rows, k).loglik > gx.fit(rows, init=truth).loglik - 1


@pytest.mark.parametrize(("d", "rare"), [(2, 12), (8, 60)])
def test_rare_clusters_that_a_sample_would_miss(d, rare):
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1, 2, 3], [120_000, 80_000, rare, rare])
    rows = rng.normal(size=(len(labels), d)) + np.array([0, 15, 60, -45])[labels, None]
    assert same_partition(gx.fit(rows, 4).model.predict(rows), labels)


@pytest.mark.parametrize(
    ("n", "rare", "centre", "sd", "options"),
    [
        (300_000, 300, [2.5, 3.5], 0.2, {}),
        (100_000, 150, [0.5, 0], 0.003, {}),
        (100_000, 150, [0.5, 0], 0.003, {"covariance": "diag", "choose": "likelihood", "effort": 0.1}),
        (30_000, 100, [1, 1, 0, 0, 0, 0, 0, -1], 0.1, {}),
        (4000, 80, [5, 0.5, 0], 0.001, {}),
    ],
)
def test_a_small_tight_cluster_is_found_wherever_it_lies(n, rare, centre, sd, options):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n, len(centre)))
    rows[::2, 0] += 5
    rows[own := rng.choice(n, rare, replace=False)] = centre + sd * rng.normal(size=(rare, len(centre)))
    rows[rng.random(n) < 0.02, 1] = np.nan
    model = gx.fit(rows, 3, **options).model
    assert model.weights[2] * n == pytest.approx(rare, rel=0.2)
    np.testing.assert_allclose(model.means[2], np.nanmean(rows[own], axis=0), atol=sd / 2)


def test_repeated_rows_and_chance_crowds_take_no_component_from_real_clusters():
    truth = random_mixture(3, 12, separation=1)
    rows = truth.sample(5000, seed=0)
    rows[:15] = rows[0]
    assert gx.fit(rows, 3).model.weights.min() > truth.weights.min() / 2


@pytest.mark.parametrize(
    "options", [{"tails": "t"}, {"tails": 3}, {"noise": True}, {"tails": "t", "covariance": "diag"}]
)
@pytest.mark.parametrize(
    ("n", "wild", "far"), [(500, 10, 1e4), (500, 25, 1e3), (500, 3, 1e9), (20_000, 200, 1e5)]
)
def test_robust_fits_keep_their_clusters_beside_wild_rows(options, n, wild, far):
    rng, labels = np.random.default_rng(1), np.arange(n) >= 0.6 * n
    rows = rng.normal(size=(n, 2)) + 6 * labels[:, None]
    rows[:wild] = far * rng.normal(size=(wild, 2))
    found = gx.fit(rows, 2, **options).model.predict(rows)
    assert np.mean(found[wild:] == labels[wild:]) > 0.99


def test_the_seed_fixes_the_result_and_weights_descend():
    rows = random_mixture(5, 3, separation=1).sample(400, seed=0)
    first, second = gx.fit(rows, 5, seed=3), gx.fit(rows, 5, seed=np.random.default_rng(3), threads=1)
    assert first.loglik == second.loglik
    assert (first.model.means == second.model.means).all()
    assert (np.diff(first.model.weights) <= 0).all()


def test_a_few_repeated_rows_do_not_win_a_component():
    rows = np.r_[np.random.default_rng(0).normal(size=(300, 2)), [[0.5, 0.5]] * 8]
    assert is_sound(gx.fit(rows, 2), rows)


def test_a_collapse_that_cannot_be_avoided_is_named():
    rows = np.r_[np.random.default_rng(0).normal(size=(300, 2)), [[50, 50]] * 100]
    with pytest.warns(gx.CollapseWarning, match="component 1 has collapsed"):
        fit = gx.fit(rows, 2)
    assert "component 1" in fit.summary()


def test_a_fit_that_stops_early_says_so():
    rows = random_mixture(3, 2, separation=0.5).sample(500, seed=0)
    with pytest.warns(gx.ConvergenceWarning, match="max_iter") as caught:
        assert not gx.fit(rows, init=random_mixture(3, 2, 1, 0.5), max_iter=2).converged
    assert caught[0].filename == __file__


def test_progress_is_reported():
    seen = []
    fit = gx.fit(two_blobs(), 2, progress=seen.append)
    assert (seen[0].stage, seen[-1]) == ("searching", ("fitting", fit.n_iter, 1000))


def test_regressions_that_lie_apart_along_the_predictor_are_found():
    options = {"columns": "bill_depth_mm", "predictors": "bill_length_mm"}
    with pytest.warns(gx.InputWarning):
        fits = [gx.fit("examples/penguins.csv", 2, seed=seed, **options) for seed in range(5)]
    assert min(fit.loglik for fit in fits) > -673
