"""Collectives built on the communicator's three verbs."""

import json
from collections.abc import Iterable
from typing import Any, cast

import numpy as np

from terafit.learner.communicator import Array, Communicator, Reduction
from terafit.learner.data.block import Floats, Positions, Slots
from terafit.learner.data.vocabulary import Vocabulary


def gather_json(communicator: Communicator, value: Any) -> list[Any]:
    """Every rank's value, in rank order."""
    text = np.frombuffer(bytearray(json.dumps(value).encode()), np.uint8)
    return [json.loads(part.tobytes()) for part in communicator.allgather(text)]


def total(communicator: Communicator, *numbers: float) -> list[float]:
    sums: list[float] = communicator.allreduce(np.array(numbers, np.float64)).tolist()
    return sums


def pooled(communicator: Communicator, parts: Iterable[Floats]) -> Floats:
    """All ranks' values, in rising order."""
    return np.sort(np.concatenate(communicator.allgather(np.concatenate([np.empty(0), *parts]))))


class Union:
    """The slots that any rank uses, so that ranks exchange these and not the whole hash table.

    A *shared* table has a row for the intercept and then one for each of `slots`; a rank's *own* table
    follows its vocabulary.
    """

    def __init__(self, communicator: Communicator, own: Slots) -> None:
        self.communicator = communicator
        self.slots = own
        self.places: Positions | slice = slice(None)
        """The shared row of each own row."""
        if communicator.size > 1:
            largest = communicator.allreduce(np.array([own.max(initial=0)], np.int64), "max")[0]
            bitmap = np.zeros(largest // 8 + 1, np.uint8)
            np.bitwise_or.at(bitmap, own >> 3, (1 << (own & 7)).astype(np.uint8))
            used = np.flatnonzero(communicator.allreduce(bitmap, "or"))
            bits = np.flatnonzero(np.unpackbits(bitmap[used], bitorder="little"))
            self.slots = (used[bits >> 3] * 8 + (bits & 7)).astype(np.uint32)
            self.places = np.zeros(len(own) + 1, np.int64)
            self.places[1:] = Vocabulary.closed(self.slots).look_up(own)[0]

    @property
    def size(self) -> int:
        return len(self.slots) + 1

    def own(self, shared: Array) -> Array:
        return shared if isinstance(self.places, slice) else cast(Array, shared.take(self.places, axis=0))

    def combine(self, own: Array, op: Reduction = "sum") -> Array:
        """The shared table of all ranks' own, which count as 0 where they have no row. A lone rank gets its own."""
        shared = own
        if not isinstance(self.places, slice):
            shared = cast(Array, np.zeros((self.size, *own.shape[1:]), own.dtype))
            shared[self.places] = own
        return self.communicator.allreduce(shared, op)
