"""The data-parallel tree learner, which grows one tree on all threads of all workers.

It follows Panda, Herbach, Basu and Bayardo, "PLANET" (2009). Large nodes are split a level at a time, from histograms
summed over pages, threads and ranks. Each small node goes with its rows to one thread's serial learner, which grows
its subtree. Both ways make the same splits, so the tree does not depend on who grew what.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from terafit.learner.dataset.exchange import Batch, replicate, shuffle
from terafit.learner.models.trees.binning.bin_search import Bins
from terafit.learner.models.trees.binning.bundling import BinMatrix
from terafit.learner.models.trees.binning.dataset import BinnedDataset, batch_slices
from terafit.learner.models.trees.draws import child_seed
from terafit.learner.models.trees.ensemble.ensemble import Ensemble
from terafit.learner.models.trees.ensemble.nodes import CHILD, COLUMN, TEST, partition_rows
from terafit.learner.models.trees.growing.gradient_pairs import MANTISSA
from terafit.learner.models.trees.growing.histograms import build_column_histogram, build_histogram
from terafit.learner.models.trees.growing.params import GrowthParams, Workspace
from terafit.learner.models.trees.growing.partial_tree import N_FIELDS, PartialTree, init_leaf, write_sets
from terafit.learner.models.trees.growing.serial_learner import NO_HISTOGRAM, NO_SCORES, SerialTreeLearner
from terafit.learner.models.trees.growing.split_finding import find_best_split, shuffle_columns
from terafit.learner.runtime.arrays import Floats, Indices, Int64s, UInt32s, UInt64s
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.compiled import I64, U64, kernel
from terafit.learner.runtime.thread_pool import ThreadPool

WritePairs = Callable[[slice, Int64s], None]
"""`write(page, out)` writes the gradient pairs of a page's rows. The tree leaves out those with weight 0."""
Tree = TypeVar("Tree", PartialTree, Ensemble)

_SUBTREES_PER_THREAD = 2
"""More would balance the threads better, but need more levels, at each of which all threads wait for the slowest."""
_MIN_PARALLEL_BINS, _MIN_PARALLEL_CELLS = 1 << 15, 1 << 21
"""A search over fewer bins, or a tree over fewer cells, is done before other threads could be woken."""
_CELLS_PER_BIN, _CELLS_PER_ROW = 16, 16
"""The cost, in cells added to a histogram, of clearing and merging a thread's own bin, and of a row's other work."""
_ROW_COPIES = 5
"""A row that is sent may be in memory this often: as it is sent, relayed and merged, and in both layouts."""
_MAX_UNPACKED_BYTES = 1 << 26
"""The memory for histograms that are built a column at a time in any case, and gain little from being held whole."""
_NO_ROWS = np.empty(0, np.uint32)


@dataclass
class _Node:
    """A node that may yet be split. `index` is its position in the tree, and `n_rows` counts all ranks' rows."""

    index: int
    seed: int
    depth: int
    sums: Int64s
    histogram: Int64s
    """It is empty if the level's histograms would take too much memory. A few columns are then summed at a time."""
    page_rows: dict[int, UInt32s] = field(default_factory=dict)
    """The data partition: the node's rows in each page."""
    n_rows: int = 0


_ParentAndChildren = tuple[_Node, list[_Node]]
"""A parent and its two children."""


class _Split(NamedTuple):
    """The result of `find_best_split`: its score, the node's fields and set words, and the left child's sums."""

    score: float
    fields: Int64s
    words: UInt64s
    left: Int64s


