"""Relating classes to columns that took no part in finding them, with a correction for the rows that are misassigned.

Outcomes use the weights of Bolck, Croon and Hagenaars (2004), and covariates Vermunt's (2010) likelihood. Standard
errors come from the estimating equations of all three steps together, so they carry the doubt about the classes too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from gaussmix._types import Floats, Ints, Mask, Seed
from gaussmix.data import listed
from gaussmix.data.levels import Level
from gaussmix.errors import InputError, Note
from gaussmix.inference import logit
from gaussmix.inference.bootstrap import refits, search_matters
from gaussmix.inference.estimates import critical_value, plan, row, title
from gaussmix.inference.information import Information
from gaussmix.inference.memberships import posteriors
from gaussmix.inference.record import FitRecord
from gaussmix.inference.reopening import fitted_rows, other_columns, scaled
from gaussmix.inference.table import ResultTable
from gaussmix.models import checks
from gaussmix.sources.base import ArraySource

# It moves no printed digit, and keeps a logit finite where a covariate separates the classes.
_RIDGE = 1e-4
# Classes count as separated where a standardised logit owes this share of its information to that ridge.
_SEPARATED = 0.02
_WALD = "wald", "wald_dof", "wald_p"
_STEP = 1e-6
_MOST_LEVELS = 100


class _Auxiliary(NamedTuple):
    """A column that was not fitted: its (n,) numbers or level numbers, with NaN for a gap."""

    key: Any
    values: Floats
    levels: Sequence[Level] = ()

    def indicators(self, wanted: Any) -> tuple[list[Any], Floats]:
        """Its terms and their (n, terms) values: itself, or each level that the ``wanted`` rows have."""
        if not self.levels:
            return [None], self.values[:, None]
        if len(found := np.unique(self.values[wanted]).astype(np.intp)) > _MOST_LEVELS:
            raise ValueError(
                f"Column {self.key!r} has {len(found):,} levels. Group them into {_MOST_LEVELS} or fewer."
            )
        return [self.levels[j] for j in found], (self.values[:, None] == found).astype(np.float64)


class _Assigned(NamedTuple):
    """Each row's (n,) weight and likeliest class, and (k, k): how often a row of each class is assigned to each."""

    weights: Floats
    modal: Ints
    confusion: Floats

    @staticmethod
    def of(posterior: Floats, weights: Floats) -> _Assigned:
        modal = posterior.argmax(axis=1)
        joint = (posterior.T * weights) @ np.eye(posterior.shape[1])[modal]
        return _Assigned(weights, modal, joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300))


class _DistalOutcome:
    """One column's mean, or its levels' probabilities, in each class. The estimate is (k, terms)."""

    def __init__(self, column: _Auxiliary, rows: _Assigned) -> None:
        self.column, self.seen = column, ~np.isnan(column.values)
        # A class's corrected weight would be 0 or less, and its mean that of the other classes.
        if len(unseen := np.flatnonzero(rows.weights @ self._shares(rows) <= 0)):
            raise ValueError(
                f"Class {unseen[0]} has next to no values in {column.key!r}. Leave that outcome out."
            )
        if not np.ptp(column.values[self.seen]):
            raise ValueError(
                f"The outcome {column.key!r} has one value, in which no class can differ. Leave it out."
            )
        self.terms, values = column.indicators(self.seen)
        self.values, self.back = np.where(self.seen[:, None], values, 0), np.eye(len(self.terms))
        self.ridge = 0.0

    def _shares(self, rows: _Assigned) -> Floats:
        return np.asarray(np.linalg.pinv(rows.confusion)[rows.modal] * self.seen[:, None])

    def estimate(self, rows: _Assigned) -> Floats:
        shares = self._shares(rows).T * rows.weights
        return np.asarray(shares @ self.values / shares.sum(axis=1, keepdims=True))

    def equations(self, means: Floats, rows: _Assigned) -> Floats:
        return self._shares(rows)[..., None] * (self.values[:, None] - means)

    def names(self, classes: Sequence[int]) -> Iterator[tuple[str, int, Any, Any]]:
        part = "probability" if self.column.levels else "mean"
        return ((part, c, self.column.key, term) for c in classes for term in self.terms)

    def contrasts(self, k: int) -> dict[Any, Floats]:
        """For each column, what is 0 if the classes do not differ in it."""
        free = np.eye(len(self.terms))[bool(self.column.levels) :]
        return {self.column.key: np.kron(np.diff(np.eye(k), axis=0), free)}


