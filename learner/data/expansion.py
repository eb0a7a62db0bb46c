"""Generates n-grams and interactions a cache-sized batch at a time, so that learners see plain sparse rows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import LARGEST_VALUE, SMALLEST_VALUE, Block, Groups, Rows, Slots
from terafit.learner.data.features import HIGHEST_ORDER, MOST_FEATURES_IN_A_ROW, Features
from terafit.learner.data.terms import Recipe, recipe
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Floats, Indices, Mask
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.intrinsics import U32, U64

BATCH_FEATURES = 1 << 21
_CROSS_FACTOR = 16777619
_GRAM_FACTOR = 27942141


class RowFault(Exception):
    """Raised where only a row's index is known; whoever holds the block can name its line."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


class _Sparse(NamedTuple):
    starts: Indices
    slots: Slots
    values: Floats


def expand(rows: Rows, features: Features, batch: int = BATCH_FEATURES) -> Iterator[Rows]:
    """The same rows, in batches, with all the features that the options give them."""
    if not features.needs_groups:
        yield rows
        return
    present = np.zeros(1 << 16, np.bool_)
    smallest, largest = _survey(rows.groups, rows.values, present)
    plan = recipe(features, tuple(np.flatnonzero(present).tolist()))
    order = int(np.diff(plan.term_starts).max(initial=1))
    may_leave_range = smallest < SMALLEST_VALUE ** (1 / order) or largest > LARGEST_VALUE ** (1 / order)
    first, total = 0, len(rows.labels)
    while first < total:
        grouped, out = (
            _Sparse(np.empty(count + 1, np.int64), np.empty(batch, np.uint32), np.empty(batch))
            for count in (2 * len(plan.linear), total - first)
        )
        levels = _Sparse(
            np.empty(HIGHEST_ORDER, np.int64), np.empty(HIGHEST_ORDER, U32), np.empty(HIGHEST_ORDER)
        )
        count = _expand(rows, first, plan, features.mask, grouped, levels, out)
        if not count:
            if batch >= MOST_FEATURES_IN_A_ROW:
                raise RowFault(
                    first, f"over {MOST_FEATURES_IN_A_ROW:,} features after n-grams and interactions"
                )
            batch = min(batch * 4, MOST_FEATURES_IN_A_ROW)
            continue
        starts, values = out.starts[: count + 1], out.values[: out.starts[count]]
        if may_leave_range:
            _keep_in_range(values, starts, first)
        part = slice(first, first + count)
        header = rows.labels[part], rows.weights[part], rows.offsets[part]
        yield Rows(*header, starts, out.slots[: len(values)], values, rows.groups[:0])
        first += count


def _keep_in_range(values: Floats, starts: Indices, first_row: int) -> None:
    huge = np.flatnonzero(np.abs(values) > LARGEST_VALUE)  # NaN is an empty number, to be filled later.
    if len(huge):
        row = first_row + int(np.searchsorted(starts, huge[0], side="right")) - 1
        raise RowFault(row, f"an interaction's value is beyond ±{LARGEST_VALUE:g}")
    values[np.abs(values) < SMALLEST_VALUE] = SMALLEST_VALUE


@kernel
def _survey(groups: Groups, values: Floats, present: Mask) -> tuple[float, float]:
    smallest = largest = 1.0
    for i in range(len(groups)):
        present[groups[i]] = True
        if values[i] == values[i]:
            smallest, largest = min(smallest, abs(values[i])), max(largest, abs(values[i]))
    return smallest, largest


@kernel
def _expand(
    rows: Rows, first: int, plan: Recipe, mask: int, grouped: _Sparse, levels: _Sparse, out: _Sparse
) -> int:
    """Expands rows for as long as they fit, and says how many did."""
    count = out.starts[0] = 0
    for row in range(first, len(rows.labels)):
        if not _group(rows, row, plan, mask, grouped) or count + grouped.starts[len(plan.linear)] > len(
            out.slots
        ):
            return row - first
        for group in range(len(plan.linear)):
            if plan.linear[group]:
                for i in range(U64(grouped.starts[group]), U64(grouped.starts[group + 1])):
                    out.slots[U64(count)], out.values[U64(count)] = grouped.slots[i], grouped.values[i]
                    count += 1
        for term in range(len(plan.term_starts) - 1):
            groups = plan.term_groups[plan.term_starts[term] : plan.term_starts[term + 1]]
            count = _cross(grouped, groups, plan.permutations, mask, levels, out, count)
            if count < 0:
                return row - first
        out.starts[row - first + 1] = count
    return len(rows.labels) - first