class ParallelTreeLearner:
    """Grows trees on a dataset, on one thread or on all threads of all ranks.

    `memory` is the bytes that each rank may use for one level's histograms, or for the rows of its subtrees.
    """

    def __init__(
        self,
        communicator: Communicator,
        pool: ThreadPool,
        dataset: BinnedDataset,
        matrix: BinMatrix,
        params: GrowthParams,
        memory: int,
    ) -> None:
        self._communicator, self._pool, self._dataset, self._matrix = communicator, pool, dataset, matrix
        self._serial = [SerialTreeLearner(params) for _ in range(pool.size)]
        self.in_place = communicator.size == 1 and dataset.arrays.resident
        """Whether all rows are in this worker's memory, so that subtrees need no copies of them."""
        self.total_threads = int(communicator.allreduce(np.array([pool.size]))[0])
        self._mean_threads = self.total_threads // communicator.size
        self._memory, self._n_bins, rows = memory, int(params.bin_starts[-1]), dataset.n_rows
        self._histogram_bytes = 8 * self._n_bins * params.channels
        self._row_bytes = len(params.categorical) * dataset.bins.itemsize + 12
        self._max_copied_rows = max(memory // (_ROW_COPIES * self._row_bytes), 1)
        self._cells = (len(matrix.sparse_counters) or matrix.codes.size) + rows * _CELLS_PER_ROW
        self._rows, self._pairs = dataset.arrays.empty(rows, np.uint32), dataset.arrays.empty(rows, np.int64)

    def grow(
        self,
        params: GrowthParams,
        seed: int,
        write: WritePairs,
        thread: int | None,
        scores: Floats = NO_SCORES,
    ) -> PartialTree:
        """Grows a tree together with all other ranks or, if `thread` is given, on that thread from this rank's rows.

        If the learner works `in_place`, each row's leaf value is added to any `scores`.
        """
        too_small = self._cells < max(_MIN_PARALLEL_CELLS, 3 * _CELLS_PER_BIN * self._n_bins)
        if thread is None and not (self.in_place and (self.total_threads == 1 or too_small)):
            return self._grow_by_levels(params, seed, write, scores)
        learner, n_rows = self._serial[thread or 0], self._dataset.n_rows
        pairs, rows = learner.buffer("all pairs", n_rows), learner.row_buffer("rows", n_rows)
        write(slice(0, n_rows), pairs)
        return learner.grow(self._matrix, params, pairs, rows[: _list_rows(pairs, 0, rows)], seed, scores)

    def _grow_by_levels(
        self, params: GrowthParams, seed: int, write: WritePairs, scores: Floats
    ) -> PartialTree:
        """Splits the large nodes level by level, and then attaches the subtrees of the nodes that were deferred."""
        root = self._sum_root(params, seed, write)
        nodes, sets = [self._new_leaf(params, root.sums, final=False)[0]], np.empty(0, np.uint64)
        level, deferred = [root], list[_Node]()
        while level:
            large, families = list[_Node](), list[_ParentAndChildren]()
            for node in level:
                (deferred if self._suits_one_thread(params, node, root.n_rows) else large).append(node)
            for node, split in zip(large, self._find_splits(params, nodes, large), strict=True):
                nodes[node.index], sets = split.fields, _append_words(split.fields, split.words, sets)
                if split.score <= 0:
                    deferred += [node] * bool(len(scores))  # The serial learner adds its value to the scores.
                    continue
                split.fields[CHILD], children, depth = len(nodes), [], node.depth + 1
                for side, sums in enumerate([split.left, node.sums - split.left]):
                    children.append(_Node(len(nodes), child_seed(node.seed, side), depth, sums, NO_HISTOGRAM))
                    fields, words = self._new_leaf(params, sums, final=depth == params.max_depth)
                    sets = _append_words(fields, words, sets)
                    nodes.append(fields)
                families += [(node, children)] * (depth < params.max_depth)
            level = self._sum_children(params, families, nodes, sets) if families else []
            for node in deferred:
                if not (self.in_place and node.n_rows >= params.min_histogram_rows):
                    node.histogram = NO_HISTOGRAM
        deferred.sort(key=lambda node: -node.n_rows)
        tree = PartialTree(np.array(nodes), sets)
        if self.in_place:
            return tree.attach(self._grow_in_place(params, deferred, scores))
        return tree.attach(self._grow_copies(params, deferred))

    def _new_leaf(self, params: GrowthParams, sums: Int64s, *, final: bool) -> tuple[Int64s, UInt64s]:
        """Returns a new leaf's fields and, for a `final` multiclass leaf, its class shares as 64-bit words."""
        fields, words = np.empty(N_FIELDS, np.int64), np.empty(params.channels, np.uint64)
        return fields, words[: _write_leaf(params, self._serial[0].work.bitmap, sums, final, fields, words)]

    def _histogram_memory(self, params: GrowthParams) -> int:
        return self._memory if params.packed_rows else min(self._memory, _MAX_UNPACKED_BYTES)

    def _can_hold(self, params: GrowthParams, count: int) -> bool:
        """Returns whether this many histograms fit, with a copy for each thread, their parents' and the network's."""
        return count * (self._mean_threads + 2) * self._histogram_bytes <= self._histogram_memory(params)

    def _suits_one_thread(self, params: GrowthParams, node: _Node, total_rows: int) -> bool:
        """Returns whether one thread should grow the node's whole subtree.

        That needs a node that leaves the other threads enough to do, and costs less to send than its histograms.
        """
        if self.in_place and node.depth + 1 == params.max_depth:
            return True
        histogram_cost = self._n_bins * (1 if self.in_place else params.channels // 2)
        worth_sharing = 4 * node.n_rows * len(params.categorical) >= histogram_cost
        if node.n_rows * _SUBTREES_PER_THREAD * self.total_threads > total_rows and worth_sharing:
            return False
        histograms = (1 << (params.max_depth - node.depth - 1)) - 1
        cheaper = node.n_rows * self._row_bytes < histograms * self._histogram_bytes
        return self.in_place or (cheaper and node.n_rows <= self._max_copied_rows)

    def _find_splits(self, params: GrowthParams, nodes: list[Int64s], level: list[_Node]) -> list[_Split]:
        if level and not len(level[0].histogram):
            return [self._find_split_by_columns(params, nodes[node.index], node) for node in level]

        def find(node: _Node, thread: int) -> _Split:
            return self._find_split(params, nodes[node.index], node, node.histogram, thread)

        return self._pool.map(find, level, parallel=self._n_bins >= _MIN_PARALLEL_BINS or len(level) > 8)

    def _find_split(
        self, params: GrowthParams, leaf: Int64s, node: _Node, histogram: Int64s, thread: int
    ) -> _Split:
        work, fields, left = self._serial[thread].work, leaf.copy(), np.empty_like(node.sums)
        words, bins = np.empty(len(work.bitmap) + params.channels, np.uint64), self._dataset.bins
        outputs = fields, left, words
        score, count = _split_histogram(bins, params, work, histogram, node.seed, node.sums, *outputs)
        return _Split(score, fields, words[:count], left)

    def _find_split_by_columns(self, params: GrowthParams, leaf: Int64s, node: _Node) -> _Split:
        """Finds the split that the node's whole histogram would give, from a few columns' histograms at a time."""

        def find(summed: tuple[int, Int64s], thread: int) -> _Split:
            column, histogram = summed
            starts, kind = params.bin_starts[column : column + 2], params.categorical[column : column + 1]
            one_column = params._replace(bin_starts=starts - starts[0], categorical=kind, max_features=1)
            split = self._find_split(one_column, leaf, node, histogram, thread)
            split.fields[COLUMN] += column * (split.score > 0)
            return split

        shuffle_columns(node.seed, shuffled := np.arange(len(params.categorical), dtype=np.uint32))
        widest, wanted = 8 * params.channels * int(np.diff(params.bin_starts).max()), params.max_features
        at_once = max(self._histogram_memory(params) // (2 * widest), self._mean_threads)
        found: list[_Split] = []
        while len(found) < wanted or (len(found) < len(shuffled) and all(s.score < 0 for s in found)):
            columns = shuffled[len(found) :][: min(at_once, max(wanted - len(found), 1))].tolist()
            histograms = self._sum_columns(params, node, columns)
            found += self._pool.map(find, list(zip(columns, histograms, strict=True)))
        return max(found, key=lambda split: split.score)

    def _sum_columns(self, params: GrowthParams, node: _Node, columns: list[int]) -> list[Int64s]:
        """Returns the node's histograms of these columns, summed over all ranks."""
        dataset, ends = self._dataset, np.cumsum(np.diff(params.bin_starts)[columns]) * params.channels
        histograms = np.split(total := np.zeros(ends[-1], np.int64), ends[:-1])

        def build(i: int, thread: int) -> None:
            for rows in node.page_rows.values():
                build_column_histogram(params, dataset.bins[columns[i]], self._pairs, rows, histograms[i])
                dataset.arrays.release()

        self._pool.map(build, range(len(columns)))
        self._communicator.allreduce(total)
        return histograms

    def _sum_root(self, params: GrowthParams, seed: int, write: WritePairs) -> _Node:
        """Writes all rows' gradient pairs, and returns the root with its rows, sums and histogram."""
        root = _Node(0, seed, 0, NO_HISTOGRAM, NO_HISTOGRAM)

        def sample(page: int, thread: int) -> Iterator[UInt32s]:
            span = self._dataset.pages[page]
            write(span, pairs := self._pairs[span])
            root.page_rows[page] = self._rows[span][: _list_rows(pairs, span.start, self._rows[span])]
            yield root.page_rows[page]

        self._sum_level(params, [root] * self._can_hold(params, 1), [root], sample, parallel=True)
        histogram = root.histogram if len(root.histogram) else self._sum_columns(params, root, [0])[0]
        root.sums = histogram.reshape(-1, params.channels)[: params.bin_starts[1]].sum(axis=0)
        return root

    def _sum_children(
        self, params: GrowthParams, families: list[_ParentAndChildren], nodes: list[Int64s], sets: UInt64s
    ) -> list[_Node]:
        """Partitions each parent's rows, and returns the children. The heavier gets its histogram by subtraction."""
        parents, siblings = zip(*families, strict=True)
        by_weight = (sorted(pair, key=lambda node: int(node.sums[0])) for pair in siblings)
        lighter, heavier = zip(*by_weight, strict=True)
        whole = len(parents[0].histogram) > 0 and self._can_hold(params, len(parents))

        def partition(page: int, thread: int) -> Iterator[UInt32s]:
            for parent, (left, right), light in zip(parents, siblings, lighter, strict=True):
                fields, rows = nodes[parent.index], parent.page_rows[page]
                buffer = self._serial[thread].row_buffer("partition", len(rows))
                middle = partition_rows(self._dataset.bins[fields[COLUMN]], fields[TEST], sets, rows, buffer)
                left.page_rows[page], right.page_rows[page] = rows[:middle], rows[middle:]
                yield light.page_rows[page]

        children = list(chain(*siblings))
        cells = sum(parent.n_rows for parent in parents) * self._cells / max(self._dataset.n_rows, 1)
        parallel = cells > _CELLS_PER_BIN * len(parents) * self._n_bins
        self._sum_level(params, list(lighter) * whole, children, partition, parallel=parallel)
        for parent, light, heavy in zip(parents, lighter, heavier, strict=True) if whole else ():
            heavy.histogram = np.subtract(parent.histogram, light.histogram, out=parent.histogram)
        return children

    def _sum_level(
        self,
        params: GrowthParams,
        summed: list[_Node],
        counted: list[_Node],
        partition: Callable[[int, int], Iterator[UInt32s]],
        parallel: bool,
    ) -> None:
        """Sets some nodes' histograms and others' row counts, in one pass over the pages and one AllReduce.

        `partition(page, thread)` sets the counted nodes' rows in a page, and yields those of each node to be summed.
        """
        size = self._n_bins * params.channels
        thread_sums = {0: np.zeros(len(summed) * size + len(counted), np.int64)}

        def build(page: int, thread: int) -> None:
            if thread not in thread_sums:
                thread_sums[thread] = np.zeros_like(thread_sums[0])
            counters = self._serial[thread].counters(self._matrix)
            for i, rows in enumerate(partition(page, thread)):
                if summed:
                    histogram = thread_sums[thread][i * size : (i + 1) * size]
                    build_histogram(self._matrix, params, counters, self._pairs, rows, histogram)
            self._dataset.arrays.release()

        self._pool.map(build, range(len(self._dataset.pages)), parallel=parallel)
        total = thread_sums.pop(0)
        for other in thread_sums.values():
            total += other
        total[-len(counted) :] = [sum(map(len, node.page_rows.values())) for node in counted]
        self._communicator.allreduce(total)
        for i, node in enumerate(summed):
            node.histogram = total[i * size : (i + 1) * size]
        for node, n_rows in zip(counted, total[-len(counted) :].tolist(), strict=True):
            node.n_rows = n_rows

    def _grow_in_place(
        self, params: GrowthParams, nodes: list[_Node], scores: Floats
    ) -> dict[int, PartialTree]:
        """Grows each node's subtree on one thread, straight from the dataset."""

        def grow(node: _Node, thread: int) -> tuple[int, PartialTree]:
            learner, spans = self._serial[thread], [node.page_rows[page] for page in sorted(node.page_rows)]
            rows = np.concatenate(spans, out=learner.row_buffer("rows", node.n_rows))
            state = node.seed, scores, node.depth, node.histogram
            return node.index, learner.grow(self._matrix, params, self._pairs, rows, *state)

        return dict(self._pool.map(grow, nodes))

    def _grow_copies(self, params: GrowthParams, nodes: list[_Node]) -> dict[int, PartialTree]:
        """Grows subtrees in waves of as many nodes as fit the ranks' memory. Each goes to the least loaded rank."""
        local: dict[int, PartialTree] = {}
        waiting = nodes
        while waiting:
            loads, ranks = np.zeros(self._communicator.size, np.int64), []
            for node in waiting:
                if loads.min() + node.n_rows > self._max_copied_rows:
                    break
                ranks.append(int(loads.argmin()))
                loads[ranks[-1]] += node.n_rows
            local |= self._grow_wave(params, waiting[: len(ranks)], np.array(ranks))
            waiting = waiting[len(ranks) :]
        return allgather_trees(self._communicator, local, PartialTree) if nodes else {}

    def _grow_wave(self, params: GrowthParams, wave: list[_Node], ranks: Indices) -> dict[int, PartialTree]:
        """A collective that sends the rows of node `wave[i]` to `ranks[i]`, and returns the subtrees grown here."""
        communicator, dataset = self._communicator, self._dataset
        indices = np.arange(len(wave), dtype=np.uint32)

        def batch(rows: UInt32s, nodes: UInt32s) -> Batch:
            return dataset.bins.take(rows, axis=1), self._pairs[rows], nodes

        def steps() -> Iterator[list[Batch]]:
            for page in range(len(dataset.pages)):
                spans = [node.page_rows[page] for node in wave]
                rows, nodes = np.concatenate(spans), indices.repeat(list(map(len, spans)))
                for some in batch_slices(communicator, len(rows), self._row_bytes):
                    masks = ranks[nodes[some]] == np.arange(communicator.size)[:, None]
                    yield [batch(rows[some][mask], nodes[some][mask]) for mask in masks]
                dataset.arrays.release()

        received = chain([batch(_NO_ROWS, _NO_ROWS)], (sent for _, sent in shuffle(communicator, steps())))
        bins, pairs, nodes = (np.concatenate(parts, axis=-1) for parts in zip(*received, strict=True))

        def grow(i: int, thread: int) -> tuple[int, PartialTree]:
            node, picked = wave[i], np.flatnonzero(nodes == i)
            matrix = BinMatrix.unbundled(bins.take(picked, axis=1), params.bin_starts)
            learner, rows = self._serial[thread], np.arange(len(picked), dtype=np.uint32)
            return node.index, learner.grow(matrix, params, pairs[picked], rows, node.seed, depth=node.depth)

        return dict(self._pool.map(grow, np.flatnonzero(ranks == communicator.rank).tolist()))


def allgather_trees(communicator: Communicator, local: dict[int, Tree], kind: type[Tree]) -> dict[int, Tree]:
    """Returns the trees of all ranks, by their indices. All ranks call it."""
    trees: dict[int, Tree] = {}
    batch: list[Any] = [np.array(list(local)), *(array for tree in local.values() for array in tree)]
    for _, (indices, *arrays) in replicate(communicator, [batch]):
        fields = iter(arrays)
        trees |= {index: kind._make(islice(fields, len(kind._fields))) for index in indices.tolist()}
    return trees


def _append_words(fields: Int64s, words: UInt64s, sets: UInt64s) -> UInt64s:
    """Returns `sets` with a node's category set or class shares appended, and points the node's test at them."""
    if fields[TEST] >= 0:
        return sets
    fields[TEST] -= len(sets)
    return np.concatenate([sets, words])


@kernel
def _list_rows(pairs: Int64s, first_row: int, rows: UInt32s) -> int:
    """Lists the rows whose pairs have a weight, and returns their count."""
    count = 0
    for i in range(len(pairs)):
        rows[U64(count)] = first_row + i
        count += pairs[i] & MANTISSA != 0
    return count


@kernel
def _write_leaf(
    params: GrowthParams, bitmap: UInt64s, sums: Int64s, final: bool, node: Int64s, words: UInt64s
) -> int:
    """Writes a new leaf's fields and, if it is `final`, its class shares. Returns the count of their words."""
    init_leaf(params, sums, node)
    return write_sets(params, bitmap, sums, node, False, words, I64(0)) if final else 0


@kernel
def _split_histogram(
    bins: Bins,
    params: GrowthParams,
    work: Workspace,
    histogram: Int64s,
    seed: int,
    total: Int64s,
    node: Int64s,
    left: Int64s,
    words: UInt64s,
) -> tuple[float, int]:
    """Runs `find_best_split` on a histogram, and returns its score and the count of words that it wrote."""
    no_pairs, no_rows = histogram[:0], work.present[:0]
    score = find_best_split(bins, params, work, no_pairs, no_rows, histogram, I64(0), seed, total, node, left)
    return score, write_sets(params, work.bitmap, total, node, score > 0, words, I64(0))
