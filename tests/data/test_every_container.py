"""One table, held in every container and file format, gives every verb and model the same answers."""

import subprocess
import sys
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussmix as gx
from gaussmix.cli import run

N = 80
_RNG = np.random.default_rng(0)
_BIG = np.arange(N) % 2
TABLE = pd.DataFrame(
    {
        "customer_id": _RNG.permutation(N) * 37 + 1000,
        "size": (_RNG.normal(size=N) + 6 * _BIG).round(2),
        "visits": _RNG.poisson(2 + 9 * _BIG).astype(float),
        "zip": np.array(["02134", "10001"], object)[_BIG],
    }
)
for _row, _name in enumerate(["size", "visits", "zip"]):
    TABLE.loc[[3 + _row, 10 + _row], _name] = None
NUMBERS, MODELLED = ["size", "visits"], ["size", "visits", "zip"]
_PLAIN = TABLE.astype(object).where(TABLE.notna(), None)

IN_MEMORY = {
    "pandas": lambda: TABLE,
    "nullable": lambda: TABLE.convert_dtypes(),
    "arrow-backed": lambda: TABLE.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda: _PLAIN,
    "category": lambda: TABLE.astype({"zip": "category"}),
    "polars": lambda: pl.from_pandas(TABLE.convert_dtypes()),
    "enum": lambda: pl.from_pandas(TABLE).cast({"zip": pl.Enum(["02134", "10001"])}),
    "arrow": lambda: pa.Table.from_pandas(TABLE.set_axis(TABLE.index[::-1] ** 2)),
    "records": lambda: TABLE.to_records(index=False),
    "dict": lambda: _PLAIN.to_dict("list"),
    "dicts": lambda: _PLAIN.to_dict("records"),
}
IN_PARTS = {
    "chunks": lambda: [TABLE[:30], pl.from_pandas(TABLE[30:50]), TABLE[50:].iloc[:, ::-1]],
    "dask": lambda: dd.from_pandas(TABLE, 3),
}
FILES = ("csv", "tsv", "parquet", "feather", "jsonl", "xlsx", "sav", "dta")

pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.InputWarning")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    import pyreadstat

    paths = {ending: tmp_path_factory.mktemp("table") / f"t.{ending}" for ending in FILES}
    TABLE.to_csv(paths["csv"], index=False, na_rep="NA")
    TABLE.to_csv(paths["tsv"], index=False, sep="\t")
    TABLE.to_parquet(paths["parquet"])
    TABLE.to_feather(paths["feather"])
    TABLE.to_json(paths["jsonl"], orient="records", lines=True)
    TABLE.to_excel(paths["xlsx"], index=False)
    pyreadstat.write_sav(TABLE.fillna({"zip": ""}), paths["sav"])
    pyreadstat.write_dta(TABLE.fillna({"zip": ""}), paths["dta"])
    return paths


def made_from(data):
    return {
        "mixed": gx.fit(data, 2, categorical=["zip"], effort=0).model,
        "plain": gx.select(data, [2], covariance="diag", columns=NUMBERS, effort=0).best.model,
        "grouped": gx.fit_groups(data, 1, by="zip")["02134"].model,
        "learned": gx.learn(data, effort=0.01),
    }


@pytest.fixture(scope="module")
def models():
    return made_from(TABLE) | {"robust": gx.fit(TABLE, 2, columns=NUMBERS, tails=5, effort=0).model}


@pytest.mark.parametrize("kind", [*IN_MEMORY, *IN_PARTS, *FILES])
def test_every_verb_makes_the_same_model(kind, models, files):
    data = files[kind] if kind in files else (IN_MEMORY | IN_PARTS)[kind]()
    for name, model in made_from(data).items():
        assert (
            model.names == models[name].names == tuple(NUMBERS if name in ("plain", "grouped") else MODELLED)
        )
        assert_allclose(model.logpdf(TABLE), models[name].logpdf(TABLE), rtol=1e-6)


def as_pandas(table):
    return table.to_pandas() if hasattr(table, "to_pandas") else pd.DataFrame(table)


