"""Leaving stop words, rare words and common words out of clustered text."""

import threading

import mmh3
import numpy as np

from terafit.learner.data.features.options import Features
from terafit.learner.data.schema.columns import Column
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.union import SlotUnion
from terafit.learner.errors import DataError
from terafit.learner.models.text.document_set import DocumentSet, WordCounts
from terafit.learner.models.text.pruning import no_words_message, prune_words
from terafit.learner.models.text.settings import PRUNING_OPTIONS, PruningSettings
from terafit.learner.runtime.arrays import Slots
from terafit.learner.runtime.communicator import Communicator, allreduce_scalars

_MAX_EMPTIED_SHARE = 0.2
"""The default pruning is skipped if it would empty more than this share of the documents that have words."""


class WordRecorder:
    """Records the word of each slot of text, from any thread, as rows are parsed."""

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
                # Where words collide, timing must not decide which is kept.
                self.words[slot] = min(word, self.words.get(slot, word))


def prune_slots(
    communicator: Communicator, shard: Shard, recorder: WordRecorder, settings: PruningSettings, name: str
) -> Slots | None:
    """A collective that returns the ascending slots of the kept words and other features, or None to keep all."""
    slots, indices, note = shard.vocabulary.slots, dict[str, int](), shard.context.on_note
    recorded = [None, *map(recorder.words.get, slots.tolist())]
    word_of = np.array([indices.setdefault(w, len(indices)) if w else -1 for w in recorded], np.int32)
    all_words = DocumentSet(shard, shard.chunks(held_out=False), word_of, len(indices))
    counts = WordCounts(all_words)
    words, kept = prune_words(communicator, all_words, list(indices), counts, settings, text=True)
    local = counts.n_documents, counts.n_nonempty, WordCounts(kept).n_nonempty
    documents, before, after = allreduce_scalars(communicator, *local)
    if all(getattr(settings, option) == getattr(PruningSettings, option) for option in PRUNING_OPTIONS):
        if after < (1 - _MAX_EMPTIED_SHARE) * before:
            note(f"keeping every word, since pruning would leave {int(before - after):,} documents with none")
            return None
    elif before and not after:
        raise DataError(f"{name}: {no_words_message(settings, int(documents))}")
    words.report(settings, note)
    return np.sort(SlotUnion(communicator, slots[(word_of[1:] < 0) | (kept.word_of[1:] >= 0)]).slots)
