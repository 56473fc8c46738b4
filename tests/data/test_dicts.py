"""A list of dicts gives what the same table does as a dict of columns."""

import copy
from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussmix as gx

NAMES = ["height", "mass", "age"]
COV = np.array([[2, 0.5, 0.1], [0.5, 1, 0.2], [0.1, 0.2, 3]])
PLAIN = gx.Mixture([0.3, 0.7], [[0, 0, 0], [4, 4, 4]], [COV, 2 * COV], NAMES)
MIXED = gx.MixedMixture(PLAIN, levels={"job": ["a", "b"]}, probabilities={"job": [[0.9, 0.1], [0.2, 0.8]]})
ROBUST = gx.RobustMixture(PLAIN.weights, PLAIN.means, PLAIN.covs, 4, names=NAMES)
DRAWN = MIXED.sample(60, seed=0)
COLUMNS = {name: DRAWN[name].tolist() for name in DRAWN.dtype.names}
COLUMNS["mass"][3] = COLUMNS["job"][5] = None

pytestmark = pytest.mark.filterwarnings("error::gaussmix.InputWarning")


@pytest.fixture
def rows():
    """The first row's keys are in the columns' order, and the others' in any."""
    rng, keys = np.random.default_rng(0), list(COLUMNS)
    return [
        {key: COLUMNS[key][i] for key in (rng.permutation(keys).tolist() if i else keys)} for i in range(60)
    ]


@pytest.fixture(scope="module")
def learned():
    return gx.learn(COLUMNS, effort=0.1)


@pytest.fixture(params=["gaussian", "mixture", "mixed", "robust", "learned"])
def model(request):
    known = {"gaussian": PLAIN[0], "mixture": PLAIN, "mixed": MIXED, "robust": ROBUST}
    return known.get(request.param) or request.getfixturevalue("learned")


def column(rows, key):
    return [row[key] for row in rows]


def test_every_model_reads_them_and_answers_in_kind(model, rows):
    rows[0] = dict(reversed(rows[0].items())) | {"tags": ["only", "here"]}
    before = copy.deepcopy(rows)
    assert_array_equal(model.logpdf(rows), model.logpdf(COLUMNS))
    assert_array_equal(column(model.explain(rows), "age"), model.explain(COLUMNS)["age"])
    filled, expected = model.impute(rows), model.impute(COLUMNS)
    assert filled[3] == rows[3] | {"mass": expected["mass"][3]}
    assert filled[5] == rows[5] | {"job": expected["job"][5]}
    assert (filled[:3], rows) == (before[:3], before)
    given = model.conditional(["mass", "height"])
    assert_array_equal(given.mean(rows), given.mean(COLUMNS))
    assert_array_equal(given.logpdf(rows, rows), given.logpdf(COLUMNS, COLUMNS))


def test_an_absent_key_is_a_gap_with_a_warning(model, rows):
    del rows[3]["mass"]
    rows[3] = defaultdict(float, rows[3])
    with pytest.warns(gx.InputWarning, match="1 of 60 rows lack the key 'mass'.*Row 3 has"):
        assert_array_equal(model.logpdf(rows), model.logpdf(COLUMNS))
    with pytest.warns(gx.InputWarning):
        assert model.impute(rows)[3]["mass"] == model.impute(COLUMNS)["mass"][3]


@pytest.mark.parametrize("slip", ["hieght", "Height", "height "])
def test_a_misspelt_key_is_refused(model, rows, slip):
    rows[7][slip] = rows[7].pop("height")
    with pytest.raises(ValueError, match=f"Row 7 has the key '{slip}' where others have 'height'"):
        model.logpdf(rows)
    with pytest.raises(ValueError, match="lacks the model's column 'height'"):
        model.logpdf(rows[7:8])


def test_a_fit_refuses_a_misspelt_key_but_not_numbered_ones(rows):
    rows[7]["hieght"] = rows[7].pop("height")
    for verb in (lambda: gx.fit(rows, categorical=True), lambda: gx.learn(rows)):
        with pytest.raises(ValueError, match="Row 7 has the key 'hieght'"):
            verb()
    with pytest.warns(gx.InputWarning, match="lack the key"):
        means = gx.fit([{f"sensor_{i % 2}": i} for i in range(20)], covariance="diag").model.means
    assert_allclose(means, [[9, 10]], atol=1e-3)


def test_fits_read_them(rows, learned):
    for verb in (
        lambda data: gx.fit(data, 2, categorical=True, effort=0).model,
        lambda data: gx.fit(data, columns=["age", "mass"], sample_weight=np.arange(60)).model,
        lambda data: gx.select(data, [1, 2], covariance="diag", columns=NAMES, effort=0).best.model,
        lambda data: gx.Stream(1, columns=NAMES).update(data).model,
    ):
        assert_array_equal(verb(rows).logpdf(COLUMNS), verb(COLUMNS).logpdf(COLUMNS))
    model = gx.learn(rows, effort=0.1)
    assert_array_equal(model.logpdf(COLUMNS), learned.logpdf(COLUMNS))
    assert column(model.sample(4, seed=0), "job") == learned.sample(4, seed=0)["job"].tolist()


def test_chunks_may_be_dicts_of_columns_or_lists_of_dicts(rows):
    halves = slice(30), slice(30, None)
    columns = [{name: COLUMNS[name][half] for name in NAMES} | {"file": "f"} for half in halves]
    for chunks in (columns, [rows[half] for half in halves]):
        assert gx.fit(chunks, columns=NAMES).loglik == pytest.approx(gx.fit(COLUMNS, columns=NAMES).loglik)


def test_errors_and_intervals_go_by_key():
    row, errors = {"age": 1, "mass": 2, "height": 3}, {"mass": 0.5, "age": 0.1, "height": 2}
    assert PLAIN.logpdf([row], error_cov=[errors]) == PLAIN.logpdf([3, 2, 1], error_cov=[2, 0.5, 0.1])
    row, ends = {"low": 0, "high": 1, "mass": 2, "height": 3}, {"age": ("low", "high")}
    assert PLAIN.impute([row], intervals=ends)[0]["age"] == PLAIN.impute(row, intervals=ends)["age"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([{"b": 1, "a": 2}], "columns have no names"),
        ([{1: 1, 0: 2}], "the key 1"),
        ([{"a": 1, "b": 2}, [1, 2]], "Row 1 is a list"),
    ],
)
def test_nothing_is_matched_by_position(data, words):
    with pytest.raises(ValueError, match=words):
        gx.Gaussian([0, 1], np.eye(2)).logpdf(data)
