"""Feature expansion: generates VW's n-grams and interactions in batches, so learners see plain sparse rows.

A group is the set of namespaces that an option names together. A shape is the pattern of word offsets in an n-gram,
such as (0, 2) for a bigram with one skip.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import MAX_MAGNITUDE, MIN_MAGNITUDE, Block, Rows
from terafit.learner.data.features.expansion_plan import ExpansionPlan, plan_expansion
from terafit.learner.data.features.options import MAX_ROW_FEATURES, Features
from terafit.learner.errors import DataError
from terafit.learner.runtime.arrays import Floats, Groups, Indices, Mask, Slots
from terafit.learner.runtime.compiled import U32, U64, inline, kernel

BATCH_FEATURES = 1 << 21
"""The features in one batch. Smaller batches stay in the processor's cache; larger ones need fewer calls."""
_CROSS_FACTOR, _GRAM_FACTOR = 16777619, 27942141
"""The multipliers with which VW hashes an interaction and an n-gram."""


class RowError(Exception):
    """An error in a row that is known only by its index. Whoever holds the block can name its line."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


class _Workspace(NamedTuple):
    """The current row's features sorted by group, and a stack with a level for each factor of an interaction."""

    starts: Indices
    ends: Indices
    slots: Slots
    values: Floats
    stack_indices: Indices
    stack_hashes: Slots
    stack_values: Floats


def expand_block(block: Block, features: Features) -> Iterator[Rows]:
    """Expands a block's rows as `expand` does, with errors that name the row's file and line."""
    try:
        yield from expand(block.rows, features)
    except RowError as error:
        raise DataError(f"{block.locate(int(block.positions[error.row]))}: {error}") from None


def expand(rows: Rows, features: Features, batch: int = BATCH_FEATURES) -> Iterator[Rows]:
    """Yields the rows with the feature options applied, in batches of about `batch` features."""
    if not features.needs_groups:
        yield rows
        return
    present = np.zeros(1 << 16, np.bool_)
    smallest, largest = _scan_values(rows.groups, rows.values, present)
    plan = plan_expansion(features, tuple(np.flatnonzero(present).tolist()))
    order = int(np.diff(plan.term_starts).max(initial=1))
    may_leave_range = smallest < MIN_MAGNITUDE ** (1 / order) or largest > MAX_MAGNITUDE ** (1 / order)
    first, total = 0, len(rows.labels)
    while first < total:
        begins, ends = np.empty(len(plan.linear) + 1, np.int64), np.empty(len(plan.linear), np.int64)
        stack = np.empty(order, np.int64), np.empty(order, np.uint32), np.empty(order)
        work = _Workspace(begins, ends, np.empty(batch, np.uint32), np.empty(batch), *stack)
        starts, slots = np.empty(total - first + 1, np.int64), np.empty(batch, np.uint32)
        out = Rows(*rows[:3], starts, slots, np.empty(batch), rows.groups[:0])
        count = _expand(rows, first, plan, features.mask, work, out)
        if not count:
            if batch >= MAX_ROW_FEATURES:
                raise RowError(first, f"over {MAX_ROW_FEATURES:,} features after n-grams and interactions")
            batch = min(batch * 4, MAX_ROW_FEATURES)
            continue
        starts, values = starts[: count + 1], out.values[: starts[count]]
        if may_leave_range:
            _keep_in_range(values, starts, first)
        part = slice(first, first + count)
        header = rows.labels[part], rows.weights[part], rows.offsets[part]
        yield Rows(*header, starts, slots[: len(values)], values, out.groups)
        first += count


def _keep_in_range(values: Floats, starts: Indices, first_row: int) -> None:
    huge = np.flatnonzero(np.abs(values) > MAX_MAGNITUDE)  # NaN passes: it is imputed later.
    if len(huge):
        row = first_row + int(np.searchsorted(starts, huge[0], side="right")) - 1
        raise RowError(row, f"an interaction's value is beyond ±{MAX_MAGNITUDE:g}")
    values[np.abs(values) < MIN_MAGNITUDE] = MIN_MAGNITUDE  # Too small for its sign to affect a score.


@kernel
def _scan_values(groups: Groups, values: Floats, present: Mask) -> tuple[float, float]:
    """Marks the groups that are present, and returns the least and greatest magnitudes among the values and 1."""
    smallest = largest = 1.0
    for i in range(len(groups)):
        present[groups[i]] = True
        if values[i] == values[i]:
            smallest, largest = min(smallest, abs(values[i])), max(largest, abs(values[i]))
    return smallest, largest


