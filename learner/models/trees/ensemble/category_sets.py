"""The sets of bins that categorical splits send right, stored in 64-bit words.

A set is a bitmap or, where that is much shorter, a list. A list's first word is twice its length, plus 1 if the
bins that it lacks go right; each other word is a bin, in rising order. Deep nodes hold few of a column's
categories, so their bitmaps would otherwise make up most of a forest.
"""

from typing import Any

from terafit.learner.runtime.arrays import Mask, UInt64s
from terafit.learner.runtime.compiled import I64, U32, U64, inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import count_ones, trailing_zeros

LIST_FLAG = 1 << 30
"""A categorical split's test is the complement of its set's first word's index, plus this bit if it is a list."""
_SHORT_BITMAP_WORDS = 32
"""Bitmaps of up to this many words never become lists, since they are faster to read."""


@inline
def in_set(test: Any, sets: UInt64s, bin_: Any) -> Any:
    """Returns 1 if a categorical split sends the bin right, and otherwise 0."""
    if ~test >= LIST_FLAG:
        return _in_list(sets, U64(~test - LIST_FLAG), U64(bin_))
    return U32(sets[U64(~test) + (U64(bin_) >> U64(6))] >> (U64(bin_) & U64(63))) & U32(1)


@inline
def _in_list(sets: UInt64s, first: Any, bin_: Any) -> Any:
    at, count = first + U64(1), sets[first] >> U64(1)
    while count > 1:
        half = count >> U64(1)
        at += half * U64(sets[at + half] <= bin_)
        count -= half
    return U32(sets[at] == bin_) ^ U32(sets[first] & U64(1))


@inline
def set_length(test: Any, sets: UInt64s, bins: Any) -> Any:
    """Returns how many words a split's set takes, in a column of this many bins."""
    return I64(sets[U64(~test - LIST_FLAG)] >> U64(1)) + 1 if ~test >= LIST_FLAG else I64((bins + 63) >> 6)


@subroutine
def store_set(bitmap: UInt64s, sets: UInt64s, at: int) -> tuple[int, int]:
    """Stores a set at `sets[at:]`, as a bitmap or, if much shorter, a list. Returns the split's test and the end."""
    ones = 0
    for word in range(len(bitmap)):
        sets[at + word] = bitmap[word]
        ones += count_ones(bitmap[word])
    count, end = min(ones, 64 * len(bitmap) - ones), at + 1
    if len(bitmap) <= max(_SHORT_BITMAP_WORDS, 2 * count + 2):
        return ~at, at + len(bitmap)
    sets[at] = 2 * count + (count != ones)
    for word in range(len(bitmap)):
        bits = bitmap[word] if count == ones else ~bitmap[word]
        while bits:
            sets[end] = 64 * word + trailing_zeros(bits)
            bits &= bits - U64(1)
            end += 1
    return ~(at + LIST_FLAG), end


@kernel
def write_sides(test: int, sets: UInt64s, right: Mask) -> None:
    """Writes whether a categorical split sends each of its column's bins right."""
    for bin_ in range(len(right)):
        right[bin_] = in_set(test, sets, bin_)
