"""Leaving stop words and rare or common words out of clustered text, by the rules of topic models."""

import threading
from collections.abc import Callable

import mmh3
import numpy as np

from terafit.learner.data.block import Slots
from terafit.learner.data.features import Features
from terafit.learner.data.tables.columns import Column
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.store import Chunk
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.errors import DataError
from terafit.learner.models.lda.pruning import choose_words, nothing_left
from terafit.learner.models.lda.selection import Selection, WordCounts
from terafit.learner.models.lda.settings import PRUNING_OPTIONS, PruningSettings
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator

_MOST_EMPTIED = 0.2
"""Of the documents that have words. Beyond this share, the default pruning would cost more than it gains."""


class Spellings:
    """The word of each slot of text, recorded from any thread as rows are parsed."""

    def __init__(self, features: Features) -> None:
        self.words: dict[int, str] = {}
        self._features, self._lock = features, threading.Lock()
        self._seen: dict[str, set[bytes]] = {}

    def __call__(self, column: Column, words: list[bytes]) -> None:
        seed, mask = column.seed(self._features), self._features.mask
        with self._lock:
            seen = self._seen.setdefault(column.name, set())
            for new in set(words) - seen:
                seen.add(new)
                slot, word = mmh3.hash(new, seed, False) & mask, new.decode()
                self.words[slot] = min(
                    word, self.words.get(slot, word)
                )  # Timing must not decide a shared slot.


def kept_slots(
    communicator: Communicator,
    shard: Shard,
    chunks: list[Chunk],
    spellings: Spellings,
    settings: PruningSettings,
    name: str,
    note: Callable[[str], None],
) -> Slots | None:
    """A collective. The ascending slots of the words that are kept and of all other features; None for all slots."""
    slots, numbers = shard.vocabulary.slots, dict[str, int]()
    spelt = map(spellings.words.get, slots.tolist())
    word_of = np.array(
        [-1, *(numbers.setdefault(word, len(numbers)) if word else -1 for word in spelt)], np.int32
    )
    every = Selection(shard, chunks, word_of, len(numbers), settings.seed, (0, 1))
    counts = WordCounts(every)
    words, kept = choose_words(communicator, every, list(numbers), counts, settings, text=True)
    documents, before, after = allreduce_scalars(
        communicator, counts.sums[0], counts.with_words, WordCounts(kept).with_words
    )
    if all(getattr(settings, option) == getattr(PruningSettings, option) for option in PRUNING_OPTIONS):
        if after < (1 - _MOST_EMPTIED) * before:
            note(f"keeping every word, since pruning would leave {int(before - after):,} documents with none")
            return None
    elif before and not after:
        raise DataError(f"{name}: {nothing_left(settings, int(documents))}")
    words.report(settings, note)
    return np.sort(SlotUnion(communicator, slots[(word_of[1:] < 0) | (kept.word_of[1:] >= 0)]).slots)
