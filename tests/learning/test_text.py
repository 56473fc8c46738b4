"""Dates, numbers and levels, as people and spreadsheets write them."""

import unicodedata
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

import gaussmix as gx
from gaussmix.cli import run

DAYS = [datetime(2024, 1, 1) + timedelta(3 * i) for i in range(40)]
X = 3.0 * np.arange(40) + np.random.default_rng(0).normal(size=40).round(1)


def learned(cells, **options):
    return gx.learn({"x": X, "c": cells}, effort=0.01, **options)


def written(layout, days=DAYS):
    return [day.strftime(layout) for day in days]


@pytest.mark.parametrize("layout", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%Y/%m/%d", "%B %d, %Y"])
def test_dates_in_any_form_give_one_model_and_come_back_in_that_form(layout, tmp_path):
    iso = learned(written("%Y-%m-%d"))
    learned(written(layout)).save(tmp_path / "model.json")
    model, rows = gx.load(tmp_path / "model.json"), {"x": X, "c": written(layout)}
    expected = iso.logpdf({"x": X, "c": written("%Y-%m-%d")})
    for found in (model.logpdf(rows), iso.logpdf(rows), model.logpdf(rows | {"c": written("%Y-%m-%d")})):
        np.testing.assert_allclose(found, expected, rtol=1e-12)
    # 4 January alone could be 1 April, but the model knows its column's form.
    np.testing.assert_allclose(model.logpdf({"x": X[1:2], "c": written(layout)[1:2]}), expected[1])
    drawn = [datetime.fromisoformat(text) for text in iso.sample(5, seed=0)["c"]]
    assert list(model.sample(5, seed=0)["c"]) == written(layout, drawn)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (
            [f"0{1 + i % 4}/0{1 + i % 5}/2024" for i in range(40)],
            "'01/01/2024' has the day or the month first",
        ),
        ([*written("%m/%d/%Y")[:-1], "02/31/2024"], "'02/31/2024' is not a date"),
        ([*written("%Y-%m-%d")[:-1], "soon"], "'soon' is not a date"),
        (written("%d/%m/%y"), "'01/01/24' is not a date"),
    ],
)
def test_a_date_is_never_guessed(cells, message):
    with pytest.warns(gx.InputWarning) as heard:
        assert learned(cells).kinds.get("c") != "date"
    assert message in str(heard[-1].message)
    with pytest.raises(ValueError, match=message):
        learned(cells, kinds={"c": "date"})


def test_a_file_is_filled_in_its_own_form(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells = written("%d/%m/%Y")
    pd.DataFrame({"x": X, "c": [*cells[:20], None, *cells[21:]]}).to_csv("t.csv", index=False)
    assert run(["learn", "t.csv", "--effort", "0.1", "-o", "m.json"]) == 0
    assert run(["impute", "m.json", "t.csv", "-o", "out.csv"]) == 0
    filled = pd.read_csv("out.csv").c.tolist()
    assert filled[:20] == cells[:20]
    assert filled[20] in cells[19:22]


def test_numbers_stored_as_text_get_a_note_whose_remedy_works():
    cells = [str(i % 12 / 2) for i in range(40)]
    with pytest.warns(gx.InputWarning, match="stored as text"):
        learned(cells)
    model = learned(cells, kinds={"c": "rounded"})
    assert (model.kinds["c"], model.notes) == ("rounded", ())


@pytest.mark.parametrize("other", ["OAK", "oak.", " oak", "ｏａｋ", "oak\0"])
def test_levels_that_look_alike_get_a_note(other):
    cells = [other, *["oak", "Aa", "AA"] * 13]
    with pytest.warns(gx.InputWarning, match="look alike"):
        (note,) = learned(cells).notes
    assert repr(other) in note
    assert "others" not in note
    assert note in gx.fit(pd.DataFrame({"x": X, "c": cells}), 1, categorical=True).notes


def test_an_accent_matches_however_a_file_stores_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"x": X, "c": ["Rêve", "Île"] * 20})
    frame.to_csv("joined.csv", index=False)
    frame.loc[:9, "c"] = [unicodedata.normalize("NFD", text) for text in frame.c[:10]]
    frame.to_csv("mixed.csv", index=False)
    for model in (gx.fit("mixed.csv", 1, categorical=True).model, gx.learn("mixed.csv", effort=0.01)):
        assert tuple(model.levels["c"]) == ("Rêve", "Île")
        assert model.logpdf(frame).tolist() == model.logpdf(pd.read_csv("joined.csv")).tolist()
        model.save("m.json")
        for name in ("joined", "mixed"):
            assert run(["predict", "m.json", f"{name}.csv", "-o", f"{name}-out.csv"]) == 0
        assert pd.read_csv("joined-out.csv").iloc[:, 2:].equals(pd.read_csv("mixed-out.csv").iloc[:, 2:])


def test_json_lines_under_a_comment_are_not_taken_for_csv(tmp_path):
    (path := tmp_path / "t.jsonl").write_text("// exported today\n" + '{"a": 1, "b": 2}\n' * 5)
    with pytest.raises(ValueError, match="line 1 is not a whole JSON object"):
        gx.learn(path)
