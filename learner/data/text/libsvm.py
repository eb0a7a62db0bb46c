"""LIBSVM's text format: `label[:weight] [qid:n] index:value ... [# comment]`. An index is its own slot."""

import math

from terafit.learner.data.block import Slots
from terafit.learner.data.text.scanning import (
    BAR,
    COLON,
    HASH,
    Fault,
    Parsed,
    counts,
    ends_line,
    is_allowed,
    is_blank,
    next_line,
    read_more_digits,
    read_non_finite,
    read_number,
    skip_byte_order_mark,
    stray_byte,
)
from terafit.learner.runtime.arrays import Bytes
from terafit.learner.runtime.compiled import inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import I64, U64, load_word

LARGEST_INDEX = 2**32 - 1
_QID = int.from_bytes(b"qid:", "little")


@kernel
def parse(
    text: Bytes, size: int, marks: Slots, weighted: bool, non_finite: bool, out: Parsed
) -> tuple[int, int]:
    """Returns the counts of rows and of bad lines.

    With `weighted`, a pair that starts a line is `label:weight`. With `non_finite`, values may be NaN or infinite.
    """
    at = mark = rows = faults = 0
    while at < size:
        fault, where, mark, label, features = _line(text, marks, at, mark, weighted, non_finite, out, rows)
        if fault != Fault.NONE:
            out.faults[faults, 0], out.faults[faults, 1] = where, fault.value
            faults += 1
        elif features >= 0:
            out.labels[rows], out.offsets[rows] = label, 0.0
            out.tag_spans[rows, 0] = out.tag_spans[rows, 1] = 0
            out.line_begins[rows] = at
            rows += 1
            out.starts[rows] = features
        at, mark = next_line(text, marks, mark)
    return rows, faults


@inline
def _line(
    text: Bytes, marks: Slots, at: int, mark: int, weighted: bool, non_finite: bool, out: Parsed, row: int
) -> tuple[Fault, int, int, float, int]:
    """Returns any fault, its place, the mark reached, the label, and the count: -1 for an empty line."""
    begin = skip_byte_order_mark(text, at)
    label, empty, count, out.weights[row] = math.nan, True, out.starts[row], 1.0
    end = I64(marks[U64(mark)])
    if text[U64(end)] == COLON and (weighted or read_more_digits(text, begin, 0.0)[1] < end):
        first = _read_label(text, begin, end)
        if is_allowed(first):
            label = first
            weight_end = I64(marks[U64(mark + 1)])
            weight = out.weights[row] = _read_label(text, end + 1, weight_end)
            if not (weight >= 0 and is_allowed(weight)):
                return Fault.WEIGHT, begin, mark, label, count
            begin, mark, empty = weight_end, mark + 1, False
            if text[U64(begin)] == COLON:
                return Fault.PAIR, begin, mark, label, count
    while True:
        end = I64(marks[U64(mark)])
        if text[U64(end)] == COLON:
            colon, mark = end, mark + 1
            end = I64(marks[U64(mark)])
            index, index_end = read_more_digits(text, begin, 0.0)
            value = read_number(text, colon + 1, end)
            if begin < index_end == colon and index <= LARGEST_INDEX and is_allowed(value):
                out.slots[U64(count)], out.values[U64(count)] = int(index), value
                count += counts(value)
            elif text[U64(begin)] == HASH:
                break
            elif non_finite and begin < index_end == colon and index <= LARGEST_INDEX:
                special = read_non_finite(text, colon + 1, end)
                if special == 0:
                    return (Fault.VALUE if math.isnan(value) else Fault.NOT_FINITE), begin, mark, label, count
                out.slots[U64(count)], out.values[U64(count)] = int(index), special
                count += 1
            elif load_word(text, begin) & U64(0xFFFFFFFF) != _QID:
                if begin == colon or index_end < colon or index > LARGEST_INDEX:
                    return Fault.INDEX, begin, mark, label, count
                return (Fault.VALUE if math.isnan(value) else Fault.NOT_FINITE), begin, mark, label, count
            empty = False
        elif end > begin:
            if text[U64(begin)] == HASH:
                break
            if not empty:
                return Fault.PAIR, begin, mark, label, count
            label, empty = read_number(text, begin, end), False
            if not is_allowed(label):
                return (Fault.LABEL if math.isnan(label) else Fault.NOT_FINITE), begin, mark, label, count
        byte = text[U64(end)]
        if not is_blank(byte):
            if ends_line(text, end):
                break
            return (Fault.PAIR if byte in (COLON, BAR) else stray_byte(byte)), end, mark, label, count
        begin, mark = end + 1, mark + 1
    return Fault.NONE, 0, mark, label, -1 if empty else count


@subroutine
def _read_label(text: Bytes, begin: int, end: int) -> float:
    return read_number(text, begin, end)
