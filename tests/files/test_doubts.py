"""What is assumed is said, what is ambiguous is refused with its place, and each remedy works."""

import ast
import gzip
import io
import re

import numpy as np
import pandas as pd
import pytest

import gaussmix as gx
from gaussmix.sources.files import open_files

BODY = "".join(f"{a},{b}\n" for a, b in [(3, 10), (1, 40), (4, 20), (1, 60), (5, 30), (9, 20), (2, 50)])

DOUBTS = {
    "thousands or decimals": (
        'a,b\n1,"1,234"\n2,"2,500"\n',
        "line 2, column 'b'.*ambiguous",
        {"decimal": "."},
    ),
    "points beside commas": (
        "a;b\n1,5;3.750\n2,5;3.800\n",
        "line 2, column 'b'.*ambiguous",
        {"decimal": ","},
    ),
    "stray word": (f"a,b\n{BODY}7,oops\n", "line 9, column 'b': 'oops'", {"missing": "oops"}),
    "stray word first": (f"a,b\nlost,1\n{BODY}", "line 2, column 'a': 'lost'", {"skip_lines": [2]}),
    "stray word after a title": (f"Title\n\na,b\n{BODY}\n<5,1\n", "line 12, column 'a'", {"exclude": "a"}),
    "repeated header": (f"a,b\n{BODY}a,b\n{BODY}", "line 9, column 'a'", {"skip_lines": [9]}),
    "bare totals": (f"a,b\n{BODY}25,230\n", "line 9, column 'a'.*totals", {"skip_lines": [9]}),
    "totals under a gap": (f"a,b\n{BODY},\n,230\n,\n", "line 10, column 'b'.*totals", {"keep_totals": True}),
    "labelled totals": ("k,a\nTOTAL,3\nx,1\ny,2\n", "line 2, column 'k'.*totals", {"keep_totals": True}),
    "row of means": ("k,a\n" + "x,1\ny,3\n" * 20 + "Mean,2\n", "line 42, column 'k'", {"skip_lines": [42]}),
    "duplicate names": (f"\na,a\n{BODY}", "line 2: columns 0 and 1.*'a'", {"exclude": 1}),
    "long row": (f"a,b\n{BODY}1,2,3\n{BODY}", "line 9 has 3 cells", {"skip_lines": [9]}),
    "cut-off row": (f"a,b\n{BODY}1", "line 9 has 1 cell", {"skip_lines": [9]}),
    "infinity": (f"a,b\n{BODY}1,1e999\n", "line 9, column 'b' is infinite", {"skip_lines": [9]}),
    "open quote": (f'a,b\n{BODY}"1,2\n{BODY}', "line 9: a quote is never closed", {"skip_lines": [9]}),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_a_doubt_is_named_and_its_remedy_works(doubt, read):
    text, message, remedy = DOUBTS[doubt]
    with pytest.raises(ValueError, match=message):
        read(text)
    assert len(read(text, **remedy)[1]) >= 2


@pytest.mark.parametrize(
    ("row", "offered"),
    [
        ("lost,1,x", {"missing", "skip_lines", "exclude"}),
        ("ÉGARÉ,1,x", {"missing", "skip_lines", "exclude"}),
        ('#DIV/0!,1,"two\nlines"', {"missing", "skip_lines", "exclude"}),
        ("about 3,1,x", {"skip_lines", "exclude"}),
        ("Total,230,", {"skip_lines"}),
        ("-,230,Total", {"skip_lines"}),
        ("Mean,33,", {"skip_lines"}),
        ("a,b,c", {"skip_lines"}),
        ("<1,1,x", {"exclude", "censored"}),
        ("<LOD,1,x", {"exclude"}),
        ("5 kg,1,x", {"exclude"}),
        ("-inf,1,x", {"missing"}),
        ('1,2,"two\nlines",4', {"skip_lines"}),
    ],
)
def test_only_sound_remedies_are_offered_and_each_works_as_written(row, offered, read, tmp_path):
    text = "a,b,c\n" + BODY.replace("\n", ",x\n") + f"{row}\n"
    (path := tmp_path / "limits.csv").write_text(text, "utf-8")
    with pytest.raises(ValueError, match="line 9") as refusal:
        read(text)
    remedies = dict(re.findall(r"(\w+)=('.*?'|\[.*?\])", str(refusal.value)))
    assert set(remedies) == offered
    for name, value in remedies.items():
        if name == "censored":
            assert gx.fit(gx.open_files(path, censored=ast.literal_eval(value))).n_rows == 8
            continue
        _, rows, _ = read(text, **{name: ast.literal_eval(value)})
        assert rows[:, -1].tolist() == [10, 40, 20, 60, 30, 20, 50] + [1] * (name != "skip_lines")


def test_a_column_of_text_is_pointed_to_categories(read):
    with pytest.raises(ValueError, match=r"pass categorical='k'\.(\n|$)"):
        read("k,a\nx,1\ny,2\n", columns=["k", "a"])


def test_a_fits_warning_says_where_the_option_goes(tmp_path):
    (path := tmp_path / "t.csv").write_text(BODY)
    with pytest.warns(gx.InputWarning, match=re.escape("open_files(path, header=True)")):
        gx.fit(path)


def test_a_totals_row_is_seen_in_a_column_that_is_left_out(read):
    with pytest.raises(ValueError, match="totals row"):
        read(f"year,b\n{BODY}Total,7\n{BODY}", exclude="year")


def test_the_decimal_mark_settles_thousands(read):
    assert read('a\n"1,234"\n', decimal=".")[1].item() == 1234
    assert read('a\n"1,234"\n', decimal=",")[1].item() == 1.234


def test_a_late_stray_word_is_found_on_its_line(read, out_of_core):
    with pytest.raises(ValueError, match="line 7005, column 'b': 'x'"):
        read('a,b,c\n1,2,"two\nlines"\n\n' + "1,2,t\n" * 7000 + "1,x,t\n")


def test_rare_events_are_not_totals(read):
    assert len(read("a\n" + "0\n" * 20 + "1\n0\n1\n")[1]) == 23


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("a;b\n1,5;2\n", "semicolons.*decimal marks"),
        ("Title\na,b\n1,2\n", "Skipped line 1 above the header: 'Title'"),
        ("a;b\n1.250;2\n", "points as decimal marks"),
        (BODY, "no header"),
        ("a,b,c\n1,x,\n2,y,\n", r"Left out 'b' \(not numeric\). Left out 'c' \(empty\)"),
        (",a\n0,5\n1,3\n", r"Left out 'x0' \(row labels\)"),
        ("n,a\n" + "".join(f"{i},{i % 3}\n" for i in range(1, 9)), "'n', which looks like a row number"),
        ("y,a\n" + "2007,1\n2009,5\n" * 4, "'y', which looks like a year"),
        ("a,b\n1,5 kg\n2,7 kg\n", "line 2, column 'b': '5 kg'"),
        ("a,b\n1,-\n2,-\n3,7\n", "line 2, column 'b': '-'.*missing='-'"),
        ("a,b\n1,2\n".encode("utf-16"), "utf-16"),
    ],
)
def test_assumptions_are_noted(text, note, read):
    assert re.search(note, read(text)[2])


