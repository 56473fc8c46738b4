"""A field's columns, or its array, reach the blocks of every kind of source."""

from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gaussmix as gx
from gaussmix.backends.native import NativeBackend
from gaussmix.sources.base import Field
from gaussmix.sources.options import RowOptions

FRAME = pd.DataFrame({"low": [1.0, 2, 3, 4], "a": [5.0, 6, 7, 9], "high": [3.0, 4, 5, 8], "g": list("xyxy")})


class Middle(Field):
    key, option, what = "labels", "middle", "middles"
    columns, makes = ("low", "high"), ("mid",)

    def settle(self, numeric, own, levels):
        self.place = numeric.index("mid")

    def attach(self, rows, cells, start):
        rows.values[:, self.place] = cells.mean(axis=1)
        return replace(rows, bounds=np.ascontiguousarray(cells))


class Given(Field):
    key, option, what, given = "labels", "given", "labels", np.arange(4)

    def attach(self, rows, cells, start):
        return replace(rows, labels=cells)


@pytest.mark.parametrize("kind", ["frame", "chunks", "file", "dask"])
@pytest.mark.parametrize(("columns", "names"), [(None, ("a", "g", "mid")), (["mid", "g", "a"],) * 2])
def test_fields_are_split_off(kind, columns, names, tmp_path):
    FRAME.to_csv(path := tmp_path / "rows.csv", index=False)
    data = {"frame": FRAME, "chunks": [FRAME[:1], FRAME[1:]], "file": path, "dask": dd.from_pandas(FRAME, 2)}
    with RowOptions(columns=columns, categorical="g", intervals=Middle(), labels=Given()).unweighted(
        data[kind]
    ) as source:
        rows = source.take(np.arange(4))
    assert (source.names, source.levels) == (tuple(names), {1: ("x", "y")})
    assert_array_equal(rows.values, FRAME.assign(mid=[2, 3, 4, 6])[[names[0], names[2]]])
    assert_array_equal(rows.bounds, FRAME[["low", "high"]])
    assert_array_equal(rows.codes[:, 0], [0, 1, 0, 1])
    assert_array_equal(rows.labels, np.arange(4))


@pytest.mark.parametrize("option", ["labels", "error_cov"])
def test_a_back_end_without_the_field_refuses_by_name(option, monkeypatch):
    monkeypatch.setattr(NativeBackend, "features", frozenset())
    with pytest.raises(ValueError, match=f"GPU back end does not fit .* leave out {option}="):
        gx.fit(FRAME[["a"]], **{option: FRAME.low})


_RNG = np.random.default_rng(0)
_X = _RNG.normal(size=40)
ROUGH = pd.DataFrame({"low": _X - 1, "high": _X + 1, "a": _RNG.normal(size=40), "g": np.arange(40) % 2})


def test_all_categories_are_the_models_columns():
    options = {"data": ROUGH.drop(columns="a"), "intervals": {"y": ("low", "high")}}
    assert gx.fit(**options, categorical="all").loglik == gx.fit(**options, categorical="g").loglik


def test_columns_without_names_go_by_position_beside_fields():
    named = gx.fit(ROUGH, intervals={"y": ("low", "high")}, categorical="g")
    options = {"data": ROUGH.to_numpy(), "intervals": {"y": (0, 1)}}
    unnamed = gx.fit(**options, categorical=[3])
    for fit in (
        unnamed,
        gx.fit(**options, init=unnamed.model),
        gx.fit(**options, columns=[3, "y", 2], categorical=3),
    ):
        assert fit.loglik == pytest.approx(named.loglik)
    numbered = ROUGH.set_axis([10, 20, 30, 40], axis=1)
    assert gx.fit(numbered, columns=[2], predictors=[0]).loglik == pytest.approx(
        gx.fit(ROUGH, columns="a", predictors="low").loglik
    )


def test_groups_of_a_file_with_categories_leave_out_its_identifier(tmp_path):
    ROUGH[["a", "g"]].assign(id=range(40), kind=list("uuvv") * 10).to_csv(
        path := tmp_path / "t.csv", index=False
    )
    with pytest.warns(gx.InputWarning, match="Left out 'id'"):
        assert gx.fit_groups(path, 1, by="g", categorical="kind")[0].model.names == ("a", "kind")
