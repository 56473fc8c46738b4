"""Members that are tuned to a target: the kernel against NumPy, and forecasts against the law of the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gaussmix as gx
from gaussmix.data import RowBlock
from gaussmix.learning.members.scales import Scale
from gaussmix.learning.terms import Term
from gaussmix.learning.tuned import Network, TunedMember, kernel

TERMS = [
    Term(0, "line", np.array([0.0, 1.0]), np.ones(2)),
    Term(0, "line", np.array([0.0, 2.0]), np.array([1.0, 2.0])),
    Term(0, "hats", np.array([0.0, 1.0, 3.0]), period=3.0),
    Term(1, "codes", np.array([0.0, 2.0])),
]


def reference_view(network, parameters, features):
    """The kernel's map, in float64."""
    own = network.split(parameters)
    values = features.values * np.maximum(own.scales, 0)[features.term_of_slot]
    sums = np.einsum("ns,nsh->nh", values, own.table[features.places])

    def hinge(x):
        return x * (1 + x / np.hypot(1, x)) / 2

    return np.hstack([hinge(hinge(sums) @ own.mixing + own.bias), sums])


def reference_loss(network, parameters, features, y, of_squares):
    """By the gate and the regressions of the one model."""
    member = TunedMember(network, parameters, scale=None if network.classes else Scale(*[np.arange(2.0)] * 2))
    view = reference_view(network, parameters, features)
    logs = member.gate.log_weights(rows := RowBlock(y[:, None], covariates=view, predictors=view))
    if network.classes:
        return -logs[y.astype(int), np.arange(len(y))]
    gate, means = np.exp(logs), member.regressions.centres(rows)[..., 0]
    density = (gate * stats.norm.pdf(y, means, np.sqrt(member.regressions.covariances.variances))).sum(axis=0)
    return of_squares * ((gate * means).sum(axis=0) - y) ** 2 / 2 - np.log(density)


def test_terms_encode_as_described():
    design = Network(TERMS, 0).features(np.array([[5.0, 2], [np.nan, 1], [0.25, np.nan]]))
    assert design.places.tolist() == [[0, 2, 5, 6, 8], [0, 3, 4, 5, 9], [0, 2, 4, 5, 10]]
    assert design.values.tolist() == [[1, 3.5, 0.5, 0.5, 1], [1, 1, 0, 0, 1], [1, 1.125, 0.75, 0.25, 1]]


@pytest.mark.parametrize(("classes", "last_scale"), [(0, 0.1), (19, 0.1), (0, -1)])
@pytest.mark.parametrize("target", gx._native.targets())
def test_the_kernels_gradient_is_that_of_the_reference(classes, last_scale, target, monkeypatch):
    monkeypatch.setenv("GAUSSMIX_TARGET", target)
    rng, network = np.random.default_rng(0), Network(TERMS, classes)
    features, size = network.features(np.c_[rng.normal(size=128), rng.integers(0, 3, 128)]), network.ends[-1]
    y = (rng.integers(0, classes, 128) if classes else rng.uniform(-1, 1, 128)).astype(np.float32)
    start, weights = rng.normal(0, 0.15, size).astype(np.float32), rng.random(128, np.float32)
    network.split(start).scales[:] = 0.3, 0.2, 0.4, last_scale
    expected = reference_view(network, start.astype(float), features)
    np.testing.assert_allclose(TunedMember(network, start).view(features).covariates, expected, atol=1e-5)
    # One step leaves a tenth of the gradient in Adam's first moments, and one of the scales three tenths.
    gradient = np.zeros(size)
    for rate, share in (1e-3, 0.1), (-1e-3, 0.3):
        moments, paces = np.zeros((2, size), np.float32), np.ones(features.n_features, np.float32)
        steps = np.arange(128, dtype=np.int32)[None], np.float32([rate])
        how = network.column_of_slot, (0, 0.0, 0.7, -9.0)
        kernel().tune(features, *steps, y, weights, paces, *how, start.copy(), *moments)
        gradient += moments[0] / share
    for part in np.split(np.arange(size), network.ends[:-1]):
        step = np.zeros(size)
        step[part] = 1e-6 * rng.normal(size=len(part))
        up, down = (
            reference_loss(network, start + own, features, y, 0.7) @ weights / 128 for own in (step, -step)
        )
        assert gradient @ step == pytest.approx((up - down) / 2, rel=2e-3, abs=1e-15)


def sales(n, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "idle"])
    table["town"] = rng.choice(["Ayr", "Bude", "Cork"], n)
    return table.assign(y=table.a * table.b + 2 * (table.town == "Ayr") + rng.normal(0, 0.3, n))


@pytest.fixture(scope="module")
def tuned():
    return gx.learn(sales(1200), target="y", effort=0.25)


def test_a_target_is_predicted_nearly_as_well_as_its_law_allows(tuned):
    new = sales(1000, seed=1).set_axis(range(5, 1005))
    found, given = tuned.predict(new.drop(columns="y")), tuned.conditional(["a", "b", "idle", "town"])
    assert (found.name, found.index[0], tuned.targets) == ("y", 5, ("y",))
    assert (found - new.y).std() < 0.37
    np.testing.assert_allclose(
        [tuned.predict(new), tuned.impute(new.assign(y=np.nan)).y], [found] * 2, atol=0.02
    )
    low, high = given.quantile(new, [0.05, 0.95])[:, 0].T
    assert 0.86 < new.y.between(low, high).mean() < 0.94
    assert (given.sample(new, seed=0).y - new.y).std() < 0.55


