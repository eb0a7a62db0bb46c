"""Finished trees, side by side in a few arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.compiled import kernel
from terafit.learner.errors import ResourceError
from terafit.learner.trees.layout import CHILD, COLUMN, TEST, Bins, Doubles, Integers, Words
from terafit.learner.trees.settings import MOST_DEPTH
from terafit.learner.trees.walking import (
    DEPTH,
    FIRST_LEAF,
    LEAVES,
    NODES,
    SETS,
    Nodes,
    Singles,
    Trail,
    add_trees,
)

_ROWS_AT_ONCE = 1 << 15


class Ensemble(NamedTuple):
    """Each tree numbers its nodes, bitmaps and leaves from 0, breadth first."""

    entries: Integers
    """Zeros, and then a row for each tree."""
    nodes: Nodes
    sets: Words
    values: Singles
    """Shape (leaves, 1 or classes)."""
    weights: Singles
    """Of each leaf."""
    gains: Singles
    """Shape (trees, columns)."""

    @classmethod
    def empty(cls, columns: int, width: int) -> "Ensemble":
        singles = (np.empty(shape, np.float32) for shape in ((0, width), 0, (0, columns)))
        return cls(np.zeros((1, 4), np.int64), np.empty((0, 3), np.int32), np.empty(0, np.uint64), *singles)

    @classmethod
    def among(cls, arrays: Mapping[str, NDArray[Any]]) -> "Ensemble":
        return cls._make(arrays[name] for name in cls._fields)

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return list(self)

    @property
    def trees(self) -> int:
        return len(self.entries) - 1

    def first(self, trees: int) -> "Ensemble":
        nodes, words, leaves, _ = self.entries[: trees + 1][-1]
        lengths = trees + 1, nodes, words, leaves, leaves, trees
        return Ensemble._make(array[:length] for array, length in zip(self.arrays, lengths, strict=True))

    def add_to(self, sums: Doubles, columns: Bins, rows: slice, first_tree: int = 0) -> None:
        """The sums have the shape (outputs, rows)."""
        trail, trees = Trail.for_rows(min(max(rows.stop - rows.start, 1), _ROWS_AT_ONCE)), self[1:4]
        add_trees(self.entries, first_tree, *trees, columns, rows.start, rows.stop, trail, sums)

    def sums(self, columns: Bins, outputs: int) -> Doubles:
        """Shape (rows, outputs)."""
        self.add_to(sums := np.zeros((outputs, columns.shape[1])), columns, slice(0, columns.shape[1]))
        return np.ascontiguousarray(sums.T)

    def check(self, widths: Integers, width: int) -> None:
        """Raises ValueError unless every walk stays within the arrays, and ends."""
        model = Ensemble.empty(len(widths), width)
        if any(
            (a.dtype, a.shape[1:], a.ndim) != (b.dtype, b.shape[1:], b.ndim)
            for a, b in zip(self.arrays, model.arrays, strict=True)
        ):
            raise ValueError("its arrays do not fit each other")
        sizes = np.diff(self.entries, axis=0)
        ends = [len(self.nodes), len(self.sets), len(self.values)]
        sound = self.trees > 0 and not self.entries[0].any() and self.entries[-1, :DEPTH].tolist() == ends
        sound = sound and (len(self.weights), len(self.gains)) == (len(self.values), self.trees)
        if not (sound and (sizes[:, :DEPTH] >= [1, 0, 1]).all() and np.isfinite(self.values).all()):
            raise ValueError("its arrays do not fit each other")
        words = (widths + 63) // 64
        for before, entry, size in zip(self.entries, self.entries[1:], sizes, strict=False):
            if not _is_sound(
                self.nodes[before[NODES] : entry[NODES]], words, size[SETS], size[LEAVES], entry[DEPTH]
            ):
                raise ValueError("one of its trees is broken")


@kernel
def _is_sound(nodes: Nodes, words: Integers, all_words: int, leaves: int, depth: int) -> bool:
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
            sound &= child == children and (test >= 0 or ~test + words[column] <= all_words)
            children += 2
    return bool(sound) and children == len(nodes) and levels == depth <= MOST_DEPTH


class Plantation:
    """An ensemble that grows. Those that it has given out stay as they were, without a copy for each."""

    def __init__(self, start: Ensemble, memory: int) -> None:
        self.ensemble, self._memory = start, memory
        self._stores = [array[:0] for array in start.arrays]

    def add(self, tree: Ensemble) -> None:
        now = self.ensemble
        entry = tree.entries[1:] + now.entries[-1] * (np.arange(4) != DEPTH)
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
