"""Predicate pushdown: skips a Parquet row group, or a table's file, by each column's minimum and maximum."""

import json
import math
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from pyarrow import types

from terafit.learner.data.filters.predicates import MAYBE, NO, Comparison, Kind, Predicate, evaluate
from terafit.learner.data.lakes.snapshot import Bounds, Snapshot
from terafit.learner.data.schema.names import name_of, shared_names
from terafit.learner.data.tables import arrays, values

_TICKS_PER_SECOND = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_NUMBERS = {"INT32": np.float64, "INT64": np.float64, "DOUBLE": np.float64, "FLOAT": np.float32}


def of_table_files(snapshot: Snapshot) -> Callable[[int, Comparison], int]:
    """Returns a function of a file's index and a comparison, which tests it against that file's column bounds."""
    shared = shared_names(snapshot.schema.names)
    fields = {name_of(field.name, shared): field for field in snapshot.schema}

    @cache
    def bounds_of(name: str, kind: Kind) -> Bounds | None:
        held = fields[name].type if name in fields else None
        is_comparable = {Kind.NUMBER: arrays.is_plain_number, Kind.TEXT: arrays.is_text}.get(
            kind, arrays.is_date
        )
        return (
            snapshot.bounds(fields[name]) if held and (is_comparable(held) or arrays.is_text(held)) else None
        )

    def evaluator(index: int, comparison: Comparison) -> int:
        known = bounds_of(comparison.name, comparison.kind) if comparison.literals else None
        if not (known and (pair := known[index])):
            return MAYBE
        (lowest, highest), held = pair, fields[comparison.name].type
        # Delta may cut a string's maximum short, and cuts a time's to milliseconds.
        if arrays.is_text(held):
            bounds = _text_bounds(lowest.encode(), highest.encode(), comparison.kind)
            if bounds is not None and comparison.kind == Kind.TEXT:
                bounds = bounds[0], bounds[1] + chr(sys.maxunicode)
        elif math.isnan(lowest + highest):
            bounds = None
        else:
            highest += types.is_timestamp(held) * 1e-3 / values.SECONDS_PER_DAY
            lowest -= types.is_timestamp(held) * 1e-3 / values.SECONDS_PER_DAY
            bounds = np.array([lowest, highest], np.float32 if types.is_float32(held) else np.float64)
        return MAYBE if bounds is None else comparison.of_range(bounds)

    return evaluator


def may_match(predicate: Predicate, keys: dict[str, str], titles: dict[str, str] | None, group: Any) -> bool:
    """Returns False if the row group's statistics and the partition keys show that no row can match.

    For a table's file, `titles` gives the table's title of each stored column whose statistics may be used.
    """
    stored = {chunk.path_in_schema: chunk for chunk in map(group.column, range(group.num_columns))}
    titles = {path: path for path in stored} if titles is None else titles
    shared = shared_names(titles.values())
    chunks = {name_of(title, shared): stored[path] for path, title in titles.items() if path in stored}

    def evaluator(comparison: Comparison) -> int:
        statistics = chunks[comparison.name].statistics if comparison.name in chunks else None
        if statistics is None or comparison.op == "is null":
            return MAYBE
        if statistics.has_null_count and statistics.null_count == group.num_rows:
            return NO
        usable = statistics.has_min_max and comparison.literals
        bounds = _bounds(statistics, comparison.kind) if usable else None
        return MAYBE if bounds is None else comparison.of_range(bounds)

    return bool(evaluate(predicate, keys, evaluator) != NO)


def _bounds(statistics: Any, kind: Kind) -> Any:
    """Returns a column's minimum and maximum as this kind of comparison reads them, or None if they are unknown."""
    logical, raw = statistics.logical_type, (statistics.min_raw, statistics.max_raw)
    if logical.type == "STRING":
        return _text_bounds(*raw, kind)
    if kind == Kind.NUMBER and logical.type in ("NONE", "INT") and statistics.physical_type in _NUMBERS:
        bounds = np.array([statistics.min, statistics.max], _NUMBERS[statistics.physical_type])
        return None if np.isnan(bounds).any() else bounds
    if kind in (Kind.DAY, Kind.TIME) and logical.type == "DATE":
        return np.array(raw, np.float64)
    if kind in (Kind.DAY, Kind.TIME) and logical.type == "TIMESTAMP":
        ticks = _TICKS_PER_SECOND[json.loads(logical.to_json())["timeUnit"]]
        return np.array(raw, np.float64) / ticks / values.SECONDS_PER_DAY
    return None


def _text_bounds(lowest: bytes, highest: bytes, kind: Kind) -> Any:
    if not (lowest.isascii() and highest.isascii()):  # Writers may cut a bound in the middle of a character.
        return None
    bounds = [lowest.decode(), highest.decode()]
    if kind == Kind.TEXT:
        # Cells are trimmed before they are compared, so only the least one's first word bounds them.
        word = re.match(r"[^\x00-\x20]+", bounds[0])
        return word and (word[0], bounds[1])
    days = np.array([values.days(text) if len(text) == len("2027-01-31") else np.nan for text in bounds])
    return days if kind != Kind.NUMBER and np.isfinite(days).all() else None
