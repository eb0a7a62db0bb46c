"""Finished trees, side by side in a few arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.errors import ResourceError
from terafit.learner.models.trees.category_sets import LISTED
from terafit.learner.models.trees.layout import CHILD, COLUMN, TEST, Bins
from terafit.learner.models.trees.settings import MOST_DEPTH
from terafit.learner.models.trees.walking import (
    DEPTH,
    FIRST_LEAF,
    LEAVES,
    NODES,
    SETS,
    SHARES,
    Leaves,
    Nodes,
    Trail,
    add_trees,
)
from terafit.learner.runtime.arrays import Float32s, Floats, Int64s, UInt32s, UInt64s
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import I64, U64

_ROWS_AT_ONCE = 1 << 15


class Ensemble(NamedTuple):
    """Each tree numbers its nodes, sets, leaves and shares from 0, breadth first."""

    entries: Int64s
    """Zeros, and then a row for each tree."""
    nodes: Nodes
    sets: UInt64s
    values: Float32s
    """Shape (leaves, 1). In a leaf with shares, it is the probability that smoothing spreads over all classes."""
    share_ends: UInt32s
    """In a tree or a forest of many classes, where each leaf's shares end; otherwise empty."""
    share_classes: NDArray[np.uint16]
    shares: Float32s
    """Of the classes that a leaf has rows of."""
    weights: Float32s
    """Of each leaf."""
    gains: Float32s
    """Shape (trees, columns)."""

    @classmethod
    def empty(cls, columns: int) -> "Ensemble":
        shapes = (0, 3), 0, (0, 1), 0, 0, 0, 0, (0, columns)
        types = np.int32, np.uint64, np.float32, np.uint32, np.uint16, np.float32, np.float32, np.float32
        arrays = (np.empty(shape, dtype) for shape, dtype in zip(shapes, types, strict=True))
        return cls._make([np.zeros((1, DEPTH + 1), np.int64), *arrays])

    @classmethod
    def among(cls, arrays: Mapping[str, NDArray[Any]]) -> "Ensemble":
        if "shares" not in arrays:
            arrays = {**arrays, **_with_sparse_leaves(arrays["entries"], arrays["values"])}
        return cls._make(arrays[name] for name in cls._fields)

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return list(self)

    @property
    def trees(self) -> int:
        return len(self.entries) - 1

    def first(self, trees: int) -> "Ensemble":
        nodes, words, leaves, shares, _ = self.entries[: trees + 1][-1]
        lengths = trees + 1, nodes, words, leaves, leaves, shares, shares, leaves, trees
        return Ensemble._make(array[:length] for array, length in zip(self.arrays, lengths, strict=True))

    def add_to(self, sums: Floats, columns: Bins, rows: slice, first_tree: int = 0) -> None:
        """The sums have the shape (outputs, rows)."""
        trail = Trail.for_rows(min(max(rows.stop - rows.start, 1), _ROWS_AT_ONCE))
        trees = self.nodes, self.sets, Leaves(self.values, self.share_ends, self.share_classes, self.shares)
        add_trees(self.entries, first_tree, *trees, columns, rows.start, rows.stop, trail, sums)

    def leaf_sums(self, leaf: int, outputs: int) -> Floats:
        """What a leaf of the first tree adds to a row's sums."""
        sums = np.zeros(outputs)
        sums[0] = self.values[leaf, 0]
        if len(self.share_ends):
            own = slice(self.share_ends[leaf - 1] if leaf else 0, self.share_ends[leaf])
            sums[1:][self.share_classes[own]] = self.shares[own]
        return sums

    def sums(self, columns: Bins, outputs: int) -> Floats:
        """Shape (rows, outputs)."""
        self.add_to(sums := np.zeros((outputs, columns.shape[1])), columns, slice(0, columns.shape[1]))
        return np.ascontiguousarray(sums.T)

    def check(self, widths: Int64s, classes: int) -> None:
        """Raises ValueError unless every walk stays within the arrays, and ends.

        `classes` is how many the leaves have shares of, or 0.
        """
        model = Ensemble.empty(len(widths))
        if any(
            (a.dtype, a.shape[1:], a.ndim) != (b.dtype, b.shape[1:], b.ndim)
            for a, b in zip(self.arrays, model.arrays, strict=True)
        ):
            raise ValueError("its arrays do not fit each other")
        sizes = np.diff(self.entries, axis=0)
        ends = [len(self.nodes), len(self.sets), len(self.values), len(self.shares)]
        sound = self.trees > 0 and not self.entries[0].any() and self.entries[-1, :DEPTH].tolist() == ends
        sound = sound and (len(self.weights), len(self.gains)) == (len(self.values), self.trees)
        sound = sound and len(self.share_ends) == len(self.values) * (classes > 0)
        sound = (
            sound
            and len(self.share_classes) == len(self.shares)
            and bool((self.share_classes < classes).all())
        )
        finite = np.isfinite(self.values).all() and np.isfinite(self.shares).all()
        if not (sound and finite and (sizes[:, :DEPTH] >= [1, 0, 1, 0]).all()):
            raise ValueError("its arrays do not fit each other")
        words = (widths + 63) // 64
        for before, entry, size in zip(self.entries, self.entries[1:], sizes, strict=False):
            nodes, sets = self.nodes[before[NODES] : entry[NODES]], self.sets[before[SETS] : entry[SETS]]
            last_share = self.share_ends[before[LEAVES] : entry[LEAVES]].max(initial=0)
            if last_share > size[SHARES] or not _is_sound(nodes, words, sets, size[LEAVES], entry[DEPTH]):
                raise ValueError("one of its trees is broken")


