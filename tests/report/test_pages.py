"""What a page says is true of the fit."""

import os
import pickle
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import gaussmix as gx
from gaussmix.report import wording

XY = ["x", "y"]


@pytest.mark.filterwarnings("ignore::gaussmix.InputWarning")
def test_a_selection_of_a_file(table, report):
    table.loc[3, XY], table.loc[150, "y"] = np.nan, np.nan
    table.to_csv("table.csv", index=False)
    selection = gx.select("table.csv", k=[1, 2], covariance=["full", "diag"])
    page, model = report(selection, "table.csv"), selection.best.model
    assert page.text("h1") == "2 clusters in table.csv"
    assert [line[:3] for line in page.table("#sizes")] == [["0", "119", "60%"], ["1", "80", "40%"]]
    assert "200 read, and 199 used. 1 left out" in page.text("#read")
    assert "Columns left outkind" in page.text("#read")
    assert page.table("#columns") == [["x", "numbers", "0"], ["y", "numbers", "1"]]
    assert [line.get_text() for line in page.soup.select("#notes li")] == list(selection.best.notes)
    assert [float(line[2].replace(",", "")) for line in page.table("#leaders")] == [
        round(row["bic"], 1) for row in selection.table
    ]
    assert f"({selection.table[1]['bic'] - selection.best.bic:.1f} points)" in page.text("#model")
    averages = {line[0]: [float(cell.split()[0]) for cell in line[1:]] for line in page.table(".averages")}
    np.testing.assert_allclose(averages["y"], [*model.means[:, 1], model.mean[1]], atol=0.005)
    # The header is line 1.
    line, _, column, found, expected, rarity = page.table("#odd")[0]
    assert (line, float(found), rarity) == ("9", table.loc[7, column], "under 1 in a billion")
    assert "line 9 distorts component 0" in page.text("header")
    other = {name: table.loc[7, name] for name in XY if name != column}
    assert float(expected) == pytest.approx(model.condition(other).mean[0], abs=0.05)
    assert {"x", "y", "cluster 1", "number of clusters"} <= page.labels


