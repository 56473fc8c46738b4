"""The GPU back end against the reference one, on a GPU or under Triton's interpreter."""

import numpy as np
import pytest

from gaussmix.backends.base import float32_suffices
from gaussmix.backends.reference import ReferenceBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.stats import Components, Request

# The interpreter computes masked lanes in NumPy, which warns about them.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")

REFERENCE = ReferenceBackend()
FORMS = ["diagonal", "tied", "full"]
TOLERANCE = {np.float64: 1e-12, np.float32: 5e-6}


def problem(n, d, k, form, dtype=np.float64, *, m=1, offset=0.0, gaps=0.0):
    rng = np.random.default_rng([n, d, k])
    means = offset + rng.normal(size=(m, k, d)) * 2 / np.sqrt(d)
    rows = (means[0, rng.integers(k, size=n)] + rng.normal(size=(n, d))).astype(dtype)
    rows[rng.random(rows.shape) < gaps] = np.nan
    factors = np.exp(rng.normal(size=(m, 1 if form == "tied" else k, d)) / (2 + d))
    if form != "diagonal":
        factors = factors[..., None] * np.eye(d) + np.triu(rng.normal(size=(*factors.shape, d)), 1) / (2 + d)
    weights = rng.random(n) * 3 * (rng.random(n) > 0.1)
    return (
        rows,
        weights,
        Components(np.log(rng.dirichlet(np.full(k, 5), size=m)), means, factors, Form.of(factors)),
    )


def assert_close(actual, expected, tolerance):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(
        actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1e-300)
    )


def check_stats(backend, rows, weights, request, tolerance):
    actual, expected = (
        backend.accumulate(RowBlock(rows, weights), request),
        REFERENCE.accumulate(RowBlock(rows, weights), request),
    )
    for name in ("centres", "counts", "first", "scatter", "loglik", "log_certainty"):
        assert_close(getattr(actual, name), getattr(expected, name), tolerance)
    if actual.scatter.ndim == 4:
        np.testing.assert_array_equal(actual.scatter, actual.scatter.swapaxes(2, 3))


def check_scores(backend, rows, components, tolerance):
    everything = {"labels": True, "posterior": True, "fill": True}
    expected = REFERENCE.evaluate(RowBlock(rows), components, **everything)
    for actual, wanted in zip(
        backend.evaluate(RowBlock(rows), components, **everything), expected, strict=True
    ):
        assert_close(actual, wanted, tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", ["diagonal", "full"])
@pytest.mark.parametrize(
    ("n", "d", "k"),
    [(1, 1, 1), (530, 3, 5), (67, 16, 2), (131, 17, 6), (90, 32, 3), (70, 47, 2), (50, 70, 3)],
)
def test_gpu_agrees_over_odd_shapes(backend, n, d, k, form, dtype):
    rows, weights, components = problem(n, d, k, form, dtype)
    assert float32_suffices(components)
    check_stats(backend, rows, weights if d % 2 and n > 1 else None, Request(components), TOLERANCE[dtype])
    check_scores(backend, rows, components, TOLERANCE[dtype] * (1 + d / 8))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float32, 5000.0), (np.float64, 1.7e9)])
def test_gpu_loses_nothing_to_an_offset(backend, form, dtype, offset):
    rows, weights, components = problem(100, 5, 3, form, dtype, offset=offset)
    check_stats(backend, rows, weights, Request(components), TOLERANCE[dtype])
    check_scores(backend, rows, components, TOLERANCE[dtype])


