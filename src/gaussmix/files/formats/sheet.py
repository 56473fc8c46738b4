"""One sheet of a workbook: xlsx, xlsm, xlsb, xls or ods."""

import re
import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from gaussmix.errors import Note, require_memory
from gaussmix.files.grid import HEAD_RECORDS, Grid
from gaussmix.files.numbers import is_number
from gaussmix.files.records import SIGN, Record, quoted
from gaussmix.files.table import BATCH_CELLS, Batch

# The library keeps every cell of the rectangle around the filled ones, at 32 bytes each.
MAX_SPARSE_CELLS = 1 << 23
_SPARSE = 20  # cells of that rectangle for each filled one
_CELL_BYTES = 32
_FILLED_CELL = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,10})"[^>/]*+>\s*<[^/]')


class SheetTable(Grid):
    place = "row"

    def _open(self) -> None:
        source, dialect, self._members = self._source, self.dialect, {}
        try:
            if source.head.startswith(b"PK"):
                self._members = self._verified_members()
            self._workbook = CalamineWorkbook.from_filelike(source.random_access())
            self._sheet = self._choose(dialect.sheet)
        except (CalamineError, ElementTree.ParseError) as error:
            raise ValueError(
                f"{self.label} is not a workbook that can be read ({error}). "
                "Unpack it if it is an archive of several files, or save it again as xlsx or CSV."
            ) from None
        del self._workbook
        source.close()  # the sheet is in memory
        filled = (row for row, _ in self._records() if any(row.cells) and not dialect.skips(row.line))
        self._begin(self._lay_out(list(islice(filled, HEAD_RECORDS))))

    def _verified_members(self) -> dict[str, str]:
        """Check the archive's sums, and return where an xlsx file keeps each sheet."""
        with self._source.unpacking(), zipfile.ZipFile(self._source.random_access()) as archive:
            size = max((member.file_size for member in archive.infolist()), default=0)
            require_memory(size, f"Unpacking {self.label}", "Save the sheet as CSV.")
            if broken := archive.testzip():
                raise zipfile.BadZipFile(f"{quoted(broken)} fails its checksum")
            parts = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
            if not set(parts) <= set(archive.namelist()):
                return {}
            book, links = (ElementTree.fromstring(archive.read(part)) for part in parts)
            targets = {link.get("Id"): "xl/" + re.sub("^/?xl/", "", link.get("Target", "")) for link in links}
            return {
                sheet.get("name", ""): targets[value]
                for sheet in book.iterfind(".//{*}sheet")
                for key, value in sheet.items()
                if key.endswith("}id") and targets.get(value) in archive.namelist()
            }

    def _load(self, name: str) -> CalamineSheet:
        """Refuse a sheet whose stray cell would have the library fill the memory with empty ones."""
        if name in self._members:
            with self._source.unpacking(), zipfile.ZipFile(self._source.random_access()) as archive:
                filled, area, corner = _extent(archive.open(self._members[name]))
            if area > max(MAX_SPARSE_CELLS, _SPARSE * filled):
                raise ValueError(
                    f"{self.label}, sheet {quoted(name)} reaches to {corner}, though only {filled:,} cells are "
                    "filled. Delete the stray cells far from the table."
                )
            require_memory(_CELL_BYTES * area, f"Sheet {quoted(name)} of {self.label}", "Save it as CSV.")
        return self._workbook.get_sheet_by_name(name)

    def _choose(self, wanted: str | None) -> CalamineSheet:
        workbook = self._workbook
        names = workbook.sheet_names
        if wanted is not None:
            if wanted not in names:
                raise ValueError(
                    f"{self.label} has no sheet {wanted!r}. It has {', '.join(map(quoted, names))}."
                )
            return self._load(wanted)
        visible = [
            sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible
        ]
        sheets = (sheet for sheet in map(self._load, visible) if sheet.height)
        if (first := next(sheets, None)) is None:
            raise ValueError(f"{self.label} has no rows: every visible sheet is empty.")
        sheet = next(filter(_is_table, chain([first], sheets)), first)
        if others := [quoted(name) for name in names if name != sheet.name]:
            text = f"Read sheet {quoted(sheet.name)}, not {' or '.join(others)}."
            self.notes.append(Note(text, "Choose another with {sheet}."))
        return sheet

    def _records(self) -> Iterator[tuple[Record, list[Any]]]:
        """Yield each row as text, and as it is stored."""
        if self._sheet.start is not None:
            # The library pads with the empty rows above the table, but not with the columns to its left.
            for line, row in enumerate(self._sheet.iter_rows(), 1):
                cells: list[Any] = row if row.count("") == len(row) else list(map(_as_text, row))
                yield Record(line, line, cells, SIGN.match(cells[0]) is not None), row

    def _read(self) -> Iterator[Batch]:
        records = self._records()
        while some := list(islice(records, BATCH_CELLS // 8 // len(self.kinds) + 1)):
            batch, first = self._batch_of(record for record, _ in some), some[0][0].line
            rows = [some[line - first][1] for line in batch.places.tolist()]
            for j in batch.columns:
                numbers = [float(row[j]) if type(row[j]) in (float, int) else None for row in rows]
                batch.typed[j] = pa.chunked_array([numbers], pa.float64())
            yield batch


def _extent(xml: Any) -> tuple[int, int, str]:
    """Count a sheet's filled cells and the rectangle around them, and name its far corner."""
    filled, rest, columns, rows = 0, b"", set[bytes](), set[int]()
    while more := xml.read(1 << 20):
        # A cell that straddles two blocks is counted twice, rather than not at all.
        found, rest = _FILLED_CELL.findall(rest + more), more[-200:]
        if found:
            letters, numbers = zip(*found, strict=True)
            filled, lines = filled + len(found), list(map(int, set(numbers)))
            columns.update(letters)
            rows.update((min(lines), max(lines)))
    if not filled:
        return 0, 0, ""
    places = {sum((c - 64) * 26**power for power, c in enumerate(name[::-1])): name for name in columns}
    area = (max(places) - min(places) + 1) * (max(rows) - min(rows) + 1)
    return filled, area, f"{places[max(places)].decode()}{max(rows)}"


def _as_text(value: object) -> str:
    """A float's shortest spelling reads back as the same float."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _is_table(sheet: CalamineSheet) -> bool:
    """As opposed to a cover sheet, or one of notes."""
    rows = islice(sheet.iter_rows(), HEAD_RECORDS)
    return sum(any(is_number(_as_text(value)) for value in row) for row in rows) >= 3
