"""Which back end is chosen, and what is said when the GPU cannot be had."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gaussmix.backends import choose
from gaussmix.backends.native import NativeBackend

ROWS = np.eye(3)


class OnSecondGpu:
    def __dlpack_device__(self):
        return 2, 1


@pytest.fixture(autouse=True)
def stand_in_for_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=OnSecondGpu))


@pytest.mark.parametrize("device", ["gpu", "CUDA", "cuda:", "cuda:-1", "mps", 0, True])
def test_gpu_device_names_are_checked(device):
    with pytest.raises(ValueError, match="device must be 'cpu', 'cuda' or 'cuda:N'"):
        choose(ROWS, device=device)


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_gpu_rows_are_not_moved_behind_the_callers_back(device):
    with pytest.raises(ValueError, match=f"on cuda:1, but device is '{device}'"):
        choose(OnSecondGpu(), device=device)


@pytest.mark.parametrize("absent", ["torch", "triton"])
def test_gpu_without_the_extra_says_what_to_install(absent, monkeypatch):
    for name in "torch", "triton":
        monkeypatch.setitem(sys.modules, name, None if name == absent else object())
    for rows, device in (ROWS, "cuda"), (OnSecondGpu(), None):
        with pytest.raises(ImportError, match=rf"{absent} cannot be imported.*pip install 'gaussmix\[gpu\]'"):
            choose(rows, device=device)


@pytest.mark.parametrize(("built", "remedy"), [(True, "nvidia-smi"), (False, "CUDA build")])
def test_gpu_that_is_absent_is_explained(torch, monkeypatch, built, remedy):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    with pytest.raises(ValueError, match=f"finds no GPU.*{remedy}.*device='cpu'"):
        choose(ROWS, device="cuda")


def test_gpu_past_the_last_is_refused(torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(ValueError, match="the last GPU here is 'cuda:1'"):
        choose(ROWS, device=torch.device("cuda", 2))


def test_gpu_is_not_chosen_for_a_tensor_on_the_cpu(torch, monkeypatch):
    monkeypatch.delenv("GAUSSMIX_BACKEND", raising=False)
    assert isinstance(choose(torch.eye(3, requires_grad=True)), NativeBackend)


def test_gpu_libraries_stay_unloaded_on_the_cpu():
    code = (
        "import sys; from gaussmix.backends import choose; choose(device='cpu');"
        "print({'torch', 'triton'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("compiler", [None, sys.executable])
def test_a_gpu_takes_the_tiles_where_triton_has_no_compiler(compiler, torch, monkeypatch, tmp_path):
    from gaussmix.backends.gpu.devices import Device

    card = SimpleNamespace(major=9, multi_processor_count=100, total_memory=2**36)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(Device, "_free_bytes", lambda self: 2**35)
    monkeypatch.setattr("sysconfig.get_path", lambda name: tmp_path)
    (tmp_path / "Python.h").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", compiler) if compiler else monkeypatch.delenv("CC", raising=False)
    assert Device("cuda:0").fuses == bool(compiler)
