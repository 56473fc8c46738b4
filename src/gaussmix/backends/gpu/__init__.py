"""The GPU back end. This module only finds the device; torch and Triton load on first use."""

import re
from typing import Any

from gaussmix.backends.base import Backend
from gaussmix.data import on_device


def _device_of(rows: Any) -> str | None:
    """Return "cuda:N" for a torch or CuPy array on a GPU, and None for anything else."""
    return f"cuda:{rows.__dlpack_device__()[1]}" if on_device(rows) else None


def gpu_backend(rows: object, device: object) -> Backend | None:
    """Return the back end for the GPU that is asked for or that holds the rows, or None for the CPU."""
    home = _device_of(rows)
    name = (home or "cpu") if device is None else str(device)
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]*))?", name):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if home and name not in (home, "cuda"):
        raise ValueError(
            f"The rows are on {home}, but device is {name!r}. Move them there, or leave device out."
        )
    if name == "cpu":
        return None
    name = home or name
    try:
        import torch
        import triton  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f"Running on {name} needs torch and triton, and {error.name or 'one'} cannot be imported. "
            "Install them with: pip install 'gaussmix[gpu]'"
        ) from error
    if not torch.cuda.is_available():
        remedy = (
            "Check the driver (nvidia-smi) and CUDA_VISIBLE_DEVICES"
            if torch.backends.cuda.is_built()
            else "This torch was built without CUDA. Install a CUDA build of it"
        )
        raise ValueError(f"device is {name!r}, but torch finds no GPU. {remedy}, or use device='cpu'.")
    if int(name.partition(":")[2] or 0) >= (count := torch.cuda.device_count()):
        raise ValueError(
            f"device is {name!r}, but the last GPU here is 'cuda:{count - 1}'. Choose one that exists."
        )

    from gaussmix.backends.gpu.backend import GpuBackend
    from gaussmix.backends.gpu.devices import Device

    return GpuBackend(Device(name))
