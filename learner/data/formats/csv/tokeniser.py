"""The CSV tokeniser, which finds the rows and cells of delimited text 64 bytes at a time.

As in RFC 4180, a quote opens only at the start of a cell (spaces aside), and is doubled inside one.
`pyarrow.csv` 27 took six times as long to tokenise 40 columns on one thread, gives no row positions, and lets a
stray quote swallow the rows below.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from terafit.learner.data.parsing.characters import NEWLINE, SPACE
from terafit.learner.data.tables.cells import Cells
from terafit.learner.runtime.arrays import Bytes, Indices
from terafit.learner.runtime.compiled import U64, inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import address_in, count_ones, load_as, spread, trailing_zeros

MAX_MULTILINE_ROW = 1 << 22
"""How many bytes into its row a quoted line break may lie. A split looks this far back for its first row."""
NO_QUOTE = -1
STRAY_QUOTE = -1
"""The width of a row in which text follows a closing quote."""


class Dialect(NamedTuple):
    """The byte values of a file's delimiter and quote."""

    delimiter: int
    quote: int


class Tokens(NamedTuple):
    """The result of `tokenise`."""

    cells: Cells
    """The cells of the rows that have the expected width."""
    row_begins: Indices
    """Where each row that is not blank begins, and then where the last one ends."""
    widths: Indices


def tokenise(text: Bytes, size: int, dialect: Dialect, width: int, keep_empty: bool = False) -> Tokens:
    """Finds the cells of whole rows, and unescapes doubled quotes in place.

    A row of empty cells counts as blank, unless `keep_empty` is set.
    """
    lines = _count_lines(text, size)
    begins, ends = np.empty((2, width, min(lines, size // max(width, 1)) + 1), np.uint32)
    row_begins, widths = np.empty((2, lines + 1), np.int64)
    count, rows = _tokenise(text, size, *dialect, keep_empty, (begins, ends, row_begins, widths))
    return Tokens(Cells(text, begins, ends, rows), row_begins[: count + 1], widths[:count])


@intrinsic  # type: ignore[untyped-decorator]
def _find_byte(_: Any, text: Any, at: Any, byte: Any) -> Any:
    """Returns a bit mask of where a byte occurs among 64, as `byte_finder` does for bytes known when compiling."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wanted = spread(builder, builder.trunc(arguments[2], ir.IntType(8)), 64)
        window = load_as(builder, address_in(context, builder, signature, arguments, 64), wanted.type)
        return builder.bitcast(builder.icmp_unsigned("==", window, wanted), ir.IntType(64))

    return types.uint64(text, types.intp, types.intp), emit


@inline
def _within(size: int, base: int) -> Any:
    return U64(-1) >> U64(max(base + 64 - size, 0))


@inline
def _find_breaks(text: Bytes, base: int, quote: int) -> Any:
    return _find_byte(text, base, NEWLINE) | _find_byte(text, base, NEWLINE if quote == NO_QUOTE else quote)


@kernel
def _count_lines(text: Bytes, size: int) -> int:
    lines = 0
    for base in range(0, size, 64):
        lines += count_ones(_find_byte(text, base, NEWLINE) & _within(size, base))
    return lines


@inline
def _opens(text: Bytes, at: int, delimiter: int) -> Any:
    """Returns whether the quote at `at` is the first byte of its cell, apart from spaces."""
    while at and text[U64(at - 1)] == SPACE != delimiter:
        at -= 1
    return at == 0 or text[U64(at - 1)] == delimiter or text[U64(at - 1)] == NEWLINE


@kernel
def find_rows(text: Bytes, size: int, delimiter: int, quote: int, row_begin: int) -> tuple[int, int, bool]:
    """Follows the quoting through whole lines. `row_begin` is 0, or negative if they start inside quotes.

    Returns where the first row ends (0 if it does not), where the unfinished last row begins (`size` if there is
    none), and whether that row is past the limit.
    """
    inside, closed, first_end = row_begin < 0, -2, 0
    for base in range(0, size, 64):
        marks = _find_breaks(text, base, quote) & _within(size, base)
        while marks:
            at = base + trailing_zeros(marks)
            marks &= marks - U64(1)
            if text[U64(at)] == NEWLINE:
                if not inside:
                    row_begin = at + 1
                    first_end = first_end or row_begin
                elif at - row_begin > MAX_MULTILINE_ROW:
                    return first_end, row_begin, True
            elif inside:
                inside, closed = False, at
            else:
                inside = at == closed + 1 or _opens(text, at, delimiter)
    return first_end, row_begin, False


@kernel
def _tokenise(
    text: Bytes, size: int, delimiter: int, quote: int, keep_empty: bool, out: Any
) -> tuple[int, int]:
    """Fills the arrays of `out`, and returns the counts of all rows and of those with the expected width."""
    begins, ends, row_begins, widths = out
    count = rows = column = begin = row_begins[0] = 0
    opened, closed, inside, doubled, stray = -1, -2, False, False, False
    for base in range(0, size, 64):
        marks = (_find_breaks(text, base, quote) | _find_byte(text, base, delimiter)) & _within(size, base)
        while marks:
            at = base + trailing_zeros(marks)
            marks &= marks - U64(1)
            byte = text[U64(at)]
            if byte == quote:
                if inside:
                    inside, closed = False, at
                elif at == closed + 1:
                    inside = doubled = True
                elif _opens(text, at, delimiter):
                    inside, opened = True, at
                continue
            end = at
            if opened >= 0:
                if inside:
                    continue
                for after in range(closed + 1, at):
                    stray |= text[U64(after)] > SPACE
                begin, end = opened + 1, closed
                if doubled and column < len(begins):
                    end = _unescape(text, begin, end, quote)
                opened, doubled = -1, False
            if column < len(begins):
                begins[U64(column), U64(rows)], ends[U64(column), U64(rows)] = begin, end
            column += 1
            begin = at + 1
            if byte == NEWLINE:
                if not _is_blank(text, row_begins[count], at, delimiter, quote, keep_empty):
                    widths[count] = STRAY_QUOTE if stray else column
                    rows += widths[count] == len(begins)
                    count += 1
                row_begins[count], column, stray = begin, 0, False
    return count, rows


@subroutine
def _unescape(text: Bytes, begin: int, end: int, quote: int) -> int:
    size = at = begin
    while at < end:
        byte = text[at]
        text[size] = byte
        size += 1
        at += 1 + (byte == quote)
    return size


@inline
def _is_blank(text: Bytes, begin: int, end: int, delimiter: int, quote: int, keep_empty: bool) -> bool:
    for at in range(begin, end):
        byte = text[U64(at)]
        if keep_empty if byte == delimiter or byte == quote else byte > SPACE:  # noqa: SIM109
            return False
    return True
