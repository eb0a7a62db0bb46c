"""Binning a worker's pieces into tables, and dealing a table's rows to other ranks."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from terafit.learner.errors import ResourceError
from terafit.learner.models.trees.binning import Binning
from terafit.learner.models.trees.bundles import by_row
from terafit.learner.models.trees.exchange import Records, exchanged, records
from terafit.learner.models.trees.pieces import Piece
from terafit.learner.models.trees.table import Space, Table, unbundled
from terafit.learner.runtime.arrays import Mask, UInt32s
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.thread_pool import ThreadPool

Chooser = Callable[[NDArray[np.int64]], Mask]
"""Among rows, by their places in the whole input."""

_PAGE_ROWS = 1 << 18
_MAPPED_PAGE_BYTES = 1 << 24
_LEAST_PAGE_CELLS = 1 << 20


def row_bytes(binning: Binning, outputs: int, threads: int) -> int:
    """The bins by row and by column, the labels, and what a fit and each of its threads keep of a row."""
    return 2 * binning.width * np.dtype(binning.dtype).itemsize + 40 + 24 * outputs + 24 * threads


def _new_table(space: Space, binning: Binning, rows: int, threads: int) -> Table:
    if rows >= 1 << 32:
        raise ResourceError(
            f"a worker has {rows:,} rows, and trees take under 2^32 on each: use more workers"
        )
    most = _PAGE_ROWS if space.resident else max(_MAPPED_PAGE_BYTES // row_bytes(binning, 1, 0), 1)
    pages = min(threads * -(-rows // (threads * most)), rows * (binning.width + 16) // _LEAST_PAGE_CELLS)
    columns = space.array((binning.width, rows), binning.dtype)
    labels, weights, numbers = (space.array(rows, dtype) for dtype in (np.float64, np.float64, np.uint32))
    return Table(
        space, unbundled(columns, columns[:0], binning.starts), labels, weights, numbers, max(pages, 1)
    )


def tabulate(
    pieces: Sequence[tuple[int, Piece]],
    chosen: Chooser | None,
    binning: Binning,
    pool: ThreadPool,
    space: Space,
) -> Table:
    """Of each piece and its first row. The bins are laid out by column only."""

    def numbers_of(first: int, piece: Piece) -> NDArray[np.int64]:
        numbers = np.arange(first, first + piece.rows)
        return numbers[chosen(numbers)] if chosen else numbers

    ends = np.cumsum([0, *(len(numbers_of(*placed)) if chosen else placed[1].rows for placed in pieces)])
    table = _new_table(space, binning, int(ends[-1]), pool.size)

    def write(place: int, thread: int) -> None:
        (first, piece), span = pieces[place], slice(int(ends[place]), int(ends[place + 1]))
        numbers, (labels, weights, cells) = numbers_of(first, piece), piece.read()
        if chosen:
            rows = numbers - first
            labels, weights, cells = labels[rows], weights[rows], cells.taken(rows)
        binning.write(cells, table.binned.columns, span.start)
        table.labels[span], table.weights[span], table.numbers[span] = labels, weights, numbers
        space.release()

    pool.map(write, range(len(pieces)))
    return table


def dealt(
    communicator: Communicator,
    table: Table,
    wanted: Callable[[UInt32s], Mask],
    binning: Binning,
    pool: ThreadPool,
) -> Table:
    """A collective: in memory, those of all ranks' rows whose numbers this rank wants."""

    def parcel(page: slice) -> Records:
        bins, numbers = table.binned.columns[:, page].T, table.numbers[page]
        made = records(bins=bins, label=table.labels[page], weight=table.weights[page], number=numbers)
        table.space.release()
        return made

    taken = exchanged(
        communicator, map(parcel, table.pages), parcel(slice(0)), lambda some: wanted(some["number"].copy())
    )
    own = _new_table(Space(Path(), resident=True), binning, len(taken), pool.size)
    own.binned.columns[:] = taken["bins"].T
    own.labels[:], own.weights[:], own.numbers[:] = taken["label"], taken["weight"], taken["number"]
    del taken
    own.binned = by_row(own, binning.starts, pool)
    return own
