"""``select``: the number of components and the covariance family, by an information criterion."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from gaussmix._types import Column, Seed
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.calls import remembered
from gaussmix.engine.rules.families import CODES, Family, beside_rank
from gaussmix.engine.rules.prior import Prior
from gaussmix.engine.rules.robust_options import checked_noise, checked_tails
from gaussmix.errors import printable
from gaussmix.fitting.combinations import refuse
from gaussmix.fitting.conclusion import conclude
from gaussmix.fitting.diagnosis import selection_notes
from gaussmix.fitting.exponents import Solved, solve_transformed
from gaussmix.fitting.result import Fit
from gaussmix.fitting.selection.ranks import ranks_wanted, unasked_families
from gaussmix.fitting.selection.standings import SCORES, scorer_of
from gaussmix.fitting.selection.tournament import Tournament
from gaussmix.fitting.selection.validation import cross_validate
from gaussmix.fitting.selection.variants import Variant, best_of, listed_options, spelt, variants
from gaussmix.fitting.transform_option import transforms_for
from gaussmix.inference.memberships import separation
from gaussmix.models import checks
from gaussmix.models.display import aligned, counted
from gaussmix.progress import ProgressOption, reporting
from gaussmix.search.problem import Problem
from gaussmix.search.settings import Settings, as_prior, components_wanted
from gaussmix.sources import Source, open_source
from gaussmix.sources.labels import sizes_for_labels
from gaussmix.sources.options import row_fields

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_USUAL_SIZES = range(1, 10)
_ALSO_SHOWN = ("sabic", "relative_entropy", "smallest_class")
_TITLES = {"loglik": "log-likelihood", "relative_entropy": "entropy", "smallest_class": "smallest"}


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """The best fit, and how every candidate did.

    Attributes:
        best: The Fit with the lowest criterion among the sound candidates.
        table: A dict for each candidate, the best first, with the keys ``k``, ``covariance``, ``loglik``,
            ``n_parameters``, ``bic``, ``aic``, ``icl``, ``sabic`` (the sample-adjusted BIC), ``relative_entropy``
            (1 if every row's class is certain, and None for one class), ``smallest_class`` (the least share of the
            rows that ``predict`` gives a component), ``converged`` and ``reason``. A candidate that failed or
            collapsed has a ``reason``, and None for its scores. ``pandas.DataFrame`` takes the list as it is.
            Where any candidate has low rank, each has the key ``rank`` too.
        criterion: "bic", "icl", "aic", "sabic" or "cv". With "cv", the table has that key too.
    """

    best: Fit
    table: list[dict[str, Any]]
    criterion: str

    def report(self, path: str | os.PathLike[str], data: Any, **arrays: Any) -> None:
        """As :meth:`Fit.report`, with the runners-up."""
        from gaussmix.report import write_fit

        write_fit(self, path, data, None, **arrays)

    def summary(self, rows: int | None = None) -> str:
        """The table as text: all of it, or its first ``rows``."""
        listed = listed_options(self.table[0])
        # A table that version 0.1.0 pickled lacks some of these.
        keys = [
            key for key in dict.fromkeys(("loglik", self.criterion, *_ALSO_SHOWN)) if key in self.table[0]
        ]
        titles = (_TITLES.get(key, key.upper()) for key in keys)
        cells = [["covariance", *listed, "k", "parameters", *titles]]
        for row in self.table[:rows]:
            scores = ["" if row[key] is None else f"{row[key]:.3f}" for key in keys]
            cells.append(
                [
                    row["covariance"] + (f" + rank {row['rank']}" if row.get("rank") else ""),
                    *(spelt(row[name]) for name in listed),
                    str(row["k"]),
                    str(row["n_parameters"]),
                    *scores,
                ]
            )
        if not len(self.best._centre):
            cells = [line[1:] for line in cells]  # Latent classes have no covariance.
        reasons = ["", *(row["reason"] or "" for row in self.table[:rows])]
        lines = [
            f"{line}  {reason}".rstrip()
            for line, reason in zip(aligned(cells).splitlines(), reasons, strict=True)
        ]
        failed = sum(row["reason"] is not None for row in self.table)
        title = f"Selection by {self.criterion.upper()} among {counted(len(self.table), 'candidate')}"
        title += f" ({failed} failed or collapsed)" if failed else ""
        return "\n".join([title, *lines, *map(printable, self.best.notes)])

    def __repr__(self) -> str:
        return self.summary(5)


@remembered
def select(
    data: Any,
    k: int | Iterable[int] = _USUAL_SIZES,
    *,
    covariance: str | Iterable[str] = "all",
    criterion: str = "bic",
    columns: Column | Iterable[Column] | None = None,
    sample_weight: ArrayLike | str | None = None,
    max_iter: int = 1000,
    tol: float | None = None,
    reg: float | None = None,
    accelerate: bool = True,
    seed: Seed = 0,
    threads: int | None = None,
    progress: ProgressOption = None,
    effort: float = 1.0,
    prior: Prior | bool | None = None,
    device: str | None = None,
    choose: str = "steady",
    categorical: Column | Iterable[Column] | bool | None = None,
    transform: str | tuple[float | None, float | None] | Mapping[Column, Any] | None = None,
    labels: ArrayLike | str | None = None,
    tails: str | float | Iterable[str | float | None] | None = None,
    noise: bool | float | None = None,
    error_cov: Any = None,
    rank: int | Iterable[int | None] | None = None,
    intervals: Mapping[Any, tuple[Column, Column]] | None = None,
) -> Selection:
    """Fit every pair of k and covariance family, and choose the best that has no collapsed component.

    All candidates get a few starts, and those in contention get a deeper search. The other arguments
    are those of :func:`fit`.

    Args:
        k: The numbers of components to try. With ``labels``, those below the number of classes are left out.
        covariance: A family's name, several, or "all" 14. One column has two: "E" (equal) and "V" (variable).
        criterion: "bic", "icl" (which prefers distinct clusters), "aic" (which prefers a close density),
            "sabic" (the sample-adjusted BIC), or "cv", which is −2 × the log-likelihood of held-out rows.
        tails: As for ``fit``, or a list to compare, in which None is Gaussian. The table then has that key too.
        rank: The ranks to try, with free diagonals unless ``covariance`` names others. None among them adds the
            ordinary families. If it is left out, "all" includes some low ranks from 40 columns on.

    >>> import gaussmix as gx
    >>> rows = gx.Mixture([0.5, 0.5], [0, 10], [1, 1]).sample(500, seed=0)
    >>> best = gx.select(rows).best
    >>> best.k, best.covariance
    (2, 'E')
    """
    settings = Settings(
        max_iter, tol, reg, accelerate, effort, as_prior(prior), threads=threads, choose=choose
    )
    settings, tried = replace(settings, noise=checked_noise(noise)), variants(tails=(tails, checked_tails))
    if not isinstance(criterion, str) or criterion.lower() not in ("bic", "icl", "aic", "sabic", "cv"):
        raise ValueError(f"criterion must be 'bic', 'icl', 'aic', 'sabic' or 'cv', not {criterion!r}.")
    sizes = sorted({components_wanted(size) for size in (k if isinstance(k, Iterable) else [k])})
    listed = (
        [covariance]
        if isinstance(covariance, str) or not isinstance(covariance, Iterable)
        else list(covariance)
    )
    if not sizes or not listed:
        raise ValueError("There is nothing to choose from. Give at least one k and one covariance.")
    ranks = ranks_wanted(rank)
    settings = replace(settings, rank=max(q or 0 for q in ranks))
    _families(listed, 0, ranks)
    rng = checks.generator(seed)
    opened = open_source(
        data,
        columns=columns,
        sample_weight=sample_weight,
        categorical=categorical,
        device=device,
        threads=threads,
        fields=row_fields(labels=labels, error_cov=error_cov, intervals=intervals),
    )
    with reporting(progress) as report, opened as source:
        sizes = sizes_for_labels(source, sizes, implied=k is _USUAL_SIZES)
        n, d = source.survey.n_rows, len(source.survey.mean)
        if sizes[0] > n:
            raise ValueError(
                f"The least k is {sizes[0]:,}, but there are only {n:,} rows to fit. Try fewer components."
            )
        families = _families(listed, d, ranks)
        most = max(size for size in sizes if size <= n)
        form, criterion = max(family.form for family in families), criterion.lower()

        def solve_one(source: Source, variant: Variant) -> Solved:
            # Variants see the same sample and the same folds.
            problem = Problem(
                source, replace(settings, **variant), most, form, deepcopy(rng) if tried[1:] else rng
            )
            tournament = Tournament(problem, families, sizes, criterion)
            if criterion == "cv":
                cross_validate(tournament, report)
            tournament.race(report)
            best = tournament.decide(report)
            assert best.ran is not None
            return Solved(tournament.problem, best.name, best.ran, tournament.standings.table(problem))

        def solve(source: Source) -> Solved:
            return best_of([solve_one(source, variant) for variant in tried], tried, criterion)

        raw = Problem(source, settings, most, form, rng)
        asked = raw.asked(transforms := transforms_for(transform, raw, {}))
        refuse(asked := asked | {name: any(v[name] for v in tried) for name in tried[0]})
        if rank is None and listed == ["all"]:
            families |= unasked_families(d, asked)
        with blas_kept_aside(d):
            solved = solve_transformed(raw, transforms, solve, search=True)
            problem, name, ran, table = solved
            order, check = problem.order(ran.state.estimate), problem.collapse_check(solved.family)
            fit = conclude(problem, name, ran, order, check, selection_notes(problem, len(order), sizes))
            if transforms and not table[0]["reason"]:
                table[0] |= separation(problem.source, [scorer_of(problem, ran.state.estimate)])[0]
    # The winner's exponents have been fitted since the table was drawn up.
    table[0] |= {key: getattr(fit, key) for key in SCORES if table[0][key] is not None}
    return Selection(fit, table, criterion)


def _families(names: list[str], d: int, ranks: list[int | None]) -> dict[Family, str]:
    """Each distinct family under the first name that it was asked for by."""
    first: dict[Family, str] = {}
    for rank in ranks:
        every = {0: ["diag"], 1: ["E", "V"]}.get(d, list(CODES) if rank is None else ["VVI"])
        for name in every if names == ["all"] else (beside_rank(name, rank) for name in names):
            first.setdefault(Family.named(name, d, rank), name)
    return first
