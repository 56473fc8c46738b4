"""Every verb of a mixed model, against its density written out and integrated."""

import itertools
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from mixed_models import KINDS, LEVELS, POWERS, axis, given_the_rest, joint, mixed, sampled
from numpy.testing import assert_allclose
from scipy import integrate, stats

import gaussmix as gx
from gaussmix.models.transforms import BoxCox, YeoJohnson


@pytest.fixture(params=KINDS)
def model(request):
    return mixed(request.param)


def test_scores(model):
    rows = sampled(model, 30, gaps=0.3)
    parts = np.array([joint(model, row) for row in rows.to_dict("records")])
    assert not isinstance(model, gx.Mixture)
    assert_allclose(model.logpdf(rows), np.log(parts.sum(axis=1)), atol=1e-11)
    assert_allclose(model.posterior(rows[rows.columns[::-1]]), parts / parts.sum(axis=1, keepdims=True))
    assert (model.predict(rows) == parts.argmax(axis=1)).all()
    for verb in (model.logpdf, model.posterior, model.impute, model.explain):
        assert len(verb(rows[:0])) == 0


@pytest.mark.parametrize(
    "transform", [*POWERS.values(), BoxCox(-1, span=(0.5, 3)), YeoJohnson(3, span=(-1, 2))]
)
def test_the_density_of_a_power_integrates_to_one(transform):
    model = gx.MixedMixture(gx.Gaussian(0, 1), transforms={0: transform})
    cuts = transform.inverse(np.linspace(-8, 8, 33))
    mass = sum(integrate.quad(lambda x: model.pdf([x])[0], *ends)[0] for ends in itertools.pairwise(cuts))
    assert mass == pytest.approx(1, abs=1e-7)


def test_the_joint_density_adds_up_to_one():
    model = mixed("both").marginal(["pay", "job", "share"])
    (pay, across), (share, up) = axis(model, "pay", 101), axis(model, "share", 101)
    cells = {"pay": pay.repeat(101), "share": np.tile(share, 101)}
    densities = sum(model.pdf(cells | {"job": [level] * 101**2}) for level in LEVELS["job"])
    assert densities @ np.outer(across, up).ravel() == pytest.approx(1, abs=1e-9)


def test_samples_are_valid_and_have_the_models_moments(model):
    rows, labels = model.sample(100_000, seed=0, return_labels=True)
    frame = pd.DataFrame(rows, columns=list(model.names))
    assert np.isfinite(model.logpdf(rows)).all()
    assert_allclose(np.bincount(labels) / len(rows), model.weights, atol=0.006)
    for name, levels in model.levels.items():
        shares = pd.crosstab(labels, frame[name], normalize="index")[list(levels)] if name == "job" else None
        assert set(frame[name]) == set(levels)
        assert shares is None or np.abs(shares.to_numpy() - model.probabilities[name]).max() < 0.012
    if numeric := list(model.numeric):
        sds = np.sqrt(model.cov.diagonal())
        assert_allclose((frame[numeric].mean() - model.mean) / sds, 0, atol=0.012)
        assert_allclose((frame[numeric].cov() - model.cov) / np.outer(sds, sds), 0, atol=0.06)
    assert "flag" not in frame or frame["flag"].dtype == bool


def test_the_mean_is_the_true_mean(model):
    for i, name in enumerate(model.numeric):
        values, masses = given_the_rest(model, {}, name)
        assert model.mean[i] == pytest.approx(values @ masses, rel=1e-6)
        assert model.cov[i, i] == pytest.approx((values - model.mean[i]) ** 2 @ masses, rel=1e-6)
        line = model.marginal(name)
        assert_allclose(line.cdf(line.quantile([0.01, 0.7])), [0.01, 0.7])
    assert_allclose([component.mean for component in model], model.means)


