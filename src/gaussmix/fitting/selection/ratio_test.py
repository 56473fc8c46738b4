"""k against k + 1 components, by parametric bootstrap (McLachlan 1987)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends import choose
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Fitted, on_gaussian_scale, overwrite, pick
from gaussmix.engine.rules.families import Family
from gaussmix.errors import ConvergenceWarning, InputError, Note, require_memory, warn
from gaussmix.fitting.api import solved
from gaussmix.fitting.many import fit_each
from gaussmix.fitting.options import Keywords, Options, takes_options
from gaussmix.models import checks, gaps
from gaussmix.models.display import counted
from gaussmix.progress import Report, reporting
from gaussmix.search.batches import ManyTables
from gaussmix.search.choosing import RunScores
from gaussmix.search.exponents import powers_of
from gaussmix.search.final import Run, Runs
from gaussmix.search.problem import Problem, require_room
from gaussmix.search.soundness import Flaw
from gaussmix.sources import Source
from gaussmix.sources.base import ArraySource

# These belong to one k, or say how rows came to be seen, which a model cannot draw.
NOT_TESTED = "init", "fixed", "method", "checkpoint", "labels", "intervals", "device", "shape"
# Nats that a resample's run may leave. The statistic is reported to two decimals.
_NATS_LEFT = 5e-3
# Resamples are drawn and fitted so many at a time, and within so many cells, which bounds the memory.
_MOST_TABLES, _MOST_CELLS = 500, 2**21
# The search holds about so many copies of a table.
_COPIES = 12
# Where fewer than one table in so many can be fitted, the null model is itself on the edge of collapse.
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


@takes_options()
def likelihood_ratio_test(
    data: Any, k: int, *, resamples: int = 499, **keywords: Unpack[Keywords]
) -> RatioTest:
    """Test k components against k + 1. A small ``p_value`` says that k are too few.

    Tables of the data's size, with its gaps and weights, are drawn from the fit with k components. The data and each
    of those are fitted with k and with k + 1, as :func:`fit` would.

    Args:
        data: n rows, of any kind that :func:`fit` takes. They are read into memory.
        k: The number of components under the null hypothesis.
        resamples: How many tables to draw. The least p-value is 1 / (resamples + 1).

    The other arguments are those of :func:`fit`, but for those that belong to one k, and ``intervals``.

    >>> import gaussmix as gx
    >>> rows = gx.Mixture([0.6, 0.4], [0, 5], [1, 1]).sample(200, seed=0)
    >>> gx.likelihood_ratio_test(rows, 1, resamples=99).p_value
    0.01
    """
    options = Options.parse(data, k, keywords)
    options.refuse(*NOT_TESTED, beside="the likelihood ratio test")
    (k,), resamples = options.sizes or [checks.count(k, "k", 1)], checks.count(resamples, "resamples", 1)
    if options.settings.adapts:
        options.refuse("prior", beside="the likelihood ratio test, if it is a model")
    require_memory(64.0 * resamples, f"{resamples:,} resamples", "Ask for fewer.")
    with options.open(data) as source:
        ((family, name),) = options.families(d := len(source.survey.mean)).items()
        require_room(k + 1, d, family.form, family.rank)
        held = _in_memory(source, options)
    if held.survey.n_rows <= k:
        raise ValueError(
            f"There are too few rows ({held.survey.n_rows:,}) for {k + 1:,} components. Test a smaller k."
        )
    with reporting(options.progress) as report:
        report("resampling", 0, resamples)
        test = _Test(held, k, family, options)
        fewer, more, null = test.of_data()
        statistics = test.of_resamples(null, resamples, report)
    notes = *held.notes, *_notes(fewer, more, k, options.settings.max_iter)
    return RatioTest(k, name, float(_statistics(fewer, more)[0]), float(fewer.loglik[0]), statistics, notes)


def _in_memory(source: Source, options: Options) -> ArraySource:
    """The used rows. Where there are numbers to draw, each comes as many times as its count says."""
    survey, are_counts = source.survey, source.weight_kind == "counts"
    if unusable := [field.option for field in source.fields.values() if field.option in NOT_TESTED]:
        raise InputError(
            f"{unusable[0]} does not go with the likelihood ratio test.", f"Leave out {{{unusable[0]}}}."
        )
    require_memory(
        8.0 * _COPIES * max(survey.length, survey.total) * (len(survey.mean) + len(source.levels) + 2),
        f"A test of {survey.total:,.0f} rows",
        "Test a sample of them, or choose k with select.",
    )
    rows = source.take(np.arange(survey.length))
    if are_counts and (fractional := rows.frequencies % 1 > 0).any():
        raise InputError(
            f"The test draws as many rows as the counts add up to, so each must be a whole number. "
            f"Row {fractional.argmax()} has {rows.frequencies[fractional.argmax()]}.",
            "Leave out {weight_kind}.",
        )
    rows = _repeated(rows) if are_counts and rows.values.size else rows[rows.used]
    held = ArraySource(rows, source.names, choose(threads=options.settings.threads), source.levels)
    held.fields, held.weight_kind, held.notes = source.fields, source.weight_kind, source.notes
    return held


def _repeated(rows: RowBlock) -> RowBlock:
    return replace(rows, weights=None)[np.arange(len(rows)).repeat(rows.frequencies.astype(np.intp))]


class _Fits(NamedTuple):
    """Of each table, for one k. The log-likelihood is −inf where there is no fit to use."""

    loglik: Floats
    blurred: Floats
    steadied: Mask
    converged: Mask


def _statistics(fewer: _Fits, more: _Fits) -> Floats:
    """A steadied estimate is blurred, and is compared with the other model under the same blur."""
    gains = np.where(fewer.steadied | more.steadied, more.blurred - fewer.blurred, more.loglik - fewer.loglik)
    # k components are a case of k + 1, so the larger model's best is never the worse one.
    return 2 * np.maximum(gains, 0)


def _summary(tables: Ints, problem: Problem, ran: Run | Runs) -> tuple[int, Ints, _Fits]:
    state, blurred, flaw, collapse, _ = RunScores.of(problem, ran)
    loglik, blurred = (np.where(flaw == Flaw.NONE, own, -np.inf) for own in (state.loglik, blurred))
    return problem.k, tables, _Fits(loglik, blurred, collapse > 0, np.atleast_1d(ran.converged))


class _Test(NamedTuple):
    """The one procedure that the data and every resample go through."""

    data: ArraySource
    k: int
    family: Family
    options: Options

    def _fits(self, source: ArraySource, edges: Ints, options: Options) -> list[_Fits]:
        """With k and k + 1 components, of tables that lie end to end."""
        count, settings = len(edges) - 1, options.settings
        found = [_Fits(*np.full((2, count), -np.inf), *np.zeros((2, count), bool)) for _ in range(2)]
        tables = ManyTables(source, edges, options.search_seed, settings.threads)
        for k, own, fits in fit_each(tables, [self.k, self.k + 1], options, _summary, {}):
            overwrite(found[k - self.k], own, fits)
        # Whatever the options, a steadied estimate stands in where the larger model has no sound maximum.
        if (
            not settings.may_steady
            and (lost := (found[1].loglik == -np.inf) & (found[0].loglik > -np.inf)).any()
        ):
            steady = options.changed(choose="steady", reg=settings.reg or None)
            if steady.settings.may_steady:
                sizes = np.diff(edges)
                rows = source.holding(source.rows[lost.repeat(sizes)])
                edges = np.append(0, sizes[lost].cumsum())
                overwrite(found[1], lost, self._fits(rows, edges, steady)[1])
        return found

    def of_data(self) -> tuple[_Fits, _Fits, Fitted]:
        data, edges = self.data, np.array([0, len(self.data.rows)])
        problem, _, ran = solved(data, self.k, self.options)
        if problem.d and (constant := problem.sample.scales.constant).all() and not data.levels:
            raise ValueError("The table cannot be tested. Its rows are all the same.")
        if problem.d and (constant.any() or problem.sample.redundant(self.family.form).any()):
            raise ValueError(
                "A column is constant, or follows exactly from the others, so the likelihood has no maximum to "
                "test. Leave that column out."
            )
        fewer, more = self._fits(data, edges, self.options)
        needed = self.k * problem.check.fewest * (self.k > 1)
        if fewer.loglik[0] == -np.inf or needed > problem.survey.total / problem.survey.row_weight:
            raise self._unsound("The data has")
        return fewer, more, problem.model(ran.state.estimate, slice(None))

    def of_resamples(self, null: Fitted, resamples: int, report: Report) -> Floats:
        """A table with no fit of k components is drawn again, since the data had one."""
        rows, options, statistics, drawn = self.data.rows, self.options, np.empty(0), 0
        if self.data.weight_kind == "counts":
            rows = _repeated(rows)
        if options.settings.tol is None:
            options = options.changed(tol=_NATS_LEFT / self.data.survey.total)
        if not powers_of(null._transforms):
            # A fixed transform adds the same to both log-likelihoods.
            null, options = on_gaussian_scale(null), replace(options, transform=None)
        size = sum(field.size for field in rows.arrays())
        while len(statistics) < resamples:
            if drawn > _MOST_DRAWS * (len(statistics) + _MOST_DRAWS):
                raise self._unsound("Most tables that are drawn from the fit have")
            count = min(resamples - len(statistics), _MOST_TABLES, max(_MOST_CELLS // size, 1))
            fewer, more = self._fits(*self._drawn(null, rows, count), options)
            usable = fewer.loglik > -np.inf
            statistics = np.append(statistics, _statistics(pick(fewer, usable), pick(more, usable)))
            drawn += count
            report("resampling", len(statistics), resamples)
        return statistics

    def _drawn(self, null: Fitted, like: RowBlock, count: int) -> tuple[ArraySource, Ints]:
        """So many tables with the gaps, weights, errors and inputs of these rows, and their edges."""
        like, rng, edges = RowBlock.joined([like] * count), self.options.rng, np.arange(count + 1) * len(like)
        parts, spans, codes = null._parts, null._schema.spans, None
        blank = RowBlock(
            np.full((len(like), null._d), np.nan), covariates=like.covariates, predictors=like.predictors
        )
        cells = gaps.drawn(parts, blank, rng) if parts.designs else parts.draw(len(like), rng)[0]
        values = np.where(np.isnan(like.values), np.nan, cells[:, null._schema.numeric])
        if spans:
            codes = cells[:, list(spans)] + [span.start for span in spans.values()]
            codes = np.where(like.codes < 0, -1, codes).astype(np.int32, order="C")
        if (errors := like.errors) is not None:
            noise = rng.standard_normal(values.shape)
            if errors.ndim == 3:
                spectra, axes = np.linalg.eigh(errors)
                values += np.einsum("nij,nj->ni", axes, np.sqrt(spectra.clip(0)) * noise)
            else:
                values += np.sqrt(errors) * noise
        rows = replace(like, values=values, codes=codes)
        if not (values.size or parts.designs) and like.weights is None:
            # Answers repeat, and a table of their counts is far quicker to fit.
            keyed = np.column_stack([np.arange(count, dtype=np.int32).repeat(edges[1]), rows.codes])
            keyed, counts = np.unique(keyed, axis=0, return_counts=True)
            rows = RowBlock(values[: len(keyed)], counts.astype(float), np.ascontiguousarray(keyed[:, 1:]))
            edges = keyed[:, 0].searchsorted(np.arange(count + 1))
        tables = self.data.holding(rows)
        tables.levels, tables.weight_kind = null._levels, self.data.weight_kind
        return tables, edges

    def _unsound(self, subject: str) -> InputError:
        return InputError(
            f"{subject} no sound fit with {counted(self.k, 'component')}: one collapses, or has too few rows.",
            *["Test a smaller k."] * (self.k > 1),
            "Try fewer columns, or {covariance}.",
            covariance="EII" if self.family.form is Form.DIAGONAL else "diag",
        )


def _notes(fewer: _Fits, more: _Fits, k: int, max_iter: int) -> Iterator[str]:
    """Resamples that are cut short need no note: the data had the same limit, so the p-value stays fair."""
    if more.loglik[0] == -np.inf:
        yield f"Every fit with {k + 1} components left one empty or singular, so nothing is gained."
        return
    if which := [str(size) for size, fits in enumerate((fewer, more), k) if fits.steadied[0]]:
        text = f"The fit with k = {' and '.join(which)} is a steadied estimate, as a resample's may be."
        yield Note(text, code="steadied")
    if not (fewer.converged[0] and more.converged[0]):
        steps = counted(max_iter, "step")
        warn(
            note := Note(
                f"The test's fits of the data had not converged after {steps}.", "Raise {max_iter}."
            ),
            ConvergenceWarning,
        )
        yield note
