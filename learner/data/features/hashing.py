"""Feature hashing as in Vowpal Wabbit: MurmurHash3 (x86, 32 bits), except that a numeral hashes to its value.

The kernels read eight bytes at a time, so their text must be followed by `PADDING` readable bytes.
"""

from typing import Any

import mmh3
import numpy as np

from terafit.learner.runtime.arrays import Bytes, Offsets, Slots
from terafit.learner.runtime.compiled import I64, U32, U64, inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import load_word

PADDING = 64
CONSTANT_HASH = 11650396
"""The hash under which VW stores the intercept."""

_BLANKS = bytes(range(0x21))
_BATCH = 512


def hash_name(name: bytes, seed: int, hash_all: bool = False) -> int:
    """Returns VW's hash of a name. With `hash_all`, as with `--hash all`, numerals are hashed like other names."""
    if not hash_all:
        name = name.strip(_BLANKS)
        if not name or name.isdigit():
            return (int(name[-32:] or 0) + seed) % 2**32  # 2^32 divides 10^32.
    return mmh3.hash(name, seed, signed=False)


@inline
def _rotate(x: Any, bits: int) -> Any:
    return U32(U32(x << U32(bits)) | (x >> U32(32 - bits)))


@inline
def _scramble(word: Any) -> Any:
    return U32(_rotate(U32(word * U32(0xCC9E2D51)), 15) * U32(0x1B873593))


@inline
def _mix(state: Any) -> Any:
    return U32(_rotate(U32(state), 13) * U32(5) + U32(0xE6546B64))


@inline
def _finish(state: Any, length: Any) -> Any:
    state = U32(state ^ U32(length))
    state = U32(U32(state ^ (state >> U32(16))) * U32(0x85EBCA6B))
    state = U32(U32(state ^ (state >> U32(13))) * U32(0xC2B2AE35))
    return U32(state ^ (state >> U32(16)))


@inline
def murmur(text: Bytes, begin: int, end: int, seed: Any) -> Any:
    """Returns the MurmurHash3 of `text[begin:end]`."""
    state, at = U32(seed), begin
    while at + 4 <= end:
        state = _mix(state ^ _scramble(U32(load_word(text, at))))
        at += 4
    tail = U32(load_word(text, at) & U64((1 << 8 * (end - at)) - 1))
    return _finish(state ^ _scramble(tail), end - begin)


@subroutine
def hash_span(text: Bytes, begin: int, end: int, seed: Any, hash_all: bool) -> Any:
    """Returns `hash_name` of `text[begin:end]`, inside a kernel."""
    if not hash_all:
        while begin < end and text[U64(begin)] <= 0x20:
            begin += 1
        while begin < end and text[U64(end - 1)] <= 0x20:
            end -= 1
        number, at = 0, begin
        while at < end and 0x30 <= text[U64(at)] <= 0x39:
            number = number * 10 + int(text[U64(at)]) - 0x30
            at += 1
        if at == end:
            return U32(number + seed)
    return murmur(text, begin, end, seed)


def hash_spans(
    text: Bytes, begins: Offsets, lengths: Offsets, seeds: Slots, hash_all: bool, mask: int
) -> None:
    """Replaces each seed by the masked `hash_name` of its span. An empty span keeps its seed."""
    _hash_spans(text, begins, lengths, seeds, hash_all, mask, np.empty((5, _BATCH), np.uint32))


@kernel
def _hash_spans(
    text: Bytes, begins: Offsets, lengths: Offsets, seeds: Slots, hash_all: bool, mask: int, scratch: Slots
) -> None:
    """Hashes names of up to 16 bytes in a branch-free loop that vectorises, and then the others one by one."""
    w0, w1, w2, w3, irregular = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for first in range(0, len(seeds), _BATCH):
        begin, length, seed = begins[first:], lengths[first:], seeds[first : first + _BATCH]
        for i in range(len(seed)):
            low, high = load_word(text, begin[i]), load_word(text, begin[i] + 8)
            w0[i], w1[i], w2[i], w3[i] = low, low >> U64(32), high, high >> U64(32)
        any_irregular = U32(0)
        for i in range(len(seed)):
            hashed, regular = hash_short(w0[i], w1[i], w2[i], w3[i], length[i], seed[i], hash_all)
            seed[i] = U32(hashed & mask) if regular else seed[i]
            irregular[i] = not regular
            any_irregular = U32(any_irregular | U32(not regular))
        for i in range(len(seed) if any_irregular else 0):
            if irregular[i]:
                start = I64(begin[i])
                seed[i] = hash_span(text, start, start + length[i], seed[i], hash_all) & mask


@inline
def hash_short(w0: Any, w1: Any, w2: Any, w3: Any, length: Any, seed: Any, hash_all: bool) -> Any:
    """Returns the hash of a name held in four 32-bit words, and whether that hash is valid.

    It is invalid if the name has blanks or more than 16 bytes, or is hashed as a numeral and has more than 8.
    """
    tail = U32(U32(U32(1) << U32(U32(length << U32(3)) & U32(24))) - U32(1))
    state, letters, blanks = _absorb(seed, U32(0), U32(0), w0, length, U32(0), tail)
    state, letters, blanks = _absorb(state, letters, blanks, w1, length, U32(4), tail)
    state, letters, blanks = _absorb(state, letters, blanks, w2, length, U32(8), tail)
    state, letters, blanks = _absorb(state, letters, blanks, w3, length, U32(12), tail)
    digits = U64(U64(U64(w1) << U64(32) | U64(w0)) << U64(U32(U32(64) - U32(length << U32(3))) & U32(63)))
    number = U32(four_digits(U32(digits)) * U32(10000) + four_digits(U32(digits >> U64(32))))
    is_number = (letters == 0) & (not hash_all)
    hashed = U32(number + seed) if is_number else _finish(state, length)
    regular = (length <= (U32(8) if is_number else U32(16))) & (blanks == 0)
    return (hashed if length else seed), regular


@inline
def _absorb(state: Any, letters: Any, blanks: Any, word: Any, length: Any, offset: Any, tail: Any) -> Any:
    """Mixes in the word at an offset, and flags the bytes that are not digits and those that are blanks."""
    whole = length >= U32(offset + U32(4))
    used = U32(0xFFFFFFFF) if whole else (tail if length > offset else U32(0))
    state = U32(state ^ _scramble(U32(word & used)))
    tops = U32(used & U32(0x80808080))
    digits = U32(word ^ U32(0x30303030))
    letters = U32(letters | ((U32(digits + U32(0x76767676)) | digits) & tops))
    blanks = U32(blanks | (U32(word - U32(0x21212121)) & U32(~word) & tops))
    return (_mix(state) if whole else state), letters, blanks


@inline
def four_digits(word: Any) -> Any:
    """Returns the value of the four ASCII digits in a 32-bit word."""
    pairs = U32(U32(U32(word & U32(0x0F0F0F0F)) * U32(10 * 256 + 1)) >> U32(8))
    return U32(U32(U32(pairs & U32(0x00FF00FF)) * U32(100 * 65536 + 1)) >> U32(16))
