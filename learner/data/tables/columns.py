"""Columns: their names, their roles, and how options pick them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

import mmh3

from terafit.learner.data.features import Features
from terafit.learner.data.source import Source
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
    """As `namespaces` spells it."""
    role: Role
    shape: Shape = Shape.SCALAR
    title: str = ""
    """As the file spelt it."""
    gaps: bool = False
    """Whether the sample had empty cells. JSON writers leave such keys out."""
    literal: bool = False
    """Whether `NA` and the like are categories or classes. Otherwise they are empty cells."""
    strings: bool = False
    """Of the label: whether its type is declared to be strings, even where they hold digits."""
    date_format: str = ""
    """As `strptime` takes it; empty for ISO 8601."""
    parts: tuple[str, ...] = ()
    """Those parts of a date that are columns of categories beside it."""
    part: str = ""
    """Of such a column: which part it is."""
    fill: float | None = None
    """The number that an empty cell stands for, once it is known."""
    span: tuple[float, float] | None = None
    """The first and last training dates, to which other dates are clipped."""
    origin: float | None = None
    """Subtracted from the numbers of a mostly empty column, so that its empty cells need no feature."""
    width: int = 0
    """Of a vector: the greatest length in the sample."""
    means: tuple[float, ...] = ()
    """Of a dense vector: the number that stands for each position where it is empty."""
    zone: str = ""
    """Of a date: the time zone of its parts, as a name or as `+09:00`. Empty for UTC."""
    renamed: dict[str, str] = field(default_factory=dict, hash=False)
    """Other names for the features whose own would collide. That of a column's one number is empty."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Column":
        typed: dict[str, Any] = {"role": Role(stored["role"]), "shape": Shape(stored["shape"])}
        typed |= {key: tuple(stored[key]) for key in ("parts", "span", "means") if stored.get(key)}
        return cls(**stored | typed)

    def to_json(self) -> dict[str, Any]:
        """Fields after `gaps` are left out where they have their defaults."""
        return {key: value for key, value in vars(self).items() if key in _STORED or value != _DEFAULTS[key]}

    @property
    def is_number(self) -> bool:
        return self.role in (Role.NUMBER, Role.DATE) and self.shape == Shape.SCALAR

    @property
    def input(self) -> str:
        """The name of the table's column that this one is read from."""
        return self.name.removesuffix(f".{self.part}") if self.part else self.name

    @property
    def indicator(self) -> str:
        """The name of the feature that tells this column's empty numbers from the others."""
        return "empty" if self.origin is None else "filled"

    def seed(self, features: Features) -> int:
        return mmh3.hash(self.name, features.hash_seed, signed=False)

    def hash_of(self, name: str, features: Features) -> int:
        """The hash of this column's feature of that name."""
        name, seed = self.renamed.get(name, name), self.seed(features)
        return mmh3.hash(name, seed, signed=False) if name else seed


_STORED = ("name", "role", "shape", "title", "gaps")
_DEFAULTS = vars(Column("", Role.DROP))


def columns_of(layout: dict[str, Any]) -> list[Column]:
    """The table's own columns."""
    initial_model = {"literal": True} if version_of(layout) == 1 else {}
    return [Column.from_json(stored | initial_model) for stored in layout["columns"]]


def feature_columns(layout: dict[str, Any]) -> list[Column]:
    """The table's columns that give features, followed by the parts of its dates."""
    return with_parts(columns_of(layout))


def with_parts(columns: Iterable[Column]) -> list[Column]:
    own = [column for column in columns if column.role in FEATURES]
    return own + [
        Column(
            f"{date.name}.{part}",
            Role.CATEGORY,
            title=f"{date.title}.{part}",
            gaps=date.gaps,
            date_format=date.date_format,
            part=part,
            zone=date.zone,
        )
        for date in own
        for part in date.parts
    ]


