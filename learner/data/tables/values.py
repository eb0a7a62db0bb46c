"""What the text of one cell means. The kernels read common spellings alike, and leave the rest to this."""

import math
import re
from datetime import UTC, datetime

import mmh3

from terafit.learner.data.block import LARGEST_VALUE

BLANKS = "".join(map(chr, range(0x21)))
MISSING = frozenset(
    {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "nil", "\\n", "?", "-", "."}
)
"""In a column of numbers or dates, in any letter case. Elsewhere these are words like any other."""
TRUTHS = {"true": 1.0, "false": 0.0}
UNREADABLE = math.inf
SECONDS_A_DAY = 86400

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")


def is_missing(text: str) -> bool:
    return text.strip().lower() in MISSING


def number(text: str, decimal: str = ".") -> float:
    """NaN where the cell is empty, and `UNREADABLE` where it holds anything but a number within range."""
    text = text.strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in MISSING:
        return math.nan
    if decimal == ",":
        text = text.translate(_SWAP_MARKS)
    value = float(text) if _NUMBER.fullmatch(text) else TRUTHS.get(text, UNREADABLE)
    return value if abs(value) <= LARGEST_VALUE else UNREADABLE


def days(text: str) -> float:
    """Since 1970, of an ISO 8601 date or time; otherwise like `number`."""
    if is_missing(text):
        return math.nan
    try:
        return days_of(datetime.fromisoformat(text.strip())) if text.strip()[4:5] == "-" else UNREADABLE
    except ValueError:
        return UNREADABLE


def days_of(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / SECONDS_A_DAY


def label_code(word: str) -> float:
    """Stands for a trimmed, lower-cased word: 52 bits of its hash, far above any label that is a number."""
    return math.ldexp(2**52 + (mmh3.hash64(word, signed=False)[0] >> 12), 100)


def category(text: str) -> str:
    """The name of a category's feature; empty where there is none."""
    text = text.strip(BLANKS)
    if whole := re.fullmatch(r"(-?[0-9]+)(\.0+|,00?)", text):
        return whole[1]
    if text.isascii() and text.lower() in TRUTHS:
        return text.lower()
    return re.sub(r"[\x00-\x20%:|]", lambda match: f"%{ord(match[0]):02X}", text)


def bucket(sign: float, power: int) -> str:
    """The name of the feature for magnitudes from 2^power up to twice that."""
    return f"{'-' * (sign < 0)}2^{power}" if sign else "0"
