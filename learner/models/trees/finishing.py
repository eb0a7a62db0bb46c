"""From a tree as it grew to its one finished form, which does not show who grew which part."""

import numpy as np

from terafit.learner.models.trees.category_sets import LISTED, set_length
from terafit.learner.models.trees.ensemble import Ensemble
from terafit.learner.models.trees.layout import CHILD, CLASSES, COLUMN, SCORE, TEST, VALUE, WEIGHT, Rule
from terafit.learner.models.trees.subtrees import Sapling
from terafit.learner.models.trees.walking import FIRST_LEAF, Nodes
from terafit.learner.runtime.arrays import Float32s, Floats, Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64

_LARGEST = float(np.finfo(np.float32).max)


def finished(sapling: Sapling, rule: Rule, weight_unit: float, gain_unit: float) -> Ensemble:
    """The values of leaves of many classes are left at 0."""
    count, gains, many = len(sapling.nodes), np.zeros((1, len(rule.categorical))), rule.kind == CLASSES
    nodes, queue = np.empty((count, 3), np.int32), np.empty(count, np.int64)
    sets, shares = np.empty_like(sapling.sets), np.empty(len(sapling.sets) * many, np.uint64)
    values, weights = np.zeros(count // 2 + 1, np.float32), np.empty(count // 2 + 1)
    ends = np.empty(len(values) * many, np.uint32)
    grown = sapling.nodes, sapling.nodes.view(np.float64), sapling.sets
    found = _arrange(rule.starts, *grown, queue, nodes, sets, values, weights, gains[0], ends, shares)
    count, words, leaves, classes, _ = found
    figures = weights[:leaves] * weight_unit, gains * gain_unit
    return Ensemble(
        np.array([[0] * len(found), found]),
        nodes[:count],
        sets[:words].copy(),
        values[:leaves, None],
        ends[:leaves],
        (shares[:classes] >> 32).astype(np.uint16),
        shares[:classes].astype(np.uint32).view(np.float32),
        *(np.minimum(each, _LARGEST).astype(np.float32) for each in figures),
    )


@kernel
def _arrange(
    starts: Int64s,
    grown: Int64s,
    floats: Floats,
    grown_sets: UInt64s,
    queue: Int64s,
    nodes: Nodes,
    sets: UInt64s,
    values: Float32s,
    weights: Floats,
    gains: Floats,
    ends: UInt32s,
    shares: UInt64s,
) -> tuple[int, int, int, int, int]:
    """`floats` is a view of the grown nodes. Returns the tree's entry."""
    queue[0] = place = leaves = words = classes = depth = 0
    count = level_end = 1
    while place < count:
        if place == level_end:
            level_end, depth = count, depth + 1
        at, out = queue[place], nodes[place]
        child, column, test = grown[at, CHILD], grown[at, COLUMN], grown[at, TEST]
        if child:
            out[CHILD], out[COLUMN], out[TEST] = (
                count,
                column,
                test if test >= 0 else ~(words | ~test & LISTED),
            )
            queue[count], queue[count + 1] = child, child + 1
            count += 2
            for word in range(
                set_length(test, grown_sets, starts[column + 1] - starts[column]) if test < 0 else 0
            ):
                sets[words] = grown_sets[~test % LISTED + word]
                words += 1
            gains[column] += floats[child, SCORE] + floats[child + 1, SCORE] - floats[at, SCORE]
        else:
            out[CHILD], out[COLUMN], out[TEST] = place, 0, 2 * (FIRST_LEAF + leaves)
            weights[leaves] = grown[at, WEIGHT]
            if len(ends):
                for word in range(column):
                    shares[classes + word] = grown_sets[U64(~test + word)]
                ends[leaves] = classes = classes + column
            else:
                values[leaves] = floats[at, VALUE]
            leaves += 1
        place += 1
    return count, words, leaves, classes, depth
