"""The schema of a table: its columns, each with a role that says how the cells become labels or features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import mmh3

from terafit.learner.data.features.options import Features
from terafit.learner.data.tables.values import ASSUMED_POINT, UNKNOWN_MARK

LAYOUT_VERSION = 2
"""The version of the rules for parsing cells. A model keeps the version that it was trained with."""
OPEN_SCHEMA = "open"
"""The layout key with which a trained source lets the input add columns, as `--prior` does. No model stores it."""


class Role(StrEnum):
    """How a column is used. Each role but CLASS has its own flag, such as `--label` or `--categorical`."""

    LABEL = "label"
    CLASS = "class"
    """A label column whose cells may be words."""
    WEIGHT = "weight"
    ID = "id"
    NUMBER = "number"
    DATE = "date"
    BUCKET = "bucket"
    """A number that is binned by its sign and power of two, and then treated as a category."""
    CATEGORY = "category"
    TEXT = "text"
    DROP = "drop"


LABELS = (Role.LABEL, Role.CLASS)
FEATURES = (Role.NUMBER, Role.DATE, Role.BUCKET, Role.CATEGORY, Role.TEXT)


class Shape(StrEnum):
    """What one cell of a column holds."""

    SCALAR = "single value"
    LIST = "list"
    MAP = "map"


@dataclass(frozen=True)
class Column:
    """One column of a schema, with all the fitted state that is needed to encode it. Model files store it."""

    name: str
    """The normalised name, which is also the namespace of the column's features."""
    role: Role
    shape: Shape = Shape.SCALAR
    title: str = ""
    """The name as the file wrote it."""
    gaps: bool = False
    """Whether the sample had empty cells. JSON writers leave such keys out."""
    optional: bool = False
    """Whether some training files lacked the column, so that an input may too."""
    literal: bool = False
    """Whether `NA` and the like are categories or classes. Otherwise they are empty cells."""
    strings: bool = False
    """For the label, whether its declared type is string, even if it holds digits."""
    date_format: str = ""
    """The `strptime` format of a date column; empty for ISO 8601."""
    parts: tuple[str, ...] = ()
    """The calendar parts of a date (hour, weekday, month) that become categorical columns beside it."""
    part: str = ""
    """For one of those derived columns, which part it is."""
    fill: float | None = None
    """The value that is imputed for a missing number, once it is known."""
    span: tuple[float, float] | None = None
    """The first and last training dates, to which other dates are clipped."""
    origin: float | None = None
    """An offset subtracted from a mostly empty column's numbers, so that its empty cells need no feature."""
    width: int = 0
    """For a vector, the greatest length in the sample."""
    means: tuple[float, ...] = ()
    """For a dense vector, the value that is imputed at each position."""
    zone: str = ""
    """For a date, the time zone of its calendar parts, as a name or as `+09:00`; empty for UTC."""
    renamed: dict[str, str] = field(default_factory=dict, hash=False)
    """Substitute names for features whose own would collide in a slot. A scalar number's own name is empty."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Column":
        typed: dict[str, Any] = {"role": Role(stored["role"]), "shape": Shape(stored["shape"])}
        typed |= {key: tuple(stored[key]) for key in ("parts", "span", "means") if stored.get(key)}
        return cls(**stored | typed)

    def to_json(self) -> dict[str, Any]:
        """Returns the fields to store. Those after `gaps` are omitted where they have their default values."""
        return {key: value for key, value in vars(self).items() if key in _STORED or value != _DEFAULTS[key]}

    @property
    def is_number(self) -> bool:
        return self.role in (Role.NUMBER, Role.DATE) and self.shape == Shape.SCALAR

    @property
    def input(self) -> str:
        """Returns the name of the table's column that this one is read from."""
        return self.name.removesuffix(f".{self.part}") if self.part else self.name

    @property
    def indicator(self) -> str:
        """Returns the name of the indicator feature that distinguishes missing numbers from the others."""
        return "empty" if self.origin is None else "filled"

    def seed(self, features: Features) -> int:
        return mmh3.hash(self.name, features.hash_seed, signed=False)

    def hash_of(self, name: str, features: Features) -> int:
        """Returns the unmasked hash of this column's feature of that name."""
        name, seed = self.renamed.get(name, name), self.seed(features)
        return mmh3.hash(name, seed, signed=False) if name else seed


_STORED = ("name", "role", "shape", "title", "gaps")
_DEFAULTS = vars(Column("", Role.DROP))


def with_parts(columns: Iterable[Column]) -> list[Column]:
    """Returns the columns that give features, followed by a categorical column for each part of a date."""
    inputs, derived = [column for column in columns if column.role in FEATURES], []
    for date in inputs:
        for part in date.parts:
            column = Column(f"{date.name}.{part}", Role.CATEGORY, title=f"{date.title}.{part}", part=part)
            derived.append(replace(column, gaps=date.gaps, date_format=date.date_format, zone=date.zone))
    return inputs + derived


class Schema:
    """The parsed form of a table's `Source.layout`. VW text, LIBSVM and matrices have a schema without columns."""

    def __init__(self, layout: dict[str, Any]) -> None:
        self.version = int(layout.get("version", 1))
        self.decimal: str = layout.get("decimal", ".")
        """The decimal mark, or a stand-in from `values` if neither the sample nor the user gave it."""
        if self.decimal == "." and not layout.get("decimal_known"):
            self.decimal = UNKNOWN_MARK if layout.get("decimal_in_doubt") else ASSUMED_POINT
        self.na: Sequence[str] = layout.get("na", [])
        """The words of `--na`."""
        self.shared_names: Sequence[str] = layout.get("shared_names", [])
        self.file_order: list[str] = layout.get("order", [])
        """The names of the columns in the file's own order, without partition keys."""
        implied = {"literal": True} if self.version == 1 else {}
        self.columns = [Column.from_json(stored | implied) for stored in layout.get("columns", ())]
        self.feature_columns = with_parts(self.columns)
        self.numbers = [column for column in self.feature_columns if column.is_number]
        """The scalar columns of numbers and dates, in the order of `DenseBlock.numbers`."""
        scalars = [column for column in self.feature_columns if column.shape == Shape.SCALAR]
        self.categories = [column for column in scalars if column.role == Role.CATEGORY]
        """The scalar categorical columns, in the order of `DenseBlock.categories`."""
        self.has_string_labels = any(column.strings for column in self.columns)
        self.has_text = any(column.role == Role.TEXT for column in self.columns)
        vectors = any(c.role == Role.NUMBER and c.shape != Shape.SCALAR for c in self.columns)
        self.has_vectors = vectors or not self.columns
        """Whether rows may have numeric features other than those of scalar columns."""
