"""Fitting a topic model, as a worker's task."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from terafit.learner.collectives import gather_json
from terafit.learner.communicator import Communicator
from terafit.learner.crew import Crew
from terafit.learner.data.block import Block, Slots
from terafit.learner.data.labels import Tally
from terafit.learner.data.memory import InMemory
from terafit.learner.data.shard import Intake, Pieces, Record
from terafit.learner.data.source import Source
from terafit.learner.data.splits import Split
from terafit.learner.data.tables.columns import has_text
from terafit.learner.errors import DataError, OptionError, ResourceError
from terafit.learner.model import Model
from terafit.learner.order import Order
from terafit.learner.task import Context, Json, Round, State
from terafit.learner.threads import in_lanes
from terafit.learner.topics import gibbs, online
from terafit.learner.topics.columns import narrowed, word_columns
from terafit.learner.topics.corpus import Corpus
from terafit.learner.topics.estimate import Estimate
from terafit.learner.topics.model import LdaModel, slots_of
from terafit.learner.topics.perplexity import Mixer, Perplexity
from terafit.learner.topics.reading import Lexicon, counted_pieces
from terafit.learner.topics.settings import LdaSettings
from terafit.learner.topics.word_lists import with_word_lists
from terafit.learner.training import BASE_BYTES, Fitted, Stock, Training

_BYTES_A_CELL = 32
"""Of words by topics: the counts, the chances, two estimates, and the changes being exchanged."""


class LdaTraining(Training[LdaSettings]):
    def __init__(
        self, order: Order[LdaSettings] | Json, context: Context, earlier: Model | None = None
    ) -> None:
        super().__init__(order, context, earlier)
        self._lexicon = None if self.order.source.format == "libsvm" else Lexicon()

    @classmethod
    def prepare(
        cls,
        order: Order[LdaSettings],
        sample: Block | None,
        given: Mapping[str, Any],
        earlier: Model | None,
        note: Callable[[str], None],
    ) -> Order[LdaSettings]:
        order = with_word_lists(order)
        settings, source = order.settings, order.source
        if (
            settings.vocabulary is not None
            and settings.first_index is None
            and not order.origin["inputs"]["files"]
        ):
            settings = replace(settings, first_index=0)  # As Python counts a matrix's columns.
        if "columns" in source.layout:
            source = word_columns(source, given, note)
        elif source.format == "libsvm" and order.validation and order.validation.format != "libsvm":
            raise OptionError(f"{order.name} has indices, as LIBSVM does, so --validation must have them too")
        return replace(order, source=source, settings=settings)

    @classmethod
    def least_bytes(cls, order: Order[LdaSettings], slots: float) -> int:
        cells = min(slots, order.settings.max_words) * order.settings.k
        return int(4 * BASE_BYTES + 2 * _BYTES_A_CELL * cells + 200 * min(slots, 1e7))

    def intake(self, held_out: bool) -> Intake:
        return Intake(lambda block: Tally(len(block.positions), features=len(block.rows.slots)))

    def pieces_of(self, split: Split) -> Callable[[], Pieces]:
        order = self.order
        return self._pieces(split, order.validation if split.held_out and order.validation else order.source)

    def pieces_in(self, rows: InMemory, source: Source, held_out: bool) -> Callable[[], Pieces]:
        return self._pieces(rows, source)

    def sibling(self, order: Order[LdaSettings], context: Context) -> Self:
        other = super().sibling(order, context)
        other._lexicon = self._lexicon
        return other

    def renumberings(self, communicator: Communicator) -> list[Slots] | None:
        lexicon = self._lexicon
        return list(map(lexicon, gather_json(communicator, lexicon.words()))) if lexicon else None

    def _pieces(self, rows: Split | InMemory, source: Source) -> Callable[[], Pieces]:
        source = narrowed(source, self.order.source.features.columns)
        return partial(counted_pieces, rows, source, self._lexicon, tags=False)

    def _spell(self, slots: Slots) -> list[str]:
        return self._lexicon.spelt(slots) if self._lexicon else list(map(str, slots.tolist()))

    def fit(
        self, communicator: Communicator, stock: Stock, settings: LdaSettings, state: State | None
    ) -> Generator[Round, None, Fitted]:
        text = has_text(self.order.source)
        corpus = Corpus.gather(
            communicator, self.shard, self.records, self._spell, settings, self.order.name, text
        )
        solver = self._solver(corpus, settings)
        corpus.words.report(settings, self.context.on_note)
        estimate = Estimate.from_state(state) if state else None
        solve = gibbs.sample if solver == "gibbs" else online.learn
        validated = bool(settings.holdout or stock.held_out.rows)
        with Crew(self.context.threads) as crew:
            for latest, perplexity in solve(communicator, corpus, settings, self.context, crew, estimate):
                estimate, progress = (
                    latest,
                    {"stage": solver, "passes": latest.passes, "perplexity": perplexity},
                )
                if validated and (solver == "online" or _is_measured(latest.passes)):
                    progress["validation_perplexity"] = self._measure(communicator, corpus, latest)[
                        "perplexity"
                    ]
                yield Round(progress, latest.state())
        assert estimate
        summary = {
            "rows": corpus.documents,
            "bad_rows": stock.bad_rows,
            "topics": settings.k,
            "words": len(corpus.words.keys),
            "tokens": int(corpus.words.tokens.sum()),
            "solver": solver,
            "passes": estimate.passes,
        }
        if validated:
            summary["validation"] = self._measure(communicator, corpus, estimate)
        order = np.argsort(-estimate.counts.sum(axis=0, dtype=np.float64), kind="stable")
        model = LdaModel(
            source=stock.source,
            slots=slots_of(corpus.words.keys),
            summary=summary,
            origin=stock.origin,
            chosen=replace(settings, vocabulary=None, stop_words=None, first_index=None),
            keys=corpus.words.keys,
            names=corpus.words.names,
            estimate=estimate._replace(
                counts=estimate.counts.take(order, axis=1), alpha=estimate.alpha[order]
            ),
        )
        return Fitted(model)

    def _solver(self, corpus: Corpus, settings: LdaSettings) -> str:
        """Refuses what cannot be fitted."""
        words = len(corpus.words.keys)
        if (needed := _BYTES_A_CELL * words * settings.k) > self.context.memory:
            raise ResourceError(
                f"{settings.k:,} topics of {words:,} words need {needed / 1e9:.1f} GB on each worker, "
                f"which has {self.context.memory / 1e9:.1f} GB: lower -k or --max-words"
            )
        if settings.solver == "online":
            return "online"
        if not corpus.obstacle:
            return "gibbs"
        if settings.solver == "gibbs":
            raise DataError(f"{self.order.name}: {corpus.obstacle}, which needs --solver online")
        self.context.on_note(f"{corpus.obstacle}, so the solver is online")
        return "online"

    def _measure(self, communicator: Communicator, corpus: Corpus, estimate: Estimate) -> Json:
        mixer, held_out, gauge = Mixer.of(estimate), corpus.held_out, Perplexity()
        sums = np.zeros((self.context.threads, len(gauge.sums)))

        def measure(record: Record, lane: int) -> None:
            for documents in held_out.read(record):
                sums[lane] += mixer.completion(documents).sums

        in_lanes(held_out.records, self.context.threads, measure)
        gauge.sums = communicator.allreduce(sums.sum(axis=0))
        figures: Json = gather_json(communicator, gauge.metrics())[0]
        if figures["perplexity"] is None:
            raise DataError(
                f"the {figures['rows']:,} held-out rows have too few of the model's words to judge it by"
            )
        return figures


def _is_measured(sweep: int) -> bool:
    """Measuring costs several sweeps, so it thins out: 1, 2, 4, 8, 16, then every 25."""
    return sweep % 25 == 0 or sweep in (1, 2, 4, 8, 16)
