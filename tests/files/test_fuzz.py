"""Any bytes give a table or a ValueError, and any table that a program writes is read back exactly."""

import contextlib
import csv
import gzip
import io
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gaussmix.errors import InputError

ROUNDS = int(os.environ.get("GAUSSMIX_FUZZ_ROUNDS", 150))
fuzzing = settings(max_examples=ROUNDS, suppress_health_check=list(HealthCheck))

TOKENS = [
    *',,,;;\t|  \n\n\n\r""#.-+e0112\0é\ufeff\x0c\xa0',
    "1.5",
    "2,5",
    "1,234",
    "NA",
    "a",
    "b",
    "Total",
    "inf",
    *("%", "?", "<5", "# ", "1.234", "'", "\\", "@attribute a real\n", "@data\n", "}", '"a":', "[", "null"),
]
STARTS = st.sampled_from(["", "", "", "a,b\n1,2\n", "@relation r\n@attribute b real\n", '{"a":1}\n{"a":'])
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "header": st.booleans(),
        "skip_rows": st.integers(0, 3),
        "skip_lines": st.lists(st.integers(1, 4)),
        "delimiter": st.sampled_from([",", ";", "space", "tab"]),
        "decimal": st.sampled_from(".,"),
        "missing": st.just(["1", "#"]),
        "weight_column": st.just(0),
        "columns": st.just([1]),
    },
)


def survives(read, content, **options):
    with contextlib.suppress(ValueError):
        try:
            names, rows, _ = read(content, **options)
        except ValueError as error:
            # Ours are plain, and say which file they mean.
            assert type(error) in (ValueError, InputError)  # noqa: PT017
            assert "table.csv" in str(error)  # noqa: PT017
            raise
        assert rows.size
        assert not np.isinf(rows).any()
        assert names is None or len(set(names)) == rows.shape[1]


@fuzzing
@given(tokens=st.lists(st.sampled_from(TOKENS), max_size=40), options=OPTIONS, start=STARTS)
def test_any_text(start, tokens, options, read):
    survives(read, start + "".join(tokens), **options)


@fuzzing
@given(content=st.binary(max_size=60))
def test_any_bytes(content, read):
    survives(read, content)


@pytest.mark.parametrize("form", ["csv", "gzip", "parquet", "xlsx", "npy", "records", "jsonl", "zstd", "zip"])
def test_damaged_files(form, read):
    frame, file = pd.DataFrame({"a": [1.5, None, 3, 7], "b": [4, 9, 6, 1], "c": list("wxyz")}), io.BytesIO()
    {
        "csv": lambda: frame.to_csv(file),
        "gzip": lambda: file.write(gzip.compress(frame.to_csv().encode(), mtime=0)),
        "parquet": lambda: frame.to_parquet(file),
        "xlsx": lambda: frame.to_excel(file),
        "jsonl": lambda: frame.to_json(file, orient="records", lines=True),
        "zstd": lambda: file.write(pa.compress(frame.to_csv().encode(), "zstd", asbytes=True)),
        "zip": lambda: frame.to_csv(file, compression="zip"),
        "npy": lambda: np.save(file, frame[["a", "b"]].to_numpy()),
        "records": lambda: np.save(file, frame[["a", "b"]].to_records()),
    }[form]()
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        content = bytearray(file.getvalue())
        for place in rng.integers(len(content), size=rng.integers(1, 4)):
            content[place] = rng.choice([rng.integers(256), content[place] ^ 1, content[place - 1]])
        survives(read, bytes(content if rng.random() < 0.9 else content[: rng.integers(len(content))]))


NUMBERS = st.one_of(st.floats(-1e6, 1e6), st.integers(-99, 9999), st.integers(0, 999).map(lambda n: n / 10))
WORDS = st.text('abé ,;\t"\n|#', max_size=6).map(lambda text: f"w{text}w")


@fuzzing
@given(
    data=st.data(),
    kinds=st.lists(st.sampled_from([NUMBERS, NUMBERS, WORDS]), max_size=4),
    length=st.integers(1, 8),
    delimiter=st.sampled_from(",;\t"),
    ending=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    title=st.sampled_from(["", "Results\n", "Site 4, north; 2021\n\n"]),
)
def test_written_tables_come_back(data, kinds, length, delimiter, ending, quoting, title, read):
    kinds = data.draw(st.permutations([*kinds, NUMBERS, NUMBERS]))
    rows = [[data.draw(kind) for kind in kinds] for _ in range(length)]
    names = [
        data.draw(st.sampled_from(["v{}", "mass {} (g)", "a, b{}"])).format(j) for j in range(len(kinds))
    ]
    file = io.StringIO(newline="")
    csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows([names, *rows])
    numeric = [j for j, kind in enumerate(kinds) if kind is NUMBERS]
    found, values, _ = read(title + file.getvalue(), keep_totals=True)
    assert found == tuple(names[j] for j in numeric)
    assert values.tolist() == [[row[j] for j in numeric] for row in rows]
