"""The same pass in torch operations and float64, for rows with gaps and for wide matrices.

A tile is (k, rows, d). Its rows all have the same number of gaps, so their small systems form one batch.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gaussmix._types import Floats
from gaussmix.backends.gpu.devices import Device
from gaussmix.covariance import LOG_2PI, Form
from gaussmix.stats import Components, Scores, Stats


class _FilledTile(NamedTuple):
    """A tile of t rows with g gaps each, as one model's components see it."""

    scores: Tensor  # (k, t)
    deviations: Tensor  # (k, t, d) from the means, with conditional means in the gaps
    gaps: Tensor | None = None  # (t, g) columns; None where there are none, or the form is diagonal
    gap_covs: Tensor | None = None  # Λmm⁻¹ as (k or 1, t, g, g), or (k, t, d) variances if diagonal


class TiledPass:
    """A batch of models on the device, ready for any chunk of rows."""

    def __init__(self, components: Components, centres: Floats, device: Device) -> None:
        self.device, self.centres = device, centres
        self.form = components.form
        d = centres.shape[2]
        self.log_weights = device.upload(components.log_weights)
        self.log_norms = device.upload(self.form.log_root_det(components.factors) - d / 2 * LOG_2PI)
        self.means, self.factors = device.upload(components.means), device.upload(components.factors)
        self.centre_points = None if centres is components.means else device.upload(centres)

    def _tiles(self, rows: Tensor) -> Iterator[tuple[Tensor, Tensor, int]]:
        """Yield the positions of some rows, those rows, and how many gaps each has."""
        _, k, d = self.centres.shape
        n_gaps, order = rows.isnan().sum(dim=1).sort(stable=True)
        values, lengths = (part.tolist() for part in n_gaps.unique_consecutive(return_counts=True))
        for g, members in zip(values, order.split(lengths), strict=True):
            cells = k * d * (4 if self.form is Form.DIAGONAL else 3 + 2 * g)
            for positions in members.split(max(1, self.device.workspace // (8 * cells))):
                yield positions, rows[positions].double(), g

    def _complete(self, tile: Tensor, g: int, model: int) -> _FilledTile:
        factors, log_norms = self.factors[model], self.log_norms[model, :, None]
        deviations = tile - self.means[model, :, None]
        gaps = gap_covs = None
        if g:
            missing = tile.isnan()
            deviations.masked_fill_(missing, 0.0)
            if self.form is Form.DIAGONAL:
                gap_covs = missing * factors[:, None] ** -2
                log_roots = factors.log() @ missing.double().T
            else:
                gaps = missing.nonzero()[:, 1].view(-1, g)
                gap_covs, log_roots = _fill_gaps(deviations, gaps, factors @ factors.mT)
            log_norms = log_norms + g / 2 * LOG_2PI - log_roots
        white = deviations * factors[:, None] if self.form is Form.DIAGONAL else _times(deviations, factors)
        densities = log_norms - torch.linalg.vector_norm(white, dim=2).square() / 2
        if g == tile.shape[1]:
            densities.zero_()
        return _FilledTile(self.log_weights[model, :, None] + densities, deviations, gaps, gap_covs)

    def accumulate(self, rows: Tensor, weights: Tensor | None, labels: Tensor | None) -> Stats:
        (m, k, d), zeros = self.centres.shape, self.device.zeros
        counts, first, loglik, log_certainty = zeros(m, k), zeros(m, k, d), zeros(m), zeros(m)
        scatter = zeros(m, k, *self.factors.shape[2:])
        for positions, tile, g in self._tiles(rows):
            if g == d:
                continue
            weight = torch.ones_like(tile[:, 0]) if weights is None else weights[positions]
            for model in range(m):
                scores, deviations, gaps, gap_covs = self._complete(tile, g, model)
                if labels is None:
                    logpdf, shares = _normalise(scores)
                    loglik[model] += weight @ logpdf.where(weight > 0, 0.0)
                    log_certainty[model] += weight @ shares.amax(dim=0).log().where(weight > 0, 0.0)
                else:
                    shares = labels[model, positions] == torch.arange(k, device=tile.device)[:, None]
                shares = (shares * weight).where(weight > 0, 0.0)
                if self.centre_points is not None:
                    centres = self.centre_points[model, :, None]
                    deviations += self.means[model, :, None] - centres
                    deviations = deviations.where(tile.isnan(), tile - centres)
                weighted = shares[..., None] * deviations
                counts[model] += shares.sum(dim=1)
                first[model] += weighted.sum(dim=1)
                if self.form is Form.DIAGONAL:
                    scatter[model] += weighted.mul_(deviations).sum(dim=1)
                else:
                    scatter[model] += _sum_of_products(weighted, deviations)
                if gap_covs is not None:
                    scatter[model] += _gap_scatter(shares, gaps, gap_covs, d)
        if self.form is Form.TIED:
            scatter = scatter.sum(dim=1, keepdim=True)
        if self.form is not Form.DIAGONAL:
            scatter = (scatter + scatter.mT) / 2
        sums = counts, first, scatter, loglik, log_certainty
        return Stats(self.centres, self.form, *(part.contiguous().cpu().numpy() for part in sums))

    def evaluate(self, rows: Tensor, *, posterior: bool, fill: bool) -> Scores:
        (_, k, d), n, zeros = self.centres.shape, len(rows), self.device.zeros
        out = Scores(zeros(n), zeros(n, dtype=torch.int64), zeros(n), zeros(n, k) if posterior else None)
        if fill:
            out = out._replace(filled=rows.to(torch.float64, copy=True), variances=zeros(n, d))
        for positions, tile, g in self._tiles(rows):
            scores, deviations, gaps, gap_covs = self._complete(tile, g, 0)
            out.logpdf[positions], shares = _normalise(scores)
            out.certainty[positions], out.labels[positions] = shares.max(dim=0)
            if posterior:
                out.posterior[positions] = shares.T
            if not fill or gap_covs is None:
                continue
            if gaps is not None:
                spreads = gap_covs.diagonal(dim1=2, dim2=3).expand(k, -1, -1)
                gap_covs = torch.zeros_like(deviations).scatter_(2, gaps.expand(k, -1, -1), spreads)
            guesses, missing = deviations + self.means[0, :, None], tile.isnan()
            filled = (shares[..., None] * guesses).sum(dim=0)
            out.filled[positions] = filled.where(missing, tile)
            variances = (shares[..., None] * ((guesses - filled).square() + gap_covs)).sum(dim=0)
            out.variances[positions] = variances.where(missing, 0.0)
        return out


def _normalise(scores: Tensor) -> tuple[Tensor, Tensor]:
    best = scores.amax(dim=0)
    shares = (scores - best).exp()
    total = shares.sum(dim=0)
    return best + total.log(), shares / total


def _times(vectors: Tensor, matrices: Tensor) -> Tensor:
    """(k, t, d) times (k or 1, d, d). A tied matrix makes one tall product."""
    return vectors @ (matrices[0] if len(matrices) == 1 else matrices)


def _sum_of_products(left: Tensor, right: Tensor) -> Tensor:
    """Return leftᵀ right for (k or 1, t, d) stacks. A GPU is idle on a few small results, so t is cut up."""
    (k, t, d), slab = right.shape, 1024
    whole = t - t % slab if k * d * d < 2**20 and d < slab // 4 else 0
    total = left[:, whole:].mT @ right[:, whole:]
    if whole:
        slabs = [stack[:, :whole].unflatten(1, (-1, slab)) for stack in (left, right)]
        total += (slabs[0].mT @ slabs[1]).sum(dim=1)
    return total


def _fill_gaps(deviations: Tensor, gaps: Tensor, precisions: Tensor) -> tuple[Tensor, Tensor]:
    """Write conditional means over the zeros in the gaps. Return Λmm⁻¹ and ½ log|Λmm|."""
    roots, failed = torch.linalg.cholesky_ex(precisions[:, gaps[:, :, None], gaps[:, None, :]])
    roots.masked_fill_(failed[..., None, None] != 0, torch.nan)
    identity = torch.eye(gaps.shape[1], dtype=roots.dtype, device=roots.device)
    inverse = torch.linalg.solve_triangular(roots, identity, upper=False)
    cells = gaps.expand(len(deviations), -1, -1)
    pull = _times(deviations, precisions).gather(2, cells)
    halfway = (inverse * pull[..., None, :]).sum(dim=3)
    deviations.scatter_(2, cells, -(inverse * halfway[..., None]).sum(dim=2))
    return inverse.mT @ inverse, roots.diagonal(dim1=2, dim2=3).log().sum(dim=2)


def _gap_scatter(shares: Tensor, gaps: Tensor | None, gap_covs: Tensor, d: int) -> Tensor:
    """Σ share × the covariance of a row's gaps, each in its own columns."""
    if gaps is None:
        return (shares[..., None] * gap_covs).sum(dim=1)
    # Rows are placed by a product with indicators: atomic additions would come in varying order.
    weighted = shares[..., None, None] * gap_covs
    spread = weighted.new_zeros(*weighted.shape[:3], d)
    spread.scatter_(3, gaps[None, :, None, :].expand_as(weighted), weighted)
    indicators = torch.nn.functional.one_hot(gaps.flatten(), d).double()
    return _sum_of_products(indicators[None], spread.flatten(1, 2))