def test_imputing_and_explaining(model):
    rows = sampled(model, 8, gaps=0.35)
    (filled, std), tails = model.impute(rows, return_std=True), model.explain(rows)
    pd.testing.assert_frame_equal(filled.mask(rows.isna()), rows)
    assert tails.isna().equals(rows.isna())
    for i, row in enumerate(rows.to_dict("records")):
        for name, cell in row.items():
            values, masses = given_the_rest(model, row, name)
            if name in LEVELS and pd.isna(cell):
                assert filled[name][i] == values[masses.argmax()]
            elif name in LEVELS:
                assert tails[name][i] == pytest.approx(masses[masses <= masses[values.index(cell)]].sum())
            elif pd.isna(cell):
                assert filled[name][i] == pytest.approx(mean := values @ masses, rel=1e-6)
                assert std[name][i] ** 2 == pytest.approx((values - mean) ** 2 @ masses, rel=1e-6)
            else:
                below = np.interp(cell, values, masses.cumsum() - masses / 2)
                assert tails[name][i] == pytest.approx(2 * min(below, 1 - below), abs=1e-5)
                assert std[name][i] == 0


def test_drawn_gaps_follow_their_conditionals(model):
    row = sampled(model, 1).to_dict("records")[0]
    free = model.names[:2] if len(model.names) > 2 else model.names[:1]
    rest = {name: value for name, value in row.items() if name not in free}
    rows = pd.DataFrame([rest] * 5000).assign(**{name: None if name in LEVELS else np.nan for name in free})
    first, second = model.impute(rows, draws=2, seed=0)
    assert first[list(rest)].equals(rows[list(rest)])
    assert not first.equals(second)
    answers = pd.DataFrame(model.conditional(list(rest)).sample(rows, seed=1), columns=list(free))
    for name, drawn in itertools.product(free, (first, answers)):
        values, masses = given_the_rest(model, rest, name)
        if name in LEVELS:
            assert_allclose([(drawn[name] == level).mean() for level in values], masses, atol=0.025)
        else:
            assert stats.kstest(np.interp(drawn[name], values, masses.cumsum()), "uniform").statistic < 0.03


def test_the_joint_is_marginal_times_conditional(model):
    rows = sampled(model, 4, gaps=0.2)
    whole = model.logpdf(rows)
    for size in range(1, len(model.names)):
        for given in map(list, itertools.combinations(model.names[::-1], size)):
            rest = whole - model.marginal(given).logpdf(rows)
            assert_allclose(model.conditional(given).logpdf(rows, rows), rest, atol=1e-10)
            cut = model.condition(rows[given].to_dict("records")[0])
            assert cut.names == tuple(name for name in model.names if name not in given)
            assert_allclose(cut.logpdf(rows[:1]), rest[0], atol=1e-10)


@pytest.mark.parametrize("given", [["age"], ["job"], ["share", "job", "age"]])
def test_conditionals(model, given):
    if not (given := [name for name in given if name in model.names]):
        return
    rows, response = sampled(model, 4, gaps=0.3)[given], model.conditional(given)
    for i, row in enumerate(rows.to_dict("records")):
        for name in response.free:
            values, masses = given_the_rest(model, row, name)
            if name in LEVELS:
                assert_allclose(response.probabilities(rows, name)[i], masses)
                continue
            j, mean = response.numeric.index(name), values @ masses
            assert response.mean(rows)[i, j] == pytest.approx(mean, rel=1e-6)
            assert response.std(rows)[i, j] ** 2 == pytest.approx((values - mean) ** 2 @ masses, rel=1e-6)
            below = np.interp(
                response.quantile(rows, [0.05, 0.8])[i, j], values, masses.cumsum() - masses / 2
            )
            assert_allclose(below, [0.05, 0.8], atol=1e-5)
        if response.numeric:
            assert_allclose(response.cov(rows)[i], model.condition(row).cov, atol=1e-10)


@pytest.mark.parametrize("kind", ["transformed", "powers"])
def test_the_covariance_of_two_transformed_columns(kind):
    model = mixed(kind)
    (pay, across), (share, up) = (
        axis(model, "pay", 601),
        axis(model, "share", 4001 if kind == "powers" else 601),
    )
    masses = joint(model, {"pay": pay[:, None], "share": share}).sum(axis=0) * np.outer(across, up)
    assert model.cov[0, 2] == pytest.approx(
        (pay - model.mean[0]) @ masses @ (share - model.mean[2]), rel=1e-5
    )


