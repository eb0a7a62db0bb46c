"""Kernels that turn columns of numbers and hashes into sparse rows."""

import math
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import LARGEST_VALUE, SMALLEST_VALUE, Groups, Slots
from terafit.learner.data.text.scanning import counts
from terafit.learner.runtime.arrays import Floats, Indices, Mask
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64

LOWEST_POWER = math.floor(math.log2(SMALLEST_VALUE))
POWERS = range(LOWEST_POWER, math.floor(math.log2(LARGEST_VALUE)) + 1)
_EXPONENT_BIAS = 1023


class Ragged(NamedTuple):
    """The features of columns that give any number of them to a row."""

    starts: Indices
    """Shape (columns, rows + 1)."""
    hashes: Floats
    values: Floats


NO_RAGGED = Ragged(np.empty((0, 1), np.int64), np.empty(0), np.empty(0))


class Numbers(NamedTuple):
    """How each column of single numbers becomes features."""

    hashes: Slots
    fills: Floats
    """The value of an empty cell: 0 for no feature, and NaN until the column's mean is known."""
    indicators: Slots
    """The hashes of the features that tell empty cells from others; none unless these are wanted."""
    marks_filled: Mask
    """Whether that feature comes with a filled cell, and not with an empty one."""


def joined(parts: list[Ragged]) -> Ragged:
    if len(parts) < 2:
        return parts[0] if parts else NO_RAGGED
    before = np.cumsum([0] + [len(part.hashes) for part in parts])
    return Ragged(
        np.concatenate([part.starts + count for part, count in zip(parts, before, strict=False)]),
        np.concatenate([part.hashes for part in parts]),
        np.concatenate([part.values for part in parts]),
    )


@kernel
def any_too_large(cells: Floats) -> bool:
    found = False
    for i in range(len(cells)):
        found |= abs(cells[i]) > LARGEST_VALUE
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
    """Replaces by NaN each hash that is among its column's `nulls`. Columns whose first is NaN have none."""
    for column in range(len(hashes)):
        cells = hashes[column]
        a, b, c, d, e, f, g, h, i = nulls[column]
        for row in range(len(cells) if a == a else 0):
            x = cells[row]
            found = (x == a) | (x == b) | (x == c) | (x == d) | (x == e) | (x == f) | (x == g) | (x == h)
            cells[row] = math.nan if found | (x == i) else x


@kernel
def hash_buckets(cells: Floats, bits: Indices, hashes: Floats) -> None:
    """Replaces numbers by hashes: those of zero, then of each power of two with either sign.

    `bits` is a view of `cells`.
    """
    for column in range(len(cells)):
        for row in range(cells.shape[1]):
            value = cells[column, row]
            power = (bits[column, row] >> 52 & 0x7FF) - _EXPONENT_BIAS
            place = 1 + 2 * (power - LOWEST_POWER) + (value < 0) if counts(value) else 0
            cells[column, row] = hashes[column, U64(place)] if abs(value) <= LARGEST_VALUE else math.nan


@kernel
def assemble(
    rows: Indices,
    numbers: Floats,
    rules: Numbers,
    hashes: Floats,
    ragged_starts: Indices,
    ragged_hashes: Floats,
    ragged_values: Floats,
    column_groups: Groups,
    mask: int,
    starts: Indices,
    slots: Slots,
    values: Floats,
    groups: Groups,
) -> None:
    """Every cell is written, and an absent one is overwritten by the next: gaps fall at random."""
    starts[0] = used = 0
    grouped = len(groups) > 0
    for i in range(len(rows)):
        row = U64(rows[i])
        for column in range(len(numbers)):
            value = numbers[column, row]
            empty = math.isnan(value)
            value = rules.fills[column] if empty else value
            slots[U64(used)], values[U64(used)] = rules.hashes[column] & mask, value
            if grouped:
                groups[U64(used)] = column_groups[column]
            used += not abs(value) < SMALLEST_VALUE
            if len(rules.indicators):
                slots[U64(used)], values[U64(used)] = rules.indicators[column] & mask, 1.0
                if grouped:
                    groups[U64(used)] = column_groups[column]
                used += empty != rules.marks_filled[column]
        for column in range(len(hashes)):
            hashed = hashes[column, row]
            slots[U64(used)], values[U64(used)] = np.int64(hashed if hashed > 0 else 0.0) & mask, 1.0
            if grouped:
                groups[U64(used)] = column_groups[U64(len(numbers) + column)]
            used += hashed >= 0
        for column in range(len(ragged_starts)):
            for item in range(ragged_starts[column, row], ragged_starts[column, row + U64(1)]):
                hashed, value = ragged_hashes[U64(item)], ragged_values[U64(item)]
                slots[U64(used)], values[U64(used)] = np.int64(hashed if hashed > 0 else 0.0) & mask, value
                if grouped:
                    groups[U64(used)] = column_groups[U64(len(numbers) + len(hashes) + column)]
                used += (hashed >= 0) & counts(value)
        starts[i + 1] = used
