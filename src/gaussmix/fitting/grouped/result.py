"""What ``fit_groups`` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.backends import choose
from gaussmix.backends.base import unscored
from gaussmix.data.columns import listing
from gaussmix.engine.batch import pick
from gaussmix.engine.rules.steady import Steadying
from gaussmix.errors import InputWarning, Note, column_label, printable, warn
from gaussmix.fitting.conclusion import STEADIED, flat_note
from gaussmix.fitting.grouped.choosing import Candidate
from gaussmix.fitting.grouped.keys import in_order
from gaussmix.fitting.grouped.reading import Keyed, Layout, read_again
from gaussmix.fitting.grouped.search import Found
from gaussmix.fitting.grouped.sets import between, gathered
from gaussmix.fitting.result import Fit
from gaussmix.models.display import aligned, counted
from gaussmix.models.scoring import score
from gaussmix.search.settings import Settings
from gaussmix.search.soundness import Flaw
from gaussmix.stats import Scores, Survey, criteria

_SHOWN = 10
_FLAWS = {
    Flaw.FEW_ROWS: "a component holds too few rows",
    Flaw.THIN: "a component collapses towards a line or plane",
    Flaw.TIES: "a component collapses onto tied values",
    Flaw.FLAT: "a component collapses onto a point or plane",
    Flaw.EMPTY: "a component holds no rows",
    Flaw.FAILED: "a covariance is singular",
}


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
        keyed: Keyed,
        survey: Survey,
        candidates: list[Candidate],
        reasons: dict[int, str],
        settings: Settings,
    ) -> None:
        self._layout: Layout = keyed.layout
        self._columns, self._keys, self.notes = keyed.keys.columns, keyed.keys.listed, keyed.notes
        self._survey: Any = survey
        self._candidates, self._reasons, self._settings = candidates, reasons, settings
        # Each group's candidate, or −1, and its place in that.
        self._chosen, self._places = np.full((2, len(self._keys)), -1)
        for j, candidate in enumerate(candidates):
            self._chosen[candidate.groups], self._places[candidate.groups] = (
                j,
                np.arange(len(candidate.groups)),
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("table", "_numbers")}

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
        candidate, survey = self._candidates[self._chosen[j]], self._survey
        found = pick(candidate.found, [self._places[j]])
        return Fit(
            model=found.estimate.mixture(slice(None), self._layout.names),
            covariance=candidate.covariance,
            n_rows=survey.n_rows[j].item(),
            n_missing=survey.n_missing[j].item(),
            loglik=found.loglik.item(),
            n_parameters=candidate.n_parameters,
            n_iter=found.n_iter.item(),
            converged=found.converged.item(),
            history=found.history[0].copy(),
            notes=tuple(self._notes(found)),
            _total=survey.total[j].item(),
            _centre=survey.mean[j, 0].copy(),
            _log_certainty=found.log_certainty.item(),
            _settings=self._settings,
            _steadying=_alone(found.steadying) if found.collapse[0] else None,
        )

    def _notes(self, found: Found) -> Iterator[Note]:
        if len(flat := np.flatnonzero(found.stand_ins)):
            which = column_label(int(flat[0]), self._layout.names) + f" and {len(flat) - 1} more" * (
                len(flat) > 1
            )
            yield flat_note(which)
        if found.collapse[0]:
            yield Note(f"{STEADIED}: under plain EM, {_FLAWS[Flaw(found.collapse[0])]}.", code="steadied")
        if found.flaw[0]:
            yield Note(f"The fit is not sound: {_FLAWS[Flaw(found.flaw[0])]}.", code="unsound")

    def _facts(self) -> dict[str, list[Any]]:
        """``table`` by columns."""
        count = len(self._keys)
        names = "k", "covariance", "loglik", "bic", "converged", "steadied", "reason"
        facts = {name: np.full(count, None) for name in names}
        for name, n_parameters, groups, found in self._candidates:
            bic = criteria(found.loglik, 0, n_parameters, self._survey.total[groups, 0])["bic"]
            own = (
                found.estimate.weights.shape[1],
                name,
                found.loglik,
                bic,
                found.converged,
                found.collapse > 0,
            )
            for column, fact in zip(facts.values(), own, strict=False):
                column[groups] = fact
        facts["reason"][list(self._reasons)] = list(self._reasons.values())
        listed = {"n_rows": self._survey.n_rows[:, 0].tolist()} | {
            name: own.tolist() for name, own in facts.items()
        }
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
        labels: Ints = self._scores(read_again(data, by, self._layout, self._d)).labels
        return labels

    def logpdf(self, data: Any, *, by: Any = None) -> Floats:
        """(n,). Each row's log density under its own group's model, or NaN if its group has none."""
        logpdf: Floats = self._scores(read_again(data, by, self._layout, self._d)).logpdf
        return logpdf

    @property
    def _d(self) -> int:
        return int(self._survey.mean.shape[2])

    def _scores(self, keyed: Keyed) -> Scores:
        known, values = keyed.keys.among(self._columns), keyed.rows.values
        groups = np.append(known, -1)[keyed.keys.places]
        order, edges = in_order(groups, len(self._keys))
        rows, ranges = gathered(keyed.rows, order), between(edges)
        backend, by_group = choose(threads=self._settings.threads), unscored(len(rows))
        for _, _, own, found in self._candidates:
            if (wanted := ranges[own, 1] > ranges[own, 0]).any():
                part = backend.evaluate_ranges(
                    rows, found.estimate.components.pick(wanted), ranges[own[wanted]]
                )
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
        if count := np.count_nonzero(scores.labels < 0):
            lacking = np.append(self._chosen, -1)[known] < 0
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


def _alone(steadying: Steadying) -> Steadying:
    """That of a batch of one set, as a single fit has it."""
    blur, pull, decorrelation, *rest = steadying
    return Steadying(blur[0, 0], np.ravel(pull).item(), np.ravel(decorrelation).item(), *rest)  # type: ignore[arg-type]
