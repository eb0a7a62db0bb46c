"""A shard's rows as documents, and the counts of their words."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from terafit.learner.compiled import kernel
from terafit.learner.data.block import Positions
from terafit.learner.data.sampling import draws
from terafit.learner.data.shard import Record, Shard
from terafit.learner.threads import in_lanes
from terafit.learner.topics.documents import Documents, Places


@dataclass(frozen=True)
class Selection:
    """Some of a shard's rows. Those of weight 0 are never among them."""

    shard: Shard
    records: list[Record]
    word_of: Places
    """For each of the shard's numbers; -1 where the word is left out."""
    words: int
    seed: int
    draws: tuple[float, float]
    """The range in which a row's draw must lie."""

    def read(self, record: Record) -> Iterator[Documents]:
        first_row, (low, high) = record.first_row, self.draws
        for rows in self.shard.read(record):
            documents = Documents.of(rows, self.word_of, self.words, first_row)
            drawn = draws(documents.rows, self.seed)
            yield documents.where((documents.weights > 0) & (low <= drawn) & (drawn < high))
            first_row += documents.size

    def stream(self, shuffle: int | None = None) -> Iterator[Documents]:
        """With a seed to `shuffle` by, the records come in random order."""
        records = self.records
        if shuffle is not None:
            order = draws(np.array([record.first_row for record in records], np.int64), shuffle).argsort()
            records = [records[place] for place in order]
        return (documents for record in records for documents in self.read(record))

    def pair_counts(self) -> Positions:
        """For a few words, how often each pair of them occurs in the same document. The diagonal is 0."""
        pairs = np.zeros((self.shard.threads, self.words, self.words), np.int64)

        def add(record: Record, lane: int) -> None:
            for documents in self.read(record):
                _add_pairs(documents, pairs[lane])

        in_lanes(self.records, len(pairs), add)
        once: Positions = pairs.sum(axis=0)
        return once + once.T


class WordCounts:
    """Each word's documents and occurrences; and sums over all documents: number, weight, its square, fractions."""

    def __init__(self, selection: Selection) -> None:
        self.documents, self.tokens = np.zeros((2, selection.words), np.int64)
        self.sums, self._lock = np.zeros(4), threading.Lock()
        self.with_words = 0
        """How many documents have any word."""
        in_lanes(
            selection.records, selection.shard.threads, lambda record, _: self._add(selection.read(record))
        )

    def _add(self, stream: Iterator[Documents]) -> None:
        for documents in stream:
            words, whole = documents.words.astype(np.intp), np.ceil(documents.counts).astype(np.int64)
            weights = documents.weights
            sums = documents.size, weights.sum(), np.square(weights).sum(), (whole != documents.counts).any()
            with self._lock:
                np.add.at(self.documents, words, 1)
                np.add.at(self.tokens, words, whole)
                self.sums += sums
                self.with_words += int(np.count_nonzero(np.diff(documents.starts)))


@kernel
def _add_pairs(documents: Documents, pairs: Positions) -> None:
    starts, words, counts = documents.starts, documents.words, documents.counts
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            for j in range(starts[row], i):
                pairs[words[i], words[j]] += math.ceil(counts[i]) * math.ceil(counts[j])