class _Covariates:
    """The logits of all but class 0, as (k − 1, terms) in standardised columns."""

    def __init__(self, columns: Sequence[_Auxiliary], weights: Floats) -> None:
        self.seen = np.asarray(~np.isnan([column.values for column in columns]).any(axis=0))
        if not self.seen.any():
            raise InputError("No row has all the covariates.", "List fewer in {covariates}.")
        self.terms, parts = [(None, "intercept")], []
        for column in columns:
            levels, values = column.indicators(self.seen)
            parts.append(values[:, bool(column.levels) :])
            self.terms += (
                [(column.key, f"{column.key}={one}") for one in levels[1:]]
                if column.levels
                else [(column.key,) * 2]
            )
        self.design, self.back = logit.standardised(
            np.where(self.seen[:, None], np.hstack(parts), 0), weights * self.seen
        )
        for j in range(1, len(self.terms) + 1):
            if np.linalg.matrix_rank(self.design[self.seen, :j], rtol=1e-8) < j:
                raise InputError(
                    f"The covariate {self.terms[j - 1][1]!r} is constant, or follows from those before it.",
                    "Leave it out of {covariates}.",
                )
        self.ridge = _RIDGE

    def estimate(self, rows: _Assigned) -> Floats:
        evidence = rows.confusion.T[rows.modal]
        return logit.fitted_logit(self.design, evidence, rows.weights * self.seen, _RIDGE)[1:]

    def equations(self, logits: Floats, rows: _Assigned) -> Floats:
        prior = logit.probabilities(np.pad(logits, ((1, 0), (0, 0))), self.design)
        joint = prior * rows.confusion.T[rows.modal]
        gains = (joint / (joint.sum(axis=1, keepdims=True) + 1e-300) - prior) * self.seen[:, None]
        return np.asarray(gains[:, 1:, None] * self.design[:, None])

    def names(self, classes: Sequence[int]) -> Iterator[tuple[str, int, Any, Any]]:
        return (("logit", c, key, term) for c in classes[1:] for key, term in self.terms)

    def contrasts(self, k: int) -> dict[Any, Floats]:
        keys, eye = [key for key, _ in self.terms], np.eye(len(self.terms))
        return {key: np.kron(np.eye(k - 1), eye[[own == key for own in keys]]) for key in keys[1:]}


_Analysis = _DistalOutcome | _Covariates


