"""Rules are found among slips and gaps, listed, and kept exactly by draws and fills."""

import numpy as np
import pandas as pd
import pytest

import gaussmix as gx


def orders(n, seed=0):
    rng = np.random.default_rng(seed)
    shop, is_joint = rng.integers(0, n // 12, n), rng.random(n) < 0.3
    table = pd.DataFrame({"shop": [f"s{j}" for j in shop], "town": [f"t{j % 6}" for j in shop]})
    table["region"] = [f"r{j % 3}" for j in shop]
    table["quantity"], table["price"] = rng.integers(1, 20, n), rng.lognormal(2, 0.5, n).round(2)
    table["shipping"], table["net"] = rng.uniform(0, 10, n).round(2), (table.quantity * table.price).round(2)
    table["total"] = (table.net + table.shipping).round(2)
    table["start"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 1500, n), "D")
    table["end"] = table.start + pd.to_timedelta(rng.geometric(0.2, n) - 1, "D")
    table["files"] = rng.poisson(4, n) * (rng.random(n) < 0.4)
    table["size"] = np.where(table.files > 0, rng.lognormal(size=n), 0)
    table["kind"], table["second"] = (
        np.where(is_joint, "joint", "single"),
        np.where(is_joint, rng.normal(50, 9, n), np.nan),
    )
    return table


def kept(rows):
    """Whether each row keeps each rule."""
    shop = rows.shop.str[1:].astype(int)
    return pd.DataFrame(
        {
            "town": rows.town == "t" + (shop % 6).astype(str),
            "region": rows.region == "r" + (rows.town.str[1:].astype(int) % 3).astype(str),
            "net": (rows.net - rows.quantity * rows.price).abs() < 0.0051,
            "total": (rows.total - rows.net - rows.shipping).abs() < 1e-9,
            "end": rows.end >= rows.start,
            "size": (rows.files == 0) == (rows["size"] == 0),
        }
    )


@pytest.fixture(scope="module", params=[240, 1200], ids=["by mixtures", "by trees"])
def learned(request):
    table = orders(request.param)
    table.loc[[7, 9], "total"] += [100, -20]
    return gx.learn(table, effort=0.05)


def test_the_summary_lists_the_rules_and_the_rows_that_break_them(learned):
    listed = [line.strip() for line in learned.summary().partition("Rules")[2].splitlines()[1:]]
    assert {
        "net = quantity × price",
        f"total = shipping + net (broken in 2 of {learned.n_rows:,} rows: 7, 9)",
        "shop fixes town",
        "town fixes region",
        "start ≤ end",
        "files is 0 just where size is 0",
        "second is empty just where kind is single",
    } <= set(listed)


def test_draws_keep_them(learned, tmp_path):
    learned.save(tmp_path / "model.json.gz")
    drawn = gx.load(tmp_path / "model.json.gz").sample(1000, seed=0)
    pd.testing.assert_frame_equal(drawn, learned.sample(1000, seed=0))
    assert kept(drawn).drop(columns="town").all(axis=None)
    assert kept(drawn).town.mean() > 0.99  # a shop of under five rows has no look-up
    assert (drawn.second.isna() == (drawn.kind == "single")).all()
    complete = learned.sample(200, seed=0, gaps=False)
    assert complete.notna().all(axis=None)
    assert kept(complete).total.all()


def test_draws_of_a_condition_and_of_a_marginal_keep_them(learned):
    drawn = learned.condition({"region": "r1", "kind": "single"}).sample(200, seed=0)
    assert kept(drawn.assign(region="r1")).drop(columns="town").all(axis=None)
    assert drawn.second.isna().all()
    part = learned.marginal(["total", "second", "net", "shipping"]).sample(500, seed=0)
    np.testing.assert_allclose(part.total, part.net + part.shipping)
    assert part.second.isna().mean() == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize(
    "blank",
    [
        ["total"],
        ["price"],
        ["net", "total"],
        ["shipping", "total", "end"],
        ["shop", "town"],
        ["region", "size", "start"],
        ["files"],
    ],
)
def test_fills_keep_them(learned, blank):
    table = orders(learned.n_rows)[20:80]
    gappy = table.assign(**{name: table[name].where(table.index < 0) for name in blank})
    for filled in learned.impute(gappy), learned.impute(gappy, draws=1, seed=0)[0]:
        assert (kept(filled).mean() > [0.95, *[0.999] * 5]).all()
        if len(blank) == 1 and blank != ["files"]:
            pd.testing.assert_frame_equal(filled[blank], table[blank])


def test_explain_flags_a_row_that_breaks_one(learned):
    row = orders(learned.n_rows).query("kind == 'single'")[:1]
    tails = learned.explain(pd.concat([row, row.assign(total=row.total + 0.01, second=50.0)]))
    assert tails.total.iloc[1] < 3 / learned.n_rows < tails.total.iloc[0]
    assert tails.second.iloc[1] < 0.01


def test_chance_makes_no_rule():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.poisson(rng.uniform(0.05, 3, 8), (60, 8))).add_prefix("n")
    table["who"], table["rare"] = (
        rng.choice(list("abcdefghij"), 60),
        np.where(rng.random(60) < 0.9, np.nan, 1.5 + rng.random(60)),
    )
    assert "Rules" not in gx.learn(table, effort=0.01).summary()


def test_the_report_lists_them(learned, tmp_path):
    learned.report(tmp_path / "report.html", orders(learned.n_rows))
    assert "total = shipping + net" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_zero_tells_the_level_that_goes_with_it():
    rng = np.random.default_rng(0)
    plan = rng.choice(["free", "basic", "full"], 400)
    table = pd.DataFrame({"plan": plan, "fee": np.where(plan == "free", 0, rng.lognormal(0, 1.5, 400))})
    model = gx.learn(table, effort=0.1)
    asked = pd.DataFrame({"plan": None, "fee": [0, 1e-4] * 100})
    for filled in model.impute(asked), *model.impute(asked, draws=2, seed=0):
        assert ((filled.plan == "free") == (asked.fee == 0)).all()
