"""The union of the slots that the ranks use, by which per-slot arrays such as gradients are indexed for AllReduce."""

from typing import cast

import numpy as np

from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.runtime.arrays import Indices, Slots
from terafit.learner.runtime.communicator import ArrayT, Communicator, Reduction


class SlotUnion:
    """The slots that any rank uses, so that ranks exchange these and not the whole hash table.

    Making one is a collective. A *shared* table has a row for the intercept and then one for each of `slots`. A
    *local* table has the intercept and then the slots of this rank's vocabulary.
    """

    def __init__(self, communicator: Communicator, local: Slots) -> None:
        self.communicator = communicator
        self.slots = local
        self.indices: Indices | slice = slice(None)
        """The row of the shared table for each row of the local one."""
        if communicator.size > 1:
            largest = communicator.allreduce(np.array([local.max(initial=0)], np.int64), "max")[0]
            bitmap = np.zeros(largest // 8 + 1, np.uint8)
            np.bitwise_or.at(bitmap, local >> 3, (1 << (local & 7)).astype(np.uint8))
            used = np.flatnonzero(communicator.allreduce(bitmap, "or"))
            bits = np.flatnonzero(np.unpackbits(bitmap[used], bitorder="little"))
            self.slots = (used[bits >> 3] * 8 + (bits & 7)).astype(np.uint32)
            self.indices = np.zeros(len(local) + 1, np.int64)
            self.indices[1:] = Vocabulary.closed(self.slots).look_up(local)[0]

    @property
    def size(self) -> int:
        return len(self.slots) + 1

    def to_local(self, shared: ArrayT) -> ArrayT:
        """Returns the rows of a shared table that this rank's vocabulary has."""
        return shared if isinstance(self.indices, slice) else cast(ArrayT, shared.take(self.indices, axis=0))

    def allreduce(self, local: ArrayT, op: Reduction = "sum") -> ArrayT:
        """Combines all ranks' local tables into the shared one. A rank counts as 0 in the rows that it lacks."""
        shared = local
        if not isinstance(self.indices, slice):
            shared = cast(ArrayT, np.zeros((self.size, *local.shape[1:]), local.dtype))
            shared[self.indices] = local
        return self.communicator.allreduce(shared, op)