def relate(
    fit: FitRecord,
    data: Any,
    outcomes: Any,
    covariates: Any,
    categorical: Any,
    probability: float,
    resamples: int | None,
    seed: Seed,
    arrays: Mapping[str, Any],
) -> ResultTable:
    z, (resamples, may_derive) = critical_value(probability), plan(fit, resamples)
    outcomes, covariates, categorical = (
        [] if own is None else listed(own) for own in (outcomes, covariates, categorical)
    )
    if not outcomes + covariates:
        raise InputError("There is nothing to relate the classes to.", "Pass {outcomes} or {covariates}.")
    if covariates and fit.model._parts.designs:
        raise InputError(
            "The correction needs classes that were found without covariates or predictors.",
            "Add these to the fit's own {covariates}, or fit without any.",
        )
    held = fitted_rows(fit, data, **arrays)
    used, posterior = held.rows.used, posteriors(fit.model, held)
    columns = _read(fit, data, outcomes + covariates, categorical, used, arrays.get("columns"))
    if not (posterior.argmax(axis=1) >= fit.k).any():
        posterior = _among(posterior, fit.k)  # Noise that is given no row is no class.
    rows, k = _Assigned.of(posterior, held.rows.frequencies[used]), posterior.shape[1]
    if k == 1 or np.linalg.cond(rows.confusion) > 1e6:
        cause = "The fit has one class" if k == 1 else "Some class of the fit cannot be told from the others"
        raise ValueError(f"{cause}, so there is nothing to compare. Use another k.")
    analyses: list[_Analysis] = [_DistalOutcome(column, rows) for column in columns[: len(outcomes)]]
    if covariates:
        analyses.append(_Covariates(columns[len(outcomes) :], rows.weights))
    found, notes = [analysis.estimate(rows) for analysis in analyses], list(_gaps(analyses))
    influence = _influence(fit, held, posterior, rows) if may_derive else None
    if influence is None:
        method, covs = "bootstrap", _resampled(fit, held, analyses, k, resamples, checks.generator(seed))
    else:
        method, counts = "sandwich", rows.weights ** (2 if fit.weight_kind == "sampling" else 1)
        covs = [_sandwich(*pair, rows, influence, counts) for pair in zip(analyses, found, strict=True)]
    table, classes = [], [*range(fit.k), *[-1] * (k - fit.k)]
    for analysis, estimate, cov in zip(analyses, found, covs, strict=True):
        tests = {
            key: _wald(own @ estimate.ravel(), own @ cov @ own.T)
            for key, own in analysis.contrasts(k).items()
        }
        back = np.kron(np.eye(len(estimate)), analysis.back)
        errors = np.sqrt(np.diagonal(back.T @ cov @ back).clip(0))
        for names, value, error in zip(analysis.names(classes), estimate.ravel() @ back, errors, strict=True):
            test = tests.get(names[2], (None,) * 3)
            table.append(row(*names, value, error, z, method) | dict(zip(_WALD, test, strict=True)))
        notes += _cautions(analysis, estimate, rows)
    return ResultTable(table, title("Three-step estimates", probability, method, resamples), notes)


def _read(
    fit: FitRecord, data: Any, columns: list[Any], categorical: list[Any], used: Mask, picked: Any
) -> list[_Auxiliary]:
    """The ``used`` rows of some columns. Text, truth values and the ``categorical`` ones have levels.

    ``picked`` are the columns that were fitted, if the caller gave them again.
    """
    if unused := [column for column in categorical if column not in columns]:
        raise InputError(
            f"{unused[0]!r} is neither an outcome nor a covariate.", "Leave it out of {categorical}."
        )
    found = {}
    for is_listed in {column in categorical for column in columns}:
        keys = [column for column in dict.fromkeys(columns) if (column in categorical) == is_listed]
        with other_columns(fit, data, keys, "all" if is_listed else True) as source:
            if (n := source.survey.length) != len(used):
                raise ValueError(f"{keys[0]!r} has {n:,} rows, and the columns fitted have {len(used):,}.")
            rows, first = source.take(np.flatnonzero(used)), 0
        numbers, codes = iter(rows.values.T.astype(float)), iter(() if rows.codes is None else rows.codes.T)
        for j, (key, name) in enumerate(zip(keys, source.names or keys, strict=True)):
            levels = source.levels.get(j, ())
            values = np.where((own := next(codes)) < 0, np.nan, own - first) if levels else next(numbers)
            found[key], first = _Auxiliary(name, values, levels), first + len(levels)
    # Without names, the fit took the columns of its call, or all of them.
    if picked is None and fit._call:
        picked = fit._call.options.get("columns")
    fitted = [*(fit.model.names or (range(fit.model._d) if picked is None else listed(picked)))]
    fitted += [name for option, asked in fit._fields if option in fit.model._parts.designs for name in asked]
    if both := [own.key for own in found.values() if own.key in fitted]:
        raise InputError(
            f"The classes were found from {both[0]!r}, so they differ in it by construction.",
            "Leave it out of {columns}, or take its figures from the fit's estimates.",
        )
    return [found[column] for column in columns]


def _among(posterior: Floats, k: int) -> Floats:
    """Given that the row is in one of the first k classes."""
    return np.asarray((own := posterior[:, :k] + 1e-300) / own.sum(axis=1, keepdims=True))


