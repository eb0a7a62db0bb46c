"""From a node's sums to its score, its value and the other fields that it has while the tree grows."""

import math
from typing import Any

import numpy as np

from terafit.learner.models.trees.category_sets import store_set
from terafit.learner.models.trees.layout import (
    CHILD,
    CLASSES,
    COLUMN,
    FLOATS,
    SCORE,
    TEST,
    VALUE,
    WEIGHT,
    Rule,
    float_bits,
)
from terafit.learner.runtime.arrays import Int64s, UInt64s
from terafit.learner.runtime.compiled import inline
from terafit.learner.runtime.intrinsics import U64


@inline
def shrunk_square(rule: Rule, amount: Any) -> Any:
    size = max(abs(float(amount)) - rule.l1, 0.0)
    return size * size


@inline
def upper_lanes(rule: Rule, sums: Int64s, at: Any) -> float:
    """What the lanes of `FLOATS` after the second add to the amount of the sums that start at this place."""
    amount = 0.0
    for lane in range(rule.lanes - 1, 1, -1):
        amount = (amount + sums[U64(at + lane)]) * rule.radix
    return amount


@inline
def amount_at(rule: Rule, sums: Int64s, at: Any, lane: int) -> float:
    return sums[U64(at + lane)] + (upper_lanes(rule, sums, at) if rule.kind == FLOATS else 0.0)  # type: ignore[no-any-return]


@inline
def score_of(rule: Rule, sums: Int64s) -> float:
    squares = shrunk_square(rule, amount_at(rule, sums, 0, 1))
    for lane in range(2, len(sums) if rule.kind == CLASSES else 0):
        squares += shrunk_square(rule, sums[lane])
    return squares / (sums[0] + rule.l2)  # type: ignore[no-any-return]


@inline
def start_node(rule: Rule, sums: Int64s, node: Int64s) -> None:
    """Writes the fields of a leaf with these sums."""
    amount = amount_at(rule, sums, 0, 1)
    size = max(abs(amount) - rule.l1, 0.0) / max(sums[0] + rule.l2, 1.0)
    value = np.float32(math.copysign(min(size * abs(rule.scale), rule.longest), amount * rule.scale))
    node[CHILD], node[COLUMN], node[TEST], node[WEIGHT] = 0, 0, 0, sums[0]
    node[VALUE], node[SCORE] = (
        np.float64(value).view(np.int64),
        np.float64(score_of(rule, sums)).view(np.int64),
    )


@inline
def end_node(
    rule: Rule, bitmap: UInt64s, sums: Int64s, node: Int64s, split: bool, sets: UInt64s, words: int
) -> int:
    """Adds to the sets what a node has there: the categories that `choose` found, or a leaf's shares of classes.

    Returns the new number of words.
    """
    if split and node[TEST] < 0:
        bins = rule.starts[node[COLUMN] + 1] - rule.starts[node[COLUMN]]
        node[TEST], words = store_set(bitmap[: (bins + 63) >> 6], sets, words)
    elif not split and rule.kind == CLASSES:
        node[TEST] = ~words
        for lane in range(1, rule.lanes):
            if sums[lane]:
                sets[words] = (lane - 1) << 32 | float_bits(sums[lane] / sums[0])
                words += 1
        node[COLUMN] = words - ~node[TEST]
    return words
