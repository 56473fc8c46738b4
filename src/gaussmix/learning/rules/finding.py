"""Finding the rules. Each kind proposes candidates cheaply, and one test of all the rows admits them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError
from itertools import chain

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.learning.rules import TableRules, in_order
from gaussmix.learning.rules.kinds import Absence, Columns, Formula, Lookup, Order, TableRule, amounts

# A rule may be broken by this share of its rows, and by this share of those that would break it by chance.
_BROKEN, _OF_CHANCE = 0.02, 0.05
# Chance must be expected to break it in so many rows. It then holds by luck once in e^20 tries.
_EVIDENCE = 20
# The search compares all pairs of columns, on so many rows as keep it within this work.
_MOST_WORK, _FEWEST_ROWS_SEARCHED, _MOST_COLUMNS = 1e8, 1000, 300
_MOST_IN_A_FORMULA, _MOST_FORMULA_ROWS = 100, 2000
# Columns are candidates for a formula where a combination of them, standardised, has less variance than this.
_FLAT = 2e-3
# Wrong cells thicken a flat direction up to this. Each round drops the rows that lie farthest along such directions.
_THIN, _TRIMMINGS, _TRIMMED = 0.05, 3, 0.015
# A look-up is proposed from so many pairs of rows that share a key.
_MOST_PAIRS = 4000
# So many of a formula's columns are tried as its result.
_MOST_RESULTS = 10


def find_rules(columns: Columns, rows: Floats, gaps: Mask, lift: float) -> TableRules:
    """From distinct rows in random order. ``gaps`` marks the NaN that are empty cells. ``lift`` multiplies the caps."""
    if len(columns) > _MOST_COLUMNS * lift:
        return TableRules(columns)
    rows, gaps, rules = np.asfortranarray(rows), np.asfortranarray(gaps), list[TableRule]()
    some = rows[: round(lift * max(_FEWEST_ROWS_SEARCHED, _MOST_WORK / len(columns) ** 2))]
    shuffled = rows.copy("F")
    numeric = [j for j, column in enumerate(columns) if column.is_numeric and len(column.levels) != 1]
    numeric = numeric[: round(_MOST_IN_A_FORMULA * lift)]

    def tested(rule: TableRule) -> TableRule | None:
        """Against chance, which is the same rows with the last column shuffled."""
        applies, broken = rule.checked(columns, rows)
        if broken.sum() > _BROKEN * applies.sum():
            return None
        shuffled[:, rule.at[-1]] = np.roll(rows[:, rule.at[-1]], 1)
        asked, failed = rule.checked(columns, shuffled)
        shuffled[:, rule.at[-1]] = rows[:, rule.at[-1]]
        by_chance = applies.sum() * failed.sum() / max(asked.sum(), 1)
        if by_chance < _EVIDENCE or broken.sum() > _OF_CHANCE * by_chance:
            return None
        return replace(rule, n_broken=int(broken.sum()))

    # Each group holds ways to say one thing, the best first. A product's column is the less free to choose.
    groups = chain(
        _formulas(columns, some, [j for j in numeric if not columns[j].dates], is_product=True),
        _formulas(columns, some, numeric, is_product=False),
        _lookups(rows, some, rules),
        _absences(columns, rows, gaps, rules),
        _orders(columns, some, rules),
    )
    for group in groups:
        found = (tested(rule) for rule in group if _fits_among(rule, rules))
        if best := min(filter(None, found), key=lambda rule: rule.n_broken, default=None):
            rules.append(best)
    return TableRules(columns, rules)


def _computed(rules: Sequence[TableRule]) -> set[int]:
    return {rule.at[-1] for rule in rules if isinstance(rule, Formula | Lookup)}


def _fits_among(rule: TableRule, rules: Sequence[TableRule]) -> bool:
    """A column is computed in one way, and not from itself."""
    if not isinstance(rule, Formula | Lookup):
        return True
    try:
        return rule.at[-1] not in _computed(rules) and bool(in_order(rule.at, [*rules, rule]))
    except CycleError:
        return False


def _formulas(columns: Columns, rows: Floats, own: list[int], is_product: bool) -> Iterator[list[TableRule]]:
    """Flat directions of the ``own`` columns' amounts or their logs, each on as few columns as will do."""
    if len(own) < 2:
        return
    x = values = np.column_stack([amounts(columns[j], rows[:, j]) for j in own])
    if is_product:
        x = np.log(np.where(x > 0, x, np.nan))
    kept = list(np.argsort(np.isnan(x).sum(axis=0), kind="stable"))
    while (
        len(kept) > 1
        and len(complete := x[~np.isnan(x[:, kept]).any(axis=1)][:, kept]) < 2 * len(kept) + _EVIDENCE
    ):
        kept.pop()
    if len(kept) < 2 or (found := _trimmed(complete[:_MOST_FORMULA_ROWS])) is None:
        return
    complete, varied = found
    kept, sds = [kept[i] for i in varied], complete.std(axis=0)
    correlations = np.corrcoef(complete.T) + 1e-13 * np.eye(len(kept))
    # A total is larger than its parts, and is computed from the largest that will do.
    pool = list(np.argsort(sizes := np.nanmean(np.abs(values[:, kept]), axis=0), kind="stable"))
    earlier: list[tuple[int, set[int]]] = []
    for target in pool[::-1]:
        if not (sources := _fewest_sources(correlations, target, [i for i in pool if i != target])):
            continue
        pool.remove(target)
        related = {target, *sources}
        # A tax follows from the net amount, rather than from its price and quantity.
        for result, parts in earlier:
            if (
                parts < related
                and len(parts) > 1
                and _flattest(correlations, other := related - parts | {result})[0] < _FLAT
            ):
                related = other
        earlier.append((target, set(sources)))
        normal = {i: weight / sds[i] for i, weight in _flattest(correlations, related)[1].items()}
        group: list[TableRule] = []
        for last in sorted(related, key=lambda i: -sizes[i])[:_MOST_RESULTS]:
            others = sorted(related - {last}, key=kept.__getitem__)
            terms = np.array([-normal[i] / normal[last] for i in others])
            at = [own[kept[i]] for i in [*others, last]]
            group += _rounded(columns, rows, tuple(at), terms, complete[:, [*others, last]], is_product)
        # A sum of parts cannot fall below 0, as a difference can.
        yield sorted(group, key=lambda rule: isinstance(rule, Formula) and min(rule.terms) < 0)


