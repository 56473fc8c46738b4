"""``select``: the number of components and the covariance family, by an information criterion."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Unpack

from gaussmix._stored import stored
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.calls import remembered
from gaussmix.engine.rules.families import Family
from gaussmix.errors import printable
from gaussmix.fitting.api import concluded
from gaussmix.fitting.combinations import goes_with, refuse
from gaussmix.fitting.diagnosis import selection_notes
from gaussmix.fitting.matching import transforms_for
from gaussmix.fitting.options import Keywords, Options, takes_options
from gaussmix.fitting.result import Fit
from gaussmix.fitting.selection import shapes
from gaussmix.fitting.selection.enumeration import enumeration, remark
from gaussmix.fitting.selection.tournament import Tournament, cross_validate
from gaussmix.inference.record import VALLEYS, SelectionRecord, listed_options, spelt
from gaussmix.inference.table import ResultTable
from gaussmix.models.display import aligned, counted
from gaussmix.progress import reporting
from gaussmix.search.problem import Problem
from gaussmix.sources.labels import sizes_for_labels

# From so many columns, these ranks have far fewer parameters than a full covariance, and are tried unasked.
_WIDE, _USUAL_RANKS = 40, (1, 2, 4, 8, 16)
_USUAL_SIZES = range(1, 10)
_ALSO_SHOWN = ("sabic", "relative_entropy", "smallest_class")
_TITLES = {"loglik": "log-likelihood", "relative_entropy": "entropy", "smallest_class": "smallest"}


@stored
@dataclass(frozen=True, eq=False, repr=False)
class Selection(SelectionRecord):
    """The best fit, and how every candidate did.

    Attributes:
        best: The Fit with the lowest criterion among the sound candidates.
        table: A dict for each candidate, the best first, with the keys ``k``, ``covariance``, ``loglik``,
            ``n_parameters``, ``bic``, ``aic``, ``icl``, ``sabic`` (the sample-adjusted BIC), ``relative_entropy``
            (1 if every row's class is certain, and None for one class), ``smallest_class`` (the least share of the
            rows that ``predict`` gives a component), ``converged``, ``abandoned`` and ``reason``. A row is what
            :func:`fit` gives, unless it is ``abandoned``: it was far behind after a short run, whose scores it has.
            A candidate that failed or collapsed has a ``reason``, and None for its scores. Where any candidate has
            low rank, each has the key ``rank`` too. ``pandas.DataFrame`` takes the list as it is.
        criterion: "bic", "icl", "aic", "sabic" or "cv". With "cv", the table has that key too.
            Under ``shape="any"`` it is "valleys", and the keys are ``k``, ``depth``, ``repeatability`` and ``reason``.
    """

    best: Fit

    def report(self, path: str | os.PathLike[str], data: Any, **arrays: Any) -> None:
        """As :meth:`Fit.report`, with the runners-up."""
        from gaussmix.report import write_fit

        write_fit(self, path, data, None, **arrays)

    def enumeration(self, data: Any = None, *, resamples: int | None = None, **keywords: Any) -> ResultTable:
        """The winner's family at every k in order, as journals ask for it.

        Each row has ``k``, ``loglik``, ``n_parameters``, ``aic``, ``bic``, ``sabic``, ``caic``, ``entropy``,
        ``smallest_class``, ``p_value`` and ``remark``.

        Args:
            data: What was fitted. With it, abandoned candidates are finished.
            resamples: With so many, ``p_value`` is the bootstrap likelihood ratio test of k against k − 1.
            keywords: Those of the selection that were arrays or objects, which it does not keep.

        >>> import gaussmix as gx
        >>> rows = gx.Mixture([0.5, 0.5], [0, 10], [1, 1]).sample(200, seed=0)
        >>> [row["p_value"] for row in gx.select(rows, [1, 2]).enumeration(rows, resamples=19)]
        [None, 0.05]
        """
        if self.criterion == VALLEYS:
            raise ValueError(
                "Clusters of any shape are not counted by likelihood. Read the selection's table."
            )
        return enumeration(self.best, self.table, data, resamples, keywords, select)

    def summary(self, rows: int | None = None) -> str:
        """The table as text: all of it, or its first ``rows``."""
        if self.criterion == VALLEYS:
            return "\n".join([*shapes.summary(self.table, rows), *map(printable, self.best.notes)])
        listed = listed_options(self.table[0])
        keys = list(dict.fromkeys(("loglik", self.criterion, *_ALSO_SHOWN)))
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
        reasons = ["", *map(remark, self.table[:rows])]
        lines = aligned(cells).splitlines()
        lines = [
            f"{line:{len(lines[0])}}  {reason}".rstrip() for line, reason in zip(lines, reasons, strict=True)
        ]
        failed = sum(row["reason"] is not None and not row["abandoned"] for row in self.table)
        counts = {
            "abandoned after a short run": sum(row["abandoned"] for row in self.table),
            "failed or collapsed": failed,
        }
        title = f"Selection by {self.criterion.upper()} among {counted(len(self.table), 'candidate')}"
        title += f" ({said})" if (said := ", ".join(f"{n} {what}" for what, n in counts.items() if n)) else ""
        return "\n".join([title, *lines, *map(printable, self.best.notes)])

    def __repr__(self) -> str:
        return self.summary(5)


@remembered
@takes_options(covariance="all")
def select(
    data: Any, k: int | Iterable[int] = _USUAL_SIZES, *, criterion: str = "bic", **keywords: Unpack[Keywords]
) -> Selection:
    """Fit every pair of k and covariance family, and choose the best that has no collapsed component.

    One family's candidates are all fitted as :func:`fit` would. Of several families, those that a short run leaves
    far behind are abandoned. The other arguments are those of :func:`fit`.

    Args:
        k: The numbers of components to try. With ``labels``, those below the number of classes are left out.
        covariance: A family's name, several, or "all" 14. One column has two: "E" (equal) and "V" (variable).
        criterion: "bic", "icl" (which prefers distinct clusters), "aic" (which prefers a close density),
            "sabic" (the sample-adjusted BIC), or "cv", which is −2 × the log-likelihood of held-out rows.
        shape: "any" takes the most clusters whose valleys are deep and repeatable. No ``criterion`` applies.
        tails: As for ``fit``, or a list to compare, in which None is Gaussian. The table then has that key too.
        rank: The ranks to try, with free diagonals unless ``covariance`` names others. None among them adds the
            ordinary families. If it is left out, "all" includes some low ranks from 40 columns on.

    >>> import gaussmix as gx
    >>> rows = gx.Mixture([0.5, 0.5], [0, 10], [1, 1]).sample(500, seed=0)
    >>> best = gx.select(rows).best
    >>> best.k, best.covariance
    (2, 'E')
    """
    options = Options.parse(data, k, keywords, several=True, covariance="all")
    if options.settings.shape:
        options = shapes.of_one_kind(options, criterion)
    options.refuse("init", "fixed", "method", "checkpoint", beside="select")
    if not isinstance(criterion, str) or criterion.lower() not in ("bic", "icl", "aic", "sabic", "cv"):
        raise ValueError(f"criterion must be 'bic', 'icl', 'aic', 'sabic' or 'cv', not {criterion!r}.")
    settings, tried = options.settings, options.variants
    with reporting(options.progress) as report, options.open(data) as source:
        implied = k is _USUAL_SIZES or k is None
        sizes = sizes_for_labels(source, list(options.sizes or _USUAL_SIZES), implied=implied)
        n, d = source.survey.n_rows, len(source.survey.mean)
        if sizes[0] > n:
            raise ValueError(
                f"The least k is {sizes[0]:,}, but there are only {n:,} rows to fit. Try fewer components."
            )
        families = options.families(d)
        most = max(size for size in sizes if size <= n)
        general, criterion = max(families, key=lambda family: family.form), criterion.lower()
        raw = Problem(source, settings, most, general, options.search_seed)
        asked = raw.asked(transforms := transforms_for(options.transform, raw, {}))
        refuse(asked := asked | {name: any(v[name] for v in tried) for name in tried[0]})
        if settings.shape:
            possible = [size for size in sizes if size <= n]
            return Selection(*shapes.chosen(raw, transforms, options, possible, report), VALLEYS)
        if not options.given & {"rank"} and options.covariances == ("all",):
            families |= _low_rank_families(d, asked)
        winners, table = [], []
        with blas_kept_aside(d):
            for variant in tried:
                own = (
                    Problem(source, replace(settings, **variant), most, general, raw.seed) if variant else raw
                )
                (tournament := Tournament(own, transforms, families, sizes)).open(report)
                if criterion == "cv":
                    cross_validate(tournament, report)
                winner = tournament.decide(criterion).solved
                rows = [row | variant for row in tournament.table()]
                winners.append((rows[0], winner))
                table += rows
            report("selecting", 1, 1)
            if len(tried) > 1:
                table.sort(key=lambda row: (row[criterion] is None, row[criterion] or 0.0))
            solved = next(winner for row, winner in winners if row is table[0])
            assert solved is not None
            notes = selection_notes(solved.problem, solved.ran.state.estimate.weights.size, sizes)
            best = concluded(solved, notes=notes)
    return Selection(best, table, criterion)


def _low_rank_families(d: int, asked: dict[str, object]) -> dict[Family, str]:
    """Low-rank families for wide data, if the other options allow any."""
    # With errors or intervals, loadings cost as much as full covariances.
    is_quick = goes_with("rank", asked) and not (asked.get("error_cov") or asked.get("intervals"))
    return {Family.named("VVI", d, q): "VVI" for q in _USUAL_RANKS if is_quick and d >= _WIDE}
