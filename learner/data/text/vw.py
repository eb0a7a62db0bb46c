"""VW's text format: `[label [importance [initial]]] [tag]|namespace[:scale] name[:value] ... |...`

Lines that VW reads soundly give VW's features. Where VW would drop or garble part of a line, this parser
reads what was meant if that is plain, and otherwise reports a fault.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import Groups, Slots
from terafit.learner.data.hashing import hash_span
from terafit.learner.data.text.scanning import (
    BAR,
    COLON,
    DOT,
    MINUS,
    NINE,
    PLUS,
    QUOTE,
    SPACE,
    TAB,
    ZERO,
    Fault,
    Parsed,
    counts,
    ends_line,
    is_allowed,
    is_blank,
    next_line,
    read_non_finite,
    read_number,
    skip_byte_order_mark,
    stray_byte,
)
from terafit.learner.runtime.arrays import Bytes, Indices
from terafit.learner.runtime.compiled import inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import I64, U32, U64

_YES: Any = np.True_  # A literal would have numba compile `hash_span` a second time.


class Namespaces(NamedTuple):
    hash_all: bool
    seed: int
    default_hash: int
    named_hashes: Indices
    """Of the namespaces that are known by full name, under seed 0 and `hash_all`."""
    named_groups: Groups
    fields_before_number_tag: int
    """A number that touches the bar is a tag after this many fields. Sooner, it may be meant as one of them."""
    non_finite: bool
    """Whether a feature's value may be NaN or infinite."""


@kernel
def parse(text: Bytes, size: int, marks: Slots, namespaces: Namespaces, out: Parsed) -> tuple[int, int]:
    """Returns the counts of rows and of bad lines."""
    at = mark = rows = faults = 0
    while at < size:
        begin = skip_byte_order_mark(text, at)
        if not ends_line(text, begin):
            fault, where, mark = _header(text, marks, begin, mark, namespaces, out, rows)
            features = out.starts[rows]
            if fault == Fault.NONE and text[marks[U64(mark)]] == BAR:
                fault, where, mark, features = _body(text, marks, mark, namespaces, out, features)
            if fault == Fault.NONE:
                out.line_begins[rows] = at
                rows += 1
                out.starts[rows] = features
            else:
                out.faults[faults, 0], out.faults[faults, 1] = where, fault.value
                faults += 1
        at, mark = next_line(text, marks, mark)
    return rows, faults


@inline
def _header(
    text: Bytes, marks: Slots, begin: int, mark: int, namespaces: Namespaces, out: Parsed, row: int
) -> tuple[Fault, int, int]:
    """Reads up to the first bar. Returns any fault, its place, and the mark reached."""
    tab = -1
    while True:
        end = I64(marks[U64(mark)])
        byte = text[U64(end)]
        if byte == BAR or ends_line(text, end):
            break
        if byte == TAB:
            tab = end if tab < 0 else tab
        elif byte != SPACE and byte != COLON:
            return stray_byte(byte), end, mark
        mark += 1
    if byte != BAR:
        first = _token(text, begin, end)[0]
        if first < end:
            return Fault.NO_BAR, first, mark
    elif tab >= 0:
        # Hadoop streaming puts a key before a tab. A tab between a label and a tag or a bar is only a space.
        first, last = _token(text, tab, end)
        key, key_end = _token(text, begin, tab)
        is_word = text[U64(key)] != QUOTE and math.isnan(_read_header_number(text, key, key_end))
        if is_word or (first < end and not math.isnan(_read_header_number(text, first, last))):
            begin = tab
    fault, where = _header_fields(text, begin, end, namespaces.fields_before_number_tag, out, row)
    return fault, where, mark


@inline
def _header_fields(
    text: Bytes, begin: int, end: int, sure_of_tag: int, out: Parsed, row: int
) -> tuple[Fault, int]:
    out.labels[row], out.weights[row], out.offsets[row] = math.nan, 1.0, 0.0
    out.tag_spans[row, 0] = out.tag_spans[row, 1] = 0
    fields = 0
    first, last = _token(text, begin, end)
    while first < end:
        number = _read_header_number(text, first, last)
        quoted = text[U64(first)] == QUOTE
        following, following_last = _token(text, last, end)
        if last == end or (quoted and following == end):
            if fields < sure_of_tag and is_allowed(number):
                return Fault.NUMBER_ON_BAR, first
            out.tag_spans[row, 0], out.tag_spans[row, 1] = first + quoted, last
        elif fields == 3:
            return Fault.LONG_HEADER, first
        elif math.isnan(number) or (fields == 1 and number < 0):
            return (Fault.IMPORTANCE if fields else Fault.LABEL), first
        elif not is_allowed(number):
            return Fault.NOT_FINITE, first
        else:
            (out.labels, out.weights, out.offsets)[fields][row] = number
            fields += 1
        first, last = following, following_last
    return Fault.NONE, 0


