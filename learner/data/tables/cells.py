"""Columns of text, and the kernels that read them. Each cell becomes one float64: its number, or its hash.

NaN stands for an empty cell. `values.py` says the same slowly.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.compiled import inline, kernel, subroutine
from terafit.learner.data.block import Bytes, Floats, Positions, Slots, Tags
from terafit.learner.data.hashing import PADDING, murmur
from terafit.learner.data.text.scanning import (
    BAR,
    COLON,
    DOT,
    MINUS,
    NINE,
    SPACE,
    ZERO,
    is_allowed,
    read_number,
)
from terafit.learner.intrinsics import U64, load_word

AS_CATEGORY, AS_NUMBER, AS_OTHER = range(3)
COMMA, SEMICOLON, DOUBLE_QUOTE, PERCENT, UNDERSCORE = b',;"%_'
_HEX_DIGITS = np.frombuffer(b"0123456789ABCDEF", np.uint8)
_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))
_EACH = 0x0101010101010101
_LOWER_CASE = 0x20


class Cells(NamedTuple):
    """Spans of one text, which ends in `PADDING` spare bytes."""

    text: Bytes
    begins: Slots
    """Shape (columns, at least `rows`)."""
    ends: Slots
    rows: int

    def gather(self, column: int, rows: Any = slice(None)) -> Tags:
        """Copies a column's cells, trimmed, to lie side by side."""
        begins, ends = self.begins[column, : self.rows][rows], self.ends[column, : self.rows][rows]
        text = np.empty(int((ends - begins).sum()) + PADDING, np.uint8)
        starts = np.empty(len(begins) + 1, np.int64)
        _gather(self.text, begins, ends, text, starts)
        return Tags(text[: starts[-1]], starts)

    def read(self, jobs: Positions, decimal: str, out: Floats) -> list[int]:
        """Each job is a column, a way to read it, a seed and a row of `out`.

        Returns the jobs that left cells infinite, as too odd for a kernel.
        """
        odd = np.zeros(len(jobs), np.uint8)
        scratch = np.empty(3 * len(self.text), np.uint8)  # Only the pages that a cell needs are touched.
        _read(self.text, self.begins, self.ends, jobs, ord(decimal), scratch, out, odd)
        return odd.nonzero()[0].tolist()


@inline
def _trim(text: Bytes, begin: Any, end: Any) -> tuple[int, int]:
    first, last = np.int64(begin), np.int64(end)
    while first < last and text[U64(first)] <= SPACE:
        first += 1
    while first < last and text[U64(last - 1)] <= SPACE:
        last -= 1
    return first, last  # type: ignore[return-value]


@kernel
def _gather(text: Bytes, begins: Slots, ends: Slots, out: Bytes, starts: Positions) -> None:
    starts[0] = size = 0
    for row in range(len(begins)):
        begin, end = _trim(text, begins[row], ends[row])
        for i in range(end - begin):
            out[U64(size + i)] = text[U64(begin + i)]
        size += end - begin
        starts[row + 1] = size


@kernel
def _read(
    text: Bytes,
    all_begins: Slots,
    all_ends: Slots,
    jobs: Positions,
    decimal: int,
    scratch: Bytes,
    out: Floats,
    odd: Bytes,
) -> None:
    for job in range(len(jobs)):
        column, way, seed = jobs[job, 0], jobs[job, 1], jobs[job, 2]
        begins, ends, cells = all_begins[column], all_ends[column], out[jobs[job, 3]]
        if way == AS_CATEGORY:
            for row in range(len(cells)):
                begin, end = np.int64(begins[row]), np.int64(ends[row])
                cells[row] = _category(text, begin, end, seed, decimal, scratch)
            continue
        for row in range(len(cells)):
            first, last = _trim(text, begins[row], ends[row])
            value = math.nan
            if first < last:
                value = _number(text, first, last, decimal, scratch) if way == AS_NUMBER else math.inf
                if not is_allowed(value):
                    value, odd[job] = math.inf, 1
            cells[row] = value


