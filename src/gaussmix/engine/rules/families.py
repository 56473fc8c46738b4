"""The 14 covariance families, Σk = λk Dk Ak Dkᵀ (Celeux and Govaert 1995).

Volume λ, shape A and orientation D are each Equal across components, Variable, or the Identity.
Orientation decides in which axes the components' covariances are looked at; volume and shape are then
fitted in those axes, by the same code for diagonals and for whole matrices.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussmix._types import Floats
from gaussmix.covariance import Form, pooled
from gaussmix.errors import InputError

CODES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII", "E": "EII", "V": "VII"}

# Families without a closed form alternate until nothing moves by more than this, relatively.
_SETTLED = 1e-9
_TINY, _ROUNDING = 1e-300, 1e-13
# One M-step's sweeps of common axes may take about this many multiply-adds. Later steps go on from there.
_SWEEP_WORK = 5e6
# A turn that does not help is halved so many times, and then left out.
_HALVINGS = 8
# An eigenvalue below this share of the largest has lost half its digits.
_GRADED = 1e-8


def beside_rank(name: str, rank: int | None) -> str:
    """With a rank, the default leaves each component's diagonal free."""
    return "diag" if rank is not None and name == "full" else name


@dataclass(frozen=True)
class Family:
    """``sweeps`` caps the alternations of one M-step. Any number of them raises the objective.

    With a ``rank``, it is the family of the diagonals that are added to L Lᵀ.
    """

    volume: str
    shape: str
    orientation: str
    sweeps: int = 2000
    rank: int = 0

    @staticmethod
    def named(name: str, d: int, rank: int | None = None) -> "Family":
        code = ALIASES.get(name, name) if isinstance(name, str) else None
        if code is None or code not in CODES:
            raise ValueError(
                f"covariance must be full, tied, diag, spherical or one of {', '.join(CODES)}, not {name!r}."
            )
        if rank is not None and code[2] != "I":
            raise InputError(
                f"rank does not go with covariance {name!r}: it adds its own correlations to a diagonal.",
                f"Leave out {{covariance}}, or make it one of diag, spherical, {', '.join(CODES[:6])}.",
            )
        if rank and rank >= d > 0:
            raise InputError(
                f"rank is {rank:,}, and must be below the number of columns, {d:,}.", "Lower {rank}."
            )
        if d == 0:
            return Family("E", "E", "I")  # Categories alone leave it nothing to fit, and no parameter.
        # One column has a volume and nothing else.
        return Family(code[0], "I", "I") if d == 1 else Family(code[0], code[1], code[2], rank=rank or 0)

    @cached_property
    def code(self) -> str:
        return self.volume + self.shape + self.orientation

    @property
    def form(self) -> Form:
        return Form.DIAGONAL if self.orientation == "I" else Form.TIED if self.code == "EEE" else Form.FULL

    @cached_property
    def is_linear(self) -> bool:
        """Whether the M-step only averages. The others take determinants, and need them positive."""
        return self.code in ("EII", "VII", "EEI", "VVI", "EEE", "VVV")

    def n_parameters(self, k: int, d: int) -> int:
        copies = {"I": 0, "E": 1, "V": k}
        return (
            copies[self.volume] + copies[self.shape] * (d - 1) + copies[self.orientation] * d * (d - 1) // 2
        )

    def fewest_rows(self, d: int) -> int:
        """How many rows a component needs before its own share of the covariance means anything."""
        if self.orientation == "V":
            return (2 if self.shape == "V" else 1) * (d + 1)
        return 4 if "V" in self.code else 1

    def holds(self, covs: Floats, form: Form) -> bool:
        """Whether a stack of covariances belongs to the family."""
        k = covs.shape[1]
        if self.code == "VVV":
            return True
        whole = form.dense(covs, k)
        fitted = self.estimate(np.ones((len(covs), k)), whole, Form.FULL, np.empty((len(covs), 0)))[0]
        sds = np.sqrt(form.diagonals(covs))
        return bool((np.abs(self.form.dense(fitted, k) - whole) <= 1e-6 * Form.FULL.outer(sds)).all())

    def estimate(self, counts: Floats, covs: Floats, form: Form, memory: Floats) -> tuple[Floats, Floats]:
        """Return the family's best covariances given each component's own, and where to go on from.

        ``form`` is that of ``covs``, and at least as general as the family's.
        """
        if self.orientation == "I":
            return self._fit(counts, form.diagonals(covs), Form.DIAGONAL, memory)
        if self.orientation == self.shape:
            return self._fit(counts, covs, form, memory)
        if self.orientation == "V":
            spectra, axes = _eigen(covs)
            spectra, memory = self._fit(counts, spectra, Form.DIAGONAL, memory)
        else:
            spectra, axes = self._fit_common_axes(counts, covs, memory)
            memory = axes
        root = axes * np.sqrt(spectra)[..., None, :]
        return root @ root.swapaxes(-1, -2), memory

    def _fit(self, counts: Floats, covs: Floats, form: Form, memory: Floats) -> tuple[Floats, Floats]:
        """Fit volume and shape."""
        if self.shape == "I":
            covs = covs.mean(axis=2, keepdims=True).repeat(covs.shape[2], axis=2)
        if self.shape == "V" and self.volume == "E":
            volumes = form.per_matrix(_volumes(covs, form))
            covs = covs * (pooled(volumes, counts) / volumes)
        elif self.volume == "E":
            covs = pooled(covs, counts)
            covs = covs.repeat(counts.shape[1], axis=1) if form is Form.DIAGONAL else covs
        elif self.shape == "E":
            return self._fit_proportional(counts, covs, form, memory)
        return covs, memory

    def _fit_proportional(
        self, counts: Floats, covs: Floats, form: Form, volumes: Floats
    ) -> tuple[Floats, Floats]:
        volumes = volumes if volumes.size else np.ones(counts.shape)
        for _ in range(self.sweeps):
            shape = pooled(covs / form.per_matrix(volumes), counts)
            inverse = 1 / shape if form is Form.DIAGONAL else _inverse(shape)
            volumes, before = form.trace_of_product(covs, inverse) / covs.shape[2], volumes
            if self.sweeps == 1 or not (np.abs(volumes - before) > _SETTLED * before).any():
                break
        return form.per_matrix(volumes) * shape, volumes

    def _fit_common_axes(self, counts: Floats, covs: Floats, axes: Floats) -> tuple[Floats, Floats]:
        """Turn every pair of axes at once, each by its own best angle, or by less if together they overshoot."""
        axes = axes if axes.size else np.linalg.eigh(pooled(covs, counts))[1]
        (k, d), weights = covs.shape[1:3], counts[..., None]

        def look(axes: Floats) -> tuple[Floats, Floats, Floats]:
            turned = axes.swapaxes(-1, -2) @ covs @ axes
            spectra = self._fit(counts, np.maximum(Form.FULL.diagonals(turned), _TINY), Form.DIAGONAL, axes)[
                0
            ]
            # With the best spectra, only the volumes are left of the objective.
            return turned, spectra, (weights * np.log(spectra)).sum(axis=(1, 2))

        turned, spectra, cost = look(axes)
        for _ in range(min(self.sweeps, math.ceil(_SWEEP_WORK / (k * d**3)))):
            pulls, variances, before = weights / spectra, Form.FULL.diagonals(turned), spectra
            across = np.einsum("mkj,mkij->mij", pulls, turned)
            along = variances.swapaxes(1, 2) @ pulls
            along = along - np.einsum("mii->mi", along)[..., None]
            angles = np.triu(
                np.arctan2(2 * (across - across.swapaxes(1, 2)), along + along.swapaxes(1, 2)) / 2, 1
            )
            for _ in range(_HALVINGS):
                # The Cayley transform, which for one pair is exactly the turn by its angle.
                skew = np.tan((angles.swapaxes(1, 2) - angles) / 2)
                tried = axes @ np.linalg.solve(np.eye(d) - skew, np.eye(d) + skew)[:, None]
                turned, spectra, found = look(tried)
                if not (worse := found > cost + _ROUNDING * d * counts.sum(axis=1)).any():
                    break
                angles[worse] /= 2
            else:
                tried[worse] = axes[worse]
                turned, spectra, found = look(tried)
            axes, cost = tried, found
            if not (np.abs(spectra - before) > _SETTLED * before).any():
                break
        return spectra, axes


