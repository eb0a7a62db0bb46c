"""Finds the last row of a spreadsheet if it holds totals, which would be one huge outlier."""

import csv
import math
import re

from terafit.learner.data.formats.csv.tokeniser import Dialect
from terafit.learner.data.formats.lines import Lines
from terafit.learner.data.tables import values

_MIN_ROWS = 5
"""Among fewer rows, one may well be the sum of the others by chance."""
_TOLERANCE = 1e-3
"""A spreadsheet sums exact values, and saves rounded ones."""


def find_totals(lines: Lines, dialect: Dialect, *, is_all: bool) -> int | None:
    """Returns the offset of a last row of totals. Unless the lines are all the file's rows, it must say "Total"."""
    if not lines.final:
        return None
    text, delimiter = lines.tobytes(), re.escape(bytes([dialect.delimiter]))
    begin = text.rstrip(b"\r\n " + bytes([dialect.delimiter])).rfind(b"\n") + 1
    last = text[begin:]
    named = re.match(rb'(?i)[" %b]*(grand |sub)?(totals?|sum):?[" ]*%b' % (delimiter, delimiter), last)
    first_cell = named or (is_all and re.match(rb"[^\d%b]*%b(?=[^A-Za-z]*$)" % (delimiter, delimiter), last))
    if not first_cell or last.count(b'"') % 2:  # With an odd quote, the line closes a multi-line cell.
        return None
    # If an earlier row starts with the same word, it is an ordinary value of the first column.
    if text.startswith(first_cell[0]) != (begin == 0) or text.count(b"\n" + first_cell[0]) > 1:
        return None
    return begin if named or _ends_in_sums(text, chr(dialect.delimiter)) else None


def _ends_in_sums(text: bytes, delimiter: str) -> bool:
    """Returns whether each number in the last row is its column's sum, and one is greater than all of its terms."""
    try:
        lines = text.decode(errors="replace").splitlines()
        *rows, last = (row for row in csv.reader(lines, delimiter=delimiter) if any(row))
    except (csv.Error, ValueError):
        return False
    decimal, exceeds = "," if delimiter == ";" else ".", False
    for index, cell in enumerate(last if len(rows) >= _MIN_ROWS else ()):
        if math.isfinite(total := values.number(cell, decimal)):
            numbers = (values.number(row[index], decimal) for row in rows if index < len(row))
            terms = list(filter(math.isfinite, numbers))
            if not math.isclose(sum(terms), total, rel_tol=_TOLERANCE):
                return False
            exceeds |= abs(total) > max(map(abs, terms), default=0) * (1 + _TOLERANCE)
    return exceeds
