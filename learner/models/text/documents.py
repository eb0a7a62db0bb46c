"""Documents as bags of words, and the regrouping of a stream of them into batches."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from terafit.learner.data.block import Rows
from terafit.learner.dataset.sparse import Csr, RowIndex
from terafit.learner.runtime.arrays import Array, Floats, Indices, Int32s, Mask
from terafit.learner.runtime.compiled import U64, kernel


class Documents(NamedTuple):
    """A batch of documents with their weights and row ids."""

    bags: Csr
    """The float32 counts of documents by words. A document lists each of its words once."""
    weights: Floats
    row_ids: Indices

    @classmethod
    def of(cls, rows: Rows, word_of: Int32s, n_words: int, first_row: int = 0) -> "Documents":
        """Counts the rows' words. `word_of` gives each slot's word index, or -1 to leave the slot out."""
        starts, size = np.empty_like(rows.starts), len(rows.slots)
        words, counts = np.empty(size, np.uint32), np.empty(size, np.float32)
        _count_words(Csr.of(rows), word_of, np.zeros(n_words, np.int32), Csr(starts, words, counts))
        row_ids = np.arange(first_row, first_row + len(rows.weights))
        return cls(Csr(starts, words[: starts[-1]], counts[: starts[-1]]), rows.weights, row_ids)

    @classmethod
    def concatenate(cls, parts: list["Documents"]) -> "Documents":
        if len(parts) == 1:
            return parts[0]
        bags, weights, row_ids = zip(*parts, strict=True)
        return cls(Csr.concatenate(bags), np.concatenate(weights), np.concatenate(row_ids))

    @property
    def size(self) -> int:
        return len(self.row_ids)

    def lengths(self) -> Floats:
        """Returns the sum of each document's counts."""
        return np.diff(np.append(0, self.bags.values.cumsum(dtype=np.float64))[self.bags.starts])

    def take(self, rows: RowIndex) -> "Documents":
        return Documents(self.bags.take(rows), self.weights[rows], self.row_ids[rows])

    def filter(self, kept: Mask) -> "Documents":
        """Returns the kept documents, without a copy if that is all of them."""
        return self if kept.all() else self.take(kept)


def regroup(
    stream: Iterable[Documents], measure: Callable[[Documents], Array], size: float
) -> Iterator[Documents]:
    """Yields the same documents in new batches, in each of which their `measure` adds up to about `size`."""
    pending: list[Documents] = []
    total = current = 0
    for documents in (documents for documents in stream if documents.size):
        amounts = measure(documents)
        groups = (total + amounts.cumsum() - amounts) // size
        total += amounts.sum()
        for first, last in pairwise([0, *(np.flatnonzero(np.diff(groups)) + 1).tolist(), documents.size]):
            if pending and groups[first] != current:
                yield Documents.concatenate(pending)
                pending = []
            pending.append(documents.take(slice(first, last)))
            current = groups[first]
    if pending:
        yield Documents.concatenate(pending)


def balanced_ranges(starts: Indices, count: int) -> list[tuple[int, int]]:
    """Splits the documents into up to `count` ranges that have about as many entries each."""
    edges = starts.searchsorted(np.arange(count) * starts[-1] // count).tolist()
    return [(first, last) for first, last in pairwise([*edges, len(starts) - 1]) if first < last]


def even_ranges(length: int, count: int) -> list[tuple[int, int]]:
    """Splits `range(length)` into `count` ranges of about equal length."""
    return list(pairwise(length * i // count for i in range(count + 1)))


@kernel
def _count_words(rows: Csr, word_of: Int32s, entry_of: Int32s, bags: Csr) -> None:
    """Fills `bags`, merging repeated words. `entry_of` is scratch for each word's latest entry, counted from 1."""
    starts, words, counts = bags
    starts[0] = used = 0
    for row in range(len(starts) - 1):
        for i in range(U64(rows.starts[row]), U64(rows.starts[row + 1])):
            word = word_of[rows.indices[i]]
            if word < 0:
                continue
            if entry_of[U64(word)] > starts[row]:
                counts[U64(entry_of[U64(word)] - 1)] += rows.values[i]
            else:
                words[U64(used)], counts[U64(used)] = word, rows.values[i]
                used += 1
                entry_of[U64(word)] = used
        starts[row + 1] = used
