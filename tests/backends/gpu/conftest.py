import os
import sys

import pytest


@pytest.fixture(scope="session")
def torch():
    """torch, where the whole gpu extra is installed. Without a GPU, Triton's interpreter is turned on."""
    torch = pytest.importorskip("torch", reason="the gpu extra is not installed")
    if not torch.cuda.is_available() and os.environ.get("TRITON_INTERPRET") != "1":
        assert "triton" not in sys.modules, "Triton chooses its mode when it is imported"
        os.environ["TRITON_INTERPRET"] = "1"
    pytest.importorskip("triton", reason="the gpu extra is not installed")
    return torch


@pytest.fixture
def backend(torch):
    from gaussmix.backends.gpu.backend import GpuBackend
    from gaussmix.backends.gpu.devices import Device

    return GpuBackend(Device("cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"))


@pytest.fixture
def device(backend, monkeypatch):
    """A name for ``device=`` that leads to ``backend``, so that a test can adjust it."""
    monkeypatch.setattr("gaussmix.backends.gpu.gpu_backend", lambda rows, device: backend if device else None)
    return "cuda"


@pytest.fixture
def cuda(torch):
    """torch, on a real GPU."""
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch
