"""``fit_groups``, from each kind of table to its mapping, its table and its scores."""

import datetime
import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import gaussmix as gx

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
N, SITES = 600, ["east", "north", "west"]
SITE = RNG.integers(3, size=N)
X = RNG.normal(size=(N, 2)) + 6 * (RNG.random((N, 1)) < 0.35) + 3 * SITE[:, None]
FRAME = pd.DataFrame({"x": X[:, 0], "site": np.array(SITES)[SITE], "y": X[:, 1]})


@pytest.fixture(scope="module")
def groups():
    return gx.fit_groups(FRAME, 2, by="site")


def logliks(found):
    return [row["loglik"] for row in found.table]


def test_each_group_gets_what_a_fit_of_its_own_gives(groups):
    assert list(groups) == SITES
    for row, (site, fit) in zip(groups.table, groups.items(), strict=True):
        own = X[FRAME.site == site]
        alone, model = gx.fit(own, 2), fit.model
        assert model.names == ("x", "y")
        assert_allclose(model.means, alone.model.means, atol=1e-9)
        assert_allclose([fit.bic, fit.icl], [alone.bic, alone.icl], atol=1e-9)
        parts = zip(model.weights, model.means, model.covs, strict=True)
        assert_allclose(
            fit.loglik, np.log(sum(w * multivariate_normal(m, c).pdf(own) for w, m, c in parts)).sum()
        )
        assert fit.loglik >= GaussianMixture(2, random_state=0).fit(own).score(own) * len(own) - 1e-3
        assert (len(fit.history), fit.history[-1]) == (fit.n_iter + 1, fit.loglik)
        assert row == {
            "site": site,
            "n_rows": len(own),
            "k": 2,
            "covariance": "full",
            "loglik": fit.loglik,
            "bic": pytest.approx(fit.bic),
            "converged": True,
            "steadied": False,
            "reason": None,
        }


@pytest.mark.parametrize("covariance", ["full", "tied", "spherical"])
def test_rows_are_scored_by_their_own_groups_model(covariance):
    frame = FRAME.assign(x=FRAME.x.where(np.arange(N) % 9 > 0))
    frame.loc[frame.site == "west", ["x", "y"]] = np.random.default_rng(1).normal(size=(np.sum(SITE == 2), 2))
    found = gx.fit_groups(frame, range(1, 4), by="site", covariance=covariance)
    assert [fit.k for fit in found.values()] == [2, 2, 1]
    frame.loc[5, "y"] = 1e200
    labels, logs = found.predict(frame[["y", "site", "x"]]), found.logpdf(frame)
    for site, fit in found.items():
        own = (frame.site == site).to_numpy()
        assert_array_equal(labels[own], fit.model.predict(frame[own]))
        assert_allclose(logs[own], fit.model.logpdf(frame[own]), rtol=1e-12)
    frame.loc[7, "y"] = np.inf
    with pytest.raises(ValueError, match="Row 7, column 'y' is infinite"):
        found.predict(frame)


RICH = FRAME.assign(
    size=np.exp(X[:, 0] / 4),
    kind=np.where(X[:, 1] - 3 * SITE + RNG.normal(size=N) > 3, "a", np.where(SITE, "b", "c")),
    known=np.where(np.arange(N) % 9, None, np.where(X[:, 0] - 3 * SITE > 3, "far", "near")),
    error=RNG.random(N) / 4,
    low=np.floor(X[:, 0]),
    high=np.ceil(X[:, 0]),
)


@pytest.mark.parametrize(
    "options",
    [
        {"columns": ["x", "y"], "tails": 5},
        {"columns": ["x", "y"], "noise": True},
        {"columns": ["x", "y"], "prior": True},
        {"columns": ["x", "y"], "choose": "likelihood"},
        {"columns": ["x", "y"], "fixed": {"weights": [0.5, 0.5]}},
        {"columns": ["x", "y"], "sample_weight": "error"},
        {"columns": ["x", "y", "size"], "rank": 1, "tol": 1e-3},
        {"columns": "size", "transform": "log"},
        {"columns": ["kind", "x"], "categorical": "kind"},
        {"columns": ["x", "y"], "labels": "known"},
        {"columns": "x", "error_cov": ["error"]},
        {"columns": ["rough", "y"], "intervals": {"rough": ("low", "high")}},
    ],
    ids=lambda options: list(options)[1],
)
def test_groups_take_the_options_of_fit(options):
    found = gx.fit_groups(RICH, 2, by="site", effort=0.2, **options)
    labels, logs, own = found.predict(RICH), found.logpdf(RICH), (RICH.site == "north").to_numpy()
    alone, given = gx.fit(RICH[own], 2, effort=0.2, **options), {"intervals": options.get("intervals")}
    assert (found["north"].bic, found.table[1]["loglik"]) == pytest.approx((alone.bic, alone.loglik))
    assert_array_equal(labels[own], alone.model.predict(RICH[own], **given))
    assert_allclose(logs[own], alone.model.logpdf(RICH[own], **given), atol=1e-4)


