"""The batch fitter of many small data sets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

import gaussmix as gx
from gaussmix.data import RowBlock
from gaussmix.engine.rules.families import CODES, Family
from gaussmix.fitting.grouped.batches import ManySets
from gaussmix.search.settings import Settings


def two_clusters(count, d, apart=6.0, seed=0):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(60, 150, count)
    return [
        rng.normal(size=(n, d)) * rng.uniform(0.7, 1.3, d)
        + apart * (rng.random((n, 1)) < 0.4)
        + rng.normal(size=d)
        for n in sizes
    ]


def fitted(sets, k, name="full", **settings):
    edges = np.cumsum([0, *map(len, sets)])
    family = Family.named(name, sets[0].shape[1])
    return ManySets(RowBlock(np.concatenate(sets)), edges, Settings(**settings)).fit([k], family, 0)[k].found


def test_one_component_has_its_closed_form():
    sets = two_clusters(5, 3)
    expected = [multivariate_normal(x.mean(axis=0), np.cov(x.T, bias=True)).logpdf(x).sum() for x in sets]
    assert_allclose(fitted(sets, 1).loglik, expected, rtol=1e-12)


@pytest.mark.parametrize("name", CODES)
def test_each_family_reaches_the_optimum_of_a_single_fit(name):
    sets = two_clusters(2, 3)
    sets[1][::7, 1] = np.nan
    for k in (1, 2):
        found = fitted(sets, k, name, tol=1e-9)
        assert found.converged.all()
        assert not found.flaw.any()
        assert_allclose(
            found.loglik, [gx.fit(x, k, covariance=name, effort=0).loglik for x in sets], atol=1e-4
        )


@pytest.mark.parametrize("name", ["full", "tied", "diag", "VEV", "VVE"])
@pytest.mark.parametrize("choose", ["likelihood", "steady"])
def test_no_digit_depends_on_the_other_sets_or_the_threads(name, choose):
    sets = two_clusters(24, 2, apart=1.5)
    sets[0][::5, 0], sets[1][:, 1], sets[2], sets[3] = np.nan, 7.0, sets[2].round(), sets[3][:4]
    sets[4] *= 1e30
    together = fitted(sets, 3, name, choose=choose).loglik
    assert_array_equal(fitted(sets[::-1], 3, name, choose=choose, threads=1).loglik[::-1], together)
    assert_array_equal([fitted([x], 3, name, choose=choose).loglik[0] for x in sets[:7]], together[:7])


def test_more_effort_finds_likelier_sound_optima():
    sets = two_clusters(40, 2, apart=0)
    little, much = (fitted(sets, 2, effort=effort) for effort in (0, 6))
    assert not much.flaw.any()
    assert (much.loglik - little.loglik)[little.flaw == 0].mean() > 0.5
