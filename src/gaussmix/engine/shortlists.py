"""Rows that meet only the few components that matter to them, as in truncated variational EM."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from gaussmix.backends.native import NativeBackend, Shortlists
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.sources.base import Block, Source, Sum
from gaussmix.stats import Components, Request, Stats

# A row lists every component within so many nats of its best, which keeps fresh sums right to five places.
MARGIN = 15.0
# It also lists its nearest few, however far, as room for them to move. No margin can stand for that: in many
# columns, a step changes a score by hundreds of nats. On image patches 8 keep up with whole passes, and 32 add nothing.
_FEWEST_NEAREST, _MOST_NEAREST = 8, 16
# As shares of a whole pass: lists grow until a listed pass costs the first, and it may not cost the second.
_AIM, _LIMIT = 0.08, 0.5
# Setting out one component's parameters and sums takes as long as so many listed pairs.
_PAIRS_A_COMPONENT = 30
# So many rows show how near the components are. The others may have more, and get this much more room.
_PROBED_ROWS, _SPARE = 192, 1.4
# The kernel ranks roughly, and may list this many times the nearest that were asked for.
_TIES = 1.2
# A pass of fewer multiply-adds takes a few milliseconds, and the step's other costs are then as large.
_LEAST_WORK = 2e8
# The lists of all rows hold at most so many pairs, of 4 bytes. One slab's hold so many, and a pass adds 8 bytes each.
_MOST_PAIRS, _SLAB_PAIRS = 2**27, 2**24
# Rows are listed a slab at a time. A slab may have to be copied, and is read out of order.
_SLAB_ROWS, _SLAB_CELLS = 2**17, 2**23
# So many rows tell one slab from another.
_MARKING_ROWS = 64


def _affordable(n: int, k: int, d: int, form: Form, single: bool, share: float = _LIMIT) -> float:
    """How many components a row may have, for a listed pass to cost this share of a whole one."""
    # Cycles a pair, as measured with 512-bit lanes. A full one that is listed also has its row copied, twice.
    whole = 4 + d / 4 + (d * d / 24 if form is Form.FULL else 0)
    listed = 1.1 * whole + (3 * d + 140 if form is Form.FULL else 1.2 * d + 60)
    return k * (share * whole / (1 + single) / listed - _PAIRS_A_COMPONENT / n)


def listing(
    backend: NativeBackend, rows: RowBlock, request: Request, most: float
) -> tuple[Shortlists, Stats] | None:
    """As ``backend.shortlist``, with up to ``most`` components a row. None too if lists would not pay."""
    components, (n, d) = request.components, rows.values.shape
    sizes = n, components.means.shape[1], d, components.form, rows.values.itemsize == 4
    if not n or (room := min(_affordable(*sizes), most)) < _FEWEST_NEAREST:
        return None
    # The probed rows are drawn, since a fixed step can fall in with the rows' order.
    places = np.arange(n) if rows.weights is None else np.flatnonzero(rows.weights)
    probed = rows[np.random.default_rng(0).choice(places, min(_PROBED_ROWS, len(places)), replace=False)]
    posterior = backend.evaluate(probed, components, posterior=True).posterior
    near = (posterior > math.exp(-MARGIN) * posterior.max(axis=1, keepdims=True)).sum(axis=1)
    nearest = min(max(int(_affordable(*sizes, _AIM)), _FEWEST_NEAREST), _MOST_NEAREST)
    pays = np.maximum(_SPARE * near, _TIES * nearest).sum() < room * len(near)
    return backend.shortlist(rows, request, nearest, MARGIN, room) if pays else None


def shortlisted(source: Source, components: Components, form: Form) -> Source:
    """The source itself, unless lists could pay under such a model, were its components far enough apart."""
    (m, k, d), survey, backend = components.means.shape, source.survey, getattr(source, "backend", None)
    if (
        form.pass_work(survey.length, d, k) >= _LEAST_WORK
        and m == 1
        and form is not Form.TIED
        and min(_affordable(survey.length, k, d, form, False), _MOST_PAIRS / survey.length) > _FEWEST_NEAREST
        and not (components.extras or source.fields or survey.n_missing)
        and isinstance(backend, NativeBackend)
        and source.keeps_order
    ):
        return Shortlisted(source, backend, form)
    return source


class Shortlisted(Source):
    """For one model. The first pass, and the first after ``relist``, is exact and makes lists wherever those pay.

    A pass over lists leaves out the other pairs. Its ``loglik`` is thus a lower bound, which EM raises.
    """

    def __init__(self, whole: Source, backend: NativeBackend, form: Form) -> None:
        self.whole, self.backend, self.form, self.survey = whole, backend, form, whole.survey
        self._lists: dict[int, Shortlists] = {}
        self._due = True

    @property
    def is_exact(self) -> bool:
        return not self._lists

    def relist(self) -> None:
        self._lists, self._due = {}, True

    def forget(self) -> None:
        self._lists, self._due = {}, False

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        return self.whole.reduce(task)

    def summarize(self, request: Request) -> Stats:
        # A start may have another form, whose lists would be of no use to the steps.
        if request.components.form is not self.form:
            return self.whole.summarize(request)
        due, self._due = self._due, False
        if not (due or self._lists):
            return self.whole.summarize(request)
        each = self._listing if due else self._listed
        return self.reduce(lambda block: reduce(add, (each(*slab, request) for slab in _slabs(block))))

    def _listing(self, rows: RowBlock, mark: int, request: Request) -> Stats:
        most = min(_MOST_PAIRS / self.survey.length, _SLAB_PAIRS / max(len(rows), 1))
        if (found := listing(self.backend, rows, request, most)) is None:
            return self.backend.accumulate(rows, request)
        self._lists[mark], stats = found
        return stats

    def _listed(self, rows: RowBlock, mark: int, request: Request) -> Stats:
        if (lists := self._lists.get(mark)) is None:
            return self.backend.accumulate(rows, request)
        return self.backend.accumulate_listed(rows, request, lists)


def _slabs(block: Block) -> Iterator[tuple[RowBlock, int]]:
    """Each has a mark, since chunks need not be cut at the same places in every pass."""
    n, d = block.rows.values.shape
    count = n // min(_SLAB_ROWS, _SLAB_CELLS // d + 1) + 1
    for i in range(count):
        rows = block.rows[(start := i * n // count) : (i + 1) * n // count]
        values = np.ascontiguousarray(rows.values)
        some = values[:: len(values) // _MARKING_ROWS + 1].tobytes()
        yield replace(rows, values=values), hash((block.start + start, len(values), some))