@inline
def _number(text: Bytes, begin: int, end: int, decimal: int, scratch: Bytes) -> float:
    if text[U64(begin + 1)] | _LOWER_CASE == 0x78 and end - begin > 1:  # 0x1F is a number in VW text only.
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
def _below(word: Any, byte: int) -> Any:
    """Sets the top bit of the first byte that is smaller, and of none before it."""
    return (word - U64(_EACH) * U64(byte)) & ~word & U64(_EACH * 0x80)


@inline
def _is_truth(text: Bytes, begin: int, size: int) -> Any:
    word = load_word(text, begin) | U64(_EACH * _LOWER_CASE)
    true, false = word & U64(2**32 - 1) == U64(_TRUE), word & U64(2**40 - 1) == U64(_FALSE)
    return (true & (size == 4)) | (false & (size == 5))


@inline
def _category(text: Bytes, begin: Any, end: Any, seed: int, decimal: int, scratch: Bytes) -> float:
    if begin == end:
        return math.nan
    special, at = U64(0), begin
    while at < end:
        word = load_word(text, at)
        found = (
            _below(word, DOT + 1) | _below(word ^ U64(_EACH * COLON), 1) | _below(word ^ U64(_EACH * BAR), 1)
        )
        special |= found << U64(8 * max(at + 8 - end, 0))
        at += 8
    if special or _is_truth(text, begin, end - begin):
        return _respelt_category(text, begin, end, seed, decimal, scratch)
    return float(murmur(text, begin, end, seed))


@subroutine
def _respelt_category(text: Bytes, begin: int, end: int, seed: int, decimal: int, scratch: Bytes) -> float:
    begin, end = _trim(text, begin, end)
    if begin == end:
        return math.nan
    point = digits = begin + (text[begin] == MINUS)
    while point < end and ZERO <= text[point] <= NINE:
        point += 1
    if digits < point < end - 1 and (text[point] == DOT or text[point] == decimal):
        zeros = point + 1
        while zeros < end and text[zeros] == ZERO:
            zeros += 1
        end = point if zeros == end else end
    case = _LOWER_CASE if _is_truth(text, begin, end - begin) else 0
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


def hash_integers(integers: Positions, seed: int) -> Floats:
    """The hashes that they have as text."""
    hashes = np.empty(len(integers))
    _hash_integers(integers, seed, np.empty((64, 32), np.uint8).ravel(), np.empty(64, np.int64), hashes)
    return hashes


@kernel
def _hash_integers(integers: Positions, seed: int, scratch: Bytes, begins: Positions, hashes: Floats) -> None:
    """Spells several before hashing any: a word read straight after its bytes were written stalls."""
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


def hash_words(cells: Cells, seed: int) -> tuple[Positions, Floats]:
    """Where each row's words start, and their hashes. Beyond ASCII, the text must hold letters only."""
    starts, hashes = np.empty(cells.rows + 1, np.int64), np.empty(len(cells.text) // 2 + cells.rows)
    _hash_words(cells.text, cells.begins[0], cells.ends[0], seed, starts, hashes)
    return starts, hashes[: starts[-1]]


_IN_WORD = np.array([byte > 0x7F or chr(byte).isalnum() or byte == UNDERSCORE for byte in range(256)])


@kernel
def _hash_words(
    text: Bytes, begins: Slots, ends: Slots, seed: int, starts: Positions, hashes: Floats
) -> None:
    starts[0] = count = 0
    for row in range(len(starts) - 1):
        at, end = np.int64(begins[row]), np.int64(ends[row])
        while at < end:
            begin = at
            while at < end and _IN_WORD[text[U64(at)]]:
                at += 1
            if at > begin:
                hashes[count] = murmur(text, begin, at, seed)  # type: ignore[arg-type]
                count += 1
            at += 1
        starts[row + 1] = count
