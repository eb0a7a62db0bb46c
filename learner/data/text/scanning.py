"""What the line parsers share: delimiters, numbers, faults and the arrays that they fill."""

import math
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.data.block import LARGEST_VALUE, SMALLEST_VALUE, Groups, Slots
from terafit.learner.runtime.arrays import Bytes, Floats, Indices
from terafit.learner.runtime.compiled import inline, kernel, subroutine
from terafit.learner.runtime.intrinsics import I64, U64, byte_finder, count_ones, load_word, trailing_zeros

SPACE, TAB, RETURN, NEWLINE, COLON, BAR, QUOTE, HASH = b" \t\r\n:|'#"
PLUS, MINUS, DOT, ZERO, NINE = b"+-.09"
BYTE_ORDER_MARK = 0xBFBBEF
_ZEROS = 0x3030303030303030
_LOWER_CASE = 0x20
_LETTER_N = ord("n")
_POWERS_OF_TEN = 10.0 ** np.arange(23)  # All that a float64 holds exactly.
_find_delimiters = byte_finder(b" \t\r\n:|\0")
_find_newlines = byte_finder(b"\n")


class Fault(IntEnum):
    NONE = 0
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
    """Room for the most that a piece of text can hold."""

    labels: Floats
    weights: Floats
    offsets: Floats
    starts: Indices
    line_begins: Indices
    tag_spans: Indices
    """Shape (lines, 2): where each tag begins and ends."""
    faults: Indices
    """Shape (lines, 2): where each bad line goes wrong, and how."""
    name_begins: Slots
    name_lengths: Slots
    slots: Slots
    """The seed of each name's hash, or the hash itself where the length is 0."""
    values: Floats
    groups: Groups


