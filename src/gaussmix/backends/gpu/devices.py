"""A device, and the ways by which arrays get to it and back."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor


def can_build_launchers() -> bool:
    """Triton builds a small C module to launch a kernel, with ``CC``, gcc or clang, and Python's headers."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    return any(map(shutil.which, compilers)) and Path(sysconfig.get_path("include"), "Python.h").exists()


class Device:
    """A GPU, or the CPU when Triton's interpreter stands in for one.

    Attributes:
        fuses: Whether the Triton kernels run here. They need NVIDIA's TF32 and float64 tensor cores, and a C compiler.
        workspace: The bytes that one step of a pass may hold in temporary arrays.
    """

    def __init__(self, name: Any) -> None:
        self.handle = torch.device(name)
        self.is_gpu = self.handle.type == "cuda"
        self.fuses, self.multiprocessors, self.workspace = True, 1, 2**26
        if self.is_gpu:
            if self.handle.index is None:
                self.handle = torch.device("cuda", torch.cuda.current_device())
            properties = torch.cuda.get_device_properties(self.handle)
            self.fuses = properties.major >= 8 and torch.version.hip is None and can_build_launchers()
            self.multiprocessors = properties.multi_processor_count
            # It decides how sums are split, so it follows what is free only when little is.
            scarce = 2 ** (self._free_bytes() // 4).bit_length() // 2
            self.workspace = max(min(properties.total_memory // 32, 2**30, scarce), 2**22)

    def _free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved(self.handle) - torch.cuda.memory_allocated(self.handle)
        return int(torch.cuda.mem_get_info(self.handle)[0] + cached)

    def current(self) -> AbstractContextManager[Any]:
        """Triton launches on the current device, wherever its arguments are."""
        return torch.cuda.device(self.handle) if self.is_gpu else nullcontext()

    def can_hold(self, n_bytes: int) -> bool:
        """Say whether this much fits, with room left for a pass."""
        return not self.is_gpu or n_bytes + 4 * self.workspace < self._free_bytes()

    def zeros(self, *shape: int, dtype: Any = torch.float64) -> Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.handle)

    def upload(self, array: Any) -> Tensor:
        if isinstance(array, np.ndarray):
            array = _share(array)
        return array.to(self.handle)

    def stream(self, arrays: list[Any], step: int) -> Iterator[list[Any]]:
        """Yield the arrays on the device, ``step`` rows at a time. None stays None.

        Rows on the host are copied one chunk ahead, by another thread on another CUDA stream.
        """
        chunks = [
            [None if array is None else array[start : start + step] for array in arrays]
            for start in range(0, max(len(arrays[0]), 1), step)
        ]
        if len(chunks) == 1 or not self.is_gpu or not isinstance(arrays[0], np.ndarray):
            for chunk in chunks:
                yield [None if part is None else self.upload(part) for part in chunk]
            return
        main, side = torch.cuda.current_stream(self.handle), torch.cuda.Stream(self.handle)

        def fetch(part: Any) -> Any:
            if isinstance(part, np.ndarray):
                with torch.cuda.stream(side):
                    part = _share(part).pin_memory().to(self.handle)
                part.record_stream(main)
            return None if part is None else self.upload(part)

        with ThreadPoolExecutor(1) as copier:
            ahead = copier.map(fetch, chunks[0])
            for chunk in chunks[1:]:
                ready, ahead = list(ahead), copier.map(fetch, chunk)
                yield ready
            yield list(ahead)


def _share(array: Any) -> Tensor:
    """View a NumPy array as a tensor, or a copy of it where torch cannot read its layout."""
    if not (array.flags.writeable and array.flags.aligned and array.dtype.isnative) or any(
        stride < 0 or stride % array.itemsize for stride in array.strides
    ):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def adopt(array: Any) -> Any:
    """Return a CuPy array as a tensor that shares its memory. NumPy's and None stay."""
    if array is None or isinstance(array, np.ndarray):
        return array
    if isinstance(array, Tensor):
        tensor = array.detach()
    else:
        # torch has no negative strides, and aborts the process when it is handed one.
        backwards = any(stride < 0 for stride in array.strides)
        tensor = torch.from_dlpack(array.copy() if backwards else array)
    if tensor.is_complex() or tensor.layout != torch.strided:
        kind = "complex" if tensor.is_complex() else "sparse"
        raise ValueError(f"The array on the GPU is {kind}. Pass a dense array of real numbers.")
    return tensor


def hand_back(result: Any, like: Any) -> Any:
    """Return a result in the library of the caller's array."""
    if result is None or isinstance(like, np.ndarray | Tensor):
        return result
    return sys.modules["cupy"].from_dlpack(result)
