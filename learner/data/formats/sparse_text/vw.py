"""The parser of VW text: `[label [importance [initial]]] [tag]|namespace[:scale] name[:value] ... |...`

A line that VW reads correctly gives VW's features. Where VW would drop or garble part of a line, this parser
reads what was meant if that is clear, and otherwise reports an error.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.features.hashing import hash_span
from terafit.learner.data.formats.sparse_text.scanning import Parsed, Status, ends_line, next_line, stray_byte
from terafit.learner.data.parsing.characters import BAR, COLON, QUOTE, SPACE, TAB, is_blank, skip_bom
from terafit.learner.data.parsing.numbers import (
    in_range,
    is_nonzero,
    read_inf_nan,
    read_number,
    starts_number,
)
from terafit.learner.runtime.arrays import Bytes, Groups, Indices, Offsets
from terafit.learner.runtime.compiled import I64, U32, U64, inline, kernel, subroutine

_YES: Any = np.True_  # A literal would have numba compile `hash_span` a second time.


class Options(NamedTuple):
    """The hashing and parsing options, in a form that kernels can take."""

    hash_all: bool
    seed: int
    default_hash: int
    named_hashes: Indices
    """The hashes, with seed 0 and `hash_all`, of the namespaces that are known by full name."""
    named_groups: Groups
    fields_before_number_tag: int
    """A number that touches the bar is a tag after this many fields. Before that it is ambiguous, and refused."""
    non_finite: bool
    """Whether a feature's value may be NaN or infinite."""


@kernel
def parse(text: Bytes, size: int, marks: Offsets, options: Options, out: Parsed) -> tuple[int, int]:
    """Parses whole lines into `out`, and returns the counts of rows and of bad lines."""
    at = mark = rows = errors = 0
    while at < size:
        begin = skip_bom(text, at)
        if not ends_line(text, begin):
            status, where, mark = _header(text, marks, begin, mark, options, out, rows)
            features = out.starts[rows]
            if status == Status.OK and text[marks[U64(mark)]] == BAR:
                status, where, mark, features = _body(text, marks, mark, options, out, features)
            if status == Status.OK:
                out.line_begins[rows] = at
                rows += 1
                out.starts[rows] = features
            else:
                out.errors[errors, 0], out.errors[errors, 1] = where, status.value
                errors += 1
        at, mark = next_line(text, marks, mark)
    return rows, errors


@inline
def _header(
    text: Bytes, marks: Offsets, begin: int, mark: int, options: Options, out: Parsed, row: int
) -> tuple[Status, int, int]:
    """Parses up to the first bar. Returns any error, its offset, and the mark reached."""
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
            return Status.NO_BAR, first, mark
    elif tab >= 0:
        # Hadoop streaming puts a key before a tab. A tab between a label and a tag or a bar is only a space.
        first, last = _token(text, tab, end)
        key, key_end = _token(text, begin, tab)
        is_word = text[U64(key)] != QUOTE and math.isnan(_read_header_number(text, key, key_end))
        if is_word or (first < end and not math.isnan(_read_header_number(text, first, last))):
            begin = tab
    status, where = _header_fields(text, begin, end, options.fields_before_number_tag, out, row)
    return status, where, mark


