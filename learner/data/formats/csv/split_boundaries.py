"""Reads a split of delimited text as buffers of whole rows, although quoted cells may hold line breaks.

A row belongs to the split that holds its first byte. To find out whether a split starts inside quotes, both
hypotheses are followed from further back, until they agree or one becomes impossible.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from terafit.learner.data.formats.csv.tokeniser import MAX_MULTILINE_ROW, NO_QUOTE, Dialect, find_rows
from terafit.learner.data.formats.lines import Lines, locate_line, read_lines
from terafit.learner.data.splits import Split
from terafit.learner.data.storage import FileInfo
from terafit.learner.errors import DataError

_FIRST_LOOK_BACK = 1 << 14
_OUTSIDE, _INSIDE = 0, -1


def read_rows(split: Split, dialect: Dialect, first_row: int) -> Iterator[Lines]:
    """Yields the split's rows. `first_row` is the byte offset of the file's first row after any header."""
    file = split.file
    if dialect.quote == NO_QUOTE:
        yield from _lines(file, split.start, split.end, first_row)
        return
    start, end = (_row_edge(file, edge, dialect, first_row) for edge in (split.start, split.end))
    rest = None
    for lines in _lines(file, start, end, first_row):
        carried = rest.size if rest else 0
        _, unfinished, too_long = find_rows(lines.text, lines.size, *dialect, -carried)
        if too_long:
            raise _unclosed(file, lines.position + unfinished, f"within {MAX_MULTILINE_ROW >> 20} MiB")
        if rest:
            text = np.concatenate([rest.text[:carried], lines.text])
            lines = Lines(text, carried + lines.size, rest.position, rest.input_bytes + lines.input_bytes)
        whole = carried + unfinished
        rest = _after(lines, whole) if whole < lines.size else None
        if whole:
            rest = rest and replace(rest, input_bytes=0)
            yield replace(lines, size=whole)
    if rest:
        raise _unclosed(file, rest.position, "before the file ends")


def _unclosed(file: FileInfo, position: int, limit: str) -> DataError:
    return DataError(
        f"{locate_line(file, position)}: a quote opens in this row, and does not close {limit}; "
        "if quotes are ordinary text in this file, add --quote none"
    )


def _after(lines: Lines, skipped: int) -> Lines:
    return Lines(lines.text[skipped:], lines.size - skipped, lines.position + skipped, lines.input_bytes)


def _lines(file: FileInfo, start: int, end: int, first_row: int) -> Generator[Lines, None, None]:
    for lines in read_lines(Split(0, file, start, end)) if start < end else ():
        if lines.position + lines.size > first_row:
            yield _after(lines, max(first_row - lines.position, 0))


def _row_edge(file: FileInfo, edge: int, dialect: Dialect, first_row: int) -> int:
    """Moves a split's boundary forward, so that the first line at or after it starts a row."""
    if edge <= first_row or edge == file.size or not _inside_quotes(file, edge, dialect, first_row):
        return edge
    row_begin = _INSIDE
    with closing(_lines(file, edge, file.size, first_row)) as buffers:
        for lines in buffers:
            first_end, row_begin, too_long = find_rows(lines.text, lines.size, *dialect, row_begin)
            if first_end or too_long:  # The split that holds a row too long reports it.
                return lines.position + (first_end or lines.size)
            row_begin -= lines.size
    return file.size


def _inside_quotes(file: FileInfo, edge: int, dialect: Dialect, first_row: int) -> bool:
    """Returns whether the first line at or after the boundary starts inside a quoted cell."""
    back = _FIRST_LOOK_BACK
    while True:
        start = max(edge - back, 0)
        row_begins = [_OUTSIDE, _INSIDE] if start > first_row else [_OUTSIDE]
        for lines in _lines(file, start, edge, first_row):
            found = [find_rows(lines.text, lines.size, *dialect, begin) for begin in row_begins]
            row_begins = [begin - lines.size for _, begin, too_long in found if not too_long]
        if len(answers := {begin < 0 for begin in row_begins}) < 2:
            return True in answers
        back = max(4 * back, MAX_MULTILINE_ROW + (1 << 18))
