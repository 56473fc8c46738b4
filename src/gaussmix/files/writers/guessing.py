"""Whether a carried column of text may be written as numbers: only if that loses nothing."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.files.numbers import Cells, count

_GAPS = pa.array(["", "NA", "N/A", "NaN", "nan", "null", "NULL"])
# Readers of JSON hold integers as float64, which has 15 sure digits.
_WHOLE = "^(?:0|-?[1-9][0-9]{0,14})$"
# As programs print: no plus, no leading zero, and a sign on the exponent. 007, +4412 and 12E3 are codes.
_PRINTED = r"^-?(?:(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?|[1-9](?:\.[0-9]+)?[eE][-+][0-9]{1,2})$"
_PADDED = r"\.[0-9]+0$"
_SURE_DIGITS = 15


@dataclass
class Guess:
    """What all the cells seen so far have in common."""

    filled: bool = False
    whole: bool = True
    printed: bool = True
    padded: bool = False
    places: frozenset[int] = frozenset()

    @property
    def numeric(self) -> bool:
        # Zeros that fill every cell to one length are a format. In 1.10 beside 1.9 they are a meaning.
        return self.printed and not (self.padded and len(self.places) > 1)

    def see(self, cells: Cells) -> None:
        if not self.numeric or not len(cells := without_gaps(cells).drop_null()):
            return
        self.filled = True
        self.whole = self.whole and count(cells, _WHOLE) == len(cells)
        if self.whole:
            self.places |= {0}
            return
        self.printed = count(cells, _PRINTED) == len(cells) and _fit_float64(cells)
        self.padded |= count(cells.filter(pc.ends_with(cells, "0")), _PADDED) > 0
        point, exponent = (pc.find_substring(cells, mark).to_numpy() for mark in ".e")
        end = np.where(exponent < 0, pc.binary_length(cells).to_numpy(), exponent)
        self.places |= set(np.unique(np.where(point < 0, 0, end - point - 1)).tolist())

    def converted(self, cells: Cells) -> Cells:
        if not (self.filled and self.numeric):
            return cells
        return without_gaps(cells).cast(pa.int64() if self.whole else pa.float64())


def without_gaps(cells: Cells) -> Cells:
    return pc.if_else(pc.is_in(cells, _GAPS), pa.scalar(None, pa.string()), cells)


def has_few_digits(numbers: Cells) -> bool:
    """Whether integers or decimals survive as float64, in programs that show 15 digits and zeros after them."""
    digits = pc.replace_substring_regex(numbers.cast(pa.string()), r"^[-0.]+|\.0*$|E.*", "")
    digits = pc.replace_substring(pc.replace_substring_regex(digits, r"(\..*?)0+$", r"\1"), ".", "")
    return (pc.max(pc.binary_length(digits)).as_py() or 0) <= _SURE_DIGITS


def _fit_float64(cells: Cells) -> bool:
    """Whether each cell is what its nearest float64 prints as, to that many digits."""
    long = cells.filter(pc.greater(pc.binary_length(cells), _SURE_DIGITS + 1))
    # Nearly all long numbers are a float's shortest spelling, which Arrow can check at once.
    odd = long.filter(pc.not_equal(long, long.cast(pa.float64()).cast(pa.string())))
    digits = pc.ascii_trim(pc.replace_substring_regex(odd, "[eE].*|[-.]", ""), "0")
    return all(
        f"{abs(float(cell)):.{max(len(typed) - 1, 0)}e}".replace(".", "").startswith(typed)
        for cell, typed in zip(odd.to_pylist(), digits.to_pylist(), strict=True)
    )
