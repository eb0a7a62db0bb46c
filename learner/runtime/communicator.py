"""The collective operations through which an algorithm talks to the other workers."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from terafit.learner.runtime.arrays import Array, Floats

ArrayT = TypeVar("ArrayT", bound=Array)
Reduction = Literal["sum", "min", "max", "or"]


class Communicator(Protocol):
    """One rank's view of all workers. Every rank calls the same collectives in the same order.

    Results have the same bits on every rank.
    """

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def allreduce(self, array: ArrayT, op: Reduction = "sum") -> ArrayT:
        """Combines a C-contiguous array over all ranks, in place, and returns it."""

    def broadcast(self, array: ArrayT) -> ArrayT:
        """Overwrites the array with rank 0's, and returns it."""

    def allgather(self, array: ArrayT) -> list[ArrayT]:
        """Returns every rank's one-dimensional array, in rank order. Their lengths may differ."""

    def alltoall(self, arrays: Sequence[ArrayT]) -> list[ArrayT]:
        """Sends the one-dimensional `arrays[r]` to rank r, and returns what each rank sent here, in rank order."""

    def reduce_scatter(self, array: ArrayT, op: Reduction = "sum") -> ArrayT:
        """Combines a one-dimensional array over all ranks, and returns this rank's part by `np.array_split`.

        The array is overwritten.
        """


class LocalCommunicator:
    """The communicator of a run with one rank, in which every collective returns its input."""

    rank = 0
    size = 1

    def allreduce(self, array: ArrayT, op: Reduction = "sum") -> ArrayT:
        return array

    def broadcast(self, array: ArrayT) -> ArrayT:
        return array

    def allgather(self, array: ArrayT) -> list[ArrayT]:
        return [array]

    def alltoall(self, arrays: Sequence[ArrayT]) -> list[ArrayT]:
        return list(arrays)

    def reduce_scatter(self, array: ArrayT, op: Reduction = "sum") -> ArrayT:
        return array


def allgather_json(communicator: Communicator, value: Any) -> list[Any]:
    """Returns every rank's value, in rank order. Each value must be serialisable as JSON."""
    text = np.frombuffer(bytearray(json.dumps(value).encode()), np.uint8)
    return [json.loads(part.tobytes()) for part in communicator.allgather(text)]


def allreduce_scalars(communicator: Communicator, *numbers: float) -> list[float]:
    """Returns the sum of each number over all ranks."""
    sums: list[float] = communicator.allreduce(np.array(numbers, np.float64)).tolist()
    return sums


def allgather_sorted(communicator: Communicator, parts: Iterable[Floats]) -> Floats:
    """Returns the values of all ranks' arrays as one sorted array."""
    return np.sort(np.concatenate(communicator.allgather(np.concatenate([np.empty(0), *parts]))))
