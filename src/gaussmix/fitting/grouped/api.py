"""``fit_groups``: a mixture for each group of a table's rows."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussmix._types import Column, Seed
from gaussmix.engine.rules.families import CODES, Family
from gaussmix.errors import CollapseWarning, ConvergenceWarning, InputError, InputWarning, Note, warn
from gaussmix.fitting.api import fit
from gaussmix.fitting.grouped.batches import ManySets
from gaussmix.fitting.grouped.choosing import best_candidates
from gaussmix.fitting.grouped.keys import in_order
from gaussmix.fitting.grouped.reading import Keyed, read
from gaussmix.fitting.grouped.result import GroupFits
from gaussmix.fitting.grouped.sets import gathered
from gaussmix.models import checks
from gaussmix.progress import ProgressOption, reporting
from gaussmix.search.settings import Settings, components_wanted

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def fit_groups(
    data: Any,
    k: int | Iterable[int],
    *,
    by: Any,
    covariance: str | Iterable[str] = "full",
    columns: Column | Iterable[Column] | None = None,
    sample_weight: ArrayLike | str | None = None,
    max_iter: int = 1000,
    tol: float | None = None,
    reg: float | None = None,
    accelerate: bool = True,
    effort: float = 1.0,
    seed: Seed = 0,
    threads: int | None = None,
    progress: ProgressOption = None,
    **others: Any,
) -> GroupFits:
    """Fit a mixture to each group of rows, all at once. No group's result depends on the others.

    Each gets the likeliest sound optimum of a race of starts, or a steadied estimate if none is sound. A group
    that cannot be fitted gets a reason in the result's ``table``.

    Args:
        data: n rows: a frame, an array, or a path or glob. They are held in memory. NaN, None and nulls are gaps.
        k: The number of components, or several, of which each group takes the best by BIC.
        by: The column that holds each row's key, a list of such columns, or (n,) or (n, c) keys in the order of
            the rows. A row whose key has a gap is left out.
        covariance: A family as :func:`fit` names it, a list of them to choose from by BIC, or "all".
        columns: The columns to fit. None means all but the keys and the weights; of a file, the numeric ones.
        tol: The gain in log-likelihood a row that may be left. None means 1e-4.
        effort: Multiplies the number of starts, which is 3 for k = 2, and 4 more for each further component.
        others: The remaining options of :func:`fit` are refused.

    ``sample_weight`` and the other arguments are those of :func:`fit`.

    >>> import gaussmix as gx
    >>> groups = gx.fit_groups("examples/penguins.csv", [1, 2], by="species", columns="body_mass_g")
    >>> list(groups), groups["Gentoo"].model.mean.round()
    (['Adelie', 'Chinstrap', 'Gentoo'], array([5076.]))
    """
    _refuse(others)
    settings = Settings(max_iter, tol, reg, accelerate, effort, threads=threads, choose="steady")
    request = checked_request(k, covariance, seed)
    return fit_keyed(read(data, by, columns, sample_weight), *request, settings, progress)


def _refuse(others: dict[str, Any]) -> None:
    known = inspect.signature(fit).parameters
    for name, value in others.items():
        if name not in known:
            raise TypeError(f"fit_groups() got an unexpected keyword argument {name!r}")
        if value is not None and value is not False and not (name == "method" and value == "em"):
            raise InputError(
                f"{name} does not go with by.", f"Leave out {{{name}}}, or call fit for each group."
            )


def checked_request(k: Any, covariance: Any, seed: Seed) -> tuple[list[int], list[str], int]:
    """The ascending sizes, the families' names, and an integer from which every group takes the same draws."""
    sizes = sorted({components_wanted(size) for size in _listed(k)})
    names = list(CODES) if isinstance(covariance, str) and covariance == "all" else _listed(covariance)
    if not sizes or not names:
        raise ValueError(f"{'covariance' if sizes else 'k'} is empty. Give at least one.")
    for name in names:
        Family.named(name, 0)
    return sizes, names, int(checks.generator(seed).integers(2**63))


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def fit_keyed(
    keyed: Keyed, sizes: list[int], names: list[str], seed: int, settings: Settings, progress: ProgressOption
) -> GroupFits:
    rows, keys, count = keyed.rows, keyed.keys, len(keyed.keys.columns[0])
    if not count:
        raise ValueError(
            "No row has a key. Check by." if len(rows) else "The data has no rows. Pass at least one."
        )
    order, edges = in_order(keys.places, count)
    sets = ManySets(gathered(rows, order), edges, settings, keyed.layout.names)
    # In one column, several names mean the same family. The first of them stands for it.
    named = {Family.named(name, rows.values.shape[1]): name for name in reversed(names)}
    families = {name: family for family, name in sorted(named.items(), key=lambda pair: names.index(pair[1]))}
    with reporting(progress) as report:
        candidates, reasons = best_candidates(sets, sizes, families, seed, report)
    notes: list[tuple[Note, type[Warning]]] = []
    if keyless := len(rows) - int(edges[-1]):
        notes.append(
            (
                Note(f"Left out {keyless:,} of {len(rows):,} rows, which have no key.", code="no_key"),
                InputWarning,
            )
        )
    if reasons:
        first, reason = next(iter(reasons.items()))
        text = f"{len(reasons):,} of {count:,} groups could not be fitted, and the table says why. "
        notes.append(
            (
                Note(f"{text}The first is {keys.listed[first]!r:.80}. {reason}", code="failed_groups"),
                InputWarning,
            )
        )
    if unsound := sum(np.count_nonzero(one.found.flaw) for one in candidates):
        text = f"The fits of {unsound:,} of {count:,} groups are not sound, as their notes say."
        notes.append(
            (Note(text, "Leave out {reg}, or try fewer components.", code="unsound"), CollapseWarning)
        )
    if settings.max_iter and (slow := sum(np.count_nonzero(~one.found.converged) for one in candidates)):
        text = f"EM had not converged in {slow:,} of {count:,} groups after {settings.max_iter} steps."
        notes.append((Note(text, "Raise {max_iter}.", code="not_converged"), ConvergenceWarning))
    for note, category in notes:
        warn(note, category)
    keyed = keyed._replace(notes=(*keyed.notes, *(note for note, _ in notes)))
    return GroupFits(keyed, sets.survey, candidates, reasons, settings)