def test_a_clean_file_needs_no_note(read):
    assert read(f"a,b\n{BODY}")[2] == ""


@pytest.mark.parametrize(
    ("text", "options", "names", "first"),
    [
        ("7,8\n1,2\n", {"header": True}, ("7", "8"), [1, 2]),
        ("0,1\n0.5,1.5\n2.5,3.5\n", {"header": False}, None, [0, 1]),
        ("9,9\n9,9\na,b\n1,2\n", {"skip_rows": 2}, ("a", "b"), [1, 2]),
        ("a:b\n1:2\n", {"delimiter": ":"}, ("a", "b"), [1, 2]),
        ("a,b\n-999.0,2\n1,3\n", {"missing": ["-999"]}, ("a", "b"), [np.nan, 2]),
        ("żółć\n1\n".encode("cp1250"), {"encoding": "cp1250"}, ("żółć",), [1]),
        ("a,b,c\n1,2,3\n", {"columns": ["c", 0]}, ("c", "a"), [3, 1]),
        ("1,2,3\n4,6,5\n", {"exclude": 1}, ("x0", "x2"), [1, 3]),
    ],
)
def test_options_override_what_would_be_assumed(text, options, names, first, read):
    found, rows, _ = read(text, **options)
    assert found == names
    np.testing.assert_array_equal(rows[0], first)


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("a,b\n", {}, "no rows"),
        ("a,b\nx,y\nz,w\n", {}, "no numeric column"),
        ("a,b\n1,2\n", {"columns": "c"}, "no column 'c'.*'a', 'b'"),
        ("a,b\n1,x\n", {"columns": "b"}, "line 2, column 'b'"),
        ("a,w\n1,2\n2,-1\n", {"weight_column": "w"}, "line 3, column 'w'.*negative"),
        ("a,w\n1,2\n2,\n", {"weight_column": "w"}, "line 3, column 'w'.*empty"),
        ("a\n1\n", {"encoding": "klingon"}, "no text encoding"),
        ("é\n1\n", {"encoding": "ascii"}, "not valid ascii"),
        (gzip.compress(f"a,b\n{BODY}".encode())[:-9], {}, "cut short"),
        (saved(pd.DataFrame({"a": [1.0]}).to_parquet)[:-9], {}, "cut short"),
        (saved(pd.DataFrame({"a": [1.0]}).to_excel)[:-90], {}, "cut short"),
        (saved(lambda file: np.save(file, np.eye(3)))[:-9], {}, "cut short"),
        (saved(lambda file: np.save(file, np.zeros((2, 2, 2)))), {}, "shape"),
        (saved(lambda file: np.save(file, np.array([[{}]]))), {}, "holds object"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals(content, options, message, read):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_an_endless_line_is_refused(read):
    with pytest.raises(ValueError, match=r"Line 1 .* is longer than"):
        read(gzip.compress(b"1," * 10**7, 1) * 50)


def test_paths_that_hold_no_table(tmp_path):
    for name, message in ("absent.csv", "Cannot read"), ("*.csv", "No file matches"), ("", "no .parquet"):
        with pytest.raises(ValueError, match=message):
            open_files(tmp_path / name)


@pytest.mark.parametrize("negative", ["({})", "{}-"])
@pytest.mark.parametrize("share", [1, 3])
def test_negatives_as_accountants_write_them_are_refused_however_many(negative, share, read):
    cells = [negative.format(i + 0.5) if i % 4 < share else str(i + 0.5) for i in range(40)]
    with pytest.raises(ValueError, match="put a minus in front"):
        read("change,b\n" + "".join(f"{cell},{i % 7}\n" for i, cell in enumerate(cells)))


@pytest.mark.parametrize(
    ("name", "first", "is_date"),
    [
        ("visit_date", 45_300, True),
        ("Date", 45_300.25, True),
        ("Date of birth", 19_600_101, True),
        ("orderDate", 45_300, True),
        ("sales_to_date", 45_300, False),
        ("update", 45_300, False),
        ("salary", 45_300, False),
        ("date", 3, False),
    ],
)
def test_dates_written_as_numbers_are_left_out_as_other_dates_are(name, first, is_date, read):
    content = f"{name},x\n" + "".join(f"{first + i * 7 % 20},{i % 3}.5\n" for i in range(30))
    names, _, notes = read(content)
    assert (names == ("x",)) == ("dates written as numbers" in notes) == is_date
    assert read(content, columns=[name, "x"])[0] == (name, "x")
