"""Keeps users' text from running as a formula when a spreadsheet opens a CSV or TSV file that we wrote."""

from typing import Any

import pyarrow.compute as pc

_FORMULA = r"^\s*[-+=@]"
_HARMLESS = r"[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|[-+]+|@\w+"
"""Numbers, bare signs and handles such as @name compute nothing."""
_HARMLESS_CLASS = rf"{_HARMLESS}|[-+]\pL+|\+/-"
"""Nor do classes such as +ve, which must come back as they were written."""


def escape_formulas(texts: Any, *, classes: bool = False) -> Any:
    """An Arrow array of text, with an apostrophe before each cell that a spreadsheet would evaluate."""
    suspect = pc.match_substring_regex(texts, _FORMULA)
    if not pc.any(suspect).as_py():
        return texts
    harmless = pc.match_substring_regex(texts, rf"^\s*({_HARMLESS_CLASS if classes else _HARMLESS})\s*$")
    escaped = pc.replace_substring_regex(texts, f"({_FORMULA})", r"'\1", max_replacements=1)
    return pc.if_else(harmless, texts, escaped)
