"""Metrics that are kept as sums, so that the results of threads, splits and workers merge exactly."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Json


def ratio(part: float, whole: float) -> float | None:
    """Returns part / whole, or None where the whole is 0."""
    return float(part / whole) if whole else None


class PartialSums(NamedTuple):
    """One batch's contribution to an `Accumulator`: its sums, and the amounts to add to some histogram bins."""

    sums: Floats
    bins: Indices = np.empty(0, np.int64)
    amounts: Floats = np.empty(0)


class Accumulator(ABC):
    """The running sums and histogram behind some metrics.

    Any thread may turn rows into `PartialSums`, but only one at a time may add them.
    """

    def __init__(self, sums: int, bins: int = 0) -> None:
        self.sums, self.histogram = np.zeros(sums), np.zeros(bins)

    @abstractmethod
    def metrics(self) -> Json:
        """Returns the metrics by name. One that the rows do not define is None."""

    def add(self, sums: Floats, bins: Indices, amounts: Floats) -> None:
        self.sums += sums
        np.add.at(self.histogram, bins, amounts)

    def packed(self) -> PartialSums:
        """Returns everything added so far, with only the histogram's non-zero bins."""
        bins = np.flatnonzero(self.histogram)
        return PartialSums(self.sums, bins, self.histogram[bins])

    def allreduce(self, communicator: Communicator) -> Self:
        communicator.allreduce(self.sums)
        communicator.allreduce(self.histogram)
        return self


class Evaluator(ABC):
    """Computes a model's metrics for the `evaluate` command, by turning blocks of rows into sums for `accumulators`.

    The first accumulator gives `rows` and the metrics that rank models.
    """

    accumulators: Sequence[Accumulator]

    @abstractmethod
    def measure(self, block: Block) -> list[PartialSums]:
        """Returns the block's partial sums for each accumulator. It may mark rows of the block as bad."""

    @property
    @abstractmethod
    def weight(self) -> float:
        """The total weight of the rows that could be evaluated."""
