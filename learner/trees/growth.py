"""Growing one tree on all threads of all workers.

After Panda, Herbach, Basu and Bayardo, "PLANET" (2009). Large nodes are split a level at a time, from histograms
summed over pages, threads and ranks. Each smaller one is handed to a single thread, with its rows, and finished
there. Both ways make the same splits, so the tree does not depend on who grew what.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from terafit.learner.communicator import Communicator
from terafit.learner.compiled import kernel
from terafit.learner.crew import Crew
from terafit.learner.trees.exchange import Records, exchanged, gathered, records
from terafit.learner.trees.histograms import fill, part
from terafit.learner.trees.layout import CHILD, COLUMN, SUMS, TEST, Doubles, Integers, Places, Rule, Words
from terafit.learner.trees.splits import child_key, choose
from terafit.learner.trees.subtrees import NO_SCORES, Bench, Sapling, grafted, words_of
from terafit.learner.trees.table import Table, plain_binned

Sampler = Callable[[slice, Integers, Places], int]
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
_NO_ROWS = np.empty(0, np.uint32)


@dataclass
class _Node:
    place: int
    key: int
    depth: int
    spans: list[Places]
    """Its rows in each page."""
    histogram: Integers
    rows: int = 0
    """Of all ranks."""


class Grower:
    """Where the rows of one worker are all there is and lie in memory, its threads need no copies of them."""

    def __init__(self, communicator: Communicator, crew: Crew, table: Table, rule: Rule, room: int) -> None:
        """`room` is the bytes that any rank has for the rows of nodes that it finishes."""
        self._communicator, self._crew, self._table = communicator, crew, table
        self._benches = [Bench(rule) for _ in range(crew.size)]
        self.in_place = communicator.size == 1 and table.space.resident
        self._words = words_of(rule)
        self._row_bytes = len(rule.categorical) * table.binned.columns.itemsize + 12
        self._most_rows = max(room // (_COPIES * self._row_bytes), 1)
        self.hands = int(communicator.allreduce(np.array([crew.size]))[0])
        self._cells = (len(table.binned.listed) or table.binned.rows.size) + table.rows * _CELLS_A_ROW
        self._is_slight = self._cells < max(_LEAST_SHARED_CELLS, 3 * _WORK_A_BIN * rule.starts[-1])
        self._order, self._pairs = (table.space.array(table.rows, kind) for kind in (np.uint32, np.int64))

    def alone(self, rule: Rule, key: int, sample: Sampler, hand: int, scores: Doubles = NO_SCORES) -> Sapling:
        """A tree of this rank's rows, grown by one of its threads. `scores` are as for `Bench.finish`."""
        bench, rows = self._benches[hand], self._table.rows
        pairs, order = bench.room("all pairs", rows), bench.places("order", rows)
        return bench.finish(
            self._table.binned, rule, pairs, order[: sample(slice(0, rows), pairs, order)], key, scores
        )

    def together(self, rule: Rule, key: int, sample: Sampler, scores: Doubles = NO_SCORES) -> Sapling:
        """A collective. It takes `scores` only if it works `in_place`."""
        table, pairs = self._table, self._pairs
        if self.in_place and (self.hands == 1 or self._is_slight):
            return self.alone(rule, key, sample, 0, scores)

        def begin(page: int, hand: int) -> Iterator[Places]:
            span = table.pages[page]
            order = self._order[span]
            root.spans[page] = order[: sample(span, pairs[span], order)]
            yield root.spans[page]

        root = self._new_node(0, key, 0)
        self._sum(rule, [root], [root], begin, share=True)
        nodes = [np.zeros(SUMS + rule.lanes, np.int64)]
        nodes[0][SUMS:] = root.histogram.reshape(-1, rule.lanes)[: rule.starts[1]].sum(axis=0)
        sets, level, handed = np.empty(0, np.uint64), [root], []
        wide = rule.starts[-1] >= _LEAST_SHARED_BINS
        while level:
            small = [self._is_small(rule, node, root.rows) for node in level]
            handed += [node for node, is_small in zip(level, small, strict=True) if is_small]
            large, parents = [node for node, is_small in zip(level, small, strict=True) if not is_small], []
            splits = self._crew.map(partial(self._split, rule, nodes), large, share=wide or len(large) > 8)
            for node, split in zip(large, splits, strict=True):
                if split:
                    fields, (left, bitmap) = nodes[node.place], split
                    right = fields - left
                    right[:SUMS], fields[CHILD] = 0, len(nodes)
                    nodes += left, right
                    if len(bitmap):
                        fields[TEST], sets = ~len(sets), np.concatenate([sets, bitmap])
                    parents += [node] * (node.depth + 1 < rule.depth)
                elif len(scores):
                    handed.append(node)
            level = self._descend(rule, parents, nodes, sets) if parents else []
        handed.sort(key=lambda node: -node.rows)
        scions = (
            self._finish_in_place(rule, handed, scores)
            if self.in_place
            else self._finish_by_copies(rule, handed)
        )
        return grafted(Sapling(np.array(nodes), sets), scions)

    def _new_node(self, place: int, key: int, depth: int) -> _Node:
        return _Node(place, key, depth, [_NO_ROWS] * len(self._table.pages), np.empty(0, np.int64))

    def _is_small(self, rule: Rule, node: _Node, all_rows: int) -> bool:
        """Whether it leaves enough for other threads to do, and its rows cost less to send than its histograms."""
        if self.in_place and node.depth + 1 == rule.depth:
            return True
        worth_sharing = 4 * node.rows * len(rule.categorical) >= rule.starts[-1]
        if node.rows * _NODES_A_THREAD * self.hands > all_rows and worth_sharing:
            return False
        if self.in_place:
            return True
        histograms = (1 << (rule.depth - node.depth - 1)) - 1
        cheaper = node.rows * self._row_bytes < histograms * node.histogram.nbytes
        return cheaper and node.rows <= self._most_rows

    def _split(
        self, rule: Rule, nodes: list[Integers], node: _Node, hand: int
    ) -> tuple[Integers, Words] | None:
        """Its left child and any bitmap; None if it stays a leaf."""
        bench, fields, left = self._benches[hand], nodes[node.place], np.zeros(SUMS + rule.lanes, np.int64)
        bitmap, rows = np.empty(bench.words, np.uint64), (node.histogram[:0], _NO_ROWS, node.histogram)
        found = choose(self._table.binned, rule, bench.work, *rows, 0, node.key, fields, left[SUMS:], bitmap)
        return (left, bitmap[: self._words[fields[COLUMN]]]) if found else None

    def _descend(self, rule: Rule, parents: list[_Node], nodes: list[Integers], sets: Words) -> list[_Node]:
        """Their children. The lighter of two is summed, and the other has what is left of its parent."""
        twins = [
            [
                self._new_node(int(nodes[node.place][CHILD]) + side, key_of(node.key, side), node.depth + 1)
                for side in range(2)
            ]
            for node in parents
        ]
        by_weight = [sorted(pair, key=lambda node: int(nodes[node.place][SUMS])) for pair in twins]
        lighter = [light for light, _ in by_weight]

        def divide(page: int, hand: int) -> Iterator[Places]:
            for parent, (left, right), light in zip(parents, twins, lighter, strict=True):
                fields, rows = nodes[parent.place], parent.spans[page]
                bins, spare = self._table.binned.columns[fields[COLUMN]], self._benches[hand].places
                middle = part(bins, fields[TEST], sets, rows, spare("spare", len(rows)))
                left.spans[page], right.spans[page] = rows[:middle], rows[middle:]
                yield light.spans[page]

        children = [node for pair in twins for node in pair]
        work = sum(parent.rows for parent in parents) * self._cells / max(self._table.rows, 1)
        self._sum(rule, lighter, children, divide, share=work > _WORK_A_BIN * len(parents) * rule.starts[-1])
        for parent, (light, heavy) in zip(parents, by_weight, strict=True):
            heavy.histogram = np.subtract(parent.histogram, light.histogram, out=parent.histogram)
        return children

    def _sum(
        self,
        rule: Rule,
        summed: list[_Node],
        counted: list[_Node],
        spans_in: Callable[[int, int], Iterator[Places]],
        *,
        share: bool,
    ) -> None:
        """One pass over the pages, and one AllReduce. Each thread that has a share needs histograms of its own."""
        table, size = self._table, int(rule.starts[-1]) * rule.lanes
        sums = {0: np.zeros(len(summed) * size + len(counted), np.int64)}

        def visit(page: int, hand: int) -> None:
            if hand not in sums:
                sums[hand] = np.zeros_like(sums[0])
            packed = self._benches[hand].packed(table.binned)
            for place, rows in enumerate(spans_in(page, hand)):
                fill(
                    table.binned,
                    rule,
                    packed,
                    self._pairs,
                    rows,
                    sums[hand][place * size : (place + 1) * size],
                )
            table.space.release()

        self._crew.map(visit, range(len(table.pages)), share=share)
        total = sums.pop(0)
        for other in sums.values():
            total += other
        total[-len(counted) :] = [sum(map(len, node.spans)) for node in counted]
        self._communicator.allreduce(total)
        for place, node in enumerate(summed):
            node.histogram = total[place * size : (place + 1) * size]
        for node, rows in zip(counted, total[-len(counted) :].tolist(), strict=True):
            node.rows = rows

    def _finish_in_place(self, rule: Rule, handed: list[_Node], scores: Doubles) -> list[tuple[int, Sapling]]:
        def finish(node: _Node, hand: int) -> tuple[int, Sapling]:
            bench = self._benches[hand]
            order = np.concatenate(node.spans, out=bench.places("order", node.rows))
            whole = node.histogram if node.rows >= rule.whole_from else node.histogram[:0]
            return node.place, bench.finish(
                self._table.binned, rule, self._pairs, order, node.key, scores, node.depth, whole
            )

        return self._crew.map(finish, handed)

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
            (place, Sapling(nodes.view(np.int64).reshape(-1, SUMS + rule.lanes), sets.view(np.uint64)))
            for place, (nodes, sets) in found.items()
        ]

    def _finish_wave(
        self, rule: Rule, wave: list[_Node], owned: np.typing.NDArray[np.bool_]
    ) -> dict[int, Sapling]:
        table = self._table

        def parcel(spans: list[Places]) -> Records:
            rows, nodes = np.concatenate(spans), np.arange(len(spans), dtype=np.uint32)
            bins = table.binned.columns.take(rows, axis=1).T
            made = records(bins=bins, pair=self._pairs[rows], node=nodes.repeat(list(map(len, spans))))
            table.space.release()
            return made

        parcels = (parcel([node.spans[page] for node in wave]) for page in range(len(table.pages)))
        taken = exchanged(self._communicator, parcels, parcel([_NO_ROWS]), lambda some: owned[some["node"]])

        def finish(place: int, hand: int) -> tuple[int, Sapling]:
            node, rows = wave[place], taken[taken["node"] == place]
            binned, order = plain_binned(rows["bins"], rule.starts), np.arange(len(rows), dtype=np.uint32)
            bench, copied = self._benches[hand], rows["pair"].copy()
            return node.place, bench.finish(binned, rule, copied, order, node.key, depth=node.depth)

        return dict(self._crew.map(finish, np.flatnonzero(owned).tolist()))


@kernel
def key_of(key: int, branch: int) -> int:
    return child_key(key, branch)