@pytest.mark.parametrize("gaps", [0.0, 0.2])
@pytest.mark.parametrize("form", FORMS)
def test_gpu_serves_batches_absent_components_centres_and_labels(backend, form, gaps):
    rows, weights, components = problem(60, 4, 6, form, m=3, gaps=gaps)
    components.log_weights[1, 2:] = components.log_weights[2, 0] = -np.inf
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(3, 6, 4)), rng.integers(6, size=(3, 60), dtype=np.int32)
    for request in Request(components), Request(components, centres), Request(components, centres, labels):
        check_stats(backend, rows, weights, request, 1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", FORMS)
def test_gpu_fills_gaps(backend, form, dtype):
    rows, weights, components = problem(80, 5, 3, form, dtype, gaps=0.3)
    rows[7] = np.nan
    before = rows.copy()
    check_stats(backend, rows, weights, Request(components), TOLERANCE[dtype])
    check_scores(backend, rows, components, TOLERANCE[dtype])
    np.testing.assert_array_equal(rows, before)


@pytest.mark.parametrize("form", FORMS)
def test_gpu_without_tensor_cores_takes_the_tiled_path(backend, form):
    backend.device.fuses = False
    rows, weights, components = problem(5000, 4, 3, form, np.float32, gaps=0.1)
    check_stats(backend, rows, weights, Request(components), 1e-12)
    check_scores(backend, rows, components, 1e-12)


def test_gpu_programs_take_many_spans_and_skip_empty_groups(backend):
    backend.device.multiprocessors = 1
    rows, weights, components = problem(1100, 17, 5, "full")
    components.means[:, 4] += 1000
    rows[-100:] += 1000
    check_stats(backend, rows, weights, Request(components), 1e-12)


def test_gpu_uses_float64_where_float32_would_not_do(backend):
    rows, weights, components = problem(60, 3, 2, "full", np.float32)
    for scale in 1e-50, 1e50:
        check_stats(backend, rows, weights * scale, Request(components), 1e-12)
    far = rows.copy()
    far[5] = 1e25
    components.factors[0, 1] *= 2
    check_stats(backend, far, None, Request(components), 1e-12)
    check_scores(backend, far, components, TOLERANCE[np.float32])
    rows[:, 1] = rows[:, 0] + rows[:, 1] / 1e5
    components.means[..., 1] = components.means[..., 0]
    components.factors[0, :, :2, 1] = -1e5, 1e5
    check_stats(backend, rows, weights, Request(components), 1e-9)


@pytest.mark.parametrize("form", ["diagonal", "full"])
def test_gpu_far_tied_and_infinite_rows(backend, form):
    rows, _, components = problem(4, 2, 2, form, np.float32)
    for parameter in components.log_weights, components.means, components.factors:
        parameter[0, 1] = parameter[0, 0]
    rows[1], rows[2, 0] = 1e9, np.inf
    scores = backend.evaluate(RowBlock(rows), components, labels=True, posterior=True)
    assert np.isfinite(scores.logpdf).tolist() == [True, True, False, True]
    np.testing.assert_allclose(scores.posterior[[0, 1, 3]], 0.5, rtol=1e-6)
    assert not scores.labels[[0, 1, 3]].any()
    assert scores.filled is None


def test_gpu_tf32_is_used_only_when_asked(backend, monkeypatch):
    rows, _, components = problem(200, 20, 2, "full", np.float32)
    exact = REFERENCE.accumulate(RowBlock(rows), Request(components)).scatter

    def error():
        return (
            np.abs(backend.accumulate(RowBlock(rows), Request(components)).scatter - exact).max()
            / exact.max()
        )

    assert error() < 2e-6
    monkeypatch.setenv("GAUSSMIX_TF32", "1")
    assert 1e-5 < error() < 3e-3


def test_gpu_streams_host_rows_in_chunks(backend, monkeypatch):
    rows, weights, components = problem(150, 3, 2, "full", m=2, gaps=0.01)
    monkeypatch.setattr(backend.device, "can_hold", lambda n_bytes: False)
    backend.device.workspace = 2**14
    assert backend.place(RowBlock(rows, weights)).values is rows
    labels = np.random.default_rng(0).integers(2, size=(2, 150), dtype=np.int32)
    check_stats(backend, rows, weights, Request(components), 1e-12)
    check_stats(backend, rows, weights, Request(components, None, labels), 1e-12)
    check_scores(backend, rows, problem(150, 3, 2, "full")[2], 1e-12)


def read_only(rows):
    rows.flags.writeable = False
    return rows


@pytest.mark.parametrize(
    "layout", [np.asfortranarray, lambda x: x[::-2], lambda x: x.astype(">f8"), read_only, lambda x: x[:0]]
)
def test_gpu_reads_any_layout(backend, layout):
    rows, _, components = problem(40, 3, 2, "diagonal")
    rows = layout(rows)
    check_stats(backend, rows, None, Request(components), 1e-12)
    check_scores(backend, rows, components, 1e-12)
    np.testing.assert_array_equal(backend.place(RowBlock(rows)).values.cpu().numpy(), rows)


def test_gpu_keeps_placed_rows_and_their_scores_on_the_device(backend):
    rows, weights, components = problem(70, 3, 2, "full", np.float32, gaps=0.05)
    backend.device.workspace = 2**13
    placed, placed_weights = backend.place(RowBlock(rows, weights)).arrays()
    assert placed.device == placed_weights.device == backend.device.handle
    stats = backend.accumulate(RowBlock(placed, placed_weights), Request(components))
    assert_close(
        stats.scatter, REFERENCE.accumulate(RowBlock(rows, weights), Request(components)).scatter, 5e-6
    )
    scores = backend.evaluate(RowBlock(placed.requires_grad_()), components, fill=True)
    assert scores.logpdf.device == placed.device
    assert_close(
        scores.filled.cpu().numpy(), REFERENCE.evaluate(RowBlock(rows), components, fill=True).filled, 1e-12
    )
    positions = np.array([0, 13, 69])
    np.testing.assert_array_equal(backend.take(placed, positions), rows[positions], strict=True)
    np.testing.assert_array_equal(backend.take(placed_weights, positions), weights[positions], strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int64", "bool"])
def test_gpu_treats_other_dtypes_as_their_float64_copy(backend, dtype):
    import torch

    rows, _, components = problem(20, 2, 2, "diagonal")
    tensor = backend.device.upload(rows * 2).to(getattr(torch, dtype))
    copy = backend.take(tensor, np.arange(20))
    assert copy.dtype == np.float64
    expected = REFERENCE.accumulate(RowBlock(copy), Request(components))
    assert_close(backend.accumulate(RowBlock(tensor), Request(components)).scatter, expected.scatter, 1e-12)
    assert_close(backend.survey(RowBlock(tensor)).squares, REFERENCE.survey(RowBlock(copy)).squares, 1e-12)
    with pytest.raises(ValueError, match="complex"):
        backend.survey(RowBlock(tensor * 1j if dtype == "int64" else tensor.cdouble()))


def test_gpu_surveys(backend):
    rows, weights, _ = problem(300, 4, 2, "diagonal", offset=1e7, gaps=0.3)
    rows[3] = np.nan
    backend.device.workspace = 2**16
    for chosen in weights, None:
        actual, expected = backend.survey(RowBlock(rows, chosen)), REFERENCE.survey(RowBlock(rows, chosen))
        for name in ("length", "n_rows", "n_missing", "total", "observed", "mean", "squares"):
            np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-8)
        assert actual.infinite is None
    rows[250, 1] = rows[201, 2] = -np.inf
    weights[[201, 250]] = 0, 1
    assert backend.survey(RowBlock(rows)).infinite == (201, 2)
    assert backend.survey(RowBlock(rows, weights)).infinite == (250, 1)
    assert backend.survey(RowBlock(rows[:0])).length == 0


def test_a_row_of_weight_0_may_hold_anything(backend):
    values, weights = np.array([[1e200, np.inf], [0, 1], [2, 5], [np.nan, -1e300]]), np.array([0.0, 1, 3, 0])
    rows = RowBlock(values, weights)
    request = Request(Components(np.zeros((1, 1)), np.zeros((1, 1, 2)), np.ones((1, 1, 2)), Form.DIAGONAL))
    np.testing.assert_allclose(backend.accumulate(rows, request).scatter, [[[12, 76]]])
    survey = backend.survey(rows)
    assert (survey.n_rows, survey.infinite, survey.mean.tolist()) == (2, None, [1.5, 4])
