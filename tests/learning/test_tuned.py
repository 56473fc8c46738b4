"""Members that are tuned to a target: the kernel against NumPy, and forecasts against the law of the rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import gaussmix as gx
from gaussmix.learning.terms import Term
from gaussmix.learning.tuned import COMPONENTS, WIDTH, Layout, TunedMember, kernel

TERMS = [
    Term(0, "line", np.array([0.0, 1.0]), np.ones(2)),
    Term(0, "line", np.array([0.0, 2.0]), np.array([1.0, 2.0])),
    Term(0, "hats", np.array([0.0, 1.0, 3.0]), period=3.0),
    Term(1, "codes", np.array([0.0, 2.0])),
]


def reference_outputs(layout, parameters, design):
    """The kernel's pass, in float64."""
    table, dense, scales = layout.split(parameters)
    sizes = np.cumsum(np.array([WIDTH, 1, layout.outputs, layout.outputs]) * WIDTH)
    mixing, bias, head, skip, intercepts = np.split(dense, sizes)
    sums = np.einsum("ns,nsh->nh", design.values * scales[design.term_of_slot], table[design.places])

    def hinge(x):
        return x * (1 + x / np.hypot(1, x)) / 2

    view = hinge(hinge(sums) @ mixing.reshape(WIDTH, -1) + bias)
    return view @ head.reshape(WIDTH, -1) + sums @ skip.reshape(WIDTH, -1) + intercepts


def reference_loss(layout, out, y, of_squares):
    if layout.classes:
        return -special.log_softmax(out[:, : layout.classes], axis=1)[np.arange(len(y)), y.astype(int)]
    logits, means, logs = np.split(out[:, 1:], 3, axis=1)
    gate, means = special.softmax(logits, axis=1), out[:, :1] + means
    density = (gate * stats.norm.pdf(y[:, None], means, np.exp(logs))).sum(axis=1)
    return of_squares * ((gate * means).sum(axis=1) - y) ** 2 / 2 - np.log(density)


def test_terms_encode_as_described():
    design = Layout(TERMS, 0).design(np.array([[5.0, 2], [np.nan, 1], [0.25, np.nan]]))
    assert design.places.tolist() == [[0, 2, 5, 6, 8], [0, 3, 4, 5, 9], [0, 2, 4, 5, 10]]
    assert design.values.tolist() == [[1, 3.5, 0.5, 0.5, 1], [1, 1, 0, 0, 1], [1, 1.125, 0.75, 0.25, 1]]


@pytest.mark.parametrize("classes", [0, 19])
@pytest.mark.parametrize("target", gx._native.targets())
def test_the_kernels_gradient_is_that_of_the_reference(classes, target, monkeypatch):
    monkeypatch.setenv("GAUSSMIX_TARGET", target)
    rng, layout = np.random.default_rng(0), Layout(TERMS, classes)
    design = layout.design(np.c_[rng.normal(size=128), rng.integers(0, 3, 128)])
    y = (rng.integers(0, classes, 128) if classes else rng.uniform(-1, 1, 128)).astype(np.float32)
    start, weights = rng.normal(0, 0.15, layout.size).astype(np.float32), rng.random(128, np.float32)
    assert layout.outputs == (32 if classes else 1 + 3 * COMPONENTS)
    expected = reference_outputs(layout, start.astype(float), design)
    np.testing.assert_allclose(TunedMember(start).outputs(design), expected, atol=1e-5)
    # One step leaves a tenth of the gradient in Adam's first moments, and one of the scales three tenths.
    gradient = np.zeros(layout.size)
    for rate, share in (1e-3, 0.1), (-1e-3, 0.3):
        moments, paces = np.zeros((2, layout.size), np.float32), np.ones(design.n_features, np.float32)
        steps = np.arange(128, dtype=np.int32)[None], np.float32([rate])
        how = layout.column_of_slot, (0, 0.0, 0.7, -9.0)
        kernel().tune(design, *steps, y, weights, paces, *how, start.copy(), *moments)
        gradient += moments[0] / share
    for part in np.split(np.arange(layout.size), [11 * WIDTH, 75 * WIDTH, 76 * WIDTH, -len(TERMS)]):
        step = np.zeros(layout.size)
        step[part] = 1e-6 * rng.normal(size=len(part))
        up, down = (
            reference_loss(layout, reference_outputs(layout, start + own, design), y, 0.7) @ weights / 128
            for own in (step, -step)
        )
        assert gradient @ step == pytest.approx((up - down) / 2, rel=2e-3)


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
