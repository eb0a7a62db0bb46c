"""Dialect detection for delimited text, from the first rows of a file.

Of the 27 ways to save one table in the tests, `csv.Sniffer` misreads 3 and DuckDB 2.0 misreads 4. CleverCSV 0.8
finds every delimiter, but takes 170 ms to import, and does not find a header below a title.
"""

import math
from collections import Counter
from collections.abc import Collection
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from terafit.learner.data.formats.csv import escapes
from terafit.learner.data.formats.csv.tokeniser import NO_ESCAPE, NO_QUOTE, Dialect, find_rows, tokenise
from terafit.learner.data.formats.lines import Lines, read_head
from terafit.learner.data.parsing.characters import BACKSLASH, DOUBLE_QUOTE, SPACE
from terafit.learner.data.schema.names import normalise_name
from terafit.learner.data.storage import FileInfo
from terafit.learner.data.tables import values
from terafit.learner.errors import OptionError

_HEAD_ROWS = 40
_DELIMITERS = "\t;,|\x01"
"""The candidates, with Hive's last. A tie goes to the earlier one, because numbers may contain commas."""
_UNQUOTED = b"\t\x01"
"""The delimiters of files in which quotes are text, unless the file shows otherwise."""
_ALIASES = {
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
    "whitespace": " ",
    "\\x01": "\x01",
    "\\001": "\x01",
    "none": "",
}
_ESCAPES = {"\\": BACKSLASH, "backslash": BACKSLASH, '"': NO_ESCAPE, "none": NO_ESCAPE}


class Row:
    """One of a file's first rows under a candidate dialect. Its cells are parsed on demand."""

    def __init__(self, text: bytes, begin: int, width: int, dialect: Dialect) -> None:
        self.text, self.begin, self.width, self.dialect = text, begin, width, dialect

    @property
    def end(self) -> int:
        return self.begin + find_rows(Lines.of(self.text).text, len(self.text), *self.dialect, 0)[0]

    @cached_property
    def cells(self) -> list[str]:
        padded = Lines.of(self.text).text
        text, begins, ends, rows = tokenise(padded, len(self.text), self.dialect, max(self.width, 0)).cells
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


def _tokenise_head(head: Lines, dialect: Dialect) -> tuple[Any, Any]:
    """Returns where the rows begin, and their widths. Asking for no cells leaves the text as it is."""
    return tokenise(head.text, head.size, dialect, 0)[1:]


def head_rows(head: Lines, dialect: Dialect) -> list[Row]:
    begins, widths = _tokenise_head(head, dialect)
    edges = begins[: _HEAD_ROWS + 1].tolist()
    return [
        Row(head.text[begin:end].tobytes(), head.position + begin, int(width), dialect)
        for begin, end, width in zip(edges, edges[1:], widths, strict=False)
    ]


