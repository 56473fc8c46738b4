"""What ``fit_groups`` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix._stored import Record, stored
from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends import choose
from gaussmix.backends.base import unscored
from gaussmix.covariance import Form
from gaussmix.data import Levels, RowBlock, listing
from gaussmix.data.levels import as_rows
from gaussmix.data.reading import Places
from gaussmix.engine.batch import pick
from gaussmix.engine.rules.steady import Steadying
from gaussmix.errors import InputWarning, Note, column_label, printable, warn
from gaussmix.fitting.diagnosis import STEADIED, flat_note
from gaussmix.fitting.grouped.reading import Keyed, Layout, in_order, read_again
from gaussmix.fitting.result import Fit
from gaussmix.models import Mixture
from gaussmix.models.display import aligned, counted
from gaussmix.models.scoring import score
from gaussmix.search.settings import Settings
from gaussmix.search.soundness import Flaw
from gaussmix.search.tables import between, gathered
from gaussmix.sources.options import RowOptions
from gaussmix.stats import Components, Scores, criteria, log_weights

_SHOWN = 10


class BatchFits(NamedTuple):
    """The fits of some ``groups`` that were searched together, with their components in order.

    Attributes:
        history: (m,) objects.
        flaw: (m,). The worst ``Flaw``.
        collapse: (m,). That of the plain optimum, where a steadied estimate stands in.
        stand_ins: (m, 1, d). Which columns have no variance of their own.
    """

    covariance: str
    n_parameters: int
    groups: Ints
    weights: Floats
    means: Floats
    covs: Floats
    factors: Floats
    loglik: Floats
    log_certainty: Floats
    converged: Mask
    history: NDArray[Any]
    flaw: Ints
    collapse: Ints
    stand_ins: Mask
    steadying: Steadying | None


@stored
class GroupFits(Mapping[Any, Fit]):
    """A mapping from the key of each group that could be fitted to its :class:`Fit`, in the order of the keys.

    A key is a value, or a tuple of them if ``by`` has several columns. Each Fit is made when it is asked for.
    It holds none of the data.

    Attributes:
        notes: What was assumed or left out, a sentence each.

    >>> import gaussmix as gx
    >>> groups = gx.fit_groups([1.0, 3.0, 20.0, 40.0, 5.0], 1, by=["a", "a", "b", "b", "b"])
    >>> groups["a"].model.mean, [row["n_rows"] for row in groups.table]
    (array([2.]), [2, 3])
    """

    # A mapping compares its values, and no two Fits are equal.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self,
        layout: Any,
        columns: list[list[Any]],
        keys: list[Any],
        notes: tuple[str, ...],
        sizes: tuple[Ints, Ints, Floats, Floats],
        batches: list[Any],
        fits: dict[int, Fit],
        reasons: dict[int, str],
        settings: Settings,
        weight_kind: str = "counts",
    ) -> None:
        """Each group is in ``batches``, ``fits`` or ``reasons``. ``sizes`` has its rows, gaps, weight and mean."""
        self._layout, self._columns, self._keys, self.notes = Layout(*layout), columns, keys, notes
        self._sizes, self._batches, self._fits = sizes, [BatchFits(*one) for one in batches], fits
        self._reasons, self._settings, self._weight_kind = reasons, settings, weight_kind
        # Each group's batch, or −1, and its place in that.
        self._chosen, self._places = np.full((2, len(keys)), -1)
        for j, batch in enumerate(self._batches):
            self._chosen[batch.groups], self._places[batch.groups] = j, np.arange(len(batch.groups))

    @classmethod
    def _from_state(cls, record: Record) -> GroupFits:
        return cls(**record)

    def _state(self) -> Record:
        names = "columns", "keys", "sizes", "fits", "reasons", "settings", "weight_kind"
        record = {name: getattr(self, f"_{name}") for name in names} | {"notes": self.notes}
        return record | {"layout": tuple(self._layout), "batches": list(map(tuple, self._batches))}

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        return {key: j for j, key in enumerate(self._keys)}

    def __len__(self) -> int:
        return len(self._keys) - len(self._reasons)

    def __iter__(self) -> Iterator[Any]:
        return (key for j, key in enumerate(self._keys) if j not in self._reasons)

    def __contains__(self, key: object) -> bool:
        return key in self._numbers and self._numbers[key] not in self._reasons

    def __getitem__(self, key: Any) -> Fit:
        if (j := self._numbers[key]) in self._reasons:
            raise KeyError(f"Group {key!r} could not be fitted. {self._reasons[j]}")
        if j in self._fits:
            return self._fits[j]
        own = pick(self._batches[self._chosen[j]], [self._places[j]])
        (n_rows, n_missing, total, centre) = self._sizes
        return Fit(
            model=Mixture._from_factors(
                own.weights[0], own.means[0], own.covs[0], own.factors[0], self._layout.names
            ),
            covariance=own.covariance,
            n_rows=n_rows[j].item(),
            n_missing=n_missing[j].item(),
            loglik=own.loglik.item(),
            n_parameters=own.n_parameters,
            n_iter=len(own.history[0]) - 1,
            converged=own.converged.item(),
            history=own.history[0].copy(),
            notes=tuple(self._notes(own)),
            _total=total[j].item(),
            _centre=centre[j].copy(),
            _log_certainty=own.log_certainty.item(),
            _settings=self._settings,
            _steadying=_alone(own.steadying) if own.steadying and own.collapse[0] else None,
            weight_kind=self._weight_kind,
        )

    def _notes(self, own: BatchFits) -> Iterator[Note]:
        if len(flat := np.flatnonzero(own.stand_ins)):
            more = f" and {len(flat) - 1} more" * (len(flat) > 1)
            yield flat_note(column_label(int(flat[0]), self._layout.names) + more)
        if own.collapse[0]:
            yield Note(f"{STEADIED}: under plain EM, {Flaw(own.collapse[0]).words}.", code="steadied")
        if own.flaw[0]:
            yield Note(f"The fit is not sound: {Flaw(own.flaw[0]).words}.", code="unsound")

    def _parameters(self) -> Iterator[tuple[Ints, Floats, Floats, Floats]]:
        """Some groups at a time, with their (m, k) weights, (m, k, d) means and stack of covariances."""
        for one in self._batches:
            yield one.groups, one.weights, one.means, one.covs
        for j, fit in self._fits.items():
            yield np.array([j]), fit.model.weights[None], fit.model.means[None], fit.model.covs[None]

    def _facts(self) -> dict[str, list[Any]]:
        """``table`` by columns."""
        count = len(self._keys)
        names = "k", "covariance", "loglik", "bic", "converged", "steadied", "reason"
        facts = {name: np.full(count, None) for name in names}
        rows: list[tuple[Any, ...]] = [
            (j, fit.k, fit.covariance, fit.loglik, fit.bic, fit.converged, fit._has_note("steadied"))
            for j, fit in self._fits.items()
        ]
        for one in self._batches:
            bic = criteria(one.loglik, 0, one.n_parameters, self._sizes[2][one.groups])["bic"]
            k = one.weights.shape[1]
            rows.append((one.groups, k, one.covariance, one.loglik, bic, one.converged, one.collapse > 0))
        for groups, *own in rows:
            for column, fact in zip(facts.values(), own, strict=False):
                column[groups] = fact
        facts["reason"][list(self._reasons)] = list(self._reasons.values())
        listed = {"n_rows": self._sizes[0].tolist()} | {name: own.tolist() for name, own in facts.items()}
        keys: dict[str, list[Any]] = {}
        for title, values in zip(self._layout.titles, self._columns, strict=True):
            while title in listed or title in keys:
                title += "_key"
            keys[title] = values
        return keys | listed

    @cached_property
    def table(self) -> list[dict[str, Any]]:
        """A dict for each group, fitted or not, which ``pandas.DataFrame`` takes as it is.

        It has the columns of the key, and ``n_rows``, ``k``, ``covariance``, ``loglik``, ``bic``, ``converged``,
        ``steadied`` and ``reason``. A group that could not be fitted has a ``reason``, and None for its results.
        """
        facts = self._facts()
        return [dict(zip(facts, row, strict=True)) for row in zip(*facts.values(), strict=True)]

    def predict(self, data: Any, *, by: Any = None) -> Ints:
        """(n,). Each row's most probable component in its own group's model, or −1 if its group has none.

        The keys are read from the columns that ``by`` named in the fit, unless it is given again.
        """
        labels: Ints = self._scores(self._read(data, by)).labels
        return labels

    def logpdf(self, data: Any, *, by: Any = None) -> Floats:
        """(n,). Each row's log density under its own group's model, or NaN if its group has none."""
        logpdf: Floats = self._scores(self._read(data, by)).logpdf
        return logpdf

    @property
    def _d(self) -> int:
        return int(self._sizes[3].shape[1])

    def _read(self, data: Any, by: Any) -> Keyed:
        options = RowOptions()
        if fit := next(iter(self._fits.values()), None):
            options = RowOptions(categorical=Places(fit.model._levels) or None, **fit._intervals)
        return read_again(data, by, self._layout, self._d, options)

    def _scores(self, keyed: Keyed) -> Scores:
        known, values = keyed.keys.among(self._columns), keyed.source.rows.values
        groups = np.append(known, -1)[keyed.keys.places]
        order, edges = in_order(groups, len(self._keys))
        rows, ranges = gathered(keyed.source.rows, order), between(edges)
        backend, by_group = choose(threads=self._settings.threads), unscored(len(rows))
        for one in self._batches:
            if (wanted := ranges[one.groups, 1] > ranges[one.groups, 0]).any():
                components = Components(
                    log_weights(one.weights), one.means, one.factors, Form.of(one.factors)
                )
                part = backend.evaluate_ranges(rows, components.pick(wanted), ranges[one.groups[wanted]])
                for whole, some in zip(by_group[:3], part[:3], strict=True):
                    np.copyto(whole, some, where=part.labels >= 0)
        scores = unscored(len(values))
        for whole, some in zip(scores[:3], by_group[:3], strict=True):
            whole[order] = some
        for row in np.flatnonzero((scores.labels >= 0) & ~np.isfinite(scores.logpdf)).tolist():
            components = self[self._keys[groups[row]]].model._components
            mended = score(values[row : row + 1], components, self._layout.names, row, labels=True)
            for whole, some in zip(scores[:3], mended[:3], strict=True):
                whole[row] = some[0]
        has_model, places = np.append(self._chosen >= 0, False), np.arange(len(values))[order]
        for j, fit in self._fits.items():
            has_model[j], own = True, places[slice(*ranges[j])]
            block = _coded(
                replace(keyed.source.rows[own], labels=None), keyed.source.levels, fit.model._levels
            )
            for whole, some in zip(
                scores[:3], fit.model._parts.score(block, 0, labels=True)[:3], strict=True
            ):
                whole[own] = some
        if count := np.count_nonzero(~has_model[groups]):
            lacking = ~has_model[known]
            keys = [key for key, lacks in zip(keyed.keys.listed, lacking.tolist(), strict=True) if lacks]
            causes = [f"there is no model for {listing(keys)}"] * bool(keys)
            causes += ["some have no key"] * bool((keyed.keys.places < 0).any())
            text = f"{count:,} of {len(values):,} rows get no result: {', and '.join(causes)}."
            warn(Note(text, code="no_group"), InputWarning)
        return scores

    def summary(self, rows: int | None = None) -> str:
        """The table as text: all of it, or its first ``rows``."""
        facts, count = {name: column[:rows] for name, column in self._facts().items()}, len(self._keys)
        reasons, converged, steadied = (facts.pop(name) for name in ("reason", "converged", "steadied"))
        remarks = [
            reason or ", ".join(["steadied"] * is_steadied + ["not converged"] * (not has_converged))
            for reason, has_converged, is_steadied in zip(reasons, converged, steadied, strict=True)
        ]
        for name in ("loglik", "bic"):
            facts[name] = [None if value is None else f"{value:.3f}" for value in facts[name]]
        table = [list(facts), *zip(*facts.values(), strict=True)]
        cells = [["" if cell is None else printable(str(cell)) for cell in row] for row in table]
        lines = zip(aligned(cells).splitlines(), ["", *remarks], strict=True)
        failed = f" ({len(self._reasons):,} could not be fitted)" * bool(self._reasons)
        more = [f"and {count - len(remarks):,} more"] * (count > len(remarks))
        body = (f"{line}  {printable(remark)}".rstrip() for line, remark in lines)
        return "\n".join([f"Fits of {counted(count, 'group')}{failed}", *body, *more])

    def __repr__(self) -> str:
        return self.summary(_SHOWN)


def _coded(rows: RowBlock, levels: Levels, known: Levels) -> RowBlock:
    """As a model reads them, with the numbers of its ``known`` levels among the values. Any other is a gap."""
    if not levels:
        return rows
    places = {key: place for place, key in enumerate((j, level) for j in sorted(known) for level in known[j])}
    codes = [places.get((j, level), -1) for j in sorted(levels) for level in levels[j]]
    coded = replace(rows, codes=np.array([*codes, -1])[rows.codes])
    return replace(rows, values=as_rows(coded, known), codes=None)


def _alone(steadying: Steadying) -> Steadying:
    """That of a batch of one set, as a single fit has it."""
    blur, pull, decorrelation, *rest = steadying
    return Steadying(blur[0, 0], np.ravel(pull).item(), np.ravel(decorrelation).item(), *rest)  # type: ignore[arg-type]