@inline
def _header_fields(
    text: Bytes, begin: int, end: int, fields_before_tag: int, out: Parsed, row: int
) -> tuple[Status, int]:
    """Parses the label, importance, initial score and tag into `out`. Returns the status and any error's offset."""
    out.labels[row], out.weights[row], out.offsets[row] = math.nan, 1.0, 0.0
    out.tag_spans[row, 0] = out.tag_spans[row, 1] = 0
    fields = 0
    first, last = _token(text, begin, end)
    while first < end:
        number = _read_header_number(text, first, last)
        quoted = text[U64(first)] == QUOTE
        following, following_last = _token(text, last, end)
        if last == end or (quoted and following == end):
            if fields < fields_before_tag and in_range(number):
                return Status.NUMBER_ON_BAR, first
            out.tag_spans[row, 0], out.tag_spans[row, 1] = first + quoted, last
        elif fields == 3:
            return Status.LONG_HEADER, first
        elif math.isnan(number) or (fields == 1 and number < 0):
            return (Status.IMPORTANCE if fields else Status.LABEL), first
        elif not in_range(number):
            return Status.NOT_FINITE, first
        else:
            (out.labels, out.weights, out.offsets)[fields][row] = number
            fields += 1
        first, last = following, following_last
    return Status.OK, 0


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
    text: Bytes, marks: Offsets, mark: int, options: Options, out: Parsed, count: int
) -> tuple[Status, int, int, int]:
    """Parses from a bar to the line's end. Returns any error, its offset, the mark reached and the feature count."""
    end = I64(marks[U64(mark)])
    while text[U64(end)] == BAR:
        begin, mark = end + 1, mark + 1
        end = I64(marks[U64(mark)])
        name_end, scale, seed = end, 1.0, U32(options.default_hash)
        if end > begin:
            seed = hash_span(text, begin, end, U32(options.seed), options.hash_all)
        if text[U64(end)] == COLON:
            mark += 1
            end = I64(marks[U64(mark)])
            scale = _read_header_number(text, name_end + 1, end)
            if name_end == begin or not in_range(scale) or text[U64(end)] == COLON:
                return Status.SCALE, begin, mark, count
        first = count
        status, where, mark, count = _features(text, marks, mark, seed, scale, options, out, count)
        if status != Status.OK:
            return status, where, mark, count
        if len(out.groups):
            group = _group(text, begin, name_end, options)
            for i in range(U64(first), U64(count)):
                out.groups[i] = group
        end = I64(marks[U64(mark)])
    return (Status.OK if ends_line(text, end) else stray_byte(text[U64(end)])), end, mark, count


@inline
def _features(
    text: Bytes, marks: Offsets, mark: int, seed: Any, scale: float, options: Options, out: Parsed, count: int
) -> tuple[Status, int, int, int]:
    """Parses one namespace's features. It records their names' spans, which are hashed together later."""
    nameless = 0
    scale_is_nonzero = is_nonzero(scale)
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
            count += (end > begin) & scale_is_nonzero
            continue
        mark += 1
        end = I64(marks[U64(mark)])
        byte = text[U64(end)]
        value = read_number(text, name_end + 1, end) * scale
        if name_end == begin:
            out.slots[i] = seed + nameless
            nameless += 1
        if not in_range(value) or byte == COLON:
            if options.non_finite and byte != COLON and read_inf_nan(text, name_end + 1, end) != 0:
                out.values[i] = read_inf_nan(text, name_end + 1, end) * scale
                count += scale_is_nonzero
                continue
            status, mark, out.slots[i] = _word_value(text, marks, mark, begin, seed, options.hash_all)
            if status != Status.OK:
                return status, begin, mark, count
            if name_end == begin:  # To VW, `:word` is `word`.
                out.name_begins[i], nameless = begin + 1, nameless - 1
            out.name_lengths[i], value = 0, 1.0
            end = I64(marks[U64(mark)])
            byte = text[U64(end)]
        out.values[i] = value
        count += is_nonzero(value)
    return Status.OK, 0, mark, count


@subroutine
def _word_value(text: Bytes, marks: Offsets, mark: int, begin: int, seed: Any, hash_all: bool) -> Any:
    """Parses `city:Lyon` as one feature. Returns any error, the mark at its end, and its hash."""
    colon = I64(marks[mark - 1])
    while text[marks[mark]] == COLON:
        mark += 1
    first, end = colon + 1, I64(marks[mark])
    if first == end:
        return Status.NO_VALUE, mark, seed
    if not math.isnan(_read_header_number(text, first, end)):
        return Status.NOT_FINITE, mark, seed
    if starts_number(text, first):
        return Status.VALUE, mark, seed
    name = hash_span(text, begin, colon, seed, hash_all)
    return Status.OK, mark, hash_span(text, first, end, name, hash_all)


@inline
def _group(text: Bytes, begin: int, end: int, options: Options) -> Any:
    if begin == end:
        return SPACE
    if len(options.named_hashes):
        name = hash_span(text, begin, end, U32(0), _YES)
        for i in range(len(options.named_hashes)):
            if options.named_hashes[i] == name:
                return I64(options.named_groups[i])
    return I64(text[U64(begin)])
