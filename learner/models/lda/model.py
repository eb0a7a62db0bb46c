"""A fitted topic model. It keeps its words, and reads them by their spelling."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from terafit.learner.data.block import Block, LazyBlocks, Rows, Slots
from terafit.learner.data.expansion import expand, expand_block
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.vocabulary import Vocabulary
from terafit.learner.errors import DataError, OptionError
from terafit.learner.metrics.accumulator import Evaluator, PartialSums
from terafit.learner.models.lda.documents import Documents
from terafit.learner.models.lda.estimate import Estimate
from terafit.learner.models.lda.perplexity import Mixer, Perplexity
from terafit.learner.models.lda.pruning import is_index
from terafit.learner.models.lda.reading import count_faults, counted_pieces, numbering_of
from terafit.learner.models.lda.settings import LdaSettings
from terafit.learner.models.model import Columns, Model
from terafit.learner.models.model_file import Contents
from terafit.learner.runtime.arrays import Floats, Int32s, Mask
from terafit.learner.task import State

if TYPE_CHECKING:
    from terafit.learner.data.memory import InMemory
    from terafit.learner.data.names.words import Numbering


def slots_of(keys: list[str]) -> Slots:
    """Indices are their own slots, as in LIBSVM. Other words are numbered in order."""
    return np.array(list(map(int, keys)) if _are_indices(keys) else range(len(keys)), np.uint32)


def _are_indices(keys: list[str]) -> bool:
    return all(is_index(key) and (key == "0" or key[0] != "0") for key in keys)


@dataclass(frozen=True, kw_only=True)
class LdaModel(Model):
    """Its scores are a document's topic shares. Topics are numbered from the largest."""

    FAMILY = "lda"

    chosen: LdaSettings
    keys: list[str]
    """The words, as the input spells them."""
    names: list[str] | None
    """What a vocabulary calls them."""
    estimate: Estimate

    @property
    def settings(self) -> LdaSettings:
        return self.chosen

    @property
    def words(self) -> list[str]:
        return self.names or self.keys

    @property
    def outputs(self) -> int:
        return len(self.estimate.alpha)

    @property
    def loss_name(self) -> str:
        return "perplexity"

    @property
    def aim(self) -> str:
        return (
            f"as topics of {len(self.keys):,} words (checksum {Contents({'': self.keys}, {}).checksum()[:6]})"
        )

    @cached_property
    def mixer(self) -> Mixer:
        return Mixer.of(self.estimate)

    def contents(self) -> Contents:
        arrays: State = {"counts": self.estimate.counts, "alpha": self.estimate.alpha}
        return self._contents(arrays, eta=self.estimate.eta, words=self.keys, names=self.names)

    @classmethod
    def from_contents(cls, contents: Contents) -> Self:
        header, shared = contents.header, cls._shared_fields(contents)
        keys, names, eta = header["words"], header["names"], float(header["eta"])
        counts, alpha = contents.arrays["counts"], contents.arrays["alpha"]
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
        return cls(
            **shared, chosen=LdaSettings(**header["settings"]), keys=keys, names=names, estimate=estimate
        )

    def lazy_blocks(self, rows: "Split | InMemory", source: Source, *, tags: bool = False) -> LazyBlocks:
        if source.format != "libsvm":
            return counted_pieces(rows, source, self._numbering, tags)
        if not _are_indices(self.keys):
            raise DataError("the input has indices, as LIBSVM does, and the model was trained on words")
        return counted_pieces(rows, source, None, tags)

    def one_row(self, given: Any, hashed: Rows) -> Rows:
        rows = hashed
        if self.source.format != "libsvm":
            from terafit.learner.data.names.words import words_of_row

            slots, counts, groups = words_of_row(given, self.source, self._numbering)
            rows = Rows(*hashed[:3], np.array([0, len(slots)]), slots, counts, groups)
            rows = next(expand(rows, self.source.features, len(slots) + 1))
        for fault in count_faults(rows.starts, rows.values).values():
            raise DataError(f"the row: {fault}")
        return rows

    def documents(self, rows: Rows) -> Documents:
        numbered = rows._replace(slots=self._vocabulary.look_up(rows.slots)[0])
        return Documents.of(numbered, self._word_of, len(self.keys))

    def scores(self, rows: Rows) -> Floats:
        shares: Floats = self.mixer.shares(self.documents(rows)).astype(np.float64)
        shares /= shares.sum(axis=1, keepdims=True)
        return shares

    def lacks(self, slots: Slots) -> Mask:
        return np.equal(self._vocabulary.look_up(slots)[0], 0)

    def predictions(self, scores: Floats) -> NDArray[Any]:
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
        return _Judge(self)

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


class _Judge(Evaluator):
    def __init__(self, model: LdaModel) -> None:
        self._model, self.accumulators = model, [Perplexity()]

    def measure(self, block: Block) -> list[PartialSums]:
        model, sums = self._model, np.zeros_like(self.accumulators[0].sums)
        for rows in expand_block(block, model.source.features):
            documents = model.documents(rows)
            sums += model.mixer.completion(documents.where(documents.weights > 0)).sums
        return [PartialSums(sums)]

    @property
    def weight(self) -> float:
        return float(self.accumulators[0].sums[0])
