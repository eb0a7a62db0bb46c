"""Dialect and header detection for delimited text, from the first rows of a file.

Of the 27 ways to save one table in the tests, `csv.Sniffer` misreads 3 and DuckDB 2.0 misreads 4. CleverCSV 0.8
finds every delimiter, but takes 170 ms to import, and does not find a header below a title.
"""

import codecs
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from terafit.learner.data.formats.csv.tokeniser import NO_QUOTE, Dialect, find_rows, tokenise
from terafit.learner.data.formats.lines import NOT_UTF8, Lines, locate_line
from terafit.learner.data.schema.names import normalise_name
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.tables import values
from terafit.learner.errors import DataError, OptionError

_HEAD_ROWS = 40
_DELIMITERS = "\t;,|\x01"
"""The candidates, with Hive's last. A tie goes to the earlier one, because numbers may contain commas."""
_ALIASES = {"tab": "\t", "\\t": "\t", "space": " ", "\\x01": "\x01", "\\001": "\x01", "none": ""}


class Row:
    """One of a file's first rows under a candidate dialect. Its cells are parsed on demand."""

    def __init__(self, text: bytes, begin: int, next_begin: int, width: int, dialect: Dialect) -> None:
        self.begin, self.width = begin, width
        self.text, self._dialect = text[begin:next_begin], dialect

    @property
    def end(self) -> int:
        return self.begin + find_rows(Lines.of(self.text).text, len(self.text), *self._dialect, 0)[0]

    @cached_property
    def cells(self) -> list[str]:
        padded = Lines.of(self.text).text
        text, begins, ends, rows = tokenise(padded, len(self.text), self._dialect, max(self.width, 0)).cells
        spans = zip(begins[:, 0].tolist(), ends[:, 0].tolist(), strict=True) if rows else ()
        line = text.tobytes()
        return [line[begin:end].decode(errors="replace").strip() for begin, end in spans]

    def matches(self, names: Collection[str]) -> int:
        """Counts the given column names that occur among the cells."""
        return len({normalise_name(cell) for cell in self.cells}.intersection(names))

    @property
    def full(self) -> bool:
        """Returns whether most cells are filled. Spreadsheets pad a title row with empty cells."""
        return 2 * sum(map(bool, self.cells)) > self.width


def first_row_at(head: bytes) -> int:
    return len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0


def head_rows(head: bytes, dialect: Dialect) -> list[Row]:
    start = first_row_at(head)
    _, begins, widths = tokenise(Lines.of(head[start:]).text, len(head) - start, dialect, 0)
    edges = (begins[: _HEAD_ROWS + 1] + start).tolist()
    return [Row(head, edges[i], edges[i + 1], int(widths[i]), dialect) for i in range(len(edges) - 1)]


def usual_width(rows: list[Row]) -> int:
    widths = Counter(row.width for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _character(flag: str, text: str) -> str:
    text = _ALIASES.get(text.lower(), text)
    if len(text.encode()) > 1 or text in ("\n", "\r") or text.isalnum() or not (text or flag == "--quote"):
        other = "none" if flag == "--quote" else "tab"
        raise OptionError(f"{flag} takes one ASCII punctuation mark, or {other}; not {text!r}")
    return text


def choose_dialect(head: bytes, usual: str, options: dict[str, Any], known: Collection[str]) -> Dialect:
    """Returns the dialect that shows the most `known` column names, or else gives rows the most even width."""
    given = _character("--delimiter", options["delimiter"]) if "delimiter" in options else ""
    dialects = []
    for delimiter in given or (usual + _DELIMITERS):
        quote = _character("--quote", options.get("quote", "none" if delimiter in "\t\x01" else '"'))
        if quote != delimiter:
            dialects.append(Dialect(ord(delimiter), ord(quote) if quote else NO_QUOTE))
    if not dialects:
        raise OptionError("--delimiter and --quote must differ")

    def fit(dialect: Dialect) -> tuple[int, float]:
        if dialect.delimiter not in head:
            return 0, 0
        rows = head_rows(head, dialect)
        width = usual_width(rows)
        even = sum(row.width == width > 1 for row in rows) / max(len(rows), 1)
        naming = [row for row in rows if known and row.matches(known)]
        if naming and all(row.width == 1 for row in naming):  # A table of one column.
            return 0, 0
        return max((row.matches(known) for row in naming), default=0), even if even >= 0.5 else 0

    best = max(dialects[1:] or dialects, key=fit)
    return best if any(fit(best)) else dialects[0]


def find_header(file: FileInfo, rows: list[Row], known: Collection[str]) -> Row:
    """Returns the row with the most known names, or else the first full row of the table's usual width."""
    width = usual_width(rows)
    header = rows[0]
    if not (known and header.matches(known) == len(known) and header.width == width and header.full):
        header = max(rows, key=lambda row: (row.matches(known), row.width == width, row.full))
    for row in rows[: rows.index(header)]:
        if row.width == header.width > 1 and row.full:
            raise DataError(
                f"{locate_line(file, row.begin)}: a row of data stands above the header: remove it, "
                "or add --no-header if the file has none"
            )
    if "\ufffd" in "".join(header.cells):
        raise DataError(f"{locate_line(file, header.begin)}: {NOT_UTF8}")
    return header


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


def looks_quoted(rows: list[Row]) -> bool:
    """Returns whether the first row or a whole column is in quotes, for a dialect that has no quote."""
    width = usual_width(rows)
    table = [row.cells for row in rows if row.width == width]
    columns = islice(zip(*table[1:], strict=True), width if len(table) > 2 else 0)
    filled = ([cell for cell in cells if cell] for cells in (*table[:1], *columns))
    return any(len(cells) > 1 and all(cell[0] == cell[-1] == '"' for cell in cells) for cells in filled)
