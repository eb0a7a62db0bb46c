"""Cutting delimited text into rows and cells.

As in RFC 4180, a quote opens only at the start of a cell (spaces aside), and is doubled inside one.
Arrow's CSV reader is not used: it is several times slower than this, does not say where rows lie, and takes
a stray quote for the start of a cell that swallows the rows below.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from terafit.learner.data.block import Slots
from terafit.learner.data.tables.cells import Cells
from terafit.learner.data.text.scanning import NEWLINE, SPACE
from terafit.learner.runtime.arrays import Bytes, Indices
from terafit.learner.runtime.compiled import inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import U64, count_ones, trailing_zeros

LONGEST_BROKEN_ROW = 1 << 22
"""How far into its row a quoted line break may lie. A split looks this far back for its first row."""
NO_QUOTE = -1
STRAY_QUOTE = -1
"""In place of a row's width."""


class Dialect(NamedTuple):
    delimiter: int
    quote: int


class Cut(NamedTuple):
    cells: Cells
    """Of the rows that have the expected width."""
    row_begins: Indices
    """Of every row that is not blank, and then where the last one ends."""
    widths: Indices


def cut(text: Bytes, size: int, dialect: Dialect, width: int, keep_empty: bool = False) -> Cut:
    """Doubled quotes are made single in place. With `keep_empty`, a row of empty cells is not blank."""
    lines = _count_lines(text, size)
    begins, ends = np.empty((2, width, min(lines, size // max(width, 1)) + 1), np.uint32)
    row_begins, widths = np.empty((2, lines + 1), np.int64)
    count, rows = _cut(text, size, *dialect, keep_empty, begins, ends, row_begins, widths)
    return Cut(Cells(text, begins, ends, rows), row_begins[: count + 1], widths[:count])


@intrinsic  # type: ignore[untyped-decorator]
def _find_byte(_: Any, text: Any, at: Any, byte: Any) -> Any:
    """Like the functions that `byte_finder` makes, for a byte that is not known when compiling."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(signature.args[0])(context, builder, arguments[0])
        vector, word = ir.VectorType(ir.IntType(8), 64), ir.IntType(64)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, builder.add(arguments[1], word(63)), view.nitems)
        pointer = builder.bitcast(builder.gep(view.data, [arguments[1]]), vector.as_pointer())
        first = builder.insert_element(vector(None), builder.trunc(arguments[2], vector.element), word(0))
        each = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 64)(None))
        return builder.bitcast(
            builder.icmp_unsigned("==", builder.load(pointer, align=1, typ=vector), each), word
        )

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
    while at and text[U64(at - 1)] == SPACE != delimiter:
        at -= 1
    return at == 0 or text[U64(at - 1)] == delimiter or text[U64(at - 1)] == NEWLINE


@kernel
def find_rows(text: Bytes, size: int, delimiter: int, quote: int, row_begin: int) -> tuple[int, int, bool]:
    """Takes whole lines; `row_begin` is 0, or negative if they start inside quotes.

    Returns where the first row ends (0 if it does not), where the unfinished row begins (`size` if there
    is none), and whether that row is past the limit.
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
                elif at - row_begin > LONGEST_BROKEN_ROW:
                    return first_end, row_begin, True
            elif inside:
                inside, closed = False, at
            else:
                inside = at == closed + 1 or _opens(text, at, delimiter)
    return first_end, row_begin, False


@kernel
def _cut(
    text: Bytes,
    size: int,
    delimiter: int,
    quote: int,
    keep_empty: bool,
    begins: Slots,
    ends: Slots,
    row_begins: Indices,
    widths: Indices,
) -> tuple[int, int]:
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
                    end = _undouble(text, begin, end, quote)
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
def _undouble(text: Bytes, begin: int, end: int, quote: int) -> int:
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