@kernel
def _expand(rows: Rows, first: int, plan: ExpansionPlan, mask: int, work: _Workspace, out: Rows) -> int:
    """Writes the expanded rows from `first` on to `out` for as long as they fit, and returns how many did."""
    count = out.starts[0] = 0
    for row in range(first, len(rows.labels)):
        if not _sort_by_group(rows, row, plan, mask, work) or count + work.starts[-1] > len(out.slots):
            return row - first
        for group in range(len(plan.linear)):
            if plan.linear[group]:
                for i in range(U64(work.starts[group]), U64(work.starts[group + 1])):
                    out.slots[U64(count)], out.values[U64(count)] = work.slots[i], work.values[i]
                    count += 1
        for term in range(len(plan.term_starts) - 1):
            groups = plan.term_groups[plan.term_starts[term] : plan.term_starts[term + 1]]
            count = _cross(work, groups, plan.permutations, mask, out, count)
            if count < 0:
                return row - first
        out.starts[row - first + 1] = count
    return len(rows.labels) - first


@inline
def _sort_by_group(rows: Rows, row: int, plan: ExpansionPlan, mask: int, work: _Workspace) -> bool:
    """Sorts a row's features by group, each followed by its n-grams. Returns False if they do not fit."""
    groups, starts, ends = len(plan.linear), work.starts, work.ends
    features = range(U64(rows.starts[row]), U64(rows.starts[row + 1]))
    for group in range(groups):
        ends[group] = 0
    for i in features:
        index = plan.number_of[rows.groups[i]]
        if index >= 0:
            ends[U64(index)] += 1
    starts[0] = 0
    for group in range(groups):
        size = words = ends[group]
        for shape in range(plan.shapes_of[group], plan.shapes_of[group + 1]):
            size += max(words - plan.shape_offsets[plan.shape_starts[shape + 1] - 1], 0)
        ends[group], starts[group + 1] = starts[group], starts[group] + size
    if starts[groups] > len(work.slots):
        return False
    for i in features:
        index = plan.number_of[rows.groups[i]]
        if index >= 0:
            at = U64(ends[U64(index)])
            work.slots[at], work.values[at] = rows.slots[i], rows.values[i]
            ends[U64(index)] += 1
    for group in range(groups):
        count = ends[group]
        for shape in range(plan.shapes_of[group], plan.shapes_of[group + 1]):
            offsets = plan.shape_offsets[plan.shape_starts[shape] : plan.shape_starts[shape + 1]]
            for word in range(starts[group], ends[group] - offsets[-1]):
                slot = 0
                for offset in offsets:
                    slot = slot * _GRAM_FACTOR + work.slots[U64(word + offset)]
                work.slots[U64(count)], work.values[U64(count)] = slot & mask, 1.0
                count += 1
    return True


@inline
def _cross(work: _Workspace, groups: Indices, permutations: bool, mask: int, out: Rows, count: int) -> int:
    """Appends one interaction's features to `out`, and returns the new count, or -1 if they do not fit.

    The stack keeps, for each factor but the last, its current feature and the hash and value before that one.
    """
    indices, hashes, products = work.stack_indices, work.stack_hashes, work.stack_values
    for group in groups:
        if work.starts[U64(group)] == work.starts[U64(group + 1)]:
            return count
    last = len(groups) - 1
    level, at, slot, value = 0, work.starts[U64(groups[0])], U32(0), 1.0
    while True:
        group, following = groups[U64(level)], groups[U64(level + 1)]
        if at == work.starts[U64(group + 1)]:
            if level == 0:
                return count
            level -= 1
            at, slot, value = indices[U64(level)] + 1, hashes[U64(level)], products[U64(level)]
            continue
        prefix = U32(U32(slot ^ work.slots[U64(at)]) * U32(_CROSS_FACTOR))
        factor = value * work.values[U64(at)]
        begin = at if following == group and not permutations else work.starts[U64(following)]
        if level + 1 < last:
            indices[U64(level)], hashes[U64(level)], products[U64(level)] = at, slot, value
            level, at, slot, value = level + 1, begin, prefix, factor
            continue
        length = work.starts[U64(following + 1)] - begin
        if count + length > len(out.slots):
            return -1
        for i in range(length):
            out.slots[U64(count + i)] = (prefix ^ work.slots[U64(begin + i)]) & mask
            out.values[U64(count + i)] = factor * work.values[U64(begin + i)]
        count += length
        at += 1
