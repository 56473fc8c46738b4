"""Weka's ARFF: declarations of the columns, then rows of text."""

import re
from itertools import islice

from gaussmix.files.formats.text import MAX_PREAMBLE, TextTable
from gaussmix.files.layout import GridLayout
from gaussmix.files.records import SPACES, Splitter, quoted
from gaussmix.files.table import Kind

_ATTRIBUTE = re.compile(r"""(?i)@attribute\s+(?:(['"])((?:\\.|(?!\1)[^\\])*)\1|([^\s{]+))\s*(\S*)""")
_NUMERIC = re.compile("(?i)numeric|real|integer")


class ArffTable(TextTable):
    def _read_head(self) -> None:
        lines, names, kinds = self._look_ahead(), [], []
        start = comments = 0
        for number, line in lines:
            text = line.strip()
            if text.lower().startswith("@data"):
                start = number + 1
                break
            if found := _ATTRIBUTE.match(text):
                if found[4].lower() == "relational":
                    raise ValueError(
                        f"{self.label}, line {number} nests a table in a column. Flatten it first."
                    )
                names.append(found[3] or re.sub(r"\\(.)", r"\1", found[2]))
                kinds.append(Kind.NUMERIC if _NUMERIC.match(found[4]) else Kind.OTHER)
            elif (comments := comments + 1) > MAX_PREAMBLE:
                break
        if not (start and names):
            raise ValueError(
                f"{self.label} begins as ARFF does, but lacks @attribute or @data. Export it again."
            )
        rows = [line for _, line in islice(lines, MAX_PREAMBLE) if not line.lstrip().startswith("%")]
        if rows and rows[0].lstrip().startswith("{"):
            raise ValueError(
                f"{self.label} has sparse rows, such as {quoted(rows[0].strip())}. Save it as CSV."
            )
        has_commas = len(names) == 1 or any("," in row for row in rows)
        quote = re.search("""(?m)(?:^|[, \t])(['"])""", "".join(rows))
        delimiter = self.dialect.delimiter or ("," if has_commas else SPACES)
        self._splitter = Splitter(delimiter, quote[1] if quote else "'", "\\")
        numeric = [j for j, kind in enumerate(kinds) if kind is Kind.NUMERIC]
        self._begin(GridLayout(tuple(names), 0, len(names), start, numeric, []), kinds)
