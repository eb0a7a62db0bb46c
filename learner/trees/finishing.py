"""From a tree as it grew to its one finished form, which does not show who grew which part."""

from collections.abc import Callable

import numpy as np

from terafit.learner.compiled import kernel
from terafit.learner.trees.ensemble import Ensemble
from terafit.learner.trees.layout import CHILD, COLUMN, SUMS, TEST, Doubles, Integers, Rule, Words
from terafit.learner.trees.splits import score_of
from terafit.learner.trees.subtrees import Sapling
from terafit.learner.trees.walking import FIRST_LEAF, Nodes


def finished(
    sapling: Sapling,
    rule: Rule,
    weight_unit: float,
    gain_unit: float,
    values_of: Callable[[Doubles], Doubles],
) -> Ensemble:
    """`values_of` takes the leaves' sums, a row each."""
    count, gains = len(sapling.nodes), np.zeros((1, len(rule.categorical)))
    nodes, sets = np.empty((count, 3), np.int32), np.empty_like(sapling.sets)
    sums, queue = np.empty((count // 2 + 1, rule.lanes)), np.empty(count, np.int64)
    count, leaves, depth = _arrange(rule, *sapling, queue, nodes, sets, sums, gains[0])
    entries = np.array([[0, 0, 0, 0], [count, len(sapling.sets), leaves, depth]])
    floats = values_of(sums[:leaves]), sums[:leaves, 0] * weight_unit, gains * gain_unit
    largest = np.finfo(np.float32).max
    return Ensemble(
        entries, nodes[:count], sets, *(np.minimum(part, largest).astype(np.float32) for part in floats)
    )


@kernel
def _arrange(
    rule: Rule,
    grown: Integers,
    grown_sets: Words,
    queue: Integers,
    nodes: Nodes,
    sets: Words,
    sums: Doubles,
    gains: Doubles,
) -> tuple[int, int, int]:
    queue[0] = place = leaves = words = depth = 0
    count = level_end = 1
    while place < count:
        if place == level_end:
            level_end, depth = count, depth + 1
        node, out = grown[queue[place]], nodes[place]
        child, column, test = node[CHILD], node[COLUMN], node[TEST]
        if child:
            out[CHILD], out[COLUMN], out[TEST] = count, column, test if test >= 0 else ~words
            queue[count], queue[count + 1] = child, child + 1
            count += 2
            for word in range((rule.starts[column + 1] - rule.starts[column] + 63) >> 6 if test < 0 else 0):
                sets[words] = grown_sets[~test + word]
                words += 1
            sides = score_of(rule, grown[child][SUMS:]) + score_of(rule, grown[child + 1][SUMS:])
            gains[column] += sides - score_of(rule, node[SUMS:])
        else:
            out[CHILD], out[COLUMN], out[TEST] = place, 0, 2 * (FIRST_LEAF + leaves)
            for lane in range(rule.lanes):
                sums[leaves, lane] = node[SUMS + lane]
            leaves += 1
        place += 1
    return count, leaves, depth
