"""Growing one tree on all threads of all workers.

After Panda, Herbach, Basu and Bayardo, "PLANET" (2009). Large nodes are split a level at a time, from histograms
summed over pages, threads and ranks. Each smaller one is handed to a single thread, with its rows, and finished
there. Both ways make the same splits, so the tree does not depend on who grew what.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from terafit.learner.models.trees.exchange import Records, exchanged, gathered, records
from terafit.learner.models.trees.histograms import fill, fill_column, part
from terafit.learner.models.trees.layout import CHILD, COLUMN, FIELDS, TEST, Binned, Rule, Work
from terafit.learner.models.trees.nodes import end_node, start_node
from terafit.learner.models.trees.splits import child_key, choose, shuffle_columns
from terafit.learner.models.trees.subtrees import NO_SCORES, Bench, Sapling, grafted
from terafit.learner.models.trees.table import Table, plain_binned
from terafit.learner.runtime.arrays import Floats, Int64s, Mask, UInt32s, UInt64s
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import I64
from terafit.learner.runtime.thread_pool import ThreadPool

Sampler = Callable[[slice, Int64s, UInt32s], int]
"""Writes the pairs of a page's rows, lists those that the tree learns from, and returns their count."""

_NODES_A_THREAD = 2
_LEAST_SHARED_BINS = 1 << 15
_LEAST_SHARED_CELLS = 1 << 21
"""Less work than this is done before other threads could be woken."""
_COPIES = 5
"""Of a row that is sent: as it arrives, sorted by node, and in both layouts."""
_WORK_A_BIN = 16
"""In codes: what a thread's own histogram costs to clear and to add."""
_CELLS_A_ROW = 16
"""What a row costs besides its codes."""
_MOST_UNPACKED_BYTES = 1 << 26
"""Of histograms that are filled a column at a time in any case, and so gain little from being held whole."""
_NO_ROWS = np.empty(0, np.uint32)
_NO_SUMS = np.empty(0, np.int64)


@dataclass
class _Node:
    place: int
    key: int
    depth: int
    spans: list[UInt32s]
    """Its rows in each page."""
    sums: Int64s
    histogram: Int64s
    """Empty where those of its level would take too much memory. A few columns are then summed at a time."""
    rows: int = 0
    """Of all ranks."""


class _Split(NamedTuple):
    score: float
    """As `choose` returns it. The other fields count only if it is positive."""
    node: Int64s
    left: Int64s
    """The sums of the left child."""
    words: UInt64s
    """What the node has among the sets."""


