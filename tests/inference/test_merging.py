import json
import pickle
import tracemalloc
from itertools import combinations

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.special import entr

import gaussmix as gx


def by_the_book(posterior, weights, k):
    """Try every pair at every step."""

    def entropy(groups):
        shares = [posterior[:, list(group)].sum(axis=1) for group in groups]
        return weights @ entr(np.column_stack([*shares, posterior[:, k:]])).sum(axis=1)

    groups = {(j,) for j in range(k)}
    entropies = [entropy(groups)]
    while len(groups) > 1:
        groups = min((groups ^ {a, b, a + b} for a, b in combinations(groups, 2)), key=entropy)
        entropies.append(entropy(groups))
    return entropies


@pytest.mark.parametrize(
    ("name", "suggested"),
    [("faithful_EEE_k4", 2), ("penguins_EEE_k5", 3), ("iris_VVI_k6", None), ("diabetes_EEE_k5", None)],
)
def test_the_mergers_are_mclust_s(shared_data, name, suggested):
    case = json.loads((shared_data / "models.json").read_text())["combine"]["cases"][name]
    model = gx.Mixture(*case["params"].values(), names=case["columns"])
    merged = gx.merge_components(model, shared_data / case["file"])
    assert [set(pair) for pair in merged.merges] == [
        {tuple(sorted(g)) for g in pair} for pair in case["merges"]
    ]
    np.testing.assert_allclose(merged.entropy, case["entropy"], rtol=1e-6, atol=1e-9)
    assert suggested in (None, merged.suggested)


def test_bent_clusters_are_put_together():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, np.pi, 400)
    arc = np.column_stack([np.cos(angles), np.sin(angles)])
    rows = np.vstack([arc, [1, 0.3] - arc[:300]]) + rng.normal(0, 0.1, (700, 2))
    merged = gx.merge_components(gx.fit(rows, 6, effort=0.1), rows, 2)
    assert (merged.predict(rows) == (np.arange(700) >= 400)).mean() > 0.99


def test_skewed_clusters_are_counted():
    rows = np.random.default_rng(0).lognormal(0, 0.6, (1500, 2)) + np.repeat([[0], [8]], [1000, 500], axis=0)
    assert gx.merge_components(gx.fit(rows, 6, effort=0.1), rows).suggested == 2


def test_distinct_components_stay_apart_and_empty_ones_do_not():
    model = gx.Mixture([0.5, 0.3, 0.2 - 1e-9, 1e-9, 0], [0, 10, 20, 14, 50], np.ones(5))
    merged = gx.merge_components(model, model.sample(500, seed=0))
    assert merged.suggested == 3
    assert merged.predict([0, 10, 20]).tolist() == [0, 1, 2]
    assert gx.merge_components(gx.Mixture([1], [0], [1]), [1.0, 2.0]).groups == ((0,),)


def test_equal_components_overlap_wholly():
    model = gx.Mixture([0.5, 0.5], [0, 0], [1, 1])
    merged = gx.merge_components(model, model.sample(50, seed=0))
    np.testing.assert_allclose([*merged.entropy, *merged.overlap], [50 * np.log(2), 0, 1], atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"tails": 4, "noise": True},
        {"rank": 1},
        {"categorical": "kind", "transform": {"b": "yeo-johnson"}},
        {"error_cov": ["error", None, None]},
        {"intervals": {"e": ("low", "high")}},
    ],
)
def test_every_kind_of_mixture_with_gaps_and_weights(gappy, options):
    table, weights = pd.DataFrame(gappy[0][:300], columns=list("abc")), gappy[1][:300]
    table["kind"] = np.where(table.a > 1, "x", "y")
    table["error"], table["low"], table["high"] = 0.3, np.floor(table.a), np.floor(table.a) + 1
    columns = {"categorical": ["a", "b", "kind"], "intervals": ["b", "e"]}.get(
        next(iter(options), ""), list("abc")
    )
    fit = gx.fit(table, 4, columns=columns, sample_weight=weights, effort=0, tol=1e-3, **options)
    merged = gx.merge_components(fit, table, 2, sample_weight=weights)
    known = {name: options[name] for name in ("error_cov", "intervals") if name in options}
    posterior = fit.model.posterior(table, **known)
    used = table[[name if name != "e" else "low" for name in columns]].notna().any(axis=1)
    np.testing.assert_allclose(
        merged.entropy, by_the_book(posterior, (weights * used).to_numpy(), 4), atol=1e-9
    )
    shares = np.column_stack(
        [posterior[:, group].sum(axis=1) for group in merged.groups] + [posterior[:, 4:]]
    )
    np.testing.assert_allclose(merged.posterior(table, **known), shares)
    np.testing.assert_array_equal(merged.predict(table, **known), np.array([0, 1, -1])[shares.argmax(axis=1)])


