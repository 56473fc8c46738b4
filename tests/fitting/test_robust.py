"""``tails`` and ``noise``, against other tools' optima and against invariances."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

import gaussmix as gx
from gaussmix.backends.native import NativeBackend
from gaussmix.engine.rules.families import CODES

PENGUINS = pd.read_csv(Path(__file__).parents[2] / "examples" / "penguins.csv").dropna(subset="body_mass_g")
OPTIONS = [{"tails": "t"}, {"noise": True}]
TRUTH = gx.RobustMixture([0.4, 0.6], [[0, 0, 0], [7, 7, 0]], [np.eye(3), np.eye(3) + 0.5], [3, 6])
ROWS, LABELS = TRUTH.sample(300, seed=0, return_labels=True)
GAPPY = np.where(np.random.default_rng(0).random(ROWS.shape) < 0.1, np.nan, ROWS)


@pytest.mark.parametrize("kind", ["student_t", "noise"])
def test_other_tools_optima(kind, shared_data):
    for name, case in json.loads((shared_data / "models.json").read_text())[kind]["cases"].items():
        rows, stored = pd.read_csv(shared_data / case["file"])[case["columns"]].dropna(), case["params"]
        if kind == "noise":
            options = {"noise": case["Vinv"], "covariance": case["family"]}
            box = np.outer([0, case["Vinv"] ** (-1 / rows.shape[1])], np.ones(rows.shape[1]))
            parts = {
                "scales": stored["covariances"],
                "noise_weight": stored["noise_weight"],
                "noise_box": box,
            }
        else:
            options = {"tails": stored["dof"][0] if case["dof_mode"] == "fixed" else "t"}
            parts = {"scales": stored["scales"], "dof": stored["dof"]}
        model = gx.RobustMixture(stored["weights"], stored["means"], **parts)
        assert_allclose(model.logpdf(rows).sum(), case["loglik"], rtol=1e-12, err_msg=name)
        for init in (model, None):
            fit = gx.fit(rows, case["k"], init=init, choose="likelihood", reg=0, **options)
            assert_allclose(
                [fit.loglik, fit.model.logpdf(rows).sum()], case["loglik"], atol=1e-5, rtol=0, err_msg=name
            )
            assert fit.n_parameters == case["n_parameters"]
            assert np.flatnonzero(fit.model.predict(rows) < 0).tolist() == case.get("noise_rows", [])


@pytest.mark.parametrize("choose", ["steady", "likelihood"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_penguins_keep_their_species(options, choose):
    rows, rng = PENGUINS.iloc[:, 2:6].to_numpy(), np.random.default_rng(0)
    coded = rows.copy()
    coded[rng.choice(len(rows), 3, replace=False), rng.integers(4, size=3)] = -999
    for table in (coded, np.vstack([rows, rng.uniform(rows.min(axis=0), rows.max(axis=0), (17, 4))])):
        labels = gx.fit(table, 3, choose=choose, **options).model.predict(table)
        assert adjusted_rand_score(PENGUINS.species, labels[: len(rows)]) > 0.9
        assert "tails" in options or (labels[(table == -999).any(axis=1)] == -1).all()


@pytest.mark.parametrize("family", CODES)
def test_every_family_climbs(family):
    fit = gx.fit(
        GAPPY, init=LABELS, covariance=family, tails="t", noise=family < "V", accelerate=False, tol=1e-8
    )
    assert fit.converged
    assert np.diff(fit.history).min() > -1e-9
    assert_allclose(fit.loglik, fit.model.logpdf(GAPPY).sum())


def test_a_fit_with_gaps_is_a_maximum():
    fit = gx.fit(GAPPY, 2, tails="t", tol=1e-12)
    parts = {"means": fit.model.means, "scales": fit.model.scales, "dof": fit.model.dof}
    for name, part in parts.items():
        for factor in (0.999, 1.001):
            moved = gx.RobustMixture(fit.model.weights, **parts | {name: part * factor})
            assert moved.logpdf(GAPPY).sum() < fit.loglik


@pytest.mark.parametrize("dof", [1.5, 8, 30, np.inf])
def test_degrees_of_freedom_take_tens_of_steps(dof):
    gaussian = gx.Mixture([1], [np.zeros(10)], [np.eye(10)])
    truth = gaussian if dof == np.inf else gx.RobustMixture([1], gaussian.means, gaussian.covs, dof)
    fit = gx.fit(truth.sample(10_000, seed=0), init=gaussian, tails="t")
    assert fit.n_iter <= 30
    assert_allclose(fit.model.dof, min(dof, 200), rtol=0.15)
    assert [note.code for note in fit.notes] == ["dof_cap"] * (dof == np.inf)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_weights_units_and_sources_do_not_matter(options, tmp_path):
    weights = np.random.default_rng(1).integers(3, size=len(ROWS))
    repeated, options = GAPPY.repeat(weights, axis=0), options | {"tol": 1e-12}
    expected = gx.fit(repeated, 2, **options)
    np.save(tmp_path / "rows.npy", repeated)
    for data in (tmp_path / "rows.npy", da.from_array(repeated, (110, 3))):
        assert_allclose(gx.fit(data, 2, **options).loglik, expected.loglik, rtol=1e-10)
    wild = np.where(weights[:, None] > 0, GAPPY, 1e30)
    assert_allclose(gx.fit(wild, 2, sample_weight=weights, **options).loglik, expected.loglik, rtol=1e-10)
    moved = gx.fit(repeated * [1e6, 1, 1e-3] + 5, 2, **options).model
    assert_allclose(moved.posterior(GAPPY * [1e6, 1, 1e-3] + 5), expected.model.posterior(GAPPY), atol=1e-4)
    assert_allclose(gx.fit(repeated, init=expected.model, max_iter=0).bic, expected.bic)


def test_select_compares_tails():
    result = gx.select(ROWS, [1, 2], covariance="full", tails=[None, "t", 4])
    assert [(row["k"], row["tails"]) for row in result.table[:3]] == [(2, "t"), (2, 4), (2, None)]
    assert_allclose(result.table[1]["bic"], gx.fit(ROWS, 2, tails=4).bic, atol=1e-3)
    assert result.best.n_parameters == result.table[1]["n_parameters"] + 2
    assert gx.select(ROWS, [1, 2], covariance="diag", noise=True, criterion="cv").best.model.noise_weight > 0


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_standard_errors_match_repeated_samples(options):
    fits = [gx.fit(TRUTH[0].sample(200, seed=seed), **options) for seed in range(25)]
    errors = fits[0].standard_errors(TRUTH[0].sample(200, seed=0), 25)
    assert_allclose(errors.means.mean(), np.std([fit.model.means for fit in fits]), rtol=0.3)


def test_labels_with_tails_and_a_prior_with_noise():
    known = np.where(np.arange(len(ROWS)) < 10, LABELS, np.nan)
    assert np.mean(gx.fit(ROWS, labels=known, tails="t").model.predict(ROWS) == LABELS) > 0.97
    assert np.diff(gx.fit(ROWS, init=LABELS, noise=True, prior=True).history).min() > -1e-9


@pytest.mark.filterwarnings("ignore::gaussmix.CollapseWarning")
def test_noise_may_take_nearly_all():
    flat = np.random.default_rng(0).integers(3, size=(300, 2))
    assert "mostly_noise" in [note.code for note in gx.fit(flat, 3, noise=True).notes]


def test_the_note_on_wild_rows_names_both():
    (note,) = (note for note in gx.fit(np.append(np.arange(50.0), -999)).notes if note.code == "wild_rows")
    assert "tails='t' or noise=True" in note


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"tails": value}, "tails must be") for value in (True, 0, np.inf, "heavy", [3, 4])),
        *(({"noise": value}, "noise must be") for value in (-1, np.nan, "yes")),
        ({"noise": 1e40}, "density, not a share"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        gx.fit(ROWS, 2, **options)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_back_end_without_the_stage_refuses_by_name(options, monkeypatch):
    monkeypatch.setattr(NativeBackend, "features", frozenset())
    with pytest.raises(ValueError, match=f"GPU back end does not fit {next(iter(options))}"):
        gx.fit(ROWS, 2, **options)


@pytest.mark.parametrize("wrap", [np.asarray, lambda rows: da.from_array(rows, chunks=(7, 2))])
def test_wild_cells_leave_the_box_of_the_noise_as_it_is(wrap):
    rng = np.random.default_rng(0)
    rows = np.r_[rng.normal(size=(120, 2)), rng.uniform(-12, 12, (20, 2))]
    wild = np.r_[rows, [[1e4, 0], [2e4, 0], [0, -500]]]
    model = gx.fit(wrap(wild), 1, noise=True, effort=0).model
    assert_allclose(model.noise_box, [rows.min(axis=0), rows.max(axis=0)])
    assert (model.predict(wild[-3:]) == -1).all()
