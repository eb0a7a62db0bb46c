"""A worker's training and held-out documents, in the vocabulary that all workers have agreed on."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from terafit.learner.dataset.holdout import holdout_folds
from terafit.learner.dataset.shard import Shard
from terafit.learner.errors import DataError, OptionError
from terafit.learner.models.lda.reading import is_index
from terafit.learner.models.lda.settings import LdaSettings
from terafit.learner.models.spec import TrainingSpec
from terafit.learner.models.text.document_set import DocumentSet, WordCounts
from terafit.learner.models.text.pruning import KeptWords, no_words_message, prune_words
from terafit.learner.runtime.communicator import Communicator, allgather_json, allreduce_scalars


@dataclass(frozen=True)
class Corpus:
    """The documents of one fit. The counts and the weight are those of the training documents."""

    words: KeptWords
    training: DocumentSet
    held_out: DocumentSet
    local_documents: int
    local_tokens: float
    n_documents: int
    """The number of documents on all ranks."""
    weight: float
    """The sum of the documents' weights on all ranks."""
    gibbs_obstacle: str
    """Why Gibbs sampling cannot fit these documents, or an empty string if it can."""

    @classmethod
    def gather(
        cls, communicator: Communicator, shard: Shard, keys: list[str], spec: TrainingSpec[LdaSettings]
    ) -> "Corpus":
        """A collective that builds the corpus with a pruned vocabulary. `keys` has each shard slot's word."""
        settings, name, text = spec.settings, spec.name, spec.source.schema.has_text
        training_fold, held_out_fold = holdout_folds(settings.holdout, settings.seed)
        word_of = np.arange(-1, len(keys), dtype=np.int32)
        unpruned = DocumentSet(shard, shard.chunks(False), word_of, len(keys), training_fold)
        counts = WordCounts(unpruned)
        n_documents, weight, squared_weight, has_fractions = allreduce_scalars(
            communicator, counts.n_documents, counts.weight, counts.squared_weight, counts.has_fractions
        )
        if not n_documents:
            raise DataError(f"{name}: no rows to learn from")
        name_of = _index_names(communicator, keys, settings)
        words, training = prune_words(communicator, unpruned, keys, counts, settings, text, name_of)
        if not words.keys:
            raise DataError(f"{name}: {no_words_message(settings, int(n_documents))}")
        held_out = replace(training, fold=held_out_fold)
        if not settings.holdout:
            held_out = replace(training, chunks=shard.chunks(True))
        obstacles = {
            "some counts are not whole numbers": has_fractions,
            "some rows have weights": squared_weight * n_documents > weight**2 * (1 + 1e-9),
            "a word occurs 2^31 times or more": words.occurrences.max() >= 2**31,
        }
        obstacle = next((reason for reason, holds in obstacles.items() if holds), "")
        tokens = float(counts.occurrences[training.word_of[1:] >= 0].sum())
        return cls(words, training, held_out, counts.n_documents, tokens, int(n_documents), weight, obstacle)


def _index_names(
    communicator: Communicator, keys: list[str], settings: LdaSettings
) -> Callable[[str], str] | None:
    """Returns the function from an index to its word in `--vocabulary`, if there is one.

    Whether the indices count from 0 or from 1 follows from their range over all ranks.
    """
    if (vocabulary := settings.vocabulary) is None:
        return None
    for word in filter(None, allgather_json(communicator, next((k for k in keys if not is_index(k)), None))):
        raise OptionError(f"--vocabulary names indices, and the input has the word {word!r}: leave it out")
    indices, size = np.array(list(map(int, keys)), np.int64), len(vocabulary)
    ends = np.array([-indices.min(initial=size), indices.max(initial=0)])
    lowest, highest = np.abs(communicator.allreduce(ends, "max")).tolist()
    given = (0, 1) if settings.first_index is None else (settings.first_index,)
    firsts = [first for first in given if first <= lowest and highest < first + size]
    facts = f"--vocabulary has {size:,} words, and the indices run from {lowest:,} to {highest:,}"
    if not firsts:
        raise DataError(f"{facts}, so it does not name them all")
    if len(firsts) > 1:
        raise OptionError(f"{facts}: say with --first-index whether its first word is index 0 or 1")
    return lambda key: vocabulary[int(key) - firsts[0]]