@pytest.mark.parametrize("kind", ["transformed", "powers", "categorical"])
@pytest.mark.parametrize("name", ["pay", "share"])
def test_an_interval_is_the_shortest_in_the_users_units(kind, name):
    model = mixed(kind)
    found = model.marginal(["age", name]).conditional("age").interval([-1, 0.3, np.nan], 0.8)
    for age, ends in zip([-1, 0.3, np.nan], found, strict=True):
        ends, line = ends[~np.isnan(ends[:, 0])], model.condition({"age": age}).marginal(name)
        assert line.cdf(ends[:, 1], ends[:, 0]).sum() == pytest.approx(0.8, abs=1e-7)
        _, masses = given_the_rest(model, {"age": age}, name)
        order = np.argsort(-masses / (widths := axis(model, name)[1]))
        shortest = np.interp(0.8, masses[order].cumsum(), widths[order].cumsum())
        assert np.diff(ends).sum() == pytest.approx(shortest, rel=1e-4)


def test_far_givens_keep_the_digits_of_a_conditional_density():
    model = gx.MixedMixture(gx.Gaussian([0, 0], np.eye(2)), transforms={1: "log"})
    assert_allclose(model.conditional(0).logpdf([1e9], [2]), stats.lognorm(1).logpdf(2), rtol=1e-13)


