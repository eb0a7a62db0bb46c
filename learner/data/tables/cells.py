"""Kernels that parse columns of text cells, each to one float64: its number or hash, or NaN if it is empty.

They handle the common forms, and leave the rest to the Python definitions in `values.py`.
"""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Tags
from terafit.learner.data.features.hashing import PADDING, four_digits, hash_short, murmur
from terafit.learner.data.parsing.characters import (
    BAR,
    COLON,
    COMMA,
    DOT,
    DOUBLE_QUOTE,
    EXCLAMATION,
    HASH,
    LOWER_CASE,
    MINUS,
    NINE,
    PERCENT,
    PLUS,
    QUESTION,
    QUOTE,
    SEMICOLON,
    SLASH,
    SPACE,
    ZERO,
)
from terafit.learner.data.parsing.numbers import in_range, read_number
from terafit.learner.data.tables.values import EXACT_INTEGERS
from terafit.learner.runtime.arrays import Bytes, Floats, Indices, Mask, Offsets, UInt64s
from terafit.learner.runtime.compiled import U32, U64, inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import load_word

AS_CATEGORY, AS_NUMBER, AS_CLASS_NUMBER, AS_OTHER = range(4)
"""The modes of `Cells.read`. AS_CLASS_NUMBER skips what may be `values.is_code`, and AS_OTHER every filled cell."""
NA_TOLERANCE = 4e-16
"""The relative error within which a cell equals a number of `--na`. The kernels may miss the last bit."""
_HEX_DIGITS = np.frombuffer(b"0123456789ABCDEF", np.uint8)
_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))
_NO_BREAK_SPACE, _THIN_SPACE, _NARROW_SPACE, _APOSTROPHE = (
    int.from_bytes(mark.encode(), "little") for mark in "\xa0\u2009\u202f\u2019"
)
_EACH = 0x0101010101010101
_BATCH = 512
_GROUPED = re.compile(rb"[-+]?[1-9]\d{0,2}\.\d{3}")


class Cells(NamedTuple):
    """Columns of cells, as spans of one buffer that ends in `PADDING` spare bytes."""

    text: Bytes
    begins: Offsets
    """Where each cell begins, shape (columns, at least `rows`)."""
    ends: Offsets
    rows: int

    def gather(self, column: int, rows: Any = slice(None)) -> Tags:
        """Returns a column's cells, trimmed and copied into one contiguous string array."""
        begins, ends = self.begins[column, : self.rows][rows], self.ends[column, : self.rows][rows]
        text = np.empty(int((ends - begins).sum()) + PADDING, np.uint8)
        starts = np.empty(len(begins) + 1, np.int64)
        _gather(self.text, begins, ends, text, starts)
        return Tags(text[: starts[-1]], starts)

    def grouped_by_point(self, column: int) -> Indices:
        """Returns the rows whose cell looks like 1.500, where the point may be a thousands separator."""
        text, starts = self.gather(column)
        rows = np.flatnonzero(np.diff(starts) > 4)
        rows = rows[text[starts[rows + 1] - 4] == DOT]
        found = [row for row in rows.tolist() if _GROUPED.fullmatch(text[starts[row] : starts[row + 1]].data)]
        return np.array(found, np.int64)

    def read(self, jobs: Indices, decimal: str, out: Floats) -> list[int]:
        """Parses columns into `out`. Each row of `jobs` is a column, a mode, a hash seed and a row of `out`.

        Returns the jobs in which some cells were left infinite, for Python to parse.
        """
        unfinished = np.zeros(len(jobs), np.uint8)
        scratch = np.empty(3 * len(self.text), np.uint8)  # Only the pages that a cell needs are touched.
        words = np.empty((2, _BATCH), np.uint64)
        _read(self, jobs, _mark(decimal), decimal in (".", ","), words, scratch, out, unfinished)
        return unfinished.nonzero()[0].tolist()

    def find(self, column: int, words: "Cells", numbers: Floats, decimal: str) -> Mask:
        """Returns which of a column's cells are among the first column of `words`, or spell one of the numbers."""
        found = np.zeros(self.rows, bool)
        spans = self.begins[column, : self.rows], self.ends[column, : self.rows]
        listed = words.text, words.begins[0], words.ends[0]
        _find(self.text, *spans, listed, numbers, _mark(decimal), np.empty(len(self.text), np.uint8), found)
        return found


