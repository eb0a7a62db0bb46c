"""Choosing the bins, from a sample that all ranks pool.

The sample takes rows by their place in the whole input, so neither the workers nor the files' format change it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from terafit.learner.communicator import Communicator
from terafit.learner.crew import Crew
from terafit.learner.data.block import Slots
from terafit.learner.data.sampling import draws
from terafit.learner.trees.binning import Binning, Columns
from terafit.learner.trees.layout import Doubles
from terafit.learner.trees.pieces import Piece
from terafit.learner.trees.searching import Numbers, narrowed
from terafit.learner.trees.settings import MOST_BINS

_SAMPLE_ROWS = 1 << 17
_SAMPLE_CELLS = 1 << 24
_LEAST_FOR_MANY = 8
"""Where a column has more categories than fit a byte, only those with this many sampled rows get a bin."""


def choose_bins(
    communicator: Communicator,
    crew: Crew,
    pieces: Sequence[tuple[int, Piece]],
    columns: Columns,
    categories: int,
    all_rows: int,
    most: int,
) -> Binning:
    """A collective, of each piece and its first row."""
    count = len(columns.slots)
    stride = -(-all_rows // min(_SAMPLE_ROWS, _SAMPLE_CELLS // (count + categories)))

    def sample(placed: tuple[int, Piece], hand: int) -> tuple[Numbers, Slots]:
        first, (_, weights, cells) = placed[0], placed[1].read()
        strata = np.arange(first // stride, (first + cells.rows) // stride + 1)
        rows = strata * stride + (draws(strata, 0) * stride).astype(np.int64) - first
        rows = rows[(rows >= 0) & (rows < cells.rows)]
        cells = cells.taken(rows[weights[rows] > 0])
        return narrowed(np.concatenate(columns.numbers(cells), dtype=np.float64)), cells.categories

    parts = [
        (np.empty((count, 0), np.float32), np.empty((categories, 0), np.uint32)),
        *crew.map(sample, pieces),
    ]
    numbers, hashes = (
        _pooled(communicator, np.concatenate(side, axis=1)) for side in zip(*parts, strict=True)
    )
    edges = crew.map(lambda values, _: _edges(values, most), list(numbers))
    chosen: list[Slots] = []
    taken = {0}
    for sampled in hashes:  # A hash may stand for one category only.
        own = [value for value in _frequent(sampled).tolist() if value not in taken]
        chosen.append(np.array([0, *own], np.uint32))
        taken.update(own)
    starts = np.cumsum([0, *map(len, edges + chosen)])
    return Binning(
        columns, starts, np.concatenate([np.empty(0), *edges]), np.concatenate([hashes.ravel()[:0], *chosen])
    )


def _pooled(communicator: Communicator, cells: NDArray[Any]) -> NDArray[Any]:
    if communicator.size == 1 or not len(cells):
        return cells
    shared = cells.astype(np.float64 if cells.dtype.kind == "f" else np.uint32).ravel()
    return np.concatenate([part.reshape(len(cells), -1) for part in communicator.allgather(shared)], axis=1)


def _distinct(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """In rising order, without NaN, and how many values there are up to each. `np.unique` imports numpy.ma."""
    ordered = np.sort(values)
    ordered = ordered[: np.count_nonzero(ordered == ordered)]
    ends = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], len(ordered) > 0))
    return ordered[ends], ends + 1


def _edges(values: Numbers, most: int) -> Doubles:
    """Halfway between neighbouring values, so that bins hold about as many rows each."""
    distinct, ends = _distinct(values)
    cuts = np.arange(len(distinct) - 1)
    if len(distinct) > most:
        counts = np.diff(ends, prepend=0).astype(np.float64)
        for _ in range(
            8
        ):  # A value with more than a bin's share takes one bin, and leaves more for the rest.
            if counts.max() <= 1.01 * (share := counts.sum() / most):
                break
            np.minimum(counts, share, out=counts)
        sums = np.cumsum(counts)
        bins = ((sums - counts / 2) * (most / sums[-1])).astype(np.int64)
        cuts = np.flatnonzero(bins[1:] != bins[:-1])
    below, above = distinct[cuts].astype(np.float64), distinct[cuts + 1].astype(np.float64)
    middles = (below + above) / 2 + 0.0
    return np.concatenate([[-np.inf], np.where(middles < above, middles, below), [np.inf]])


def _frequent(sampled: Slots) -> Slots:
    distinct, ends = _distinct(sampled[sampled > 0])
    counts = np.diff(ends, prepend=0)
    kept = np.argsort(-counts, kind="stable")[:MOST_BINS]
    return distinct[kept[(np.arange(len(kept)) < 255) | (counts[kept] >= _LEAST_FOR_MANY)]]
