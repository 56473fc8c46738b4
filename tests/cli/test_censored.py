import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gaussmix as gx


@pytest.fixture
def lab(folder):
    """A file in which most cells of a column are limits, and the same as intervals."""
    age, level = gx.Gaussian([50, 80], [[100, 150], [150, 900]]).sample(200, seed=0).round(1).T
    level[5] = np.nan
    cells = ["<85.5" if x < 85.5 else "> 130" if x > 130 else "" if np.isnan(x) else str(x) for x in level]
    pd.DataFrame({"level": cells, "age": age}).to_csv("lab.csv", index=False)
    low, high = (
        np.where(level < 85.5, np.nan, level.clip(max=130)),
        np.where(level > 130, np.nan, level.clip(85.5)),
    )
    return pd.DataFrame({"level": low, "high": high, "age": age})


INTERVALS = {"level": ("level", "high")}


def test_limits_are_fitted_scored_and_filled(cli, lab):
    assert "--censored level" in cli("fit lab.csv -k 1 --columns level,age", status=1).err
    cli("fit lab.csv -k 1 --censored level -o lab.json")
    model, expected = gx.load("lab.json"), gx.fit(lab, intervals=INTERVALS).model
    assert model.names == ("level", "age")
    assert_allclose(model.covs, expected.covs)
    assert "--censored level" in cli("predict lab.json lab.csv", status=1).err
    for name, read in ("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet):
        cli(f"predict lab.json lab.csv --censored level --overwrite -o {name}")
        assert_allclose(read(name).log_density, model.logpdf(lab, intervals=INTERVALS))
        assert "<85.5" in set(read(name).level)
        cli(f"impute lab.json lab.csv --censored level --sd --overwrite -o {name}")
        assert_allclose(read(name).level, model.impute(lab, intervals=INTERVALS).level)
        assert ((read(name).level_sd == 0) == (lab.level == lab.high)).all()
    cli("impute lab.json lab.csv --censored level --draws 2 -o draws.csv")
    drawn = pd.read_csv("draws.csv").level.to_numpy().reshape(-1, 2).T
    assert not ((drawn < lab.level.to_numpy()) | (drawn > lab.high.to_numpy()) | np.isnan(drawn)).any()


def test_other_spellings_and_formats(folder, lab):
    expected, cells = gx.fit(lab, intervals=INTERVALS).loglik, pd.read_csv("lab.csv")
    cells.to_parquet("lab.parquet")
    text = (folder / "lab.csv").read_text().replace(",", ";").replace(".", ",")
    (folder / "de.csv").write_text(text.replace("<", "≤ ").replace("> 130", "130+"), "utf-8")
    for name in "lab.csv", "lab.parquet", "de.csv":
        with gx.open_files(name, censored="level") as source:
            assert gx.fit(source).loglik == pytest.approx(expected, rel=1e-12)


def test_limits_beside_categories(cli, lab):
    group = np.where(lab.age > 50, "old", "young")
    pd.read_csv("lab.csv").assign(group=group)[["group", "level", "age"]].to_csv("lab.csv", index=False)
    cli("fit lab.csv -k 2 --effort 0 --censored level --categorical auto -o lab.json")
    cli("impute lab.json lab.csv --censored level --sd -o out.csv")
    expected = gx.load("lab.json").impute(lab.assign(group=group), intervals=INTERVALS)
    assert_allclose(pd.read_csv("out.csv").level, expected.level)


def test_refusals(cli, lab):
    with gx.open_files("lab.csv", censored="level") as source, pytest.raises(ValueError, match="no censored"):
        gx.learn(source)
    assert "not among the numeric columns" in cli("fit lab.csv --censored level --columns age", status=1).err
    assert "does not read" in cli("predict model.json penguins.csv --censored year", status=1).err
