"""The rules for identifiers, codes, bounds, and what a learned model may hold of one row."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gaussmix as gx
from gaussmix.data import Schema
from gaussmix.data.frames import any_frame

pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.InputWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(10, 1, 200).round(2)
DAYS = pd.Timestamp("2023-01-01") + pd.to_timedelta(RNG.integers(0, 900, 200), "D")


def described(table, weights=None, **kinds):
    frame = any_frame(table)
    sample = {name: frame.column(j) for j, name in enumerate(frame.names)}
    schema, notes = Schema.infer(sample, np.ones(frame.n_rows) if weights is None else weights, kinds, frame)
    return {column.name: column for column in schema.columns}, " ".join(notes)


def test_a_fit_leaves_an_identifier_out_unless_it_is_asked_for():
    table = pd.DataFrame({"x": X, "orderId": RNG.permutation(200), "plot_id": np.arange(200) % 7})
    with pytest.warns(gx.InputWarning, match="Left out 'orderId' .identifier."):
        assert gx.fit(table).model.names == ("x", "plot_id")
    assert gx.fit(table, columns=["x", "orderId"]).model.names == ("x", "orderId")
    assert {name: column.kind for name, column in described(table)[0].items()} == {
        "x": "rounded",
        "plot_id": "categorical",
    }


@pytest.mark.parametrize(
    ("cells", "codes"),
    [
        (np.r_[X[:190], [-999] * 10], (-999,)),
        (np.r_[X[:190], [-999.9] * 10].astype(np.float32), (-999.9,)),
        (np.r_[np.arange(185) % 5 + 1, [-9, 98, 99] * 5], (-9, 98, 99)),
        (np.arange(200) % 100, ()),
        (np.r_[X[:100] + 1000, np.zeros(100)], ()),
        (np.r_[X[:20], [999] * 180], ()),
    ],
)
def test_codes_are_nines_far_from_the_amounts(cells, codes):
    columns, notes = described({"c": cells})
    assert (columns["c"].codes, "code" in notes) == (codes, bool(codes))
    assert np.isnan(columns["c"].encode(cells)).sum() == np.isin(cells.astype(float).round(2), codes).sum()


@pytest.mark.parametrize(
    ("code", "usual"), [(-999, X), ("9999-12-31", DAYS.astype(str)), ("1900-01-01", DAYS.astype(str))]
)
def test_a_code_moves_no_fill_and_is_not_filled(code, usual):
    cells = [*[code] * 20, None, *usual[21:]]
    filled = gx.learn(table := {"c": cells, "x": X[::-1]}, effort=0.01).impute(table)["c"]
    assert filled[:20].tolist() == cells[:20]
    assert min(usual) <= filled[20] <= max(usual)


def test_a_fit_names_a_code_that_is_not_the_commonest_value():
    answers = np.where(RNG.random((600, 2)) < 0.02, 99, RNG.integers(1, 6, (600, 2)))
    (note,) = (note for note in gx.fit(answers).notes if note.code == "sentinel")
    assert "The value 99" in note


def test_text_of_one_row_is_not_kept_even_if_the_row_is_repeated():
    table = pd.DataFrame({"x": X, "y": RNG.normal(size=200), "who": ["Ada", *["a", "b"] * 99, "Bo"]})
    for rows in table, pd.concat([table] * 5), pd.concat([table, *[table[:1]] * 9]):
        column = described(rows.astype({"who": "category"}))[0]["who"]
        assert column.levels == column.storage.categories == ("a", "b")
        assert column.novel == pytest.approx(rows.who.isin(["Ada", "Bo"]).mean())


def test_a_row_of_a_table_of_counts_is_many_people():
    assert described({"c": list("abcdef")}, np.full(6, 30.0))[0]["c"].levels == tuple("abcdef")


def test_mostly_lone_values_are_an_identifier_unless_declared():
    table = {"x": X, "email": [f"{j}@example.org" for j in [*range(80), *(80 + np.arange(120) % 20)]]}
    assert "'email' (identifier)" in described(table)[1]
    assert len(described(table, email="categorical")[0]["email"].levels) == 20


def test_a_long_list_of_categories_loses_those_that_no_row_has():
    names = [f"name{j}" for j in range(30)]
    table = pl.DataFrame({"c": pl.Series(names[:4] * 10, dtype=pl.Enum(names))})
    assert described(table)[0]["c"].storage.categories == tuple(names[:4])


@pytest.mark.parametrize(
    "cells", [np.r_[X[1:], 912345.67], np.r_[np.zeros(199), 912345.67], np.r_[X[1:], -912345.67]]
)
def test_no_rows_extreme_is_described(cells):
    assert "12345" not in str(described({"c": cells})[0]["c"].record())


def test_bounds_follow_from_what_the_column_is():
    table = {"day": DAYS[:4].repeat(50), "wait": DAYS - DAYS.min(), "price": X + 0.07}
    columns = described(pd.DataFrame(table).assign(clock=(DAYS + pd.to_timedelta(X.round(1), "h")).time))[0]
    assert {name: (column.low, column.high) for name, column in columns.items()} == {
        "day": (-np.inf, np.inf),
        "wait": (0, np.inf),
        "price": (0.01, np.inf),
        "clock": (0, 86_400 - 360),
    }


def test_a_rare_value_in_a_large_table_is_sampled():
    rare = np.zeros(50_000)
    rare[[30_000, 40_000, 45_000]] = 7.5, 120.25, 33.0
    model = gx.learn({"x": RNG.normal(size=50_000), "rare": rare}, effort=0.01)
    assert model.kinds["rare"] != "constant"
    assert "a random 1,000 of the 50,000 rows" in model.notes[0]
    assert (model.sample(2000, seed=0)["rare"] == 0).mean() > 0.98


def test_limits_among_measurements_are_refused():
    with pytest.raises(ValueError, match="limits such as '<9'"):
        described({"c": np.where(X < 9, "<9", X.round(1).astype(str))})


def test_milliseconds_are_not_taken_for_seconds():
    with pytest.raises(ValueError, match="seconds since 1970"):
        described({"c": DAYS})[0]["c"].encode(np.array([1_672_531_200_000]))


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["1.1", "1.10", "1.2"], ("1.1", "1.10", "1.2")),
        (["0", "1", "2", "3+"], ("0", "1", "2", "3+")),
        (["007", "10"], ("007", "10")),
        (["1", "1.0", "2"], (1, 2)),
        (["0.5", "2"], (0.5, 2)),
    ],
)
def test_a_declared_level_keeps_its_spelling_in_a_file(cells, levels, tmp_path):
    pd.DataFrame({"c": np.resize(cells, 200), "x": X}).to_csv(path := tmp_path / "t.csv", index=False)
    learned = gx.learn(path, kinds={"c": "categorical"}, effort=0.01)
    assert learned.levels["c"] == gx.fit(path, categorical="c").model.levels["c"] == levels


def test_ordered_categories_keep_their_order(tmp_path):
    order = ["never", "often", "always"]
    table = pd.DataFrame({"c": pd.Categorical.from_codes(np.arange(200) % 3, order, ordered=True), "x": X})
    table.to_parquet(path := tmp_path / "t.parquet")
    for data in table, path, [table[:1], table[1:]]:
        assert gx.fit(data, categorical=True).model.levels["c"] == tuple(order)
    assert gx.learn(path, effort=0.01).levels["c"] == tuple(order)


def test_postal_codes_in_a_file_are_no_amounts(tmp_path):
    pd.DataFrame({"c": ["02134", "10001"] * 100, "x": X}).to_csv(path := tmp_path / "t.csv", index=False)
    assert gx.fit(path).model.names == ("x",)
    assert gx.fit(path, categorical=True).model.levels == {"c": ("02134", "10001")}
    assert gx.fit(path, columns="c").model.means[0, 0] == pytest.approx((2134 + 10001) / 2)


@pytest.mark.parametrize("cells", [["a remark"], [12.5], ["one remark", "another"]])
def test_a_nearly_empty_column_holds_no_rows_own_cell(cells):
    assert list(described({"x": X, "c": [*cells, *[None] * (200 - len(cells))]})[0]) == ["x"]


@pytest.mark.parametrize("dtype", [object, str])
def test_text_with_lone_surrogates_is_refused_by_its_column(dtype):
    table = {"x": np.arange(40.0) ** 0.5, "town": np.array(["K\udcf6ln", "Bonn"] * 20, dtype)}
    with pytest.raises(ValueError, match=r"Column 'town' holds '\\udcf6'.*encoding"):
        gx.learn(table)
