"""Kernels that assemble columns of numbers and hashes into sparse rows."""

import math
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import MAX_MAGNITUDE, MIN_MAGNITUDE, Rows
from terafit.learner.data.parsing.numbers import is_nonzero
from terafit.learner.data.tables.column_parser import Ragged
from terafit.learner.runtime.arrays import Floats, Groups, Indices, Mask, Slots
from terafit.learner.runtime.compiled import U64, kernel
from terafit.learner.runtime.intrinsics import prefetch

MIN_POWER = math.floor(math.log2(MIN_MAGNITUDE))
POWERS = range(MIN_POWER, math.floor(math.log2(MAX_MAGNITUDE)) + 1)
_EXPONENT_BIAS = 1023
_ROWS_AHEAD = 32


class NumberRules(NamedTuple):
    """How each scalar numeric column becomes features. The arrays have one item for each column."""

    hashes: Slots
    fills: Floats
    """The value of a missing cell: 0 for no feature, or NaN until the column's mean is known."""
    indicators: Slots
    """The hashes of the missing indicators; empty if the model has none."""
    marks_filled: Mask
    """Whether the indicator marks the filled cells, and not the missing ones."""


@kernel
def any_too_large(cells: Floats) -> bool:
    found = False
    for i in range(len(cells)):
        found |= abs(cells[i]) > MAX_MAGNITUDE
    return found


@kernel
def count_absent(cells: Floats, counts: Indices) -> None:
    for column in range(len(cells)):
        absent = 0
        for row in range(cells.shape[1]):
            absent += math.isnan(cells[column, row])
        counts[column] = absent


@kernel
def blank_nulls(hashes: Floats, nulls: Floats) -> None:
    """Sets to NaN the hashes that mean a missing category. `nulls` has nine for each column, or NaN for none."""
    for column in range(len(hashes)):
        cells = hashes[column]
        a, b, c, d, e, f, g, h, i = nulls[column]
        for row in range(len(cells) if a == a else 0):
            x = cells[row]
            found = (x == a) | (x == b) | (x == c) | (x == d) | (x == e) | (x == f) | (x == g) | (x == h)
            cells[row] = math.nan if found | (x == i) else x


@kernel
def hash_buckets(cells: Floats, bits: Indices, hashes: Floats) -> None:
    """Replaces each number by the hash of its bucket. `bits` is an integer view of `cells`.

    Each column of `hashes` lists the bucket of zero, and then those of each power of two, positive and negative.
    """
    for column in range(len(cells)):
        for row in range(cells.shape[1]):
            value = cells[column, row]
            power = (bits[column, row] >> 52 & 0x7FF) - _EXPONENT_BIAS
            index = 1 + 2 * (power - MIN_POWER) + (value < 0) if is_nonzero(value) else 0
            cells[column, row] = hashes[column, U64(index)] if abs(value) <= MAX_MAGNITUDE else math.nan


@kernel
def assemble(
    rows: Indices, cells: Floats, rules: NumberRules, ragged: Ragged, group_of: Groups, mask: int, out: Rows
) -> None:
    """Writes the features of the given rows to `out`. `cells` has the columns of numbers, then those of hashes.

    Missing cells fall at random, so to avoid a branch every cell is written, and the next overwrites an absent one.
    """
    numbers, hashes = cells[: len(rules.hashes)], cells[len(rules.hashes) :]
    ragged_starts, ragged_hashes, ragged_values = ragged
    starts, slots, values, groups = out.starts, out.slots, out.values, out.groups
    starts[0] = used = 0
    grouped = len(groups) > 0
    for i in range(len(rows)):
        row = U64(rows[i])
        # The processor follows too few streams to foresee every column. A cache line holds eight rows.
        for column in range(i % 8, len(cells), 8):
            prefetch(cells, column * cells.shape[1] + rows[i] + _ROWS_AHEAD)
        for column in range(len(numbers)):
            value = numbers[column, row]
            empty = math.isnan(value)
            value = rules.fills[column] if empty else value
            slots[U64(used)], values[U64(used)] = rules.hashes[column] & mask, value
            if grouped:
                groups[U64(used)] = group_of[column]
            used += not abs(value) < MIN_MAGNITUDE
            if len(rules.indicators):
                slots[U64(used)], values[U64(used)] = rules.indicators[column] & mask, 1.0
                if grouped:
                    groups[U64(used)] = group_of[column]
                used += empty != rules.marks_filled[column]
        for column in range(len(hashes)):
            hashed = hashes[column, row]
            slots[U64(used)], values[U64(used)] = np.int64(hashed if hashed > 0 else 0.0) & mask, 1.0
            if grouped:
                groups[U64(used)] = group_of[U64(len(numbers) + column)]
            used += hashed >= 0
        for column in range(len(ragged_starts)):
            for item in range(ragged_starts[column, row], ragged_starts[column, row + U64(1)]):
                hashed, value = ragged_hashes[U64(item)], ragged_values[U64(item)]
                slots[U64(used)], values[U64(used)] = np.int64(hashed if hashed > 0 else 0.0) & mask, value
                if grouped:
                    groups[U64(used)] = group_of[U64(len(numbers) + len(hashes) + column)]
                used += (hashed >= 0) & is_nonzero(value)
        starts[i + 1] = used
