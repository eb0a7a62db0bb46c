"""Rewrites JSON Lines before Arrow parses it, so that Arrow infers no types and a map's keys become no columns.

Every value becomes a string, since Arrow would round a long id to a double, reformat a date, and refuse a key
that holds both 7 and "7b". An object that is a map becomes a list of alternating keys and values.
"""

import json
from typing import NamedTuple

import numpy as np

from terafit.learner.data.features.hashing import hash_name, murmur
from terafit.learner.data.parsing.characters import COLON, COMMA, DOUBLE_QUOTE, NEWLINE, SPACE, skip_bom
from terafit.learner.runtime.arrays import Bytes, Indices
from terafit.learner.runtime.compiled import U64, kernel

MAX_DEPTH = 64

_BACKSLASH, _OPEN_BRACE, _CLOSE_BRACE, _OPEN_BRACKET, _CLOSE_BRACKET = b"\\{}[]"
_NESTING = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_BARE = np.array([bytes([byte]).isalnum() or byte in b"+-." for byte in range(256)])
_STARTS_VALUE = np.array([byte in b"-0123456789tfNI" for byte in range(256)])


class Rewritten(NamedTuple):
    """The result of `rewrite`."""

    text: Bytes
    """The new text. Bare values are quoted, and strings have a leading space, which hides dates from Arrow."""
    begins: Indices
    """The offset in the original text of each line that is not blank."""
    valid: bool
    """Whether each line looks like one object."""
    keys: int
    """An estimate of the count of distinct keys, from their hashes."""


def rewrite(text: Bytes, size: int, maps: list[str]) -> Rewritten:
    """Rewrites `size` bytes of whole lines. `maps` are the top-level keys whose objects are maps."""
    texts = {json.dumps(key, ensure_ascii=ascii_)[1:-1] for key in maps for ascii_ in (True, False)}
    hashes = np.array([hash_name(key.encode(), 0, True) for key in texts], np.int64)
    out, begins = np.empty(3 * size, np.uint8), np.empty(size // 2 + 1, np.int64)
    seen = np.zeros(1 << 16, np.uint8)
    used, rows, valid = _rewrite(text, size, hashes, out, begins, seen)
    return Rewritten(out[:used], begins[:rows], valid, int(np.count_nonzero(seen)))


@kernel
def _rewrite(
    text: Bytes, size: int, maps: Indices, out: Bytes, begins: Indices, seen: Bytes
) -> tuple[int, int, bool]:
    """Returns the bytes written, the row count and whether all lines are valid. `seen` marks the keys' hashes."""
    at = used = rows = 0
    valid = True
    while at < size:
        begin, at = at, skip_bom(text, at)
        while text[at] <= SPACE and text[at] != NEWLINE:
            at += 1
        if text[at] != NEWLINE:
            begins[rows] = begin
            rows += 1
            valid &= text[at] == _OPEN_BRACE
        depth = string_begin = string_end = 0
        is_map = False
        while text[U64(at)] != NEWLINE:
            byte = text[U64(at)]
            if _STARTS_VALUE[byte]:
                out[U64(used)] = DOUBLE_QUOTE
                used += 1
                while _BARE[text[U64(at)]]:
                    out[U64(used)] = text[U64(at)]
                    used, at = used + 1, at + 1
                out[U64(used)] = DOUBLE_QUOTE
                used += 1
                continue
            written = byte
            if byte == DOUBLE_QUOTE:
                out[U64(used)], out[U64(used + 1)] = byte, SPACE
                used, at = used + 2, at + 1
                string_begin, escaped = at, False
                while text[U64(at)] != NEWLINE and (escaped or text[U64(at)] != DOUBLE_QUOTE):
                    escaped = not escaped and text[U64(at)] == _BACKSLASH
                    out[U64(used)] = text[U64(at)]
                    used, at = used + 1, at + 1
                string_end = at
                if text[U64(at)] == NEWLINE:
                    valid = False
                    break
            elif is_map and depth == 2 and byte in (COLON, _CLOSE_BRACE):
                written = np.uint8(COMMA if byte == COLON else _CLOSE_BRACKET)
            elif is_map and depth == 1 and _NESTING[byte] > 0:
                written = np.uint8(_OPEN_BRACKET)
                valid &= byte == _OPEN_BRACE
            elif byte == COLON:
                key = np.int64(murmur(text, string_begin, string_end, 0))
                seen[key % len(seen)] = 1
                if depth == 1:
                    is_map = False
                    for hashed in maps:
                        is_map |= key == hashed
            depth += _NESTING[byte]
            valid &= depth <= MAX_DEPTH
            out[U64(used)] = written
            used, at = used + 1, at + 1
        valid &= depth == 0
        out[U64(used)] = NEWLINE
        used, at = used + 1, at + 1
    return used, rows, valid