def test_other_rows_may_have_other_levels():
    model = gx.MixedMixture(
        gx.Mixture([0.4, 0.3, 0.3], [0, 1, 3], [1, 1, 1], names=["x"]),
        levels={"c": ["b", "c", "d"]},
        probabilities={"c": [[0.1, 0.1, 0.8], [0.2, 0.6, 0.2], [0.7, 0.2, 0.1]]},
    )
    table = pd.DataFrame({"c": list("ccddcd"), "x": [0.0, 1, 2, 3, 4, 1]})
    expected = by_the_book(model.posterior(table), np.ones(6), 3)
    np.testing.assert_allclose(gx.merge_components(model, table).entropy, expected, atol=1e-12)


def test_large_data_is_never_scored_whole():
    model = gx.Mixture(np.full(12, 1 / 12), np.arange(12) * 40 + np.arange(12) % 2 * -39, np.ones(12))
    rows = model.sample(100_000, seed=0)
    gx.merge_components(model, rows[:9])
    tracemalloc.start()
    merged = gx.merge_components(model, rows)
    labels, peak = merged.predict(rows), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(rows) * 12
    assert len(np.unique(labels)) == merged.clusters == 6


def test_chunks_dask_and_pickles(truth):
    rows = truth.sample(300, seed=0)
    merged, lazy = gx.merge_components(truth, rows, 2), da.from_array(rows, (100, 3))
    for data in (np.split(rows, 3), lazy):
        np.testing.assert_allclose(gx.merge_components(truth, data).entropy, merged.entropy, atol=1e-12)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(merged)).predict(lazy).compute(), merged.predict(rows)
    )


def test_a_fit_reads_the_rows_as_it_did(truth, tmp_path):
    table = pd.DataFrame(truth.sample(200, seed=0), columns=list("abc")).assign(n=np.arange(200) % 4)
    table.loc[::5, "b"] = np.nan
    table.fillna(-999).to_csv(path := tmp_path / "coded.csv", index=False)
    fit = gx.fit(gx.open_files(path, missing="-999", weight_column="n"), 3)
    expected = by_the_book(fit.model.posterior(table), table["n"].to_numpy(), 3)
    np.testing.assert_allclose(gx.merge_components(fit, path).entropy, expected, atol=1e-9)
    named = gx.fit(table, init=fit.model, sample_weight="n", max_iter=0)
    np.testing.assert_allclose(gx.merge_components(named, table).entropy, expected, atol=1e-9)


def test_mistakes(truth):
    rows = truth.sample(20, seed=0)
    for arguments, message in [
        ((truth, rows, 4), "cannot be merged into 4"),
        ((truth, rows, 0), "clusters"),
        ((truth, rows[:, :2]), "2 columns"),
        ((rows, truth), "Only a Fit or a mixture"),
    ]:
        with pytest.raises(ValueError, match=message):
            gx.merge_components(*arguments)


@pytest.mark.parametrize("columns", [[1, 2], [1, 0], [2, 1, 0]])
def test_an_array_is_taken_whole_or_as_the_columns_fitted(columns):
    rows = gx.Mixture([0.5, 0.5], [[0, 5, 10], [2, 6, 13]], [np.eye(3)] * 2).sample(200, seed=0)
    fit, picked = gx.fit(rows, 2, columns=columns), rows[:, columns]
    for given, seen in (rows, picked), (picked, picked), (picked[:90], picked[:90]):
        expected = entr(fit.model.posterior(seen)).sum()
        assert gx.merge_components(fit, given).entropy[0] == pytest.approx(expected)