@kernel
def mark_delimiters(text: Bytes, size: int, marks: Slots) -> tuple[int, int]:
    """Lists where the delimiters are, and counts them and the lines. `marks` needs `size + 64` places.

    With the token ends known beforehand, no token waits for the one before it to be scanned.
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
def _non_digits(digits: Any) -> Any:
    """The top bit of each byte that is no digit, of eight from which "0" has been taken away."""
    return ((digits + U64(0x7676767676767676)) | digits) & U64(0x8080808080808080)


@inline
def _value_of(digits: Any, count: int) -> Any:
    half = U64(32 - 4 * count)
    digits = digits << half << half  # In two steps: a shift by 64 is undefined.
    digits = (digits * U64(10 * 2**8 + 1)) >> U64(8) & U64(0x00FF00FF00FF00FF)
    digits = (digits * U64(100 * 2**16 + 1)) >> U64(16) & U64(0x0000FFFF0000FFFF)
    return I64((digits * U64(10000 * 2**32 + 1)) >> U64(32))


@inline
def read_digits(text: Bytes, at: int) -> tuple[int, int]:
    """The value and the length of a run of digits, or of its first eight."""
    digits = load_word(text, at) ^ U64(_ZEROS)
    count = trailing_zeros(_non_digits(digits)) >> 3
    return _value_of(digits, count), count


@inline
def read_more_digits(text: Bytes, at: int, value: float) -> tuple[float, int]:
    """Appends a run of digits to a value, and says where the run ends."""
    while True:
        digits, count = read_digits(text, at)
        value = value * _POWERS_OF_TEN[U64(count)] + digits
        at += count
        if count < 8 or not ZERO <= text[U64(at)] <= NINE:
            return value, at


@inline
def read_number(text: Bytes, begin: int, end: int) -> float:
    """The number that fills a span: infinite where it is spelt `inf` or `nan`, NaN where there is none."""
    sign = text[U64(begin)]
    first = begin + ((sign == MINUS) | (sign == PLUS))
    value = (
        _read_short_number(text, first, end) if end - first <= 8 else _read_medium_number(text, first, end)
    )
    if value < 0:
        value = _read_any_number(text, first, end)
    return -value if sign == MINUS else value


@inline
def _read_short_number(text: Bytes, begin: int, end: int) -> float:
    """`12` or `0.0298`, from one word. Like `_read_medium_number`, it gives -1 for anything else."""
    length, word = end - begin, load_word(text, begin) ^ U64(_ZEROS)
    if length <= 0:
        return -1.0
    others = _non_digits(word) & (U64(-1) >> U64(64 - 8 * length))
    if not others:
        return float(_value_of(word, length))
    whole = trailing_zeros(others) >> 3
    if (others & (others - U64(1)) != 0) | (text[U64(begin + whole)] != DOT) | (length == 1):
        return -1.0
    head = (U64(1) << U64(8 * whole)) - U64(1)
    digits = _value_of(word & head | word >> U64(8) & ~head, length - 1)
    return float(digits / _POWERS_OF_TEN[U64(length - 1 - whole)])


@inline
def _read_medium_number(text: Bytes, begin: int, end: int) -> float:
    """`0.01234567` or `3.9656971e-02`, without a loop."""
    whole, digits = read_digits(text, begin)
    fraction, decimals = read_digits(text, begin + digits + 1)
    at, power = begin + digits + 1 + decimals, decimals
    if (end - at == 4) & (load_word(text, at) & U64(0xF0FFFFDF) == 0x30302D45):  # e-0 and a digit
        at, power = end, power + I64(text[U64(end - 1)]) - ZERO
        at -= text[U64(end - 1)] > NINE
    if (at != end) | (text[U64(begin + digits)] != DOT):
        return -1.0
    return float((whole * _POWERS_OF_TEN[U64(decimals)] + fraction) / _POWERS_OF_TEN[U64(power)])


@subroutine
def _read_any_number(text: Bytes, begin: int, end: int) -> float:
    value, at = read_more_digits(text, begin, 0.0)
    digits, exponent = at - begin, 0.0
    if text[U64(at)] == DOT:
        point = at + 1
        value, at = read_more_digits(text, point, value)
        digits += at - point
        exponent = float(point - at)
    if at < end and text[U64(at)] | _LOWER_CASE == 0x65:
        marker = text[U64(at + 1)]
        power_begin = at + 1 + ((marker == MINUS) | (marker == PLUS))
        power, at = read_more_digits(text, power_begin, 0.0)
        exponent += -power if marker == MINUS else power
        digits *= at > power_begin
    if at < end or not digits:
        return _read_rare_number(text, begin, end)
    if -len(_POWERS_OF_TEN) < exponent <= 0:
        return float(value / _POWERS_OF_TEN[U64(int(-exponent))])
    return value * math.pow(10.0, exponent) if 0 < value < math.inf else value


@subroutine
def _read_rare_number(text: Bytes, begin: int, end: int) -> float:
    word = load_word(text, begin) | U64(0x2020202020202020)
    three = word & U64(0xFFFFFF)
    if end - begin == 3 and (three == 0x666E69 or three == 0x6E616E):  # inf, nan
        return math.inf
    if end - begin == 8 and word == U64(0x7974696E69666E69):  # infinity
        return math.inf
    if end - begin < 3 or word & U64(0xFFFF) != 0x7830:  # 0x
        return math.nan
    value = 0.0
    for at in range(begin + 2, end):
        letter = text[at] | _LOWER_CASE
        if ZERO <= text[at] <= NINE:
            value = value * 16 + (letter - ZERO)
        elif 0x61 <= letter <= 0x66:
            value = value * 16 + (letter - 0x57)
        else:
            return math.nan
    return value


@inline
def is_allowed(value: float) -> bool:
    return abs(value) <= LARGEST_VALUE


@subroutine
def read_non_finite(text: Bytes, begin: int, end: int) -> float:
    """NaN or an infinity where the span spells one, and otherwise 0."""
    number = read_number(text, begin, end)
    if not math.isinf(number):
        return 0.0
    return math.nan if text[U64(end - 1)] | _LOWER_CASE == _LETTER_N else number


@inline
def counts(value: float) -> bool:
    """Whether a feature with this value is present."""
    return abs(value) >= SMALLEST_VALUE


@inline
def is_blank(byte: Any) -> Any:
    return (byte == SPACE) | (byte == TAB)


@inline
def skip_byte_order_mark(text: Bytes, at: int) -> int:
    return at + 3 if load_word(text, at) & U64(0xFFFFFF) == BYTE_ORDER_MARK else at


@inline
def ends_line(text: Bytes, at: int) -> Any:
    return text[U64(at)] == NEWLINE or (text[U64(at)] == RETURN and text[U64(at + 1)] == NEWLINE)


@inline
def stray_byte(byte: Any) -> Fault:
    return Fault.STRAY_RETURN if byte == RETURN else Fault.BINARY


@inline
def next_line(text: Bytes, marks: Slots, mark: int) -> tuple[int, int]:
    """From any mark of a line, where the next line begins and its first mark."""
    while text[marks[U64(mark)]] != NEWLINE:
        mark += 1
    return marks[U64(mark)] + 1, mark + 1
