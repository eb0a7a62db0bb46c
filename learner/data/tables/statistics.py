"""What only all the training rows can tell of a table: each column's mean, and the range of its dates.

Until these are known, the reader gives NaN for an empty number, and every part of every date. `fitted` then
stores them in the source, and a `Repair` makes the cached rows what that source's reader would have given.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from terafit.learner.data.block import SMALLEST_VALUE, Groups, Rows, Slots
from terafit.learner.data.source import Source
from terafit.learner.data.tables.columns import (
    Column,
    columns_of,
    dense_columns,
    feature_columns,
    with_columns,
)
from terafit.learner.data.tables.values import PARTS
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.compiled import kernel, vectorised
from terafit.learner.runtime.intrinsics import U64

_COUNT, _SUM, _FRACTIONS, _HIGHEST, _NEGATED_LOWEST = range(5)
_DAYS_FOR_WEEKDAYS, _DAYS_FOR_MONTHS = 6, 365
"""In less than one cycle, such effects cannot be told from the trend, and later dates bring unseen values."""


def measure(numbers: Floats) -> Floats:
    """Of a block's columns of numbers, in the shape (columns, rows). `fitted` takes the results."""
    found = _nothing(len(numbers))
    _measure(numbers, found)
    return found


def _nothing(columns: int) -> Floats:
    return np.repeat([[0], [0], [0], [-math.inf], [-math.inf]], columns, axis=1)


def merged(parts: list[Floats]) -> Floats:
    total = _nothing(parts[0].shape[1])
    for part in parts:
        total[:_HIGHEST] += part[:_HIGHEST]
        np.maximum(total[_HIGHEST:], part[_HIGHEST:], out=total[_HIGHEST:])
    return total


@kernel
def _measure(numbers: Floats, found: Floats) -> None:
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


def fitted(communicator: Communicator, source: Source, own: Iterable[Floats], *, afresh: bool) -> Source:
    """A collective. Unless the fit starts `afresh`, an earlier model has settled the parts of the dates."""
    features, numbers = source.features, dense_columns(source.layout)[0]
    totals = merged([_nothing(len(numbers)), *own])
    communicator.allreduce(totals[:_HIGHEST])
    communicator.allreduce(totals[_HIGHEST:], "max")
    changed = {}
    for column, (count, total, fractions, highest, negated) in zip(numbers, totals.T.tolist(), strict=True):
        if features.impute and column.fill is None:
            # Clipping the mean keeps that of a constant column exact.
            fill = _shortened(min(max(total / count, -negated), highest), highest + negated) if count else 0.0
            column = replace(column, fill=fill)
        if column.parts and count and not features.dense:
            column = replace(column, span=(-negated, highest))
        if afresh:
            span = highest + negated
            useful = {
                "hour": fractions > 0,
                "weekday": span >= _DAYS_FOR_WEEKDAYS,
                "month": span >= _DAYS_FOR_MONTHS,
            }
            parts = [p for p in column.parts if useful[p] or f"{column.name}.{p}" in features.mentioned]
            column = replace(column, parts=tuple(parts))
        changed[column.name] = column
    return with_columns(source, [changed.get(column.name, column) for column in columns_of(source.layout)])


def _shortened(mean: float, spread: float) -> float:
    """As a float32 where that is as good, so that the cache need not widen its values for this one."""
    return short if abs((short := float(np.float32(mean))) - mean) <= 1e-6 * spread else mean


class Repair:
    """Turns rows that the source `before` has read into those that the fitted source `after` would give."""

    def __init__(self, before: Source, after: Source, vocabulary: Vocabulary | None) -> None:
        """Rows have the numbers of `vocabulary` in place of their slots, if one is given."""
        features, kept = before.features, set(after.features.columns)
        numbers = dense_columns(after.layout)[0]
        dropped = [
            column.hash_of(name, features)
            for column in feature_columns(before.layout)
            if column.name not in kept
            for name in PARTS[column.part]
        ]
        hashes = [column.hash_of("", features) for column in numbers] + dropped
        slots = np.array([hashed & features.mask for hashed in hashes], np.uint32)
        keys, firsts = np.unique(vocabulary.look_up(slots)[0] if vocabulary else slots, return_index=True)
        self._places = Vocabulary(keys)
        rules = np.array([_rule(column) for column in numbers] + [(0, 0, 0)] * len(dropped)).reshape(-1, 3)
        self._rules = np.vstack([(0, -math.inf, math.inf), rules[firsts]])
        self._drops, self._clips = bool(dropped), any(column.span for column in numbers)

    def __call__(self, rows: Rows, *, held_out: bool) -> Rows:
        """Only rows that are held out can lie outside the training dates."""
        clip = held_out and self._clips
        if not (self._drops or clip or np.isnan(rows.values).any()):
            return rows
        places = self._places.look_up(rows.slots)[0]
        rows = Rows._make(array.copy() for array in rows)
        used = _repair(places, self._rules, clip, rows.starts, rows.slots, rows.values, rows.groups)
        return rows._replace(slots=rows.slots[:used], values=rows.values[:used], groups=rows.groups[:used])


def _rule(column: Column) -> tuple[float, float, float]:
    """The value for an empty cell, and the bounds of all others. Bounds of 0 remove a feature."""
    return column.fill or 0.0, *(column.span or (-math.inf, math.inf))


@kernel
def _repair(
    places: Slots, rules: Floats, clip: bool, starts: Indices, slots: Slots, values: Floats, groups: Groups
) -> int:
    used = begin = 0
    for row in range(1, len(starts)):
        for at in range(begin, starts[row]):
            place, value = places[U64(at)], values[U64(at)]
            lowest, highest = rules[place, 1], rules[place, 2]
            if value != value:
                value = rules[place, 0]
            # A category or a word may share a date's slot, and its value is at most 1.
            elif (value == 1) if lowest == highest == 0 else clip and abs(value) > 1:
                value = min(max(value, lowest), highest)
            slots[U64(used)], values[U64(used)] = slots[U64(at)], value
            if len(groups):
                groups[U64(used)] = groups[U64(at)]
            used += abs(value) >= SMALLEST_VALUE
        begin, starts[row] = starts[row], used
    return used
