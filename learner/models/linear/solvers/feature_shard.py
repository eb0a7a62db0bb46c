"""`--solver feature-shard`: each shard of the features predicts, and a master learns to combine the predictions.

After Hsu, Karampatziakis, Langford and Smola, "Parallel Online Learning" (2011), with local updates. It is
approximate, and exists for comparison. Here a shard is a random subset of the features, and not of the rows. Each is
assigned to a worker, which receives that shard's features of every row. The master learns from predictions that the
shards made before they saw the row. Both layers are linear, so they are saved as one linear model.
"""

import math
from collections.abc import Iterator

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.exchange import shuffle
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.sparse import Csr, take_rows, with_matrix
from terafit.learner.models.linear.online.learner import TABLES, OnlineLearner, OptimiserState
from terafit.learner.models.linear.solvers.context import FitContext
from terafit.learner.models.linear.solvers.online import passes_left, streaming_round
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.communicator import allreduce_scalars
from terafit.learner.task import Round, State

_MASTER = "master", "master_sums", "master_units", "master_norms"
"""The state's keys for the master's `OptimiserState`. Its fields' own names would mark them as tables of slots."""
_MAX_DELAY = 256
"""The shards predict up to this many rows before they learn from them. More saves calls, and delays learning."""
_MASTER_ONLY_ROWS = 4096
"""The shards' last errors add up, so they skip the last rows of a pass, from which the master alone then learns."""


def solve(fit: FitContext, state: State | None) -> Iterator[Round]:
    dataset, ranks = fit.dataset, fit.communicator.size
    count = len(state["master"]) - 1 if state else fit.settings.shards or max(ranks, 2)
    draws = uniform_draws(dataset.union.slots.astype(np.int64), fit.settings.seed)
    shard_of = np.append(0, (draws * count).astype(np.int64))
    constant, rank_of = float(fit.null_model()[0, 0]), shard_of % ranks

    def split_by_rank(rows: Rows) -> list[Rows]:
        rows = rows._replace(offsets=rows.offsets + constant)
        if ranks == 1:
            return [rows]
        owners = rank_of.take(rows.slots)
        return [with_matrix(rows, Csr.of(rows).filter_entries(owners == rank)) for rank in range(ranks)]

    for _ in passes_left(fit, state):
        layers = _Layers(fit, shard_of, count, state)
        for _, batch in shuffle(fit.communicator, map(split_by_rank, dataset.shared_batches())):
            layers.learn(Rows._make(batch))
        arrays, loss = layers.gather_state()
        master = arrays["master"]
        weights = arrays["shard_weights"] * master[shard_of + 1]
        weights[0] = constant + master[0] + math.fsum(master[1:, 0] * arrays["shard_intercepts"][:, 0])
        yield (done := streaming_round(fit, state, loss, arrays | {"weights": weights}))
        state = done.state


class _Layers:
    """The learners of this rank's shards, and the master's. All predict the difference from the constant model."""

    def __init__(self, fit: FitContext, shard_of: Indices, count: int, state: State | None) -> None:
        self._communicator, self._shard_of, self._count = fit.communicator, shard_of, count
        [rows] = allreduce_scalars(fit.communicator, fit.dataset.local_rows)
        self._seen, self._left = _MAX_DELAY**2 if state else 0, rows - min(rows // 8, _MASTER_ONLY_ROWS)
        local_shards = range(fit.communicator.rank, count, fit.communicator.size)
        # Each shard indexes its own slots, so that a rank holds the optimiser's state for those alone.
        self._slots = {k: np.flatnonzero(shard_of[1:] == k) + 1 for k in local_shards}
        self._index_in_shard = np.zeros(len(shard_of), np.uint32)
        self._shards = {k: OnlineLearner(fit.dataset.targets, intercept=fit.intercept) for k in local_shards}
        self._master = OnlineLearner(fit.dataset.targets, intercept=fit.intercept)
        for k, slots in self._slots.items():
            self._index_in_shard[slots] = np.arange(1, len(slots) + 1)
            start = OptimiserState.starting_at(np.zeros((len(slots) + 1, 1)))
            if state:
                firsts = zip(TABLES, state["shard_intercepts"][k], strict=True)
                tables = (
                    np.insert(state[f"shard_{name}"][slots], 0, first, axis=0) for name, first in firsts
                )
                start = OptimiserState._make([*tables, state["shard_norms"][k : k + 1]])
            self._shards[k].load_state(start)
        mean = OptimiserState.starting_at(np.append(0.0, np.full(count, 1 / count))[:, None])
        self._master.load_state(OptimiserState._make(state[name] for name in _MASTER) if state else mean)

    def learn(self, rows: Rows) -> None:
        """Learns from a batch, of which every rank has the same rows but only its own shards' features."""
        first, predictions = 0, np.zeros((len(rows.labels), self._count))
        matrix = Csr(rows.starts, self._index_in_shard.take(rows.slots), rows.values)
        shards = self._shard_of.take(rows.slots)
        parts = {k: with_matrix(rows, matrix.filter_entries(shards == k)) for k in self._shards}
        while first < len(rows.labels):
            # Early batches are small, since delayed updates do the most harm while the weights move fast.
            last = min(first + min(self._seen // 64 + 1, _MAX_DELAY), len(rows.labels))
            for k, shard in self._shards.items():
                few, size = take_rows(parts[k], slice(first, last)), len(self._slots[k]) + 1
                predictions[first:last, k] = shard.scores(few, size)
                if self._left > 0:
                    shard.learn(few, size)
            first, self._seen, self._left = last, self._seen + last - first, self._left - (last - first)
        self._communicator.allreduce(predictions)
        if self._communicator.rank == 0:
            self._master.learn(with_matrix(rows, _as_features(predictions)), self._count + 1)

    def gather_state(self) -> tuple[State, float]:
        """Returns the state of both layers, collected from all ranks, and the master's progressive loss."""
        communicator, intercepts = self._communicator, np.zeros((self._count, len(TABLES)))
        whole = OptimiserState.starting_at(np.zeros((len(self._shard_of), 1)))._asdict()
        whole["norms"] = np.zeros((self._count, 2))
        for k, slots in self._slots.items():
            local = self._shards[k].state(len(slots) + 1)._asdict()
            for name in TABLES:
                whole[name][slots] = local[name][1:]
            whole["norms"][k], intercepts[k] = local["norms"][0], [local[name][0, 0] for name in TABLES]
        whole["intercepts"] = intercepts
        arrays = {f"shard_{name}": communicator.allreduce(array) for name, array in whole.items()}
        for name, array in zip(_MASTER, self._master.state(self._count + 1), strict=True):
            arrays[name] = communicator.broadcast(np.asarray(array))
        loss, weight = communicator.broadcast(np.array([self._master.loss, self._master.weight])).tolist()
        return arrays, loss / weight if weight else math.nan


def _as_features(predictions: Floats) -> Csr:
    """Returns predictions of shape (rows, shards) as sparse rows, in which shard k has the slot k + 1."""
    rows, shards = predictions.shape
    slots, values = np.tile(np.arange(1, shards + 1, dtype=np.uint32), rows), predictions.reshape(-1)
    return Csr(np.arange(rows + 1) * shards, slots, values).filter_entries(np.abs(values) > 1e-30)
