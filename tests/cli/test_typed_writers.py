"""Results as SPSS, Stata and Feather files, read back by other libraries."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import gaussmix as gx
from gaussmix.cli import rows

ID = uuid.UUID(int=2**100 + 5)


@pytest.fixture(autouse=True)
def model_of_x(folder):
    gx.Mixture([1], [[5]], [[[1]]], names=["x"]).save("x.json")


@pytest.mark.parametrize("ending", ["sav", "dta", "feather"])
def test_results_from_text(ending, cli, model):
    cli(f"predict model.json penguins.csv -o out.{ending}")
    found = {"sav": pd.read_spss, "dta": pd.read_stata, "feather": pd.read_feather}[ending](f"out.{ending}")
    given = pd.read_csv("penguins.csv")
    np.testing.assert_array_equal(found["body_mass_g"], given["body_mass_g"])
    np.testing.assert_array_equal(found["cluster"], model.predict(given))
    assert found["species"].tolist() == given["species"].tolist()


@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_codes_and_labels_are_carried(ending, cli):
    often = {10: "never", 20: "always", 99: "refused"}
    pyreadstat.write_sav(
        pd.DataFrame({"x": [1, 999, 3.0], "often": [20, 99, 10.0], "sex": [*"fmf"]}),
        "in.sav",
        column_labels={"often": "How often?"},
        variable_value_labels={"often": often, "sex": {"f": "female", "m": "male"}},
        missing_ranges={"often": [99], "x": [999]},
    )
    cli(f"impute x.json in.sav -o out.{ending}")
    found, about = getattr(pyreadstat, f"read_{ending}")(f"out.{ending}", user_missing=True)
    assert (found["x"].tolist(), found["sex"].tolist()) == ([1, 5, 3], [*"fmf"])
    np.testing.assert_array_equal(found["often"].astype(float), [20, 99 if ending == "sav" else np.nan, 10])
    assert about.variable_value_labels["often"] == often
    assert about.column_names_to_labels["often"] == "How often?"
    assert ending == "dta" or about.missing_ranges["often"] == [{"lo": 99, "hi": 99}]


@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_types_and_names_that_the_programs_lack(ending, cli):
    day, moment = dt.date(9999, 12, 31), dt.datetime(2024, 3, 1, 12, 30, 5)
    size = pa.DictionaryArray.from_arrays([1, None], ["small", "large"], ordered=True)
    columns = {
        "x": ([1.0, 2], 1),
        "1st (kg)": ([2**31, None], 2**31),
        "with": ([2**62 + 1, None], str(2**62 + 1)),
        "a b": ([Decimal("0.10"), None], 0.1),
        "a_b": ([True, None], 1),
        "size": (size, 2),
        "day": ([day, None], day),
        "moment": ([moment, None], moment),
        "clock": ([dt.time(23, 59), None], "23:59:00.000000"),
        "id": (pa.array([ID.bytes, None], pa.uuid()), str(ID)),
        "long": (["é" * 3000, None], "é" * 3000),
        "x" * 70: ([-7, None], -7),
    }
    pq.write_table(pa.table({name: cells for name, (cells, _) in columns.items()}), "in.parquet")
    cli(f"impute x.json in.parquet -o out.{ending}")
    found, about = getattr(pyreadstat, f"read_{ending}")(f"out.{ending}", output_format="dict")
    assert [about.column_names_to_labels[name] or name for name in found] == list(columns)
    assert [cells[0] for cells in found.values()] == [first for _, first in columns.values()]
    assert not any(cells[1] for cells in list(found.values())[1:])
    assert about.variable_value_labels == {"size": {1: "small", 2: "large"}}


@pytest.mark.parametrize("ending", ["sav", "dta", "feather"])
def test_no_rows(ending, cli):
    cli(f"sample x.json -n 0 -o out.{ending}")
    assert cli(f"impute x.json out.{ending}").out == "x\n"


def test_feather_keeps_categories_that_differ_between_batches(cli, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_CELLS", 4)
    schema = pa.schema({"x": pa.float64(), "c": pa.dictionary(pa.int32(), pa.string())})
    with pa.ipc.new_stream("in.arrows", schema) as writer:
        for levels in "ba", "cb":
            writer.write_table(pa.table({"x": [1.0, 2], "c": pa.array([*levels]).dictionary_encode()}))
    cli("impute x.json in.arrows -o out.feather")
    found = pd.read_feather("out.feather")["c"]
    assert (found.tolist(), found.cat.categories.tolist()) == ([*"bacb"], [*"bac"])


def test_extension_types_and_times_are_spelt_in_every_format(cli):
    table = pa.Table.from_pandas(
        pd.DataFrame({"x": [1.0], "month": pd.period_range("2024-03", periods=1, freq="M")})
    )
    table = table.append_column("id", pa.array([ID.bytes], pa.uuid()))
    pq.write_table(table.append_column("clock", pa.array([dt.time(7, 5)], pa.time32("s"))), "in.parquet")
    cli("impute x.json in.parquet -o out.xlsx")
    for found in (
        cli("impute x.json in.parquet").out.splitlines()[1].split(","),
        list(json.loads(cli("impute x.json in.parquet --json").out).values()),
        [cell.value for cell in openpyxl.load_workbook("out.xlsx").active[2]],
    ):
        assert (*found[1:3], found[3][:8]) == ("2024-03", str(ID), "07:05:00")
