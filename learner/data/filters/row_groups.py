"""Predicate pushdown: skips a Parquet row group by the minimum and maximum that the footer gives for each column."""

import json
import re
from typing import Any

import numpy as np

from terafit.learner.data.filters.predicates import MAYBE, NO, Comparison, Kind, Predicate, evaluate
from terafit.learner.data.schema.names import normalise_name
from terafit.learner.data.tables import values

_TICKS_PER_SECOND = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_NUMBERS = {"INT32": np.float64, "INT64": np.float64, "DOUBLE": np.float64, "FLOAT": np.float32}


def may_match(predicate: Predicate, keys: dict[str, str], group: Any) -> bool:
    """Returns False if the row group's statistics and the partition keys show that no row can match."""
    chunks = {
        normalise_name(chunk.path_in_schema): chunk for chunk in map(group.column, range(group.num_columns))
    }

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
