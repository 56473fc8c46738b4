"""Marginals and conditionals, against 50-digit values and against the laws of probability."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import assert_same_model, random_mixture
from numpy.testing import assert_allclose

import gaussmix as gx


def exact_inverse(matrix):
    import mpmath

    with mpmath.workdps(60):
        sds = np.sqrt(np.diag(matrix))
        scale = mpmath.diag([1 / mpmath.mpf(sd) for sd in sds])
        return np.array(
            (scale * (scale * mpmath.matrix(matrix.tolist()) * scale) ** -1 * scale).tolist(), float
        )


FORMS = {
    "covariance": gx.Gaussian,
    "precision": lambda mean, cov: gx.Gaussian.from_precision(mean, exact_inverse(cov)),
    "cholesky": lambda mean, cov: gx.Gaussian.from_cholesky(mean, np.linalg.cholesky(cov)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_reference_gaussians(reference, form):
    for case in reference["conditioning"]["gaussian"]:
        tolerance = 1e-5 if case["name"] == "ill_conditioned_1e10" else 1e-10
        model = FORMS[form](case["mean"], np.array(case["covariance"]))
        columns, x, y = case["given_indices"], case["given_values"], case["free_values"]
        one, many = model.condition(dict(zip(columns, x, strict=True))), model.conditional(columns)
        sds = np.sqrt(np.diag(case["conditional_covariance"]))
        for mean, cov in ((one.mean, one.cov), (many.mean([x])[0], many.cov([x])[0])):
            assert_allclose((mean - case["conditional_mean"]) / sds, 0, atol=tolerance)
            assert_allclose((cov - case["conditional_covariance"]) / np.outer(sds, sds), 0, atol=tolerance)
        assert_allclose(
            [one.logpdf([y]), many.logpdf([x], [y])], case["conditional_logpdf"], atol=tolerance, rtol=0
        )
        assert_allclose(
            model.marginal(columns).logpdf([x]), case["marginal_logpdf_given"], atol=tolerance, rtol=0
        )


def test_the_reference_mixture(reference):
    for case in reference["conditioning"]["mixture"]:
        model = gx.Mixture(case["weights"], case["means"], case["covariances"])
        many = model.conditional(case["given_indices"])
        for query in case["queries"]:
            x = query["given_values"]
            one = model.condition(dict(zip(case["given_indices"], x, strict=True)))
            assert_same_model(one, gx.Mixture(query["weights"], query["means"], query["covariances"]), 1e-10)
            levels, quantiles = [float(q) for q in query["quantiles"]], list(query["quantiles"].values())
            tolerance = 1e-10 * np.sqrt(query["predictive_variance"])
            assert_allclose(many.mean([x])[0], query["predictive_mean"], atol=tolerance, rtol=0)
            assert_allclose(many.cov([x])[0], query["predictive_variance"], rtol=1e-10)
            assert_allclose(
                [one.quantile(levels), many.quantile([x], levels)[0, 0]],
                [quantiles] * 2,
                atol=tolerance,
                rtol=0,
            )


@st.composite
def models(draw):
    """A mixture in any of the three compact forms, an order of its columns, and a place to cut that order."""
    d, k, seed = draw(st.integers(3, 7)), draw(st.integers(1, 4)), draw(st.integers(0, 1000))
    model = random_mixture(k, d, seed, separation=1)
    covs = draw(st.sampled_from([model.covs, model.covs[[0] * k], model.covs * np.eye(d)]))
    return (
        gx.Mixture(model.weights, model.means, covs),
        draw(st.permutations(range(d))),
        draw(st.integers(2, d - 1)),
    )


@given(models())
def test_joint_is_marginal_times_conditional(case):
    model, order, cut = case
    rows, columns, free = model.sample(5, seed=0), order[:cut], sorted(order[cut:])
    rest = model.logpdf(rows) - model.marginal(columns).logpdf(rows[:, columns])
    assert_allclose(model.conditional(columns).logpdf(rows[:, columns], rows[:, free]), rest, atol=1e-11)
    assert_allclose(
        model.condition({j: rows[0, j] for j in columns}).logpdf(rows[:1, free]), rest[0], atol=1e-11
    )


@given(models())
def test_two_steps_equal_one(case):
    model, order, cut = case
    model = gx.Mixture(model.weights, model.means, model.covs, names=list("abcdefg"[: len(order)]))
    values = [(model.names[j], 0.3 * j) for j in order[:cut]]
    stepwise = model.condition(dict(values[:1])).condition(dict(values[1:]))
    assert stepwise.names == model.condition(dict(values)).names
    assert_same_model(stepwise, model.condition(dict(values)), 1e-11)


@given(models())
def test_units_and_order_carry_through(case):
    model, order, cut = case
    units, rows = 10.0 ** (np.array(order) * 3 - 9), model.sample(4, seed=0)
    columns, free = order[:cut], sorted(order[cut:])
    changed = gx.Mixture(model.weights, model.means * units, model.covs * np.outer(units, units)).marginal(
        columns + free
    )
    before, after = model.conditional(columns), changed.conditional(range(cut))
    x, scaled = rows[:, columns], (rows * units)[:, columns]
    assert_allclose(after.mean(scaled) / units[free], before.mean(x), atol=1e-10)
    assert_allclose(
        after.quantile(scaled, [0.1, 0.7]) / units[free, None], before.quantile(x, [0.1, 0.7]), atol=1e-9
    )


@given(models())
def test_many_rows_with_gaps_agree_with_one_at_a_time(case):
    model, order, cut = case
    columns = order[:cut]
    rows, many = model.sample(4, seed=1)[:, columns], model.conditional(columns)
    rows[1, 0] = rows[2] = np.nan
    for row, mean, cov, tail in zip(
        rows, many.mean(rows), many.cov(rows), many.quantile(rows, 1e-9), strict=True
    ):
        one = model.condition(dict(zip(columns, row, strict=True)))
        assert_allclose(mean, one.mean, atol=1e-11)
        assert_allclose(cov, one.cov, atol=1e-11)
        assert_allclose(one.marginal(0).cdf(tail[0]), 1e-9, rtol=1e-9)


@given(models())
def test_all_forms_agree(case):
    mixture, order, cut = case
    model = mixture[0]
    others = gx.Gaussian.from_natural(*model.natural), gx.Gaussian.from_cholesky(model.mean, model.cholesky)
    for other in others:
        for verb in (
            lambda g: g.marginal(order[:cut]),
            lambda g: g.condition(dict.fromkeys(order[:cut], 1.0)),
        ):
            assert_allclose(verb(other).mean, verb(model).mean, atol=1e-11)
            assert_allclose(verb(other).precision, np.linalg.inv(verb(model).cov), atol=1e-10)


def test_given_columns_in_very_different_units():
    sds = np.array([1e6, 1e-3, 1])
    cov = np.array([[1, 0, 0], [0, 1, 0.9], [0, 0.9, 1]]) * np.outer(sds, sds)
    free = gx.Gaussian(np.zeros(3), cov).condition({0: 0, 1: 1e-3})
    assert_allclose([free.mean[0], free.cov[0, 0]], [0.9, 0.19], rtol=1e-13)


def test_a_component_without_weight_stays_without():
    model = gx.Mixture([1, 0], [[0, 0], [50, 10]], [[[1, 0.5], [0.5, 1]]] * 2)
    assert_allclose([model.condition({0: 50}).mean, model.conditional(0).mean([50])[0]], 25)


def test_two_branches_are_both_reported():
    model = gx.Mixture([0.4, 0.6], [[0, -20], [0, 20]], [np.eye(2)] * 2)
    response = model.conditional(0)
    ends = response.interval([0.5], 0.9)[0]
    slice_ = model.condition({0: 0.5})
    assert ends.shape == (2, 2)
    assert_allclose(slice_.cdf(ends[:, 1], ends[:, 0]).sum(), 0.9, rtol=1e-8)
    assert_allclose(slice_.logpdf(ends.ravel()), slice_.logpdf(ends[0, 0])[0], rtol=1e-7)
    assert_allclose(response.mode([0.5]), 20)
    assert np.mean(response.sample(np.zeros(20_000), seed=0) > 0) == pytest.approx(0.6, abs=0.015)


@pytest.mark.parametrize("free", [1, 2])
def test_the_highest_mode_beats_a_grid(free):
    model = random_mixture(6, 1 + free, separation=1.2)
    response, axis = model.conditional(0), np.linspace(-6, 6, 241)
    grid = np.stack(np.meshgrid(*[axis] * free), axis=-1).reshape(-1, free)
    for x in (-2.0, 0.0, 0.7):
        assert response.logpdf([x], response.mode([x]))[0] >= response.logpdf([x], grid).max() - 1e-12


def test_frames_are_matched_by_name():
    plain = random_mixture(2, 3)
    named = gx.Mixture(plain.weights, plain.means, plain.covs, names=["a", "b", "c"])
    frame = pd.DataFrame({"note": ["x", "y"], "a": [1.0, 2], "c": [0.0, 3]})
    assert_allclose(
        named.conditional(["c", "a"]).mean(frame), plain.conditional([2, 0]).mean([[0, 1], [3, 2]])
    )
    with pytest.raises(ValueError, match="'b'"):
        named.logpdf(frame)
