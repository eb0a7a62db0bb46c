"""`--solver feature-shard`: each shard of the features predicts, and a master learns to combine them. Approximate.

After Hsu, Karampatziakis, Langford and Smola, "Parallel Online Learning" (2011), with local updates. Shards are
dealt to the workers, which so must all see every row. The master learns from predictions that the shards made before
they saw the row. Both layers are linear, so they are saved as one linear model.
"""

import math
from collections.abc import Iterator

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.models.linear.online import TABLES, OnlineLearner, OptimiserState
from terafit.learner.models.linear.solvers.exchange import (
    from_all_ranks,
    row_range,
    shared_batches,
    with_features,
)
from terafit.learner.models.linear.solvers.fit import Fit
from terafit.learner.models.linear.solvers.online import after_pass, passes_left
from terafit.learner.runtime.arrays import Floats
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import LocalCommunicator
from terafit.learner.task import Round, State

_MASTER = "master", "master_sums", "master_units", "master_norms"
"""Its `OptimiserState`, under names that do not mark tables of slots."""
_LONGEST_DELAY = 256
"""The shards predict up to this many rows before they learn from them."""
_MASTERS_ROWS = 4096


def solve(fit: Fit, state: State | None) -> Iterator[Round]:
    union, communicator = fit.examples.union, fit.communicator
    count = len(state["master"]) - 1 if state else fit.settings.shards or max(communicator.size, 2)
    shard_of = np.append(
        0, (uniform_draws(union.slots.astype(np.int64), fit.settings.seed) * count).astype(np.int64)
    )
    constant = float(fit.null_model()[0, 0])
    for _ in passes_left(fit, state):
        layers = _Layers(fit, shard_of, count, state)
        for _, rows in from_all_ranks(communicator, shared_batches(fit.examples)):
            layers.learn(rows._replace(offsets=rows.offsets + constant))
        arrays, loss = layers.arrays()
        weights = arrays["shard_weights"] * arrays["master"][shard_of + 1]
        weights[0] = (
            constant
            + arrays["master"][0]
            + math.fsum(arrays["master"][1:, 0] * arrays["shard_intercepts"][:, 0])
        )
        yield (done := after_pass(fit, state, loss, arrays | {"weights": weights}))
        state = done.state


class _Layers:
    """This rank's shards, and the master. All predict the distance from the constant model."""

    def __init__(self, fit: Fit, shard_of: np.ndarray, count: int, state: State | None) -> None:
        self._fit, self._count, self._seen = fit, count, _LONGEST_DELAY**2 if state else 0
        targets, communicator = fit.examples.targets, fit.communicator
        self._shard_of = shard_of
        # The shards all err the same way after the same rows. They sit out the last, so that the master can adjust.
        [rows] = allreduce_scalars(communicator, sum(chunk.rows for chunk in fit.examples.chunks))
        self._left = rows - min(rows // 8, _MASTERS_ROWS)
        # Each shard numbers its own slots, so that a rank holds the optimiser's state for those alone.
        self._members = {
            k: np.flatnonzero(shard_of[1:] == k) + 1
            for k in range(communicator.rank, count, communicator.size)
        }
        self._numbers = np.zeros(len(shard_of), np.uint32)
        self._shards = {k: OnlineLearner(targets, intercept=fit.intercept) for k in self._members}
        self._master = OnlineLearner(targets, intercept=fit.intercept)
        for k, members in self._members.items():
            self._numbers[members] = np.arange(1, len(members) + 1)
            memory = OptimiserState.starting_at(np.zeros((len(members) + 1, 1)))
            if state:
                own = zip(TABLES, state["shard_intercepts"][k], strict=True)
                tables = (np.insert(state[f"shard_{name}"][members], 0, first, axis=0) for name, first in own)
                memory = OptimiserState._make([*tables, state["shard_norms"][k : k + 1]])
            self._shards[k].recall(memory)
        mean = OptimiserState.starting_at(np.append(0.0, np.full(count, 1 / count))[:, None])
        self._master.recall(OptimiserState._make(state[name] for name in _MASTER) if state else mean)

    def learn(self, rows: Rows) -> None:
        first, communicator = 0, self._fit.communicator
        predictions = np.zeros((len(rows.labels), self._count))
        owners = self._shard_of.take(rows.slots)
        parts = {k: with_features(rows, owners == k) for k in self._shards}
        parts = {k: part._replace(slots=self._numbers.take(part.slots)) for k, part in parts.items()}
        while first < len(rows.labels):
            last = min(first + min(self._seen // 64 + 1, _LONGEST_DELAY), len(rows.labels))
            for k, shard in self._shards.items():
                few, size = row_range(parts[k], first, last), len(self._members[k]) + 1
                predictions[first:last, k] = shard.scores(few, size)
                if self._left > 0:
                    shard.learn(few, size)
            first, self._seen, self._left = last, self._seen + last - first, self._left - (last - first)
        communicator.allreduce(predictions)
        if communicator.rank == 0:
            self._master.learn(_as_features(rows, predictions), self._count + 1)

    def arrays(self) -> tuple[State, float]:
        """The state of both layers, and the master's progressive loss."""
        communicator, alone = self._fit.communicator, SlotUnion(LocalCommunicator(), np.empty(0, np.uint32))
        whole = OptimiserState.starting_at(np.zeros((len(self._shard_of), 1)))._replace(
            norms=np.zeros((self._count, 2))
        )
        intercepts = np.zeros((self._count, len(TABLES)))
        for k, members in self._members.items():
            own = self._shards[k].average(alone, len(members) + 1)
            for name in TABLES:
                getattr(whole, name)[members] = getattr(own, name)[1:]
            whole.norms[k], intercepts[k] = own.norms[0], [getattr(own, name)[0, 0] for name in TABLES]
        arrays = {f"shard_{name}": communicator.allreduce(array) for name, array in whole._asdict().items()}
        arrays["shard_intercepts"] = communicator.allreduce(intercepts)
        master = self._master.average(alone, self._count + 1)
        arrays |= {
            name: communicator.broadcast(getattr(master, field))
            for name, field in zip(_MASTER, OptimiserState._fields, strict=True)
        }
        loss, weight = communicator.broadcast(np.array([self._master.loss, self._master.weight])).tolist()
        return arrays, loss / weight if weight else math.nan


def _as_features(rows: Rows, predictions: Floats) -> Rows:
    count, shards = predictions.shape
    slots, values = np.tile(np.arange(1, shards + 1, dtype=np.uint32), count), predictions.reshape(-1)
    return with_features(
        rows._replace(starts=np.arange(count + 1) * shards, slots=slots, values=values),
        np.abs(values) > 1e-30,
    )
