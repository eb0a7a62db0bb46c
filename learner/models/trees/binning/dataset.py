"""The binned dataset: a worker's rows as bin indices, in memory if they fit and otherwise paged from disk."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.data.dense import featureless
from terafit.learner.dataset.exchange import Batch, replicate, shuffle
from terafit.learner.dataset.holdout import Fold
from terafit.learner.dataset.paged import PagedArrays
from terafit.learner.dataset.sparse import starts_of
from terafit.learner.dataset.store import Chunk
from terafit.learner.errors import ResourceError
from terafit.learner.models.trees.binning.bin_mapper import BinMapper
from terafit.learner.models.trees.binning.bin_search import Bins
from terafit.learner.models.trees.binning.ingest import IngestBuffer
from terafit.learner.runtime.arrays import Floats, Indices, UInt32s
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.runtime.thread_pool import ThreadPool

Result = TypeVar("Result")

_MAX_PAGE_ROWS = 1 << 18
"""It bounds the temporary arrays that a thread makes for a page in memory."""
_MAPPED_PAGE_BYTES = 1 << 24
"""The memory that a thread touches for a page on disk, before it releases the mapping."""
_MIN_PAGE_CELLS = 1 << 20
"""A smaller page is too little work to hand to a thread of its own."""
_EXCHANGE_BYTES = 1 << 23
"""All ranks together send this much in one step of an exchange, since one rank may have to hold or relay it all."""


@dataclass(frozen=True)
class BinnedDataset:
    """Some rows' bins, labels and weights. A page is a slice of the rows, and the unit of a thread's work."""

    arrays: PagedArrays
    """The allocator of the arrays below, and of any others that have an element for each row."""
    bins: Bins
    """Shape (columns, rows)."""
    labels: Floats
    weights: Floats
    row_ids: UInt32s
    """The low 32 bits of each row's id, from which its random draws derive."""
    pages: list[slice]

    @classmethod
    def allocate(cls, arrays: PagedArrays, mapper: BinMapper, rows: int, threads: int) -> "BinnedDataset":
        if rows >= 1 << 32:
            raise ResourceError(
                f"a worker has {rows:,} rows, and trees take under 2^32 on each: use more workers"
            )
        mapped_rows = max(_MAPPED_PAGE_BYTES // row_bytes(mapper, 1, 0), 1)
        page_rows = _MAX_PAGE_ROWS if arrays.resident else mapped_rows
        cells = rows * (mapper.n_columns + 16)  # A row's other work counts as 16 cells.
        pages = max(min(threads * -(-rows // (threads * page_rows)), cells // _MIN_PAGE_CELLS), 1)
        bounds = pairwise(rows * page // pages for page in range(pages + 1))
        bins = arrays.empty((mapper.n_columns, rows), mapper.dtype)
        labels, weights, row_ids = (arrays.empty(rows, kind) for kind in (np.float64, np.float64, np.uint32))
        return cls(arrays, bins, labels, weights, row_ids, [slice(begin, end) for begin, end in bounds])

    @property
    def n_rows(self) -> int:
        return len(self.labels)

    def for_one_fit(self) -> "BinnedDataset":
        """Returns the same rows with a new allocator, so that a fit's own arrays are freed when it ends."""
        return replace(self, arrays=self.arrays.child())

    def label_rows(self, rows: slice | Indices) -> Rows:
        """Returns some rows with their labels and weights as they were read, and without features."""
        labels, weights = np.ascontiguousarray(self.labels[rows]), np.ascontiguousarray(self.weights[rows])
        return featureless(labels, weights)

    def map_pages(
        self, pool: ThreadPool, work: Callable[[slice], Result], pages: list[slice] | None = None
    ) -> list[Result]:
        """Returns `work(page)` for these pages or for all, on all threads, and releases mapped memory after each."""

        def visit(page: slice, thread: int) -> Result:
            result = work(page)
            self.arrays.release()
            return result

        return pool.map(visit, pages or self.pages)


def row_bytes(mapper: BinMapper, outputs: int, threads: int) -> int:
    """Returns a row's memory in training: its bins in both layouts, its label, and the fit's and threads' arrays."""
    return 2 * mapper.n_columns * np.dtype(mapper.dtype).itemsize + 40 + 24 * outputs + 24 * threads


def bin_chunks(
    buffer: IngestBuffer,
    mapper: BinMapper,
    pool: ThreadPool,
    arrays: PagedArrays,
    chunks: list[Chunk],
    fold: Fold,
) -> BinnedDataset:
    """Returns the binned dataset of those rows of the chunks that are in the fold."""
    sizes = [chunk.rows if fold.is_whole else np.count_nonzero(fold.mask(chunk.row_ids)) for chunk in chunks]
    starts = starts_of(np.array(sizes, np.int64)).tolist()
    dataset = BinnedDataset.allocate(arrays, mapper, starts[-1], pool.size)

    def write(index: int, thread: int) -> None:
        row_ids, (labels, weights, cells) = chunks[index].row_ids, buffer.read(chunks[index])
        if not fold.is_whole:
            rows = np.flatnonzero(fold.mask(row_ids))
            row_ids, labels, weights, cells = row_ids[rows], labels[rows], weights[rows], cells.take(rows)
        span = slice(starts[index], starts[index + 1])
        mapper.write_bins(cells, dataset.bins, span.start)
        dataset.labels[span], dataset.weights[span], dataset.row_ids[span] = labels, weights, row_ids
        arrays.release()

    pool.map(write, range(len(chunks)))
    return dataset


def batch_slices(communicator: Communicator, rows: int, bytes_each: int) -> Iterator[slice]:
    """Cuts `range(rows)` into slices that are small enough to send in one step of an exchange between ranks."""
    step = max(_EXCHANGE_BYTES // (communicator.size * bytes_each), 1)
    return (slice(first, first + step) for first in range(0, rows, step))


def redistribute(
    communicator: Communicator,
    dataset: BinnedDataset,
    mapper: BinMapper,
    threads: int,
    rank_of: Callable[[UInt32s], Indices] | None,
) -> BinnedDataset:
    """Sends each row to `rank_of(row_ids)`, or to all ranks, and returns the rows that arrive here, in memory."""

    fields = attrgetter("bins", "labels", "weights", "row_ids")
    bytes_each = mapper.n_columns * dataset.bins.itemsize + 20  # The label, weight and row id.

    def local_batches() -> Iterator[Batch]:
        for rows in batch_slices(communicator, dataset.n_rows, bytes_each):
            yield [array[..., rows].copy() for array in fields(dataset)]
            dataset.arrays.release()

    def by_rank(batch: Batch) -> list[Batch]:
        assert rank_of
        ranks = rank_of(batch[-1])
        picks = (np.flatnonzero(ranks == rank) for rank in range(communicator.size))
        return [[array.take(rows, axis=-1) for array in batch] for rows in picks]

    if rank_of:
        received = [batch for _, batch in shuffle(communicator, map(by_rank, local_batches()))]
    else:
        received = [batch for _, batch in replicate(communicator, local_batches())]
    n_rows = sum(len(batch[-1]) for batch in received)
    local = BinnedDataset.allocate(PagedArrays(Path(), resident=True), mapper, n_rows, threads)
    for out, *parts in zip(fields(local), *received, strict=True):
        np.concatenate([out[..., :0], *parts], axis=-1, out=out)
    return local