def _with_sparse_leaves(entries: Int64s, values: Float32s) -> dict[str, NDArray[Any]]:
    """The arrays that replace those of format 1, in which a leaf of many classes has a value for each."""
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
def _is_sound(nodes: Nodes, words: Int64s, sets: UInt64s, leaves: int, depth: int) -> bool:
    children, level_end, levels = 1, 1, 0
    sound = np.bool_(len(nodes) == 2 * leaves - 1)
    for place in range(len(nodes)):
        child, column, test = nodes[place, CHILD], nodes[place, COLUMN], np.int64(nodes[place, TEST])
        if not 0 <= column < len(words) or place >= children:
            return False
        if place == level_end:
            level_end, levels = children, levels + 1
        if child == place:
            sound &= test & 1 == 0 and 0 <= (test >> 1) - FIRST_LEAF < leaves
        else:
            first, length = ~test % LISTED, words[column]
            if ~test >= LISTED:
                header = sets[first] if first < len(sets) else U64(0)
                length = I64(header >> U64(1)) + 1
                sound &= 2 <= header < LISTED
            sound &= child == children and (test >= 0 or first + length <= len(sets))
            children += 2
    return bool(sound) and children == len(nodes) and levels == depth <= MOST_DEPTH


class Plantation:
    """An ensemble that grows. Those that it has given out stay as they were, without a copy for each."""

    def __init__(self, start: Ensemble, memory: int) -> None:
        self.ensemble, self._memory = start, memory
        self._stores = [array[:0] for array in start.arrays]

    def add(self, tree: Ensemble) -> None:
        now = self.ensemble
        entry = tree.entries[1:] + now.entries[-1] * (np.arange(DEPTH + 1) != DEPTH)
        added = tree._replace(entries=entry)
        if 4 * sum(array.nbytes for array in now) > self._memory:
            raise ResourceError(
                f"after {now.trees:,} trees of {len(now.values):,} leaves, the model outgrows the "
                f"{self._memory / 1e9:.1f} GB of memory: lower --depth or --trees, or raise --min-leaf"
            )
        for place, (old, new) in enumerate(zip(now.arrays, added.arrays, strict=True)):
            if len(self._stores[place]) < len(old) + len(new):
                self._stores[place] = np.empty((2 * (len(old) + len(new)), *old.shape[1:]), old.dtype)
                self._stores[place][: len(old)] = old
            self._stores[place][len(old) : len(old) + len(new)] = new
        lengths = (len(old) + len(new) for old, new in zip(now.arrays, added.arrays, strict=True))
        self.ensemble = Ensemble._make(
            store[:length] for store, length in zip(self._stores, lengths, strict=True)
        )