def _flattest(correlations: Floats, related: set[int]) -> tuple[float, dict[int, float]]:
    variances, axes = np.linalg.eigh(correlations[np.ix_(own := sorted(related), own)])
    return variances[0], dict(zip(own, axes[:, 0].tolist(), strict=True))


def _trimmed(x: Floats) -> tuple[Floats, Ints] | None:
    """The rows that are left, in the columns that still vary, and which those are."""
    low, high = np.quantile(x, [0.02, 0.98], axis=0)
    x = x[((np.abs(x - (low + high) / 2) <= 3 * (high - low)) | (low == high)).all(axis=1)]
    for trimming in range(_TRIMMINGS + 1):
        if len(x) < _EVIDENCE or len(varied := np.flatnonzero(np.ptp(x, axis=0) > 0)) < 2:
            return None
        z = (x[:, varied] - x[:, varied].mean(axis=0)) / x[:, varied].std(axis=0)
        variances, axes = np.linalg.eigh(z.T @ z / len(z))
        thin = (variances < max(_THIN, 1.001 * variances[0])) & (variances > 1e-12)
        if trimming < _TRIMMINGS and thin.any():
            distances = (np.square(z @ axes[:, thin]) / variances[thin]).sum(axis=1)
            x = x[distances.argsort()[: -1 - int(_TRIMMED * len(x))]]
    return (x[:, varied], varied) if variances[0] < _FLAT else None


def _fewest_sources(correlations: Floats, target: int, sources: list[int]) -> list[int]:
    def unexplained(own: list[int]) -> float:
        return float(np.linalg.cholesky(correlations[np.ix_([*own, target], [*own, target])])[-1, -1] ** 2)

    if (least := unexplained(sources)) > _FLAT:
        return []
    for source in list(sources):
        if unexplained(fewer := [i for i in sources if i != source]) < 3 * least + 1e-11:
            sources = fewer
    return sources