def _mark(decimal: str) -> int:
    return COMMA if decimal == "," else DOT


@inline
def _trim(text: Bytes, begin: Any, end: Any) -> tuple[int, int]:
    first, last = np.int64(begin), np.int64(end)
    while first < last and text[U64(first)] <= SPACE:
        first += 1
    while first < last and text[U64(last - 1)] <= SPACE:
        last -= 1
    return first, last  # type: ignore[return-value]


@kernel
def _gather(text: Bytes, begins: Offsets, ends: Offsets, out: Bytes, starts: Indices) -> None:
    starts[0] = size = 0
    for row in range(len(begins)):
        begin, end = _trim(text, begins[row], ends[row])
        for i in range(end - begin):
            out[U64(size + i)] = text[U64(begin + i)]
        size += end - begin
        starts[row + 1] = size


@kernel
def _find(
    text: Bytes,
    begins: Offsets,
    ends: Offsets,
    words: Any,
    numbers: Floats,
    decimal: int,
    scratch: Bytes,
    found: Mask,
) -> None:
    letters, firsts, lasts = words
    for row in range(len(found)):
        begin, end = _trim(text, begins[row], ends[row])
        for word in range(len(firsts)):
            first, same = np.int64(firsts[word]), 0
            if lasts[word] - first == end - begin:
                while begin + same < end and text[U64(begin + same)] == letters[U64(first + same)]:
                    same += 1
                found[row] |= begin + same == end
        if len(numbers) and begin < end and text[U64(begin)] <= NINE:
            number = _number(text, begin, end, decimal, scratch)
            for other in numbers:
                if abs(number - other) <= NA_TOLERANCE * abs(other):
                    found[row] |= not _may_be_code(text, begin, end, 0.0)


@kernel
def _read(
    table: Cells,
    jobs: Indices,
    decimal: int,
    sure: bool,
    words: UInt64s,
    scratch: Bytes,
    out: Floats,
    unfinished: Bytes,
) -> None:
    """Parses short cells in a branch-free loop that vectorises, and then the others one by one.

    `sure` says whether the decimal mark is known, and not only assumed.
    """
    text, all_begins, all_ends, low, high = table.text, table.begins, table.ends, words[0], words[1]
    for job in range(len(jobs)):
        column, mode, seed, target = jobs[job, 0], jobs[job, 1], jobs[job, 2], jobs[job, 3]
        for first in range(0, out.shape[1], _BATCH):
            begins, ends = all_begins[column, first:], all_ends[column, first:]
            cells, left = out[target, first : first + _BATCH], 0
            if mode == AS_CATEGORY:
                for i in range(len(cells)):
                    low[i], high[i] = load_word(text, begins[i]), load_word(text, begins[i] + 8)
                for i in range(len(cells)):
                    cells[i] = _short_category(low[i], high[i], U32(ends[i] - begins[i]), U32(seed))
                    left += cells[i] == math.inf
            else:
                for i in range(len(cells)):
                    low[i] = load_word(text, begins[i])
                for i in range(len(cells)):
                    number = _short_number(low[i], U64(ends[i] - begins[i]), U64(decimal))
                    padded = (low[i] & U64(0xF0FF) == U64(0x3030)) & (ends[i] - begins[i] > 1)
                    plain = (mode == AS_NUMBER) | ((mode == AS_CLASS_NUMBER) & ~padded)
                    cells[i] = number if plain else math.inf
                    left += cells[i] == math.inf
            for i in range(len(cells) if left else 0):
                if cells[i] == math.inf:
                    begin, end = _trim(text, begins[i], ends[i])
                    if begin == end:
                        cells[i] = math.nan
                    elif mode == AS_CATEGORY:
                        cells[i] = _category(text, begin, end, seed, scratch)
                    elif mode != AS_OTHER:
                        number = _number(text, begin, end, decimal, scratch)
                        if math.isnan(number):
                            number = _grouped_number(text, begin, end, decimal, sure, scratch)
                        is_code = (mode == AS_CLASS_NUMBER) and _may_be_code(text, begin, end, number)
                        cells[i] = number if in_range(number) and not is_code else math.inf
                    unfinished[job] |= cells[i] == math.inf


