"""When float32 arithmetic is good enough for a pass."""

import numpy as np

from gaussmix.covariance import Form
from gaussmix.stats import Components

# float32 rounding is 6e-8. It grows with a mean's distance from the origin, in standard deviations,
# and with the ratio of a column's variance to what the other columns leave of it.
_REACH = 300.0
_COLLINEARITY = 100.0
# Squares of deviations must neither overflow nor become denormal.
_SCALE = 1e10


def float32_suffices(components: Components) -> bool:
    """Say whether float32 rounding stays far below every covariance's smallest eigenvalue.

    The pass must subtract an origin first, near the average of each model's means.
    """
    factors, means = components.factors, components.means
    pivots = components.form.diagonals(factors)
    if not 1 / _SCALE < pivots.min() <= pivots.max() < _SCALE:
        return False
    precisions = pivots * pivots
    if components.form is not Form.DIAGONAL:
        # Λii / Uii² is the share of column i's variance that later columns explain, inverted.
        precisions = np.einsum("mkij,mkij->mki", factors, factors)
        if not (precisions < _COLLINEARITY * pivots * pivots).all():
            return False
    present = components.log_weights[..., None] > -np.inf
    offsets = present * (
        means - (present * means).sum(axis=1, keepdims=True) / present.sum(axis=1, keepdims=True)
    )
    return bool((offsets * offsets * precisions).max() < _REACH**2)
