"""The CSV tokeniser, which finds the rows and cells of delimited text 64 bytes at a time.

As in RFC 4180, a quote opens only at the start of a cell (spaces aside), and is doubled inside one, unless the
dialect has an escape. `pyarrow.csv` 27 took six times as long to tokenise 40 columns on one thread, gives no row
positions, and lets a stray quote swallow the rows below.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from terafit.learner.data.parsing.characters import BACKSLASH, NEWLINE, RETURN, SPACE, TAB
from terafit.learner.data.tables.cells import Cells
from terafit.learner.runtime.arrays import Bytes, Indices
from terafit.learner.runtime.compiled import U64, inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import address_in, count_ones, load_as, spread, trailing_zeros

MAX_MULTILINE_ROW = 1 << 22
"""How many bytes into its row a quoted line break may lie. A split looks this far back for its first row."""
NO_QUOTE = NO_ESCAPE = -1
STRAY_QUOTE = -1
"""The width of a row in which text follows a closing quote."""


class Dialect(NamedTuple):
    """The byte values of a file's delimiter, quote and escape."""

    delimiter: int
    quote: int
    escape: int = NO_ESCAPE
    """Within quotes, it makes text of a quote or an escape that follows it."""
    aligned: bool = False
    """Whether any run of spaces and tabs is one delimiter, and is ignored at either end of a line."""


class Tokens(NamedTuple):
    """The result of `tokenise`."""

    cells: Cells
    """The cells of the rows that have the expected width."""
    row_begins: Indices
    """Where each row that is not blank begins, and then where the last one ends."""
    widths: Indices


