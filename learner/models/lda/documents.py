"""Documents as bags of words, and ways to regroup a stream of them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Rows, Slots
from terafit.learner.runtime.arrays import Float32s, Floats, Indices, Int32s, Mask
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.intrinsics import U64


class Documents(NamedTuple):
    """Laid out as `Rows`. A document lists a word once."""

    starts: Indices
    words: Slots
    counts: Float32s
    weights: Floats
    rows: Indices
    """Each one's place in the whole input."""

    @classmethod
    def of(cls, rows: Rows, word_of: Int32s, words: int, first_row: int = 0) -> "Documents":
        """`word_of` gives each slot's word, or -1 to leave it out."""
        starts, size = np.empty_like(rows.starts), len(rows.slots)
        found, counts = np.empty(size, np.uint32), np.empty(size, np.float32)
        _bag(rows.starts, rows.slots, rows.values, word_of, np.zeros(words, np.int32), starts, found, counts)
        places = np.arange(first_row, first_row + len(rows.weights))
        return cls(starts, found[: starts[-1]], counts[: starts[-1]], rows.weights, places)

    @classmethod
    def joined(cls, parts: list["Documents"]) -> "Documents":
        if len(parts) == 1:
            return parts[0]
        starts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum()
        return cls(starts, *map(np.concatenate, zip(*(part[1:] for part in parts), strict=True)))

    @property
    def size(self) -> int:
        return len(self.rows)

    def lengths(self) -> Floats:
        return np.diff(np.append(0, self.counts.cumsum(dtype=np.float64))[self.starts])

    def part(self, first: int, last: int) -> "Documents":
        starts, span = self.starts[first : last + 1], slice(self.starts[first], self.starts[last])
        headers = self.weights[first:last], self.rows[first:last]
        return Documents(starts - starts[0], self.words[span], self.counts[span], *headers)

    def taken(self, which: Indices) -> "Documents":
        sizes = np.diff(self.starts)[which]
        starts = np.append(0, sizes.cumsum())
        entries = np.repeat(self.starts[which] - starts[:-1], sizes) + np.arange(starts[-1])
        return Documents(
            starts, self.words[entries], self.counts[entries], self.weights[which], self.rows[which]
        )

    def where(self, kept: Mask) -> "Documents":
        return self if kept.all() else self.taken(np.flatnonzero(kept))


def regrouped(
    stream: Iterable[Documents], measure: Callable[[Documents], NDArray[Any]], size: float
) -> Iterator[Documents]:
    """The same documents, cut wherever their running measure has passed a multiple of `size`."""
    held: list[Documents] = []
    done = current = 0
    for documents in (documents for documents in stream if documents.size):
        amounts = measure(documents)
        groups = (done + amounts.cumsum() - amounts) // size
        done += amounts.sum()
        for first, last in pairwise([0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), documents.size]):
            if held and groups[first] != current:
                yield Documents.joined(held)
                held = []
            held.append(documents.part(first, last))
            current = groups[first]
    if held:
        yield Documents.joined(held)


def shares_of_work(starts: Indices, count: int) -> list[tuple[int, int]]:
    """Up to `count` ranges of documents, with about as many entries each."""
    edges = starts.searchsorted(np.arange(count) * starts[-1] // count).tolist()
    return [(first, last) for first, last in pairwise([*edges, len(starts) - 1]) if first < last]


def even_ranges(length: int, count: int) -> list[tuple[int, int]]:
    return list(pairwise(length * i // count for i in range(count + 1)))


@kernel
def _bag(
    starts: Indices,
    slots: Slots,
    values: Floats,
    word_of: Int32s,
    entry_of: Int32s,
    new_starts: Indices,
    words: Slots,
    counts: Float32s,
) -> None:
    """`entry_of` holds each word's latest entry, counted from 1."""
    new_starts[0] = used = 0
    for row in range(len(starts) - 1):
        for i in range(U64(starts[row]), U64(starts[row + 1])):
            word = word_of[slots[i]]
            if word < 0:
                continue
            if entry_of[U64(word)] > new_starts[row]:
                counts[U64(entry_of[U64(word)] - 1)] += values[i]
            else:
                words[U64(used)], counts[U64(used)] = word, values[i]
                used += 1
                entry_of[U64(word)] = used
        new_starts[row + 1] = used
