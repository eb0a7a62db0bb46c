"""Reads a split of delimited text as buffers of whole rows, although quoted cells may hold line breaks.

A row belongs to the split that holds its first byte. To find out whether a split starts inside quotes, both
hypotheses are followed from further back, until they agree or one becomes impossible.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile

import numpy as np

from terafit.learner.data.formats.csv import escapes
from terafit.learner.data.formats.csv.tokeniser import (
    MAX_MULTILINE_ROW,
    NO_QUOTE,
    Dialect,
    find_escapes,
    find_rows,
)
from terafit.learner.data.formats.lines import Lines, locate_line, read_lines
from terafit.learner.data.formats.text_stream import UTF8
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.errors import DataError

_FIRST_LOOK_BACK = 1 << 14
_MAX_ESCAPE_SEARCH = 1 << 28
"""How much of a file's start is searched for its escape. Every worker that needs the answer reads that much."""
_OUTSIDE, _INSIDE = 0, -1


@dataclass
class SplitReader:
    """Reads the rows of one file."""

    file: FileInfo
    dialect: Dialect
    """The dialect of the rows that were last yielded."""
    first_row: int
    """The byte offset of the first row after any header."""
    encoding: str = UTF8
    escape_known: bool = True
    """If it is false, the dialect's escape is replaced by the one that the file shows, as soon as that matters."""

    def read(self, split: Split) -> Iterator[Lines]:
        return self.whole_rows(self._lines(self._row_edge(split.start), self._row_edge(split.end)))

    def whole_rows(self, buffers: Iterable[Lines]) -> Iterator[Lines]:
        """Regroups consecutive lines, which start with a row, so that no row is cut in two."""
        if self.dialect.quote == NO_QUOTE:
            yield from buffers
            return
        rest = None
        for lines in buffers:
            carried = rest.size if rest else 0
            _, unfinished, too_long = self._find_rows(lines, -carried)
            if too_long:
                raise self._unclosed(lines.position + unfinished, f"within {MAX_MULTILINE_ROW >> 20} MiB")
            if rest:
                text = np.concatenate([rest.text[:carried], lines.text])
                input_bytes = rest.input_bytes + lines.input_bytes
                lines = Lines(text, carried + lines.size, rest.position, input_bytes, lines.final)
            whole = carried + unfinished
            rest = lines.after(whole) if whole < lines.size else None
            if whole:
                rest, lines = rest and replace(rest, input_bytes=0), replace(lines, size=whole)
                if not self.escape_known and escapes.escape_matters(lines, self.dialect):
                    self._find_escape(lines)
                yield lines
        if rest:
            raise self._unclosed(rest.position, "before the file ends")

    def _find_rows(self, lines: Lines, row_begin: int) -> tuple[int, int, bool]:
        if not self.escape_known and find_escapes(lines.text, lines.size, self.dialect.quote)[0]:
            self._find_escape(lines)
        return find_rows(lines.text, lines.size, *self.dialect, row_begin)

    def _find_escape(self, lines: Lines) -> None:
        """Sets the dialect's escape to the one that the file's start shows, or else the only one these lines allow."""
        escape = _escape_at_start(self.file, self.dialect, self.first_row, self.encoding)
        if escape is None and len(possible := escapes.possible_escapes(lines, self.dialect)) == 1:
            escape = possible.pop()
        if escape is not None:
            self.dialect, self.escape_known = self.dialect._replace(escape=escape), True

    def _unclosed(self, position: int, limit: str) -> DataError:
        return DataError(
            f"{locate_line(self.file, position, self.encoding)}: a quote opens in this row, and does not close "
            f"{limit}; if quotes are ordinary text in this file, add --quote none"
        )

    def _lines(self, start: int, end: int) -> Generator[Lines, None, None]:
        for lines in (
            read_lines(Split(0, self.file, start, end), encoding=self.encoding) if start < end else ()
        ):
            if lines.position + lines.size > self.first_row:
                yield lines.after(max(self.first_row - lines.position, 0))

    def _row_edge(self, edge: int) -> int:
        """Moves a split's boundary forward, so that the first line at or after it starts a row."""
        is_inner = self.first_row < edge != self.file.size
        if not is_inner or self.dialect.quote == NO_QUOTE or not self._inside_quotes(edge):
            return edge
        row_begin = _INSIDE
        with closing(self._lines(edge, self.file.size)) as buffers:
            for lines in buffers:
                first_end, row_begin, too_long = self._find_rows(lines, row_begin)
                if first_end or too_long:  # The split that holds a row too long reports it.
                    return lines.position + (first_end or lines.size)
                row_begin -= lines.size
        return self.file.size

    def _inside_quotes(self, edge: int) -> bool:
        """Returns whether the first line at or after the boundary starts inside a quoted cell."""
        back = _FIRST_LOOK_BACK
        while True:
            start = max(edge - back, 0)
            row_begins = [_OUTSIDE, _INSIDE] if start > self.first_row else [_OUTSIDE]
            for lines in self._lines(start, edge):
                found = [self._find_rows(lines, begin) for begin in row_begins]
                row_begins = [begin - lines.size for _, begin, too_long in found if not too_long]
            if len(answers := {begin < 0 for begin in row_begins}) < 2:
                return True in answers
            back = max(4 * back, MAX_MULTILINE_ROW + (1 << 18))


@lru_cache(64)
def _escape_at_start(file: FileInfo, dialect: Dialect, first_row: int, encoding: str) -> int | None:
    with closing(SplitReader(file, dialect, first_row, encoding)._lines(0, file.size)) as buffers:
        searched = takewhile(lambda lines: lines.position < _MAX_ESCAPE_SEARCH, buffers)
        return escapes.shown_escape(searched, dialect)
