"""Formats values as text, for the terminal and the report."""

import re
from collections.abc import Mapping
from typing import Any


def printable(text: str) -> str:
    """Escapes the control codes in users' text, which a terminal would obey. Tabs and newlines stay."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda code: ascii(code[0])[1:-1], text)


def format_value(value: Any) -> str:
    """Returns a value of a summary as people read it: yes or no, 8 digits of a float, a list with commas."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.8g}"
    if isinstance(value, list | tuple):
        return ", ".join(map(format_value, value))
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def flatten(nested: Mapping[str, Any], separator: str, prefix: str = "") -> dict[str, Any]:
    """Returns the values of nested dictionaries, each under its keys joined by `separator`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        name = prefix + key
        flat |= flatten(value, separator, name + separator) if isinstance(value, dict) else {name: value}
    return flat
