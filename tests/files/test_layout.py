"""Comments, titles and rows of headings are told from the table."""

import numpy as np
import pytest

ROWS = np.random.default_rng(0).normal(5, 2, (30, 3)).round(2)
NAMES = ("a", "b", "c")


def lines(delimiter=",", rows=ROWS):
    return [delimiter.join(map(str, row)) for row in rows]


def text(*parts):
    return "".join(f"{line}\n" for part in parts for line in ([part] if isinstance(part, str) else part))


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", " "])
@pytest.mark.parametrize(
    "comment",
    [
        "# a note",
        "#a note",
        "% note",
        "%note",
        "#",
        "%%",
        '# a 5" "nail',
        "# x{0}y{0}z",
        "#1.5{0}2{0}3",
        "# n{0}{0}",
    ],
)
def test_comments_anywhere(comment, delimiter, size, read, request):
    if size == "large":
        request.getfixturevalue("out_of_core")
    comment, body = comment.format(delimiter), lines(delimiter, np.tile(ROWS, (5, 1)))
    header = delimiter.join(NAMES)
    names, rows, notes = read(text(comment, header, comment, body[:140], comment, body[140:], [comment] * 3))
    assert names == NAMES
    np.testing.assert_array_equal(rows, np.tile(ROWS, (5, 1)))
    assert "Skipped comments" in notes


@pytest.mark.parametrize("sign", "#%")
def test_more_comments_than_rows(sign, read):
    prose = [f"{sign} remark number {i}, of many" for i in range(900)]
    names, rows, _ = read(text(prose, "a,b,c", lines(), prose))
    assert names == NAMES
    np.testing.assert_array_equal(rows, ROWS)


@pytest.mark.parametrize(
    ("above", "delimiter", "names"),
    [
        (["# made by hand", "#", "# see the notes for the method"], " ", None),
        (["# made by hand", "# a b c", "# -----"], " ", NAMES),
        (["% a b c"], " ", NAMES),
        (["# a,b,c", "# made by hand"], ",", NAMES),
        (["#,b,c"], ",", ("#", "b", "c")),
        (["% fat,b,c"], ",", ("% fat", "b", "c")),
        (['"# of eggs",b,c'], ",", ("# of eggs", "b", "c")),
        (["'-log10 p,b,c"], ",", ("-log10 p", "b", "c")),
        (['a,b,"mass\n(g)"'], ",", ("a", "b", "mass (g)")),
        (['"long\n\nname",b,c', "mm,g,m/s"], ",", ("long name", "b", "c")),
        (["a,b,c", "How calm?,How tired?,How busy?", ",".join(['"{""ImportId"":""Q""}"'] * 3)], ",", NAMES),
        (["a,b,c", 'Its length,"Its\nmass",Its age'], ",", NAMES),
        (["Its length,Its mass,Its age", "a,b,c"], ",", NAMES),
        (["a,b,c", "float,float,int", "mm,g,s", "---,---,---"], ",", NAMES),
        (["Left,,Right", "x,y,x"], ",", ("Left x", "Left y", "Right x")),
        (["Left,Left,Right", "x,y,x"], ",", ("Left x", "Left y", "Right x")),
        (["Left,,Right", "a,b,c"], ",", NAMES),
    ],
)
def test_the_names_are_found(above, delimiter, names, read):
    found, rows, _ = read(text(above, lines(delimiter)))
    assert found == names
    np.testing.assert_array_equal(rows, ROWS)


def test_pairs_of_integers_under_a_comment_are_two_columns(read):
    assert read("# counts\n1,2\n3,4\n")[1].tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize("label", ["#{}", "#ff00{:02}", "%{}", '"# {}"'])
@pytest.mark.parametrize("every", [1, 7])
def test_rows_may_begin_with_a_sign(label, every, read):
    body = [f"{'x' if i % every else label.format(i)},{line}" for i, line in enumerate(lines())]
    names, rows, _ = read(text("tag,a,b,c", body))
    assert names == NAMES
    np.testing.assert_array_equal(rows, ROWS)


def test_a_signed_label_among_labels_that_look_like_numbers(read):
    assert read("k,a\n%N9,0.5\n+9,1.5\n", columns="a")[1].ravel().tolist() == [0.5, 1.5]


def test_a_line_that_may_be_either_is_used_and_named(read):
    content = text("tag,a,b,c", [f"x,{line}" for line in lines()], "# x,1,2,3")
    _, rows, notes = read(content)
    assert (len(rows), "skip_lines=[32]" in notes) == (31, True)


def test_a_sign_inside_a_quoted_cell_is_no_comment(read):
    _, rows, notes = read('a,t\n1,"x\n# y\n\nz"\n2,w\n')
    assert (rows.ravel().tolist(), "comment" in notes) == ([1, 2], False)
    assert read('t,a,b\n"x\n## y",1,2\n')[1].tolist() == [[1, 2]]


@pytest.mark.parametrize("header", [[], ["a,b,c"]])
def test_gaps_in_the_first_rows(header, read):
    _, rows, _ = read(text(header, "?,?,?", "1.5,?,2.5", "#N/A,0.3,1.1", lines()))
    np.testing.assert_array_equal(rows[:3], [[np.nan] * 3, [1.5, np.nan, 2.5], [np.nan, 0.3, 1.1]])
    np.testing.assert_array_equal(rows[3:], ROWS)


@pytest.mark.parametrize(
    "content",
    [
        text("*,1.5,2.5", lines()),
        text("<5,1.5,2.5", lines()),
        text("lost,1.5,2.5", "1,lost,3", lines()),
        text("a,b,c", "<5,<5,<5", lines()),
        text("a", "#DIV/0!", lines(rows=ROWS[:, :1])),
        text("a", "about 3.7", lines(rows=ROWS[:, :1])),
    ],
    ids=range(6),
)
def test_a_spoilt_first_row_is_refused_and_not_taken_for_a_heading(content, read):
    with pytest.raises(ValueError, match=r"line [12], column"):
        read(content)


@pytest.mark.parametrize("header", [[], ["a\tb\tc"]])
@pytest.mark.parametrize("doubled", [[0], [7, 20], range(0, 30, 3), range(30)])
def test_doubled_tabs(doubled, header, read):
    body = [line.replace("\t", "\t\t", i in doubled) for i, line in enumerate(lines("\t"))]
    np.testing.assert_array_equal(read(text(header, body))[1], ROWS)


def test_two_tabs_in_a_row_of_the_right_length_are_a_gap(read):
    np.testing.assert_array_equal(read(text("a\tb\tc", lines("\t"), "1\t\t3"))[1][-1], [1, np.nan, 3])
