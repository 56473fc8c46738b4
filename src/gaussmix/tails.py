"""From the sums of Student's t components to their next degrees of freedom."""

import numpy as np

from gaussmix._types import Floats

# Estimates stay in this range. Heavier tails than Cauchy's reward a collapse onto a few rows, and at the other
# end a million rows hardly tell a t from a Gaussian.
LEAST_DOF, MOST_DOF = 1.0, 200.0
# Heavy enough that a wild row cannot hold a start in its grip.
FIRST_DOF = 5.0


def per_row(sums: Floats, counts: Floats) -> Floats:
    """From (m, k, 4) sums of ``stats.TAILS``, (m, k, 2): the mean u, and 1 / ν after a step of Newton's method.

    The step climbs the t likelihood itself, in log ν. EM's own step takes thousands of passes where ν is large.
    """
    present = sums[..., 1] > 1e-200
    means = sums / np.where(present, counts, 1.0)[..., None]
    pull, dof, slope, bend = np.where(present[..., None], means, (1, FIRST_DOF, 0, 0)).transpose(2, 0, 1)
    slope = slope * dof
    # Adding the slope to the curvature keeps a step within a factor of e, and changes nothing at the top.
    step = slope / (np.maximum(-bend * dof * dof - slope, 0) + np.abs(slope) + 1e-300)
    return np.stack([pull, 1 / (dof * np.exp(step)).clip(LEAST_DOF, MOST_DOF)], axis=2)