def test_a_file_with_categories_gives_the_fits_of_its_frame(tmp_path):
    (frame := RICH[["kind", "site", "x"]]).to_csv(path := tmp_path / "rows.csv", index=False)
    read, given = (gx.fit_groups(data, 2, by="site", categorical=True) for data in (path, frame))
    assert_allclose(logliks(read), logliks(given))
    assert_allclose(read.logpdf(path), given.logpdf(frame))


KINDS = {
    "categories": lambda: (
        FRAME.astype({"site": pd.CategoricalDtype(["west", "unused", "east", "north"])}),
        "site",
    ),
    "polars": lambda: (pl.from_pandas(FRAME), "site"),
    "arrow": lambda: (pa.Table.from_pandas(FRAME), ["site"]),
    "dict": lambda: (FRAME.to_dict("list"), 1),
    "its own column": lambda: (FRAME, FRAME.site),
    "array and keys": lambda: (X, FRAME.site.to_numpy()),
    "array and list": lambda: (X, SITE.tolist()),
    "array with keys inside": lambda: (np.column_stack([X, SITE]), -1),
    "chunks": lambda: ([X[:100], X[100:]], SITE),
    "dates": lambda: (X, np.datetime64("2020-01-01") + SITE.astype("m8[D]")),
    "group by group": lambda: (FRAME.sort_values("site", kind="stable", ascending=False), "site"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_gives_the_same_fits(kind, groups):
    data, by = KINDS[kind]()
    found = gx.fit_groups(data, 2, by=by)
    assert logliks(found) == logliks(groups)
    assert_allclose(found.logpdf(data, by=by).sum(), sum(logliks(groups)))
    if kind not in ("array and keys", "array and list", "chunks", "dates"):
        assert_array_equal(found.predict(data), found.predict(data, by=by))


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_file_is_read_as_the_frame_is(ending, tmp_path, groups):
    path = tmp_path / f"rows.{ending}"
    getattr(FRAME.assign(note="text"), f"to_{ending}")(path, index=False)
    with pytest.warns(gx.InputWarning, match="Left out 'note'"):
        found = gx.fit_groups(path, 2, by="site")
    assert found.table == groups.table
    assert_array_equal(found.predict(path), groups.predict(FRAME))
    assert logliks(gx.fit_groups(path, 2, by=SITE, columns=["x", "y"])) == logliks(groups)


@pytest.mark.parametrize(
    ("written", "keys"),
    [
        (["7", "10", "2"], [2, 7, 10]),
        (["007", "7", "7.0"], ["007", "7", "7.0"]),
        (["NA", "US", "=1"], ["=1", "NA", "US"]),
    ],
)
def test_a_files_keys_keep_their_meaning(written, keys, tmp_path):
    frame = FRAME.assign(site=np.array(written)[SITE])
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    found = gx.fit_groups(path, 1, by="site")
    assert list(found) == keys
    assert_array_equal(found.logpdf(frame), found.logpdf(path))


def test_a_file_may_have_more_groups_than_a_category_has_levels(tmp_path):
    pd.DataFrame({"id": np.arange(4500) // 3, "x": np.arange(4500.0) ** 0.5}).to_csv(
        tmp_path / "a.csv", index=False
    )
    assert len(gx.fit_groups(tmp_path / "a.csv", 1, by="id")) == 1500


def test_several_columns_make_tuples():
    day = [datetime.date(2020, 1, 1 + j % 2) for j in range(N)]
    frame = FRAME.assign(k=day)
    found = gx.fit_groups(frame, 1, by=["site", "k"])
    assert list(found) == sorted(set(zip(frame.site, day, strict=True)))
    assert list(found.table[0])[:4] == ["site", "k_key", "n_rows", "k"]
    assert_allclose(found["north", day[1]].model.mean, X[1::2][SITE[1::2] == 1].mean(axis=0))
    assert logliks(gx.fit_groups(X, 1, by=[frame.site, frame.k])) == logliks(found)


def test_weights_count_as_repeated_rows():
    counts = np.random.default_rng(2).integers(3, size=N)
    weighted = gx.fit_groups(FRAME.assign(w=counts), 2, by="site", sample_weight="w", tol=1e-10)
    repeated = gx.fit_groups(FRAME.iloc[np.arange(N).repeat(counts)], 2, by="site", tol=1e-10)
    for site in SITES:
        assert_allclose(weighted[site].model.covs, repeated[site].model.covs, atol=1e-6)
        assert_allclose(weighted[site].bic, repeated[site].bic)


def test_whole_weights_that_look_like_a_survey_s_get_a_warning():
    with pytest.warns(gx.InputWarning, match="look like a survey's"):
        gx.fit_groups(FRAME.assign(w=500 + np.arange(N)), 1, by="site", sample_weight="w")


def test_rows_without_a_key_or_a_model_get_no_result(groups):
    frame = pd.concat([FRAME, FRAME[:4].assign(site=[None, np.nan, None, None])])
    with pytest.warns(gx.InputWarning, match="Left out 4 of 604 rows, which have no key"):
        assert gx.fit_groups(frame, 2, by="site").table == groups.table
    new = FRAME[:3].assign(site=["south", None, FRAME.site[2]])
    with pytest.warns(
        gx.InputWarning, match="2 of 3 rows get no result: there is no model for 'south', and some"
    ):
        labels, logs = groups.predict(new), groups.logpdf(new)
    assert_array_equal(labels, [-1, -1, groups.predict(FRAME)[2]])
    assert_array_equal(np.isnan(logs), [True, True, False])
    assert groups.predict(FRAME[:0]).shape == (0,)


def test_a_group_that_cannot_be_fitted_stops_no_other():
    good = X[:80]
    bad = {
        "only one row": good[:1],
        "only 2 rows, for 3": good[:2],
        "all the same": good * 0 + 0.1,
        "too few distinct rows": np.tile(good[:2], (20, 1)),
        "infinite value in column 1": good + np.array([0, np.inf]),
        "Every cell of column 0 is missing": good + np.array([np.nan, 0]),
        "Every row is empty": good * np.nan,
        "overflow": good * 1e200,
        "underflow": good * 1e-200,
    }
    keys = np.repeat([*bad, "good"], [*map(len, bad.values()), len(good)])
    with pytest.warns(gx.InputWarning, match="9 of 10 groups could not be fitted"):
        found = gx.fit_groups(np.concatenate([*bad.values(), good]), 3, by=keys)
    assert list(found) == ["good"]
    assert found["good"].loglik == gx.fit_groups(good, 3, by=np.zeros(80))[0].loglik
    for row in found.table:
        assert row["group"] == "good" or (row["group"] in row["reason"] and row["loglik"] is None)
    assert "overflow" not in found
    with pytest.raises(KeyError, match="could not be fitted"):
        found["overflow"]


def test_tiny_tied_and_flat_groups_are_steadied_as_a_single_fit_is():
    rng, half = np.random.default_rng(3), np.arange(80) % 2
    awkward = {
        "tiny": X[:5],
        "tied": np.column_stack(
            [np.where(half, 0, 8 + rng.integers(5, size=80)), rng.normal(size=80) + 9 * half]
        ),
        "constant": np.column_stack([rng.normal(size=80) + 9 * half, np.full(80, 4.0)]),
        "collinear": (rng.normal(size=80) + 9 * half)[:, None] * [1, 2],
    }
    rows, keys = np.concatenate([*awkward.values()]), np.repeat([*awkward], [*map(len, awkward.values())])
    found = gx.fit_groups(rows, 2, by=keys)
    for key, own in awkward.items():
        with warnings.catch_warnings(action="ignore", category=gx.CollapseWarning):
            fit, alone = found[key], gx.fit(own, 2)
        assert fit.notes[0].code == alone.notes[0].code == ("steadied" if key[0] == "t" else "flat_columns")
        assert_allclose(fit.loglik, fit.model.logpdf(own).sum())
        if key != "tiny":
            assert_allclose(fit.loglik, alone.loglik, atol=0.05)
            assert np.isfinite(fit.standard_errors(own, 5).means).all()
    assert [fit.k for fit in gx.fit_groups(rows, [1, 2], by=keys).values()] == [2, 2, 2, 1]


def test_thin_clusters_are_found_though_only_wrong_optima_are_sound():
    rng, cluster = np.random.default_rng(7), np.arange(2400) // 20 % 3
    rows = rng.normal(size=(2400, 2)) + np.array([[0, 0], [7, 0], [30, 30]])[cluster]
    rows[cluster == 1, 1] = rows[cluster == 1, 0] - 7
    found = gx.fit_groups(rows, 3, by=(keys := np.arange(2400) // 120))
    labels = found.predict(rows, by=keys)
    assert min(adjusted_rand_score(cluster[keys == key], labels[keys == key]) for key in found) > 0.9


def test_rounding_earns_no_more_components():
    rows = np.random.default_rng(4).normal(size=4000).round()
    assert {fit.k for fit in gx.fit_groups(rows, range(1, 7), by=np.arange(4000) % 10).values()} == {1}


def test_a_huge_group_among_small_ones(groups):
    truth = gx.Mixture([0.6, 0.4], [[0, 0], [5, 5]], [np.eye(2)] * 2)
    huge = truth.sample(600_000, seed=0)
    found = gx.fit_groups(np.concatenate([X, huge]), 2, by=np.concatenate([SITE, np.full(len(huge), 9)]))
    assert logliks(found)[:3] == logliks(groups)
    assert 0 < found[9].loglik - truth.logpdf(huge).sum() < 20


def test_each_group_chooses_its_family_too():
    rng = np.random.default_rng(5)
    rows = rng.normal(size=(600, 2))
    rows[300:] = rows[300:] @ [[1, 0.9], [0, 0.3]]
    found = gx.fit_groups(rows, 1, by=np.arange(600) // 300, covariance=["full", "spherical"])
    assert [fit.covariance for fit in found.values()] == ["spherical", "full"]


def test_it_pickles_and_holds_no_rows(groups):
    again = pickle.loads(saved := pickle.dumps(groups))
    assert len(saved) < X.nbytes
    assert (again.table, again["west"].summary()) == (groups.table, groups["west"].summary())
    assert_array_equal(again.logpdf(FRAME), groups.logpdf(FRAME))


def test_progress_and_a_run_cut_short():
    seen, rows = [], np.random.default_rng(6).normal(size=N)
    with pytest.warns(gx.ConvergenceWarning, match="in 3 of 3 groups after 2 steps"):
        found = gx.fit_groups(rows, 2, by=SITE, max_iter=2, tol=0, progress=seen.append)
    assert seen[-1].done == seen[-1].total
    assert repr(found).count("not converged") == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checkpoint": "a.json"}, "checkpoint does not go with by"),
        ({"init": SITE}, "init does not go with by"),
        ({"by": "place"}, "no column 'place'"),
        ({"by": []}, "by must be a column"),
        ({"by": None}, "by must be a column"),
        ({"by": SITE[:50], "columns": "x"}, "by has 50 keys, and the data has 600 rows"),
        ({"by": [None] * N, "columns": "x"}, "No row has a key"),
        ({"by": ["x", "y", "site"]}, "no column to fit"),
        ({"columns": ["x", "site"]}, "'site' holds the keys"),
        ({"k": []}, "at least one k"),
        ({"k": [0, 1]}, "k must be"),
        ({"covariance": "round"}, "covariance must be"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        gx.fit_groups(FRAME, **{"k": 2, "by": "site"} | options)


def test_keys_that_came_beside_the_data_must_be_given_again():
    with pytest.raises(ValueError, match="Pass those of these rows as by="):
        gx.fit_groups(X, 1, by=SITE).predict(X)
    with pytest.raises(TypeError, match="'colour'"):
        gx.fit_groups(X, 1, by=SITE, colour=1)