def _rounded(
    columns: Columns, rows: Floats, at: tuple[int, ...], terms: Floats, x: Floats, is_product: bool
) -> list[Formula]:
    """With the fewest digits that fit ``x``, the amounts or logs of its columns in the trimmed rows, as closely."""
    floor = 1e-12 * np.abs(x).max()
    noise = np.std(x[:, -1] - x[:, :-1] @ terms) + floor
    tries = [np.round(2 * terms) / 2] if is_product else [_to_digits(terms, n) for n in (1, 2, 3)]
    # Many rounded terms of many digits would be a regression that happens to fit.
    if not is_product and (len(terms) == 1 or noise < 10 * floor):
        tries += [_to_digits(terms, n) for n in (4, 6, 9, 15)]
    for own in [*tries, np.full(len(terms), 1 / len(terms))]:
        apart = x[:, -1] - x[:, :-1] @ own
        # A rounded formula is no licence to predict a coarse column roughly.
        is_fine = noise < 10 * floor or columns[at[-1]].step < columns[at[-1]].spread / 10
        if own.all() and is_fine and apart.std() < 1.2 * noise:
            exact = np.exp([min(np.median(apart), 700)]) if is_product else np.array([apart.mean()])
            constants = [float(is_product), *(float(_to_digits(exact, n)[0]) for n in (1, 2, 3, 4, 6, 9, 15))]
            rules = [
                Formula(at, tuple(own.tolist()), constant, is_product)
                for constant in dict.fromkeys(constants)
            ]
            return [min(rules, key=lambda rule: rule.checked(columns, rows[:_MOST_FORMULA_ROWS])[1].sum())]
    return []


def _to_digits(x: Floats, digits: int) -> Floats:
    return np.array([float(f"{value:.{digits}g}") for value in x])


