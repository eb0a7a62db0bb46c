"""Maps the slots in use to consecutive ids, so that memory follows the model's size and not the hash space's.

Ids are assigned in order of first occurrence, which packs frequent slots together in the processor's cache.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from terafit.learner.runtime.arrays import Slots
from terafit.learner.runtime.communicator import ArrayT
from terafit.learner.runtime.compiled import U32, U64, inline, kernel
from terafit.learner.runtime.intrinsics import prefetch


class _Index(NamedTuple):
    """The map from slots to ids: either a direct array or a hash table. The other one is empty."""

    direct: Slots
    """The id of every possible slot."""
    table: NDArray[np.uint64]
    """An open-addressing table, at most half full. An entry is `id << 32 | slot`, or 0 if it is free."""
    shift: Any
    """Probing for a slot starts at `slot * _FIBONACCI >> shift`."""


_FIBONACCI = 0x9E3779B97F4A7C15
"""The multiplier of Fibonacci hashing, which scatters slots that are not random, such as LIBSVM's."""
_PREFETCH = 384
_PREFETCH_NEW = 48
"""The prefetch distances, in slots. Nearly every new slot misses the cache, so a shorter distance serves there."""


class Vocabulary:
    """A growing map from slots to ids. Ids start at 1: 0 means an unknown slot, and is the intercept's index.

    Any thread may call `look_up` while one thread adds, because an entry is one atomic write and never moves.
    """

    def __init__(self, slots: Slots | None = None, *, hash_bits: int = 32) -> None:
        """Starts with these slots. All slots must fit `hash_bits`, so that a direct array can replace the table."""
        self.size, self._hash_bits = 1, hash_bits
        self._slots: Slots = np.zeros(1, np.uint32)
        self._resize(2048 if slots is None else len(slots) + 2)
        if slots is not None:
            self.extend(np.array(slots))

    @classmethod
    def closed(cls, slots: Slots) -> "Vocabulary":
        """Returns a vocabulary of exactly these slots, to which none may be added."""
        return cls(slots, hash_bits=int(slots.max(initial=1)).bit_length())

    @property
    def slots(self) -> Slots:
        """Returns the slots of the ids 1, 2 and so on."""
        return self._slots[1 : self.size]

    def look_up(self, slots: Slots) -> tuple[Slots, Slots]:
        """Returns each slot's id, and the indices of the slots that are unknown."""
        ids, unknown = np.empty_like(slots), np.empty_like(slots)
        return ids, unknown[: _look_up(self._index, slots, ids, unknown)]

    def extend(self, slots: Slots) -> None:
        self.add(slots, np.empty_like(slots), np.arange(len(slots), dtype=np.uint32))

    def add(self, slots: Slots, ids: Slots, unknown: Slots) -> None:
        """Assigns ids to the unknown slots of a `look_up`, and writes them into its `ids`."""
        while len(unknown):
            if self.size == len(self._slots):
                # Small tables grow sixteenfold, since every resize inserts all slots again.
                self._resize(max(2 * self.size, min(16 * self.size, 1 << 22)))
            done, self.size = _add(self._index, self._slots, self.size, slots, ids, unknown)
            unknown = unknown[done:]

    def _resize(self, count: int) -> None:
        known, bits = self.slots, (count - 1).bit_length() + 1
        direct = bits + 1 >= self._hash_bits
        sizes = (1 << self._hash_bits, 0) if direct else (0, 1 << bits)
        index = _Index(np.zeros(sizes[0], np.uint32), np.zeros(sizes[1], np.uint64), U64(64 - bits))
        self._slots = np.zeros(sizes[0] + 2 if direct else sizes[1] // 2, np.uint32)
        _add(index, self._slots, 1, known, np.empty_like(known), np.arange(len(known), dtype=np.uint32))
        self._index = index


def relocated(table: ArrayT, slots: Slots, new_slots: Slots) -> ArrayT:
    """Reindexes an array, such as the weights, from one row for each of `slots` to one for each of `new_slots`.

    Row 0 is the intercept's and stays in place. The rows of slots that are new are 0.
    """
    ids, unknown = Vocabulary.closed(slots).look_up(np.array(new_slots))
    result = table.take(np.concatenate([[0], ids]), axis=0)
    result[unknown + 1] = 0
    return cast(ArrayT, result)


@inline
def _home(index: _Index, slot: Any) -> Any:
    return (U64(slot) * U64(_FIBONACCI)) >> index.shift


@inline
def _find(index: _Index, slot: Any) -> tuple[Any, Any]:
    at = _home(index, slot)
    entry = index.table[at]
    while U32(entry) != slot and entry:
        at = (at + U64(1)) & U64(len(index.table) - 1)
        entry = index.table[at]
    return at, entry >> U64(32)


@kernel
def _look_up(index: _Index, slots: Slots, ids: Slots, unknown: Slots) -> int:
    missed = 0
    for i in range(len(slots)):
        later = slots[U64(min(i + _PREFETCH, len(slots) - 1))]
        if len(index.direct):
            prefetch(index.direct, later)
            slot_id = U64(index.direct[slots[i]] if slots[i] < len(index.direct) else 0)
        else:
            prefetch(index.table, _home(index, later))
            slot_id = _find(index, slots[i])[1]
        ids[i] = slot_id
        if not slot_id:
            unknown[U64(missed)] = i
            missed += 1
    return missed


@kernel
def _add(index: _Index, known: Slots, size: int, slots: Slots, ids: Slots, unknown: Slots) -> tuple[int, int]:
    """Inserts unknown slots until `known` is full. Returns how many it handled, and the new size."""
    for i in range(len(unknown)):
        if size == len(known):
            return i, size
        slot, later = slots[unknown[i]], slots[unknown[U64(min(i + _PREFETCH_NEW, len(unknown) - 1))]]
        if len(index.direct):
            prefetch(index.direct, later)
            at = U64(slot & U32(len(index.direct) - 1))
            slot_id = U64(index.direct[at])
        else:
            prefetch(index.table, _home(index, later))
            at, slot_id = _find(index, slot)
        if not slot_id:
            slot_id, known[size] = U64(size), slot
            size += 1
            if len(index.direct):
                index.direct[at] = slot_id
            else:
                index.table[at] = slot_id << U64(32) | U64(slot)
        ids[unknown[i]] = slot_id
    return len(unknown), size
