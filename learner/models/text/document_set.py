"""A shard's rows read as documents, and the counts of their words."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from terafit.learner.dataset.holdout import Fold
from terafit.learner.dataset.sampling import uniform_draws
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.sparse import Csr
from terafit.learner.dataset.store import Chunk
from terafit.learner.models.text.documents import Documents
from terafit.learner.runtime.arrays import Indices, Int32s
from terafit.learner.runtime.compiled import kernel
from terafit.learner.runtime.parallel import parallel_for


@dataclass(frozen=True)
class DocumentSet:
    """The rows of some chunks that are in a fold and have a weight above 0, as documents."""

    shard: Shard
    chunks: list[Chunk]
    word_of: Int32s
    """The word index of each index in the shard's vocabulary, or -1 where the word is left out."""
    n_words: int
    fold: Fold = field(default_factory=Fold)

    def read(self, chunk: Chunk) -> Iterator[Documents]:
        first_row = chunk.first_row
        for rows in self.shard.read(chunk):
            documents = Documents.of(rows, self.word_of, self.n_words, first_row)
            yield documents.filter((documents.weights > 0) & self.fold.mask(documents.row_ids))
            first_row += documents.size

    def stream(self, shuffle_seed: int | None = None) -> Iterator[Documents]:
        """Yields all documents. Given a seed, it takes the chunks in random order."""
        chunks = self.chunks
        if shuffle_seed is not None:
            draws = uniform_draws(np.array([chunk.first_row for chunk in chunks], np.int64), shuffle_seed)
            chunks = [chunks[index] for index in draws.argsort()]
        return (documents for chunk in chunks for documents in self.read(chunk))

    def cooccurrences(self) -> Indices:
        """Returns how often each two words occur in one document, shape (words, words), with a diagonal of 0."""
        pairs = np.zeros((self.shard.threads, self.n_words, self.n_words), np.int64)

        def add(chunk: Chunk, thread: int) -> None:
            for documents in self.read(chunk):
                _add_pairs(documents.bags, pairs[thread])

        parallel_for(self.chunks, len(pairs), add)
        one_way: Indices = pairs.sum(axis=0)
        return one_way + one_way.T


class WordCounts:
    """Each word's document frequency and occurrences in one rank's documents, and some totals of those documents."""

    def __init__(self, documents: DocumentSet) -> None:
        self.document_frequency, self.occurrences = np.zeros((2, documents.n_words), np.int64)
        self.n_documents = self.n_nonempty = 0
        self.weight = self.squared_weight = 0.0
        self.has_fractions = False
        self._lock = threading.Lock()
        parallel_for(
            documents.chunks, documents.shard.threads, lambda chunk, _: self._add(documents.read(chunk))
        )

    def _add(self, stream: Iterator[Documents]) -> None:
        for bags, weights, _ in stream:
            words, counts = bags.indices.astype(np.intp), np.ceil(bags.values).astype(np.int64)
            has_fractions = bool((counts != bags.values).any())
            with self._lock:
                np.add.at(self.document_frequency, words, 1)
                np.add.at(self.occurrences, words, counts)
                self.n_documents += len(weights)
                self.n_nonempty += int(np.count_nonzero(np.diff(bags.starts)))
                self.weight += weights.sum()
                self.squared_weight += np.square(weights).sum()
                self.has_fractions |= has_fractions


@kernel
def _add_pairs(bags: Csr, pairs: Indices) -> None:
    starts, words, counts = bags
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            for j in range(starts[row], i):
                pairs[words[i], words[j]] += math.ceil(counts[i]) * math.ceil(counts[j])