@inline
def _may_be_code(text: Bytes, begin: int, end: int, number: float) -> bool:
    padded = end - begin > 1 and text[U64(begin)] == ZERO and ZERO <= text[U64(begin + 1)] <= NINE
    return bool(padded or abs(number) >= EXACT_INTEGERS)


@inline
def _eight_digits(digits: Any) -> Any:
    return np.int32(four_digits(U32(digits)) * U32(10000) + four_digits(U32(digits >> U64(32))))


@inline
def _short_number(word: Any, size: Any, decimal: Any) -> Any:
    """Parses up to eight bytes of sign, digits and decimal mark. It returns infinity for any other form."""
    negative = U64(word & U64(0xFF) == U64(MINUS))
    count = size - negative
    digits = ((word >> U64(8) * negative) ^ U64(_EACH * ZERO)) << ((U64(64) - U64(8) * count) & U64(63))
    mark = (((digits + U64(_EACH * 0x76)) | digits) & U64(_EACH * 0x80)) >> U64(7)
    before, at_mark = mark - U64(mark != 0), (mark << U64(8)) - mark
    is_mark = (digits ^ (U64(_EACH) * (decimal ^ U64(ZERO)))) & at_mark == 0
    plain = (size <= U64(8)) & (count > U64(mark != 0)) & (mark & before == 0) & is_mark
    # Removing the mark leaves an integer, and a 1 in the mark's position reads as the power of ten to divide by.
    whole = _eight_digits((digits & ~(before | at_mark)) | (digits & before) << U64(8))
    value = whole / max(_eight_digits(mark), np.int32(1))
    return ((-value if negative else value) if plain else math.inf) if size else math.nan


@inline
def _number(text: Bytes, begin: int, end: int, decimal: int, scratch: Bytes) -> float:
    """Parses a trimmed cell of any length, with either decimal mark. It returns NaN if the cell is no number."""
    if text[U64(begin + 1)] | LOWER_CASE == 0x78 and end - begin > 1:  # 0x1F is a number in VW text only.
        return math.nan
    after = text[U64(end)]
    if decimal == COMMA or not ((after <= DOUBLE_QUOTE) | (after == COMMA) | (after == SEMICOLON)):
        # The parser needs a point, and a byte after the number that cannot continue it.
        for i in range(end - begin):
            byte = text[U64(begin + i)]
            scratch[i] = DOT if byte == decimal else COMMA if byte == DOT else byte
        scratch[end - begin] = SPACE
        text, begin, end = scratch, 0, end - begin
    return read_number(text, begin, end)


@inline
def _separator_size(text: Bytes, at: int, decimal: int) -> int:
    """Returns the length of the thousands separator at `at`, or 0 if there is none."""
    byte, three = text[U64(at)], load_word(text, at) & U64(0xFFFFFF)
    if (byte == COMMA + DOT - decimal) | (byte == SPACE) | (byte == QUOTE):
        return 1
    if three & U64(0xFFFF) == U64(_NO_BREAK_SPACE):
        return 2
    return (
        3 if (three == U64(_THIN_SPACE)) | (three == U64(_NARROW_SPACE)) | (three == U64(_APOSTROPHE)) else 0
    )


@subroutine
def _grouped_number(text: Bytes, begin: int, end: int, decimal: int, sure: bool, scratch: Bytes) -> float:
    """Parses a trimmed cell whose digits are in groups of three. It returns NaN for any other form."""
    at = begin + ((text[begin] == MINUS) | (text[begin] == PLUS))
    scratch[0] = MINUS if text[begin] == MINUS else PLUS
    size, digits, separators, first, fraction = 1, 0, 0, 0, False
    while at < end:
        byte, step = text[at], 1
        if ZERO <= byte <= NINE and (size > 1 or byte != ZERO):
            scratch[size], size, digits = byte, size + 1, digits + 1
        elif fraction or not (digits == 3 or (0 < digits < 3 and not separators)):
            return math.nan
        elif byte == decimal:
            scratch[size], size, digits, fraction = DOT, size + 1, 0, True
        else:
            step, first = _separator_size(text, at, decimal), first if separators else at
            if not step or byte != text[first] or text[at + step - 1] != text[first + step - 1]:
                return math.nan
            digits, separators = 0, separators + 1
        at += step
    ambiguous = not (sure or fraction) and separators == 1 and text[first] == COMMA
    if ambiguous or not separators or not (digits > 0 if fraction else digits == 3):
        return math.nan
    scratch[size] = SPACE
    return read_number(scratch, 0, size)


