"""A shard's rows as documents, and the counts of their words."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.lda.documents import Documents
from terafit.learner.runtime.arrays import Indices, Int32s
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.parallel import parallel_for


@dataclass(frozen=True)
class Selection:
    """Some of a shard's rows. Those of weight 0 are never among them."""

    shard: Shard
    chunks: list[Chunk]
    word_of: Int32s
    """For each of the shard's numbers; -1 where the word is left out."""
    words: int
    seed: int
    draws: tuple[float, float]
    """The range in which a row's draw must lie."""

    def read(self, chunk: Chunk) -> Iterator[Documents]:
        first_row, (low, high) = chunk.first_row, self.draws
        for rows in self.shard.read(chunk):
            documents = Documents.of(rows, self.word_of, self.words, first_row)
            drawn = uniform_draws(documents.rows, self.seed)
            yield documents.where((documents.weights > 0) & (low <= drawn) & (drawn < high))
            first_row += documents.size

    def stream(self, shuffle: int | None = None) -> Iterator[Documents]:
        """With a seed to `shuffle` by, the records come in random order."""
        chunks = self.chunks
        if shuffle is not None:
            order = uniform_draws(
                np.array([chunk.first_row for chunk in chunks], np.int64), shuffle
            ).argsort()
            chunks = [chunks[place] for place in order]
        return (documents for chunk in chunks for documents in self.read(chunk))

    def pair_counts(self) -> Indices:
        """For a few words, how often each pair of them occurs in the same document. The diagonal is 0."""
        pairs = np.zeros((self.shard.threads, self.words, self.words), np.int64)

        def add(chunk: Chunk, lane: int) -> None:
            for documents in self.read(chunk):
                _add_pairs(documents, pairs[lane])

        parallel_for(self.chunks, len(pairs), add)
        once: Indices = pairs.sum(axis=0)
        return once + once.T


class WordCounts:
    """Each word's documents and occurrences; and sums over all documents: number, weight, its square, fractions."""

    def __init__(self, selection: Selection) -> None:
        self.documents, self.tokens = np.zeros((2, selection.words), np.int64)
        self.sums, self._lock = np.zeros(4), threading.Lock()
        self.with_words = 0
        """How many documents have any word."""
        parallel_for(
            selection.chunks, selection.shard.threads, lambda chunk, _: self._add(selection.read(chunk))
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
def _add_pairs(documents: Documents, pairs: Indices) -> None:
    starts, words, counts = documents.starts, documents.words, documents.counts
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            for j in range(starts[row], i):
                pairs[words[i], words[j]] += math.ceil(counts[i]) * math.ceil(counts[j])
