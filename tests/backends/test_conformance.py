"""Every rule, in every form, on every kind of row, takes the same steps on every back end.

A new feature joins by adding a line to one of the four tables.
"""

from dataclasses import astuple, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gaussmix import _native
from gaussmix.backends.native import NativeBackend
from gaussmix.backends.reference import ReferenceBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.batch import join, pick
from gaussmix.engine.loop import from_partition, run
from gaussmix.engine.rules.categories import Categories, WithCategories
from gaussmix.engine.rules.designs import WithGate, WithSlopes
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.engine.rules.loadings import WithLoadings
from gaussmix.engine.rules.prior import Conjugate
from gaussmix.engine.rules.robust import Robust
from gaussmix.engine.rules.steady import Steadied, Steadying
from gaussmix.engine.rules.variational import VariationalBayes
from gaussmix.models import Noise
from gaussmix.models.design import Terms
from gaussmix.sources.base import ArraySource, RangeSource
from gaussmix.sources.chunks import RereadSource
from gaussmix.sources.designs import Inputs

N, D, K = 90, 3, 3
REGULARISER = Regulariser.adding(0.0, D, NativeBackend())
RNG = np.random.default_rng(0)
LABELS = np.arange(N, dtype=np.int32) % K
PLAIN = RowBlock(RNG.normal(size=(N, D)) + 1.5 * np.eye(K, D)[LABELS])
WEIGHTS = RNG.uniform(0.5, 2, N) * (RNG.random(N) > 0.1)
GAPS = RNG.random((N, D)) < 0.15
GAPS[:2] = True
LEVELS = {3: "ab", 4: "xyz"}
CODES = np.stack([RNG.integers(2, size=N), 2 + (LABELS + (RNG.random(N) < 0.3)) % 3], axis=1).astype(np.int32)
CODES[RNG.random(CODES.shape) < 0.15] = CODES[0] = -1
ROOTS = 0.3 * RNG.normal(size=(N, D, D))
ROUGH = RNG.random((N, D)) < 0.03
ROUGH[5] = True
BOUNDS = np.dstack(
    [np.where(ROUGH, np.arange(D), -1), np.floor(PLAIN.values), np.where(GAPS, np.inf, np.ceil(PLAIN.values))]
)
INPUTS = 5 + RNG.normal(size=(N, 5)) + 0.3 * LABELS[:, None]


def prior(form):
    scale = np.ones((1, 1, D)) if form is Form.DIAGONAL else np.eye(D)[None, None]
    return Conjugate(0.1, D + 2.0, np.zeros(D), scale, False)


def native(target):
    backend = NativeBackend()
    backend.target = target
    return backend


RULES = {
    "likelihood": lambda family: MaximumLikelihood(family, REGULARISER),
    "prior": lambda family: MaximumLikelihood(family, REGULARISER, prior(family.form)),
    "steadied": lambda family: Steadied(
        MaximumLikelihood(family, REGULARISER),
        Steadying(np.full(D, 0.1), 6.0, 0.0, 3.0, prior(family.form).scale),
    ),
    "variational": lambda family: VariationalBayes(family, REGULARISER, prior(family.form), 1.0, N),
}
FORMS = {"diagonal": "VVI", "tied": "EEE", "full": "VVV"}
FIELDS = {
    "values": PLAIN,
    "weights": replace(PLAIN, weights=WEIGHTS),
    "gaps": replace(PLAIN, values=np.where(GAPS, np.nan, PLAIN.values)),
    "float32 by columns": replace(PLAIN, values=np.asfortranarray(PLAIN.values, np.float32)),
    "weightless extremes": RowBlock(
        np.where(WEIGHTS[:, None] > 0, PLAIN.values, [1e300, np.nan, np.inf]), WEIGHTS
    ),
    "labels": replace(PLAIN, labels=np.where(np.arange(N) % 4, -1, LABELS)),
    "variances": replace(PLAIN, errors=np.square(ROOTS[:, 0])),
    "error matrices, gaps and weights": RowBlock(
        np.where(GAPS, np.nan, PLAIN.values), WEIGHTS, CODES, errors=ROOTS @ ROOTS.swapaxes(1, 2)
    ),
    "intervals": RowBlock(np.where(GAPS & ~ROUGH, np.nan, PLAIN.values), WEIGHTS, bounds=BOUNDS),
    "categories": replace(PLAIN, codes=CODES),
    "all at once": RowBlock(np.where(GAPS, np.nan, PLAIN.values), WEIGHTS, CODES),
}
BACKENDS = {target: native(target) for target in _native.targets()}


class Cut(RereadSource):
    def __init__(self, rows, backend, size):
        self.rows, self.backend, self.size = rows, backend, size
        self.levels = {} if rows.codes is None else LEVELS
        if rows.predictors is not None:
            self.fields = {"predictors": Inputs("predictors", [])}
            self.fields["predictors"].terms = terms(rows.predictors)

    def chunks(self):
        return (self.rows[start : start + self.size] for start in range(0, N, self.size))


def steps(source, rule, start, count):
    """The last state, and the objectives on the way. Four steps include leaps."""
    ran = run(source, rule, start, max_iter=count, accelerate=True)
    return ran.state, ran.history.T


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = tuple(found.values()), tuple(expected.values())
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-10)
    else:
        assert found is expected


