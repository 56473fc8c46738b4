"""Without a target, every column still gains from levels, codes and the calendar."""

import numpy as np
import pandas as pd
import pytest

import gaussmix as gx


def test_each_column_keeps_what_a_level_a_code_or_the_calendar_tells():
    rng, n = np.random.default_rng(0), 3000
    shop, till = rng.integers(0, 200, n), rng.integers(1, 61, n)
    time = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 24 * 1100, n), "h")
    laws = {
        "trade": rng.normal(0, 10, 200)[shop],
        "tips": rng.normal(0, 10, 61)[till],
        "visits": 20.0 * (time.day_of_week > 4),
        "light": 14 * np.cos(2 * np.pi * time.hour / 24),
        "warmth": 14 * np.cos(2 * np.pi * time.day_of_year / 365),
    }
    table = pd.DataFrame({name: law + rng.normal(size=n) for name, law in laws.items()})
    table = table.assign(shop=[f"s{i}" for i in shop], till=till, time=time)
    table["owner"] = np.where(rng.random(n) < 0.9, rng.integers(0, 12, 200)[shop], rng.integers(0, 12, n))
    model, new = gx.learn(table[:2500], kinds={"owner": "categorical"}, effort=0.25), table[2500:]
    for name in laws:
        assert (model.predict(new, name) - new[name]).std() < 0.3 * new[name].std(), name
    assert (model.predict(new, "owner") == new.owner).mean() > 0.85


@pytest.mark.filterwarnings("ignore:The model has not seen")
def test_each_of_a_thousand_levels_counts():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 1000, 9500)
    table = pd.DataFrame(
        {"shop": [f"s{i}" for i in shop], "trade": rng.normal(rng.normal(0, 10, 1000)[shop])}
    )
    found = gx.learn(table[:9000]).predict(table[9000:], "trade")
    # The noise alone has a median size of 0.67, and the shops' effects one of 6.7.
    assert (found - table.trade[9000:]).abs().median() < 1


def test_a_level_counts_without_the_columns_that_go_with_it():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 150, 2500)
    table = pd.DataFrame(
        {"shop": [f"s{i}" for i in shop], "sales": rng.normal(rng.normal(0, 20, 150)[shop], 2)}
    )
    table["costs"] = table.sales / 2 + rng.normal(rng.normal(0, 5, 150)[shop])
    found = gx.learn(table[:2000], effort=0.5).predict(table[2000:][["shop"]], "sales")
    assert (found - table.sales[2000:]).std() < 4


@pytest.mark.parametrize("seed", range(3))
def test_groups_that_tell_nothing_cost_no_tuning(seed):
    rng, n = np.random.default_rng(seed), 600
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc")).mask(rng.random((n, 3)) < 0.1)
    table["shop"], table["age"] = rng.choice(list("abcdefghijklmnop"), n), rng.integers(18, 70, n)
    table["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, n), "D")
    assert not gx.learn(table, effort=0.1)._scope.ensemble.tuned


def test_effort_lifts_the_cap_on_levels():
    table = {"shop": [f"s{i}" for i in range(80)] * 2, "x": np.arange(160.0) ** 0.5}
    members = [gx.learn(table, effort=effort)._scope.ensemble.members[0] for effort in (0.1, 1.2)]
    assert [member.shares[0].shape[1] for member in members] == [64, 77]
