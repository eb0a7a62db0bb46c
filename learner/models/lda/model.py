"""A fitted topic model. It keeps its vocabulary, and looks words up by their text instead of hashing them."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from terafit.learner.data.block import Block, LazyBlocks, Rows
from terafit.learner.data.features.expansion import expand, expand_block
from terafit.learner.data.features.vocabulary import Vocabulary
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.errors import DataError, OptionError
from terafit.learner.metrics.accumulator import Evaluator, PartialSums
from terafit.learner.models.archive import ModelArchive
from terafit.learner.models.lda.estimate import Estimate
from terafit.learner.models.lda.perplexity import FixedTopics, Perplexity
from terafit.learner.models.lda.reading import invalid_counts, is_index, numbering_of, read_word_counts
from terafit.learner.models.lda.settings import LdaSettings
from terafit.learner.models.model import Columns, Model
from terafit.learner.models.text.documents import Documents
from terafit.learner.runtime.arrays import Array, Floats, Int32s, Mask, Slots
from terafit.learner.task import State

if TYPE_CHECKING:
    from terafit.learner.data.feature_names.bag_of_words import Numbering
    from terafit.learner.data.memory import InMemory


def slots_of(keys: list[str]) -> Slots:
    """Returns each word's slot: its value if all words are indices, as in LIBSVM, and otherwise its position."""
    return np.array(list(map(int, keys)) if _are_indices(keys) else range(len(keys)), np.uint32)


def _are_indices(keys: list[str]) -> bool:
    return all(is_index(key) and (key == "0" or key[0] != "0") for key in keys)


@dataclass(frozen=True, kw_only=True)
class LdaModel(Model):
    """A model whose scores are a document's topic proportions. Topics are numbered from the largest."""

    FAMILY = "lda"

    lda_settings: LdaSettings
    keys: list[str]
    """The words as the input has them."""
    names: list[str] | None
    """The words that the keys stand for, where those are indices into `--vocabulary`."""
    estimate: Estimate

    @property
    def settings(self) -> LdaSettings:
        return self.lda_settings

    @property
    def words(self) -> list[str]:
        return self.names or self.keys

    @property
    def outputs(self) -> int:
        return len(self.estimate.alpha)

    @property
    def loss_metric(self) -> str:
        return "perplexity"

    @property
    def objective_phrase(self) -> str:
        checksum = ModelArchive({"": self.keys}, {}).checksum()[:6]
        return f"as topics of {len(self.keys):,} words (checksum {checksum})"

    @cached_property
    def fixed_topics(self) -> FixedTopics:
        return FixedTopics.of(self.estimate)

    def to_archive(self) -> ModelArchive:
        arrays: State = {"counts": self.estimate.counts, "alpha": self.estimate.alpha}
        return self._archive(arrays, eta=self.estimate.eta, words=self.keys, names=self.names)

    @classmethod
    def from_archive(cls, archive: ModelArchive) -> Self:
        header, shared = archive.header, cls._shared_fields(archive)
        keys, names, eta = header["words"], header["names"], float(header["eta"])
        counts, alpha = archive.arrays["counts"], archive.arrays["alpha"]
        if not (
            (counts.dtype.name, alpha.dtype.name, alpha.ndim) == ("float32", "float64", 1)
            and counts.shape == (len(keys), len(alpha)) == (len(names or keys), len(alpha))
            and all(isinstance(word, str) for word in [*keys, *(names or ())])
            and np.array_equal(shared["slots"], slots_of(keys))
            and 0 <= counts.min() <= counts.max() < np.inf
            and all(0 < prior < np.inf for prior in [eta, *alpha])
        ):
            raise ValueError("its arrays do not fit each other")
        estimate = Estimate(header["summary"]["passes"], counts, alpha, eta)
        settings = LdaSettings(**header["settings"])
        return cls(**shared, lda_settings=settings, keys=keys, names=names, estimate=estimate)

    def lazy_blocks(self, rows: "Split | InMemory", source: Source, *, tags: bool = False) -> LazyBlocks:
        if source.format != "libsvm":
            return read_word_counts(rows, source, self._numbering, tags)
        if not _are_indices(self.keys):
            raise DataError("the input has indices, as LIBSVM does, and the model was trained on words")
        return read_word_counts(rows, source, None, tags)

    def prepare_row(self, given: Any, hashed: Rows) -> Rows:
        rows = hashed
        if self.source.format != "libsvm":
            from terafit.learner.data.feature_names.bag_of_words import words_of_row

            slots, counts, groups = words_of_row(given, self.source, self._numbering)
            rows = Rows(*hashed[:3], np.array([0, len(slots)]), slots, counts, groups)
            rows = next(expand(rows, self.source.features, len(slots) + 1))
        for fault in invalid_counts(rows.starts, rows.values).values():
            raise DataError(f"the row: {fault}")
        return rows

    def documents(self, rows: Rows) -> Documents:
        indexed = rows._replace(slots=self._vocabulary.look_up(rows.slots)[0])
        return Documents.of(indexed, self._word_of, len(self.keys))

    def scores(self, rows: Rows) -> Floats:
        proportions: Floats = self.fixed_topics.proportions(self.documents(rows).bags).astype(np.float64)
        proportions /= proportions.sum(axis=1, keepdims=True)
        return proportions

    def is_unknown(self, slots: Slots) -> Mask:
        return np.equal(self._vocabulary.look_up(slots)[0], 0)

    def predictions(self, scores: Floats) -> Array:
        return np.array(scores.argmax(axis=1))

    def probabilities(self, scores: Floats) -> Floats:
        return scores

    def columns(self, scores: Floats, kind: str) -> Columns:
        shares = scores if kind == "scores" else scores.astype(np.float32)
        columns: Columns = {f"topic_{topic}": share for topic, share in enumerate(shares.T)}
        return columns if kind == "scores" else {"prediction": self.predictions(scores), **columns}

    def evaluator(self, negative_rate: float = 1.0) -> Evaluator:
        if negative_rate != 1:
            raise OptionError("--negative-rate is for classifiers, and this is a topic model")
        return _PerplexityEvaluator(self)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.slots)

    @cached_property
    def _word_of(self) -> Int32s:
        return np.arange(-1, len(self.keys), dtype=np.int32)

    @cached_property
    def _numbering(self) -> "Numbering":
        unused = np.setdiff1d(np.arange(len(self.slots) + 1), self.slots, assume_unique=True)
        return numbering_of(dict(zip(self.keys, self.slots.tolist(), strict=True)), int(unused[0]))


class _PerplexityEvaluator(Evaluator):
    """Evaluates a topic model by document completion."""

    def __init__(self, model: LdaModel) -> None:
        self._model, self.accumulators = model, [Perplexity()]

    def measure(self, block: Block) -> list[PartialSums]:
        model, sums = self._model, np.zeros_like(self.accumulators[0].sums)
        for rows in expand_block(block, model.source.features):
            documents = model.documents(rows)
            sums += model.fixed_topics.completion_sums(documents.filter(documents.weights > 0))
        return [PartialSums(sums)]

    @property
    def weight(self) -> float:
        return float(self.accumulators[0].sums[0])
