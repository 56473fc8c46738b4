"""Whole fits on the GPU back end, against the same fits on the CPU."""

import numpy as np
import pytest

import gaussmix as gx
from gaussmix.engine.rules.families import CODES

pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning:triton", "ignore::gaussmix.errors.ConvergenceWarning"
)

STEPS = {"max_iter": 2, "tol": 0, "accelerate": False}


def clusters(n, d=3, k=3, gaps=0.0):
    rng = np.random.default_rng([n, d, k])
    labels = rng.integers(k, size=n)
    mixing = np.eye(d) + rng.normal(size=(d, d)) / (2 * d)
    rows = 100 + (4 / np.sqrt(d) * rng.normal(size=(k, d))[labels] + rng.normal(size=(n, d))) @ mixing
    rows[rng.random(rows.shape) < gaps] = np.nan
    return rows, labels, rng.random(n) * 2


def assert_same_fit(actual, expected, tolerance):
    assert actual.n_rows == expected.n_rows
    np.testing.assert_allclose([actual.loglik, actual.icl], [expected.loglik, expected.icl], rtol=tolerance)
    for name in "weights", "means", "covs":
        np.testing.assert_allclose(
            getattr(actual.model, name), getattr(expected.model, name), rtol=0, atol=tolerance
        )


@pytest.mark.parametrize("covariance", CODES)
def test_gpu_fits_every_family_with_gaps_and_weights(device, backend, covariance):
    # Interpreting the kernels is slow, and they know only the forms of these three families.
    backend.device.fuses &= backend.device.is_gpu or covariance in ("VVI", "EEE", "VVV")
    rows, labels, weights = clusters(60, gaps=0.05)
    options = {"covariance": covariance, "init": labels, "sample_weight": weights, **STEPS}
    assert_same_fit(gx.fit(rows, 3, device=device, **options), gx.fit(rows, 3, **options), 1e-9)


@pytest.mark.parametrize("kind", ["too large", "chunks", "file"])
def test_gpu_fits_rows_that_stay_on_the_host(device, backend, monkeypatch, tmp_path, kind):
    rows, labels, _ = clusters(90)
    options = {"init": gx.fit(rows, 3, init=labels, max_iter=0).model, **STEPS}
    np.save(tmp_path / "rows.npy", rows)
    data = {"too large": rows, "chunks": np.array_split(rows, 2), "file": tmp_path / "rows.npy"}[kind]
    monkeypatch.setattr(backend.device, "can_hold", lambda n_bytes: False)
    backend.device.workspace = 2**14
    calls, accumulate = [], backend.accumulate
    monkeypatch.setattr(backend, "accumulate", lambda *given: calls.append(1) or accumulate(*given))
    assert_same_fit(gx.fit(data, device=device, **options), gx.fit(rows, **options), 1e-10)
    assert len(calls) >= 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("d", "covariance"), [(1, "full"), (7, "tied"), (32, "full"), (100, "full"), (300, "diag")]
)
def test_gpu_fits_many_rows_to_the_same_bits_each_time(cuda, d, covariance, dtype):
    rows, labels, weights = clusters(30_000_001 // (30 + d), d, 5)
    rows = rows.astype(dtype)
    options = {"covariance": covariance, "init": labels, "sample_weight": weights, **STEPS}
    fit = gx.fit(rows, 5, device="cuda", **options)
    assert_same_fit(fit, gx.fit(rows.astype(float), 5, **options), 3e-6 if dtype is np.float32 else 1e-10)
    options |= {"sample_weight": cuda.tensor(weights).cuda()}
    assert_same_fit(gx.fit(cuda.tensor(rows).cuda(), 5, **options), fit, 0)


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_gpu_default_fit_finds_what_the_cpu_finds(cuda, gaps):
    rows = clusters(300_000, 6, 4, gaps)[0].astype(np.float32)
    fit, expected = gx.fit(cuda.tensor(rows).cuda(), 4), gx.fit(rows, 4)
    assert fit.converged
    assert fit.loglik == pytest.approx(expected.loglik, abs=1)


def test_gpu_fits_more_rows_than_its_memory_holds(cuda, monkeypatch):
    rows, labels, weights = clusters(8_000_000, 16, gaps=0.001)
    options = {"init": labels, "sample_weight": weights, **STEPS}
    cuda.cuda.empty_cache()
    total = cuda.cuda.mem_get_info()[1]
    limit = cuda.cuda.memory_reserved() + int(0.9 * rows.nbytes)
    monkeypatch.setattr(cuda.cuda, "mem_get_info", lambda _: (limit - cuda.cuda.memory_reserved(), total))
    cuda.cuda.set_per_process_memory_fraction(limit / total)
    try:
        assert_same_fit(gx.fit(rows, 3, device="cuda", **options), gx.fit(rows, 3, **options), 1e-10)
    finally:
        cuda.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_gpu_scores_come_back_in_the_callers_library(cuda, library):
    rows, labels, _ = clusters(5000, gaps=0.05)
    upload = (lambda x: cuda.tensor(x).cuda()) if library == "torch" else pytest.importorskip("cupy").asarray
    there = upload(rows)
    fit = gx.fit(there, 3, init=upload(labels), **STEPS)
    assert_same_fit(fit, gx.fit(rows, 3, init=labels, **STEPS), 1e-10)
    model = fit.model
    for method in model.logpdf, model.pdf, model.posterior, model.predict, model.impute, model[0].logpdf:
        result = method(there)
        assert (type(result), result.device) == (type(there), there.device)
        np.testing.assert_allclose(result.tolist(), method(rows), rtol=1e-9, atol=1e-12)
    there[17, 2] = np.inf
    for refuses in model.logpdf, gx.fit:
        with pytest.raises(ValueError, match="Row 17, column 2 is infinite"):
            refuses(there)


def test_gpu_scoring_makes_no_array_of_rows_by_components(cuda):
    n, k = 2_000_000, 512
    rows = cuda.randn(n, 2, device="cuda")
    model = gx.Mixture(np.full(k, 1 / k), np.arange(2 * k).reshape(k, 2) / k, np.tile(np.eye(2), (k, 1, 1)))
    cuda.cuda.reset_peak_memory_stats()
    before = cuda.cuda.memory_allocated()
    model.predict(rows)
    gx.fit(rows, init=model, **STEPS)
    assert cuda.cuda.max_memory_allocated() - before < n * k * 4 / 3
