"""How the fused kernel cuts up its work: one configuration for each form, width and arithmetic."""

from typing import Any, Literal, NamedTuple, TypeAlias

# "split" is float32 with each product made of TF32 halves; "tf32" keeps only the leading halves.
Products: TypeAlias = Literal["float64", "split", "tf32"]


class Tiling(NamedTuple):
    """The kernel's compile-time constants.

    Attributes:
        width: Columns in a tile. A full matrix must fit in it; diagonal ones go a tile at a time.
        score_rows: Rows scored at once.
        moment_rows: Rows added to the moments at once.
        group: Components that share one read of those rows.
        residents: Programs launched for each multiprocessor.
        span: Rows whose moments are summed before they are added into float64.
    """

    diagonal: bool
    products: Products
    width: int
    score_rows: int
    moment_rows: int
    group: int
    residents: int
    warps: int = 4
    stages: int = 2
    span: int = 512
    registers: int = 255

    @property
    def constants(self) -> dict[str, Any]:
        names = "diagonal", "products", "width", "score_rows", "moment_rows", "group", "span"
        return {name.upper(): getattr(self, name) for name in names}

    @property
    def options(self) -> dict[str, int]:
        return {
            "num_warps": self.warps,
            "num_stages": self.stages,
            "maxnreg": self.registers,
            "enable_fp_fusion": True,
        }


TILINGS = [
    Tiling(False, "split", 16, 128, 32, 4, 4),
    Tiling(False, "split", 32, 128, 32, 4, 2),
    Tiling(False, "split", 64, 64, 32, 1, 2),
    Tiling(False, "tf32", 32, 128, 32, 4, 2),
    Tiling(False, "tf32", 64, 64, 32, 1, 2),
    Tiling(False, "float64", 16, 64, 16, 4, 4),
    Tiling(False, "float64", 32, 64, 16, 4, 2),
    Tiling(False, "float64", 64, 32, 16, 1, 2),
    Tiling(True, "split", 8, 128, 64, 4, 4),
    Tiling(True, "float64", 8, 64, 32, 4, 4),
]


def tiling_for(d: int, diagonal: bool, products: Products) -> Tiling | None:
    """Return the narrowest tiling that serves, or None for full matrices wider than any."""
    if products == "tf32" and (diagonal or d <= 16):
        products = "split"  # There is too little matrix product to economise on.
    candidates = (tiling for tiling in TILINGS if (tiling.diagonal, tiling.products) == (diagonal, products))
    return next((tiling for tiling in candidates if diagonal or d <= tiling.width), None)
