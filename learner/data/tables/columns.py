"""Columns: their names, their roles, and how options pick them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from terafit.learner.errors import DataError, OptionError

MOST_COLUMNS = 1 << 17
LAYOUT_VERSION = 2
"""Of the rules by which cells are read. A model keeps those that it was trained under."""


class Role(StrEnum):
    LABEL = "label"
    CLASS = "class"
    """A label that may be a word."""
    WEIGHT = "weight"
    ID = "id"
    NUMBER = "number"
    DATE = "date"
    BUCKET = "bucket"
    CATEGORY = "category"
    TEXT = "text"
    DROP = "drop"


LABELS = (Role.LABEL, Role.CLASS)
FEATURES = (Role.NUMBER, Role.DATE, Role.BUCKET, Role.CATEGORY, Role.TEXT)


class Shape(StrEnum):
    SCALAR = "single value"
    LIST = "list"
    MAP = "map"


@dataclass(frozen=True)
class Column:
    name: str
    """As `namespace` spells it."""
    role: Role
    shape: Shape = Shape.SCALAR
    title: str = ""
    """As the file spelt it."""
    gaps: bool = False
    """Whether the sample had empty cells. JSON writers leave such keys out."""


def columns_of(layout: dict[str, Any]) -> list[Column]:
    return [
        Column(**{**fields, "role": Role(fields["role"]), "shape": Shape(fields["shape"])})
        for fields in layout["columns"]
    ]


def version_of(layout: dict[str, Any]) -> int:
    return int(layout.get("version", 1))


def dense_columns(layout: dict[str, Any]) -> tuple[list[Column], list[Column]]:
    """A table's columns of single numbers, and those of single categories."""
    single = [column for column in columns_of(layout) if column.shape == Shape.SCALAR]
    numbers = [column for column in single if column.role in (Role.NUMBER, Role.DATE)]
    return numbers, [column for column in single if column.role == Role.CATEGORY]


@lru_cache(1 << 12)  # The search for a header puts every cell of the first rows through it, many times.
def namespace(title: str) -> str:
    """The name that a column goes by: it ignores case and stray spaces, and is fit for VW text and `-q`."""
    return re.sub(r"[\x00-\x20\s:|,]+", "_", unicodedata.normalize("NFC", title).strip().lower())


def namespaces(titles: Iterable[str], where: str) -> list[str]:
    names: dict[str, str] = {}
    for place, title in enumerate(titles, 1):
        name = namespace(title) or f"unnamed_{place}"
        if name in names:
            raise DataError(
                f"{where}: the columns {names[name]!r} and {title!r} go by the same name: rename one "
                "(or, if they are not names, add --no-header)"
            )
        names[name] = title
    if len(names) > MOST_COLUMNS:
        raise DataError(f"{where}: {len(names):,} columns are past the limit of {MOST_COLUMNS:,}")
    return list(names)


def partition_keys(uri: str) -> dict[str, str]:
    """From folders named as Hive and Spark name them: `dt=2027-01-31`."""
    return {
        namespace(unquote(key)): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", uri)
    }


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(name if len(name) <= 40 else name[:39] + "…" for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def suggestion(name: str, names: Sequence[str], what: str = "columns") -> str:
    close = get_close_matches(name, names, 1)
    return f"did you mean {close[0]}?" if close else f"the {what} are {listed(names)}"


def option_items(option: Any) -> list[str]:
    """An option may be given once or several times; from Python, as a number too."""
    return [str(item) for item in (option if isinstance(option, list | tuple) else [option])]


def pick(flag: str, text: str, names: Sequence[str]) -> list[str]:
    """The columns that an option means: names, patterns, numbers from 1 and ranges, between commas."""
    if namespace(text) in names:
        return [namespace(text)]
    return [name for part in text.split(",") if part.strip() for name in _pick_part(flag, part, names)]


def _pick_part(flag: str, part: str, names: Sequence[str]) -> Sequence[str]:
    wanted = namespace(part)
    if wanted in names:
        return [wanted]
    if places := re.fullmatch(r"([0-9]{1,9})(-([0-9]{0,9}))?", wanted):
        first = int(places[1])
        last = int(places[3] or len(names)) if places[2] else first
        if not 1 <= first <= last <= len(names):
            raise OptionError(f"{flag} {wanted}: the columns are numbered from 1 to {len(names)}")
        return names[first - 1 : last]
    if found := [name for name in names if fnmatchcase(name, wanted) or name.startswith(wanted + ".")]:
        return found
    raise OptionError(f"{flag}: no column is called {part.strip()!r}; {suggestion(wanted, names)}")


def require(columns: Iterable[Column], names: Sequence[str], where: str) -> None:
    """Refuses a table that lacks a column in use."""
    present = set(names)
    needed = [column.name for column in columns if column.role != Role.DROP]
    if missing := [name for name in needed if name not in present]:
        close = get_close_matches(missing[0], present.difference(needed), 1)
        hint = f"is {close[0]} meant for {missing[0]}?" if close else f"it has {listed(names)}"
        raise DataError(f"{where} lacks the column{'s' * (len(missing) > 1)} {listed(missing)}; {hint}")


def require_label(layout: dict[str, Any], where: str) -> None:
    """Refuses a table without a label column. Other formats have no layout, and pass."""
    if layout and not any(column.role in LABELS for column in columns_of(layout)):
        raise OptionError(
            f"{where}: name the label column with --label; the columns are {listed(layout['order'], 60)}"
        )
