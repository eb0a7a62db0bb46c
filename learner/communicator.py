"""What an algorithm may ask of the other workers."""

from typing import Any, Literal, Protocol, TypeVar

from numpy.typing import NDArray

Array = TypeVar("Array", bound=NDArray[Any])
Reduction = Literal["sum", "min", "max", "or"]


class Communicator(Protocol):
    """Collectives that every rank calls in the same order, and that leave the same bits on each."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def allreduce(self, array: Array, op: Reduction = "sum") -> Array:
        """Combines a C-contiguous array over all ranks, in place, and returns it."""

    def broadcast(self, array: Array) -> Array:
        """Overwrites the array with rank 0's, and returns it."""

    def allgather(self, array: Array) -> list[Array]:
        """Every rank's one-dimensional array, in rank order. Their lengths may differ."""


class Alone:
    """The communicator of a single rank."""

    rank = 0
    size = 1

    def allreduce(self, array: Array, op: Reduction = "sum") -> Array:
        return array

    def broadcast(self, array: Array) -> Array:
        return array

    def allgather(self, array: Array) -> list[Array]:
        return [array]