def test_saving_and_pickling(model, tmp_path):
    rows = sampled(model, 20, gaps=0.2)
    model.save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["version"] == 2
    for again in (gx.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert (again.logpdf(rows) == model.logpdf(rows)).all()
        assert (again.summary(), again.transforms) == (model.summary(), model.transforms)
        assert repr(again.levels) == repr(model.levels)
    response = pickle.loads(pickle.dumps(model.conditional(0)))
    assert (response.logpdf(rows, rows) == model.conditional(0).logpdf(rows, rows)).all()


def test_dask_frames(model):
    import dask.dataframe as dd

    rows = sampled(model, 20, gaps=0.2)
    lazy = dd.from_pandas(rows, npartitions=2)
    for verb in (model.logpdf, model.explain):
        assert_allclose(verb(lazy).compute(scheduler="sync"), verb(rows))
    assert model.impute(lazy).compute(scheduler="sync").to_dict() == model.impute(rows).to_dict()


def test_imputing_keeps_the_types_of_levels():
    model = mixed("both")
    rows = sampled(model, 40, gaps=0.3).astype({"job": "category"}).assign(note="x")
    for table in (model.impute(rows), *model.impute(rows, draws=1)):
        assert table.dtypes.equals(rows.dtypes)
        assert not table.isna().any(axis=None)
    polar = pl.from_pandas(rows)
    assert model.impute(polar).schema == polar.schema
    assert model.impute(polar).to_dicts() == model.impute(rows).to_dict("records")


def test_an_unseen_level_is_a_gap():
    model = mixed("latent")
    with pytest.warns(gx.InputWarning, match="pilot"):
        assert model.logpdf({"job": "pilot", "flag": True}) == model.logpdf({"job": None, "flag": True})
    with pytest.warns(gx.InputWarning, match="pilot"):
        assert_allclose(model.condition({"job": "pilot"}).weights, model.weights)


def test_levels_that_cannot_occur_together():
    sure = [[1, 0], [0, 1]]
    model = gx.MixedMixture(
        gx.Mixture([0.5, 0.5], [0, 1], [1, 1]),
        levels={1: [5, 7], 2: [5, 7]},
        probabilities={1: sure, 2: sure},
    )
    assert model.logpdf([[0, 5, 7]]) == -np.inf
    assert model.explain([[0, 5, 7]])[0, 1:].tolist() == [0, 0]
    assert model.predict([[1e200, 7, 7]]) == 1
    assert model.sample(3).dtype == float
    with pytest.raises(ValueError, match="levels of row 1"):
        model.predict([[0, 5, 5], [0, 5, 7]])
    with pytest.raises(ValueError, match="any probability"):
        model.condition({1: 5, 2: 7})


def test_float32_cells_are_filled_inside_their_bounds():
    model = gx.MixedMixture(gx.Gaussian([25, 0], np.eye(2), ["p", "x"]), transforms={"p": (0, 1)})
    rows = pd.DataFrame({"p": np.full(3, np.nan, np.float32), "x": 0.0})
    for table in (model.impute(rows), *model.impute(rows, draws=1)):
        assert table["p"].between(0.9999, 1, inclusive="neither").all()


def test_plain_columns_come_back_as_a_mixture():
    assert type(mixed("both").marginal("age")) is gx.Mixture
    assert type(mixed("categorical").condition({"job": "cook", "flag": True})) is gx.Mixture


BOTH = {"job": "cook", "pay": [1], "age": [0], "flag": True, "share": [10]}


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m: m.logpdf(BOTH), "Row 0, column 'share' is 10"),
        (lambda m: m.impute(BOTH | {"age": [np.inf]}), "column 'age' is infinite"),
        (lambda m: m.condition({"pay": -1}), "column 'pay' is -1"),
        (lambda m: m.condition({"job": ["cook", "smith"]}), "one level"),
        (lambda m: m.conditional("pay").mean([1] * 12_000 + [0]), "Row 12000, column 'pay' is 0"),
        (lambda m: m.conditional("age").mode([1]), "no transformed column"),
        (lambda m: m.conditional("age").probabilities([1], "pay"), "is numeric"),
        (lambda m: m.conditional("job").probabilities(["cook"], "job"), "is given"),
        (lambda m: m.marginal(["age", "job"]).conditional("age").mean([1]), "categorical"),
        (lambda m: m.gaussians.conditional("age").probabilities([1], "pay"), "no categories"),
        (lambda m: m.cdf(BOTH), "numeric columns only"),
        (lambda m: gx.MixedMixture(m.gaussians, transforms={"pay": BoxCox(0.5)}), "span"),
        (
            lambda m: gx.MixedMixture([1], levels={"a": [1, 1.0]}, probabilities={"a": [[0.5, 0.5]]}),
            "distinct",
        ),
        (lambda m: gx.MixedMixture([1], levels={"a": [1, 2]}, probabilities={"a": [[0.5, 0.6]]}), "add up"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(ValueError, match=message):
        action(mixed("both"))


def test_a_long_list_of_levels_is_cut_except_in_the_summary():
    levels = [f"\x1b{i}" for i in range(20)]
    model = gx.MixedMixture([1], levels={"a": levels}, probabilities={"a": [np.arange(20) / 190]})
    assert repr(model).splitlines()[-1].split() == ["a:", "15", "more", "levels", "0.553"]
    assert model.summary().count("a = \\x1b") == 20


@pytest.mark.parametrize("section", ["mixed", "latent_class", "power_transform"])
def test_the_likelihoods_of_other_tools(shared_data, section):
    for name, case in json.loads((shared_data / "models.json").read_text())[section]["cases"].items():
        stored, columns, levels = case["params"], case["columns"], case.get("categorical", {})
        frame = pd.read_csv(shared_data / case["file"])
        whole = section == "mixed" and not case["categorical_gaps"]
        frame = frame.dropna(subset=columns + list(levels) * whole)
        kind = BoxCox if case.get("transform") == "box-cox" else YeoJohnson
        powers = zip(columns, stored.get("lambdas", ()), strict=False)
        model = gx.MixedMixture(
            gx.Mixture(stored["weights"], stored["means"], stored["covariances"], columns)
            if columns
            else stored["weights"],
            levels=levels,
            probabilities=stored.get("probabilities"),
            transforms={c: kind(e, span=(frame[c].min(), frame[c].max())) for c, e in powers},
        )
        assert len(frame) == case["n"], name
        assert model.logpdf(frame).sum() == pytest.approx(case["loglik"], abs=1e-6), name
