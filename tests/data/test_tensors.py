"""Gradients do not flow through a model, and a tensor that expects them is told so."""

import numpy as np
import pytest

import gaussmix as gx
from gaussmix.data import as_table, matched

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("error::gaussmix.InputWarning")
ROWS = np.random.default_rng(0).normal(size=(30, 2))


@pytest.mark.parametrize(
    "use",
    [
        gx.Gaussian([0, 0], np.eye(2)).logpdf,
        lambda rows: gx.fit(rows).loglik,
        lambda rows: gx.fit(ROWS, sample_weight=rows[:, 0] ** 2).loglik,
        lambda rows: gx.Gaussian(rows[0], np.eye(2)).mean,
        lambda rows: gx.learn(rows, effort=0.01).logpdf(ROWS),
    ],
)
def test_a_tensor_that_needs_gradients_gets_a_warning(use):
    with pytest.warns(gx.InputWarning, match="requires gradients") as caught:
        found = use(torch.tensor(ROWS, requires_grad=True))
    assert caught[0].filename == __file__
    with torch.no_grad():
        np.testing.assert_array_equal(found, use(torch.tensor(ROWS, requires_grad=True)))


@pytest.mark.parametrize("read", [as_table, lambda rows: matched(rows, None, 2)])
def test_so_does_one_that_stays_on_its_device(read):
    class OnGpu(torch.Tensor):
        is_cuda = True

    with pytest.warns(gx.InputWarning, match="requires gradients"):
        rows = read(torch.tensor(ROWS, requires_grad=True).as_subclass(OnGpu))
    assert (type(rows), rows.requires_grad) == (OnGpu, False)
    assert read(rows) is rows
