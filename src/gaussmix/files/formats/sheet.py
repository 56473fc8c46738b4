"""One sheet of a workbook: xlsx, xlsm, xlsb, xls or ods."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from gaussmix.files.dialect import Dialect
from gaussmix.files.grid import HEAD_RECORDS, Grid
from gaussmix.files.layout import Record, quoted
from gaussmix.files.numbers import is_number
from gaussmix.files.table import BATCH_CELLS, Batch


class SheetTable(Grid):
    place = "row"

    def __init__(self, file: IO[bytes], label: str, dialect: Dialect) -> None:
        super().__init__(label, dialect)
        try:
            self._sheet = self._choose(CalamineWorkbook.from_filelike(file), dialect.sheet)
        except CalamineError as error:
            raise ValueError(
                f"{label} is not a workbook that can be read ({error}). "
                "Unpack it if it is an archive, or save it again as xlsx or CSV."
            ) from None
        filled = (r for r in self._records() if any(r.cells) and not dialect.skips(r.line))
        self._begin(list(islice(filled, HEAD_RECORDS)))

    def close(self) -> None:
        """The sheet is in memory, and its file is already closed."""

    def _choose(self, workbook: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
        names = workbook.sheet_names
        if wanted is not None:
            if wanted not in names:
                raise ValueError(
                    f"{self.label} has no sheet {wanted!r}. It has {', '.join(map(quoted, names))}."
                )
            return workbook.get_sheet_by_name(wanted)
        visible = [
            sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
        ]
        sheets = (sheet for sheet in map(workbook.get_sheet_by_name, visible) if sheet.height)
        if (first := next(sheets, None)) is None:
            raise ValueError(f"{self.label} has no rows: every visible sheet is empty.")
        sheet = next(filter(_is_table, chain([first], sheets)), first)
        if others := [quoted(name) for name in names if name != sheet.name]:
            self.notes.append(f"Read sheet {quoted(sheet.name)}; --sheet picks {' or '.join(others)}.")
        return sheet

    def _records(self) -> Iterator[Record]:
        if self._sheet.start is not None:
            # The library pads with the empty rows above the table, but not with the columns to its left.
            for line, row in enumerate(self._sheet.iter_rows(), 1):
                yield Record(line, [_as_text(value) for value in row])

    def _read(self) -> Iterator[Batch]:
        records = self._records()
        while some := list(islice(records, BATCH_CELLS // 8 // len(self.kinds) + 1)):
            yield self._batch_of(some)


def _as_text(value: object) -> str:
    """A float's shortest spelling reads back as the same float."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _is_table(sheet: CalamineSheet) -> bool:
    """As opposed to a cover sheet, or one of notes."""
    rows = islice(sheet.iter_rows(), HEAD_RECORDS)
    return sum(any(is_number(_as_text(value)) for value in row) for row in rows) >= 3
