"""Parses decimal numbers inside kernels, eight digits at a time (SWAR). The text must be padded."""

import math
from typing import Any

import numpy as np

from terafit.learner.data.block import MAX_MAGNITUDE, MIN_MAGNITUDE
from terafit.learner.data.parsing.characters import DOT, LOWER_CASE, MINUS, NINE, PLUS, ZERO
from terafit.learner.runtime.arrays import Bytes
from terafit.learner.runtime.compiled import I64, U64, inline, subroutine
from terafit.learner.runtime.intrinsics import load_word, trailing_zeros

_ZEROS = 0x3030303030303030
_LETTER_N = ord("n")
_POWERS_OF_TEN = 10.0 ** np.arange(23)  # All that a float64 holds exactly.


@inline
def in_range(value: float) -> bool:
    """Returns False for NaN, and for a magnitude above `MAX_MAGNITUDE`."""
    return abs(value) <= MAX_MAGNITUDE


@inline
def is_nonzero(value: float) -> bool:
    """Returns whether a value is large enough to be stored as a feature."""
    return abs(value) >= MIN_MAGNITUDE


@inline
def read_number(text: Bytes, begin: int, end: int) -> float:
    """Returns the number that fills a span: infinite if the text is `inf` or `nan`, and NaN if it is no number."""
    sign = text[U64(begin)]
    first = begin + ((sign == MINUS) | (sign == PLUS))
    short = end - first <= 8
    value = _read_short_number(text, first, end) if short else _read_medium_number(text, first, end)
    if value < 0:
        value = _read_any_number(text, first, end)
    return -value if sign == MINUS else value


@subroutine
def read_inf_nan(text: Bytes, begin: int, end: int) -> float:
    """Returns NaN or an infinity if that is what the span says, and otherwise 0."""
    number = read_number(text, begin, end)
    if not math.isinf(number):
        return 0.0
    return math.nan if text[U64(end - 1)] | LOWER_CASE == _LETTER_N else number


@inline
def starts_number(text: Bytes, at: int) -> Any:
    """Returns whether a digit comes next, after an optional sign and decimal point."""
    at += text[at] == MINUS or text[at] == PLUS
    at += text[at] == DOT
    return ZERO <= text[at] <= NINE


@inline
def read_integer(text: Bytes, at: int, value: float) -> tuple[float, int]:
    """Appends a run of digits to `value`, and returns the result and the position where the run ends."""
    while True:
        digits, count = read_digits(text, at)
        value = value * _POWERS_OF_TEN[U64(count)] + digits
        at += count
        if count < 8 or not ZERO <= text[U64(at)] <= NINE:
            return value, at


@inline
def read_digits(text: Bytes, at: int) -> tuple[int, int]:
    """Returns the value and the length of a run of digits, or of its first eight."""
    digits = load_word(text, at) ^ U64(_ZEROS)
    count = trailing_zeros(_non_digits(digits)) >> 3
    return _value_of(digits, count), count


@inline
def _non_digits(digits: Any) -> Any:
    """Returns the top bit of each byte that is no digit, in a word whose bytes have been XORed with "0"."""
    return ((digits + U64(0x7676767676767676)) | digits) & U64(0x8080808080808080)


@inline
def _value_of(digits: Any, count: int) -> Any:
    """Returns the value of the first `count` digits in a word whose bytes have been XORed with "0"."""
    half = U64(32 - 4 * count)
    digits = digits << half << half  # In two steps: a shift by 64 is undefined.
    digits = (digits * U64(10 * 2**8 + 1)) >> U64(8) & U64(0x00FF00FF00FF00FF)
    digits = (digits * U64(100 * 2**16 + 1)) >> U64(16) & U64(0x0000FFFF0000FFFF)
    return I64((digits * U64(10000 * 2**32 + 1)) >> U64(32))


@inline
def _read_short_number(text: Bytes, begin: int, end: int) -> float:
    """Parses up to eight bytes such as `12` or `0.0298` from one word. It returns -1 for any other form."""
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
    """Parses a number such as `0.01234567` or `3.9656971e-02` without a loop. It returns -1 for any other form."""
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
    value, at = read_integer(text, begin, 0.0)
    digits, exponent = at - begin, 0.0
    if text[U64(at)] == DOT:
        point = at + 1
        value, at = read_integer(text, point, value)
        digits += at - point
        exponent = float(point - at)
    if at < end and text[U64(at)] | LOWER_CASE == 0x65:
        marker = text[U64(at + 1)]
        power_begin = at + 1 + ((marker == MINUS) | (marker == PLUS))
        power, at = read_integer(text, power_begin, 0.0)
        exponent += -power if marker == MINUS else power
        digits *= at > power_begin
    if at < end or not digits:
        return _read_rare_number(text, begin, end)
    if -len(_POWERS_OF_TEN) < exponent <= 0:
        return float(value / _POWERS_OF_TEN[U64(int(-exponent))])
    return value * math.pow(10.0, exponent) if 0 < value < math.inf else value


@subroutine
def _read_rare_number(text: Bytes, begin: int, end: int) -> float:
    """Parses `inf`, `infinity`, `nan` and hexadecimal integers."""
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
        letter = text[at] | LOWER_CASE
        if ZERO <= text[at] <= NINE:
            value = value * 16 + (letter - ZERO)
        elif 0x61 <= letter <= 0x66:
            value = value * 16 + (letter - 0x57)
        else:
            return math.nan
    return value
