"""Every instruction set against the NumPy reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import ndtr

from gaussmix import _native
from gaussmix.backends import native
from gaussmix.backends.base import float32_suffices
from gaussmix.backends.native import SINGULAR, NativeBackend
from gaussmix.backends.reference import ReferenceBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.stats import Components, Request

REFERENCE = ReferenceBackend()
FORMS = ["diagonal", "tied", "full"]


@pytest.fixture(params=_native.targets(), scope="module")
def backend(request):
    backend = NativeBackend(threads=2)
    backend.target = request.param
    return backend


def problem(n, d, k, form, *, m=1, apart=1.0, missing=0.0, seed=0):
    rng = np.random.default_rng([n, d, k, seed])
    means = rng.normal(size=(m, k, d)) * apart / np.sqrt(d)
    factors = rng.uniform(0.8, 1.25, (m, 1 if form == "tied" else k, d))
    if form != "diagonal":
        above = np.triu(rng.normal(size=(*factors.shape, d)), 1) * 0.3 / np.sqrt(d)
        factors = above + factors[..., None] * np.eye(d)
    rows = means[0, rng.integers(k, size=n)] + rng.normal(size=(n, d))
    rows[rng.random(rows.shape) < missing] = np.nan
    weights = rng.uniform(0, 3, n) * (rng.random(n) > 0.1)
    return (
        rows,
        weights,
        Components(np.log(rng.dirichlet(np.full(k, 5), m)), means, factors, Form.of(factors)),
    )


def assert_same_stats(backend, rows, weights, request, tolerance=1e-12):
    ours, truth = (
        backend.accumulate(RowBlock(rows, weights), request),
        REFERENCE.accumulate(RowBlock(rows, weights), request),
    )
    for name in ("counts", "first", "scatter", "loglik", "log_certainty"):
        expected = getattr(truth, name)
        size = max(np.abs(expected).max(), truth.counts.max())
        assert_allclose(getattr(ours, name), expected, rtol=0, atol=tolerance * size, err_msg=name)


def assert_same_scores(backend, rows, components):
    wanted = {"labels": True, "posterior": True, "fill": True}
    ours, truth = (
        backend.evaluate(RowBlock(rows), components, **wanted),
        REFERENCE.evaluate(RowBlock(rows), components, **wanted),
    )
    for name, value, expected in zip(ours._fields, ours, truth, strict=True):
        assert_allclose(value, expected, rtol=1e-11, atol=1e-12, err_msg=name)


SHAPES = [
    *[(53, d, 3) for d in [*range(1, 20), 31, 33, 65]],
    *[(n, 3, 2) for n in [1, 2, 7, 8, 9, 23, 24, 25, 47, 49, 191, 192, 193, 383, 385, 767, 769, 5003]],
    *[(61, 2, k) for k in [1, 4, 5, 7, 9, 17, 1000]],
    (30, 300, 2),
]


@pytest.mark.parametrize("form", FORMS)
def test_odd_shapes(backend, form):
    for shape in SHAPES:
        rows, weights, components = problem(*shape, form)
        assert_same_stats(backend, rows, weights, Request(components))
        assert_same_scores(backend, rows, components)


@pytest.mark.parametrize("k", [2, 3, 200])
def test_rows_of_weight_one_share_their_logs_with_no_others(backend, k):
    rows, weights, components = problem(500, 2, k, "full", apart=0.1)
    for own in None, np.minimum(np.ceil(weights), 1), np.where(np.arange(500) % 170, 1.0, 0.5):
        assert_same_stats(backend, rows, own, Request(components))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("powers", [[120, 120, 120], [-120, -120, -120], [90, 140, -140]])
def test_pivots_whose_product_is_out_of_range(backend, form, powers):
    rows, _, components = problem(30, 3, 2, form)
    before, scales = backend.evaluate(RowBlock(rows), components).logpdf, 10.0 ** np.array(powers)
    components.means *= scales
    components.factors /= scales if form == "diagonal" else scales[:, None]
    after = backend.evaluate(RowBlock(rows * scales), components).logpdf
    assert_allclose(after, before - np.log(scales).sum(), rtol=1e-13)


@pytest.mark.parametrize("form", FORMS)
def test_float32_lanes(backend, form, monkeypatch):
    monkeypatch.setattr(native, "_FLOAT32_WORK", 0)
    for shape in SHAPES:
        rows, weights, components = problem(*shape, form)
        components.means += 5000.1
        assert float32_suffices(components)
        # A float32 score carries a rounding of 6e-8 times its size, which is about 2d.
        tolerance = 2e-6 + 2e-7 * shape[1]
        assert_same_stats(backend, np.float32(rows + 5000.1), weights, Request(components), tolerance)


@given(
    n=st.integers(0, 450),
    d=st.integers(1, 7),
    k=st.integers(1, 10),
    form=st.sampled_from(FORMS),
    apart=st.sampled_from([1, 12, 300, 1e5]),
    missing=st.sampled_from([0, 0, 0.01, 0.7]),
    mode=st.sampled_from(["plain", "centres", "labels", "absent"]),
)
def test_batches_and_requests(backend, n, d, k, form, apart, missing, mode):
    rows, weights, components = problem(n, d, k, form, m=2, apart=apart, missing=missing)
    components.means[1] = components.means[0, ::-1] + 0.25
    if mode == "absent":
        components.log_weights[1, 1::2] = -np.inf
    labels = np.random.default_rng(0).integers(k, size=(2, n), dtype=np.int32) if mode == "labels" else None
    request = Request(components, components.means + 0.5 if mode == "centres" else None, labels)
    assert_same_stats(backend, rows, weights if n % 2 else None, request, 1e-11)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("n", "d", "k", "missing"), [(420, 5, 9, 0.3), (40, 23, 3, 0.8), (30, 1, 2, 0.5), (99, 9, 1, 0.1)]
)
def test_gaps(backend, form, n, d, k, missing):
    rows, weights, components = problem(n, d, k, form, missing=missing)
    assert_same_stats(backend, rows, weights, Request(components))
    assert_same_scores(backend, rows, components)


@pytest.mark.parametrize("form", FORMS)
def test_separated_clusters_skip_work_without_changing_the_sums(backend, form):
    rows, weights, components = problem(1500, 21, 12, form, apart=14)
    assert_same_stats(backend, rows, weights, Request(components))


def test_tied_scatter_of_rows_far_tighter_than_the_model(backend):
    _, _, components = problem(1, 3, 2, "tied", apart=30)
    rows = np.repeat(components.means[0], 50, axis=0) + np.random.default_rng(0).normal(size=(100, 3)) * 1e-5
    scatters = [each.accumulate(RowBlock(rows), Request(components)).scatter for each in (backend, REFERENCE)]
    assert_allclose(*scatters, rtol=1e-8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_layouts_give_identical_sums(backend, dtype):
    rows, weights, components = problem(500, 5, 3, "full")
    rows = rows.astype(dtype)
    expected = backend.accumulate(RowBlock(rows, weights), Request(components)).scatter
    for view in (
        np.asfortranarray(rows),
        rows[::-1, ::-1].copy()[::-1, ::-1],
        rows.repeat(2, axis=1)[:, ::2],
    ):
        assert_array_equal(backend.accumulate(RowBlock(view, weights), Request(components)).scatter, expected)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("n", "m", "missing"), [(60_000, 1, 0), (9000, 9, 0), (20_000, 2, 0.1)])
def test_any_thread_count_gives_identical_sums(form, n, m, missing):
    rows, weights, components = problem(n, 6, 5, form, m=m, missing=missing)
    one, *others = (
        NativeBackend(t).accumulate(RowBlock(rows, weights), Request(components)) for t in (1, 2, 3, 8)
    )
    for other in others:
        assert_array_equal(other.scatter, one.scatter)
        assert_array_equal(other.loglik, one.loglik)


def test_survey(backend):
    rows, weights, _ = problem(1234, 4, 2, "full", missing=0.4)
    rows = rows * [1, 0, 1e-6, 1] + [1.7e9, 0.1, 0, 0]
    rows[0, 3], weights[0] = 1e9, 0
    ours, truth = backend.survey(RowBlock(rows, weights)), REFERENCE.survey(RowBlock(rows, weights))
    halves = backend.survey(RowBlock(rows[:77], weights[:77])) + backend.survey(
        RowBlock(rows[77:], weights[77:])
    )
    for survey in (ours, halves):
        assert (survey.length, survey.n_rows, survey.n_missing) == (1234, truth.n_rows, truth.n_missing)
        assert_allclose(survey.mean, truth.mean, rtol=1e-12)
        assert_allclose(survey.squares, truth.squares, rtol=1e-7, atol=1e-25)
    rows[900, 2] = -np.inf
    assert (backend.survey(RowBlock(rows[:77])) + backend.survey(RowBlock(rows[77:]))).infinite == (900, 2)


@pytest.mark.parametrize("d", [1, 2, 3, 4, 5, 6, 7, 9, 33, 70])
def test_factorize(backend, d):
    root = np.random.default_rng(d).normal(size=(2, 3, d, 2 * d))
    covs = root @ root.swapaxes(-1, -2)
    factors, status = backend.factorize(covs, np.full(d, 1e-12))
    assert not status.any()
    assert_allclose(factors, np.linalg.inv(np.linalg.cholesky(covs)).swapaxes(-1, -2), rtol=0, atol=1e-12)


def test_factorize_floors_or_refuses_a_singular_covariance(backend):
    covs = Form.FULL.outer(np.array([[[1.0, 2.0]]]))
    assert backend.factorize(covs.copy(), None)[1] == SINGULAR
    factors, status = backend.factorize(covs, np.array([1e-6, 1e-4]))
    assert status == 1
    assert_allclose(Form.FULL.diagonals(factors), [[[1, 100]]])
    assert_allclose(covs, [[[[1, 2], [2, 4.0001]]]])


@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (50, 1, 3), (3001, 5, 7), (400, 33, 20)])
def test_kmeans_ends_at_a_fixed_point(backend, n, d, k):
    rows, weights, _ = problem(n, d, k, "full", apart=4)
    weights += 0.1
    chosen = backend.seed_centres(rows, weights, 0, np.random.default_rng(0).random((k - 1, 3)))
    assert len(set(chosen)) == k
    labels = backend.lloyd(rows, weights, chosen, 1000, 0)
    centres = np.array([np.average(rows[labels == j], 0, weights[labels == j]) for j in range(k)])
    assert_array_equal(labels, np.square(rows[:, None] - centres).sum(axis=2).argmin(axis=1))


def test_kmeans_refills_an_empty_cluster(backend):
    rows = np.array([[0.0], [0.1], [5.0], [9.0]])
    assert len(set(backend.lloyd(rows, None, np.array([0, 0, 2]), 100, 0))) == 3


@pytest.mark.parametrize("n", [1, 5, 24, 25, 1001])
@pytest.mark.parametrize("shared", [False, True])
def test_sums_on_the_line(backend, n, shared):
    rng = np.random.default_rng(n)
    weights, means = rng.dirichlet(np.ones(3), n).T.copy(), rng.normal(size=(3, n))
    sds, x = rng.uniform(1, 1.2, (3, 1 if shared else n)), np.linspace(-32, 9, n)
    passed, tails, density, slope = backend.line_sums(weights, means, sds, x)
    z = (x - means) / sds
    heights = weights * np.exp(-z * z / 2) / sds
    assert_allclose(passed - tails, (weights * ndtr(z)).sum(axis=0), rtol=1e-12)
    assert_allclose(density, heights.sum(axis=0), rtol=1e-12)
    assert_allclose(slope / density, -(heights * z / sds).sum(axis=0) / density, rtol=1e-12, atol=1e-14)


def with_levels(rows, weights, components, sizes, missing=0.2):
    rng, (m, k, _) = np.random.default_rng(len(rows)), components.means.shape
    codes = rng.integers(sizes, size=(len(rows), len(sizes))) + np.cumsum([0, *sizes[:-1]])
    codes[rng.random(codes.shape) < missing] = -1
    logs = np.log(np.concatenate([rng.dirichlet(np.ones(size), (m, k)) for size in sizes], axis=2))
    components.extras = {"levels": logs}
    return RowBlock(rows, weights, codes.astype(np.int32))


@pytest.mark.parametrize("form", [*FORMS, "no numbers"])
@pytest.mark.parametrize(
    ("n", "k", "sizes"), [(1, 1, [1]), (53, 3, [2, 5]), (801, 9, [3, 2, 40]), (61, 17, [2] * 9)]
)
def test_categories(backend, form, n, k, sizes):
    rows, weights, components = problem(
        n, 2, k, form if form in FORMS else "diagonal", m=2, missing=0.3 * (k > 3)
    )
    if form not in FORMS:
        rows, components.means, components.factors = rows[:, :0], np.empty((2, k, 0)), np.empty((2, k, 0))
    block = with_levels(rows, weights, components, sizes)
    if k > 1:
        components.log_weights[0, 1] = components.extras["levels"][0, 0, 0] = -np.inf
    labels = np.random.default_rng(0).integers(k, size=(2, n), dtype=np.int32)
    for request in (Request(components), Request(components, None, labels)):
        ours, truth = backend.accumulate(block, request), REFERENCE.accumulate(block, request)
        for name in ("counts", "first", "scatter", "loglik", "log_certainty"):
            assert_allclose(getattr(ours, name), getattr(truth, name), rtol=1e-11, atol=1e-11, err_msg=name)
        assert_allclose(ours.extras["levels"], truth.extras["levels"], rtol=1e-12, atol=1e-12)
    first, wanted = components.pick([0]), {"labels": True, "posterior": True, "fill": True}
    for ours, truth in zip(
        *(each.evaluate(block, first, **wanted) for each in (backend, REFERENCE)), strict=True
    ):
        assert_allclose(ours, truth, rtol=1e-11, atol=1e-12)


def test_a_gap_in_a_category_is_the_sum_over_its_levels(backend):
    rows, _, components = problem(1, 2, 3, "full")
    block = with_levels(rows.repeat(5, axis=0), None, components, [4, 2])
    block.codes[:] = [[0, 5], [1, 5], [2, 5], [3, 5], [-1, 5]]
    densities = np.exp(backend.evaluate(block, components).logpdf)
    assert_allclose(densities[:4].sum(), densities[4], rtol=1e-13)
    block.codes[0, 0] = 6
    with pytest.raises(ValueError, match="out of range"):
        backend.evaluate(block, components)
