"""The parser of LIBSVM text: `label[:weight] [qid:n] index:value ... [# comment]`. An index is its own slot."""

import math

from terafit.learner.data.formats.sparse_text.scanning import Parsed, Status, ends_line, next_line, stray_byte
from terafit.learner.data.parsing.characters import BAR, COLON, HASH, is_blank, skip_bom
from terafit.learner.data.parsing.numbers import in_range, is_nonzero, read_inf_nan, read_integer, read_number
from terafit.learner.runtime.arrays import Bytes, Offsets
from terafit.learner.runtime.compiled import I64, U64, inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import load_word

MAX_INDEX = 2**32 - 1
_QID = int.from_bytes(b"qid:", "little")


@kernel
def parse(
    text: Bytes, size: int, marks: Offsets, weighted: bool, non_finite: bool, out: Parsed
) -> tuple[int, int]:
    """Parses whole lines into `out`, and returns the counts of rows and of bad lines.

    With `weighted`, a pair that starts a line is `label:weight`. With `non_finite`, values may be NaN or infinite.
    """
    at = mark = rows = errors = 0
    while at < size:
        status, where, mark, label, features = _line(text, marks, at, mark, weighted, non_finite, out, rows)
        if status != Status.OK:
            out.errors[errors, 0], out.errors[errors, 1] = where, status.value
            errors += 1
        elif features >= 0:
            out.labels[rows], out.offsets[rows] = label, 0.0
            out.tag_spans[rows, 0] = out.tag_spans[rows, 1] = 0
            out.line_begins[rows] = at
            rows += 1
            out.starts[rows] = features
        at, mark = next_line(text, marks, mark)
    return rows, errors


@inline
def _line(
    text: Bytes, marks: Offsets, at: int, mark: int, weighted: bool, non_finite: bool, out: Parsed, row: int
) -> tuple[Status, int, int, float, int]:
    """Parses a line. Returns any error, its offset, the mark reached, the label, and the row's end (-1 if blank)."""
    begin = skip_bom(text, at)
    label, empty, count, out.weights[row] = math.nan, True, out.starts[row], 1.0
    end = I64(marks[U64(mark)])
    if text[U64(end)] == COLON and (weighted or read_integer(text, begin, 0.0)[1] < end):
        first = _read_label(text, begin, end)
        if in_range(first):
            label = first
            weight_end = I64(marks[U64(mark + 1)])
            weight = out.weights[row] = _read_label(text, end + 1, weight_end)
            if not (weight >= 0 and in_range(weight)):
                return Status.WEIGHT, begin, mark, label, count
            begin, mark, empty = weight_end, mark + 1, False
            if text[U64(begin)] == COLON:
                return Status.PAIR, begin, mark, label, count
    while True:
        end = I64(marks[U64(mark)])
        if text[U64(end)] == COLON:
            colon, mark = end, mark + 1
            end = I64(marks[U64(mark)])
            index, index_end = read_integer(text, begin, 0.0)
            value = read_number(text, colon + 1, end)
            if begin < index_end == colon and index <= MAX_INDEX and in_range(value):
                out.slots[U64(count)], out.values[U64(count)] = int(index), value
                count += is_nonzero(value)
            elif text[U64(begin)] == HASH:
                break
            elif non_finite and begin < index_end == colon and index <= MAX_INDEX:
                special = read_inf_nan(text, colon + 1, end)
                if special == 0:
                    return _number_error(value, Status.VALUE), begin, mark, label, count
                out.slots[U64(count)], out.values[U64(count)] = int(index), special
                count += 1
            elif load_word(text, begin) & U64(0xFFFFFFFF) != _QID:
                if begin == colon or index_end < colon or index > MAX_INDEX:
                    return Status.INDEX, begin, mark, label, count
                return _number_error(value, Status.VALUE), begin, mark, label, count
            empty = False
        elif end > begin:
            if text[U64(begin)] == HASH:
                break
            if not empty:
                return Status.PAIR, begin, mark, label, count
            label, empty = read_number(text, begin, end), False
            if not in_range(label):
                return _number_error(label, Status.LABEL), begin, mark, label, count
        byte = text[U64(end)]
        if not is_blank(byte):
            if ends_line(text, end):
                break
            return (Status.PAIR if byte in (COLON, BAR) else stray_byte(byte)), end, mark, label, count
        begin, mark = end + 1, mark + 1
    return Status.OK, 0, mark, label, -1 if empty else count


@subroutine
def _read_label(text: Bytes, begin: int, end: int) -> float:
    """Calls `read_number` out of line, so that this rare path does not enlarge the loop."""
    return read_number(text, begin, end)


@inline
def _number_error(number: float, if_no_number: Status) -> Status:
    """Returns why a result of `read_number` is refused: the text is no number, or it is out of range."""
    return if_no_number if math.isnan(number) else Status.NOT_FINITE
