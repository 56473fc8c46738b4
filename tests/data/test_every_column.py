"""Any column, in any container, is encoded and decoded to what it was, and is filled in its own type."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import gaussmix as gx
from gaussmix.data import Column, Schema
from gaussmix.data.frames import any_frame
from gaussmix.data.vectors import as_list, as_vector, joined

N = 60
START = pd.Timestamp("2023-03-01")


def among(rng, values):
    return [values[j] for j in rng.permutation(np.arange(N) % len(values))]


def moments(rng, unit, span):
    return START + pd.to_timedelta(rng.integers(0, span, N), unit)


def text(layout, unit="D", span=900):
    return lambda rng: pd.Series(moments(rng, unit, span).strftime(layout))


COLUMNS = {
    "float64": lambda rng: rng.normal(size=N) * 10.0 ** rng.integers(-20, 20),
    "float32": lambda rng: rng.normal(size=N).astype(np.float32),
    "prices": lambda rng: among(rng, [9.99, 19.99, 49.99, 99.99, 129.99]),
    "Float32": lambda rng: pd.array(rng.normal(size=N).round(1), "Float32"),
    "Int8": lambda rng: pd.array(rng.integers(-128, 128, N), "Int8"),
    "UInt16": lambda rng: pd.array(rng.integers(0, 2**16, N), "UInt16"),
    "int32": lambda rng: rng.integers(-(2**31), 2**31, N, np.int32),
    "long codes": lambda rng: pd.array(among(rng, [2**62 + j for j in range(4)]), "Int64"),
    "uint64 codes": lambda rng: pd.array(among(rng, [2**64 - 1 - j for j in range(3)]), "UInt64"),
    "boolean": lambda rng: pd.array(rng.random(N) < 0.5, "boolean"),
    "bool": lambda rng: rng.random(N) < 0.5,
    "text": lambda rng: among(rng, ["02134", "2134", "1.1", "1.10", "NA", "None", " é", "=1+1"]),
    "string": lambda rng: pd.array(among(rng, ["a", "b", "c"]), "string"),
    "mixed": lambda rng: pd.Series(among(rng, [1, 2.5, "3+"]), dtype=object),
    "scale": lambda rng: pd.Categorical(among(rng, ["low", "high"]), ["low", "mid", "high"], ordered=True),
    "falling": lambda rng: pd.Categorical(among(rng, [1, 2, 3]), [5, 4, 3, 2, 1], ordered=True),
    "category": lambda rng: pd.Categorical(among(rng, ["z", "y", "x"])),
    "mixed category": lambda rng: pd.Categorical(among(rng, ["never", 2.0, 3.0, "always"])),
    "intervals": lambda rng: pd.cut(among(rng, [0.2, 0.7, 3.0]), [0, 0.5, 1, 9]),
    "periods": lambda rng: pd.PeriodIndex(among(rng, ["2024-01", "2024-02", "2024-05"]), freq="M"),
    "day periods": lambda rng: moments(rng, "D", 900).to_period("D"),
    "decimals": lambda rng: [Decimal(int(cents)).scaleb(-2) for cents in rng.integers(-999, 99_999, N)],
    "two decimals": lambda rng: among(rng, [Decimal("0.10"), Decimal("12.50")]),
    "arrow decimals": lambda rng: pd.array(
        [Decimal(int(mills)).scaleb(-3) for mills in rng.integers(0, 9999, N)],
        pd.ArrowDtype(pa.decimal128(6, 3)),
    ),
    "arrow ints": lambda rng: pd.array(rng.integers(0, 99, N), pd.ArrowDtype(pa.int16())),
    "uuids": lambda rng: among(rng, [uuid.UUID(int=7**j) for j in (40, 41, 42)]),
    "timestamps": lambda rng: moments(rng, "us", 10**14),
    "nanoseconds": lambda rng: moments(rng, "s", 10**8).as_unit("ns"),
    "one moment": lambda rng: moments(rng, "s", 1),
    "zoned": lambda rng: moments(rng, "h", 9000).tz_localize("UTC").tz_convert("America/New_York"),
    "midnights": lambda rng: moments(rng, "D", 900).tz_localize("Europe/Paris"),
    "dates": lambda rng: moments(rng, "D", 900).date,
    "times": lambda rng: moments(rng, "min", 1440).time,
    "durations": lambda rng: pd.to_timedelta(rng.integers(0, 10**7, N), "ms"),
    "iso days": text("%Y-%m-%d"),
    "iso minutes": text("%Y-%m-%dT%H:%M", "min", 10**6),
    "iso offset": text("%Y-%m-%dT%H:%M:%S+09:00", "s", 10**8),
    "iso fraction": text("%Y-%m-%d %H:%M:%S.%fZ", "us", 10**14),
    "day first": text("%d/%m/%Y"),
    "unpadded": lambda rng: [f"{day.month}/{day.day}/{day.year}" for day in moments(rng, "D", 900)],
    "capitals": lambda rng: text("%d-%b-%Y")(rng).str.upper(),
    "months": lambda rng: moments(rng, "D", 9000).to_period("M").to_timestamp().tz_localize("Europe/Paris"),
    "quarter ends": lambda rng: moments(rng, "D", 9000).to_period("Q").end_time.date,
    "clock": text("%H:%M", "min", 1440),
    "compact": text("%Y%m%dT%H%M%S", "s", 10**8),
    "integer days": lambda rng: pd.array(moments(rng, "D", 900).strftime("%Y%m%d").astype(int), "Int64"),
}
ONLY_PANDAS = ("mixed", "mixed category", "intervals", "periods", "day periods")
CONTAINERS = {
    "pandas": lambda frame: frame,
    "arrow": lambda frame: pa.Table.from_pandas(frame).replace_schema_metadata(),
    "polars": lambda frame: pl.from_arrow(pa.Table.from_pandas(frame)),
    "dicts": lambda frame: [{"c": None if pd.isna(cell) else cell} for cell in frame.c.tolist()],
}


def assert_same(found, expected):
    if isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, check_exact=True)
    elif isinstance(expected, list):
        assert found == expected
    else:
        assert found.schema == expected.schema
        assert pa.table(found).to_pylist() == pa.table(expected).to_pylist()


def inferred(table):
    """The schema, after a trip through a model file."""
    frame = any_frame(table)
    schema, notes = Schema.infer({"c": frame.column(0)}, np.ones(N), {}, frame)
    assert not notes
    column = Column.from_record(json.loads(json.dumps(schema.columns[0].record())))
    assert column == schema.columns[0]
    return Schema((column,), True, schema.source, schema.container)


@pytest.mark.parametrize(
    ("name", "container"),
    [
        (name, container)
        for name in COLUMNS
        for container in CONTAINERS
        if container in ("pandas", "dicts")
        or name not in (*ONLY_PANDAS, *["uuids"] * (container == "polars"))
    ],
)
def test_a_column_comes_back_as_it_went_in(name, container):
    rng = np.random.default_rng(list(CONTAINERS).index(container))
    frame, held = pd.DataFrame({"c": COLUMNS[name](rng)}), CONTAINERS[container]
    schema = inferred(table := held(frame))
    rows, (column,) = schema.encode(table), schema.columns
    assert_same(schema.decode(rows), table)
    if column.step:
        assert_same(
            schema.decode(column.snapped(rows + rng.uniform(-0.4, 0.4, rows.shape) * column.step)), table
        )
    if not isinstance(frame.c.dtype, np.dtype) or frame.c.dtype.kind not in "ib":
        gappy = held(frame.mask(gaps := rng.random((N, 1)) < 0.2))
        assert_array_equal(np.isnan(unknown := schema.encode(gappy)), gaps)
        assert_same(schema.restore(gappy, unknown, rows), table)
        assert_array_equal(schema.encode(schema.decode(unknown)), unknown)


@pytest.mark.parametrize("name", sorted(set(COLUMNS) - set(ONLY_PANDAS)))
def test_every_container_is_read_alike(name):
    frame = pd.DataFrame({"c": COLUMNS[name](np.random.default_rng(0))})
    schema = inferred(frame)
    for container, held in CONTAINERS.items():
        if (name, container) != ("uuids", "polars"):
            assert_array_equal(schema.encode(held(frame)), schema.encode(frame))
    assert_array_equal(schema.encode({"c": frame.c.to_numpy()}), schema.encode(frame))


@pytest.mark.parametrize(
    ("learned", "given", "value", "expected"),
    [
        ("Int8", pl.DataFrame({"c": pl.Series([None, 7], dtype=pl.Int8)}), 399, [399, 7]),
        ("Int8", pd.DataFrame({"c": pd.array([None, 7], "UInt8")}), -3, [-3, 7]),
        ("prices", pa.table({"c": [None, 7]}), 9.99, [9.99, 7]),
        (
            "arrow decimals",
            pa.table({"c": [None, Decimal("1.5")]}),
            12345.5,
            [Decimal("12345.5"), Decimal("1.5")],
        ),
        ("dates", {"c": [None, "1/31/2024"]}, 86_400, ["1/2/1970", "1/31/2024"]),
        ("iso offset", {"c": [None, "2024-01-31T10:00Z"]}, 3600, ["1970-01-01T01:00Z", "2024-01-31T10:00Z"]),
        ("midnights", {"c": [None, dt.date(2024, 1, 1)]}, 86_400, [dt.date(1970, 1, 2), dt.date(2024, 1, 1)]),
        ("bool", {"c": [None, "TRUE"]}, 0, ["FALSE", "TRUE"]),
    ],
)
def test_a_fill_takes_the_form_of_its_neighbours_or_widens_their_type(learned, given, value, expected):
    schema = inferred(pd.DataFrame({"c": COLUMNS[learned](np.random.default_rng(0))}))
    filled = schema.restore(given, schema.encode(given), np.full((2, 1), float(value)))
    assert pa.table(filled)["c"].to_pylist() == expected


@pytest.mark.parametrize("name", COLUMNS)
def test_one_row_of_a_frame_is_read_as_among_many(name):
    frame = pd.DataFrame({"c": COLUMNS[name](np.random.default_rng(0))})
    schema = inferred(frame)
    if not isinstance(frame.c.dtype, np.dtype) or frame.c.dtype.kind not in "ib":
        frame = frame.mask(np.arange(N)[:, None] == 1)
    for table in frame, frame.assign(number=0.5), frame.assign(word="a"):
        assert_array_equal([schema.encode(table[i : i + 1])[0] for i in (0, 1)], schema.encode(frame)[:2])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("cells", "fill"),
    [
        ([Decimal("12345678901234567.89"), None], Decimal("1.67")),
        (pd.array([2**60 + 1, None], "Int64"), 2),
        (pd.array([7, None], "Int64"), pytest.approx(1.666)),
    ],
)
def test_a_fits_fills_change_no_observed_digit(cells, fill, container):
    table = CONTAINERS[container](pd.DataFrame({"c": cells}))
    filled = gx.Gaussian([1.666], [[1]], names=["c"]).impute(table)
    found = pa.Table.from_pylist(filled) if container == "dicts" else pa.table(filled)
    assert found["c"].to_pylist() == [cells[0], fill]


@pytest.mark.parametrize("frequency", ["MS", "QE", "YS-JUL"])
def test_monthly_dates_are_filled_and_drawn_on_their_day(frequency):
    rng, calendar = np.random.default_rng(0), pd.date_range("1950", periods=90, freq=frequency)
    first = rng.integers(30, 50, 200)
    table = pd.DataFrame({"start": calendar[first], "end": calendar[first + rng.integers(1, 4, 200)]})
    table.loc[:9, "start"] = None
    learned = gx.learn(table, effort=0.01)
    for found in learned.impute(table), learned.sample(200, seed=0, gaps=False):
        assert found.isin(calendar.tolist()).all(axis=None)
        assert (found.start < found.end).all()


@pytest.mark.filterwarnings("ignore:Left out 'z'")
def test_complex_numbers_are_left_out_and_true_among_numbers_is_one():
    x = np.arange(30.0) % 7
    table = pd.DataFrame({"x": pd.Series([*x, True], dtype=object), "z": np.arange(31) + 1j})
    learned = gx.learn(table, effort=0.01)
    assert learned.names == ("x",)
    assert learned.logpdf(table)[-1] == learned.logpdf(table)[1]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([pd.Categorical(["a"]), pd.Categorical([None]), pd.Categorical(["b", "a"])], ["a", None, "b", "a"]),
        ([pd.Categorical(["a"]), pa.array(["b", None])], ["a", "b", None]),
        ([np.array([1], np.int8), [None], pl.Series([300, None])], [1, None, 300, None]),
        ([np.ma.masked_equal([1.5, 9], 9), np.array([2], ">f2")], [1.5, None, 2]),
        (
            [np.array(["2024-02"], "M8[M]"), pa.array([dt.date(2024, 3, 5)])],
            [dt.date(2024, 2, 1), dt.date(2024, 3, 5)],
        ),
        ([pl.Series([2**70], dtype=pl.Int128), pl.Series([1], dtype=pl.Object)], [2**70, 1]),
    ],
)
def test_the_chunks_of_a_column_are_joined_in_a_type_that_holds_them(parts, expected):
    assert as_list(joined([as_vector(part, "A column") for part in parts])) == expected
