"""The ASCII codes that the parsing kernels compare bytes with."""

import codecs
from typing import Any

from terafit.learner.runtime.arrays import Bytes
from terafit.learner.runtime.compiled import U64, inline
from terafit.learner.runtime.intrinsics import load_word

SPACE, TAB, RETURN, NEWLINE, COLON, BAR, QUOTE, HASH = b" \t\r\n:|'#"
PLUS, MINUS, DOT, ZERO, NINE, COMMA, SEMICOLON, DOUBLE_QUOTE, PERCENT = b'+-.09,;"%'
BACKSLASH, EXCLAMATION, QUESTION, SLASH = b"\\!?/"
LOWER_CASE = 0x20
"""The bit that turns an ASCII capital into its lower case."""
_BOM = int.from_bytes(codecs.BOM_UTF8, "little")


@inline
def is_blank(byte: Any) -> Any:
    return (byte == SPACE) | (byte == TAB)


@inline
def skip_bom(text: Bytes, at: int) -> int:
    """Returns the position after a UTF-8 byte-order mark at `at`, or `at` if there is none."""
    return at + 3 if load_word(text, at) & U64(0xFFFFFF) == _BOM else at