def tokenise(text: Bytes, size: int, dialect: Dialect, width: int, keep_empty: bool = False) -> Tokens:
    """Finds the cells of whole rows, and unescapes the quoted ones in place.

    A row of empty cells counts as blank, unless `keep_empty` is set.
    """
    lines = _count_lines(text, size)
    begins, ends = np.empty((2, width, min(lines, size // max(width, 1)) + 1), np.uint32)
    row_begins, widths = np.empty((2, lines + 1), np.int64)
    unusual = None if dialect[2:] == (NO_ESCAPE, False) else dialect[2:]
    count, rows = _tokenise(text, size, *dialect[:2], unusual, keep_empty, (begins, ends, row_begins, widths))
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
def _ends_cell(byte: Any, delimiter: int, aligned: bool) -> Any:
    return byte == delimiter or (byte == NEWLINE) | (aligned & (byte == TAB))


@inline
def _opens(text: Bytes, at: int, delimiter: int, aligned: bool) -> Any:
    """Returns whether the quote at `at` is the first byte of its cell, apart from spaces."""
    while at and text[U64(at - 1)] == SPACE != delimiter:
        at -= 1
    return at == 0 or _ends_cell(text[U64(at - 1)], delimiter, aligned)


@inline
def _is_escaped(text: Bytes, at: int, escape: int) -> bool:
    if escape == NO_ESCAPE:
        return False
    first = at
    while first and text[U64(first - 1)] == escape:
        first -= 1
    return (at - first) & 1 == 1


@kernel
def find_escapes(text: Bytes, size: int, quote: int) -> tuple[bool, bool]:
    """Returns whether a backslash stands before a quote, and whether one stands before another."""
    before_quote = doubled = False
    for base in range(0, size, 64):
        marks = _find_byte(text, base, BACKSLASH) & _within(size, base)
        while marks:
            following = text[U64(base + trailing_zeros(marks) + 1)]
            marks &= marks - U64(1)
            before_quote |= following == quote
            doubled |= following == BACKSLASH
    return before_quote, doubled


@kernel
def check_quoting(
    text: Bytes, size: int, delimiter: int, quote: int, escape: int, aligned: bool, inside: bool
) -> tuple[int, int, bool]:
    """Counts the places in whole lines that a writer of this dialect would not have written.

    Returns that count, the count of escapes, and whether the lines end `inside` quotes.
    """
    faults = escapes = at = 0
    while at < size - 1:
        byte, following = text[U64(at)], text[U64(at + 1)]
        if not inside:
            if byte == quote:
                inside = _opens(text, at, delimiter, aligned)
                faults += not inside
        elif byte == escape:
            if following == quote or following == escape:  # noqa: SIM109
                at, escapes = at + 1, escapes + 1
            else:
                faults += 1
        elif byte == quote and following == quote:
            at, faults = at + 1, faults + (escape != NO_ESCAPE)
        elif byte == quote:
            while text[U64(at + 1)] <= SPACE and not _ends_cell(text[U64(at + 1)], delimiter, aligned):
                at += 1
            inside, faults = False, faults + (not _ends_cell(text[U64(at + 1)], delimiter, aligned))
        at += 1
    return faults, escapes, inside


@kernel
def find_rows(
    text: Bytes, size: int, delimiter: int, quote: int, escape: int, aligned: bool, row_begin: int
) -> tuple[int, int, bool]:
    """Follows the quoting through whole lines. `row_begin` is 0, or negative if they start inside quotes.

    Returns where the first row ends (0 if it does not), where the unfinished last row begins (`size` if there is
    none), and whether that row has a quoted line break beyond `MAX_MULTILINE_ROW` bytes.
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
                if not _is_escaped(text, at, escape):
                    inside, closed = False, at
            else:
                inside = at == closed + 1 or _opens(text, at, delimiter, aligned)
    return first_end, row_begin, False


@kernel
def _tokenise(
    text: Bytes, size: int, delimiter: int, quote: int, unusual: Any, keep_empty: bool, out: Any
) -> tuple[int, int]:
    """Fills the arrays of `out`, and returns the counts of all rows and of those with the expected width.

    `unusual` holds the dialect's last two fields. Where it is None, the kernel is compiled without their branches.
    """
    escape, aligned = (NO_ESCAPE, False) if unusual is None else unusual
    begins, ends, row_begins, widths = out
    count = rows = column = begin = row_begins[0] = 0
    opened, closed, inside, doubled, stray = -1, -2, False, False, False
    for base in range(0, size, 64):
        marks = _find_breaks(text, base, quote) | _find_byte(text, base, delimiter)
        marks = (marks | _find_byte(text, base, TAB) if aligned else marks) & _within(size, base)
        while marks:
            at = base + trailing_zeros(marks)
            marks &= marks - U64(1)
            byte = text[U64(at)]
            if byte == quote:
                if inside:
                    if unusual is None or not _is_escaped(text, at, escape):
                        inside, closed = False, at
                elif at == closed + 1:
                    inside = doubled = True
                elif _opens(text, at, delimiter, aligned):
                    inside, opened = True, at
                continue
            end = at
            if opened >= 0:
                if inside:
                    continue
                for after in range(closed + 1, at):
                    stray |= text[U64(after)] > SPACE
                begin, end = opened + 1, closed
                if (doubled or escape != NO_ESCAPE) and column < len(begins):
                    end = _unescape(text, begin, end, quote, escape)
                opened, doubled = -1, False
            elif unusual is not None and aligned and at - begin == (text[U64(begin)] == RETURN):
                begin = -1  # There is no cell between two blanks.
            if unusual is None or begin >= 0:
                if column < len(begins):
                    begins[U64(column), U64(rows)], ends[U64(column), U64(rows)] = begin, end
                column += 1
            begin = at + 1
            if byte == NEWLINE:
                if column and not _is_blank(text, row_begins[count], at, delimiter, quote, keep_empty):
                    widths[count] = STRAY_QUOTE if stray else column
                    rows += widths[count] == len(begins)
                    count += 1
                row_begins[count], column, stray = begin, 0, False
    return count, rows


@subroutine
def _unescape(text: Bytes, begin: int, end: int, quote: int, escape: int) -> int:
    size = at = begin
    while at < end:
        byte = text[U64(at)]
        if byte == quote or (byte == escape and (text[at + 1] == quote or text[at + 1] == escape)):
            at += 1
            byte = text[U64(at)]
        text[U64(size)] = byte
        size += 1
        at += 1
    return size


@inline
def _is_blank(text: Bytes, begin: int, end: int, delimiter: int, quote: int, keep_empty: bool) -> bool:
    for at in range(begin, end):
        byte = text[U64(at)]
        if keep_empty if byte == delimiter or byte == quote else byte > SPACE:  # noqa: SIM109
            return False
    return True
