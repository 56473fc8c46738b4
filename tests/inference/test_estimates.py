"""Standard errors against closed forms, and against numerical derivatives of SciPy's likelihood."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import gaussmix as gx

# For each family, its free values' places among two components' (variance, variance, covariance).
FAMILIES = {
    "full": [0, 1, 2, 3, 4, 5],
    "tied": [0, 1, 2, 0, 1, 2],
    "diag": [0, 1, -1, 2, 3, -1],
    "spherical": [0, 0, -1, 1, 1, -1],
    "EEI": [0, 1, -1, 0, 1, -1],
}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    second = rng.random(300) < 0.4
    table = pd.DataFrame(
        rng.normal(size=(300, 2)) @ [[1, 0.4], [0, 1]] + 3 * second[:, None], columns=["x", "y"]
    )
    table["z"] = (rng.random(300) < np.where(second, 0.7, 0.35)) * 1.0
    return (
        table.mask(rng.random((300, 3)) < 0.1)
        .dropna(how="all")
        .assign(w=lambda t: rng.uniform(0.2, 3, len(t)))
    )


def logliks(table, theta, places, errors=0.0):
    """Each row's, by the chain rule: x, then y given x, then z."""
    x, y, z = (table[name].to_numpy() for name in "xyz")
    weight, means, yes = theta[0], theta[1:5].reshape(2, 2), theta[5:7]
    terms = []
    for c, (vx, vy, cov) in enumerate(np.append(theta[7:], 0)[places].reshape(2, 3)):
        vx = vx + errors
        slope = np.where(np.isnan(x), 0, cov / vx)
        centre = means[c, 1] + slope * np.nan_to_num(x - means[c, 0])
        cells = norm.logpdf(x, means[c, 0], vx**0.5), norm.logpdf(y, centre, (vy - slope * cov) ** 0.5)
        level = np.log(z * yes[c] + (1 - z) * (1 - yes[c]))
        terms.append(np.log([weight, 1 - weight][c]) + np.nansum([*cells, level], axis=0))
    return logsumexp(terms, axis=0)


@pytest.mark.parametrize(
    ("family", "extra"),
    [*((family, None) for family in FAMILIES), ("full", "weights"), ("full", "errors"), ("diag", "errors")],
)
def test_errors_are_those_of_the_likelihoods_curvature(table, family, extra):
    options = {"weights": {"sample_weight": "w"}, "errors": {"error_cov": {"x": "e"}}}.get(extra, {})
    table = table.assign(e=table["w"] / 10)
    fit = gx.fit(
        table, 2, covariance=family, columns=list("xyz"), categorical="z", reg=0, tol=1e-13, **options
    )
    found = {tuple(row.values())[:4]: row for row in fit.estimates(table)}
    spreads = [
        key
        for c in (0, 1)
        for key in (("variance", c, "x", None), ("variance", c, "y", None), ("covariance", c, "x", "y"))
    ]
    places = FAMILIES[family]
    keys = [("weight", 0, None, None), *(("mean", c, name, None) for c in (0, 1) for name in "xy")]
    keys += [("probability", c, "z", 1) for c in (0, 1)] + [
        spreads[places.index(j)] for j in range(max(places) + 1)
    ]
    theta, steps = np.array([found[key]["estimate"] for key in keys]), 1e-4 * np.eye(len(keys))
    weights = table["w"].to_numpy() if extra == "weights" else np.ones(len(table))
    errors = table["e"].to_numpy() * (extra == "errors")

    def scores(at):
        return np.array(
            [logliks(table, at + s, places, errors) - logliks(table, at - s, places, errors) for s in steps]
        )

    cov = -np.linalg.inv([(scores(theta + s) - scores(theta - s)) @ weights / 4e-8 for s in steps])
    if extra == "weights":
        pulls = cov @ scores(theta) * weights / 2e-4
        cov = pulls @ pulls.T
    assert [found[key]["stderr"] for key in keys] == pytest.approx(cov.diagonal() ** 0.5, rel=1e-4)
    assert {row["method"] for row in found.values()} == {
        "sandwich" if extra == "weights" else "observed information"
    }
    assert all(row["low"] < row["estimate"] < row["high"] for row in found.values())


