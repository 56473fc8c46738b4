"""The GPU behind the seam: cut the rows into chunks, and send each to the pass that suits it."""

import os
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gaussmix._types import Floats, Ints, Rows
from gaussmix.backends.base import Backend, float32_suffices
from gaussmix.backends.gpu.devices import Device, adopt, hand_back
from gaussmix.backends.gpu.fused import FusedPass
from gaussmix.backends.gpu.tiled import TiledPass
from gaussmix.backends.gpu.tilings import Products, tiling_for
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.errors import InputError
from gaussmix.stats import LOADINGS, Components, Request, Scores, Stats, Survey


class GpuBackend(Backend):
    """Rows and weights may be on the device or on the host; those on the host stream through it."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def _step(self, rows: Any, cells_each: int) -> int:
        """Rows in a chunk. Chunks from the host are small, so that copying overlaps with computing."""
        cells = self.device.workspace // (64 if isinstance(rows, np.ndarray) else 8)
        # A multiple of 4 keeps every chunk aligned, and so served by the same compiled kernel.
        return max(1, cells // max(cells_each, 4) // 4) * 4

    def place(self, block: RowBlock) -> RowBlock:
        """Move rows and weights to the device for many passes, unless they do not fit there."""
        rows, weights = adopt(block.values), adopt(block.weights)
        if isinstance(rows, np.ndarray):
            if not self.device.can_hold(rows.nbytes + 8 * len(rows)):
                return RowBlock(rows, weights)
            try:
                dtype = torch.float32 if rows.itemsize == 4 else torch.float64
                placed = self.device.zeros(*rows.shape, dtype=dtype)
            except torch.cuda.OutOfMemoryError:
                return RowBlock(rows, weights)
            step = self._step(rows, rows.shape[1])
            for target, (chunk,) in zip(placed.split(step), self.device.stream([rows], step), strict=True):
                target.copy_(chunk)
            rows = placed
        return RowBlock(rows, None if weights is None else self.device.upload(weights).double())

    def accumulate(self, block: RowBlock, request: Request) -> Stats:
        components, centres, labels = request[:3]
        rows = adopt(block.values)
        step = self._step(rows, rows.shape[1])
        with self.device.current():
            passes = _Passes(components, centres, self.device)
            chunks = self.device.stream(
                [rows, adopt(block.weights), None if labels is None else labels.T], step
            )
            return reduce(add, (passes.accumulate(*chunk) for chunk in chunks))

    def evaluate(
        self,
        block: RowBlock,
        components: Components,
        *,
        labels: bool = False,
        posterior: bool = False,
        fill: bool = False,
    ) -> Scores:
        given, rows = block.values, adopt(block.values)
        (n, d), k = rows.shape, components.means.shape[1]
        shapes = (n,), (n,), (n,), (n, k), (n, d), (n, d)
        wanted = True, labels, labels, posterior, fill, fill
        on_host = isinstance(rows, np.ndarray)
        results = [
            torch.empty(
                shape,
                dtype=torch.int64 if name == "labels" else torch.float64,
                device="cpu" if on_host else rows.device,
            )
            if want
            else None
            for name, shape, want in zip(Scores._fields, shapes, wanted, strict=True)
        ]
        step = self._step(rows, d * (1 + 2 * fill) + k * posterior + 3)
        with self.device.current():
            passes = _Passes(components, None, self.device)
            for number, (chunk,) in enumerate(self.device.stream([rows], step)):
                for result, part in zip(results, passes.evaluate(chunk, posterior, fill), strict=True):
                    if result is not None:
                        result[number * step : (number + 1) * step].copy_(part)
            if on_host:
                return Scores(*(None if result is None else result.numpy() for result in results))
            return Scores(*(hand_back(result, given) for result in results))

    def survey(self, block: RowBlock) -> Survey:
        rows = adopt(block.values)
        chunks = self.device.stream([rows, adopt(block.weights)], self._step(rows, 4 * rows.shape[1]))
        return reduce(add, (_survey(*chunk) for chunk in chunks))

    def take(self, rows: Any, positions: Ints) -> Rows:
        rows = adopt(rows)
        if isinstance(rows, np.ndarray):
            return rows[positions]
        taken = rows[torch.tensor(positions, dtype=torch.int64, device=rows.device)].cpu()
        result: Rows = (taken if taken.dtype == torch.float32 else taken.double()).numpy()
        return result


class _Passes:
    """The ways to take one batch of models over a chunk, each set up when first needed.

    float32 is tried where it suffices, and whatever overflows in it is done again in float64.
    """

    def __init__(self, components: Components, centres: Floats | None, device: Device) -> None:
        if LOADINGS in components.extras:
            raise InputError(
                "The GPU back end does not run low-rank covariances (rank).",
                "Keep the rows on the host.",
                "Leave out {device}, or {rank}.",
            )
        self.components, self.device = components, device
        self.centres = components.means if centres is None else centres

    def _fused(self, products: Products) -> FusedPass | None:
        tiling = tiling_for(self.centres.shape[2], self.components.form is Form.DIAGONAL, products)
        if tiling is None or not self.device.fuses:
            return None
        return FusedPass(self.components, self.centres, self.device, tiling)

    @cached_property
    def single(self) -> FusedPass | None:
        if self.centres is not self.components.means or not float32_suffices(self.components):
            return None
        return self._fused("tf32" if os.environ.get("GAUSSMIX_TF32") == "1" else "split")

    @cached_property
    def double(self) -> FusedPass | TiledPass:
        return self._fused("float64") or self.tiled

    @cached_property
    def tiled(self) -> TiledPass:
        return TiledPass(self.components, self.centres, self.device)

    def accumulate(self, rows: Tensor, weights: Tensor | None, labels: Tensor | None) -> Stats:
        """``labels`` is (n, m), so that it is cut like the rows."""
        rows, weights = _weightless_cleared(rows, weights), None if weights is None else weights.double()
        if (gappy := _rows_with_gaps(rows)) is None:
            return self._accumulate_whole(rows, weights, None if labels is None else labels.T)

        def subset(chosen: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
            chosen_labels = None if labels is None else labels[chosen].T
            return rows[chosen], None if weights is None else weights[chosen], chosen_labels

        return self._accumulate_whole(*subset(~gappy)) + self.tiled.accumulate(*subset(gappy))

    def _accumulate_whole(self, rows: Tensor, weights: Tensor | None, labels: Tensor | None) -> Stats:
        if not len(rows):
            return self.tiled.accumulate(rows, weights, labels)
        modest = weights is None or 1e-6 < weights.max() < 1e6
        if rows.dtype == torch.float32 and labels is None and modest and self.single:
            stats = self.single.accumulate(rows, weights, labels)
            if np.isfinite(stats.loglik).all() and np.isfinite(stats.scatter).all():
                return stats
        return self.double.accumulate(rows, weights, labels)

    def evaluate(self, rows: Tensor, posterior: bool, fill: bool) -> Scores:
        quick = (rows.dtype == torch.float32 and self.single) or self.double
        scores = (quick if len(rows) else self.tiled).evaluate(rows, posterior=posterior, fill=fill)
        # A gap makes the kernel's score NaN, so one test finds gaps and overflows alike.
        if isinstance(quick, FusedPass) and len(again := (~scores.logpdf.isfinite()).nonzero()[:, 0]):
            redone = self.tiled.evaluate(rows[again], posterior=posterior, fill=fill)
            for whole, part in zip(scores, redone, strict=True):
                if whole is not None:
                    whole[again] = part
        return scores


def _weightless_cleared(rows: Tensor, weights: Tensor | None) -> Tensor:
    """A weight of 0 cannot cancel a cell that overflows."""
    return rows if weights is None or weights.all() else rows.masked_fill(weights[:, None] == 0, 0)


def _rows_with_gaps(rows: Tensor) -> Tensor | None:
    """Return a mask, or None if there are no gaps, which a plain sum shows more cheaply."""
    return rows.isnan().any(dim=1) if rows.sum().isnan() else None


def _survey(rows: Tensor, weights: Tensor | None) -> Survey:
    rows = _weightless_cleared(rows, weights)
    present = ~rows.isnan()
    used = present.any(dim=1).double()
    weights = used if weights is None else used * weights
    cell_weights = weights[:, None] * present
    values = rows.double().nan_to_num(0.0, 0.0, 0.0)
    observed = cell_weights.sum(dim=0)
    mean = (cell_weights * values).sum(dim=0) / observed.where(observed > 0, 1.0)
    deviations = values.sub_(mean)
    infinite = rows.isinf()
    return Survey(
        length=len(rows),
        n_rows=int(weights.count_nonzero()),
        n_missing=int((~present & (weights > 0)[:, None]).count_nonzero()),
        total=float(weights.sum()),
        observed=observed.cpu().numpy(),
        mean=mean.cpu().numpy(),
        squares=cell_weights.mul_(deviations).mul_(deviations).sum(dim=0).cpu().numpy(),
        infinite=tuple(infinite.nonzero()[0].tolist()) if infinite.any() else None,
    )
