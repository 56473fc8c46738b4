import json

import numpy as np
import pandas as pd

import gaussmix as gx
from gaussmix.cli import run


def test_covariates_and_predictors_go_through_every_command(capsys):
    fit = "fit penguins.csv -k 2 --columns bill_depth_mm --predictors bill_length_mm --covariates sex --effort 0"
    assert run([*fit.split(), "--json", "-o", "m.json"]) == 0
    printed, model, table = capsys.readouterr(), gx.load("m.json"), pd.read_csv("penguins.csv")
    assert "Left out 11 rows" in printed.err
    assert json.loads(printed.out)["coefficients"] == model.coefficients.tolist()
    whole = table.sex.notna()
    for command, column, expected in (
        ("predict", "log_density", model.logpdf),
        ("condition", "bill_depth_mm_mean", model.conditional([]).mean),
    ):
        assert run([command, "m.json", "penguins.csv", "-o", f"{command}.csv"]) == 0
        found = pd.read_csv(f"{command}.csv", keep_default_na=False, na_values="")[column]
        assert np.allclose(found[whole], np.ravel(expected(table[whole])))
        assert found[~whole].isna().all()
    assert run(["impute", "m.json", "penguins.csv", "--draws", "2", "-o", "drawn.csv"]) == 0
    assert run(["sample", "m.json", "-n", "2", "--given", "sex=male,bill_length_mm=40"]) == 0
    assert run(["plot", "m.json", "penguins.csv", "-o", "lines.png"]) == 0


def test_a_row_that_lacks_a_covariate_gets_no_answer(cli):
    cli(
        "fit penguins.csv -k 2 --exclude year --covariates sex --predictors sex --categorical island -o m.json"
    )
    filled = cli("impute m.json penguins.csv --sd")
    assert "Filled 0 gaps" in filled.err  # the two rows with gaps lack their sex too
    assert "nan" not in filled.out
    cli("condition m.json penguins.csv --target island -o out.csv")
    out = pd.read_csv("out.csv")
    assert out.island_likeliest.isna().equals(out.sex.isna())
    assert "Add --given sex=" in cli("sample m.json", status=1).err