def test_one_gaussian_in_closed_form():
    rows = np.random.default_rng(0).normal(1e6, 3, 50)
    mean, variance = gx.fit(rows).estimates(rows, probability=0.9)
    assert mean["high"] - mean["estimate"] == pytest.approx(norm.ppf(0.95) * rows.std() / 50**0.5)
    assert variance["stderr"] == pytest.approx(rows.var() * (2 / 50) ** 0.5)


def test_a_log_column_is_estimated_on_its_own_scale(table):
    logs = table[["x", "y"]]
    plain, logged = (
        pd.DataFrame(gx.fit(own, 2, transform=transform, tol=1e-12).estimates(own))[["estimate", "stderr"]]
        for own, transform in ((logs, None), (np.exp(logs), "log"))
    )
    assert logged.to_numpy() == pytest.approx(plain.to_numpy(), abs=1e-4)


def test_overlapping_classes_get_the_doubt_of_the_search():
    rows = gx.Mixture([0.6, 0.4], [[0, 0], [1.4, 1.4]], [np.eye(2)] * 2).sample(400, seed=1)
    fit = gx.fit(rows, 2)
    from_there = gx.fit(rows, init=fit.model)
    assert fit.standard_errors(rows, 60).weights[0] > from_there.standard_errors(rows, 60).weights[0]
    default, derived = fit.estimates(rows), fit.estimates(rows, resamples=0)
    assert default == fit.estimates(rows, resamples=200)
    assert "resamples=0" in default.notes[0]
    assert (derived[0]["method"], "too short" in derived.notes[0]) == ("observed information", True)


def test_known_classes_give_each_its_own_mean(table):
    known = table.dropna()
    found = pd.DataFrame(gx.fit(known, columns="x", labels="z").estimates(known)).set_index("part")
    assert found.stderr["mean"].tolist() == pytest.approx(known.groupby("z").x.sem(ddof=0).tolist())
    assert found.stderr["weight"].tolist() == pytest.approx([known.z.sem(ddof=0)] * 2)


def test_counts_chunks_and_repeated_rows_agree(table):
    table = table.assign(w=table["w"].round().astype(int))
    options = {"columns": list("xyz"), "categorical": "z", "tol": 1e-12}
    repeated, counted = (
        table.loc[table.index.repeat(table["w"])],
        gx.fit(table, 2, sample_weight="w", **options),
    )
    expected = pd.DataFrame(gx.fit(repeated, 2, **options).estimates(repeated)).stderr.tolist()
    for data in table, [table[:100], table[100:]]:
        assert pd.DataFrame(counted.estimates(data)).stderr.tolist() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ({"tails": "t"}, "dof"),
        ({"noise": True}, "weight"),
        ({"transform": "yeo-johnson"}, "exponent"),
        ({"covariance": "VEV"}, "covariance"),
        ({"rank": 1}, "variance"),
        ({"prior": True}, "mean"),
    ],
)
def test_other_models_take_the_bootstrap(table, options, part, monkeypatch):
    monkeypatch.setattr("gaussmix.inference.estimates._RESAMPLES", 4)
    found = gx.fit(table, 2, columns=["x", "y"], effort=0, tol=1e-4, **options).estimates(table)
    assert "4 bootstrap resamples" in found.summary()
    assert part in [row["part"] for row in found]
    assert all(0.01 < row["stderr"] < 1 for row in found if row["part"] == "mean")


def test_other_rows_are_refused(table):
    with pytest.raises(ValueError, match="Pass the data and weights that were fitted"):
        gx.fit(table, columns="x").estimates(table[5:])


def test_an_array_is_taken_whole_or_as_the_columns_fitted(table):
    rows = table.to_numpy()
    fit = gx.fit(rows, columns=[1, 0])
    assert fit.estimates(rows) == fit.estimates(rows[:, [1, 0]]) == fit.estimates(rows[:, :2])


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_the_table_saves_and_pickles(table, tmp_path, ending):
    found = gx.fit(table, 2, columns=list("xyz"), categorical="z").estimates(table)
    found.save(path := tmp_path / f"estimates.{ending}")
    read = pd.read_csv(path) if ending == "csv" else pd.read_excel(path)
    assert list(read) == list(found[0])
    assert read.stderr.tolist() == pytest.approx([row["stderr"] for row in found])
    assert repr(pickle.loads(pickle.dumps(found))) == repr(found)