def with_columns(source: Source, columns: Sequence[Column]) -> Source:
    features = replace(source.features, columns=tuple(column.name for column in with_parts(columns)))
    return Source(source.format, features, source.layout | {"columns": [c.to_json() for c in columns]})


def without_date_ranges(source: Source) -> Source:
    """For a fit that goes on from a model, and so must see the dates that have come since."""
    if not source.features.columns:
        return source
    return with_columns(source, [replace(column, span=None) for column in columns_of(source.layout)])


def has_string_labels(layout: dict[str, Any]) -> bool:
    return any(column.get("strings") for column in layout.get("columns", ()))


def has_text(source: Source) -> bool:
    return "columns" in source.layout and any(
        column.role == Role.TEXT for column in columns_of(source.layout)
    )


def has_vectors(source: Source) -> bool:
    """Whether rows have numbers beside a table's columns of single ones."""
    return "columns" not in source.layout or any(
        column.role == Role.NUMBER and column.shape != Shape.SCALAR for column in columns_of(source.layout)
    )


def number_slots(source: Source) -> dict[str, int]:
    """The slot of each column of single numbers, by its name."""
    features, numbers = source.features, dense_columns(source.layout)[0] if source.features.columns else []
    return {column.name: column.hash_of("", features) & features.mask for column in numbers}


def version_of(layout: dict[str, Any]) -> int:
    return int(layout.get("version", 1))


def dense_columns(layout: dict[str, Any]) -> tuple[list[Column], list[Column]]:
    """A table's columns of single numbers, and those of single categories."""
    single = [column for column in feature_columns(layout) if column.shape == Shape.SCALAR]
    return [c for c in single if c.is_number], [c for c in single if c.role == Role.CATEGORY]


@lru_cache(1 << 12)  # The search for a header puts every cell of the first rows through it, many times.
def namespace(title: str) -> str:
    """The name that a column goes by: it ignores case and stray spaces, and is fit for VW text and `-q`."""
    return re.sub(r"[\x00-\x20\s:|,]+", "_", unicodedata.normalize("NFC", title).strip().lower())


def exact_name(title: str) -> str:
    """The name of a column whose `namespace` is also another's, as with `T` and `t`."""
    return re.sub(r"[\x00-\x20\s:|,%]", lambda match: quote(match[0]), title.strip())


def shared_names(titles: Iterable[str]) -> list[str]:
    """The results of `namespace` that several different titles have."""
    counts = Counter(map(namespace, {title.strip() for title in titles}))
    return sorted(name for name, count in counts.items() if count > 1 and name)


def name_of(title: str, shared: Collection[str]) -> str:
    return exact_name(title) if namespace(title) in shared else namespace(title)


def namespaces(titles: Sequence[str], where: str, shared: Collection[str] = ()) -> list[str]:
    """Each column's name. `shared` has the `shared_names` of the whole table, of which these may be a part."""
    shared = {*shared, *shared_names(titles)}
    names: dict[str, str] = {}
    for place, title in enumerate(titles, 1):
        name = name_of(title, shared) or f"unnamed_{place}"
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
    if whole := _called(text, names):
        return whole
    return [name for part in text.split(",") if part.strip() for name in _pick_part(flag, part, names)]


def _called(text: str, names: Sequence[str]) -> list[str]:
    return [name for name in (exact_name(text), text.strip(), namespace(text)) if name in names][:1]


def _pick_part(flag: str, part: str, names: Sequence[str]) -> Sequence[str]:
    if called := _called(part, names):
        return called
    wanted = namespace(part)
    if places := re.fullmatch(r"([0-9]{1,9})(-([0-9]{0,9}))?", wanted):
        first = int(places[1])
        last = int(places[3] or len(names)) if places[2] else first
        if not 1 <= first <= last <= len(names):
            raise OptionError(f"{flag} {wanted}: the columns are numbered from 1 to {len(names)}")
        return names[first - 1 : last]
    if found := [
        name for name in names if fnmatchcase(name.lower(), wanted) or name.startswith(wanted + ".")
    ]:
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
