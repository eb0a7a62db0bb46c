"""The trainer of topic models."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from terafit.learner.data.block import LazyBlocks
from terafit.learner.data.labels import LabelStats
from terafit.learner.data.memory import InMemory
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.dataset.shard import IngestHooks
from terafit.learner.dataset.store import Chunk
from terafit.learner.errors import DataError, OptionError, ResourceError
from terafit.learner.models.lda.columns import keep_columns, select_word_columns
from terafit.learner.models.lda.corpus import Corpus
from terafit.learner.models.lda.estimate import Estimate
from terafit.learner.models.lda.gibbs.chain import fit_gibbs
from terafit.learner.models.lda.model import LdaModel, slots_of
from terafit.learner.models.lda.online import fit_online
from terafit.learner.models.lda.perplexity import FixedTopics, Perplexity
from terafit.learner.models.lda.reading import Lexicon, read_word_counts
from terafit.learner.models.lda.settings import LdaSettings
from terafit.learner.models.model import Model
from terafit.learner.models.spec import DriverContext, TrainingSpec
from terafit.learner.models.text.word_lists import load_word_lists
from terafit.learner.models.training import BASE_BYTES, DatasetStats, FitResult, Trainer
from terafit.learner.runtime.arrays import Slots
from terafit.learner.runtime.communicator import Communicator, allgather_json
from terafit.learner.runtime.parallel import parallel_for
from terafit.learner.runtime.thread_pool import ThreadPool
from terafit.learner.task import Context, Json, Round, Rounds, State

_BYTES_PER_CELL = 32
"""The memory for each word and topic: the counts, phi, two estimates, and the changes being exchanged."""


class LdaTrainer(Trainer[LdaSettings]):
    """Indexes words as they are read, prunes them, and fits topics by Gibbs sampling or online variational Bayes."""

    def __init__(
        self, spec: TrainingSpec[LdaSettings] | Json, context: Context, initial_model: Model | None = None
    ) -> None:
        super().__init__(spec, context, initial_model)
        self._lexicon = None if self.spec.source.format == "libsvm" else Lexicon()

    @classmethod
    def prepare(cls, spec: TrainingSpec[LdaSettings], driver: DriverContext) -> TrainingSpec[LdaSettings]:
        spec = load_word_lists(spec)
        settings, source = spec.settings, spec.source
        in_memory = not spec.origin["inputs"]["files"]
        if in_memory and settings.vocabulary is not None and settings.first_index is None:
            settings = replace(settings, first_index=0)  # As Python counts a matrix's columns.
        if source.is_table:
            source = select_word_columns(source, driver.given, driver.note)
        elif source.format == "libsvm" and spec.validation and spec.validation.format != "libsvm":
            raise OptionError(f"{spec.name} has indices, as LIBSVM does, so --validation must have them too")
        return replace(spec, source=source, settings=settings)

    @classmethod
    def min_memory(cls, spec: TrainingSpec[LdaSettings], slots: float) -> int:
        cells = min(slots, spec.settings.max_words) * spec.settings.k
        return int(4 * BASE_BYTES + 2 * _BYTES_PER_CELL * cells + 200 * min(slots, 1e7))

    def ingest_hooks(self, held_out: bool) -> IngestHooks:
        return IngestHooks(lambda block: LabelStats(len(block.positions), features=len(block.rows.slots)))

    def split_blocks(self, split: Split) -> Callable[[], LazyBlocks]:
        spec = self.spec
        return self._word_blocks(
            split, spec.validation if split.held_out and spec.validation else spec.source
        )

    def memory_blocks(self, rows: InMemory, source: Source, held_out: bool) -> Callable[[], LazyBlocks]:
        return self._word_blocks(rows, source)

    def empty_copy(self, spec: TrainingSpec[LdaSettings], context: Context) -> Self:
        other = super().empty_copy(spec, context)
        other._lexicon = self._lexicon
        return other

    def slot_maps(self, communicator: Communicator) -> list[Slots] | None:
        lexicon = self._lexicon
        return list(map(lexicon, allgather_json(communicator, lexicon.words()))) if lexicon else None

    def _word_blocks(self, rows: Split | InMemory, source: Source) -> Callable[[], LazyBlocks]:
        source = keep_columns(source, self.spec.source.features.columns)
        return partial(read_word_counts, rows, source, self._lexicon, tags=False)

    def _local_words(self) -> list[str]:
        """Returns the word of each slot in the shard's vocabulary."""
        word_of = self._lexicon.words().__getitem__ if self._lexicon else str
        return list(map(word_of, self.shard.vocabulary.slots.tolist()))

    def fit(
        self, communicator: Communicator, stats: DatasetStats, settings: LdaSettings, state: State | None
    ) -> Rounds[FitResult]:
        spec = replace(self.spec, settings=settings)
        corpus = Corpus.gather(communicator, self.shard, self._local_words(), spec)
        solver = self._solver(corpus, settings)
        corpus.words.report(settings, self.context.on_note)
        estimate = Estimate.from_state(state) if state else None
        solve = fit_gibbs if solver == "gibbs" else fit_online
        validated = bool(settings.holdout or stats.held_out.rows)
        with ThreadPool(self.context.threads) as pool:
            for latest, perplexity in solve(communicator, corpus, settings, pool, estimate):
                estimate, progress = (
                    latest,
                    {"stage": solver, "passes": latest.passes, "perplexity": perplexity},
                )
                if validated and (solver == "online" or _is_measured(latest.passes)):
                    metrics = self._evaluate(communicator, corpus, latest)
                    progress["validation_perplexity"] = metrics["perplexity"]
                yield Round(progress, latest.state())
        assert estimate
        summary = {
            "rows": corpus.n_documents,
            "bad_rows": stats.bad_rows,
            "topics": settings.k,
            "words": len(corpus.words.keys),
            "tokens": int(corpus.words.occurrences.sum()),
            "solver": solver,
            "passes": estimate.passes,
        }
        if validated:
            summary["validation"] = self._evaluate(communicator, corpus, estimate)
        order = np.argsort(-estimate.counts.sum(axis=0, dtype=np.float64), kind="stable")
        estimate = estimate._replace(counts=estimate.counts.take(order, axis=1), alpha=estimate.alpha[order])
        model = LdaModel(
            source=stats.source,
            slots=slots_of(corpus.words.keys),
            summary=summary,
            origin=stats.origin,
            lda_settings=replace(settings, vocabulary=None, stop_words=None, first_index=None),
            keys=corpus.words.keys,
            names=corpus.words.names,
            estimate=estimate,
        )
        return FitResult(model)

    def _solver(self, corpus: Corpus, settings: LdaSettings) -> str:
        """Returns the name of the solver to use, or raises an error if the corpus cannot be fitted as asked."""
        words = len(corpus.words.keys)
        if (needed := _BYTES_PER_CELL * words * settings.k) > self.context.memory:
            raise ResourceError(
                f"{settings.k:,} topics of {words:,} words need {needed / 1e9:.1f} GB on each worker, "
                f"which has {self.context.memory / 1e9:.1f} GB: lower -k or --max-words"
            )
        if settings.solver == "online":
            return "online"
        if not corpus.gibbs_obstacle:
            return "gibbs"
        if settings.solver == "gibbs":
            raise DataError(f"{self.spec.name}: {corpus.gibbs_obstacle}, which needs --solver online")
        self.context.on_note(f"{corpus.gibbs_obstacle}, so the solver is online")
        return "online"

    def _evaluate(self, communicator: Communicator, corpus: Corpus, estimate: Estimate) -> Json:
        """Returns rank 0's held-out metrics, since ranks may round differently. All ranks must call it together."""
        topics, held_out, perplexity = FixedTopics.of(estimate), corpus.held_out, Perplexity()
        sums = np.zeros((self.context.threads, len(perplexity.sums)))

        def measure(chunk: Chunk, thread: int) -> None:
            for documents in held_out.read(chunk):
                sums[thread] += topics.completion_sums(documents)

        parallel_for(held_out.chunks, self.context.threads, measure)
        perplexity.sums = communicator.allreduce(sums.sum(axis=0))
        metrics: Json = allgather_json(communicator, perplexity.metrics())[0]
        if metrics["perplexity"] is None:
            rows = f"{metrics['rows']:,} held-out rows"
            raise DataError(f"the {rows} have too few of the model's words to judge it by")
        return metrics


def _is_measured(sweep: int) -> bool:
    """Returns whether to measure held-out perplexity after this sweep. That is costly, so later sweeps seldom do."""
    return sweep % 25 == 0 or sweep in (1, 2, 4, 8, 16)