def test_average_posteriors(table):
    fit = gx.fit(table, 2, columns=["x", "y"], sample_weight="w")
    used = table.dropna(subset=["x", "y"], how="all")
    posterior, weights = fit.model.posterior(used), used["w"].to_numpy()
    for c, row in enumerate(fit.classification(table)):
        own = posterior.argmax(axis=1) == c
        assert [row["posterior_0"], row["posterior_1"]] == pytest.approx(
            np.average(posterior[own], 0, weights[own])
        )
        assert row["size"] == pytest.approx(weights[own].sum())


def test_residuals_of_one_class_are_tests_of_independence():
    from scipy.stats import chi2_contingency

    rng = np.random.default_rng(0)
    answers = pd.DataFrame(rng.integers(0, [2, 3, 2], (400, 3)), columns=list("abc"))
    g2, x2, *pairs = gx.fit(answers, categorical="all").residuals(answers)
    counts = answers.value_counts().sort_index().to_numpy().reshape(2, 3, 2)
    for row, power in (g2, 0), (x2, 1):
        assert (row["value"], row["p_value"], row["dof"]) == pytest.approx(
            chi2_contingency(counts, lambda_=power)[:3]
        )
    assert pairs[0]["value"] == pytest.approx(chi2_contingency(counts.sum(axis=2)).statistic / 2)


def test_a_bivariate_residual_finds_the_pair_that_depends():
    rng = np.random.default_rng(0)
    answers = rng.random((1500, 7)) < np.where(rng.random((1500, 1)) < 0.5, 0.85, 0.15)
    answers[:, 4] = np.where(rng.random(1500) < 0.5, answers[:, 1], answers[:, 4])
    worst = max(gx.fit(answers, 2, categorical="all").residuals(answers)[2:], key=lambda row: row["value"])
    assert (worst["column"], worst["term"], worst["value"] > 4) == (1, 4, True)


def test_covariates_take_no_freedom_from_the_table_of_counts():
    rng = np.random.default_rng(0)
    second = rng.random((300, 1)) < 0.4
    answers = pd.DataFrame(rng.random((300, 4)) < np.where(second, 0.85, 0.15), columns=list("abcd"))
    answers["z"] = rng.normal(second[:, 0])
    fit = gx.fit(answers, 2, categorical=list("abcd"), covariates="z")
    assert fit.residuals(answers)[0]["dof"] == 2**4 - 1 - (2 * 4 + 1)


def test_pooling_by_name():
    from scipy.stats import t

    estimates, variances = [[1.0, 5.0], [2.0, 5.5], [1.5, 4.0]], [[0.3, 1.0]] * 3
    plain = gx.pool(estimates, variances)
    assert plain.p_value == pytest.approx(2 * t.sf(plain.estimate / plain.stderr, plain.dof))
    for kind in dict, pd.Series:
        named = [[kind({"a": a, "b": b}) for a, b in given] for given in (estimates, variances)]
        named[0][1] = kind({"b": 5.5, "a": 2.0})
        pooled = gx.pool(*named)
        assert (pooled.p_value["b"], pooled.interval()[0]["a"]) == (plain.p_value[1], plain.interval()[0][0])
    with pytest.raises(ValueError, match="differ in 'b'"):
        gx.pool([{"a": 1, "b": 2}, {"a": 1}], [{"a": 1, "b": 2}] * 2)


def test_a_share_gets_wilsons_interval():
    from scipy.stats import binomtest

    answers = np.arange(80) < 1
    rare = gx.fit(answers, categorical="all", reg=0).estimates(answers)[1]
    assert (rare["low"], rare["high"]) == pytest.approx(binomtest(1, 80).proportion_ci(method="wilson"))


