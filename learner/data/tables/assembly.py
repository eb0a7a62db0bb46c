"""Kernels that turn columns of numbers and hashes into sparse rows."""

import math
from typing import NamedTuple

import numpy as np

from terafit.learner.compiled import kernel
from terafit.learner.data.block import LARGEST_VALUE, SMALLEST_VALUE, Floats, Groups, Positions, Slots
from terafit.learner.data.text.scanning import counts
from terafit.learner.intrinsics import U64

LOWEST_POWER = math.floor(math.log2(SMALLEST_VALUE))
POWERS = range(LOWEST_POWER, math.floor(math.log2(LARGEST_VALUE)) + 1)
_EXPONENT_BIAS = 1023


class Ragged(NamedTuple):
    """The features of columns that give any number of them to a row."""

    starts: Positions
    """Shape (columns, rows + 1)."""
    hashes: Floats
    values: Floats


NO_RAGGED = Ragged(np.empty((0, 1), np.int64), np.empty(0), np.empty(0))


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
def count_absent(cells: Floats, counts: Positions) -> None:
    for column in range(len(cells)):
        absent = 0
        for row in range(cells.shape[1]):
            absent += math.isnan(cells[column, row])
        counts[column] = absent


@kernel
def hash_buckets(cells: Floats, bits: Positions, hashes: Floats) -> None:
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
    rows: Positions,
    numbers: Floats,
    number_hashes: Slots,
    hashes: Floats,
    ragged_starts: Positions,
    ragged_hashes: Floats,
    ragged_values: Floats,
    column_groups: Groups,
    mask: int,
    starts: Positions,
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
            slots[U64(used)], values[U64(used)] = number_hashes[column] & mask, value
            if grouped:
                groups[U64(used)] = column_groups[column]
            used += counts(value)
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
