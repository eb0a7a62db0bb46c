"""Escaping users' text, so that a spreadsheet does not run it as a formula when it opens our CSV or TSV files."""

from typing import Any

import pyarrow.compute as pc

_FORMULA = r"^\s*[-+=@]"
_HARMLESS = r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]+|@\w+"
"""Numbers, bare signs and handles such as @name compute nothing."""
_HARMLESS_CLASS = rf"{_HARMLESS}|[-+]\pL+|\+/-"
"""Class names such as +ve compute nothing either, and must come back as they were written."""


def escape_formulas(texts: Any, *, classes: bool = False) -> Any:
    """Returns an Arrow array of text with an apostrophe before each cell that a spreadsheet would evaluate."""
    suspect = pc.match_substring_regex(texts, _FORMULA)
    if not pc.any(suspect).as_py():
        return texts
    harmless = pc.match_substring_regex(texts, rf"^\s*({_HARMLESS_CLASS if classes else _HARMLESS})\s*$")
    escaped = pc.replace_substring_regex(texts, f"({_FORMULA})", r"'\1", max_replacements=1)
    return pc.if_else(harmless, texts, escaped)