def _wald(apart: Floats, cov: Floats) -> tuple[float, int, float]:
    dof = int(np.linalg.matrix_rank(cov, hermitian=True)) if cov.size else 0
    statistic = float(apart @ np.linalg.pinv(cov, hermitian=True) @ apart) if dof else 0.0
    return statistic, dof, float(chdtrc(dof, statistic)) if dof else 1.0


def _gaps(analyses: Sequence[_Analysis]) -> Iterator[Note]:
    for analysis in analyses:
        which = repr(analysis.column.key) if isinstance(analysis, _DistalOutcome) else "a covariate"
        if lacking := np.count_nonzero(~analysis.seen):
            yield Note(
                f"Left out {lacking:,} of {len(analysis.seen):,} rows, with a gap in {which}.", code="gaps"
            )


def _cautions(analysis: _Analysis, estimate: Floats, rows: _Assigned) -> Iterator[Note]:
    if isinstance(analysis, _Covariates):
        curvature = -_slopes(lambda at: analysis.equations(at, rows), estimate, rows.weights)
        if np.linalg.eigvalsh((curvature + curvature.T) / 2)[0] < _RIDGE / _SEPARATED:
            yield Note(
                "A covariate separates the classes, or all but does. A logit then has no finite best value: take its "
                "sign, and not its size or its standard error.",
                code="separation",
            )
    elif analysis.column.levels and (estimate < 0).any():
        yield Note(
            f"The correction gives {analysis.column.key!r} a probability below 0. It is unbiased, and so can overshoot "
            "where a level is rare in a class. Read that as 0.",
            code="negative",
        )


def _influence(fit: FitRecord, held: ArraySource, posterior: Floats, rows: _Assigned) -> Floats | None:
    """(n, k²). How a unit of each row's weight moves the confusion, directly and through the fit's parameters."""
    source = scaled(held, fit.model)
    information, k = Information(fit, source), fit.k
    if (inverse := information.inverse(source.reduce(information.sums))) is None:
        return None
    direct = posterior[..., None] * (np.eye(k)[rows.modal][:, None] - rows.confusion)
    slopes = information.posterior_slopes(source, direct).reshape(k * k, -1) @ inverse
    through_fit = np.concatenate(
        source.reduce(lambda block: [own.scores @ slopes.T for own in information.rows(block)])
    )
    return np.asarray((direct.reshape(-1, k * k) + through_fit) / (rows.weights @ posterior).repeat(k))


def _sandwich(
    analysis: _Analysis, estimate: Floats, rows: _Assigned, influence: Floats, counts: Floats
) -> Floats:
    own = _slopes(lambda at: analysis.equations(at, rows), estimate, rows.weights)
    of_confusion = _slopes(
        lambda at: analysis.equations(estimate, rows._replace(confusion=at)), rows.confusion, rows.weights
    )
    pulls = analysis.equations(estimate, rows).reshape(len(counts), -1) + influence @ of_confusion.T
    moves = np.linalg.solve(own - analysis.ridge * np.eye(len(own)), pulls.T)
    return np.asarray((moves * counts) @ moves.T)


def _slopes(equations: Callable[[Floats], Floats], at: Floats, weights: Floats) -> Floats:
    """(equations, at.size). Of the weighted sums, by central differences."""
    sizes = _STEP * np.maximum(np.abs(at.ravel()), 1)
    steps = np.diag(sizes).reshape(-1, *at.shape)
    moves = [
        weights @ (equations(at + step) - equations(at - step)).reshape(len(weights), -1) for step in steps
    ]
    return np.asarray(np.transpose(moves) / (2 * sizes))


def _resampled(
    fit: FitRecord,
    held: ArraySource,
    analyses: Sequence[_Analysis],
    k: int,
    resamples: int,
    rng: np.random.Generator,
) -> list[Floats]:
    found = []
    for model, weights in refits(fit, held, resamples, rng, afresh=search_matters(fit)):
        rows = _Assigned.of(_among(posteriors(model, held), k), weights[held.rows.used])
        found.append([analysis.estimate(rows).ravel() for analysis in analyses])
    return [np.atleast_2d(np.cov(own, rowvar=False)) for own in zip(*found, strict=True)]
