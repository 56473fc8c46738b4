import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import chi2

import gaussmix as gx


def study(n=400, gap=1.6, seed=0):
    rng = np.random.default_rng(seed)
    age, city = rng.normal(40, 10, n), rng.choice(["Bern", "Graz", "Lyon"], n)
    second = rng.random(n) < expit(0.08 * (age - 50) + 0.5 * (city == "Graz"))
    table = pd.DataFrame(rng.normal(size=(n, 3)) + gap * second[:, None], columns=list("abc"))
    ill = rng.random(n) < np.where(second, 0.6, 0.2)
    return table.assign(age=age, city=city, pay=rng.normal(10 + 2 * second), ill=ill, second=second)


def fitted(table, **options):
    return gx.fit(table, 2, covariance="diag", columns=list("abc"), **options)


def column(found, key):
    return [row[key] for row in found]


def test_reference_values(shared_data):
    expected = json.loads((shared_data / "related" / "references.json").read_text())["three_step"][
        "bfi_scales"
    ]
    path = shared_data / "related" / expected["file"]
    fit = gx.fit(path, 2, covariance="VVI", columns=expected["indicators"], tol=1e-12)
    found = fit.relate(path, outcomes="age", covariates=expected["covariates"])
    assert column(found, "estimate") == pytest.approx(
        expected["distal_bch"]["means"] + expected["logit_ml"][1], abs=1e-4
    )
    assert column(found, "term") == [None, None, "intercept", "female", "age"]


def test_distinct_classes_need_no_correction():
    table = study(gap=20)
    table.loc[:19, "pay"] = np.nan
    found = fitted(table).relate(table, outcomes=["pay", "ill"], covariates="city")
    pay, ill = table.groupby("second")["pay"], table.groupby("second")["ill"]
    assert column(found[:2], "estimate") + column(found[3:6:2], "estimate") == pytest.approx(
        [*pay.mean(), *ill.mean()]
    )
    assert column(found[:2], "stderr") + column(found[3:6:2], "stderr") == pytest.approx(
        [*pay.sem(ddof=0), *ill.sem(ddof=0)], rel=1e-5
    )
    wald = pay.mean().diff().iloc[1] ** 2 / (pay.sem(ddof=0) ** 2).sum()
    assert (found[0]["wald"], found[0]["wald_dof"]) == pytest.approx((wald, 1))
    counts = pd.crosstab(table["city"], table["second"]).to_numpy()
    graz = found[7]
    assert (graz["term"], graz["wald_dof"], graz["wald_p"]) == (
        "city=Graz",
        2,
        pytest.approx(chi2.sf(graz["wald"], 2)),
    )
    assert graz["estimate"] == pytest.approx(np.diff(np.diff(np.log(counts[:2]), axis=0)).item(), abs=1e-4)
    assert graz["stderr"] == pytest.approx((1 / counts[:2]).sum() ** 0.5, rel=1e-3)
    assert found.notes == ("Left out 20 of 400 rows, with a gap in 'pay'.",)


def test_the_correction_removes_the_bias():
    table = study(20_000, gap=1.2)
    fit = fitted(table, effort=0)
    found = fit.relate(table, outcomes="pay", covariates=["age", "city"])
    for row, truth in zip(found, [10, 12, -4, 0.08, 0.5, 0], strict=True):
        assert abs(row["estimate"] - truth) < 3 * row["stderr"] < 0.1 * abs(truth) + 0.2
    assert table["pay"][fit.model.predict(table) == 1].mean() < found[1]["low"]


@pytest.mark.parametrize("weighted", [False, True])
def test_the_sandwich_agrees_with_the_bootstrap(weighted):
    table = study(1000).assign(w=np.random.default_rng(0).uniform(0.1, 3, 1000) if weighted else 1)
    fit = fitted(table, sample_weight="w")
    sandwich, bootstrap = (
        fit.relate(table, outcomes="pay", covariates="age", resamples=n) for n in (None, 100)
    )
    assert (sandwich[0]["method"], bootstrap[0]["method"]) == ("sandwich", "bootstrap")
    assert column(sandwich, "stderr") == pytest.approx(column(bootstrap, "stderr"), rel=0.2)


