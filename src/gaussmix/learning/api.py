"""``learn``: from any table to a model of it."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from gaussmix._types import ColumnKey, Seed
from gaussmix.backends.native import NativeBackend
from gaussmix.backends.threads import single_threaded_blas
from gaussmix.calls import remembered
from gaussmix.data import listing, positions
from gaussmix.data.kinds import KINDS
from gaussmix.errors import InputError
from gaussmix.learning.assembling import assemble
from gaussmix.learning.drawing import Chain, grown
from gaussmix.learning.drawing.features import EMPTY
from gaussmix.learning.model import TableModel
from gaussmix.learning.record import rounded
from gaussmix.learning.rules.finding import find_rules
from gaussmix.learning.sampling import TableRequest, TableSample, gather
from gaussmix.learning.scope import Scope
from gaussmix.learning.screening import far_out
from gaussmix.models import checks
from gaussmix.progress import ProgressOption, reporting

MOST_ROWS = 40_000
_MOST_EFFORT = 100
# Beside a target, the trees that draw rows are grown on so many.
_TREE_ROWS = 3000


@remembered
def learn(
    table: Any,
    *,
    target: ColumnKey | Iterable[ColumnKey] | None = None,
    columns: ColumnKey | Iterable[ColumnKey] | None = None,
    exclude: ColumnKey | Iterable[ColumnKey] = (),
    kinds: Mapping[Any, str] | None = None,
    sample_weight: Any = None,
    effort: float = 1,
    seed: Seed = 0,
    threads: int | None = None,
    progress: ProgressOption = None,
) -> TableModel:
    """Learn one model of a whole table, to impute, predict, find odd cells and draw new rows.

    Args:
        table: (n, d), with gaps or without. A pandas, polars or Arrow table, a dict of columns, a list of
            dicts, an array, a file's path, a Dask collection, or an iterable of chunks. It is read once.
        target: A column, or several, on whose prediction to spend the effort. Every other verb still works.
        columns: The columns to learn. None means all but identifiers, free text and empty ones.
        exclude: Columns to leave out.
        kinds: ``{column: kind}``, to overrule what is worked out: "continuous", "rounded", "count",
            "boolean", "categorical", "date" or "ignore".
        sample_weight: (n,) weights, or the name of a column of them.
        effort: Multiplies the members that are added, and every cap, such as the 40,000 rows that are kept.
        seed: The same seed and table give the same model.
        threads: The most threads for the passes over the rows.
        progress: True for a bar, or a function that takes a ``Progress``.

    >>> import gaussmix as gx
    >>> model = gx.learn("examples/penguins.csv")
    >>> model.kinds["species"], model.kinds["bill_length_mm"]
    ('categorical', 'rounded')
    >>> model.conditional("flipper_length_mm").probabilities([225], "species").round(1)
    array([[0., 0., 1.]])
    """
    if isinstance(effort, bool) or not isinstance(effort, Real) or not 0 < effort <= _MOST_EFFORT:
        raise InputError(f"The effort is {effort!r}.", "Make {effort} above 0 and at most 100.")
    if not isinstance(kinds, Mapping | None) or any(kind not in KINDS for kind in (kinds or {}).values()):
        raise InputError(f"The kinds are {kinds!r:.200}. Map each column to one of {listing(KINDS)}.")
    rng, backend = checks.generator(seed), NativeBackend(threads)
    targets = () if target is None else _listed(target)
    request = TableRequest(_listed(columns), _listed(exclude), kinds or {}, sample_weight, targets)
    with reporting(progress) as report, single_threaded_blas():
        # The rows are sampled by draws of their own, so that the chunks' sizes change nothing.
        sampling = np.random.default_rng(rng.integers(2**63))
        most, lift = max(1000, round(MOST_ROWS * effort)), max(float(effort), 1)
        found = gather(table, request, most, sampling, report)
        described, asked = list(found.schema.columns), _targets(found, targets)
        rows, states, weights = found.observations(round(MOST_ROWS * lift), rng)
        ensemble = assemble(described, rows, weights, float(effort), rng, backend, report, asked)
        rules = find_rules(described, rows, states == EMPTY, lift).counted(found.rows, found.places)
        own = slice(round(_TREE_ROWS * lift) if asked else None)
        wild = np.column_stack(list(map(far_out, described, rows[own].T)))
        steps = grown(rules, np.where(wild, np.nan, rows[own]), states[own], weights[own], lift)
    chain = Chain(rules, lambda: steps)
    d = len(described)
    return TableModel(Scope(rounded(ensemble), found.origin, list(range(d)), np.full(d, np.nan), chain))


def _targets(found: TableSample, targets: ColumnKey | Iterable[ColumnKey]) -> list[int]:
    names, learned = found.origin.names, [column.name for column in found.schema.columns]
    asked = [names[j] for j in positions(targets, names, len(names))]
    if lacking := [name for name in asked if name not in learned]:
        raise InputError(
            f"The target {listing(lacking)} is not among the columns that are learned.",
            "It needs values that recur. Keep it in {columns}, and give its kind in {kinds} if it was left out.",
        )
    return list(map(learned.index, asked))


def _listed(columns: Any) -> Any:
    return list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else columns
