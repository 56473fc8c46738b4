"""What sets the clusters apart: in which columns and by how much, in words, tables and pictures."""

from __future__ import annotations

from typing import Any

import numpy as np

from gaussmix._types import Floats
from gaussmix.engine.batch import Fitted
from gaussmix.report import pictures, wording

_MOST_CLUSTERS, _MOST_COLUMNS, _MOST_LEVELS, _MOST_PLOTTED = 60, 20, 6, 24
_CLUSTERS_A_TABLE, _MOST_MARKS = 6, 3
# In overall standard deviations: what is worth a mention, and what is worth a "very".
_NOTABLE, _MARKED = 0.4, 1.2


class Profiles:
    """The f features are the numeric columns, and then each level as a column of zeros and ones.

    Attributes:
        listed: The clusters that are shown.
        shifts: (k, f). Each cluster's mean less the overall one, in overall standard deviations.
        separations: (d,). The share of each column's variance that lies between the clusters.
        ranked: All columns, from that in which the clusters differ most.
        shown: The first of those.
    """

    def __init__(self, model: Fitted) -> None:
        numeric, levels = model._schema.numeric, sorted(model._levels.items())
        self.names = names = list(model.names or (f"column {j}" for j in range(model._d)))
        self._model, self._n_numeric = model, len(numeric)
        self._columns = np.array([*numeric, *(j for j, own in levels for _ in own)])
        self._labels = [names[j] for j in numeric] + [
            f"{names[j]} = {one}" for j, own in levels for one in own
        ]
        weights = model._parts.profile[0] / model.weights.sum()
        self.listed = sorted(np.argsort(-weights, kind="stable")[:_MOST_CLUSTERS].tolist())
        # In the user's units, and then on the scale on which the model is Gaussian.
        self._means, self._sds = _with_overall(weights, *model._parts.profile[1:])
        means, sds = _with_overall(weights, *model._parts.unmapped().profile[1:])
        units = np.where(sds[-1] > 0, sds[-1], 1)
        self.shifts, self._spreads = (means[:-1] - means[-1]) / units, sds[:-1] / units
        between = np.bincount(self._columns, weights @ (means[:-1] - means[-1]) ** 2)
        whole = np.bincount(self._columns, sds[-1] ** 2)
        self.separations = between / np.where(whole > 0, whole, 1)
        self.ranked: list[int] = np.argsort(-self.separations.round(9), kind="stable").tolist()
        self.shown = self.ranked[:_MOST_COLUMNS]
        self._features = [f for j in self.shown for f in self._commonest(j)]

    def _commonest(self, column: int) -> list[int]:
        own = np.flatnonzero(self._columns == column)
        return sorted(own[np.argsort(-self._means[-1, own], kind="stable")[:_MOST_LEVELS]].tolist())

    def _text(self, x: float, f: int) -> str:
        """A column has the same places in every cluster: enough, within reason, for the tightest."""
        if f >= self._n_numeric:
            return wording.percent(x)
        overall, tightest = self._sds[-1, f], self._sds[:, f].min()
        return wording.number(x, min(overall, max(10 * tightest, overall / 10)), 3)

    def marks(self, c: int) -> list[dict[str, str]]:
        """Where a cluster stands out, once for a column. A level counts only if it is common there."""
        shifts, found = self.shifts[c], dict[int, dict[str, str]]()
        sizes = np.where(np.arange(len(shifts)) < self._n_numeric, np.abs(shifts), shifts)
        for f in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes >= _NOTABLE)].tolist():
            if f < self._n_numeric:
                word = ("very " if sizes[f] > _MARKED else "") + ("high" if shifts[f] > 0 else "low")
            else:
                word = "mostly" if self._means[c, f] > 0.5 else "more often"
            mark = {"word": word, "name": self._labels[f], "value": self._text(self._means[c, f], f)}
            found.setdefault(self._columns[f], mark)
        return list(found.values())[:_MOST_MARKS]

    def pictures(self) -> dict[str, pictures.Picture]:
        drawn = {}
        if self._model.n_clusters > 1 and (own := [f for f in self._features if f < self._n_numeric]):
            labels, part = [self._labels[f] for f in own], np.ix_(self.listed, own)
            drawn["numbers"] = pictures.profile(labels, self.listed, self.shifts[part], self._spreads[part])
        if own := [f for f in self._features if f >= self._n_numeric][:_MOST_PLOTTED]:
            labels, part = [self._labels[f] for f in own], np.ix_(self.listed, own)
            drawn["levels"] = pictures.profile(labels, self.listed, self._means[part])
        return drawn

    def tables(self) -> list[dict[str, Any]]:
        """Averages, for a few clusters at a time. −1 stands for all clusters together."""

        def entry(c: int, f: int) -> dict[str, Any]:
            shift = 0 if c < 0 else self.shifts[c, f]
            # Spreads about several regressions do not add up to that of the rows.
            has_spread = f < self._n_numeric and not (
                c < 0 and self.listed[1:] and self._model._parts.numbers.slopes
            )
            return {
                "value": self._text(self._means[c, f], f),
                "spread": has_spread and self._text(self._sds[c, f], f),
                "tint": "high" if shift >= _NOTABLE else "low" if shift <= -_NOTABLE else "",
            }

        heads = [*self.listed, -1] if self._model.n_clusters > 1 else [-1]
        return [
            {"heads": some, "lines": [(self._labels[f], [entry(c, f) for c in some]) for f in self._features]}
            for some in map(np.ndarray.tolist, np.array_split(heads, -(-len(heads) // _CLUSTERS_A_TABLE)))
        ]


def _with_overall(weights: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """(k + 1, f) means and standard deviations, with those of all clusters together last."""
    with np.errstate(all="ignore"):  # a stretched tail may have no variance
        centre = weights @ means
        total = weights @ (variances + (means - centre) ** 2)
    return np.vstack([means, centre]), np.sqrt(np.vstack([variances, total]))