def usual_width(rows: list[Row]) -> int:
    widths = Counter(row.width for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _character(flag: str, text: str) -> str:
    text = _ALIASES.get(text.lower(), text)
    if len(text.encode()) > 1 or text in ("\n", "\r") or text.isalnum() or not (text or flag == "--quote"):
        other = "none" if flag == "--quote" else "tab"
        raise OptionError(f"{flag} takes one ASCII punctuation mark, or {other}; not {text!r}")
    return text


def given_escape(options: dict[str, Any]) -> int | None:
    if (text := options.get("escape")) is not None and text not in _ESCAPES:
        raise OptionError(f"--escape takes backslash or none, not {text!r}")
    return None if text is None else _ESCAPES[text]


def with_shown_escape(head: Lines, dialect: Dialect) -> tuple[Dialect, bool]:
    """Detects the escape from a file's first lines. Returns the updated dialect, and whether the escape is settled."""
    if dialect.quote == NO_QUOTE or not escapes.escape_matters(head, dialect):
        return dialect, head.final
    escape = escapes.shown_escape([head], dialect)
    return (dialect, head.final) if escape is None else (dialect._replace(escape=escape), True)


def choose_dialect(
    head: Lines, usual: str, options: dict[str, Any], known: Collection[str], spaces: bool
) -> Dialect:
    """Returns the dialect that shows the most `known` column names, or else gives rows the most even width.

    With `spaces`, a table that no other delimiter suits may be delimited by spaces. The escape is left to each file.
    """
    given = _character("--delimiter", options["delimiter"]) if "delimiter" in options else ""
    text, dialects = head.tobytes(), []
    for delimiter in (given or usual + _DELIMITERS + " " * spaces).encode():
        quote = _character("--quote", options.get("quote", '"'))
        dialect = Dialect(delimiter, ord(quote) if quote else NO_QUOTE)
        if delimiter in _UNQUOTED and "quote" not in options:
            plain = dialect._replace(quote=NO_QUOTE)
            dialect = dialect if DOUBLE_QUOTE in text and _looks_quoted(head_rows(head, plain)) else plain
        if delimiter == SPACE:
            forced = options.get("delimiter", "").lower() == "whitespace"
            dialect = dialect._replace(aligned=forced or _is_aligned(head, dialect, by_default=not given))
        if dialect.quote != delimiter:
            dialects.append(dialect)
    if not dialects:
        raise OptionError("--delimiter and --quote must differ")

    def fit(dialect: Dialect) -> tuple[int, float]:
        if dialect.delimiter not in text:
            return 0, 0
        rows = head_rows(head, with_shown_escape(head, dialect)[0])
        width = usual_width(rows)
        even = sum(row.width == width > 1 for row in rows) / max(len(rows), 1)
        naming = [row for row in rows if known and row.matches(known)]
        if naming and all(row.width == 1 for row in naming):  # A table of one column.
            return 0, 0
        matches = max((row.matches(known) for row in naming), default=0)
        if dialect.delimiter != SPACE:
            return matches, even if even >= 0.5 else 0
        # Cells of any table may hold spaces, so these lose to another delimiter that shows as many names.
        matches = max((row.matches(known) for row in naming if 0 <= width - row.width <= 1), default=0)
        # A first row of one word may head a column of phrases, so the table must then show both signs.
        is_table = even >= 0.5 and bool(matches) + _has_columns(rows, width) > (rows[0].width == 1)
        return (matches, 0.1) if is_table else (0, 0)

    best = max(dialects[1:] or dialects, key=fit)
    return best if any(fit(best)) else dialects[0]


def looks_delimited(file: FileInfo, encoding: str) -> bool:
    """Returns whether a file whose name shows no format starts like a table of several rows and columns."""
    head = read_head(file, encoding)
    if head.tobytes().lstrip().startswith((b"{", b"[")):
        return False
    rows = head_rows(head, with_shown_escape(head, choose_dialect(head, ",", {}, (), spaces=True))[0])
    width = usual_width(rows)
    return width > 1 and sum(row.width == width for row in rows) >= max(0.8 * len(rows) - 1, 2)


def _is_aligned(head: Lines, dialect: Dialect, by_default: bool) -> bool:
    """Returns whether a run of spaces is one delimiter, as in aligned columns, and not several around empty cells."""
    dialect = with_shown_escape(head, dialect)[0]
    single, runs = (_tokenise_head(head, dialect._replace(aligned=aligned))[1] for aligned in (False, True))
    if np.array_equal(single, runs):
        return by_default
    even_single, even_runs = (np.unique(w, return_counts=True)[1].max(initial=0) for w in (single, runs))
    return bool(even_runs >= even_single)


def _has_columns(rows: list[Row], width: int) -> bool:
    """Returns whether rows that were split at spaces have runs of them, quoted cells or a column of numbers."""
    table = [row for row in rows if row.width == width]
    body = table[1:] or table
    if all(b'" "' in row.text or b"  " in row.text for row in body):
        return True
    columns = zip(*(row.cells for row in body), strict=True)
    return any(all(values.number(cell) != math.inf for cell in cells) for cells in columns)


def _looks_quoted(rows: list[Row]) -> bool:
    """Returns whether rows that were split without regard to quotes have their first row, or a column, in quotes."""
    width = usual_width(rows)
    table = [row.cells for row in rows if row.width == width]
    columns = islice(zip(*table[1:], strict=True), width if len(table) > 2 else 0)
    filled = (
        [cell for cell in cells if cell] for cells in (*(r.cells for r in rows[:1]), *table[:1], *columns)
    )
    return any(len(cells) > 1 and all(cell[0] == cell[-1] == '"' for cell in cells) for cells in filled)
