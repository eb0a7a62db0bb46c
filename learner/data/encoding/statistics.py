"""Fits the column statistics that need every training row: the means to impute, and the ranges of dates.

Until they are known, a reader gives NaN for a missing number, and all calendar parts of each date. `fit_source`
then stores them in the source, and `FittedTransform` updates the cached rows, so the input is parsed only once.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from terafit.learner.data.block import MIN_MAGNITUDE, Rows
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.data.schema.columns import Column
from terafit.learner.data.source import Source
from terafit.learner.data.tables.values import PARTS
from terafit.learner.runtime.arrays import Floats, Groups, Indices, Slots
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.compiled import U64, kernel, vectorised

_COUNT, _SUM, _FRACTIONS, _HIGHEST, _NEGATED_LOWEST = range(5)
_DAYS_FOR_WEEKDAYS, _DAYS_FOR_MONTHS = 6, 365
"""Within less than one cycle, a seasonal effect is confounded with the trend, and later dates bring unseen values."""


def summarise(numbers: Floats) -> Floats:
    """Returns each column's count, sum, count of non-integers, maximum and negated minimum, ignoring NaN.

    `numbers` has shape (columns, rows), and the result (5, columns).
    """
    found = _empty_summary(len(numbers))
    _summarise(numbers, found)
    return found


def _empty_summary(columns: int) -> Floats:
    return np.repeat([[0], [0], [0], [-math.inf], [-math.inf]], columns, axis=1)


def merged(parts: list[Floats]) -> Floats:
    """Combines several results of `summarise`."""
    total = _empty_summary(parts[0].shape[1])
    for part in parts:
        total[:_HIGHEST] += part[:_HIGHEST]
        np.maximum(total[_HIGHEST:], part[_HIGHEST:], out=total[_HIGHEST:])
    return total


@kernel
def _summarise(numbers: Floats, found: Floats) -> None:
    for column in range(len(numbers)):
        found[_COUNT, column], found[_SUM, column], found[_FRACTIONS, column] = _sums(numbers[column])
        highest = negated = -math.inf
        for value in numbers[column]:
            highest = value if value > highest else highest
            negated = -value if -value > negated else negated
        found[_HIGHEST, column], found[_NEGATED_LOWEST, column] = highest, negated


@vectorised
def _sums(cells: Floats) -> tuple[float, float, float]:
    count = total = fractions = 0.0
    for row in range(len(cells)):
        value = cells[row]
        count += value == value
        total += value if value == value else 0.0
        fractions += value > np.floor(value)
    return count, total, fractions


def fit_source(
    communicator: Communicator, source: Source, local: Iterable[Floats], *, afresh: bool
) -> Source:
    """Returns the source with the statistics of all ranks' rows. Every rank must call it.

    With `afresh`, calendar parts that the dates cannot support are dropped. A warm start keeps its model's parts.
    """
    features, numbers = source.features, source.schema.numbers
    totals = merged([_empty_summary(len(numbers)), *local])
    communicator.allreduce(totals[:_HIGHEST])
    communicator.allreduce(totals[_HIGHEST:], "max")
    changed = {}
    for column, (count, total, fractions, highest, negated) in zip(numbers, totals.T.tolist(), strict=True):
        if unfitted := features.impute and column.fill is None:
            # Clipping the mean keeps that of a constant column exact.
            mean = min(max(total / count, -negated), highest) if count else 0.0
            column = replace(column, fill=_round_mean(mean, highest + negated))
        if column.parts and count and not features.dense:
            column = replace(column, span=(-negated, highest))
        if afresh or unfitted:  # A column that is new to a warm start has no parts to keep.
            span = highest + negated
            useful = {"hour": fractions > 0, "weekday": span >= _DAYS_FOR_WEEKDAYS}
            useful["month"] = span >= _DAYS_FOR_MONTHS
            parts = [p for p in column.parts if useful[p] or f"{column.name}.{p}" in features.mentioned]
            column = replace(column, parts=tuple(parts))
        changed[column.name] = column
    return source.with_columns([changed.get(column.name, column) for column in source.schema.columns])


def _round_mean(mean: float, spread: float) -> float:
    """Rounds a mean to float32 if the error is negligible, so that cached rows need not widen to float64 for it."""
    return short if abs((short := float(np.float32(mean))) - mean) <= 1e-6 * spread else mean


class FittedTransform:
    """Updates rows that were read before the column statistics were known, so that they need no second parse.

    `before` is the source that read them, and `after` is the result of `fit_source`.
    """

    def __init__(self, before: Source, after: Source, vocabulary: Vocabulary | None) -> None:
        """Prepares for rows that hold slots, or the ids of `vocabulary` if one is given."""
        features, kept = before.features, set(after.features.columns)
        numbers = after.schema.numbers
        unused = [column for column in before.schema.feature_columns if column.name not in kept]
        dropped = [column.hash_of(name, features) for column in unused for name in PARTS[column.part]]
        hashes = [column.hash_of("", features) for column in numbers] + dropped
        slots = np.array([hashed & features.mask for hashed in hashes], np.uint32)
        keys, firsts = np.unique(vocabulary.look_up(slots)[0] if vocabulary else slots, return_index=True)
        self._rule_indices = Vocabulary(keys)
        rules = np.array([*map(_column_rule, numbers), *[(0, 0, 0)] * len(dropped)]).reshape(-1, 3)
        self._rules = np.vstack([(0, -math.inf, math.inf), rules[firsts]])
        self._drops, self._clips = bool(dropped), any(column.span for column in numbers)

    def __call__(self, rows: Rows, *, held_out: bool) -> Rows:
        """Imputes, and drops unused date parts. It clips only held-out rows, as no others can lie outside the range."""
        clip = held_out and self._clips
        if not (self._drops or clip or np.isnan(rows.values).any()):
            return rows
        indices = self._rule_indices.look_up(rows.slots)[0]
        rows = Rows._make(array.copy() for array in rows)
        used = _transform(indices, self._rules, clip, rows.starts, rows.slots, rows.values, rows.groups)
        return rows._replace(slots=rows.slots[:used], values=rows.values[:used], groups=rows.groups[:used])


def _column_rule(column: Column) -> tuple[float, float, float]:
    """Returns the value to impute, and the bounds to clip to. Bounds of 0 remove a feature."""
    return column.fill or 0.0, *(column.span or (-math.inf, math.inf))


@kernel
def _transform(
    indices: Slots, rules: Floats, clip: bool, starts: Indices, slots: Slots, values: Floats, groups: Groups
) -> int:
    """Applies each feature's rule in place, removes the features that become 0, and returns how many are left."""
    used = begin = 0
    for row in range(1, len(starts)):
        for at in range(begin, starts[row]):
            index, value = indices[U64(at)], values[U64(at)]
            lowest, highest = rules[index, 1], rules[index, 2]
            if value != value:
                value = rules[index, 0]
            # A category or a word may share a date's slot, and its value is at most 1.
            elif (value == 1) if lowest == highest == 0 else clip and abs(value) > 1:
                value = min(max(value, lowest), highest)
            slots[U64(used)], values[U64(used)] = slots[U64(at)], value
            if len(groups):
                groups[U64(used)] = groups[U64(at)]
            used += abs(value) >= MIN_MAGNITUDE
        begin, starts[row] = starts[row], used
    return used
