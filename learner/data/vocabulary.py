"""Dense numbers for the slots in use, so that memory follows the model and not the hash table.

Numbers go out in order of first sight, which packs the frequent slots together in the processor's cache.
"""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from terafit.learner.communicator import Array
from terafit.learner.compiled import inline, kernel
from terafit.learner.data.block import Slots
from terafit.learner.intrinsics import U32, U64, prefetch, trailing_zeros

Table = NDArray[np.uint64]
"""Open addressing, at most half full. An entry holds a number above a slot, or is 0."""

_AHEAD = 384
_AHEAD_OF_NEW = 48
"""Nearly every new slot misses the cache; few of the others do."""


class Vocabulary:
    """Numbers start at 1: 0 stands for an unknown slot, and leaves a place for the intercept.

    Any thread may `look_up` while one thread adds: an entry is written at one stroke and never moves.
    """

    def __init__(self, slots: Slots | None = None) -> None:
        self.size = 1
        self._table: Table = np.zeros(1 << 12, np.uint64)
        self._slots: Slots = np.zeros(len(self._table) // 2, np.uint32)
        if slots is not None:
            self._grow(len(slots))
            self.extend(np.array(slots))

    @property
    def slots(self) -> Slots:
        """The slots of the numbers 1, 2, ..."""
        return self._slots[1 : self.size]

    def look_up(self, slots: Slots) -> tuple[Slots, Slots]:
        """Each slot's number, and the positions of the unknown ones."""
        numbers, unknown = np.empty_like(slots), np.empty_like(slots)
        return numbers, unknown[: _look_up(self._table, slots, numbers, unknown)]

    def extend(self, slots: Slots) -> None:
        self.add(slots, np.empty_like(slots), np.arange(len(slots), dtype=np.uint32))

    def add(self, slots: Slots, numbers: Slots, unknown: Slots) -> None:
        """Completes the result of a `look_up`, giving out new numbers."""
        while len(unknown):
            if self.size == len(self._slots):
                self._grow(self.size)
            done, self.size = _add(self._table, self._slots, self.size, slots, numbers, unknown)
            unknown = unknown[done:]

    def _grow(self, past: int) -> None:
        known = self.slots
        # Small tables grow in long strides, since each stride enters every slot again.
        room = max(1 << (past + 1).bit_length(), min(8 * len(self._slots), 1 << 21) if len(known) else 1)
        table, self._slots = np.zeros(2 * room, np.uint64), np.zeros(room, np.uint32)
        _add(table, self._slots, 1, known, np.empty_like(known), np.arange(len(known), dtype=np.uint32))
        self._table = table


def relocated(table: Array, slots: Slots, new_slots: Slots) -> Array:
    """A table with a first row and then one for each of `slots`, rearranged for others. New rows are 0."""
    numbers, unknown = Vocabulary(slots).look_up(np.array(new_slots))
    result = table.take(np.concatenate([[0], numbers]), axis=0)
    result[unknown + 1] = 0
    return cast(Array, result)


@inline
def _home(slot: Any, shift: Any) -> Any:
    return (U64(slot) * U64(0x9E3779B97F4A7C15)) >> shift  # Fibonacci hashing: LIBSVM's slots are not random.


@inline
def _find(table: Table, slot: Any, shift: Any) -> tuple[Any, Any]:
    at = _home(slot, shift)
    entry = table[at]
    while U32(entry) != slot and entry:
        at = (at + U64(1)) & U64(len(table) - 1)
        entry = table[at]
    return at, entry >> U64(32)


@kernel
def _look_up(table: Table, slots: Slots, numbers: Slots, unknown: Slots) -> int:
    shift, missed = U64(64 - trailing_zeros(U64(len(table)))), 0
    for i in range(len(slots)):
        prefetch(table, _home(slots[U64(min(i + _AHEAD, len(slots) - 1))], shift))
        numbers[i] = number = _find(table, slots[i], shift)[1]
        if not number:
            unknown[U64(missed)] = i
            missed += 1
    return missed


@kernel
def _add(
    table: Table, known: Slots, size: int, slots: Slots, numbers: Slots, unknown: Slots
) -> tuple[int, int]:
    """Returns how many it dealt with before `known` filled up, and the new size."""
    shift = U64(64 - trailing_zeros(U64(len(table))))
    for i in range(len(unknown)):
        if size == len(known):
            return i, size
        prefetch(table, _home(slots[unknown[U64(min(i + _AHEAD_OF_NEW, len(unknown) - 1))]], shift))
        slot = slots[unknown[i]]
        at, number = _find(table, slot, shift)
        if not number:
            number = U64(size)
            table[at], known[number] = number << U64(32) | U64(slot), slot
            size += 1
        numbers[unknown[i]] = number
    return len(unknown), size
