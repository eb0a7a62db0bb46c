"""The ensemble: finished trees, concatenated in the few arrays that the model file holds."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from terafit.learner.errors import ResourceError
from terafit.learner.models.trees.binning.bin_search import Bins
from terafit.learner.models.trees.ensemble.category_sets import LIST_FLAG
from terafit.learner.models.trees.ensemble.nodes import (
    CHILD,
    COLUMN,
    DEPTH,
    FIRST_LEAF,
    LEAVES,
    NODES,
    SETS,
    SHARES,
    TEST,
)
from terafit.learner.models.trees.ensemble.prediction import Scratch, Trees, add_trees
from terafit.learner.models.trees.settings import MAX_TREE_DEPTH
from terafit.learner.runtime.arrays import Array, Float32s, Floats, Int32s, Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import I64, U64, kernel

_BATCH_ROWS = 1 << 15
"""The rows that go through all trees together, so that their bins and sums stay in the processor's cache."""


class Ensemble(NamedTuple):
    """Finished trees in flat arrays. Each numbers its nodes, sets, leaves and class shares from 0, breadth first."""

    entries: Int64s
    """Shape (trees + 1, 5): zeros, and then each tree's entry. `nodes.py` describes entries and nodes."""
    nodes: Int32s
    sets: UInt64s
    values: Float32s
    """Shape (leaves, 1). In a leaf with class shares, it is the probability that smoothing gives to the priors."""
    share_ends: UInt32s
    """In a multiclass tree or forest, where each leaf's class shares end; otherwise it is empty."""
    share_classes: Array
    shares: Float32s
    """The probabilities of those classes that a leaf has rows of."""
    weights: Float32s
    """Each leaf's cover: the sum of its rows' weights, or in boosting of their Hessians."""
    gains: Float32s
    """The total gain of each tree's splits on each column, shape (trees, columns)."""

    @classmethod
    def empty(cls, columns: int) -> "Ensemble":
        shapes = (0, 3), 0, (0, 1), 0, 0, 0, 0, (0, columns)
        types = np.int32, np.uint64, np.float32, np.uint32, np.uint16, np.float32, np.float32, np.float32
        arrays = (np.empty(shape, dtype) for shape, dtype in zip(shapes, types, strict=True))
        return cls._make([np.zeros((1, DEPTH + 1), np.int64), *arrays])

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Ensemble":
        """Picks the ensemble out of a model file's or a checkpoint's arrays."""
        if "shares" not in arrays:
            arrays = {**arrays, **_upgrade_format_1(arrays["entries"], arrays["values"])}
        return cls._make(arrays[name] for name in cls._fields)

    @property
    def arrays(self) -> list[Array]:
        return list(self)

    @property
    def n_trees(self) -> int:
        return len(self.entries) - 1

    def truncate(self, trees: int) -> "Ensemble":
        """Returns the first trees, without a copy."""
        nodes, words, leaves, shares, _ = self.entries[: trees + 1][-1]
        lengths = trees + 1, nodes, words, leaves, leaves, shares, shares, leaves, trees
        return Ensemble._make(array[:length] for array, length in zip(self.arrays, lengths, strict=True))

    def add_to(self, sums: Floats, bins: Bins, rows: slice, first_tree: int = 0) -> None:
        """Adds the predictions of the trees from `first_tree` on to `sums[:, rows]`, of shape (outputs, all rows)."""
        scratch = Scratch.for_rows(min(max(rows.stop - rows.start, 1), _BATCH_ROWS))
        trees = Trees(self.nodes, self.sets, self.values, self.share_ends, self.share_classes, self.shares)
        add_trees(self.entries, first_tree, trees, bins, rows.start, rows.stop, scratch, sums)

    def predict(self, bins: Bins, outputs: int) -> Floats:
        """Returns the sums of the leaves that each row reaches, shape (rows, outputs)."""
        self.add_to(sums := np.zeros((outputs, bins.shape[1])), bins, slice(0, bins.shape[1]))
        return np.ascontiguousarray(sums.T)

    def leaf_output(self, leaf: int, outputs: int) -> Floats:
        """Returns what a leaf of the first tree adds to a row's sums, shape (outputs,)."""
        sums = np.zeros(outputs)
        sums[0] = self.values[leaf, 0]
        if len(self.share_ends):
            span = slice(self.share_ends[leaf - 1] if leaf else 0, self.share_ends[leaf])
            sums[1:][self.share_classes[span]] = self.shares[span]
        return sums

    def validate(self, bin_counts: Int64s, classes: int) -> None:
        """Raises ValueError if prediction could index out of bounds or loop. Without class shares, `classes` is 0."""
        empty, leaves = Ensemble.empty(len(bin_counts)), len(self.values)
        ends = [len(self.nodes), len(self.sets), leaves, len(self.shares)]
        found, wanted = ([(a.dtype, a.shape[1:], a.ndim) for a in each.arrays] for each in (self, empty))
        if not (
            found == wanted
            and self.n_trees > 0
            and not self.entries[0].any()
            and self.entries[-1, :DEPTH].tolist() == ends
            and (np.diff(self.entries[:, :DEPTH], axis=0) >= [1, 0, 1, 0]).all()
            and (len(self.weights), len(self.gains)) == (leaves, self.n_trees)
            and (len(self.share_ends), len(self.share_classes)) == (leaves * (classes > 0), len(self.shares))
            and (self.share_classes < classes).all()
            and (np.isfinite(self.values).all() and np.isfinite(self.shares).all())
        ):
            raise ValueError("its arrays do not fit each other")
        words = (bin_counts + 63) // 64
        for before, entry in pairwise(self.entries):
            nodes, sets = self.nodes[before[NODES] : entry[NODES]], self.sets[before[SETS] : entry[SETS]]
            size, last_share = entry - before, self.share_ends[before[LEAVES] : entry[LEAVES]].max(initial=0)
            if last_share > size[SHARES] or not _is_valid(nodes, words, sets, size[LEAVES], entry[DEPTH]):
                raise ValueError("one of its trees is broken")


