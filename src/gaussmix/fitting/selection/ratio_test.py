"""k against k + 1 components, by parametric bootstrap (McLachlan 1987)."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import Column, Floats, Mask, Names, Seed
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.rules.families import Family
from gaussmix.errors import ConvergenceWarning, InputError, Note, require_memory, warn
from gaussmix.fitting.api import fit
from gaussmix.fitting.combinations import refuse_beside_test
from gaussmix.fitting.grouped.batches import ManySets
from gaussmix.fitting.grouped.search import Found
from gaussmix.models import Mixture, checks
from gaussmix.models.display import counted
from gaussmix.progress import ProgressOption, Report, reporting
from gaussmix.search.problem import require_room
from gaussmix.search.settings import Settings, components_wanted
from gaussmix.search.soundness import Flaw
from gaussmix.sources import Source, open_source

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# The effort of a group's fit, as a multiple of which the test searches. Its usual starts are too few for a statistic.
_EFFORT = 4
# Nats that a run may leave. The statistic is reported to two decimals.
_NATS_LEFT = 1e-3
# Resamples are drawn and fitted so many at a time, and within so many cells, which bounds the memory.
_MOST_SETS, _MOST_CELLS = 500, 2**21
# The search holds about so many copies of a table.
_COPIES = 12
# Where fewer than one table in so many has a sound fit, the null model is itself on the edge of collapse.
_MOST_DRAWS = 5


@stored
@dataclass(frozen=True, eq=False, repr=False)
class RatioTest:
    """What :func:`likelihood_ratio_test` found.

    Attributes:
        k: The number of components under the null hypothesis.
        covariance: The family of both models.
        statistic: Twice the gain in log-likelihood from k to k + 1 components.
        loglik: The log-likelihood with k components.
        null_statistics: (resamples,). The statistic of each table that was drawn from the model with k.
        notes: What to know before quoting it.
    """

    k: int
    covariance: str
    statistic: float
    loglik: float
    null_statistics: Floats
    notes: tuple[str, ...] = ()

    @property
    def p_value(self) -> float:
        """The share of the tables, the data among them, whose statistic is at least the data's."""
        return (1 + int((self.null_statistics >= self.statistic).sum())) / (1 + len(self.null_statistics))

    def summary(self) -> str:
        """The hypotheses, the statistic and its p-value, and any notes."""
        resamples = len(self.null_statistics)
        least = ", the least that they can give" if self.statistic > self.null_statistics.max() else ""
        lines = [
            f"Likelihood ratio test of {self.k} against {self.k + 1} components ({self.covariance})",
            f"statistic {self.statistic:.2f}, p = {self.p_value:.3g} in {counted(resamples, 'resample')}{least}",
        ]
        return "\n".join([*lines, *self.notes])

    def __repr__(self) -> str:
        return self.summary()


def likelihood_ratio_test(
    data: Any,
    k: int,
    *,
    covariance: str = "full",
    resamples: int = 499,
    columns: Column | Iterable[Column] | None = None,
    sample_weight: ArrayLike | str | None = None,
    max_iter: int = 1000,
    effort: float = 1.0,
    seed: Seed = 0,
    threads: int | None = None,
    progress: ProgressOption = None,
    **others: Any,
) -> RatioTest:
    """Test k Gaussians against k + 1. A small ``p_value`` says that k are too few.

    Tables of the data's size, with its gaps, are drawn from the fit with k components. Each of them gets the same
    search as the data, for the highest sound likelihood with k and with k + 1.

    Args:
        data: n rows of d numeric columns, of any kind that :func:`fit` takes. They are read into memory.
        k: The number of components under the null hypothesis.
        covariance: The family of both models, as for :func:`fit`.
        resamples: How many tables to draw. The least p-value is 1 / (resamples + 1).
        columns: The columns to use, by name or position. None means all.
        sample_weight: (n,) whole numbers, or the name of their column. 2 means the row twice.
        max_iter: The most steps of each final run.
        effort: How many starts each search gets, as a multiple of the usual number.
        seed: An integer or a Generator. It fixes the result.
        threads: The most threads to use. The result does not depend on it.
        progress: True for a bar, or a function that takes a :class:`Progress`.
        others: The other options of :func:`fit` are refused.

    >>> import gaussmix as gx
    >>> rows = gx.Mixture([0.6, 0.4], [0, 5], [1, 1]).sample(200, seed=0)
    >>> gx.likelihood_ratio_test(rows, 1, resamples=99).p_value
    0.01
    """
    if unknown := others.keys() - inspect.signature(fit).parameters:
        raise TypeError(f"likelihood_ratio_test() got an unexpected keyword argument {min(unknown)!r}")
    refuse_beside_test(others)
    k, resamples, rng = components_wanted(k), checks.count(resamples, "resamples", 1), checks.generator(seed)
    settings = Settings(max_iter, effort=effort, threads=threads, choose="likelihood")
    require_memory(64.0 * resamples, f"{resamples:,} resamples", "Ask for fewer.")
    with open_source(data, columns=columns, sample_weight=sample_weight, threads=threads) as source:
        refuse_beside_test(
            {"categorical": bool(source.levels)} | {f.option: True for f in source.fields.values()}
        )
        family = Family.named(covariance, d := len(source.survey.mean))
        require_room(k + 1, d, family.form)
        rows, names = _each_row_once(source), source.names
    if len(rows) <= k:
        raise ValueError(
            f"There are too few rows ({len(rows):,}) for {k + 1:,} components. Test a smaller k."
        )
    settings = replace(settings, tol=_NATS_LEFT / len(rows), effort=min(_EFFORT * effort, 1000))
    search = _Search(k, family, settings, int(rng.integers(2**63)), names)
    with reporting(progress) as report:
        report("resampling", 0, resamples)
        real, null = search.of_data(rows)
        drawn = search.of_resamples(null, np.isnan(rows), resamples, rng, report)
    notes = _notes(real, k, max_iter)
    return RatioTest(k, covariance, float(real.statistic[0]), float(real.loglik[0]), drawn.statistic, notes)