@pytest.mark.parametrize("fields", FIELDS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("rule", RULES)
def test_conformance(rule, form, fields):
    check_conformance(RULES[rule](Family.named(FORMS[form], D)), FIELDS[fields])


@pytest.mark.parametrize("fields", sorted(FIELDS.keys() - {"values", "categories"}))
@pytest.mark.parametrize(("rule", "rank"), [("likelihood", 1), ("steadied", 2)])
def test_conformance_with_loadings(rule, rank, fields):
    check_conformance(WithLoadings(RULES[rule](Family.named("VVI", D)), rank), FIELDS[fields])


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("fields", ["gaps", "labels", "variances", "intervals", "all at once"])
def test_conformance_with_tails_and_noise(fields, rank):
    rows, rule = FIELDS[fields], RULES["steadied"](Family.named("VVI" if rank else "VVV", D))
    levels = np.empty(0) if rows.codes is None else np.array([0.5, 0.5, 0.2, 0.3, 0.5])
    tails = "t" if rows.errors is None and rows.bounds is None else None
    noise = Noise(np.zeros(D), np.full(D, 9.0), 0.0, levels)
    check_conformance(Robust(WithLoadings(rule, rank) if rank else rule, tails, noise), rows, scored=False)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fields", ["values", "labels", "intervals", "all at once"])
def test_conformance_with_a_gate_and_slopes(fields, form):
    rows = replace(FIELDS[fields], covariates=INPUTS, predictors=INPUTS[:, 1:].copy())
    rule = RULES["steadied"](Family.named(FORMS[form], D))
    rule = Robust(rule, "t", None) if fields == "all at once" else rule
    check_conformance(WithGate(WithSlopes(rule, terms(rows.predictors)), terms(INPUTS), 0.02), rows)


@pytest.mark.parametrize(("fields", "rank"), [("variances", 0), ("gaps", 0), ("gaps", 1)])
def test_conformance_with_a_gate_and_noise(fields, rank):
    rule = RULES["steadied"](Family.named("VVI", D))
    rule = Robust(
        WithLoadings(rule, rank) if rank else rule,
        None,
        Noise(np.zeros(D), np.full(D, 9.0), 0.0, np.empty(0)),
    )
    check_conformance(
        WithGate(rule, terms(INPUTS), 0.02), replace(FIELDS[fields], covariates=INPUTS), scored=False
    )


def terms(cells):
    return Terms(None, cells.mean(axis=0), np.ptp(cells, axis=0), np.cov(cells.T))


def check_conformance(rule, rows, scored=True):
    labels = np.stack([LABELS, np.where(np.arange(N) < 30, 0, LABELS)])
    reference = Cut(rows, ReferenceBackend(), N)
    if reference.levels:
        rule = WithCategories(rule, Categories(LEVELS, reference.survey.levels), 0.1)
    start = from_partition(reference, rule, labels, K)
    expected, objectives = steps(reference, rule, start, 4)
    assert expected.estimate.form is rule.form
    assert (np.diff(objectives, axis=0) > -1e-9).all()
    assert (objectives[-1] > objectives[0]).all()
    scores = reference.backend.evaluate(
        rows[rows.used], pick(expected.estimate, [0]).components, posterior=True
    )
    if scored:
        assert_allclose(rows.frequencies[rows.used] @ scores.logpdf, expected.loglik[0])

    for backend in BACKENDS.values():
        # Neither the cutting of the rows nor the other models of a batch may matter.
        source = Cut(rows, backend, 37)
        assert_same(from_partition(source, rule, labels, K), start)
        assert_same(join([steps(source, rule, pick(start, [m]), 4)[0] for m in range(2)]), expected)
        found = backend.evaluate(rows[rows.used], pick(expected.estimate, [0]).components, posterior=True)
        assert_same(tuple(found), tuple(scores))


@pytest.mark.parametrize("fields", FIELDS)
@pytest.mark.parametrize("form", FORMS)
def test_a_model_with_its_own_rows_steps_as_if_they_were_all(form, fields):
    rows, rule = FIELDS[fields], RULES["likelihood"](Family.named(FORMS[form], D))
    whole = Cut(rows, ReferenceBackend(), N)
    if whole.levels:
        rule = WithCategories(rule, Categories(LEVELS, whole.survey.levels), 0.1)
    start, ranges = from_partition(whole, rule, LABELS[None], K), np.array([[41, N], [0, 50], [7, 88]])
    alone = [steps(ArraySource(rows[a:b]), rule, start, 4)[0] for a, b in ranges]
    for backend in (whole.backend, *BACKENDS.values()):
        assert_same(steps(RangeSource(rows, ranges, backend), rule, join([start] * 3), 4)[0], join(alone))


@pytest.mark.parametrize("fields", ["values", "weights", "gaps", "float32 by columns"])
def test_ranges_are_surveyed_cut_and_scored_as_the_reference_does(fields):
    rows, ranges = FIELDS[fields], np.array([[0, 40], [45, N]])
    rule, reference = (
        RULES["likelihood"](Family.named("VVV", D)),
        RangeSource(rows, ranges, ReferenceBackend()),
    )
    start = from_partition(reference, rule, LABELS[None], K)
    scores = reference.backend.evaluate_ranges(rows, start.components, ranges)
    assert (scores.labels[40:45] == -1).all()
    for backend in BACKENDS.values():
        source = RangeSource(rows, ranges, backend)
        assert_same(astuple(source.survey), astuple(reference.survey))
        assert_same(from_partition(source, rule, LABELS[None], K), start)
        assert_same(tuple(backend.evaluate_ranges(rows, start.components, ranges)), tuple(scores))


@pytest.mark.parametrize("ranges", [[[0, N + 1]], [[-1, 5]], [[9, 3]]])
def test_the_kernel_refuses_a_range_outside_the_rows(ranges):
    with pytest.raises(ValueError, match="outside the rows"):
        NativeBackend().survey_ranges(PLAIN, np.array(ranges))
