"""The union of the slots that the ranks use."""

from typing import cast

import numpy as np

from terafit.learner.data.block import Slots
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.runtime.arrays import Indices
from terafit.learner.runtime.communicator import ArrayT, Communicator, Reduction


class SlotUnion:
    """The slots that any rank uses, so that ranks exchange these and not the whole hash table.

    A *shared* table has a row for the intercept and then one for each of `slots`; a rank's *own* table
    follows its vocabulary.
    """

    def __init__(self, communicator: Communicator, local: Slots) -> None:
        self.communicator = communicator
        self.slots = local
        self.indices: Indices | slice = slice(None)
        """The shared row of each own row."""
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
        return shared if isinstance(self.indices, slice) else cast(ArrayT, shared.take(self.indices, axis=0))

    def allreduce(self, local: ArrayT, op: Reduction = "sum") -> ArrayT:
        """The shared table of all ranks' own, which count as 0 where they have no row. A lone rank gets its own."""
        shared = local
        if not isinstance(self.indices, slice):
            shared = cast(ArrayT, np.zeros((self.size, *local.shape[1:]), local.dtype))
            shared[self.indices] = local
        return self.communicator.allreduce(shared, op)
