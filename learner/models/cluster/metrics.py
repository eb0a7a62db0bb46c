"""The metrics of a clustering: its inertia and, where rows have labels, its NMI and purity."""

from collections import Counter
from typing import Self

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.data.labels import MAX_CLASSES
from terafit.learner.metrics.accumulator import Accumulator, Evaluator, PartialSums, ratio
from terafit.learner.models.model import Model
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.communicator import Communicator, allgather_json
from terafit.learner.task import Json


def valid_weights(block: Block) -> Floats:
    """Returns the block's row weights, with 0 for the bad rows that readers leave in it."""
    weights = block.rows.weights
    if not block.bad_rows:
        return weights
    return np.where(np.isin(block.positions, [position for position, _ in block.bad_rows]), 0, weights)


class Inertia(Accumulator):
    """Accumulates the weighted sum of the rows' squared distances from their centres."""

    def __init__(self) -> None:
        super().__init__(3)

    @staticmethod
    def measure(weights: Floats, squared_distances: Floats) -> PartialSums:
        inertia = (weights * squared_distances).sum()
        return PartialSums(np.array([np.count_nonzero(weights), weights.sum(), inertia]))

    def metrics(self) -> Json:
        rows, weight, inertia = self.sums.tolist()
        return {"rows": int(rows), "inertia": inertia, "mean_squared_distance": ratio(inertia, weight)}


class Contingency(Accumulator):
    """Accumulates the contingency matrix: the weight of each pair of a label and a cluster.

    The bins of its partial sums are such pairs, with the label's float64 bits as an integer. Its one sum is above 0
    once there are too many labels for them to be classes.
    """

    def __init__(self) -> None:
        super().__init__(1)
        self._cells: Counter[tuple[int, int]] = Counter()
        self._labels: set[int] = set()

    @staticmethod
    def measure(weights: Floats, labels: Floats, clusters: Indices) -> PartialSums:
        known = ~np.isnan(labels) & (weights > 0)
        classes, indices = np.unique(labels[known] + 0.0, return_inverse=True)
        if len(classes) > MAX_CLASSES:
            return PartialSums(np.ones(1))
        cells, indices = np.unique(indices << 32 | clusters[known], return_inverse=True)
        pairs = np.column_stack([classes.view(np.int64)[cells >> 32], cells & 0xFFFFFFFF])
        return PartialSums(np.zeros(1), pairs, np.bincount(indices, weights[known]).astype(np.float64))

    def add(self, sums: Floats, bins: Indices, amounts: Floats) -> None:
        self.sums += sums
        for (label, cluster), amount in zip(bins.tolist(), amounts.tolist(), strict=True):
            self._cells[label, cluster] += amount
            self._labels.add(label)
        if self.sums[0] or len(self._labels) > MAX_CLASSES:
            self.sums[0], self._cells, self._labels = 1, Counter(), set()

    def packed(self) -> PartialSums:
        pairs = np.array(list(self._cells), np.int64).reshape(-1, 2)
        return PartialSums(self.sums.copy(), pairs, np.array(list(self._cells.values()), np.float64))

    def allreduce(self, communicator: Communicator) -> Self:
        ranks = allgather_json(communicator, [array.tolist() for array in self.packed()])
        self._cells.clear()
        for partial_sums in ranks:
            self.add(*map(np.array, partial_sums))
        return self

    def metrics(self) -> Json:
        """Returns the purity, and the NMI over the arithmetic mean of the two entropies, as scikit-learn has it."""
        if not self._cells:
            return {"nmi": None, "purity": None}
        _, pairs, amounts = self.packed()
        shares, largest = amounts / amounts.sum(), np.zeros(pairs[:, 1].max() + 1)
        margins = [np.unique(margin, return_inverse=True)[1] for margin in pairs.T]
        entropies = sum(_entropy(np.bincount(margin, shares).astype(float)) for margin in margins)
        np.maximum.at(largest, pairs[:, 1], shares)
        nmi = np.clip(2 - 2 * _entropy(shares) / entropies, 0, 1) if len(shares) > 1 else 1
        return {"nmi": float(nmi), "purity": min(float(largest.sum()), 1.0)}


class ClusterEvaluator(Evaluator):
    """Evaluates a clustering on new rows."""

    def __init__(self, model: Model) -> None:
        self._model, self.accumulators = model, (Inertia(), Contingency())

    def measure(self, block: Block) -> list[PartialSums]:
        scores, weights = self._model.score_block(block), valid_weights(block)
        return [
            Inertia.measure(weights, scores[:, 1] ** 2),
            Contingency.measure(weights, block.rows.labels, scores[:, 0].astype(np.int64)),
        ]

    @property
    def weight(self) -> float:
        return float(self.accumulators[0].sums[1])


def _entropy(shares: Floats) -> float:
    return float(-(shares * np.log(shares)).sum())