@inline
def _token(text: Bytes, at: int, end: int) -> tuple[int, int]:
    while at < end and is_blank(text[U64(at)]):
        at += 1
    last = at
    while last < end and not is_blank(text[U64(last)]):
        last += 1
    return at, last


@subroutine
def _read_header_number(text: Bytes, begin: int, end: int) -> float:
    return read_number(text, begin, end)


@inline
def _body(
    text: Bytes, marks: Slots, mark: int, namespaces: Namespaces, out: Parsed, count: int
) -> tuple[Fault, int, int, int]:
    """Reads from a bar to the line's end. Returns any fault, its place, the mark reached and the count."""
    end = I64(marks[U64(mark)])
    while text[U64(end)] == BAR:
        begin, mark = end + 1, mark + 1
        end = I64(marks[U64(mark)])
        name_end, scale, seed = end, 1.0, U32(namespaces.default_hash)
        if end > begin:
            seed = hash_span(text, begin, end, U32(namespaces.seed), namespaces.hash_all)
        if text[U64(end)] == COLON:
            mark += 1
            end = I64(marks[U64(mark)])
            scale = _read_header_number(text, name_end + 1, end)
            if name_end == begin or not is_allowed(scale) or text[U64(end)] == COLON:
                return Fault.SCALE, begin, mark, count
        first = count
        fault, where, mark, count = _features(text, marks, mark, seed, scale, namespaces, out, count)
        if fault != Fault.NONE:
            return fault, where, mark, count
        if len(out.groups):
            group = _group(text, begin, name_end, namespaces)
            for i in range(U64(first), U64(count)):
                out.groups[i] = group
        end = I64(marks[U64(mark)])
    return (Fault.NONE if ends_line(text, end) else stray_byte(text[U64(end)])), end, mark, count


@inline
def _features(
    text: Bytes,
    marks: Slots,
    mark: int,
    seed: Any,
    scale: float,
    namespaces: Namespaces,
    out: Parsed,
    count: int,
) -> tuple[Fault, int, int, int]:
    """Reads one namespace's features, leaving their names to be hashed together later."""
    nameless = 0
    scale_counts = counts(scale)
    end = I64(marks[U64(mark)])
    byte = text[U64(end)]
    while is_blank(byte):
        begin, mark = end + 1, mark + 1
        end = name_end = I64(marks[U64(mark)])
        byte = text[U64(end)]
        i = U64(count)
        out.name_begins[i], out.name_lengths[i], out.slots[i] = begin, end - begin, seed
        if byte != COLON:
            out.values[i] = scale
            count += (end > begin) & scale_counts
            continue
        mark += 1
        end = I64(marks[U64(mark)])
        byte = text[U64(end)]
        value = read_number(text, name_end + 1, end) * scale
        if name_end == begin:
            out.slots[i] = seed + nameless
            nameless += 1
        if not is_allowed(value) or byte == COLON:
            if namespaces.non_finite and byte != COLON and read_non_finite(text, name_end + 1, end) != 0:
                out.values[i] = read_non_finite(text, name_end + 1, end) * scale
                count += scale_counts
                continue
            fault, mark, out.slots[i] = _word_value(text, marks, mark, begin, seed, namespaces.hash_all)
            if fault != Fault.NONE:
                return fault, begin, mark, count
            if name_end == begin:  # To VW, `:word` is `word`.
                out.name_begins[i], nameless = begin + 1, nameless - 1
            out.name_lengths[i], value = 0, 1.0
            end = I64(marks[U64(mark)])
            byte = text[U64(end)]
        out.values[i] = value
        count += counts(value)
    return Fault.NONE, 0, mark, count


@subroutine
def _word_value(text: Bytes, marks: Slots, mark: int, begin: int, seed: Any, hash_all: bool) -> Any:
    """`city:Lyon` is one feature. Returns any fault, the mark at its end, and its hash."""
    colon = I64(marks[mark - 1])
    while text[marks[mark]] == COLON:
        mark += 1
    first, end = colon + 1, I64(marks[mark])
    if first == end:
        return Fault.NO_VALUE, mark, seed
    if not math.isnan(_read_header_number(text, first, end)):
        return Fault.NOT_FINITE, mark, seed
    digit = first + (text[first] == MINUS or text[first] == PLUS)
    digit += text[digit] == DOT
    if ZERO <= text[digit] <= NINE:
        return Fault.VALUE, mark, seed
    return (
        Fault.NONE,
        mark,
        hash_span(text, first, end, hash_span(text, begin, colon, seed, hash_all), hash_all),
    )


@inline
def _group(text: Bytes, begin: int, end: int, namespaces: Namespaces) -> Any:
    if begin == end:
        return SPACE
    if len(namespaces.named_hashes):
        name = hash_span(text, begin, end, U32(0), _YES)
        for i in range(len(namespaces.named_hashes)):
            if namespaces.named_hashes[i] == name:
                return I64(namespaces.named_groups[i])
    return I64(text[U64(begin)])
