"""What the caller is told about a fit: notes, warnings and the cause of a failure."""

from dataclasses import replace

import numpy as np

from gaussmix._types import Names
from gaussmix.backends.native import SINGULAR
from gaussmix.distributions import Mixture
from gaussmix.errors import CollapseWarning, ConvergenceWarning, InputError, Note, column_label, warn
from gaussmix.fitting.em.loop import State
from gaussmix.fitting.result import Fit
from gaussmix.fitting.search.sample import Sample


def flat_columns(sample: Sample, state: State, names: Names) -> tuple[str, ...]:
    if not state.estimate.status.all():
        return ()
    flat = np.flatnonzero(sample.at_floor(sample.overall(state.estimate.form))[0, 0])
    if not len(flat):
        return ()
    which = column_label(int(flat[0]), names) + (f" and {len(flat) - 1} more" if len(flat) > 1 else "")
    return (
        f"The rows do not vary in {which}, once the earlier columns are known. The variance floor stands in "
        "there, and adds a constant to the log-likelihood.",
    )


def with_warnings(fit: Fit, collapse: str | None) -> Fit:
    """Warn of what is wrong with the fit that the caller gets, and keep that in its notes."""
    if not fit.converged and fit._settings.max_iter:
        remedies = "Raise {max_iter}.", "Or go on from here, with {init}fit.model."
        warn(Note(f"EM had not converged after {fit.n_iter} steps.", *remedies), ConvergenceWarning)
    if collapse is None:
        return fit
    remedy = "Try fewer components, a simpler {covariance}, or {prior}."
    message = Note(f"The fit is not sound: {collapse}.", remedy, code="unsound", prior=True)
    warn(message, CollapseWarning)
    return replace(fit, notes=(*fit.notes, message))


def held_weights(model: Mixture, least: float) -> tuple[str, ...]:
    return tuple(
        f"The weight of component {component} is held at {least:.3g}. Left free, it would keep too few rows."
        for component in np.flatnonzero((model.weights == least) & (least > 0))
    )


def failure(state: State, step: int) -> ValueError:
    when = f"after step {step}" if step else "at the start"
    if (singular := state.estimate.status[0] == SINGULAR).any():
        whose = f"of component {singular.argmax()}" if len(singular) > 1 else "of the model"
        return InputError(
            f"The covariance {whose} is singular {when}: its rows are too few, or lie in a plane.",
            "Leave {reg} at its default or raise it, or use fewer components.",
        )
    return ValueError(f"The log-likelihood overflowed {when}. Check the data and init for extreme values.")
