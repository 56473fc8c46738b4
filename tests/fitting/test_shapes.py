"""Clusters of any shape, judged by the labels that made the rows."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score as ari

import gaussmix as gx
from gaussmix.cli import run

MOONS, SIDES = make_moons(500, noise=0.06, random_state=0)
RINGS, RADII = make_circles(600, noise=0.05, factor=0.5, random_state=0)


@pytest.fixture(scope="module")
def fit():
    return gx.fit(MOONS, 2, shape="any")


def codes(fit):
    return {getattr(note, "code", "") for note in fit.notes}


def test_the_verbs_answer_in_clusters(fit):
    model, (new, sides) = fit.model, make_moons(300, noise=0.06, random_state=1)
    assert (fit.k, model.n_clusters, "any_shapes" in codes(fit)) == (2, 2, True)
    assert ari(sides, model.predict(new)) == 1
    parts = gx.Mixture(model.weights, model.means, model.covs)
    by_part = parts.posterior(new)
    expected = np.column_stack([by_part[:, model.clusters == c].sum(axis=1) for c in range(2)])
    np.testing.assert_allclose(model.posterior(new), expected, atol=1e-12)
    assert fit.loglik == pytest.approx(parts.logpdf(MOONS).sum(), rel=1e-10)
    assert np.diff(np.bincount(model.clusters, model.weights)) <= 0
    rows, labels = model.sample(500, seed=0, return_labels=True)
    assert (model.predict(rows) == labels).mean() > 0.98
    assert f"2 clusters of {len(model)} components" in fit.summary()


def test_derived_models_keep_the_clusters(fit):
    model = fit.model
    for own in (
        model.marginal(0),
        model.condition({0: 0.5}),
        model.affine([[1, 1]]),
        model.observe([[1, 0]], [0], 1),
    ):
        np.testing.assert_array_equal(own.clusters, model.clusters)
    np.testing.assert_allclose(model.posterior([[0.5, None]]), model.marginal(0).posterior([0.5]), atol=1e-12)
    assert len(gx.merge_components(fit, MOONS).merges) == len(model) - 1


def test_files_and_pickles_keep_the_clusters(fit, tmp_path):
    fit.save(path := tmp_path / "m.json")
    for model in gx.load(path), pickle.loads(pickle.dumps(fit)).model:
        np.testing.assert_array_equal(model.posterior(MOONS), fit.model.posterior(MOONS))
    record = json.loads(path.read_text())
    assert (record["version"], record["fit"]["k"]) == (3, 2)
    record["joins"]["clusters"][0] ^= 1
    path.write_text(json.dumps(record))
    with pytest.raises(ValueError, match="joins is not a tree"):
        gx.load(path)


def test_units_do_not_matter(fit):
    rows = MOONS * [1e-4, 1e3] + [7, -1e5]
    np.testing.assert_array_equal(gx.fit(rows, 2, shape="any").model.predict(rows), fit.model.predict(MOONS))


def test_plain_gaussians_are_kept_where_they_will_do():
    rows = gx.Mixture([0.6, 0.4], [[0, 0], [1, 2]], [[[4, 0], [0, 0.2]], [[0.2, 0], [0, 3]]]).sample(
        500, seed=0
    )
    found = gx.fit(rows, 2, shape="any")
    assert (len(found.model), "plain_shapes" in codes(found)) == (2, True)
    assert found.loglik == pytest.approx(gx.fit(rows, 2).loglik, abs=0.01)


@pytest.mark.parametrize("n", [2, 3, 8, 20])
def test_few_rows(n):
    assert gx.fit(MOONS[:n], 2, shape="any").k == 2 or gx.select(MOONS[:n], shape="any").best.k == 1


def test_noise():
    clutter = np.random.default_rng(0).uniform([-2, -1.5], [3, 2], (150, 2))
    model = gx.fit(np.vstack([MOONS, clutter]), 2, shape="any", noise=True).model
    assert ari(SIDES, model.predict(MOONS)) > 0.9
    assert (model.predict(clutter) == -1).mean() > 0.65
    assert model.posterior(clutter).shape == (150, 3)


def test_gaps():
    rows = np.where(np.random.default_rng(0).random(MOONS.shape) < 0.2, np.nan, MOONS)
    assert ari(SIDES, gx.fit(rows, 2, shape="any").model.predict(MOONS)) > 0.98


def test_weights_decide_what_is_a_bridge():
    bridge = np.column_stack([np.full(300, 0.5), np.linspace(-0.5, 1, 300)])
    for light in 0, 1e-4:
        found = gx.fit(
            np.vstack([MOONS, bridge]), 2, shape="any", sample_weight=np.repeat([1, light], [500, 300])
        )
        assert ari(SIDES, found.model.predict(MOONS)) > 0.98


def test_columns_that_are_only_noise():
    rows, sides = make_moons(2000, noise=0.06, random_state=0)
    rows = np.column_stack([rows, np.random.default_rng(0).normal(size=(2000, 5))])
    assert ari(sides, gx.fit(rows, 2, shape="any").model.predict(rows)) > 0.98


def test_more_rows_than_the_sample_on_dask():
    array = pytest.importorskip("dask.array")
    rows, radii = make_circles(12_000, noise=0.05, factor=0.5, random_state=0)
    found = gx.fit(lazy := array.from_array(rows, (5000, 2)), 2, shape="any")
    assert found.loglik == pytest.approx(found.model.logpdf(rows).sum(), rel=1e-9)
    assert ari(radii, found.model.predict(lazy).compute()) > 0.99


def test_select_counts_the_valleys():
    penguins = pd.read_csv("examples/penguins.csv").filter(regex="_mm|_g")
    skewed = np.random.default_rng(0).lognormal(size=(500, 2))
    found = [gx.select(rows, shape="any") for rows in (MOONS, RINGS, penguins, skewed)]
    assert [own.best.k for own in found] == [2, 2, 3, 1]
    assert ari(RADII, found[1].best.model.predict(RINGS)) == 1
    assert "repeatability" in found[0].summary()
    assert gx.plot.selection(found[0], ax=Figure()).get_xlabel() == "number of clusters"


def test_analyses_of_the_clusters(fit):
    assert fit.stability(MOONS, 2).jaccard.min() > 0.9
    assert [row["size"] for row in fit.classification(MOONS)] == [250, 250]
    with pytest.raises(ValueError, match="several components"):
        fit.standard_errors(MOONS)


@pytest.mark.parametrize(
    "options", [{"init": SIDES}, {"labels": SIDES}, {"rank": 1}, {"transform": "yeo-johnson"}]
)
def test_options_that_do_not_go_with_it(options):
    with pytest.raises(ValueError, match="shape"):
        gx.fit(MOONS, 2, shape="any", **options)


def test_pictures(fit):
    for draw in gx.plot.clusters, gx.plot.density:
        labels = [text.get_text() for text in draw(fit, MOONS, ax=Figure()).get_legend().get_texts()]
        assert [label for label in labels if label[-1].isdigit()] == ["cluster 0", "cluster 1"]
    plain = gx.Mixture([0.4, 0.3, 0.3], [0, 12, 2], [1, 1, 1])
    for model in plain, gx.merge_components(plain, plain.sample(300, seed=0)):
        assert [text.get_text() for text in gx.plot.tree(model, ax=Figure()).get_xticklabels()] == [*"021"]
    assert len(gx.plot.tree(fit, ax=Figure()).collections[0].get_segments()) == len(fit.model) - 1


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(MOONS, columns=["x", "y"]).to_csv("moons.csv", index=False)
    for line in (
        "fit moons.csv --shape any -o m.json --report r.html",
        "predict m.json moons.csv --probabilities -o out.csv",
    ):
        assert run(line.split()) == 0, capsys.readouterr().err
    assert run(["fit", "moons.csv", "--shape", "any", "--merge", "2"]) == 2
    found = pd.read_csv("out.csv")
    assert ari(SIDES, found["cluster"]) == 1
    assert list(found.filter(like="probability_")) == ["probability_0", "probability_1"]
    assert "2 clusters in" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_unreliable_valleys_do_not_replace_overlapping_classes():
    rows, classes = load_breast_cancer(return_X_y=True)
    rows = rows[:, [3, 23, 7, 13, 26, 6]]
    assert ari(classes, gx.fit(rows, 2, shape="any").model.predict(rows)) > 0.6
