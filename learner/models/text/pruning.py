"""Choosing a model's vocabulary: all workers' words, less the rare ones, the very common ones and stop words."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from terafit.learner.data.schema.names import listed
from terafit.learner.data.tables.unicode_words import normalise
from terafit.learner.models.text.document_set import DocumentSet, WordCounts
from terafit.learner.models.text.settings import PruningSettings
from terafit.learner.models.text.stop_words import find_stop_words
from terafit.learner.runtime.arrays import Indices, Mask
from terafit.learner.runtime.communicator import Communicator, allgather_json, allreduce_scalars


class KeptWords(NamedTuple):
    """The vocabulary after pruning, and the common words that were left out of it."""

    keys: list[str]
    """The words as the input has them, sorted."""
    names: list[str] | None
    """The words that the keys stand for, where those are indices into `--vocabulary`."""
    occurrences: Indices
    too_common: list[str]
    """The words that `--max-df` left out, the commonest first."""
    stop_words: list[str]
    """The other words that were detected as stop words, the commonest first."""

    def report(self, settings: PruningSettings, note: Callable[[str], None]) -> None:
        if self.too_common:
            note(f"left out, as in over {settings.max_df:.0%} of the documents: {listed(self.too_common)}")
        if self.stop_words:
            note(f"left out as stop words, unless --stop-words lists others: {listed(self.stop_words)}")


def prune_words(
    communicator: Communicator,
    documents: DocumentSet,
    local_words: list[str],
    counts: WordCounts,
    settings: PruningSettings,
    text: bool,
    name_of: Callable[[str], str] | None = None,
) -> tuple[KeptWords, DocumentSet]:
    """Prunes the vocabulary, and returns it with the documents restricted to it. All ranks must call it together.

    `local_words` are the words of `documents`, by index. `text` says whether they were split from raw text, which
    has stop words. `name_of` gives the word that each stands for, if they are indices.
    """
    n_documents = allreduce_scalars(communicator, counts.n_documents)[0]
    candidates = _may_be_frequent(communicator, local_words, counts.document_frequency, settings.min_df)
    keys = _union(communicator, offered := list(compress(local_words, candidates)))
    index_of = {key: index for index, key in enumerate(keys)}
    indices = np.array([index_of[key] for key in offered], np.int64)
    totals = np.zeros((2, len(keys)), np.int64)
    totals[:, indices] = counts.document_frequency[candidates], counts.occurrences[candidates]
    frequency, occurrences = communicator.allreduce(totals)

    def restrict(kept: Indices) -> DocumentSet:
        of_key, of_local = np.full(len(keys), -1, np.int32), np.full(len(local_words) + 1, -1, np.int32)
        of_key[kept] = np.arange(len(kept))
        of_local[:-1][candidates] = of_key[indices]
        return replace(documents, word_of=of_local[documents.word_of], n_words=len(kept))

    def cooccurrences(some: Indices) -> Indices:
        return communicator.allreduce(restrict(some).cooccurrences())

    names = list(map(name_of, keys)) if name_of else keys
    frequent, common = frequency >= settings.min_df, frequency > settings.max_df * n_documents
    wanted = frequent & ~common & ~_are_listed_stop_words(names, settings)
    stopped = np.zeros(len(keys), bool)
    if text and settings.stop_words is None and settings.max_df < 1:
        found = wanted & find_stop_words(names, occurrences * frequent, common, n_documents, cooccurrences)
        stopped = found if (wanted & ~found).any() else stopped
    wanted &= ~stopped
    ranking = np.argsort(-frequency, kind="stable")
    kept = np.sort(ranking[wanted[ranking]][: settings.max_words])
    words = KeptWords(
        [keys[index] for index in kept.tolist()],
        [names[index] for index in kept.tolist()] if name_of else None,
        occurrences[kept],
        *([names[index] for index in ranking[gone[ranking]].tolist()] for gone in (common, stopped)),
    )
    return words, restrict(kept)


def no_words_message(settings: PruningSettings, n_documents: int) -> str:
    return (
        f"no word is left, since none is in at least {settings.min_df:,} and at most "
        f"{settings.max_df:.0%} of the {n_documents:,} documents: see --min-df and --max-df"
    )


def _may_be_frequent(communicator: Communicator, words: list[str], frequency: Indices, min_df: int) -> Mask:
    """Marks the words that may reach `min_df` over all ranks, so that the many rare ones need not be sent.

    The bound is a count-min sketch with one hash. Its threshold is capped where float32 sums are still exact.
    """
    if communicator.size == 1 or min_df == 1:
        return frequency >= min_df
    size = min(4 * int(allreduce_scalars(communicator, len(words))[0]) + 1, 1 << 25)
    buckets = np.array([zlib.crc32(word.encode()) for word in words], np.int64) % size
    bounds = communicator.allreduce(np.bincount(buckets, frequency, size).astype(np.float32))
    return np.array((bounds[buckets] >= min(min_df, 1 << 20)) & (frequency > 0))


def _union(communicator: Communicator, words: list[str]) -> list[str]:
    """Returns all ranks' words, sorted. They share most, so rank 0 sends first and the others add what it lacks."""
    if communicator.size == 1:
        return sorted(words)
    known = set(allgather_json(communicator, [] if communicator.rank else words)[0])
    return sorted(known.union(*allgather_json(communicator, [word for word in words if word not in known])))


def _are_listed_stop_words(names: list[str], settings: PruningSettings) -> Mask:
    """Marks the words of `--stop-words`, as they are written there or as the tokeniser would normalise them."""
    given = set(settings.stop_words or ())
    given |= set(map(normalise, given))
    return np.array([name in given for name in names], bool)
