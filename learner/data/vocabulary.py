"""Dense numbers for the slots in use, so that memory follows the model and not the hash table.

Numbers go out in order of first sight, which packs the frequent slots together in the processor's cache.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Slots
from terafit.learner.runtime.communicator import ArrayT
from terafit.learner.runtime.compiled import inline, kernel
from terafit.learner.runtime.intrinsics import U32, U64, prefetch


class _Index(NamedTuple):
    """Of the two tables, one is empty."""

    direct: Slots
    """The number of every slot that there can be."""
    table: NDArray[np.uint64]
    """Open addressing, at most half full. An entry holds a number above a slot, or is 0."""
    shift: Any
    """A slot's home there is `slot * _FIBONACCI >> shift`."""


_FIBONACCI = 0x9E3779B97F4A7C15
"""Scatters slots that are not random, such as LIBSVM's."""
_AHEAD = 384
_AHEAD_OF_NEW = 48
"""Nearly every new slot misses the cache; few of the others do."""


class Vocabulary:
    """Numbers start at 1: 0 stands for an unknown slot, and leaves a place for the intercept.

    Any thread may `look_up` while one thread adds: an entry is written at one stroke and never moves.
    """

    def __init__(self, slots: Slots | None = None, *, hash_bits: int = 32) -> None:
        """All slots that are added fit `hash_bits`. A place for each of those is soon the smaller table."""
        self.size, self._hash_bits = 1, hash_bits
        self._slots: Slots = np.zeros(1, np.uint32)
        self._make_room(2048 if slots is None else len(slots) + 2)
        if slots is not None:
            self.extend(np.array(slots))

    @classmethod
    def closed(cls, slots: Slots) -> "Vocabulary":
        """Of these slots, to which none will be added."""
        return cls(slots, hash_bits=int(slots.max(initial=1)).bit_length())

    @property
    def slots(self) -> Slots:
        """The slots of the numbers 1, 2, ..."""
        return self._slots[1 : self.size]

    def look_up(self, slots: Slots) -> tuple[Slots, Slots]:
        """Each slot's number, and the positions of the unknown ones."""
        numbers, unknown = np.empty_like(slots), np.empty_like(slots)
        return numbers, unknown[: _look_up(self._index, slots, numbers, unknown)]

    def extend(self, slots: Slots) -> None:
        self.add(slots, np.empty_like(slots), np.arange(len(slots), dtype=np.uint32))

    def add(self, slots: Slots, numbers: Slots, unknown: Slots) -> None:
        """Completes the result of a `look_up`, giving out new numbers."""
        while len(unknown):
            if self.size == len(self._slots):
                # Small tables grow in long strides, since each stride enters every slot again.
                self._make_room(max(2 * self.size, min(16 * self.size, 1 << 22)))
            done, self.size = _add(self._index, self._slots, self.size, slots, numbers, unknown)
            unknown = unknown[done:]

    def _make_room(self, count: int) -> None:
        known, bits = self.slots, (count - 1).bit_length() + 1
        direct = bits + 1 >= self._hash_bits
        sizes = (1 << self._hash_bits, 0) if direct else (0, 1 << bits)
        index = _Index(np.zeros(sizes[0], np.uint32), np.zeros(sizes[1], np.uint64), U64(64 - bits))
        self._slots = np.zeros(sizes[0] + 2 if direct else sizes[1] // 2, np.uint32)
        _add(index, self._slots, 1, known, np.empty_like(known), np.arange(len(known), dtype=np.uint32))
        self._index = index


def relocated(table: ArrayT, slots: Slots, new_slots: Slots) -> ArrayT:
    """A table with a first row and then one for each of `slots`, rearranged for others. New rows are 0."""
    numbers, unknown = Vocabulary.closed(slots).look_up(np.array(new_slots))
    result = table.take(np.concatenate([[0], numbers]), axis=0)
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
def _look_up(index: _Index, slots: Slots, numbers: Slots, unknown: Slots) -> int:
    missed = 0
    for i in range(len(slots)):
        later = slots[U64(min(i + _AHEAD, len(slots) - 1))]
        if len(index.direct):
            prefetch(index.direct, later)
            number = U64(index.direct[slots[i]] if slots[i] < len(index.direct) else 0)
        else:
            prefetch(index.table, _home(index, later))
            number = _find(index, slots[i])[1]
        numbers[i] = number
        if not number:
            unknown[U64(missed)] = i
            missed += 1
    return missed


@kernel
def _add(
    index: _Index, known: Slots, size: int, slots: Slots, numbers: Slots, unknown: Slots
) -> tuple[int, int]:
    """Returns how many it dealt with before `known` filled up, and the new size."""
    for i in range(len(unknown)):
        if size == len(known):
            return i, size
        slot, later = slots[unknown[i]], slots[unknown[U64(min(i + _AHEAD_OF_NEW, len(unknown) - 1))]]
        if len(index.direct):
            prefetch(index.direct, later)
            at = U64(slot & U32(len(index.direct) - 1))
            number = U64(index.direct[at])
        else:
            prefetch(index.table, _home(index, later))
            at, number = _find(index, slot)
        if not number:
            number, known[size] = U64(size), slot
            size += 1
            if len(index.direct):
                index.direct[at] = number
            else:
                index.table[at] = number << U64(32) | U64(slot)
        numbers[unknown[i]] = number
    return len(unknown), size