def assert_same_cells(found, expected):
    for name in expected:
        assert [None if pd.isna(cell) else cell for cell in found[name]] == pytest.approx(
            [None if pd.isna(cell) else cell for cell in expected[name]]
        )


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_every_model_answers_in_kind(kind, models):
    table = IN_MEMORY[kind]()
    for model in models.values():
        assert_array_equal(model.logpdf(table), model.logpdf(TABLE))
        given = model.conditional("visits")
        assert_array_equal(given.mean(table), given.mean(TABLE))
        for verb in model.impute, model.explain, lambda X, own=model: own.impute(X, draws=1, seed=0)[0]:
            found = verb(table)
            assert isinstance(table, type(found)) or isinstance(found, type(table))
            assert_same_cells(as_pandas(found), verb(TABLE))
    before, after = as_pandas(table), as_pandas(models["learned"].impute(table))
    assert kind in ("dict", "dicts", "polars") or after.dtypes.equals(before.dtypes)


def test_arrays_and_single_rows_go_by_position_and_label(models):
    for model in models.values():
        own, expected = TABLE[list(model.names)], model.impute(TABLE)[list(model.names)]
        assert_same_cells(pd.DataFrame(model.impute(own.to_numpy()), columns=own.columns), expected)
        row = model.impute(own.iloc[3])
        assert (row.name, row.tolist()) == (3, pytest.approx(expected.iloc[3].tolist()))


@pytest.mark.parametrize("ending", FILES)
def test_every_command_fills_every_format(ending, models, files, tmp_path):
    for name in "mixed", "learned":
        models[name].save(saved := tmp_path / f"{name}.json")
        out = tmp_path / f"{name}.parquet"
        assert run(["impute", str(saved), str(files[ending]), "-o", str(out)]) == 0
        assert_same_cells(pd.read_parquet(out), models[name].impute(TABLE))


def test_numpy_is_not_copied_and_needs_no_arrow():
    code = """
import sys, numpy as np, gaussmix as gx
from gaussmix.sources.options import RowOptions
x = np.random.default_rng(0).normal(size=(50, 2))
x[0, 0] = np.nan
with RowOptions().unweighted(x) as source:
    assert source.rows.values is x
labelled = np.rec.fromarrays([x[:, 0], np.array(["a", "b"] * 25)], names="x,c")
mixed = gx.fit(labelled, categorical=True).model
for model, rows in (gx.fit(x).model, x), (gx.learn(x, effort=0.01), x), (mixed, labelled):
    model.impute(rows), model.explain(rows), model.sample(3)
assert "pyarrow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_command_fills_decimals_as_the_library_does(tmp_path):
    table = pa.table({"a": pa.array([Decimal("1.5"), None], pa.decimal128(2, 1)), "b": [1, 300.14]})
    (model := gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]], names=["a", "b"])).save(saved := tmp_path / "m.json")
    pq.write_table(table, path := tmp_path / "t.parquet")
    out = tmp_path / "out.parquet"
    assert run(["impute", str(saved), str(path), "-o", str(out)]) == 0
    for filled in pq.read_table(out), model.impute(table):
        assert filled["a"].to_pylist() == [Decimal("1.5"), Decimal("150.1")]


@pytest.mark.parametrize("ending", FILES)
def test_a_learned_model_reads_a_path_as_it_does_the_table(ending, models, files):
    assert_array_equal(models["learned"].logpdf(files[ending]), models["learned"].logpdf(TABLE))
    assert_same_cells(as_pandas(models["learned"].impute(files[ending])), models["learned"].impute(TABLE))


def test_a_column_chosen_by_position_may_share_its_name_with_one_left_out():
    rows = np.random.default_rng(0).normal(size=(30, 3))
    model = gx.fit(pd.DataFrame(rows, columns=["a", "b", "b"]), 1, columns=[0, 2]).model
    assert model.names == ("a", "b")
    assert model.means[0] == pytest.approx(rows[:, [0, 2]].mean(axis=0))


def test_columns_chosen_by_name_are_not_guessed_in_a_later_chunk_without_names():
    rows = np.random.default_rng(0).normal(size=(30, 2))
    with pytest.raises(ValueError, match="Chunk 1: There is no column 'b'"):
        gx.fit([pd.DataFrame(rows, columns=["a", "b"]), rows], 1, columns=["b", "a"])
