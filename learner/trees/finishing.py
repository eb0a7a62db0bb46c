"""From a tree as it grew to its one finished form, which does not show who grew which part."""

import numpy as np

from terafit.learner.compiled import kernel
from terafit.learner.trees.ensemble import Ensemble
from terafit.learner.trees.layout import CHILD, COLUMN, SUMS, TEST, Doubles, Integers, Rule, Words
from terafit.learner.trees.splits import score_of, value_of
from terafit.learner.trees.subtrees import Sapling
from terafit.learner.trees.walking import FIRST_LEAF, Nodes, Singles

_LARGEST = float(np.finfo(np.float32).max)


def finished(sapling: Sapling, rule: Rule, weight_unit: float, gain_unit: float) -> Ensemble:
    count, gains = len(sapling.nodes), np.zeros((1, len(rule.categorical)))
    nodes, sets, queue = (
        np.empty((count, 3), np.int32),
        np.empty_like(sapling.sets),
        np.empty(count, np.int64),
    )
    values, weights = np.empty((count // 2 + 1, rule.lanes - 1), np.float32), np.empty(count // 2 + 1)
    count, leaves, depth = _arrange(rule, *sapling, queue, nodes, sets, values, weights, gains[0])
    entries = np.array([[0, 0, 0, 0], [count, len(sets), leaves, depth]])
    figures = weights[:leaves] * weight_unit, gains * gain_unit
    narrow = (np.minimum(each, _LARGEST).astype(np.float32) for each in figures)
    return Ensemble(entries, nodes[:count], sets, values[:leaves], *narrow)


@kernel
def _arrange(
    rule: Rule,
    grown: Integers,
    grown_sets: Words,
    queue: Integers,
    nodes: Nodes,
    sets: Words,
    values: Singles,
    weights: Doubles,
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
            weights[leaves] = node[SUMS]
            for lane in range(1, rule.lanes):
                values[leaves, lane - 1] = value_of(rule, node[SUMS], node[SUMS + lane])
            leaves += 1
        place += 1
    return count, leaves, depth