def test_codes_files_and_units(tmp_path):
    table = study().assign(code=lambda own: own["city"].map({"Bern": 1, "Graz": 2, "Lyon": 9}))
    expected = column(fitted(table).relate(table, outcomes="city", covariates="age"), "wald")[::7]
    table.assign(age=1e9 + table["age"] * 1e6).to_csv(path := tmp_path / "study.csv", sep=";", index=False)
    with gx.open_files(path, delimiter=";", columns=list("abc")) as source:
        fit = gx.fit(source, 2, covariance="diag")
        for data in source, path:
            found = fit.relate(data, outcomes="code", covariates="age", categorical="code")
            assert column(found, "wald")[::7] == pytest.approx(expected, rel=1e-4)


def test_separation_gives_a_finite_answer_and_a_note():
    table = study(gap=20)
    found = fitted(table).relate(table, covariates="second")
    assert 5 < found[1]["estimate"] < 100
    assert column(map(vars, found.notes), "code") == ["separation"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to relate"),
        ({"outcomes": "a"}, "by construction"),
        ({"outcomes": 0}, "'a', so they differ in it by construction"),
        ({"outcomes": "same"}, "'same' has one value"),
        ({"outcomes": "asked_of_some"}, "Class . has next to no values in 'asked_of_some'"),
        ({"outcomes": "absent"}, "absent"),
        ({"covariates": ["age", "twice"]}, "'twice' is constant, or follows"),
        ({"outcomes": "name"}, "levels"),
        ({"outcomes": ["pay", "empty"]}, "'empty' is missing"),
        ({"outcomes": "pay", "categorical": "age"}, "neither an outcome nor a covariate"),
    ],
)
def test_mistakes(options, message):
    table = study().assign(twice=lambda own: 2 * own["age"], name=[f"n{j // 2}" for j in range(400)])
    fit = fitted(table)
    table = table.assign(
        empty=np.nan, same=0.1, asked_of_some=table["pay"].where(fit.model.predict(table) == 0)
    )
    with pytest.raises(ValueError, match=message):
        fit.relate(table, **options)


def test_an_arrays_fitted_columns_are_no_outcomes():
    rows = study()[["a", "b", "pay"]].to_numpy()
    fit = gx.fit(rows, 2, columns=[0, 1])
    assert column(fit.relate(rows, outcomes=2), "column") == [2, 2]
    for own in fit, gx.fit(rows, 2):
        with pytest.raises(ValueError, match="by construction"):
            own.relate(rows, outcomes=1)


def test_the_fitted_columns_of_an_array_may_be_given_again():
    rows = study()[["pay", "a", "b"]].to_numpy()
    fit = gx.fit(rows[:, 1:], 2)
    assert column(fit.relate(rows, outcomes=0, columns=[1, 2]), "column") == [0, 0]
    with pytest.raises(ValueError, match="by construction"):
        fit.relate(rows, outcomes=2, columns=[1, 2])


@pytest.mark.parametrize("options", [{"noise": True}, {"intervals": {"a": ("a", "high")}}, {"tails": 5}])
def test_other_models_take_the_bootstrap(options):
    table = study(gap=3).assign(high=lambda own: own["a"] + own["ill"] / 10)
    fit = gx.fit(table, 2, columns=[*"abc", "city"], categorical="city", effort=0, **options)
    found = fit.relate(table, outcomes="pay", resamples=3)
    assert column(found, "estimate")[:2] == pytest.approx(
        table.groupby("second")["pay"].mean().tolist(), abs=0.1
    )


def test_separation_and_a_probability_below_0_are_noted():
    table = study(gap=1.3)
    fit = fitted(table)
    table["assigned"] = fit.model.predict(table) == 0
    for options, code in ({"covariates": "assigned"}, "separation"), ({"outcomes": "assigned"}, "negative"):
        assert [note.code for note in fit.relate(table, **options).notes] == [code]