def _lookups(rows: Floats, sample: Floats, rules: Sequence[TableRule]) -> Iterator[list[TableRule]]:
    """Sources of few keys come first, so that a shop fixes its town, and the town its region."""
    sizes = [len(np.unique(x[~np.isnan(x)])) for x in sample.T]
    for source in (j for j in np.argsort(sizes, kind="stable").tolist() if 1 < sizes[j] <= len(sample) / 3):
        order = sample[:, source].argsort()
        pairs = np.flatnonzero(np.diff(sample[order, source]) == 0)
        pairs = pairs[:: len(pairs) // _MOST_PAIRS + 1]
        apart = sample[order[pairs]] - sample[order[pairs + 1]]
        agree = (np.abs(apart) > 0).sum(axis=0) <= 3 * _BROKEN * (~np.isnan(apart)).sum(axis=0)
        for target in (j for j in np.flatnonzero(agree).tolist() if j != source and sizes[j] > 1):
            if target not in _computed(rules) and (rule := _table(rows, source, target)):
                yield [rule]


def _table(rows: Floats, source: int, target: int) -> Lookup | None:
    """Of the keys whose value enough rows agree on."""
    pairs = rows[:, source] + 1j * rows[:, target]
    pairs, counts = np.unique(pairs[~np.isnan(pairs)], return_counts=True)
    order = np.lexsort([-counts, pairs.real])
    _, first, which = np.unique(pairs.real[order], return_index=True, return_inverse=True)
    modes = order[first]
    others = np.bincount(which, counts[order]) - counts[modes]
    modes = modes[(counts[modes] >= FEWEST_ROWS) & (others <= 1 + 3 * _BROKEN * counts[modes])]
    if len(np.unique(pairs.imag[modes])) < 2:
        return None
    return Lookup((source, target), tuple(pairs.real[modes].tolist()), tuple(pairs.imag[modes].tolist()))


def _absences(
    columns: Columns, rows: Floats, gaps: Mask, rules: Sequence[TableRule]
) -> Iterator[list[TableRule]]:
    """For each column's zeros or gaps, the source that accounts for most of them, and then for most of the rest."""
    zeros = [j for j, c in enumerate(columns) if not c.levels and not c.dates and c.low == 0]
    gappy = np.flatnonzero(gaps.any(axis=0)).tolist()
    codes = {j: np.nan_to_num(rows[:, j] + 1).astype(np.intp) for j, c in enumerate(columns) if c.levels}
    for target, is_gap in [(j, False) for j in zeros if j not in _computed(rules)] + [
        (j, True) for j in gappy
    ]:
        absent = gaps[:, target] if is_gap else rows[:, target] == 0
        present = ~absent & (~np.isnan(rows[:, target]) | is_gap)
        if min(absent.sum(), present.sum()) < FEWEST_ROWS:
            continue
        seen, candidates = absent | present, []
        share = present.sum() / seen.sum()
        sources: list[tuple[int, tuple[float, ...]]] = [(j, (0.0,)) for j in zeros]
        sources += [(j, ()) for j in gappy if is_gap]
        sources += [(j, keys) for j, x in codes.items() if (keys := _absent_levels(x, seen, present, share))]
        settled = [set(r.at) for r in rules if isinstance(r, Absence) and r.only and r.is_gap == is_gap]
        for source, keys in sources:
            holds = seen & (np.isin(rows[:, source], keys) if keys else gaps[:, source])
            n, exceptions = np.count_nonzero(holds), np.count_nonzero(holds & present)
            if source == target or {source, target} in settled or n < FEWEST_ROWS or exceptions > _BROKEN * n:
                continue
            elsewhere = absent & ~holds & (~np.isnan(rows[:, source]) | (not keys))
            only = bool(elsewhere.sum() <= _BROKEN * absent.sum())
            # One way only, a rule with exceptions is hard to tell from a tendency.
            if only or exceptions <= _BROKEN * share * n:
                candidates.append((holds, Absence((source, target), keys, is_gap, only)))
        left = absent.copy()
        for holds, rule in sorted(candidates, key=lambda pair: (-pair[0].sum(), pair[1].at)):
            if (holds & left).sum() >= max(FEWEST_ROWS, absent.sum() / 10):
                yield [rule]
                left &= ~holds


def _absent_levels(codes: Ints, seen: Mask, present: Mask, share: float) -> tuple[float, ...]:
    """Each level must show it by itself, or the choice of levels would make a rule of noise. Code 0 is a gap."""
    counts, exceptions = np.bincount(codes, seen)[1:], np.bincount(codes, present)[1:]
    sure = (counts >= FEWEST_ROWS) & (counts * -np.log1p(-share) >= _EVIDENCE)
    sure &= exceptions <= min(_BROKEN, _OF_CHANCE * share) * counts
    return tuple(np.flatnonzero(sure).astype(float).tolist())


def _orders(columns: Columns, rows: Floats, rules: Sequence[TableRule]) -> Iterator[list[TableRule]]:
    """Between columns of one sort whose ranges overlap. Those that follow from other rules are left out."""
    own = [j for j, column in enumerate(columns) if not column.levels]
    below = np.zeros((len(columns), len(columns)), bool)
    margins: dict[tuple[int, int], float] = {}
    for first in own:
        apart = rows[:, own] - rows[:, first, None]
        seen, broken = (~np.isnan(apart)).sum(axis=0), (apart < 0).sum(axis=0)
        for i in np.flatnonzero(
            (broken <= _BROKEN / 2 * seen) & ((apart > 0).sum(axis=0) >= _EVIDENCE)
        ).tolist():
            a, b, spans = columns[first], columns[own[i]], apart[apart[:, i] >= 0, i]
            # Rows beyond a soft edge are a tail, and no mistakes.
            is_hard = not broken[i] or (spans <= np.quantile(spans, 0.75) / 8).sum() > 10 * broken[i]
            if a.dates == b.dates and is_hard and (a.dates or bool(a.step) == bool(b.step)):
                below[first, own[i]] = True
                margins[first, own[i]] = a.step if a.step == b.step and spans.min() > 0 else 0.0
    implied = below @ below
    for rule in rules:
        if isinstance(rule, Formula | Lookup):
            implied[np.ix_(rule.at, rule.at)] = True
    for pair, margin in margins.items():
        if not implied[pair]:
            yield [Order(pair, margin)]
