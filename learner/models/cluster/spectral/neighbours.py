"""Exact nearest neighbours: by a k-d tree in few dimensions, and otherwise from tiles of inner products.

A neighbour is an int64 *key*: the bits of its squared distance as a float32, above its index. So keys sort by
distance and then by index, in whatever order they were found.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from terafit.learner.dataset.points.matrix import Dense, Points
from terafit.learner.dataset.points.products import ReferencePoints
from terafit.learner.runtime.arrays import Float32s, Indices, Int64s
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.compiled import I64, U64, inline, kernel
from terafit.learner.runtime.intrinsics import trailing_zeros
from terafit.learner.runtime.parallel import parallel_for
from terafit.learner.runtime.simd import LANES, add, at_most, load, multiply_add, padded, splat
from terafit.learner.task import Round, Rounds, State

Keys = Int64s
"""Shape (points, neighbours), each row ascending."""

_MAX_WIDTH_FOR_TREE = 10
"""In more dimensions, a k-d tree rules out too few points to beat a matrix product."""
_TILE = 1024
"""Inner products are computed in squares of this side."""
_TILES_PER_ROUND = 512
"""Each thread computes this many tiles in a round, which is some seconds of work."""
_FAR = 3e38
_VACANT = int(np.float32(_FAR).view(np.int32)) << 32


def indices_of(keys: Keys) -> Indices:
    return keys & 0xFFFFFFFF


def distances_of(keys: Keys) -> Float32s:
    return (keys >> 32).astype(np.int32).view(np.float32)


class _Search(NamedTuple):
    """One thread's search: the queries' best keys so far, and what it needs to improve on them."""

    keys: Keys
    radii: Float32s
    """The squared distance of each query's last key."""
    query_norms: Float32s
    point_norms: Float32s
    products: Float32s
    """A buffer for one tile."""

    def scan(
        self, queries: Points, row: int, references: ReferencePoints, column: int, symmetric: bool
    ) -> None:
        """Compares the queries from index `row` on with the points from index `column` on."""
        rows, columns = len(queries), len(references)
        references.products(queries, self.products[: rows * columns].reshape(rows, -1))
        _scan(self, row, rows, column, columns, symmetric)


