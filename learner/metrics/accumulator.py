"""Measures of a model that are kept as sums, so that threads, splits and workers merge exactly."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from terafit.learner.data.block import Block
from terafit.learner.runtime.arrays import Floats, Indices
from terafit.learner.runtime.communicator import Communicator
from terafit.learner.task import Json


def ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


class PartialSums(NamedTuple):
    sums: Floats
    bins: Indices = np.empty(0, np.int64)
    amounts: Floats = np.empty(0)


class Accumulator(ABC):
    """Some sums and a histogram. Any thread may measure rows into an addend; one at a time adds."""

    def __init__(self, sums: int, bins: int = 0) -> None:
        self.sums, self.histogram = np.zeros(sums), np.zeros(bins)

    @abstractmethod
    def metrics(self) -> Json:
        """Each is None where the rows cannot tell it."""

    def add(self, sums: Floats, bins: Indices, amounts: Floats) -> None:
        self.sums += sums
        np.add.at(self.histogram, bins, amounts)

    def packed(self) -> PartialSums:
        """All that was added, in little memory."""
        bins = np.flatnonzero(self.histogram)
        return PartialSums(self.sums, bins, self.histogram[bins])

    def allreduce(self, communicator: Communicator) -> Self:
        communicator.allreduce(self.sums)
        communicator.allreduce(self.histogram)
        return self


class Evaluator(ABC):
    """A model's own gauges, for `evaluate`. The first has `rows` and the figures that rank models."""

    accumulators: Sequence[Accumulator]

    @abstractmethod
    def measure(self, block: Block) -> list[PartialSums]:
        """One for each gauge. It may reject rows."""

    @property
    @abstractmethod
    def weight(self) -> float:
        """Of the rows that could be judged."""