def _each_row_once(source: Source) -> Floats:
    """The used rows, each as many times as its weight says."""
    survey = source.survey
    require_memory(
        8.0 * _COPIES * max(survey.length, survey.total) * (len(survey.mean) + 2),
        f"A test of {survey.total:,.0f} rows",
        "Test a sample of them, or choose k with select.",
    )
    block = source.take(np.arange(survey.length))
    if (fractional := (counts := block.frequencies) % 1 > 0).any():
        raise InputError(
            f"The test draws as many rows as the weights add up to, so each must be a whole number. "
            f"Row {fractional.argmax()} has {counts[fractional.argmax()]}.",
            "Leave out {sample_weight}.",
        )
    return np.asarray(block.values, np.float64).repeat(counts.astype(np.intp), axis=0)


class _Ratios(NamedTuple):
    """Of the tables that have a sound fit with k components. ``grew`` says which have one with k + 1 too."""

    statistic: Floats
    loglik: Floats
    grew: Mask
    converged: Mask

    @staticmethod
    def of(fewer: Found, more: Found) -> _Ratios:
        sound = fewer.flaw == Flaw.NONE
        loglik, grew = fewer.loglik[sound], more.flaw[sound] == Flaw.NONE
        # k components are a case of k + 1, so the larger model's best is never the worse one.
        gain = np.maximum(np.where(grew, more.loglik[sound], loglik) - loglik, 0)
        return _Ratios(2 * gain, loglik, grew, fewer.converged[sound] & (more.converged[sound] | ~grew))


class _Search(NamedTuple):
    """The one procedure that the data and every resample go through."""

    k: int
    family: Family
    settings: Settings
    seed: int
    names: Names

    def _fits(self, rows: Floats, count: int) -> tuple[Found, Found]:
        """With k and k + 1 components, of so many tables of one size that lie end to end."""
        sets = ManySets(
            RowBlock(rows), np.arange(count + 1) * (len(rows) // count), self.settings, self.names
        )
        if sets.reasons:
            raise ValueError(f"The table cannot be tested. {next(iter(sets.reasons.values()))}")
        fits = sets.fit([self.k, self.k + 1], self.family, self.seed)
        return fits[self.k].found, fits[self.k + 1].found

    def of_data(self, rows: Floats) -> tuple[_Ratios, Mixture]:
        fewer, more = self._fits(rows, 1)
        if fewer.flaw[0] != Flaw.NONE:
            raise self._unsound("The data has")
        if fewer.estimate.status.any():
            raise ValueError(
                "A column is constant, or follows exactly from the others, so the likelihood has no maximum to "
                "test. Leave that column out."
            )
        return _Ratios.of(fewer, more), fewer.estimate.mixture(slice(None), None)

    def of_resamples(
        self, null: Mixture, gaps: Mask, resamples: int, rng: np.random.Generator, report: Report
    ) -> _Ratios:
        """A table with no sound fit of k components is drawn again, since the data had one."""
        parts, done, drawn = [], 0, 0
        while done < resamples:
            if drawn > _MOST_DRAWS * (done + _MOST_DRAWS):
                raise self._unsound("Most tables that are drawn from the fit have")
            count = min(resamples - done, _MOST_SETS, max(_MOST_CELLS // gaps.size, 1))
            rows = null.sample(count * len(gaps), seed=rng)
            rows[np.tile(gaps, (count, 1))] = np.nan
            parts.append(_Ratios.of(*self._fits(rows, count)))
            done, drawn = done + len(parts[-1].statistic), drawn + count
            report("resampling", done, resamples)
        return _Ratios(*map(np.concatenate, zip(*parts, strict=True)))

    def _unsound(self, subject: str) -> InputError:
        return InputError(
            f"{subject} no sound fit with {counted(self.k, 'component')}: one collapses, or has too few rows.",
            *["Test a smaller k."] * (self.k > 1),
            "Try fewer columns, or {covariance}.",
            covariance="EII" if self.family.form is Form.DIAGONAL else "diag",
        )


def _notes(real: _Ratios, k: int, max_iter: int) -> tuple[str, ...]:
    """Resamples that are cut short need no note: the data had the same limit, so the p-value stays fair."""
    if not real.grew[0]:
        return (
            f"Every fit with {k + 1} components collapsed or had too few rows in one, so nothing is gained.",
        )
    if real.converged[0]:
        return ()
    steps = counted(max_iter, "step")
    note = Note(f"The test's fits of the data had not converged after {steps}.", "Raise {max_iter}.")
    warn(note, ConvergenceWarning)
    return (note,)
