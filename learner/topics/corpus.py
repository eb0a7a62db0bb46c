"""A worker's documents, in the words that all workers have agreed to keep."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from terafit.learner.collectives import total
from terafit.learner.communicator import Communicator
from terafit.learner.data.block import Slots
from terafit.learner.data.sampling import draws
from terafit.learner.data.shard import Record, Shard
from terafit.learner.threads import in_lanes
from terafit.learner.topics.documents import Documents, Places
from terafit.learner.topics.pruning import Words, choose_words
from terafit.learner.topics.settings import LdaSettings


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


@dataclass(frozen=True)
class Corpus:
    words: Words
    learnt: Selection
    held_out: Selection
    own_documents: int
    own_tokens: float
    documents: int
    """Like the figures below, of all ranks' learnt rows."""
    weight: float
    obstacle: str
    """Why these documents cannot be sampled word by word, if they cannot."""

    @classmethod
    def gather(
        cls,
        communicator: Communicator,
        shard: Shard,
        records: Callable[[bool], list[Record]],
        spell: Callable[[Slots], list[str]],
        settings: LdaSettings,
        name: str,
        text: bool,
    ) -> "Corpus":
        """`records` gives those that are held out, or the others. `spell` gives the words of slots."""
        size, edge = shard.vocabulary.size, 1 - settings.holdout
        every = Selection(
            shard, records(False), np.arange(size, dtype=np.int32), size, settings.seed, (0, edge)
        )
        census = _Census(size)
        in_lanes(every.records, shard.threads, lambda record, _: census.add(every.read(record)))
        documents, weight, weighted, fractional = total(communicator, *census.sums)
        spelt = spell(shard.vocabulary.slots)
        words, own = choose_words(
            communicator, spelt, census.documents[1:], census.tokens[1:], int(documents), settings, name, text
        )
        learnt = replace(every, word_of=np.append(-1, own).astype(np.int32), words=len(words.keys))
        held_out = replace(learnt, draws=(edge, 1))
        if not settings.holdout:
            held_out = replace(learnt, records=records(True))
        obstacles = {
            "some counts are not whole numbers": fractional,
            "some rows have weights": weighted,
            "a word occurs 2^31 times or more": words.tokens.max() >= 2**31,
        }
        obstacle = next((text for text, holds in obstacles.items() if holds), "")
        tokens = float(census.tokens[1:][own >= 0].sum())
        return cls(words, learnt, held_out, int(census.sums[0]), tokens, int(documents), weight, obstacle)


class _Census:
    """Each word's documents and occurrences; and of all documents, their number, weight and oddities."""

    def __init__(self, words: int) -> None:
        self.documents, self.tokens, self.sums = (
            np.zeros(words, np.int64),
            np.zeros(words, np.int64),
            np.zeros(4),
        )
        self._lock = threading.Lock()

    def add(self, stream: Iterator[Documents]) -> None:
        for documents in stream:
            words, whole = documents.words.astype(np.intp), np.ceil(documents.counts).astype(np.int64)
            weights = documents.weights
            sums = documents.size, weights.sum(), (weights != 1).any(), (whole != documents.counts).any()
            with self._lock:
                np.add.at(self.documents, words, 1)
                np.add.at(self.tokens, words, whole)
                self.sums += sums
