"""A worker's documents, in the words that all workers have agreed to keep."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from terafit.learner.data.block import Slots
from terafit.learner.dataset.shard import Shard
from terafit.learner.dataset.store import Chunk
from terafit.learner.errors import DataError
from terafit.learner.models.lda.pruning import Words, choose_words, nothing_left
from terafit.learner.models.lda.selection import Selection, WordCounts
from terafit.learner.models.lda.settings import LdaSettings
from terafit.learner.runtime.collectives import allreduce_scalars
from terafit.learner.runtime.communicator import Communicator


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
        chunks: Callable[[bool], list[Chunk]],
        spell: Callable[[Slots], list[str]],
        settings: LdaSettings,
        name: str,
        text: bool,
    ) -> "Corpus":
        """`chunks` gives those that are held out, or the others. `spell` gives the words of slots."""
        size, edge = shard.vocabulary.size - 1, 1 - settings.holdout
        every = Selection(
            shard, chunks(False), np.arange(-1, size, dtype=np.int32), size, settings.seed, (0, edge)
        )
        counts = WordCounts(every)
        documents, weight, squares, fractional = allreduce_scalars(communicator, *counts.sums)
        if not documents:
            raise DataError(f"{name}: no rows to learn from")
        words, learnt = choose_words(
            communicator, every, spell(shard.vocabulary.slots), counts, settings, text
        )
        if not words.keys:
            raise DataError(f"{name}: {nothing_left(settings, int(documents))}")
        held_out = replace(learnt, draws=(edge, 1))
        if not settings.holdout:
            held_out = replace(learnt, chunks=chunks(True))
        obstacles = {
            "some counts are not whole numbers": fractional,
            "some rows have weights": squares * documents > weight**2 * (1 + 1e-9),
            "a word occurs 2^31 times or more": words.tokens.max() >= 2**31,
        }
        obstacle = next((text for text, holds in obstacles.items() if holds), "")
        tokens = float(counts.tokens[learnt.word_of[1:] >= 0].sum())
        return cls(words, learnt, held_out, int(counts.sums[0]), tokens, int(documents), weight, obstacle)
