"""``fit_groups``: a mixture for each group of a table's rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from gaussmix.backends import choose
from gaussmix.errors import CollapseWarning, ConvergenceWarning, InputWarning, Note, warn
from gaussmix.fitting.grouped.choosing import best_fits
from gaussmix.fitting.grouped.reading import Keyed, in_order, read
from gaussmix.fitting.grouped.result import GroupFits
from gaussmix.fitting.options import Keywords, Options, takes_options
from gaussmix.progress import reporting
from gaussmix.search.batches import ManyTables
from gaussmix.search.tables import gathered
from gaussmix.sources.labels import sizes_for_labels
from gaussmix.sources.weights import per_group, weighted

# Its square is far from overflow.
_LARGEST = 1e100


@takes_options()
def fit_groups(data: Any, k: int | Iterable[int], *, by: Any, **keywords: Unpack[Keywords]) -> GroupFits:
    """Fit a mixture to each group of rows, all at once. No group's result depends on the others.

    Each gets what :func:`fit` gives for its rows, or else a reason in the result's ``table``.

    Args:
        data: n rows: a frame, an array, or a path or glob. They are held in memory. NaN, None and nulls are gaps.
        k: The number of components, or several, of which each group takes the best by BIC.
        by: The column that holds each row's key, a list of such columns, or (n,) or (n, c) keys in the order of
            the rows. A row whose key has a gap is left out.
        covariance: A family as :func:`fit` names it, a list of them to choose from by BIC, or "all".
        columns: The columns to fit. None means all but the keys and the weights; of a file, the numeric ones.

    The other arguments are those of :func:`fit`.

    >>> import gaussmix as gx
    >>> groups = gx.fit_groups("examples/penguins.csv", [1, 2], by="species", columns="body_mass_g")
    >>> list(groups), groups["Gentoo"].model.mean.round()
    (['Adelie', 'Chinstrap', 'Gentoo'], array([5076.]))
    """
    options = group_options(data, k, keywords)
    return fit_keyed(read(data, by, options.rows), options)


def group_options(data: Any, k: Any, keywords: Any) -> Options:
    options = Options.parse(data, 1 if k is None else k, keywords, several=True)
    options.refuse("shape", "checkpoint", "device", "covariates", "predictors", beside="by")
    if isinstance(options.init, np.ndarray):
        options.refuse("init", beside="by, unless it is a model")
    return options


def fit_keyed(keyed: Keyed, options: Options) -> GroupFits:
    settings = options.settings
    rows, keys, count = keyed.source.rows, keyed.keys, len(keyed.keys.columns[0])
    if not count:
        raise ValueError(
            "No row has a key. Check by." if len(rows) else "The data has no rows. Pass at least one."
        )
    order, edges = in_order(keys.places, count)
    source = keyed.source.holding(gathered(rows, order))
    source.backend = choose(threads=settings.threads)
    options = replace(options, sizes=tuple(sizes_for_labels(source, list(options.sizes), implied=False)))
    if rows.weights is not None:
        # A fault in one group's cells must not stop the others.
        tame = np.nan_to_num(source.rows.values).clip(-_LARGEST, _LARGEST)
        weighed = weighted(source.holding(replace(source.rows, values=tame)), options.rows.weight_kind)
        keyed, source.weight_kind = keyed._replace(notes=keyed.notes + weighed.notes), weighed.weight_kind
        if source.weight_kind == "sampling":
            source.rows = per_group(source.rows, edges)
    tables = ManyTables(source, edges, options.search_seed, settings.threads)
    with reporting(options.progress) as report:
        batches, fits, reasons = best_fits(tables, options, report)
    notes = list(keyed.notes)

    def tell(category: type[Warning], text: str, *remedies: str, code: str) -> None:
        notes.append(Note(text, *remedies, code=code))
        warn(notes[-1], category)

    if keyless := len(rows) - int(edges[-1]):
        tell(InputWarning, f"Left out {keyless:,} of {len(rows):,} rows, which have no key.", code="no_key")
    if reasons:
        first, reason = next(iter(reasons.items()))
        text = f"{len(reasons):,} of {count:,} groups could not be fitted, and the table says why. "
        tell(InputWarning, f"{text}The first is {keys.listed[first]!r:.80}. {reason}", code="failed_groups")
    flawed = [one.flaw > 0 for one in batches] + [[fit._has_note("unsound") for fit in fits.values()]]
    if unsound := np.count_nonzero(np.concatenate(flawed)):
        text = f"The fits of {unsound:,} of {count:,} groups are not sound, as their notes say."
        tell(CollapseWarning, text, "Leave out {reg}, or try fewer components.", code="unsound")
    ended = [one.converged for one in batches] + [[fit.converged for fit in fits.values()]]
    if settings.max_iter and (slow := np.count_nonzero(np.concatenate(ended) == 0)):
        text = f"EM had not converged in {slow:,} of {count:,} groups after {settings.max_iter} steps."
        tell(ConvergenceWarning, text, "Raise {max_iter}.", code="not_converged")
    survey: Any = tables.survey
    sizes = (
        survey.n_rows[:, 0],
        survey.n_missing[:, 0],
        survey.total[:, 0],
        survey.mean[:, 0, : rows.values.shape[1]],
    )
    found = batches, fits, reasons, settings, source.weight_kind
    return GroupFits(keyed.layout, keys.columns, keys.listed, tuple(notes), sizes, *found)