def test_the_conditional_density_agrees_with_the_quantiles(tuned):
    row, given = sales(1, seed=2), tuned.conditional(["a", "b", "idle", "town"])
    y = np.linspace(*given.quantile(row, [0.1, 0.8]).ravel(), 200)
    assert np.trapezoid(np.exp(given.logpdf(row, {"y": y})), y) == pytest.approx(0.7, abs=1e-3)


def test_any_columns_can_be_given(tuned):
    new = sales(1000, seed=1)
    assert tuned.predict({"town": ["Ayr", "Cork"]}) == pytest.approx([2, 0], abs=0.25)
    for model in tuned, tuned.marginal(["a", "town", "y"]):
        given = model.conditional(["a", "town"])
        low, high = given.quantile(new, [0.05, 0.95])[:, given.numeric.index("y")].T
        assert 0.85 < new.y.between(low, high).mean() < 0.96
    assert tuned.predict(new[["y", "a", "b"]], "town").isin(["Ayr", "Bude", "Cork"]).all()
    with pytest.raises(ValueError, match="no column that tells"):
        tuned.predict(new[["y"]])


def test_a_tuned_model_is_stored_whole_and_summarised(tuned, tmp_path):
    tuned.save(path := tmp_path / "model.json")
    new = sales(20, seed=3)
    for again in gx.load(path), pickle.loads(pickle.dumps(tuned)):
        np.testing.assert_array_equal(again.predict(new), tuned.predict(new))
    figures, matter = (
        line for line in tuned.summary().splitlines() if line.startswith(("Target", "Columns"))
    )
    assert float(figures.split("error is ")[1].split(",")[0]) == pytest.approx(0.33, abs=0.05)
    assert "town" in matter
    assert "idle" not in matter
    assert b"idle" not in pickle.dumps(tuned.marginal(["a", "y"]))


def test_a_class_is_predicted_in_the_users_own_kind_of_column():
    table = sales(600)
    table["y"] = pd.Categorical(np.where(table.a * table.b > 0, "same", "mixed"))
    table["y"] = table.y.cat.add_categories("once").mask(table.index == 0, "once")
    model = gx.learn(table[:400], target="y", effort=0.25)
    assert "once" in model.levels["y"]
    found = model.predict(table[400:])
    assert found.dtype == "category"
    assert (found.astype(str) == table.y[400:].astype(str)).mean() > 0.88
    assert model.predict([{"a": 2.0, "b": 2.0}]) == ["same"]


def test_a_target_must_be_learned_and_a_column_named(learned):
    with pytest.raises(ValueError, match="target 'y' is not among"):
        gx.learn(sales(30), target="y", exclude="y")
    with pytest.raises(ValueError, match="Name the column"):
        learned.predict({"size": [1.0]})


def test_a_target_keeps_what_many_levels_tell_when_a_better_column_is_not_given():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 120, 3000)
    table = pd.DataFrame(
        {"shop": [f"s{i}" for i in shop], "y": rng.normal(0, 20, 120)[shop] + rng.normal(0, 2, 3000)}
    )
    table["tax"] = table.y / 5 + rng.normal(0, 0.2, 3000)
    model, new = gx.learn(table[:2500], target="y", effort=0.5), table[2500:]
    assert (model.predict(new) - new.y).std() < 1.1
    for own in model, model.marginal(["shop", "y"]):
        assert (own.predict(new[["shop"]]) - new.y).std() < 4


def test_a_table_too_small_to_tune_still_says_which_columns_matter():
    table = sales(40).assign(y=lambda own: 3 * own.a + own.y / 10)
    assert "adds: a " in gx.learn(table, target="y").summary()


def test_levels_that_are_numbers_have_moments_quantiles_and_draws():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, 2000)
    table = {
        "x": np.array(["a", "b"])[x],
        "y": np.where(rng.random(2000) < np.where(x, 0.8, 0.2), 10, 0),
        "z": rng.normal(size=2000),
    }
    given, row = (
        gx.learn(table, target="y", effort=0.1).conditional(["x", "z"]),
        {"x": ["b"] * 500, "z": [0.0] * 500},
    )
    assert (given.mean(row)[0, 0], given.std(row)[0, 0]) == pytest.approx((8, 4), abs=0.6)
    assert given.quantile(row, [0.05, 0.5])[0, 0].tolist() == [0, 10]
    assert given.sample(row, seed=0)["y"].mean() == pytest.approx(8, abs=0.8)


def test_the_spread_of_a_nearly_exact_target_agrees_with_its_intervals():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((900, 3)), columns=["a", "b", "c"])
    table["y"] = np.exp(4 * table.a) * (1 + table.b * table.c) + rng.normal(0, 0.02, 900)
    given, new = gx.learn(table[:400], target="y").conditional(["a", "b", "c"]), table[400:]
    low, high = given.quantile(new, stats.norm.cdf([-1.5, 1.5]))[:, 0].T
    assert 0.8 < np.median(3 * given.std(new)[:, 0] / (high - low)) < 2