@inline
def _group(rows: Rows, row: int, plan: Recipe, mask: int, grouped: _Sparse) -> bool:
    """Sorts a row's features by group, each group followed by its n-grams. False if they do not fit."""
    groups = len(plan.linear)
    starts, ends = grouped.starts[: groups + 1], grouped.starts[groups + 1 :]
    features = range(U64(rows.starts[row]), U64(rows.starts[row + 1]))
    for group in range(groups):
        ends[group] = 0
    for i in features:
        number = plan.number_of[rows.groups[i]]
        if number >= 0:
            ends[U64(number)] += 1
    starts[0] = 0
    for group in range(groups):
        size = words = ends[group]
        for shape in range(plan.shapes_of[group], plan.shapes_of[group + 1]):
            size += max(words - plan.shape_offsets[plan.shape_starts[shape + 1] - 1], 0)
        ends[group], starts[group + 1] = starts[group], starts[group] + size
    if starts[groups] > len(grouped.slots):
        return False
    for i in features:
        number = plan.number_of[rows.groups[i]]
        if number >= 0:
            at = U64(ends[U64(number)])
            grouped.slots[at], grouped.values[at] = rows.slots[i], rows.values[i]
            ends[U64(number)] += 1
    for group in range(groups):
        count = ends[group]
        for shape in range(plan.shapes_of[group], plan.shapes_of[group + 1]):
            offsets = plan.shape_offsets[plan.shape_starts[shape] : plan.shape_starts[shape + 1]]
            for word in range(starts[group], ends[group] - offsets[-1]):
                slot = 0
                for offset in offsets:
                    slot = slot * _GRAM_FACTOR + grouped.slots[U64(word + offset)]
                grouped.slots[U64(count)], grouped.values[U64(count)] = slot & mask, 1.0
                count += 1
    return True


@inline
def _cross(
    grouped: _Sparse,
    groups: Indices,
    permutations: bool,
    mask: int,
    levels: _Sparse,
    out: _Sparse,
    count: int,
) -> int:
    """Appends one term's features and returns the new count, or -1 if they do not fit.

    `levels` is an odometer: for each member but the last, its position, and the hash and value before it.
    """
    for group in groups:
        if grouped.starts[U64(group)] == grouped.starts[U64(group + 1)]:
            return count
    last = len(groups) - 1
    level, at, slot, value = 0, grouped.starts[U64(groups[0])], U32(0), 1.0
    while True:
        group, following = groups[U64(level)], groups[U64(level + 1)]
        if at == grouped.starts[U64(group + 1)]:
            if level == 0:
                return count
            level -= 1
            at, slot, value = (
                levels.starts[U64(level)] + 1,
                levels.slots[U64(level)],
                levels.values[U64(level)],
            )
            continue
        prefix = U32(U32(slot ^ grouped.slots[U64(at)]) * U32(_CROSS_FACTOR))
        factor = value * grouped.values[U64(at)]
        begin = at if following == group and not permutations else grouped.starts[U64(following)]
        if level + 1 < last:
            levels.starts[U64(level)], levels.slots[U64(level)], levels.values[U64(level)] = at, slot, value
            level, at, slot, value = level + 1, begin, prefix, factor
            continue
        length = grouped.starts[U64(following + 1)] - begin
        if count + length > len(out.slots):
            return -1
        for i in range(length):
            out.slots[U64(count + i)] = (prefix ^ grouped.slots[U64(begin + i)]) & mask
            out.values[U64(count + i)] = factor * grouped.values[U64(begin + i)]
        count += length
        at += 1


def expand_block(block: Block, features: Features) -> Iterator[Rows]:
    """As `expand`, with errors that name the row's file and line."""
    try:
        yield from expand(block.rows, features)
    except RowFault as fault:
        raise DataError(f"{block.locate(int(block.positions[fault.row]))}: {fault}") from None
