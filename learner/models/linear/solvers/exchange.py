"""Rows that travel between ranks, for the solvers that divide the features among them."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.models.linear.examples import Examples
from terafit.learner.runtime.arrays import Mask
from terafit.learner.runtime.communicator import Communicator


def shared_batches(examples: Examples) -> Iterator[Rows]:
    """This rank's rows, numbered as the shared table is."""
    places = examples.union.to_local(np.arange(examples.union.size, dtype=np.uint32))
    for chunk in examples.chunks:
        for rows, _ in examples.batches(chunk):
            yield rows._replace(slots=places.take(rows.slots))


def from_all_ranks(communicator: Communicator, batches: Iterator[Rows]) -> Iterator[tuple[int, Rows]]:
    """Every rank's batches with that rank, in the same order on each. Only one batch a rank is held at a time."""
    if communicator.size == 1:
        yield from ((0, rows) for rows in batches)
        return
    while True:
        own = joined_rows(list(islice(batches, 1)))
        if not communicator.allreduce(np.array([len(own.labels)]))[0]:
            return
        yield from enumerate(map(Rows, *(communicator.allgather(array) for array in own)))


def joined_rows(parts: list[Rows]) -> Rows:
    nothing = np.empty(0)
    empty = Rows(
        nothing,
        nothing,
        nothing,
        np.zeros(1, np.int64),
        np.empty(0, np.uint32),
        nothing,
        np.empty(0, np.uint16),
    )
    lengths = [part._replace(starts=np.diff(part.starts), groups=empty.groups) for part in parts]
    rows = Rows._make(map(np.concatenate, zip(empty, *lengths, strict=True)))
    return rows._replace(starts=np.cumsum(rows.starts))


def row_range(rows: Rows, first: int, last: int) -> Rows:
    starts = rows.starts[first : last + 1]
    span, header = slice(starts[0], starts[-1]), (array[first:last] for array in rows[:3])
    return Rows._make([*header, starts - starts[0], rows.slots[span], rows.values[span], rows.groups[:0]])


def with_features(rows: Rows, kept: Mask) -> Rows:
    places = np.flatnonzero(kept)
    return rows._replace(
        starts=places.searchsorted(rows.starts), slots=rows.slots[places], values=rows.values[places]
    )