KINDS = {
    "categories": lambda t: (t, {"categorical": True}),
    "transforms": lambda t: (t[XY], {"transform": {"x": "log", "y": (0, 100)}}),
    "tails": lambda t: (t[XY], {"tails": 4}),
    "noise": lambda t: (t[XY], {"noise": True}),
    "rank": lambda t: (t[XY].assign(z=np.random.default_rng(1).normal(t.x, 0.3)), {"rank": 1}),
    "labels": lambda t: (t.assign(kind=t.kind.where(t.index % 9 == 0)), {"labels": "kind"}),
    "errors": lambda t: (t[XY].assign(ex=0.01, ey=0.01), {"error_cov": ["ex", "ey"]}),
    "intervals": lambda t: (
        t[["x"]].assign(low=t.y - 0.1, high=t.y + 0.1),
        {"intervals": {"y": ("low", "high")}},
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_fit_finds_its_clusters_and_the_odd_row(kind, table, report, request):
    if kind not in ("transforms", "noise"):
        request.getfixturevalue("without_figures")
    data, options = KINDS[kind](table.set_axis(table.index + 1000))
    page = report(gx.fit(data, 2, effort=0.2, **options), data)
    sizes = sorted(int(line[1]) for line in page.table("#sizes"))
    assert sizes == ([1, 80, 119] if kind == "noise" else [80, 120])
    assert page.table("#odd")[0][0] == "1007"
    assert page.table("#odd")[0][2] in XY
    assert "not the rows" not in page.text("header")


def test_one_column_and_one_cluster(report):
    page = report(gx.fit([1.0, 2.0, 3.0, 6.0]), [1.0, 2.0, 3.0, 6.0])
    assert page.text("h1") == "1 cluster in 4 rows"
    assert page.table(".averages") == [["column 0", "3.00 ± 1.87"]]
    assert page.table("#odd")[0] == ["3", "column 0", "6", "3", "1 in 9"]


def test_categories_alone(table, report):
    data = table[["kind"]].assign(a=table.x > 25, b=table.y > 55)
    page = report(gx.fit(data, 2, categorical=True), data)
    assert "mostly kind = far" in page.table("#sizes")[1][-1]
    assert "kind = near" in page.labels


@pytest.mark.usefixtures("without_figures")
def test_sizes_are_sums_of_weights(table, report):
    weights = np.where(table.kind == "far", 3.0, 0.5)
    fit = gx.fit(table[XY], 2, sample_weight=weights)
    with pytest.raises(ValueError, match="Pass it again, as sample_weight="):
        report(fit, table)
    page = report(pickle.loads(pickle.dumps(fit)), table, sample_weight=weights)
    assert [line[1:3] for line in page.table("#sizes")] == [["240", "80%"], ["60", "20%"]]


@pytest.mark.usefixtures("without_figures")
def test_what_may_overturn_the_result_is_at_the_top(table, report):
    fit = replace(gx.fit(table[XY], 2), converged=False)
    with pytest.warns(gx.InputWarning, match="not the rows that were fitted"):
        page = report(fit, table[:150])
    assert "not the rows that were fitted" in page.text("header")
    assert "stopped before it had settled" in page.text("header")


@pytest.mark.usefixtures("without_figures")
def test_a_dask_frame(table, report):
    frame = dd.from_pandas(table, 3)
    page = report(gx.fit(frame, 2, columns=XY), frame)
    assert (page.table("#odd")[0][0], page.text("#read dd .name")) == ("7", "kind")


def test_a_wild_row_does_not_squeeze_the_picture(table, report):
    table.loc[5, "x"] = 1e6
    page = report(gx.fit(table[XY], 2, noise=True), table)
    ticks = [float(text.text) for text in page.figures[0].findall(".//{*}text") if text.text[0].isdigit()]
    assert 15 <= min(ticks) < max(ticks) <= 65
    assert "too far out to be drawn" in page.text("#picture")


def test_a_learned_model(table, report):
    table.loc[150, "y"] = 600.0
    page = report(gx.learn(table, effort=0.1), table)
    # The model itself has made room for the wild cell, and would not find it odd.
    assert page.table("#odd")[0][:3] == ["150", "y", "600"]
    assert page.soup.select_one("#odd tbody tr")["class"] == ["striking"]
    assert page.text(".panels .name") == "x y kind"
    assert {"near", "far", "real", "drawn"} <= page.labels


def test_users_text_stays_text(awkward, read):
    for page in (read(awkward / "fit.html"), read(awkward / "learn.html")):
        assert not page.soup.select("script, img:not([src^='data:']), #columns b")
        assert page.text("h1").endswith("$HOME & 'a' 表.csv")
        for name in ("<script>alert(1)</script>", r"$\frac{a$ & $b_$", "体重 الوزن", r"{{7*7}}\x01\u202e"):
            assert name in page.text("#columns")
        assert not any(figure.findall(".//{*}script") for figure in page.figures)
        assert any(label.endswith("$x$ ]]>") for label in page.labels)
    assert {"<script>alert(1)</script>", r"$\frac{a$ & $b_$", "体重 الوزن"} <= read(
        awkward / "fit.html"
    ).labels


@pytest.mark.usefixtures("without_figures")
def test_a_failed_report_leaves_what_was_there(table, report, tmp_path, monkeypatch):
    fit = gx.fit(table[XY], 2)
    (old := tmp_path / "report.html").write_text("old")
    with pytest.raises(ValueError, match="'y'"):
        report(fit, table[["x"]])

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        report(fit, table)
    assert (list(tmp_path.iterdir()), old.read_text()) == ([old], "old")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("rows", "overwrite the input"),
        ("r.pdf", "must end in .html"),
        ("no/r.html", "no folder"),
        (pd.DataFrame(), "path first"),
    ],
)
@pytest.mark.usefixtures("report")
def test_paths_that_are_refused(table, path, message):
    table[XY].to_csv("rows", index=False)
    with pytest.raises(ValueError, match=message):
        gx.fit("rows", 1).report(path, "rows")


def test_numbers_are_not_rounded_into_claims():
    assert [wording.percent(x) for x in (0, 0.001, 0.5, 0.999, 1)] == ["0%", "<1%", "50%", ">99%", "100%"]
    assert [wording.cell(x) for x in (float(np.float32(39.1)), 1234567890.25, (-np.inf, 85.0))] == [
        "39.1",
        "1234567890.25",
        "below 85",
    ]
    assert wording.estimate(1.518312, 1.5191) == "1.51831"
    assert [wording.number(x, x, 3) for x in (-1234.5, 1.2345e-100, np.inf)] == [
        "−1,234",
        "1.23e−100",
        "undefined",
    ]


def test_regressions_with_a_gap_in_a_predictor(report, table, without_figures):
    table.loc[:4, "x"] = np.nan
    with pytest.warns(gx.InputWarning, match="Left out 5 rows"):
        fit = gx.fit(table, 2, columns="y", predictors="x")
    page = report(fit, table)
    assert "5 left out, with no value, or a gap in the predictors" in page.text("#read")
    term, *slopes = page.table("#predictors")[1]
    assert (term, list(map(float, slopes))) == (
        "y: x",
        pytest.approx(fit.model.coefficients[:, 0, 1], rel=1e-3),
    )
    assert ["±" in cell for cell in page.table(".averages")[0][1:]] == [True, True, False]


def test_many_clusters_get_a_heat_map(report):
    rows = np.random.default_rng(0).normal(size=240) + 30 * (np.arange(240) % 12)
    page = report(gx.fit({"depth": rows}, 12), {"depth": rows})
    assert {"cluster", "11", "depth", "standard deviations from the overall average"} <= page.labels
    assert [len(line) for line in page.table(".averages")] == [6, 5, 5]
