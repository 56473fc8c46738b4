import os

import pytest


@pytest.fixture
def backend():
    """The GPU back end: on the CPU where Triton's interpreter is on, and otherwise on a real GPU."""
    torch = pytest.importorskip("torch", reason="the gpu extra is not installed")
    pytest.importorskip("triton", reason="the gpu extra is not installed")
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if not interpreted and not torch.cuda.is_available():
        pytest.skip("no GPU; test_gpu_interpreter.py runs these checks on the CPU")
    from gaussmix.backends.gpu.backend import GpuBackend
    from gaussmix.backends.gpu.devices import Device

    return GpuBackend(Device("cpu" if interpreted else "cuda"))
