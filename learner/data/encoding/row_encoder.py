"""Encodes one row of a table as named features, in plain Python.

Written as VW text and read with `--hash all`, the features get the same hashes as the table's own.
"""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

import mmh3
import numpy as np

from terafit.learner.data.block import MAX_MAGNITUDE, MIN_MAGNITUDE
from terafit.learner.data.encoding.columns import number_terms, vector_terms
from terafit.learner.data.encoding.term_weights import term_weights
from terafit.learner.data.schema.columns import Column, Role, Shape
from terafit.learner.data.source import Source
from terafit.learner.data.tables import values
from terafit.learner.data.tables.dates import part_of
from terafit.learner.data.tables.words import words


class Feature(NamedTuple):
    """A feature before hashing."""

    namespace: str
    name: str
    """The name within the namespace. It is empty for a scalar number, which takes its namespace's hash."""
    value: float


class RowEncoder:
    """Names the features that `Encoder` would give a row, which is a dictionary of Python values by column name."""

    def __init__(self, source: Source) -> None:
        self._columns = source.schema.feature_columns
        self._renamed = {column.name: column.renamed for column in self._columns}
        self._decimal = source.schema.decimal.replace(values.UNKNOWN_MARK, values.ASSUMED_POINT)
        self._version, self._features = source.schema.version, source.features

    def features(self, row: dict[str, Any]) -> list[Feature]:
        return [
            Feature(column.name, name, value)
            for column in self._columns
            for name, value in self.terms(column, row[column.input])
            if name is not None and abs(value) >= MIN_MAGNITUDE
        ]

    def as_hashed(self, feature: Feature) -> Feature:
        """Returns the feature under the name that is hashed, which differs if its own name would collide."""
        return feature._replace(name=self._renamed[feature.namespace].get(feature.name, feature.name))

    def terms(self, column: Column, cell: Any) -> Iterator[tuple[str | None, float]]:
        """Yields the name and value of each of a cell's features. A name of None means that there is no feature."""
        if column.is_number:
            yield from number_terms(column, self._number(cell, column), self._features)
        elif column.means:
            items = None
            if cell is not None and cell == cell:
                items = [(int(index), self._number(item, column)) for index, item in _items(column, cell)]
            yield from vector_terms(column, items, self._features)
        elif cell is None:
            return
        elif column.part:
            if math.isfinite(days := values.days(_text(cell), column.date_format)):
                yield values.PARTS[column.part][part_of(days, column.part, column.zone)], 1.0
        elif column.role == Role.TEXT:
            texts = [cell] if column.shape == Shape.SCALAR else [item for _, item in _items(column, cell)]
            found = [word for text in texts for word in words(_text(text), self._version)]
            yield from zip(found, self._term_weights(column, found), strict=True)
        elif column.shape != Shape.SCALAR:
            for key, item in _items(column, cell):
                if column.role != Role.CATEGORY:
                    yield self._category(key), self._number(item, column)
                elif column.shape == Shape.LIST:
                    yield self._category(item), 1.0
                elif item is not None:
                    pair = "=".join(_text(side).strip(values.BLANKS) for side in (key, item))
                    yield self._category(pair), 1.0
        elif column.role == Role.CATEGORY:
            name = self._category(cell)
            yield None if name in values.NULLS and not column.literal else name, 1.0
        elif math.isfinite(number := self._number(cell, column)):
            sign = number if abs(number) >= MIN_MAGNITUDE else 0
            yield values.bucket(sign, math.frexp(number)[1] - 1), 1.0

    def _term_weights(self, column: Column, found: list[str]) -> list[float]:
        seed = column.seed(self._features)
        hashes = np.array([mmh3.hash(word, seed, signed=False) for word in found], np.float64)
        weights: list[float] = term_weights(np.array([0, len(found)]), hashes, self._features).tolist()
        return weights

    def _category(self, cell: Any) -> str | None:
        return values.category(_text(cell), self._version) or None

    def _number(self, cell: Any, column: Column) -> float:
        if column.role == Role.DATE:
            return values.days(_text(cell), column.date_format)
        if self._features.dense and values.is_infinity(_text(cell)):
            return math.copysign(MAX_MAGNITUDE, float(cell))
        if cell is None or isinstance(cell, str | bytes):
            return values.number(_text(cell), self._decimal)
        if isinstance(cell, time):
            cell = datetime.combine(date.min, cell) - datetime.min
        return cell.total_seconds() if isinstance(cell, timedelta) else float(cell)


def vw_line(features: Sequence[Feature]) -> str:
    """Formats features as VW text, from the first bar on. The caller puts the label before it."""
    parts, namespace = [], None
    for feature in features:
        if feature.namespace != namespace:
            namespace = feature.namespace
            parts.append(f"|{namespace}")
        value = repr(feature.value).removesuffix(".0")
        parts.append(feature.name if feature.name and value == "1" else f"{feature.name}:{value}")
    return " ".join(parts) or "|"


def _items(column: Column, cell: Any) -> list[tuple[Any, Any]]:
    if column.shape == Shape.MAP:
        return [_bag_item(item) if isinstance(item, dict) else item for item in cell if item is not None]
    if not isinstance(cell, dict):
        return list(enumerate(cell))
    vector = {key.strip(): value or [] for key, value in cell.items()}
    return list(zip(vector.get("indices") or range(len(vector["values"])), vector["values"], strict=True))


def _bag_item(record: dict[str, Any]) -> tuple[str, Any]:
    """Returns the key and value of a feature bag's record, as `arrays.items` does for a column."""
    fields = {key.strip().lower(): value for key, value in record.items()}
    name, term = (_text(part).strip(values.BLANKS) for part in (fields["name"], fields.get("term")))
    name = name.replace("\\", "\\\\").replace("=", "\\=")
    return f"{name}={term}" if term else name, fields.get("value")


def _text(cell: Any) -> str:
    """Formats one Python value as `arrays.as_text` formats a column."""
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63:
        return str(int(cell))
    if isinstance(cell, datetime):
        naive = cell.astimezone(UTC).replace(tzinfo=None) if cell.tzinfo else cell
        return str(naive).removesuffix(" 00:00:00")
    return str(cell)
