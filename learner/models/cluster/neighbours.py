"""Exact nearest neighbours: by a k-d tree in few dimensions, and otherwise from tiles of inner products.

A neighbour is a *key*: the bits of its squared distance as a float32, above its number. So keys sort by distance
and then by number, in whatever order they were found.
"""

from collections.abc import Generator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.dataset.points.points import Dense, Points
from terafit.learner.dataset.points.products import Anchors
from terafit.learner.runtime.arrays import Float32s, Indices
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.intrinsics import I64, U64, trailing_zeros
from terafit.learner.runtime.parallel import parallel_for
from terafit.learner.runtime.simd import LANES, add, at_most, load, multiply_add, padded, splat

Keys = NDArray[np.int64]
"""Shape (points, neighbours), each row ascending."""

_WIDEST_FOR_A_TREE = 10
_TILE = 1024
_TILES_A_ROUND = 512
"""For each thread: some seconds of work."""
_FAR = 3e38
_VACANT = int(np.float32(_FAR).view(np.int32)) << 32


def numbers_of(keys: Keys) -> Indices:
    return keys & 0xFFFFFFFF


def distances_of(keys: Keys) -> Float32s:
    return (keys >> 32).astype(np.int32).view(np.float32)


class Neighbourhood:
    """Points among which neighbours are sought. Any thread may use it."""

    def __init__(self, points: Points, *, unit: bool) -> None:
        self.points, self._unit = points, unit
        self.by_tree = isinstance(points, Dense) and points.width <= _WIDEST_FOR_A_TREE
        self._norms = self._padded_norms(points)

    def nearest(self, queries: Points, count: int, threads: int = 1) -> Keys:
        if self.by_tree:
            distances, numbers = self._tree.query(queries.values, list(range(1, count + 1)), workers=threads)
            keys: Keys = (
                np.square(distances).astype(np.float32).view(np.int32).astype(np.int64) << 32 | numbers
            )
            return np.sort(keys, axis=1)
        keys, norms = np.full((len(queries), count), _VACANT), self._padded_norms(queries)
        limits, room = np.full(len(queries), _FAR, np.float32), np.zeros(_TILE * _TILE + LANES, np.float32)
        for first, anchors in self._anchors.items():
            for row in range(0, len(queries), step := _TILE * _TILE // len(anchors)):
                products = _products(anchors, queries[row : row + step], room)
                _offer(room, len(products), len(anchors), row, first, norms, self._norms, False, keys, limits)
        return keys

    def among_themselves(
        self, communicator: Communicator, count: int, threads: int, keys: Keys | None = None, done: int = 0
    ) -> Generator[tuple[Keys, int, int], None, Keys]:
        """A collective. It yields the keys so far, and the tiles done and to do; it can go on from those."""
        if self.by_tree:
            return self._by_tree(communicator, count, threads) if keys is None else keys
        edges = range(0, len(self.points), _TILE)
        tiles = [(row, column) for column in edges for row in edges[column // _TILE :: -1]]
        keys = np.full((len(self.points), count), _VACANT) if keys is None else keys
        step = _TILES_A_ROUND * int(communicator.allreduce(np.array([threads]))[0])
        for first in range(done, len(tiles), step):
            some = tiles[first : first + step]
            keys = _merged(
                communicator, self._compare(some[communicator.rank :: communicator.size], keys, threads)
            )
            yield keys, first + len(some), len(tiles)
        return keys

    def _by_tree(self, communicator: Communicator, count: int, threads: int) -> Keys:
        first, last = (
            len(self.points) * rank // communicator.size for rank in np.arange(2) + communicator.rank
        )
        keys = self.nearest(self.points[first:last], count + 1, threads)
        keys[numbers_of(keys) == np.arange(first, last)[:, None]] = _VACANT
        own = np.sort(keys, axis=1)[:, :count].reshape(-1).copy()
        return np.concatenate(communicator.allgather(own)).reshape(-1, count)

    def _compare(self, tiles: list[tuple[int, int]], known: Keys, threads: int) -> Keys:
        """Each thread's keys. A tile serves the points on both of its sides."""
        keys, points, norms = np.tile(known, (threads, 1, 1)), self.points, self._norms

        def compare(lane: int, _: int) -> None:
            limits, room = np.zeros_like(norms), np.zeros(_TILE * _TILE + LANES, np.float32)
            limits[: len(points)], prepared = distances_of(known[:, -1]), -1
            for row, column in tiles[lane::threads]:
                if prepared != column:
                    anchors, prepared = Anchors(points[column : column + _TILE]), column
                products = _products(anchors, points[row : row + _TILE], room)
                _offer(room, len(products), len(anchors), row, column, norms, norms, True, keys[lane], limits)

        parallel_for(list(range(threads)), threads, compare)
        return keys

    def _padded_norms(self, points: Points) -> Float32s:
        """Under cosine distance an empty row is far from all others, not nearer to each than they are."""
        norms = np.full(padded(len(points)), np.inf, np.float32)
        norms[: len(points)] = 1 if self._unit else points.norms
        return norms

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(self.points.values, balanced_tree=False)

    @cached_property
    def _anchors(self) -> dict[int, Anchors]:
        step = _TILE if isinstance(self.points, Dense) else 32 * _TILE
        return {
            first: Anchors(self.points[first : first + step]) for first in range(0, len(self.points), step)
        }


def _products(anchors: Anchors, points: Points, room: Float32s) -> Float32s:
    return anchors.products(points, out=room[: len(points) * len(anchors)].reshape(len(points), -1))


def _merged(communicator: Communicator, lists: Keys) -> Keys:
    """The least distinct keys of all threads of all ranks, one place at a time."""
    lanes, points, count = lists.shape
    heads = np.arange(lanes * points).reshape(lanes, points) * count
    merged = np.empty((points, count), np.int64)
    for place in range(count):
        offered = lists.take(heads)
        merged[:, place] = least = communicator.allreduce(offered.min(axis=0), "min")
        heads += offered == least
    return merged


@inline
def _insert(keys: Keys, limits: Float32s, point: int, distance: Any, neighbour: int) -> None:
    key, own = I64(np.float32(max(distance, 0)).view(np.int32)) << 32 | neighbour, keys[point]
    at = len(own) - 1
    if key < own[at]:
        while at and key < own[at - 1]:
            own[at] = own[at - 1]
            at -= 1
        own[at] = key
        limits[point] = np.int32(own[-1] >> 32).view(np.float32)


@kernel
def _offer(
    products: Float32s,
    rows: int,
    columns: int,
    first_row: int,
    first_column: int,
    row_norms: Float32s,
    column_norms: Float32s,
    mutual: bool,
    keys: Keys,
    limits: Float32s,
) -> None:
    """If `mutual`, rows and columns are the same points: each pair is taken once, and offered both ways."""
    for point in range(first_row, first_row + rows):
        norm, line = row_norms[point], (point - first_row) * columns - first_column
        first = max(first_column, point // LANES * LANES) if mutual else first_column
        for at in range(first, first_column + columns, LANES):
            distances = multiply_add(
                load(products, line + at), splat(-2.0), add(load(column_norms, at), splat(norm))
            )
            near = at_most(distances, splat(limits[U64(point)]))
            if mutual:
                near |= at_most(distances, load(limits, at))
            while near:
                other, near = at + trailing_zeros(near), near & (near - U64(1))
                if other > point or not mutual:
                    distance = (column_norms[U64(other)] + norm) - 2 * products[U64(line + other)]
                    _insert(keys, limits, point, distance, other)
                    if mutual:
                        _insert(keys, limits, other, distance, point)
