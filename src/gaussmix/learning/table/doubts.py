"""Text that was probably meant as something else than it is taken for."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.data.levels import lookalikes
from gaussmix.errors import Note
from gaussmix.files.numbers import PLAIN_NUMBER
from gaussmix.learning.table import dates
from gaussmix.learning.table.columns import TableColumn, is_text
from gaussmix.learning.table.frames import Cells, plain_type

_DATE = r"^(\d{4}([-/.]\d\d?){2}|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ](\d\d|\d{4}))($|[ T]\d)"
# So few numbers may well be the codes of categories.
_FEW_CODES = 10


def doubts(name: str, cells: Cells, column: TableColumn | None) -> Iterator[Note]:
    """``column`` is what the cells were taken for, or None if they were left out."""
    if not is_text(plain_type(cells.type)) or (column and column.is_numeric):
        return
    distinct = pc.unique(cells.cast(pa.string())).drop_null()

    def share(pattern: str) -> float:
        return float(pc.mean(pc.match_substring_regex(distinct, pattern)).as_py() or 0)

    if share(_DATE) > 0.5 and len(dates.layouts_of(distinct)) != 1:
        text = f"Column {name!r} is not read as dates, since {dates.flaw(distinct)}."
        yield Note(text, "Write them as 2024-01-31.", code="not dates")
    elif len(distinct) > _FEW_CODES and share(PLAIN_NUMBER) == 1 and not share(r"^0\d"):
        text = f"Column {name!r} holds numbers that are stored as text, so they are not taken for amounts."
        yield Note(text, "If they are, give it the kind 'rounded' in {kinds}.", code="numbers as text")
    elif column:
        yield from lookalikes(column.levels, f"column {name!r}")
