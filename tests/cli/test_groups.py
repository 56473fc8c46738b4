import json
import warnings
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussmix as gx

LINE = "fit penguins.csv -k 1-2 --columns bill_length_mm,body_mass_g --by species,sex"


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_the_table_and_the_clusters_are_the_librarys(cli, ending):
    result = cli(f"{LINE} --missing NA --table groups.{ending} --clusters rows.{ending}")
    frame, read = pd.read_csv("penguins.csv"), getattr(pd, f"read_{ending}")
    with warnings.catch_warnings(action="ignore", category=gx.InputWarning):
        groups = gx.fit_groups(
            frame, [1, 2], by=["species", "sex"], columns=["bill_length_mm", "body_mass_g"]
        )
        labels, logs = groups.predict(frame), groups.logpdf(frame)
    assert result.out == groups.summary() + "\n"
    assert "Left out 11 of 344 rows" in result.err
    table, rows = read(f"groups.{ending}"), read(f"rows.{ending}")
    assert_allclose(table.bic, [fit.bic for fit in groups.values()])
    assert_allclose(table.body_mass_g_sd_0, [fit.model.covs[0, 1, 1] ** 0.5 for fit in groups.values()])
    assert list(rows) == [*frame, "cluster", "probability", "log_density"]
    assert_array_equal(rows.cluster.fillna(-1), labels)
    assert_allclose(rows.log_density, logs)


def test_json_has_each_model_and_each_reason(cli):
    Path("a.csv").write_text("id,x,n\n=A1,1,1\n=A1,3,3\n\x1b[2J,5,1\n")
    lone, pair = json.loads(cli("fit a.csv -k 1 --by id --weight-column n --json").out)["groups"]
    assert lone["reason"] == "It has only one row."
    assert pair["model"] == {"weights": [1], "means": [[2.5]], "covs": [[[0.75]]]}
    assert "\x1b" not in "".join(vars(cli("fit a.csv -k 1 --by id")).values())
    assert "\n'=A1,2,1," in cli("fit a.csv -k 1 --by id --table -").out


@pytest.mark.parametrize(
    ("line", "message", "status"),
    [
        (f"{LINE} --report r.html", "--report does not go with --by", 2),
        (f"{LINE} --merge auto", "--merge does not go with --by", 2),
        (f"{LINE} -o m.json", "use --table FILE", 2),
        (f"{LINE} --table out.csv --clusters ./out.csv", "a file each", 2),
        (f"{LINE} --clusters penguins.csv", "would overwrite the input", 1),
        ("fit - -k 2 --by a --clusters out.csv", "reads the rows twice", 2),
        ("fit penguins.csv --by species", "--by needs -k", 2),
        ("fit penguins.csv --table out.csv", "need --by", 2),
        ("fit penguins.csv -k 200 --by species --table out.csv", "No group could be fitted", 1),
    ],
)
def test_refusals_write_nothing(cli, line, message, status):
    assert message in cli(line, status=status).err
    assert not Path("out.csv").exists()
