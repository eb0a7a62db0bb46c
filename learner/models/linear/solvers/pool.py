"""The rows near a loss's kink, copied together so that dual steps can visit them many times between passes.

This is LIBLINEAR's shrinking, for rows on disk (Chang and Roth, "Selective Block Minimization", 2011).
"""

import threading
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.store import Chunk
from terafit.learner.losses import Duals
from terafit.learner.models.linear.solvers.dual_steps import copy_rows
from terafit.learner.models.linear.solvers.exchange import joined_rows
from terafit.learner.runtime.arrays import Indices


class _Piece(NamedTuple):
    chunk: Chunk
    places: Indices
    rows: Rows
    duals: Duals


class Pool:
    def __init__(self, shard: Shard, most_features: float) -> None:
        self._shard, self._most = shard, most_features
        self._pieces: list[_Piece] = []
        self._origins: list[tuple[Chunk, Indices]] = []
        self._lock = threading.Lock()
        self.features = 0
        """Of all that was offered, and a few for each row."""

    @property
    def whole(self) -> bool:
        return self.features <= self._most

    def offer(self, chunk: Chunk, rows: Rows, place: slice, chosen: Indices, duals: Duals) -> None:
        """Any thread may offer some rows of a record's batch, with the record's duals."""
        starts = np.append(0, np.cumsum(rows.starts[chosen + 1] - rows.starts[chosen]))
        with self._lock:
            self.features += int(starts[-1]) + 3 * len(chosen)
        if self.whole and len(chosen):
            slots, values, places = (
                np.empty(starts[-1], np.uint32),
                np.empty(starts[-1]),
                chosen + place.start,
            )
            copy_rows(rows, chosen, starts, slots, values)
            few = Rows(
                rows.labels[chosen],
                rows.weights[chosen],
                rows.offsets[chosen],
                starts,
                slots,
                values,
                rows.groups[:0],
            )
            self._pieces.append(_Piece(chunk, places, few, duals[places]))

    @cached_property
    def joined(self) -> tuple[Rows, Duals]:
        pieces, self._pieces = (
            sorted(self._pieces, key=lambda piece: (piece.chunk.first_row, piece.places[0])),
            [],
        )
        self._origins = [piece[:2] for piece in pieces]
        duals = np.concatenate([np.empty(0, np.float32), *(piece.duals for piece in pieces)])
        return joined_rows([piece.rows for piece in pieces]), duals

    def hand_back(self) -> None:
        """Writes the duals to their records."""
        pooled, done = self.joined[1], 0
        for chunk, origins in groupby(self._origins, lambda origin: origin[0]):
            duals = self._shard.store.state(chunk)
            for _, places in origins:
                duals[places] = pooled[done : (done := done + len(places))]
            self._shard.store.set_state(chunk, duals)
