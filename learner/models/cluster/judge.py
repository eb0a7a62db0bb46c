"""Measuring a clustering: how tight it is, and where rows have labels, how well it agrees with them."""

from collections import Counter
from typing import Self

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.data.labels import MOST_CLASSES
from terafit.learner.metrics.accumulator import Accumulator, Evaluator, PartialSums, ratio
from terafit.learner.models.model import Model
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.collectives import allgather_json
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Json


def sound_weights(block: Block) -> Floats:
    """0 for the bad rows that readers leave in a block."""
    weights = block.rows.weights
    if not block.bad_rows:
        return weights
    return np.where(np.isin(block.positions, [position for position, _ in block.bad_rows]), 0, weights)


class Tightness(Accumulator):
    def __init__(self) -> None:
        super().__init__(3)

    @staticmethod
    def measure(weights: Floats, squared_distances: Floats) -> PartialSums:
        return PartialSums(
            np.array([np.count_nonzero(weights), weights.sum(), (weights * squared_distances).sum()])
        )

    def metrics(self) -> Json:
        rows, weight, inertia = self.sums.tolist()
        return {"rows": int(rows), "inertia": inertia, "mean_squared_distance": ratio(inertia, weight)}


class Agreement(Accumulator):
    """The weight of each pair of a label and a cluster. An addend's bins are such pairs, the label as its bits.

    Its one sum is above 0 once there are too many labels for them to be classes.
    """

    def __init__(self) -> None:
        super().__init__(1)
        self._cells: Counter[tuple[int, int]] = Counter()
        self._labels: set[int] = set()

    @staticmethod
    def measure(weights: Floats, labels: Floats, clusters: Indices) -> PartialSums:
        known = ~np.isnan(labels) & (weights > 0)
        classes, places = np.unique(labels[known] + 0.0, return_inverse=True)
        if len(classes) > MOST_CLASSES:
            return PartialSums(np.ones(1))
        cells, places = np.unique(places << 32 | clusters[known], return_inverse=True)
        pairs = np.column_stack([classes.view(np.int64)[cells >> 32], cells & 0xFFFFFFFF])
        return PartialSums(np.zeros(1), pairs, np.bincount(places, weights[known]).astype(np.float64))

    def add(self, sums: Floats, bins: Indices, amounts: Floats) -> None:
        self.sums += sums
        for (label, cluster), amount in zip(bins.tolist(), amounts.tolist(), strict=True):
            self._cells[label, cluster] += amount
            self._labels.add(label)
        if self.sums[0] or len(self._labels) > MOST_CLASSES:
            self.sums[0], self._cells, self._labels = 1, Counter(), set()

    def packed(self) -> PartialSums:
        pairs = np.array(list(self._cells), np.int64).reshape(-1, 2)
        return PartialSums(self.sums.copy(), pairs, np.array(list(self._cells.values()), np.float64))

    def allreduce(self, communicator: Communicator) -> Self:
        ranks = allgather_json(communicator, [array.tolist() for array in self.packed()])
        self._cells.clear()
        for addend in ranks:
            self.add(*map(np.array, addend))
        return self

    def metrics(self) -> Json:
        """NMI divides by the mean of the two entropies, as scikit-learn does."""
        if not self._cells:
            return {"nmi": None, "purity": None}
        _, pairs, amounts = self.packed()
        shares, largest = amounts / amounts.sum(), np.zeros(pairs[:, 1].max() + 1)
        sides = [np.unique(side, return_inverse=True)[1] for side in pairs.T]
        both = sum(_entropy(np.bincount(side, shares).astype(float)) for side in sides)
        np.maximum.at(largest, pairs[:, 1], shares)
        nmi = np.clip(2 - 2 * _entropy(shares) / both, 0, 1) if len(shares) > 1 else 1
        return {"nmi": float(nmi), "purity": min(float(largest.sum()), 1.0)}


class ClusterJudge(Evaluator):
    def __init__(self, model: Model) -> None:
        self._model, self.accumulators = model, (Tightness(), Agreement())

    def measure(self, block: Block) -> list[PartialSums]:
        scores, weights = self._model.score_block(block), sound_weights(block)
        return [
            Tightness.measure(weights, scores[:, 1] ** 2),
            Agreement.measure(weights, block.rows.labels, scores[:, 0].astype(np.int64)),
        ]

    @property
    def weight(self) -> float:
        return float(self.accumulators[0].sums[1])


def _entropy(shares: Floats) -> float:
    return float(-(shares * np.log(shares)).sum())
