"""Lay a batch of models out for the fused kernels, and launch them."""

import numpy as np
import torch
from torch import Tensor

from gaussmix._types import Floats
from gaussmix.backends.gpu import kernels
from gaussmix.backends.gpu.devices import Device
from gaussmix.backends.gpu.tilings import Tiling
from gaussmix.linalg import LOG_2PI, Form, form_of, log_root_det
from gaussmix.stats import Components, Scores, Stats


class FusedPass:
    """A batch of models on the device, ready for chunks of rows without gaps."""

    def __init__(self, components: Components, centres: Floats, device: Device, tiling: Tiling) -> None:
        self.device, self.tiling, self.centres = device, tiling, centres
        self.form = form_of(components.factors)
        self.dtype = torch.float64 if tiling.products == "float64" else torch.float32
        _, k, d = centres.shape
        self.slots, self.width = _round_up(k, tiling.group), _round_up(d, tiling.width)
        self.matrix = (self.width,) if tiling.diagonal else (self.width, self.width)

        constants = components.log_weights + log_root_det(components.factors) - d / 2 * LOG_2PI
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

    def accumulate(self, rows: Tensor, weights: Tensor | None, labels: Tensor | None) -> Stats:
        (m, k, d), n, zeros = self.centres.shape, len(rows), self.device.zeros
        scratch = self._scratch(n, self.width + int(np.prod(self.matrix)))
        programs = scratch.shape[1]
        shapes = (self.slots,), (self.slots, self.width), (self.slots, *self.matrix), (2,)
        partials = [zeros(m, programs, *shape) for shape in shapes]
        sizes = self.device.upload(self.sizes if labels is None else np.full(m, k)).int()
        kernels.accumulate[programs, m](
            rows.to(self.dtype).contiguous(),
            partials[0] if weights is None else weights.contiguous(),
            sizes if labels is None else labels.int().contiguous(),
            *(sizes, self.constants, self.means, self.factors, self.centre_points, scratch, *partials),
            *(n, d, self.slots, int(weights is not None), int(labels is not None)),
            **self.tiling.constants,
            **self.tiling.options,
        )
        counts, first, scatter, totals = (partial.sum(dim=1) for partial in partials)
        scatter = scatter[:, :k, :d]
        if self.form is not Form.DIAGONAL:
            scatter = (scatter[..., :d] + scatter[..., :d].mT) / 2
        if self.form is Form.TIED:
            scatter = scatter.sum(dim=1, keepdim=True)
        sums = counts[:, :k], first[:, :k, :d], scatter, totals[:, 0], totals[:, 1]
        stats = Stats(self.centres, *(part.contiguous().cpu().numpy() for part in sums))
        if labels is None:
            stats.loglik += self.shared * (n if weights is None else float(weights.sum()))
        return stats

    def evaluate(self, rows: Tensor, *, posterior: bool, fill: bool) -> Scores:
        (_, k, d), n, zeros = self.centres.shape, len(rows), self.device.zeros
        scratch = self._scratch(n, 0)
        logpdf, labels, certainty = zeros(n), zeros(n, dtype=torch.int64), zeros(n)
        shares = zeros(n, k) if posterior else None
        kernels.evaluate[(scratch.shape[1],)](
            rows.to(self.dtype).contiguous(),
            *(self.constants, self.means, self.factors, scratch, logpdf, labels, certainty),
            logpdf if shares is None else shares,
            *(n, d, k, self.slots, int(posterior)),
            **self.tiling.constants,
            **self.tiling.options,
        )
        scores = Scores(logpdf + float(self.shared[0]), labels, certainty, shares)
        return (
            scores._replace(filled=rows.to(torch.float64, copy=True), variances=zeros(n, d))
            if fill
            else scores
        )


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
