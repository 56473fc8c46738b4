"""Type aliases shared by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# Always float64, which NumPy's stubs lose track of in linear algebra.
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
# An (n, d) float32 or float64 array in any layout, with NaN for a gap.
Rows: TypeAlias = NDArray[np.floating[Any]]
Names: TypeAlias = tuple[str, ...] | None
# A name, or a position.
ColumnKey: TypeAlias = str | int
# Quoted, because numpy.random is slow to import.
Seed: TypeAlias = "int | np.random.Generator | None"
