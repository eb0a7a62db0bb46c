"""Temporary re-exports, until every caller reads `Source.schema` or imports from `schema`."""

from typing import Any

from terafit.learner.data.schema.column_options import option_items, pick
from terafit.learner.data.schema.columns import FEATURES, LABELS, Column, Role, Schema, Shape
from terafit.learner.data.schema.names import listed, name_of, namespace, namespaces, shared_names
from terafit.learner.data.schema.names import require_label as _require_label
from terafit.learner.data.source import Source

__all__ = [
    "FEATURES",
    "LABELS",
    "Column",
    "Role",
    "Shape",
    "listed",
    "name_of",
    "namespace",
    "namespaces",
    "option_items",
    "pick",
    "shared_names",
]
number_slots, without_date_ranges = Source.number_slots, Source.without_date_ranges


def columns_of(layout: dict[str, Any]) -> list[Column]:
    return Schema(layout).columns


def feature_columns(layout: dict[str, Any]) -> list[Column]:
    return Schema(layout).feature_columns


def dense_columns(layout: dict[str, Any]) -> tuple[list[Column], list[Column]]:
    return (schema := Schema(layout)).numbers, schema.categories


def has_string_labels(layout: dict[str, Any]) -> bool:
    return Schema(layout).has_string_labels


def has_text(source: Source) -> bool:
    return source.schema.has_text


def has_vectors(source: Source) -> bool:
    return source.schema.has_vectors


def require_label(layout: dict[str, Any], where: str) -> None:
    _require_label(Schema(layout), where)
