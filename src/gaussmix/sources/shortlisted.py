"""Rows that meet only the few components that matter to them, as in truncated variational EM."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce
from operator import add

import numpy as np

from gaussmix.backends.native import NativeBackend
from gaussmix.backends.shortlists import FEWEST_NEAREST, Shortlists, affordable
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.sources.base import Block, Source, Sum
from gaussmix.stats import Components, Request, Stats

# A pass of fewer multiply-adds takes a few milliseconds, and the step's other costs are then as large.
_LEAST_WORK = 2e8
# The lists of all rows hold at most so many pairs, of 4 bytes. One slab's hold so many, and a pass adds 8 bytes each.
_MOST_PAIRS, _SLAB_PAIRS = 2**27, 2**24
# Rows are listed a slab at a time. A slab may have to be copied, and is read out of order.
_SLAB_ROWS, _SLAB_CELLS = 2**17, 2**23
# So many rows tell one slab from another.
_MARKING_ROWS = 64


def shortlisted(source: Source, components: Components, form: Form) -> Source:
    """The source itself, unless lists could pay under such a model, were its components far enough apart."""
    (m, k, d), survey, backend = components.means.shape, source.survey, getattr(source, "backend", None)
    if (
        form.pass_work(survey.length, d, k) >= _LEAST_WORK
        and m == 1
        and form is not Form.TIED
        and min(affordable(survey.length, k, d, form, False), _MOST_PAIRS / survey.length) > FEWEST_NEAREST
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
        return self.reduce(partial(self._summed, self._listing if due else self._listed, request))

    @staticmethod
    def _summed(each: Callable[[RowBlock, int, Request], Stats], request: Request, block: Block) -> Stats:
        return reduce(add, (each(rows, mark, request) for rows, mark in _slabs(block)))

    def _listing(self, rows: RowBlock, mark: int, request: Request) -> Stats:
        most = min(_MOST_PAIRS / self.survey.length, _SLAB_PAIRS / max(len(rows), 1))
        if (found := self.backend.shortlist(rows, request, most)) is None:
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
