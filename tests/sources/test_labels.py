"""Rows whose component is known."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import gaussmix as gx
from gaussmix.cli.commands import FIT
from gaussmix.errors import InputWarning
from gaussmix.sklearn import MixtureClassifier

TRUTH = gx.Mixture([0.1, 0.3, 0.6], [[0, 0], [6, 0], [0, 6]], [np.eye(2)] * 3, names=["x", "y"])


def table(n=300, each=3, classes="abc"):
    rows, truth = TRUTH.sample(n, seed=1, return_labels=True)
    kind = np.full(n, None)
    for j, name in enumerate(classes):
        kind[np.flatnonzero(truth == j)[-each:]] = name
    return pd.DataFrame(rows, columns=["x", "y"]).assign(kind=kind)


def test_reference_fits(shared_data):
    for case in json.loads((shared_data / "models.json").read_text())["partly_labelled"]["cases"].values():
        data, stored = pd.read_csv(shared_data / case["file"]), case["params"]
        data["known"] = data[case["label_column"]].where(np.arange(len(data)) % case["label_every"] == 0)
        options = {"columns": case["columns"], "covariance": case["family"], "labels": "known", "reg": 0}
        start = gx.Mixture(stored["weights"], stored["means"], stored["covariances"])
        assert_allclose(gx.fit(data, init=start, max_iter=0, **options).loglik, case["loglik"], rtol=1e-11)
        assert_allclose(gx.fit(data, init=start, **options).model.means, start.means, rtol=1e-4)
        found = gx.fit(data, choose="likelihood", **options)
        assert found.loglik > case["loglik"] - 1e-5
        assert (list(found.classes), found.n_parameters) == (case["classes"], case["n_parameters"])


@pytest.mark.parametrize("choose", ["steady", "likelihood"])
@pytest.mark.parametrize(("n", "effort"), [(300, 1), (300, 0), (40_000, 0.2)])
def test_one_label_each_sets_the_order(choose, n, effort):
    fit = gx.fit(table(n, 1, "bca"), labels="kind", choose=choose, effort=effort)
    assert fit.classes == ("a", "b", "c")
    assert_allclose(fit.model.means, TRUTH.means[[2, 0, 1]], atol=0.5)


def test_a_larger_k_finds_new_groups_in_order_of_weight():
    data = table(classes="a")
    for fit in (
        gx.fit(data, 3, labels="kind"),
        gx.select(data, [2, 3, 4], covariance="tied", labels="kind").best,
    ):
        assert_allclose(fit.model.means, TRUTH.means[[0, 2, 1]], atol=0.5)


def test_all_labelled_is_each_class_by_itself():
    data = table().assign(kind=np.arange(300) % 2)
    model = gx.fit(data, labels="kind").model
    assert_allclose(model.means, data.groupby("kind").mean())
    assert_allclose(model.covs[1], data[1::2][["x", "y"]].cov(ddof=0))


def test_every_source_with_weights_and_gaps(tmp_path):
    data = table().assign(w=1 + np.arange(300) % 3)
    data.loc[::7, "x"] = np.nan
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    expected = gx.fit(data.loc[data.index.repeat(data.w)].drop(columns="w"), labels="kind", effort=0)
    joint = np.column_stack([part.logpdf(data) for part in expected.model]) + np.log(expected.model.weights)
    allowed = data.kind.isna().to_numpy()[:, None] | (data.kind.to_numpy()[:, None] == np.array(list("abc")))
    assert_allclose(expected.loglik, data.w @ logsumexp(joint, b=allowed, axis=1))
    for rows in data, [data[:100], data[100:]], path, dd.from_pandas(data, 2):
        for labels in "kind", data.kind:
            fit = gx.fit(rows, columns=["x", "y"], labels=labels, sample_weight="w", effort=0, tol=1e-9)
            assert_allclose(fit.loglik, expected.loglik, rtol=1e-8)
    arguments = [str(path), "-k3", "--labels", "kind", "--weight-column", "w", "--exclude", "kind", "--json"]
    assert_allclose(json.loads(CliRunner().invoke(FIT, arguments).stdout)["loglik"], expected.loglik)


def test_with_categories_a_transform_and_the_bootstrap():
    data = table(classes=[3, 1, 2]).assign(g=lambda t: np.where(t.x > 3, "p", "q"), y=lambda t: np.exp(t.y))
    fit = gx.fit(data.astype({"kind": float}), labels="kind", categorical=True, transform={"y": "log"})
    assert (fit.classes, fit.model.names) == ((1, 2, 3), ("x", "y", "g"))
    assert_allclose(fit.model.weights, TRUTH.weights[[1, 2, 0]], atol=0.05)
    assert (fit.standard_errors(data, 5).weights < 0.1).all()


@pytest.mark.parametrize("options", [{"tails": "t"}, {"rank": 1}, {"fixed": {"weights": [0.3, 0.6, 0.1]}}])
def test_other_options_keep_the_labels(options):
    fit = gx.fit(table(classes="cab"), labels="kind", effort=0.1, tol=1e-5, **options)
    assert_allclose(fit.model.means, TRUTH.means[[1, 2, 0]], atol=0.5)


def test_cross_validation_keeps_the_labels():
    best = gx.select(table(classes="cab"), [2, 3], covariance="tied", criterion="cv", labels="kind").best
    assert_allclose(best.model.means, TRUTH.means[[1, 2, 0]], atol=0.5)


def test_many_classes_with_one_label_each():
    x = np.random.default_rng(0).normal(size=600) + 20 * (np.arange(600) % 12)
    data = pd.DataFrame({"x": x, "kind": np.where(np.arange(600) < 12, np.arange(600), np.nan)})
    best = gx.select(data, covariance="E", labels="kind").best
    assert_allclose(best.model.means[:, 0], 20 * np.arange(12), atol=0.6)


def test_refusals():
    data = table()
    for options, message in [
        ({"k": 2}, "3 distinct labels"),
        ({"labels": "sort"}, "no column 'sort'"),
        ({"labels": [1, 2], "columns": "x"}, "labels has 2 rows"),
        ({"sample_weight": data.kind != "b"}, "label 'b' is empty or has weight 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            gx.fit(data, **{"labels": "kind"} | options)
    with pytest.raises(ValueError, match="and keeps none"):
        gx.fit(data[["x"]], labels=data.kind).standard_errors(data)
    with pytest.warns(InputWarning, match="-1 is taken as a class"):
        gx.fit(data[["x"]], labels=np.arange(300) % 2 - 1, effort=0)


@pytest.mark.parametrize("classes", ["abc", [0, 1, 2]])
def test_the_classifier_learns_from_unlabelled_rows(classes):
    data, (rows, truth) = table(each=1, classes=classes), TRUTH.sample(1000, seed=2, return_labels=True)
    y = data.kind if classes == "abc" else data.kind.fillna(-1).astype(int)
    fitted = MixtureClassifier(unlabelled=True).fit(data[["x", "y"]].to_numpy(), y)
    assert fitted.score(rows, np.array(list(classes))[truth]) > 0.99
    assert_allclose(fitted.class_prior_, TRUTH.weights, atol=0.05)
