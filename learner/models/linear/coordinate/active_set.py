"""The active set of a dual solver: the rows whose duals may still move, copied so that they can be swept often.

This is LIBLINEAR's shrinking, for rows on disk (Chang and Roth, "Selective Block Minimization", 2011).
"""

import threading
from functools import cached_property
from itertools import groupby

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.sparse import concatenate_rows, take_rows
from terafit.learner.dataset.store import Chunk, RowStore
from terafit.learner.runtime.arrays import Float32s, Indices, Mask


class ActiveSet:
    """An in-memory copy of the active rows and their duals. It stops copying past `max_size` non-zero values."""

    def __init__(self, store: RowStore[Rows], max_size: float) -> None:
        self._store, self._max_size, self._size = store, max_size, 0
        self._parts: list[tuple[Chunk, Indices, Rows, Float32s]] = []
        self._origins: list[tuple[Chunk, Indices]] = []
        self._lock = threading.Lock()

    @property
    def overflowed(self) -> bool:
        return self._size > self._max_size

    def add(self, chunk: Chunk, rows: Rows, span: slice, active: Mask, duals: Float32s) -> None:
        """Adds the active rows of the batch at `span` in a chunk, given the chunk's duals. Any thread may call it."""
        indices = np.flatnonzero(active) + span.start
        with self._lock:  # A row's label, weight and offset count as three values.
            self._size += int(np.diff(rows.starts)[active].sum()) + 3 * len(indices)
        if len(indices) and not self.overflowed:
            self._parts.append((chunk, indices, take_rows(rows, active), duals[indices]))

    @cached_property
    def batch(self) -> tuple[Rows, Float32s]:
        """The rows in the order of their ids, and their duals. No more can be added once it has been read."""
        parts, self._parts = sorted(self._parts, key=lambda part: (part[0].first_row, part[1][0])), []
        self._origins = [(chunk, indices) for chunk, indices, _, _ in parts]
        duals = np.concatenate([np.empty(0, np.float32), *(duals for *_, duals in parts)])
        return concatenate_rows([rows for _, _, rows, _ in parts]), duals

    def write_back(self) -> None:
        """Copies the duals back to the row state of their chunks."""
        updated, end = self.batch[1], 0
        for chunk, origins in groupby(self._origins, lambda origin: origin[0]):
            duals = self._store.state(chunk)
            for _, indices in origins:
                duals[indices] = updated[end : (end := end + len(indices))]
            self._store.set_state(chunk, duals)
