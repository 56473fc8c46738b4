"""Lay a batch of models out for the fused kernel, and launch it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaussmix._types import Floats, Ints
from gaussmix.backends.gpu import kernels
from gaussmix.backends.gpu.devices import Device
from gaussmix.backends.gpu.tilings import Tiling
from gaussmix.covariance import LOG_2PI, Form
from gaussmix.stats import Components, Scores, Stats

_FLOAT64_ARRAYS = "weights", "counts", "first", "scatter", "totals", "logpdf", "certainty", "posterior"


class FusedPass:
    """A batch of models on the device, ready for chunks of rows without gaps."""

    def __init__(self, components: Components, centres: Floats, device: Device, tiling: Tiling) -> None:
        self.device, self.tiling, self.centres = device, tiling, centres
        self.form = components.form
        self.dtype = torch.float64 if tiling.products == "float64" else torch.float32
        _, k, d = centres.shape
        self.slots, self.width = _round_up(k, tiling.group), _round_up(d, tiling.width)
        self.matrix = (self.width,) if tiling.diagonal else (self.width, self.width)

        constants = components.log_weights + self.form.log_root_det(components.factors) - d / 2 * LOG_2PI
        # What all components share stays in float64, outside the kernel.
        self.shared = constants.max(axis=1)
        self.constants = self._padded(constants - self.shared[:, None], ()).to(self.dtype)
        self.sizes = k - (components.log_weights[:, ::-1] > -np.inf).argmax(axis=1)
        self.means = self._points(components.means)
        self.centre_points = self.means if centres is components.means else self._points(centres)
        self.factors = self._factors(components.factors)

    def _padded(self, values: Floats, shape: tuple[int, ...]) -> Tensor:
        m, k, _ = self.centres.shape
        padded = self.device.zeros(m, self.slots, *shape)
        padded[:, :k][(..., *map(slice, values.shape[2:]))] = self.device.upload(values)
        return padded

    def _pair(self, exact: Tensor, leading: Tensor) -> Tensor:
        return torch.stack([leading, (exact - leading).to(self.dtype)], dim=2).contiguous()

    def _points(self, points: Floats) -> Tensor:
        exact = self._padded(points, (self.width,))
        return self._pair(exact, exact.to(self.dtype))

    def _factors(self, factors: Floats) -> Tensor:
        exact = self._padded(factors, self.matrix)
        if self.tiling.diagonal:
            return self._pair(exact, exact.to(self.dtype))
        leading = exact.to(self.dtype)
        if self.dtype == torch.float32:
            leading = ((leading.view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)
        return self._pair(exact.mT, leading.mT)

    def _scratch(self, n: int, sums_each: int) -> Tensor:
        """Return (m, programs, slots, span): enough programs to fill the device, if memory allows."""
        m, span = len(self.centres), self.tiling.span
        affordable = self.device.workspace // (8 * m * self.slots * (span + sums_each))
        wanted = -(-self.device.multiprocessors * self.tiling.residents // m)
        programs = max(1, min(wanted, affordable, -(-n // span)))
        return self.device.zeros(m, programs, self.slots, span, dtype=self.dtype)

    def _launch(self, task: Any, rows: Tensor, sizes: Ints, scratch: Tensor, **arrays: Tensor | None) -> None:
        """The arrays that a task does not touch may be None or left out."""
        spare = self.device.zeros(1)
        unused = dict.fromkeys(_FLOAT64_ARRAYS, spare)
        unused |= {"partition": spare.view(torch.int32), "labels": spare.view(torch.int64)}
        given = {name: array.contiguous() for name, array in arrays.items() if array is not None}
        kernels.run_pass[scratch.shape[1], len(sizes)](
            *(task.value, rows.to(self.dtype).contiguous(), *rows.shape, self.device.upload(sizes).int()),
            *(self.slots, self.constants, self.means, self.factors, scratch, int("weights" in given)),
            centres=self.centre_points,
            **(unused | given | self.tiling.constants | self.tiling.options),
        )

    def accumulate(self, rows: Tensor, weights: Tensor | None, labels: Tensor | None) -> Stats:
        (m, k, d), n = self.centres.shape, len(rows)
        scratch = self._scratch(n, self.width + int(np.prod(self.matrix)))
        each = {"counts": (), "first": (self.width,), "scatter": self.matrix}
        partials = {name: self.device.zeros(*scratch.shape[:3], *shape) for name, shape in each.items()}
        partials["totals"] = self.device.zeros(*scratch.shape[:2], 2)
        if labels is None:
            self._launch(kernels.SUMS, rows, self.sizes, scratch, weights=weights, **partials)
        else:
            arrays = {"weights": weights, "partition": labels.int(), **partials}
            self._launch(kernels.PARTITION_SUMS, rows, np.full(m, k), scratch, **arrays)
        counts, first, scatter, totals = (partial.sum(dim=1) for partial in partials.values())
        scatter = scatter[:, :k, :d]
        if self.form is not Form.DIAGONAL:
            scatter = (scatter[..., :d] + scatter[..., :d].mT) / 2
        if self.form is Form.TIED:
            scatter = scatter.sum(dim=1, keepdim=True)
        sums = counts[:, :k], first[:, :k, :d], scatter, totals[:, 0], totals[:, 1]
        stats = Stats(self.centres, self.form, *(part.contiguous().cpu().numpy() for part in sums))
        if labels is None:
            stats.loglik += self.shared * (n if weights is None else float(weights.sum()))
        return stats

    def evaluate(self, rows: Tensor, *, posterior: bool, fill: bool) -> Scores:
        (_, k, d), n, zeros = self.centres.shape, len(rows), self.device.zeros
        arrays = {"logpdf": zeros(n), "labels": zeros(n, dtype=torch.int64), "certainty": zeros(n)}
        if posterior:
            arrays["posterior"] = zeros(n, k)
        task = kernels.POSTERIOR if posterior else kernels.SCORES
        self._launch(task, rows, np.array([k]), self._scratch(n, 0), **arrays)
        arrays["logpdf"] += float(self.shared[0])
        if fill:
            arrays |= {"filled": rows.to(torch.float64, copy=True), "variances": zeros(n, d)}
        return Scores(**arrays)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