def _upgrade_format_1(entries: Int64s, values: Float32s) -> dict[str, Array]:
    """Returns the arrays that replace those of model format 1, whose multiclass leaves have a value for each class."""
    if entries.shape[1:] != (4,) or values.ndim != 2:
        raise ValueError("its arrays do not fit each other")
    dense = values if values.shape[1] > 1 else values[:0]
    ends = np.append(0, np.cumsum(np.count_nonzero(dense, axis=1)))
    tree_ends = ends[entries[:, LEAVES].clip(max=len(dense))]
    tree_starts = tree_ends[:-1].repeat(np.diff(entries[:, LEAVES])) if len(dense) else 0
    return {
        "entries": np.insert(entries, SHARES, tree_ends, axis=1),
        "values": np.zeros((len(values), 1), np.float32) if len(dense) else values,
        "share_ends": (ends[1:] - tree_starts).astype(np.uint32),
        "share_classes": np.nonzero(dense)[1].astype(np.uint16),
        "shares": dense[dense != 0],
    }


@kernel
def _is_valid(nodes: Int32s, bitmap_words: Int64s, sets: UInt64s, leaves: int, depth: int) -> bool:
    """Returns whether the nodes form a breadth-first tree of this size, whose columns, sets and leaves all exist."""
    next_child, level_end, levels = 1, 1, 0
    valid = np.bool_(len(nodes) == 2 * leaves - 1)
    for node in range(len(nodes)):
        child, column, test = nodes[node, CHILD], nodes[node, COLUMN], np.int64(nodes[node, TEST])
        if not 0 <= column < len(bitmap_words) or node >= next_child:
            return False
        if node == level_end:
            level_end, levels = next_child, levels + 1
        if child == node:
            valid &= test & 1 == 0 and 0 <= (test >> 1) - FIRST_LEAF < leaves
        else:
            first, length = ~test % LIST_FLAG, bitmap_words[column]
            if ~test >= LIST_FLAG:
                header = sets[first] if first < len(sets) else U64(0)
                length = I64(header >> U64(1)) + 1
                valid &= 2 <= header < LIST_FLAG
            valid &= child == next_child and (test >= 0 or first + length <= len(sets))
            next_child += 2
    return bool(valid) and next_child == len(nodes) and levels == depth <= MAX_TREE_DEPTH


class EnsembleBuilder:
    """Appends trees to buffers that double in size. Each earlier `ensemble` stays valid, without being copied."""

    def __init__(self, start: Ensemble, memory: int) -> None:
        self.ensemble, self._memory = start, memory
        self._buffers = [array[:0] for array in start.arrays]

    def append(self, tree: Ensemble) -> None:
        before, grown = self.ensemble, []
        if 4 * sum(array.nbytes for array in before) > self._memory:
            raise ResourceError(
                f"after {before.n_trees:,} trees of {len(before.values):,} leaves, the model outgrows the "
                f"{self._memory / 1e9:.1f} GB of memory: lower --depth or --trees, or raise --min-leaf"
            )
        entry = tree.entries[1:] + before.entries[-1] * (np.arange(DEPTH + 1) != DEPTH)
        for i, (old, new) in enumerate(zip(before.arrays, tree._replace(entries=entry).arrays, strict=True)):
            if len(self._buffers[i]) < (length := len(old) + len(new)):
                self._buffers[i] = np.empty((2 * length, *old.shape[1:]), old.dtype)
                self._buffers[i][: len(old)] = old
            self._buffers[i][len(old) : length] = new
            grown.append(self._buffers[i][:length])
        self.ensemble = Ensemble._make(grown)
