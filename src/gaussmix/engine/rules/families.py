"""The 14 covariance families, Σk = λk Dk Ak Dkᵀ (Celeux and Govaert 1995).

Volume λ, shape A and orientation D are each Equal across components, Variable, or the Identity.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussmix._types import Floats
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.errors import InputError
from gaussmix.stats import Moments

CODES = ("EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV")
ALIASES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII", "E": "EII", "V": "VII"}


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
        fitted = self.estimate(np.ones((len(covs), k)), whole, Form.FULL)
        sds = np.sqrt(form.diagonals(covs))
        return bool((np.abs(self.form.dense(fitted, k) - whole) <= 1e-6 * Form.FULL.outer(sds)).all())

    def estimate(self, counts: Floats, covs: Floats, form: Form) -> Floats:
        """The family's best covariances, given each component's own in a form at least as general."""
        moments = Moments(counts, np.zeros((*counts.shape, covs.shape[2])), covs, form)
        return NativeBackend(1).loop(0).project(self, moments)
