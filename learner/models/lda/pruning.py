"""The words of a model: those of all workers, less the rare ones, the very common ones and any stop words."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple, cast

import numpy as np

from terafit.learner.data.tables.columns import listed
from terafit.learner.data.tables.scripts import normalised
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.lda.selection import Selection, WordCounts
from terafit.learner.models.lda.settings import LdaSettings, PruningSettings
from terafit.learner.models.lda.stop_words import function_words
from terafit.learner.runtime.arrays import Indices, Mask
from terafit.learner.runtime.collectives import allgather_json, allreduce_scalars
from terafit.learner.runtime.communicator import Communicator


class Words(NamedTuple):
    keys: list[str]
    """As the input spells them, sorted."""
    names: list[str] | None
    """Where the keys are indices into a vocabulary: the words that they stand for."""
    tokens: Indices
    """How often each occurs."""
    too_common: list[str]
    """The words that --max-df left out, the commonest first."""
    stopped: list[str]
    """Likewise, the others that were taken for stop words."""

    def report(self, settings: PruningSettings, note: Callable[[str], None]) -> None:
        if self.too_common:
            note(f"left out, as in over {settings.max_df:.0%} of the documents: {listed(self.too_common)}")
        if self.stopped:
            note(f"left out as stop words, unless --stop-words lists others: {listed(self.stopped)}")


def choose_words(
    communicator: Communicator,
    selection: Selection,
    own: list[str],
    counts: WordCounts,
    settings: PruningSettings,
    text: bool,
) -> tuple[Words, Selection]:
    """A collective. Returns the words that are kept, and the same documents in those words.

    `own` spells the selection's words. `text` says whether they were split from raw text, which has stop words.
    """
    documents = allreduce_scalars(communicator, counts.sums[0])[0]
    named = isinstance(settings, LdaSettings) and settings.vocabulary is not None
    indices = _Indices(communicator, own, cast(LdaSettings, settings)) if named else None
    hopeful = _may_be_frequent(communicator, own, counts.documents, settings.min_df)
    keys = _union(communicator, offered := list(compress(own, hopeful)))
    place_of = {key: place for place, key in enumerate(keys)}
    places = np.array([place_of[key] for key in offered], np.int64)
    figures = np.zeros((2, len(keys)), np.int64)
    figures[:, places] = counts.documents[hopeful], counts.tokens[hopeful]
    spread, tokens = communicator.allreduce(figures)

    def narrowed(kept: Indices) -> Selection:
        number_of, own_numbers = np.full(len(keys), -1, np.int32), np.full(len(own) + 1, -1, np.int32)
        number_of[kept] = np.arange(len(kept))
        own_numbers[:-1][hopeful] = number_of[places]
        return replace(selection, word_of=own_numbers[selection.word_of], words=len(kept))

    def pair_counts(some: Indices) -> Indices:
        return communicator.allreduce(narrowed(some).pair_counts())

    names = indices.names(keys) if indices else keys
    common = spread > settings.max_df * documents
    wanted = (spread >= settings.min_df) & ~common & ~_stopped(names, settings)
    stopped = np.zeros(len(keys), bool)
    if text and settings.stop_words is None and settings.max_df < 1:
        found = wanted & function_words(
            names, tokens * (spread >= settings.min_df), common, documents, pair_counts
        )
        stopped = found if (wanted & ~found).any() else stopped
    wanted &= ~stopped
    ranking = np.argsort(-spread, kind="stable")
    kept = np.sort(ranking[wanted[ranking]][: settings.max_words])
    words = Words(
        [keys[place] for place in kept.tolist()],
        [names[place] for place in kept.tolist()] if indices else None,
        tokens[kept],
        *([names[place] for place in ranking[gone[ranking]].tolist()] for gone in (common, stopped)),
    )
    return words, narrowed(kept)


def nothing_left(settings: PruningSettings, documents: int) -> str:
    return (
        f"no word is left, since none is in at least {settings.min_df:,} and at most "
        f"{settings.max_df:.0%} of the {documents:,} documents: see --min-df and --max-df"
    )


def _may_be_frequent(communicator: Communicator, words: list[str], documents: Indices, least: int) -> Mask:
    """Most words are too rare to keep. Sums by hash bound their counts, so that few of them need be sent."""
    if communicator.size == 1 or least == 1:
        return documents >= least
    sizes = communicator.allgather(np.array([len(words)]))
    buckets = min(4 * int(np.sum(sizes)) + 1, 1 << 25)
    homes = np.array([zlib.crc32(word.encode()) for word in words], np.int64) % buckets
    bounds = communicator.allreduce(np.bincount(homes, documents, buckets).astype(np.float32))
    return np.array((bounds[homes] >= min(least, 1 << 20)) & (documents > 0))


def _union(communicator: Communicator, words: list[str]) -> list[str]:
    """Ranks have most of their words in common, so rank 0 speaks first and the others add what it lacks."""
    if communicator.size == 1:
        return sorted(words)
    known = set(allgather_json(communicator, [] if communicator.rank else words)[0])
    return sorted(known.union(*allgather_json(communicator, [word for word in words if word not in known])))


def _stopped(names: list[str], settings: PruningSettings) -> Mask:
    """A stop word also stops the form in which text is read."""
    given = set(settings.stop_words or ())
    given |= set(map(normalised, given))
    return np.array([name in given for name in names], bool)


def is_index(word: str) -> bool:
    return word.isascii() and word.isdigit() and len(word) <= 10 and int(word) < 2**32


class _Indices:
    """How the indices in use line up with --vocabulary."""

    def __init__(self, communicator: Communicator, own: list[str], settings: LdaSettings) -> None:
        assert settings.vocabulary is not None
        self._vocabulary, size = settings.vocabulary, len(settings.vocabulary)
        stranger = next((word for word in own if not is_index(word)), None)
        for word in filter(None, allgather_json(communicator, stranger)):
            raise OptionError(
                f"--vocabulary names indices, and the input has the word {word!r}: leave it out"
            )
        indices = np.array(list(map(int, own)), np.int64)
        ends = np.array([-indices.min(initial=size), indices.max(initial=0)])
        lowest, highest = np.abs(communicator.allreduce(ends, "max")).tolist()
        given = (0, 1) if settings.first_index is None else (settings.first_index,)
        fitting = [first for first in given if first <= lowest and highest < first + size]
        facts = f"--vocabulary has {size:,} words, and the indices run from {lowest:,} to {highest:,}"
        if not fitting:
            raise DataError(f"{facts}, so it does not name them all")
        if len(fitting) > 1:
            raise OptionError(f"{facts}: say with --first-index whether its first word is index 0 or 1")
        self._first = fitting[0]

    def names(self, keys: list[str]) -> list[str]:
        return [self._vocabulary[int(key) - self._first] for key in keys]
