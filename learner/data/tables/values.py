"""The definition of how one cell's text is parsed. The kernels in `cells.py` agree with it on the common forms."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import mmh3

from terafit.learner.data.block import MAX_MAGNITUDE

BLANKS = "".join(map(chr, range(0x21)))
ERRORS = frozenset(
    {
        "#N/A",
        "#DIV/0!",
        "#VALUE!",
        "#REF!",
        "#NAME?",
        "#NUM!",
        "#NULL!",
        "#SPILL!",
        "#CALC!",
        "#FIELD!",
        "#BLOCKED!",
    }
    | {"#CONNECT!", "#BUSY!", "#UNKNOWN!", "#EXTERNAL!", "#PYTHON!", "#TIMEOUT!", "#ERROR!"}
)
"""What a spreadsheet writes for a formula that failed. They are missing values in every kind of column but text."""
MISSING = frozenset(
    {
        "",
        "na",
        "n/a",
        "<na>",
        "nan",
        "nat",
        "null",
        "none",
        "nil",
        "\\n",
        "?",
        "-",
        ".",
        *map(str.lower, ERRORS),
    }
)
"""What counts as missing in a column of numbers or dates, in any letter case."""
NULLS = frozenset({"NA", "N/A", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"})
"""What R, pandas, spreadsheets and databases write for an empty category or label."""
ASSUMED_POINT, UNKNOWN_MARK = "", "?"
"""Stand-ins for the decimal mark of a file that does not show it. Under both, 1,500 is unreadable, and a point is
a decimal mark. Under the second, which is for files that may well use a comma, 1.500 is unreadable too."""
TRUTHS = {"true": 1.0, "false": 0.0}
UNREADABLE = math.inf
SECONDS_PER_DAY = 86400
EPOCH_SECONDS = "%s"
SHORT_HOUR = r"([ T])([0-9]:)"
PARTS = {
    "hour": tuple(map(str, range(24))),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
}
"""The categories of each calendar part. They are written out because the standard library's follow the locale."""
EXACT_INTEGERS = 2**53
"""Below this, no two integers are the same float."""

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
_GROUPED = re.compile(
    r"[-+]?([1-9][0-9]{0,2}(?P<mark>[,' \xa0\u2009\u202f\u2019])[0-9]{3}((?P=mark)[0-9]{3})*"
    r"|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3})(\.[0-9]+)?"
)
"""A number with a decimal point and thousands separators. The second form is India's, as in 1,20,000."""
_EITHER_MARK = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SCIENTIFIC = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+[0-9]{2}")
_CASELESS_CLASSES = ("yes", "no", "true", "false")
_INFINITIES = {sign + word for sign in ("", "+", "-") for word in ("inf", "infinity")}
_SWAP_MARKS = str.maketrans(",.", ".,")


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING


def plain_number(text: str, decimal: str) -> float:
    """Returns what `number` does, except that a number with thousands separators is unreadable."""
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in MISSING:
        return math.nan
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    value = float(text) if _NUMBER.fullmatch(text) else TRUTHS.get(text, UNREADABLE)
    return value if abs(value) <= MAX_MAGNITUDE else UNREADABLE


def number(text: str, decimal: str = ASSUMED_POINT) -> float:
    """Returns a cell's number: NaN if it is missing, and `UNREADABLE` if it is no number within range."""
    if decimal == UNKNOWN_MARK:
        return UNREADABLE if has_either_mark(text) else min(number(text, "."), _grouped_number(text, ","))
    if (value := plain_number(text, decimal)) != UNREADABLE:
        return value
    return (
        UNREADABLE if decimal == ASSUMED_POINT and has_either_mark(text) else _grouped_number(text, decimal)
    )


def _grouped_number(text: str, decimal: str) -> float:
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    text = text.translate(_SWAP_MARKS) if decimal == "," else text
    return plain_number(re.sub(r"[^-.0-9]", "", text), ".") if _GROUPED.fullmatch(text) else UNREADABLE


def has_either_mark(text: str) -> bool:
    """Returns whether the text is like 1,500 or 1.500, whose one mark may be decimal or may separate thousands."""
    return bool(_EITHER_MARK.fullmatch(text.strip().replace("\N{MINUS SIGN}", "-")))


def is_infinity(text: str) -> bool:
    return text.strip().lower() in _INFINITIES


def days(text: str, date_format: str = "") -> float:
    """Returns the days since 1970 of a date in this format or in ISO 8601.

    A missing date gives NaN, and text that is no date gives `UNREADABLE`.
    """
    if is_missing(text):
        return math.nan
    text = text.strip()
    with suppress(ValueError):
        if date_format == EPOCH_SECONDS and abs(seconds := float(text)) < 1e12:
            return seconds / SECONDS_PER_DAY
    with suppress(ValueError):
        if date_format:
            return days_of(datetime.strptime(text, date_format))
    with suppress(ValueError):
        if text[4:5] == "-":
            return days_of(datetime.fromisoformat(re.sub(SHORT_HOUR, r"\g<1>0\2", text.removesuffix(" UTC"))))
    return UNREADABLE


def is_date_format(text: str) -> bool:
    with suppress(ValueError, re.error):
        moment = datetime(2024, 1, 31, tzinfo=UTC)
        return text == EPOCH_SECONDS or ("%" in text and bool(datetime.strptime(moment.strftime(text), text)))
    return False


def is_portable(date_format: str) -> bool:
    """Returns whether C's `strptime`, which Arrow calls, reads this format as Python's does."""
    return set(re.findall("%(.)", date_format)) <= set("YymdHMSbB") and "%d" in date_format


def days_of(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_PER_DAY


def label_code(word: str) -> float:
    """Returns the float that represents a word as a label: 52 bits of its hash, scaled above any numeric label."""
    word = word.lower() if word.lower() in _CASELESS_CLASSES else word
    return math.ldexp(2**52 + (mmh3.hash64(word, signed=False)[0] >> 12), 100)


def is_code(text: str) -> bool:
    """Returns whether the text is an identifier that a float would corrupt: zero-padded, or too long to be exact."""
    if re.match(r"0[0-9]", text):
        return math.isfinite(number(text))
    return bool(re.fullmatch(r"-?[0-9]{16,37}", text)) and abs(int(text)) >= EXACT_INTEGERS


def category(text: str, version: int) -> str:
    """Returns a category's feature name: trimmed, with whole numbers and booleans normalised, and escaped for VW.

    It is empty for a cell that gives no feature.
    """
    text = text.strip(BLANKS)
    if version > 1 and text in ERRORS:
        return ""
    if whole := re.fullmatch(r"(-?[0-9]+)(\.0+|,00?)", text):
        return whole[1]
    if version > 1 and _SCIENTIFIC.fullmatch(text) and (value := Decimal(text)) == int(value):
        return str(int(value))  # R writes 100000 as 1e+05.
    if text.isascii() and text.lower() in TRUTHS:
        return text.lower()
    return re.sub(r"[\x00-\x20%:|]", lambda match: f"%{ord(match[0]):02X}", text)


def bucket(sign: float, power: int) -> str:
    """Returns the feature name of the numbers of this sign whose magnitude is from 2^power up to twice that."""
    return f"{'-' * (sign < 0)}2^{power}" if sign else "0"
