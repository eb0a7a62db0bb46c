"""A tree while it grows, and its conversion to the finished form, which is the same however the work was divided."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from terafit.learner.models.trees.ensemble.category_sets import LIST_FLAG, set_length, store_set
from terafit.learner.models.trees.ensemble.ensemble import Ensemble
from terafit.learner.models.trees.ensemble.nodes import CHILD, COLUMN, FIRST_LEAF, TEST
from terafit.learner.models.trees.growing.gain import leaf_value, node_score
from terafit.learner.models.trees.growing.gradient_pairs import CLASSES, float_bits
from terafit.learner.models.trees.growing.params import GrowthParams
from terafit.learner.runtime.arrays import Float32s, Floats, Int32s, Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import U64, inline, kernel

WEIGHT, VALUE, SCORE, N_FIELDS = range(3, 7)
"""The fields that a growing node has after those of a finished one. `VALUE` and `SCORE` hold a float64's bits."""


class PartialTree(NamedTuple):
    """A tree or a subtree as it grew: the root first, and then its other nodes in any order.

    A leaf has the child 0. A multiclass leaf owns `node[COLUMN]` words of `sets`, starting at index `~node[TEST]`:
    each holds a class in its high 32 bits, and that class's float32 share in its low 32 bits.
    """

    nodes: Int64s
    """Shape (nodes, `N_FIELDS`)."""
    sets: UInt64s

    def attach(self, subtrees: Mapping[int, "PartialTree"]) -> "PartialTree":
        """Returns the tree with the leaves at these indices replaced by subtrees."""
        nodes = np.concatenate([self.nodes, *(subtree.nodes for subtree in subtrees.values())])
        at, words = len(self.nodes), len(self.sets)
        for leaf, subtree in subtrees.items():
            added = nodes[at : at + len(subtree.nodes)]
            added[:, CHILD] += at * (added[:, CHILD] > 0)
            if len(subtree.sets):
                added[:, TEST] -= words * (added[:, TEST] < 0)
            nodes[leaf] = added[0]
            at, words = at + len(added), words + len(subtree.sets)
        return PartialTree(nodes, np.concatenate([self.sets, *(tree.sets for tree in subtrees.values())]))

    def finish(self, params: GrowthParams, weight_unit: float, gain_unit: float) -> Ensemble:
        """Returns an ensemble of this one tree, in the user's units. Multiclass leaves get the value 0."""
        count, multiclass = len(self.nodes), params.encoding == CLASSES
        nodes, queue = np.empty((count, 3), np.int32), np.empty(count, np.int64)
        sets, shares = np.empty_like(self.sets), np.empty(len(self.sets) * multiclass, np.uint64)
        values, weights = np.zeros(count // 2 + 1, np.float32), np.empty(count // 2 + 1)
        ends, gains = np.empty(len(values) * multiclass, np.uint32), np.zeros((1, len(params.categorical)))
        outputs = nodes, sets, values, weights, gains[0], ends, shares
        entry = _renumber(self, params.bin_starts, queue, *outputs)
        count, words, leaves, n_shares, _ = entry
        statistics = weights[:leaves] * weight_unit, gains * gain_unit
        return Ensemble(
            np.array([[0] * len(entry), entry]),
            nodes[:count],
            sets[:words].copy(),
            values[:leaves, None],
            ends[:leaves],
            (shares[:n_shares] >> 32).astype(np.uint16),
            shares[:n_shares].astype(np.uint32).view(np.float32),
            *(np.minimum(array, np.finfo(np.float32).max).astype(np.float32) for array in statistics),
        )


@inline
def float_field(node: Int64s, field: int) -> float:
    """Returns a node's field `VALUE` or `SCORE`, whose int64 holds the bits of a float64."""
    return np.int64(node[field]).view(np.float64)


@inline
def init_leaf(params: GrowthParams, sums: Int64s, node: Int64s) -> None:
    """Writes the fields of a new leaf whose rows have these sums."""
    node[CHILD], node[COLUMN], node[TEST], node[WEIGHT] = 0, 0, 0, sums[0]
    node[VALUE] = np.float64(np.float32(leaf_value(params, sums))).view(np.int64)
    node[SCORE] = np.float64(node_score(params, sums)).view(np.int64)


@inline
def write_sets(
    params: GrowthParams, bitmap: UInt64s, sums: Int64s, node: Int64s, split: bool, sets: UInt64s, words: int
) -> int:
    """Appends a categorical split's bitmap, or a final leaf's class shares, to `sets[:words]`. Returns the new end."""
    if split and node[TEST] < 0:
        bins = params.bin_starts[node[COLUMN] + 1] - params.bin_starts[node[COLUMN]]
        node[TEST], words = store_set(bitmap[: (bins + 63) >> 6], sets, words)
    elif not split and params.encoding == CLASSES:
        node[TEST] = ~words
        for channel in range(1, params.channels):
            if sums[channel]:
                sets[words] = (channel - 1) << 32 | float_bits(sums[channel] / sums[0])
                words += 1
        node[COLUMN] = words - ~node[TEST]
    return words


@kernel
def _renumber(
    tree: PartialTree,
    bin_starts: Int64s,
    queue: Int64s,
    nodes: Int32s,
    sets: UInt64s,
    values: Float32s,
    weights: Floats,
    gains: Floats,
    share_ends: UInt32s,
    shares: UInt64s,
) -> tuple[int, int, int, int, int]:
    """Writes the tree to the other arrays in breadth-first order, and returns its entry in an ensemble."""
    queue[0] = index = leaves = words = n_shares = depth = 0
    count = level_end = 1
    while index < count:
        if index == level_end:
            level_end, depth = count, depth + 1
        node, out = tree.nodes[queue[index]], nodes[index]
        child, column, test = node[CHILD], node[COLUMN], node[TEST]
        if child:
            out[CHILD], out[COLUMN], out[TEST] = count, column, test
            queue[count], queue[count + 1] = child, child + 1
            count += 2
            if test < 0:
                out[TEST] = ~(words | ~test & LIST_FLAG)
                for word in range(set_length(test, tree.sets, bin_starts[column + 1] - bin_starts[column])):
                    sets[words] = tree.sets[~test % LIST_FLAG + word]
                    words += 1
            score = float_field(tree.nodes[child], SCORE) + float_field(tree.nodes[child + 1], SCORE)
            gains[column] += score - float_field(node, SCORE)
        else:
            out[CHILD], out[COLUMN], out[TEST] = index, 0, 2 * (FIRST_LEAF + leaves)
            weights[leaves] = node[WEIGHT]
            if len(share_ends):
                for word in range(column):
                    shares[n_shares + word] = tree.sets[U64(~test + word)]
                share_ends[leaves] = n_shares = n_shares + column
            else:
                values[leaves] = float_field(node, VALUE)
            leaves += 1
        index += 1
    return count, words, leaves, n_shares, depth