def test_the_enumeration_is_of_the_winners_family_and_is_finished(table):
    rows = table[["x", "y"]].to_numpy()
    selection = gx.select(rows, [3, 1, 2], sample_weight=table["w"].to_numpy())
    with pytest.raises(ValueError, match="Pass it again, as sample_weight="):
        selection.enumeration(rows)
    found = selection.enumeration(rows, sample_weight=table["w"].to_numpy())
    for k, row in enumerate(found, 1):
        fit = gx.fit(rows, k, covariance=selection.best.covariance, sample_weight=table["w"].to_numpy())
        caic = fit.n_parameters * (np.log(fit.effective_rows) + 1) - 2 * fit.loglik
        assert (row["k"], row["caic"], row["remark"]) == (k, pytest.approx(caic, abs=0.01), None)


def errors_of(fit, data, part, column=None):
    rows = [row for row in fit.estimates(data) if row["part"] == part]
    assert rows[0]["method"] == "observed information"
    return np.array([row[column or "stderr"] for row in rows])


@pytest.fixture(scope="module")
def related(shared_data):
    return shared_data / "related", json.loads((shared_data / "related" / "references.json").read_text())


def test_reference_errors_of_regressions(related):
    folder, references = related
    for case in references["regression"].values():
        if "coefficient_errors" not in case:
            continue
        options = {
            "columns": case["response"],
            "predictors": case["predictors"],
            "covariates": case["covariates"] or None,
        }
        fit = gx.fit(path := folder / case["file"], case["k"], choose="likelihood", **options)
        assert fit.loglik == pytest.approx(case["loglik"], abs=0.01)
        assert errors_of(fit, path, "coefficient") == pytest.approx(
            np.ravel(case["coefficient_errors"]), rel=0.01
        )
        sigmas = errors_of(fit, path, "variance") / (2 * errors_of(fit, path, "variance", "estimate") ** 0.5)
        assert sigmas == pytest.approx(case["sigma_errors"], rel=0.01)
        if case["covariates"]:
            assert errors_of(fit, path, "logit") == pytest.approx(np.ravel(case["logit_errors"]), rel=0.03)


def test_reference_errors_with_covariates(related):
    case = related[1]["covariates_gaussian"]["bfi_scales"]
    path = related[0] / case["file"]
    fit = gx.fit(path, 2, covariance="VVI", columns=case["indicators"], covariates=case["covariates"])
    for part in "mean", "logit":
        assert errors_of(fit, path, part) == pytest.approx(np.ravel(case[f"{part}_errors"]), rel=0.01)


def test_one_regression_has_the_errors_of_least_squares():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"t": rng.normal(size=80), "arm": rng.choice(["a", "b"], 80), "y": rng.normal(size=80)}
    )
    design = np.c_[np.ones(80), table["t"], table["arm"] == "b"]
    slopes, (left,) = np.linalg.lstsq(design, table["y"])[:2]
    errors = np.sqrt(left / 80 * np.linalg.inv(design.T @ design).diagonal())
    found = gx.fit(table, predictors=["t", "arm"]).estimates(table)[:3]
    assert [row["term"] for row in found] == ["intercept", "t", "arm=b"]
    assert [row["p_value"] for row in found] == pytest.approx(2 * norm.sf(np.abs(slopes / errors)))
    dated = table.assign(t=table["t"] + 1.7e9)
    assert errors_of(gx.fit(dated, predictors=["t", "arm"]), dated, "coefficient")[1:] == pytest.approx(
        errors[1:], rel=1e-5
    )


@pytest.mark.parametrize("family", ["full", "diag"])
def test_the_information_and_the_bootstrap_agree_with_covariates_and_predictors(family):
    rng = np.random.default_rng(0)
    x, z = rng.normal(3, 1, (2, 1500))
    second = rng.logistic(size=1500) < z - 3.5
    y = rng.normal(size=(2, 1500)) + np.where(second, 4 + x, -0.5 * x)
    table = pd.DataFrame({"x": x, "z": z, "a": y[0], "b": np.where(rng.random(1500) < 0.2, np.nan, y[1])})
    fit = gx.fit(table, 2, covariance=family, covariates="z", predictors="x", effort=0)
    derived, resampled = (pd.DataFrame(fit.estimates(table, resamples=n)) for n in (None, 150))
    assert derived["stderr"].tolist() == pytest.approx(resampled["stderr"].tolist(), rel=0.25)