@inline
def _needs_escaping(word: Any, size: Any) -> Any:
    """Returns nonzero if any of a word's first `size` bytes might be escaped or dropped in a feature's name."""
    colons, bars, ones = word ^ U64(_EACH * COLON), word ^ U64(_EACH * BAR), U64(_EACH)
    # A subtraction borrows from the first byte that is too small, and from none before it.
    found = ((word - U64(_EACH * (DOT + 1))) & ~word) | ((colons - ones) & ~colons) | ((bars - ones) & ~bars)
    used = U64(-1) >> (U64(64 - 8 * min(size, 8)) & U64(63)) if size > 0 else U64(0)
    return found & used & U64(_EACH * 0x80)


@inline
def _is_truth(word: Any, size: Any) -> Any:
    word |= U64(_EACH * LOWER_CASE)
    true, false = word & U64(2**32 - 1) == U64(_TRUE), word & U64(2**40 - 1) == U64(_FALSE)
    return (true & (size == 4)) | (false & (size == 5))


@inline
def _short_category(low: Any, high: Any, size: Any, seed: Any) -> Any:
    """Hashes a cell of up to 16 bytes that needs no normalising. It returns infinity for any other cell."""
    w1, w3 = U32(low >> U64(32)), U32(high >> U64(32))
    hashed, plain = hash_short(U32(low), w1, U32(high), w3, size, seed, True)
    special = _needs_escaping(low, np.int64(size)) | _needs_escaping(high, np.int64(size) - 8)
    plain &= (special == 0) & ~_is_truth(low, size)
    return (float(hashed) if plain else math.inf) if size else math.nan


@subroutine
def _category(text: Bytes, begin: int, end: int, seed: int, scratch: Bytes) -> float:
    """Returns the hash of `values.category` of a cell, or infinity for what may need normalising in Python."""
    last = text[end - 1]
    if text[begin] == HASH and (last == EXCLAMATION or last == QUESTION or text[begin + 2] == SLASH):  # noqa: SIM109
        return math.inf  # It may be a spreadsheet's error.
    if end - begin > 4 and text[end - 3] == PLUS and text[end - 4] | LOWER_CASE == 0x65:
        return math.inf  # It may be a whole number, such as 1e+05.
    point = digits = begin + (text[begin] == MINUS)
    while point < end and ZERO <= text[point] <= NINE:
        point += 1
    if digits < point < end - 1 and (text[point] == DOT or (text[point] == COMMA and end - point <= 3)):
        zeros = point + 1
        while zeros < end and text[zeros] == ZERO:
            zeros += 1
        end = point if zeros == end else end
    case = LOWER_CASE if _is_truth(load_word(text, begin), end - begin) else 0
    size = 0
    for at in range(begin, end):
        byte = text[U64(at)]
        if (byte <= SPACE) | (byte == PERCENT) | (byte == COLON) | (byte == BAR):
            scratch[size] = PERCENT
            scratch[size + 1], scratch[size + 2] = _HEX_DIGITS[byte >> 4], _HEX_DIGITS[byte & 15]
            size += 3
        else:
            scratch[U64(size)] = byte | case
            size += 1
    return float(murmur(scratch, 0, size, seed))


def hash_integers(integers: Indices, seed: int) -> Floats:
    """Returns the hash of each integer's decimal text."""
    hashes = np.empty(len(integers))
    _hash_integers(integers, seed, np.empty((64, 32), np.uint8).ravel(), np.empty(64, np.int64), hashes)
    return hashes


@kernel
def _hash_integers(integers: Indices, seed: int, scratch: Bytes, begins: Indices, hashes: Floats) -> None:
    """Formats a batch before hashing any, because loading a word straight after storing its bytes stalls."""
    for first in range(0, len(integers), len(begins)):
        some = integers[first : first + len(begins)]
        for i in range(len(some)):
            rest, at = U64(abs(some[i])), 32 * i + 24
            while True:
                at -= 1
                scratch[U64(at)] = U64(ZERO) + rest % U64(10)
                rest //= U64(10)
                if not rest:
                    break
            scratch[U64(at - 1)] = MINUS
            begins[i] = at - (some[i] < 0)
        for i in range(len(some)):
            hashes[first + i] = murmur(scratch, begins[i], 32 * i + 24, seed)