class NeighbourIndex:
    """Points among which nearest neighbours are sought. Any thread may use it."""

    def __init__(self, points: Points, *, unit_norm: bool) -> None:
        self._points, self._unit_norm = points, unit_norm
        self.uses_tree = isinstance(points, Dense) and points.width <= _MAX_WIDTH_FOR_TREE
        self._norms = self._padded_norms(points)

    def nearest(self, queries: Points, count: int, threads: int = 1) -> Keys:
        """Returns each query's `count` nearest points."""
        if self.uses_tree:
            distances, indices = self._tree.query(queries.values, list(range(1, count + 1)), workers=threads)
            bits = np.square(distances).astype(np.float32).view(np.int32).astype(np.int64)
            return np.asarray(np.sort(bits << 32 | indices, axis=1))
        search = self._search(np.full((len(queries), count), _VACANT), self._padded_norms(queries))
        for column, references in self._references.items():
            for row in range(0, len(queries), step := _TILE * _TILE // len(references)):
                search.scan(queries[row : row + step], row, references, column, False)
        return search.keys

    def neighbour_graph(
        self, communicator: Communicator, count: int, threads: int, state: State
    ) -> Rounds[Keys]:
        """A collective that returns each point's `count` nearest others. It can go on from a round's state."""
        if self.uses_tree:
            return self._graph_by_tree(communicator, count, threads)
        firsts = range(0, len(self._points), _TILE)
        tiles = [(row, column) for column in firsts for row in firsts[column // _TILE :: -1]]
        keys = state["keys"] if "keys" in state else np.full((len(self._points), count), _VACANT)
        step = _TILES_PER_ROUND * int(communicator.allreduce(np.array([threads]))[0])
        for first in range(int(state.get("tiles", 0)), len(tiles), step):
            done = min(first + step, len(tiles))
            local = tiles[first + communicator.rank : done : communicator.size]
            keys = _merge(communicator, self._scan_tiles(local, keys, threads))
            progress = {"stage": "neighbours", "tiles": done, "of": len(tiles)}
            yield Round(progress, {"keys": keys, "tiles": np.array(done)})
        return keys

    def _graph_by_tree(self, communicator: Communicator, count: int, threads: int) -> Keys:
        first, last = len(self._points) * (np.arange(2) + communicator.rank) // communicator.size
        keys = self.nearest(self._points[first:last], count + 1, threads)
        keys[indices_of(keys) == np.arange(first, last)[:, None]] = _VACANT
        local = np.sort(keys, axis=1)[:, :count].reshape(-1).copy()
        return np.concatenate(communicator.allgather(local)).reshape(-1, count)

    def _scan_tiles(self, tiles: list[tuple[int, int]], known: Keys, threads: int) -> Keys:
        """Searches these tiles of the distance matrix, and returns each thread's nearest neighbours as keys.

        The matrix is symmetric, so a tile updates the points of both its rows and its columns.
        """
        keys, points = np.tile(known, (threads, 1, 1)), self._points

        def scan(thread: int, _: int) -> None:
            search, prepared = self._search(keys[thread], self._norms), -1
            for row, column in tiles[thread::threads]:
                if prepared != column:
                    references, prepared = ReferencePoints(points[column : column + _TILE]), column
                search.scan(points[row : row + _TILE], row, references, column, True)

        parallel_for(range(threads), threads, scan)
        return keys

    def _search(self, keys: Keys, query_norms: Float32s) -> _Search:
        radii = np.zeros_like(query_norms)
        radii[: len(keys)] = distances_of(keys[:, -1])
        return _Search(keys, radii, query_norms, self._norms, np.zeros(_TILE * _TILE + LANES, np.float32))

    def _padded_norms(self, points: Points) -> Float32s:
        """Returns the squared norms. Under cosine distance all are 1, so a row of zeros is far from the others."""
        norms = np.full(padded(len(points)), np.inf, np.float32)
        norms[: len(points)] = 1 if self._unit_norm else points.norms
        return norms

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import cKDTree

        return cKDTree(self._points.values, balanced_tree=False)

    @cached_property
    def _references(self) -> dict[int, ReferencePoints]:
        points, step = self._points, _TILE if isinstance(self._points, Dense) else 32 * _TILE
        return {first: ReferencePoints(points[first : first + step]) for first in range(0, len(points), step)}


def _merge(communicator: Communicator, lists: Keys) -> Keys:
    """Returns each point's smallest distinct keys over all threads and ranks, with one AllReduce a neighbour."""
    threads, points, count = lists.shape
    heads = np.arange(threads * points).reshape(threads, points) * count
    merged = np.empty((points, count), np.int64)
    for neighbour in range(count):
        candidates = lists.take(heads)
        merged[:, neighbour] = smallest = communicator.allreduce(candidates.min(axis=0), "min")
        heads += candidates == smallest
    return merged


@inline
def _insert(search: _Search, point: int, distance: Any, neighbour: int) -> None:
    """Puts a neighbour among a point's sorted keys, if it is nearer than the last."""
    key, keys = I64(np.float32(max(distance, 0)).view(np.int32)) << 32 | neighbour, search.keys[point]
    at = len(keys) - 1
    if key < keys[at]:
        while at and key < keys[at - 1]:
            keys[at] = keys[at - 1]
            at -= 1
        keys[at] = key
        search.radii[point] = np.int32(keys[-1] >> 32).view(np.float32)


@kernel
def _scan(
    search: _Search, first_row: int, rows: int, first_column: int, columns: int, symmetric: bool
) -> None:
    """Inserts the near pairs of one tile. If `symmetric`, each pair is taken once and inserted both ways."""
    products, norms, radii = search.products, search.point_norms, search.radii
    for point in range(first_row, first_row + rows):
        norm, line = search.query_norms[point], (point - first_row) * columns - first_column
        first = max(first_column, point // LANES * LANES) if symmetric else first_column
        for at in range(first, first_column + columns, LANES):
            both_norms = add(load(norms, at), splat(norm))
            distances = multiply_add(load(products, line + at), splat(-2.0), both_norms)
            near = at_most(distances, splat(radii[U64(point)]))
            if symmetric:
                near |= at_most(distances, load(radii, at))
            while near:
                other, near = at + trailing_zeros(near), near & (near - U64(1))
                if other > point or not symmetric:
                    distance = (norms[U64(other)] + norm) - 2 * products[U64(line + other)]
                    _insert(search, point, distance, other)
                    if symmetric:
                        _insert(search, other, distance, point)