def _eigen(covs: Floats) -> tuple[Floats, Floats]:
    """Ascending eigenvalues and their vectors. Columns in very different units keep their digits in a square root."""
    spectra, axes = np.linalg.eigh(covs)
    if (graded := spectra[..., 0] < _GRADED * spectra[..., -1]).any():
        sds = np.sqrt(np.maximum(np.einsum("nii->ni", covs[graded]), _TINY))
        values, vectors = np.linalg.eigh(covs[graded] / Form.FULL.outer(sds))
        left, singular, _ = np.linalg.svd(sds[..., None] * vectors * np.sqrt(values.clip(1e-16))[:, None])
        spectra[graded], axes[graded] = np.square(singular[:, ::-1]), left[..., ::-1]
    return spectra, axes


def _volumes(covs: Floats, form: Form) -> Floats:
    log_dets = np.log(covs).sum(axis=2) if form is Form.DIAGONAL else np.linalg.slogdet(covs)[1]
    volumes: Floats = np.exp(log_dets / covs.shape[2])
    return volumes


def _inverse(stack: Floats) -> Floats:
    try:
        return np.linalg.inv(stack)
    except np.linalg.LinAlgError:
        # A singular model must fail alone, at its factorisation, and not take the batch with it.
        singular = Form.FULL.per_matrix(np.linalg.slogdet(stack)[0] == 0)
        return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(stack.shape[2]), stack)))
