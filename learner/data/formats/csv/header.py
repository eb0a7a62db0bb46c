"""Finds a file's header among its first rows, and tells whether the rows below it start with row names."""

import re
from collections.abc import Callable, Collection, Iterator

import numpy as np

from terafit.learner.data.formats.csv.dialects import Row, usual_width
from terafit.learner.data.formats.lines import NOT_UTF8
from terafit.learner.data.parsing.characters import COMMA
from terafit.learner.data.tables import values
from terafit.learner.errors import DataError


def find_header(rows: list[Row], known: Collection[str], locate: Callable[[int], str]) -> tuple[Row, bool]:
    """Returns the row with the most known names, or else the first full row of the table's usual width.

    It also returns whether the rows below start with a row name, for which R's header has no cell.
    """
    width = usual_width(rows)
    header = rows[0]
    if not (known and header.matches(known) == len(known) and header.width == width and header.full):
        header = max(rows, key=lambda row: (row.matches(known), row.width == width, row.full))
    index = rows.index(header)
    could_be_data = index and width > 2 and not header.matches(known)
    if could_be_data and any(data_in_header(header, rows[index + 1 :])):
        index -= _has_row_names(rows[index - 1], rows[index:])
        header = rows[index]
    for row in rows[:index]:
        if row.width == header.width > 1 and row.full:
            raise DataError(
                f"{locate(row.begin)}: a row of data stands above the header: skip the lines above the header "
                "with --skip-rows, or add --no-header if the file has none"
            )
    if "\ufffd" in "".join(header.cells):
        raise DataError(f"{locate(header.begin)}: {NOT_UTF8}")
    return header, header.width != width and _has_row_names(header, rows[index + 1 :])


def _has_row_names(header: Row, below: list[Row]) -> bool:
    """Returns whether the rows have one cell more than the header, and nothing but row names explains that."""
    if usual_width(below) != header.width + 1 or not header.full:
        return False
    rows = [row for row in below if row.width == header.width + 1]
    names = {row.cells[0] for row in rows} - {""}
    if len(names) < len(rows) or not any(row.cells[-1] for row in rows):  # Lines may end in a delimiter.
        return False
    if all(row.text[0] == header.dialect.quote for row in (header, *rows)):
        return True
    if all(re.fullmatch(r"-?\d*\.\d+", name) for name in names):  # A title is more likely missing.
        return False
    # Above aligned row names the header is blank. Otherwise the first cell is a name such as Ann Lee.
    if header.dialect.aligned and b"  " in header.text.strip() and not header.text[:1].isspace():
        return False
    # An unquoted cell may have been cut in two in every row: at a decimal comma, or between a date and a time.
    if header.dialect.delimiter == COMMA:
        return len(rows) > 2 and any(re.search(rb"\d\.\d", row.text) for row in rows)
    timed = all(re.search(rb"\d +\d\d?:\d\d", row.text) for row in rows) and header.dialect.aligned
    return not timed and (len(rows) > 2 or names <= {"0", "1", "2"})


def data_in_header(header: Row, below: list[Row]) -> Iterator[str]:
    """Yields the header's cells that look like values: numbers, dates, prose, or what their column repeats."""
    rows = [row.cells for row in below if row.width == header.width and row.cells != header.cells]
    for index, cell in enumerate(header.cells):
        if cell and (
            re.fullmatch(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", cell)
            or np.isfinite(values.days(cell))
            or any(row[index] == cell for row in rows)
            or (len(cell.split()) > 8 and all(len(row[index].split()) > 2 for row in rows[:3]))
        ):
            yield cell