class Grower:
    """Where the rows of one worker are all there is and lie in memory, its threads need no copies of them."""

    def __init__(
        self, communicator: Communicator, pool: ThreadPool, table: Table, rule: Rule, room: int
    ) -> None:
        """`room` is the bytes that any rank has for a level's histograms, or the rows of nodes that it finishes."""
        self._communicator, self._pool, self._table = communicator, pool, table
        self._benches = [Bench(rule) for _ in range(pool.size)]
        self.in_place = communicator.size == 1 and table.space.resident
        self._room, self._histogram_bytes = room, 8 * int(rule.starts[-1]) * rule.lanes
        self._row_bytes = len(rule.categorical) * table.binned.columns.itemsize + 12
        self._most_rows = max(room // (_COPIES * self._row_bytes), 1)
        self.threads = int(communicator.allreduce(np.array([pool.size]))[0])
        self._cells = (len(table.binned.listed) or table.binned.rows.size) + table.rows * _CELLS_A_ROW
        self._is_slight = self._cells < max(_LEAST_SHARED_CELLS, 3 * _WORK_A_BIN * rule.starts[-1])
        self._order, self._pairs = (table.space.array(table.rows, kind) for kind in (np.uint32, np.int64))

    def alone(
        self, rule: Rule, key: int, sample: Sampler, thread: int, scores: Floats = NO_SCORES
    ) -> Sapling:
        """A tree of this rank's rows, grown by one of its threads. `scores` are as for `Bench.finish`."""
        bench, rows = self._benches[thread], self._table.rows
        pairs, order = bench.room("all pairs", rows), bench.places("order", rows)
        return bench.finish(
            self._table.binned, rule, pairs, order[: sample(slice(0, rows), pairs, order)], key, scores
        )

    def together(self, rule: Rule, key: int, sample: Sampler, scores: Floats = NO_SCORES) -> Sapling:
        """A collective. It takes `scores` only if it works `in_place`."""
        table, pairs = self._table, self._pairs
        if self.in_place and (self.threads == 1 or self._is_slight):
            return self.alone(rule, key, sample, 0, scores)

        def begin(page: int, thread: int) -> Iterator[UInt32s]:
            span = table.pages[page]
            order = self._order[span]
            root.spans[page] = order[: sample(span, pairs[span], order)]
            yield root.spans[page]

        root = self._new_node(0, key, 0, _NO_SUMS)
        self._sum(rule, [root] * self._can_hold(rule, 1), [root], begin, share=True)
        first = root.histogram if len(root.histogram) else self._sum_columns(rule, root, [0])[0]
        root.sums = first.reshape(-1, rule.lanes)[: rule.starts[1]].sum(axis=0)
        del first
        nodes, sets, level, handed = (
            [self._leaf(rule, root.sums, final=False)[0]],
            np.empty(0, np.uint64),
            [root],
            [],
        )
        while level:
            small = [self._is_small(rule, node, root.rows) for node in level]
            handed += [node for node, is_small in zip(level, small, strict=True) if is_small]
            large, parents = [node for node, is_small in zip(level, small, strict=True) if not is_small], []
            for node, split in zip(large, self._splits(rule, nodes, large), strict=True):
                nodes[node.place], sets = _placed(split.node, split.words, sets)
                if split.score <= 0:
                    handed += [node] * bool(len(scores))
                    continue
                nodes[node.place][CHILD], twins = len(nodes), []
                for side, sums in enumerate([split.left, node.sums - split.left]):
                    twins.append(self._new_node(len(nodes), key_of(node.key, side), node.depth + 1, sums))
                    leaf, words = self._leaf(rule, sums, final=node.depth + 1 == rule.depth)
                    leaf, sets = _placed(leaf, words, sets)
                    nodes.append(leaf)
                parents += [(node, twins)] * (node.depth + 1 < rule.depth)
            level = self._descend(rule, parents, nodes, sets) if parents else []
            for node in handed:
                if not (self.in_place and node.rows >= rule.whole_from):
                    node.histogram = _NO_SUMS
        handed.sort(key=lambda node: -node.rows)
        scions = (
            self._finish_in_place(rule, handed, scores)
            if self.in_place
            else self._finish_by_copies(rule, handed)
        )
        return grafted(Sapling(np.array(nodes), sets), scions)

    def _new_node(self, place: int, key: int, depth: int, sums: Int64s) -> _Node:
        return _Node(place, key, depth, [_NO_ROWS] * len(self._table.pages), sums, _NO_SUMS)

    def _leaf(self, rule: Rule, sums: Int64s, *, final: bool) -> tuple[Int64s, UInt64s]:
        """The fields of a new node and, if it can never be split, what it has among the sets."""
        fields, words = np.empty(FIELDS, np.int64), np.empty(rule.lanes, np.uint64)
        return fields, words[: _write_leaf(rule, self._benches[0].work.bitmap, sums, final, fields, words)]

    def _histogram_room(self, rule: Rule) -> int:
        return self._room if rule.run else min(self._room, _MOST_UNPACKED_BYTES)

    def _can_hold(self, rule: Rule, count: int) -> bool:
        """Whether this many whole histograms fit, with a copy for each thread, their parents' and the network's."""
        copies = self.threads // self._communicator.size + 2
        return count * copies * self._histogram_bytes <= self._histogram_room(rule)

    def _is_small(self, rule: Rule, node: _Node, all_rows: int) -> bool:
        """Whether it leaves enough for other threads to do, and its rows cost less to send than its histograms."""
        if self.in_place and node.depth + 1 == rule.depth:
            return True
        worth_sharing = 4 * node.rows * len(rule.categorical) >= rule.starts[-1] * (
            1 if self.in_place else rule.lanes // 2
        )
        if node.rows * _NODES_A_THREAD * self.threads > all_rows and worth_sharing:
            return False
        if self.in_place:
            return True
        histograms = (1 << (rule.depth - node.depth - 1)) - 1
        cheaper = node.rows * self._row_bytes < histograms * self._histogram_bytes
        return cheaper and node.rows <= self._most_rows

    def _splits(self, rule: Rule, nodes: list[Int64s], level: list[_Node]) -> list[_Split]:
        """A collective that finds the best split of each node."""
        if level and not len(level[0].histogram):
            return [self._split_by_columns(rule, nodes[node.place], node) for node in level]
        return self._pool.map(
            lambda node, thread: self._split(rule, nodes[node.place], node, node.histogram, thread),
            level,
            share=rule.starts[-1] >= _LEAST_SHARED_BINS or len(level) > 8,
        )

    def _split(self, rule: Rule, leaf: Int64s, node: _Node, histogram: Int64s, thread: int) -> _Split:
        bench, fields, left = self._benches[thread], leaf.copy(), np.empty_like(node.sums)
        words = np.empty(bench.words + rule.lanes, np.uint64)
        score, count = _choose(
            self._table.binned, rule, bench.work, histogram, node.key, node.sums, fields, left, words
        )
        return _Split(score, fields, left, words[:count])

    def _split_by_columns(self, rule: Rule, leaf: Int64s, node: _Node) -> _Split:
        """A collective that finds the split that `choose` would find in the node's whole histogram."""

        def split(summed: tuple[int, Int64s], thread: int) -> _Split:
            column, histogram = summed
            starts = rule.starts[column : column + 2] - rule.starts[column]
            alone = rule._replace(starts=starts, categorical=rule.categorical[column : column + 1], tried=1)
            found = self._split(alone, leaf, node, histogram, thread)
            found.node[COLUMN] += column * (found.score > 0)
            return found

        shuffle_columns(node.key, shuffled := np.arange(len(rule.categorical), dtype=np.uint32))
        widest = 8 * rule.lanes * int(np.diff(rule.starts).max())
        most = max(self._histogram_room(rule) // (2 * widest), self.threads // self._communicator.size)
        found: list[_Split] = []
        while len(found) < rule.tried or (len(found) < len(shuffled) and all(s.score < 0 for s in found)):
            columns = shuffled[len(found) :][: min(most, max(rule.tried - len(found), 1))].tolist()
            found += self._pool.map(
                split, list(zip(columns, self._sum_columns(rule, node, columns), strict=True))
            )
        return max(found, key=lambda each: each.score)

    def _sum_columns(self, rule: Rule, node: _Node, columns: list[int]) -> list[Int64s]:
        """A collective that gives the node's histograms of these columns."""
        table, ends = self._table, np.cumsum(np.diff(rule.starts)[columns]) * rule.lanes
        histograms = np.split(total := np.zeros(ends[-1], np.int64), ends[:-1])

        def visit(place: int, thread: int) -> None:
            for rows in node.spans:
                fill_column(rule, table.binned.columns[columns[place]], self._pairs, rows, histograms[place])
                table.space.release()

        self._pool.map(visit, range(len(columns)))
        self._communicator.allreduce(total)
        return histograms

    def _descend(
        self, rule: Rule, families: list[tuple[_Node, list[_Node]]], nodes: list[Int64s], sets: UInt64s
    ) -> list[_Node]:
        """The children of some parents. The lighter of two is summed, and the other has what is left of its parent."""
        parents, twins = zip(*families, strict=True)
        by_weight = [sorted(pair, key=lambda node: int(node.sums[0])) for pair in twins]
        lighter = [light for light, _ in by_weight]
        whole = len(parents[0].histogram) > 0 and self._can_hold(rule, len(parents))

        def divide(page: int, thread: int) -> Iterator[UInt32s]:
            for parent, (left, right), light in zip(parents, twins, lighter, strict=True):
                fields, rows = nodes[parent.place], parent.spans[page]
                bins, spare = self._table.binned.columns[fields[COLUMN]], self._benches[thread].places
                middle = part(bins, fields[TEST], sets, rows, spare("spare", len(rows)))
                left.spans[page], right.spans[page] = rows[:middle], rows[middle:]
                yield light.spans[page]

        children = [node for pair in twins for node in pair]
        work = sum(parent.rows for parent in parents) * self._cells / max(self._table.rows, 1)
        self._sum(
            rule, lighter * whole, children, divide, share=work > _WORK_A_BIN * len(parents) * rule.starts[-1]
        )
        for parent, (light, heavy) in zip(parents, by_weight, strict=True):
            if whole:
                heavy.histogram = np.subtract(parent.histogram, light.histogram, out=parent.histogram)
        return children

    def _sum(
        self,
        rule: Rule,
        summed: list[_Node],
        counted: list[_Node],
        spans_in: Callable[[int, int], Iterator[UInt32s]],
        *,
        share: bool,
    ) -> None:
        """One pass over the pages, and one AllReduce. Each thread that has a share needs histograms of its own."""
        table, size = self._table, int(rule.starts[-1]) * rule.lanes
        sums = {0: np.zeros(len(summed) * size + len(counted), np.int64)}

        def visit(page: int, thread: int) -> None:
            if thread not in sums:
                sums[thread] = np.zeros_like(sums[0])
            packed = self._benches[thread].packed(table.binned)
            for place, rows in enumerate(spans_in(page, thread)):
                if summed:
                    histogram = sums[thread][place * size : (place + 1) * size]
                    fill(table.binned, rule, packed, self._pairs, rows, histogram)
            table.space.release()

        self._pool.map(visit, range(len(table.pages)), share=share)
        total = sums.pop(0)
        for other in sums.values():
            total += other
        total[-len(counted) :] = [sum(map(len, node.spans)) for node in counted]
        self._communicator.allreduce(total)
        for place, node in enumerate(summed):
            node.histogram = total[place * size : (place + 1) * size]
        for node, rows in zip(counted, total[-len(counted) :].tolist(), strict=True):
            node.rows = rows

    def _finish_in_place(self, rule: Rule, handed: list[_Node], scores: Floats) -> list[tuple[int, Sapling]]:
        def finish(node: _Node, thread: int) -> tuple[int, Sapling]:
            bench = self._benches[thread]
            order = np.concatenate(node.spans, out=bench.places("order", node.rows))
            whole = node.histogram if node.rows >= rule.whole_from else node.histogram[:0]
            return node.place, bench.finish(
                self._table.binned, rule, self._pairs, order, node.key, scores, node.depth, whole
            )

        return self._pool.map(finish, handed)

    def _finish_by_copies(self, rule: Rule, handed: list[_Node]) -> list[tuple[int, Sapling]]:
        """In waves, each of as many nodes as the ranks have room for."""
        own: dict[int, Sapling] = {}
        waiting, communicator = handed, self._communicator
        while waiting:
            loads, wave, owners = np.zeros(communicator.size, np.int64), [], []
            for node in waiting:
                if loads.min() + node.rows > self._most_rows:
                    break
                wave.append(node)
                owners.append(int(loads.argmin()))
                loads[owners[-1]] += node.rows
            own |= self._finish_wave(rule, wave, np.array(owners) == communicator.rank)
            waiting = waiting[len(wave) :]
        found = gathered(communicator, {place: list(tree) for place, tree in own.items()}) if handed else {}
        return [
            (place, Sapling(nodes.view(np.int64).reshape(-1, FIELDS), sets.view(np.uint64)))
            for place, (nodes, sets) in found.items()
        ]

    def _finish_wave(self, rule: Rule, wave: list[_Node], owned: Mask) -> dict[int, Sapling]:
        table = self._table

        def parcel(spans: list[UInt32s]) -> Records:
            rows, nodes = np.concatenate(spans), np.arange(len(spans), dtype=np.uint32)
            bins = table.binned.columns.take(rows, axis=1).T
            made = records(bins=bins, pair=self._pairs[rows], node=nodes.repeat(list(map(len, spans))))
            table.space.release()
            return made

        parcels = (parcel([node.spans[page] for node in wave]) for page in range(len(table.pages)))
        taken = exchanged(self._communicator, parcels, parcel([_NO_ROWS]), lambda some: owned[some["node"]])

        def finish(place: int, thread: int) -> tuple[int, Sapling]:
            node, rows = wave[place], taken[taken["node"] == place]
            binned, order = plain_binned(rows["bins"], rule.starts), np.arange(len(rows), dtype=np.uint32)
            bench, copied = self._benches[thread], rows["pair"].copy()
            return node.place, bench.finish(binned, rule, copied, order, node.key, depth=node.depth)

        return dict(self._pool.map(finish, np.flatnonzero(owned).tolist()))


@kernel
def _write_leaf(rule: Rule, bitmap: UInt64s, sums: Int64s, final: bool, node: Int64s, words: UInt64s) -> int:
    start_node(rule, sums, node)
    return end_node(rule, bitmap, sums, node, False, words, I64(0)) if final else 0


@kernel
def _choose(
    binned: Binned,
    rule: Rule,
    work: Work,
    histogram: Int64s,
    key: int,
    total: Int64s,
    node: Int64s,
    left: Int64s,
    words: UInt64s,
) -> tuple[float, int]:
    """Returns the score of `choose`, and the number of words that the node has among the sets."""
    score = choose(
        binned, rule, work, histogram[:0], work.present[:0], histogram, I64(0), key, total, node, left
    )
    return score, end_node(rule, work.bitmap, total, node, score > 0, words, I64(0))


def _placed(fields: Int64s, words: UInt64s, sets: UInt64s) -> tuple[Int64s, UInt64s]:
    """A node whose test counts from its own words, and the sets, after those words are appended to them."""
    if fields[TEST] >= 0:
        return fields, sets
    fields[TEST] -= len(sets)
    return fields, np.concatenate([sets, words])


@kernel
def key_of(key: int, branch: int) -> int:
    return child_key(key, branch)
