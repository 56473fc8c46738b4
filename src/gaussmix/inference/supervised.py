"""Priors that suit classifying and regressing, and Bayes' rule between classes."""

import numpy as np
from scipy.special import log_softmax

from gaussmix._types import Floats, Mask
from gaussmix.backends import choose
from gaussmix.data import RowBlock
from gaussmix.engine.rules.prior import Prior
from gaussmix.stats import Survey, log_weights


def varying(survey: Survey) -> Mask:
    """The columns that vary by more than rounding. The others say nothing, on whatever scale."""
    return np.asarray(survey.variance > np.square(1e-15 * survey.mean))


def within_class_prior(whole: Survey, classes: list[Survey], shrinkage: float) -> Prior | None:
    """It adds ``shrinkage`` rows a column of the variances within classes to each scatter."""
    within, d = np.sum([survey.squares for survey in classes], axis=0) / whole.observed, len(whole.mean)
    variances = np.where(varying(whole), np.maximum(within, 1e-12 * whole.variance), 1.0)
    return Prior(dof=d, scale=shrinkage * d * variances) if shrinkage else None


def prior_if_short(rows: RowBlock) -> Prior | None:
    """With no more distinct rows than columns, maximum likelihood leaves the slopes to rounding."""
    used, d = rows.values[rows.used], rows.values.shape[1]
    if len(used) > 20 * d or len(np.unique(used, axis=0)) > d:
        return None
    survey = choose().survey(rows)
    spread = (survey.squares > 0) & (survey.squares < np.inf)
    return Prior(dof=d, scale=np.divide(survey.squares, survey.observed, out=np.ones(d), where=spread))


def class_log_probabilities(log_densities: list[Floats], shares: Floats) -> Floats:
    """(n, classes), from each class's (n,) log densities and its share of the rows."""
    joint = np.column_stack(log_densities) + log_weights(shares)
    if not (scored := joint.max(axis=1) > -np.inf).all():
        raise ValueError(
            f"Row {scored.argmin()} is so far from every class that its distance overflows. Check it."
        )
    logs: Floats = log_softmax(joint, axis=1)
    return logs
