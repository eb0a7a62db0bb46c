"""What the VW and LIBSVM parsers share: the delimiter scan, the error codes and the output arrays."""

from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.parsing.characters import NEWLINE, RETURN
from terafit.learner.runtime.arrays import Bytes, Floats, Groups, Indices, Offsets, Slots
from terafit.learner.runtime.compiled import U64, inline, kernel
from terafit.learner.runtime.intrinsics import byte_finder, count_ones, trailing_zeros

_find_delimiters = byte_finder(b" \t\r\n:|\0")
_find_newlines = byte_finder(b"\n")


class Status(IntEnum):
    """Whether a line was parsed, or why not. The reader has a message for each error."""

    OK = 0
    BINARY = auto()
    STRAY_RETURN = auto()
    NO_BAR = auto()
    LABEL = auto()
    IMPORTANCE = auto()
    LONG_HEADER = auto()
    NUMBER_ON_BAR = auto()
    SCALE = auto()
    NO_VALUE = auto()
    VALUE = auto()
    NOT_FINITE = auto()
    PAIR = auto()
    INDEX = auto()
    WEIGHT = auto()


class Parsed(NamedTuple):
    """The arrays that a parser fills, sized for the most that a buffer of lines can hold. See `Rows`."""

    labels: Floats
    weights: Floats
    offsets: Floats
    starts: Indices
    line_begins: Indices
    tag_spans: Indices
    """Where each row's tag begins and ends, shape (lines, 2)."""
    errors: Indices
    """The offset and the `Status` of each bad line, shape (lines, 2)."""
    name_begins: Offsets
    name_lengths: Offsets
    slots: Slots
    """The seed of each name's hash, or the hash itself where the length is 0."""
    values: Floats
    groups: Groups

    @classmethod
    def allocate(cls, lines: int, features: int, with_groups: bool) -> "Parsed":
        header = np.empty(lines), np.empty(lines), np.empty(lines), np.zeros(lines + 1, np.int64)
        spans = np.empty(lines, np.int64), np.empty((lines, 2), np.int64), np.empty((lines, 2), np.int64)
        begins, lengths, slots = (np.empty(features, np.uint32) for _ in range(3))
        groups = np.empty(features if with_groups else 0, np.uint16)
        return cls(*header, *spans, begins, lengths, slots, np.empty(features), groups)


@kernel
def mark_delimiters(text: Bytes, size: int, marks: Offsets) -> tuple[int, int]:
    """Writes each delimiter's offset to `marks`, of length `size + 64`. Returns their count and the line count.

    As in simdjson, knowing every token's end beforehand lets the processor parse several tokens at once.
    """
    count = lines = 0
    for at in range(0, size, 64):
        inside = U64(-1) >> U64(max(at + 64 - size, 0))
        found = _find_delimiters(text, at) & inside
        lines += count_ones(_find_newlines(text, at) & inside)
        total = count + count_ones(found)
        while True:  # Writing a fixed number, some in vain, is cheaper than a mispredicted branch.
            for i in range(16):
                marks[U64(count + i)] = at + trailing_zeros(found)
                found &= found - U64(1)
            count += 16
            if count >= total:
                break
        count = total
    return count, lines


@inline
def ends_line(text: Bytes, at: int) -> Any:
    return text[U64(at)] == NEWLINE or (text[U64(at)] == RETURN and text[U64(at + 1)] == NEWLINE)


@inline
def stray_byte(byte: Any) -> Status:
    return Status.STRAY_RETURN if byte == RETURN else Status.BINARY


@inline
def next_line(text: Bytes, marks: Offsets, mark: int) -> tuple[int, int]:
    """Returns the offset and the first mark of the next line, from any mark of the current one."""
    while text[marks[U64(mark)]] != NEWLINE:
        mark += 1
    return marks[U64(mark)] + 1, mark + 1
